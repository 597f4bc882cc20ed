"""A pod's life, from its volumes to its deletion."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path

from harness.bootstrap import Json
from harness.waiting import PATIENCE

from .api import Api, path_of
from .container import Container, Image
from .inputs import Inputs, NotYetError
from .network import NODE, Network

_TICK = 0.25


@dataclass
class Node:
    """What every pod needs. An image is known by the last part of its name, without the tag."""

    api: Api
    network: Network
    directory: Path
    # The files and variables that every container gets.
    files: dict[str, Path]
    variables: dict[str, str]
    unpack: Callable[[str, Path], None]
    images: dict[str, Image] = field(default_factory=dict)
    # Images that run in the tests' own process. Each takes its container's listening sockets.
    servers: dict[str, Callable[[socket.socket], None]] = field(default_factory=dict)
    is_off: bool = False


class Pod:
    def __init__(self, node: Node, definition: Json) -> None:
        self.name: str = definition["metadata"]["name"]
        self.host = node.network.add_host()
        self.containers: dict[str, Container] = {}
        self.deleted = threading.Event()
        self.was_ready = self.is_gone = False
        self._node, self._path, self._spec = node, path_of("pods", definition), definition["spec"]
        self._addresses = {"hostIP": NODE, "podIP": self.host.address}
        self._inputs = Inputs(node.api, definition | {"status": self._addresses}, node.unpack)
        self._directory = node.directory / self.name
        self._directory.mkdir(parents=True)
        self._reported: tuple[str, bool] | None = None
        threading.Thread(target=self._live, daemon=True).start()

    def get(self, port: int, path: str) -> str:
        """A page on the pod's own loopback address."""
        connection = HTTPConnection("127.0.0.1", port, PATIENCE)
        with self.host.inside():
            connection.request("GET", path)
        with connection.getresponse() as response:
            return response.read().decode()

    def _live(self) -> None:
        self._report("Pending")
        self._start()
        while not self.deleted.wait(_TICK):
            self._supervise()
        if not self._node.is_off:
            self._stop()
        self._node.network.remove(self.host)
        if not self._node.is_off:
            self._node.api.delete_now(self._path)
        self.is_gone = True

    def _start(self) -> None:
        waiting = [*self._spec.get("initContainers", []), *self._spec["containers"]]
        volumes = list(self._spec.get("volumes", []))
        while waiting and not self.deleted.is_set():
            try:
                while volumes:
                    self._inputs.fill(volumes[0], self._directory / "volumes" / volumes[0]["name"])
                    del volumes[0]
                self._run(waiting[0])
                del waiting[0]
            except NotYetError as reason:
                (self._directory / "waiting.log").write_text(str(reason))
                self.deleted.wait(1)

    def _run(self, spec: Json) -> None:
        image = spec["image"].rpartition("/")[2].partition(":")[0]
        if spec["name"] == "istio-init":
            # Its own rules tell traffic apart by the device, and here there is only loopback.
            flags = dict(zip(spec["args"], spec["args"][1:], strict=False))
            self.host.intercept(int(flags["-z"]), but_ports=flags["-d"])
        elif image in self._node.servers:
            for port in spec["ports"]:
                with self.host.inside():
                    self._node.servers[image](socket.create_server(("", port["containerPort"])))
        else:
            variables = {"HOSTNAME": self.name} | self._node.variables | self._inputs.variables(spec)
            volumes = self._directory / "volumes"
            mounts = {mount["mountPath"]: volumes / mount["name"] for mount in spec.get("volumeMounts", [])}
            self.containers[spec["name"]] = Container(
                spec,
                self._node.images[image],
                variables,
                self._node.files | mounts,
                self.host,
                self._directory,
            )

    def _supervise(self) -> None:
        containers = self.containers.values()
        ended = [container for container in containers if container.exit_code is not None]
        if self._spec["restartPolicy"] != "Always" and all(it.exit_code == 0 for it in containers):
            self._report("Succeeded")
            return
        self._report("Running", all(container.passes("readinessProbe") for container in containers))
        for container in ended:
            # As a kubelet's, the pause doubles.
            if not self.deleted.wait(2**container.restarts):
                container.restart()

    def _stop(self) -> None:
        deadline = time.monotonic() + self._spec["terminationGracePeriodSeconds"]

        def stop(spec: Json, after: Sequence[Future[None]] = ()) -> None:
            container = self.containers.get(spec["name"])
            hook = spec.get("lifecycle", {}).get("preStop", {})
            if "sleep" in hook:
                time.sleep(hook["sleep"]["seconds"])
            elif hook and container:
                container.act(hook, deadline - time.monotonic())
            wait(after)
            if container:
                container.stop(deadline - time.monotonic())

        # Every hook starts at once, but a native sidecar gets its signal only when the others have ended.
        with ThreadPoolExecutor() as threads:
            others = [threads.submit(stop, spec) for spec in self._spec["containers"]]
            last = [threads.submit(stop, spec, others) for spec in self._spec.get("initContainers", [])]
        for stopped in others + last:
            stopped.result()

    def _report(self, phase: str, is_ready: bool = False) -> None:
        if self._reported == (phase, is_ready) or self._node.is_off:
            return
        self._reported = (phase, is_ready)
        self.was_ready |= is_ready
        now = datetime.now(UTC).strftime("%FT%TZ")
        ready = {"type": "Ready", "status": str(is_ready), "lastTransitionTime": now}
        self._node.api.set_status(self._path, {"phase": phase, "conditions": [ready], **self._addresses})
