//! The counters that one request draws on, and what the store said of each.

use super::Place;
use super::charge::{Action, Charge};
use crate::Millis;
use crate::policy::OnFailure;
use crate::rate_limit::{Budget, Limit, LimitStatus};
use crate::request::Identity;

/// One counter of one limit. A limit has several if the request is a batch, or can be read in
/// several ways.
pub(crate) struct LimitCheck<'a> {
    pub limit: &'a Limit,
    pub identity: Identity,
    pub budget: Budget,
    pub action: Action,
    /// `None` before the store is asked, and where it failed.
    pub status: Option<LimitStatus>,
    pub(super) place: Place,
    /// What would give its units back, while it holds some that may be given back.
    pub(super) refund: Option<Action>,
}

impl<'a> LimitCheck<'a> {
    pub(crate) fn new(
        limit: &'a Limit,
        identity: Identity,
        budget: Budget,
        action: Action,
    ) -> Self {
        let status = budget.blocked();
        Self { limit, identity, budget, action, status, place: Place::Primary, refund: None }
    }

    pub(crate) fn is_same_counter(&self, other: &Self) -> bool {
        self.limit.index == other.limit.index && self.identity == other.identity
    }

    /// How long until the request fits, if this counter refuses it.
    pub(crate) fn refusal(&self) -> Option<Millis> {
        match self.status {
            Some(status) if self.action == Action::Spend && !status.fits() => Some(status.wait),
            _ => None,
        }
    }

    /// Whether the store failed, and the limit's policy is then to refuse.
    pub(crate) fn fails_closed(&self) -> bool {
        self.action == Action::Spend
            && self.status.is_none()
            && self.limit.on_store_failure == OnFailure::Deny
    }

    /// From here on, nothing refunds this charge.
    pub(crate) fn make_final(&mut self) {
        self.refund = None;
    }

    pub(super) fn charge(&self, action: Action) -> Charge<'_> {
        Charge { limit: self.limit, identity: &self.identity, budget: self.budget, action }
    }

    /// How long the limit would hold a request. No wait helps one that costs more than the capacity.
    fn max_delay(&self) -> Millis {
        if self.budget.blocked().is_some() { 0 } else { self.limit.max_delay }
    }
}

#[derive(Default)]
pub(crate) struct LimitChecks<'a> {
    pub checks: Vec<LimitCheck<'a>>,
    /// When the statuses were true.
    pub counted_at: Millis,
}

impl<'a> LimitChecks<'a> {
    pub(crate) fn is_refused(&self) -> bool {
        self.checks.iter().any(|check| check.refusal().is_some())
    }

    /// The refusing counter with the longest wait, and that wait.
    pub(crate) fn longest_refusal(&self) -> Option<(&LimitCheck<'a>, Millis)> {
        let refusals = self.checks.iter().filter_map(|check| Some((check, check.refusal()?)));
        refusals.max_by_key(|(_, wait)| *wait)
    }

    /// How long all the refusing limits would hold the request.
    pub(crate) fn max_delay(&self) -> Millis {
        let refusing = self.checks.iter().filter(|check| check.refusal().is_some());
        refusing.map(LimitCheck::max_delay).min().unwrap_or(0)
    }
}
