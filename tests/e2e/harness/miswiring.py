"""Wiring faults for `onceward doctor`. Each has a listener of its own, so one Envoy can have them all."""

import copy
import json
from collections.abc import Callable, Mapping
from typing import Any

from .authentication import jwt_authn
from .bootstrap import Bootstrap, Json, http_filter
from .manifests import RBAC, TYPE

_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
_EXTENSIONS = f"{TYPE}envoy.extensions"
_KEYED = {"idempotency": {"scope": ["bearer"]}}
_BY_IP = {"limits": [{"name": "a", "quota": 1, "window": "1s", "by": ["ip"]}]}
_BY_CLAIM = {"attributes": {"user": {"jwt": "sub"}}, "idempotency": {"scope": ["user"]}}
_MIRROR = {"request_mirror_policies": [{"cluster": "app"}]}
_CODEC = http_filter("upstream_codec", "UpstreamCodec")
_LUA = http_filter("lua", "Lua")
_REMOVE_ENVOYS = {"remove_on_match": {"key_matcher": {"prefix": "x-envoy-"}}}
_SERVICE = {"envoy_grpc": {"cluster_name": "app"}}


def _mutation(removed: str) -> Json:
    mutations = {"request_mutations": [{"remove": removed}]}
    return http_filter("header_mutation", "HeaderMutation", mutations=mutations)


def _socket(address: str, port: int) -> Json:
    return {"socket_address": {"address": address, "port_value": port}}


class Wiring:
    """A sound copy of the main listener, to break. The names of all its parts start with `name`."""

    def __init__(self, name: str, bootstrap: Bootstrap) -> None:
        self.name, self._bootstrap = name, bootstrap
        self.listener = self._copy(bootstrap.listeners, "main", "")
        self.manager: Json = self.listener["filter_chains"][0]["filters"][0]["typed_config"]
        self.filters: list[Json] = self.manager["http_filters"]
        self.plugin, self.latch = (item["typed_config"]["config"] for item in self.filters[:2])
        self.upstream_filters: list[Json] = self.filters[-1]["typed_config"]["upstream_http_filters"]
        self.host: Json = self.manager["route_config"]["virtual_hosts"][0]
        self.route: Json = self.host["routes"][0]
        self.configure(_KEYED)

    def configure(self, config: Mapping[str, Any]) -> "Wiring":
        self.plugin["configuration"]["value"] = json.dumps(config)
        return self

    def ahead(self, item: Json) -> None:
        self.filters.insert(0, item)

    def behind(self, item: Json) -> None:
        self.filters.insert(-1, item)

    def relayed(self) -> "Wiring":
        return self.configure({"idempotency": {"scope": ["bearer"], "detach": True}})

    def own_cluster(self) -> Json:
        cluster = self._copy(self._bootstrap.clusters, "app", "/app")
        self.route["route"]["cluster"] = cluster["name"]
        return cluster

    def named(self) -> "Wiring":
        self.detach = self._copy(self._bootstrap.clusters, "detach", "/detach")
        return self.configure(
            {"idempotency": {"scope": [], "detach": {"envoy_cluster": self.detach["name"]}}}
        )

    def on_redis(self) -> "Wiring":
        self.bridge_cluster = self._copy(self._bootstrap.clusters, "redis_bridge", "/bridge")
        self.servers = self._copy(self._bootstrap.clusters, "onceward_redis", "/redis")
        self.bridge = self._copy(self._bootstrap.listeners, "onceward_bridge", "/bridge")
        self.lead(
            self.bridge_cluster, {"envoy_internal_address": {"server_listener_name": self.bridge["name"]}}
        )
        self.bridge_filters: list[Json] = self.bridge["filter_chains"][0]["filters"]
        self.redis_proxy: Json = self.bridge_filters[1]["typed_config"]
        self.redis_proxy["prefix_routes"]["catch_all_route"]["cluster"] = self.servers["name"]
        return self.configure(_KEYED | {"store": {"redis": {"envoy_cluster": self.bridge_cluster["name"]}}})

    def as_door(self, config: Mapping[str, Any] = _KEYED) -> "Wiring":
        self.host["routes"] = [{"match": {"prefix": "/"}, "direct_response": {"status": 404}}]
        return self.configure({**config, "role": "operator", "operator": {"token_sha256": "ab" * 32}})

    def beside(self, suffix: str) -> "Wiring":
        return Wiring(self.name + suffix, self._bootstrap)

    def drop(self, part: Json) -> None:
        (self._bootstrap.listeners if "filter_chains" in part else self._bootstrap.clusters).remove(part)

    @staticmethod
    def lead(cluster: Json, *addresses: Json) -> None:
        hosts = [{"endpoint": {"address": address}} for address in addresses]
        cluster["load_assignment"]["endpoints"] = [{"lb_endpoints": hosts}]

    @staticmethod
    def claim_address(listener: Json, address: str, port: int) -> None:
        """The listener has the address in its config, and opens no socket."""
        listener.pop("internal_listener", None)
        listener |= {"address": _socket(address, port), "bind_to_port": False}

    def _copy(self, parts: list[Json], original: str, suffix: str) -> Json:
        [part] = (item for item in parts if item["name"] == original)
        parts.append(copied := copy.deepcopy(part) | {"name": self.name + suffix})
        return copied


