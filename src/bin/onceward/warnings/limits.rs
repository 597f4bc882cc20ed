//! Settings of a limit that work against each other.

use onceward::rate_limit::{Algorithm, OnMissing};
use onceward::request::{Attribute, Source};

use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for LimitPart { limit, at, .. } in &parts.limits {
        // A reservation that is settled comes back in full.
        if !refunds_in_full(limit.algorithm)
            && !limit.refund_on.is_empty()
            && limit.usage().is_empty()
        {
            let message = "a token bucket refunds only what has not refilled since the charge, so after a slow \
                           answer it gives back little or nothing; use \"algorithm\": \"sliding_window\"";
            found.add(Kind::RefundOnBucket, at.key("refund_on"), message);
        }
        if limit.by.is_empty() && limit.on_missing != OnMissing::Shared {
            let message = "without `by` nothing can be missing, and all callers share one budget; \
                           add `by`, or remove `on_missing`";
            found.add(Kind::NoEffect, at.key("on_missing"), message);
        }
        if let Some(leaf) = limit.quota_from.as_deref().and_then(written_by_client) {
            let message = format!(
                "the client writes \"{}\", so it can send \"unlimited\"; read the quota from a `jwt` claim or a `property`",
                leaf.name
            );
            found.add(Kind::ClientPicksQuota, at.key("quota_from"), message);
        }
    }
}

fn refunds_in_full(algorithm: Algorithm) -> bool {
    match algorithm {
        Algorithm::SlidingWindow | Algorithm::FixedWindow | Algorithm::Concurrency => true,
        Algorithm::TokenBucket => false,
    }
}

/// A source of the attribute that the client can fill as it likes.
pub(super) fn written_by_client(attribute: &Attribute) -> Option<&Attribute> {
    attribute.leaves().into_iter().find(|leaf| is_set_by_client(leaf))
}

/// A header is not counted, because an earlier filter often sets it.
fn is_set_by_client(attribute: &Attribute) -> bool {
    use Source::*;
    match attribute.source {
        Query(_) | Cookie(_) | Body(_) | BodySha256 | Parameter(_) | Method | Host => true,
        Ip | Bearer | Authorization | Route | Header(_) | Jwt { .. } | Property(_) => false,
        FirstOf(_) | Json { .. } => false,
    }
}
