"""The contract of a quota that is sold, envoy/examples/plans.json."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness import Reply, Request, eventually
from harness.configs import example_config
from harness.contracts import end_of_period, scaled

pytest_plugins = ["harness.customers"]

TWO_A_MONTH = {"monthly": 50_000, "included": 50_000}


@pytest.fixture(autouse=True)
def tomorrow():
    return datetime.fromtimestamp(end_of_period(86_400), UTC)


@pytest.fixture
def api(contract):
    return contract(scaled("plans", divide=TWO_A_MONTH))


@pytest.fixture
def key(customers):
    return customers.issue(org="acme", plan="team")


def next_day_numbered(number, tomorrow):
    return next(day for day in (tomorrow + timedelta(days) for days in range(31)) if day.day == number)


def reset(response):
    return datetime.fromisoformat(response.headers["x-quota-reset"])


def test_100000_a_calendar_month(contract, key, tomorrow):
    response = contract(example_config("plans")).get(bearer=key)
    assert (response.headers["x-quota-limit"], response.headers["x-quota-remaining"]) == ("100000", "99999")
    assert reset(response) == next_day_numbered(1, tomorrow)


@pytest.mark.parametrize("billed_from", ["2024-03-17", "2024-03-17T00:00:00Z", 1710633600])
def test_or_a_month_from_each_customers_billing_day(api, customers, key, tomorrow, billed_from):
    billed = customers.issue(org="other", billed_from=billed_from)
    assert reset(api.get(bearer=billed)) == next_day_numbered(17, tomorrow)
    assert reset(api.get(bearer=key)) == next_day_numbered(1, tomorrow)


def test_only_successes_count(api, upstream, key):
    statuses = [304, 400, 404, 429, 500, 503, 200, 201]
    upstream.script(*(Reply(status=status) for status in statuses))
    # On Redis a refund follows its response, so the next request may briefly find the quota spent.
    seen = [eventually(lambda: (it := api.get(bearer=key).status) != 402 and it) for _ in statuses]
    assert (seen, api.get(bearer=key).status) == (statuses, 402)


def test_spent_it_answers_402_with_the_true_time_to_the_reset(api, customers, key, tomorrow):
    assert api.statuses(2, bearer=key) == [200, 200]
    start, end = time.time(), next_day_numbered(1, tomorrow)
    refusal = api.get(bearer=customers.issue(org="acme"))
    body, wait = refusal.json(), int(refusal.headers["retry-after"])
    assert (refusal.status, body["code"], body["retry_after"]) == (402, "quota_spent", wait)
    assert end.timestamp() - time.time() <= wait <= end.timestamp() - start + 1.01
    assert datetime.fromisoformat(body["resets_at"]) == reset(refusal) == end
    assert api.get(bearer=customers.issue(org="other")).status == 200


def test_a_burst_limit_on_the_same_route_answers_429_and_takes_none_of_the_quota(contract, upstream, key):
    api = contract(scaled("plans", divide={"burst": 20}))
    refusal = next(it for it in api.flood([Request("GET", bearer=key)] * 30) if it.status != 200)
    assert (refusal.problem, refusal.headers["retry-after"]) == ((429, "rate-limited"), "1")
    later = eventually(lambda: (it := api.get(bearer=key)).status == 200 and it, "the bucket to refill")
    assert int(later.headers["x-quota-remaining"]) == 100_000 - upstream.count()


def told(upstream):
    """What the service heard about the included quota, for each request."""
    decisions = [json.loads(run.headers["onceward-decision"]) for run in upstream.runs()]
    return [it["outcome"] for decision in decisions for it in decision["limits"] if it["name"] == "included"]


def test_with_overage_the_request_goes_on_and_the_service_is_told_that_it_is_over(api, upstream, customers):
    forged = {"onceward-decision": '{"limits": [{"name": "included", "outcome": "allowed"}]}'}
    assert api.statuses(4, bearer=customers.issue(org="acme", plan="overage"), headers=forged) == [200] * 4
    assert told(upstream) == ["allowed"] * 2 + ["shadow-refused"] * 2


def test_a_move_to_overage_does_not_start_the_month_again(api, upstream, customers, key):
    assert api.statuses(3, bearer=key) == [200, 200, 402]
    over = api.get(bearer=customers.issue(org="acme", plan="overage"))
    assert (over.status, over.headers["x-quota-remaining"], told(upstream)[-1]) == (
        200,
        "0",
        "shadow-refused",
    )
