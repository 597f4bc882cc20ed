"""Bootstraps from `onceward render envoy`, run exactly as they are printed."""

import http.client
import json
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
import yaml

from harness import (
    MODULE,
    Bootstrap,
    Client,
    Gate,
    Reply,
    Request,
    Setup,
    envoy_binary,
    eventually,
    start_all,
)
from harness.command import render
from harness.configs import detached, keyed, limited
from harness.demo import free_ports, terminal
from harness.encryption import KEYS, encrypting
from harness.redis_servers import RedisCluster, RedisServer, reserve_port

ORDER = {"key": "k", "bearer": "alice", "json": {"amount": 5}}
LIMIT = {"name": "few", "quota": 2, "window": "1h", "by": ["bearer"], "on_store_failure": "deny"}
PASSWORD = "s3cret: #'"


def on_redis(**fields):
    store = {"redis": {"envoy_cluster": "bridge", "timeout": "5s", **fields}}
    return {"limits": [LIMIT], "idempotency": {"scope": ["bearer"]}, "store": store}


def assert_works(api, bearer="alice"):
    order = ORDER | {"bearer": bearer}
    first = api.post(**order)
    assert api.post(**order).replays(first), first
    assert api.statuses(2, bearer=bearer) == [200, 429]


@pytest.fixture
def processes():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(processes, tmp_path):
    def start(config, *flags):
        port = free_ports(2)
        addresses = ["--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{port + 1}"]
        bootstrap = render("envoy", config, "--module", MODULE, *addresses, *flags)
        assert PASSWORD not in bootstrap
        (file := tmp_path / f"{port}.yaml").write_text(bootstrap)
        command = [envoy_binary(), "-c", file, "--disable-hot-restart", "--concurrency", 1]
        processes.enter_context(terminal(command)).wait_for("all dependencies initialized")
        eventually(lambda: Client(port + 1).get("/ready").status == 200)
        return Client(port)

    return start


@pytest.mark.parametrize("cluster", ["detach", "app", "no", "a: b #c"])
def test_a_detached_request_is_not_marked_internal(serve, upstream, cluster):
    config = {"limits": [LIMIT], "idempotency": {"scope": ["bearer"], "detach": {"envoy_cluster": cluster}}}
    assert_works(serve(config, "--upstream", f"localhost:{upstream.port}"))
    assert [run.headers.get("x-envoy-internal") for run in upstream.runs()] == [None, None]


def test_the_tests_named_cluster_is_the_one_that_is_rendered():
    clusters = yaml.safe_load(render("envoy", detached()))["static_resources"]["clusters"]
    assert Bootstrap({}, None, Setup()).cluster("detach") in clusters


def test_detached_calls_do_not_queue_in_their_cluster(serve, upstream):
    api, gate = serve(detached(timeout="5m"), "--upstream", f"127.0.0.1:{upstream.port}"), Gate()
    upstream.script(Reply(gate=gate))
    # Envoy's default lets a cluster have 1,024 connections.
    calls = start_all([api], [Request("POST", key=f"k{n}") for n in range(1100)])
    upstream.wait_for_run(len(calls))
    gate.open()
    assert {call.response().status for call in calls} == {200}


def test_a_detached_call_that_cannot_connect_in_time_frees_its_key(serve, processes):
    # Once its backlog is full, a listener leaves new connections unanswered.
    service = processes.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    processes.enter_context(socket.create_connection(service.getsockname()))
    api = serve(detached(timeout="2s"), "--upstream", "{}:{}".format(*service.getsockname()))
    assert api.statuses(2, "POST", key="k") == [503, 503]


def test_a_flag_sets_how_long_a_response_may_take(serve, upstream):
    upstream.script(Reply(halfway_gate=Gate()))
    api = serve({}, "--upstream", f"127.0.0.1:{upstream.port}", "--route-timeout", "2s")
    response = api.get()
    assert not response.complete or response.status == 504
    assert upstream.runs()[0].headers["x-envoy-expected-rq-timeout-ms"] == "2000"


def test_with_buffered_uploads_a_client_that_writes_before_it_reads_gets_its_refusal(serve, upstream):
    api = serve(limited(3), "--upstream", f"127.0.0.1:{upstream.port}", "--buffer-uploads", "16MiB")
    upload = b"x" * (8 << 20)
    assert api.post(body=upload).status == 200
    assert upstream.runs()[0].body == upload
    # Small bodies and those of unknown length still stream.
    for number, fields in enumerate([{"body": b"x" * 999_999}, {"chunked": True}], start=2):
        with api.send_headers("POST", **fields):
            upstream.wait_for_run(number)

    with closing(http.client.HTTPConnection("127.0.0.1", api.port, timeout=30)) as connection:
        connection.request("POST", "/", upload)
        assert connection.getresponse().status == 429


def test_text_that_yaml_would_misread_reaches_the_filter_unchanged(serve):
    body = {"text": "a: b # c\n---\n\t'\"\\/ {{ x }} \x7f\x85\u2028\ufeff é 😀"}
    config = {"limits": [LIMIT | {"quota": 0}], "errors": {"*": {"body": body}}}
    text = "\n  \t" + json.dumps(config, indent="\t", ensure_ascii=False).replace("\n", "\r\r\n")
    assert serve(text).get().json() == body


