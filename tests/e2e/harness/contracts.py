"""Steps that the tests of the published contracts share."""

import time
from collections.abc import Callable, Mapping, Sequence

from .bootstrap import Json
from .client import Request
from .configs import example_config
from .envoy import Envoy
from .message import Response
from .waiting import becomes


def scaled(
    name: str, divide: Mapping[str, int] | None = None, windows: Mapping[str, str] | None = None
) -> Json:
    """An example in which the named limits have a fraction of their quotas, or a shorter window."""
    config = example_config(name)
    places = [config, *config.get("routes", [])]
    limits = {it["name"]: it for place in places for it in place.get("limits", []) if isinstance(it, dict)}
    for limit, divisor in (divide or {}).items():
        for part in (limits[limit], *limits[limit].get("overrides", [])):
            part |= {field: max(1, part[field] // divisor) for field in ("quota", "burst") if field in part}
    for limit, window in (windows or {}).items():
        limits[limit]["window"] = window
    return config


def _metric(api: Envoy, name: str, **labels: str) -> int:
    assert isinstance(api.config, Mapping)
    return api.metric(name, config=api.config["namespace"], **labels)


def refusals(api: Envoy) -> int:
    """How many requests the limits have refused in this test."""
    return _metric(api, "onceward_route_requests_total", outcome="rate-limited")


def call_until_refused(api: Envoy, call: Callable[[], object]) -> int:
    """Repeats a client's call until one has met a 429 on its way, and returns how many were made."""
    for count in range(1, 20):
        call()
        if refusals(api):
            return count
    raise AssertionError("no call met a 429")


def assert_settled(api: Envoy, **units: int) -> None:
    """The final charges of these limits add up to this. On Redis they follow the response's last byte."""
    metric = "onceward_limit_settled_units_total"
    becomes(lambda: {limit: _metric(api, metric, limit=limit) for limit in units}, units)


def assert_rate(api: Envoy, requests: Sequence[Request], per_second: int) -> Response:
    """A flood gets this quota in each second that it lasts. Returns its first refusal."""
    start = time.monotonic()
    responses = api.flood(requests)
    seconds = int(time.monotonic() - start) + 1
    refused = [response for response in responses if response.status == 429]
    assert per_second <= len(responses) - len(refused) <= per_second * seconds
    return refused[0]


def end_of_period(seconds: int, margin: float = 15) -> int:
    """When a fixed window next resets, in Unix time. It first waits out a reset that is within the margin."""
    if (left := -time.time() % seconds) < margin:
        time.sleep(left + 0.01)
    return (int(time.time()) // seconds + 1) * seconds
