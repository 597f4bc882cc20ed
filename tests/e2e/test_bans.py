"""A client that a limit refuses too often is refused outright for a while."""

import time

import pytest

from harness import Request, becomes, eventually
from harness.budgets import FREE_LOOK
from harness.configs import fixed, keyed, limit, slots
from harness.scenarios import in_progress

OK, LIMITED, BANNED = (200, None), (429, "rate-limited"), (429, "banned")
BAN = {"after": 3, "within": "1h", "for": "2h"}


def banning(quota=1, ban=None, **fields):
    return limit(quota, **{"by": ["bearer"], "ban": BAN | (ban or {}), **fields})


def problems(api, times, path="/", bearer="ann", **fields):
    return [api.get(path, bearer=bearer, **fields).problem for _ in range(times)]


def wait(response):
    return int(response.headers["retry-after"])


@pytest.mark.parametrize("kind", [limit, fixed], ids=["sliding_window", "fixed_window"])
def test_the_last_strike_announces_the_ban_and_later_requests_meet_it(proxy, upstream, kind):
    api = proxy({"limits": [kind(1, by=["bearer"], ban=BAN)]})
    first, *refusals = (api.get(bearer="ann") for _ in range(6))
    assert [it.problem for it in (first, *refusals)] == [OK, LIMITED, LIMITED, LIMITED, BANNED, BANNED]
    assert [round(wait(it) / 3600) for it in refusals] == [1, 1, 2, 2, 2]
    assert problems(api, 2, bearer="bob") == [OK, LIMITED]
    assert upstream.count() == 2
    api.wait_for_log("429 onceward.banned")


def test_a_ban_outlasts_the_count_that_caused_it(proxy, upstream):
    api = proxy({"limits": [slots(1, by=["bearer"], ban=BAN)]})
    with in_progress(api, upstream, bearer="ann") as call:
        assert problems(api, 3) == [LIMITED] * 3
    assert call.response().status == 200
    assert problems(proxy({"limits": [slots(9, by=["bearer"], ban=BAN)]}), 1) == [BANNED]


def test_a_banned_client_is_told_the_counts_wait_if_that_is_longer(proxy):
    api = proxy({"limits": [banning(window="5h")]})
    problems(api, 4)
    refusal = api.get(bearer="ann")
    assert (refusal.problem, round(wait(refusal) / 3600)) == (BANNED, 5)


def test_a_ban_ends_however_often_its_client_asks_and_has_cost_nothing(proxy):
    # A write can never fit, so it earns strikes and leaves the budget alone.
    writes = [{"when": {"method": "POST"}, "quota": 0}]
    api = proxy({"limits": [banning(5, {"after": 2, "for": "1s"}, overrides=writes)]})
    assert api.post(bearer="ann").problem == LIMITED
    start = time.time()
    assert api.post(bearer="ann").problem == LIMITED
    admitted = eventually(lambda: it if (it := api.get(bearer="ann")).problem != BANNED else None)
    assert time.time() - start >= 1 - 0.002
    assert (admitted.status, admitted.headers["x-ratelimit-remaining"]) == (200, "4")
    assert [api.post(bearer="ann").problem, api.get(bearer="ann").problem] == [LIMITED, OK]


def test_strikes_that_are_too_far_apart_do_not_add_up(proxy):
    api = proxy({"limits": [banning(0, {"after": 2, "within": "50ms"})]})
    for _ in range(4):
        assert problems(api, 1) == [LIMITED]
        time.sleep(0.06)


def test_refusals_that_arrive_at_once_start_one_ban(proxy, namespace):
    api = proxy({"limits": [banning(1, {"after": 20})]})
    assert sum(it.status == 200 for it in api.flood([Request("GET", bearer="ann")] * 100)) == 1
    assert problems(api, 4) == [BANNED] * 4
    becomes(lambda: api.metric("onceward_limit_bans_total", config=namespace), 1)


