//! A refusal says how to mend the config.

mod limits;

use serde_json::{Value, json};

use crate::onceward;

fn limit(field: &str, value: Value) -> Value {
    json!({"limits": [{"name": "a", "quota": 5, "window": "1m", field: value}]})
}

/// The message, without the excerpt of the config under it.
#[track_caller]
fn refusal(config: Value) -> String {
    let outcome = onceward("check -", config.to_string());
    outcome.assert_fails(1, " error: ");
    outcome.stderr.lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_says(config: Value, mend: &str) {
    let message = refusal(config);
    assert!(message.contains(mend), "expected {mend:?} in {message}");
}

#[test]
fn a_header_used_as_an_attribute_is_shown_its_declaration() {
    let mut config = limit("by", json!(["X-Api-Key"]));
    assert_says(config.clone(), r#""attributes": {"X-Api-Key": {"header": "X-Api-Key"}}"#);
    config["attributes"] = json!({"X-Api-Key": {"header": "X-Api-Key"}});
    assert_eq!(onceward("check -", config.to_string()).output(), "<stdin>: ok\n");

    config["attributes"] = json!({"caller": {"header": "x-api-key"}});
    assert_says(config, r#"the names of `attributes`, and this one is "caller""#);
    assert_says(json!({"attributes": {"a": {"first_of": ["X-Key"]}}}), "first declare it");
}

#[test]
fn a_value_that_needs_other_punctuation_is_shown_with_it() {
    assert_says(limit("quota", json!("100")), "drop the quotes: 100");
    assert_says(limit("cost", json!("2")), "drop the quotes: 2");
    assert_says(limit("shadow", json!("true")), "drop the quotes: true");
    assert_says(json!({"errors": {"*": {"status": "409"}}}), "drop the quotes: 409");
    assert_says(limit("by", json!("ip")), r#"put it in brackets: ["ip"]"#);
    assert_says(json!({"routes": {"match": "/a"}}), "put it in brackets");
    // Without its quotes, each would still be wrong.
    for config in [limit("quota", json!("-1")), limit("window", json!("60"))] {
        assert!(!refusal(config).contains("quotes"));
    }
}

#[test]
fn a_shorthand_for_an_object_gets_an_example() {
    for (config, example) in [
        (json!({"store": "redis"}), r#"{"redis": {"envoy_cluster""#),
        (json!({"idempotency": true}), r#"{"scope": ["bearer"]}"#),
        (json!({"idempotency": {"scope": [], "detach": "app"}}), "true"),
        (json!({"attributes": {"key": "X-Api-Key"}}), r#"{"header": "X-Api-Key"}"#),
        (json!({"limits": ["100/min"]}), r#""quota": 100, "window": "1m""#),
    ] {
        assert_says(config, example);
    }
}

#[test]
fn a_redis_url_is_sent_to_its_place_and_its_password_is_not_repeated() {
    let url = "redis://:hunter2@redis.test:6379";
    for redis in [json!(url), json!({"url": url})] {
        let message = refusal(json!({"store": {"redis": redis}}));
        assert!(message.contains(r#"{"envoy_cluster": "redis_bridge"}"#), "{message}");
        assert!(message.contains("--redis HOST:PORT") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_attribute_that_another_route_supplies_is_not_called_unknown() {
    let config = |name: &str| {
        let mut config = limit("by", json!([name]));
        config["attributes"] = json!({"owner": {"first_of": ["shop", "user"]}});
        config["routes"] = json!([{"match": ["/shops/{shop}", "/users/{user}"]}]);
        config
    };
    assert_says(config("shop"), "path parameter {shop}, which the top level lacks; move this rule");
    assert_says(config("owner"), r#""owner" comes from the path parameter {shop} or {user}"#);
    let routes = json!([{"match": "/shops/{shop}"}, {"match": "/a", "dedupe": {"by": ["shop"]}}]);
    assert_says(json!({"routes": routes}), "{shop}, which this route's patterns lack");
}

#[test]
fn a_count_is_told_the_range_of_its_own_field() {
    for (config, range) in [
        (limit("cost", json!(-1)), "from 0 to 1000000000"),
        (limit("burst", json!(0.5)), "from 1 to 1000000000"),
        (json!({"idempotency": {"scope": [], "key": {"min_length": -1}}}), "from 1 to 4096"),
        (json!({"client_ip": {"ipv6_prefix": "/64"}}), "from 1 to 128"),
        (json!({"client_ip": {"trusted_hops": -1}}), "from 0 to 32"),
    ] {
        assert_says(config, range);
    }
    assert_eq!(onceward("check -", limit("cost", json!(null)).to_string()).status, 0);
}

#[test]
fn a_route_skips_only_the_top_levels_limits() {
    let mut config = limit("by", json!([]));
    let own = json!([{"name": "own", "quota": 1, "window": "1m"}]);
    config["routes"] =
        json!([{"match": "/a", "limits": own}, {"match": "/b", "skip_limits": ["a", "own"]}]);
    assert_says(config, r#"skip_limits[1]: unknown top-level limit "own"; allowed: a"#);
}

#[test]
fn a_key_in_place_of_its_variable_is_not_printed() {
    const KEY: &str = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";
    for encrypt in [json!(KEY), json!({"keys_from_env": KEY}), json!({"keys_from_env": [KEY]})] {
        let outcome = onceward("check -", json!({"store": {"encrypt": encrypt}}).to_string());
        outcome.assert_fails(1, "never the keys themselves");
        assert!(!outcome.stderr.contains(KEY), "{}", outcome.stderr);
    }
}
