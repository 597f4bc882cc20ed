"""Routes, clusters and the filter's config in watched files, as a control plane would send them."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from .bootstrap import Bootstrap, Json
from .envoy import Envoy
from .manifests import publish
from .scenarios import stat
from .waiting import eventually

_MESSAGES = {
    "rds": "envoy.config.route.v3.RouteConfiguration",
    "cds": "envoy.config.cluster.v3.Cluster",
    "ecds": "envoy.config.core.v3.TypedExtensionConfig",
}


class Discovery:
    """Applies `edit`, and then moves the routes, these clusters and the filter out of the bootstrap."""

    def __init__(self, directory: Path, edit: Callable[[Bootstrap], None], clusters: Collection[str]) -> None:
        self._directory, self._edit, self._cluster_names = directory, edit, clusters
        self._resources: dict[str, list[Json]] = {}
        self._version = 0

    def set_up(self) -> dict[str, Any]:
        # Envoy merges this into the bootstrap that the harness writes.
        overlay = json.dumps({"dynamic_resources": {"cds_config": self._source("cds")}})
        return {"edit": self._move_out, "launcher": ["sh", "-c", 'exec "$@" --config-yaml "$0"', overlay]}

    def update_routes(self, api: Envoy) -> None:
        [routes] = self._resources["rds"]
        self._version += 1
        routes["virtual_hosts"][0]["name"] = f"version-{self._version}"
        self._push(api, "rds", f"http.main.rds.{routes['name']}.config_reload")

    def update_clusters(self, api: Envoy) -> None:
        """Envoy replaces each cluster, and drains its connections."""
        self._version += 1
        for cluster in self._resources["cds"]:
            cluster["connect_timeout"] = f"{30 + self._version}s"
        self._push(api, "cds", "cluster_manager.cluster_modified")

    def update_filter(self, api: Envoy, config: Mapping[str, Any]) -> None:
        [extension] = self._resources["ecds"]
        extension["typed_config"]["config"]["configuration"]["value"] = json.dumps(config)
        self._push(api, "ecds", "extension_config_discovery.http_filter.onceward.config_reload")

    def _push(self, api: Envoy, kind: str, counter: str) -> None:
        before = stat(api, counter)
        self._publish(kind)
        eventually(lambda: stat(api, counter) > before, f"Envoy to take the {kind} update")

    def _publish(self, kind: str) -> None:
        publish(self._directory / f"{kind}.json", _MESSAGES[kind], self._resources[kind])

    def _source(self, kind: str) -> Json:
        return {"path_config_source": {"path": str(self._directory / f"{kind}.json")}}

    def _move_out(self, bootstrap: Bootstrap) -> None:
        self._edit(bootstrap)
        routes = bootstrap.connection_manager.pop("route_config")
        rds = {"route_config_name": routes["name"], "config_source": self._source("rds")}
        bootstrap.connection_manager["rds"] = rds

        clusters = [bootstrap.cluster(name) for name in self._cluster_names]
        bootstrap.clusters[:] = [cluster for cluster in bootstrap.clusters if cluster not in clusters]

        [ours] = (item for item in bootstrap.filters if item["name"] == "onceward")
        extension = {"name": "onceward", "typed_config": ours.pop("typed_config")}
        type_urls = [extension["typed_config"]["@type"]]
        ours["config_discovery"] = {"config_source": self._source("ecds"), "type_urls": type_urls}

        # A new listener finds the files as the last updates left them.
        if not self._resources:
            self._resources = {"rds": [routes], "cds": clusters, "ecds": [extension]}
            for kind in _MESSAGES:
                self._publish(kind)
