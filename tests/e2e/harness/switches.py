"""A route for each field that must be safe to turn on or off between a request and its retry."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .client import Client
from .message import Response
from .script import Gate, Reply
from .upstream import Upstream
from .waiting import eventually

Fields = dict[str, Any]

_DETACH = {"when": {"version": "1"}, "unless": {"version": "2"}, "remove_response_headers": ["x-inner"]}
_FOR_KEYS: dict[str, Fields] = {
    "detach": {"detach": True},
    "detach-fields": {"detach": _DETACH},
    "detach-fields-named": {"detach": _DETACH | {"envoy_cluster": "detach"}},
    "parsed": {"compare": {"parsed": True}},
    "ignore": {"compare": {"ignore": ["/sent_at"]}},
    "headers": {"compare": {"headers": ["x-version"]}},
    "replay-cookies": {"replay_cookies": ["sid"]},
    "upstream-decides": {"upstream_decides": True},
}
_FOR_KEYS["all"] = {
    **{name: value for fields in _FOR_KEYS.values() for name, value in fields.items()},
    "detach": _DETACH,
    "compare": {"ignore": ["/sent_at"], "headers": ["x-version"]},
}
_FOR_IDS: dict[str, Fields] = {
    "id-detach": {"detach": True},
    "id-detach-named": {"detach": {"envoy_cluster": "detach"}},
    "id-methods": {"methods": ["POST"]},
    "id-on-missing": {"on_missing": "reject"},
    "id-on-unreadable": {"on_unreadable": "run"},
}
ROUTES = (*_FOR_KEYS, *_FOR_IDS)
_CREATED = Reply(status=201, headers={"location": "/made/7", "set-cookie": "sid=1", "onceward-key": "keep"})


def config(is_on: bool, on_store_failure: str) -> Fields:
    """With every field off, it is a config that the release 58306ef reads."""
    keys = {"scope": [], "on_store_failure": on_store_failure}
    ids = {"by": ["id"], "wait": "0s", "on_store_failure": on_store_failure}
    routes = [
        {"match": f"POST /{name}", section: base | (fields if is_on else {})}
        for section, base, switches in (("idempotency", keys, _FOR_KEYS), ("dedupe", ids, _FOR_IDS))
        for name, fields in switches.items()
    ]
    return {"attributes": {"id": {"body": "/id"}, "version": {"header": "x-version"}}, "routes": routes}


def _request(route: str, state: str) -> Fields:
    body = {"sent_at": 1, "id": state}
    return {
        "path": f"/{route}?b=1&a=2",
        "key": f"{route} {state}",
        "json": body,
        "headers": {"x-version": "1"},
    }


def send(api: Client, state: str) -> dict[str, Response]:
    """Each route's response to the request that is named `state`."""
    return {route: api.post(**_request(route, state)) for route in ROUTES}


def problems(responses: Mapping[str, Response]) -> dict[str, tuple[int, str | None]]:
    return {route: response.problem for route, response in responses.items()}


@contextmanager
def first_requests(api: Client, upstream: Upstream) -> Iterator[dict[str, dict[str, Response]]]:
    """On each route, a request that is "done", one that is "unknown", and one "running" until the block ends.

    It gives the responses by state and route, which include those of "running" once the block has ended.
    """
    upstream.script(Reply(status=504))
    send(api, "unknown")
    upstream.script(_CREATED)
    responses = {"done": send(api, "done")}
    upstream.script(replace(_CREATED, gate=(gate := Gate())))
    calls = {route: api.start("POST", **_request(route, "running")) for route in ROUTES}
    eventually(lambda: sum(run.complete for run in upstream.runs()) == 3 * len(ROUTES), "every run")
    # A second run should fail the test at once, and not wait at the gate.
    upstream.script(Reply())
    try:
        yield responses
    finally:
        gate.open()
    responses["running"] = {route: call.response() for route, call in calls.items()}
    assert {first.status for state in responses.values() for first in state.values()} == {201}


def assert_unfinished(api: Client) -> None:
    """Call it inside `first_requests`."""
    assert problems(send(api, "running")) == dict.fromkeys(ROUTES, (409, "idempotency-in-progress"))
    assert problems(send(api, "unknown")) == dict.fromkeys(ROUTES, (410, "idempotency-outcome-unknown"))


def assert_replayed(api: Client, firsts: Mapping[str, Mapping[str, Response]]) -> None:
    for state, by_route in firsts.items():
        for route, retry in send(api, state).items():
            expected = (201 if route in _FOR_KEYS else 200, "/made/7", by_route[route].body)
            assert (retry.status, retry.headers.get("location"), retry.body) == expected, (route, state)
