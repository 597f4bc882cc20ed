//! The fields of costs, periods, slots and bans, and those that say who is limited.

use serde_json::{Value, json};

use super::assert_says;

/// A limit with these fields. It may use the request's `most` and the response's `used`.
fn limit(fields: Value) -> Value {
    let mut limit = json!({"name": "a", "quota": 5, "window": "1m"});
    limit.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let attributes = json!({"most": {"body": "/max_tokens"}, "used": {"response_body": "/usage"}});
    json!({"attributes": attributes, "limits": [limit]})
}

fn slots(mut fields: Value) -> Value {
    fields["algorithm"] = "concurrency".into();
    fields.as_object_mut().unwrap().entry("window").or_insert(Value::Null);
    limit(fields)
}

#[test]
fn a_field_of_another_algorithm_names_that_algorithm() {
    for (fields, algorithm) in [
        (json!({"anchor": "2026-01-31"}), "fixed_window"),
        (json!({"anchor_from": "most"}), "fixed_window"),
        (json!({"lease": "5s"}), "concurrency"),
        (json!({"algorithm": "fixed_window", "burst": 9}), "token_bucket"),
    ] {
        assert_says(limit(fields), &format!(r#"add "algorithm": "{algorithm}""#));
    }
}

#[test]
fn concurrency_refuses_what_counts_over_time() {
    for (field, value) in [
        ("window", json!("1m")),
        ("burst", json!(9)),
        ("refund_on", json!(["5xx"])),
        ("cost", json!({"settle": "used"})),
        ("count_retries", json!(true)),
    ] {
        assert_says(slots(json!({field: value})), &format!("limits[0].{field}"));
    }
    let mut reset = slots(json!({}));
    reset["routes"] = json!([{"match": "/a", "resets": [{"limit": "a", "on": [303]}]}]);
    assert_says(reset, "routes[0].resets[0]: a `concurrency` limit cannot be reset");
    assert_says(limit(json!({"window": null})), "missing field `window`");
}

#[test]
fn a_value_out_of_range_is_told_the_range() {
    let fixed =
        |field: &str, value: Value| limit(json!({"algorithm": "fixed_window", field: value}));
    for (config, range) in [
        (slots(json!({"lease": "10ms"})), "1s to 1h"),
        (limit(json!({"pause_on": [429], "max_pause": "2d"})), "1ms to 1d"),
        (limit(json!({"quota": 1_000_000_001})), "at most 1000000000"),
        (fixed("quota", json!(1_000_000_000_001_u64)), "1000000000000 for a fixed window"),
        (fixed("window", json!("14mo")), "up to 400 days"),
        (fixed("anchor", json!("2026-02-30")), r#"such as "2026-01-31T00:00:00Z""#),
        (limit(json!({"cost": {"default": 0}})), "from 1 to 1000000000"),
        (limit(json!({"cost": {"reserve": "most", "reserve_per": 0}})), "from 1 to 1000000000"),
        (limit(json!({"on_store_failure": "local", "local_share": 25})), "above 0 and up to 1"),
    ] {
        assert_says(config, range);
    }
}

#[test]
fn a_field_that_needs_another_names_it() {
    let entry = |fields: Value| limit(json!({"overrides": [fields]}));
    let ban = json!({"after": 3, "within": "1m", "for": "1h"});
    for (config, mend) in [
        (limit(json!({"max_pause": "1m"})), r#"add "pause_on""#),
        (limit(json!({"local_share": 0.5})), r#"add "on_store_failure": "local""#),
        (limit(json!({"cost": {"reserve_per": 4}})), "add `reserve`"),
        (limit(json!({"ban": ban})), "add `by`"),
        (limit(json!({"ban": true})), r#"{"after": 50, "within": "10m", "for": "1h"}"#),
        (entry(json!({"when": {"most": 1}})), "add a `quota` or a `cost`"),
        (entry(json!({"when": {"most": 1}, "cost": 1, "burst": 2})), "needs its `quota`"),
        (json!({"client_ip": {"header": "X-Real-IP"}}), "add `trusted_ranges`"),
    ] {
        assert_says(config, mend);
    }
}

#[test]
fn the_request_and_the_response_each_keep_their_attributes() {
    for fields in [
        json!({"by": ["used"]}),
        json!({"when": {"used": 1}}),
        json!({"quota_from": "used"}),
        json!({"cost": {"reserve": "used"}}),
    ] {
        assert_says(limit(fields), "only a cost's `settle` can use it");
    }
    let settle = |name| limit(json!({"cost": {"settle": name}}));
    assert_says(settle("most"), "`response_header` or `response_body`");
    assert_says(settle("usd"), r#"did you mean "used"?"#);
    let mut retried = settle("used");
    retried["limits"][0]["count_retries"] = true.into();
    assert_says(retried, "count_retries: a replay has no use to settle");

    for (choices, says) in [(["most", "used"], "response"), (["used", "most"], "request")] {
        let mut mixed = limit(json!({}));
        mixed["attributes"]["x"] = json!({"first_of": choices});
        assert_says(mixed, &format!(r#"first_of[1]: "{}" comes from the {says}"#, choices[1]));
    }
}

#[test]
fn an_unknown_placeholder_is_shown_the_known_ones() {
    for (fields, found) in [
        (json!({"headers": {"x": "{left}"}}), "{left}"),
        (json!({"headers": {"x": "{quota:ms}"}}), "{quota:ms}"),
        (json!({"error": {"html": "{reset:iso}"}}), "{reset:iso}"),
    ] {
        assert_says(limit(fields), &format!("found {found}; allowed: {{name}}"));
    }
}

#[test]
fn a_header_with_another_job_is_not_taken_over() {
    for name in ["Authorization", "X-Envoy-Max-Retries"] {
        assert_says(json!({"report": {"upstream_header": name}}), "pick a name of its own");
    }
    assert_says(limit(json!({"headers": {"Retry-After": "{reset}"}})), "use `error.headers`");
}

#[test]
fn a_header_that_envoy_manages_is_refused_everywhere() {
    for config in [
        limit(json!({"headers": {"Content-Length": "{used}"}})),
        limit(json!({"error": {"headers": {"Content-Length": "1"}}})),
        json!({"report": {"upstream_header": "Host"}}),
    ] {
        assert_says(config, "a header that Envoy does not manage");
    }
}

#[test]
fn a_condition_is_shown_the_tests_that_it_may_have() {
    for (when, mend) in [
        (json!({"most": {"suffix": "0"}}), r#"{"prefix": ...}, {"cidr": ...} and {"present""#),
        (json!({"most": {"prefix": "1", "present": true}}), "one of"),
        (json!({"most": {"cidr": "10."}}), r#"when.most.cidr: found "10.""#),
        (json!({"ip": {"prefix": "10."}}), r#"write {"cidr""#),
        (json!({"host": "a.test:80"}), "has no port"),
        (json!([]), "a list of one or more"),
        (json!([{"most": 1}, {}]), "when[1]: found an empty condition"),
    ] {
        assert_says(limit(json!({"when": when})), mend);
    }
}

#[test]
fn a_route_names_only_a_limit_that_it_can_charge() {
    let own = json!({"name": "per_shop", "quota": 1, "window": "1s", "by": ["shop"]});
    let beside = |entry: &Value| json!({"routes": [{"match": "/{shop}", "limits": [own]}, {"match": "/a/b", "limits": [entry]}]});
    assert_says(beside(&json!("pershop")), r#"did you mean "per_shop"?"#);
    assert_says(beside(&json!("per_shop")), r#""shop", which this route's patterns lack"#);
    assert_says(beside(&own), "write only its name here");
}

#[test]
fn the_report_may_not_replace_a_header_that_a_rule_reads() {
    for mut config in [
        json!({ "attributes": { "k": { "header": "X_Mine" } } }),
        json!({ "idempotency": { "scope": [], "header": "X-Mine" } }),
        json!({ "idempotency": { "scope": [], "compare": { "headers": ["X-Mine"] } } }),
    ] {
        config["report"] = json!({ "upstream_header": "X-Mine" });
        assert_says(config, "pick a name of its own");
    }
}
