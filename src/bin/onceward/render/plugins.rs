//! Which of a workload's ports Istio's plugins cover.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::options::Istio;
use super::yaml;

/// A `WasmPlugin` that runs the filter.
#[derive(Serialize)]
pub(super) struct Plugin {
    name: String,
    /// Empty for every port.
    pub ports: Vec<u16>,
    config: String,
    /// The port that `detach` calls, if the plugin's config lost its `detach` for being on others.
    detach_kept_to: Option<u16>,
}

/// The plugins for `config`, whose `detach` rules name `clusters`.
///
/// A sidecar authorises each port apart, and a call to a named cluster goes to one port whichever
/// the request came to. So only that port may detach, or the others would be ways around its rules.
pub(super) fn plan(
    flags: &Istio,
    config: &Value,
    clusters: &BTreeSet<&str>,
) -> Result<Vec<Plugin>, String> {
    let name = &flags.kubernetes.name;
    let plugin = |name: &str, ports, config: &Value| Plugin {
        name: name.to_owned(),
        ports,
        config: yaml::value(config),
        detach_kept_to: None,
    };
    if !flags.sidecar || clusters.is_empty() {
        return Ok(vec![plugin(name, flags.ports.clone(), config)]);
    }

    let called = called_port(flags, clusters)?;
    let others: Vec<u16> = flags.ports.iter().copied().filter(|port| *port != called).collect();
    let mut plugins = Vec::new();
    if flags.ports.is_empty() || flags.ports.contains(&called) {
        plugins.push(plugin(name, vec![called], config));
    }
    if !others.is_empty() {
        let name = if plugins.is_empty() { name.clone() } else { format!("{name}-undetached") };
        let config = without_detach(config);
        plugins.push(Plugin { detach_kept_to: Some(called), ..plugin(&name, others, &config) });
    }
    Ok(plugins)
}

/// The pod's port that detached calls reach.
fn called_port(flags: &Istio, clusters: &BTreeSet<&str>) -> Result<u16, String> {
    let upstream = flags.kubernetes.upstream.as_ref();
    // A Service's port need not be the pod's, so a lone --port is the better witness.
    if let [only] = flags.ports[..]
        && !upstream.is_some_and(|address| address.is_loopback())
    {
        return Ok(only);
    }
    let port_of = |cluster: &&str| match cluster.split('|').nth(1) {
        Some(port) => port.parse().ok(),
        None => upstream.map(|address| address.port),
    };
    let ports: BTreeSet<Option<u16>> = clusters.iter().map(port_of).collect();
    match Vec::from_iter(ports)[..] {
        [Some(port)] => Ok(port),
        _ => Err("on a sidecar, `detach` to a cluster is safe only on the port that it calls: \
                  name that port of the pod with one --port"
            .into()),
    }
}

fn without_detach(config: &Value) -> Value {
    let remove_from = |section: &mut Value| {
        for name in ["idempotency", "dedupe"] {
            if let Some(Value::Object(rule)) = section.get_mut(name) {
                rule.retain(|field, _| field != "detach");
            }
        }
    };
    let mut config = config.clone();
    remove_from(&mut config);
    if let Some(Value::Array(routes)) = config.get_mut("routes") {
        for route in routes {
            remove_from(route);
        }
    }
    config
}
