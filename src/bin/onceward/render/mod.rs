//! `onceward render`: the proxy configuration around a config.

mod door;
mod options;
mod plugins;
mod relay;
mod watch;
mod wiring;
mod yaml;

use std::collections::BTreeSet;
use std::path::Path;

use minijinja::value::{Serde, merge_maps};
use minijinja::{Value, context};
use onceward::config::{Config, Route};
use onceward::idempotency::Detach;

use crate::{diff, print_to_stderr};
use door::Door;
use options::{Address, Kubernetes};
pub(crate) use options::{Gateway, Istio, Platform};
use relay::Placement;
use wiring::{Role, Wiring};

/// The labels in the filter's stat names.
pub(crate) const LABELS: [&str; 5] = ["config", "limit", "route", "outcome", "cause"];
/// The cluster that a bootstrap routes to.
const APP: &str = "app";

impl Platform {
    pub(crate) fn file(&self) -> &Path {
        match self {
            Self::Envoy(envoy) => &envoy.file,
            Self::Istio(istio) => &istio.kubernetes.file,
            Self::Gateway(gateway) => &gateway.kubernetes.file,
            Self::Config(config) => &config.file,
        }
    }

    /// Where the operator's door listens.
    pub(crate) fn operator(&self) -> Option<&Address> {
        match self {
            Self::Envoy(envoy) => envoy.operator.as_ref(),
            Self::Istio(istio) => istio.kubernetes.operator.as_ref(),
            Self::Gateway(gateway) => gateway.kubernetes.operator.as_ref(),
            Self::Config(_) => None,
        }
    }
}

