//! What is kept of an upstream's response.

use serde::{Deserialize, Serialize};

use super::{Comparison, Fingerprint};
use crate::headers::{Headers, cut, items};
use crate::rate_limit::headers::is_rate_limit;
use crate::reply::is_framing;

/// What is known of a finished operation even after its response has been evicted.
///
/// Part of the stored format in both stores: postcard writes these fields in order. Each store puts
/// the skipped ones after them, where a release that knows nothing of them does not look.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Receipt {
    pub fingerprint: Fingerprint,
    pub status: u16,
    pub location: Option<Vec<u8>>,
    /// Set if the rule had `compare`.
    #[serde(skip)]
    pub comparison: Option<Box<Comparison>>,
    /// Set, even with no Location, if the response was sealed. It then stands in for `location`.
    #[serde(skip)]
    pub sealed_location: Option<Vec<u8>>,
}

impl Receipt {
    /// A receipt is never evicted, so it must be small.
    const MAX_LOCATION: usize = 2048;

    pub fn new(fingerprint: Fingerprint, response: &Headers) -> Self {
        let location = response
            .get("location")
            .filter(|it| it.len() <= Self::MAX_LOCATION)
            .map(<[u8]>::to_vec);
        Self {
            fingerprint,
            status: response.status(),
            location,
            comparison: None,
            sealed_location: None,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        crate::pack_onto(Vec::with_capacity(48), self)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// A response's headers and body, kept for replays.
///
/// Part of the stored format in both stores. Each header is a name and a value, each after its
/// length as a varint. An empty name ends the headers, and the body follows.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredResponse(pub Vec<u8>);

impl StoredResponse {
    /// A response with the headers that a replay repeats, and capacity for a body of `size`.
    pub fn begin(response: &Headers, size: usize) -> Self {
        Self::with_cookies(response, size, &[])
    }

    /// The same, with the Set-Cookie lines for these `cookies`.
    pub fn with_cookies(response: &Headers, size: usize, cookies: &[String]) -> Self {
        let is_hop_by_hop = |name: &[u8]| {
            response
                .all("connection")
                .flat_map(|line| items(line, b','))
                .any(|it| it.eq_ignore_ascii_case(name))
        };
        let is_per_response = |name: &[u8], value: &[u8]| {
            matches!(name, b"date" | b"x-envoy-upstream-service-time")
                || sets_other_cookie(name, value, cookies)
        };
        let mut bytes = Vec::with_capacity(256 + size);
        for (name, value) in response.iter() {
            if !(is_framing(name)
                || is_per_response(name, value)
                || is_rate_limit(name)
                || is_hop_by_hop(name))
            {
                for text in [name, value] {
                    bytes = crate::pack_onto(bytes, &text.len());
                    bytes.extend_from_slice(text);
                }
            }
        }
        bytes.push(0);
        Self(bytes)
    }

    /// A copy that sets no cookie.
    pub(crate) fn without_cookies(&self) -> Option<Self> {
        let (headers, body) = self.open()?;
        let mut copy = Self::begin(&headers, body.len());
        copy.append(body);
        Some(copy)
    }

    pub fn append(&mut self, chunk: &[u8]) {
        self.0.extend_from_slice(chunk);
    }

    /// Whether it opens, and to headers that could be sent.
    pub(crate) fn has_plausible_headers(&self) -> bool {
        let is_plausible = |(name, value): (&[u8], &[u8])| {
            name.iter().all(u8::is_ascii_graphic)
                && memchr::memchr3(0, b'\r', b'\n', value).is_none()
        };
        self.open().is_some_and(|(headers, _)| headers.iter().all(is_plausible))
    }

    /// The headers and the body; `None` if the stored bytes are damaged.
    pub fn open(&self) -> Option<(Headers, &[u8])> {
        let (mut headers, mut rest) = (Headers::preallocated(), &self.0[..]);
        loop {
            let (name, value): (&[u8], &[u8]);
            (name, rest) = postcard::take_from_bytes(rest).ok()?;
            if name.is_empty() {
                return Some((headers, rest));
            }
            (value, rest) = postcard::take_from_bytes(rest).ok()?;
            headers.push(name, value);
        }
    }
}

/// Whether a header is the Set-Cookie of none of `cookies`.
pub(crate) fn sets_other_cookie(name: &[u8], value: &[u8], cookies: &[String]) -> bool {
    name == b"set-cookie"
        && !cookies.iter().any(|it| it.as_bytes() == cut(value, b'=').0.trim_ascii())
}
