//! The relay and the exit, for a `detach` that follows the route.

use onceward::config::Role;
use onceward::idempotency::Detach;

use super::{internal, plugins};
use crate::doctor::chain::listener_place;
use crate::doctor::filter::Filter;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::proxy::{Lookup, Proxy};
use crate::doctor::site::Site;

pub(super) fn check<'a>(proxy: &Proxy<'a>, site: &Site<'a>, found: &mut Findings) {
    let relayed = site.routes_with(|traffic| traffic.detach().is_some_and(|it| it.follows_route));
    let routes: Vec<_> = relayed.filter(|route| route.forwards()).collect();
    if routes.is_empty() {
        return;
    }
    let mut uses_routers_filters = false;
    for route in routes {
        uses_routers_filters |= route.clusters().is_empty();
        for cluster in route.clusters().into_iter().map(|name| proxy.cluster(name).found()) {
            let Some(cluster) = cluster.filter(|it| it.http_options().has("http_filters")) else {
                uses_routers_filters = true;
                continue;
            };
            let own = Filter::list(proxy, cluster.http_options(), "http_filters");
            if !check_relay(&own, &cluster.place(), found) {
                found.add(
                    Kind::RelayBypassed,
                    cluster.place(),
                    "This cluster's `http_filters` replace the router's, so the relay does not run. Requests are not detached, and a hang-up loses the response.",
                    "Add the relay to that list, just ahead of `upstream_codec`.",
                );
            }
        }
    }
    if uses_routers_filters
        && !check_relay(&site.chain.upstream_filters, &site.chain.place(), found)
    {
        found.add(
            Kind::RelayMissing,
            site.chain.place(),
            "The router has no relay. Requests are not detached, and a hang-up loses the response.",
            "Add it to the router's `upstream_http_filters`. On Istio, check that its image was pulled. On Envoy Gateway, name this listener in --listener.",
        );
    }
    exit(proxy, found);
}

/// Returns whether a list of upstream filters may have the relay.
fn check_relay(filters: &[Filter], holder: &str, found: &mut Findings) -> bool {
    let mut rest =
        filters.iter().skip_while(|filter| !filter.is(Role::Relay) || filter.is_disabled);
    let Some(Filter { name, plugin: Some(plugin), .. }) = rest.next() else {
        return filters.iter().any(Filter::is_unseen);
    };
    let place = format!("{holder}, filter {name}");
    if let Some(next) = rest.find(|filter| filter.kind != "upstream_codec") {
        found.add(
            Kind::RelayMisplaced,
            place.clone(),
            format!(
                "The upstream filter {} comes after the relay, so detached calls skip it.",
                next.name
            ),
            "Keep one relay, and put it last, just ahead of `upstream_codec`.",
        );
    }
    plugins::failure_policy(plugin, place, found);
    true
}

fn exit(proxy: &Proxy, found: &mut Findings) {
    let cluster = match proxy.cluster(Detach::EXIT) {
        Lookup::Found(cluster) => cluster,
        Lookup::Unseen(_) => return,
        Lookup::Missing => {
            return found.add(
                Kind::ExitClusterMissing,
                format!("cluster {}", Detach::EXIT),
                "Envoy has no such cluster. Requests are not detached, and a hang-up loses the response.",
                "Add the cluster and the listener of that name, as `onceward render` writes them.",
            );
        }
    };
    internal::check_capacity(cluster, "detached calls wait or fail", found);
    let listener = match proxy.listener_behind(cluster) {
        Lookup::Found(listener) => Some(listener),
        Lookup::Missing => None,
        Lookup::Unseen(_) => return,
    };
    // Without the first it cannot route a call. Without the second, its own errors pass for the service's.
    let marks =
        [("cluster_header", "x-onceward-exit-cluster"), ("header.key", "x-onceward-exit-report")];
    match listener {
        Some(listener) if marks.iter().all(|(field, name)| listener.descendants().any(|it| it.text(field) == *name)) => {
            internal::check_listener(proxy, listener, "every cluster of this Envoy", found);
            repeats(listener, found);
        }
        _ => found.add(
            Kind::ExitMissing,
            cluster.place(),
            "This cluster does not lead to the exit's listener as it is rendered, so detached requests fail.",
            "Copy the listener onceward_exit from `onceward render`, and leave it unchanged.",
        ),
    }
}

fn repeats(exit: Message, found: &mut Findings) {
    let settings = ["retry_policy", "hedge_policy", "request_mirror_policies"];
    if let Some(field) = settings.iter().find(|field| exit.descendants().any(|it| it.has(field))) {
        found.add(
            Kind::ExitRepeats,
            listener_place(exit),
            format!("The exit has `{field}`, so a detached call can run more than once."),
            "Copy the listener onceward_exit from `onceward render`, and leave it unchanged.",
        );
    }
}
