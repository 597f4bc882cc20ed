//! Shapes that the real control planes send, and their stand-ins in tests/e2e do not.

use serde_json::{Value, json};

use super::*;

const POLICY: &str = "envoy.filters.http.wasm/envoyextensionpolicy/shop";

/// Envoy Gateway's filters. Each route turns on some of `guard`, `api/0`, `api/1` and `other/0`.
fn gateway(routes: &[&[&str]]) -> Envoy {
    let name = |short: &str| {
        if short == "guard" { "rbac".to_owned() } else { format!("{POLICY}/{short}") }
    };
    let plugins = [
        ("api/0", plugin(keyed())),
        ("other/0", wasm("", "/other.wasm", "{}")),
        ("api/1", latch()),
    ];
    let filters = plugins.map(|(short, mut filter)| {
        filter["name"] = name(short).into();
        filter["disabled"] = true.into();
        filter
    });
    let routes = routes.iter().enumerate().map(|(index, enabled)| {
        let mut route = route(json!({"path_separated_prefix": format!("/{index}")}));
        for short in *enabled {
            route["typed_per_filter_config"][name(short)] = match *short {
                "guard" => json!({"@type": format!("{TYPE}.filters.http.rbac.v3.RBACPerRoute"), "rbac": {"matcher": {}}}),
                _ => json!({"@type": "type.googleapis.com/envoy.config.route.v3.FilterConfig", "config": {}}),
            };
        }
        route
    });
    Envoy::new(filters.into_iter().chain([filter("rbac", "RBAC", json!({}))]))
        .with_routes(routes.collect())
}

#[test]
fn on_envoy_gateway_each_route_has_a_chain_of_its_own() {
    let report = examine(gateway(&[&["api/0", "api/1"], &["guard"], &[]]).0.to_string());
    assert_eq!(names(&report), NONE);
    assert_eq!([&report["filters"][0]["routes_on"], &report["filters"][0]["routes"]], [1, 3]);

    assert_eq!(gateway(&[&[]]).findings(), ["not-on"]);
    assert_eq!(gateway(&[&["api/0"]]).findings(), ["latch-missing"]);
    assert_eq!(gateway(&[&["api/0", "other/0", "api/1"]]).findings(), ["latch-misplaced"]);
    assert_eq!(gateway(&[&["api/0", "api/1", "guard"]]).findings(), ["auth-behind-filter"]);
    assert_eq!(gateway(&[&["api/0", "api/1"], &["other/0"]]).findings(), ["route-unfiltered"]);
}

/// A sidecar's dump, in which each inbound port has the filter and the latch by ECDS.
fn sidecar(ports: &[u16], filter_config: &Value) -> Vec<String> {
    let name = |short: &str| format!("extensions.istio.io/wasmplugin/shop.{short}");
    let by_ecds = |short: &str| {
        let types = ["wasm.v3.Wasm", "rbac.v3.RBAC"].map(|it| format!("{TYPE}.filters.http.{it}"));
        json!({"name": name(short), "config_discovery": {"config_source": {"ads": {}}, "type_urls": types}})
    };
    let stats = json!({"name": "istio.stats", "typed_config": {"@type": "type.googleapis.com/stats.PluginConfig"}});
    let chains = ports.iter().map(|port| {
        let later = [filter("fault", "HTTPFault", json!({})), filter("cors", "Cors", json!({})), stats.clone()];
        let mut envoy = Envoy::new([by_ecds("api"), by_ecds("api-latch")].into_iter().chain(later))
            .with_routes(json!([{"match": {"prefix": "/"}, "route": {"cluster": format!("inbound|{port}||")}}]));
        envoy.listener()["filter_chains"][0].take()
    });
    let extensions =
        [("api", filter_config.clone()), ("api-latch", latch()["typed_config"].take())].map(
            |(short, config)| json!({"ecds_filter": {"name": name(short), "typed_config": config}}),
        );
    let listener = json!({"name": "virtualInbound", "filter_chains": Vec::from_iter(chains)});
    let part = |kind: &str, list: &str, items| json!({"@type": format!("type.googleapis.com/envoy.admin.v3.{kind}ConfigDump"), list: items});
    let dump = json!({"configs": [
        part("Ecds", "ecds_filters", json!(extensions)),
        part("Clusters", "dynamic_active_clusters", json!([{"cluster": {"name": "inbound|8080||"}}])),
        part("Listeners", "dynamic_listeners", json!([{"active_state": {"listener": listener}}])),
    ]});
    names(&examine(dump.to_string()))
}

#[test]
fn on_istio_a_plugin_may_be_waiting_or_replaced() {
    assert_eq!(sidecar(&[8080, 9090], &plugin(keyed())["typed_config"]), NONE);
    let deny =
        filter("rbac", "RBAC", json!({"rules": {}, "rules_stat_prefix": "wasm-default-deny"}));
    assert_eq!(sidecar(&[8080], &Value::Null), ["not-on", "plugin-not-loaded"]);
    assert_eq!(sidecar(&[8080], &deny["typed_config"]), ["plugin-not-loaded"]);
}

#[test]
fn on_a_sidecar_a_named_cluster_is_safe_on_its_own_port_alone() {
    let named = plugin(
        json!({"idempotency": {"scope": [], "detach": {"envoy_cluster": "inbound|8080||"}}}),
    );
    let of_the_cluster = ["small-circuit-breaker", "detach-marked-internal"];
    assert_eq!(sidecar(&[8080], &named["typed_config"]), of_the_cluster);
    assert_eq!(
        sidecar(&[8080, 9090], &named["typed_config"]),
        [&["detach-skips-routing"], &of_the_cluster[..]].concat()
    );
}
