//! The callout that stands in for a detached request.

use crate::Millis;
use crate::engine::LATENESS;
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::is_framing;

/// What a callout in flight costs besides its headers and its body, roughly.
const CALLOUT_SIZE: u64 = 8 << 10;
/// The module, Envoy's callout and its connection each hold the headers.
const HEADER_COPIES: u64 = 3;
/// A callout that times out in the cluster's queue looks like one that was sent. So `timeout` counts
/// from when it has a connection, and it may wait this long for one.
const QUEUE_WAIT: Millis = 30_000;

pub(super) fn callout_timeout(rule: &Detach) -> Millis {
    rule.timeout + QUEUE_WAIT
}

pub(super) fn overhead(request: &Headers, rule: &Detach) -> u64 {
    let mut size = 0;
    for_each_header(request, rule, |name, value| size += name.len() + value.len());
    CALLOUT_SIZE + HEADER_COPIES * size as u64
}

pub(super) fn headers(request: &Headers, rule: &Detach) -> Headers {
    let mut headers = Headers::preallocated();
    for_each_header(request, rule, |name, value| headers.push(name, value));
    headers
}

/// The SDK's callout takes only text.
pub(super) fn is_text(headers: &Headers) -> bool {
    headers.iter().all(|(_, value)| str::from_utf8(value).is_ok())
}

/// The request's headers, with our orders to Envoy's router in place of the client's. The router
/// takes those off again.
fn for_each_header(request: &Headers, rule: &Detach, mut take: impl FnMut(&[u8], &[u8])) {
    for (name, value) in request.iter() {
        let is_dropped = (is_framing(name) && !name.starts_with(b":"))
            || is_order_to_router(name)
            || name == b"expect";
        if !is_dropped {
            take(name, value);
        }
    }
    // Both count from when the callout is sent. The first ends with the response's headers.
    let timeouts = [
        ("x-envoy-upstream-rq-per-try-timeout-ms", rule.timeout),
        ("x-envoy-upstream-stream-duration-ms", rule.timeout + LATENESS / 2),
    ];
    for (name, timeout) in timeouts {
        take(name.as_bytes(), itoa::Buffer::new().format(timeout).as_bytes());
    }
}

/// Whether a header makes Envoy's router time a request, or send it again behind the filter's back.
pub(super) fn is_order_to_router(name: &[u8]) -> bool {
    let order = name.strip_prefix(b"x-envoy-").unwrap_or_default();
    [&b"retry"[..], b"retriable", b"hedge", b"max-retries", b"upstream-"]
        .iter()
        .any(|word| order.starts_with(word))
}
