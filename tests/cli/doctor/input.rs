//! The forms that a bootstrap or a dump comes in, and what is neither.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;

/// It has one fault, which takes the filters, the config and the routes to find.
fn mirroring() -> Envoy {
    Envoy::new([plugin(keyed()), latch()]).with_routes(json!([mirrored(json!({"prefix": "/"}))]))
}

/// Applies `change` to each object, from the inside out.
fn rewritten(value: &Value, change: fn(serde_json::Map<String, Value>) -> Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| rewritten(item, change)).collect(),
        Value::Object(fields) => {
            change(fields.iter().map(|(key, it)| (key.clone(), rewritten(it, change))).collect())
        }
        scalar => scalar.clone(),
    }
}

fn dump_of(listeners: Value) -> Value {
    json!({"configs": [{"@type": "type.googleapis.com/envoy.admin.v3.ListenersConfigDump", "dynamic_listeners": listeners}]})
}

#[test]
fn camel_case_reads_as_snake_case() {
    let camel = rewritten(&mirroring().0, |fields| {
        let name = |key: String| {
            key.split('_')
                .map(str::to_owned)
                .reduce(|all, word| all + &word[..1].to_uppercase() + &word[1..])
        };
        fields.into_iter().map(|(key, value)| (name(key).unwrap(), value)).collect()
    });
    assert!(camel["staticResources"].is_object());
    assert_eq!(names(&examine(camel.to_string())), ["mirroring"]);
}

#[test]
fn a_typed_struct_reads_as_its_message() {
    let wrapped = rewritten(&mirroring().0, |mut fields| match fields.get("@type").cloned() {
        Some(url) if url.to_string().contains("envoy.extensions") => {
            fields.remove("@type");
            json!({"@type": "type.googleapis.com/udpa.type.v1.TypedStruct", "type_url": url, "value": fields})
        }
        _ => fields.into(),
    });
    assert_eq!(names(&examine(wrapped.to_string())), ["mirroring"]);
}

#[test]
fn yaml_may_have_anchors_merge_keys_and_windows_line_ends() {
    let yaml = format!(
        "!ignore parts:\n- &base {}\n- &quiet {{ stats_config: {{}} }}\n<<: [*quiet, *base]\n",
        mirroring().0
    );
    for text in [yaml.clone(), format!("\u{feff}{}", yaml.replace('\n', " \r\n"))] {
        assert_eq!(names(&examine(text)), ["mirroring", "stats-tags-missing"]);
    }
}

#[test]
fn listeners_and_their_routes_are_followed_into_files() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let publish = |name: &str, resource: Value| {
        fs::write(directory.join(name), json!({"resources": [resource]}).to_string()).unwrap();
        directory.join(name)
    };
    let mut envoy = mirroring();
    let mut table = envoy.manager()["route_config"].take();
    table["name"] = "all".into();
    let source = json!({"path": publish("doctor-rds.json", table)});
    envoy.manager()["rds"] = json!({"route_config_name": "all", "config_source": source});
    let path = publish("doctor-lds.json", envoy.listener().take());
    envoy.0["static_resources"].take();
    envoy.0["dynamic_resources"] = json!({"lds_config": {"path_config_source": {"path": path}}});
    assert_eq!(envoy.findings(), ["mirroring"]);
}

#[test]
fn what_a_control_plane_may_send_is_not_called_missing() {
    let config = json!({"idempotency": {"scope": [], "detach": {"envoy_cluster": "elsewhere"}}});
    let by_ecds = json!({"name": "next", "config_discovery": {"config_source": {"ads": {}}}});
    let mut envoy = Envoy::new([plugin(config), by_ecds]);
    envoy.0["dynamic_resources"] = json!({"cds_config": {"ads": {}}});
    assert_eq!(envoy.findings(), ["not-inspected"; 2]);
}

#[test]
fn only_an_active_listener_counts_as_on() {
    let (faulty, sound) =
        (mirroring().listener().take(), Envoy::new([plugin(keyed()), latch()]).listener().take());
    let findings = |states: Value| names(&examine(dump_of(json!([states])).to_string()));
    assert_eq!(
        findings(
            json!({"active_state": {"listener": sound}, "draining_state": {"listener": faulty}})
        ),
        NONE
    );
    assert_eq!(findings(json!({"draining_state": {"listener": sound}})), ["not-on"]);
    assert_eq!(
        findings(json!({"warming_state": {"listener": sound}})),
        ["not-on", "listener-warming"]
    );

    let mut other = Envoy::new([]).listener().take();
    other["name"] = "other".into();
    let unrelated = json!([{"active_state": {"listener": sound}}, {"error_state": {"failed_configuration": other}}]);
    assert_eq!(names(&examine(dump_of(unrelated).to_string())), NONE);
}

