"""An Envoy whose bootstrap is exactly what `onceward render envoy` printed, with the operator's door."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .client import Client
from .command import COMMAND
from .demo import free_ports, terminal
from .paths import MODULE, envoy_binary

TOKEN = "the-operators-token"


def with_token(*arguments: object, text: str = "") -> subprocess.CompletedProcess[str]:
    """Runs the command in a shell that has the door's token. `text` is its standard input."""
    command, variables = [str(COMMAND), *map(str, arguments)], os.environ | {"ONCEWARD_TOKEN": TOKEN}
    return subprocess.run(command, input=text, env=variables, capture_output=True, text=True)


def ask_door(port: int, *arguments: object) -> Any:
    result = with_token(*arguments, "--at", f"http://127.0.0.1:{port}", "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Rendered(Client):
    def __init__(self, *flags: object) -> None:
        super().__init__(free_ports(3))
        self.admin, self.door_port = Client(self.port + 1), self.port + 2
        self._flags = [*flags, "--module", MODULE, "--quiet"]
        for offset, flag in enumerate(("--listen", "--admin", "--operator")):
            self._flags += [flag, f"127.0.0.1:{self.port + offset}"]

    def render(self, config: Mapping[str, Any], *flags: object) -> subprocess.CompletedProcess[str]:
        return with_token("render", "envoy", "-", *self._flags, *flags, text=json.dumps(config))

    @contextmanager
    def running(self, config: Mapping[str, Any], directory: Path) -> Iterator[None]:
        """Starts Envoy in `directory`. It has one worker, so an update that one request shows is complete."""
        rendered = self.render(config)
        assert rendered.returncode == 0, rendered.stderr
        (directory / "envoy.yaml").write_text(rendered.stdout)
        command = [envoy_binary(), "-c", "envoy.yaml", "--disable-hot-restart", "--concurrency", 1]
        with terminal(command, directory) as screen:
            screen.wait_for("all dependencies initialized")
            yield

    def stat(self, name: str) -> int:
        [value] = re.findall(rf"^{re.escape(name)}: (\d+)$", self.admin.get("/stats").body.decode(), re.M)
        return int(value)
