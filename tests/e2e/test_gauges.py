"""The gauges of operations in flight and of shared data's pools rise and fall."""

from contextlib import ExitStack

import pytest

from harness import Gate, Reply, becomes, eventually
from harness.configs import detached, keyed, limit, limited, relayed
from harness.metrics import counts
from harness.numbered import FILLER_ROUTE, send_numbered
from harness.scenarios import hang_up, in_progress, lose

ON_SHARED_DATA = pytest.mark.parametrize("store", ["shared_data"], indirect=True)
SMALL = {"store": {"max_memory": "1MiB"}}


def in_flight(api):
    """The operations, and the detached calls."""
    names = ("onceward_operations_in_flight", "onceward_detached_in_flight")
    return tuple(api.metric(name, config=api.config["namespace"]) for name in names)


def test_each_route_counts_its_own_operations_until_they_end(proxy, upstream, namespace):
    routes = [
        {"name": "streamed", "match": "/streamed", **keyed()},
        {"name": "detached", "match": "/detached", **relayed()},
        {"name": "both", "match": "/both", **keyed(), "dedupe": {"by": ["bearer"]}},
    ]
    api = proxy({"routes": routes})
    with ExitStack() as running:
        for number, path in enumerate(["/streamed"] * 3 + ["/detached"] * 2 + ["/both"]):
            running.enter_context(in_progress(api, upstream, path=path, key=f"k{number}", bearer="ann"))
        running.enter_context(in_progress(api, upstream, path="/streamed"))
        assert api.post("/streamed", key="k0").status == 409
        becomes(
            lambda: counts(api, "onceward_operations_in_flight", namespace, "route"),
            {("streamed",): 3, ("detached",): 2, ("both",): 1},
        )
        becomes(lambda: counts(api, "onceward_detached_in_flight", namespace, "route"), {("detached",): 2})
    becomes(lambda: in_flight(api), (0, 0))


@pytest.mark.parametrize("rule", [detached(), relayed()], ids=["named", "relayed"])
def test_a_detached_call_counts_after_its_client_has_left_and_its_config_is_replaced(proxy, upstream, rule):
    api = proxy(rule)
    with in_progress(api, upstream, key="k") as call:
        hang_up(api, call)
        api = proxy(rule | limited(5))
        with in_progress(api, upstream, key="later"):
            becomes(lambda: in_flight(api), (2, 2))
        becomes(lambda: in_flight(api), (1, 1))
    becomes(lambda: in_flight(api), (0, 0))


@pytest.mark.parametrize(("rule", "calls"), [(keyed(), 0), (relayed(), 1)], ids=["streamed", "relayed"])
def test_no_ending_leaves_anything_behind(proxy, upstream, rule, calls):
    api = proxy(rule | limited(4))
    # One stays, so that a gauge that has yet to move is not taken for one that has come back.
    with in_progress(api, upstream, key="stays"):
        lose(api, upstream, key="lost")
        upstream.script(Reply(reset="halfway"))
        api.post(key="cut")
        upstream.script(Reply(gate=(gate := Gate())))
        call = api.start("POST", key="left")
        upstream.wait_for_run(4)
        becomes(lambda: in_flight(api), (2, 2 * calls))
        assert api.post(key="refused").status == 429
        hang_up(api, call)
        gate.open()
        becomes(lambda: in_flight(api), (1, calls))
    becomes(lambda: in_flight(api), (0, 0))


@ON_SHARED_DATA
def test_a_flood_shows_in_the_pool_of_its_own_limit(proxy, namespace):
    limits = [limit(1, "flooded", by=["bearer"]), limit(100_000, "calm")]
    routes = [FILLER_ROUTE, {"match": {"prefix": "/"}, "direct_response": {"status": 200}}]
    api = proxy(SMALL | {"limits": limits}, routes=routes, access_log=False)

    def percent(name):
        return api.metric("onceward_limit_pool_percent", config=namespace, limit=name)

    send_numbered(api, 3000, "GET", "/", "authorization: Bearer client-{n}")
    eventually(lambda: percent("flooded") >= 10, "the flood to show")
    assert percent("calm") < 10 <= percent("flooded") <= 100


@ON_SHARED_DATA
def test_keys_and_responses_have_a_pool_each_and_erasing_empties_only_the_second(
    operated, upstream, namespace
):
    api, door = operated(SMALL | keyed())

    def percent(pool):
        return api.metric(f"onceward_store_{pool}_pool_percent", config=namespace)

    upstream.script(Reply(size=100_000))
    for key in "abc":
        api.post(key=key)
    eventually(lambda: percent("responses") >= 25, "the responses to show")
    assert percent("keys") < 10
    upstream.script(Reply(status=504))
    for number in range(300):
        api.post(key=f"k{number}")
    eventually(lambda: percent("keys") >= 3, "the keys to show")

    for key in "abc":
        door.key("erase", key)
    eventually(lambda: percent("responses") < 10, "the room to be free again")
    assert percent("keys") >= 3
