"""`onceward simulate` on logs that real Envoy and real nginx have written."""

import gzip
import json
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from harness import ROOT, Client, Envoy, Gate, Reply, eventually
from harness.command import COMMAND
from harness.demo import free_ports

RECORD = "%FILTER_STATE(wasm.onceward:PLAIN)%"
PATH = "%REQ(X-ENVOY-ORIGINAL-PATH?:PATH)%"
ISTIO_TEXT = (
    f'[%START_TIME%] "%REQ(:METHOD)% {PATH} %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% '
    '%RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%" '
    '%BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" '
    '"%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%UPSTREAM_HOST%" %UPSTREAM_CLUSTER_RAW% '
    "%UPSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_LOCAL_ADDRESS% %DOWNSTREAM_REMOTE_ADDRESS% "
    "%REQUESTED_SERVER_NAME% %ROUTE_NAME%"
)
OPERATORS = ("start_time", "response_code", "response_flags", "response_code_details", "duration")
SHARED_JSON = {name: f"%{name.upper()}%" for name in (*OPERATORS, "downstream_remote_address")}
SHARED_JSON["method"] = "%REQ(:METHOD)%"
ISTIO_JSON = SHARED_JSON | {
    "path": PATH,
    "upstream_service_time": "%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%",
    "x_forwarded_for": "%REQ(X-FORWARDED-FOR)%",
    "user_agent": "%REQ(USER-AGENT)%",
    "request_id": "%REQ(X-REQUEST-ID)%",
    "authority": "%REQ(:AUTHORITY)%",
}
GATEWAY_JSON = SHARED_JSON | {
    "x-envoy-origin-path": PATH,
    "x-envoy-upstream-service-time": "%RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)%",
    **{name: f"%REQ({name})%" for name in ("x-forwarded-for", "user-agent", "x-request-id", ":authority")},
}
# Each is Envoy's `log_format`. The log "rendered" keeps the base file's.
FORMATS = {
    "default": None,
    "istio": {"text_format_source": {"inline_string": f"{ISTIO_TEXT}\n"}},
    "istio-json": {"json_format": ISTIO_JSON},
    "gateway": {"json_format": GATEWAY_JSON},
    "istio-record": {"text_format_source": {"inline_string": f"{ISTIO_TEXT} {RECORD}\n"}},
    "json-record": {"json_format": ISTIO_JSON | {"onceward": RECORD}},
}


def route(match, **limit):
    name = match.rpartition("/")[2]
    return {"match": match, "limits": [{"name": name, "quota": 2, "window": "1d", "by": ["ip"], **limit}]}


CONFIG = {
    # Envoy lists a peer on loopback under the machine's own address, so the tests name their clients.
    "client_ip": {"trusted_hops": 1},
    "report": {"attributes": ["ip", "bearer", "email"]},
    "attributes": {"email": {"body": "/email", "normalize": "email"}},
    "routes": [
        route("/window"),
        route("/bucket", algorithm="token_bucket", burst=5, cost=2),
        # The anchor keeps the period's end away from the run.
        route("/period", algorithm="fixed_window", anchor=int(time.time()) - 3600),
        route("/slots", algorithm="concurrency", window=None),
        route("/failures", refund_on=["2xx"]),
        {"match": "/reset", "resets": ["failures"]},
        route("/ban", ban={"after": 2, "within": "1h", "for": "1h"}),
        route("/paced", quota=1, window="200ms", max_delay="1m"),
        route("/shadow", shadow=True),
        route("/tokens", by=["bearer"]),
        route("POST /login", by=["email"], on_missing="reject"),
        route("POST /pay") | {"idempotency": {"scope": ["bearer"], "required": True}},
    ],
}
# No default format has what these routes' verdicts depend on.
NEEDS_RECORD = ("/tokens", "/login")


@dataclass
class Recording:
    directory: Path
    # The path of each request, by its X-Request-Id.
    paths: dict[str, str]
    statuses: dict[str, int]


def simulate(config, *arguments):
    command = [COMMAND, "simulate", "-", *arguments]
    return subprocess.check_output(command, input=json.dumps(config), text=True)


def verdicts(config, log):
    return [json.loads(line) for line in simulate(config, log, "--verdicts").splitlines()]


def send_traffic(api, upstream, recording):
    def start(path, client="203.0.113.1", method="GET", **fields):
        name = f"r{len(recording.paths)}"
        recording.paths[name] = path
        headers = {"x-forwarded-for": client, "x-request-id": name, "user-agent": 'a "quoted" name'}
        return name, api.start(method, path, headers=headers, **fields)

    def finish(name, call):
        recording.statuses[name] = call.response().status

    def send(times, *request, **fields):
        for _ in range(times):
            finish(*start(*request, **fields))

    for path in ("/window", "/bucket", "/period", "/ban", "/paced", "/shadow", "/free"):
        send(5, path)
        send(1, path, "2001:db8::1")
    send(1, "/Window")

    gate = Gate()
    upstream.script(Reply(gate=gate), path="/slots")
    held = []
    for number in (1, 2):
        held.append(start("/slots"))
        upstream.wait_for_run(number, "/slots")
        # A log's times are cut to milliseconds, so each start keeps clear of other starts and ends.
        time.sleep(0.02)
    send(1, "/slots")
    time.sleep(0.02)
    gate.open()
    for request in held:
        finish(*request)
    time.sleep(0.02)
    send(1, "/slots")

    send(3, "/failures")
    upstream.script(Reply(status=401), path="/failures")
    for path, times in (("/failures", 3), ("/reset", 1), ("/failures", 3)):
        send(times, path)
    for bearer in ("ann", "bob"):
        send(3, "/tokens", bearer=bearer)
    for email in ("a@x.test", "A@x.test", "b@x.test", "a@x.test", None):
        send(1, "/login", method="POST", json={"email": email})
    for key in ("a", "a", "a", "b", "c", None):
        send(1, "/pay", method="POST", key=key, bearer="ann", body=b"5")


