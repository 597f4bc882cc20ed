"""The service behind Envoy: it counts runs and answers as the test scripted."""

import asyncio
import json
import os
import socket
import ssl
import threading
import uuid
from collections.abc import Coroutine
from typing import Any, Self

from .client import Client
from .message import Headers
from .script import Reply, Run
from .serving import Stream, serve
from .waiting import eventually


class Upstream:
    """An HTTP/1.1 and HTTP/2 server on loopback. Use it as a context manager."""

    def __init__(self, port: int = 0) -> None:
        self._socket = socket.create_server(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]
        # Every request, OPTIONS too, in order of arrival.
        self.requests: list[Run] = []
        # The most handlers that have run at one time.
        self.most_in_flight = 0
        self._in_flight: set[Stream] = set()
        self._scripts: dict[str | None, list[Reply]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def script(self, *replies: Reply, path: str | None = None) -> None:
        """The next runs on `path` (default: any path) take these replies in turn; the last one repeats."""
        self._scripts[path] = list(replies)

    def also_serve(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Takes requests on another socket too, until the server ends."""
        asyncio.run_coroutine_threadsafe(self._serve_on(listener, tls), self._loop).result()

    def runs(self, path: str | None = None) -> list[Run]:
        """The requests that ran a handler. As in a real service, OPTIONS runs none."""
        return [run for run in self.requests if run.method != "OPTIONS" and path in (None, run.path)]

    def count(self, path: str | None = None) -> int:
        return len(self.runs(path))

    def wait_for_run(self, number: int = 1, path: str | None = None) -> Run:
        """The run with this number, counted from 1, once its headers have arrived."""
        eventually(lambda: self.count(path) >= number, f"run {number} at the upstream")
        return self.runs(path)[number - 1]

    def forget(self) -> None:
        """Drops all scripts and requests, also those that have been sent and are not yet recorded."""
        # A proxy may answer its client before this server's thread has read what the proxy sent it.
        # The thread reads in order of arrival, so once it has answered this, it has recorded the rest.
        Client(self.port).request("OPTIONS")
        self.requests, self._scripts = [], {}
        self.most_in_flight, self._in_flight = 0, set()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self) -> None:
        await self._serve_on(self._socket)
        await self._stopping.wait()
        for server in self._servers:
            server.close()

    async def _serve_on(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        server = await asyncio.start_server(
            lambda reader, writer: self._spawn(serve(reader, writer, self._begin)),
            sock=listener,
            ssl=tls,
            backlog=8192,
        )
        self._servers.append(server)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        # The loop holds its tasks only weakly.
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _begin(self, stream: Stream) -> None:
        reply = self._reply_to(stream.run)
        self.requests.append(stream.run)
        self._in_flight.add(stream)
        self.most_in_flight = max(self.most_in_flight, len(self._in_flight))
        self._spawn(self._handle(stream, reply))

    async def _handle(self, stream: Stream, reply: Reply) -> None:
        await _answer(stream, reply)
        self._in_flight.discard(stream)

    def _reply_to(self, run: Run) -> Reply:
        replies = self._scripts.get(run.path) or self._scripts.get(None) or [Reply()]
        if run.method == "OPTIONS":
            return Reply(status=204, reads_body=replies[0].reads_body)
        return replies.pop(0) if len(replies) > 1 else replies[0]


def _body(run: Run, reply: Reply) -> bytes:
    if reply.status in (204, 304) or reply.feed:
        return b""
    if reply.body is not None:
        return reply.body
    if reply.echo:
        return bytes(run.body)
    if reply.size is not None:
        return os.urandom(reply.size)
    return json.dumps({"id": uuid.uuid4().hex}).encode()


async def _answer(stream: Stream, reply: Reply) -> None:
    if reply.reads_body:
        await stream.request_ended.wait()
        if not stream.run.complete:
            return
    if reply.gate:
        await reply.gate.passed()
    await asyncio.sleep(reply.delay)
    body = stream.run.answer = _body(stream.run, reply)
    if reply.reset in ("before_headers", "refused"):
        stream.reset(refused=reply.reset == "refused")
        return

    headers, trailers = Headers(reply.headers), Headers(reply.trailers)
    if reply.content_type is not None:
        headers.setdefault("content-type", reply.content_type)
    streamed = reply.chunked or reply.feed or trailers.lines
    if not (streamed or reply.status in (101, 204, 304)):
        headers.setdefault("content-length", str(len(body)))
    headers_only = stream.run.method == "HEAD" or not (body or streamed)
    stream.send_head(reply.status, headers, last=headers_only)
    if headers_only:
        return

    half = len(body) // 2 if reply.chunked or reply.halfway_gate or reply.reset else 0
    await stream.send_body(body[:half])
    if reply.feed:
        async for chunk in reply.feed.chunks():
            await stream.send_body(chunk)
    if reply.halfway_gate:
        await reply.halfway_gate.passed()
    if reply.reset == "halfway":
        stream.reset()
        return
    await stream.send_body(body[half:])
    stream.send_end(trailers)
