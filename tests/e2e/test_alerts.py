"""Each rule of envoy/alerts.yaml, in promtool, at Prometheus's default scrape interval of a minute."""

import re
import subprocess

import pytest
import yaml

from harness import ROOT, eventually
from harness.configs import keyed, limit, limited, relayed
from harness.numbered import FILLER_ROUTE, send_numbered
from harness.redis_servers import RedisServer

RULES = ROOT / "envoy/alerts.yaml"
MINUTES = 30


@pytest.fixture(scope="module")
def promtool():
    return subprocess.check_output([ROOT / "scripts/install-promtool"], text=True).strip()


@pytest.fixture
def assert_fires(promtool, tmp_path):
    """`assert_fires(series, *alerts)`: these alerts fire at the end, and no other ever has."""

    def check(series, *alerts):
        firing = 'ALERTS{alertstate="firing"}'
        queries = (firing, f"last_over_time({firing}[{MINUTES}m])")
        samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        test = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {"expr": f"max by (alertname) ({query})", "eval_time": f"{MINUTES}m", "exp_samples": samples}
                for query in queries
            ],
        }
        file = tmp_path / "test.yaml"
        file.write_text(yaml.dump({"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [test]}))
        result = subprocess.run([promtool, "test", "rules", file], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return check


def series(name, values, **labels):
    text = ",".join(f'{label}="{value}"' for label, value in ({"config": "default"} | labels).items())
    return {f"onceward_{name}{{{text}}}": values}


def rising(per_minute):
    return f"0+{per_minute}x{MINUTES}"


def level(value):
    return f"{value}+0x{MINUTES}"


def latencies(slow_in_1000):
    counts = {"25": 1000 - slow_in_1000, "50": 1000 - slow_in_1000, "100": 1000, "+Inf": 1000}
    buckets = (series("store_latency_ms_bucket", rising(count), le=le) for le, count in counts.items())
    return {name: values for bucket in buckets for name, values in bucket.items()}


def shares(name, labels, **per_minute):
    outcomes = (series(name, rising(count), **labels, outcome=it) for it, count in per_minute.items())
    return {name: values for outcome in outcomes for name, values in outcome.items()}


def in_use(percent):
    return series("store_bytes", level(percent)) | series("store_max_bytes", level(100))


ROUTE, LIMIT = {"route": "other"}, {"limit": "test"}
BLIP = "0+0x10 50 90+0x20"

# For each alert: series on which it fires, then series on which it never does.
CASES = {
    "OncewardLatchMissing": (
        [shares("route_requests_total", ROUTE, **{"latch-missing": 1})],
        [shares("route_requests_total", ROUTE, allowed=9, **{"latch-missing": 0})],
    ),
    "OncewardRelayBypassed": (
        [series("relay_bypassed_total", "0+0x27 1+0x2", **ROUTE)],
        [series("relay_bypassed_total", level(7), **ROUTE)],
    ),
    "OncewardAnswersDoNotOpen": (
        [series("store_failures_total", rising(1), cause=it) for it in ("unknown-key", "broken-seal")],
        [series("store_failures_total", level(7), cause="unknown-key")],
    ),
    "OncewardStoreFailing": (
        [
            series("store_failures_total", rising(1), cause="unreachable"),
            # It has failed for five minutes.
            series("store_failures_total", "0+0x25 9+9x4", cause="full"),
            # A scrape was missed.
            series("store_failures_total", "0+9x27 _ 270 279", cause="error"),
        ],
        [series("store_failures_total", values, cause="unreachable") for values in (level(7), BLIP)],
    ),
    "OncewardStoreSlow": ([latencies(20)], [latencies(5)]),
    "OncewardStoreNearlyFull": (
        [in_use(25) | series("store_fullest_pool_percent", level(80)), in_use(65)],
        [in_use(65) | series("store_fullest_pool_percent", level(70)), in_use(50)],
    ),
    "OncewardAnswersDropped": (
        [series("store_bodies_dropped_total", "0+0x25 1+0x4")],
        [series("store_bodies_dropped_total", level(7))],
    ),
    "OncewardOutcomesUnknown": (
        [shares("operations_total", ROUTE, stored=98, unknown=2)],
        [shares("operations_total", ROUTE, stored=stored, unknown=stored // 200) for stored in (200, 0)],
    ),
    "OncewardLimitRefusesMany": (
        [shares("limit_requests_total", LIMIT, allowed=70, refused=30)],
        [shares("limit_requests_total", LIMIT, allowed=40, refused=10, **{"shadow-refused": 50})],
    ),
}


@pytest.mark.parametrize(
    "alert", [it["alert"] for it in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]]
)
def test_an_alert_fires_on_its_trouble_and_on_nothing_less(assert_fires, alert):
    troubled, well = CASES[alert]
    for case in troubled:
        assert_fires(case, alert)
    for case in well:
        assert_fires(case)


def test_each_alert_points_at_its_entry_in_the_runbook():
    for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def scrape(envoy):
    return dict(re.findall(r"^(onceward_\S+) (\S+)$", envoy.admin("/stats/prometheus"), re.M))


def test_envoy_exposes_the_series_above_and_a_dead_redis_sets_off_its_alert(start_envoy, assert_fires):
    def parts(name):
        return frozenset(re.split("[{,}]", name))

    with RedisServer() as server:
        store = server.store()
        api = start_envoy(store.configure(relayed() | limited(9), "default"), **store.set_up({}))
        assert api.post(key="k").status == 200
        server.kill()
        assert api.post(key="k").status == 503
    scraped = scrape(api)

    used = {name for groups in CASES.values() for cases in groups for case in cases for name in case}
    assert {parts(name) for name in used} - {parts(name) for name in scraped} == set()
    failures = {name: rising(value) for name, value in scraped.items() if "failures" in name}
    assert_fires(failures, "OncewardStoreFailing")


def test_the_store_is_nearly_full_before_a_limit_runs_out_of_counters(start_envoy, assert_fires):
    limits = [limit(1, name, by=["bearer"], when={"bearer": "x"}) for name in "abc"]
    config = keyed() | {"limits": [*limits, limit(1, by=["bearer"])], "store": {"max_memory": "1MiB"}}
    api = start_envoy(
        config, routes=[FILLER_ROUTE, {"match": {"path": "/"}, "direct_response": {"status": 200}}]
    )
    # About nine tenths of the clients that fit.
    send_numbered(api, 4000, "GET", "/", "authorization: Bearer {n}")
    eventually(lambda: api.metric("onceward_store_fullest_pool_percent") > 80, "the gauge to follow")
    assert api.metric("onceward_store_failures_total") == 0
    assert_fires({name: level(value) for name, value in scrape(api).items()}, "OncewardStoreNearlyFull")