#[test]
fn a_dump_shows_whether_the_build_has_a_wasm_runtime() {
    let findings = |runtime: &str| {
        let mut bootstrap = Envoy::new([plugin(keyed()), latch()]).0;
        let built_in = ["envoy.filters.http.wasm", "envoy.wasm.runtime.null", runtime];
        bootstrap["node"] = json!({"extensions": built_in.map(|name| json!({"name": name}))});
        let kind = "type.googleapis.com/envoy.admin.v3.BootstrapConfigDump";
        let mut dump = dump_of(json!([]));
        dump["configs"]
            .as_array_mut()
            .unwrap()
            .push(json!({"@type": kind, "bootstrap": bootstrap}));
        names(&examine(dump.to_string()))
    };
    assert_eq!(findings("envoy.wasm.runtime.v8"), NONE);
    assert_eq!(findings("envoy.filters.http.lua"), ["runtime-missing"]);
}

#[test]
fn a_dump_may_be_filed_under_its_pod() {
    let dump = dump_of(json!([{"active_state": {"listener": mirroring().listener()}}]));
    assert_eq!(names(&examine(json!({"namespace": {"pod": dump}}).to_string())), ["mirroring"]);
    let two = json!({"namespace": {"one": dump, "two": dump}});
    onceward("doctor -", two.to_string()).assert_fails(2, "several proxies");
}

#[test]
fn any_other_file_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "it is empty"),
        ("[1]", "neither an Envoy bootstrap nor"),
        ("upstream connect error", "neither an Envoy bootstrap nor"),
        (r#"{"limits": []}"#, "use `onceward check`"),
        ("kind: WasmPlugin", "Kubernetes manifest"),
        (r#"{"configs": [{"name": "main"}]}"#, "only a part of a dump"),
        (r#"{"configs": [{"#, "EOF while parsing"),
        ("admin:\n  a: 1\n b: 2", "line 3"),
    ] {
        onceward("doctor -", text).assert_fails(2, cause);
    }
    onceward("doctor -", b"\xff\xfe{\0").assert_fails(2, "UTF-8");
    onceward("doctor no-such-file", "").assert_fails(2, "cannot read no-such-file");
}

#[test]
fn a_value_of_the_wrong_type_anywhere_still_gets_a_verdict() {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        let inner: Vec<_> = match value {
            Value::Array(items) => {
                items.iter().enumerate().map(|(n, it)| (n.to_string(), it)).collect()
            }
            Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
            _ => Vec::new(),
        };
        inner
            .into_iter()
            .flat_map(|(key, it)| pointers(it, format!("{at}/{key}")))
            .chain([at.clone()])
            .collect()
    }
    let whole = mirroring().0;
    let odd = [json!("é"), json!([[]]), json!(-1.5), json!({})];
    let places = pointers(&whole["static_resources"], "/static_resources".into());
    for (pointer, value) in places.iter().zip(odd.iter().cycle()) {
        let mut broken = whole.clone();
        *broken.pointer_mut(pointer).unwrap() = value.clone();
        assert!(examine(broken.to_string())["on"].is_boolean(), "{pointer}");
    }
}

#[test]
fn no_secret_is_printed() {
    const SECRET: &str = "sk_live_51Hx";
    let mut hook = mirrored(json!({"prefix": format!("/hooks/{SECRET}")}));
    hook["request_headers_to_add"] = json!([{"header": {"key": "x-api-key", "value": SECRET}}]);
    let named = json!({"idempotency": {"scope": [], "detach": {"envoy_cluster": "detach"}}});
    let mut routed = Envoy::new([plugin(named), latch()]).with_routes(json!([hook]));
    let refused = |config: String| Envoy::new([plugin(config), latch()]).0.to_string();
    let listener = routed.listener().clone();
    let rejected = json!([{"error_state": {"failed_configuration": listener, "details": SECRET}}]);
    let files = [
        (routed.0.to_string(), "x-api-key"),
        (
            refused(json!({"operator": {"token_sha256": SECRET}}).to_string()),
            "operator.token_sha256",
        ),
        (
            refused(json!({"store": {"encrypt": {"keys_from_env": SECRET}}}).to_string()),
            "store.encrypt",
        ),
        (refused(limited(SECRET).to_string()), "limits[0].by"),
        (refused(format!(r#"{{"limits": {SECRET}}}"#)), "line 1"),
        (dump_of(rejected).to_string(), "update-rejected"),
        (format!("admin:\n  password: !{SECRET}\n"), "line 2"),
        (format!("admin:\n  password: *{SECRET}\n"), "line 2"),
        (format!("admin:\n  password: a: {SECRET}\n"), "line 2"),
    ];
    for (file, shown) in files {
        for command in ["doctor -", "doctor - --json"] {
            let outcome = onceward(command, &file);
            let output = outcome.stdout + &outcome.stderr;
            assert!(output.contains(shown) && !output.contains(SECRET), "{output}");
        }
    }
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let mut envoy = mirroring();
    envoy.listener()["name"] = "a\u{1b}[2Jb".into();
    let table = onceward("doctor -", envoy.0.to_string()).stdout;
    assert!(table.contains(r"listener a\u{1b}[2Jb") && !table.contains('\u{1b}'), "{table}");
}
