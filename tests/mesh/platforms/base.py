"""What the tests ask of a platform, whichever it is."""

import json
import re
import shlex
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from string import Template
from typing import TypeVar

from harness import ROOT, Call, Client, Upstream, eventually
from harness.authentication import jwks
from harness.bootstrap import Json
from harness.configs import limited
from harness.manifests import IMAGE, resources
from harness.scenarios import in_progress, settled

from ..cluster import ROLLOUT, Cluster
from ..cluster.pod import Pod
from ..manual import follow

T = TypeVar("T")

REDIS = "redis.shop.svc.cluster.local:6379"
REDIS_STORE = {"store": {"redis": {"envoy_cluster": "redis_bridge", "timeout": "10s"}}}


def wait_for(probe: Callable[[], T | None], what: str) -> T:
    """For what passes through a control plane."""
    return eventually(probe, what, ROLLOUT, pause=0.25)


def objects(name: str, **values: str) -> str:
    """A file of tests/mesh/objects, with each $NAME filled in."""
    text = (ROOT / "tests/mesh/objects" / f"{name}.yaml").read_text()
    return Template(text).substitute(JWKS=jwks(), **values)


def _identify(item: Json) -> str:
    return f"{item['kind']} {item['metadata']['name']} -n {item['metadata']['namespace']}"


