//! A setting is a fault only where the config makes it one.

use serde_json::{Value, json};

use super::*;

fn keyed_on(pattern: &str) -> Envoy {
    Envoy::new([
        plugin(json!({"routes": [{"match": pattern, "idempotency": {"scope": []}}]})),
        latch(),
    ])
}

fn with_header(name: &str, mut test: Value) -> Value {
    test["name"] = name.into();
    json!({"prefix": "/", "headers": [test]})
}

fn regex(expression: &str) -> Value {
    json!({"safe_regex": {"regex": expression}})
}

#[test]
fn a_mirror_matters_only_if_its_route_can_take_a_keyed_request() {
    let template =
        |text: &str| json!({"path_match_policy": {"typed_config": {"path_template": text}}});
    let cases = [
        ("POST /pay", json!({"prefix": "/"}), true),
        ("POST /pay", json!({"prefix": "/pa"}), true),
        ("POST /pay", json!({"prefix": "/search"}), false),
        ("POST /pay", json!({"prefix": "/PAY"}), false),
        ("POST /pay", json!({"prefix": "/PAY", "case_sensitive": false}), true),
        ("POST /payments", json!({"path_separated_prefix": "/pay"}), false),
        ("POST /pay", json!({"path": "/pay/refund"}), false),
        ("POST /shops/{shop}/orders", json!({"prefix": "/shops/acme"}), true),
        ("POST /shops/{shop}/orders", json!({"path": "/shops/acme/orders"}), true),
        ("POST /shops/{shop}/orders", json!({"prefix": "/shops/acme/carts"}), false),
        ("POST /jobs/{name}:cancel", json!({"prefix": "/jobs/night"}), true),
        ("POST /jobs/{name}:cancel", json!({"path": "/jobs/night"}), false),
        ("POST /files/{rest...}", json!({"prefix": "/files/a/b/"}), true),
        ("POST /v1/pay", regex("/v[0-9]+/pay"), true),
        ("POST /v1/pay", regex("/v[0-9]+/search"), false),
        ("POST /v1/pay", regex("/search|/v1/pay"), true),
        ("POST /orders/{id}", regex("^/orders?/[0-9]+"), true),
        ("POST /orders/{id}", regex("/users/[0-9]+"), false),
        ("POST /orders/{id}", template("/orders/*"), true),
        ("POST /orders/{id}", template("/users/{id}"), false),
        ("/pay", json!({"connect_matcher": {}}), false),
        ("GET /pay", json!({"prefix": "/"}), false),
        ("/pay", with_header(":method", json!({"string_match": {"exact": "GET"}})), false),
        ("/pay", with_header(":method", json!({"exact_match": "GET", "invert_match": true})), true),
        ("/pay", with_header(":method", json!({"string_match": regex("GET|HEAD")})), false),
        ("/pay", with_header("Idempotency-Key", json!({"present_match": false})), false),
        ("/pay", with_header("x-canary", json!({"present_match": true})), true),
    ];
    for (pattern, rule, matters) in cases {
        let findings = keyed_on(pattern).with_routes(json!([mirrored(rule.clone())])).findings();
        assert_eq!(findings, if matters { &["mirroring"][..] } else { &NONE }, "{pattern} {rule}");
    }
}

#[test]
fn an_earlier_envoy_route_may_take_all_the_keyed_requests() {
    for (rule, takes_all) in [
        (json!({"prefix": "/orders/"}), true),
        (regex("/orders/[^/]+"), true),
        (with_header(":method", json!({"string_match": {"exact": "POST"}})), true),
        (with_header("idempotency-key", json!({"present_match": true})), true),
        (json!({"path": "/orders/5"}), false),
        (with_header("x-canary", json!({"present_match": true})), false),
        (json!({"prefix": "/", "query_parameters": [{"name": "a"}]}), false),
    ] {
        let routes = json!([route(rule.clone()), mirrored(json!({"prefix": "/"}))]);
        assert_eq!(
            keyed_on("POST /orders/{id}").with_routes(routes).findings().is_empty(),
            takes_all,
            "{rule}"
        );
    }
}

#[test]
fn a_route_of_the_config_may_opt_out() {
    let mut config = keyed();
    config["routes"] = json!([{"match": "/search/{rest...}", "idempotency": {"enabled": false}}]);
    let findings = |rule| {
        Envoy::new([plugin(&config), latch()]).with_routes(json!([mirrored(rule)])).findings()
    };
    assert_eq!(findings(json!({"path_separated_prefix": "/search"})), NONE);
    // This one takes /searches too.
    assert_eq!(findings(json!({"prefix": "/search"})), ["mirroring"]);
}

