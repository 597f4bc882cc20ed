//! The relay, behind the router.

use std::rc::Rc;

use onceward::driver::proxy_wasm::Routed;
use onceward::headers::Headers;

use super::world::World;
use super::{Failure, Trip};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Relay {
    #[default]
    Unasked,
    /// On a cluster that bypasses the relay, it stays so.
    Asked,
    Holding,
    Released,
}

impl World {
    /// Nothing reaches the upstream, but the request takes a connection.
    pub(super) fn hold_at_relay(&self, trip: &Rc<Trip>) {
        trip.stream.borrow_mut().relay = Relay::Holding;
        self.later(trip, trip.plan.cluster.connects_in, |world, trip| {
            if trip.plan.handler.failure == Some(Failure::NoConnection) {
                return world.fail(trip, 503, "no_connection");
            }
            trip.stream.borrow_mut().is_connected = true;
            report(trip);
        });
    }
}

/// The report goes by a queue, so the stream may end before the filter has it.
fn report(trip: &Trip) {
    let stream = trip.stream.borrow();
    let mut headers: Headers = stream.sent.without(|name| name == b"x-envoy-max-retries");
    headers.push("x-routed", "yes");
    if let Some(timeout) = trip.plan.timeout.filter(|_| trip.plan.cluster.announces_timeout) {
        headers.push("x-envoy-expected-rq-timeout-ms", timeout.to_string());
    }
    let (id, routed) =
        (trip.id, Routed { cluster: "app".into(), address: "192.0.2.9:80".into(), headers });
    stream.root.as_ref().unwrap().after(0, move |_, worker| worker.on_routed(id, routed));
}
