"""With a `detach` that follows the route, a key changes nothing that a service sees."""

import random
import uuid

import pytest

from harness import Headers, Reply, eventually
from harness.authentication import jwt
from harness.configs import relayed
from harness.scenarios import relayed_calls, retry_after_a_hang_up, rewired
from harness.services import INTERNAL, POOL

TIMEOUT_HEADER = "x-envoy-expected-rq-timeout-ms"
BUFFER_LIMIT = 32 * 1024
LARGE = random.Random(1).randbytes(200_000)
each_service = pytest.mark.parametrize("service", ["orders", "billing", "search"])

SHAPES = {
    "json": {"json": {"amount": 5}},
    "empty": {},
    "no_length": {"method": "DELETE"},
    "past_the_buffer_limit": {"body": LARGE},
    "chunked": {"body": b"one order", "chunked": True},
    "chunked_past_the_buffer_limit": {"body": LARGE, "chunked": True},
    "odd_path": {"method": "PATCH", "tail": "a//b/../%2F%7e;c?d=%20&d=+&e", "body": b"x"},
    "repeated_headers": {
        "headers": [("x-a", "1"), ("cookie", "a=1"), ("x-a", "2"), ("cookie", "b=2"), ("x-a", "1")]
    },
    "odd_values": {"headers": {"x-empty": "", "x-name": "caf\xc3\xa9", "x_low": "%REQ(host)% 100%"}},
    "many_headers": {"headers": {f"x-h{n}": str(n) for n in range(300)}},
    "large_headers": {"headers": {"x-one": "a" * 30_000, "x-two": "b" * 31_000}},
    "proxied": {
        "headers": {
            "x-forwarded-for": "192.0.2.1, 10.0.0.1",
            "x-forwarded-proto": "https",
            "via": "1.1 edge",
            "te": "trailers",
            "traceparent": f"00-{'1' * 32}-{'2' * 16}-01",
        }
    },
    "expect": {"headers": {"expect": "100-continue"}, "body": b"x"},
    "internal": {"source": INTERNAL, "body": b"x"},
    "internal_with_envoy_headers": {
        "source": INTERNAL,
        "headers": {
            "x-envoy-downstream-service-cluster": "checkout",
            "x-envoy-ip-tags": "office",
            "x-envoy-original-url": "http://api.test/before",
            "x-envoy-decorator-operation": "pay",
        },
    },
    "posing_as_internal": {"headers": {"x-envoy-internal": "true", "x-envoy-ip-tags": "office"}},
}


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


@pytest.fixture
def api(proxy, services):
    config = relayed()
    config["idempotency"]["methods"] = ["POST", "PATCH", "DELETE"]
    return proxy(config, edit=services, buffer_limit=BUFFER_LIMIT)


def as_seen(server, run):
    """Lines of one name keep their order."""
    lines = sorted(run.headers.without("idempotency-key", TIMEOUT_HEADER), key=lambda line: line[0])
    return server, run.method, run.target, lines, TIMEOUT_HEADER in run.headers, run.body, run.complete


def send_both_ways(api, services, path, method="POST", headers=(), **fields):
    """Checks that a request arrives the same with a key as without. Returns the keyed one and its server."""
    key = uuid.uuid4().hex
    headers = [*Headers(headers).lines, ("x-request-id", key)]
    calls = relayed_calls(api)
    for sent_key in (None, key):
        response = api.request(method, path, key=sent_key, headers=headers, **fields)
        assert response.status == 200, response
    assert relayed_calls(api) == calls + 1
    both = [(server, run) for server, run in services.runs() if run.headers["x-request-id"] == key]
    plain, keyed = sorted(both, key=lambda found: "idempotency-key" in found[1].headers)
    assert as_seen(*keyed) == as_seen(*plain)
    return keyed


@pytest.mark.parametrize("shape", SHAPES)
def test_each_service_gets_the_same_request_with_a_key_as_without(api, services, shape):
    fields = dict(SHAPES[shape])
    tail, token = fields.pop("tail", "new?a=1"), jwt(sub="ann")
    for service in ("orders", "billing", "search"):
        for http2 in (False, True):
            path = f"/{service}/{tail}"
            server, run = send_both_ways(api, services, path, bearer=token, http2=http2, **fields)
            assert (server, run.headers["x-user"], run.headers["x-via"]) == (service, "ann", "gateway")
            assert ("x-envoy-internal" in run.headers) == ("source" in fields)
            assert run.headers[TIMEOUT_HEADER] == "600000"


def test_a_chunked_body_of_no_bytes_arrives_as_an_empty_one(api, services):
    calls = relayed_calls(api)
    assert api.post("/orders/", key="k", chunked=True).status == 200
    _, run = services.run_of("k")
    assert (run.body, run.headers["content-length"], relayed_calls(api)) == (b"", "0", calls + 1)


