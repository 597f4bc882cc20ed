//! Configs in YAML.

use serde_json::{Value, json};

use crate::{file, onceward};

const YAML: &str = "\
# The whole API.
---
limits:
  - &base
    name: a  # for each caller
    quota: 5
    window: 1m
routes:
  - match: POST /orders/{id}
    limits:
      - { name: b, <<: *base, quota: 2, by: [id] }
...
";

/// The config that `render` hands to the module.
fn as_json(yaml: &str) -> Value {
    let bootstrap = onceward("render envoy --quiet -", yaml).output();
    let from = bootstrap.find("value: |").unwrap() + "value: |".len();
    serde_json::Deserializer::from_str(&bootstrap[from..]).into_iter().next().unwrap().unwrap()
}

#[test]
fn yaml_gives_what_its_json_twin_gives() {
    let twin = json!({
        "limits": [{"name": "a", "quota": 5, "window": "1m"}],
        "routes": [{
            "match": "POST /orders/{id}",
            "limits": [{"name": "b", "quota": 2, "window": "1m", "by": ["id"]}],
        }],
    });
    let windows = format!("\u{feff}{}", YAML.replace('\n', " \r\n"));
    for yaml in [YAML, &windows, &format!("{YAML}---\n# nothing more\n")] {
        assert_eq!(as_json(yaml), twin);
        for command in ["check -", "explain - POST /orders/7", "render istio - --image r/o:1"] {
            assert_eq!(
                onceward(command, yaml).output(),
                onceward(command, twin.to_string()).output()
            );
        }
    }
}

#[test]
fn the_example_in_the_manual_is_a_clean_config() {
    let manual = include_str!("../../docs/cli.md").split_once("\n## YAML\n").unwrap().1;
    let example = manual.split("```").nth(1).unwrap().strip_prefix("yaml").unwrap();
    assert_eq!(onceward("check -", example).output(), "<stdin>: ok\n");
}

#[test]
fn values_without_quotes_mean_what_they_look_like() {
    let hash = "1".repeat(64);
    let config = as_json(&format!(
        "
namespace: 2026
operator: {{ token_sha256: {hash} }}
attributes: {{ v: {{ header: x-v }} }}
limits:
  - name: no
    algorithm: fixed_window
    quota: 1e3
    window: 1mo
    anchor: 2026-01-31
    on_store_failure: local
    local_share: 0.50
    refund_on: [429, 5xx]
    when: {{ v: [on, 007, +15550100, 1.10, 12:30, 0x1F, 2, true, !!str 3] }}
    error: {{ body: {{ name: 7 }} }}
routes:
  - match: /login
    resets: [{{ limit: no, on: [303] }}]
"
    ));
    for (pointer, expected) in [
        ("/namespace", json!("2026")),
        ("/operator/token_sha256", json!(hash)),
        ("/limits/0/quota", json!(1000.0)),
        ("/limits/0/anchor", json!("2026-01-31")),
        ("/limits/0/local_share", json!(0.5)),
        ("/limits/0/refund_on", json!([429, "5xx"])),
        (
            "/limits/0/when/v",
            json!(["on", "007", "+15550100", "1.10", "12:30", "0x1F", 2, true, "3"]),
        ),
        ("/limits/0/error/body/name", json!(7)),
        ("/routes/0/resets/0", json!({"limit": "no", "on": [303]})),
    ] {
        assert_eq!(config.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn messages_point_into_the_yaml() {
    let misspelt = YAML.replace("name: b,", "description: é, nmae: b,");
    for text in [misspelt.clone(), format!("\u{feff}{}", misspelt.replace('\n', "\r\n"))] {
        onceward("check -", text).assert_fails(1, ":11:27: error: routes[0].limits[0].nmae");
    }
    let soon = onceward("check -", YAML.replace("1m", "soon"));
    soon.assert_fails(1, ":7:5: error: limits[0].window");
    soon.assert_fails(1, "\n  |     window: soon\n  |     ^\n");
    let doubtful = onceward("check -", YAML.replace("POST /", "POST v1/"));
    assert!(doubtful.stderr.starts_with("<stdin>:9:5: warning: routes[0].match"));
}

#[test]
fn a_slip_gets_a_message_that_names_its_cause() {
    for (text, cause) in [
        ("limits:\n\t- name: a", "replace the tab"),
        ("routes:\n  - match: /a\n\tname: a", ":3:1: error: YAML is indented with spaces"),
        ("limits: []\nlimits: []", ":2:1: error: \"limits\" is defined twice"),
        ("limits: []\n---\nroutes: []", ":2:1: error: a second YAML document"),
        ("errors:\n  \"*\":\n    body:\n      wait: {retry_after}", ":4:13: error: YAML reads {"),
        ("errors:\n  \"*\":\n    body: {{ wait }}", "put this text in quotes"),
        ("errors:\n  \"*\":\n    body: {retry_after} seconds", "put this text in quotes"),
        ("routes:\n  - match: [POST /a/{id}]", "may need quotes"),
        ("routes:\n  - match: {shop}.example.com/a", "quotes"),
        ("errors:\n  *: {status: 400}", "starts with * in quotes"),
        ("routes:\n  - description: Note: slow", "check the indentation"),
        ("limits:\n  - name:\u{a0}a\n    quota: 5", "a no-break space"),
        ("limits: !include limits.yaml", "unknown YAML tag !include"),
        ("limits: *absent", "unknown anchor"),
        ("limits: &own [*own]", "inside its own anchor"),
        ("<<: 5", "merges an object"),
        ("idempotency: {scope: [], required: yes}", "found \"yes\"; allowed: true or false"),
        ("---\n# later\n", "the config is empty"),
        ("- name: a", "must be one object"),
    ] {
        onceward("check -", text).assert_fails(1, cause);
    }
}

#[test]
fn a_config_that_expands_or_nests_without_end_is_refused() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let bomb = "a0: &a0 []\n".to_owned() + &(0..30).map(level).collect::<String>();
    onceward("check -", bomb).assert_fails(1, "the aliases up to here stand for over 16 MiB");

    let chain = (0..200).map(|n| format!("a{}: &a{} [*a{n}]\n", n + 1, n + 1));
    for deep in [
        format!("a: {}", "[".repeat(100_000)),
        format!("a:\n{}b", "- ".repeat(100_000)),
        "a0: &a0 []\n".to_owned() + &chain.collect::<String>(),
    ] {
        onceward("check -", deep).assert_fails(1, "nested too deeply");
    }
}

#[test]
fn broken_json_is_never_taken_for_yaml_unless_the_name_says_so() {
    for text in ["{limits: []}", "{\"limits\": [],}", "# mine\n{}", "\"limits\": []"] {
        assert_eq!(onceward("check -", text).status, 1, "{text}");
        onceward(&format!("check {}", file("flow.YML", text)), "").output();
    }
    let named = file("yaml.json", "limits: []");
    onceward(&format!("check {named}"), "").assert_fails(1, "expected a JSON value");
}