def _bypass_relay(it: Wiring) -> None:
    options: Json = {"@type": TYPE + _OPTIONS, "explicit_http_config": {"http_protocol_options": {}}}
    options["http_filters"] = [_mutation("x-debug"), _CODEC]
    it.relayed().own_cluster()["typed_extension_protocol_options"] = {_OPTIONS: options}


def _disable_on_a_route_of_the_config(it: Wiring) -> None:
    it.configure({"routes": [{"match": "POST /pay", **_KEYED}]})
    off = {"onceward": {"@type": f"{TYPE}envoy.config.route.v3.FilterConfig", "disabled": True}}
    it.host["routes"].insert(0, it.route | {"match": {"prefix": "/pay"}, "typed_per_filter_config": off})


def _remove_bearer(it: Wiring) -> None:
    verifier = jwt_authn()
    verifier["typed_config"]["rules"][0]["requires"] = {"provider_name": "tests"}
    it.ahead(verifier)


def _trust_header(it: Wiring) -> None:
    config = {
        "@type": f"{_EXTENSIONS}.http.original_ip_detection.custom_header.v3.CustomHeaderConfig",
        "header_name": "x-real-ip",
    }
    extensions = [{"name": "header", "typed_config": config}]
    it.configure(_BY_IP).manager.update(use_remote_address=False, original_ip_detection_extensions=extensions)


def _split_traffic(it: Wiring) -> None:
    it.lead(it.named().own_cluster(), _socket("127.0.0.1", 1))
    shares = [{"name": name, "weight": 1} for name in ("app", it.route["route"]["cluster"])]
    it.route["route"] = {"weighted_clusters": {"clusters": shares}}


def _expose_bridge(it: Wiring) -> None:
    it.claim_address(it.on_redis().bridge, "0.0.0.0", 3)
    it.lead(it.bridge_cluster, _socket("127.0.0.1", 3))


def _remove_key_early(it: Wiring) -> None:
    config = {
        "@type": f"{_EXTENSIONS}.http.early_header_mutation.header_mutation.v3.HeaderMutation",
        "mutations": [{"remove": "idempotency-key"}],
    }
    it.manager["early_header_mutation_extensions"] = [{"name": "early", "typed_config": config}]


def _route_to_door(it: Wiring) -> None:
    it.claim_address(it.beside("/door").as_door().listener, "127.0.0.1", 4)
    it.lead(it.own_cluster(), _socket("127.0.0.1", 4))


def _allow_origins_too_late(it: Wiring) -> None:
    it.behind(cors := http_filter("cors", "Cors"))
    policy = {"@type": f"{_EXTENSIONS}.filters.http.cors.v3.CorsPolicy", "allow_methods": "POST"}
    it.host["typed_per_filter_config"] = {cors["name"]: policy}


