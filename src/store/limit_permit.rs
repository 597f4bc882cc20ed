//! Charges a request to its limits, with failover to shared data, and settles that charge.

use super::Place;
use super::all_or_none::{after_undo, is_admitted, refund_for};
use super::counter_command::Action;
use super::limit_checks::{LimitCheck, LimitChecks};
use super::session::Session;
use crate::policy::{Failure, OnFailure, StatusSet};
use crate::rate_limit::{Algorithm, LimitStatus, Terms};

/// Redis's Lua has only doubles, so a slot's holder has no more bits than these.
const HOLDER_BITS: u64 = (1 << 52) - 1;

/// The units that a request holds on its limits. It holds none if a limit refused it.
#[must_use = "every path must settle it"]
pub(crate) struct LimitPermit<'a> {
    limits: LimitChecks<'a>,
    resets: Vec<Reset<'a>>,
}

/// A counter that the route's `resets` clears, after one of these statuses.
pub(crate) struct Reset<'a> {
    pub counter: LimitCheck<'a>,
    pub on: &'a StatusSet,
}

/// Why a [`LimitPermit`] ends.
#[derive(Clone, Copy)]
pub(crate) enum Settlement {
    /// The charge stands. The request was a retry, or its client left, or no status was seen.
    Keep,
    /// The filter admitted the request and then could not send it, so all units go back.
    Refund,
    /// `refund_on` goes by any status. `resets` needs one that is the upstream's own.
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

    fn clears(self, reset: &Reset) -> bool {
        matches!(self, Self::Response { status, is_from_upstream: true } if reset.on.contains(status))
    }
}

/// The backends in the order in which they are asked.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The limits that are kept out of Redis. What they refuse then needs no undoing there.
    OwnProxy,
    Primary,
    /// Shared data, for what Redis has failed to count.
    Fallback,
}

impl<'a> LimitPermit<'a> {
    /// A permit that holds nothing until [`LimitPermit::charge`].
    pub(crate) fn new(
        session: &Session,
        checks: Vec<LimitCheck<'a>>,
        resets: Vec<Reset<'a>>,
    ) -> Self {
        session.on_permit_issued();
        Self { limits: LimitChecks { checks, counted_at: 0 }, resets }
    }

