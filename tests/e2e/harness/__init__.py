"""Real Envoy, a scriptable upstream and clients, for the tests and the benchmarks."""

from .bootstrap import Bootstrap, Setup, http_filter
from .calls import Call
from .client import Client, Request, flood, start_all
from .envoy import ConfigRefusedError, Envoy
from .message import Headers, Response
from .paths import MODULE, ROOT, envoy_binary
from .script import Feed, Gate, Reply, Run
from .upstream import Upstream
from .waiting import becomes, eventually

__all__ = [
    "MODULE",
    "ROOT",
    "Bootstrap",
    "Call",
    "Client",
    "ConfigRefusedError",
    "Envoy",
    "Feed",
    "Gate",
    "Headers",
    "Reply",
    "Request",
    "Response",
    "Run",
    "Setup",
    "Upstream",
    "becomes",
    "envoy_binary",
    "eventually",
    "flood",
    "http_filter",
    "start_all",
]
