"""The orders of installing and upgrading that docs/istio.md gives, with pods that outlive an apply."""

from contextlib import ExitStack

import pytest

from harness import MODULE, ConfigRefusedError, eventually
from harness.command import render
from harness.configs import detached, keyed, limited, relayed
from harness.encryption import KEYS, encrypting
from harness.gateway import GATEWAY_FLAGS, Gateway
from harness.istio import Istio
from harness.manifests import BANNED, IMAGE, resources, specs
from harness.redis_servers import RedisServer
from harness.rollout import Deployment
from harness.scenarios import hang_up, in_progress, settled

ORDER = {"key": "k", "json": {"amount": 5}}
ON_REDIS = detached() | {"store": {"redis": {"envoy_cluster": "bridge", "timeout": "20s"}}}
PASSWORD = "s3cret"


@pytest.fixture
def deploy(upstream, tmp_path):
    with ExitStack() as stack:
        secrets = {"redis/password": PASSWORD} | {f"keys/{name}": key for name, key in KEYS.items()}
        yield lambda platform: stack.enter_context(Deployment(platform, upstream.port, tmp_path, secrets))


@pytest.fixture
def server():
    with RedisServer() as running:
        yield running


@pytest.fixture
def to_redis(upstream, server):
    return ["--upstream", f"127.0.0.1:{upstream.port}", "--redis", f"127.0.0.1:{server.port}"]


def for_gateway(config, *flags, image=IMAGE):
    return render("gateway", config, *GATEWAY_FLAGS, "--image", image, *flags)


def add_user(server):
    """Makes the password valid. Proxies without it are still let in."""
    server.client.execute_command("acl", "setuser", "proxy", "on", f">{PASSWORD}", "~*", "+@all")


def users(server):
    return {client["user"] for client in server.client.client_list()}


def assert_detaches(api, upstream):
    with in_progress(api, upstream, key="hung up") as call:
        hang_up(api, call)
    retry = settled(api, key="hung up")
    assert (retry.status, retry.replayed) == (200, True)


def test_no_step_of_installing_on_envoy_gateway_lets_a_caller_past_rbac(deploy, server, upstream):
    gateway = deploy(Gateway())
    manifests = for_gateway(ON_REDIS | relayed(), "--redis", f"127.0.0.1:{server.port}")
    gateway.roll_out()

    def assert_serves(key):
        assert gateway.pod.post(key=key, headers={BANNED: "1"}).status == 403
        assert gateway.pod.post(key=key).status == 200

    gateway.apply(manifests, "wiring")
    assert_serves("on the old pod")
    gateway.roll_out()
    assert_serves("on the new pod")
    gateway.apply(manifests, "filter")
    assert_serves("k")
    assert gateway.pod.post(key="k").replayed
    assert upstream.count() == 3
    assert_detaches(gateway.pod, upstream)


def test_an_envoy_gateway_pod_that_lacks_the_relays_file_halts_the_rollout(deploy):
    gateway = deploy(Gateway(has_image_volumes=False))
    gateway.apply(for_gateway(relayed()), "wiring")
    with pytest.raises(ConfigRefusedError, match=r"/onceward/plugin\.wasm"):
        gateway.roll_out()


def test_on_envoy_gateway_the_relays_policy_must_go_before_its_file(deploy):
    gateway = deploy(Gateway())
    gateway.apply(for_gateway(relayed()))
    gateway.roll_out()
    gateway.apply(for_gateway(keyed()), "filter")
    gateway.delete("EnvoyPatchPolicy", "onceward-relay")
    gateway.apply(for_gateway(keyed()), "wiring")
    gateway.roll_out()
    assert [gateway.pod.post(key="k").replayed for _ in range(2)] == [False, True]

    with pytest.raises(ConfigRefusedError, match=r"/onceward/plugin\.wasm"):
        gateway.apply(for_gateway(relayed()), "filter")


def test_two_configs_on_one_istio_workload_share_a_relay(deploy, upstream, tmp_path):
    def on(path, *flags):
        config = {"namespace": path, "routes": [{"match": f"/{path}", **relayed()}]}
        return render("istio", config, "--image", IMAGE, "--name", path, *flags)

    istio = deploy(Istio(tmp_path))
    istio.apply(on("orders"))
    istio.apply(on("refunds", "--priority", 900))
    istio.roll_out()
    for path in ("/orders", "/refunds"):
        with in_progress(istio.pod, upstream, path=path, key="k") as call:
            hang_up(istio.pod, call)
        assert settled(istio.pod, path=path, key="k").replayed


