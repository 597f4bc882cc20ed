"""With `pause_on`, the upstream's Retry-After stops a budget."""

import email.utils
import time

import pytest

from harness import Reply
from harness.configs import detached, fixed, keyed, limit, relayed, slots
from harness.scenarios import in_progress

LIMITED = (429, "rate-limited")
DIRECT = {
    "match": {"path": "/direct"},
    "direct_response": {"status": 429},
    "response_headers_to_add": [{"header": {"key": "retry-after", "value": "100"}}],
}


@pytest.fixture
def serve(proxy):
    def configure(rest=None, kind=limit, **fields):
        return proxy({"limits": [kind(100, pause_on=[429, 503], **fields)], **(rest or {})}, routes=[DIRECT])

    return configure


def busy(retry_after, status=429):
    return Reply(status=status, headers={"retry-after": str(retry_after)})


def pause_left(api, **fields):
    refusal = api.get(**fields)
    assert refusal.problem == LIMITED
    return int(refusal.headers["retry-after"])


@pytest.mark.parametrize("kind", [limit, fixed, slots])
def test_a_pause_stops_one_budget_before_the_client_has_its_response(serve, upstream, kind):
    upstream.script(busy(100), Reply())
    api = serve(kind=kind, by=["bearer"])
    response = api.get(bearer="ann")
    assert (response.problem, response.headers["retry-after"]) == ((429, None), "100")
    assert all(60 < pause_left(api, bearer="ann") <= 100 for _ in range(4))
    assert api.get(bearer="bob").status == 200
    assert upstream.count() == 2


def test_retry_after_may_have_decimals_or_be_a_date_and_max_pause_bounds_it(serve, upstream):
    api, date = serve(by=["bearer"]), email.utils.formatdate(time.time() + 200, usegmt=True)
    for n, (text, seconds) in enumerate([("99.5", 100), (date, 200), (86400, 300), (10**30, 300)]):
        upstream.script(busy(text, 503))
        assert api.get(bearer=f"c{n}").status == 503
        assert seconds - 40 < pause_left(api, bearer=f"c{n}") <= seconds


def test_other_responses_start_no_pause(serve, upstream):
    past = email.utils.formatdate(time.time() - 200, usegmt=True)
    replies = [Reply(status=429), busy("soon"), busy(-5), busy(0), busy(past), busy(100, 500), Reply()]
    upstream.script(*replies)
    api = serve()
    assert api.get("/direct").headers["retry-after"] == "100"
    assert [api.get().problem for _ in replies] == [(reply.status, None) for reply in replies]


@pytest.mark.parametrize("order", [(1000, 100), (100, 1000)])
def test_the_longer_of_two_pauses_stands(serve, upstream, order):
    api = serve(max_pause="1h")
    with in_progress(api, upstream, busy(order[1])) as later:
        upstream.script(busy(order[0]))
        assert api.get().problem == (429, None)
    assert later.response().problem == (429, None)
    assert 900 < pause_left(api) <= 1000


def test_with_max_delay_a_request_waits_for_the_pause_to_end(serve, upstream):
    upstream.script(busy(0.3), Reply())
    assert serve(max_delay="25s").statuses(2) == [429, 200]
    first, second = upstream.runs()
    assert second.arrived - first.arrived >= 0.3 - 0.002


def test_a_pause_that_is_longer_than_max_delay_refuses_at_once(serve, upstream):
    upstream.script(busy(200))
    api = serve(max_delay="1m")
    assert [api.get().problem for _ in range(2)] == [(429, None), LIMITED]


@pytest.mark.parametrize("rule", [keyed(), detached(), relayed()], ids=["keyed", "detached", "relayed"])
def test_a_keyed_request_starts_a_pause_and_a_replay_passes_it(serve, upstream, rule):
    upstream.script(Reply(), busy(100))
    api = serve(rule)
    first = api.post(key="done")
    assert [api.post(key="busy").problem for _ in range(2)] == [(429, None), LIMITED]
    assert api.post(key="done").replays(first)
    assert upstream.count() == 2
