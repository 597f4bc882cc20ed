//! Stores, clusters, and what only `render` warns of.

use serde_json::{Value, json};

use super::{assert_clean, assert_warns, deduped, keyed, limit, lines, merged};

#[test]
fn a_local_fallback_needs_redis() {
    let local = json!({"on_store_failure": "local"});
    let dedupe = merged(json!({"by": ["bearer"]}), local.clone());
    for (config, place, acts_as) in [
        (limit(local.clone()), "limits[0]", r#"acts as "allow""#),
        (keyed(local), "idempotency", r#"acts as "deny""#),
        (
            json!({"routes": [{"match": "POST /a", "dedupe": dedupe}]}),
            "routes[0].dedupe",
            r#"acts as "deny""#,
        ),
    ] {
        assert_clean(merged(
            config.clone(),
            json!({"store": {"redis": {"envoy_cluster": "bridge"}}}),
        ));
        assert_warns(config, "local-without-redis", &format!("{place}.on_store_failure"), acts_as);
    }
}

#[test]
fn an_address_is_not_the_name_of_a_cluster() {
    let redis = json!({"store": {"redis": {"envoy_cluster": "redis.test:6379"}}});
    assert_warns(redis, "address-as-cluster", "store.redis.envoy_cluster", "--redis");
    let detach = |name: &str| keyed(json!({"detach": {"envoy_cluster": name}}));
    let place = "idempotency.detach.envoy_cluster";
    assert_warns(detach("http://api.test"), "address-as-cluster", place, "--upstream");
    assert_clean(detach("outbound|80||api.shop.svc.cluster.local"));
}

#[test]
fn what_a_named_cluster_skips_is_said_where_it_is_rendered() {
    let says_so =
        |line: &String| line.contains("forged x-user") && line.contains("rate-limit filters");
    let offered = json!({"idempotency": {"scope": ["bearer"]}});
    assert_warns(offered, "no-detach", "idempotency", r#"add "detach": true"#);
    assert_clean(keyed(json!({"detach": false})));

    let routes = json!({"routes": [{"match": "a.test/a"}, {"match": "a.test/b"}]});
    let mut detached = merged(keyed(json!({"detach": {"envoy_cluster": "a/b"}})), routes);
    assert_clean(detached.clone());
    for platform in
        ["envoy", "istio --image r/o:1 --selector a=b", "gateway --image r/o:1 --gateway g"]
    {
        let found = lines(&format!("render {platform} -"), &detached);
        assert_eq!(found.iter().filter(|line| says_so(line)).count(), 1, "{platform}: {found:#?}");
    }
    assert_eq!(lines("render envoy -", &keyed(json!({}))), [""; 0]);
    detached["accept_warnings"] = json!(["detach-skips-route"]);
    assert_eq!(lines("render envoy -", &detached), [""; 0]);
}

#[test]
fn only_a_detach_that_names_a_cluster_gets_the_warnings_of_render() {
    let kinds = |config: &Value| {
        let found = lines("render istio --image r/o:1 --selector a=b -", config);
        let kind = |line: &String| {
            format!("{} {}", line.split(':').next().unwrap(), line.rsplit(' ').next().unwrap())
        };
        Vec::from_iter(found.iter().map(kind))
    };
    assert_eq!(kinds(&keyed(json!({"detach": true}))), [""; 0]);

    let named = json!({"envoy_cluster": "a/b"});
    let own =
        json!({"routes": [{"match": "/a", "idempotency": {"enabled": true, "detach": true}}]});
    assert_eq!(kinds(&merged(keyed(json!({"enabled": false, "detach": named})), own)), [""; 0]);

    let found = kinds(&deduped(json!({"detach": named})));
    assert_eq!(
        found,
        ["routes[0].dedupe.detach [detach-skips-route]", "routes[0].match [detach-any-host]"]
    );
}

#[test]
fn render_names_the_flags_that_following_the_route_needs_or_ignores() {
    let warnings = |flags: &str| {
        lines(&format!("render {flags} - --image r/o"), &keyed(json!({"detach": true})))
    };
    assert_eq!(warnings("gateway --gateway g --listener https"), [""; 0]);
    for (flags, name) in [
        ("gateway --gateway g", "[assumed-listener]"),
        ("istio --selector a=b --upstream api:80", "[no-effect]"),
    ] {
        let [line] = &warnings(flags)[..] else { panic!("{flags}") };
        assert!(line.starts_with("idempotency.detach: ") && line.ends_with(name), "{line}");
    }
}

#[test]
fn render_names_the_flags_that_may_miss_istios_pods_or_their_port() {
    let warnings = |flags: &str| lines(&format!("render istio - --image r/o {flags}"), &json!({}));
    for flags in ["", "--port 8443", "--port 443 --port 8443"] {
        assert_eq!(warnings(&format!("--selector istio=ingressgateway {flags}")), [""; 0]);
    }
    for (flags, fix, name) in [
        ("", "--namespace and --selector", "[assumed-selector]"),
        ("--selector a=b --port 443", "8443", "[service-port]"),
        ("--sidecar -n shop --selector a=b --port 80", "targetPort", "[service-port]"),
    ] {
        let [line] = &warnings(flags)[..] else { panic!("{flags}") };
        assert!(line.contains(fix) && line.ends_with(name), "{line}");
    }
}

#[test]
fn render_says_that_a_routes_policy_replaces_the_gateways_filters() {
    let found = lines("render gateway - --image r/o --gateway g --route api", &json!({}));
    assert!(matches!(&found[..], [line] if line.ends_with("[route-replaces-wasm]")), "{found:?}");
}

#[test]
fn encryption_needs_redis_but_no_key_to_be_checked() {
    let mut config = json!({"store": {"encrypt": {"keys_from_env": ["NOT_SET_ANYWHERE"]}}});
    assert_warns(config.clone(), "encrypt-without-redis", "store.encrypt", "in the clear");
    config["store"]["redis"] = json!({"envoy_cluster": "bridge"});
    assert_clean(config);
}
