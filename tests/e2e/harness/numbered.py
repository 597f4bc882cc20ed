"""Very many requests that differ by a number, sent by wrk, and an upstream that keeps up."""

import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping

from .bootstrap import Bootstrap
from .client import Client
from .envoy import Envoy

# wrk runs for a time, not for a count, so idle connections send a filler until the last answer is in.
FILLER_ROUTE = {"match": {"path": "/filler"}, "direct_response": {"status": 418}}

_SCRIPT = """
local template, total, filler
local sent, answered, statuses = -1, 0, {}

function init(args)
  template, total = args[1], tonumber(args[2])
  filler = wrk.format("OPTIONS", "/filler", { origin = "null", ["access-control-request-method"] = "GET" })
end

-- wrk discards the first request, so that one is a filler too.
function request()
  sent = sent + 1
  if sent == 0 or sent > total then return filler end
  return (template:gsub("{n}", sent))
end

function response(status)
  if status == 418 then return end
  statuses[status] = (statuses[status] or 0) + 1
  answered = answered + 1
  if answered < total then return end
  for code, times in pairs(statuses) do print("status", code, times) end
  os.exit(0)
end
"""


def send_numbered(client: Client, count: int, method: str, path: str, header: str) -> Counter[int]:
    """Sends `count` requests with 1, 2, ... for `{n}` in `header`, and tallies the statuses.

    The Envoy needs `FILLER_ROUTE`. The filler is a CORS preflight, which no limit counts.
    """
    template = f"{method} {path} HTTP/1.1\r\nhost: api.test\r\ncontent-length: 0\r\n{header}\r\n\r\n"
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT)
        script.flush()
        options = ["--threads=1", "--connections=16", "--duration=15m", "--timeout=30s"]
        command = ["wrk", *options, f"--script={script.name}", client.url, "--", template, str(count)]
        output = subprocess.check_output(command, text=True)
    rows = [line.split() for line in output.splitlines() if line.startswith("status")]
    statuses = Counter({int(status): int(times) for _, status, times in rows})
    assert statuses.total() == count, output
    return statuses


def allow_large_answers(bootstrap: Bootstrap) -> None:
    bootstrap.connection_manager["route_config"]["max_direct_response_body_size_bytes"] = 1 << 20


def fast_service(sizes: Mapping[str, int]) -> Envoy:
    """An upstream that answers each path with a body of its size."""
    routes = [
        {"match": {"path": path}, "direct_response": {"status": 200, "body": {"inline_string": "x" * size}}}
        for path, size in sizes.items()
    ]
    return Envoy(None, workers=1, routes=routes, edit=allow_large_answers, access_log=False)
