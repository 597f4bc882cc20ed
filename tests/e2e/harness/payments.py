"""A payment service and its clients, lean enough for a million operations. They share one event loop."""

import asyncio
import json
import random
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

from .operations import TRY_AGAIN, Operation

_KEY = re.compile(rb"\r\nidempotency-key: ([^\r]+)")
_LENGTH = re.compile(rb"\r\ncontent-length: (\d+)")
# In seconds.
_WORK, _TRY_TIMEOUT, _PATIENCE = 0.01, 2, 60


async def _read_body(reader: asyncio.StreamReader, head: bytes) -> bytes:
    return await reader.readexactly(int(_LENGTH.findall(head)[0]))


def receipt(key: str) -> bytes:
    """The service's answer to this key."""
    return json.dumps({"paid": key}).encode()


class Service:
    """Counts a run as soon as a request's headers arrive."""

    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                key = _KEY.findall(head)[0].decode()
                self.runs[key] += 1
                await _read_body(reader, head)
                await asyncio.sleep(_WORK)
                body = receipt(key)
                writer.write(b"HTTP/1.1 201 Created\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))


@dataclass(frozen=True)
class Result:
    # The problem's code, or "answered".
    verdict: str
    tries: int


class Payer:
    """A careful client that keeps a connection to each proxy. Each try goes to one that the key picks."""

    def __init__(self, ports: Sequence[int]) -> None:
        self._ports = ports
        self._idle: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    def close(self) -> None:
        for _, writer in self._idle.values():
            writer.close()

    async def pay(self, operation: Operation, seed: str = "") -> Result:
        """Fails if the client gets any answer but its own."""
        choices, tries = random.Random(seed + operation.key), 0
        async with asyncio.timeout(_PATIENCE):
            while True:
                timeout = _TRY_TIMEOUT if tries else operation.hang_up_after or _TRY_TIMEOUT
                response = await self._try(choices.choice(self._ports), operation, timeout)
                tries += 1
                if response and response[0] not in TRY_AGAIN:
                    break
                await asyncio.sleep(min(0.01 * 2**tries, 0.25))
        if response[0] == 410:
            return Result(json.loads(response[1])["code"], tries)
        assert response == (201, receipt(operation.key)), f"{operation} got {response}"
        return Result("answered", tries)

    async def _try(self, port: int, operation: Operation, seconds: float) -> tuple[int, bytes] | None:
        body = json.dumps({"order": operation.key})
        request = (
            f"POST {operation.path} HTTP/1.1\r\nhost: api.test\r\nidempotency-key: {operation.key}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}"
        )
        idle = self._idle.pop(port, None)
        try:
            reader, writer = idle or await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return None
        try:
            async with asyncio.timeout(seconds):
                writer.write(request.encode())
                head = await reader.readuntil(b"\r\n\r\n")
                response = int(head.split()[1]), await _read_body(reader, head)
        except (OSError, EOFError):
            writer.close()
            return None
        if b"\r\nconnection: close\r\n" in head:
            writer.close()
        else:
            self._idle[port] = reader, writer
        return response
