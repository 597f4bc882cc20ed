//! What the exit and the bridge have in common: a cluster that leads to an internal listener.

use crate::doctor::address::Address;
use crate::doctor::chain::listener_place;
use crate::doctor::cluster::Cluster;
use crate::doctor::finding::{Findings, Kind};
use crate::doctor::message::Message;
use crate::doctor::proxy::Proxy;

/// `reaches` is what a caller of the listener gets to.
pub(super) fn check_listener(
    proxy: &Proxy,
    listener: Message,
    reaches: &str,
    found: &mut Findings,
) {
    if let Some(address) = Address::all_of_listener(listener).find(|it| !it.is_local()) {
        found.add(
            Kind::HelperExposed,
            listener_place(listener),
            format!("Whoever can connect to {address} reaches {reaches}, with no authentication."),
            "Make it an internal listener, as `onceward render` does.",
        );
    }
    let mut extensions = proxy.bootstrap.list("bootstrap_extensions");
    if listener.has("internal_listener")
        && proxy.bootstrap.is_present()
        && !extensions.any(|it| it.get("typed_config").unpack_as("InternalListener").is_some())
    {
        found.add(
            Kind::InternalListenersOff,
            "bootstrap".into(),
            "The exit and the bridge are internal listeners, and Envoy rejects those unless the bootstrap enables them.",
            "Add envoy.bootstrap.internal_listener to `bootstrap_extensions`.",
        );
    }
}

/// `effect` is what happens to the calls that do not fit.
pub(super) fn check_capacity(cluster: Cluster, effect: &str, found: &mut Findings) {
    let capacity = cluster.capacity();
    if capacity <= 1024.0 {
        found.add(
            Kind::SmallCircuitBreaker,
            cluster.place(),
            format!("This cluster takes {capacity} calls at once. In a larger burst, {effect}."),
            "Give it the `circuit_breakers` that `onceward render` writes.",
        );
    }
}
