//! Charges a request to its limits, with failover to shared data, and settles that charge.

use super::Place;
use super::all_or_none::{after_undo, is_admitted, refund_for};
use super::charge::Action;
use super::limit_checks::{LimitCheck, LimitChecks};
use super::session::Session;
use crate::policy::{Failure, OnFailure, is_success};
use crate::rate_limit::LimitStatus;

/// The units that a request holds on its limits. It holds none if a limit refused it.
#[must_use = "every path must settle it"]
pub(crate) struct LimitPermit<'a> {
    limits: LimitChecks<'a>,
    /// The counters that the route's `resets` clears after a success.
    resets: Vec<LimitCheck<'a>>,
}

/// Why a [`LimitPermit`] ends.
#[derive(Clone, Copy)]
pub(crate) enum Settlement {
    /// The charge stands. The request was a retry, or its client left, or no status was seen.
    Keep,
    /// The filter admitted the request and then could not send it, so all units go back.
    Refund,
    /// `refund_on` goes by any status. `resets` needs a success that is the upstream's own.
    Response { status: u16, is_from_upstream: bool },
}

impl Settlement {
    fn refunds(self, check: &LimitCheck) -> bool {
        match self {
            Self::Keep => false,
            Self::Refund => check.refund.is_some(),
            Self::Response { status, .. } => {
                check.refund.is_some() && check.limit.refund_on.contains(status)
            }
        }
    }

    fn resets(self) -> bool {
        matches!(self, Self::Response { status, is_from_upstream: true } if is_success(status))
    }
}

impl<'a> LimitPermit<'a> {
    /// A permit that holds nothing until [`LimitPermit::charge`].
    pub(crate) fn new(
        session: &Session,
        checks: Vec<LimitCheck<'a>>,
        resets: Vec<LimitCheck<'a>>,
    ) -> Self {
        session.on_permit_issued();
        Self { limits: LimitChecks { checks, counted_at: 0 }, resets }
    }

    pub(crate) fn limits(&self) -> &LimitChecks<'a> {
        &self.limits
    }

    pub(crate) fn has_resets(&self) -> bool {
        !self.resets.is_empty()
    }

    /// Whether some status would give units back.
    pub(crate) fn has_refunds(&self) -> bool {
        let is_refundable = |it: &LimitCheck| it.refund.is_some() && !it.limit.refund_on.is_empty();
        self.limits.checks.iter().any(is_refundable)
    }

    /// Takes over the charges of an earlier permit of the same request.
    pub(crate) fn adopt(&mut self, mut earlier: LimitChecks<'a>) {
        if self.limits.checks.is_empty() {
            self.limits.counted_at = earlier.counted_at;
        }
        self.limits.checks.append(&mut earlier.checks);
    }

    /// One try at all of the limits. If any stands in the way, none stays charged, and the permit
    /// may try again.
    pub(crate) async fn charge(&mut self, session: &Session<'_>) {
        let store = session.store;
        for check in &mut self.limits.checks {
            (check.place, check.status) = (Place::Primary, check.budget.blocked());
        }
        // One shard's failure must not lift a limit on another. Mere headers are not worth a second wait.
        let spends = || self.limits.checks.iter().any(|check| check.action.spends());
        if !session.is_down() || (store.primary.is_sharded() && spends()) {
            self.count_at(Place::Primary, session).await;
        }
        if store.is_remote() {
            self.count_at(Place::Local, session).await;
        }
        // The store has just read the clock.
        self.limits.counted_at = store.executor.coarse_now();

        // Each backend is all-or-none by itself, but one may have spent before the other refused.
        if self.limits.is_refused() || self.limits.checks.iter().any(LimitCheck::fails_closed) {
            for check in &mut self.limits.checks {
                if let (Some(refund), Some(spent)) = (check.refund.take(), check.status) {
                    let refunded = store.count(check.place, &[check.charge(refund)]).await;
                    check.status = Some(after_undo(spent, refunded[0]));
                }
            }
        }
    }

    /// Asks one backend about the counters that have no status yet, and that may be kept there.
    async fn count_at(&mut self, place: Place, session: &Session<'_>) {
        let is_asked = |check: &LimitCheck| {
            check.status.is_none()
                && (place == Place::Primary || check.limit.on_store_failure == OnFailure::Local)
        };
        let is_refused = self.limits.is_refused();
        let asked = self.limits.checks.iter().filter(|check| is_asked(check));
        let charges: Vec<_> = asked
            .map(|check| check.charge(if is_refused { Action::Peek } else { check.action }))
            .collect();
        if charges.is_empty() {
            return;
        }
        let is_sharded = session.store.primary.is_sharded();
        let counted = session.store.count(place, &charges).await;
        if !is_sharded && counted.iter().all(|counted| *counted == Err(Failure::Unreachable)) {
            session.mark_down();
        }
        let has_spent = !is_refused && is_admitted(&charges, &counted);
        let asked = self.limits.checks.iter_mut().filter(|check| is_asked(check));
        for (check, counted) in asked.zip(counted) {
            (check.place, check.status) = (place, counted.ok());
            if has_spent {
                check.refund = refund_for(check.action, &counted);
            }
        }
    }

    /// What a counter will say once the permit is settled, so that a response's headers need not
    /// wait for the store.
    pub(crate) fn status_after(
        &self,
        settlement: Settlement,
        check: &LimitCheck,
    ) -> Option<LimitStatus> {
        let (status, budget) = (check.status?, check.budget);
        if settlement.resets() && self.resets.iter().any(|reset| reset.is_same_counter(check)) {
            Some(after_returning(status, budget.capacity, budget.capacity))
        } else if settlement.refunds(check) {
            Some(after_returning(status, budget.cost, budget.capacity))
        } else {
            Some(status)
        }
    }

    /// Carries out the refunds and resets that are due. Returns the counters as that leaves them.
    pub(crate) async fn settle(
        mut self,
        settlement: Settlement,
        session: &Session<'_>,
    ) -> LimitChecks<'a> {
        for index in 0..self.limits.checks.len() {
            let status = self.status_after(settlement, &self.limits.checks[index]);
            let check = &mut self.limits.checks[index];
            check.status = status;
            if settlement.refunds(check)
                && let Some(refund) = check.refund.take()
            {
                give_back(check, check.place, refund, session).await;
            }
        }
        if settlement.resets() {
            for reset in &self.resets {
                give_back(reset, Place::Primary, Action::Reset, session).await;
                // An outage may have left a count here too.
                if session.store.is_remote() && reset.limit.on_store_failure == OnFailure::Local {
                    give_back(reset, Place::Local, Action::Reset, session).await;
                }
            }
        }
        session.on_permit_settled();
        self.limits
    }
}

/// It is tried once: giving back twice would let a request too many through.
async fn give_back(check: &LimitCheck<'_>, place: Place, action: Action, session: &Session<'_>) {
    if place == Place::Local || !session.is_down() {
        session.store.count(place, &[check.charge(action)]).await;
    }
}

fn after_returning(mut status: LimitStatus, units: u64, capacity: u64) -> LimitStatus {
    status.remaining = capacity.min(status.remaining + units);
    if status.remaining == capacity {
        status.reset = 0;
    }
    status
}
