//! `onceward diff`. tests/e2e/test_diff.py holds its verdicts against a real Envoy.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::{Outcome, file, onceward};

fn diff(flags: &str, old: &str, new: &str) -> Outcome {
    static FILES: AtomicUsize = AtomicUsize::new(0);
    let old = file(&format!("old-{}.yaml", FILES.fetch_add(1, Ordering::Relaxed)), old);
    onceward(&format!("diff {flags} {old} -"), new)
}

/// Each row that says more than `kept`, as its state, its verdict and any example.
#[track_caller]
fn effects(old: &str, new: &str) -> Vec<String> {
    let outcome = diff("--json", old, new);
    assert_eq!(outcome.stderr, "");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let rows = report["effects"].as_array().unwrap();
    let runs_again = rows.iter().any(|row| row["verdict"] == "runs-again");
    assert_eq!((outcome.status, &report["runs_again"]), (runs_again.into(), &json!(runs_again)));
    let words = |row: &Value| {
        let fields = ["state", "verdict", "example"].iter().filter_map(|it| row[it].as_str());
        fields.collect::<Vec<_>>().join(" ")
    };
    rows.iter().filter(|row| !row["reason"].is_null()).map(words).collect()
}

/// Routes that take keys, but for those marked with `!`.
fn routes(patterns: &[&str]) -> String {
    let route = |pattern: &&str| match pattern.strip_prefix('!') {
        Some(pattern) => json!({"match": pattern}),
        None => json!({"match": pattern, "idempotency": {"scope": ["bearer"]}}),
    };
    json!({"routes": Value::from_iter(patterns.iter().map(route))}).to_string()
}

#[test]
fn the_table_is_the_one_in_the_manual() {
    let old = "
attributes: { user: { jwt: sub }, event: { body: /id } }
limits:
  - { name: per_caller, quota: 100, window: 1m, by: [bearer] }
  - { name: logins, quota: 5, window: 1m, by: [ip] }
routes:
  - { match: POST /payments, idempotency: { scope: [bearer] } }
  - { match: POST /webhooks, dedupe: { by: [event] } }
";
    let outcome =
        diff("", old, &old.replace("scope: [bearer]", "scope: [user]").replace("logins", "l"));
    assert_eq!(outcome.status, 1);
    let shown = format!("next.yaml\n{}```", outcome.stdout);
    assert!(include_str!("../../docs/cli.md").contains(&shown), "{shown}");
    assert!(diff("", old, old).output().ends_with("\nAll stored state is kept.\n"));
    assert_eq!(diff("", "{}", old).output(), "The old config stores nothing.\n");
}

#[test]
fn no_example_differs_from_itself() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/envoy/examples"));
    let paths = examples.unwrap().map(|entry| entry.unwrap().path());
    let configs: Vec<_> = paths.filter(|it| it.extension() == Some("json".as_ref())).collect();
    assert!(configs.len() > 3);
    for path in configs {
        let text = std::fs::read_to_string(&path).unwrap();
        // After `---`, the same text is read as YAML.
        assert_eq!(effects(&text, &format!("---\n{text}")), [""; 0], "{path:?}");
    }
}

#[test]
fn a_request_that_another_route_takes_is_found_and_shown() {
    for (old, new, example) in [
        (&["/a/{x}"][..], &["!/a/b", "/a/{x}"][..], "POST /a/b"),
        (&["/a/{x}/c"], &["!/{y}/b/{z}", "/a/{x}/c"], "POST /a/b/c"),
        (&["/a/{x}", "!/{y}/b"], &["!/{y}/b", "/a/{x}"], "POST /a/b"),
        (&["/a"], &["!PATCH /a", "/a"], "PATCH /a"),
        (&["/a"], &["POST /a"], "PUT /a"),
        (&["/a"], &["!h.test/a", "/a"], "POST h.test/a"),
        (&["{t}.test/a"], &["!h.test:8/a", "{t}.test/a"], "POST h.test:8/a"),
        (&["/a"], &["![::1]:8/a", "/a"], "POST [::1]:8/a"),
        (&["/v{n}"], &["!/{id}.json", "/v{n}"], "POST /v*.json"),
        (&["/a/{r...}"], &["/a", "/a/{x}", "/a/{x}/{y}"], "POST /a/*/*/*"),
        (&["/a/{r...}"], &["/a/{x}/{r...}"], "POST /a"),
        (&["/{r...}"], &["!/a/b/{r...}", "/{r...}"], "POST /a/b"),
    ] {
        let found = effects(&routes(old), &routes(new));
        assert_eq!(found, [format!("keys runs-again {example}")], "{old:?} to {new:?}");
    }
}

#[test]
fn routes_that_take_the_same_requests_change_nothing() {
    for (old, new) in [
        (&["/a", "/b", "!/c"][..], &["!/c", "/b", "/a"][..]),
        (&["/a/{x}"], &["/a/{renamed}/"]),
        (&["/a/{x}"], &["/a/b", "/a/{x}", "!/a/c"]),
        (&["/a/{x}"], &["!GET /a/b", "/{all...}"]),
        (&["/a/{r...}"], &["/a", "/a/{x}/{r...}"]),
        (&["!/a/{x}", "/a/b"], &["!/a/{x}"]),
        (&["/{x}.json"], &["!/{x}.xml", "/{x}.json"]),
        (&["a.test/a"], &["!b.test/a", "!{t}.other/a", "A.test./a"]),
    ] {
        assert_eq!(effects(&routes(old), &routes(new)), [""; 0], "{old:?} to {new:?}");
    }
    assert_eq!(effects(&routes(&["/a"]), "idempotency: {scope: [bearer]}"), [""; 0]);
}

