//! The operator's door.

use onceward::config::Config;
use onceward::policy::OnFailure;
use serde_json::Value;

use super::{latch, plugins, redis};
use crate::doctor::address::Address;
use crate::doctor::chain::{Chain, listener_place};
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::plugin::{Job, Plugin};
use crate::doctor::proxy::Proxy;
use crate::doctor::site::Site;

pub(super) fn check<'a>(
    proxy: &Proxy<'a>,
    chains: &'a [Chain<'a>],
    sites: &[Site<'a>],
    found: &mut Findings,
) {
    for chain in chains {
        for (index, filter) in chain.filters.iter().enumerate() {
            let Some(door @ Plugin { job: Job::Door(config), .. }) = &filter.plugin else {
                continue;
            };
            for route in chain.routes.iter().filter(|route| route.runs(filter)) {
                latch::check_behind(chain, filter, &chain.filters[index + 1..], route, found);
            }
            plugins::check_keys(chains, door, config, chain.place_of(filter), found);
            redis::check(proxy, door, config, found);
            listener(chain, sites, found);
            routes_to(chain, proxy, sites, found);
            same_state(door, config, sites, chain.place_of(filter), found);
        }
    }
}

fn listener(chain: &Chain, sites: &[Site], found: &mut Findings) {
    let place = listener_place(chain.listener);
    let has_filter = sites.iter().any(|site| std::ptr::eq(site.chain.listener.0, chain.listener.0));
    if has_filter || chain.routes.iter().any(|route| route.own.has("route")) {
        found.add(
            Kind::DoorSharesListener,
            place.clone(),
            "The door is on a listener that also serves an API. Its clients can reach the door, which answers every request that it sees.",
            "Give the door a listener of its own, as `onceward render envoy --operator` does.",
        );
    }
    for address in Address::all_of_listener(chain.listener).filter(|it| !it.is_local()) {
        found.add(
            if address.is_private() { Kind::DoorOnNetwork } else { Kind::DoorPublic },
            place.clone(),
            format!("Other machines can reach the door at {address}. Only its token keeps them from freeing keys and resetting limits."),
            "Bind it to 127.0.0.1, and reach it by a tunnel or `kubectl port-forward`.",
        );
    }
}

fn routes_to(door: &Chain, proxy: &Proxy, sites: &[Site], found: &mut Findings) {
    for site in sites {
        for route in &site.chain.routes {
            let mut clusters =
                route.clusters().into_iter().filter_map(|it| proxy.cluster(it).found());
            if clusters.any(|cluster| cluster.leads_to(door.listener)) {
                found.add(
                    Kind::DoorRouted,
                    site.place_in(&route.place()),
                    "This route leads to the door, so the API's clients can reach it. Only its token keeps them from freeing keys and resetting limits.",
                    "Remove the route, and reach the door by a tunnel or `kubectl port-forward`.",
                );
            }
        }
    }
}

/// The door finds a key or a counter only by the filter's rules, and in the filter's store.
fn same_state(door: &Plugin, config: &Config, sites: &[Site], place: String, found: &mut Findings) {
    let rules = rules_of(door);
    let mut twins: Vec<_> = sites.iter().filter(|site| rules_of(site.plugin) == rules).collect();
    if twins.is_empty() && !sites.is_empty() {
        found.add(
            Kind::DoorOtherConfig,
            place.clone(),
            "The door's config is not that of any filter here. A command can look in the wrong place, and call a taken key free.",
            r#"Give it the filter's whole config and "role": "operator", and update the two together."#,
        );
        twins = sites.iter().collect();
    }
    if uses_shared_data(config)
        && !twins.is_empty()
        && twins.iter().all(|it| it.plugin.vm_id() != door.vm_id())
    {
        found.add(
            Kind::DoorOtherVm,
            place,
            "The door has another `vm_id` than the filter, and so other shared data. It shows every key there as free, and changes nothing.",
            "Give it the filter's `vm_config`.",
        );
    }
}

/// A config without the fields that the filter does not act on.
fn rules_of(plugin: &Plugin) -> Value {
    let mut config = plugin.written();
    if let Value::Object(fields) = &mut config {
        fields.retain(|name, _| {
            !["role", "operator", "$schema", "accept_warnings"].contains(&name.as_str())
        });
    }
    config
}

fn uses_shared_data(config: &Config) -> bool {
    let mut policies = config.routes.iter().flat_map(|route| {
        route
            .idempotency
            .iter()
            .map(|rule| &rule.hold)
            .chain(route.dedupe.iter().map(|rule| &rule.hold))
    });
    config.redis.is_none()
        || config.limits.iter().any(|limit| limit.is_local)
        || policies.any(|policy| policy.on_store_failure == OnFailure::Local)
}
