//! Configs that load but do not do what they say, and their near neighbours that do.

mod attributes;
mod callers;
mod conditions;
mod keys;
mod limits;
mod replies;
mod routes;
mod wiring;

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
fn warnings_come_in_the_order_of_the_file_each_with_its_own_line_and_column() {
    let text = "{\"routes\": [{\"match\": \"/é/*\"}, {\"match\": \"/b/*\"}],\n \"attributes\": {\"x\": {\"jwt\": \"a.b\"}}}";
    let report = onceward("check -", text).stderr;
    let places: Vec<_> =
        report.lines().filter_map(|line| Some(line.split_once(" warning:")?.0)).collect();
    assert_eq!(places, ["<stdin>:1:14:", "<stdin>:1:33:", "<stdin>:2:23:"]);
    assert!(report.ends_with("\"accept_warnings\"\n"), "{report}");
}
