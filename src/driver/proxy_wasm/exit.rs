//! What the filter and the exit say to each other.
//!
//! The exit is an internal listener that takes a call to the cluster and the host that its route
//! picked. `onceward render` writes its side of this.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::detach::is_order_to_router;
use super::evidence::{self, SERVICE_TIME};
use super::platform::{Message, Routed};
use crate::Millis;
use crate::engine::{CallResult, Delivery};
use crate::headers::{Headers, cut, parse};
use crate::idempotency::Detach;

/// Every header that the exit obeys starts with this.
const PREFIX: &[u8] = b"x-onceward-exit-";
/// The exit puts this on its own replies: the bytes sent upstream, and the response code details.
const REPORT: &str = "x-onceward-exit-report";
const EXPECTED_TIMEOUT: &[u8] = b"x-envoy-expected-rq-timeout-ms";
/// The callout or the exit's listener would change these. They travel under the prefix, and the exit
/// puts them back.
const KEPT: [&[u8]; 5] = [
    b"content-length",
    b"x-envoy-internal",
    b"x-envoy-force-trace",
    b"x-envoy-ip-tags",
    b"x-envoy-original-url",
];

/// The headers of the call that stands in for a routed request.
pub(super) fn headers(routed: &Routed, rule: &Detach) -> Headers {
    let mut timeout = itoa::Buffer::new();
    let timeout = timeout.format(rule.timeout).as_bytes();
    let prefixed = |name: &[u8]| [PREFIX, name].concat();
    let mut call = Headers::preallocated();
    for (name, value) in routed.headers.iter() {
        // The exit obeys the first of two values, so none of the client's may stay.
        let is_dropped = name.starts_with(PREFIX)
            || is_order_to_router(name)
            || matches!(name, b"expect" | b"transfer-encoding");
        if name == EXPECTED_TIMEOUT {
            call.push(prefixed(name), timeout);
        } else if KEPT.contains(&name) {
            call.push(prefixed(name), value);
        } else if !is_dropped {
            call.push(name, value);
        }
    }
    call.push(prefixed(b"cluster"), &routed.cluster);
    call.push(prefixed(b"host"), BASE64_STANDARD.encode(&routed.address));
    call.push(prefixed(b"address"), &routed.address);
    call.push(prefixed(b"x-envoy-upstream-rq-timeout-ms"), timeout);
    call
}

/// The route's timeout, if its router has told the upstream of one.
pub(super) fn route_timeout(routed: &Routed) -> Option<Millis> {
    routed.headers.get(EXPECTED_TIMEOUT).and_then(parse).filter(|span| *span > 0)
}

/// How to read the response to the call for `routed`.
///
/// The callout's router always adds its service time. A request with no expected timeout may have
/// come through a router that suppresses Envoy's headers, so its response gets none either.
pub(super) fn reader(routed: &Routed) -> fn(Option<Message>) -> CallResult {
    if routed.headers.has(EXPECTED_TIMEOUT) {
        return call_result;
    }
    |response| {
        let mut result = call_result(response);
        if let CallResult::Response { headers, .. } = &mut result {
            *headers = headers.without(|name| name == SERVICE_TIME.as_bytes());
        }
        result
    }
}

/// To the callout, the exit's own 503 looks like the upstream's. The exit takes the report off any
/// response of the upstream, so that cannot be forged.
fn call_result(response: Option<Message>) -> CallResult {
    let (headers, body) = match evidence::call_result(response) {
        CallResult::Response { headers, body } => (headers, body),
        failure => return failure,
    };
    let Some(report) = headers.get(REPORT) else {
        return CallResult::Response {
            headers: headers.without(|name| name.starts_with(PREFIX)),
            body,
        };
    };
    let (bytes_sent, details) = cut(report, b' ');
    let is_unsent = bytes_sent == b"0" || evidence::prove_unsent(details);
    let delivery = if is_unsent { Delivery::NotSent } else { Delivery::Unknown };
    let headers =
        headers.without(|name| name.starts_with(PREFIX) || name == SERVICE_TIME.as_bytes());
    CallResult::Failed { headers, body, delivery }
}
