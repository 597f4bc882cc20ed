"""What docs/istio.md says of Envoy Gateway alone."""

import json

import pytest

from harness.configs import keyed, limited, relayed
from harness.encryption import encrypting
from harness.manifests import BANNED, IMAGE, resources, specs
from harness.scenarios import in_progress, settled

from .credentials import redis_user, sealed_records, users
from .images import MISSING_IMAGE
from .manual import blocks, in_session
from .platforms.base import REDIS_STORE, objects, wait_for
from .platforms.envoy_gateway import EnvoyGateway

CLASS_PROXY = "-n envoy-gateway-system envoyproxy your-proxy"
DOOR = ("--operator", "127.0.0.1:9902")


@pytest.fixture
def gateway(platforms):
    yield platforms["envoy-gateway"]
    platforms["envoy-gateway"].uninstall()


@pytest.fixture
def create(cluster):
    """Applies objects for the length of a test."""
    made = []

    def apply(text):
        cluster.sh("kubectl apply -f -", text)
        made.append(text)

    yield apply
    for text in made:
        cluster.sh("kubectl delete --ignore-not-found --wait=false -f -", text)


@pytest.fixture
def change_class(cluster):
    """Merges fields into the GatewayClass's EnvoyProxy for the length of a test."""
    before = cluster.get(CLASS_PROXY)["spec"]

    def change(**spec):
        cluster.sh(
            f"kubectl patch {CLASS_PROXY} --type merge --patch-file /dev/stdin", json.dumps({"spec": spec})
        )

    yield change
    patch = [{"op": "replace", "path": "/spec", "value": before}]
    cluster.sh(f"kubectl patch {CLASS_PROXY} --type json --patch-file /dev/stdin", json.dumps(patch))


def complaint(cluster):
    """What the manual's `accepted` says if it fails."""
    done = cluster.attempt(in_session("accepted"))
    return done.stdout + done.stderr if done.returncode else ""


def lua_policy(kind, name, merge="null"):
    """Somebody else's policy, which marks each response."""
    return objects("envoy-gateway-lua", KIND=kind, NAME=name, MERGE=merge)


def test_the_gateway_keeps_the_settings_of_its_class(cluster, gateway):
    gateway.install(relayed())
    [service] = cluster.get(f"services -n {gateway.namespace} -l {gateway.selector}")["items"]
    assert service["metadata"]["annotations"]["example.com/load-balancer"] == "internal"


@pytest.mark.parametrize(
    ("flags", "image", "cause"),
    [
        (["--listener", "web"], IMAGE, "Unable to find xds resources"),
        ([], MISSING_IMAGE, "could not fetch Wasm OCI"),
    ],
    ids=["listener", "image"],
)
def test_the_manuals_check_names_a_wrong_flag(cluster, gateway, flags, image, cause):
    gateway.render(relayed(), *flags, image=image)
    cluster.sh("kubectl apply -f onceward.yaml -l onceward=filter")
    wait_for(lambda: cause in complaint(cluster), "the complaint")


def test_a_route_of_another_namespace_needs_its_full_name(cluster, gateway, create, upstream):
    create(objects("envoy-gateway-team"))
    gateway.render(relayed(), "--route", "orders", *DOOR)
    gateway.apply()
    assert "timed out" in complaint(cluster)

    api = gateway.install(relayed(), "--route", "team/orders", *DOOR)
    wait_for(lambda: not complaint(cluster), "the status")
    gateway.assert_detaches(upstream, path="/orders")
    assert gateway.operate(*gateway.proxies(), "key show 'hung up'")["state"] == "done"
    assert [api.post(key="k").replayed for _ in range(2)] == [False, False]


def test_beside_the_gateways_own_policy_only_a_route_can_have_the_filter(cluster, gateway, create):
    create(lua_policy("Gateway", "eg"))
    wait_for(lambda: "x-lua" in gateway.client.get().headers, "their policy")
    gateway.render(limited(0))
    gateway.apply()
    assert "another EnvoyExtensionPolicy has already attached" in complaint(cluster)
    assert gateway.findings(*gateway.proxies()) == ["not-on"]

    api = gateway.install(limited(1), "--route", "api")
    wait_for(lambda: not complaint(cluster), "the status")
    assert "x-lua" in api.get().headers
    assert api.get().status == 429


def test_a_routes_own_policy_removes_the_filter_unless_it_merges(cluster, gateway, create):
    def headers():
        return [name in api.get().headers for name in ("x-lua", "ratelimit")]

    api = gateway.install(limited(100_000))
    create(lua_policy("HTTPRoute", "api"))
    wait_for(lambda: headers() == [True, False], "their policy alone")
    assert gateway.findings(*gateway.proxies()) == ["not-on"]
    wait_for(lambda: "is being overridden" in complaint(cluster), "the complaint")
    create(lua_policy("HTTPRoute", "api", merge="StrategicMerge"))
    wait_for(lambda: headers() == [True, True], "both policies")
    wait_for(lambda: not complaint(cluster), "the status")


