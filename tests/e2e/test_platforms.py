"""The rendered manifests, in an Envoy that is set up as Istio or Envoy Gateway would do it."""

import http.client
import json
import subprocess
from contextlib import closing

import pytest

from harness import MODULE, ROOT, Bootstrap, Reply, Setup, envoy_binary, eventually
from harness.authentication import jwt
from harness.command import render
from harness.configs import limit
from harness.gateway import CREDENTIAL, JWT_PROVIDER, RATIONED_PATH, Gateway
from harness.istio import Istio
from harness.manifests import BANNED, EXIT, IMAGE, resources, specs
from harness.scenarios import hang_up, in_progress, settled

KEYED = {"idempotency": {"scope": ["bearer"], "detach": True}}
TO_CLUSTER = {"idempotency": {"scope": ["bearer"], "detach": {"envoy_cluster": "detach"}}}
ORDER = {"key": "k", "bearer": "alice", "json": {"amount": 5}}
MANIFESTS = sorted([*ROOT.glob("envoy/istio/*"), *ROOT.glob("envoy/gateway/*")])
assert MANIFESTS

on_each = pytest.mark.parametrize("platform", ["istio", "sidecar", "gateway"], indirect=True, scope="module")
on_gateway = pytest.mark.parametrize(
    ("platform", "store"), [("gateway", "shared_data")], indirect=True, scope="module"
)


def limited(quota, rule=KEYED):
    return rule | {"limits": [limit(quota, "all")]}


@on_each
@pytest.mark.parametrize("rule", [KEYED, TO_CLUSTER], ids=["along_the_route", "to_a_cluster"])
def test_a_client_that_hung_up_gets_its_answer_and_then_meets_the_limit(
    proxy, upstream, platform, namespace, rule
):
    api = proxy(limited(2, rule), **platform)
    with in_progress(api, upstream, Reply(status=201), **ORDER) as call:
        hang_up(api, call)

    retry = settled(api, **ORDER)
    [run] = upstream.runs()
    assert (retry.status, retry.body, retry.replayed) == (201, run.answer, True)
    assert "x-envoy-internal" not in run.headers
    assert api.statuses(2) == [200, 429]
    assert upstream.count() == 2
    line = f'onceward_limit_requests_total{{config="{namespace}",limit="all",outcome="refused"}} 1'
    assert line in api.admin("/stats/prometheus")


@pytest.mark.parametrize(
    ("platform", "store"),
    [(it, "shared_data") for it in ("istio", "sidecar", "gateway")],
    indirect=True,
    scope="module",
)
def test_a_routes_rewrite_and_header_rules_apply_to_a_detached_request(proxy, upstream, platform):
    user = {"header": {"key": "x-user", "value": "ann"}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}
    route = {
        "match": {"prefix": "/v1/"},
        "route": {"cluster": "app", "prefix_rewrite": "/"},
        "request_headers_to_add": [user],
        "request_headers_to_remove": ["x-role"],
    }
    api = proxy(KEYED, routes=[route], **platform)
    forged = ORDER | {"path": "/v1/pay", "headers": {"x-user": "root", "x-role": "admin"}}
    with in_progress(api, upstream, **forged) as call:
        hang_up(api, call)
    assert settled(api, **forged).replayed
    [run] = upstream.runs()
    assert (run.path, run.headers["x-user"], run.headers.get("x-role")) == ("/pay", "ann", None)


def test_if_istio_cannot_pull_the_relay_a_keyed_request_streams_and_runs_once(
    start_envoy, upstream, tmp_path
):
    api = start_envoy(KEYED, edit=Istio(tmp_path, failed_pulls=("onceward-relay",)))
    first = api.post(**ORDER)
    assert (first.status, api.get().status) == (200, 200)
    assert api.post(**ORDER).replays(first)
    assert upstream.count() == 2
    eventually(lambda: api.metric("onceward_relay_bypassed_total") == 1, "the bypass to be counted")


def test_istio_can_load_the_relay_from_a_file(start_envoy, upstream, tmp_path):
    api = start_envoy(KEYED, edit=Istio(tmp_path, flags=("--bridge-module", str(MODULE))))
    with in_progress(api, upstream, **ORDER) as call:
        hang_up(api, call)
    assert settled(api, **ORDER).replayed
    assert not list(tmp_path.glob("onceward-relay.*"))


@on_each
def test_a_caller_whom_rbac_refuses_gets_no_replay_and_no_detached_run(proxy, upstream, platform):
    api = proxy(KEYED, **platform)
    assert api.post(**ORDER, headers={BANNED: "1"}).status == 403
    assert upstream.count() == 0
    first = api.post(**ORDER)
    assert api.post(**ORDER, headers={BANNED: "1"}).status == 403
    assert api.post(**ORDER).replays(first)


@pytest.mark.parametrize(
    ("platform", "store", "payload_key"),
    [("istio", "shared_data", None), ("gateway", "shared_data", JWT_PROVIDER)],
    indirect=["platform", "store"],
    scope="module",
)
def test_a_verified_subject_keeps_its_keys_across_a_token_refresh(proxy, upstream, platform, payload_key):
    config = {"attributes": {"user": {"jwt": "sub"}}, "idempotency": {"scope": ["user"]}}
    api = proxy(config | {"jwt_payload_key": payload_key}, **platform)
    first, refreshed, other = (api.post(**ORDER | {"bearer": jwt(sub=sub)}) for sub in ("ann", "ann", "bob"))
    assert refreshed.replays(first)
    assert [first.body, other.body] == [run.answer for run in upstream.runs()]


