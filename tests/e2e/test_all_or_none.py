"""A request is charged to every kind of limit that it meets, or to none."""

from contextlib import ExitStack

import pytest

from harness import Gate, Reply, Request, becomes, start_all
from harness.budgets import FREE_LOOK, TOKEN_ATTRIBUTES, remaining, tokens, usage
from harness.configs import fixed, limit, slots
from harness.redis_servers import RedisServer
from harness.scenarios import in_progress
from harness.stores import redis_store

pytestmark = pytest.mark.parametrize(
    "store", ["shared_data", "redis", "shards"], indirect=True, scope="module"
)

KINDS = ("window", "bucket", "period", "slots", "tokens")
COSTS = dict.fromkeys(KINDS, 1) | {"tokens": 50}


@pytest.fixture(scope="module")
def shards():
    with ExitStack() as stack:
        yield redis_store(*(stack.enter_context(RedisServer()).port for _ in range(3)), sharded=True)


def every_kind(fits, *others):
    """One limit of each kind, with room for as many requests as `fits` says."""
    limits = [
        limit(fits["window"], "window", overrides=FREE_LOOK),
        limit(fits["bucket"], "bucket", algorithm="token_bucket", window="360d", overrides=FREE_LOOK),
        fixed(fits["period"], "period", overrides=FREE_LOOK),
        slots(fits["slots"], "slots", overrides=FREE_LOOK),
        tokens(fits["tokens"] * COSTS["tokens"]),
    ]
    return {"attributes": TOKEN_ATTRIBUTES, "limits": [*limits, *others]}


def left(fits, admitted):
    return {kind: (fits[kind] - admitted) * COSTS[kind] for kind in KINDS}


@pytest.mark.parametrize("tightest", KINDS)
def test_a_refusal_by_one_kind_costs_nothing_under_the_others(proxy, upstream, tightest):
    fits = dict.fromkeys(KINDS, 9) | {tightest: 1}
    api = proxy(every_kind(fits))
    with in_progress(api, upstream):
        assert [api.get().json()["violated-policies"] for _ in range(3)] == [[tightest]] * 3
        assert remaining(api) == left(fits, 1)


@pytest.mark.parametrize("tightest", ["period", "slots", "tokens"])
def test_racing_requests_leave_charges_only_for_those_that_ran(proxy, upstream, namespace, tightest):
    upstream.script(Reply(gate=(gate := Gate()), body=usage(20)))
    fits = dict.fromkeys(KINDS, 30) | {tightest: 10}
    api = proxy(every_kind(fits))
    calls = start_all([api], [Request("GET")] * 100)
    becomes(
        lambda: (
            api.metric("onceward_route_requests_total", config=namespace, outcome="rate-limited")
            + upstream.count()
        ),
        100,
    )
    ran = upstream.count()
    assert 0 < ran <= 10
    becomes(lambda: remaining(api), left(fits, ran))
    gate.open()
    assert sum(call.response().status == 200 for call in calls) == ran
    ended = {"slots": fits["slots"], "tokens": fits["tokens"] * COSTS["tokens"] - 20 * ran}
    becomes(lambda: remaining(api), left(fits, ran) | ended)


@pytest.mark.parametrize("bar", ["ban", "pause"])
def test_a_ban_or_a_pause_costs_nothing_under_the_other_limits(proxy, upstream, bar):
    fits, barred = dict.fromkeys(KINDS, 9), {"by": ["bearer"], "on_missing": "skip"}
    if bar == "ban":
        upstream.script(Reply(body=usage(50)))
        barring = limit(1, "barring", ban={"after": 1, "within": "1h", "for": "1h"}, **barred)
    else:
        upstream.script(Reply(status=503, headers={"retry-after": "100"}))
        barring = limit(9, "barring", pause_on=[503], **barred)
    api = proxy(every_kind(fits, barring))
    assert api.statuses(4, bearer="ann")[1:] == [429] * 3
    becomes(lambda: remaining(api), left(fits, 1) | {"slots": 9})
