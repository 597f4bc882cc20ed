//! Configs that load but do not do what they say, and their near neighbours that do.

mod callers;
mod limits;

use serde_json::{Value, json};

use crate::onceward;

/// The path, message and name of each warning.
fn lines(command: &str, config: &Value) -> Vec<String> {
    let outcome = onceward(command, config.to_string());
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let lines = outcome.stderr.lines();
    lines.filter_map(|line| Some(line.split_once(" warning: ")?.1.to_owned())).collect()
}

/// The config has this one warning, and can accept it by its name.
#[track_caller]
fn assert_warns(mut config: Value, name: &str, place: &str, says: &str) {
    let found = lines("check -", &config);
    let [line] = &found[..] else { panic!("{config}: {found:#?}") };
    assert!(line.starts_with(&format!("{place}: ")), "{line}");
    assert!(line.contains(says), "expected {says:?} in {line}");
    assert!(line.ends_with(&format!(" [{name}]")), "{line}");
    onceward("check --deny-warnings -", config.to_string()).assert_fails(1, "for 1 warning");
    config["accept_warnings"] = json!([name]);
    assert_clean(config);
}

#[track_caller]
fn assert_clean(config: Value) {
    let outcome = onceward("check --deny-warnings -", config.to_string());
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{config}");
}

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn route(pattern: &str) -> Value {
    json!({"routes": [{"match": pattern}]})
}

fn attribute(source: Value) -> Value {
    json!({"attributes": {"x": source}})
}

/// One limit, which may use the attributes `plan`, `region` and `groups`.
fn limit(fields: Value) -> Value {
    json!({
        "attributes": {"plan": {"header": "X-Plan"}, "region": {"query": "r"}, "groups": {"jwt": "groups"}},
        "limits": [merged(json!({"name": "a", "quota": 5, "window": "1m"}), fields)],
    })
}

fn keyed(fields: Value) -> Value {
    json!({"idempotency": merged(json!({"scope": ["bearer"], "detach": {"enabled": false}}), fields)})
}

fn deduped(fields: Value) -> Value {
    json!({"routes": [{"match": "POST /a", "dedupe": merged(json!({"by": ["bearer"]}), fields)}]})
}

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

#[test]
fn settings_of_a_limit_can_work_against_each_other() {
    let bucket = limit(json!({"algorithm": "token_bucket", "refund_on": ["2xx"]}));
    assert_warns(bucket, "refund-on-bucket", "limits[0].refund_on", "sliding_window");
    assert_clean(limit(json!({"refund_on": ["2xx"]})));
    let nameless = limit(json!({"on_missing": "reject"}));
    assert_warns(nameless, "no-effect", "limits[0].on_missing", "add `by`");
    let chosen = limit(json!({"quota_from": "region"}));
    assert_warns(chosen, "client-picks-quota", "limits[0].quota_from", "unlimited");
    assert_clean(limit(json!({"quota_from": "groups"})));
}

