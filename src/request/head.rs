//! A request's headers, with its target taken apart.

use std::borrow::Cow;

use super::path;
use crate::headers::{Headers, cut};

/// All of a request that comes before its body.
pub struct Head {
    pub headers: Headers,
    /// Set only where the path as sent is not already in normal form.
    normalised: Option<Vec<u8>>,
}

impl Head {
    pub fn new(headers: Headers) -> Self {
        let normalised = match path::normalise(target(&headers).0) {
            Cow::Borrowed(_) => None,
            Cow::Owned(path) => Some(path),
        };
        Self { headers, normalised }
    }

    pub fn method(&self) -> &[u8] {
        self.headers.get(":method").unwrap_or_default()
    }

    pub fn host(&self) -> &[u8] {
        self.headers.get(":authority").unwrap_or_default()
    }

    /// The normalised path, without the query.
    pub fn path(&self) -> &[u8] {
        self.normalised.as_deref().unwrap_or_else(|| target(&self.headers).0)
    }

    pub(super) fn sent_path(&self) -> &[u8] {
        target(&self.headers).0
    }

    pub fn query(&self) -> &[u8] {
        target(&self.headers).1
    }

    /// Whether this is a CORS preflight.
    pub fn is_preflight(&self) -> bool {
        self.method() == b"OPTIONS"
            && self.headers.has("origin")
            && self.headers.has("access-control-request-method")
    }

    /// Whether the client asks for server-sent events.
    pub(crate) fn accepts_events(&self) -> bool {
        self.headers.accepts("text/event-stream")
    }

    /// Whether the client may wait for a response before it ends its side of the stream.
    pub fn is_duplex(&self) -> bool {
        self.headers.is_grpc() || self.headers.has("upgrade") || self.method() == b"CONNECT"
    }
}

/// The path and the query, as sent.
fn target(headers: &Headers) -> (&[u8], &[u8]) {
    cut(headers.get(":path").unwrap_or_default(), b'?')
}