def test_the_redis_password_comes_from_a_file(serve, processes, tmp_path):
    server = processes.enter_context(RedisServer(password=PASSWORD))
    (file := tmp_path / "password").write_text(PASSWORD)
    assert_works(serve(on_redis(), "--redis", f"localhost:{server.port}", "--redis-password-file", file))


def test_an_update_of_the_listener_brings_a_new_key_to_the_module(start_envoy, processes):
    server = processes.enter_context(RedisServer())
    store = server.store()

    def sealed_by(*names):
        return encrypting(store.configure(keyed(), "default"), *names)

    def use_rendered_filters(bootstrap):
        config = bootstrap.plugin("onceward")["configuration"]["value"]
        rendered = yaml.safe_load(render("envoy", config, "--module", MODULE, "--redis", "127.0.0.1:1"))
        [manager] = rendered["static_resources"]["listeners"][0]["filter_chains"][0]["filters"]
        bootstrap.filters[:] = manager["typed_config"]["http_filters"]

    api = start_envoy(sealed_by(), **store.set_up({"edit": use_rendered_filters, "environment": KEYS}))
    api.reload(sealed_by("KEY_1"))
    first = api.post(key="k")
    api.reload(sealed_by("KEY_2", "KEY_1"))
    assert api.post(key="k").replays(first)
    assert [server.client.hexists(key, "sealed") for key in server.client.scan_iter(_type="hash")] == [True]


def test_an_acl_users_password_comes_from_the_environment(serve, processes, monkeypatch):
    server = processes.enter_context(RedisServer(password="the default user's"))
    server.client.execute_command("acl", "setuser", "proxy", "on", f">{PASSWORD}", "~onceward:*", "+@all")
    monkeypatch.setenv("THE_PASSWORD", PASSWORD)
    flags = ["--redis-user", "proxy", "--redis-password-env", "THE_PASSWORD"]
    assert_works(serve(on_redis(), "--redis", f"127.0.0.1:{server.port}", *flags))


def test_tls_to_redis_verifies_the_certificates_name(serve, processes, tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=redis"
    names = ["-addext", "subjectAltName=DNS:redis.test,IP:127.0.0.1"]
    subprocess.run([*request.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    certificate = tmp_path / "certificate.pem"
    port = processes.enter_context(reserve_port()).getsockname()[1]
    files = ["--tls-cert-file", certificate, "--tls-key-file", tmp_path / "key.pem"]
    processes.enter_context(RedisServer("--tls-port", str(port), "--tls-auth-clients", "no", *files))

    flags = ["--redis", f"127.0.0.1:{port}", "--redis-tls", "--redis-ca", certificate]
    assert_works(serve(on_redis(), *flags))
    assert_works(serve(on_redis(), *flags, "--redis-tls-name", "redis.test"), "bob")
    misnamed = serve(on_redis(), *flags, "--redis-tls-name", "other.test")
    assert misnamed.get().problem == (503, "store-unavailable")


@pytest.mark.parametrize("clustered", [False, True], ids=["shards", "cluster"])
def test_two_proxies_agree_on_which_server_holds_a_key(serve, processes, clustered):
    if clustered:
        servers = processes.enter_context(RedisCluster()).nodes
    else:
        servers = [processes.enter_context(RedisServer()) for _ in range(3)]
    flags = [f"--redis=127.0.0.1:{server.port}" for server in servers] + ["--redis-cluster"] * clustered

    one, other = (serve(on_redis(sharded=True), *order) for order in (flags, flags[::-1]))
    for n in range(30):
        order = ORDER | {"bearer": f"user{n}"}
        first = one.post(**order)
        assert other.post(**order).replays(first), first
        assert [api.get(bearer=f"user{n}").status for api in (other, one)] == [200, 429]
    assert all(server.client.dbsize() > 0 for server in servers)


def test_a_redis_clusters_redirect_to_a_host_name_is_followed(serve, processes):
    source, target, _ = nodes = processes.enter_context(RedisCluster()).nodes
    api = serve(on_redis(sharded=True), f"--redis=127.0.0.1:{source.port}", "--redis-cluster")
    assert_works(api)

    for node in nodes:
        node.client.config_set("cluster-announce-hostname", "localhost")
    eventually(lambda: source.client.cluster("nodes")[f"127.0.0.1:{target.port}"]["hostname"], "the name")
    source.client.config_set("cluster-preferred-endpoint-type", "hostname")
    # While its slots are moving, a node redirects every key that it does not have.
    [(first, last)] = source.client.cluster("nodes")[f"127.0.0.1:{source.port}"]["slots"]
    for node, state, peer in ((target, "importing", source), (source, "migrating", target)):
        pipeline, peer_id = node.client.pipeline(transaction=False), peer.client.cluster("myid")
        for slot in range(int(first), int(last) + 1):
            pipeline.execute_command("cluster", "setslot", slot, state, peer_id)
        pipeline.execute()

    for n in range(40):
        assert api.statuses(3, bearer=f"user{n}") == [200, 200, 429]
    assert source.client.info("errorstats")["errorstat_ASK"]["count"] > 0
