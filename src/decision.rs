//! What the filter decided about one request. Metrics and drivers both read this one record.

use crate::config::Route;
use crate::rate_limit::Limit;
use crate::reply::Reason;

/// Made once for each request, when it is sent on or answered, or when its client leaves first.
/// Each hop of an internal redirect has its own.
pub(crate) struct Decision<'a> {
    pub route: &'a Route,
    /// `None` if the client left before there was one.
    pub outcome: Option<RouteOutcome>,
    /// The limits that counted the request or refused it.
    pub limits: Vec<LimitDecision<'a>>,
    /// The route has `detach`, but this request had to stream through the proxy.
    pub could_not_detach: bool,
}

pub(crate) struct LimitDecision<'a> {
    pub limit: &'a Limit,
    pub outcome: LimitOutcome,
    /// The units left, if the store said.
    pub remaining: Option<u64>,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RouteOutcome {
    /// It went to the upstream.
    Allowed,
    /// It got the response that is stored for its idempotency key.
    Replayed,
    /// It got the response that is stored for its business id.
    Deduplicated,
    /// The filter answered it with an error.
    Refused(Reason),
}

impl RouteOutcome {
    /// Its name in metrics and reports. These are released: dashboards depend on them.
    pub fn label(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Replayed => "replayed",
            Self::Deduplicated => "deduplicated",
            Self::Refused(reason) => reason.code(),
        }
    }
}

/// What one limit made of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitOutcome {
    /// It charged the request.
    Allowed,
    /// It had too few units left.
    Refused,
    /// It would have refused the request, but is a shadow limit.
    ShadowRefused,
    /// Its store failed, so its `on_store_failure` applied.
    StoreFailed,
    /// Its `ban` refused the request.
    Banned,
    /// The upstream has paused it, with a status in `pause_on`.
    Paused,
}

impl LimitOutcome {
    /// Its name in metrics and reports. These are released: dashboards depend on them.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Refused => "refused",
            Self::ShadowRefused => "shadow-refused",
            Self::StoreFailed => "store-failed",
            Self::Banned => "banned",
            Self::Paused => "paused",
        }
    }
}

/// Why a request on a `dedupe` route has no business id.
#[derive(Clone, Copy)]
pub(crate) enum NoId {
    Missing,
    Unreadable,
}

/// What became of a claimed key or id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperationOutcome {
    /// Its response is stored, for retries to get.
    Stored,
    /// It is free, so a retry runs.
    Released,
    /// It may have run, and nobody saw the response.
    Unknown,
    /// It has run, but its response is not stored.
    Unreplayable,
}
