"""A cost that is reserved from the request and settled from the response."""

import gzip

import pytest

from harness import Feed, Reply, becomes
from harness.budgets import (
    FREE_LOOK,
    SETTLING_ALGORITHMS,
    TOKEN_ATTRIBUTES,
    event,
    events,
    remaining,
    tokens,
    usage,
)
from harness.configs import detached, keyed, relayed
from harness.scenarios import hang_up, in_progress, settled

QUOTA = 1000
FROM_BODY = {"most": {"body": "/max_tokens"}}
FROM_HEADER = {"used": {"response_header": "X-Used"}}

each_algorithm = pytest.mark.parametrize("algorithm", SETTLING_ALGORITHMS)
each_detach = pytest.mark.parametrize("rule", [detached(), relayed()], ids=["detached", "relayed"])


def metered(algorithm="sliding_window", attributes=None, **fields):
    return {
        "attributes": TOKEN_ATTRIBUTES | (attributes or {}),
        "limits": [tokens(QUOTA, algorithm, **fields)],
    }


@pytest.fixture
def expect_charge(namespace):
    """Waits for the total of the final charges. The metric tells them from reservations of the same size."""

    def expect(api, units):
        becomes(lambda: api.metric("onceward_limit_settled_units_total", config=namespace), units)
        becomes(lambda: remaining(api), {"tokens": max(0, QUOTA - units)})

    return expect


@each_algorithm
def test_the_reservation_is_held_until_the_use_replaces_it(proxy, upstream, expect_charge, algorithm):
    api = proxy(metered(algorithm))
    with in_progress(api, upstream, Reply(body=usage(30)), path="/?most=700") as call:
        assert api.post("/?most=301").problem == (429, "rate-limited")
    response = call.response()
    assert (response.body, response.headers["x-ratelimit-remaining"]) == (usage(30), "300")
    expect_charge(api, 30)
    assert api.post("/?most=970").status == 200


def test_a_reservation_is_rounded_up_and_falls_back_on_the_default(proxy):
    api = proxy(metered(attributes=FROM_BODY, by=["bearer"]))
    asked = [7, "7", 6.1, 0, -5, "many", None]
    answers = [api.post(json={"max_tokens": most}, bearer=f"c{n}") for n, most in enumerate(asked)]
    assert [QUOTA - int(it.headers["x-ratelimit-remaining"]) for it in answers] == [7, 7, 7, 1, 50, 50, 50]


def test_reserve_per_turns_a_length_into_an_estimate(proxy):
    cost = {"reserve": "most", "reserve_per": 4, "default": 50}
    api = proxy(metered(attributes={"most": {"header": "content-length"}}, cost=cost))
    left = [it.headers["x-ratelimit-remaining"] for it in (api.post(body=b"x" * 401), api.get())]
    assert left == ["899", "849"]


@each_algorithm
def test_a_reservation_that_can_never_fit_is_refused_with_no_wait(proxy, upstream, algorithm):
    api = proxy(metered(algorithm, max_delay="1h"))
    for most in (QUOTA + 1, 10**30):
        refusal = api.post(f"/?most={most}")
        assert (refusal.problem, refusal.headers.get("retry-after")) == ((429, "rate-limited"), None)
        assert refusal.headers["x-ratelimit-remaining"] == str(QUOTA)
    assert api.post(f"/?most={QUOTA}").status == 200
    assert upstream.count() == 1


