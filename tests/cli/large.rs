//! Generated configs, so large that work which grows with their square would never end.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Map, Value, json};

const COUNT: usize = 20_000;

/// Checks a config that is written on one line, and returns the verdict.
fn verdict(name: &str, config: Value) -> String {
    output(r#"check "$1""#, name, config)
}

/// `arguments` are for the shell, in which `$1` is the config's file.
fn output(arguments: &str, name: &str, config: Value) -> String {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::write(directory.join(name), config.to_string()).unwrap();
    // Cargo gives a test no timeout. This one counts processor time, which a busy machine does not use up.
    let output = Command::new("sh")
        .args([
            "-c",
            &format!(r#"ulimit -t 30 && exec "$0" {arguments}"#),
            env!("CARGO_BIN_EXE_onceward"),
            name,
        ])
        .current_dir(directory)
        .stderr(Stdio::null())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

fn many<T: FromIterator<I>, I>(item: impl Fn(usize) -> I) -> T {
    (0..COUNT).map(item).collect()
}

#[test]
fn routes_of_which_every_other_is_hidden() {
    let routes: Value = many(|n| json!({"match": format!("POST /v1/{{shop}}/things{}", n / 2)}));
    let verdict = verdict("routes.json", json!({"routes": routes}));
    assert_eq!(verdict, format!("routes.json: ok, with {} warnings\n", COUNT / 2));
}

#[test]
fn overrides_of_which_every_other_is_hidden() {
    let when = |n| json!({"bearer": format!("key{}", n / 2), "ip": "10.0.0.0/8"});
    let overrides: Value = many(|n| json!({"when": when(n), "quota": n}));
    let limit = json!({"name": "a", "quota": 1, "window": "1s", "overrides": overrides});
    let verdict = verdict("overrides.json", json!({"limits": [limit]}));
    assert_eq!(verdict, format!("overrides.json: ok, with {} warnings\n", COUNT / 2));
}

#[test]
fn limits_that_a_route_skips_each_with_an_attribute_that_warns() {
    let attributes: Map<_, _> = many(|n| (format!("a{n}"), json!({"jwt": format!("org.a{n}")})));
    let limits: Value = many(
        |n| json!({"name": format!("l{n}"), "quota": 1, "window": "1s", "by": [format!("a{n}")]}),
    );
    let skipped: Value = many(|n| format!("l{n}"));
    let routes = json!([{"match": "/health", "skip_limits": skipped}]);
    let config = json!({"attributes": attributes, "limits": limits, "routes": routes});
    assert_eq!(verdict("limits.json", config), format!("limits.json: ok, with {COUNT} warnings\n"));
}

#[test]
fn routes_that_are_compared_with_themselves() {
    let routes: Value = many(|n| json!({"match": format!("POST /v1/{{shop}}/things{n}")}));
    let config = json!({"idempotency": {"scope": ["bearer"]}, "routes": routes});
    assert!(output(r#"diff --json "$1" "$1""#, "same.json", config).contains("things19999"));
}
