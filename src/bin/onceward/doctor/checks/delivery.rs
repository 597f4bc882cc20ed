//! Whether the filter has reached Envoy, and the routes that need it.

use std::collections::BTreeSet;

use onceward::config::ConfigError;

use super::plugins;
use crate::doctor::chain::{Chain, listener_name, listener_place};
use crate::doctor::filter::{Filter, Gap};
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::plugin::Job;
use crate::doctor::proxy::Proxy;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

/// How Envoy Gateway names the filters and the VMs of an `EnvoyExtensionPolicy`.
pub(super) const EXTENSION_POLICY: &str = "envoyextensionpolicy/";

pub(super) fn check<'a>(
    proxy: &Proxy<'a>,
    chains: &[Chain<'a>],
    sites: &[Site],
    found: &mut Findings,
) {
    if sites.is_empty() && !chains.iter().flat_map(|chain| &chain.filters).any(fails_closed) {
        not_on(chains, found);
    }
    for (what, why) in
        [("listeners", &proxy.unseen_listeners), ("clusters", &proxy.unseen_clusters)]
    {
        if let Some(why) = why {
            not_inspected("bootstrap".into(), &format!("A part of the {what}"), why, found);
        }
    }
    for chain in chains {
        // A filter with no config may be anybody's. It matters beside Onceward, or in its absence.
        if sites.is_empty() || chain.filters.iter().any(|filter| filter.plugin.is_some()) {
            chain.filters.iter().for_each(|filter| gap(chain, filter, found));
            chain
                .upstream_filters
                .iter()
                .filter(|it| it.is_unseen())
                .for_each(|it| gap(chain, it, found));
        }
        for filter in chain.filters.iter().chain(&chain.upstream_filters) {
            if let Some(Job::Refused(error)) = filter.plugin.as_ref().map(|plugin| &plugin.job) {
                refused(chain.place_of(filter), error, found);
            }
        }
        if let Some(why) = &chain.unseen_routes {
            not_inspected(chain.place(), "The table of routes", why, found);
        }
    }
    proxy.rejected.iter().for_each(|state| rejected(proxy, chains, *state, found));
    proxy.warming.iter().for_each(|listener| warming(proxy, *listener, found));
    sites.iter().for_each(|site| unfiltered_routes(site, found));
}

/// Such a filter has a finding of its own, and lets no request by unprotected.
fn fails_closed(filter: &Filter) -> bool {
    matches!(filter.gap, Some(Gap::NotPulled))
        || filter.plugin.as_ref().is_some_and(|plugin| matches!(plugin.job, Job::Refused(_)))
}

fn not_on(chains: &[Chain], found: &mut Findings) {
    let disabled = chains
        .iter()
        .find_map(|chain| Some((chain, chain.filters.iter().find(|it| it.rules().is_some())?)));
    match disabled {
        Some((chain, filter)) => found.add(
            Kind::NotOn,
            chain.place_of(filter),
            "The filter is disabled on every route, so no request is limited or protected.",
            "Enable it in the routes' `typed_per_filter_config`. On Envoy Gateway, check the policy's target and status.",
        ),
        None => found.add(
            Kind::NotOn,
            "every listener".into(),
            "No listener runs the Onceward filter, so no request is limited or protected.",
            "Add what `onceward render` writes. On Istio, check the selector, the port and the namespace. On Envoy Gateway, read the policy's status.",
        ),
    }
}

fn not_inspected(place: String, what: &str, why: &str, found: &mut Findings) {
    found.add(
        Kind::NotInspected,
        place,
        format!("{what} was not checked ({why})."),
        "Run the doctor on the running Envoy's /config_dump, or check that part by hand.",
    );
}

fn gap(chain: &Chain, filter: &Filter, found: &mut Findings) {
    let place = chain.place_of(filter);
    match &filter.gap {
        Some(Gap::NotDelivered) => found.add(
            Kind::PluginNotLoaded,
            place,
            "This filter has no config, so requests get 500. ECDS has not sent one, or Envoy has refused it.",
            "Run `onceward check` on the config, and look for `config refused` in Envoy's log.",
        ),
        Some(Gap::NotPulled) => found.add(
            Kind::PluginNotLoaded,
            place,
            "Istio could not pull this plugin's image, and has put an RBAC filter in its place.",
            "Correct the image or its pull secret. The log of istio-proxy has the cause.",
        ),
        Some(Gap::Unseen(why)) => not_inspected(place, "This filter", why, found),
        None if filter.is_unseen() => not_inspected(place, "This filter", "its config is redacted", found),
        None => {}
    }
}

