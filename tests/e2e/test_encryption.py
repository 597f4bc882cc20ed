"""`store.encrypt`: what Redis holds, who can open it, and what becomes of a key that is missing."""

import base64
import secrets
from pathlib import Path

import pytest

from harness import ConfigRefusedError, Reply, eventually
from harness.configs import keyed
from harness.encryption import KEYS, encrypting
from harness.fleet import Fleet
from harness.redis_servers import RedisServer

MALFORMED = {
    "EMPTY": "",
    "SHORT": base64.b64encode(secrets.token_bytes(31)).decode(),
    "HEX": secrets.token_hex(32),
    "WORDS": "correct horse battery staple, twice as long!",
}
ENVIRONMENT = KEYS | MALFORMED | {"RESPELLED": f" {KEYS['KEY_1'].rstrip('=')}\n"}
NOT_KEPT = (410, "idempotency-response-unavailable")
UNAVAILABLE = (503, "store-unavailable")
# Redis sends an answer of up to 16 KiB with the claim, and a larger one apart.
EACH_SIZE = pytest.mark.parametrize("size", [100, 40_000])
# Every setting that would let a request run again if the filter lost track of it.
LENIENT = {"on_store_failure": "allow", "on_unknown_outcome": "retry"}


def rules(**fields):
    route = {"match": "POST /ids/{id}", "dedupe": {"by": ["id"], **LENIENT}}
    return keyed(**LENIENT | fields) | {"routes": [route]}


@pytest.fixture(scope="module")
def server():
    with RedisServer("--appendonly", "yes", "--appendfsync", "no", "--rdbcompression", "no") as own:
        yield own


@pytest.fixture(scope="module")
def fleet(server, module_upstream):
    with Fleet(2, {}, module_upstream.port, environment=ENVIRONMENT, **server.store().set_up({})) as envoys:
        yield envoys.envoys


@pytest.fixture
def proxy(fleet, server, upstream, namespace):
    """`proxy(*variables)`: the first proxy, or the one with that `number`, with these keys."""

    def configure(*variables, number=0, config=None):
        fleet[number].reload(encrypting(server.store().configure(config or rules(), namespace), *variables))
        return fleet[number]

    yield configure
    for envoy in fleet:
        envoy.check_health()
        envoy.forget_log()


@pytest.fixture
def stored(server):
    """`stored(api, **request)`: the response to a first request, and the name of its record."""

    def post(api, **request):
        before = set(server.client.keys())
        response = api.post(**request)
        [record] = set(server.client.keys()) - before
        return response, record

    return post


def on_disk(server):
    """A snapshot, and the log of every write so far."""
    server.client.save()
    directory = Path(server.client.config_get("dir")["dir"])
    return b"".join(file.read_bytes() for kind in ("rdb", "aof") for file in directory.rglob(f"*.{kind}"))


def pieces(data):
    return {data[start : start + 8] for start in range(len(data) - 7)}


def wait_for_failures(api, namespace, cause, count):
    eventually(
        lambda: api.metric("onceward_store_failures_total", config=namespace, cause=cause) == count,
        f"{count} failures with the cause {cause}",
    )


