"""Envoy Gateway: the controller, and the proxies that it deploys for one Gateway."""

import json
from pathlib import Path

from harness import Client, envoy_binary

from ..cluster import ROLLOUT, Cluster
from ..cluster.container import Image
from ..manual import follow, in_session
from ..releases import release_file
from .base import Platform, objects, wait_for

KINDS = ["envoy-gateway"]

_POLICIES = "envoyextensionpolicies,envoypatchpolicies"


def set_up(cluster: Cluster, release: Path) -> dict[str, Platform]:
    controller = Image({"envoy-gateway": release_file(release, "envoy-gateway")})
    cluster.node.images |= {"gateway": controller, "envoy": Image({"envoy": Path(envoy_binary())})}
    chart = release_file(release, "gateway-helm")
    cluster.sh(f"""
        helm install eg {chart} -n envoy-gateway-system --create-namespace \
            --set config.envoyGateway.extensionApis.enableLua=true
        kubectl -n envoy-gateway-system rollout status deployment envoy-gateway --timeout {ROLLOUT}s
        kubectl create namespace shop
    """)
    follow(cluster, "Envoy Gateway", "Prepare", CHART=str(chart))
    cluster.sh("kubectl apply -f -", objects("shop") + "---\n" + objects("envoy-gateway"))
    platform = EnvoyGateway(cluster)
    platform.proxies()
    platform.wait_for_rollout()
    platform.wait_for_service()
    return {KINDS[0]: platform}


class EnvoyGateway(Platform):
    target = ("gateway", "--namespace", "shop", "--gateway", "eg", "--listener", "http")
    namespace = "envoy-gateway-system"
    selector = "gateway.envoyproxy.io/owning-gateway-name=eg"
    container, admin_port = "envoy", 19000
    metrics = (19001, "/stats/prometheus")
    manual, refused_status = "Envoy Gateway", 503
    install_heading = "Install"
    payload_key = "accounts"

    @property
    def client(self) -> Client:
        [service] = self.cluster.get(f"services -n {self.namespace} -l {self.selector}")["items"]
        return Client(80, service["spec"]["clusterIP"])

    @property
    def policies(self) -> str:
        return objects("envoy-gateway-policies")

    def apply(self) -> None:
        self.apply_wiring()
        self.cluster.sh(in_session("rolled_out"))
        self.cluster.sync()
        self.cluster.sh("kubectl apply -f onceward.yaml -l onceward=filter")
        self.prune(_POLICIES)

    def apply_wiring(self) -> None:
        self.cluster.sh("kubectl apply -f onceward.yaml -l onceward=wiring")
        self._name_proxy({"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": "onceward"})

    def uninstall(self) -> None:
        self.cluster.sh(f"kubectl delete {_POLICIES} -A -l onceward")
        self._name_proxy(None)
        self.cluster.sh("kubectl delete envoyproxies -A -l onceward")
        wait_for(
            lambda: "onceward" not in self.cluster.sh(f"kubectl get {self.deployment} -o json"),
            "the old template",
        )
        self.proxies()
        self.wait_for_rollout()

    def _name_proxy(self, reference: dict[str, str] | None) -> None:
        patch = {"spec": {"infrastructure": {"parametersRef": reference} if reference else None}}
        self.cluster.sh(f"kubectl -n shop patch gateway eg --type merge -p '{json.dumps(patch)}'")
