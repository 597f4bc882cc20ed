"""A stand-in for Istio: it turns manifests into the Envoy config that istiod would."""

import copy
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from .authentication import jwt_authn
from .bootstrap import Bootstrap, Json, http_filter
from .command import render
from .manifests import (
    IMAGE,
    RBAC,
    RETRIES,
    ROUTER,
    plugin_config,
    port_of,
    publish,
    render_arguments,
    resources,
    set_route_defaults,
    spare_wiring,
    specs,
    strip_wiring,
)
from .paths import MODULE

# Where the Service of the gateway that istioctl installs sends port 443.
GATEWAY_PORT = 8443
# Nothing redirects a sidecar's ports to its one listener here, so the client's address stands for the port.
METRICS_PORT = 9090
TO_METRICS_PORT = "127.0.9.1"
TO_UNDECLARED_PORT = "127.0.9.2"
# Where those two lead. `Setup.clusters` can give it a server of its own.
OTHER_PORTS = "other_ports"

# A resource of this namespace may select pods of any.
_ROOT = "istio-system"
_WASM = http_filter("wasm", "Wasm")["typed_config"]["@type"]
# The agent pulls the image and hands Envoy a file.
_PULLED = {"local": {"filename": str(MODULE)}}
# What it hands over in place of an HTTP filter whose image it cannot pull.
_DENY_ALL = http_filter("rbac", "RBAC", rules={}, rules_stat_prefix="wasm-default-deny")["typed_config"]


@dataclass(frozen=True)
class Istio:
    """A `Setup.edit`. Plugins have an empty `vm_id`, and arrive by ECDS, here from files in `directory`."""

    directory: Path
    sidecar: bool = False
    # More flags for `render istio`.
    flags: tuple[str, ...] = ()
    # The variables of istiod, as NAME=value.
    environment: tuple[str, ...] = ()
    # Extension configs whose image the agent fails to pull.
    failed_pulls: tuple[str, ...] = ()

    def __call__(self, bootstrap: Bootstrap) -> None:
        workload = ("--sidecar", "-n", "shop", "--selector", "app=api") if self.sidecar else ()
        manifests = render("istio", *render_arguments(bootstrap), *workload, *self.flags)
        with spare_wiring(bootstrap):
            bootstrap.clusters += self.translate(bootstrap, resources(manifests))

    def translate(self, bootstrap: Bootstrap, applied: list[Json]) -> list[Json]:
        """Rebuilds the bootstrap from the resources. Returns the clusters that go by CDS."""
        strip_wiring(bootstrap)
        applied = [item for item in applied if self._selects_workload(item)]
        self._set_defaults(bootstrap)
        patches = [patch for spec in specs(applied, "EnvoyFilter") for patch in spec["configPatches"]]

        def added(kind: str) -> list[Json]:
            return [copy.deepcopy(patch["patch"]["value"]) for patch in patches if patch["applyTo"] == kind]

        for port, chain in self._chains(bootstrap).items():
            manager = chain["filters"][0]["typed_config"]
            is_api = not self.sidecar or port == port_of(bootstrap, "app")
            manager["http_filters"] += self._filters(applied, port, is_api)
            for patch in patches:
                _patch_connection_manager(manager, port, patch)
            [router] = (item["typed_config"] for item in manager["http_filters"] if item["name"] == ROUTER)
            self._deliver(router.get("upstream_http_filters", []), added("EXTENSION_CONFIG"))
        for listener in added("LISTENER"):
            filters = listener["filter_chains"][0]["filters"]
            http_filters = filters[-1]["typed_config"].get("http_filters", [])
            self._deliver([*filters, *http_filters], added("EXTENSION_CONFIG"))
            bootstrap.listeners.append(listener)
        return added("CLUSTER")

    def pod_template(self, applied: list[Json]) -> Json:
        """No manifest changes the pods."""
        return {}

    @staticmethod
    def extension(spec: Json) -> Json:
        """The extension config that a WasmPlugin becomes."""
        name, policy = spec["name"], spec["failStrategy"]
        variables = [
            it["name"] for it in spec.get("vmConfig", {}).get("env", []) if it["valueFrom"] == "HOST"
        ]
        plugin = plugin_config(name, "", _PULLED, spec["pluginConfig"], variables, failure_policy=policy)
        return {"name": name, "typed_config": {"@type": _WASM, "config": plugin}}

    @staticmethod
    def not_pulled(name: str) -> Json:
        return {"name": name, "typed_config": _DENY_ALL}

    @staticmethod
    def push(extension: Json, file: Path) -> None:
        publish(file, "envoy.config.core.v3.TypedExtensionConfig", [extension])

    def _set_defaults(self, bootstrap: Bootstrap) -> None:
        bootstrap.connection_manager |= {
            "proxy_100_continue": "ENABLE_100_CONTINUE_HEADERS=false" not in self.environment,
            "stream_idle_timeout": "0s",
            "use_remote_address": not self.sidecar,
            "normalize_path": True,
            "upgrade_configs": [{"upgrade_type": "websocket"}],
        }
        retries = RETRIES | {"retry_on": "reset-before-request"} if self.sidecar else RETRIES
        set_route_defaults(bootstrap, timeout="0s", retry_policy=retries)

    def _chains(self, bootstrap: Bootstrap) -> dict[int, Json]:
        """Each port's filter chain. That of port 0 passes through what no Service declares."""
        api_port, [api] = port_of(bootstrap, "app"), bootstrap.listener["filter_chains"]
        if not self.sidecar:
            return {GATEWAY_PORT: api}
        chains = {api_port: api}
        if "load_assignment" not in bootstrap.cluster(OTHER_PORTS):
            bootstrap.point(OTHER_PORTS, api_port)
        for port, source in ((METRICS_PORT, TO_METRICS_PORT), (0, TO_UNDECLARED_PORT)):
            match = {"source_prefix_ranges": [{"address_prefix": source, "prefix_len": 32}]}
            chain = chains[port] = copy.deepcopy(api) | {"filter_chain_match": match}
            [host] = chain["filters"][0]["typed_config"]["route_config"]["virtual_hosts"]
            host["routes"][-1]["route"]["cluster"] = OTHER_PORTS
            bootstrap.listener["filter_chains"].append(chain)
        for port, chain in chains.items():
            _use_original_destination(bootstrap, chain, f"inbound|{port}||")
        return chains

    def _filters(self, applied: list[Json], port: int, is_api: bool) -> list[Json]:
        phases: dict[str, list[Json]] = {"AUTHN": [], "AUTHZ": [], "STATS": []}
        for spec in sorted(specs(applied, "WasmPlugin"), key=lambda spec: -spec["priority"]):
            if any(self._selects(selector, port) for selector in spec.get("match", [{}])):
                source = self._source_of(self._pulled(self.extension(spec)))
                discovery = {"config_source": source, "type_urls": [_WASM, _DENY_ALL["@type"]]}
                phases[spec["phase"]].append({"name": spec["name"], "config_discovery": discovery})
        return [
            *phases["AUTHN"],
            jwt_authn("payload", lists=("permission", "scope")),
            *phases["AUTHZ"],
            *([RBAC] if is_api else []),
            *phases["STATS"],
            http_filter("cors", "Cors"),
            http_filter("router", "Router"),
        ]

    def _selects_workload(self, item: Json) -> bool:
        """istiod accepts a resource that selects nothing, and says nothing."""
        spec = item["spec"]
        wanted = spec["selector"]["matchLabels"] if "selector" in spec else spec["workloadSelector"]["labels"]
        home, labels = ("shop", {"app": "api"}) if self.sidecar else (_ROOT, {"istio": "ingressgateway"})
        return item["metadata"]["namespace"] in (home, _ROOT) and wanted.items() <= labels.items()

    def _selects(self, selector: Json, port: int) -> bool:
        has_mode = selector.get("mode") in (None, "SERVER" if self.sidecar else "CLIENT")
        return has_mode and ("ports" not in selector or {"number": port} in selector["ports"])

    def _deliver(self, filters: list[Json], extensions: list[Json]) -> None:
        """Does the agent's part for each of these filters that arrives as an extension config."""
        for item in (item for item in filters if "config_discovery" in item):
            [extension] = (it for it in extensions if it["name"] == item["name"])
            vm_config = extension["typed_config"]["config"]["vm_config"]
            assert vm_config["code"]["remote"]["http_uri"]["uri"] == f"oci://{IMAGE}"
            vm_config["code"] = _PULLED
            item["config_discovery"]["config_source"] = self._source_of(self._pulled(extension))

    def _pulled(self, extension: Json) -> Json:
        return self.not_pulled(extension["name"]) if extension["name"] in self.failed_pulls else extension

    def _source_of(self, extension: Json) -> Json:
        digest = hashlib.sha256(json.dumps(extension).encode()).hexdigest()[:16]
        file = self.directory / f"{extension['name']}.{digest}.json"
        if not file.exists():
            self.push(extension, file)
        return {"path_config_source": {"path": str(file)}}


