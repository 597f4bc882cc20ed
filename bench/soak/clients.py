"""The clients of a soak. Each runs in a thread until `over` is set."""

import http.client
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from harness import Envoy
from harness.operations import Ending, Operation

from .rules import TTL


@dataclass(frozen=True)
class Success:
    """A 200 that ran the handler, at some moment between these two."""

    sent: float
    received: float


def until(over: Event) -> Iterator[int]:
    return itertools.takewhile(lambda _: not over.is_set(), itertools.count())


def operate(api: Envoy, over: Event, seed: int, paths: Sequence[str]) -> list[Ending]:
    """Keyed operations, some hung up on, raced or repeated, each settled well within the key's life."""
    dice = random.Random(seed)
    endings: list[Ending] = []
    with ThreadPoolExecutor(2) as racers:
        for n in until(over):
            hang_up_after = dice.uniform(0, 0.03) if dice.random() < 0.2 else None
            operation = Operation(f"{seed}-{n}", dice.choice(paths), hang_up_after)
            for at_once in dice.choice([[1], [1, 1], [2]]):
                tries = [racers.submit(operation.carry_out, [api], TTL / 2) for _ in range(at_once)]
                endings += (each.result() for each in tries)
    return endings


def insist(api: Envoy, over: Event, path: str, key: str | None = None) -> list[Success]:
    """Repeats one request far more often than it may run."""
    successes = []
    for _ in until(over):
        sent = time.time()
        # A reload closes the old listener's connections.
        with suppress(ConnectionError, http.client.HTTPException):
            response = api.post(path, key=key, headers={"x-api-key": "vip"})
            assert response.status in (200, 409, 429), response
            if response.status == 200 and not response.replayed:
                successes.append(Success(sent, time.time()))
        time.sleep(0.04)
    return successes