@pytest.fixture(scope="module")
def recording(module_upstream, tmp_path_factory):
    recording = Recording(tmp_path_factory.mktemp("logs"), {}, {})

    def log_to_files(bootstrap):
        manager = bootstrap.connection_manager
        formats = FORMATS | {"rendered": manager["access_log"][0]["typed_config"]["log_format"]}
        kind = {"@type": "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog"}
        loggers = (
            kind | {"path": str(recording.directory / name)} | ({"log_format": form} if form else {})
            for name, form in formats.items()
        )
        manager["access_log"] = [{"name": "file", "typed_config": logger} for logger in loggers]
        manager["preserve_external_request_id"] = True

    # One worker writes a client's requests in the order in which it sent them.
    with Envoy(CONFIG, module_upstream.port, workers=1, edit=log_to_files) as api:
        send_traffic(api, module_upstream, recording)
        logs = [recording.directory / name for name in (*FORMATS, "rendered")]
        eventually(lambda: all(log.read_text().count("\n") == len(recording.paths) for log in logs))
    assert set(recording.statuses.values()) == {200, 400, 401, 429}
    return recording


@pytest.mark.parametrize("log", ["rendered", "istio-record", "json-record"])
def test_with_the_record_each_request_gets_the_filters_own_verdict(recording, log):
    lines = map(json.loads, (recording.directory / "json-record").read_text().splitlines())
    records = {line["request_id"]: json.loads(line["onceward"] or "{}") for line in lines}
    simulated = {it["request_id"]: it for it in verdicts(CONFIG, recording.directory / log)}

    def decisions(by_id):
        return {name: (it.get("outcome", "allowed"), it.get("limits", [])) for name, it in by_id.items()}

    assert decisions(simulated) == decisions(records)
    assert {name: it["status"] for name, it in simulated.items()} == recording.statuses
    assert {"banned", "replayed", "attribute-missing"} <= {it["outcome"] for it in simulated.values()}


@pytest.mark.parametrize("log", ["default", "istio", "istio-json", "gateway"])
def test_a_default_format_gives_each_request_envoys_status(recording, log, tmp_path):
    zipped = tmp_path / "log.gz"
    zipped.write_bytes(gzip.compress((recording.directory / log).read_bytes()))
    simulated = {it["request_id"]: it for it in verdicts(CONFIG, zipped)}
    judged = [name for name, path in recording.paths.items() if path not in NEEDS_RECORD]

    assert [simulated[name]["status"] for name in judged] == [recording.statuses[name] for name in judged]
    unjudged = (simulated[name] for name, path in recording.paths.items() if path in NEEDS_RECORD)
    assert {it["outcome"] for it in unjudged} == {"allowed"}
    summary = json.loads(simulate(CONFIG, zipped, "--json"))
    assert {it["attribute"] for it in summary["lacking"]} == {"bearer", "email", "idempotency-key"}
    assert (summary["requests"], summary["skipped"]["count"]) == (len(recording.paths), 0)


NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  scgi_temp_path scgi; uwsgi_temp_path uwsgi;
  log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
                  '"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
  access_log combined.log combined;
  access_log main.log main;
  server { listen 127.0.0.1:PORT; location / { return 204; } }
}
"""


def test_the_logs_of_real_nginx(tmp_path):
    port, agent = free_ports(1), 'say "hi" \\ there'
    (tmp_path / "nginx.conf").write_text(NGINX.replace("PORT", str(port)))
    binary = subprocess.check_output([ROOT / "scripts/unpack-tool", "nginx"], text=True).strip()

    def connect():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    began = time.time()
    command = [binary, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command, env={"TZ": "XYZ-05:30"}) as nginx:
        try:
            with eventually(connect, "nginx") as connection:
                connection.sendall(b"\x16\x03\x01 no request\r\n\r\n")
                connection.recv(1)
            for client in ("203.0.113.1", "203.0.113.1", "203.0.113.1", "203.0.113.2"):
                Client(port).get("/a?b=c", headers={"x-forwarded-for": client, "user-agent": agent})
            eventually(lambda: (tmp_path / "main.log").read_text().count("\n") == 5)
        finally:
            nginx.kill()

    limit = {"name": "it", "quota": 2, "window": "1d", "by": ["ip", "agent"]}
    config = {"attributes": {"agent": {"header": "user-agent"}}, "limits": [limit]}
    for log, more, expected in [
        ("combined.log", {}, [("127.0.0.1", 2, 2)]),
        ("main.log", {"client_ip": {"trusted_hops": 1}}, [("203.0.113.1", 2, 1), ("203.0.113.2", 1, 0)]),
    ]:
        summary = json.loads(simulate(config | more, tmp_path / log, "--json"))
        callers = [(it["caller"], it["allowed"], it["refused"]) for it in summary["limits"][0]["top_callers"]]
        assert callers == [(f"agent={agent} ip={ip}", *counts) for ip, *counts in expected]
        assert summary["skipped"]["count"] == 1
        assert int(began) <= datetime.fromisoformat(summary["from"]).timestamp() <= time.time()
