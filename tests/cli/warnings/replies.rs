//! Errors and CORS.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, merged};

#[test]
fn an_error_of_any_kind_has_its_placeholders_only_in_the_body() {
    for (error, place, says) in [
        (json!({"body": {"wait": "{retry_after}s"}}), "body", r#"under "rate-limited""#),
        (json!({"body": ["{ code }"]}), "body", "{ code } is sent as it stands"),
        (json!({"body": {"error": "{{code}}"}}), "body", "one pair of braces"),
        (json!({"body": {"error": "${detail}"}}), "body", "no $"),
        (json!({"headers": {"X-Error": "{code}"}}), "headers.X-Error", "only `body`"),
        (json!({"type": "https://example.com/{code}"}), "type", "only `body`"),
    ] {
        let config = json!({"errors": {"*": error}});
        assert_warns(config, "literal-placeholder", &format!("errors.*.{place}"), says);
    }
    let body = json!({"error": {"code": "{code}", "text": "{title}: {detail} {0} {}", "more": {}}});
    assert_clean(json!({"errors": {"*": {"body": body}}}));
    assert_clean(json!({"errors": {"*": {"body": ["{first_seen}", "{first_request_id}"]}}}));
}

#[test]
fn an_errors_body_is_json_whatever_its_type_says() {
    let typed = |value: &str| json!({"headers": {"Content-Type": value}});
    let all = |error: Value| json!({"errors": {"*": error}});
    for config in [
        all(merged(typed("text/html"), json!({"body": "<h1>Slow down</h1>"}))),
        all(merged(typed("text/plain"), json!({"body": "Slow down"}))),
        all(json!({"body": "<h1>Slow down</h1>"})),
        all(json!({"body": r#"{"error": "slow down"}"#})),
    ] {
        assert_warns(config, "body-is-json", "errors.*.body", "quotes");
    }
    let own =
        json!({"routes": [{"match": "/a", "errors": {"rate-limited": {"body": "Slow down"}}}]});
    let inherited = merged(all(typed("text/plain")), own);
    assert_warns(inherited, "body-is-json", "routes[0].errors.rate-limited.body", "quotes");
    assert_warns(
        all(typed("text/xml")),
        "body-is-json",
        "errors.*.headers.Content-Type",
        "JSON all the same",
    );
    assert_clean(all(merged(typed("application/vnd.api+json"), json!({"body": "Slow down"}))));
    assert_warns(
        all(json!({"type": "urn:a", "body": {}})),
        "no-effect",
        "errors.*.type",
        "not sent",
    );
}

#[test]
fn an_origin_has_no_default_port() {
    let config = json!({"cors": {"allow_origins": ["http://a.test:443", "https://a.test:443"]}});
    assert_warns(config, "impossible-value", "cors.allow_origins[1]", r#"write "https://a.test""#);
}
