"""On a sidecar, `detach` must not carry one port's callers to another."""

import pytest

from harness import Upstream
from harness.configs import detached, limited, relayed
from harness.istio import METRICS_PORT, OTHER_PORTS, TO_METRICS_PORT, TO_UNDECLARED_PORT, Istio
from harness.manifests import BANNED
from harness.scenarios import hang_up, in_progress, settled

# RBAC keeps this caller from the API's port alone.
INTRUDER = {"key": "k", "json": {}, "headers": {BANNED: "1"}}


@pytest.fixture
def other_ports():
    with Upstream() as server:
        yield server


@pytest.fixture
def sidecar(start_envoy, other_ports, tmp_path):
    def start(config, *ports):
        istio = Istio(tmp_path, sidecar=True, flags=tuple(f"--port={port}" for port in ports))
        return start_envoy(config, edit=istio, clusters={OTHER_PORTS: other_ports.port})

    return start


def test_along_the_route_every_port_detaches_to_its_own_destination(sidecar, upstream, other_ports):
    api = sidecar(relayed())
    assert api.post(**INTRUDER).status == 403
    for source in (TO_METRICS_PORT, TO_UNDECLARED_PORT):
        request = INTRUDER | {"key": source, "source": source}
        with in_progress(api, other_ports, **request) as call:
            hang_up(api, call)
        assert settled(api, **request).replayed
    assert (upstream.count(), other_ports.count()) == (0, 2)


def test_a_keyed_request_to_another_port_does_not_reach_the_api(sidecar, upstream, other_ports):
    api = sidecar(detached())
    assert api.post(**INTRUDER).status == 403
    for source in (TO_METRICS_PORT, TO_UNDECLARED_PORT):
        assert api.post(**INTRUDER, source=source).status == 200
    assert (upstream.count(), other_ports.count()) == (0, 2)


def test_other_ports_that_are_named_keep_their_keys_and_limits_undetached(sidecar, upstream, other_ports):
    api = sidecar(detached() | limited(2), upstream.port, METRICS_PORT)
    first = api.post(**INTRUDER, source=TO_METRICS_PORT)
    assert api.post(**INTRUDER, source=TO_METRICS_PORT).replays(first)
    assert (upstream.count(), other_ports.count()) == (0, 1)

    assert api.post(key="another", json={}).status == 200
    api.wait_for_log("200 onceward.detached")
    assert [api.get().status, api.get(source=TO_METRICS_PORT).status] == [429, 429]


def test_without_detach_every_port_is_covered(sidecar):
    api = sidecar(limited(0))
    assert [api.get(source=it).status for it in (TO_METRICS_PORT, TO_UNDECLARED_PORT)] == [429, 429]
