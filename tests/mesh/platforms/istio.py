"""Istio: istiod, a gateway from the Helm chart, and a sidecar beside the service."""

import re
from pathlib import Path

from harness import Client, envoy_binary

from ..cluster import ROLLOUT, Cluster
from ..cluster.container import Image
from ..cluster.pod import Pod
from ..manual import blocks, follow, in_session
from ..releases import istio_version, release_file
from .base import Platform, objects, wait_for

KINDS = ["istio-gateway", "istio-sidecar"]

_CHARTS = {"base": "base", "istiod": "istio-control/istio-discovery", "gateway": "gateway"}
# Stock Envoy lacks the filters of Istio's own build.
_WITHOUT_PRIVATE_FILTERS = (
    "telemetry.enabled=false"
    ",pilot.env.PILOT_ENABLE_METADATA_EXCHANGE=false,pilot.env.PILOT_ENABLE_ALPN_FILTER=false"
)
# Istio hides most of Envoy's stats. These show that a proxy has noticed a hang-up, and where a call went.
_STATS = "meshConfig.defaultConfig.proxyStatsMatcher.inclusionSuffixes={remote_active_rq,upstream_rq_total}"
_LABEL = "onceward/workload"
_RESOURCES = "wasmplugins,envoyfilters"


def set_up(cluster: Cluster, release: Path) -> dict[str, Platform]:
    discovery, agent = (release_file(release, name) for name in ("pilot-discovery", "pilot-agent"))
    template = release_file(release, "envoy_bootstrap_tmpl.json")
    cluster.node.images |= {
        "pilot": Image({"pilot-discovery": discovery}),
        "proxyv2": Image(
            {"pilot-agent": agent, "envoy": Path(envoy_binary())},
            {"/var/lib/istio/envoy/envoy_bootstrap_tmpl.json": template},
        ),
    }
    # Helm takes a directory named istio/istiod in place of the repository's chart.
    (cluster.directory / "istio").mkdir()
    for name, path in _CHARTS.items():
        (cluster.directory / "istio" / name).symlink_to(release_file(release, f"manifests/charts/{path}"))

    cluster.sh(f"""
        helm install istio-base istio/base -n istio-system --create-namespace
        helm install istiod istio/istiod -n istio-system --set {_WITHOUT_PRIVATE_FILTERS} --set '{_STATS}'
        kubectl -n istio-system rollout status deployment istiod --timeout {ROLLOUT}s
        helm install istio-ingress istio/gateway -n istio-ingress --create-namespace
        kubectl create namespace shop
        kubectl label namespace shop istio-injection=enabled
    """)
    follow(cluster, "Istio", "Prepare", ISTIO_VERSION=istio_version(release))
    cluster.sh("kubectl apply -f -", objects("shop") + "---\n" + objects("istio"))
    gateway, sidecar = Gateway(cluster), Sidecar(cluster)
    gateway.wait_for_rollout()
    sidecar.wait_for_rollout()
    return dict(zip(KINDS, [gateway, sidecar], strict=True))


class Istio(Platform):
    # The Deployment's name.
    name: str
    container, admin_port = "istio-proxy", 15000
    metrics = (15020, "/stats/prometheus")
    manual, refused_status = "Istio", 500

    @property
    def client(self) -> Client:
        return Client(80, "istio-ingress.istio-ingress.svc")

    @property
    def policies(self) -> str:
        return objects("istio-policies", NAMESPACE=self.namespace, LABEL=self.selector.replace("=", ": "))

    def apply(self) -> None:
        self.cluster.sh("kubectl apply -f onceward.yaml")
        self.prune(_RESOURCES)
        if not self.cluster.pods(self.namespace, _LABEL):
            self._run(blocks("sh", self.manual, self.install_heading)[-1])

    def wait_for_rollout(self) -> None:
        """Also waits until the gateway knows exactly the service's pods."""
        super().wait_for_rollout()

        def knows_them(gateway: Pod) -> bool:
            hosts = re.findall(
                r"^outbound\|80\|\|api\.\S+?::([\d.]+):", gateway.get(15000, "/clusters"), re.M
            )
            return set(hosts) == {pod.host.address for pod in Sidecar(self.cluster).proxies()}

        wait_for(lambda: all(map(knows_them, Gateway(self.cluster).proxies())), "the service's endpoints")

    def uninstall(self) -> None:
        """Unlike the manual, this does not wait for the old pods: they have nothing left to finish."""
        [removal] = blocks("sh", self.manual, "Remove")
        self._run("\n".join(removal.splitlines()[:2]))
        self.cluster.sh(f"kubectl delete {_RESOURCES} -A -l onceward")

    def _run(self, steps: str) -> None:
        self.cluster.sh(in_session(steps, NAMESPACE=self.namespace, DEPLOYMENT=self.name))
        self.wait_for_rollout()


class Gateway(Istio):
    namespace, name, selector = "istio-ingress", "istio-ingress", "istio=ingress"
    target = ("istio", "--namespace", namespace, "--selector", f"{_LABEL}={name}")
    install_heading = "Install on a gateway"


class Sidecar(Istio):
    namespace, name, selector = "shop", "api", "app=api"
    target = ("istio", "--sidecar", "--namespace", namespace, "--selector", f"{_LABEL}={name}")
    install_heading = "Install on sidecars"

    def wait_until_live(self) -> None:
        """The gateway keeps its connections open, and those have the filters of their time."""
        super().wait_until_live()
        wait_for(lambda: not any(map(self.is_draining, self.proxies())), "the drain")
