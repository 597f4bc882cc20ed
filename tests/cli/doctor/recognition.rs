//! Which Wasm plugins are Onceward's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;

#[test]
fn another_plugin_is_not_the_filter_whatever_its_name() {
    let configs = [
        json!({}).to_string(),
        String::new(),
        json!({"namespace": "shop"}).to_string(),
        json!({"role": "admin"}).to_string(),
        json!({"routes": [{"match": "/a", "header": "b"}]}).to_string(),
        json!({"limits": [{"key": "ip", "per_second": 5}]}).to_string(),
        json!({"services": {}, "actionSets": [{"name": "a", "quota": 1, "window": "1s"}]})
            .to_string(),
        "SecRuleEngine On".to_owned(),
    ];
    for config in configs {
        let other = wasm("onceward", "/other.wasm", &config);
        assert_eq!(Envoy::new([other.clone()]).findings(), ["not-on"], "{config}");
        assert_eq!(Envoy::new([other, plugin(keyed()), latch()]).findings(), NONE, "{config}");
    }
}

#[test]
fn a_refused_config_is_known_by_its_fields() {
    for config in [
        r#"{"limits": [{"name": "a", "quota": 5, "widnow": "1m"}]}"#,
        r#"{"limts": [{"name": "a", "quota": 5, "window": "1m"}]}"#,
        r#"{"idempotency": {"scope": ["nobody"]}}"#,
        r#"{"idempotency": {"scope": [],}}"#,
        "idempotency:\n  scope: []",
    ] {
        assert_eq!(Envoy::new([plugin(config)]).findings(), ["config-refused"], "{config}");
    }
}

#[test]
fn a_config_that_says_little_is_known_by_its_module() {
    assert_eq!(Envoy::new([plugin("{}"), latch()]).findings(), NONE);
    assert_eq!(Envoy::new([wasm("a", "/etc/onceward.wasm", "{}")]).findings(), NONE);
    assert_eq!(Envoy::new([plugin(""), latch()]).findings(), ["config-refused"]);
    let hidden = Envoy::new([plugin(keyed()), wasm("second", "/3f9a.wasm", "[redacted]")]);
    assert_eq!(hidden.findings(), ["not-inspected"]);
}

#[test]
fn a_config_may_be_bytes_or_a_struct() {
    let bytes = BASE64_STANDARD.encode(keyed().to_string());
    for (kind, value) in [("BytesValue", json!(bytes)), ("Struct", keyed())] {
        let mut ours = plugin("");
        ours["typed_config"]["config"]["configuration"] =
            json!({"@type": format!("type.googleapis.com/google.protobuf.{kind}"), "value": value});
        assert_eq!(Envoy::new([ours]).findings(), ["latch-missing"], "{kind}");
    }
}

#[test]
fn a_filter_is_found_inside_a_matcher_and_a_composite() {
    let wrap = |inner: Value, matcher: Value| {
        let url = format!("{TYPE}.common.matching.v3.ExtensionWithMatcher");
        json!({"name": "wrapper", "typed_config": {"@type": url, "extension_config": inner, "xds_matcher": matcher}})
    };
    let action = json!({
        "@type": format!("{TYPE}.filters.http.composite.v3.ExecuteFilterAction"),
        "typed_config": filter("ext_authz", "ExtAuthz", json!({})),
    });
    let matcher = json!({"on_no_match": {"action": {"typed_config": action}}});
    let composite = wrap(filter("composite", "Composite", json!({})), matcher);
    let envoy = Envoy::new([wrap(plugin(keyed()), json!({})), latch(), composite]);
    assert_eq!(envoy.findings(), ["auth-behind-filter"]);
}
