"""An Envoy that lacks a part of the way to the exit loses no request, and sends none twice."""

import copy
import json
import os
import re

import pytest

from harness import eventually, http_filter
from harness.configs import relayed
from harness.scenarios import relayed_calls, retry_after_a_hang_up, rewired, settled

UNKNOWN = (410, "idempotency-outcome-unknown")
UNSEEN = 'the relay did not see a request to the cluster "{}", so it was not detached'
BODIES = [{}, {"body": b"x"}, {"body": os.urandom(200_000)}, {"body": os.urandom(200_000), "chunked": True}]
REQUESTS = [
    {"key": f"k{number}-{http2}", "http2": http2, **fields}
    for number, fields in enumerate(BODIES)
    for http2 in (False, True)
]


@pytest.fixture(scope="module")
def store(shared_data):
    return shared_data


@pytest.fixture(scope="module")
def set_up(module_upstream):
    def edit(bootstrap):
        bootstrap.point("filtered", module_upstream.port)
        bootstrap.set_protocol("filtered", http_protocol_options={})
        [options] = bootstrap.cluster("filtered")["typed_extension_protocol_options"].values()
        options["http_filters"] = [http_filter("upstream_codec", "UpstreamCodec")]

    routes = [{"match": {"prefix": "/filtered"}, "route": {"cluster": "filtered"}}]
    return {"routes": routes, "edit": edit, "workers": 1, "buffer_limit": 32 * 1024}


def check_each_runs_once_and_is_stored(api, upstream, path="/"):
    for request in REQUESTS:
        first = api.post(path, **request)
        assert (first.status, first.replayed) == (200, False), first
        assert api.post(path, **request).replays(first)
    arrived = [(run.headers["idempotency-key"], run.body, run.complete) for run in upstream.requests]
    assert arrived == [(request["key"], request.get("body", b""), True) for request in REQUESTS]
    assert not [name for run in upstream.requests for name, _ in run.headers.lines if "onceward" in name]


def check_all_bypassed(api, namespace, message):
    for metric in ("onceward_relay_bypassed_total", "onceward_undetached_total"):
        eventually(lambda metric=metric: api.metric(metric, config=namespace) >= len(REQUESTS), metric)
        assert api.metric(metric, config=namespace) == len(REQUESTS)
    assert len(re.findall(rf"\[error\].*{message}", api.log())) == 1


def test_with_no_relay_requests_stream_undetached(proxy, upstream, namespace, set_up):
    api = proxy(relayed(), **set_up)
    with rewired(api, relay="none"):
        check_each_runs_once_and_is_stored(api, upstream)
        check_all_bypassed(api, namespace, UNSEEN.format("app"))
        assert retry_after_a_hang_up(api, upstream, key="left", body=b"x").problem == UNKNOWN


def test_a_cluster_with_filters_of_its_own_has_its_requests_stream(proxy, upstream, namespace, set_up):
    api = proxy(relayed(), **set_up)
    check_each_runs_once_and_is_stored(api, upstream, "/filtered")
    assert retry_after_a_hang_up(api, upstream, path="/other", key="other", body=b"x").replayed
    check_all_bypassed(api, namespace, UNSEEN.format("filtered"))
    assert retry_after_a_hang_up(api, upstream, path="/filtered", key="left", body=b"x").problem == UNKNOWN


def test_the_relay_works_from_a_vm_of_its_own(proxy, upstream, namespace, set_up):
    api = proxy(relayed(), **set_up)
    calls = relayed_calls(api)
    with rewired(api, relay="own_vm"):
        check_each_runs_once_and_is_stored(api, upstream)
        assert relayed_calls(api) == calls + len(REQUESTS)
        assert retry_after_a_hang_up(api, upstream, key="left", body=b"x").replayed
    assert api.metric("onceward_relay_bypassed_total", config=namespace) == 0


@pytest.mark.parametrize("path", ["/first", "/second", "/both"])
def test_two_filters_share_one_relay_and_nothing_runs_twice(proxy, upstream, namespace, set_up, path):
    def config(own_path):
        return {"routes": [{"match": [f"POST {own_path}", "POST /both"], **relayed()}]}

    def edit(bootstrap):
        set_up["edit"](bootstrap)
        second, latch = copy.deepcopy(bootstrap.filters[:2])
        second["name"] = second["typed_config"]["config"]["name"] = "second"
        text = json.dumps(config("/second") | {"namespace": f"{namespace}b"})
        second["typed_config"]["config"]["configuration"]["value"] = text
        bootstrap.filters[2:2] = [second, latch]

    api = proxy(config("/first"), **set_up)
    with rewired(api, edit=edit):
        assert (first := api.post(path, key="stays", body=b"x")).status == 200
        assert api.post(path, key="stays", body=b"x").replays(first)
        retry = retry_after_a_hang_up(api, upstream, path=path, key="leaves", body=b"x")
    stayed, left = upstream.requests
    assert first.body == stayed.answer
    # The relay holds a request for only one filter, so the other does not learn the outcome.
    assert retry.body == left.answer or (path, retry.problem) == ("/both", UNKNOWN)


def test_with_no_latch_nothing_runs(proxy, upstream, set_up):
    api = proxy(relayed(), **set_up)
    with rewired(api, latch="none"):
        assert api.post(key="k", body=b"x").problem == (500, "latch-missing")
    assert upstream.count() == 0
    retry = settled(api, key="k", body=b"x")
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 1)


def test_with_no_exit_cluster_requests_stream_undetached(proxy, upstream, namespace):
    def edit(bootstrap):
        bootstrap.clusters.remove(bootstrap.cluster("onceward_exit"))

    api = proxy(relayed(), edit=edit, workers=1, buffer_limit=32 * 1024)
    check_each_runs_once_and_is_stored(api, upstream)
    check_all_bypassed(api, namespace, 'Envoy has no cluster "onceward_exit"')


def test_with_no_exit_listener_nothing_runs_and_the_key_is_free(proxy, upstream):
    def edit(bootstrap):
        bootstrap.listeners[:] = [item for item in bootstrap.listeners if item["name"] != "onceward_exit"]

    api = proxy(relayed(), edit=edit, workers=1)
    assert api.statuses(3, "POST", key="k", body=b"x") == [503] * 3
    assert upstream.requests == []
    retry = proxy(relayed(enabled=False), edit=edit, workers=1).post(key="k", body=b"x")
    assert (retry.status, retry.replayed, upstream.count()) == (200, False, 1)


def test_a_relay_that_is_given_the_body_of_a_paused_request_still_holds_it(start_envoy, upstream):
    def edit(bootstrap):
        bootstrap.plugin("onceward-relay")["allow_on_headers_stop_iteration"] = True

    api = start_envoy(relayed(), edit=edit)
    check_each_runs_once_and_is_stored(api, upstream)
    assert relayed_calls(api) == len(REQUESTS)
