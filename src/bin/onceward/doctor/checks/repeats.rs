//! What can run a keyed request again, past the filter.

use super::header_rules::HeaderRule;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::proxy::Proxy;
use crate::doctor::routes::Route;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

pub(super) fn check(proxy: &Proxy, site: &Site, found: &mut Findings) {
    for route in site.routes_with(Traffic::is_keyed).filter(|route| route.forwards()) {
        mirroring(proxy, site, route, found);
        max_retries(site, route, found);
    }
    for (route, traffic) in site.traffic() {
        if let Some(header) = traffic.sample.key_header {
            removed_key(site, route, header, found);
        }
    }
}

fn removed_key(site: &Site, route: &Route, header: &str, found: &mut Findings) {
    let early = (HeaderRule::early(site.chain.manager), site.chain.place());
    let running = site.earlier.iter().filter(|filter| route.runs(filter));
    let of_filters =
        running.map(|it| (HeaderRule::of_filter(it, Some(route)), site.chain.place_of(it)));
    for (rules, place) in of_filters.chain([early]) {
        if rules.iter().any(|rule| rule.removes(header)) {
            found.add(
                Kind::KeyRemoved,
                place,
                format!("A header rule removes {header} before the filter reads it, so every retry runs."),
                "Remove the rule, or move it to the route.",
            );
        }
    }
}

fn mirroring(proxy: &Proxy, site: &Site, route: &Route, found: &mut Findings) {
    const POLICIES: &str = "request_mirror_policies";
    let mut report = |settings: Message, place: String| {
        let is_off = |policy: Message| {
            policy.has("runtime_fraction")
                && policy.number("runtime_fraction.default_value.numerator").unwrap_or(0.0) == 0.0
        };
        if !settings.list(POLICIES).all(is_off) {
            found.add(
                Kind::Mirroring,
                place,
                "Requests with a key or a business id are mirrored, so the mirror's service runs the operation too.",
                "Remove `request_mirror_policies`, or put a route without them in front for those requests.",
            );
        }
    };
    // The most specific level that has policies replaces the others.
    let action = route.own.get("route");
    if action.has(POLICIES) {
        report(action, site.place_in(&route.place()));
    } else if let Some(level) = route.levels().into_iter().find(|it| it.settings.has(POLICIES)) {
        report(level.settings, site.place_in(&level.place));
    }
    for cluster in route.clusters().into_iter().filter_map(|name| proxy.cluster(name).found()) {
        report(cluster.http_options(), cluster.place());
    }
}

fn max_retries(site: &Site, route: &Route, found: &mut Findings) {
    let of_levels = route
        .levels()
        .into_iter()
        .map(|it| (HeaderRule::of_level(it.settings), site.place_in(&it.place)));
    let running = site.later.iter().filter(|filter| route.runs(filter));
    let of_filters =
        running.map(|it| (HeaderRule::of_filter(it, Some(route)), site.chain.place_of(it)));
    for (rules, place) in of_levels.chain(of_filters) {
        if rules.iter().any(|rule| rule.touches("x-envoy-max-retries") && !rule.keeps("0")) {
            found.add(
                Kind::MaxRetriesChanged,
                place,
                "A header rule changes x-envoy-max-retries, with which the filter stops Envoy's retries. Envoy can send a keyed request twice.",
                "Remove the rule. Set the number of retries in `retry_policy.num_retries`.",
            );
        }
    }
}