def test_a_whole_response_is_charged_by_its_value_and_its_status(proxy, upstream, expect_charge, namespace):
    api, total = proxy(metered(refund_on=[503])), 0
    for reply, most, charge in [
        (Reply(body=usage(0)), 100, 0),
        (Reply(status=400, body=usage(3)), 100, 3),
        (Reply(status=503, body=usage(3)), 100, 0),
        (Reply(status=400), 10, 10),
        (Reply(body=usage(None)), 10, 50),
        (Reply(body=usage(None)), 100, 100),
        (Reply(status=204), 10, 50),
        (Reply(body=gzip.compress(usage(3)), headers={"content-encoding": "gzip"}), 10, 50),
    ]:
        upstream.script(reply)
        assert api.post(f"/?most={most}").status == reply.status
        total += charge
        expect_charge(api, total)
    becomes(lambda: api.metric("onceward_limit_unsettled_total", config=namespace), 4)


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
def test_in_a_stream_the_last_event_with_the_value_counts(proxy, upstream, expect_charge, http2):
    upstream.script(events(feed := Feed()))
    api = proxy(metered())
    call = api.start("POST", "/?most=700", http2=http2)
    stream = b": hello\n\n" + event() + event(5) + event(42) + event() + b"data: [DONE]\n\n"
    # Chunks end in the middle of names, numbers and line ends.
    for start in range(0, len(stream), 3):
        feed.send(chunk := stream[start : start + 3])
        assert call.read(len(chunk)) == chunk
    feed.end()
    assert call.response().complete
    expect_charge(api, 42)


def test_first_of_takes_the_first_choice_that_has_a_value(proxy, upstream, expect_charge):
    choices = {"header": {"response_header": "x-used"}, "body": TOKEN_ATTRIBUTES["used"]}
    api = proxy(metered(attributes=choices | {"used": {"first_of": ["header", "body"]}}))
    upstream.script(Reply(body=usage(30), headers={"x-used": "4"}), Reply(body=usage(30)))
    assert api.statuses(2, "POST") == [200, 200]
    expect_charge(api, 34)


def test_a_use_in_a_header_shows_in_that_responses_own_headers(proxy, upstream, expect_charge):
    upstream.script(Reply(headers={"x-used": "30"}))
    api = proxy(metered(attributes=FROM_HEADER))
    response = api.post("/?most=700", headers={"accept-encoding": "gzip"})
    assert response.headers["x-ratelimit-remaining"] == "970"
    assert upstream.wait_for_run().headers["accept-encoding"] == "gzip"
    expect_charge(api, 30)


@pytest.mark.parametrize("ending", ["hang_up", "reset"])
@pytest.mark.parametrize(("reported", "charge"), [(None, 10), (4, 10), (25, 25)])
def test_a_stream_that_breaks_off_pays_its_reservation_or_more(
    proxy, upstream, expect_charge, ending, reported, charge
):
    upstream.script(events(feed := Feed(), reset="halfway"))
    api = proxy(metered())
    call = api.start("POST", "/?most=10")
    feed.send(chunk := event(reported))
    assert call.read(len(chunk)) == chunk
    if ending == "hang_up":
        call.hang_up()
    else:
        feed.end()
        assert not call.response().complete
    expect_charge(api, charge)


def test_a_bucket_repays_its_debt_first(proxy, upstream, expect_charge):
    upstream.script(Reply(body=usage(3 * QUOTA)))
    api = proxy(metered("token_bucket", window="1000h"))
    assert api.post("/?most=10").status == 200
    expect_charge(api, 3 * QUOTA)
    # A token takes an hour: 2,000 are owed, and this request needs one.
    assert int(api.post("/?most=1").headers["retry-after"]) == pytest.approx(2001 * 3600, abs=120)


@pytest.mark.parametrize("algorithm", ["sliding_window", "fixed_window"])
def test_a_window_carries_no_excess_beyond_its_end(proxy, upstream, expect_charge, algorithm):
    upstream.script(Reply(body=usage(3 * QUOTA)))
    api = proxy(metered(algorithm, window="1h"))
    assert api.post("/?most=10").status == 200
    expect_charge(api, 3 * QUOTA)
    assert 3400 < int(api.post("/?most=1").headers["retry-after"]) <= 3600


