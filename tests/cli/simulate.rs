//! `onceward simulate`: its arguments, its output and files of tests.

mod formats;
mod gaps;
mod limits;

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::{Outcome, onceward};

/// A file that is removed when this is dropped.
struct File(PathBuf);

impl File {
    fn new(contents: impl AsRef<[u8]>) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let name = format!("{}-{}", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        let path = std::env::temp_dir().join(format!("onceward-simulate-{name}"));
        fs::write(&path, contents).unwrap();
        Self(path)
    }

    fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }
}

impl Drop for File {
    fn drop(&mut self) {
        fs::remove_file(&self.0).unwrap();
    }
}

/// The log is standard input, and `more` are further arguments.
fn simulate(config: &Value, log: impl AsRef<[u8]>, more: &str) -> Outcome {
    let config = File::new(config.to_string());
    onceward(&format!("simulate {} - {more}", config.path()), log)
}

#[track_caller]
fn summary(config: &Value, log: impl AsRef<[u8]>, more: &str) -> Value {
    serde_json::from_str(&simulate(config, log, &format!("--json {more}")).output()).unwrap()
}

/// One field of each verdict, in the order of the lines.
#[track_caller]
fn verdicts(config: &Value, log: impl AsRef<[u8]>, field: &str) -> Value {
    let output = simulate(config, log, "--verdicts").output();
    let mut all: Vec<Value> = output.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    all.sort_by_key(|verdict| verdict["line"].as_u64());
    all.iter().map(|verdict| verdict[field].clone()).collect()
}

/// Runs lines that have `expect`.
#[track_caller]
fn passes(config: &Value, tests: &str) {
    let Outcome { status, stdout, stderr } = simulate(config, tests, "");
    assert!(status == 0 && stdout.ends_with(" passed, 0 missed\n"), "{stdout}{stderr}");
}

/// A config with one limit. By default, that allows each address two requests a minute.
fn limit(fields: Value) -> Value {
    let mut limit = json!({ "name": "it", "quota": 2, "window": "1m", "by": ["ip"] });
    limit.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({ "limits": [limit] })
}

/// 2026-03-01T00:00:00Z.
const MARCH: u64 = 1_772_323_200_000;

/// A line of Envoy's JSON, `at` milliseconds into March.
fn line(at: u64, fields: Value) -> String {
    let mut line = json!({
        "start_time": MARCH + at, "method": "GET", "path": "/", "response_code": 200, "duration": 0,
        "response_code_details": "via_upstream", "downstream_remote_address": "10.0.0.1:4000",
    });
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{line}\n")
}

fn lines(times: impl IntoIterator<Item = u64>, fields: Value) -> String {
    times.into_iter().map(|at| line(at, fields.clone())).collect()
}

#[test]
fn the_examples_in_the_manual_print_what_it_shows() {
    let manual = include_str!("../../docs/simulate.md");
    let block = |kind: &str, index| {
        let (_, rest) =
            manual.split_at(manual.match_indices(kind).nth(index).unwrap().0 + kind.len());
        rest.split_once("```").unwrap().0
    };
    let config: Value = serde_json::from_str(block("```json\n", 0)).unwrap();
    for (index, file) in ["access.log", "tests.jsonl"].into_iter().enumerate() {
        let (command, shown) = block("```console\n", index).split_once('\n').unwrap();
        assert_eq!(command, format!("$ onceward simulate api.json {file}"));
        let printed = simulate(&config, block("```text\n", index), "").stdout;
        let printed = printed.replace("<stdin>", file);
        assert!(printed.ends_with(shown.trim_start_matches("...\n")), "{printed}");
    }
    for flag in onceward("simulate --help", "").output().split_whitespace() {
        assert!(
            !flag.starts_with("--") || flag == "--help" || manual.contains(&format!("`{flag}")),
            "{flag}"
        );
    }
}

#[test]
fn a_log_with_no_usable_line_is_an_error() {
    let config = limit(json!({}));
    simulate(&config, "", "").assert_fails(2, "no request");
    simulate(&config, "hello\n", "--json").assert_fails(2, "<stdin>:1: it is in none of the known");
    simulate(&config, b"\xff\xfe{\0}\0", "").assert_fails(2, "not UTF-8");
    simulate(&config, "{}\r{}", "").assert_fails(2, "carriage return");
    simulate(&config, "", "nowhere.log").assert_fails(2, "cannot read nowhere.log");
    simulate(&config, "", "--with plna=free").assert_fails(2, "no attribute \"plna\"");
    simulate(&json!({ "limit": [] }), "", "").assert_fails(1, "unknown field");
    onceward("simulate - -", "").assert_fails(2, "standard input");
}

#[test]
fn a_test_states_as_little_as_it_likes() {
    let config = json!({
        "attributes": { "email": { "body": "/email", "normalize": "email" }, "roles": { "jwt": "roles" } },
        "limits": [{ "name": "all", "quota": 3, "window": "1m", "by": ["bearer"], "on_missing": "reject",
                     "unless": [{ "roles": "admin" }, { "route": "login" }] }],
        "routes": [{ "name": "login", "match": "POST /login", "limits": [{ "name": "logins", "quota": 1,
                     "window": "1h", "by": ["email"], "refund_on": ["2xx"], "error": { "status": 403 } }] }],
    });
    passes(
        &config,
        r#"
        # A comment
        {"path": "/", "expect": "attribute-missing"}
        {"path": "/", "headers": {"Authorization": "Bearer a"}, "repeat": 3}
        {"path": "/", "headers": {"Authorization": "Bearer a"}, "expect": " Refused"}
        {"path": "/", "attributes": {"bearer": "a"}, "after": "59s", "expect": 429}
        {"path": "/", "attributes": {"bearer": "a", "roles": ["x", "admin"]}, "expect": "allowed"}
        {"path": "/", "attributes": {"bearer": "a"}, "after": "1s", "expect": "200"}
        {"method": "post", "path": "/login", "body": {"email": "a@x.test"}, "repeat": 2, "expect": 200}
        {"method": "POST", "path": "/login", "body": "email=A%40x.test", "status": 401, "expect": 401}
        {"method": "POST", "path": "https://api.test/Login", "body": {"email": "a@x.test"}, "attributes": {"bearer": "b"}, "expect": 403}
        {"method": "POST", "path": "/login", "body": {"email": "a@x.test"}, "time": "2026-01-01", "expect": 200}
        "#,
    );
}