def _use_original_destination(bootstrap: Bootstrap, chain: Json, name: str) -> None:
    """An inbound cluster has no endpoints. Here a filter supplies the address that interception would."""
    manager = chain["filters"][0]["typed_config"]
    route = manager["route_config"]["virtual_hosts"][0]["routes"][-1]["route"]
    address = f"127.0.0.1:{port_of(bootstrap, route['cluster'])}"
    cluster = {
        field: it for field, it in bootstrap.cluster(route["cluster"]).items() if field != "load_assignment"
    }
    bootstrap.clusters.append(
        cluster | {"name": name, "type": "ORIGINAL_DST", "lb_policy": "CLUSTER_PROVIDED"}
    )
    route["cluster"] = name
    state = {
        "object_key": "envoy.network.transport_socket.original_dst_address",
        "format_string": {"text_format_source": {"inline_string": address}},
    }
    manager["http_filters"].insert(0, http_filter("set_filter_state", "Config", on_request_headers=[state]))


def _patch_connection_manager(manager: Json, port: int, patch: Json) -> None:
    if patch.get("match", {}).get("listener", {}).get("portNumber", port) != port:
        return
    match patch["applyTo"], patch["patch"]["operation"]:
        case "HTTP_FILTER", "INSERT_FIRST":
            manager["http_filters"].insert(0, patch["patch"]["value"])
        case "HTTP_FILTER", "MERGE":
            name = patch["match"]["listener"]["filterChain"]["filter"]["subFilter"]["name"]
            [matched] = (item for item in manager["http_filters"] if item["name"] == name)
            _merge(matched, copy.deepcopy(patch["patch"]["value"]))
        case "NETWORK_FILTER", "MERGE":
            _merge(manager, patch["patch"]["value"]["typed_config"])
        case other:
            assert other in (("CLUSTER", "ADD"), ("LISTENER", "ADD"), ("EXTENSION_CONFIG", "ADD")), other


def _merge(message: Json, patch: Json) -> None:
    """As protobuf merges: lists grow, and a plain false, 0 or "" is the same as no value."""
    for field, value in patch.items():
        if isinstance(value, dict):
            _merge(message.setdefault(field, {}), value)
        elif isinstance(value, list):
            message[field] = [*message.get(field, []), *value]
        elif value:
            message[field] = value
