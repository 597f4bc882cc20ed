"""What the operator's commands leave in Redis, and what they make of a dead proxy or a dead server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import Gate, Reply, becomes
from harness.configs import keyed, limited
from harness.encryption import KEYS, encrypting
from harness.redis_dump import dump
from harness.scenarios import lose

SECRET = "4111-1111"
TELLING = Reply(status=201, body=SECRET.encode(), headers={"location": f"/cards/{SECRET}", "x-card": SECRET})


@pytest.fixture(scope="module")
def store(server):
    return server.store()


@pytest.fixture
def serve(operated, store, server, namespace):
    server.client.flushall()
    return lambda config, *keys: operated(
        encrypting(store.configure(config, namespace), *keys), environment=KEYS
    )


def brief(shown):
    return shown["status"], shown["answer_stored"]


def stored_bytes(server):
    [record] = dump(server)["keys"].values()
    return sum(map(len, record.values()))


@pytest.mark.parametrize("keys", [[], ["KEY_1"]], ids=["clear", "sealed"])
def test_erase_leaves_nothing_of_the_answer(serve, server, upstream, keys):
    api, door = serve(keyed(), *keys)
    upstream.script(TELLING)
    first = api.post(key="k")
    assert (SECRET in str(dump(server)), api.post(key="k").replays(first)) == (not keys, True)
    assert brief(door.key("erase", "k")) == (201, False)
    assert SECRET not in str(dump(server))
    erased = stored_bytes(server)
    retry = api.post(key="k")
    assert (retry.status, SECRET in f"{retry.headers}{retry.body}", upstream.count()) == (410, False, 1)

    # Ciphertext cannot be searched for, but it would take room.
    server.client.flushall()
    upstream.script(Reply(status=201, size=5000, headers={"location": "/" + "x" * 500}))
    api.post(key="k")
    door.key("erase", "k")
    assert stored_bytes(server) == pytest.approx(erased, abs=8)


def test_a_resolved_answer_is_sealed_like_any_other(serve, server, upstream):
    api, door = serve(keyed(), "KEY_1")
    lose(api, upstream, key="k")
    shown = door.resolve("k", "--header", f"Location: /cards/{SECRET}", body=SECRET.encode())
    assert brief(shown) == (201, True)
    assert SECRET not in str(dump(server))
    retry = api.post(key="k")
    assert (retry.status, retry.body, retry.headers["location"]) == (201, SECRET.encode(), f"/cards/{SECRET}")

    # A door that lacks the key can still erase what was sealed with it.
    api, door = serve(keyed())
    assert api.post(key="k").status == 503
    assert brief(door.key("erase", "k")) == (201, False)
    assert (api.post(key="k").status, upstream.count()) == (410, 1)


def test_the_keys_of_a_killed_proxy_are_mended_through_another(serve, start_envoy, store, upstream):
    api, door = serve(keyed(lease="1s"))
    doomed = start_envoy(api.config, **store.set_up({"workers": 1}))
    upstream.script(Reply(gate=Gate()), Reply(gate=Gate()), Reply())
    with ExitStack() as calls:
        for key in ("ran", "never-ran"):
            calls.enter_context(doomed.start("POST", key=key))
        upstream.wait_for_run(2)
        doomed.kill()
    becomes(lambda: [door.key("show", key)["state"] for key in ("ran", "never-ran")], ["unknown"] * 2)

    with ThreadPoolExecutor() as pool:
        mended = [pool.submit(door.resolve, "ran"), pool.submit(door.key, "release", "never-ran")]
    assert [command.result()["state"] for command in mended] == ["done", "free"]
    assert [api.post(key=key).status for key in ("ran", "never-ran")] == [201, 200]
    assert upstream.count() == 3


def test_a_server_that_is_away_is_not_taken_for_an_empty_one(serve, server):
    _, door = serve(keyed(on_store_failure="allow") | limited(5))
    with server.outage("stopped"):
        for command in (("key", "show", "k"), ("key", "release", "k"), ("limit", "show", "test")):
            status, message = door.refusal(*command)
            assert (status, "store failed" in message) == (2, True), message
