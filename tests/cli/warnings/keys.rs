//! Idempotency keys and business ids.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, attribute, deduped, keyed, lines, merged};

#[test]
fn dedupe_needs_a_method_in_every_pattern() {
    let config = json!({"routes": [{"match": ["PUT /a/{id}", "/b/{id}"], "dedupe": {"by": ["bearer", "id"]}}]});
    assert_warns(config, "dedupe-any-method", "routes[0].match[1]", r#""POST /b/{id}""#);
}

#[test]
fn idempotency_that_protects_nothing_is_reported() {
    let on_route = |top: Value, pattern: &str, own: Value| {
        merged(keyed(top), json!({"routes": [{"match": pattern, "idempotency": own}]}))
    };
    let (off, place) = (json!({"enabled": false}), "routes[0].idempotency");
    let required = json!({"required": true});
    assert_warns(
        on_route(off.clone(), "POST /a", required.clone()),
        "no-effect",
        place,
        "stays off",
    );
    assert_clean(on_route(off, "POST /a", json!({"enabled": true})));
    assert_warns(on_route(json!({}), "GET /a", required), "no-effect", place, "add its method");
    assert_clean(on_route(json!({}), "GET /a", json!({"methods": ["GET"]})));
    let detach = on_route(json!({}), "POST /a", json!({"detach": {"envoy_cluster": "app"}}));
    assert_warns(detach, "no-effect", "routes[0].idempotency.detach", "stays off");
    assert_warns(keyed(json!({"methods": []})), "no-effect", "idempotency.methods", "no method");
    for (field, says) in [("release_on", "runs again"), ("unknown_on", "gets no replay")] {
        let config = keyed(json!({field: ["2xx"]}));
        assert_warns(config, "success-not-stored", &format!("idempotency.{field}"), says);
    }
}

#[test]
fn dedupe_may_list_its_methods_in_place_of_the_pattern() {
    assert_clean(
        json!({"routes": [{"match": "/a", "dedupe": {"by": ["bearer"], "methods": ["POST"]}}]}),
    );
    let place = "routes[0].dedupe.methods";
    let misspelt = deduped(json!({"methods": ["POST", "PTU"]}));
    assert_warns(misspelt, "unusual-method", &format!("{place}[1]"), "did you mean PUT?");
    for methods in [json!([]), json!(["PUT"])] {
        assert_warns(
            deduped(json!({"methods": methods})),
            "no-effect",
            place,
            "nothing is de-duplicated",
        );
    }
}

#[test]
fn a_comparison_can_ignore_nothing_or_refuse_every_retry() {
    let compare = |fields| keyed(json!({"compare": fields}));
    let wild = compare(json!({"ignore": ["/sent_at", "/items/*/at"]}));
    assert_warns(wild, "literal-pointer", "idempotency.compare.ignore[1]", "no wildcards");
    let traced = compare(json!({"headers": ["X-Account", "X-Request-Id"]}));
    assert_warns(traced, "unstable-header", "idempotency.compare.headers[1]", "gets 422");
    let nested = attribute(json!({"body": "/payload", "json": "/event.id"}));
    assert_warns(nested, "literal-pointer", "attributes.x.json", "step down with slashes");
}

#[test]
fn a_key_from_an_attribute_replaces_the_header_and_needs_its_parameter() {
    let both = merged(
        keyed(json!({"key_from": "x", "header": "X-Key"})),
        attribute(json!({"body": "/token"})),
    );
    assert_warns(both, "no-effect", "idempotency.header", "first_of");
    let route =
        merged(json!({"match": ["PUT /a/{id}", "PUT /b"]}), keyed(json!({"key_from": "id"})));
    assert_warns(
        json!({"routes": [route]}),
        "missing-parameter",
        "routes[0].idempotency.key_from",
        "never have a key",
    );
}

#[test]
fn replayed_cookies_need_a_scope() {
    assert_clean(keyed(json!({"replay_cookies": ["sid"]})));
    let mut anonymous = keyed(json!({"scope": [], "replay_cookies": ["sid"]}));
    anonymous["accept_warnings"] = json!(["guessable-scope"]);
    let found = lines("check -", &anonymous);
    let [line] = &found[..] else { panic!("{found:#?}") };
    assert!(
        line.starts_with("idempotency.replay_cookies: ") && line.ends_with("[shared-cookies]"),
        "{line}"
    );
}

#[test]
fn a_star_in_a_list_of_names_is_no_wildcard() {
    for (fields, place) in [
        (json!({"replay_cookies": ["sid", "*"]}), "replay_cookies[1]"),
        (json!({"compare": {"headers": ["X-*"]}}), "compare.headers[0]"),
        (
            json!({"detach": {"remove_response_headers": ["x-*"]}}),
            "detach.remove_response_headers[0]",
        ),
    ] {
        assert_warns(keyed(fields), "literal-name", &format!("idempotency.{place}"), "no wildcard");
    }
}

#[test]
fn a_caller_is_no_key() {
    assert_warns(keyed(json!({"key_from": "ip"})), "shared-key", "idempotency.key_from", "one key");
    assert_clean(keyed(json!({"key_from": "body_sha256"})));
}