@EACH_SIZE
@pytest.mark.parametrize(
    "detach", [False, True, {"envoy_cluster": "detach"}], ids=["streamed", "relayed", "named"]
)
def test_redis_holds_no_byte_of_an_answer(proxy, server, upstream, size, detach):
    def leaked(*keys):
        api = proxy(*keys, config=rules(replay_cookies=["sid"], detach=detach, max_response="64KiB"))
        parts = {part: secrets.token_urlsafe(24) for part in ("name", "value", "location", "cookie")}
        parts |= {"name": parts["name"].lower(), "body": secrets.token_urlsafe(size)[:size]}
        headers = {parts["name"]: parts["value"], "location": parts["location"]}
        headers["set-cookie"] = f"sid={parts['cookie']}"
        upstream.script(Reply(headers=headers, body=parts["body"].encode()))
        run = secrets.token_hex(4)
        for request in ({"key": run}, {"path": f"/ids/{run}"}, {"path": f"/ids/{run}2", "key": f"{run}2"}):
            first, again = api.post(**request), api.post(**request)
            assert again.headers.get("x-deduplicated") or again.headers["set-cookie"] == headers["set-cookie"]
            assert (again.body, again.headers["location"]) == (first.body, parts["location"])
            assert again.headers[parts["name"]] == parts["value"]
        # Of an answer that is too large, only the Location is kept.
        upstream.script(Reply(headers=headers, size=70_000))
        *_, again = (api.post(key=f"{run}3") for _ in range(2))
        assert (again.problem, again.headers["location"]) == (NOT_KEPT, parts["location"])
        # Any 16 bytes in a row that reached the disk hold one of these blocks whole.
        written = on_disk(server)
        blocks = {written[start : start + 8] for start in range(0, len(written), 8)}
        return {part for part, text in parts.items() if pieces(text.encode()) & blocks}

    assert leaked("KEY_1") == set()
    assert leaked() == {"name", "value", "location", "cookie", "body"}


def test_equal_answers_are_sealed_differently_and_as_documented(proxy, server, upstream, stored):
    upstream.script(Reply(body=b"the same"))
    api = proxy("KEY_1")
    one, other = (server.client.hgetall(stored(api, key=key)[1]) for key in "ab")
    assert b"answer" not in one
    one, other = one[b"sealed"], other[b"sealed"]
    assert (one[:10], one[10:18]) == (b"\xfe" * 10, other[10:18])
    assert not pieces(one[18:]) & pieces(other[18:])
    assert not pieces(base64.b64decode(KEYS["KEY_1"])) & pieces(one)


@EACH_SIZE
def test_an_answer_copied_under_another_name_does_not_open(proxy, server, upstream, namespace, stored, size):
    upstream.script(Reply(size=size, headers={"location": "/private"}))
    api = proxy("KEY_1", config=rules(scope=["bearer"]))
    first, record = stored(api, key="k", bearer="ann")
    others = [{"key": "k", "bearer": "eve"}, {"key": "another", "bearer": "ann"}, {"path": "/ids/7"}]
    for request in others:
        _, target = stored(api, **request)
        answer = {field: server.client.hget(record, field) for field in ("receipt", "sealed")}
        server.client.hset(target, mapping=answer)
        copied = api.post(**request)
        assert (copied.problem, copied.headers.get("location")) == (NOT_KEPT, None), request
    wait_for_failures(api, namespace, "broken-seal", len(others))
    assert api.post(key="k", bearer="ann").replays(first)

    server.client.copy(record, record.replace(namespace.encode(), f"{namespace}-copy".encode()))
    api = proxy("KEY_1", config=rules(scope=["bearer"]) | {"namespace": f"{namespace}-copy"})
    assert api.post(key="k", bearer="ann").problem == NOT_KEPT
    assert upstream.count() == 1 + len(others)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@EACH_SIZE
def test_a_damaged_seal_is_unavailable(proxy, server, upstream, namespace, stored, size):
    upstream.script(Reply(size=size))
    api = proxy("KEY_1")
    first, record = stored(api, key="k")
    sealed = server.client.hget(record, "sealed")
    # The nonce, the ciphertext and the tag.
    damages = [*(flipped(sealed, place) for place in (20, 60, len(sealed) - 1)), sealed[:-1], sealed + b"x"]
    for damaged in damages:
        server.client.hset(record, "sealed", damaged)
        assert api.post(key="k").problem == NOT_KEPT
    wait_for_failures(api, namespace, "broken-seal", len(damages))
    for damaged in (flipped(sealed, 0), sealed[:30], sealed[:12], b""):
        server.client.hset(record, "sealed", damaged)
        assert api.post(key="k").problem == NOT_KEPT

    server.client.hset(record, "sealed", sealed)
    assert api.post(key="k").replays(first)
    assert upstream.count() == 1


