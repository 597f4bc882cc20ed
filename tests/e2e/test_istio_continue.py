"""Real clients that send `Expect: 100-continue`, on an Istio that is installed as the manifests say."""

import re
import subprocess

import pytest

from harness import ROOT
from harness.command import render
from harness.configs import limited, relayed
from harness.istio import Istio
from harness.manifests import IMAGE

CONFIG = relayed() | limited(1, by=["email"]) | {"attributes": {"email": {"body": "/email"}}}
BODY = '{"email": "ann@x.test"}'
# Each request's Idempotency-Key and the status that it gets: detached, replayed, and refused for its body.
KEYS, STATUSES = ["a", "a", "b"], ["200", "200", "429"]


@pytest.fixture(scope="module")
def istio(tmp_path_factory):
    manifests = render("istio", CONFIG, "--image", IMAGE)
    environment = tuple(re.findall(r"--set pilot\.env\.(\S+)", manifests))
    return Istio(tmp_path_factory.mktemp("ecds"), environment=environment)


def with_java(url):
    client = ROOT / "tests/e2e/clients/PostAfterContinue.java"
    return subprocess.run(["java", client, url, BODY, *KEYS], capture_output=True, text=True).stdout.split()


def with_curl(url):
    # Left to itself curl sends the body after a second anyway.
    command = ["curl", "-s", "--noproxy", "*", "--expect100-timeout", "60", "--max-time", "20"]
    command += ["-o", "/dev/null", "-w", "%{http_code}", "-H", "Expect: 100-continue", "--json", BODY, url]
    requests = ([*command, "-H", f"Idempotency-Key: {key}"] for key in KEYS)
    return [subprocess.run(request, capture_output=True, text=True).stdout for request in requests]


@pytest.mark.parametrize("store", ["shared_data"], indirect=True, scope="module")
@pytest.mark.parametrize("post", [with_java, with_curl])
def test_a_client_that_waits_for_100_continue_is_answered(proxy, upstream, istio, post):
    api = proxy(CONFIG, edit=istio)
    assert post(api.url) == STATUSES
    assert upstream.count() == 1
    api.wait_for_log("200 onceward.detached")
