"""What docs/istio.md says of Istio alone."""

import json
import re

import pytest

from harness.configs import keyed, limited, relayed
from harness.encryption import encrypting
from harness.manifests import IMAGE

from .credentials import redis_user, sealed_records, users
from .images import MISSING_IMAGE
from .manual import blocks
from .platforms.base import REDIS_STORE, wait_for


@pytest.fixture
def gateway(platforms):
    yield platforms["istio-gateway"]
    platforms["istio-gateway"].uninstall()


@pytest.fixture
def sidecar(platforms):
    yield platforms["istio-sidecar"]
    platforms["istio-sidecar"].uninstall()


def test_manifests_that_would_miss_the_pods_or_their_port_get_a_warning(cluster, gateway):
    def render(flags):
        command = f"onceward render istio - --image {IMAGE} {flags} | kubectl apply -f -"
        return re.findall(r"\[(\S+)\]$", cluster.attempt(command, json.dumps(limited(0))).stderr, re.M)

    def lead_port_80_to(port):
        patch = json.dumps({"spec": {"ports": [{"port": 80, "targetPort": port}]}})
        cluster.sh(f"kubectl -n istio-ingress patch service istio-ingress -p '{patch}'")
        wait_for(lambda: f"0.0.0.0_{port}::" in pod.get(gateway.admin_port, "/listeners"), "the listener")
        cluster.sync()
        gateway.wait_for_service()

    gateway.install({})
    [pod], ours = gateway.proxies(), "-n istio-ingress --selector onceward/workload=istio-ingress"
    assert render("") == ["assumed-selector"]
    assert render(f"{ours} --port 80") == ["service-port"]
    wait_for(lambda: gateway.client.get().status == 429, "the limit")

    # As on the gateway that istioctl installs.
    lead_port_80_to(8080)
    wait_for(lambda: gateway.findings(pod) == ["not-on"], "the old listener to go")
    assert gateway.client.get().status == 200
    assert render(f"{ours} --port 8080") == []
    wait_for(lambda: gateway.client.get().status == 429, "the limit")
    cluster.sh("kubectl -n istio-ingress delete wasmplugin onceward")
    lead_port_80_to(80)


@pytest.mark.parametrize("config", [keyed(), relayed() | REDIS_STORE], ids=["plain", "relay_and_bridge"])
def test_a_missing_image_stops_a_new_pod_and_without_helpers_a_running_one(
    cluster, gateway, upstream, config
):
    api = gateway.install(config)
    gateway.render(config, image=MISSING_IMAGE)
    gateway.apply()
    if config == keyed():
        wait_for(lambda: api.get().status == 403, "the deny-all filter")
        assert gateway.findings(*gateway.proxies()) == ["plugin-not-loaded"]
    gateway.restart()
    upstream.forget()
    assert set(api.statuses(10, "POST", key="k")) <= {403, 500}
    assert upstream.requests == []


def test_a_gateway_can_detach_to_the_meshs_own_cluster(gateway, upstream):
    gateway.install(keyed(detach={"envoy_cluster": "outbound|80||api.shop.svc.cluster.local"}))
    gateway.assert_detaches(upstream)
    [run] = upstream.runs()
    assert "/sa/istio-ingress" in run.headers["x-forwarded-client-cert"]


def test_a_named_cluster_is_no_way_from_a_sidecars_other_port_to_the_api(sidecar, upstream):
    api = sidecar.install(keyed(detach={"envoy_cluster": "local"}), "--upstream", "127.0.0.1:8080")
    assert [api.post("/metrics", key="k").replayed for _ in range(2)] == [False, False]
    assert sidecar.total("cluster.local.*rq_total", *sidecar.proxies()) == 0
    sidecar.assert_detaches(upstream)
    assert sidecar.total("cluster.local.*rq_total", *sidecar.proxies()) > 0


def test_only_a_sidecar_knows_that_the_service_refused_the_connection(gateway, sidecar):
    assert gateway.install(relayed()).statuses(2, "POST", "/down", key="k") == [503, 410]
    gateway.uninstall()
    assert sidecar.install(relayed()).statuses(2, "POST", "/down", key="k") == [503, 503]


def test_a_client_that_waits_for_a_100_continue_is_served(cluster, gateway):
    api = gateway.install(limited(1, by=["email"]) | {"attributes": {"email": {"body": "/email"}}})
    curl = f"curl -si {api.url} -H 'Expect: 100-continue' --expect100-timeout 60 --json @-"
    responses = "".join(cluster.sh(curl, '{"email": "ann"}') for _ in range(2))
    assert re.findall(r"HTTP/1.1 (\d+)", responses) == ["100", "200", "100", "429"]


def test_the_access_log_has_the_decision(cluster, gateway):
    values, telemetry = blocks("yaml", "The decision in the access log")[:2]
    cluster.sh("helm upgrade istiod istio/istiod -n istio-system --reuse-values -f -", values)
    cluster.sh("kubectl apply -f -", telemetry)
    gateway.assert_logs_decisions()


def test_a_password_and_a_key_reach_the_pods_before_the_config_names_them(cluster, gateway):
    config, login = (
        keyed() | REDIS_STORE,
        ("--redis-user", "proxy", "--redis-password-file", "/redis/password"),
    )
    with redis_user(cluster, gateway.namespace) as redis:
        first = gateway.install(config).post(key="in the clear")

        # Out of order: this pod lacks the file.
        api, [pod] = gateway.install(config, *login, "--key-env", "KEY_1"), gateway.proxies()
        wait_for(lambda: gateway.total("cds.update_rejected", pod), "the cluster to be refused")
        assert api.post(key="in the clear").replays(first)

        container = {
            "name": "istio-proxy",
            "env": [{"name": "KEY_1", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "KEY_1"}}}],
            "volumeMounts": [{"name": "redis", "mountPath": "/redis"}],
        }
        spec = {"containers": [container], "volumes": [{"name": "redis", "secret": {"secretName": "redis"}}]}
        patch = json.dumps({"spec": {"template": {"spec": spec}}})
        cluster.sh(f"kubectl -n istio-ingress patch deployment istio-ingress -p '{patch}'")
        gateway.wait_for_rollout()

        gateway.install(encrypting(config, "KEY_1"), *login)
        sealed = api.post(key="sealed")
        assert api.post(key="sealed").replays(sealed)
        assert api.post(key="in the clear").replays(first)
        assert "proxy" in users(redis)
        assert sealed_records(redis) == 1
