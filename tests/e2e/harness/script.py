"""What a test tells the upstream to do, and what the upstream saw."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

from .message import HeaderInput, Headers


class Gate:
    """Holds the upstream's handlers until the test opens it."""

    def __init__(self) -> None:
        self._opened: Future[None] = Future()

    def open(self) -> None:
        self._opened.set_result(None)

    async def passed(self) -> None:
        await asyncio.shield(asyncio.wrap_future(self._opened))


class Feed:
    """A body that the test hands to one handler, chunk by chunk."""

    def __init__(self) -> None:
        self._chunks: deque[Future[bytes]] = deque([Future()])

    def send(self, chunk: bytes) -> None:
        awaited = self._chunks[-1]
        self._chunks.append(Future())
        awaited.set_result(chunk)

    def end(self) -> None:
        self.send(b"")

    async def chunks(self) -> AsyncIterator[bytes]:
        while chunk := await asyncio.shield(asyncio.wrap_future(self._chunks[0])):
            self._chunks.popleft()
            yield chunk


@dataclass(frozen=True, kw_only=True)
class Reply:
    """One run of a handler. It goes on to its end even if the proxy hangs up."""

    status: int = 200
    headers: HeaderInput = ()
    content_type: str | None = "application/json"
    # The body is these bytes, the request's body, `size` random bytes, or by default a new JSON id.
    body: bytes | None = None
    echo: bool = False
    size: int | None = None
    # Or the body is what the test feeds, with no Content-Length. A "halfway" reset follows its end.
    feed: Feed | None = None
    # No Content-Length.
    chunked: bool = False
    trailers: HeaderInput = ()
    # False: act and answer on the request's headers alone.
    reads_body: bool = True
    # Holds the answer before its headers, or halfway through its body.
    gate: Gate | None = None
    halfway_gate: Gate | None = None
    # Seconds of work before the answer.
    delay: float = 0
    # "refused" is HTTP/2's REFUSED_STREAM.
    reset: Literal["before_headers", "halfway", "refused"] | None = None


@dataclass
class Run:
    """A request, recorded as soon as its headers reach the upstream."""

    method: str
    target: str
    headers: Headers
    body: bytearray = field(default_factory=bytearray)
    trailers: Headers = field(default_factory=Headers)
    # When the headers arrived, by `time.time`.
    arrived: float = field(default_factory=time.time)
    # The whole request arrived.
    complete: bool = False
    # The proxy closed the connection or reset the stream.
    closed: bool = False
    # The body that the handler made, once it has finished its work.
    answer: bytes | None = None

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]
