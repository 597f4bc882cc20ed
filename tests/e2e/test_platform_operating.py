"""The operator's door and the decision record, under the stand-ins for Istio and Envoy Gateway."""

import hashlib
import json

import pytest
import yaml

from harness import MODULE, Bootstrap, Client, Reply, Setup
from harness.configs import limited, relayed
from harness.demo import free_ports
from harness.docs import fenced_blocks
from harness.gateway import Gateway
from harness.istio import Istio
from harness.rendered import TOKEN, ask_door

OPERATED = {"operator": {"token_sha256": hashlib.sha256(TOKEN.encode()).hexdigest()}, "report": {}}


@pytest.mark.parametrize(
    ("kind", "store"),
    [
        ("istio", "shared_data"),
        ("sidecar_with_a_file", "redis"),
        ("gateway", "shared_data"),
        ("route_elsewhere", "shared_data"),
    ],
    indirect=["store"],
)
def test_the_door_mends_the_filters_own_keys_and_limits(
    start_envoy, upstream, store, namespace, tmp_path, kind
):
    door = free_ports(1)
    flags = ("--operator", f"127.0.0.1:{door}")
    stand_in = {
        "istio": Istio(tmp_path, flags=flags),
        "sidecar_with_a_file": Istio(tmp_path, sidecar=True, flags=(*flags, "--bridge-module", str(MODULE))),
        "gateway": Gateway(flags=flags),
        "route_elsewhere": Gateway(route_namespace="team", flags=(*flags, "--route", "team/orders")),
    }[kind]
    config = store.configure(relayed() | limited(1) | OPERATED, namespace)
    api = start_envoy(config, **store.set_up({"edit": stand_in, "workers": 1}))
    upstream.script(Reply(status=504), Reply())
    assert [*api.statuses(2, "POST", key="k"), api.get().status] == [504, 410, 429]

    assert Client(door).post("/v1").status == 401
    request_id = ask_door(door, "key", "show", "k")["first_request_id"]
    record = json.loads(api.wait_for_log(rf" {request_id} (\{{.*\}})\n")[1])
    assert record["limits"] == [{"name": "test", "outcome": "allowed", "remaining": 0}]

    (answer := tmp_path / "answer.json").write_text('{"id": 7}')
    ask_door(door, "key", "resolve", "k", "--status", 201, "--body", answer)
    retry = api.post(key="k")
    assert (retry.status, retry.json(), retry.replayed) == (201, {"id": 7}, True)
    assert ask_door(door, "limit", "show", "test")["remaining"] == 0


def test_the_log_formats_in_the_docs_are_the_one_that_those_tests_run():
    [log] = Bootstrap({}, None, Setup()).connection_manager["access_log"]
    rendered = log["typed_config"]["log_format"]["text_format_source"]["inline_string"]

    shown = (yaml.safe_load(text) for kind, text in fenced_blocks("istio.md") if kind == "yaml")
    mesh, telemetry, proxy = shown
    [provider] = mesh["meshConfig"]["extensionProviders"]
    assert provider["envoyFileAccessLog"]["logFormat"]["text"] == rendered
    assert telemetry["spec"]["accessLogging"] == [{"providers": [{"name": provider["name"]}]}]
    [setting] = proxy["spec"]["telemetry"]["accessLog"]["settings"]
    assert setting["format"] == {"type": "Text", "text": rendered}
