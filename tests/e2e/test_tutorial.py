"""Follows docs/tutorial.md and the README, and compares what each command prints with what the page shows."""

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
    for name in ("MAKEFLAGS", "ONCEWARD_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def make_run(command, checkout, port):
    already_built = ["--assume-old=build", "--assume-old=command"]
    return terminal([*command.split(), *already_built, f"PORT={port}", f"ADMIN_PORT={port + 1}"], checkout)


def comparable(transcript):
    """Hides what differs between runs. Ids are numbered, so a repeated id still differs from a new one."""
    ids = {}
    transcript = UUID.sub(lambda found: f"<id {ids.setdefault(found[0], len(ids))}>", transcript)
    transcript = re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "<time>", transcript)
    return re.sub(r"retry-after: ([1-9]|[1-5]\d|60)\n", "retry-after: <within the minute>\n", transcript)


class SecondTerminal:
    """The reader's shell. It keeps what the page shows beside what the commands print."""

    def __init__(self, checkout):
        self.checkout = checkout
        self.definitions = self.shown = self.printed = ""

    def follow(self, console, port):
        for command, output in shown_commands(console):
            script = (self.definitions + command).replace("127.0.0.1:10000", f"127.0.0.1:{port}")
            script = re.sub(r"onceward key \w+", rf"\g<0> --at 127.0.0.1:{port + 2}", script)
            shell = subprocess.run(
                ["bash", "-c", script], cwd=self.checkout, capture_output=True, text=True, timeout=60
            )
            self.shown += f"$ {command}\n{output}"
            self.printed += f"$ {command}\n{shell.stdout}{shell.stderr}"
            if re.match(r"\w+\(\) ", command):
                self.definitions += f"{command}\n"


def test_each_command_prints_what_the_tutorial_shows(checkout):
    reader = SecondTerminal(checkout)
    with ExitStack() as first_terminal:
        for kind, text in fenced_blocks("tutorial.md"):
            if kind == "sh":
                first_terminal.close()
                port = free_ports(3)
                first_terminal.enter_context(make_run(text, checkout, port)).wait_for("Ctrl-C stops it")
            elif kind == "json":
                (checkout / "my.json").write_text(text)
            else:
                assert kind == "console"
                reader.follow(text, port)

    assert "idempotent-replayed: true" in reader.printed
    assert comparable(reader.printed) == comparable(reader.shown)


def test_the_readme_looks_up_a_lost_key_and_frees_it(checkout):
    reader, port = SecondTerminal(checkout), free_ports(3)
    with make_run("make run", checkout, port) as screen:
        screen.wait_for("Ctrl-C stops it")
        reader.definitions = re.search(r"export ONCEWARD_TOKEN=\w+\n", screen.text())[0]
        for kind, text in fenced_blocks("../README.md"):
            if kind == "console":
                reader.follow(text, port)

    assert "key release" in reader.printed
    assert comparable(reader.printed) == comparable(reader.shown)
