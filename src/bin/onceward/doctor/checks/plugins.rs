//! The settings of Onceward's own plugins and their VMs.

use onceward::config::{Config, Role};

use super::delivery::EXTENSION_POLICY;
use crate::doctor::chain::Chain;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::plugin::Plugin;
use crate::doctor::site::Site;
use crate::doctor::traffic::Traffic;

pub(super) fn check(site: &Site, found: &mut Findings) {
    failure_policy(site.plugin, site.place(), found);
    if let Some(latch) = site.later.iter().find(|filter| filter.is(Role::Latch))
        && let Some(plugin) = &latch.plugin
        && site.has(Traffic::needs_latch)
    {
        failure_policy(plugin, site.chain.place_of(latch), found);
    }
    shared_namespace(site, found);
}

pub(super) fn failure_policy(plugin: &Plugin, place: String, found: &mut Findings) {
    let settings = plugin.settings;
    if settings.is_true("fail_open") || settings.is_enum("failure_policy", "FAIL_OPEN", 3) {
        return found.add(
            Kind::FailOpen,
            place,
            "If the module traps or does not load, Envoy skips it. Retries then run again, and no limit holds.",
            "Set `failure_policy: FAIL_RELOAD`, and remove `fail_open`. On Istio that is `failStrategy`. On Envoy Gateway, remove `failOpen`.",
        );
    }
    // Envoy Gateway has no way to set it.
    if !settings.is_enum("failure_policy", "FAIL_RELOAD", 1)
        && !plugin.vm_id().starts_with(EXTENSION_POLICY)
    {
        found.add(
            Kind::NoReload,
            place,
            "After one trap in the module, every later request of that worker gets 503.",
            "Set `failure_policy: FAIL_RELOAD`. On Istio that is `failStrategy`.",
        );
    }
}

/// Two filters that one request passes, and that keep the same key or counter in one store.
fn shared_namespace(site: &Site, found: &mut Findings) {
    for filter in site.later {
        let (Some(config), Some(plugin)) = (filter.rules(), &filter.plugin) else { continue };
        let is_same_store = match (&site.config.redis, &config.redis) {
            (Some(own), Some(other)) => own.envoy_cluster == other.envoy_cluster,
            (None, None) => site.plugin.vm_id() == plugin.vm_id(),
            _ => false,
        };
        if !is_same_store || config.namespace != site.config.namespace {
            continue;
        }
        let collides = |traffic: &Traffic| {
            if traffic.is_keyed() {
                return config.routes.iter().any(|rules| rules.is_keyed());
            }
            traffic
                .rules
                .limits
                .iter()
                .any(|own| config.limits.iter().any(|other| own.name == other.name))
        };
        if site.traffic().any(|(route, traffic)| route.runs(filter) && collides(traffic)) {
            found.add(
                Kind::NamespaceShared,
                site.chain.place_of(filter),
                format!("The filter {} has the same namespace. A request is charged twice, or gets 409 for its own key.", site.filter.name),
                "Give each config its own `namespace`, or remove one of the filters.",
            );
        }
    }
}

/// The variables of `store.encrypt`.
pub(super) fn check_keys<'a>(
    chains: &[Chain<'a>],
    plugin: &Plugin<'a>,
    config: &Config,
    place: String,
    found: &mut Findings,
) {
    let lacking = |plugin: &Plugin| {
        let names = config.keys_from_env.iter().filter(|name| !plugin.is_given(name));
        names.map(String::as_str).collect::<Vec<_>>().join(", ")
    };
    let names = lacking(plugin);
    if !names.is_empty() {
        return found.add(
            Kind::KeyNotPassed,
            place,
            format!("The module cannot see {names} of `store.encrypt`, so it refuses the config."),
            "List each variable in `vm_config.environment_variables.host_env_keys`, or render again.",
        );
    }
    for chain in chains {
        for filter in chain.filters.iter().chain(&chain.upstream_filters) {
            let Some(other) = filter.plugin.as_ref().filter(|it| it.shares_vm(plugin)) else {
                continue;
            };
            let names = lacking(other);
            if !names.is_empty() {
                found.add(
                    Kind::VmLacksKey,
                    chain.place_of(filter),
                    format!("This plugin shares a VM with one that needs {names}, and lacks that. On Envoy 1.36, the first to start sets the variables for both."),
                    "Give every plugin of that `vm_id` the same variables.",
                );
            }
        }
    }
}
