//! What a request asks of a counter.

use crate::Millis;
use crate::policy::Failure;
use crate::rate_limit::{Budget, Limit, LimitStatus};
use crate::request::Identity;

/// One request's business with one counter.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub limit: &'a Limit,
    pub identity: &'a Identity,
    pub budget: Budget,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Spends if every `Spend` of the request fits.
    Spend,
    /// Likewise, but never stands in the way of the others.
    Shadow,
    /// Only reads the counter.
    Peek,
    /// Gives back the charge made at this time.
    Refund(Millis),
    /// Clears the counter.
    Reset,
}

impl Action {
    pub(super) fn spends(self) -> bool {
        matches!(self, Self::Spend | Self::Shadow)
    }
}

/// The result of one [`Charge`].
pub type Counted = Result<LimitStatus, Failure>;
