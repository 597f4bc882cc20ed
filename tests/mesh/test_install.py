"""A newcomer's way from a config file to a protected route and back, by the steps of docs/istio.md."""

import re

from .manual import follow
from .platforms.base import wait_for
from .platforms.istio import Sidecar


def test_the_manual_protects_a_route_and_frees_it_again(cluster, platforms, kind, upstream):
    platform = platforms[kind]
    follow(cluster, platform.manual, platform.install_heading)
    platform.wait_for_rollout()
    wait_for(lambda: not any(platform.findings(pod) for pod in platform.proxies()), "the doctor's approval")

    # For sidecars, the manual leaves the address to its reader.
    address = {"ADDRESS": platform.client.host} if isinstance(platform, Sidecar) else {}
    printed = follow(cluster, "Try it", **address)
    assert re.search(r"200 OK.*idempotent-replayed: true.*429", printed, re.S)
    keys = [run.headers["idempotency-key"] for run in upstream.runs("/payments")]
    assert keys == ["one", "two", "three", "four", "five"]

    follow(cluster, platform.manual, "Remove")
    wait_for(
        lambda: [platform.findings(pod) for pod in platform.proxies()] == [["not-on"]], "the filter to go"
    )
    platform.wait_for_rollout()
    assert platform.client.statuses(6, bearer="demo") == [200] * 6
