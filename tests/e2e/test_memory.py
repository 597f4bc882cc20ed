"""Shared data stays within its budget, and says so when it is full."""

from contextlib import ExitStack

import pytest

from harness import Envoy, Gate, Reply, eventually
from harness.configs import detached, keyed, limit, limited
from harness.numbered import FILLER_ROUTE, fast_service, send_numbered

MIB = 1 << 20
SMALL = {"store": {"max_memory": "1MiB"}}
# Envoy answers /fast itself, which spares the upstream a flood.
FAST_ROUTE = {"match": {"path": "/fast"}, "direct_response": {"status": 200}}
FLOODABLE = {"routes": [FILLER_ROUTE, FAST_ROUTE], "access_log": False}
STORE_UNAVAILABLE = (503, "store-unavailable")


def new_clients(api, count):
    return send_numbered(api, count, "GET", "/fast", "authorization: Bearer client-{n}")


def new_keys(api, count):
    return send_numbered(api, count, "POST", "/flood", "idempotency-key: key-{n}")


def first_refusal(send):
    """The first 503 among new requests: a full store may still have room in some buckets."""
    return next(response for n in range(1000) if (response := send(f"late-{n}")).status == 503)


def test_a_spent_budget_outlasts_20000_other_clients(start_envoy):
    api = start_envoy(limited(1, by=["bearer"]), **FLOODABLE)
    assert api.statuses(2, bearer="ann") == [200, 429]
    assert new_clients(api, 20_000) == {200: 20_000}
    assert api.get(bearer="ann").status == 429


@pytest.mark.parametrize("policy", ["allow", "local", "deny"])
def test_a_flood_of_clients_meets_its_limits_policy_and_harms_nothing_else(start_envoy, policy):
    routes = [
        {"match": "/fast", "limits": [limit(1, "flooded", by=["bearer"], on_store_failure=policy)]},
        {"match": "/login", "limits": [limit(1, "login", by=["bearer"], on_store_failure="deny")]},
    ]
    api = start_envoy(SMALL | keyed() | {"routes": routes}, **FLOODABLE)
    assert api.get("/fast", bearer="ann").status == 200

    assert set(new_clients(api, 30_000)) == ({200, 503} if policy == "deny" else {200})
    assert api.metric("onceward_store_failures_total", cause="full") > 0
    if policy == "deny":
        refusal = first_refusal(lambda name: api.get("/fast", bearer=name))
        assert refusal.problem == STORE_UNAVAILABLE
        assert int(refusal.headers["retry-after"]) >= 1
        assert "x-ratelimit-remaining" not in refusal.headers

    assert api.get("/fast", bearer="ann").status == 429
    for name in "abcdefgh":
        assert api.statuses(2, "GET", "/login", bearer=name) == [200, 429]
        first = api.post(key=name)
        assert api.post(key=name).replays(first)


@pytest.mark.parametrize("policy", [None, "local", "allow"])
def test_a_flood_of_keys_meets_the_policy_and_evicts_no_key(start_envoy, upstream, policy):
    upstream.script(Reply(gate=(gate := Gate())), path="/open")
    api = start_envoy(SMALL | keyed(on_store_failure=policy), route_timeout="0s", **FLOODABLE)
    api.post("/done", key="done")
    call = api.start("POST", "/open", key="open")
    upstream.wait_for_run(path="/open")

    statuses = new_keys(api, 15_000)
    assert set(statuses) == ({200} if policy == "allow" else {200, 503})
    assert upstream.count("/flood") == statuses[200]
    assert api.metric("onceward_store_failures_total", cause="full") > 0
    if policy != "allow":
        assert first_refusal(lambda key: api.post(key=key)).problem == STORE_UNAVAILABLE

    assert api.post("/open", key="open").problem == (409, "idempotency-in-progress")
    gate.open()
    assert call.response().status == 200
    assert {api.post(f"/{name}", key=name).status for name in ("open", "done")} <= {200, 410}
    assert (upstream.count("/open"), upstream.count("/done")) == (1, 1)


def test_under_pressure_the_oldest_answers_go_and_their_keys_stay(start_envoy, upstream):
    upstream.script(Reply(status=201, size=64 * 1024))
    api = start_envoy({"store": {"max_memory": "4MiB"}} | keyed())
    firsts = [api.post(key=f"k{n}") for n in range(200)]
    retries = [api.post(key=f"k{n}") for n in range(200)]
    assert retries[0].problem == (410, "idempotency-response-unavailable")
    assert retries[0].json()["original_status"] == 201
    assert retries[-1].replays(firsts[-1])
    assert all(
        retry.status == 410 or retry.replays(first) for first, retry in zip(firsts, retries, strict=True)
    )
    assert upstream.count() == 200


@pytest.mark.slow
def test_expired_records_are_swept_with_no_traffic(start_envoy, upstream):
    upstream.script(Reply(size=64 * 1024))
    api = start_envoy(keyed(ttl="10s") | {"store": {"max_memory": "8MiB"}})
    for n in range(100):
        api.post(key=f"k{n}")
    eventually(lambda: api.metric("onceward_store_bytes") > 6 * MIB, "the answers to be counted")
    eventually(lambda: api.metric("onceward_store_bytes") < MIB, "the sweep", timeout=100)


