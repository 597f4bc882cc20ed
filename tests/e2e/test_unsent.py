"""Requests that wait for a connection, or are turned away before any of them is sent."""

import pytest

from harness import Gate, Reply, eventually
from harness.configs import detached, keyed, limited
from harness.scenarios import hang_up, settled
from harness.transports import every_transport

ORDER = {"key": "k", "body": b"one order"}
ROUTES = [
    {"match": {"prefix": "/busy"}, "route": {"cluster_header": "x-cluster", "timeout": "0s"}},
    {"match": {"prefix": "/"}, "route": {"cluster_header": "x-cluster", "timeout": "2s"}},
]


@pytest.fixture(scope="module")
def narrow(module_upstream, tmp_path_factory):
    """The set-up of clusters that have one connection and one place in their queue."""
    with every_transport(module_upstream, tmp_path_factory.mktemp("up")) as clusters:

        def edit(bootstrap):
            clusters(bootstrap)
            bootstrap.point("no-hosts")
            for name in ("tcp-http1", "unix-http1"):
                limits = {"max_connections": 1, "max_pending_requests": 1}
                bootstrap.cluster(name)["circuit_breakers"] = {"thresholds": [limits]}

        yield {"edit": edit, "routes": ROUTES, "workers": 1}


def occupy(api, upstream, headers):
    upstream.script(Reply(gate=(gate := Gate())), path="/busy")
    call = api.start("GET", "/busy", headers=headers)
    upstream.wait_for_run(path="/busy")
    return gate, call


def wait_until_queued(api, cluster):
    gauge = f"cluster.{cluster}.upstream_rq_pending_active"
    eventually(lambda: api.stats(gauge)[gauge], "a request in the queue")


@pytest.mark.parametrize("cluster", ["tcp-http1", "unix-http1"])
@pytest.mark.parametrize("ending", ["hang-up", "timeout", "overflow"])
def test_a_request_that_ends_in_the_clusters_queue_leaves_its_key_free(
    proxy, upstream, narrow, cluster, ending
):
    api, headers = proxy(keyed(), **narrow), {"x-cluster": cluster}
    assert api.post("/earlier", key="earlier", headers=headers).status == 200
    gate, busy = occupy(api, upstream, headers)
    if ending == "overflow":
        with api.start("GET", "/busy", headers=headers):
            wait_until_queued(api, cluster)
            assert api.post(**ORDER, headers=headers).status == 503
    elif ending == "timeout":
        assert api.post(**ORDER, headers=headers).status == 504
    else:
        call = api.start("POST", **ORDER, headers=headers)
        wait_until_queued(api, cluster)
        hang_up(api, call)
    gate.open()
    busy.response()
    retry = settled(api, **ORDER, headers=headers)
    assert (retry.status, retry.replayed, upstream.count("/")) == (200, False, 1)


def test_a_first_request_that_finds_no_healthy_host_leaves_its_key_free(proxy, upstream, narrow):
    api = proxy(keyed(), **narrow)
    assert api.post(**ORDER, headers={"x-cluster": "no-hosts"}).status == 503
    retry = settled(api, **ORDER, headers={"x-cluster": "app"})
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 1)


def test_a_detached_call_that_outwaits_its_timeout_in_the_queue_is_not_lost(proxy, upstream, narrow):
    api, headers = (
        proxy(detached(envoy_cluster="tcp-http1", timeout="2s"), **narrow),
        {"x-cluster": "tcp-http1"},
    )
    gate, busy = occupy(api, upstream, headers)
    assert api.post(**ORDER, headers=headers).status == 504
    assert api.post(**ORDER, headers=headers).problem == (409, "idempotency-in-progress")
    gate.open()
    busy.response()
    retry = settled(api, **ORDER, headers=headers)
    assert (retry.status, [retry.body]) == (200, [run.answer for run in upstream.runs("/")])


def test_a_stream_that_the_upstream_refuses_leaves_its_key_free(proxy, upstream):
    for key, config in (("routed", keyed()), ("detached", detached())):
        upstream.script(Reply(reset="refused"), Reply())
        api = proxy(config, http2_upstream=True)
        assert [api.post(key=key).status for _ in range(2)] == [503, 200]


def test_the_filters_own_refusals_cost_nothing(proxy):
    api = proxy(detached(envoy_cluster="not_defined") | limited(2))
    refusals = [api.post(**ORDER) for _ in range(3)]
    assert [refusal.problem for refusal in refusals] == [(503, "store-unavailable")] * 3
    assert refusals[-1].headers["x-ratelimit-remaining"] == "2"
    assert api.statuses(3) == [200, 200, 429]