def test_detach_and_the_door_can_be_dropped_in_the_manuals_order(cluster, gateway):
    api = gateway.install(relayed(), *DOOR)
    gateway.render(keyed())
    cluster.sh("kubectl apply -f onceward.yaml -l onceward=filter")
    cluster.sh("kubectl -n shop delete envoypatchpolicy onceward-relay onceward-door")
    assert api.get().status == 200
    gateway.apply()
    assert [api.post(key="k").replayed for _ in range(2)] == [False, True]


def test_an_https_listener_gets_the_relay(cluster, gateway, upstream):
    listener = {
        "name": "https",
        "protocol": "HTTPS",
        "port": 443,
        "tls": {"certificateRefs": [{"name": "tls"}]},
    }
    patch = json.dumps([{"op": "add", "path": "/spec/listeners/1", "value": listener}])
    cluster.sh(f"""
        kubectl -n shop create secret tls tls --cert cluster.crt --key cluster.key
        kubectl -n shop patch gateway eg --type json -p '{patch}'
    """)
    api = gateway.install(relayed(), "--listener", "https")
    curl = f"curl -sik --http2 https://{api.host} -H 'Idempotency-Key: k' -d 5"
    assert "HTTP/2 200" in cluster.sh(curl)
    assert "idempotent-replayed: true" in cluster.sh(curl)
    assert gateway.total("onceward_exit.downstream_rq_total", *gateway.proxies()) == upstream.count() == 1
    patch = json.dumps([{"op": "remove", "path": "/spec/listeners/1"}])
    cluster.sh(f"kubectl -n shop patch gateway eg --type json -p '{patch}'")


def test_only_a_pods_first_change_of_config_ends_a_detached_call_after_the_drain(
    change_class, gateway, upstream
):
    def outcome(key):
        with in_progress(api, upstream, key=key) as call:
            gateway.hang_up(call)
            gateway.install(relayed())
            wait_for(lambda: not gateway.is_draining(pod), "the drain")
        return settled(api, key=key).status

    change_class(shutdown={"drainTimeout": "12s"})
    api, [pod] = gateway.install(relayed()), gateway.proxies()
    assert [outcome("first"), outcome("second")] == [410, 200]
    assert upstream.count() == 2


def test_the_access_log_has_the_decision(change_class, gateway):
    [proxy] = resources(blocks("yaml", "The decision in the access log")[-1])
    change_class(**proxy["spec"])
    gateway.assert_logs_decisions()


def test_a_password_and_a_key_reach_the_pods_before_the_config_names_them(cluster, gateway):
    config = keyed() | REDIS_STORE
    flags = (
        "--redis-user",
        "proxy",
        "--redis-secret",
        "redis",
        "--encrypt-secret",
        "keys",
        "--key-env",
        "KEY_1",
    )
    with redis_user(cluster, gateway.namespace) as redis:
        api = gateway.install(config)
        first = api.post(key="in the clear")

        gateway.render(config, *flags)
        cluster.sh("kubectl apply -f onceward.yaml -l onceward=filter")
        gateway.wait_until_live()
        assert api.post(key="in the clear").replays(first)
        gateway.apply()

        gateway.install(encrypting(config, "KEY_1"), *flags)
        sealed = api.post(key="sealed")
        assert api.post(key="sealed").replays(sealed)
        assert api.post(key="in the clear").replays(first)
        assert "proxy" in users(redis)
        assert sealed_records(redis) == 1


def test_under_merge_gateways_the_fields_go_into_the_classes_envoy_proxy(
    gateway, change_class, create, cluster, upstream
):
    merged = EnvoyGateway(cluster)
    merged.selector = "gateway.envoyproxy.io/owning-gatewayclass=eg"
    merged.render(relayed(), "--merged-class", "eg")
    [rendered] = specs(resources((cluster.directory / "onceward.yaml").read_text()), "EnvoyProxy")
    change_class(mergeGateways=True, **{it: rendered[it] for it in ("filterOrder", "bootstrap", "provider")})
    create(merged.policies)
    merged.proxies()
    merged.wait_for_rollout()
    cluster.sh("kubectl apply -f onceward.yaml -l onceward=filter")
    merged.wait_until_live()

    merged.assert_detaches(upstream)
    assert merged.client.post(key="hung up", headers={BANNED: "1"}).status == 403
    assert merged.findings(*merged.proxies()) == []


def test_without_image_volumes_the_rollout_halts_and_the_old_pod_serves(cluster, gateway):
    cluster.restart_api_server(image_volumes=False)
    try:
        [old] = gateway.proxies()
        gateway.render(relayed())
        gateway.apply_wiring()
        assert cluster.attempt(in_session("rolled_out", TIMEOUT="30s")).returncode != 0
        [new] = (pod for pod in gateway.proxies() if pod is not old)
        assert "/onceward/plugin.wasm" in gateway.log(new)
        assert gateway.client.get().status == 200
    finally:
        cluster.restart_api_server(image_volumes=True)
