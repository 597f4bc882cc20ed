"""A Kubernetes cluster in one process tree.

etcd, kube-apiserver, kube-controller-manager and the registry are the real programs. This package does the
work of the scheduler, the kubelet and the network.
"""

import json
import os
import secrets
import subprocess
import tarfile
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from harness import ROOT, eventually
from harness.bootstrap import Json

from .api import Api, path_of
from .inputs import NotYetError
from .network import NODE, SERVICES, Network
from .pod import Node, Pod
from .services import Services

REGISTRY = "registry.example.com"
# Seconds for a step that starts pods.
ROLLOUT = 180

_API_PORT = 6443
_ETCD = "http://127.0.0.1:2379"
_CONTROLLERS = (
    "deployment,replicaset,job,endpointslice,serviceaccount,root-ca-cert-publisher,garbagecollector,namespace"
)


class Cluster:
    """Its files and logs go into `directory`. Use it as a context manager."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._certificate, self._key = directory / "cluster.crt", directory / "cluster.key"
        self._token = secrets.token_hex()
        self._pods: dict[str, Pod] = {}
        self._stopping = threading.Event()
        self._syncing = threading.Lock()
        self._stack = ExitStack()
        # Only what the tools need: the user's own kubeconfig, proxy and registry settings must not apply.
        self.environment = {
            "PATH": f"{ROOT / 'dist'}:{os.environ['PATH']}",
            "HOME": str(directory),
            "KUBECONFIG": str(directory / "kubeconfig"),
            "SSL_CERT_FILE": str(self._certificate),
        }

    def __enter__(self) -> Self:
        with self._stack:
            self._start()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def sh(self, script: str, stdin: str = "") -> str:
        """What a shell script prints. It must succeed."""
        done = self.attempt(script, stdin)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def attempt(self, script: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.directory,
            env=self.environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=2 * ROLLOUT,
        )

    def get(self, what: str) -> Any:
        return json.loads(self.sh(f"kubectl get {what} -o json"))

    def pods(self, namespace: str, selector: str) -> list[Pod]:
        """Those that are not being deleted."""
        items = self.node.api.items(f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")
        live = (item["metadata"]["uid"] for item in items if "deletionTimestamp" not in item["metadata"])
        return [self._pods[uid] for uid in live if uid in self._pods]

    def sync(self) -> None:
        """Brings the Services up to date now, and the pods."""
        with self._syncing:
            self._services.sync()
            for item in self.node.api.items("/api/v1/pods"):
                self._sync_pod(item)

    def every_pod(self) -> list[Pod]:
        """All that have ever run."""
        return list(self._pods.values())

    def restart_api_server(self, image_volumes: bool) -> None:
        with self._syncing:
            self._api_server.kill()
            self._api_server.wait()
            self._start_api_server(image_volumes)

    def _start_api_server(self, image_volumes: bool) -> None:
        self._api_server: subprocess.Popen[bytes] = self._daemon(
            f"kube-apiserver --etcd-servers={_ETCD} --bind-address={NODE} --secure-port={_API_PORT}"
            f" --advertise-address={NODE} --service-cluster-ip-range={SERVICES}"
            " --token-auth-file=tokens.csv --authorization-mode=RBAC"
            f" --tls-cert-file={self._certificate} --tls-private-key-file={self._key}"
            f" --service-account-key-file={self._key} --service-account-signing-key-file={self._key}"
            " --service-account-issuer=https://kubernetes.default.svc --enable-priority-and-fairness=false"
            + (" --feature-gates=ImageVolume=true" if image_volumes else "")
        )
        eventually(self.node.api.is_ready, "kube-apiserver", ROLLOUT)

    def _start(self) -> None:
        hosts = self.directory / "hosts"
        hosts.write_text(f"127.0.0.1 localhost\n{NODE} {REGISTRY}\n")
        # No server answers there, so any other name fails.
        resolver = self.directory / "resolv.conf"
        resolver.write_text("nameserver 127.0.0.1\n")
        self._write_credentials()
        api = Api(f"https://{NODE}:{_API_PORT}", self._certificate, self._token)
        self._services = Services(api, hosts)
        self.node = Node(
            api,
            Network(self._services.resolve),
            self.directory / "pods",
            files={
                "/etc/hosts": hosts,
                "/etc/resolv.conf": resolver,
                "/etc/ssl/certs/ca-certificates.crt": self._certificate,
            },
            variables={"KUBERNETES_SERVICE_HOST": NODE, "KUBERNETES_SERVICE_PORT": str(_API_PORT)},
            unpack=self._unpack,
        )
        # The tests have a mount namespace of their own, as they have a network namespace.
        self.sh(f"mount --bind {hosts} /etc/hosts")

        self._daemon(f"etcd --listen-client-urls={_ETCD} --advertise-client-urls={_ETCD}")
        self._start_api_server(image_volumes=True)
        self._daemon(
            f"kube-controller-manager --kubeconfig=kubeconfig --controllers={_CONTROLLERS} --secure-port=0"
            f" --root-ca-file={self._certificate} --leader-elect=false"
        )
        self._start_registry()

        # Istio makes its proxy a native sidecar only if every node is new enough.
        version = json.loads(self.sh("kubectl get --raw /version"))["gitVersion"]
        api.create(
            "/api/v1/nodes",
            {"metadata": {"name": "node"}, "status": {"nodeInfo": {"kubeletVersion": version}}},
        )
        kubelet = threading.Thread(target=self._keep_in_sync, daemon=True)
        kubelet.start()
        self._stack.callback(self._stop_containers)
        self._stack.callback(kubelet.join)
        self._stack.callback(self._stopping.set)

    def _write_credentials(self) -> None:
        self.sh(
            "openssl req -x509 -newkey rsa:2048 -noenc -days 2 -subj /CN=cluster"
            f" -addext subjectAltName=IP:{NODE},DNS:{REGISTRY} -keyout {self._key} -out {self._certificate}"
        )
        (self.directory / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.sh(f"""
            kubectl config set-cluster test --server=https://{NODE}:{_API_PORT}
            kubectl config set-cluster test --certificate-authority={self._certificate}
            kubectl config set-credentials admin --token={self._token}
            kubectl config set-context test --cluster=test --user=admin
            kubectl config use-context test
        """)

    def _start_registry(self) -> None:
        tls = {"certificate": str(self._certificate), "key": str(self._key)}
        settings = {
            "version": 0.1,
            "storage": {"filesystem": {"rootdirectory": str(self.directory / "registry")}},
            "http": {"addr": f"{NODE}:443", "tls": tls},
        }
        (self.directory / "registry.json").write_text(json.dumps(settings))
        self._daemon("docker-registry serve registry.json")
        eventually(lambda: self.attempt(f"curl -f https://{REGISTRY}/v2/").returncode == 0, "the registry")

    def _daemon(self, command: str) -> subprocess.Popen[bytes]:
        words = command.split()
        with (self.directory / f"{words[0]}.log").open("ab") as log:
            process = subprocess.Popen(
                words, cwd=self.directory, env=self.environment, stdout=log, stderr=log
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def _keep_in_sync(self) -> None:
        while not self._stopping.wait(0.25):
            self.sync()

    def _sync_pod(self, item: Json) -> None:
        uid = item["metadata"]["uid"]
        if "nodeName" not in item["spec"]:
            binding = {"metadata": {"name": item["metadata"]["name"]}, "target": {"name": "node"}}
            self.node.api.create(f"{path_of('pods', item)}/binding", binding)
        elif uid not in self._pods:
            self._pods[uid] = Pod(self.node, item)
        elif "deletionTimestamp" in item["metadata"]:
            self._pods[uid].deleted.set()

    def _stop_containers(self) -> None:
        self.node.is_off = True
        for pod in self._pods.values():
            pod.deleted.set()
            for container in list(pod.containers.values()):
                container.stop(0)

    def _unpack(self, reference: str, directory: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.directory) as pulled:
            if self.attempt(f"skopeo copy docker://{reference} dir:{pulled}").returncode != 0:
                raise NotYetError(f"cannot pull {reference}")
            for layer in json.loads(Path(pulled, "manifest.json").read_text())["layers"]:
                with tarfile.open(Path(pulled, layer["digest"].removeprefix("sha256:"))) as archive:
                    archive.extractall(directory, filter="data")