def _fail_open_the_old_way(it: Wiring) -> None:
    del it.latch["failure_policy"]
    it.latch["fail_open"] = True


def _route_by_tree(it: Wiring) -> None:
    del it.host["routes"]
    action = {"name": "route", "typed_config": {"@type": f"{TYPE}envoy.config.route.v3.Route", **it.route}}
    it.host["matcher"] = {"on_no_match": {"action": action}}


_TLS = {
    "name": "tls",
    "typed_config": {"@type": f"{_EXTENSIONS}.transport_sockets.tls.v3.UpstreamTlsContext"},
}
_RATE_LIMIT = http_filter(
    "local_ratelimit",
    "LocalRateLimit",
    stat_prefix="a",
    token_bucket={"max_tokens": 1, "fill_interval": "1s"},
)
_IS_429 = {"status_code_filter": {"comparison": {"value": {"default_value": 429, "runtime_key": "a"}}}}

# By the finding that each causes, with a variant after a dot. They need the parts of envoy-redis.yaml.
FAULTS: dict[str, Callable[[Wiring], object]] = {
    "route-unfiltered": _disable_on_a_route_of_the_config,
    "not-inspected": _route_by_tree,
    "latch-missing": lambda it: it.filters.pop(1),
    "latch-missing.ahead": lambda it: it.ahead(it.filters.pop(1)),
    "latch-missing.door": lambda it: it.as_door().filters.pop(1),
    "latch-misplaced": lambda it: it.filters.insert(1, _LUA),
    "fail-open": lambda it: it.plugin.update(failure_policy="FAIL_OPEN"),
    "fail-open.latch": _fail_open_the_old_way,
    "no-reload": lambda it: it.plugin.pop("failure_policy"),
    "stop-iteration": lambda it: it.plugin.update(allow_on_headers_stop_iteration=True),
    "stop-iteration.latch": lambda it: it.latch.update(allow_on_headers_stop_iteration=True),
    "namespace-shared": lambda it: it.configure(_BY_IP).behind(it.filters[0] | {"name": "again"}),
    "expect-continue": lambda it: it.manager.update(proxy_100_continue=True),
    "auth-behind-filter": lambda it: it.behind(RBAC),
    "auth-behind-filter.jwt": lambda it: it.behind(jwt_authn()),
    "auth-behind-filter.external": lambda it: it.behind(
        http_filter("ext_authz", "ExtAuthz", grpc_service=_SERVICE)
    ),
    "identity-unreadable": lambda it: it.configure(_BY_CLAIM).ahead(jwt_authn("accounts")),
    "no-authentication": lambda it: it.configure(_BY_CLAIM),
    "bearer-removed": _remove_bearer,
    "forgeable-ip": lambda it: it.configure(_BY_IP).manager.pop("use_remote_address"),
    "forgeable-ip.ranges": lambda it: it.configure(_BY_IP | {"client_ip": {"trusted_ranges": ["0.0.0.0/0"]}}),
    "ip-from-header": _trust_header,
    "mirroring": lambda it: it.route["route"].update(_MIRROR),
    "mirroring.host": lambda it: it.host.update(_MIRROR),
    "mirroring.table": lambda it: it.manager["route_config"].update(_MIRROR),
    "max-retries-changed": lambda it: it.route.update(request_headers_to_remove=["x-envoy-max-retries"]),
    "max-retries-changed.host": lambda it: it.host.update(
        request_headers_to_add=[{"header": {"key": "x-envoy-max-retries", "value": "3"}}]
    ),
    "max-retries-changed.filter": lambda it: it.behind(_mutation("x-envoy-max-retries")),
    "max-retries-changed.pattern": lambda it: it.behind(
        http_filter("header_mutation", "HeaderMutation", mutations={"request_mutations": [_REMOVE_ENVOYS]})
    ),
    "key-removed": lambda it: it.ahead(_mutation("Idempotency-Key")),
    "key-removed.early": _remove_key_early,
    "relay-missing": lambda it: it.relayed().upstream_filters.pop(0),
    "relay-missing.disabled": lambda it: it.relayed().upstream_filters[0].update(disabled=True),
    "relay-bypassed": _bypass_relay,
    "relay-misplaced": lambda it: it.relayed().upstream_filters.insert(1, _mutation("x-debug")),
    "helper-exposed": _expose_bridge,
    "small-circuit-breaker": lambda it: it.named().detach.pop("circuit_breakers"),
    "detach-cluster-missing": lambda it: it.drop(it.named().detach),
    "detach-skips-headers": lambda it: it.named().route.update(request_headers_to_remove=["x-user"]),
    "detach-skips-routing": lambda it: it.named().route["route"].update(prefix_rewrite="/v2/"),
    "detach-skips-routing.split": _split_traffic,
    "detach-skips-routing.refusal": lambda it: (
        it.named()
        .host["routes"]
        .insert(0, {"match": {"prefix": "/admin"}, "direct_response": {"status": 403}})
    ),
    "detach-skips-filter": lambda it: it.named().behind(_RATE_LIMIT),
    "detach-skips-filter.headers": lambda it: it.named().behind(_mutation("x-user")),
    "detach-skips-extension": lambda it: it.named().behind(_LUA),
    "detach-cluster-differs": lambda it: it.named().own_cluster().update(transport_socket=_TLS),
    "detach-marked-internal": lambda it: it.named().detach.pop("typed_extension_protocol_options"),
    "bridge-cluster-missing": lambda it: it.drop(it.on_redis().bridge_cluster),
    "bridge-missing": lambda it: it.drop(it.on_redis().bridge),
    "bridge-missing.filter": lambda it: it.on_redis().bridge_filters.pop(0),
    "bridge-shares-vm": lambda it: (
        it.on_redis().bridge_filters[0]["typed_config"]["config"].update(vm_config=it.plugin["vm_config"])
    ),
    "redis-cluster-missing": lambda it: it.drop(it.on_redis().servers),
    "redis-not-sharded": lambda it: it.lead(
        it.on_redis().servers, _socket("127.0.0.1", 1), _socket("127.0.0.1", 2)
    ),
    "redis-timeout-short": lambda it: it.on_redis().redis_proxy["settings"].update(op_timeout="0.05s"),
    "redis-failover-stuck": lambda it: it.on_redis().redis_proxy.pop("custom_commands"),
    "replays-rewritten": lambda it: it.manager.update(
        local_reply_config={"body_format": {"json_format": {"error": "%LOCAL_REPLY_BODY%"}}}
    ),
    "replies-rewritten": lambda it: it.manager.update(
        local_reply_config={"mappers": [{"filter": _IS_429, "body": {"inline_string": "Slow down"}}]}
    ),
    "cors-behind-filter": _allow_origins_too_late,
    "response-header-kept": lambda it: it.relayed().route.update(response_headers_to_remove=["x-powered-by"]),
    # The bridge's id, since each further VM costs a second to start.
    "door-other-vm": lambda it: it.as_door().plugin["vm_config"].update(vm_id="onceward-bridge"),
    "door-other-config": lambda it: it.as_door(_KEYED | {"namespace": "old"}),
    "door-shares-listener": lambda it: it.as_door().host["routes"].insert(0, it.route),
    "door-routed": _route_to_door,
    "door-public": lambda it: it.claim_address(it.as_door().listener, "0.0.0.0", 5),
    "door-on-network": lambda it: it.claim_address(it.as_door().listener, "10.0.0.1", 2),
    # Only a dump tells Envoy's version, and only an old one has this fault.
    "replays-unprocessed": lambda it: it.ahead(
        http_filter("ext_proc", "ExternalProcessor", grpc_service=_SERVICE)
    ),
}


def plant_all(bootstrap: Bootstrap) -> None:
    """A `Setup.edit`."""
    for name, plant in FAULTS.items():
        plant(Wiring(name, bootstrap))