class Platform(ABC):
    """The proxies that get the filter, and the way to them."""

    # The arguments of `onceward render` that name these proxies.
    target: tuple[str, ...]
    namespace: str
    selector: str
    container: str
    admin_port: int
    # The port and the path that Prometheus scrapes.
    metrics: tuple[int, str]
    # The platform's heading in docs/istio.md, and the one under it that installs on these proxies.
    manual: str
    install_heading: str
    # By docs/istio.md, what a new pod answers if its config is refused.
    refused_status: int
    # The config's `jwt_payload_key`.
    payload_key: str | None = None

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._revision = self._namespace = ""

    @property
    @abstractmethod
    def client(self) -> Client:
        """A client of the gateway's load balancer."""

    @property
    @abstractmethod
    def policies(self) -> str:
        """The platform's own JWT and authorisation policies for these proxies."""

    @abstractmethod
    def apply(self) -> None:
        """Applies onceward.yaml in the order of docs/istio.md."""

    @abstractmethod
    def uninstall(self) -> None:
        """Removes every trace of Onceward."""

    def install(self, config: Json, *flags: str, image: str = IMAGE) -> Client:
        self.render(config, *flags, image=image)
        self.apply()
        self.wait_until_live()
        return self.client

    def render(self, config: Json, *flags: str, image: str = IMAGE) -> None:
        """Writes onceward.yaml. The filter ignores `$schema`, so that marks this config in a dump."""
        self._revision, self._namespace = uuid.uuid4().hex, config.get("namespace", "default")
        redis = ("--redis", REDIS) if "redis" in config.get("store", {}) else ()
        arguments = shlex.join([*self.target, *flags, "-", "--image", image, *redis])
        text = json.dumps(config | {"$schema": self._revision})
        self.cluster.sh(f"onceward render {arguments} > onceward.yaml", text)

    def upgrade(self, config: Json, image: str) -> None:
        """Goes over to another image, by the steps of docs/istio.md."""
        self.render(config, image=image)
        follow(self.cluster, self.manual, "Upgrade", IMAGE=image, WAIT="30")
        self.wait_until_live()

    def hang_up(self, call: Call) -> None:
        """Closes a request's connection, and returns once the proxy that has the filter has noticed."""

        def noticed() -> int:
            return sum(self.total("destroy_remote_active_rq", pod) for pod in self.proxies())

        before = noticed()
        call.hang_up()
        wait_for(lambda: noticed() > before, "the proxy to notice the hang-up")

    def findings(self, pod: Pod) -> list[str]:
        """What `onceward doctor` finds in a proxy's dump."""
        report = self.cluster.attempt("onceward doctor - --json", self.dump(pod))
        return sorted({finding["name"] for finding in json.loads(report.stdout)["findings"]})

    def operate(self, pod: Pod, arguments: str) -> Json:
        """What a command prints that goes to the pod's own door."""
        with pod.host.inside():
            printed: Json = json.loads(self.cluster.sh(f"onceward {arguments} --json"))
        return printed

    def assert_detaches(self, upstream: Upstream, path: str = "/") -> None:
        """A client hangs up on the key "hung up", and its retry must get the answer."""
        with in_progress(self.client, upstream, path=path, key="hung up") as call:
            self.hang_up(call)
        assert settled(self.client, path=path, key="hung up").replayed

    def assert_logs_decisions(self) -> None:
        """`onceward simulate` must be able to read the proxy's log, too."""
        api, [pod] = self.install(limited(0) | {"report": {}}), self.proxies()
        wait_for(lambda: api.get("/logged") and " GET /logged 429 " in self.log(pod), "the log line")
        line = next(line for line in self.log(pod).splitlines() if " GET /logged 429 " in line)
        assert json.loads(line[line.index("{") :])["limits"][0]["outcome"] == "refused"
        self.cluster.sh("onceward simulate my.json -", line)

    def prune(self, kinds: str) -> None:
        """Deletes what an earlier rendering had and onceward.yaml lacks."""
        present = self.cluster.get(f"{kinds} -A -l onceward")["items"]
        wanted = resources((self.cluster.directory / "onceward.yaml").read_text())
        for stale in set(map(_identify, present)) - set(map(_identify, wanted)):
            self.cluster.sh(f"kubectl delete {stale}")

    def is_draining(self, pod: Pod) -> bool:
        return self.total("listener_manager.total_.*_draining", pod) > 0

    def wait_until_live(self) -> None:
        """Returns once every proxy serves requests with the config that was last rendered."""
        copies = (self.cluster.directory / "onceward.yaml").read_text().count(self._revision)

        def has_it(pod: Pod) -> bool:
            dump = self.dump(pod)
            return dump.count(self._revision) >= copies and not self._is_warming(dump)

        wait_for(lambda: all(map(has_it, self.proxies())), "the config to reach every proxy")

    def proxies(self) -> list[Pod]:
        return wait_for(lambda: self.cluster.pods(self.namespace, self.selector), "a proxy")

    def dump(self, pod: Pod) -> str:
        return pod.get(self.admin_port, "/config_dump")

    def log(self, pod: Pod) -> str:
        return pod.containers[self.container].log.read_text()

    def total(self, pattern: str, pod: Pod) -> int:
        """The sum of the stats whose names match."""
        stats = json.loads(pod.get(self.admin_port, f"/stats?format=json&filter={pattern}"))["stats"]
        return sum(stat.get("value", 0) for stat in stats)

    def limit_requests(self, pod: Pod, outcome: str) -> int:
        """The count of the config that was last rendered, as Prometheus scrapes it."""
        series = re.findall(r"^onceward_limit_requests_total\{(.*)\} (\d+)$", pod.get(*self.metrics), re.M)
        wanted = {f'config="{self._namespace}"', f'outcome="{outcome}"'}
        return sum(int(count) for labels, count in series if wanted <= set(labels.split(",")))

    def scale(self, replicas: int) -> None:
        self.cluster.sh(f"kubectl scale {self.deployment} --replicas {replicas}")
        self.wait_for_rollout()

    def restart(self) -> None:
        self.cluster.sh(f"kubectl rollout restart {self.deployment}")
        self.wait_for_rollout()

    def wait_for_rollout(self) -> None:
        self.cluster.sh(f"kubectl rollout status {self.deployment} --timeout {ROLLOUT}s")
        self.cluster.sync()

    def wait_for_service(self) -> None:
        wait_for(lambda: self.client.request("OPTIONS").status == 204, "the way to the service")

    @property
    def deployment(self) -> str:
        return f"deployment -n {self.namespace} -l {self.selector}"

    @staticmethod
    def _is_warming(dump: str) -> bool:
        return '"warming_state"' in dump or '"dynamic_warming_clusters"' in dump
