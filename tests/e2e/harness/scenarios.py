"""Steps that many tests share. Keyword arguments are the fields of a POST `Request`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .calls import Call
from .client import Client
from .envoy import Envoy
from .message import Response
from .script import Gate, Reply
from .upstream import Upstream
from .waiting import eventually

_PLAIN = Reply()


@contextmanager
def in_progress(api: Client, upstream: Upstream, reply: Reply = _PLAIN, **fields: Any) -> Iterator[Call]:
    """A request whose handler runs until the block ends and then gives `reply`. Later runs are plain."""
    number, gate = upstream.count() + 1, Gate()
    upstream.script(replace(reply, gate=gate), _PLAIN)
    call = api.start("POST", **fields)
    eventually(lambda: upstream.wait_for_run(number).complete, "the whole request at the upstream")
    try:
        yield call
    finally:
        gate.open()


def lose(api: Client, upstream: Upstream, path: str = "/", **fields: Any) -> None:
    """Makes a request whose outcome is unknown. Later runs are plain."""
    upstream.script(Reply(status=504), _PLAIN)
    assert api.post(path, **fields).status == 504


def hang_up(api: Envoy, call: Call) -> None:
    """Closes a request's connection and returns once Envoy has noticed."""

    def noticed() -> int:
        return api.log().count("downstream_remote_disconnect")

    before = noticed()
    call.hang_up()
    eventually(lambda: noticed() > before, "Envoy to notice the hang-up")


def wait_for_open_requests(api: Envoy, count: int) -> None:
    """Returns once Envoy has exactly this many unanswered requests."""
    gauge = "http.main.downstream_rq_active"
    eventually(lambda: api.stats(gauge)[gauge] == count, f"{count} open requests")


def settled(api: Client, **fields: Any) -> Response:
    """The first retry that does not find the operation in progress."""
    return eventually(lambda: retry if (retry := api.post(**fields)).status != 409 else None, "an outcome")


def retry_after_a_hang_up(api: Envoy, upstream: Upstream, **fields: Any) -> Response:
    """What a client gets in the end if it hangs up while its handler runs."""
    with in_progress(api, upstream, **fields) as call:
        hang_up(api, call)
    return settled(api, **fields)


def stat(api: Envoy, name: str) -> int:
    """One of Envoy's own counters or gauges."""
    return api.stats(f"^{name}$").get(name, 0)


def relayed_calls(api: Envoy) -> int:
    """How many calls have gone through the exit since Envoy started."""
    return stat(api, "http.onceward_exit.downstream_rq_total")


@contextmanager
def rewired(api: Envoy, **options: Any) -> Iterator[None]:
    """Changes `Setup` fields of the listener until the block ends, which is cheaper than another process."""
    before = {name: getattr(api.setup, name) for name in options}
    api.reload(api.config, **options)
    try:
        yield
    finally:
        api.reload(api.config, **before)


def multipart(boundary: str, **parts: bytes) -> dict[str, Any]:
    """The fields of a request that uploads `parts` as a form."""
    head = '--{}\r\nContent-Disposition: form-data; name="{}"\r\n\r\n'
    body = b"".join(head.format(boundary, name).encode() + part + b"\r\n" for name, part in parts.items())
    return {
        "headers": {"content-type": f"multipart/form-data; boundary={boundary}"},
        "body": body + f"--{boundary}--\r\n".encode(),
    }
