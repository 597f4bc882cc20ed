"""Ordinary requests, requests sent piece by piece, and floods."""

import json
import resource
import socket
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .calls import Call, Http1Call, Http2Call
from .message import HeaderInput, Headers, Response
from .waiting import PATIENCE

# A flood needs a descriptor for each request, here and in the Envoy that inherits this limit.
_, _hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (min(_hard_limit, 65536), _hard_limit))


@dataclass(frozen=True)
class Request:
    method: str
    path: str = "/"
    _: KW_ONLY
    headers: HeaderInput = ()
    # Shorthands for the Idempotency-Key and Authorization headers.
    key: str | None = None
    bearer: str | None = None
    body: bytes | None = None
    json: Any = None
    # No Content-Length. HTTP/1.1 can carry trailers only so.
    chunked: bool = False
    trailers: HeaderInput = ()
    http2: bool = False
    # The loopback address to connect from.
    source: str = "127.0.0.1"

    @property
    def content(self) -> bytes:
        return self.body or b"" if self.json is None else json.dumps(self.json).encode()

    @property
    def headers_only(self) -> bool:
        return not (self.content or self.chunked or self.trailers)

    def head(self) -> Headers:
        headers = Headers(self.headers)
        headers.setdefault("host", "api.test")
        if self.key is not None:
            headers.setdefault("idempotency-key", self.key)
        if self.bearer is not None:
            headers.setdefault("authorization", f"Bearer {self.bearer}")
        if self.json is not None:
            headers.setdefault("content-type", "application/json")
        if not self.chunked and (self.content or self.method in ("POST", "PUT", "PATCH")):
            headers.setdefault("content-length", str(len(self.content)))
        return headers


class Client:
    """Each request has a new connection, so requests spread over Envoy's workers.

    Keyword arguments are the fields of `Request`.
    """

    def __init__(self, port: int, host: str = "127.0.0.1") -> None:
        self.port, self.host = port, host

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"

    def request(self, method: str, path: str = "/", **fields: Any) -> Response:
        return self.start(method, path, **fields).response()

    def get(self, path: str = "/", **fields: Any) -> Response:
        return self.request("GET", path, **fields)

    def post(self, path: str = "/", **fields: Any) -> Response:
        return self.request("POST", path, **fields)

    def statuses(self, times: int, method: str = "GET", path: str = "/", **fields: Any) -> list[int]:
        """The statuses of one request repeated."""
        return [self.request(method, path, **fields).status for _ in range(times)]

    def start(self, method: str, path: str = "/", **fields: Any) -> Call:
        """Sends a whole request and leaves its response unread."""
        request = Request(method, path, **fields)
        return _send(self.connect(request), request)

    def send_headers(self, method: str, path: str = "/", **fields: Any) -> Call:
        """Sends the headers alone: `body` only sets Content-Length, and the caller sends it."""
        request = Request(method, path, **fields)
        call = self.connect(request)
        call.send_head(method, path, request.head(), last=False)
        return call

    def flood(self, requests: Sequence[Request]) -> list[Response]:
        return flood([self], requests)

    def connect(self, request: Request) -> Call:
        source = None if request.source == "127.0.0.1" else (request.source, 0)
        connection = socket.create_connection((self.host, self.port), PATIENCE, source)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return Http2Call(connection) if request.http2 else Http1Call(connection)


def _send(call: Call, request: Request) -> Call:
    call.send_head(request.method, request.path, request.head(), last=request.headers_only)
    if not request.headers_only:
        call.finish(request.content, request.trailers)
    return call


def start_all(clients: Sequence[Client], requests: Sequence[Request]) -> list[Call]:
    """Opens every connection, taking the clients in turn, and only then sends the requests."""
    calls = [clients[n % len(clients)].connect(request) for n, request in enumerate(requests)]
    return [_send(call, request) for call, request in zip(calls, requests, strict=True)]


def flood(clients: Sequence[Client], requests: Sequence[Request]) -> list[Response]:
    """The responses to requests that were all sent before any was read."""
    return [call.response() for call in start_all(clients, requests)]
