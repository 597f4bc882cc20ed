"""A Deployment of one proxy: xDS reaches its running pod at once, and all else only a new pod."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from .bootstrap import Bootstrap, Json
from .envoy import Envoy
from .gateway import Gateway
from .istio import Istio
from .manifests import publish, resources


class Deployment(ExitStack):
    """Use it as a context manager. `secrets` has the Secrets' values, by "NAME/KEY"."""

    pod: Envoy

    def __init__(
        self, platform: Istio | Gateway, upstream_port: int, directory: Path, secrets: Mapping[str, str]
    ) -> None:
        super().__init__()
        # What the operator gives new pods, besides what the manifests do.
        self.variables: dict[str, str] = {}
        self._platform = platform
        self._upstream_port = upstream_port
        self._secrets = secrets
        self._clusters_file = directory / "cds.json"
        self._applied: dict[tuple[str, str], Json] = {}
        # That of the running pod.
        self._template: Json | None = None

    def apply(self, manifests: str, step: str | None = None) -> None:
        """As `kubectl apply`, with `-l onceward=STEP` if there is a step."""
        chosen = {
            (item["kind"], item["metadata"]["name"]): item
            for item in resources(manifests)
            if step in (None, item["metadata"].get("labels", {}).get("onceward"))
        }
        assert chosen, "no objects passed to apply"
        self._applied |= chosen
        if self._template is not None:
            self.pod.reload({})

    def delete(self, kind: str, name: str) -> None:
        del self._applied[kind, name]
        self.pod.reload({})

    def roll_out(self) -> None:
        """Replaces the pod if its template has changed."""
        if self._platform.pod_template(list(self._applied.values())) != self._template:
            self.restart()

    def restart(self) -> None:
        self.close()
        self._template = self._platform.pod_template(list(self._applied.values()))
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        for variable in self._template.get("container", {}).get("env", []):
            source = "{name}/{key}".format(**variable["valueFrom"]["secretKeyRef"])
            variables.append(f"{variable['name']}={self._secrets[source]}")
        clusters = {"path_config_source": {"path": str(self._clusters_file)}}
        # Envoy merges this into the bootstrap that the harness writes.
        overlay = json.dumps({"dynamic_resources": {"cds_config": clusters}})
        launcher = ["env", *variables, "sh", "-c", 'exec "$@" --config-yaml "$0"', overlay]
        pod = Envoy({}, self._upstream_port, edit=self._translate, launcher=launcher, workers=1)
        self.pod = self.enter_context(pod)

    def _translate(self, bootstrap: Bootstrap) -> None:
        clusters = self._platform.translate(bootstrap, list(self._applied.values()))
        publish(self._clusters_file, "envoy.config.cluster.v3.Cluster", clusters)
