"""Envoys that tests take turns on. A start compiles the module, and costs as much as fifty reloads."""

import json
import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from .bootstrap import Bootstrap, Config, Setup
from .envoy import Envoy

# Each config leaves its stats behind, so reloads get slower. After this many, a new process is cheaper.
_WORN_OUT = 100
_MOST_KEPT = 8
_OPEN_REQUESTS = r"^(http\.(main|onceward_exit)\.downstream|cluster\.(app|detach)\.upstream)_rq_active$"


@dataclass(eq=False)
class _Member:
    envoy: Envoy
    # All that a new filter chain cannot change.
    foundation: str
    # The options that the current file last asked it for.
    options: str | None


class Pool:
    """Within a file, the same options get the same Envoy for as long as no other options have taken it."""

    def __init__(self) -> None:
        # The servers that outlast a file. An Envoy that knows any other ends with its file.
        self.lasting_ports = {0}
        self._members: list[_Member] = []
        self._lent: list[_Member] = []

    def lend(self, config: Config, upstream_port: int, options: Mapping[str, Any]) -> Envoy:
        key = repr(sorted(options.items()))
        if member := next((it for it in self._members if it.options == key), None):
            member.envoy.reload(config)
        else:
            member = self._take_over_or_start(config, upstream_port, options)
            member.options = key
        if member not in self._lent:
            self._lent.append(member)
        return member.envoy

    def end_test(self) -> None:
        lent, self._lent = self._lent, []
        self._members = [*lent, *(member for member in self._members if member not in lent)]
        with ExitStack() as stack:
            for member in self._members:
                stack.callback(member.envoy.forget_log)
                stack.callback(member.envoy.check_health)

    def end_file(self) -> None:
        lasting = [member for member in self._members if self._may_last(member)]
        for member in lasting:
            member.options = None
        self._keep_only(lasting[:_MOST_KEPT])

    def close(self) -> None:
        self._keep_only([])

    def _take_over_or_start(self, config: Config, upstream_port: int, options: Mapping[str, Any]) -> _Member:
        setup = Setup(**options)
        foundation = _foundation(Bootstrap(config, upstream_port, setup), setup)
        for member in self._members:
            if member.foundation == foundation and member not in self._lent and _is_reusable(member.envoy):
                member.envoy.admin("/reset_counters", "POST")
                member.envoy.reload(config, **vars(setup))
                return member
        self._members.append(member := _Member(Envoy(config, upstream_port, **options), foundation, None))
        return member

    def _may_last(self, member: _Member) -> bool:
        ports = {int(port) for port in re.findall(r'"port_value": (\d+)', member.foundation)}
        return ports <= self.lasting_ports and _is_reusable(member.envoy)

    def _keep_only(self, kept: list[_Member]) -> None:
        members, self._members = self._members, kept
        with ExitStack() as stack:
            for member in members:
                if member not in kept:
                    stack.push(member.envoy)


def _foundation(bootstrap: Bootstrap, setup: Setup) -> str:
    for listener in bootstrap.configured:
        del listener["filter_chains"]
    process = (setup.workers, setup.drain_seconds, setup.launcher, setup.environment)
    vms = (setup.module, setup.latch, setup.relay)
    return json.dumps([bootstrap.document, process, vms], default=str)


def _is_reusable(envoy: Envoy) -> bool:
    """A request that an earlier test left open could reach the next one's upstream."""
    if not envoy.is_running or envoy.reloads >= _WORN_OUT:
        return False
    return not any(envoy.stats(_OPEN_REQUESTS).values())
