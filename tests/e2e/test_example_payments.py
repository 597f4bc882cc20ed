"""The contract of a payments API in the style of Stripe, envoy/examples/payments.json."""

import json

import pytest
import stripe

from harness import Gate, Reply, Request, eventually, start_all
from harness.configs import example_config
from harness.contracts import assert_rate, call_until_refused, refusals, scaled
from harness.scenarios import hang_up, in_progress

pytest_plugins = ["harness.customers"]

CHARGES = "/v1/charges"
FORM = {"content-type": "application/x-www-form-urlencoded"}


@pytest.fixture
def api(contract):
    return contract(example_config("payments"))


@pytest.fixture
def live(customers):
    return customers.issue("sk_live_")


@pytest.fixture
def charge(live):
    return {"path": CHARGES, "bearer": live, "key": "k", "headers": FORM, "body": b"amount=2000&currency=eur"}


def reason(response):
    assert (response.status, response.json()["error"]["code"]) == (429, "rate_limit")
    return response.headers["stripe-rate-limited-reason"]


@pytest.mark.parametrize(("prefix", "quota"), [("sk_live_", 100), ("sk_test_", 25)])
def test_100_a_second_for_live_keys_and_25_for_test_keys(contract, customers, prefix, quota):
    api, key = contract(scaled("payments", divide={"global-rate": 25})), customers.issue(prefix)
    requests = [Request("GET", f"/v1/resource_{n}", bearer=key) for n in range(40)]
    assert reason(assert_rate(api, requests, quota // 25)) == "global-rate"
    assert api.get(CHARGES, bearer=customers.issue(prefix)).status == 200


def test_25_a_second_for_each_endpoint(contract, live):
    api = contract(scaled("payments", divide={"endpoint-rate": 25}))
    one_endpoint = [Request("GET", f"{CHARGES}/ch_{n}", bearer=live) for n in range(20)]
    assert reason(assert_rate(api, one_endpoint, 1)) == "endpoint-rate"
    paths = (
        CHARGES,
        f"{CHARGES}/ch_1",
        f"{CHARGES}/ch_1/capture",
        f"{CHARGES}/ch_1/refund",
        "/v1/payouts/po_1",
    )
    others = [Request("POST", path, bearer=live) for path in paths]
    assert [response.status for response in api.flood(others)] == [200] * 5


def test_a_cap_on_requests_at_once(contract, upstream, customers, live):
    api = contract(scaled("payments", divide={"global-concurrency": 10}))
    upstream.script(Reply(gate=(gate := Gate())), path=CHARGES)
    calls = start_all([api], [Request("POST", CHARGES, bearer=live, key=f"k{n}") for n in range(5)])
    upstream.wait_for_run(5)
    assert reason(api.get("/v1/payouts", bearer=live)) == "global-concurrency"
    assert api.get("/v1/payouts", bearer=customers.issue("sk_live_")).status == 200
    gate.open()
    assert {call.response().status for call in calls} == {200}
    eventually(lambda: api.get("/v1/payouts", bearer=live).status == 200, "a free slot")


@pytest.mark.parametrize("limit", ["global-rate", "endpoint-rate", "global-concurrency"])
def test_a_429_has_no_quota_headers_and_says_its_reason(contract, upstream, live, limit):
    api = contract(scaled("payments", divide={limit: 100}))
    upstream.script(Reply(gate=(gate := Gate())))
    calls = start_all([api], [Request("GET", CHARGES, bearer=live)] * 10)
    eventually(lambda: refusals(api), "a refusal")
    gate.open()
    responses = [call.response() for call in calls]
    assert {reason(response) for response in responses if response.status != 200} == {limit}
    assert [name for it in responses for name, _ in it.headers.lines if "ratelimit" in name] == []


def test_every_outcome_of_a_handler_that_started_is_replayed_500_included(api, upstream, charge):
    statuses = (200, 400, 402, 403, 404, 409, 500, 503)
    for status in statuses:
        upstream.script(Reply(status=status))
        first, retry = (api.post(**charge | {"key": f"k{status}"}) for _ in range(2))
        assert (first.status, retry.replays(first)) == (status, True)
    assert upstream.count() == len(statuses)


def test_the_outcome_is_replayed_to_a_client_that_hung_up(api, upstream, charge):
    with in_progress(api, upstream, Reply(status=500), **charge) as call:
        hang_up(api, call)
    retry = api.post(**charge)
    assert (retry.status, retry.replayed, upstream.count()) == (500, True, 1)


def test_a_request_whose_handler_did_not_start_runs_when_it_is_retried(api, upstream, charge):
    invalid = Reply(status=400, headers={"onceward-key": "release"})
    upstream.script(Reply(status=401), Reply(status=429), invalid, Reply())
    assert api.statuses(4, "POST", **charge) == [401, 429, 400, 200]


def test_a_retry_is_compared_by_its_parameters_in_any_order(api, upstream, charge):
    first = api.post(**charge)
    assert api.post(**charge | {"body": b"currency=eur&amount=2000"}).replays(first)
    other = api.post(**charge | {"body": b"currency=eur&amount=1"})
    assert (other.status, other.json()["error"]["type"], upstream.count()) == (400, "idempotency_error", 1)


def test_the_same_key_with_another_stripe_account_never_gets_the_first_accounts_answer(
    api, customers, charge
):
    ann, bob = ({"headers": FORM | {"stripe-account": account}} for account in ("acct_ann", "acct_bob"))
    callers = (ann, bob, {}, ann | {"bearer": customers.issue("sk_live_")})
    firsts = [api.post(**charge | caller) for caller in callers]
    assert [(first.status, first.replayed) for first in firsts] == [(200, False)] * 4
    assert all(api.post(**charge | it).replays(first) for it, first in zip(callers, firsts, strict=True))


@pytest.fixture
def sdk(live, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    return lambda api: stripe.StripeClient(live, base_addresses={"api": api.url}, max_network_retries=2).v1


def test_the_sdk_meets_a_429_retries_as_told_and_each_payment_runs_once(contract, upstream, sdk):
    # The SDK reads no Retry-After. Its two pauses add up to at least the second that the window lasts.
    api = contract(scaled("payments", divide={"global-rate": 100}))
    payments, made = sdk(api).payment_intents, []
    call_until_refused(api, lambda: made.append(payments.create({"amount": 2000, "currency": "eur"}).id))
    assert made == [json.loads(run.answer)["id"] for run in upstream.runs()]
    assert refusals(api) <= 2


def test_the_sdk_keeps_two_accounts_apart_and_may_reorder_its_parameters(api, sdk):
    def create(parameters, account):
        return sdk(api).payment_intents.create(
            parameters, {"idempotency_key": "k", "stripe_account": account}
        )

    first = create({"amount": 2000, "currency": "eur"}, "acct_ann")
    assert create({"currency": "eur", "amount": 2000}, "acct_ann").id == first.id
    assert create({"amount": 2000, "currency": "eur"}, "acct_bob").id != first.id
    with pytest.raises(stripe.IdempotencyError):
        create({"amount": 1, "currency": "eur"}, "acct_ann")
