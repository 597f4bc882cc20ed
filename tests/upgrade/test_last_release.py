"""The last release's module beside today's. `make test-upgrade` runs this.

Both run in the Envoy config that the release rendered, as they do until an operator renders it again.
"""

import time
from contextlib import ExitStack

import pytest
from record_redis import record

from harness import MODULE, Envoy, Reply, Request, eventually, flood, stored_state
from harness.configs import ALGORITHMS, detached, keyed, limited
from harness.last_release import RELEASE
from harness.redis_dump import fixture
from harness.redis_servers import RedisServer
from harness.scenarios import hang_up, in_progress, settled

MODULES = {"old": RELEASE / "onceward.wasm", "new": MODULE}
BOTH_WAYS = pytest.mark.parametrize(("first", "second"), [("old", "new"), ("new", "old")])
IN_PROGRESS = (409, "idempotency-in-progress")
UNKNOWN = (410, "idempotency-outcome-unknown")


@pytest.fixture(autouse=True)
def forgetful(upstream):
    upstream.forget()


@pytest.fixture(scope="module")
def on_redis(upstream):
    """`on_redis(config)`: a proxy with each module, on one Redis, in a new namespace."""
    with RedisServer() as server, ExitStack() as stack:
        store = server.store()
        options = store.set_up(stored_state.SET_UP) | {"base": RELEASE / "envoy/envoy-redis.yaml"}
        proxies = {
            age: stack.enter_context(Envoy({}, upstream.port, module=module, **options))
            for age, module in MODULES.items()
        }
        namespaces = (f"n{number}" for number in range(1000))

        def configure(config):
            config = store.configure(config, next(namespaces))
            for api in proxies.values():
                api.reload(config)
            return proxies

        yield configure


def on_shared_data(config, upstream, age):
    base = RELEASE / "envoy/envoy.yaml"
    return Envoy(config, upstream.port, module=MODULES[age], base=base, **stored_state.SET_UP)


def test_the_redis_fixture_is_what_the_release_writes():
    def lasting(dumped):
        fields = ("v", "state", "head", "receipt")
        return {
            key: [value.get(field) for field in fields] if isinstance(value, dict) else len(value)
            for key, value in dumped["keys"].items()
        }

    assert lasting(record(MODULES["old"])) == lasting(fixture("58306ef"))


@BOTH_WAYS
def test_each_finds_what_the_other_stored_in_redis(on_redis, upstream, first, second):
    proxies = on_redis(stored_state.CONFIG)
    stored_state.write_ended(proxies[first], upstream)
    stored_state.assert_finds_ended(proxies[second], upstream)


@BOTH_WAYS
def test_each_replays_the_others_large_answer(on_redis, upstream, first, second):
    proxies = on_redis(keyed())
    upstream.script(Reply(size=900_000))
    answer = proxies[first].post(key="k")
    assert proxies[second].post(key="k").replays(answer)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_together_they_admit_the_quota(on_redis, upstream, algorithm):
    proxies = on_redis(limited(25, algorithm=algorithm, window="30d"))
    statuses = [response.status for response in flood([*proxies.values()], [Request("GET")] * 100)]
    assert (statuses.count(200), statuses.count(429), upstream.count()) == (25, 75, 25)


@pytest.mark.parametrize(
    "config",
    [keyed(wait="20s"), {"routes": [{"match": "POST /{id}", "dedupe": {"by": ["id"]}}]}],
    ids=["key", "id"],
)
def test_duplicates_at_both_run_once(on_redis, upstream, config):
    upstream.script(Reply(delay=0.2))
    responses = flood([*on_redis(config).values()], [Request("POST", "/7", key="k")] * 40)
    [run] = upstream.runs()
    assert {(response.status, response.body) for response in responses} == {(200, run.answer)}


@BOTH_WAYS
def test_an_operation_in_progress_at_one_is_so_at_the_other(on_redis, upstream, first, second):
    proxies = on_redis(keyed(lease="3s", on_unknown_outcome="retry"))
    with in_progress(proxies[first], upstream, key="k") as call:
        # Past the first lease, so that the renewed record is read too.
        deadline = time.monotonic() + 3.5
        while time.monotonic() < deadline:
            assert proxies[second].post(key="k").problem == IN_PROGRESS
            time.sleep(0.25)
    answer = call.response()
    assert proxies[second].post(key="k").replays(answer)
    assert upstream.count() == 1


@BOTH_WAYS
@pytest.mark.parametrize("is_detached", [False, True])
def test_a_hang_up_at_one_runs_nothing_again_at_the_other(on_redis, upstream, first, second, is_detached):
    proxies = on_redis(detached() if is_detached else keyed())
    with in_progress(proxies[first], upstream, key="k") as call:
        hang_up(proxies[first], call)
    retry = settled(proxies[second], key="k")
    assert retry.replayed if is_detached else retry.problem == UNKNOWN
    assert upstream.count() == 1


@BOTH_WAYS
def test_shared_data_outlives_a_module_swap(upstream, first, second):
    with on_shared_data(stored_state.CONFIG, upstream, first) as api:
        stored_state.write_ended(api, upstream)
        with in_progress(api, upstream, key="running") as call:
            api.reload(api.config, module=MODULES[second])
            assert api.post(key="running").problem == IN_PROGRESS
        answer = call.response()
        assert api.post(key="running").replays(answer)
        stored_state.assert_finds_ended(api, upstream)
        assert api.metric("onceward_store_failures_total") == 0


def test_the_release_drops_answers_while_it_drains_with_no_keys_but_nothing_runs_twice(upstream):
    """This is why docs/operations.md says to change the module before the config."""
    with on_shared_data(limited(100), upstream, "old") as api:
        api.reload(limited(100) | keyed(), module=MODULES["new"])
        api.post(key="k")
        eventually(lambda: api.metric("onceward_store_bodies_dropped_total"), "the release to drop it")
        assert api.post(key="k").problem == (410, "idempotency-response-unavailable")
        assert upstream.count() == 1
