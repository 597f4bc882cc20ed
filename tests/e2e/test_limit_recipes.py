"""The recipes that use costs, bans, calendars, pauses and resets, against the abuse that each is for."""

import time
from collections import Counter
from dataclasses import replace

import pytest

from harness import Gate, Reply, Request, eventually, start_all
from harness.authentication import jwt, jwt_authn
from harness.contracts import assert_settled, end_of_period
from harness.docs import recipe
from harness.models import completion, completion_stream
from harness.scenarios import hang_up

BALANCER = "127.0.0.2"
SPELLINGS = ("+1 555-0100", "15550100", "1 (555) 0100")


@pytest.fixture
def proxy(proxy):
    """With one worker no race refuses a request, so the tallies are exact."""
    return lambda config: proxy(config, workers=1, before=[jwt_authn(forward=True)])


def tally(responses):
    return Counter(response.status for response in responses)


def from_a_botnet(count, *paths):
    """Requests for one phone, each from its own address and in the next spelling."""
    return [
        Request("POST", paths[n % len(paths)], json={"phone": SPELLINGS[n % 3]}, source=f"127.0.1.{1 + n}")
        for n in range(count)
    ]


def test_codes_a_phone_gets_one_text_at_a_time_in_any_spelling(proxy):
    api = proxy(recipe("One-time codes"))
    assert tally(api.flood(from_a_botnet(12, "/codes"))) == {200: 1, 429: 11}
    assert api.post("/codes", json={}).problem == (400, "attribute-missing")


def test_codes_one_address_texts_only_ten_phones(proxy):
    texts = [Request("POST", "/codes", json={"phone": f"155501{n:02}"}) for n in range(15)]
    assert tally(proxy(recipe("One-time codes")).flood(texts)) == {200: 10, 429: 5}


def test_codes_a_botnet_cannot_run_up_the_bill(proxy):
    config = recipe("One-time codes")
    config["routes"][0]["limits"][3]["quota"] //= 100
    texts = [
        Request("POST", "/codes", json={"phone": f"1555{n}"}, source=f"127.0.1.{n}") for n in range(1, 31)
    ]
    assert tally(proxy(config).flood(texts)) == {200: 20, 429: 10}


def test_codes_each_of_five_codes_gets_five_guesses_over_both_routes(proxy, upstream):
    config = recipe("One-time codes")
    config["routes"][0]["limits"][0]["window"] = "1ms"
    api = proxy(config)
    upstream.script(Reply(status=401))
    upstream.script(Reply(), path="/codes")
    rounds = []
    for _ in range(6):
        sent = api.post("/codes", json={"phone": SPELLINGS[0]})
        guesses = api.flood(from_a_botnet(8, "/codes/verify", "/password-reset/by-code"))
        rounds.append((sent.status, tally(guesses)[401]))
    assert rounds == [(200, 5)] * 5 + [(429, 0)]


def test_login_a_reset_handler_that_redirects_clears_the_failures_once_it_is_listed(proxy, upstream):
    config, ann = recipe("Login protection"), {"json": {"email": "ann@x.test"}}
    config["routes"][1]["resets"] = [{"limit": "login_failures", "on": [303]}]
    config["routes"][1]["limits"][0]["refund_on"].remove("3xx")
    api = proxy(config)
    upstream.script(Reply(status=401), path="/login")
    upstream.script(Reply(status=303), path="/password-reset/confirm")
    assert api.statuses(6, "POST", "/login", **ann) == [401] * 5 + [429]
    assert api.statuses(2, "POST", "/password-reset/confirm", **ann) == [303, 429]
    assert api.post("/login", **ann).status == 401


def behind_a_balancer(proxy):
    """The recipe for bans, in which a loopback address is the load balancer."""
    return proxy(recipe("Bans") | {"client_ip": {"trusted_ranges": [BALANCER]}})


def via(address, **headers):
    return {"source": BALANCER, "headers": {"x-forwarded-for": address, **headers}}


def test_bans_an_address_that_keeps_trying_is_shut_out_and_its_neighbours_are_not(proxy):
    api = behind_a_balancer(proxy)
    assert tally(api.flood([Request("GET", **via("198.51.100.7"))] * 109)) == {200: 60, 429: 49}
    assert api.get(**via("198.51.100.7")).problem == (429, "rate-limited")
    banned = api.get("/orders", **via("203.0.113.1, 198.51.100.7"))
    assert banned.problem == (403, "banned")
    assert 3500 < int(banned.headers["retry-after"]) <= 3600
    page = api.get(**via("198.51.100.7", accept="text/html"))
    assert page.headers["content-type"].startswith("text/html")
    assert page.body.startswith(b"<h1>Too many requests</h1><p>Try again after 2")
    assert [api.get(**via("198.51.100.8")).status, api.get("/health", **via("198.51.100.7")).status] == [
        200,
        200,
    ]