    pub(crate) fn limits(&self) -> &LimitChecks<'a> {
        &self.limits
    }

    pub(crate) fn limits_mut(&mut self) -> &mut LimitChecks<'a> {
        &mut self.limits
    }

    /// Whether a status counts only if it is the upstream's own.
    pub(crate) fn needs_origin(&self) -> bool {
        !self.resets.is_empty() || self.limits.may_pause()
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
            // A new one for each try, so that the late undoing of one cannot free the next one's slot.
            if check.budget.algorithm == Algorithm::Concurrency && !check.terms.is_block() {
                check.terms = Terms::Holder(store.new_owner() & HOLDER_BITS);
            }
        }
        let all = [Stage::OwnProxy, Stage::Primary, Stage::Fallback];
        for stage in all.into_iter().filter(|it| store.is_remote() || *it == Stage::Primary) {
            self.count_at(stage, session).await;
        }
        // The store has just read the clock.
        self.limits.counted_at = store.executor.coarse_now();

        if !self.limits.is_refused() && !self.limits.checks.iter().any(LimitCheck::fails_closed) {
            return self.limits.open(session);
        }
        // Each backend is all-or-none by itself, but one may have spent before the other refused.
        for check in &mut self.limits.checks {
            if let (Some(refund), Some(spent)) = (check.refund.take(), check.status) {
                let refunded = store.carry_out(check.place, &[check.command(refund)]).await;
                check.status = Some(after_undo(spent, refunded[0]));
            }
        }
    }

    /// Asks one backend about the counters that have no status yet, and that may be kept there.
    async fn count_at(&mut self, stage: Stage, session: &Session<'_>) {
        let is_sharded = || session.store.primary.is_sharded();
        // One shard's failure must not lift a limit on another. Mere headers are not worth a second wait.
        let spends = || self.limits.checks.iter().any(|check| check.action.spends());
        if stage == Stage::Primary && session.is_down() && !(is_sharded() && spends()) {
            return;
        }
        let place = if stage == Stage::Primary { Place::Primary } else { Place::Local };
        let is_asked = |check: &LimitCheck| {
            let is_own = check.limit.is_local && session.store.is_remote();
            check.lacks_status()
                && match stage {
                    Stage::OwnProxy => is_own,
                    Stage::Primary => !is_own,
                    Stage::Fallback => !is_own && check.limit.on_store_failure == OnFailure::Local,
                }
        };
        let is_refused = self.limits.is_refused();
        let mut commands = Vec::new();
        for check in self.limits.checks.iter_mut().filter(|check| is_asked(check)) {
            check.place = place;
            let only_reads = is_refused || check.can_never_fit();
            commands.push(check.command(if only_reads { Action::Peek } else { check.action }));
        }
        if commands.is_empty() {
            return;
        }
        let counted = session.store.carry_out(place, &commands).await;
        if counted.iter().all(|counted| *counted == Err(Failure::Unreachable)) && !is_sharded() {
            session.mark_down();
        }
        let has_spent = !is_refused && is_admitted(&commands, &counted);
        let asked = self.limits.checks.iter_mut().filter(|check| is_asked(check));
        for (check, counted) in asked.zip(counted) {
            check.set_status(counted);
            if has_spent && !check.can_never_fit() {
                check.refund = refund_for(check.action, check.terms, &counted);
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
        let (status, budget) = (check.status?, check.budget_here());
        let is_cleared = |it: &Reset| settlement.clears(it) && it.counter.is_same_counter(check);
        Some(if self.resets.iter().any(is_cleared) {
            status.after_returning(budget.capacity, &budget)
        } else if settlement.refunds(check) {
            status.after_returning(budget.cost, &budget)
        } else if let (Some(used), Some(_)) = (check.used, check.open_since) {
            status.after_settling(used, &budget)
        } else {
            status
        })
    }

    /// Carries out the refunds, the resets and the settling that are due. Returns the counters as
    /// that leaves them, for the caller to [close](LimitChecks::close) when the request has ended.
    pub(crate) async fn settle(
        mut self,
        settlement: Settlement,
        session: &Session<'_>,
    ) -> LimitChecks<'a> {
        for index in 0..self.limits.checks.len() {
            let status = self.status_after(settlement, &self.limits.checks[index]);
            let check = &mut self.limits.checks[index];
            check.status = status;
            if !settlement.refunds(check) {
                continue;
            }
            if check.open_since.is_some() {
                // Unlike a refund, this returns a bucket's units in full.
                check.used = Some(0);
            } else if let Some(refund) = check.refund.take() {
                session.try_once(check.place, &[check.command(refund)]).await;
            }
        }
        if self.limits.checks.iter().any(|check| check.used.is_some()) {
            Box::pin(self.limits.close_those(|check| check.used.is_some(), session)).await;
        }
        for reset in self.resets.iter().filter(|reset| settlement.clears(reset)) {
            Box::pin(clear(&reset.counter, session)).await;
        }
        session.on_permit_settled();
        self.limits
    }
}

async fn clear(counter: &LimitCheck<'_>, session: &Session<'_>) {
    let (limit, is_remote) = (counter.limit, session.store.is_remote());
    let reset = [counter.command(Action::Reset)];
    if !(is_remote && limit.is_local) {
        session.try_once(Place::Primary, &reset).await;
    }
    // An outage may have left a count here too.
    if is_remote && (limit.is_local || limit.on_store_failure == OnFailure::Local) {
        session.try_once(Place::Local, &reset).await;
    }
}
