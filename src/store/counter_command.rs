//! What a request asks of a counter.

use crate::Millis;
use crate::policy::Failure;
use crate::rate_limit::{Budget, Limit, LimitStatus, Terms};
use crate::request::Identity;

/// One request's business with one counter.
#[derive(Clone, Copy)]
pub struct CounterCommand<'a> {
    pub limit: &'a Limit,
    pub identity: &'a Identity,
    pub budget: Budget,
    pub terms: Terms,
    pub action: Action,
    /// For [`Action::Renew`]: the holders of the slots, in ascending order.
    pub holders: &'a [u64],
}

impl CounterCommand<'_> {
    pub(super) fn spends(&self) -> bool {
        self.action.spends_on(self.terms)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Spends if every `Spend` of the request fits.
    Spend,
    /// Likewise, but never stands in the way of the others.
    Shadow,
    /// Only reads the counter.
    Peek,
    /// Gives back the charge made at this time, or frees a slot.
    Refund(Millis),
    /// Clears the counter.
    Reset,
    /// Turns the reservation made at this time into a charge of `used`.
    Settle { at: Millis, used: u64 },
    /// Gives slots a new lease.
    Renew,
    /// Counts a refusal towards a ban. The status has a `wait` if the ban had begun before, and a
    /// `reset` if it has now.
    Strike,
    /// Pauses the budget for this long.
    Pause(Millis),
}

impl Action {
    pub(super) fn spends(self) -> bool {
        matches!(self, Self::Spend | Self::Shadow)
    }

    /// Whether it takes units if the request is admitted. A ban or a pause has none to take.
    pub(super) fn spends_on(self, terms: Terms) -> bool {
        self.spends() && !terms.is_block()
    }
}

/// The result of one [`CounterCommand`].
pub type Counted = Result<LimitStatus, Failure>;
