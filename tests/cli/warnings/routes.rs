//! Patterns, and the routes that they hide.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, keyed, merged, route};

#[test]
fn a_path_without_its_slash_is_taken_for_a_host() {
    for (pattern, mended) in [
        ("POST v1/login", "POST /v1/login"),
        ("api/V1/login", "/api/V1/login"),
        ("v1.0/login", "/v1.0/login"),
        (".well-known/x", "/.well-known/x"),
        ("GET index.php/login", "GET /index.php/login"),
        ("POST/login", "POST /login"),
        ("post:/login", "POST /login"),
    ] {
        assert_warns(
            route(pattern),
            "path-as-host",
            "routes[0].match",
            &format!("write {mended:?}"),
        );
    }
    for host in ["api.test", "API.test.", "localhost", "api:8080", "10.0.0.1", "[::1]"] {
        assert_clean(route(&format!("POST {host}/login")));
    }
}

#[test]
fn another_routers_syntax_is_literal_in_a_pattern() {
    for segment in
        ["<id>", "<int:id>", ":id", "*", "**", "[id]", "[0-9]+", "(a|b)", ".+", "a$", "..."]
    {
        assert_warns(
            route(&format!("/users/{segment}")),
            "literal-pattern",
            "routes[0].match",
            "{id}",
        );
    }
    for path in ["/v1/things:batch", "/odata/$metadata", "/Products(1)", "/@me", "/a.json"] {
        assert_clean(route(path));
    }
}

#[test]
fn a_misspelt_method_gets_a_suggestion() {
    let methods = keyed(json!({"methods": ["put", "POTS"]}));
    assert_warns(methods, "unusual-method", "idempotency.methods[1]", "did you mean POST?");
    assert_warns(route("ANY /a"), "unusual-method", "routes[0].match", "leave it out");
}

#[test]
fn a_hidden_route_names_the_first_that_hides_it() {
    let config =
        json!({"routes": [{"match": "/a/{x}"}, {"match": "/{y}/b"}, {"match": "GET /a/b"}]});
    assert_warns(config, "hidden-route", "routes[2].match", r#""/a/{x}" in routes[0]"#);
}

#[test]
fn a_rule_needs_its_parameter_in_every_pattern_of_its_route() {
    let on = |patterns: &[&str], rule: &Value| json!({"routes": [merged(json!({"match": patterns}), rule.clone())]});
    let by_id = json!({"name": "a", "quota": 1, "window": "1s", "by": ["id"]});
    for (rule, place, cost) in [
        (json!({"limits": [by_id]}), "limits[0].by", "all share one budget"),
        (keyed(json!({"scope": ["bearer", "id"]})), "idempotency.scope", "get 400"),
        (json!({"dedupe": {"by": ["bearer", "id"]}}), "dedupe.by", "are never de-duplicated"),
    ] {
        let config = on(&["PUT /a/{id}", "PUT /b/{order}", "PUT /c/{id}"], &rule);
        let says = format!(r#""PUT /b/{{order}}" has no {{id}}, so its requests {cost}"#);
        assert_warns(config, "missing-parameter", &format!("routes[0].{place}"), &says);
        assert_clean(on(&["PUT /a/{id}", "PUT /b/{id}/{more}"], &rule));
    }
    let skipping = json!({"limits": [merged(by_id, json!({"on_missing": "skip"}))]});
    assert_clean(on(&["/a/{id}", "/b"], &skipping));
}
