//! What a log does not tell must never be why a request is refused.

use serde_json::{Value, json};

use super::{limit, line, lines, simulate, summary, verdicts};

const NGINX: &str = "10.0.0.1 - - [01/Mar/2026:12:00:00 +0000] \"GET / HTTP/1.1\" 200 9\n";

fn with_attributes(mut config: Value) -> Value {
    config["attributes"] = json!({
        "plan": { "jwt": "plan" }, "email": { "body": "/email" }, "api_key": { "header": "X-Api-Key" },
        "most": { "body": "/most" }, "used": { "response_body": "/usage/total" },
    });
    config
}

fn record(outcome: &str, attributes: Value) -> Value {
    json!({ "record": { "route": "other", "outcome": outcome, "limits": [], "attributes": attributes } })
}

#[test]
fn a_limit_refuses_nothing_for_what_the_log_lacks() {
    for (fields, attribute, effect) in [
        (json!({ "by": ["bearer"] }), "bearer", "left-out"),
        (json!({ "by": ["email"], "on_missing": "reject" }), "email", "left-out"),
        (json!({ "when": { "api_key": { "present": false } } }), "api_key", "left-out"),
        (json!({ "unless": { "plan": "internal" } }), "plan", "left-out"),
        (json!({ "overrides": [{ "when": { "plan": "team" }, "cost": 0 }] }), "plan", "left-out"),
        (json!({ "cost": { "reserve": "most", "default": 2 } }), "most", "left-out"),
        (json!({ "cost": { "default": 2, "settle": "used" } }), "used", "left-out"),
        (json!({ "algorithm": "concurrency", "window": null }), "duration", "left-out"),
        (json!({ "window": "100ms" }), "milliseconds", "left-out"),
        (
            json!({ "algorithm": "token_bucket", "quota": 600, "burst": 2 }),
            "milliseconds",
            "only-measured",
        ),
        (
            json!({ "overrides": [{ "when": { "plan": "team" }, "quota": 9 }] }),
            "plan",
            "only-measured",
        ),
        (json!({ "quota_from": "plan" }), "plan", "only-measured"),
    ] {
        let summary = summary(&with_attributes(limit(fields)), NGINX.repeat(5), "");
        assert_eq!(summary["outcomes"], json!({ "allowed": 5 }), "{summary}");
        let lack = json!({
            "attribute": attribute, "hashed": false, "effect": effect, "requests": 5, "limits": ["it"], "routes": [],
        });
        assert_eq!(summary["lacking"], json!([lack]));
        let limit = &summary["limits"][0];
        let peak = if effect == "left-out" { json!(null) } else { json!(5) };
        assert_eq!([&limit["not_judged"], &limit["peak_use"]["highest"]], [&json!(5), &peak]);
    }
}

#[test]
fn an_absent_value_is_not_a_lacking_one_and_both_share_the_other_limits() {
    let mut config = with_attributes(limit(json!({ "quota": 3 })));
    let keyed = json!({ "name": "keyed", "quota": 9, "window": "1m", "by": ["api_key"], "on_missing": "reject" });
    config["limits"].as_array_mut().unwrap().push(keyed);
    let fields = [
        json!({}),
        json!({ "x_api_key": "-" }),
        json!({ "X-Api-Key": "k" }),
        json!({ "api_key": "k" }),
        json!({}),
    ];
    let log: String = fields.map(|fields| line(0, fields)).concat();
    assert_eq!(verdicts(&config, log, "status"), json!([200, 400, 200, 200, 429]));
}

#[test]
fn with_stands_in_only_where_a_line_lacks_the_value() {
    let config = with_attributes(limit(
        json!({ "when": { "plan": "free", "bearer": { "present": false } } }),
    ));
    let log = lines(0..3, json!({})) + &line(3, json!({ "plan": "team" }));
    let summary = summary(&config, log, "--with plan=free --with bearer=");
    assert_eq!(summary["outcomes"], json!({ "allowed": 3, "rate-limited": 1 }));
    assert_eq!(summary["lacking"], json!([]));
}

