//! What `render envoy` writes has no fault.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{NONE, examine, names};
use crate::onceward;

const DOOR: &str = "--operator 127.0.0.1:9902";

fn with_token(mut config: Value) -> Value {
    config["operator"] = json!({"token_sha256": "ab".repeat(32)});
    config
}

#[track_caller]
fn findings(config: &Value, flags: &str) -> Vec<String> {
    let report = examine(onceward(&format!("render envoy - {flags}"), config.to_string()).output());
    assert_eq!(
        (&report["on"], &report["faults"]),
        (&json!(true), &json!(0)),
        "{flags}: {report:#}"
    );
    names(&report)
}

#[test]
fn every_example_passes_on_both_stores() {
    let examples =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("envoy/examples")).unwrap();
    for file in examples {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let mut config = with_token(serde_json::from_str(&text).unwrap());
        // `render` leaves authentication to its user.
        let reads_identity = text.contains("\"jwt\"") || text.contains("ext_authz");
        let expected = if reads_identity { &["no-authentication"][..] } else { &NONE };
        config["store"] = json!({});
        assert_eq!(findings(&config, ""), expected, "{text}");
        config["store"] = json!({"redis": {"envoy_cluster": "bridge"}});
        assert_eq!(
            findings(&config, &format!("{DOOR} --upstream api:80 --redis redis:6379")),
            expected
        );
    }
}

#[test]
fn the_committed_bootstraps_pass_with_no_warning() {
    for file in ["envoy/envoy.yaml", "envoy/envoy-redis.yaml"] {
        let table = onceward(&format!("doctor {file} --deny-warnings"), "").output();
        assert!(table.ends_with("Onceward is on: 0 faults, 0 warnings\n"), "{table}");
    }
}

#[test]
fn every_flag_passes_with_every_kind_of_detach() {
    let redis = json!({"redis": {"envoy_cluster": "bridge", "timeout": "5s"}, "encrypt": {"keys_from_env": ["B", "A"]}});
    let sharded = json!({"redis": {"envoy_cluster": "bridge", "sharded": true}});
    let cases = [
        (
            json!({}),
            "--listen [::]:80 --admin 127.0.0.1:1 --module /m.wasm --route-timeout 0 --buffer-uploads 8MiB",
        ),
        (json!({}), "--upstream 127.0.0.1:8080 --operator [::1]:9902"),
        (
            redis.clone(),
            "--redis r:1 --redis-user u --redis-password-file /p --redis-tls --redis-ca /c --redis-tls-name n",
        ),
        (redis, "--redis r:1 --redis-password-env PASSWORD --operator 127.0.0.1:9902"),
        (sharded.clone(), "--redis 10.0.0.1:1 --redis 10.0.0.2:1"),
        (sharded, "--redis a:1 --redis b:1 --redis-cluster"),
    ];
    for detach in [
        json!(false),
        json!(true),
        json!({"envoy_cluster": "detach"}),
        json!({"envoy_cluster": "app"}),
    ] {
        for (store, flags) in &cases {
            let config =
                json!({"idempotency": {"scope": ["ip"], "detach": detach}, "store": store});
            assert_eq!(findings(&with_token(config), flags), NONE, "{detach} {flags}");
        }
    }
}

#[test]
fn watched_files_are_followed() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("doctor-watch");
    fs::remove_dir_all(&directory).ok();
    let config =
        with_token(json!({"idempotency": {"scope": ["bearer"], "ttl": "1h", "detach": true}}));
    let command = format!("render envoy - {DOOR} --watch {}", directory.display());
    let bootstrap = onceward(&command, config.to_string()).output();
    let report = examine(&bootstrap);
    assert_eq!(names(&report), NONE);
    assert_eq!([&report["filters"][0]["role"], &report["filters"][1]["role"]], ["filter", "door"]);

    let file = directory.join("onceward.yaml");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("1h", "2h")).unwrap();
    assert_eq!(names(&examine(&bootstrap)), ["door-other-config"]);
    fs::remove_file(&file).unwrap();
    assert_eq!(names(&examine(&bootstrap)), ["not-on", "not-inspected"]);
}
