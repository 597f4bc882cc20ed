//! How a first request can end, and what each ending does to its key.

use super::ClaimPolicy;
use crate::headers::{Headers, items};

/// How the request that holds a claim ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// Refused by a limit or a later filter, no connection, or the client left while it was held.
    NotSent,
    /// Sent in part: the client's body broke off.
    BrokenUpload,
    /// Sent, and no response seen: the client left, a timeout or a reset.
    Unanswered,
    /// The upstream sent a response.
    Answered { status: u16, has_retry_after: bool },
}

/// What an ending does to the key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// A retry runs.
    Free,
    /// A retry is told that nobody knows.
    Unknown,
    /// A retry gets the response, or its receipt.
    Kept,
}

impl Fate {
    /// The header in which an upstream names a key's fate, with `upstream_decides`.
    pub(crate) const HEADER: &[u8] = b"onceward-key";

    /// The fate that a response asks for. If it asks for both, the one that runs nothing twice.
    pub(crate) fn asked_in(response: &Headers) -> Option<Self> {
        let asks = |word: &[u8]| {
            let mut words = response.all(Self::HEADER).flat_map(|line| items(line, b','));
            words.any(|it| it.eq_ignore_ascii_case(word))
        };
        if asks(b"keep") { Some(Self::Kept) } else { asks(b"release").then_some(Self::Free) }
    }
}

impl Ending {
    pub fn fate(self, policy: &ClaimPolicy) -> Fate {
        match self {
            Self::NotSent => Fate::Free,
            Self::BrokenUpload if policy.retry_broken_uploads => Fate::Free,
            Self::BrokenUpload | Self::Unanswered => Fate::Unknown,
            // A later proxy sends these after the handler may have run, but never with Retry-After.
            Self::Answered { status, has_retry_after: false }
                if policy.unknown_on.contains(status) =>
            {
                Fate::Unknown
            }
            // After `unknown_on`, because by default both lists have 502 to 504.
            Self::Answered { status, .. } if policy.release_on.contains(status) => Fate::Free,
            Self::Answered { .. } => Fate::Kept,
        }
    }
}