@pytest.mark.load
@pytest.mark.timeout(1200)
def test_a_million_clients_and_ten_budgets_of_answers_stay_within_one_and_a_half_budgets():
    budget, answer_size = 64 * MIB, 32 * 1024
    keys = 10 * budget // answer_size
    route = {"match": "/fast", **limited(5, by=["bearer"])}
    config = keyed() | {"routes": [route], "store": {"max_memory": f"{budget // MIB}MiB"}}

    with fast_service({"/flood": answer_size}) as service, Envoy(config, service.port, **FLOODABLE) as api:

        def runs():
            return service.stats("main.downstream_rq_total")["http.main.downstream_rq_total"]

        # Warm up buffers and compiled code, with one client and one key.
        send_numbered(api, 20_000, "GET", "/fast", "authorization: Bearer warm")
        send_numbered(api, 2_000, "POST", "/flood", "idempotency-key: warm")
        send_numbered(api, 2_000, "POST", "/flood", "x-no-key: warm")
        baseline, runs_before = api.rss(), runs()

        assert new_clients(api, 1_000_000) == {200: 1_000_000}
        after_clients = api.rss() - baseline
        assert new_keys(api, keys) == {200: keys}
        retries = new_keys(api, keys)
        after_keys = api.rss() - baseline

        print(
            f"\nmax_memory {budget / MIB:.0f} MiB, baseline {baseline / MIB:.0f} MiB. "
            f"Growth: {after_clients / MIB:.1f} MiB after the clients, {after_keys / MIB:.1f} MiB after "
            f"{keys} keys ({after_keys / budget:.2f} budgets). Retries by status: {dict(retries)}."
        )
        assert set(retries) == {200, 410}
        assert runs() - runs_before == keys
        assert max(after_clients, after_keys) <= 1.5 * budget


@pytest.mark.load
@pytest.mark.timeout(600)
def test_answers_that_keep_changing_size_stay_within_the_sizing_formula():
    """Envoy's allocator cannot use the room of one size for another."""
    budget, buffered, workers = 32 * MIB, 4 * MIB, 2
    sizes = {f"/{kib}": kib * 1024 for kib in (4, 9, 14, 20, 33, 45, 60, 90, 130, 190, 270)}
    config = keyed(max_response="300KiB") | {
        "store": {"max_memory": f"{budget // MIB}MiB"},
        "max_buffered": f"{buffered // MIB}MiB",
    }
    with fast_service(sizes) as service, Envoy(config, service.port, workers=workers, **FLOODABLE) as api:
        send_numbered(api, 500, "POST", "/270", "x-no-key: warm")
        baseline = api.rss()
        for path, size in sizes.items():
            keys = budget * 5 // 4 // size
            assert send_numbered(api, keys, "POST", path, f"idempotency-key: {size}-{{n}}") == {200: keys}
        assert api.metric("onceward_store_bytes") > budget / 2

        bound = 1.5 * budget + 32 * MIB + workers * buffered
        eventually(lambda: api.rss() - baseline <= bound, "the allocator to give memory back")


def sizing_of_buffers(workers, largest_answer=0, unread=0):
    """The terms of the sizing formula that are not the store's, with the default `max_buffered`."""
    return 32 * MIB + workers * (32 * MIB + 3 * largest_answer) + 2 * unread


@pytest.mark.load
def test_hang_ups_with_large_headers_stay_within_the_sizing_formula(start_envoy, upstream):
    api = start_envoy(detached(timeout="10m"), workers=1, access_log=False)
    api.post(key="warm")
    baseline = api.rss()
    upstream.script(Reply(gate=Gate()))
    for batch in range(19):
        calls = [api.start("POST", key=f"{batch}-{n}", headers={"x-large": "x" * 55_000}) for n in range(100)]
        upstream.wait_for_run(1 + 100 * (batch + 1))
        for call in calls:
            call.hang_up()
    print(f"growth: {(api.rss() - baseline) / MIB:.0f} MiB")
    eventually(lambda: api.rss() - baseline <= sizing_of_buffers(1), "memory to be within the formula")


@pytest.mark.load
def test_slow_readers_of_detached_answers_stay_within_the_sizing_formula(start_envoy, upstream):
    size, readers = 30_000_000, 20
    api = start_envoy(detached(), access_log=False)
    api.post(key="warm")
    baseline = api.rss()
    upstream.script(Reply(body=bytes(size)))
    with ExitStack() as unread:
        calls = [unread.enter_context(api.start("POST", key=f"k{n}")) for n in range(readers)]
        for call in calls:
            call.wait_for_head()
        growth = api.rss() - baseline
    print(f"growth: {growth / MIB:.0f} MiB")
    assert growth <= sizing_of_buffers(2, size, readers * size)
