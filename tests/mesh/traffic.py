"""Keyed requests that go on while a test changes the proxies."""

import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import Client, Reply, Upstream, eventually
from harness.scenarios import settled

_PATH = "/payments"
_CLIENTS = 4
_MOST_PAYMENTS_EACH = 1000


@contextmanager
def payments(api: Client, upstream: Upstream) -> Iterator[None]:
    """Clients pay until the block ends, and half of them hang up and retry.

    No request may fail. In the end each key must have run once, and must replay that run's answer.
    """
    upstream.script(Reply(delay=0.4), path=_PATH)
    stopping, paid = threading.Event(), list[str]()

    def runs() -> Counter[str]:
        return Counter(run.headers["idempotency-key"] for run in upstream.runs(_PATH))

    def pay(key: str, hangs_up: bool) -> None:
        if hangs_up:
            with api.start("POST", _PATH, key=key):
                eventually(lambda: runs()[key], "the payment to reach the service")
        response = settled(api, path=_PATH, key=key)
        assert (response.status, response.replayed) == (200, hangs_up), response
        paid.append(key)

    def keep_paying(number: int) -> None:
        for _ in range(_MOST_PAYMENTS_EACH):
            if not stopping.is_set():
                pay(uuid.uuid4().hex, hangs_up=number % 2 == 0)

    def pay_some_more() -> None:
        goal = len(paid) + 2 * _CLIENTS
        eventually(lambda: len(paid) >= goal or any(client.done() for client in clients), "more payments")

    with ThreadPoolExecutor(_CLIENTS) as threads:
        clients = [threads.submit(keep_paying, number) for number in range(_CLIENTS)]
        try:
            pay_some_more()
            yield
            pay_some_more()
        finally:
            stopping.set()
    for client in clients:
        client.result()

    answers = {run.headers["idempotency-key"]: run.answer for run in upstream.runs(_PATH)}
    assert {key: api.post(_PATH, key=key).body for key in paid} == answers
    assert runs() == Counter(paid)
    print(f"{len(paid)} payments")
