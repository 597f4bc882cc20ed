"""No header from a client is an order to the relay or the exit."""

import base64

import pytest

from harness import Reply
from harness.configs import relayed
from harness.scenarios import in_progress, relayed_calls, settled, stat
from harness.services import INTERNAL, POOL

TIMEOUT_HEADER = "x-envoy-expected-rq-timeout-ms"
RETRIES = {
    "x-envoy-retry-on": "5xx,reset,retriable-status-codes,retriable-headers",
    "x-envoy-retry-grpc-on": "unavailable",
    "x-envoy-max-retries": "3",
    "x-envoy-retriable-status-codes": "201,500",
    "x-envoy-retriable-header-names": "content-type",
    "x-envoy-hedge-on-per-try-timeout": "true",
}
TIMEOUTS = (
    "x-envoy-upstream-rq-timeout-ms",
    "x-envoy-upstream-rq-per-try-timeout-ms",
    "x-envoy-upstream-stream-duration-ms",
    TIMEOUT_HEADER,
)
each_caller = pytest.mark.parametrize("source", ["127.0.0.1", INTERNAL], ids=["external", "internal"])


@pytest.fixture(scope="module")
def store(redis):
    """Only this store has a bridge to reach."""
    return redis


def also_for_the_exit(headers):
    """Each header twice, and twice more under the name by which the exit would put it back."""
    return [*headers.items(), *((f"x-onceward-exit-{name}", value) for name, value in headers.items())] * 2


def orders_to_the_exit(services, cluster, host):
    address = f"127.0.0.1:{services.ports[host]}"
    return [
        ("x-onceward-exit-cluster", cluster),
        ("x-onceward-exit-host", base64.b64encode(address.encode()).decode()),
        ("x-onceward-exit-address", address),
        ("x-onceward-exit-content-length", "1"),
        ("x-onceward-exit-x-envoy-internal", "true"),
        ("x-onceward-exit-report", "0 no_healthy_upstream"),
        ("x-envoy-original-dst-host", address),
        ("x-onceward-hold", "POST"),
    ]


@each_caller
@pytest.mark.parametrize("key", ["k", None], ids=["keyed", "no_key"])
def test_a_client_picks_no_cluster_and_no_host(proxy, services, source, key):
    api = proxy(relayed(), edit=services)
    destination = ("x-destination", f"127.0.0.1:{services.ports[POOL[2]]}")
    ways = {"/orders/": "orders", "/subset/": POOL[1], "/original/": POOL[2]}
    calls, sent = relayed_calls(api), []
    for cluster in ("search", "original", "redis_bridge", "onceward_redis", "onceward_exit"):
        for path, server in ways.items():
            for copies in (1, 2):
                name = str(len(sent))
                orders = orders_to_the_exit(services, cluster, POOL[0]) * copies
                headers = [*orders, destination, ("x-case", name)]
                fields = {"body": b"one order", "source": source, "http2": copies == 2}
                response = api.post(path, key=key and name, headers=headers, **fields)
                assert response.status == 200, response
                sent.append((name, server, "POST", b"one order", response.body))

    runs = services.runs()
    arrived = [(run.headers["x-case"], server, run.method, run.body, run.answer) for server, run in runs]
    assert sorted(arrived) == sorted(sent)
    assert {"x-envoy-internal" in run.headers for _, run in runs} == {source == INTERNAL}
    assert relayed_calls(api) - calls == (len(sent) if key else 0)
    if key:
        assert not [name for _, run in runs for name, _ in run.headers.lines if "onceward-exit" in name]


def test_a_request_without_a_key_never_reaches_the_bridge(proxy, services):
    api, counter = proxy(relayed(), edit=services), "cluster.redis_bridge.upstream_rq_total"
    before = stat(api, counter)
    headers = orders_to_the_exit(services, "redis_bridge", POOL[0])
    assert api.statuses(20, "POST", "/orders/", headers=headers, body=b"x") == [200] * 20
    assert stat(api, counter) == before


@each_caller
@pytest.mark.parametrize(
    ("reply", "status"),
    [(Reply(status=201), 201), (Reply(status=500), 500), (Reply(reset="before_headers"), 503)],
    ids=["created", "error", "reset"],
)
def test_a_client_cannot_have_its_call_retried(proxy, services, source, reply, status):
    services.script(reply)
    api = proxy(relayed(), edit=services)
    response = api.post("/orders/", key="k", headers=also_for_the_exit(RETRIES), source=source)
    assert (response.status, len(services.runs())) == (status, 1)


@each_caller
def test_a_client_cannot_shorten_its_call(proxy, services, source):
    services.script(Reply(status=201, delay=0.4))
    api = proxy(relayed(), edit=services)
    calls = {
        name: api.start("POST", "/orders/", key=name, headers=headers, source=source)
        for name in TIMEOUTS
        for headers in [[(name, "100"), (f"x-onceward-exit-{name}", "100"), *RETRIES.items()]]
    }
    for name, call in calls.items():
        # Envoy may let the client shorten its own wait.
        assert call.response().status in (201, 408, 504)
        retry = settled(api, path="/orders/", key=name)
        _, run = services.run_of(name)
        assert (retry.status, retry.body, run.headers[TIMEOUT_HEADER]) == (201, run.answer, "600000")


@each_caller
def test_a_client_cannot_lengthen_its_call_or_hide_its_timeout(proxy, services, source):
    api, orders = proxy(relayed(timeout="500ms"), edit=services), services.servers["orders"]
    orders_to_envoy = dict.fromkeys(TIMEOUTS, "3600000") | {"x-envoy-upstream-rq-timeout-alt-response": "1"}
    request = {"path": "/orders/", "key": "k", "source": source}
    with in_progress(api, orders, headers=also_for_the_exit(orders_to_envoy), **request) as call:
        assert call.response().status == 504
    assert settled(api, **request).problem == (410, "idempotency-outcome-unknown")
    assert [run.headers[TIMEOUT_HEADER] for run in orders.requests] == ["500"]
