"""Bounded polling, in place of sleeps."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

# Seconds that any single step may take. Generous, so that tests hold on a loaded machine.
PATIENCE = 30.0


def eventually(
    probe: Callable[[], T | None], what: str = "a condition", timeout: float = PATIENCE, pause: float = 0.02
) -> T:
    """The first truthy value of `probe`."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
    return value


def becomes(probe: Callable[[], T], expected: T) -> None:
    """Returns once `probe` gives this value. A failure shows the last one that it gave."""
    with suppress(TimeoutError):
        eventually(lambda: probe() == expected)
        return
    raise AssertionError(f"expected {expected!r}, but it stayed {probe()!r}")