def test_a_ban_covers_its_own_limit_and_counts_only_that_limits_refusals(proxy):
    routes = [
        {"match": "/search/{kind}", "limits": [banning(name="search")]},
        {"match": "/closed", "limits": [limit(0, "closed"), "search"]},
    ]
    api = proxy({"routes": routes})
    assert problems(api, 5, "/closed") == [LIMITED] * 5
    assert problems(api, 5, "/search/code") == [OK, LIMITED, LIMITED, LIMITED, BANNED]
    assert problems(api, 1, "/elsewhere") == [OK]


def test_a_limit_for_each_token_can_ban_the_address(proxy):
    api = proxy({"limits": [banning(1, {"by": ["ip"]})]})
    for name in ("ann", "bob", "cy"):
        assert problems(api, 2, bearer=name) == [OK, LIMITED]
    assert problems(api, 1, bearer="dee") == [BANNED]
    assert problems(api, 1, bearer="dee", source="127.0.0.2") == [OK]


def test_requests_that_lack_the_identity_are_never_banned(proxy):
    assert problems(proxy({"limits": [banning()]}), 7, bearer=None) == [OK] + [LIMITED] * 6


def test_a_replay_earns_no_strike_and_passes_a_ban(proxy):
    api = proxy({"limits": [banning()]} | keyed())
    first = api.post(key="k", bearer="ann")
    assert all(api.post(key="k", bearer="ann").replays(first) for _ in range(4))
    assert problems(api, 4) == [LIMITED] * 3 + [BANNED]
    assert api.post(key="k", bearer="ann").replays(first)
    assert api.post(key="new", bearer="ann").problem == BANNED


def test_a_ban_refuses_a_request_that_is_free_or_could_wait(proxy):
    api = proxy({"limits": [banning(overrides=FREE_LOOK)]})
    problems(api, 4)
    assert api.request("OPTIONS", bearer="ann").problem == BANNED
    api = proxy({"limits": [banning(9, max_delay="1h", ban={"for": "10m"})]})
    assert problems(api, 1) == [BANNED]


def test_a_request_that_waits_and_is_admitted_earns_no_strike(proxy):
    api = proxy({"limits": [banning(1, {"after": 1}, window="50ms", max_delay="25s")]})
    assert {it.status for it in api.flood([Request("GET", bearer="ann")] * 5)} == {200}


def test_a_reset_lifts_the_ban_and_clears_the_strikes(proxy):
    api = proxy({"routes": [{"match": "/", "limits": [banning()]}, {"match": "/unlock", "resets": ["test"]}]})
    for tries in (5, 3, 5):
        assert problems(api, tries) == [OK, LIMITED, LIMITED, LIMITED, BANNED][:tries]
        assert problems(api, 1, "/unlock") == [OK]


def test_a_reset_of_one_token_does_not_lift_the_ban_of_its_address(proxy):
    routes = [
        {"match": "/", "limits": [banning(1, {"by": ["ip"]})]},
        {"match": "/unlock", "resets": ["test"]},
    ]
    api = proxy({"routes": routes})
    problems(api, 4)
    assert problems(api, 1, "/unlock") + problems(api, 1) == [OK, BANNED]


def test_a_shadow_limit_only_counts_its_ban(proxy, namespace):
    api = proxy({"limits": [banning(shadow=True)]})
    assert problems(api, 6) == [OK] * 6
    becomes(lambda: api.metric("onceward_limit_bans_total", config=namespace), 1)


def test_errors_shapes_a_ban_and_the_limits_error_does_not(proxy):
    errors = {"banned": {"status": 403, "body": {"code": "{code}", "by": "{name}", "wait": "{retry_after}"}}}
    api = proxy({"limits": [banning(error={"status": 402})], "errors": errors})
    assert api.statuses(4, bearer="ann") == [200, 402, 402, 402]
    refusal = api.get(bearer="ann")
    assert (refusal.status, refusal.json()) == (403, {"code": "banned", "by": "test", "wait": wait(refusal)})
