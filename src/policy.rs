//! The words that a config's rules and the store have in common.

use std::ops::RangeInclusive;

/// What to do with a request when its store fails: a config's `on_store_failure`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnFailure {
    /// Let it go on, uncounted and unprotected.
    Allow,
    /// Refuse it.
    Deny,
    /// Use this proxy's shared data until Redis is back.
    Local,
}

/// How a store failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// No reply in time. The command may have been carried out all the same.
    Unreachable,
    /// It has no memory left.
    Full,
    /// It refused the command, or holds something that this version cannot read.
    Error,
}

/// A set of HTTP statuses, written in a config like `["5xx", 429]`.
#[derive(Clone, Debug, Default)]
pub struct StatusSet(pub Vec<RangeInclusive<u16>>);

impl StatusSet {
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub fn is_success(status: u16) -> bool {
    (200..300).contains(&status)
}
