"""Turns a committed Envoy config into one for a test."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from .paths import MODULE, ROOT

Json = dict[str, Any]
# The filter's config, as data or as the exact text. None leaves out the filter, the latch and the relay.
Config = Mapping[str, Any] | str | None

_HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """How an Envoy differs from its base file."""

    base: Path = ROOT / "envoy/envoy.yaml"
    module: Path = MODULE
    workers: int = 2
    # 0 picks a free port.
    port: int = 0
    latch: Literal["same_vm", "own_vm", "none"] = "same_vm"
    # A module that does not know the role gets no relay. The exit stays in any case.
    relay: Literal["same_vm", "own_vm", "none"] = "same_vm"
    # Variables for the process, which it passes to the filter's VM. A reload cannot change their values.
    environment: Mapping[str, str] = field(default_factory=dict)
    buffer_limit: int | None = None
    # HTTP filters ahead of Onceward, and between the latch and the router.
    before: Sequence[Json] = ()
    after: Sequence[Json] = ()
    http2_upstream: bool = False
    http1_trailers: bool = False
    # As Envoy writes durations: "0.5s".
    route_timeout: str | None = None
    response_headers_to_add: Mapping[str, str] = field(default_factory=dict)
    # Routes ahead of the base file's own.
    routes: Sequence[Json] = ()
    # Loopback ports by cluster name. A cluster that the base file lacks is added.
    clusters: Mapping[str, int] = field(default_factory=dict)
    access_log: bool = True
    # How long a replaced listener keeps its connections, and with them the old config.
    drain_seconds: int = 60
    # The way to a store's servers. A `Store` sets it.
    store_wiring: "Callable[[Bootstrap], None] | None" = None
    # Any other change. It is applied last.
    edit: "Callable[[Bootstrap], None] | None" = None
    # A command to start Envoy under, such as ("taskset", "-c", "0").
    launcher: Sequence[str] = ()


def http_filter(name: str, message: str, **fields: Any) -> Json:
    """One of Envoy's own filters: `http_filter("cors", "Cors")`."""
    type_url = f"type.googleapis.com/envoy.extensions.filters.http.{name}.v3.{message}"
    return {"name": f"envoy.filters.http.{name}", "typed_config": {"@type": type_url, **fields}}


def _loopback(port: int) -> Json:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}


def _named(items: list[Json], name: str) -> Json | None:
    return next((item for item in items if item["name"] == name), None)


@functools.cache
def _knows_relay(module: Path) -> bool:
    """The role's name is among a module's strings if it reads it."""
    return not module.is_file() or b"relay" in module.read_bytes()


def _detach_options() -> Json:
    """What `render` adds to a cluster that `detach` names."""
    limits = dict.fromkeys(("max_connections", "max_pending_requests", "max_requests"), 2**32 - 1)
    mutations = {"request_mutations": [{"remove": "x-envoy-internal"}]}
    options = {
        "@type": f"type.googleapis.com/{_HTTP_OPTIONS}",
        "explicit_http_config": {"http_protocol_options": {}},
        "http_filters": [
            http_filter("header_mutation", "HeaderMutation", mutations=mutations),
            http_filter("upstream_codec", "UpstreamCodec"),
        ],
    }
    return {
        "circuit_breakers": {"thresholds": [limits]},
        "connect_timeout": "5.0s",
        "typed_extension_protocol_options": {_HTTP_OPTIONS: options},
    }