def test_paths_and_hosts_are_rewritten(api, services):
    seen = [send_both_ways(api, services, f"/{name}/new?a=1")[1] for name in ("orders", "billing", "search")]
    assert [(run.headers.get("host") or run.headers[":authority"], run.target) for run in seen] == [
        ("orders.test", "/v2/new?a=1"),
        ("api.test", "/api/new?a=1"),
        ("search.test", "/search/new?a=1"),
    ]


@pytest.mark.parametrize("user", ["ann", None], ids=["signed_in", "anonymous"])
def test_the_route_overwrites_or_removes_a_header_that_the_client_forged(api, services, user):
    forged = [("x-user", "root"), ("x-admin", "true"), ("x-user", "admin")]
    _, run = send_both_ways(api, services, "/orders/", headers=forged, bearer=user and jwt(sub=user))
    assert (run.headers.get("x-user"), run.headers.get("x-admin")) == (user, None)


def test_a_weighted_split_picks_the_cluster_and_its_rules(api, services):
    picks = [send_both_ways(api, services, "/split/", headers={"x-dice": dice}) for dice in ("10", "90")]
    assert [(server, run.headers["x-track"], run.headers["host"]) for server, run in picks] == [
        ("orders", "stable", "stable.test"),
        ("search", "canary", "canary.test"),
    ]


def test_a_hash_policy_picks_the_host(api, services):
    picks = [send_both_ways(api, services, "/sticky/", headers={"x-session": f"s{n}"}) for n in range(20)]
    assert len({server for server, _ in picks}) > 1


def test_a_subset_picks_the_host(api, services):
    assert {send_both_ways(api, services, "/subset/")[0] for _ in range(8)} == {POOL[1]}


def test_an_original_destination_picks_the_host(api, services):
    for name in POOL:
        headers = {"x-destination": f"127.0.0.1:{services.ports[name]}"}
        assert send_both_ways(api, services, "/original/", headers=headers)[0] == name


def test_a_host_that_is_picked_at_random_gets_its_own_name(api, services):
    assert [api.post("/any/", key=f"k{n}").status for n in range(20)] == [200] * 20
    hosts = {(server, run.headers["host"]) for server, run in services.runs()}
    assert len(hosts) > 1
    assert hosts <= {(name, f"{name}.test") for name in POOL}


def test_a_router_that_suppresses_envoys_headers_sends_none_with_a_key(api, services):
    def edit(bootstrap):
        services(bootstrap)
        bootstrap.router["suppress_envoy_headers"] = True

    with rewired(api, edit=edit):
        for service in ("orders", "billing", "search"):
            _, run = send_both_ways(api, services, f"/{service}/", body=b"x")
            assert TIMEOUT_HEADER not in run.headers
        assert "x-envoy-upstream-service-time" not in api.post("/orders/", key="k").headers


@pytest.mark.parametrize("body", [b"", b"one order", LARGE], ids=["empty", "small", "large"])
def test_a_mirror_does_not_take_the_call(api, services, body):
    orders, mirror = services.servers["orders"], services.servers["search"]
    calls = relayed_calls(api)
    retry = retry_after_a_hang_up(api, orders, path="/mirrored/", key="k", body=body)
    [run] = orders.requests
    assert (retry.body, run.body, relayed_calls(api)) == (run.answer, body, calls + 1)
    eventually(lambda: mirror.wait_for_run().complete, "the copy")
    assert [copy.body for copy in mirror.requests] == [body]


@each_service
def test_the_routes_retries_act_only_without_a_key(api, services, service):
    server = services.servers[service]
    server.script(Reply(status=500))
    assert (api.post(f"/{service}/", key="k").status, server.count()) == (500, 1)
    assert (api.post(f"/{service}/").status, server.count()) == (500, 1 + 3)


@each_service
@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
def test_the_client_gets_the_same_response_with_a_key_as_without(api, services, service, http2):
    def seen(response):
        lines = response.headers.without("date", "x-envoy-upstream-service-time")
        return response.status, sorted(lines, key=lambda line: line[0]), response.body

    lines = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("x-b", "\xff"), ("server", "app")]
    replies = [
        Reply(status=201, headers=lines, body=LARGE),
        Reply(status=204, content_type=None),
        Reply(status=404, body=b"none", content_type=None),
        Reply(status=303, headers={"location": "/orders/1"}, body=b"see there"),
    ]
    for number, reply in enumerate(replies):
        services.script(reply)
        keyed, plain = (api.post(f"/{service}/", key=key, http2=http2) for key in (f"k{number}", None))
        assert seen(keyed) == seen(plain)
        assert (keyed.status, keyed.headers["x-served-by"]) == (reply.status, "gateway")
