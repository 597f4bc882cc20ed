//! What makes a retry the same request, beyond having the same bytes.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Digest, digest};
use crate::headers::Headers;
use crate::request::body::Pointer;
use crate::request::canonical::Syntax;

/// A rule's `compare`.
#[derive(Debug, Default)]
pub struct Compare {
    pub parsed: bool,
    pub ignore: Vec<Pointer>,
    /// By their lower-case names.
    pub headers: Vec<String>,
}

/// What `compare` made of one request. It holds the lists, so that a retry is compared as its first
/// request was, whatever the config says by then.
///
/// Part of the stored format in both stores: postcard writes these fields in order.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Comparison {
    headers: Vec<String>,
    header_values: Digest,
    ignore: Vec<String>,
    /// The SHA-256 of the canonical body. `None` if the body was not parsed.
    parsed_body: Option<[u8; 32]>,
}

impl Compare {
    /// A receipt holds both lists, and is never evicted.
    pub(crate) const MAX_SIZE: usize = 1024;

    pub(crate) fn size(&self) -> usize {
        let pointers = self.ignore.iter().map(|pointer| pointer.to_string().len());
        pointers.chain(self.headers.iter().map(String::len)).sum()
    }

    /// Whether it asks for more than the fingerprint.
    pub(crate) fn is_on(&self) -> bool {
        self.parsed || !self.headers.is_empty()
    }

    /// The comparison of a whole request.
    pub fn of(&self, headers: &Headers, body: &[u8]) -> Comparison {
        let mut comparison = self.of_headers(headers);
        if let Some(syntax) = self.syntax(headers) {
            comparison.parse(&syntax, body);
        }
        comparison
    }

    /// How to parse this request's body, if it is to be parsed.
    pub(crate) fn syntax(&self, headers: &Headers) -> Option<Syntax> {
        if self.parsed { Syntax::of(headers) } else { None }
    }

    /// A comparison that has yet to see the body.
    pub(crate) fn of_headers(&self, headers: &Headers) -> Comparison {
        // No name is empty and each value follows one, so an absent header is not an empty one.
        let mut lines = Vec::new();
        for name in &self.headers {
            lines.extend(headers.all(name).flat_map(|value| [name.as_bytes(), value.trim_ascii()]));
        }
        Comparison {
            headers: self.headers.clone(),
            header_values: digest(&lines),
            ignore: self.ignore.iter().map(Pointer::to_string).collect(),
            parsed_body: None,
        }
    }
}

impl Comparison {
    /// The settings by which to compare a retry with this request.
    pub(crate) fn settings(&self) -> Compare {
        let parsed = self.parsed_body.is_some();
        Compare { parsed, ignore: self.pointers(), headers: self.headers.clone() }
    }

    pub(crate) fn parse(&mut self, syntax: &Syntax, body: &[u8]) {
        let canonical = syntax.canonical(body, &self.pointers());
        self.parsed_body = canonical.map(|bytes| Sha256::digest(bytes).into());
    }

    pub fn has_same_headers(&self, other: &Self) -> bool {
        self.header_values == other.header_values
    }

    /// Whether both bodies were parsed, and say the same.
    pub fn has_same_body(&self, other: &Self) -> bool {
        self.parsed_body.is_some() && self.parsed_body == other.parsed_body
    }

    fn pointers(&self) -> Vec<Pointer> {
        self.ignore.iter().filter_map(|text| text.parse().ok()).collect()
    }
}