#[test]
fn a_hash_tells_callers_apart_but_meets_no_condition_on_its_value() {
    let log = lines(0..3, record("allowed", json!({ "bearer": "sha256:1a2b3c4d5e6f" })));
    let config = limit(json!({ "by": ["bearer"], "when": { "bearer": { "present": true } } }));
    let caller = json!({ "caller": "bearer=sha256:1a2b3c4d5e6f", "allowed": 2, "refused": 1, "peak_use": 3 });
    assert_eq!(summary(&config, &log, "")["limits"][0]["top_callers"], json!([caller]));

    let config =
        limit(json!({ "by": ["bearer"], "unless": { "bearer": { "prefix": "sk_live" } } }));
    let printed = simulate(&config, &log, "").output();
    let remark = "only a hash of \"bearer\" for 3 requests, so its value cannot be judged. Left out for those: it.";
    assert!(printed.contains(remark) && !printed.contains("rate-limited"), "{printed}");
}

#[test]
fn a_null_from_a_body_that_was_never_read_is_not_absent() {
    let config = with_attributes(limit(json!({ "by": ["email"], "on_missing": "reject" })));
    let log =
        ["allowed", "attribute-missing"].map(|it| line(0, record(it, json!({ "email": null }))));
    assert_eq!(verdicts(&config, log.concat(), "status"), json!([200, 400]));
}

#[test]
fn without_keys_a_retry_keeps_its_recorded_outcome_and_is_not_charged() {
    let post =
        |details: &str| line(0, json!({ "method": "POST", "response_code_details": details }));
    let log = [
        "via_upstream",
        "onceward.replayed",
        "onceward.idempotency-in-progress",
        "onceward.detached",
    ];
    let log = log.map(post).concat();
    let outcomes = |mut config: Value, idempotency| {
        config["idempotency"] = idempotency;
        verdicts(&config, &log, "outcome")
    };
    let required = || json!({ "scope": ["bearer"], "required": true });
    let expected = json!(["allowed", "replayed", "idempotency-in-progress", "allowed"]);
    assert_eq!(outcomes(limit(json!({})), required()), expected);
    let expected = json!(["allowed", "replayed", "rate-limited", "rate-limited"]);
    assert_eq!(outcomes(limit(json!({ "count_retries": true })), required()), expected);
    let expected = json!(["allowed", "allowed", "rate-limited", "rate-limited"]);
    assert_eq!(outcomes(limit(json!({})), json!(null)), expected);
}

#[test]
fn a_missing_key_is_refused_only_while_the_config_requires_one() {
    let details = "onceward.idempotency-key-missing";
    let log = line(
        0,
        json!({ "method": "POST", "response_code": 400, "response_code_details": details }),
    );
    for (required, outcome) in [(true, "idempotency-key-missing"), (false, "allowed")] {
        let config = json!({ "idempotency": { "scope": [], "required": required } });
        assert_eq!(verdicts(&config, &log, "outcome"), json!([outcome]));
    }
}

#[test]
fn what_never_reached_the_filter_is_not_charged() {
    let log = [
        line(
            0,
            json!({ "response_code": 401, "response_code_details": "jwt_authn_access_denied{Jwt_is_missing}" }),
        ),
        line(
            0,
            json!({ "response_code": 403, "response_code_details": null, "response_flags": "UAEX" }),
        ),
        line(0, json!({ "method": "OPTIONS" })),
        lines(1..3, json!({})),
    ];
    let expected = json!(["answered-earlier", "answered-earlier", "allowed", "allowed", "allowed"]);
    assert_eq!(verdicts(&limit(json!({})), log.concat(), "outcome"), expected);
}

#[test]
fn without_the_host_no_limit_applies_that_a_route_for_a_host_might_lift() {
    let mut config = limit(json!({}));
    config["routes"] = json!([{ "match": "status.test/{path...}", "skip_limits": ["it"] }]);
    let refused = |more| summary(&config, NGINX.repeat(3), more)["limits"][0]["refused"].clone();
    assert_eq!(["", "--with host=status.test", "--with host=api.test"].map(refused), [0, 0, 1]);
    assert_eq!(summary(&config, NGINX, "")["lacking"][0]["attribute"], "host");
}

#[test]
fn a_request_that_the_filter_could_not_read_spends_nothing() {
    let config = with_attributes(limit(json!({ "quota": 1, "by": ["api_key"] })));
    let anonymous = |at, outcome| line(at, record(outcome, json!({ "api_key": null })));
    let log = anonymous(0, "attribute-invalid") + &anonymous(1, "allowed");
    assert_eq!(verdicts(&config, log, "outcome"), json!(["attribute-invalid", "allowed"]));
}