/// Small random configs, against the filter's own router on every request of a small world.
#[test]
fn no_moved_request_is_missed_or_invented() {
    use onceward::config::{Plugin, parse};
    let mut random = fastrand::Rng::with_seed(1);
    let mut paths = vec![String::new()];
    for index in 0..85 {
        let longer = ["a", "b", "c", "c.x"].map(|segment| format!("{}/{segment}", paths[index]));
        paths.extend(longer);
    }
    let heads = paths.iter().flat_map(|path| {
        [("POST", "h"), ("PUT", "h"), ("POST", "g"), ("PUT", "g")].map(|(method, host)| {
            let fields =
                [(":method", method), (":authority", host), (":path", &format!("{path}/"))];
            onceward::request::Head::new(fields.into_iter().collect())
        })
    });
    let heads: Vec<_> = heads.collect();
    let mut pattern = || {
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let parts: [&[_]; 6] = [
            &["", "!"],
            &["", "", "POST "],
            &["", "", "h"],
            &["/a", "/b", "/{p}", "/{p}.x"],
            &["", "/a", "/{q}"],
            &["", "/{r...}"],
        ];
        parts.map(&mut pick).concat()
    };
    for _ in 0..100 {
        let [a, b, c, d] = [(); 4].map(|()| pattern());
        let configs = [routes(&[&a, &b, &c]), routes(&[&d, &c, &a, &b])];
        let [old, new] = configs.each_ref().map(|text| {
            let Ok(Plugin::Filter(config)) = parse(text.as_bytes()) else { panic!("{text}") };
            Vec::from_iter(heads.iter().map(|head| config.route(head).unwrap().0.is_keyed()))
        });
        let is_lost = old.iter().zip(&new).any(|(old, new)| *old && !new);
        assert_eq!(diff("", &configs[0], &configs[1]).status, i32::from(is_lost), "{configs:?}");
    }
}

#[test]
fn a_condition_may_widen_or_be_respelled_but_not_narrow() {
    let config = |when| {
        format!(
            "attributes: {{a: {{header: x-a}}, alias: {{header: x-a}}, b: {{header: x-b}}}}
routes: [{{match: POST /, name: r, dedupe: {{by: [a], when: {when}}}}}]"
        )
    };
    for (narrow, wide) in [
        ("{a: 1}", "null"),
        ("{a: 1}", "{alias: [1, 2]}"),
        ("{a: 1, b: 1}", "{a: 1}"),
        ("{a: 1}", "[{b: 1}, {a: 1}]"),
        ("{a: [1, 2]}", "[{a: 1}, {a: 2}, {a: 3}]"),
        ("{a: ab}", "{a: {prefix: a}}"),
        ("{a: {prefix: ab}}", "{a: {present: true}}"),
        ("{ip: 10.0.0.0/8}", "{ip: [10.0.0.0/9, 10.128.0.0/9, 11.0.0.0/8]}"),
        ("{route: r, a: 1}", "{route: [r, s]}"),
    ] {
        assert_eq!(effects(&config(narrow), &config(wide)), [""; 0], "{narrow} to {wide}");
        assert_eq!(effects(&config(wide), &config(narrow)), ["business-ids runs-again"], "{wide}");
    }
}

#[test]
fn what_the_configs_do_not_settle_is_said_without_failing() {
    let redis = "store: {redis: {envoy_cluster: r}, encrypt: {keys_from_env: [K2, K1]}}
idempotency: {scope: [], on_store_failure: local}";
    let local = "idempotency: {scope: [], ttl: 1d}\nstore: {max_memory: 1GiB}";
    for (config, from, to, expected) in [
        (redis, ": r}", ": s}", &["keys depends", "sealed-answers depends"][..]),
        (redis, "local", "deny", &["keys depends"]),
        (redis, "K2, K1", "K2", &["sealed-answers depends"]),
        (redis, "K2, K1", "K1, K2, K3", &[]),
        (redis, "K2, K1", "K3, K2, K1", &["sealed-answers kept"]),
        (local, "1GiB", "1MiB", &["keys depends"]),
        (local, "1GiB", "2GiB", &[]),
        (local, "ttl: 1d", "ttl: 2d", &[]),
        (local, "ttl: 1d", "release_on: [409]", &["keys kept"]),
        (local, "ttl: 1d", "on_store_failure: allow", &["keys kept"]),
    ] {
        assert_eq!(effects(config, &config.replace(from, to)), expected, "{from} to {to}");
    }
}

#[test]
fn a_limit_that_moves_to_other_requests_takes_its_counters_along() {
    let old = "routes: [{match: '/v1/{id}', limits: [{name: a, quota: 1, window: 1m, by: [id]}]}]";
    let moved = old.replace("v1", "v2");
    assert_eq!(effects(old, &moved), ["counters kept"]);
    assert_eq!(effects(old, &moved.replace("[id]", "[ip]")), ["counters lost", "counters kept"]);
}

#[test]
fn a_config_that_cannot_be_compared_is_named() {
    diff("", "{}", "limts: []").assert_fails(1, "<stdin>:1:1: error: limts");
    diff("", "role: latch", "{}").assert_fails(1, "a helper's config");
    onceward("diff - -", "{}").assert_fails(2, "only one of the configs");
    onceward("diff absent.json -", "{}").assert_fails(2, "cannot read absent.json");
}
