"""What the stand-ins for Istio and Envoy Gateway share."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from .bootstrap import Bootstrap, Json, http_filter

IMAGE = "registry.example.com/onceward:0.1.0"
# RBAC refuses a request for the API that has this header.
BANNED = "x-banned"

EXIT = "onceward_exit"
ROUTER = "envoy.filters.http.router"
TYPE = "type.googleapis.com/"
RBAC = http_filter(
    "rbac",
    "RBAC",
    rules={
        "action": "DENY",
        "policies": {
            "banned": {
                "permissions": [{"any": True}],
                "principals": [{"header": {"name": BANNED, "present_match": True}}],
            }
        },
    },
)
# Both platforms' gateways have these defaults.
RETRIES = {
    "retry_on": "connect-failure,refused-stream,unavailable,cancelled,retriable-status-codes",
    "num_retries": 2,
}


def resources(manifests: str) -> list[Json]:
    return list(yaml.load_all(manifests, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def specs(applied: list[Json], kind: str) -> list[Json]:
    """The `spec` of each resource of one kind, with its name and namespace."""
    return [item["spec"] | item["metadata"] for item in applied if item["kind"] == kind]


def plugin_config(
    name: str, vm_id: str, code: Json, config: Json, variables: list[str], **fields: Any
) -> Json:
    """Kubernetes sorts the keys of `config`."""
    text = json.dumps(config, sort_keys=True, separators=(",", ":"))
    environment = {"environment_variables": {"host_env_keys": variables}} if variables else {}
    return {
        "name": name,
        "vm_config": {"vm_id": vm_id, "runtime": "envoy.wasm.runtime.v8", "code": code, **environment},
        "configuration": {"@type": f"{TYPE}google.protobuf.StringValue", "value": text},
        **fields,
    }


def publish(file: Path, message: str, items: list[Json]) -> None:
    """Writes an xDS file. Envoy watches for a move, not for a write."""
    staged = file.with_suffix(".staged")
    staged.write_text(json.dumps({"resources": [{"@type": f"{TYPE}{message}", **item} for item in items]}))
    staged.replace(file)


def port_of(bootstrap: Bootstrap, cluster: str) -> int:
    [endpoint] = bootstrap.cluster(cluster)["load_assignment"]["endpoints"][0]["lb_endpoints"]
    return int(endpoint["endpoint"]["address"]["socket_address"]["port_value"])


def render_arguments(bootstrap: Bootstrap) -> list[str]:
    """The test's config, and the flags that it needs."""
    config = bootstrap.plugin("onceward")["configuration"]["value"]
    arguments = [config, "--image", IMAGE]
    if re.search(r'"envoy_cluster": ?"detach"', config):
        arguments += ["--upstream", f"127.0.0.1:{port_of(bootstrap, 'app')}"]
    if '"redis"' in config:
        arguments += ["--redis", f"127.0.0.1:{port_of(bootstrap, 'onceward_redis')}"]
    return arguments


@contextmanager
def spare_wiring(bootstrap: Bootstrap) -> Iterator[None]:
    """A reload changes only the main listener, so an Envoy keeps what a later `detach` would call."""
    clusters = [bootstrap.cluster("detach"), bootstrap.cluster(EXIT)]
    listeners = [listener for listener in bootstrap.listeners if listener["name"] == EXIT]
    extensions = bootstrap.document["bootstrap_extensions"]
    yield
    bootstrap.document.setdefault("bootstrap_extensions", extensions)
    for present, spares in ((bootstrap.clusters, clusters), (bootstrap.listeners, listeners)):
        names = {item["name"] for item in present}
        present += [spare for spare in spares if spare["name"] not in names]


def strip_wiring(bootstrap: Bootstrap) -> None:
    """Leaves nothing that `render envoy` wired in, and of the filters only the test's own first ones."""
    wired = ("detach", EXIT, "redis_bridge", "onceward_redis")
    bootstrap.clusters[:] = [cluster for cluster in bootstrap.clusters if cluster["name"] not in wired]
    bootstrap.listeners[:] = [bootstrap.listener]
    names = [item["name"] for item in bootstrap.filters]
    del bootstrap.filters[names.index("onceward") :]


def set_route_defaults(bootstrap: Bootstrap, **defaults: Any) -> None:
    for route in bootstrap.routes:
        if "route" in route:
            route["route"] = defaults | route["route"]