def test_a_damaged_receipt_never_replays_or_runs(proxy, server, upstream, stored):
    upstream.script(Reply(status=201, headers={"location": "/made/7"}))
    api = proxy("KEY_1")
    _, record = stored(api, key="k")
    receipt = server.client.hget(record, "receipt")
    for place in range(len(receipt)):
        server.client.hset(record, "receipt", flipped(receipt, place))
        assert api.post(key="k").status in (410, 422, 503), place
    assert upstream.count() == 1


@pytest.mark.parametrize("policy", ["allow", "local", "deny"])
def test_an_answer_sealed_with_an_unknown_key_is_503(proxy, upstream, namespace, policy):
    upstream.script(Reply(size=100), Reply(size=40_000), Reply())
    config, requests = rules(on_store_failure=policy), [{"key": "a"}, {"key": "b"}, {"path": "/ids/7"}]
    sealing = proxy("KEY_1", config=config)
    firsts = [sealing.post(**request).body for request in requests]
    for variables in (["KEY_2"], []):
        other = proxy(*variables, number=1, config=config)
        assert [other.post(**request).problem for request in requests] == [UNAVAILABLE] * 3
    wait_for_failures(other, namespace, "unknown-key", 6)
    other.wait_for_log("keys_from_env")
    assert [sealing.post(**request).body for request in requests] == firsts
    assert upstream.count() == 3


def test_keys_rotate_across_two_proxies_with_no_lost_replay(proxy, upstream):
    proxies, firsts = [proxy("KEY_1", number=number) for number in (0, 1)], {}

    def write_and_replay():
        for api in proxies:
            for size in (100, 40_000):
                upstream.script(Reply(size=size))
                key = f"k{upstream.count()}"
                firsts[key] = api.post(key=key)
        assert all(api.post(key=key).replays(first) for api in proxies for key, first in firsts.items())

    def roll_out(*variables):
        for number in (0, 1):
            proxy(*variables, number=number)
            write_and_replay()

    write_and_replay()
    roll_out("KEY_1", "KEY_2")
    roll_out("KEY_2", "KEY_1")
    # The old key goes once what it sealed has expired.
    firsts.clear()
    write_and_replay()
    roll_out("KEY_2")


def test_a_key_is_known_by_its_bytes_and_not_by_its_variable(proxy):
    first = proxy("KEY_1").post(key="k")
    assert proxy("KEY_2", "RESPELLED", number=1).post(key="k").replays(first)


def test_an_answer_from_before_encryption_still_replays(proxy):
    first = proxy().post(key="k")
    assert proxy("KEY_1").post(key="k").replays(first)


@pytest.mark.parametrize("variable", ["UNSET", *MALFORMED])
def test_a_missing_or_malformed_variable_refuses_the_config(proxy, upstream, variable):
    def refusals():
        return api.metric("onceward_config_refused_total", cause="encryption-key")

    api = proxy("KEY_1")
    first, before = api.post(key="k"), refusals()
    with pytest.raises(
        ConfigRefusedError, match=rf"config refused: store\.encrypt\.keys_from_env\[1\]: .*{variable}"
    ):
        proxy("KEY_1", variable)
    eventually(lambda: refusals() > before, "the refusal to be counted")
    assert not any(value in api.log() for value in ENVIRONMENT.values() if value)
    assert api.post(key="k").replays(first)
    assert upstream.count() == 1


def test_a_proxy_with_no_key_does_not_start(start_envoy, server):
    config = encrypting(server.store().configure(keyed(), "default"), "KEY_1")
    with pytest.raises(ConfigRefusedError, match=r"keys_from_env\[0\]: .*KEY_1"):
        start_envoy(config, workers=1, **server.store().set_up({}))
