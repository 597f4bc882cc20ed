"""`onceward doctor` on the dumps of real Envoys, and on the bootstraps that they started from."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, Bootstrap, ConfigRefusedError, Envoy, eventually
from harness.command import COMMAND
from harness.configs import keyed, relayed
from harness.discovery import Discovery
from harness.encryption import KEYS, encrypting
from harness.gateway import Gateway
from harness.istio import Istio
from harness.manifests import EXIT, publish
from harness.miswiring import FAULTS, plant_all

TOKEN = {"operator": {"token_sha256": "ab" * 32}}
AS_DOCUMENTED = ("ENABLE_100_CONTINUE_HEADERS=false",)


def doctor(text):
    done = subprocess.run([COMMAND, "doctor", "-", "--json"], input=text, capture_output=True, text=True)
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["faults"] else 0)
    return report


def dump(envoy):
    return envoy.admin("/config_dump")


def bootstrap(envoy):
    """It has the main listener in an LDS file."""
    return (lds_file(envoy).parent / "envoy.json").read_text()


def lds_file(envoy):
    resources = json.loads(dump(envoy))["configs"][0]["bootstrap"]["dynamic_resources"]
    return Path(resources["lds_config"]["path_config_source"]["path"])


def names(text):
    return sorted({finding["name"] for finding in doctor(text)["findings"]})


def assert_both_find(envoy, *expected):
    assert names(dump(envoy)) == names(bootstrap(envoy)) == sorted(expected)


@pytest.fixture(scope="module")
def miswired():
    with Envoy(relayed(), workers=1, base=ROOT / "envoy/envoy-redis.yaml", edit=plant_all) as envoy:
        yield envoy


@pytest.mark.parametrize("source", [bootstrap, dump])
def test_each_planted_fault_is_found_at_its_own_listener_and_nothing_else_is(miswired, source):
    findings = doctor(source(miswired))["findings"]
    found = [(re.split("[ ,/]", finding["place"])[1], finding["name"]) for finding in findings]
    planted = {name: name.partition(".")[0] for name in FAULTS}
    if source is bootstrap or "/1.36." not in json.loads(miswired.admin("/server_info"))["version"]:
        del planted["replays-unprocessed"]
    assert sorted(found) == sorted(planted.items())


def test_every_finding_of_the_manual_is_planted_here():
    documented = re.findall(r"^\| `(\S+)` \| (?:fault|warning) ", (ROOT / "docs/doctor.md").read_text(), re.M)
    own = Path(__file__).read_text()
    assert documented
    assert [name for name in documented if name not in FAULTS and f'"{name}"' not in own] == []


def test_a_dump_of_a_build_without_v8_is_a_fault(start_envoy):
    whole = json.loads(dump(start_envoy(relayed(), workers=1)))
    node = whole["configs"][0]["bootstrap"]["node"]
    node["extensions"] = [each for each in node["extensions"] if each["name"] != "envoy.wasm.runtime.v8"]
    assert names(json.dumps(whole)) == ["runtime-missing"]


def test_a_plain_envoy_passes_until_an_update_goes_wrong(start_envoy):
    api = start_envoy(relayed(), workers=1, edit=lambda it: it.cluster("nobody"))
    assert_both_find(api)
    [instance] = doctor(dump(api))["filters"]
    assert (instance["listener"], instance["routes_on"], instance["store"]) == ("main", 1, "shared data")

    with pytest.raises(ConfigRefusedError):
        api.reload(keyed(ttl="soon"))
    assert names(dump(api)) == ["config-refused"]
    assert names(bootstrap(api)) == ["config-refused"]

    with pytest.raises(ConfigRefusedError):
        api.reload(encrypting(keyed() | {"store": {}}, *KEYS))
    assert names(dump(api)) == ["key-not-passed", "update-rejected"]
    assert names(bootstrap(api)) == ["key-not-passed"]

    api.reload(None)
    assert_both_find(api, "not-on")

    # This listener waits for routes from a cluster that has no hosts.
    waiting = Bootstrap(keyed(), None, api.setup)
    del waiting.connection_manager["route_config"]
    server = {"api_type": "REST", "cluster_names": ["nobody"], "refresh_delay": "60s"}
    source = {"api_config_source": server | {"transport_api_version": "V3"}, "initial_fetch_timeout": "0s"}
    waiting.connection_manager["rds"] = {"route_config_name": "late", "config_source": source}
    publish(lds_file(api), "envoy.config.listener.v3.Listener", [waiting.listener])
    eventually(lambda: "warming_state" in dump(api), "the listener to warm")
    assert names(dump(api)) == ["listener-warming", "not-on"]


def test_faults_are_found_in_what_rds_cds_and_ecds_deliver(start_envoy, tmp_path):
    def edit(it):
        it.connection_manager["route_config"]["name"] = "all"
        it.routes[0]["route"]["request_mirror_policies"] = [{"cluster": "detach"}]
        it.cluster("app")["typed_extension_protocol_options"] = it.cluster("detach")[
            "typed_extension_protocol_options"
        ]
        it.listeners[:] = [listener for listener in it.listeners if listener["name"] != EXIT]

    api = start_envoy(relayed(), workers=1, **Discovery(tmp_path, edit, ["app", EXIT]).set_up())
    assert names(dump(api)) == ["exit-missing", "mirroring", "relay-bypassed"]
    # The bootstrap's file lacks the CDS source, which comes by a flag.
    started_with = json.loads(dump(api))["configs"][0]["bootstrap"]
    assert names(json.dumps(started_with)) == names(dump(api))


def test_faults_of_the_whole_envoy_are_found(start_envoy):
    def edit(it):
        it.clusters.remove(it.cluster(EXIT))
        del it.document["stats_config"], it.document["memory_allocator_manager"]
        del it.plugin("onceward-latch")["vm_config"]["environment_variables"]

    api = start_envoy(encrypting(relayed() | {"store": {}}, *KEYS), workers=1, environment=KEYS, edit=edit)
    assert_both_find(api, "exit-cluster-missing", "memory-not-released", "stats-tags-missing", "vm-lacks-key")
    assert not any(key in json.dumps(doctor(dump(api))) for key in KEYS.values())


def test_an_exit_that_retries_is_found(start_envoy):
    def edit(it):
        [listener] = (listener for listener in it.listeners if listener["name"] == EXIT)
        manager = listener["filter_chains"][0]["filters"][-1]["typed_config"]
        manager["route_config"]["virtual_hosts"][0]["retry_policy"] = {"retry_on": "5xx"}

    assert_both_find(start_envoy(relayed(), workers=1, edit=edit), "exit-repeats")


def test_a_bootstrap_with_internal_listeners_must_enable_them():
    """Envoy does not start like this, so it has no dump."""
    text = (ROOT / "envoy/envoy.yaml").read_text()
    assert names(re.sub(r"bootstrap_extensions:\n.*\n.*\n", "", text)) == ["internal-listeners-off"]


@pytest.mark.parametrize("platform_name", ["istio", "sidecar", "gateway"])
def test_each_platform_passes_with_the_relay_redis_and_the_door(start_envoy, redis, tmp_path, platform_name):
    door = ("--operator", "127.0.0.1:9902")
    if platform_name == "gateway":
        stand_in = Gateway(flags=door)
    else:
        stand_in = Istio(tmp_path, sidecar=platform_name == "sidecar", flags=door, environment=AS_DOCUMENTED)

    def edit(it):
        stand_in(it)
        [listener] = (listener for listener in it.listeners if listener["name"] == "onceward_door")
        listener["address"]["socket_address"]["port_value"] = 0

    api = start_envoy(redis.configure(relayed() | TOKEN, "a"), **redis.set_up({"edit": edit, "workers": 1}))
    assert_both_find(api)
    assert {instance["role"] for instance in doctor(dump(api))["filters"]} == {"filter", "door"}


def test_istios_default_and_its_failed_pulls_are_found(start_envoy, tmp_path):
    api = start_envoy(relayed(), workers=1, edit=Istio(tmp_path, failed_pulls=("onceward-relay",)))
    assert names(dump(api)) == ["expect-continue", "relay-missing"]

    api.reload(keyed(), edit=Istio(tmp_path, environment=AS_DOCUMENTED, failed_pulls=("onceward-latch",)))
    assert_both_find(api, "plugin-not-loaded")
