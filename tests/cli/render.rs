//! What is rendered for which config. tests/e2e runs the results in Envoy.

mod door;
mod watch;

use std::path::Path;
use std::{env, fs};

use serde_json::json;

use crate::onceward;

const IMAGE: &str = "--image registry.example.com/onceward:0.1.0";
const DETACHED: &str =
    r#"{"idempotency": {"scope": ["bearer"], "detach": {"envoy_cluster": "detach"}}}"#;
const RELAYED: &str = r#"{"idempotency": {"scope": ["bearer"], "detach": true}}"#;
const ON_REDIS: &str = r#"{"store": {"redis": {"envoy_cluster": "bridge"}}}"#;

#[test]
fn generated_files_equal_the_commands_output() {
    let (plain, on_redis) = ("envoy/onceward.json", "envoy/onceward-redis.json");
    let redis = "--redis redis.shop.svc.cluster.local:6379";
    let sidecar = format!("{IMAGE} --sidecar --namespace shop --selector app=api");
    let gateway = format!("{IMAGE} --namespace shop --gateway eg --listener http");
    let files = [
        ("onceward.schema.json", "schema".to_owned()),
        ("envoy.yaml", format!("render envoy {plain}")),
        ("envoy-redis.yaml", format!("render envoy {on_redis} --redis 127.0.0.1:6379")),
        ("istio/ingress.yaml", format!("render istio {plain} {IMAGE}")),
        ("istio/ingress-redis.yaml", format!("render istio {on_redis} {IMAGE} {redis}")),
        ("istio/sidecar.yaml", format!("render istio {plain} {sidecar}")),
        ("gateway/gateway.yaml", format!("render gateway {plain} {gateway}")),
        (
            "gateway/gateway-redis.yaml",
            format!("render gateway {on_redis} {gateway} {redis} --redis-secret redis"),
        ),
    ];

    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("envoy");
    for (name, command) in &files {
        let output = onceward(command, "").output();
        if env::var_os("REWRITE").is_some() {
            fs::write(directory.join(name), &output).unwrap();
        }
        let committed = fs::read_to_string(directory.join(name)).unwrap();
        assert!(committed == output, "envoy/{name} is stale: run `make generated`");
    }
    for manifest in ["istio", "gateway"]
        .into_iter()
        .flat_map(|name| fs::read_dir(directory.join(name)).unwrap())
    {
        let path = manifest.unwrap().path();
        assert!(
            files.iter().any(|(name, _)| path.ends_with(name)),
            "nothing generates {}",
            path.display()
        );
    }
}

#[test]
fn the_latch_is_there_only_when_a_body_is_read_or_a_key_is_kept() {
    let limit = |field: &str, value| {
        let limit = json!({"name": "a", "quota": 1, "window": "1s", field: value});
        let attributes = json!({
            "field": {"body": "/x"}, "either": {"first_of": ["ip", "field"]}, "used": {"response_body": "/x"},
        });
        json!({"attributes": attributes, "routes": [{"match": "/a", "limits": [limit]}]})
    };
    for (config, needed) in [
        (limit("by", json!(["ip"])), false),
        (limit("by", json!(["either"])), true),
        (limit("by", json!(["body_sha256"])), true),
        (limit("unless", json!({"field": "x"})), true),
        (limit("quota_from", json!("field")), true),
        (limit("overrides", json!([{"when": {"field": "x"}, "quota": 2}])), true),
        (limit("overrides", json!([{"when": {"field": "x"}, "cost": 0}])), true),
        (limit("when", json!([{"method": "GET"}, {"field": {"present": true}}])), true),
        (limit("cost", json!({"reserve": "field"})), true),
        (limit("cost", json!({"settle": "used"})), false),
        (limit("ban", json!({"after": 1, "within": "1s", "for": "1s", "by": ["field"]})), true),
        (json!({"idempotency": {"enabled": false}}), false),
        (json!({"idempotency": {"scope": []}}), true),
        (json!({"routes": [{"match": "/{id}", "dedupe": {"by": ["id"]}}]}), true),
    ] {
        for platform in
            ["envoy", &format!("istio {IMAGE}"), &format!("gateway --gateway eg {IMAGE}")]
        {
            let output = onceward(&format!("render {platform} -"), config.to_string()).output();
            assert_eq!(output.contains("onceward-latch"), needed, "{platform}: {config}");
        }
    }
}

