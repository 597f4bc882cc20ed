"""Each query of envoy/dashboard.json, in a real Prometheus that scrapes the rendered demo under traffic."""

import json
import math
import re
import subprocess
from urllib.parse import urlencode

import pytest

from harness import ROOT, Client, becomes, eventually
from harness.demo import free_ports, terminal
from harness.rendered import Rendered

DASHBOARD = json.loads((ROOT / "envoy/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


class Prometheus(Client):
    # The time at which queries are evaluated. Empty for now.
    time = ""

    def api(self, path, **parameters):
        response = self.get(f"/api/v1/{path}?{urlencode(parameters)}")
        assert response.status == 200, response.body
        return response.json()["data"]

    def query(self, expression, config=VARIABLES["config"]["allValue"]):
        """Fills in the variables as Grafana does."""
        for name, value in {"$config": config, "$__rate_interval": "5m", "$__range": "1h"}.items():
            expression = expression.replace(name, value)
        return self.api("query", query=expression, time=self.time)["result"]

    def shown(self, title):
        """A panel's values by their legends."""
        return {
            re.sub(
                r"{{(\w+)}}", lambda label, series=series: series["metric"][label[1]], target["legendFormat"]
            ): float(series["value"][1])
            for target in PANELS[title]["targets"]
            for series in self.query(target["expr"])
        }


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    directory, demo, server = tmp_path_factory.mktemp("prometheus"), Rendered(), Prometheus(free_ports(1))
    job = {
        "job_name": "envoy",
        "scrape_interval": "500ms",
        "metrics_path": "/stats/prometheus",
        "static_configs": [{"targets": [f"127.0.0.1:{demo.admin.port}"]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    program = subprocess.check_output([ROOT / "scripts/install-promtool", "prometheus"], text=True).strip()
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        terminal([program, *flags, f"--web.listen-address=127.0.0.1:{server.port}"], directory) as screen,
        demo.running(json.loads((ROOT / "envoy/onceward.json").read_text()), directory),
    ):
        screen.wait_for("ready to receive web requests")
        # A rate needs a sample from before the traffic. Envoy shows a histogram last.
        eventually(lambda: server.query("onceward_store_latency_ms_count"), "the first scrape")
        assert demo.statuses(2, "POST", key="one", bearer="ann") == [200, 200]
        assert demo.statuses(2, "POST", "/lost", key="two", bearer="ann") == [504, 410]
        assert demo.statuses(6, bearer="bob")[-1] == 429
        becomes(lambda: [it["value"][1] for it in server.query("sum(onceward_route_requests_total)")], ["10"])
        # On a busy machine a scrape may time out and leave a gap. So the tests look at one that succeeded.
        now = server.api("query", query="time()")["result"][1]
        [scrape] = eventually(lambda: server.query(f"timestamp(onceward_store_bytes) > {now}"), "a scrape")
        server.time = scrape["value"][1]
        yield server


@pytest.mark.parametrize("title", PANELS)
def test_every_query_returns_data_for_its_config_and_none_for_another(prometheus, title):
    for target in PANELS[title]["targets"]:
        expression = target["expr"]
        assert "vector(" not in expression
        found = prometheus.query(expression, "default")
        assert found, expression
        assert all(math.isfinite(float(series["value"][1])) for series in found)
        assert prometheus.query(expression, "another") == []
    assert prometheus.shown(title)


def test_the_panels_show_the_traffic(prometheus):
    outcomes = {"allowed", "replayed", "rate-limited", "idempotency-outcome-unknown"}
    assert set(prometheus.shown("Requests by outcome")) == outcomes
    assert prometheus.shown("Share refused") == {"default: per_caller": pytest.approx(1 / 8)}
    for title in ("Repeats prevented", "Refused by a limit", "Unknown outcomes"):
        assert prometheus.shown(title)[title] > 0
    assert prometheus.shown("Store failures") == {"Store failures": 0}
    assert set(prometheus.shown("In flight")) == {"default: other", "default: other, detached"}
    pools = {"default: keys", "default: responses", "default: limit per_caller"}
    assert set(prometheus.shown("Pools of shared data")) == pools


def test_the_config_variable_lists_the_configs(prometheus):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", VARIABLES["config"]["query"]).groups()
    assert prometheus.api(f"label/{label}/values", **{"match[]": metric}) == ["default"]


def test_it_names_no_data_source_of_one_grafana_and_no_panel_hides_another():
    assert VARIABLES["datasource"]["query"] == "prometheus"
    assert {it["datasource"]["uid"] for it in [*PANELS.values(), VARIABLES["config"]]} == {"${datasource}"}
    boxes = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(it["x"] + x, it["y"] + y) for it in boxes for x in range(it["w"]) for y in range(it["h"])]
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(boxes)
