"""A gateway to several services, whose routes do all that a detached call could miss."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .authentication import jwt_authn
from .bootstrap import Bootstrap, Json
from .script import Reply, Run
from .transports import TLS, loopback, serve_tls
from .upstream import Upstream

# Envoy trusts the x-envoy headers of a client that connects from here.
INTERNAL = "127.0.0.2"
# The hosts of the cluster "pool".
POOL = ("pool-0", "pool-1", "pool-2")
_SERVERS = ("orders", "billing", "search", *POOL)
_SUBJECT = "%DYNAMIC_METADATA(envoy.filters.http.jwt_authn:payload:sub)%"


def _header(name: str, value: str, action: str = "OVERWRITE_IF_EXISTS_OR_ADD") -> Json:
    return {"header": {"key": name, "value": value}, "append_action": action}


def _route(prefix: str, **action: Any) -> Json:
    return {"match": {"prefix": prefix}, "route": {"timeout": "60s", **action}}


def _track(cluster: str, track: str) -> Json:
    rules = {"host_rewrite_literal": f"{track}.test", "request_headers_to_add": [_header("x-track", track)]}
    return {"name": cluster, "weight": 50, **rules}


def _in_zone(name: str) -> Json:
    return {"filter_metadata": {"envoy.lb": {"zone": name}}}


def _virtual_host() -> Json:
    versioned = {"pattern": {"regex": "^/billing/(.*)"}, "substitution": r"/api/\1"}
    split = {"header_name": "x-dice", "clusters": [_track("orders", "stable"), _track("search", "canary")]}
    return {
        "name": "gateway",
        "domains": ["*"],
        "include_request_attempt_count": True,
        "retry_policy": {"retry_on": "5xx,reset,connect-failure", "num_retries": 2},
        "request_headers_to_remove": ["x-user", "x-admin"],
        # A rule that acted twice would double x-via.
        "request_headers_to_add": [
            _header("x-user", _SUBJECT),
            _header("x-via", "gateway", "APPEND_IF_EXISTS_OR_ADD"),
        ],
        "response_headers_to_add": [_header("x-served-by", "gateway", "APPEND_IF_EXISTS_OR_ADD")],
        "routes": [
            _route(
                "/orders/",
                cluster="orders",
                prefix_rewrite="/v2/",
                host_rewrite_literal="orders.test",
                append_x_forwarded_host=True,
            ),
            _route("/billing/", cluster="billing", regex_rewrite=versioned),
            _route("/search/", cluster="search", auto_host_rewrite=True),
            _route("/split/", weighted_clusters=split),
            _route("/sticky/", cluster="pool", hash_policy=[{"header": {"header_name": "x-session"}}]),
            _route("/any/", cluster="pool", auto_host_rewrite=True),
            _route("/subset/", cluster="pool", metadata_match=_in_zone(POOL[1])),
            _route("/mirrored/", cluster="orders", request_mirror_policies=[{"cluster": "search"}]),
            _route("/original/", cluster="original"),
        ],
    }


@dataclass(frozen=True, eq=False)
class Services:
    """A `Setup.edit`. Billing speaks HTTP/2, and billing and search are behind TLS."""

    servers: dict[str, Upstream]
    # Where Envoy finds each server.
    ports: dict[str, int]

    def __call__(self, bootstrap: Bootstrap) -> None:
        bootstrap.filters.insert(0, jwt_authn())
        bootstrap.connection_manager |= {
            "route_config": {"name": "gateway", "virtual_hosts": [_virtual_host()]},
            "internal_address_config": {"cidr_ranges": [{"address_prefix": INTERNAL, "prefix_len": 32}]},
            "preserve_external_request_id": True,
            "max_request_headers_kb": 96,
            "common_http_protocol_options": {"max_headers_count": 500},
        }
        for name in ("orders", "billing", "search"):
            self._add_cluster(bootstrap, name, name)
        bootstrap.cluster("search")["transport_socket"] = TLS
        bootstrap.cluster("billing")["transport_socket"] = TLS
        bootstrap.set_protocol("billing", http2_protocol_options={"max_concurrent_streams": 100})
        self._add_cluster(bootstrap, "pool", *POOL)
        subsets = {"fallback_policy": "ANY_ENDPOINT", "subset_selectors": [{"keys": ["zone"]}]}
        bootstrap.cluster("pool").update(lb_policy="RING_HASH", lb_subset_config=subsets)
        bootstrap.cluster("original").update(
            type="ORIGINAL_DST",
            lb_policy="CLUSTER_PROVIDED",
            original_dst_lb_config={"use_http_header": True, "http_header_name": "x-destination"},
        )

    def script(self, *replies: Reply) -> None:
        for server in self.servers.values():
            server.script(*replies)

    def forget(self) -> None:
        for server in self.servers.values():
            server.forget()

    def runs(self) -> list[tuple[str, Run]]:
        """Every request, OPTIONS too, with the name of the server that got it."""
        return [(name, run) for name, server in self.servers.items() for run in server.requests]

    def run_of(self, key: str) -> tuple[str, Run]:
        """The only request with this key."""
        [found] = ((name, run) for name, run in self.runs() if run.headers.get("idempotency-key") == key)
        return found

    def _add_cluster(self, bootstrap: Bootstrap, name: str, *servers: str) -> None:
        endpoints = [
            {
                "endpoint": {"address": loopback(self.ports[server]), "hostname": f"{server}.test"},
                "metadata": _in_zone(server),
            }
            for server in servers
        ]
        assignment = {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]}
        bootstrap.cluster(name).update(load_assignment=assignment, connect_timeout="30s")


@contextmanager
def running_services(directory: Path) -> Iterator[Services]:
    with ExitStack() as stack:
        servers = {name: stack.enter_context(Upstream()) for name in _SERVERS}
        ports = {name: server.port for name, server in servers.items()}
        ports |= {name: serve_tls(servers[name], directory) for name in ("billing", "search")}
        yield Services(servers, ports)