def test_the_envoy_proxy_keeps_the_settings_of_the_gateway_class():
    service = {"annotations": {"networking.gke.io/load-balancer-type": "Internal"}}
    kubernetes = {"envoyService": service, "envoyDeployment": {"replicas": 3}}
    gateway = Gateway(class_proxy={"provider": {"type": "Kubernetes", "kubernetes": kubernetes}})
    in_force = gateway.envoy_proxy(resources(for_gateway(limited(1))))
    assert in_force["provider"]["kubernetes"]["envoyService"] == service
    assert in_force["provider"]["kubernetes"]["envoyDeployment"]["replicas"] == 3
    assert in_force["filterOrder"]


def test_under_merge_gateways_the_fields_work_in_the_gateway_classes_envoy_proxy(deploy, upstream):
    manifests = for_gateway(relayed(), "--merged-class", "eg")
    [rendered] = specs(resources(manifests), "EnvoyProxy")
    copied = {field: rendered[field] for field in ("filterOrder", "bootstrap", "provider")}
    gateway = deploy(Gateway(class_proxy={"mergeGateways": True, **copied}))
    gateway.roll_out()
    gateway.apply(manifests, "filter")
    first = gateway.pod.post(**ORDER)
    assert gateway.pod.post(**ORDER, headers={BANNED: "1"}).status == 403
    assert gateway.pod.post(**ORDER).replays(first)
    assert_detaches(gateway.pod, upstream)


def test_a_new_redis_password_reaches_only_the_envoy_gateway_pods_that_have_it(deploy, server, to_redis):
    gateway = deploy(Gateway())
    gateway.apply(for_gateway(ON_REDIS, *to_redis))
    gateway.roll_out()
    first = gateway.pod.post(**ORDER)

    add_user(server)
    gateway.apply(for_gateway(ON_REDIS, *to_redis, "--redis-user", "proxy", "--redis-secret", "redis"))
    assert gateway.pod.post(**ORDER).replays(first)
    gateway.roll_out()
    assert gateway.pod.post(**ORDER).replays(first)
    assert "proxy" in users(server)


def test_an_istio_pod_that_lacks_the_new_redis_password_keeps_serving(deploy, server, to_redis, tmp_path):
    istio, file = deploy(Istio(tmp_path)), tmp_path / "password"
    istio.apply(render("istio", ON_REDIS, "--image", IMAGE, *to_redis))
    istio.roll_out()
    first = istio.pod.post(**ORDER)

    add_user(server)
    login = ["--redis-user", "proxy", "--redis-password-file", file]
    istio.apply(render("istio", ON_REDIS, "--image", IMAGE, *to_redis, *login))
    eventually(lambda: istio.pod.stats("cds.update_rejected")["cluster_manager.cds.update_rejected"])
    assert istio.pod.post(**ORDER).replays(first)

    file.write_text(PASSWORD)
    istio.restart()
    assert istio.pod.post(**ORDER).replays(first)
    assert "proxy" in users(server)
    assert not any(istio.pod.stats(r"health_check\.attempt").values())


@pytest.mark.parametrize("platform", ["istio", "gateway"])
def test_a_key_that_the_pods_were_given_first_is_taken_up_by_a_config_update(
    deploy, server, tmp_path, platform
):
    def manifests(*names):
        config = encrypting(ON_REDIS | keyed(), *names)
        flags = ["--redis", f"127.0.0.1:{server.port}", *(f"--key-env={name}" for name in KEYS)]
        if platform == "gateway":
            return for_gateway(config, *flags, "--encrypt-secret", "keys")
        return render("istio", config, "--image", IMAGE, *flags)

    proxies = deploy(Gateway() if platform == "gateway" else Istio(tmp_path))
    if platform == "istio":
        proxies.variables = KEYS
    proxies.apply(manifests())
    proxies.roll_out()
    answers = {"in the clear": proxies.pod.post(key="in the clear")}
    for names in (["KEY_1"], ["KEY_1", "KEY_2"], ["KEY_2", "KEY_1"]):
        proxies.apply(manifests(*names))
        answers[str(names)] = proxies.pod.post(key=str(names))
        assert all(proxies.pod.post(key=key).replays(first) for key, first in answers.items())
    assert sum(server.client.hexists(key, "sealed") for key in server.client.scan_iter(_type="hash")) == 3


def test_a_new_image_replaces_the_module_on_envoy_gateway(deploy, tmp_path):
    # The new release is told by how it spells a header.
    (module := tmp_path / "new.wasm").write_bytes(MODULE.read_bytes().replace(b"retry-after", b"retry-later"))
    new_image = IMAGE.replace("0.1.0", "0.2.0")
    gateway = deploy(Gateway(images={IMAGE: MODULE, new_image: module}))
    gateway.apply(for_gateway(limited(0)))
    gateway.roll_out()
    assert "retry-after" in gateway.pod.get().headers

    gateway.apply(for_gateway(limited(0), image=new_image))
    assert gateway.pod.get().status == 429
    gateway.roll_out()
    assert "retry-later" in gateway.pod.get().headers