class Bootstrap:
    """A bootstrap document, with handles on the parts that tests change."""

    def __init__(self, config: Config, upstream_port: int | None, setup: Setup) -> None:
        text = setup.base.read_text().replace("dist/onceward.wasm", json.dumps(str(setup.module)))
        self.document: Json = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.listeners: list[Json] = self.document["static_resources"]["listeners"]
        self.clusters: list[Json] = self.document["static_resources"]["clusters"]
        self.listener = self.listeners[0]
        # The listeners that hold the config. A reload replaces their filter chains.
        self.configured = [self.listener]
        self.connection_manager: Json = self.listener["filter_chains"][0]["filters"][0]["typed_config"]
        self.filters: list[Json] = self.connection_manager["http_filters"]
        self.router: Json = self.filters[-1]["typed_config"]
        self.routes: list[Json] = self.connection_manager["route_config"]["virtual_hosts"][0]["routes"]

        self.document["admin"]["address"] = _loopback(0)
        self._set_listener(setup)
        self._set_filters(config, setup)
        self._set_routes(setup)
        self._set_clusters(upstream_port, setup)
        for change in filter(None, (setup.store_wiring, setup.edit)):
            change(self)

    def plugin(self, name: str) -> Json:
        """The Wasm plugin config of "onceward", "onceward-latch" or "onceward-relay"."""
        filters = [*self.filters, *self.router.get("upstream_http_filters", [])]
        [plugin] = (item["typed_config"]["config"] for item in filters if item["name"] == name)
        return plugin  # type: ignore[no-any-return]

    def cluster(self, name: str) -> Json:
        """The cluster of this name, added if there is none."""
        if not (cluster := _named(self.clusters, name)):
            self.clusters.append(cluster := {"name": name})
        return cluster

    def point(self, cluster: str, *ports: int) -> None:
        endpoints = [{"endpoint": {"address": _loopback(port)}} for port in ports]
        assignment = {"cluster_name": cluster, "endpoints": [{"lb_endpoints": endpoints}]}
        self.cluster(cluster)["load_assignment"] = assignment

    def set_protocol(self, cluster: str, **explicit_http_config: Json) -> None:
        extensions = self.cluster(cluster).setdefault("typed_extension_protocol_options", {})
        options = extensions.setdefault(_HTTP_OPTIONS, {"@type": f"type.googleapis.com/{_HTTP_OPTIONS}"})
        options["explicit_http_config"] = explicit_http_config

    def _set_listener(self, setup: Setup) -> None:
        self.listener["address"] = _loopback(setup.port)
        if setup.buffer_limit:
            self.listener["per_connection_buffer_limit_bytes"] = setup.buffer_limit
            # An HTTP/2 stream's buffer limit is its window, which cannot be under 65,535.
            window = max(setup.buffer_limit, 65535)
            self.connection_manager["http2_protocol_options"] = {"initial_stream_window_size": window}
        if setup.http1_trailers:
            self.connection_manager["http_protocol_options"] = {"enable_trailers": True}
        if not setup.access_log:
            self.connection_manager.pop("access_log", None)

    def _set_filters(self, config: Config, setup: Setup) -> None:
        text = config if isinstance(config, str) else json.dumps(config)
        self.plugin("onceward")["configuration"]["value"] = text
        vms = {"onceward": "same_vm", "onceward-latch": setup.latch}
        if config is None or setup.relay == "none" or not _knows_relay(setup.module):
            self.router.pop("upstream_http_filters", None)
        elif "upstream_http_filters" in self.router:
            vms["onceward-relay"] = setup.relay
        for name, vm in vms.items():
            vm_config = self.plugin(name)["vm_config"]
            if vm == "own_vm":
                vm_config["vm_id"] = name
            elif setup.environment:
                vm_config["environment_variables"] = {"host_env_keys": list(setup.environment)}
        onceward, latch, router = self.filters
        ours = [] if config is None else [onceward] if setup.latch == "none" else [onceward, latch]
        self.filters[:] = [*setup.before, *ours, *setup.after, router]

    def _set_routes(self, setup: Setup) -> None:
        route = self.routes[-1]
        if setup.route_timeout:
            route["route"]["timeout"] = setup.route_timeout
        route["response_headers_to_add"] = [
            {"header": {"key": name, "value": value}} for name, value in setup.response_headers_to_add.items()
        ]
        self.routes[:0] = setup.routes

    def _set_clusters(self, upstream_port: int | None, setup: Setup) -> None:
        if not _named(self.clusters, "detach"):
            assignment = self.cluster("app")["load_assignment"] | {"cluster_name": "detach"}
            self.clusters.append({"name": "detach", "load_assignment": assignment, **_detach_options()})
        for name in ("app", "detach"):
            if upstream_port is not None:
                self.point(name, upstream_port)
            if setup.buffer_limit:
                self.cluster(name)["per_connection_buffer_limit_bytes"] = setup.buffer_limit
            if setup.http2_upstream:
                self.set_protocol(name, http2_protocol_options={"max_concurrent_streams": 100})
            elif setup.http1_trailers:
                self.set_protocol(name, http_protocol_options={"enable_trailers": True})
        for name, port in setup.clusters.items():
            self.point(name, port)
