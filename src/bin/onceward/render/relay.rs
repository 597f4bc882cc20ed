//! What a control plane must be told to put the relay behind its routers.

use std::collections::BTreeMap;

use serde::Serialize;

use super::options::{Gateway, Istio};
use super::yaml::digest;

#[derive(Default, Serialize)]
pub(super) struct Placement {
    /// Istio: the labels of the workload's pods.
    selector: Vec<(String, String)>,
    /// Istio: the `EnvoyFilter` that holds the relay and the exit.
    relay_resource: Option<String>,
    /// Envoy Gateway: the listeners to patch, by the names that it gives them in Envoy.
    relay_listeners: Vec<String>,
}

impl Placement {
    /// Istio merges lists by appending, and Envoy rejects a router with two relays. So all configs
    /// on one workload write the same resource, whose name comes from the selector alone.
    pub(super) fn on_istio(flags: &Istio) -> Self {
        let selector = flags.labels();
        let labels: BTreeMap<_, _> = selector.iter().cloned().collect();
        let workload = serde_json::json!([flags.sidecar, labels]).to_string();
        let suffix = digest(&workload);
        Self {
            selector,
            relay_resource: Some(format!("onceward-relay-{suffix}")),
            ..Self::default()
        }
    }

    pub(super) fn on_gateway(flags: &Gateway) -> Self {
        let assumed = [Gateway::ASSUMED_LISTENER.to_owned()];
        let listeners = if flags.listeners.is_empty() { &assumed[..] } else { &flags.listeners };
        let in_envoy = |name: &String| {
            let port = name.strip_prefix("tcp-").map(|rest| rest.trim_end_matches("-quic"));
            if name.contains('/') || port.is_some_and(|port| port.parse::<u16>().is_ok()) {
                name.clone()
            } else {
                format!("{}/{}/{name}", flags.namespace, flags.gateway)
            }
        };
        Self { relay_listeners: listeners.iter().map(in_envoy).collect(), ..Self::default() }
    }
}
