"""The metrics of bans, pauses, settled costs, slots and queues, as Prometheus scrapes them."""

import pytest

from harness import Reply, becomes
from harness.budgets import TOKEN_ATTRIBUTES, tokens, usage
from harness.configs import limit, limited, slots
from harness.metrics import counts, scrape
from harness.scenarios import in_progress


def flush_often(bootstrap):
    """A histogram shows only after a flush."""
    bootstrap.document["stats_flush_interval"] = "0.2s"


@pytest.fixture
def serve(proxy):
    return lambda config: proxy(config, edit=flush_often)


def expect(api, namespace, metric, expected, *labels):
    becomes(lambda: counts(api, f"onceward_{metric}", namespace, *(labels or ["limit"])), expected)


def test_bans_and_the_requests_that_meet_them_are_counted(serve, namespace):
    api = serve(limited(1, by=["bearer"], ban={"after": 2, "within": "1h", "for": "1h"}))
    api.statuses(6, bearer="ann")
    expect(api, namespace, "limit_bans_total", {("test",): 1})
    verdicts = {("test", "allowed"): 1, ("test", "refused"): 2, ("test", "banned"): 3}
    expect(api, namespace, "limit_requests_total", verdicts, "limit", "outcome")
    outcomes = {("other", "allowed"): 1, ("other", "rate-limited"): 2, ("other", "banned"): 3}
    expect(api, namespace, "route_requests_total", outcomes, "route", "outcome")


def test_pauses_and_the_requests_that_meet_them_are_counted(serve, upstream, namespace):
    upstream.script(Reply(status=429, headers={"retry-after": "100"}))
    api = serve(limited(9, pause_on=[429]))
    api.statuses(3)
    expect(api, namespace, "limit_pauses_total", {("test",): 1})
    verdicts = {("test", "allowed"): 1, ("test", "paused"): 2}
    expect(api, namespace, "limit_requests_total", verdicts, "limit", "outcome")


def test_settled_units_are_counted_and_a_free_look_is_not(serve, upstream, namespace):
    upstream.script(Reply(body=usage(30)), Reply())
    api = serve({"attributes": TOKEN_ATTRIBUTES, "limits": [tokens(1000)]})
    api.request("OPTIONS")
    api.statuses(2)
    expect(api, namespace, "limit_settled_units_total", {("tokens",): 80})
    expect(api, namespace, "limit_unsettled_total", {("tokens",): 1})
    expect(api, namespace, "limit_requests_total", {("tokens", "allowed"): 2}, "limit", "outcome")


def test_gauges_follow_the_slots_and_the_queue_across_a_reload(serve, upstream, namespace):
    config = {"limits": [slots(2, max_delay="25s")]}
    api = serve(config)
    with in_progress(api, upstream) as first, in_progress(serve(config), upstream) as second:
        queued = [api.start("GET") for _ in range(3)]
        expect(api, namespace, "limit_in_flight", {("test",): 2})
        expect(api, namespace, "limit_queue_depth", {("test",): 3})
        queued.pop().hang_up()
        expect(api, namespace, "limit_queue_depth", {("test",): 2})
    assert [call.response().status for call in (first, second, *queued)] == [200] * 4
    expect(api, namespace, "limit_in_flight", {})
    expect(api, namespace, "limit_queue_depth", {})
    expect(api, namespace, "limit_queue_wait_ms_count", {("test",): 3})


def test_a_plain_limit_has_only_its_verdicts(serve, namespace):
    api = serve({"limits": [limit(1)]})
    api.statuses(2)
    ours = [
        (name, found) for name, found, _ in scrape(api) if found["config"] == namespace and "limit" in found
    ]
    assert {name for name, _ in ours} == {"onceward_limit_requests_total", "onceward_limit_pool_percent"}
    assert {found.get("outcome") for _, found in ours}.isdisjoint({"banned", "paused"})
