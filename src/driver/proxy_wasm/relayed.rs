//! The filter's side of the relay: a detached call that follows its route.
//!
//! The request goes on to the router, and the relay keeps it from the upstream. The call carries
//! what the router made of it. It starts only on the relay's report, so the two never both run.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use super::platform::{Message, Routed, Side, StreamId};
use super::stream::{Gate, Phase, WasmStream};
use super::{detach, evidence, exit};
use crate::Millis;
use crate::engine::{Delivery, RoutedCall, Stream, Undetached};
use crate::executor::{Promise, unless, until};
use crate::grpc;
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::Reply;
use crate::request::Properties;

/// A route may take its cluster from a request, so their names are not bounded.
const MAX_LOGGED_CLUSTERS: usize = 64;

/// The route's timer still runs behind the placeholder, but its 504 passes no filter, and so has no
/// rate-limit or CORS headers. Where the timeout is known, the filter answers this much sooner.
const HEAD_START: Millis = 20;

/// Its response code details, which stay when a reply takes its place.
const PLACEHOLDER: &str = "onceward.detached";

/// One worker's dealings with the relay.
#[derive(Default)]
pub(super) struct Relayed {
    awaited: RefCell<HashMap<StreamId, Promise<Routed>>>,
    logged_clusters: RefCell<BTreeSet<Vec<u8>>>,
}

impl Relayed {
    /// A report for a request that has ended meanwhile is dropped.
    pub(super) fn on_report(&self, stream: StreamId, routed: Routed) {
        if let Some(report) = self.awaited.borrow().get(&stream) {
            report.fulfil(routed);
        }
    }

    fn log_bypass(&self, cluster: Vec<u8>) {
        let mut logged = self.logged_clusters.borrow_mut();
        if logged.len() < MAX_LOGGED_CLUSTERS && !logged.contains(&cluster) {
            log::error!(
                "the relay did not see a request to the cluster \"{}\", so it was not detached: load this module \
                 in the router's upstream_http_filters with the config {{\"role\": \"relay\"}}, and also in the \
                 cluster's http_filters if it has its own",
                cluster.escape_ascii()
            );
            logged.insert(cluster);
        }
    }
}

impl WasmStream {
    pub(super) async fn call_by_route(
        &self,
        sent: &Headers,
        own: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<RoutedCall, Undetached> {
        let sent_at = self.worker.executor().now();
        let routed = self.send_to_relay(own).await?;
        if !is_fit(sent, &routed.headers, body.len()) {
            self.platform().release_relay(self.id);
            return Err(Undetached::Unfit);
        }
        let request = Message { headers: exit::headers(&routed, rule), body };
        let (calls, timeout) = (&self.worker.calls, detach::callout_timeout(rule));
        let call = calls.start(&rule.envoy_cluster, request, timeout, exit::reader(&routed));
        let Some(result) = call.await else {
            self.platform().release_relay(self.id);
            return Err(Undetached::NotWired);
        };
        self.end_routers_try();
        let deadline = exit::route_timeout(&routed)
            .map(|span| sent_at.saturating_add(span.saturating_sub(HEAD_START)));
        Ok(RoutedCall { result, deadline })
    }

    /// The held request has a connection that the call may need: the cluster may allow no other, or
    /// the server may serve one at a time. Any local reply makes the router let it go. So we send a
    /// placeholder, and keep that from the client.
    fn end_routers_try(&self) {
        // With a body, or there would be no callback in which to put the real one.
        let (headers, body) = (Headers::default(), b"-".into());
        let details = PLACEHOLDER;
        // The access log has this status if the client hangs up. An error could set off a filter or a mapper.
        self.platform()
            .reply(self.id, &Reply { status: 202, headers, body, grpc_status: None, details });
        self.gate.set(Gate::Shut);
        self.phase.replace(Phase::Relayed);
    }

    /// A second local reply would skip the filters before us.
    pub(super) fn replace_placeholder(&self, reply: Reply) {
        // If the placeholder has yet to reach us, the callback for its headers restores ours.
        if self.gate.get() == Gate::Paused {
            // Envoy's own 504 has gone past us, and the stream lives on until the client has read it.
            if evidence::details(self) != PLACEHOLDER.as_bytes() {
                self.phase.replace(Phase::Replied { verbatim: None });
                return;
            }
            self.restore_headers(&reply);
        }
        self.phase.replace(Phase::Replied { verbatim: Some(Box::new(reply)) });
        self.open_gate(Side::Response);
    }

    /// Returns a report only in a root callback, so that the call starts before the stream can end.
    async fn send_to_relay(&self, own: &Headers) -> Result<Routed, Undetached> {
        let (relayed, report) = (&self.worker.relayed, Promise::default());
        relayed.awaited.borrow_mut().insert(self.id, report.clone());
        self.has_asked_relay.set(true);
        self.platform().ask_relay(self.id);
        self.send(own);
        let has_ended = || !matches!(*self.phase.borrow(), Phase::Sent);
        let routed = unless(until(has_ended), async {
            let routed = report.await;
            self.worker.executor().enter_turn().await;
            routed
        });
        let routed = routed.await;
        relayed.awaited.borrow_mut().remove(&self.id);
        match routed {
            Some(routed) if !has_ended() => Ok(routed),
            _ if self.delivery() == Delivery::NotSent => Err(Undetached::NotSent),
            // Nothing tells of a missing relay, until the request turns out to have gone past it.
            _ => {
                relayed.log_bypass(self.property("xds\0cluster_name").unwrap_or_default());
                Err(Undetached::NotWired)
            }
        }
    }

    /// Whether the relay has kept this request from the upstream.
    pub(super) fn is_at_relay(&self) -> bool {
        self.has_asked_relay.get() && self.platform().is_at_relay(self.id)
    }
}

/// The call carries the body as the filter saw it. A later filter that changes a body, such as a
/// decompressor or a transcoder, also changes the headers that describe it.
fn is_fit(sent: &Headers, routed: &Headers, size: usize) -> bool {
    let has_same_size = match routed.content_length() {
        Some(length) => length == size as u64,
        None => !sent.has("content-length"),
    };
    has_same_size
        && sent.get("content-encoding") == routed.get("content-encoding")
        && !routed.is_grpc()
        && !grpc::is_web(routed)
        && detach::is_text(routed)
}
