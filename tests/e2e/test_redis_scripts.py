"""What Redis is asked, and what it is left holding."""

import re

import pytest

from harness import ROOT, Gate, Reply, Request, eventually
from harness.configs import ALGORITHMS, keyed, limit, limited
from harness.redis_servers import RedisServer

each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)
DOCS = (ROOT / "docs/redis.md").read_text()
HOUR_MS = 3_600_000


@pytest.fixture(scope="module")
def store(server):
    return server.store()


@pytest.fixture
def api(proxy):
    """One worker, since each remembers refusals for itself."""
    return lambda config: proxy(config, workers=1)


@pytest.fixture
def keys(server, namespace):
    """Every key but those of earlier tests, whose last write may still be on its way."""
    earlier = re.compile(f"onceward:(?!{namespace}:)t[0-9a-f]{{12}}:".encode())
    return lambda: sorted(key for key in server.client.keys("*") if not earlier.match(key))


def callouts(envoy):
    return envoy.stats("redis_bridge.upstream_rq_total")["cluster.redis_bridge.upstream_rq_total"]


def test_all_of_a_requests_limits_take_one_round_trip(api, server):
    limits = [limit(50, "caller", by=["bearer"]), limit(500, "address", by=["ip"])]
    envoy = api({"limits": [*limits, limit(50, "everyone", algorithm="token_bucket")]})
    envoy.get(bearer="fills the script cache")
    before = callouts(envoy), server.script_calls()
    assert envoy.statuses(10, bearer="ann") == [200] * 10
    assert (callouts(envoy) - before[0], server.script_calls() - before[1]) == (10, 10)


def test_a_request_that_no_rule_concerns_takes_no_round_trip(api):
    envoy = api(keyed() | {"routes": [{"match": "/login", **limited(1)}]})
    before = callouts(envoy)
    assert envoy.statuses(5, "POST", "/other") == [200] * 5
    assert callouts(envoy) == before


@each_algorithm
def test_a_client_known_to_be_over_its_limit_is_refused_with_no_round_trip(api, algorithm):
    envoy = api(limited(1, by=["bearer"], algorithm=algorithm))
    assert envoy.get(bearer="ann").status == 200
    asked = envoy.get(bearer="ann")
    before = callouts(envoy)
    remembered = envoy.flood([Request("GET", bearer="ann")] * 20)
    assert callouts(envoy) == before
    for refusal in remembered:
        assert refusal.problem == (429, "rate-limited")
        assert refusal.json()["violated-policies"] == ["test"]
        assert refusal.headers["x-ratelimit-remaining"] == "0"
        assert 3500 < int(refusal.headers["retry-after"]) <= int(asked.headers["retry-after"])
    assert envoy.get(bearer="bob").status == 200


def test_a_remembered_refusal_does_not_refuse_a_larger_quota(api):
    overrides = [{"when": {"plan": "pro"}, "quota": 2}]
    envoy = api({"attributes": {"plan": {"header": "x-plan"}}} | limited(1, overrides=overrides))
    assert envoy.statuses(3) == [200, 429, 429]
    assert envoy.statuses(2, headers={"x-plan": "pro"}) == [200, 429]


def test_deleting_a_counter_lifts_a_remembered_refusal(api, server, namespace):
    envoy = api(limited(1))
    assert envoy.statuses(3) == [200, 429, 429]
    server.client.delete(*server.client.keys(f"onceward:{namespace}:l:test:*"))
    eventually(lambda: envoy.get().status == 200, "the refusal to be forgotten")


def test_an_emptied_script_cache_fails_no_request_and_counts_none_twice(api, server, upstream, namespace):
    envoy = api(keyed() | limited(61, on_store_failure="deny"))
    first = envoy.post(key="k")
    for batch in range(3):
        server.client.script_flush()
        responses = envoy.flood([Request("POST", key=f"k{batch}-{n}") for n in range(20)])
        assert [response.status for response in responses] == [200] * 20
    server.client.script_flush()
    assert envoy.post(key="k").replays(first)
    assert envoy.get().status == 429
    assert upstream.count() == 61
    assert envoy.metric("onceward_store_failures_total", config=namespace) == 0


def test_an_answer_is_stored_when_the_script_cache_is_emptied_during_its_run(api, server, upstream):
    upstream.script(Reply(gate=(gate := Gate())))
    envoy = api(keyed())
    call = envoy.start("POST", key="k")
    upstream.wait_for_run()
    server.client.script_flush()
    gate.open()
    first = call.response()
    assert envoy.post(key="k").replays(first)


