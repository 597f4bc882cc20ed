//! `--json` of `check` and `explain`, and what both make of `report` and `operator`.

use serde_json::{Value, json};

use crate::onceward;

fn parsed(arguments: &str, config: impl AsRef<[u8]>) -> (i32, Value) {
    let outcome = onceward(arguments, config);
    assert_eq!(outcome.stderr, "");
    (outcome.status, serde_json::from_str(&outcome.stdout).unwrap())
}

#[test]
fn check_gives_its_verdict_with_the_same_exit_status() {
    let clean = json!({"file": "<stdin>", "ok": true, "error": null, "warnings": []});
    assert_eq!(parsed("check --json -", "{}"), (0, clean));

    let doubtful = "routes:\n  - match: POST v1/login\n";
    for (flags, expected) in [("", 0), ("--deny-warnings", 1)] {
        let (status, verdict) = parsed(&format!("check --json {flags} -"), doubtful);
        assert_eq!((status, &verdict["ok"]), (expected, &json!(expected == 0)));
        let fields = ["name", "path", "line", "column"].map(|it| &verdict["warnings"][0][it]);
        assert_eq!(json!(fields), json!(["path-as-host", "routes[0].match", 2, 5]));
    }
    for (broken, place) in [
        ("{\n  \"limts\": []\n}", json!(["limts", 2, 3])),
        ("{\n  limits: []\n}", json!([null, 2, 3])),
        ("limits: []\nlimits: []", json!([null, 2, 1])),
    ] {
        let (status, verdict) = parsed("check --json -", broken);
        assert_eq!((status, &verdict["ok"]), (1, &json!(false)));
        assert_eq!(json!(["path", "line", "column"].map(|it| &verdict["error"][it])), place);
    }
}

#[test]
fn explain_gives_the_rules_with_their_defaults() {
    let config = json!({
        "limits": [{"name": "all", "quota": 9, "window": "1m", "unless": {"ip": "10.0.0.0/8"}}],
        "idempotency": {"scope": ["bearer"]},
        "routes": [{
            "match": "/orders/{id}",
            "limits": [{"name": "own", "algorithm": "concurrency", "quota": 2, "by": ["id"]}],
            "dedupe": {"by": ["id"], "methods": ["PUT"]},
        }],
    });
    let explain = |request| parsed(&format!("explain --json - {request}"), config.to_string()).1;
    let post = explain("POST /orders/7");
    for (pointer, expected) in [
        ("/route/pattern", json!("/orders/{id}")),
        ("/route/parameters", json!({"id": "7"})),
        ("/limits/0/window_ms", json!(60_000)),
        ("/limits/0/unless", json!([{"ip": {"cidr": ["10.0.0.0/8"]}}])),
        ("/limits/1/lease_ms", json!(10_000)),
        ("/limits/1/by", json!(["id"])),
        ("/idempotency/ttl_ms", json!(86_400_000)),
        ("/idempotency/unknown_on", json!([[502, 504]])),
        ("/dedupe", Value::Null),
    ] {
        assert_eq!(post.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(explain("PUT /orders/7")["dedupe"]["on_missing"], "run");
    let respelled = explain("GET /Orders/7");
    assert_eq!(respelled["route"]["index"], Value::Null);
    assert_eq!(respelled["also_charged_as"][0]["index"], 0);
    assert_eq!(respelled["limits"].as_array().unwrap().len(), 2);
}

fn reporting(by: &str) -> String {
    let attributes = json!({
        "org": {"header": "x-org"},
        "email": {"body": "/email"},
        "who": {"first_of": ["org", "bearer", "email"]},
    });
    let limits = json!([{"name": "a", "quota": 1, "window": "1m", "by": [by]}]);
    let report = json!({"attributes": ["org", "bearer", "email", "who"]});
    json!({"attributes": attributes, "limits": limits, "report": report}).to_string()
}

#[test]
fn explain_shows_what_the_record_holds() {
    let expected = "Decision record: in the filter state wasm.onceward
  attribute          org (header x-org)
  attribute          bearer, as a short hash
  attribute          email (body /email)
  attribute          who (org (header x-org), else bearer, else email (body /email)), as a short hash where it is a credential
";
    let output = onceward("explain - GET /", reporting("org")).output();
    assert!(output.ends_with(expected), "{output}");
}

#[test]
fn a_reported_attribute_in_a_body_that_no_rule_reads_is_a_warning() {
    let warnings = |by| parsed("check --json -", reporting(by)).1["warnings"].clone();
    let [warning] = &warnings("org").as_array().unwrap().clone()[..] else { panic!("not one") };
    assert_eq!([&warning["name"], &warning["path"]], ["unread-body", "report.attributes[2]"]);
    assert_eq!(warnings("email"), json!([]));
}

#[test]
fn the_doors_config_is_checked_but_not_rendered_and_a_token_is_never_shown() {
    let door =
        |hash: &str| json!({"role": "operator", "operator": {"token_sha256": hash}}).to_string();
    assert_eq!(onceward("check -", door(&"ab".repeat(32))).output(), "<stdin>: ok\n");
    onceward("render envoy -", door(&"ab".repeat(32))).assert_fails(1, "the door's config");
    for command in ["check -", "check --json -"] {
        let outcome = onceward(command, door("the-token-itself"));
        assert_eq!(outcome.status, 1);
        assert!(!(outcome.stdout + &outcome.stderr).contains("the-token"));
    }
}
