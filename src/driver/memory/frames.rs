//! What goes into an exchange, and what comes out.

use crate::decision::{self, LimitOutcome, RouteOutcome};
use crate::headers::Headers;
use crate::request::property;

/// A piece of a request or of a response.
#[derive(Clone, Debug)]
pub enum Frame {
    /// The first piece.
    Headers {
        /// With the pseudo-headers, such as `:status`.
        headers: Headers,
        /// Whether no body follows.
        is_last: bool,
    },
    /// A chunk of the body.
    Data {
        /// It may be empty.
        bytes: Vec<u8>,
        /// Whether it ends the message.
        is_last: bool,
    },
    /// They end the message.
    Trailers(Headers),
}

impl Frame {
    /// Whether it ends its message.
    pub fn is_last(&self) -> bool {
        match self {
            Self::Headers { is_last, .. } | Self::Data { is_last, .. } => *is_last,
            Self::Trailers(_) => true,
        }
    }
}

/// How the upstream can fail a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpstreamFailure {
    /// There was no connection, so it has seen nothing of the request.
    Unreachable,
    /// The connection broke or timed out, so the request may have run.
    Broken,
}

/// What a proxy would know of a request besides its headers, for `ip`, `jwt` and `property` attributes.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    by_path: Vec<(String, Vec<u8>)>,
    attributes: Vec<(String, Vec<u8>)>,
}

impl Properties {
    /// Adds one. The client's address is at `["source", "address"]`, as in `10.0.0.7:4000`.
    #[must_use]
    pub fn with(mut self, path: &[&str], value: impl Into<Vec<u8>>) -> Self {
        let segments: Vec<_> = path.iter().map(|segment| segment.to_string()).collect();
        self.by_path.push((property::path(&segments), value.into()));
        self
    }

    /// Gives the config's attribute of this name a value, whatever its source. An empty one is absent.
    #[must_use]
    pub fn with_attribute(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.attributes.push((name.to_owned(), value.into()));
        self
    }
}

impl property::Properties for Properties {
    fn property(&self, path: &str) -> Option<Vec<u8>> {
        latest(&self.by_path, path).map(Vec::from)
    }

    fn given(&self, attribute: &str) -> Option<&[u8]> {
        latest(&self.attributes, attribute)
    }
}

fn latest<'a>(values: &'a [(String, Vec<u8>)], name: &str) -> Option<&'a [u8]> {
    values.iter().rfind(|(known, _)| known == name).map(|(_, value)| &value[..])
}

/// What the filter decided about a request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Decision {
    /// The name of its route.
    pub route: String,
    /// `None` if the client left before there was one.
    pub outcome: Option<RouteOutcome>,
    /// The limits that counted the request or refused it.
    pub limits: Vec<LimitDecision>,
}

/// One limit's part in a [`Decision`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LimitDecision {
    /// The limit's position in [`Config::limits`](crate::config::Config::limits).
    pub index: usize,
    /// The limit's name.
    pub name: String,
    /// What it made of the request.
    pub outcome: LimitOutcome,
    /// The units left after the request, if the store said.
    pub remaining: Option<u64>,
}

impl LimitDecision {
    /// The outcome's name in metrics and reports.
    pub fn label(&self) -> &'static str {
        self.outcome.label()
    }
}

impl Decision {
    pub(super) fn copy_of(decision: &decision::Decision) -> Self {
        let limits = decision.limits.iter().map(|it| LimitDecision {
            index: it.limit.index,
            name: it.limit.name.clone(),
            outcome: it.outcome,
            remaining: it.remaining,
        });
        Self {
            route: decision.route.name.clone(),
            outcome: decision.outcome,
            limits: limits.collect(),
        }
    }
}