#[test]
fn a_pattern_with_a_host_concerns_the_virtual_host_that_envoy_picks() {
    let any = json!({"prefix": "/"});
    for (pattern, mirrored_domain, other_domain, matters) in [
        ("api.test/pay", "api.test", "*", true),
        ("api.test/pay", "www.test", "*", false),
        ("api.test/pay", "*", "www.test", true),
        ("api.test/pay", "*", "*.test", false),
        ("api.test/pay", "api.test:8443", "www.test", true),
        ("{shop}.shops.test/pay", "acme.shops.test", "*", true),
        ("{shop}.shops.test/pay", "*.test", "www.test", true),
    ] {
        let hosts = json!([
            {"domains": [other_domain], "routes": [route(any.clone())]},
            {"domains": [mirrored_domain], "routes": [mirrored(any.clone())]},
        ]);
        assert_eq!(
            keyed_on(pattern).with_hosts(hosts).findings().len(),
            usize::from(matters),
            "{pattern} {mirrored_domain}"
        );
    }
}

#[test]
fn a_rule_that_leaves_max_retries_at_zero_is_harmless() {
    for (action, value, matters) in [
        ("ADD_IF_ABSENT", "3", false),
        ("OVERWRITE_IF_EXISTS_OR_ADD", "0", false),
        ("overwrite_if_exists", "3", true),
        ("APPEND_IF_EXISTS_OR_ADD", "0", true),
    ] {
        let mut envoy = keyed_on("/pay");
        envoy.manager()["route_config"]["request_headers_to_add"] = json!([{"header": {"key": "X-Envoy-Max-Retries", "value": value}, "append_action": action}]);
        assert_eq!(envoy.findings().len(), usize::from(matters), "{action}");
    }
}

#[test]
fn limits_alone_need_no_latch_and_may_come_before_authorisation() {
    let mut envoy =
        Envoy::new([plugin(limited("bearer")), filter("ext_authz", "ExtAuthz", json!({}))])
            .with_routes(json!([mirrored(json!({"prefix": "/"}))]));
    envoy.manager()["proxy_100_continue"] = true.into();
    envoy.manager()["use_remote_address"] = false.into();
    assert_eq!(envoy.findings(), NONE);
    assert_eq!(Envoy::new([plugin(limited("body_sha256"))]).findings(), ["latch-missing"]);
}

#[test]
fn an_idle_filter_behind_onceward_is_no_fault() {
    let idle = [
        filter("rbac", "RBAC", json!({"shadow_rules": {}})),
        filter("rbac", "RBAC", json!({"rules": {"action": "LOG"}})),
        filter("jwt_authn", "JwtAuthentication", json!({"rules": [{"match": {"prefix": "/"}}]})),
        filter("cors", "Cors", json!({})),
        filter("ext_authz", "ExtAuthz", json!({})),
    ];
    let mut exempt = route(json!({"prefix": "/"}));
    exempt["typed_per_filter_config"] = json!({"ext_authz": {"@type": format!("{TYPE}.filters.http.ext_authz.v3.ExtAuthzPerRoute"), "disabled": true}});
    let filters = [plugin(keyed()), latch()].into_iter().chain(idle);
    assert_eq!(Envoy::new(filters).with_routes(json!([exempt])).findings(), NONE);
}

#[test]
fn the_bearer_is_lost_only_if_a_provider_removes_it_and_nothing_stands_in() {
    let findings = |config: Value, provider: Value, prefix: &str| {
        let rules = json!([{"match": {"prefix": prefix}, "requires": {"provider_name": "p"}}]);
        let jwt = filter(
            "jwt_authn",
            "JwtAuthentication",
            json!({"providers": {"p": provider}, "rules": rules}),
        );
        Envoy::new([jwt, plugin(config)]).findings()
    };
    assert_eq!(findings(limited("bearer"), json!({}), "/"), ["bearer-removed"]);
    assert_eq!(findings(limited("bearer"), json!({"forward": true}), "/"), NONE);
    assert_eq!(findings(limited("bearer"), json!({"from_cookies": ["jwt"]}), "/"), NONE);
    assert_eq!(findings(limited("bearer"), json!({}), "/admin"), NONE);
    let mut either = limited("caller");
    either["attributes"] =
        json!({"sub": {"jwt": "sub"}, "caller": {"first_of": ["sub", "bearer"]}});
    assert_eq!(findings(either, json!({"payload_in_metadata": "payload"}), "/"), NONE);
}

#[test]
fn a_mapper_for_envoys_own_replies_is_harmless() {
    let status = json!({"status_code_filter": {"comparison": {}}});
    let flag = json!({"response_flag_filter": {"flags": ["UF"]}});
    for (test, matters) in [
        (json!({"and_filter": {"filters": [status, flag]}}), false),
        (json!({"or_filter": {"filters": [status, flag]}}), true),
    ] {
        let mut envoy = keyed_on("/pay");
        envoy.manager()["local_reply_config"] =
            json!({"mappers": [{"filter": test, "status_code": 500}]});
        assert_eq!(envoy.findings().len(), usize::from(matters), "{test}");
    }
}
