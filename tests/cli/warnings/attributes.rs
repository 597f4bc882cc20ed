//! Attributes that read nothing, or that name no one caller.

use serde_json::json;

use super::{assert_clean, assert_warns, attribute, keyed, limit, merged};

#[test]
fn a_character_set_is_no_regular_expression() {
    let key = |key| keyed(json!({"key": key}));
    for (charset, says) in [
        ("[^ ]", "does not negate"),
        ("^ ", "does not negate"),
        ("^[a-z]+$", "no regular expression"),
        ("[a-z]{8,}", "no regular expression"),
        ("[[:alnum:]]", "has no names"),
        ("hex", "has no names"),
        ("A-z0-9", "are ranges"),
        ("a-z.-_", "are ranges"),
    ] {
        let config = key(json!({"charset": charset}));
        assert_warns(config, "literal-charset", "idempotency.key.charset", says);
    }
    let first = key(json!({"first_charset": "[^0-9]"}));
    assert_warns(first, "literal-charset", "idempotency.key.first_charset", "does not negate");
    let apart = key(json!({"charset": "0-9", "first_charset": "k"}));
    assert_warns(apart, "impossible-value", "idempotency.key", "every key gets 400");
    for charset in ["A-Za-z0-9_.:-", "[a-f0-9-]", "!-~", "a-z^", r"\^a-z", "0123456789abcdef"] {
        assert_clean(key(json!({"charset": charset})));
    }
}

#[test]
fn a_claim_or_a_pointer_in_another_syntax_reads_nothing() {
    for claim in ["billing.plan", "$.billing.plan", "/billing/plan"] {
        let config = attribute(json!({"jwt": claim}));
        assert_warns(config, "literal-claim", "attributes.x.jwt", r#"["billing", "plan"]"#);
    }
    for claim in [
        json!("https://example.com/plan"),
        json!("cognito:groups"),
        json!(["kubernetes.io", "pod"]),
    ] {
        assert_clean(attribute(json!({"jwt": claim})));
    }
    for (pointer, says) in [
        ("/items/*/id", "no wildcards"),
        ("/items[0]/id", "step down with slashes"),
        ("/user.email", "step down with slashes"),
        ("/email/", "spare slash"),
    ] {
        assert_warns(
            attribute(json!({"body": pointer})),
            "literal-pointer",
            "attributes.x.body",
            says,
        );
    }
    for pointer in ["/items/0/id", "/@odata.id", "/ids[]", "/a~1b"] {
        assert_clean(attribute(json!({"body": pointer})));
    }
}

#[test]
fn a_property_that_envoy_lacks_is_always_absent() {
    for (path, says) in [
        (json!(["request", "mehtod"]), r#"did you mean "method"?"#),
        (json!(["reqest", "method"]), r#"did you mean "request"?"#),
        (json!(["request", "auth", "claims", "sub"]), r#"{"jwt": NAME}"#),
        (json!(["request.headers", "x-org"]), "a string of its own"),
        (json!(["request", "headers"]), r#"{"header": NAME}"#),
        (json!(["request", "query", "page"]), r#"{"query": NAME}"#),
        (json!(["source", "ip"]), "has address, port"),
        (json!(["source", "address", "ip"]), "has no parts"),
        (json!("connection"), "a group of values"),
        (json!(["response", "code"]), "only after the filter has decided"),
        (json!(["metadata", "envoy.filters.http.ext_authz", "org"]), "filter_metadata"),
    ] {
        let config = attribute(json!({"property": path}));
        assert_warns(config, "absent-property", "attributes.x.property", says);
    }
    for path in [
        json!(["request", "method"]),
        json!(["request", "headers", "x-org"]),
        json!(["connection", "uri_san_peer_certificate"]),
        json!(["xds", "route_metadata", "filter_metadata", "a", "b"]),
        json!(["filter_state", "wasm.tenant"]),
        json!("set_by_another_plugin"),
    ] {
        assert_clean(attribute(json!({"property": path})));
    }
}

#[test]
fn a_choice_after_the_address_is_never_read() {
    let config = attribute(json!({"first_of": ["ip", "bearer"]}));
    assert_warns(config, "hidden-choice", "attributes.x.first_of[0]", r#"put "ip" last"#);
    assert_clean(attribute(json!({"first_of": ["bearer", "ip"]})));
}

#[test]
fn one_caller_can_spell_the_host_in_many_ways() {
    for source in [
        json!({"property": ["request", "host"]}),
        json!({"property": ["request", "headers", ":authority"]}),
        json!({"header": "Host", "normalize": "email"}),
    ] {
        let with = |config| merged(config, attribute(source.clone()));
        let dedupe = json!({"routes": [{"match": "POST /a", "dedupe": {"by": ["bearer", "x"]}}]});
        for (config, place, says) in [
            (limit(json!({"by": ["x"]})), "limits[0].by", "gets a fresh budget"),
            (limit(json!({"when": {"x": "api.test"}})), "limits[0].when.x", "escapes the limit"),
            (keyed(json!({"scope": ["bearer", "x"]})), "idempotency.scope", "retry run again"),
            (dedupe, "routes[0].dedupe.by", "virtual_host_name"),
        ] {
            assert_warns(with(config), "raw-host", place, says);
        }
    }
}

#[test]
fn an_identity_that_changes_under_one_caller_is_reported() {
    for (source, says) in [
        (json!({"property": ["source", "address"]}), "each connection"),
        (json!({"property": ["request", "path"]}), "{parameter}"),
        (json!({"header": "X-Forwarded-For"}), "trusted_hops"),
    ] {
        let config = merged(limit(json!({"by": ["x"]})), attribute(source));
        assert_warns(config, "unstable-identity", "limits[0].by", says);
    }
}

#[test]
fn of_a_connection_only_the_peers_certificate_proves_an_identity() {
    let scope = |field: &str| {
        merged(
            keyed(json!({"scope": ["x"]})),
            attribute(json!({"property": ["connection", field]})),
        )
    };
    assert_warns(scope("requested_server_name"), "guessable-scope", "idempotency.scope", "guesses");
    assert_warns(
        scope("peer_certificate_valid"),
        "guessable-scope",
        "idempotency.scope",
        "guesses",
    );
    assert_clean(scope("uri_san_peer_certificate"));
    assert_clean(scope("sha256_peer_certificate_digest"));
}
