"""A container: a program of this machine, which sees the files and variables that its spec gives it."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil

from harness.bootstrap import Json

from .inputs import expand
from .network import Host

_PROGRAMS = "/usr/local/bin"
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64")


@dataclass(frozen=True)
class Image:
    # The first is the entry point.
    programs: Mapping[str, Path]
    files: Mapping[str, Path] = field(default_factory=dict)


class Container:
    """`mounts` maps paths in the container to paths of this machine. Its root and log go into `directory`."""

    def __init__(
        self,
        spec: Json,
        image: Image,
        variables: Mapping[str, str],
        mounts: Mapping[str, Path],
        host: Host,
        directory: Path,
    ) -> None:
        self.spec, self._host = spec, host
        self.log = directory / f"{spec['name']}.log"
        self.restarts = 0
        self._variables = {"PATH": f"{_PROGRAMS}:/usr/bin:/bin", "HOME": "/tmp", **variables}
        command = [*spec.get("command", list(image.programs)[:1]), *spec.get("args", [])]
        self._command = [expand(word, variables) for word in command]

        root = directory / spec["name"]
        (root / "tmp").mkdir(parents=True)
        self._sandbox = ["bwrap", "--bind", str(root), "/", "--dev", "/dev", "--proc", "/proc"]
        for path in _SYSTEM:
            self._sandbox += ["--ro-bind-try", path, path]
        self._sandbox += [
            "--tmpfs",
            _PROGRAMS,
            "--unshare-ipc",
            "--unshare-pid",
            "--as-pid-1",
            "--chdir",
            "/",
        ]
        programs = {f"{_PROGRAMS}/{name}": path for name, path in image.programs.items()}
        for inner, outer in sorted({**programs, **image.files, **mounts}.items()):
            self._sandbox += ["--bind", str(outer), inner]
        self._process = self._spawn(self._command)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def restart(self) -> None:
        self.restarts += 1
        self._process = self._spawn(self._command)

    def passes(self, probe: str) -> bool:
        return self.exit_code is None and (probe not in self.spec or self.act(self.spec[probe], 1))

    def stop(self, seconds: float) -> None:
        """As a kubelet does: SIGTERM to the first process, and after the grace period SIGKILL to all."""
        if self.exit_code is not None:
            return
        with suppress(psutil.NoSuchProcess, subprocess.TimeoutExpired):
            for first in psutil.Process(self._process.pid).children():
                first.terminate()
            self._process.wait(max(seconds, 0))
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def act(self, action: Json, seconds: float) -> bool:
        """Runs a probe or a hook."""
        try:
            if "exec" in action:
                return self._spawn(action["exec"]["command"]).wait(seconds) == 0
            connection = HTTPConnection(self._host.address, action["httpGet"]["port"], seconds)
            with self._host.inside():
                connection.request("GET", action["httpGet"]["path"])
            with connection.getresponse() as response:
                return response.status < 400
        except (OSError, HTTPException, subprocess.TimeoutExpired):
            return False

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        with self._host.inside(), self.log.open("ab") as log:
            return subprocess.Popen(
                [*self._sandbox, *command],
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
