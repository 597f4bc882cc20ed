"""Limits that a proxy counts alone: with `"store": "local"`, or by `local_share` while Redis is away."""

from harness import Reply, becomes
from harness.budgets import FREE_LOOK, TOKEN_ATTRIBUTES, remaining, tokens, usage
from harness.configs import fixed, limit, limited, slots
from harness.scenarios import in_progress


def test_a_local_limit_bounds_each_proxy_and_never_asks_redis(two_proxies, server):
    envoys, calls = two_proxies(limited(2, store="local")), server.script_calls()
    assert [api.statuses(3) for api in envoys] == [[200, 200, 429]] * 2
    assert server.script_calls() == calls


def test_a_request_is_charged_to_its_local_and_its_shared_limits_or_to_neither(two_proxies):
    limits = [limit(2, "local", store="local", overrides=FREE_LOOK), limit(3, "shared", overrides=FREE_LOOK)]
    first, second = two_proxies({"limits": limits})
    assert first.statuses(4) == [200, 200, 429, 429]
    assert second.statuses(3) == [200, 429, 429]
    assert [remaining(api) for api in (first, second)] == [
        {"local": 0, "shared": 0},
        {"local": 1, "shared": 0},
    ]


def test_one_response_frees_and_settles_in_both_stores(two_proxies, upstream):
    limits = [slots(1, "slots", store="local", overrides=FREE_LOOK), tokens(1000)]
    first, second = two_proxies({"attributes": TOKEN_ATTRIBUTES, "limits": limits})
    with in_progress(first, upstream, Reply(body=usage(30))) as call:
        assert [remaining(api) for api in (first, second)] == [{"slots": n, "tokens": 950} for n in (0, 1)]
    assert call.response().status == 200
    becomes(lambda: remaining(first), {"slots": 1, "tokens": 970})


def test_while_redis_is_away_each_proxy_admits_its_share(two_proxies, server, upstream):
    share = {"on_store_failure": "local", "local_share": 0.25}
    limits = {
        "window": limit(10, "window", **share),
        "bucket": limit(1, "bucket", algorithm="token_bucket", burst=13, **share),
        "period": fixed(16, "period", **share),
        "small": limit(2, "small", **share),
        "local": limit(5, "local", store="local", on_store_failure="deny"),
        "slots": slots(4, "slots", **share),
    }
    envoys = two_proxies({"routes": [{"match": f"/{name}", "limits": [it]} for name, it in limits.items()]})
    with server.outage("stopped"):
        for api in envoys:
            admitted = {name: api.statuses(6, "GET", f"/{name}").count(200) for name in limits}
            assert admitted == {"window": 2, "bucket": 3, "period": 4, "small": 1, "local": 5, "slots": 6}
            with in_progress(api, upstream, path="/slots"):
                assert api.get("/slots").status == 429
    becomes(lambda: envoys[0].get("/window").headers["x-ratelimit-limit"], "10")


def test_a_request_larger_than_the_share_takes_all_of_it_and_is_told_the_truth(two_proxies, server):
    fields = {"on_store_failure": "local", "local_share": 0.25, "cost": {"reserve": "most"}, "by": ["bearer"]}
    api, _ = two_proxies({"attributes": TOKEN_ATTRIBUTES, "limits": [tokens(1000, **fields)]})
    with server.outage("stopped"):
        asked = [("ann", 200), ("ann", 900), ("ann", 50), ("bob", 900), ("bob", 1)]
        responses = [api.get(f"/?most={most}", bearer=user) for user, most in asked]
    told = [(it.status, it.headers["x-ratelimit-remaining"]) for it in responses]
    assert told == [(200, "50"), (429, "50"), (200, "0"), (200, "0"), (429, "0")]
