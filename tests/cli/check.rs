use serde_json::{Value, json};

use crate::onceward;

const CLEAN: &str = r#"{
  "limits": [
    { "name": "a", "quota": 5, "window": "1m" }
  ]
}"#;

/// The path and message of each warning.
fn warnings(config: Value) -> Vec<String> {
    let outcome = onceward("check -", config.to_string());
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    outcome
        .stderr
        .lines()
        .filter_map(|line| Some(line.split_once(" warning: ")?.1.to_owned()))
        .collect()
}

fn places(config: Value) -> Vec<String> {
    warnings(config).iter().map(|warning| warning.split(':').next().unwrap().to_owned()).collect()
}

#[test]
fn a_misspelt_field_gets_its_place_and_a_suggestion() {
    let outcome = onceward("check -", CLEAN.replace("window", "widnow"));
    outcome.assert_fails(1, "<stdin>:3:32: error: limits[0].widnow: unknown field");
    let excerpt = r#"did you mean "window"?
  |     { "name": "a", "quota": 5, "widnow": "1m" }
  |                                ^
"#;
    assert!(outcome.stderr.ends_with(excerpt), "{}", outcome.stderr);
}

#[test]
fn a_fault_of_meaning_is_placed_by_its_path() {
    let dangling = CLEAN.replace(r#""quota""#, r#""by": ["ip", "usr"], "quota""#);
    onceward("check -", dangling)
        .assert_fails(1, ":3:33: error: limits[0].by[1]: unknown attribute");
    onceward("check -", CLEAN.replace(r#""quota": 5, "#, ""))
        .assert_fails(1, ":3:5: error: limits[0]: missing field");
    // The path names a field that the text lacks.
    let absent = r#"{"routes": [{"match": "/a", "idempotency": {"compare": {"ignore": ["/a"]}}}],
        "idempotency": {"scope": [], "compare": {"parsed": false}}}"#;
    onceward("check -", absent)
        .assert_fails(1, ":1:45: error: routes[0].idempotency.compare.parsed");
}

#[test]
fn columns_count_characters_and_long_lines_are_cut() {
    let config = format!(r#"{{"$schema": "{}", oops}}"#, "é".repeat(500));
    let outcome = onceward("check -", config);
    outcome.assert_fails(1, ":1:517: error");
    assert!(outcome.stderr.chars().count() < 300);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for command in ["check -", "explain - GET /", "render envoy -", "render istio - --image r/o:1"]
    {
        assert_eq!(onceward(command, windows(CLEAN)).output(), onceward(command, CLEAN).output());
    }
    let broken = CLEAN.replace("1m", "soon");
    assert_eq!(onceward("check -", windows(&broken)).stderr, onceward("check -", broken).stderr);
}

#[test]
fn text_that_is_not_json_gets_a_message_that_names_the_cause() {
    for (text, cause) in [
        (CLEAN.replace("[\n", "[ // per caller\n"), ":2:15: error: JSON has no comments"),
        (format!("/* mine */\n{CLEAN}"), ":1:1: error: JSON has no comments"),
        (format!("{CLEAN}\n# the end"), ":6:1: error: JSON has no comments"),
        (CLEAN.replace("\" }", "\" },"), "trailing comma"),
        (CLEAN.replace("\" }", "\", }"), "trailing comma"),
        (CLEAN.replace("\"a\"", "“a”"), ":3:15: error: JSON strings take plain double quotes"),
        (String::new(), "the config is empty"),
    ] {
        onceward("check -", text).assert_fails(1, cause);
    }
    onceward("check -", b"\xff\xfe{\0}\0").assert_fails(1, "save it as UTF-8");
}

#[test]
fn the_exit_status_tells_a_bad_config_from_a_bad_call() {
    assert_eq!(onceward("check -", CLEAN).output(), "<stdin>: ok\n");
    for role in ["latch", "bridge", "relay"] {
        assert_eq!(
            onceward("check -", json!({"role": role}).to_string()).output(),
            "<stdin>: ok\n"
        );
    }
    onceward("check absent.json", "").assert_fails(2, "cannot read absent.json");
    onceward("check", "").assert_fails(2, "<FILE>");

    let doubtful = r#"{"idempotency": {"scope": ["bearer"]}}"#;
    assert_eq!(onceward("check -", doubtful).output(), "<stdin>: ok, with 1 warning\n");
    onceward("check --deny-warnings -", doubtful).assert_fails(1, "refused for 1 warning");
}

#[test]
fn a_route_is_reported_only_if_an_earlier_one_takes_all_its_requests() {
    for (first, second, hidden) in [
        ("/a/{x}", "POST /a/b", true),
        ("/{all...}", "api.test/a/{rest...}", true),
        ("/a/{rest...}", "/a", true),
        ("GET /a", "HEAD /a//", true),
        ("api.test/a", "API.test:8443/a", true),
        ("/a/b", "/a/{x}", false),
        ("/a/{x}", "/a/{rest...}", false),
        ("/a/{x}", "/a", false),
        ("POST /a", "/a", false),
        ("/a", "OPTIONS /a", false),
        ("api.test/a", "/a", false),
        ("api.test/a", "api.test.org/a", false),
    ] {
        let found = places(json!({"routes": [{"match": first}, {"match": ["/z/z/z/z", second]}]}));
        assert_eq!(
            found.contains(&"routes[1].match[1]".to_owned()),
            hidden,
            "{first} before {second}"
        );
    }
}

#[test]
fn another_routers_wildcards_and_a_misspelt_method_are_reported() {
    let patterns = ["/v1/*", "/users/:id", "PSOT /a", "/v1/things:batch"];
    let expected = ["routes[0].match[0]", "routes[0].match[1]", "routes[0].match[2]"];
    assert_eq!(places(json!({"routes": [{"match": patterns}]})), expected);
}

#[test]
fn a_scope_needs_a_credential_or_a_verified_identity() {
    let attributes = json!({
        "api_key": {"header": "X-Api-Key"},
        "tenant": {"header": "X-Tenant"},
        "the_key": {"header": "Idempotency-Key"},
        "user": {"jwt": "sub"},
        "org": {"property": ["metadata", "filter_metadata", "envoy.filters.http.ext_authz", "org"]},
        "agent": {"property": ["request", "useragent"]},
        "caller": {"first_of": ["user", "api_key"]},
        "anyone": {"first_of": ["user", "tenant"]},
    });
    let check = |scope: &[&str]| {
        places(
            json!({"attributes": attributes, "idempotency": {"scope": scope, "detach": {"enabled": false}}}),
        )
    };
    for safe in
        [&["bearer"][..], &["api_key"], &["user"], &["org"], &["caller"], &["tenant", "user"]]
    {
        assert_eq!(check(safe), [""; 0], "{safe:?}");
    }
    for guessable in [&[][..], &["ip"], &["tenant"], &["the_key"], &["agent"], &["anyone"]] {
        assert_eq!(check(guessable), ["idempotency.scope"], "{guessable:?}");
    }
}

#[test]
fn each_warning_stands_once_where_its_cause_was_written() {
    let config = json!({
        "idempotency": {"scope": ["bearer"]},
        "routes": [
            {"match": "/a"},
            {"match": "/b", "idempotency": {"scope": ["ip"]}},
            {"match": "POST /c/{id}", "dedupe": {"by": ["id"]}},
        ],
    });
    assert_eq!(
        places(config),
        ["idempotency", "routes[1].idempotency.scope", "routes[2].dedupe.by"]
    );
}

#[test]
fn the_cost_of_a_timeout_without_detach_follows_the_policy() {
    let cost = |policy| {
        warnings(json!({"idempotency": {"scope": ["bearer"], "on_unknown_outcome": policy}}))
            .concat()
    };
    assert!(cost("refuse").contains("its retries get idempotency-outcome-unknown"));
    assert!(cost("retry").contains("its retry runs the handler again"));
}