#[test]
fn the_relay_and_the_exit_are_there_only_when_a_detach_follows_the_route() {
    let of_ids =
        json!({"routes": [{"match": "POST /a", "dedupe": {"by": ["bearer"], "detach": true}}]});
    let named = DETACHED.replace(r#": "detach""#, r#": "a/b""#);
    for (config, needed) in
        [(RELAYED, true), (&of_ids.to_string(), true), (&named, false), ("{}", false)]
    {
        for platform in [
            "envoy",
            &format!("istio {IMAGE}"),
            &format!("gateway --gateway eg --listener http {IMAGE}"),
        ] {
            let output = onceward(&format!("render {platform} -"), config).output();
            for part in [
                "onceward-relay",
                "server_listener_name: onceward_exit",
                "stat_prefix: onceward_exit",
            ] {
                assert_eq!(output.contains(part), needed, "{part} on {platform}: {config}");
            }
        }
    }
}

#[test]
fn an_image_may_have_a_port_a_tag_in_any_case_and_a_digest() {
    let digest = "0aF9".repeat(16);
    for image in ["Registry:5000/team/o:RC1".to_owned(), format!("r/o:V1@sha256:{digest}")] {
        assert!(
            onceward(&format!("render istio - --image {image}"), "{}").output().contains(&image)
        );
    }
}

#[test]
fn each_resource_names_its_config_but_istios_relay_is_shared() {
    let flags = format!("{IMAGE} --name orders --redis r:1");
    let config = ON_REDIS.replacen('{', r#"{"idempotency": {"scope": [], "detach": true},"#, 1);
    for (platform, shared) in [("istio", 1), ("gateway --gateway eg", 0)] {
        let output = onceward(&format!("render {platform} - {flags}"), &config).output();
        let owned = output.matches("onceward/name: orders }").count();
        assert_eq!(owned + shared, output.matches("\nkind: ").count(), "{platform}");
    }
}

#[test]
fn istios_relay_depends_on_the_workload_and_not_on_the_config() {
    let relay = |flags: &str, config: &str| {
        let output = onceward(&format!("render istio - {IMAGE} {flags}"), config).output();
        output.split("\n---\n").find(|it| it.contains("upstream_http_filters")).unwrap().to_owned()
    };
    let first = relay("--selector a=1 --selector b=2", RELAYED);
    let other = RELAYED.replace("true", r#"{"timeout": "1m"}"#);
    assert_eq!(
        relay("--selector a=1 --selector b=2 --name other --port 1 --key-env KEY", &other),
        first
    );

    // A new name would leave the old resource in place, and so add a second relay.
    let name = "name: onceward-relay-9cfb9ebd,";
    assert!(first.contains(name), "{first}");
    assert!(relay("--selector b=2 --selector a=1", RELAYED).contains(name));
    assert!(!relay("--selector a=1", RELAYED).contains(name));
}

#[test]
fn a_listener_is_patched_under_the_name_that_envoy_gateway_gives_it() {
    let listeners = "--listener https --listener tcp-443 --listener tcp-443-quic --listener tcp-in --listener a/b/c";
    let output =
        onceward(&format!("render gateway - {IMAGE} -n shop --gateway eg {listeners}"), RELAYED)
            .output();
    let patches = output.split("listener.v3.Listener\n    name: ").skip(1);
    let names = Vec::from_iter(patches.filter_map(|patch| patch.lines().next()));
    assert_eq!(names, ["shop/eg/https", "tcp-443", "tcp-443-quic", "shop/eg/tcp-in", "a/b/c"]);
}

#[test]
fn the_order_of_the_keys_changes_nothing_but_the_config() {
    let gateway = format!("gateway --gateway eg --encrypt-secret keys {IMAGE}");
    for (platform, passed) in [
        ("envoy", "host_env_keys: [KEY_1, KEY_2]"),
        (&format!("istio {IMAGE}"), "- { name: KEY_2, valueFrom: HOST }"),
        (&gateway, "hostKeys: [KEY_1, KEY_2]"),
    ] {
        let around_config = |keys: [&str; 2]| {
            let store =
                json!({"redis": {"envoy_cluster": "bridge"}, "encrypt": {"keys_from_env": keys}});
            let config = json!({"idempotency": {"scope": []}, "store": store}).to_string();
            let output = onceward(&format!("render {platform} - --redis r:1"), config).output();
            Vec::from_iter(
                output
                    .lines()
                    .filter(|line| !line.contains("\"KEY_1\"") && !line.contains("\"KEY_2\""))
                    .map(str::to_owned),
            )
        };
        let lines = around_config(["KEY_2", "KEY_1"]);
        assert!(lines.iter().any(|line| line.contains(passed)), "{platform}");
        assert_eq!(lines, around_config(["KEY_1", "KEY_2"]));
    }
}

#[test]
fn a_cluster_of_the_platforms_own_is_not_added_again() {
    let config =
        DETACHED.replace(r#": "detach""#, r#": "outbound|80||api.shop.svc.cluster.local""#);
    assert!(!onceward(&format!("render istio - {IMAGE}"), config).output().contains("EnvoyFilter"));
}

#[test]
fn a_sidecar_detaches_only_on_the_port_that_detach_calls() {
    let on_route = json!({"routes": [{"match": "/pay", "idempotency": {"scope": [], "detach": {"envoy_cluster": "inbound|8080||"}}}]});
    let on_route = on_route.to_string();
    let of_ids = json!({"routes": [{"match": "POST /hook", "dedupe": {"by": ["bearer"], "detach": {"envoy_cluster": "inbound|8080||"}}}]});
    let of_ids = of_ids.to_string();
    // Each plugin's ports, and whether it detaches.
    for (config, flags, expected) in [
        (DETACHED, "--upstream 127.0.0.1:8080", vec![("8080", true)]),
        (DETACHED, "--upstream localhost:8080 --port 8080", vec![("8080", true)]),
        (DETACHED, "--upstream [::1]:8080 --port 9090", vec![("9090", false)]),
        (DETACHED, "--upstream api:80 --port 8080", vec![("8080", true)]),
        (&on_route, "", vec![("8080", true)]),
        (&on_route, "--port 1 --port 8080 --port 2", vec![("8080", true), ("1 2", false)]),
        (&of_ids, "--port 8080 --port 1", vec![("8080", true), ("1", false)]),
        (RELAYED, "", vec![("", true)]),
        (RELAYED, "--port 1 --port 2", vec![("1 2", true)]),
        ("{}", "", vec![("", false)]),
    ] {
        let command =
            format!("render istio - {IMAGE} --sidecar -n shop --selector app=api {flags}");
        let output = onceward(command.trim_end(), config).output();
        let plugins = output.split("\n---\n").filter(|it| it.contains("{ onceward: filter,"));
        let found = plugins.map(|plugin| {
            let ports = plugin.lines().filter_map(|line| line.trim().strip_prefix("- number: "));
            (Vec::from_iter(ports).join(" "), plugin.contains(r#""detach":"#))
        });
        let expected = expected.into_iter().map(|(ports, detaches)| (ports.to_owned(), detaches));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{flags}");
    }
}

#[test]
fn the_routes_timeout_is_envoys_own_unless_a_flag_sets_it() {
    for (flag, route) in [
        ("", "{ cluster: app }"),
        (" --route-timeout 0", "{ cluster: app, timeout: 0.0s }"),
        (" --route-timeout 5m", "{ cluster: app, timeout: 300.0s }"),
    ] {
        assert!(
            onceward(&format!("render envoy -{flag}"), "{}").output().contains(route),
            "{flag}"
        );
    }
}

#[test]
fn a_yaml_config_is_printed_as_the_json_that_the_filter_reads() {
    let output =
        onceward("render config -", "idempotency:\n  scope: [bearer]\n  detach: true\n").output();
    let read = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(read(&output), read(RELAYED));
}

#[test]
fn warnings_go_beside_the_output_unless_they_are_unwanted() {
    let doubtful = r#"{"idempotency": {"scope": ["bearer"]}}"#;
    let (loud, quiet) =
        (onceward("render envoy -", doubtful), onceward("render envoy - -q", doubtful));
    assert!(loud.stderr.contains("warning: idempotency: without `detach`"));
    assert_eq!((quiet.stderr.as_str(), quiet.stdout), ("", loud.stdout));
}

#[test]
fn a_claim_that_the_platform_would_not_supply_is_reported() {
    let (istio, gateway) =
        (format!("istio {IMAGE} --selector a=b"), format!("gateway --gateway eg {IMAGE}"));
    for (platform, key, fix) in [
        ("envoy", Some("mine"), Some("payload_in_metadata: mine")),
        (&istio, None, None),
        (&istio, Some("mine"), Some("remove `jwt_payload_key`")),
        (&gateway, None, Some("put that name in `jwt_payload_key`")),
        (&gateway, Some("mine"), None),
    ] {
        let config = json!({"attributes": {"user": {"jwt": "sub"}}, "jwt_payload_key": key});
        let warnings = onceward(&format!("render {platform} -"), config.to_string()).stderr;
        assert!(
            fix.map_or(warnings.is_empty(), |fix| warnings.contains(fix)),
            "{platform}: {warnings}"
        );
    }
}

#[test]
fn detach_for_any_host_of_a_shared_gateway_is_reported() {
    let on = |pattern| {
        let rule = json!({"scope": ["bearer"], "detach": {"envoy_cluster": "a/b"}});
        json!({"routes": [{"match": pattern, "idempotency": rule}]}).to_string()
    };
    for (flags, pattern, is_reported) in [
        ("istio --image r/o", "/pay", true),
        ("istio --image r/o", "api.test/pay", false),
        ("istio --image r/o --sidecar -n shop --selector app=api", "/pay", false),
        ("gateway --image r/o --gateway g", "/pay", true),
        ("gateway --image r/o --gateway g --route api", "/pay", false),
    ] {
        let warnings = onceward(&format!("render {flags} -"), on(pattern)).stderr;
        assert_eq!(warnings.contains("any host"), is_reported, "{flags}: {warnings}");
    }
}

#[test]
fn flags_that_do_not_fit_the_config_are_refused_with_the_fix() {
    let two_clusters = json!({
        "idempotency": {"scope": [], "detach": {"envoy_cluster": "a"}},
        "routes": [{"match": "/b", "idempotency": {"detach": {"envoy_cluster": "b"}}}],
    });
    for (flags, config, fix) in [
        ("envoy", ON_REDIS, "--redis HOST:PORT"),
        ("envoy --redis r:1", "{}", r#"need "store""#),
        ("envoy --redis r:1 --redis r:2", ON_REDIS, r#""sharded": true"#),
        ("envoy --redis r:1 --redis-cluster", ON_REDIS, r#""sharded": true"#),
        (
            "envoy --redis r:1 --redis s:1",
            r#"{"store": {"redis": {"envoy_cluster": "b", "sharded": true}}}"#,
            "by IP address",
        ),
        ("envoy --redis r:0", ON_REDIS, "a port from 1"),
        ("gateway --gateway g --image r/o --route a/b/c", "{}", "NAMESPACE/NAME"),
        ("istio --image r/o@sha256:abc", "{}", "64 hex digits"),
        ("istio --image Registry:5000/Onceward:RC1", "{}", "upper-case"),
        ("istio --image r/o --selector a=b --selector a=c", "{}", "only one value"),
        ("istio --image r/o --name My_Name", "{}", "lower-case"),
        ("envoy --redis r:1 --redis-user u", ON_REDIS, "--redis-password-file"),
        (
            "envoy --redis r:1",
            &ON_REDIS.replace("bridge", "app"),
            "two clusters would be named \"app\"",
        ),
        ("envoy --upstream http://api:80", "{}", "no scheme"),
        ("envoy --route-timeout 15", "{}", "like 90s"),
        ("envoy --buffer-uploads 32", "{}", "like 32MiB"),
        (
            "istio --image r/o --sidecar -n shop --selector app=api",
            &DETACHED.replace(r#": "detach""#, r#": "a/b""#),
            "one --port",
        ),
        ("envoy --upstream api", "{}", "expected HOST:PORT"),
        ("envoy --listen api.test:80", "{}", "expected IP:PORT"),
        ("istio --image r/o", DETACHED, "--upstream HOST:PORT"),
        ("istio --image r/o --upstream api:80", "{}", "no `detach`"),
        ("istio --image r/o --upstream api:80", &two_clusters.to_string(), "can add only one"),
        ("istio --image r/o --pull-secret s", RELAYED, "--bridge-module"),
        ("istio --image r/o --key-env $KEY", "{}", "an environment variable"),
        ("gateway --image r/o --gateway g --encrypt-secret s", "{}", "needs `store.encrypt`"),
        ("istio --image r/o --sidecar", "{}", "--selector"),
        ("istio --image r/o --selector a=b,c=d", "{}", "repeat the flag"),
        ("istio --image r/o --pull-secret s --redis r:1", ON_REDIS, "--bridge-module"),
        (
            "gateway --image r/o --gateway g --redis-secret s --redis-password-env P",
            ON_REDIS,
            "cannot be used with",
        ),
    ] {
        onceward(&format!("render {flags} -"), config).assert_fails(2, fix);
    }
    onceward("render envoy -", r#"{"limit": []}"#).assert_fails(1, "did you mean \"limits\"?");
    onceward("render envoy -", r#"{"role": "latch"}"#).assert_fails(1, "give the filter's");
}
