//! A `detach` to a named cluster, and what its call skips.

use std::collections::{BTreeMap, BTreeSet};

use super::header_rules::HeaderRule;
use super::internal;
use crate::doctor::cluster::Cluster;
use crate::doctor::filter::Filter;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::proxy::{Lookup, Proxy};
use crate::doctor::routes::Route;
use crate::doctor::site::Site;

const FOLLOW: &str = r#"Use "detach": true, which follows the route."#;
const FOLLOW_OR_MOVE: &str =
    r#"Use "detach": true, which follows the route. Or do this in a filter ahead of Onceward."#;

pub(super) fn check<'a>(proxy: &Proxy<'a>, sites: &[Site<'a>], found: &mut Findings) {
    let mut callers: BTreeMap<&str, Vec<(&Site, &Route)>> = BTreeMap::new();
    for site in sites {
        for (route, traffic) in site.traffic() {
            if let Some(detach) = traffic.detach().filter(|it| !it.follows_route) {
                callers.entry(&detach.envoy_cluster).or_default().push((site, route));
            }
        }
    }
    for (name, callers) in callers {
        for (site, route) in &callers {
            skipped_route(site, route, found);
            site.later.iter().for_each(|filter| skipped_filter(site, route, filter, found));
        }
        other_services(proxy, name, &callers, found);
        match proxy.cluster(name) {
            Lookup::Found(cluster) => settings(proxy, cluster, &callers, found),
            Lookup::Unseen(_) => {}
            Lookup::Missing => found.add(
                Kind::DetachClusterMissing,
                format!("cluster {name}"),
                "`detach` calls this cluster, and Envoy has none of that name. Keyed requests fail.",
                "Add the cluster, or correct `detach.envoy_cluster`.",
            ),
        }
    }
}

fn skipped_route(site: &Site, route: &Route, found: &mut Findings) {
    for level in route.levels() {
        let headers: BTreeSet<_> =
            HeaderRule::of_level(level.settings).iter().map(HeaderRule::header).collect();
        if route.forwards() && !headers.is_empty() {
            found.add(
                Kind::DetachSkipsHeaders,
                site.place_in(&level.place),
                format!(
                    "A call to a named cluster skips the rules for {}. On a keyed request, the client's own value reaches the service.",
                    Vec::from_iter(headers).join(", ")
                ),
                FOLLOW_OR_MOVE,
            );
        }
    }
    let action = route.own.get("route");
    let rewrites = [
        "prefix_rewrite",
        "regex_rewrite",
        "path_rewrite",
        "path_rewrite_policy",
        "host_rewrite",
        "host_rewrite_literal",
        "host_rewrite_header",
        "host_rewrite_path_regex",
    ];
    let problem = if rewrites.iter().any(|field| action.has(field))
        || action.is_true("auto_host_rewrite")
    {
        "A call to a named cluster skips this route's rewrite, so the service gets another path or host with a key than without."
    } else if route.own.number("direct_response.status").is_some_and(|status| status >= 400.0) {
        "This route refuses its requests, but one with a key skips it and reaches the named cluster."
    } else {
        return;
    };
    found.add(Kind::DetachSkipsRouting, site.place_in(&route.place()), problem, FOLLOW);
}

fn skipped_filter<'a>(site: &Site, route: &Route<'a>, filter: &Filter<'a>, found: &mut Findings) {
    if !route.runs(filter) {
        return;
    }
    let settings = route.settings_for(filter).unwrap_or(filter.config);
    let has_rate_limits = route.own.has("route.rate_limits")
        || route.host.has("rate_limits")
        || settings.has("rate_limits");
    let loss = match filter.kind {
        "ratelimit" if has_rate_limits => "its limits",
        "local_ratelimit" if settings.has("token_bucket") => "its limits",
        "rate_limit_quota" => "its limits",
        "wasm" if filter.rules().is_some() => "its rules",
        "header_mutation" if !HeaderRule::of_filter(filter, Some(route)).is_empty() => {
            "its header rules"
        }
        "credential_injector" | "aws_request_signing" | "gcp_authn" => "its credential",
        "wasm" if filter.plugin.is_some() => return,
        "wasm" | "lua" | "ext_proc" | "golang" | "dynamic_modules" | "grpc_json_transcoder" => {
            return found.add(
                Kind::DetachSkipsExtension,
                site.chain.place_of(filter),
                "A call to a named cluster skips this filter. Whatever it checks or changes, a request with a key goes without that.",
                FOLLOW_OR_MOVE,
            );
        }
        _ => return,
    };
    found.add(
        Kind::DetachSkipsFilter,
        site.chain.place_of(filter),
        format!("A call to a named cluster skips this filter, so a request with a key goes without {loss}."),
        FOLLOW_OR_MOVE,
    );
}

/// Routes that lead to several services, while all their keyed requests go to one.
fn other_services(proxy: &Proxy, name: &str, callers: &[(&Site, &Route)], found: &mut Findings) {
    let endpoints =
        |name: &str| proxy.cluster(name).found().map(Cluster::endpoints).unwrap_or_default();
    let is_same =
        |a: &str, b: &str| a == b || (!endpoints(a).is_empty() && endpoints(a) == endpoints(b));
    let routed: BTreeSet<_> = callers.iter().flat_map(|(_, route)| route.clusters()).collect();
    // One service may well have two addresses, such as a Service's name and its pods.
    if routed.first().is_none_or(|first| routed.iter().all(|other| is_same(first, other))) {
        return;
    }
    for (site, route) in callers {
        if route.clusters().into_iter().any(|other| !is_same(other, name)) {
            found.add(
                Kind::DetachSkipsRouting,
                site.place_in(&route.place()),
                format!("Keyed routes lead to several services, but every request with a key goes to the cluster {name}, past that service's own rules."),
                r#"Use "detach": true, or name a cluster only on the config's routes for that service."#,
            );
        }
    }
}

fn settings<'a>(
    proxy: &Proxy<'a>,
    cluster: Cluster<'a>,
    callers: &[(&Site, &Route)],
    found: &mut Findings,
) {
    let routed = callers.iter().flat_map(|(_, route)| route.clusters());
    for usual in routed.filter_map(|name| proxy.cluster(name).found()) {
        let lacking = if usual.uses_tls() && !cluster.uses_tls() {
            "TLS"
        } else if usual.uses_http2() && !cluster.uses_http2() {
            "HTTP/2"
        } else {
            continue;
        };
        found.add(
            Kind::DetachClusterDiffers,
            cluster.place(),
            format!("The cluster {} uses {lacking}, and this one does not. If the service needs that, only keyed requests fail.", usual.name()),
            "Give the detach cluster the same TLS and protocol settings.",
        );
    }
    let filters = Filter::list(proxy, cluster.http_options(), "http_filters");
    let mut rules = filters.iter().flat_map(|filter| HeaderRule::of_filter(filter, None));
    if !rules.any(|rule| rule.touches("x-envoy-internal")) {
        found.add(
            Kind::DetachMarkedInternal,
            cluster.place(),
            "Detached calls to this cluster carry `x-envoy-internal: true`, which some services trust.",
            "Remove the header in the cluster's `http_filters`, as `onceward render` does. Or make sure that the service ignores it.",
        );
    }
    internal::check_capacity(
        cluster,
        "a call can time out in the queue and leave its outcome unknown",
        found,
    );
}