fn refused(place: String, error: &ConfigError, found: &mut Findings) {
    // Any other message may quote a value, and a value may be a credential.
    let is_about_a_name =
        ["unknown field", "missing field"].iter().any(|it| error.message.starts_with(it));
    let cause = match error.position {
        _ if is_about_a_name => {
            format!("{}: {}", error.path, error.message.split(';').next().unwrap_or_default())
        }
        Some((line, column)) => format!("line {line}, column {column}"),
        None => error.path.to_string(),
    };
    found.add(
        Kind::ConfigRefused,
        place,
        format!("The module refuses this config ({cause}). A running Envoy keeps its old one, and a new one cannot serve."),
        "Run `onceward check` on the config for the whole message.",
    );
}

fn rejected<'a>(proxy: &Proxy<'a>, chains: &[Chain], state: Message<'a>, found: &mut Findings) {
    let listener = state.get("failed_configuration");
    let place = format!("{}, rejected update", listener_place(listener));
    let plugins: Vec<_> = proxy.modules.inside(listener).collect();
    let error = plugins.iter().find_map(|plugin| match &plugin.job {
        Job::Refused(error) => Some(error),
        _ => None,
    });
    if let Some(error) = error {
        return refused(place, error, found);
    }
    for plugin in &plugins {
        if let Job::Filter(config) | Job::Door(config) = &plugin.job {
            plugins::check_keys(&[], plugin, config, place.clone(), found);
        }
    }
    let name = listener_name(listener);
    let updated = Chain::all_of(proxy, listener);
    let mut versions = chains.iter().filter(|chain| chain.listener_name == name).chain(&updated);
    if !plugins.is_empty()
        || versions.any(|chain| chain.filters.iter().any(|it| it.plugin.is_some()))
    {
        // Envoy's reason may quote the whole listener, secrets included.
        found.add(
            Kind::UpdateRejected,
            place,
            "Envoy has rejected the last update of this listener, so it does not run what you applied.",
            "Read `error_state.details` in the dump, or Envoy's log, and correct that.",
        );
    }
}

fn warming<'a>(proxy: &Proxy<'a>, listener: Message<'a>, found: &mut Findings) {
    let chains = Chain::all_of(proxy, listener);
    if chains
        .iter()
        .flat_map(|chain| &chain.filters)
        .any(|it| it.plugin.is_some() || it.gap.is_some())
    {
        found.add(
            Kind::ListenerWarming,
            listener_place(listener),
            "A new version of this listener is waiting for its routes, filters or secrets. It takes no requests, and was not checked.",
            "Take another dump in a moment. If it is still warming, Envoy's /init_dump says what it waits for.",
        );
    }
}

/// A route may be meant to go without the filter, so this needs a sign that it is not.
fn unfiltered_routes(site: &Site, found: &mut Findings) {
    let chain = site.chain;
    let met: BTreeSet<_> = site.traffic().map(|(_, traffic)| traffic.rules.index).collect();
    for (position, route) in chain.routes.iter().enumerate() {
        let running = || chain.filters.iter().filter(|filter| route.runs(filter));
        if !route.forwards() || running().any(|filter| filter.rules().is_some()) {
            continue;
        }
        let traffic = Traffic::on(&chain.routes, position, site.config);
        let place = site.place_in(&route.place());
        if !traffic.is_empty() && running().any(|filter| filter.name.contains(EXTENSION_POLICY)) {
            found.add(
                Kind::RouteUnfiltered,
                place,
                "This route has another EnvoyExtensionPolicy, which replaces the Gateway's. Onceward does not run on it.",
                "Add the filter and the latch to that policy.",
            );
        } else if let Some(unmet) = traffic
            .iter()
            .find(|it| !it.rules.patterns.is_empty() && !met.contains(&it.rules.index))
        {
            found.add(
                Kind::RouteUnfiltered,
                place,
                format!("The config's routes[{}] is for these requests, but the filter is disabled here.", unmet.rules.index),
                "Enable the filter and the latch on this route.",
            );
        }
    }
}
