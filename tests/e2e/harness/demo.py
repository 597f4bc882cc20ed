"""Runs a command that serves the demo, as a user would in a terminal."""

import os
import random
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .waiting import eventually


def free_ports(count: int) -> int:
    """The first of `count` adjacent free ports, below those that the kernel hands out by itself."""
    for first in random.sample(range(20000, 30000), 50):
        with suppress(OSError), ExitStack() as probes:
            for port in range(first, first + count):
                probes.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise TimeoutError("found no free ports")


@dataclass
class Terminal:
    process: subprocess.Popen[bytes]
    _screen: Path
    _cwd: Path | None

    def text(self) -> str:
        return self._screen.read_text(errors="replace")

    def wait_for(self, text: str, timeout: float = 90) -> None:
        eventually(lambda: self.process.poll() is not None or text in self.text(), repr(text), timeout)
        assert text in self.text(), self.text()

    def press_ctrl_c(self) -> None:
        os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(30)

    def follow_tour(self) -> list[tuple[int, bool]]:
        """Pastes the printed commands into a shell: each answer's status, and whether it was a replay."""
        tour = self.text().partition("another terminal:")[2].partition("Ctrl-C")[0]
        printed = subprocess.check_output(["bash", "-c", tour], text=True, cwd=self._cwd)
        # What the door says of the first key and of the budget.
        assert re.search(r"^state +done$.*^remaining +0$", printed, re.M | re.S), printed
        answers = re.split(r"^HTTP/1.1 ", printed, flags=re.M)[1:]
        return [(int(answer[:3]), "idempotent-replayed: true" in answer) for answer in answers]


@contextmanager
def terminal(command: Sequence[object], cwd: Path | None = None) -> Iterator[Terminal]:
    with tempfile.NamedTemporaryFile() as screen:
        arguments = [str(part) for part in command]
        process = subprocess.Popen(arguments, cwd=cwd, stdout=screen, stderr=screen, start_new_session=True)
        try:
            yield Terminal(process, Path(screen.name), cwd)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


# A first run and its replay; a reused key; a 409 and then the answer that the client hung up on; the limit.
TOUR = [(200, False), (200, True), (422, False), (409, False), (200, True), *[(200, False)] * 3, (429, False)]
