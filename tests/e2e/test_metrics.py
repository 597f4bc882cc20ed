"""What an operator sees: labelled metrics, the access log's reasons, and the alert rules."""

import re
from collections import Counter

import yaml

from harness import ROOT, Gate, Reply, Request, eventually
from harness.metrics import counts, scrape

CONFIG = {
    "idempotency": {"scope": ["bearer"]},
    "routes": [
        {
            "name": "orders",
            "match": "POST /orders",
            "limits": [
                {"name": "tight", "quota": 4, "window": "1h", "by": ["bearer"]},
                {"name": "trial", "quota": 1, "window": "1h", "by": ["bearer"], "shadow": True},
            ],
        },
        {
            "match": "GET /v1.0/files/{path...}",
            "limits": [{"name": "files", "quota": 9, "window": "1h", "by": []}],
        },
    ],
}


def send_traffic(api, upstream):
    """Four first requests that end in four ways, and one of each refusal."""
    gate = Gate()
    upstream.script(Reply(gate=gate), Reply(status=500), Reply(status=502), Reply(size=2 << 20), Reply())

    def order(key, body=b"a"):
        return api.start("POST", "/orders", key=key, bearer="alice", body=body)

    first = order("stored")
    upstream.wait_for_run()
    statuses = [order("stored").response().status]
    gate.open()
    statuses += [first.response().status, order("stored", b"b").response().status]
    for key in ("stored", "stored", "released", "unknown", "unknown", "large", "large", "one-too-many"):
        statuses.append(order(key).response().status)
    assert statuses == [409, 200, 422, 200, 200, 500, 502, 410, 200, 410, 429]
    assert api.statuses(2, "GET", "/v1.0/files/7") == [200, 200]
    assert api.post("/elsewhere", key="", bearer="alice").status == 400


def test_labelled_metrics_match_the_traffic(proxy, upstream, namespace):
    api = proxy(CONFIG)
    send_traffic(api, upstream)

    limits = counts(api, "onceward_limit_requests_total", namespace, "limit", "outcome")
    assert {series: n for series, n in limits.items() if series[0] != "trial"} == {
        ("tight", "allowed"): 4,
        ("tight", "refused"): 1,
        ("files", "allowed"): 2,
    }
    assert counts(api, "onceward_route_requests_total", namespace, "route", "outcome") == {
        ("orders", "allowed"): 4,
        ("orders", "replayed"): 2,
        ("orders", "idempotency-in-progress"): 1,
        ("orders", "idempotency-key-reused"): 1,
        ("orders", "idempotency-outcome-unknown"): 1,
        ("orders", "idempotency-response-unavailable"): 1,
        ("orders", "rate-limited"): 1,
        ("GET /v1.0/files/{path...}", "allowed"): 2,
        ("other", "idempotency-key-invalid"): 1,
    }
    assert counts(api, "onceward_operations_total", namespace, "route", "outcome") == {
        ("orders", "stored"): 1,
        # The 500, and the request that claimed its key and then met the limit.
        ("orders", "released"): 2,
        ("orders", "unknown"): 1,
        ("orders", "unreplayable"): 1,
    }


def test_counts_that_a_busy_worker_holds_back_all_arrive(proxy, namespace):
    api = proxy({"limits": [{"name": "busy", "quota": 300, "window": "1h", "by": []}]})
    api.flood([Request("GET")] * 1000)
    expected = {("busy", "allowed"): 300, ("busy", "refused"): 700}
    eventually(
        lambda: counts(api, "onceward_limit_requests_total", namespace, "limit", "outcome") == expected
    )


def test_a_shadow_limit_counts_what_it_would_refuse(proxy, namespace):
    api = proxy({"limits": [{"name": "trial", "quota": 2, "window": "1h", "by": [], "shadow": True}]})
    assert api.statuses(5) == [200] * 5
    assert counts(api, "onceward_limit_requests_total", namespace, "limit", "outcome") == {
        ("trial", "allowed"): 2,
        ("trial", "shadow-refused"): 3,
    }


def test_requests_with_no_id_are_counted_by_route_and_cause(proxy, namespace):
    route = {"name": "hooks", "match": "POST /", "dedupe": {"by": ["id"]}}
    api = proxy({"attributes": {"id": {"body": "/id"}}, "routes": [route]})
    requests = [{"json": {"id": 1}}, {"json": {}}, {"json": {}}, {"body": b"{"}]
    assert [api.post(**request).status for request in requests] == [200, 200, 200, 400]
    expected = {("hooks", "missing"): 2, ("hooks", "unreadable"): 1}
    eventually(lambda: counts(api, "onceward_unidentified_total", namespace, "route", "cause") == expected)
    # The access log lags, and the next test counts its lines.
    api.wait_for_log("onceward.attribute-invalid")


def test_the_access_log_gives_the_reason_for_each_local_reply(proxy, upstream):
    api = proxy(CONFIG)
    send_traffic(api, upstream)

    api.wait_for_log(r"/elsewhere 400")
    expected = {
        "200 onceward.replayed": 2,
        "409 onceward.idempotency-in-progress": 1,
        "422 onceward.idempotency-key-reused": 1,
        "410 onceward.idempotency-outcome-unknown": 1,
        "410 onceward.idempotency-response-unavailable": 1,
        "429 onceward.rate-limited": 1,
        "400 onceward.idempotency-key-invalid": 1,
    }
    assert Counter(re.findall(r"\d{3} onceward\.\S+", api.log())) == expected


def test_a_small_store_reports_its_size_and_the_answers_it_gives_up(start_envoy, upstream):
    budget = 4 << 20
    api = start_envoy({"idempotency": {"scope": []}, "store": {"max_memory": "4MiB"}})
    upstream.script(Reply(size=64 << 10))
    for n in range(100):
        assert api.post(key=f"k{n}").status == 200
    lost = sum(api.post(key=f"k{n}").status == 410 for n in range(100))

    assert lost > 0
    eventually(lambda: counts(api, "onceward_store_bodies_dropped_total", "default") == {(): lost})
    assert counts(api, "onceward_store_max_bytes", "default") == {(): budget}
    used = eventually(lambda: counts(api, "onceward_store_bytes", "default"), "the size gauge")[()]
    assert 0 < used <= budget


def test_every_alert_rule_selects_series_that_exist(start_envoy, upstream, redis):
    config = redis.configure(CONFIG, "default")
    config["routes"] = [*CONFIG["routes"], {"match": "/held", "dedupe": {"by": ["order"]}}]
    config["routes"].append({"match": "/relayed", "idempotency": {"detach": True}})
    config["attributes"] = {"order": {"body": "/id"}}
    on_redis = start_envoy(config, **redis.set_up({"latch": "none"}))
    send_traffic(on_redis, upstream)
    assert on_redis.post("/held", json={"id": 1}).problem == (500, "latch-missing")
    series = scrape(on_redis) + scrape(start_envoy(CONFIG))

    [group] = yaml.safe_load((ROOT / "envoy/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        grouping = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"]))))
        selectors = re.findall(r'(onceward_\w+)(?:\{(\w+)="(.*?)"\})?', rule["expr"])
        assert selectors, rule["alert"]
        for metric, label, value in selectors:
            matching = [
                found for name, found, _ in series if name == metric and found.get(label, "") == value
            ]
            assert matching, f"{rule['alert']} finds no {metric}"
            assert grouping <= set(matching[0]), rule["alert"]
