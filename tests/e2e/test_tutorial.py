"""Follows docs/tutorial.md, and compares what each command prints with what the page shows."""

import re
import subprocess
from contextlib import ExitStack

import pytest

from harness import MODULE, ROOT, envoy_binary
from harness.command import COMMAND
from harness.demo import free_ports, terminal
from harness.docs import fenced_blocks, shown_commands

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A checkout that is already built, in which the reader may save files."""
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/onceward").symlink_to(COMMAND)
    (tmp_path / "dist/onceward.wasm").symlink_to(MODULE)
    for name in ("Makefile", "scripts", "envoy"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.setenv("ENVOY", envoy_binary())
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    return tmp_path


def make_run(command, checkout, port):
    already_built = ["--assume-old=build", "--assume-old=command"]
    return terminal([*command.split(), *already_built, f"PORT={port}", f"ADMIN_PORT={port + 1}"], checkout)


def comparable(transcript):
    """Hides what differs between runs. Ids are numbered, so a repeated id still differs from a new one."""
    ids = {}
    transcript = UUID.sub(lambda found: f"<id {ids.setdefault(found[0], len(ids))}>", transcript)
    return re.sub(r"retry-after: ([1-9]|[1-5]\d|60)\n", "retry-after: <within the minute>\n", transcript)


def test_each_command_prints_what_the_tutorial_shows(checkout):
    functions, shown, printed = "", "", ""
    with ExitStack() as first_terminal:
        for kind, text in fenced_blocks("tutorial.md"):
            if kind == "sh":
                first_terminal.close()
                port = free_ports(2)
                first_terminal.enter_context(make_run(text, checkout, port)).wait_for("Ctrl-C stops it")
            elif kind == "json":
                (checkout / "my.json").write_text(text)
            else:
                assert kind == "console"
                for command, output in shown_commands(text):
                    script = (functions + command).replace("127.0.0.1:10000", f"127.0.0.1:{port}")
                    shell = subprocess.run(
                        ["bash", "-c", script], cwd=checkout, capture_output=True, text=True, timeout=60
                    )
                    shown += f"$ {command}\n{output}"
                    printed += f"$ {command}\n{shell.stdout}{shell.stderr}"
                    if re.match(r"\w+\(\) ", command):
                        functions += f"{command}\n"

    assert "idempotent-replayed: true" in printed
    assert comparable(printed) == comparable(shown)
