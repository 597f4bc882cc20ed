"""A wrong flag, a refused config and a missing image, as the real control planes take them in tests/mesh."""

import http.client
import itertools
import json
import re
import subprocess
from contextlib import closing

from harness import envoy_binary, eventually
from harness.command import COMMAND, render
from harness.configs import keyed, limited, relayed
from harness.gateway import GATEWAY_FLAGS, OWN_EXTENSION, Gateway
from harness.istio import GATEWAY_PORT, Istio
from harness.manifests import IMAGE, TYPE, resources
from harness.scenarios import hang_up, in_progress, settled, stat

QUOTA = 123_456


def faults(api):
    dump = api.admin("/config_dump")
    report = subprocess.run([COMMAND, "doctor", "-", "--json"], input=dump, capture_output=True, text=True)
    return sorted({it["name"] for it in json.loads(report.stdout)["findings"] if it["level"] == "fault"})


def with_refused_config(stand_in):
    """`render` would not print this, so the manifests are edited."""
    platform, flags = ("gateway", GATEWAY_FLAGS) if isinstance(stand_in, Gateway) else ("istio", ())
    manifests = render(platform, limited(QUOTA), "--image", IMAGE, *flags).replace(str(QUOTA), "-1")
    return lambda bootstrap: stand_in.translate(bootstrap, resources(manifests))


def wait_for_drain(api):
    eventually(lambda: not stat(api, "listener_manager.total_filter_chains_draining"), "the drain")


def test_on_istio_only_the_pods_own_label_and_port_get_the_filter(start_envoy, tmp_path):
    api = start_envoy(limited(0), edit=Istio(tmp_path, flags=("--port", str(GATEWAY_PORT))))
    assert api.get().status == 429
    for flags in [("--port", "443"), ("--selector", "istio=ingress")]:
        api.reload(limited(0), edit=Istio(tmp_path, flags=flags))
        assert (api.get().status, faults(api)) == (200, ["not-on"])


def test_on_envoy_gateway_a_policy_needs_a_target_that_is_free_and_in_its_namespace(start_envoy):
    def gateway(*flags):
        return Gateway(has_own_policy=True, route_namespace="team", flags=flags)

    api = start_envoy(limited(1), edit=gateway("--route", "team/orders"))
    assert OWN_EXTENSION in api.get().headers
    assert api.get().status == 429
    for flags in [(), ("--route", "orders")]:
        api.reload(limited(1), edit=gateway(*flags))
        assert (api.get().status, faults(api)) == (200, ["not-on"])


def test_a_new_envoy_gateway_pod_with_a_refused_config_starts_and_lets_nothing_by(start_envoy, upstream):
    api = start_envoy({}, edit=with_refused_config(Gateway()))
    assert (api.get().status, upstream.requests) == (503, [])
    assert faults(api) == ["config-refused"]


def test_a_new_istio_pod_with_a_refused_config_starts_and_lets_nothing_by(start_envoy, upstream, tmp_path):
    api = start_envoy({}, edit=with_refused_config(Istio(tmp_path)))
    assert (api.get().status, upstream.requests) == (500, [])
    assert faults(api) == ["config-refused"]


def test_on_istio_a_missing_image_loses_no_key_while_the_latch_stays(start_envoy, upstream, tmp_path):
    api = start_envoy(keyed(), edit=Istio(tmp_path), workers=1)
    first, [file] = api.post(key="k"), tmp_path.glob("onceward.*.json")
    [pulled] = json.loads(file.read_text())["resources"]

    Istio.push(Istio.not_pulled("onceward"), file)
    eventually(lambda: api.post(key="k").status == 403, "the deny-all filter")
    assert faults(api) == ["plugin-not-loaded"]

    Istio.push(pulled, file)
    eventually(lambda: api.post(key="k").replays(first), "the replay")
    assert upstream.count() == 1


def test_on_istio_a_filter_keeps_redis_if_the_bridges_image_is_missing(
    start_envoy, redis, namespace, tmp_path
):
    api = start_envoy(redis.configure(keyed(), namespace), **redis.set_up({"edit": Istio(tmp_path)}))
    first, [file] = api.post(key="k"), tmp_path.glob("onceward-bridge.*.json")
    deny = {
        "@type": f"{TYPE}envoy.extensions.filters.network.rbac.v3.RBAC",
        "stat_prefix": "deny",
        "rules": {},
    }
    Istio.push({"name": "onceward-bridge", "typed_config": deny}, file)
    eventually(lambda: any(api.stats(r"onceward-bridge\.update_rejected$").values()), "the refusal")
    assert all(api.post(key="k").replays(first) for _ in range(10))


def test_on_envoy_gateway_a_missing_image_lets_nothing_by(start_envoy, upstream):
    api = start_envoy(keyed(), edit=Gateway(images={}))
    assert (api.post(key="k").status, upstream.requests, faults(api)) == (500, [], ["not-on"])


def test_only_an_envoy_gateway_pods_first_change_ends_a_detached_call_after_the_drain(start_envoy, upstream):
    def outcome(key):
        with in_progress(api, upstream, key=key) as call:
            hang_up(api, call)
            api.reload(api.config)
            wait_for_drain(api)
            if key == "first":
                eventually(lambda: upstream.runs()[0].closed, "the old VM to end")
        return settled(api, key=key).status

    api = start_envoy(keyed(detach=True, lease="1s"), edit=Gateway(), drain_seconds=1, workers=1)
    assert [outcome("first"), outcome("second")] == [410, 200]
    assert upstream.count() == 2


def test_a_connection_from_before_the_install_goes_without_the_filter(start_envoy, tmp_path):
    unselected = Istio(tmp_path, flags=("--selector", "istio=none"))
    # These crash on most CPUs if their first module comes after the start, as docs/envoy.md says.
    is_fragile = re.search(r"/1\.3[67]\.", subprocess.check_output([envoy_binary(), "--version"], text=True))
    api = start_envoy({}, edit=Istio(tmp_path) if is_fragile else unselected)
    api.reload({}, edit=unselected)
    with closing(http.client.HTTPConnection(api.host, api.port, timeout=30)) as connection:

        def status():
            connection.request("GET", "/")
            with connection.getresponse() as response:
                response.read()
                return response.status

        assert status() == 200
        api.reload(limited(0), edit=Istio(tmp_path))
        assert (status(), api.get().status) == (200, 429)


def test_the_wirings_annotation_changes_exactly_when_envoy_gateways_pods_do():
    def pod(config, *flags):
        image = () if "--image" in flags else ("--image", IMAGE)
        applied = resources(render("gateway", config, *GATEWAY_FLAGS, *image, *flags))
        template = Gateway().pod_template(applied)
        return template["pod"]["annotations"].pop("onceward/wiring"), template

    on_redis = {"store": {"redis": {"envoy_cluster": "bridge"}}}
    pods = [
        *(pod(config) for config in (limited(1), limited(2), keyed(), relayed(), relayed() | limited(1))),
        *(pod(relayed(), flag, "a") for flag in ("--image", "--pull-secret", "--bridge-module", "--route")),
        *(pod(keyed(), flag, "a") for flag in ("--pull-secret", "--key-env")),
        *(pod(keyed(), "--encrypt-secret", secret, "--key-env", key) for secret in "ab" for key in "AB"),
        *(pod(on_redis, "--redis", f"r:{port}", "--redis-secret", name) for port in "12" for name in "ab"),
    ]
    for (one, template), (other, other_template) in itertools.combinations(pods, 2):
        assert (one == other) == (template == other_template), (template, other_template)
