"""A flood of new clients fills the store, and changes nothing for those that the store knows."""

import pytest

from harness import eventually
from harness.configs import fixed
from harness.numbered import FILLER_ROUTE, send_numbered
from harness.stores import Store

FLOOD = 8_000
OK, SPENT, BANNED = (200, None), (429, "rate-limited"), (429, "banned")
# Envoy answers every request itself, which spares the upstream a flood.
FLOODABLE = {
    "routes": [FILLER_ROUTE, {"match": {"prefix": "/"}, "direct_response": {"status": 200}}],
    "access_log": False,
}

pytestmark = pytest.mark.parametrize("store", ["small_shared_data", "small_redis"], indirect=True)


@pytest.fixture(scope="module")
def small_shared_data():
    return Store("shared_data", {"max_memory": "256KiB"})


@pytest.fixture(scope="module")
def small_redis(server):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + (600 << 10))
    return server.store()


def plan(quota):
    ban = {"after": 3, "within": "1h", "for": "1h"}
    return {"limits": [fixed(quota, window="1mo", by=["bearer"], ban=ban)]}


def problems(api, bearer, times):
    return [api.get(bearer=bearer).problem for _ in range(times)]


def test_a_flood_of_new_clients_cannot_lift_a_ban_or_reset_a_monthly_quota(proxy, store, request):
    api = proxy(plan(2), **FLOODABLE)
    assert problems(api, "banned", 6) == [OK, OK, SPENT, SPENT, SPENT, BANNED]
    assert problems(api, "spent", 2) + problems(api, "half", 1) == [OK] * 3

    assert send_numbered(api, FLOOD, "GET", "/", "authorization: Bearer client-{n}") == {200: FLOOD}
    unstored = eventually(lambda: api.metric("onceward_store_failures_total", cause="full"), "a full store")
    print(f"{unstored:,} of {FLOOD:,} new clients did not fit")
    assert problems(api, "banned", 2) == [BANNED] * 2
    assert problems(api, "spent", 2) == [SPENT] * 2

    if store.name == "redis":
        # At maxmemory, Redis stores no charge and no strike.
        request.getfixturevalue("server").client.config_set("maxmemory", 0)
    assert problems(api, "half", 5) == [OK, SPENT, SPENT, SPENT, BANNED]
    assert problems(proxy(plan(100), **FLOODABLE), "banned", 1) == [BANNED]