def test_an_overrides_cost_is_neither_reserved_nor_settled(proxy, upstream):
    upstream.script(Reply(headers={"x-used": "30"}))
    api = proxy(metered(attributes=FROM_HEADER, overrides=[{"when": {"method": "PUT"}, "cost": 5}]))
    assert [api.request("PUT", "/?most=700").headers["x-ratelimit-remaining"] for _ in "ab"] == ["995", "990"]


@pytest.mark.parametrize("attributes", [{}, FROM_BODY], ids=["streamed", "held"])
@pytest.mark.parametrize("rule", [{}, detached(), relayed()], ids=["plain", "detached", "relayed"])
def test_a_charged_request_asks_for_no_compression(proxy, upstream, expect_charge, rule, attributes):
    upstream.script(Reply(body=usage(30)))
    api = proxy(metered(attributes=attributes, unless={"bearer": "exempt"}) | rule)
    encodings = [("accept-encoding", "gzip"), ("accept-encoding", "br")]
    api.post(key="a", json={"max_tokens": 700}, headers=encodings)
    api.post(key="b", json={"max_tokens": 700})
    api.post(key="c", json={"max_tokens": 700}, headers=encodings[:1], bearer="exempt")
    assert [run.headers["accept-encoding"] for run in upstream.runs()] == ["identity", "identity", "gzip"]
    expect_charge(api, 60)


@pytest.mark.parametrize("rule", [keyed(), detached(), relayed()], ids=["keyed", "detached", "relayed"])
def test_a_replay_is_not_charged_again(proxy, upstream, expect_charge, rule):
    upstream.script(Reply(body=usage(30)))
    api = proxy(metered() | rule)
    first = api.post("/?most=700", key="k")
    assert first.headers["x-ratelimit-remaining"] == ("300" if rule == keyed() else "970")
    expect_charge(api, 30)
    assert api.post("/?most=700", key="k").replays(first)
    api.post(key="another")
    expect_charge(api, 60)


@each_detach
def test_a_detached_call_is_settled_although_its_client_left(proxy, upstream, expect_charge, rule):
    api = proxy(metered() | rule)
    with in_progress(api, upstream, Reply(body=usage(30)), path="/?most=700", key="k") as call:
        hang_up(api, call)
    assert settled(api, path="/?most=700", key="k").body == usage(30)
    expect_charge(api, 30)


UNREADABLE = [
    {"body": b'{"max_tokens": 1, "max_tokens": 900}', "headers": {"content-type": "application/json"}},
    {"body": b'{"max_tokens": 900, "seed": NaN}', "headers": {"content-type": "application/json"}},
    {"body": gzip.compress(b'{"max_tokens": 900}'), "headers": {"content-encoding": "gzip"}},
]


def test_a_reservation_that_nothing_settles_must_be_readable(proxy, upstream):
    api = proxy(metered(attributes=FROM_BODY, cost={"reserve": "most", "default": 7}))
    assert [api.post(**it).problem for it in UNREADABLE] == [(400, "attribute-invalid")] * 3
    assert api.post(json={"max_tokens": [900]}).headers["x-ratelimit-remaining"] == "993"
    assert upstream.count() == 1


def test_an_unreadable_reservation_is_the_default_until_it_is_settled(proxy, upstream, expect_charge):
    upstream.script(Reply(body=usage(200)))
    api = proxy(metered(attributes=FROM_BODY))
    assert [api.post(**it).status for it in UNREADABLE] == [200] * 3
    expect_charge(api, 600)


@pytest.mark.parametrize("path", ["/Images", "/images.json"])
def test_no_spelling_settles_below_a_routes_fixed_cost(proxy, upstream, expect_charge, path):
    upstream.script(Reply(body=usage(20)))
    config = metered(overrides=[*FREE_LOOK, {"when": {"route": "images"}, "cost": 500}])
    api = proxy(config | {"routes": [{"name": "images", "match": "/images"}]})
    assert api.post(path).status == 200
    expect_charge(api, 500)
