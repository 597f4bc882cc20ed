//! `onceward doctor` on files. tests/e2e/test_doctor.py plants every fault, in a real Envoy too.

mod input;
mod platforms;
mod recognition;
mod relevance;
mod rendered;

use serde_json::{Value, json};

use crate::onceward;

const TYPE: &str = "type.googleapis.com/envoy.extensions";
const NONE: [&str; 0] = [];

fn keyed() -> Value {
    json!({"idempotency": {"scope": ["bearer"]}})
}

fn limited(by: &str) -> Value {
    json!({"limits": [{"name": "a", "quota": 1, "window": "1s", "by": [by]}]})
}

/// One of Envoy's own filters. `message` is the last name of its config's type.
fn filter(name: &str, message: &str, mut config: Value) -> Value {
    config["@type"] = format!("{TYPE}.filters.http.{name}.v3.{message}").into();
    json!({"name": name, "typed_config": config})
}

fn wasm(name: &str, module: &str, config: impl ToString) -> Value {
    let text = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": config.to_string()});
    let vm = json!({"code": {"local": {"filename": module}}});
    let settings = json!({"failure_policy": "FAIL_RELOAD", "vm_config": vm, "configuration": text});
    let mut plugin = filter("wasm", "Wasm", json!({"config": settings}));
    plugin["name"] = name.into();
    plugin
}

/// Neither its name nor its module's says what it is.
fn plugin(config: impl ToString) -> Value {
    wasm("first", "/3f9a.wasm", config)
}

fn latch() -> Value {
    wasm("second", "/3f9a.wasm", json!({"role": "latch"}))
}

fn route(rule: Value) -> Value {
    json!({"match": rule, "route": {"cluster": "app"}})
}

/// A bootstrap with one listener, which has these filters and a router.
#[derive(Clone)]
struct Envoy(Value);

impl Envoy {
    fn new(filters: impl IntoIterator<Item = Value>) -> Self {
        let filters: Vec<_> =
            filters.into_iter().chain([filter("router", "Router", json!({}))]).collect();
        let manager = json!({
            "@type": format!("{TYPE}.filters.network.http_connection_manager.v3.HttpConnectionManager"),
            "use_remote_address": true,
            "http_filters": filters,
            "route_config": {"virtual_hosts": [{"domains": ["*"], "routes": [route(json!({"prefix": "/"}))]}]},
        });
        let tags = ["config", "limit", "route", "outcome", "cause"]
            .map(|label| json!({"tag_name": label, "regex": format!(r"({label}=\.=(.*?);\.;)")}));
        Self(json!({
            "static_resources": {"listeners": [{
                "name": "main",
                "address": {"socket_address": {"address": "0.0.0.0", "port_value": 80}},
                "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
            }]},
            "stats_config": {"stats_tags": tags},
            "memory_allocator_manager": {"bytes_to_release": 1},
        }))
    }

    fn listener(&mut self) -> &mut Value {
        &mut self.0["static_resources"]["listeners"][0]
    }

    fn manager(&mut self) -> &mut Value {
        &mut self.listener()["filter_chains"][0]["filters"][0]["typed_config"]
    }

    fn with_hosts(mut self, hosts: Value) -> Self {
        self.manager()["route_config"]["virtual_hosts"] = hosts;
        self
    }

    fn with_routes(self, routes: Value) -> Self {
        self.with_hosts(json!([{"domains": ["*"], "routes": routes}]))
    }

    #[track_caller]
    fn findings(&self) -> Vec<String> {
        names(&examine(self.0.to_string()))
    }
}

/// The JSON report on a file, whose exit status must agree with it.
#[track_caller]
fn examine(file: impl AsRef<[u8]>) -> Value {
    let outcome = onceward("doctor - --json", file);
    let report: Value = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert_eq!(outcome.status, i32::from(report["faults"] != 0));
    report
}

fn names(report: &Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding["name"].as_str().unwrap().to_owned()).collect()
}

fn mirrored(rule: Value) -> Value {
    let mut route = route(rule);
    route["route"]["request_mirror_policies"] = json!([{"cluster": "copy"}]);
    route
}

#[test]
fn the_table_is_the_one_in_the_manual() {
    let bootstrap = onceward("render envoy envoy/onceward.json", "").output();
    let faulty = bootstrap
        .replace("{ cluster: app }", "{ cluster: app, request_mirror_policies: [{ cluster: b }] }");
    let outcome = onceward("doctor -", faulty);
    assert_eq!((outcome.status, outcome.stderr.as_str()), (1, ""));
    let shown = format!("onceward doctor -\n{}```", outcome.stdout);
    assert!(include_str!("../../docs/doctor.md").contains(&shown), "{shown}");
}

#[test]
fn a_warning_fails_only_if_denied_and_a_finding_can_be_accepted() {
    let mut envoy = Envoy::new([plugin(keyed()), latch()]);
    envoy.manager()["proxy_100_continue"] = true.into();
    let status = |flags: &str, envoy: &Envoy| {
        onceward(&format!("doctor - {flags}"), envoy.0.to_string()).status
    };
    assert_eq!(status("", &envoy), 0);
    assert_eq!(status("--deny-warnings", &envoy), 1);

    let faulty = envoy.with_routes(json!([mirrored(json!({"prefix": "/"}))]));
    assert_eq!(status("--accept expect-continue", &faulty), 1);
    assert_eq!(status("--accept mirroring --accept expect-continue --deny-warnings", &faulty), 0);
    onceward("doctor - --accept mirorring", "")
        .assert_fails(2, "similar value exists: 'mirroring'");
}

#[test]
fn one_fault_on_many_routes_is_told_once() {
    let routes: Vec<_> = (0..20).map(|n| mirrored(json!({"path": format!("/{n}")}))).collect();
    let envoy = Envoy::new([plugin(keyed()), latch()]).with_routes(routes.into());
    let table = onceward("doctor -", envoy.0.to_string()).stdout;
    assert_eq!(table.matches("mirroring").count(), 1);
    assert!(table.contains("and 12 more"), "{table}");
    assert_eq!(envoy.findings(), ["mirroring"; 20]);
}

#[test]
fn every_flag_is_in_its_manual() {
    let help = onceward("doctor --help", "").output();
    for flag in help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help") {
        assert!(include_str!("../../docs/doctor.md").contains(&format!("| `{flag}")), "{flag}");
    }
}
