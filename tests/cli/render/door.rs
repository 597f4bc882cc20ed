//! `render --operator`.

use serde_json::{Value, json};

use super::{IMAGE, RELAYED};
use crate::{Outcome, onceward_with};

/// The SHA-256 of "abc".
const HASH: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
const DOOR: &str = "--operator 127.0.0.1:9902";

fn render(flags: &str, config: &str, token: &str) -> Outcome {
    onceward_with(&[("ONCEWARD_TOKEN", token)], &format!("render {flags} -"), config)
}

/// The config of the plugin `onceward-door`.
fn doors_config(output: &str) -> Value {
    let (_, plugin) = output.rsplit_once("name: onceward-door\n").unwrap();
    let (_, text) = plugin.split_once("value: |").unwrap();
    serde_json::Deserializer::from_str(text).into_iter().next().unwrap().unwrap()
}

#[test]
fn only_the_doors_copy_gets_the_role_and_the_hash_of_the_token() {
    let mut expected: Value = serde_json::from_str(RELAYED).unwrap();
    expected["role"] = "operator".into();
    expected["operator"] = json!({"token_sha256": HASH});
    for platform in ["envoy", &format!("istio {IMAGE}"), &format!("gateway --gateway eg {IMAGE}")] {
        for token in ["abc", " abc\r\n"] {
            let output = render(&format!("{platform} {DOOR}"), RELAYED, token).output();
            assert_eq!(doors_config(&output), expected, "{platform}");
            assert_eq!(output.matches(HASH).count(), 1, "{platform}");
            assert!(!output.contains("abc"), "{platform}");
        }
        assert!(!render(platform, RELAYED, "abc").output().contains("door"), "{platform}");
    }
}

#[test]
fn the_configs_own_hashes_win_over_the_variable() {
    let operator = json!({"token_sha256": ["0".repeat(64), "1".repeat(64)]});
    for token in ["", "abc"] {
        let config = json!({"operator": operator}).to_string();
        let output = render(&format!("envoy {DOOR}"), &config, token).output();
        assert_eq!(doors_config(&output)["operator"], operator);
    }
}

#[test]
fn a_token_that_is_missing_or_cannot_be_sent_is_refused() {
    let flags = format!("envoy {DOOR}");
    for token in ["", " \n"] {
        render(&flags, "{}", token).assert_fails(2, "export ONCEWARD_TOKEN=");
        render(&flags, "{}", token).assert_fails(2, "| sha256sum");
    }
    for token in ["Bearer abc", "a,b", "é"] {
        render(&flags, "{}", token).assert_fails(2, "the token alone");
    }
}

#[test]
fn the_door_has_the_variables_of_the_filter() {
    let store = json!({"redis": {"envoy_cluster": "b"}, "encrypt": {"keys_from_env": ["KEY"]}});
    let config = json!({"idempotency": {"scope": []}, "store": store}).to_string();
    for platform in ["envoy", &format!("istio {IMAGE}"), &format!("gateway --gateway eg {IMAGE}")] {
        let output = render(&format!("{platform} {DOOR} --redis r:1"), &config, "abc").output();
        let (_, door) = output.rsplit_once("name: onceward-door\n").unwrap();
        let vm = door.lines().find(|line| line.contains("vm_config:")).unwrap();
        assert!(vm.contains("host_env_keys: [KEY]"), "{platform}: {vm}");
    }
}

#[test]
fn the_doors_vm_id_follows_the_name_and_namespace_of_envoy_gateways_policy() {
    let flags = format!("gateway --gateway eg {IMAGE} {DOOR} -n shop --name api");
    let output = render(&flags, "{}", "abc").output();
    assert!(output.contains("vm_id: envoyextensionpolicy/shop/api/wasm/0,"));
    assert!(output.contains("mountPath: /onceward"));
}

#[test]
fn an_address_that_something_else_has_is_refused() {
    for (flags, cause) in [
        ("envoy --operator 127.0.0.1:10000", "clashes with --listen"),
        ("envoy --operator 127.0.0.1:80 --listen 0.0.0.0:80", "clashes with --listen"),
        ("envoy --operator [::ffff:127.0.0.1]:10000", "clashes with --listen"),
        ("envoy --operator 0.0.0.0:9901", "clashes with --admin"),
        ("envoy --operator 127.0.0.1:9902 --upstream 127.0.0.1:9902", "the door itself"),
        ("envoy --operator 127.0.0.1:9902 --upstream LocalHost.:9902", "the door itself"),
        ("envoy --operator 127.0.0.1:9902 --upstream 0.0.0.0:9902", "the door itself"),
        ("envoy --operator 0.0.0.0:9902 --upstream 127.0.0.2:9902", "the door itself"),
        ("envoy --operator localhost:9902", "expected IP:PORT"),
        ("envoy --operator 9902", "expected IP:PORT"),
        ("istio --image r/o --operator 127.0.0.1:8080 --port 8080", "clashes with --port"),
        ("istio --image r/o --operator 127.0.0.1:15000", "Istio's own"),
        ("istio --image r/o --operator 127.0.0.1:9902 --pull-secret s", "--bridge-module"),
        ("gateway --image r/o --gateway g --operator 127.0.0.1:19000", "Envoy Gateway's own"),
    ] {
        render(flags, "{}", "abc").assert_fails(2, cause);
    }
    render("envoy --operator 127.0.0.2:10000 --upstream api:10000", "{}", "abc").output();
}

#[test]
fn a_door_off_loopback_is_reported() {
    for (address, is_reported) in
        [("127.0.0.1:1", false), ("[::1]:1", false), ("0.0.0.0:1", true), ("10.0.0.5:1", true)]
    {
        let outcome = render(&format!("envoy --operator {address}"), "{}", "abc");
        assert_eq!((outcome.status, outcome.stderr.contains("[exposed-door]")), (0, is_reported));
    }
}