#[test]
fn a_local_fallback_needs_redis() {
    let local = json!({"on_store_failure": "local"});
    let dedupe = merged(json!({"by": ["bearer"]}), local.clone());
    for (config, place, acts_as) in [
        (limit(local.clone()), "limits[0]", r#"acts as "allow""#),
        (keyed(local), "idempotency", r#"acts as "deny""#),
        (
            json!({"routes": [{"match": "POST /a", "dedupe": dedupe}]}),
            "routes[0].dedupe",
            r#"acts as "deny""#,
        ),
    ] {
        assert_clean(merged(
            config.clone(),
            json!({"store": {"redis": {"envoy_cluster": "bridge"}}}),
        ));
        assert_warns(config, "local-without-redis", &format!("{place}.on_store_failure"), acts_as);
    }
}

#[test]
fn an_address_is_not_the_name_of_a_cluster() {
    let redis = json!({"store": {"redis": {"envoy_cluster": "redis.test:6379"}}});
    assert_warns(redis, "address-as-cluster", "store.redis.envoy_cluster", "--redis");
    let detach = |name: &str| keyed(json!({"detach": {"envoy_cluster": name}}));
    let place = "idempotency.detach.envoy_cluster";
    assert_warns(detach("http://api.test"), "address-as-cluster", place, "--upstream");
    assert_clean(detach("outbound|80||api.shop.svc.cluster.local"));
}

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

#[test]
fn a_route_a_limit_or_an_attribute_accepts_a_warning_for_itself_alone() {
    let accept = json!(["literal-pattern", "literal-claim", "local-without-redis"]);
    let local =
        |name| json!({"name": name, "quota": 1, "window": "1s", "on_store_failure": "local"});
    let config = json!({
        "attributes": {"a": {"jwt": "a.b", "accept_warnings": accept}, "b": {"jwt": "a.b"}},
        "limits": [merged(local("a"), json!({"accept_warnings": accept})), local("b")],
        "routes": [
            {"match": "PSOT /a/*", "limits": [local("c")], "accept_warnings": accept},
            {"match": "/b/*"},
        ],
    });
    let found = lines("check -", &config);
    let places: Vec<_> = found.iter().map(|line| line.split(':').next().unwrap()).collect();
    let expected =
        ["attributes.b.jwt", "limits[1].on_store_failure", "routes[0].match", "routes[1].match"];
    assert_eq!(places, expected);
    assert!(found[2].ends_with("[unusual-method]"), "{}", found[2]);
}

#[test]
fn an_unknown_name_to_accept_gets_a_suggestion() {
    for (name, mend) in [("no_detatch", r#"did you mean "no-detach"?"#), ("all", "in brackets")] {
        let config = json!({"routes": [{"match": "/a", "accept_warnings": [name]}]});
        assert_warns(config, "unknown-warning", "routes[0].accept_warnings[0]", mend);
    }
}

#[test]
fn what_a_named_cluster_skips_is_said_where_it_is_rendered() {
    let says_so =
        |line: &String| line.contains("forged x-user") && line.contains("rate-limit filters");
    let offered = json!({"idempotency": {"scope": ["bearer"]}});
    assert_warns(offered, "no-detach", "idempotency", r#"add "detach": true"#);
    assert_clean(keyed(json!({"detach": false})));

    let routes = json!({"routes": [{"match": "a.test/a"}, {"match": "a.test/b"}]});
    let mut detached = merged(keyed(json!({"detach": {"envoy_cluster": "a/b"}})), routes);
    assert_clean(detached.clone());
    for platform in ["envoy", "istio --image r/o:1", "gateway --image r/o:1 --gateway g"] {
        let found = lines(&format!("render {platform} -"), &detached);
        assert_eq!(found.iter().filter(|line| says_so(line)).count(), 1, "{platform}: {found:#?}");
    }
    assert_eq!(lines("render envoy -", &keyed(json!({}))), [""; 0]);
    detached["accept_warnings"] = json!(["detach-skips-route"]);
    assert_eq!(lines("render envoy -", &detached), [""; 0]);
}

#[test]
fn only_a_detach_that_names_a_cluster_gets_the_warnings_of_render() {
    let kinds = |config: &Value| {
        let found = lines("render istio --image r/o:1 -", config);
        let kind = |line: &String| {
            format!("{} {}", line.split(':').next().unwrap(), line.rsplit(' ').next().unwrap())
        };
        Vec::from_iter(found.iter().map(kind))
    };
    assert_eq!(kinds(&keyed(json!({"detach": true}))), [""; 0]);

    let named = json!({"envoy_cluster": "a/b"});
    let own =
        json!({"routes": [{"match": "/a", "idempotency": {"enabled": true, "detach": true}}]});
    assert_eq!(kinds(&merged(keyed(json!({"enabled": false, "detach": named})), own)), [""; 0]);

    let found = kinds(&deduped(json!({"detach": named})));
    assert_eq!(
        found,
        ["routes[0].dedupe.detach [detach-skips-route]", "routes[0].match [detach-any-host]"]
    );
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

#[test]
fn render_names_the_flags_that_following_the_route_needs_or_ignores() {
    let warnings = |flags: &str| {
        lines(&format!("render {flags} - --image r/o"), &keyed(json!({"detach": true})))
    };
    assert_eq!(warnings("gateway --gateway g --listener https"), [""; 0]);
    for (flags, name) in
        [("gateway --gateway g", "[assumed-listener]"), ("istio --upstream api:80", "[no-effect]")]
    {
        let [line] = &warnings(flags)[..] else { panic!("{flags}") };
        assert!(line.starts_with("idempotency.detach: ") && line.ends_with(name), "{line}");
    }
}

#[test]
fn encryption_needs_redis_but_no_key_to_be_checked() {
    let mut config = json!({"store": {"encrypt": {"keys_from_env": ["NOT_SET_ANYWHERE"]}}});
    assert_warns(config.clone(), "encrypt-without-redis", "store.encrypt", "in the clear");
    config["store"]["redis"] = json!({"envoy_cluster": "bridge"});
    assert_clean(config);
}

#[test]
fn warnings_come_in_the_order_of_the_file_each_with_its_own_line_and_column() {
    let text = "{\"routes\": [{\"match\": \"/é/*\"}, {\"match\": \"/b/*\"}],\n \"attributes\": {\"x\": {\"jwt\": \"a.b\"}}}";
    let report = onceward("check -", text).stderr;
    let places: Vec<_> =
        report.lines().filter_map(|line| Some(line.split_once(" warning:")?.0)).collect();
    assert_eq!(places, ["<stdin>:1:14:", "<stdin>:1:33:", "<stdin>:2:23:"]);
    assert!(report.ends_with("\"accept_warnings\"\n"), "{report}");
}
