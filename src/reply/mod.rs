//! The replies that the filter sends itself: refusals and replays.

pub(crate) mod coding;
mod cors;
pub(crate) mod placeholders;
mod problem;
mod reason;
pub(crate) mod template;

pub use cors::Cors;
pub use placeholders::{Figures, seconds};
pub(crate) use problem::Reader;
pub use problem::{ByLimit, ErrorOverride, Errors, FirstSeen, Problem};
pub use reason::Reason;

// A released name.
#[doc(hidden)]
pub use ErrorOverride as Wording;

use crate::headers::Headers;

/// A response that the filter sends itself: a refusal or a replay.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The headers, without `:status` and Content-Length.
    pub headers: Headers,
    /// The whole body.
    pub body: Vec<u8>,
    /// For gRPC callers, who get the body as the status message.
    pub grpc_status: Option<u32>,
    /// For `%RESPONSE_CODE_DETAILS%` in the access log.
    pub details: &'static str,
}

impl Reply {
    /// This reply's own headers again, if Envoy has changed them in `seen`. It gives a local reply a
    /// default type, the route's added headers a second time, and `local_reply_config`'s changes.
    pub fn restore(&self, seen: &Headers) -> Option<Headers> {
        let mut own = Headers::preallocated();
        own.push(":status", itoa::Buffer::new().format(self.status));
        own.extend(self.headers.iter());
        // A response that had a body would be sent in chunks without it.
        let had_body = seen.has("content-length") && !matches!(self.status, 204 | 304);
        if !self.body.is_empty() || had_body {
            own.push("content-length", itoa::Buffer::new().format(self.body.len()));
        }
        let describes_body =
            |name: &[u8]| matches!(name, b"content-type" | b"content-length" | b"content-encoding");
        let is_ours = |name: &[u8]| describes_body(name) || own.has(name);
        if seen.iter().filter(|(name, _)| is_ours(name)).eq(own.iter()) {
            return None;
        }
        let added = seen.without(is_ours);
        own.extend(added.iter());
        Some(own)
    }
}

/// Whether a header describes one connection or one transfer, and so is Envoy's to write.
pub fn is_framing(name: &[u8]) -> bool {
    matches!(
        name,
        [] | [b':', ..]
            | b"connection"
            | b"content-length"
            | b"keep-alive"
            | b"proxy-authenticate"
            | b"proxy-connection"
            | b"te"
            | b"trailer"
            | b"transfer-encoding"
            | b"upgrade"
    )
}
