//! The latch, and the settings that keep it from holding a request.

use onceward::config::Role;

use crate::doctor::chain::Chain;
use crate::doctor::filter::Filter;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::routes::Route;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

pub(super) fn check(site: &Site, found: &mut Findings) {
    for route in site.routes_with(Traffic::needs_latch) {
        check_behind(site.chain, site.filter, site.later, route, found);
    }
    let can_pause =
        site.config.redis.is_some() || site.config.limits.iter().any(|it| it.max_delay > 0);
    if can_pause || site.has(Traffic::needs_latch) {
        stop_iteration(site.chain, site.filter, found);
    }
    if site.chain.manager.is_true("proxy_100_continue") && site.has(Traffic::needs_latch) {
        found.add(
            Kind::ExpectContinue,
            site.chain.place(),
            "`proxy_100_continue` is on. A client that waits for a 100 Continue stalls while the filter waits for its body, or is not detached.",
            "Turn it off. On Istio, give istiod ENABLE_100_CONTINUE_HEADERS=false.",
        );
    }
}

/// The latch must be the first of `later` that the route runs.
pub(super) fn check_behind(
    chain: &Chain,
    filter: &Filter,
    later: &[Filter],
    route: &Route,
    found: &mut Findings,
) {
    let mut running = later.iter().filter(|it| route.runs(it));
    let next = running.next();
    if let Some(latch) = next.filter(|it| it.is(Role::Latch)) {
        return stop_iteration(chain, latch, found);
    }
    // It may be the latch, and has a finding of its own.
    if next.is_some_and(|it| it.gap.is_some() || it.is_unseen()) {
        return;
    }
    if let (Some(between), Some(_)) = (next, running.find(|it| it.is(Role::Latch))) {
        return found.add(
            Kind::LatchMisplaced,
            chain.place_of(filter),
            format!("The filter {} stands before the latch. It sees each held request as an OPTIONS request with no body.", between.name),
            "Put a latch directly after the filter. On Istio, its priority must be the next below the filter's.",
        );
    }
    let is_disabled_here = later.iter().any(|it| it.is(Role::Latch));
    found.add(
        Kind::LatchMissing,
        if is_disabled_here { chain.place() + &route.place() } else { chain.place_of(filter) },
        "No latch runs after the filter. A request whose body must be read gets 500, and a retry reaches the service as an OPTIONS request.",
        if is_disabled_here {
            "Enable the latch on every route that has the filter."
        } else {
            r#"Add the module again directly after it, with the config {"role": "latch"}."#
        },
    );
}

fn stop_iteration(chain: &Chain, filter: &Filter, found: &mut Findings) {
    if filter
        .plugin
        .as_ref()
        .is_some_and(|it| it.settings.is_true("allow_on_headers_stop_iteration"))
    {
        found.add(
            Kind::StopIteration,
            chain.place_of(filter),
            "With `allow_on_headers_stop_iteration`, a request's body undoes a pause. A retry or a refused request can reach the service.",
            "Remove that setting.",
        );
    }
}
