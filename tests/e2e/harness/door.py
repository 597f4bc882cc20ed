"""The operator's door, as `onceward render envoy --operator` wires it, and the commands that talk to it."""

import hashlib
import json
import os
import re
import subprocess
from typing import Any

import yaml

from .bootstrap import Bootstrap, Json
from .client import Client
from .command import COMMAND, render
from .envoy import Envoy
from .paths import MODULE
from .transports import loopback

TOKEN = "the-operators-own-token"
_LISTENER = "onceward_door"


def short_hash(credential: str) -> str:
    """What a log has in place of a credential."""
    return "sha256:" + hashlib.sha256(credential.encode()).hexdigest()[:12]


def with_door(bootstrap: Bootstrap) -> None:
    """A `Setup.edit` that takes the rendered filters and door. The base file has the rest of that output."""
    config = bootstrap.plugin("onceward")["configuration"]["value"]
    flags = ["--module", MODULE, "--operator", "127.0.0.1:9902"]
    if "redis" in json.loads(config).get("store", {}):
        flags += ["--redis", "127.0.0.1:6379"]
    text = render("envoy", config, *flags, ONCEWARD_TOKEN=TOKEN)
    document = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    listeners = {listener["name"]: listener for listener in document["static_resources"]["listeners"]}

    [manager] = listeners["main"]["filter_chains"][0]["filters"]
    ours = [item["name"] for item in bootstrap.filters].index("onceward")
    bootstrap.filters[ours:] = manager["typed_config"]["http_filters"]
    door = listeners[_LISTENER] | {"address": loopback(0)}
    bootstrap.listeners.append(door)
    bootstrap.configured.append(door)


class Door(Client):
    """A client of an Envoy's door. In the commands, a keyword argument is an attribute for `--with`."""

    def __init__(self, envoy: Envoy) -> None:
        super().__init__(envoy.port_of(_LISTENER))
        self._envoy = envoy

    def run(
        self, *arguments: object, token: str = TOKEN, at: str | None = None, stdin: bytes = b"", **caller: str
    ) -> subprocess.CompletedProcess[bytes]:
        described = [f"--with={name}={value}" for name, value in caller.items()]
        command = [str(COMMAND), *map(str, arguments), *described, "--at", at or self.url]
        variables = os.environ | {"ONCEWARD_TOKEN": token}
        return subprocess.run(command, input=stdin, env=variables, capture_output=True)

    def key(self, *arguments: object, **fields: Any) -> Json:
        """What `onceward key ... --json` prints. It must succeed."""
        return self._json("key", *arguments, **fields)

    def limit(self, *arguments: object, **fields: Any) -> Json:
        """What `onceward limit ... --json` prints. It must succeed."""
        return self._json("limit", *arguments, **fields)

    def resolve(self, *arguments: object, body: bytes = b'{"id":"found"}', **fields: Any) -> Json:
        """Resolves a key with a 201."""
        return self.key("resolve", *arguments, "--status", 201, "--body", "-", stdin=body, **fields)

    def refusal(self, *arguments: object, **fields: Any) -> tuple[int, str]:
        """The exit status and the message of a command that must print no result."""
        result = self.run(*arguments, **fields)
        assert not result.stdout, result
        return result.returncode, result.stderr.decode()

    def changes(self) -> list[str]:
        """The door's lines in Envoy's log. Each is there before its command has ended."""
        return re.findall(r"\[warning\]\[wasm\].*?: operator: (.*)", self._envoy.log())

    def _json(self, *arguments: object, **fields: Any) -> Json:
        result = self.run(*arguments, "--json", **fields)
        assert result.returncode == 0, result
        printed: Json = json.loads(result.stdout)
        return printed
