"""Keyed operations as a careful client sends them: retried with the same key until the verdict is final."""

import http.client
import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from .client import Client
from .message import Response
from .script import Run

TRY_AGAIN = {409, 429, 503}


@dataclass(frozen=True)
class Operation:
    key: str
    path: str
    # The first try is abandoned this many seconds after it was sent.
    hang_up_after: float | None = None

    def carry_out(self, clients: Sequence[Client], patience: float) -> "Ending":
        """Each try goes to a client picked by the key, so a run with the same keys takes the same ways."""
        choices = random.Random(self.key)
        deadline = time.monotonic() + patience
        tries = 0
        while time.monotonic() < deadline:
            response = self._try(choices.choice(clients), None if tries else self.hang_up_after)
            tries += 1
            if response and response.complete and response.status not in TRY_AGAIN:
                return Ending(self, response, tries)
            time.sleep(min(0.01 * 2**tries, 0.25))
        raise TimeoutError(f"{self} is stuck after {tries} tries; the last got {response}")

    def _try(self, client: Client, hang_up_after: float | None) -> Response | None:
        try:
            with client.start("POST", self.path, key=self.key, json={"order": self.key}) as call:
                if hang_up_after is None:
                    return call.response()
                time.sleep(hang_up_after)
        except (ConnectionError, http.client.HTTPException):
            pass
        return None


@dataclass(frozen=True)
class Ending:
    operation: Operation
    response: Response
    tries: int

    @property
    def verdict(self) -> str:
        """The problem's code, or "answered"."""
        return self.response.problem[1] or "answered"


def check_at_most_once(endings: Iterable[Ending], runs: Sequence[Run]) -> None:
    """Fails if a key ran twice, or a client was answered with anything but the answer to its own run."""
    times = Counter(run.headers["idempotency-key"] for run in runs)
    repeated = {key: count for key, count in times.items() if count > 1}
    assert not repeated, f"{len(repeated)} operations ran more than once: {list(repeated)[:10]}"
    answers = {run.headers["idempotency-key"]: run.answer for run in runs}
    for ending in endings:
        if ending.response.status != 410:
            assert ending.response.body == answers.get(ending.operation.key), f"not its own answer: {ending}"