#[test]
fn keys_replay_and_conflict_in_a_test() {
    for detach in [false, true] {
        let config = json!({ "idempotency": { "scope": [], "required": true, "detach": detach } });
        let send = |fields: &str| {
            format!(
                r#"{{"method": "POST", "path": "/", "headers": {{"Idempotency-Key": "k"}}, {fields}}}"#
            )
        };
        let tests = [
            r#"{"method": "POST", "path": "/", "expect": "idempotency-key-missing"}"#.to_owned(),
            send(r#""body": "a", "status": 201, "duration": "5m", "expect": "allowed""#),
            send(r#""body": "a", "after": "4m", "expect": 409"#),
            send(r#""body": "a", "after": "1m", "expect": "replayed""#),
            send(r#""body": "a", "expect": 201"#),
            send(r#""body": "b", "expect": "idempotency-key-reused""#),
            send(r#""body": "b", "after": "2d", "expect": "allowed""#),
        ];
        passes(&config, &tests.join("\n"));
    }
}

#[test]
fn a_miss_names_its_line_and_exits_1() {
    let tests = "\n{\"path\": \"/\", \"repeat\": 5, \"expect\": \"allowed\"}";
    let config = limit(json!({}));
    let miss = "<stdin>:2: expected allowed, got rate-limited (429); it: refused, 0 left\n\
                Tests: 2 passed, 3 missed\n";
    let outcome = simulate(&config, tests, "");
    assert!(outcome.status == 1 && outcome.stdout.ends_with(miss), "{}", outcome.stdout);
    let outcome = simulate(&config, tests, "--verdicts");
    assert_eq!((outcome.status, outcome.stdout.lines().count(), &*outcome.stderr), (1, 5, miss));
    let outcome = simulate(&config, tests, "--json");
    let tests = &serde_json::from_str::<Value>(&outcome.stdout).unwrap()["tests"];
    assert_eq!((outcome.status, &tests["misses"][0]["line"]), (1, &json!(2)));
}

#[test]
fn a_test_that_cannot_be_read_does_not_pass() {
    for (test, cause) in [
        (r#"{"path": "/", "expected": "refused", "time": 5}"#, "unknown field \"expected\""),
        (r#"{"path": "/", "header": {}, "expect": "allowed"}"#, "unknown field \"header\""),
        (r#"{"path": "/", "expect": "denied"}"#, "\"expect\" is none of"),
        (r#"{"path": "/", "expect": "allowed",}"#, "not one JSON object"),
        (r#"{"path": "/", "attributes": {"bearr": "a"}, "expect": 200}"#, "no attribute \"bearr\""),
        (r#"{"path": "/", "ip": "me", "expect": 200}"#, "not an IP address"),
        (r#"{"path": "/", "after": 5, "expect": 200}"#, "\"after\" is not a duration"),
        (r#"{"path": "/", "repeat": 0, "expect": 200}"#, "\"repeat\" is not"),
        (r#"{"path": "a", "expect": 200}"#, "no path"),
    ] {
        let outcome = simulate(&limit(json!({})), format!("{{\"path\": \"/\"}}\n{test}"), "");
        assert!(
            outcome.status == 1 && outcome.stdout.contains(cause),
            "{test}: {}",
            outcome.stdout
        );
    }
}

#[test]
fn no_credential_is_printed_and_no_text_steers_the_terminal() {
    let mut config = limit(json!({ "by": ["who", "agent"], "quota": 1 }));
    config["attributes"] = json!({
        "who": { "first_of": ["org", "bearer", "ip"] },
        "org": { "header": "x-org" },
        "agent": { "header": "user-agent" },
    });
    let log = r#"
        {"path": "/?t=secret", "headers": {"authorization": "Bearer secret", "user-agent": "\u001b[2J"}, "expect": 429}
        {"path": "/", "attributes": {"who": "secret", "agent": "a"}}
        {"path": "/", "attributes": {"bearer": "secret", "agent": "b"}}
        {"path": "/", "headers": {"x-org": "acme", "user-agent": "c"}}
        {"path": "/", "ip": "10.0.0.9", "headers": {"user-agent": "d"}}
        {"path": "/", "headers": "Bearer secret"}
    "#;
    for flag in ["", "--json", "--verdicts"] {
        let Outcome { stdout, stderr, .. } = simulate(&config, log, flag);
        let printed = stdout + &stderr;
        assert!(!printed.contains("secret") && !printed.contains('\x1b'), "{printed}");
    }
    let printed = simulate(&config, log, "").stdout;
    assert_eq!(printed.matches("who=sha256:2bb80d537b1d").count(), 3, "{printed}");
    assert!(printed.contains("who=acme") && printed.contains("who=10.0.0.9"), "{printed}");
}
