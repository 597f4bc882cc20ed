//! Tests in conditions, built-in attributes, partial parameters and trusted proxies.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, attribute, keyed, limit, merged, route};

#[test]
fn a_warning_names_its_member_of_a_list_of_conditions() {
    let second = limit(json!({"when": [{"plan": "free"}, {"plan": "trial*"}]}));
    assert_warns(second, "literal-value", "limits[0].when[1].plan", r#"{"prefix": ...}"#);
    let only = keyed(json!({"detach": {"unless": [{"bearer": "sk_*"}]}}));
    assert_warns(only, "literal-value", "idempotency.detach.unless[0].bearer", "no wildcards");
    let host =
        merged(limit(json!({"when": [{"x": "a.test"}]})), attribute(json!({"header": "Host"})));
    assert_warns(host, "raw-host", "limits[0].when[0].x", r#"the built-in "host""#);
}

#[test]
fn a_prefix_or_a_built_in_can_have_a_value_that_no_request_has() {
    for (name, value, kind, says) in [
        ("bearer", json!({"prefix": "sk_*"}), "literal-value", "plain text"),
        ("bearer", json!({"prefix": "Bearer "}), "impossible-value", "the token alone"),
        ("method", json!("POTS"), "unusual-method", "did you mean POST?"),
        ("host", json!("*.example.com"), "literal-value", "no wildcards"),
        ("host", json!("example.com/v1"), "impossible-value", "the name alone"),
        ("route", json!("serach"), "impossible-value", r#"did you mean "search"?"#),
        ("route", json!("/search"), "impossible-value", "no route is named"),
    ] {
        let routes = json!({"routes": [{"match": "/search", "name": "search"}]});
        let config = merged(limit(json!({"when": {name: value}})), routes);
        assert_warns(config, kind, &format!("limits[0].when.{name}"), says);
    }
    let when = json!({
        "authorization": {"prefix": "Bot "}, "plan": {"prefix": "free "}, "region": {"cidr": "10.0.0.0/8"},
        "method": "post", "host": "API.example.com", "route": ["GET /a/{id}", "other"],
    });
    assert_clean(merged(limit(json!({"when": when, "by": ["host"]})), route("GET /a/{id}")));
}

#[test]
fn a_wider_test_hides_an_override() {
    let overrides = |first: &Value, second: &Value| {
        limit(json!({"overrides": [{"when": first, "quota": 8}, {"when": second, "quota": 9}]}))
    };
    for (wide, narrow) in [
        (json!({"plan": {"prefix": "te"}}), json!({"plan": "team"})),
        (json!({"plan": {"prefix": "team"}}), json!({"plan": "team"})),
        (json!({"plan": {"prefix": "te"}}), json!({"plan": {"prefix": "tea"}})),
        (json!({"plan": {"present": true}}), json!({"plan": {"cidr": "::1"}})),
        (json!({"plan": {"present": true}}), json!({"plan": "team"})),
        (json!([{"plan": "team"}, {"region": "eu"}]), json!([{"region": "eu"}])),
    ] {
        let place = "limits[0].overrides[1]";
        assert_warns(overrides(&wide, &narrow), "hidden-override", place, "overrides[0]");
        assert_clean(overrides(&narrow, &wide));
    }
    assert_clean(overrides(&json!({"plan": {"present": false}}), &json!({"plan": "team"})));
}

#[test]
fn an_override_must_contradict_every_member_of_when_to_be_hidden() {
    let under =
        |when| limit(json!({"when": when, "overrides": [{"when": {"plan": "team"}, "quota": 9}]}));
    let never = under(json!([{"plan": "free"}, {"plan": {"present": false}}]));
    assert_warns(never, "hidden-override", "limits[0].overrides[0]", "`when` allows none");
    assert_clean(under(json!([{"plan": "free"}, {"region": "eu"}])));
    assert_clean(under(json!({"plan": {"present": true}})));
}

#[test]
fn a_partial_parameter_hides_only_what_it_matches() {
    let routes = |first, second| json!({"routes": [{"match": first}, {"match": second}]});
    for (wide, narrow) in [
        ("/a/{id}", "/a/{id}:cancel"),
        ("/a/{id}:cancel", "/a/all:cancel"),
        ("/a/{id}.gz", "/a/v{name}.tar.gz"),
        ("{shop}.example.com/a", "www.example.com/a"),
        ("{shop}.example.com/a", "{store}.example.com:8443/a"),
    ] {
        assert_warns(routes(wide, narrow), "hidden-route", "routes[1].match", wide);
        assert_clean(routes(narrow, wide));
    }
    for (first, second) in [
        ("/a/{id}:cancel", "/a/{id}:undo"),
        ("/a/{id}.json", "/a/.json"),
        ("{shop}.example.com/a", "example.com/a"),
        ("{shop}.example.com/a", "a.b.example.com/a"),
    ] {
        assert_clean(routes(first, second));
    }
}

#[test]
fn the_text_around_a_parameter_is_literal() {
    for pattern in ["/users/${id}", "/files/{name}.*"] {
        assert_warns(route(pattern), "literal-pattern", "routes[0].match", "only that very text");
    }
    assert_clean(route("/v{number}/{id}:cancel"));
}

#[test]
fn a_choice_after_the_route_is_never_read_unless_that_name_is_taken() {
    let config = attribute(json!({"first_of": ["route", "bearer"]}));
    assert_warns(
        config.clone(),
        "hidden-choice",
        "attributes.x.first_of[0]",
        r#"put "route" last"#,
    );
    assert_clean(merged(config, route("/lines/{route}")));
}

#[test]
fn the_whole_credential_proves_an_identity_and_the_host_does_not() {
    assert_clean(keyed(json!({"scope": ["authorization"]})));
    let config = keyed(json!({"scope": ["host", "route", "method"]}));
    assert_warns(config, "guessable-scope", "idempotency.scope", "guesses");
}

#[test]
fn a_range_of_all_addresses_trusts_the_client() {
    let trusting = |ranges| json!({"client_ip": {"trusted_ranges": ranges}});
    let all = trusting(json!(["10.0.0.0/8", "::/0"]));
    assert_warns(all, "forgeable-ip", "client_ip.trusted_ranges", "in x-forwarded-for");
    assert_clean(trusting(json!("10.0.0.0/8")));
}