/// The YAML for `config`, which was parsed from `text`, or why the flags do not fit it.
/// With `--watch`, this also writes the watched files.
pub(crate) fn render(platform: &Platform, text: &str, config: &Config) -> Result<String, String> {
    let every_rule = || config.routes.iter().flat_map(Route::detach_rules);
    let to_cluster = || every_rule().filter(|rule| !rule.follows_route);
    // An edit may come to need the latch or the relay, and a running Envoy cannot add them.
    let is_watched = matches!(platform, Platform::Envoy(envoy) if envoy.watch.is_some());
    let relay = is_watched || every_rule().any(|rule| rule.follows_route);
    let latch = is_watched || config.routes.iter().any(needs_latch);
    let detach: BTreeSet<&str> = to_cluster().map(|rule| rule.envoy_cluster.as_str()).collect();
    let value: serde_json::Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let store = config.redis.as_ref();
    let door = Door::plan(platform, &value, config)?;
    let mut wiring = Wiring::new(to_cluster().map(|rule| rule.timeout).min());
    let mut placement = Placement::default();
    // Sorted, because newer Envoys start a new VM when the list changes at all, and keys get reordered.
    let mut variables: BTreeSet<&String> = config.keys_from_env.iter().collect();
    let mut plugins = Vec::new();
    let template = match platform {
        Platform::Envoy(envoy) => {
            if !detach.contains(APP) {
                wiring.add_service(APP, Role::App, envoy.upstream.as_ref())?;
            }
            for name in &detach {
                wiring.add_service(name, Role::Detach, envoy.upstream.as_ref())?;
            }
            wiring.add_store("onceward", store, &envoy.redis)?;
            "envoy.yaml.j2"
        }
        Platform::Istio(istio) => {
            let flags = &istio.kubernetes;
            if let Some(key) = istio.contradictory_label() {
                return Err(format!(
                    "a pod must match every --selector, and has only one value for {key:?}"
                ));
            }
            let has_helper = relay || store.is_some() || door.is_some();
            if has_helper && flags.pull_secret.is_some() && flags.bridge_module.is_none() {
                return Err("Istio has no pull secret for the relay, the Redis bridge or the door: mount the module and give --bridge-module".into());
            }
            add_detach(
                &mut wiring,
                &detach,
                relay,
                flags,
                "outbound|80||api.shop.svc.cluster.local",
            )?;
            wiring.add_store(&flags.name, store, &istio.redis)?;
            plugins = plugins::plan(istio, &value, &detach)?;
            placement = Placement::on_istio(istio);
            variables.extend(&flags.key_variables);
            "istio.yaml.j2"
        }
        Platform::Gateway(gateway) => {
            let mut redis = gateway.redis.clone();
            if gateway.redis_secret.is_some() {
                redis.password_env = Some("ONCEWARD_REDIS_PASSWORD".into());
            }
            add_detach(
                &mut wiring,
                &detach,
                relay,
                &gateway.kubernetes,
                "httproute/shop/api/rule/0",
            )?;
            wiring.add_store(&gateway.kubernetes.name, store, &redis)?;
            placement = Placement::on_gateway(gateway);
            variables.extend(&gateway.kubernetes.key_variables);
            if gateway.encrypt_secret.is_some() && variables.is_empty() {
                return Err(
                    "--encrypt-secret needs `store.encrypt` in the config, or --key-env NAME"
                        .into(),
                );
            }
            "gateway.yaml.j2"
        }
        Platform::Config(_) => return Ok(format!("{}\n", text.trim())),
    };
    if relay {
        wiring.check_unused(Detach::EXIT)?;
    }

    let covered: BTreeSet<u16> = plugins.iter().flat_map(|plugin| plugin.ports.clone()).collect();
    let values = context! {
        config_text => yaml::json(text),
        config_value => yaml::value(&value),
        relay,
        variables => Value::from(Serde(&variables)),
        names_cluster => !detach.is_empty(),
        plugins => Value::from(Serde(&plugins)),
        covered_ports => Vec::from_iter(covered),
        latch,
        door => Value::from(Serde(&door)),
        labels => LABELS,
        ..merge_maps([Value::from(Serde(platform)), Value::from(Serde(&wiring)), Value::from(Serde(placement))])
    };
    let fill =
        |template, values| yaml::fill(template, values).map_err(|error| format!("{error:#}"));
    let output = fill(template, values.clone())?;

    if let Platform::Envoy(envoy) = platform
        && let Some(directory) = &envoy.watch
    {
        let watched = |is_door| fill("watched.yaml.j2", context! { is_door, ..values.clone() });
        let mut files = vec![(watch::FILTER, watched(false)?)];
        if door.is_some() {
            files.push(("onceward-door.yaml", watched(true)?));
        }
        let directory = Path::new(directory);
        let danger = watch::running(directory).and_then(|old| diff::danger(&old, config));
        watch::publish(directory, &watch::parts(envoy, &wiring, &variables), &files)?;
        // Even with --quiet, since the edit is live.
        if let Some(table) = danger {
            print_to_stderr(&format!(
                "{table}warning: that edit is now live; render the old config to find those keys again"
            ));
        }
    }
    Ok(output)
}

/// Adds each cluster that `detach` names, unless the name is one that the control plane makes, like `example`.
fn add_detach(
    wiring: &mut Wiring,
    detach: &BTreeSet<&str>,
    has_relay: bool,
    flags: &Kubernetes,
    example: &str,
) -> Result<(), String> {
    let ours: Vec<_> = detach.iter().filter(|name| !name.contains(['|', '/'])).collect();
    match (ours.as_slice(), &flags.upstream) {
        ([], None) => Ok(()),
        // A command goes on working when its config drops `envoy_cluster`. It gets a warning.
        ([], Some(_)) if has_relay && detach.is_empty() => Ok(()),
        ([], Some(_)) => Err(
            "--upstream has no use here: the config has no `detach` that names a cluster to add"
                .into(),
        ),
        ([name], Some(upstream)) => wiring.add_service(name, Role::Detach, Some(upstream)),
        ([name], None) => Err(format!(
            "`detach` calls the cluster {name:?}: say where your service is with --upstream HOST:PORT, \
             or name one of the platform's clusters in the config, like {example:?}"
        )),
        (names, _) => Err(format!(
            "`detach` calls the clusters {names:?}, but --upstream can add only one: \
             name the platform's clusters in the config, like {example:?}"
        )),
    }
}

/// Whether the filter ever holds back a request of this route to read its body.
fn needs_latch(route: &Route) -> bool {
    let mut limits = route.limits.iter().chain(&route.resets);
    route.is_keyed() || limits.any(|limit| limit.attributes().iter().any(|it| it.reads_body()))
}