@on_each
def test_text_that_yaml_would_misread_reaches_the_filter_unchanged(proxy, platform):
    text = "a: b # c\n---\n\t'\"\\/ {{ x }} \x7f\x85\u2028\ufeff é 😀"
    body = {text: [text, "no", "1e3", "2001-01-01", 7, None]}
    api = proxy(limited(0) | {"errors": {"*": {"body": body}}}, **platform)
    assert api.get().json() == body


@on_gateway
def test_envoy_gateways_later_filters_act_on_a_request_that_follows_its_route(proxy, upstream, platform):
    api = proxy(KEYED, **platform)
    assert api.post(**ORDER).status == 200
    api.wait_for_log("200 onceward.detached")
    assert CREDENTIAL in upstream.runs()[0].headers
    assert api.post(RATIONED_PATH).status == 200
    assert api.post(RATIONED_PATH, key="another", bearer="alice").status == 429


@on_gateway
def test_a_call_to_a_named_cluster_skips_envoy_gateways_later_filters_and_retries(proxy, upstream, platform):
    api = proxy(TO_CLUSTER, **platform)
    assert api.statuses(2, "POST", RATIONED_PATH) == [200, 429]
    assert api.post(RATIONED_PATH, **ORDER).status == 200
    upstream.script(Reply(status=503), Reply())
    retried = api.post()
    assert (retried.status, retried.headers.get("x-envoy-upstream-service-time")) == (200, None)
    assert [CREDENTIAL in run.headers for run in upstream.runs()] == [True, False, True, True]


@on_gateway
def test_keyed_grpc_web_is_translated_by_envoy_gateways_later_filter(proxy, upstream, platform):
    api = proxy(KEYED, **platform)
    upstream.script(Reply(content_type="application/grpc", headers={"grpc-status": "0"}, body=b""))
    headers = {"content-type": "application/grpc-web"}
    assert api.post("/shop.Orders/Place", key="k", bearer="ann", headers=headers, body=bytes(5)).status == 200
    assert [run.headers["content-type"] for run in upstream.runs()] == ["application/grpc"]


@pytest.mark.parametrize("sidecar", [False, True], ids=["ingress", "sidecar"])
def test_istio_can_buffer_uploads_so_that_their_refusals_are_seen(start_envoy, tmp_path, sidecar):
    api = start_envoy(limited(0), edit=Istio(tmp_path, sidecar, ("--buffer-uploads", "16MiB")))
    with closing(http.client.HTTPConnection("127.0.0.1", api.port, timeout=30)) as connection:
        connection.request("POST", "/", b"x" * (8 << 20))
        assert connection.getresponse().status == 429


def test_state_outlives_a_config_update_by_ecds(start_envoy, tmp_path):
    api = start_envoy(limited(1), edit=Istio(tmp_path))
    first = api.post(**ORDER)
    assert api.get().status == 429

    manifests = render("istio", limited(3), "--image", IMAGE)
    [delivered] = tmp_path.glob("onceward.*.json")
    Istio.push(Istio.extension(specs(resources(manifests), "WasmPlugin")[-1]), delivered)
    eventually(lambda: api.stats(r"\.onceward\.config_reload$").popitem()[1] == 2, "the update")
    # A replay is free, and carries the current quota.
    eventually(lambda: api.post(**ORDER).headers["x-ratelimit-limit"] == "3")
    assert api.post(**ORDER).replays(first)
    assert api.statuses(3) == [200, 200, 429]


def test_a_detached_call_outlives_a_new_image_on_istio_if_the_latch_moves_last(
    start_envoy, upstream, tmp_path
):
    api = start_envoy(KEYED, edit=Istio(tmp_path))
    # An empty custom section makes it another module.
    (module := tmp_path / "new.wasm").write_bytes(MODULE.read_bytes() + b"\x00\x02\x01x")

    def move(name):
        [file] = tmp_path.glob(f"{name}.*.json")
        [extension] = json.loads(file.read_text().replace(str(MODULE), str(module)))["resources"]
        Istio.push(extension, file)
        eventually(lambda: api.stats(rf"\.{name}\.config_reload$").popitem()[1] == 2, "the update")

    with in_progress(api, upstream, **ORDER) as call:
        hang_up(api, call)
        move("onceward-relay")
        move("onceward")
    retry = settled(api, **ORDER)
    assert (retry.status, retry.replayed) == (200, True)
    move("onceward-latch")
    assert api.post(**ORDER).replays(retry)
    assert upstream.count() == 1


@pytest.mark.parametrize("file", MANIFESTS, ids=lambda file: file.name)
def test_envoy_validates_what_the_committed_manifests_patch_in(file, tmp_path):
    bootstrap = Bootstrap({}, 8080, Setup())
    stand_in = Istio(tmp_path, file.stem == "sidecar") if file.parent.name == "istio" else Gateway()
    # The stand-in's Gateway is in the default namespace.
    manifests = file.read_text()
    if file.parent.name == "gateway":
        manifests = manifests.replace("shop/eg/", "default/eg/").replace(
            "namespace: shop", "namespace: default"
        )
    bootstrap.clusters += stand_in.translate(bootstrap, resources(manifests))
    assert "onceward-relay" in json.dumps(bootstrap.listener)
    names = {item["name"] for item in bootstrap.clusters + bootstrap.listeners}
    assert [item["name"] for item in bootstrap.clusters + bootstrap.listeners].count(EXIT) == 2
    assert (names >= {"redis_bridge", "onceward_bridge", "onceward_redis"}) == ("redis" in file.name)

    document = tmp_path / "envoy.json"
    document.write_text(json.dumps(bootstrap.document | {"node": {"id": "test", "cluster": "test"}}))
    command = [envoy_binary(), "--mode", "validate", "--config-path", document]
    result = subprocess.run(command, capture_output=True, text=True, env={"ONCEWARD_REDIS_PASSWORD": "x"})
    assert result.returncode == 0, result.stderr[-2000:]
