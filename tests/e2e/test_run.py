"""The script behind `make run`."""

import json
import re
import socket
import sys

import psutil
import pytest
import redis

from harness import MODULE, ROOT, Client, becomes, envoy_binary
from harness.command import COMMAND
from harness.demo import TOUR, free_ports, terminal
from harness.rendered import TOKEN, ask_door

# The demo's timeouts are a user's, too short for a machine that other tests keep busy.
pytestmark = pytest.mark.load

READY = "Ctrl-C stops it"
CONFIG = {"limits": [{"name": "few", "quota": 2, "window": "1h", "by": []}]}


@pytest.fixture
def port():
    return free_ports(5)


def run(port, *flags):
    tools = ["--envoy", envoy_binary(), "--command", COMMAND, "--module", MODULE]
    ports = ["--port", port, "--admin-port", port + 2]
    return terminal([sys.executable, ROOT / "scripts/run.py", *tools, *ports, *flags])


@pytest.mark.parametrize(("kind", "processes"), [("memory", 1), ("redis", 3)])
def test_the_printed_commands_do_what_they_say_and_ctrl_c_ends_everything(port, kind, processes):
    with run(port, "--store", kind) as screen:
        screen.wait_for(READY)
        children = psutil.Process(screen.process.pid).children()
        assert len(children) == processes
        assert screen.follow_tour() == TOUR
        screen.wait_for("429 onceward.rate-limited")
        admin_port, path = re.search(r"Metrics: http://127.0.0.1:(\d+)(\S+)", screen.text()).groups()
        metrics = Client(int(admin_port)).get(path).body.decode()
        assert set(re.findall(r"^([a-z]+)_", metrics, re.M)) == {"onceward"}

        screen.press_ctrl_c()
        assert screen.process.returncode == 0
        assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(("kind", "second"), [("memory", 0), ("redis", 1)])
def test_a_config_saved_on_windows_runs_in_front_of_the_users_service(port, upstream, tmp_path, kind, second):
    file = tmp_path / "my config.json"
    file.write_text(json.dumps(CONFIG, indent="\t"), encoding="utf-8-sig", newline="\r\n")
    with run(port, "--config", file, "--upstream", f"localhost:{upstream.port}", "--store", kind) as screen:
        screen.wait_for(READY)
        assert Client(port).get().status == 200
        assert Client(port + second).statuses(2) == [200, 429]
        assert upstream.count() == 2
        # Envoy would announce a route timeout, which cuts long streams.
        assert "x-envoy-expected-rq-timeout-ms" not in upstream.runs()[0].headers


def test_a_config_that_encrypts_gets_a_throwaway_key_that_both_envoys_share(port, tmp_path):
    config = {"idempotency": {"scope": []}, "store": {"encrypt": {"keys_from_env": ["THROWAWAY_KEY"]}}}
    (file := tmp_path / "my.json").write_text(json.dumps(config))
    with run(port, "--config", file, "--store", "redis") as screen:
        screen.wait_for(READY)
        assert "THROWAWAY_KEY is not set" in screen.text()
        first = Client(port).post(key="k")
        assert Client(port + 1).post(key="k").replays(first)
        with redis.Redis("127.0.0.1", int(re.search(r"Redis is on \S+:(\d+)", screen.text())[1])) as server:
            assert [server.hexists(key, "sealed") for key in server.scan_iter(_type="hash")] == [True]


def test_a_yaml_config_is_applied_as_it_is_saved_and_the_door_moves_off_a_busy_port(
    port, tmp_path, monkeypatch
):
    monkeypatch.setenv("ONCEWARD_TOKEN", TOKEN)
    text = "limits:\n- {name: few, quota: 2, window: 1h, by: []}  # A comment.\n"
    (file := tmp_path / "my.yaml").write_text(f"{text}operator: {{token_sha256: {'a' * 64}}}\n")
    with socket.create_server(("127.0.0.1", port + 3)), run(port, "--config", file) as screen:
        screen.wait_for(READY)
        assert f"--at http://127.0.0.1:{port + 4}" in screen.text()
        assert TOKEN not in screen.text()
        assert Client(port).statuses(3) == [200, 200, 429]

        file.write_text(text.replace("window", "widnow"))
        screen.wait_for("The old config keeps running")
        assert Client(port).get().status == 429

        file.write_text(text.replace("2", "9"))
        becomes(lambda: ask_door(port + 4, "limit", "show", "few")["remaining"], 7)
        becomes(lambda: Client(port).get().status, 200)


@pytest.mark.parametrize(("offset", "setting"), [(0, "PORT"), (2, "ADMIN_PORT"), (4, "OPERATOR_PORT")])
def test_a_busy_port_is_named_with_the_way_to_choose_another(port, offset, setting):
    # Envoy sets SO_REUSEPORT too, and left to itself would quietly share the port.
    busy = socket.create_server(("127.0.0.1", port + offset), reuse_port=True)
    with busy, run(port, "--operator-port", port + 4) as screen:
        assert screen.process.wait(60) == 1
        assert f"Cannot listen on port {port + offset}" in screen.text()
        assert f"make run {setting}=" in screen.text()


def test_a_refused_config_stops_it_with_the_checkers_message(port, tmp_path):
    (file := tmp_path / "my.json").write_text('{"limit": []}')
    with run(port, "--config", file) as screen:
        assert screen.process.wait(60) == 1
        assert "my.json:1:2: error" in screen.text()
        assert "Traceback" not in screen.text()
