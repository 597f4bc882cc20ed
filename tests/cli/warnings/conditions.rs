//! Conditions that never hold, and overrides that no request reaches.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, attribute, deduped, keyed, limit, merged};

#[test]
fn a_condition_compares_whole_values_as_text() {
    for (value, name, says) in [
        ("sk_test_*", "literal-value", "no wildcards"),
        ("^sk_", "literal-value", "no wildcards"),
        (">= 100", "literal-value", "or operators"),
        ("!free", "literal-value", "`unless`"),
        ("free, trial", "literal-value", "as a list"),
        ("10.0.0.0/8", "range-as-text", r#"{"cidr": "10.0.0.0/8"}"#),
        ("2001:db8::/32", "range-as-text", "trusted_ranges"),
        ("free ", "impossible-value", "no space"),
    ] {
        assert_warns(
            limit(json!({"when": {"plan": ["team", value]}})),
            name,
            "limits[0].when.plan",
            says,
        );
    }
    for value in ["*/*", "10.0.0.1", "CN=ann,O=Acme", "text/html", "<none>"] {
        assert_clean(limit(json!({"when": {"plan": value}})));
    }
    assert_clean(limit(json!({"unless": {"ip": "10.0.0.0/8"}})));
    let prefixed = limit(json!({"unless": {"bearer": "Bearer abc"}}));
    assert_warns(prefixed, "impossible-value", "limits[0].unless.bearer", "the token alone");
    for (path, value, says) in [
        (["request", "method"], "post", "upper case"),
        (["request", "url_path"], "login", "a slash"),
        (["source", "address"], "10.0.0.1", "port"),
    ] {
        let config =
            merged(limit(json!({"when": {"x": value}})), attribute(json!({"property": path})));
        assert_warns(config, "impossible-value", "limits[0].when.x", says);
    }
}

#[test]
fn the_conditions_of_overrides_and_of_dedupe_are_checked_too() {
    let config = limit(json!({"overrides": [{"when": {"bearer": "sk_*"}, "quota": 1}]}));
    assert_warns(config, "literal-value", "limits[0].overrides[0].when.bearer", "no wildcards");
    let dedupe = json!({"by": ["bearer", "id"], "when": {"id": "evt_*"}});
    let config = json!({"routes": [{"match": "PUT /{id}", "dedupe": dedupe}]});
    assert_warns(config, "literal-value", "routes[0].dedupe.when.id", "no wildcards");
}

#[test]
fn an_override_is_reported_only_if_no_request_reaches_it() {
    let overrides = |conditions: &Value| {
        let conditions = conditions.as_array().unwrap().iter();
        let overrides: Vec<_> = conditions.map(|when| json!({"when": when, "quota": 9})).collect();
        limit(json!({"overrides": overrides}))
    };
    for conditions in [
        json!([{"plan": "team"}, {"plan": "team"}]),
        json!([{"plan": ["team", "pro"]}, {"plan": "pro", "region": "eu"}]),
        json!([{"region": "eu"}, {"plan": "pro", "region": "eu"}]),
        json!([{"plan": "team"}, {"plan": "pro"}, {"plan": ["pro", "team"]}]),
        json!([{"ip": "10.9.9.9/8"}, {"ip": ["10.1.0.0/16", "10.2.3.4"]}]),
    ] {
        let last = conditions.as_array().unwrap().len() - 1;
        let (place, says) =
            (format!("limits[0].overrides[{last}]"), format!("overrides[{}]", last - 1));
        assert_warns(overrides(&conditions), "hidden-override", &place, &says);
    }
    for conditions in [
        json!([{"plan": "team", "region": "eu"}, {"plan": "team"}]),
        json!([{"plan": "team"}, {"plan": ["team", "pro"]}]),
        json!([{"plan": "eu"}, {"region": "eu"}]),
        json!([{"ip": "10.1.0.0/16"}, {"ip": "10.0.0.0/8"}]),
        json!([{"ip": "0.0.0.0/0"}, {"ip": "2001:db8::/32"}]),
    ] {
        assert_clean(overrides(&conditions));
    }
}

#[test]
fn a_limits_own_conditions_can_hide_an_override_or_the_limit() {
    let beside = |field: &str, name: &str, value: &str| {
        limit(json!({field: {name: value}, "overrides": [{"when": {name: "team"}, "quota": 9}]}))
    };
    let place = "limits[0].overrides[0]";
    assert_warns(beside("unless", "plan", "team"), "hidden-override", place, "`unless` exempts");
    assert_warns(beside("when", "plan", "free"), "hidden-override", place, "`when` allows none");
    // A list claim can hold both.
    assert_clean(beside("when", "groups", "free"));
    let undone = limit(json!({"when": {"plan": "free"}, "unless": {"plan": ["free", "pro"]}}));
    assert_warns(undone, "no-effect", "limits[0].unless", "never applies");
}

#[test]
fn the_conditions_of_detach_are_checked_where_they_are_written() {
    let wild = json!({"bearer": "sk_*"});
    let route = json!({"routes": [{"match": "/a", "idempotency": {"detach": {"timeout": "1m"}}}]});
    let inherited = merged(keyed(json!({"detach": {"when": wild}})), route);
    assert_warns(inherited, "literal-value", "idempotency.detach.when.bearer", "no wildcards");
    let own = deduped(json!({"detach": {"unless": wild}}));
    assert_warns(own, "literal-value", "routes[0].dedupe.detach.unless.bearer", "no wildcards");
    let address = deduped(json!({"detach": {"envoy_cluster": "api.test:80"}}));
    assert_warns(
        address,
        "address-as-cluster",
        "routes[0].dedupe.detach.envoy_cluster",
        "--upstream",
    );
}
