"""One request on a connection of its own, sent piece by piece. Nothing is validated on the way out."""

import contextlib
import http.client
import socket
from abc import ABC, abstractmethod
from typing import Self

import h2.config
import h2.connection
import h2.events
import h2.settings

from .message import HeaderInput, Headers, Response


class Call(ABC):
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        self._socket.close()

    def _write(self, data: bytes) -> None:
        # Envoy may answer and close before the request is out; the answer can still be read.
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(data)

    @abstractmethod
    def send_head(self, method: str, path: str, headers: Headers, *, last: bool) -> None: ...

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Sends part of the body."""

    @abstractmethod
    def finish(self, data: bytes = b"", trailers: HeaderInput = ()) -> None:
        """Sends the rest of the request."""

    @abstractmethod
    def wait_for_head(self) -> None:
        """Returns once the response has begun."""

    @abstractmethod
    def status(self) -> int:
        """The response's status. Its body stays unread."""

    @abstractmethod
    def read(self, size: int) -> bytes:
        """The next `size` bytes of the response's body, once they have all come."""

    @abstractmethod
    def response(self) -> Response:
        """Reads the rest of the response and closes the connection."""


class Http1Call(Call):
    _method = "GET"
    _chunked = False
    _raw: http.client.HTTPResponse | None = None

    def hang_up(self) -> None:
        # A socket stays open while a file reads from it.
        if self._raw:
            self._raw.close()
        super().hang_up()

    def send_head(self, method: str, path: str, headers: Headers, *, last: bool) -> None:
        self._method = method
        self._chunked = not last and "content-length" not in headers
        if self._chunked:
            headers.setdefault("transfer-encoding", "chunked")
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.lines)]
        self._write("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def send(self, data: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked and data else data)

    def finish(self, data: bytes = b"", trailers: HeaderInput = ()) -> None:
        self.send(data)
        if self._chunked:
            lines = b"".join(b"%b: %b\r\n" % line for line in Headers(trailers).encoded())
            self._write(b"0\r\n%b\r\n" % lines)

    def wait_for_head(self) -> None:
        self._socket.recv(1, socket.MSG_PEEK)

    def _begun(self) -> http.client.HTTPResponse:
        if not self._raw:
            self._raw = http.client.HTTPResponse(self._socket, method=self._method)
            self._raw.begin()
        return self._raw

    def status(self) -> int:
        return self._begun().status

    def read(self, size: int) -> bytes:
        return self._begun().read(size)

    def response(self) -> Response:
        with self:
            raw = self._begun()
            headers = Headers(raw.getheaders())
            try:
                return Response(raw.status, headers, raw.read())
            except http.client.IncompleteRead as broken:
                return Response(raw.status, headers, broken.partial, complete=False)


class Http2Call(Call):
    _STREAM = 1

    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        lenient = h2.config.H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)
        self._h2 = h2.connection.H2Connection(lenient)
        self._h2.initiate_connection()
        self._response = Response(0, Headers(), b"", complete=False)
        self._body = bytearray()
        self._over = False

    def set_window(self, size: int) -> None:
        """How much of a response's body the proxy may send."""
        self._h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: size})
        self._flush()

    def _flush(self) -> None:
        self._write(self._h2.data_to_send())

    def _receive(self) -> None:
        data = self._socket.recv(256 * 1024)
        self._over = not data
        for event in self._h2.receive_data(data):
            match event:
                case h2.events.ResponseReceived():
                    headers = Headers(event.headers)
                    self._response.status = int(headers[":status"])
                    self._response.headers = Headers(headers.without(":status"))
                case h2.events.DataReceived():
                    self._body += event.data
                    self._h2.acknowledge_received_data(event.flow_controlled_length, self._STREAM)
                case h2.events.TrailersReceived():
                    self._response.trailers = Headers(event.headers)
                case h2.events.StreamEnded():
                    self._response.complete = self._over = True
                case h2.events.StreamReset():
                    self._over = True
        self._flush()

    def send_head(self, method: str, path: str, headers: Headers, *, last: bool) -> None:
        pseudo = {":method": method, ":scheme": "http", ":authority": headers["host"], ":path": path}
        lines = Headers([*pseudo.items(), *headers.without("host")])
        self._h2.send_headers(self._STREAM, lines.encoded(), end_stream=last)
        self._flush()

    def _send_frames(self, data: bytes, *, last: bool) -> None:
        sent = 0
        while not self._over:
            room = min(self._h2.local_flow_control_window(self._STREAM), self._h2.max_outbound_frame_size)
            if data and not room:
                self._receive()
                continue
            frame = data[sent : sent + room]
            sent += len(frame)
            self._h2.send_data(self._STREAM, frame, end_stream=last and sent == len(data))
            self._flush()
            if sent == len(data):
                return

    def send(self, data: bytes) -> None:
        if data:
            self._send_frames(data, last=False)

    def finish(self, data: bytes = b"", trailers: HeaderInput = ()) -> None:
        lines = Headers(trailers).encoded()
        if not lines:
            self._send_frames(data, last=True)
            return
        self.send(data)
        if not self._over:
            self._h2.send_headers(self._STREAM, lines, end_stream=True)
            self._flush()

    def wait_for_head(self) -> None:
        while not (self._response.status or self._over):
            self._receive()

    def status(self) -> int:
        self.wait_for_head()
        return self._response.status

    def read(self, size: int) -> bytes:
        while len(self._body) < size and not self._over:
            self._receive()
        data, self._body = self._body[:size], self._body[size:]
        return bytes(data)

    def response(self) -> Response:
        with self:
            while not self._over:
                self._receive()
        if not self._response.status:
            raise ConnectionResetError("the stream ended with no response")
        self._response.body = bytes(self._body)
        return self._response