def test_bans_an_address_from_an_untrusted_peer_gets_only_that_peer_banned(proxy):
    api = proxy(recipe("Bans"))
    api.flood([Request("GET", **via("127.0.0.3"))] * 115)
    eventually(lambda: api.get(**via("192.0.2.1")).status == 403, "the ban")
    assert api.get(source="127.0.0.3").status == 200


def test_bans_a_listed_office_is_never_limited(proxy):
    assert tally(behind_a_balancer(proxy).flood([Request("GET", **via("192.0.2.9"))] * 70)) == {200: 70}


@pytest.fixture
def sold(proxy):
    end_of_period(86_400)
    return proxy(recipe("A quota that you sell"))


def test_sold_neither_new_tokens_nor_a_new_billing_day_give_more_than_the_quota(sold):
    refreshed = [Request("GET", bearer=jwt(org="acme", billed_from="2026-01-17")) for _ in range(110)]
    assert tally(sold.flood(refreshed)) == {200: 100, 402: 10}
    refusal = sold.get(bearer=jwt(org="acme", billed_from=int(time.time())))
    assert (refusal.status, refusal.json()["quota"]) == (402, 100)
    assert refusal.json()["resets_at"].endswith("-17T00:00:00Z")
    usage = sold.get("/usage", bearer=jwt(org="acme"))
    assert (usage.status, usage.headers["x-quota-used"]) == (200, "100")
    assert sold.get("/usage/../orders", bearer=jwt(org="acme")).status == 402
    assert sold.get(bearer=jwt(org="acme", plan="team")).headers["x-quota-remaining"] == "99899"


def test_sold_failures_and_looking_at_the_usage_cost_nothing(sold, upstream):
    upstream.script(Reply(status=500), path="/broken")
    token = jwt(org="acme")
    assert [sold.get(path, bearer=token).status for path in ("/broken", "/usage", "/orders")] == [
        500,
        200,
        200,
    ]
    eventually(lambda: sold.get("/usage", bearer=token).headers["x-quota-used"] == "1", "one request used")
    assert sold.get("/usage", bearer=token).headers["x-quota-reset"].endswith("-01T00:00:00Z")


def prompt(most):
    return {"path": "/v1/chat/completions", "bearer": "ann", "json": {"max_tokens": most}}


@pytest.fixture
def model(proxy):
    return proxy(recipe("A language model's tokens"))


def test_tokens_calls_that_reserve_little_are_capped_in_flight_and_then_owe_their_use(model, upstream):
    upstream.script(replace(completion(5000), gate=(gate := Gate())))
    calls = start_all([model], [Request("POST", **prompt(1))] * 20)
    upstream.wait_for_run(20)
    assert model.post(**prompt(1)).json()["violated-policies"] == ["in_flight"]
    gate.open()
    assert tally(call.response() for call in calls) == {200: 20}
    assert_settled(model, tokens=100_000)
    assert int(model.post(**prompt(1)).headers["retry-after"]) > 100


def test_tokens_a_stream_with_no_usage_pays_the_default_and_a_hang_up_its_reservation(model, upstream):
    upstream.script(completion_stream(None), replace(completion_stream(7), halfway_gate=Gate()))
    model.post(**prompt(1))
    assert_settled(model, tokens=4096)
    call = model.start("POST", **prompt(1000))
    call.wait_for_head()
    hang_up(model, call)
    assert_settled(model, tokens=5096)


def test_tokens_a_call_that_can_never_fit_is_not_told_to_wait(model, upstream):
    refusal = model.post(**prompt(30_001))
    assert (refusal.status, refusal.headers.get("retry-after"), upstream.count()) == (429, None, 0)


def test_pacing_no_call_starts_while_the_provider_has_said_to_wait(proxy, upstream):
    upstream.script(Reply(status=429, headers={"retry-after": "0.3"}), Reply())
    api = proxy(recipe("Outbound pacing"))
    assert api.statuses(2, "POST", headers={"host": "api.sms.example"}) == [429, 200]
    refused, later = upstream.runs()
    assert later.arrived - refused.arrived >= 0.299
