//! What Envoy's properties and replies prove about how far a request got.
//!
//! A key is freed only on evidence that nothing was sent. Where Envoy says nothing, it may have run.

use std::cell::Cell;
use std::net::SocketAddr;

use memchr::memmem;

use super::platform::Message;
use crate::engine::{CallResult, Delivery};
use crate::headers::{Headers, parse};
use crate::request::Properties;

/// The router puts this on the upstream's responses, and never on its own.
pub(super) const SERVICE_TIME: &str = "x-envoy-upstream-service-time";
/// Set once the connection pool has given a request a connection, or has failed to.
const POOL_WAIT: &str = "upstream\0cx_pool_ready_duration";
/// The response flag UF.
const CONNECTION_FAILED: u64 = 0x20;
/// The router's refusals before it has a host, a full queue, and HTTP/2's promise that a stream was
/// not processed.
const UNSENT_DETAILS: [&str; 7] = [
    "no_healthy_upstream",
    "cluster_not_found",
    "maintenance_mode",
    "drop_overload",
    "unconditional_drop_overload",
    "upstream_reset_before_response_started{overflow",
    "upstream_reset_before_response_started{remote_refused_stream_reset",
];
/// A callout has no flags and no details. This is how the body of Envoy's 503 says the same.
const UNSENT_WORDS: [&str; 5] = [
    "connection failure",
    "connection timeout",
    "no healthy upstream",
    "reset reason: overflow",
    "reset reason: remote refused stream reset",
];

/// An upstream's response is also the chance to learn `reports_connections`: whether this Envoy
/// says when a request got its connection.
pub(super) fn is_from_upstream(
    stream: &impl Properties,
    response: &Headers,
    reports_connections: &Cell<bool>,
) -> bool {
    // `suppress_envoy_headers` takes the header away, and the property is slower to read.
    let is_from_upstream = response.has(SERVICE_TIME) || details(stream) == b"via_upstream";
    if is_from_upstream && !reports_connections.get() {
        reports_connections.set(stream.property(POOL_WAIT).is_some());
    }
    is_from_upstream
}

pub(super) fn delivery(stream: &impl Properties, reports_connections: bool) -> Delivery {
    match number(stream, "upstream\0request_attempt_count") {
        Some(0) => Delivery::NotSent,
        Some(1) if was_turned_away(stream) || awaits_connection(stream, reports_connections) => {
            Delivery::NotSent
        }
        // After several attempts, the other properties describe only the last.
        _ => Delivery::Unknown,
    }
}

pub(super) fn redirect(stream: &impl Properties) -> Option<u16> {
    if details(stream) != b"internal_redirect" {
        return None;
    }
    Some(number(stream, "response\0code").map_or(0, |status| status as u16))
}

/// A failed callout looks like a response: Envoy makes up a 503 or a 504.
pub(super) fn call_result(response: Option<Message>) -> CallResult {
    let Some(Message { headers, body }) = response else { return CallResult::Lost };
    if headers.has(SERVICE_TIME) {
        return CallResult::Response { headers, body };
    }
    let is_unsent =
        UNSENT_WORDS.iter().any(|words| memmem::find(&body, words.as_bytes()).is_some());
    let delivery = if is_unsent { Delivery::NotSent } else { Delivery::Unknown };
    CallResult::Failed { headers, body, delivery }
}

/// Whether `%RESPONSE_CODE_DETAILS%` proves that the upstream did not process a request.
pub(super) fn prove_unsent(details: &[u8]) -> bool {
    UNSENT_DETAILS.iter().any(|start| details.starts_with(start.as_bytes()))
}

fn was_turned_away(stream: &impl Properties) -> bool {
    number(stream, "response\0flags").is_some_and(|flags| flags & CONNECTION_FAILED != 0)
        || prove_unsent(&details(stream))
}

/// A missing property counts only where a connection is known to set it. One over IP has a
/// local address; one to a Unix socket has none.
pub(crate) fn awaits_connection(stream: &impl Properties, reports_connections: bool) -> bool {
    if stream.property("upstream\0local_address").is_some() || stream.property(POOL_WAIT).is_some()
    {
        return false;
    }
    let is_ip = |address: Vec<u8>| parse::<SocketAddr>(&address).is_some();
    reports_connections || stream.property("upstream\0address").is_some_and(is_ip)
}

/// Envoy's `%RESPONSE_CODE_DETAILS%` so far.
pub(super) fn details(stream: &impl Properties) -> Vec<u8> {
    stream.property("response\0code_details").unwrap_or_default()
}

fn number(stream: &impl Properties, path: &str) -> Option<u64> {
    Some(u64::from_le_bytes(stream.property(path)?.try_into().ok()?))
}