def leave_every_kind_of_record(api, upstream, lifetime):
    """Three counters, one of them refunded; four operations, one still running; one business id."""
    limits = [limit(100, name, window=lifetime, algorithm=name, cost=10) for name in ALGORITHMS]
    refunded = limit(100, "refunded", window=lifetime, refund_on=[502])
    dedupe = {"match": "/dedupe/{id}", "dedupe": {"by": ["id"], "ttl": lifetime}}
    envoy = api(
        keyed(ttl=lifetime, max_response="1KiB") | {"limits": [*limits, refunded], "routes": [dedupe]}
    )
    upstream.script(Reply(status=502), path="/unknown")
    upstream.script(Reply(size=2000), path="/unreplayable")
    upstream.script(Reply(gate=Gate()), path="/running")
    for name in ("stored", "unknown", "unreplayable"):
        envoy.post(f"/{name}", key=name, bearer="secret-token")
    envoy.post("/dedupe/secret-id")
    call = envoy.start("POST", "/running", key="secret-key")
    upstream.wait_for_run(path="/running")
    return call


def test_every_key_expires_with_its_window_or_ttl(api, server, upstream, keys):
    with leave_every_kind_of_record(api, upstream, "1h"):
        lives = {key: server.client.pttl(key) for key in keys()}
    assert len(lives) == 8
    assert all(HOUR_MS / 4 < life <= HOUR_MS * 1.03 for life in lives.values()), lives


def test_redis_ends_up_empty(api, upstream, keys):
    with leave_every_kind_of_record(api, upstream, "2s"):
        assert keys()
    eventually(lambda: not keys(), "every key to expire")


def test_redis_is_told_no_credential_and_no_idempotency_key(api, server, namespace):
    envoy = api(keyed(scope=["bearer"]) | limited(5, by=["bearer"]))
    with server.client.monitor() as monitor:
        first = envoy.post(key="secret-key", bearer="secret-token", body=b"secret-body")
        server.client.echo("the end")
        commands = b""
        while b"the end" not in commands:
            commands += monitor.connection.read_response(disable_decoding=True)
    assert first.json()["id"].encode() in commands
    assert f"onceward:{namespace}:l:test:".encode() in commands
    assert b"secret" not in commands


def test_records_have_the_documented_format(api, server, upstream, namespace, keys):
    upstream.script(Reply(body=b"the body", content_type="text/plain"))
    api(keyed() | limited(5)).post(key="k")
    operation, counter = keys()
    assert re.fullmatch(f"onceward:{namespace}:l:test:[0-9a-f]{{32}}", counter.decode())
    assert re.fullmatch(f"onceward:{namespace}:k:[0-9a-f]{{32}}", operation.decode())
    # The version, a list of two, a 64-bit time and one unit.
    assert re.fullmatch(rb"(?s)\x01\x92\xcf.{8}\x01", server.client.get(counter))
    fields = {name.decode(): value for name, value in server.client.hgetall(operation).items()}
    assert set(fields) == set(re.findall(r"^\| `(\w+)` ", DOCS.partition("| Field |")[2], re.M))
    assert (fields["v"], fields["state"], len(fields["owner"])) == (b"1", b"done", 8)
    assert fields["answer"].endswith(b"\x0ccontent-type\x0atext/plain\0the body")


def test_a_record_of_another_version_is_a_store_failure_and_is_left_alone(api, server, upstream, keys):
    envoy = api(keyed() | {"routes": [{"match": "GET /", **limited(5, on_store_failure="deny")}]})
    assert (envoy.post(key="k").status, envoy.get().status) == (200, 200)
    operation, counter = keys()
    server.client.hset(operation, "v", 2)
    server.client.setrange(counter, 0, b"\2")
    before = (server.client.hgetall(operation), server.client.get(counter))
    assert (envoy.post(key="k").status, envoy.get().status) == (503, 503)
    assert (server.client.hgetall(operation), server.client.get(counter)) == before
    assert upstream.count() == 2


def test_the_documented_user_may_do_all_that_the_filter_needs(start_envoy, upstream, namespace):
    [rules] = re.findall(r"^user onceward (.*)", DOCS, re.M)
    # The default user, which is the one that the harness signs in as.
    with RedisServer(password="PASSWORD") as server:
        server.client.execute_command("acl", "setuser", "default", "reset", *rules.split())
        store = server.store()
        config = store.configure(keyed() | limited(1, refund_on=[500]), namespace)
        envoy = start_envoy(config, **store.set_up({"workers": 1}))
        upstream.script(Reply(status=500), Reply(size=2 << 20))
        assert envoy.statuses(3, "POST", key="k") == [500, 200, 410]
        assert envoy.metric("onceward_store_failures_total") == 0
