//! The counters that one request draws on, and what the store said of each.

use super::Place;
use super::counter_command::{Action, Counted, CounterCommand};
use crate::Millis;
use crate::policy::OnFailure;
use crate::rate_limit::{Budget, Limit, LimitStatus, Terms};
use crate::request::Identity;

/// How soon a request that waits for a slot asks again.
const SLOT_POLL: Millis = 20;

/// One counter of one limit. A limit has several if the request is a batch, or can be read in
/// several ways. Its ban and its pause are counters too.
pub(crate) struct LimitCheck<'a> {
    pub limit: &'a Limit,
    pub identity: Identity,
    pub budget: Budget,
    pub terms: Terms,
    pub action: Action,
    /// Whether the cost is a reservation, and not a fixed one.
    pub is_metered: bool,
    /// What another reading of the request would cost. No settlement goes below it.
    pub fixed_cost: u64,
    /// `None` before the store is asked, and where it failed.
    pub status: Option<LimitStatus>,
    /// What a reservation has come to, once that is known.
    pub used: Option<u64>,
    pub(super) place: Place,
    /// What would give its units back, while it holds some that may be given back.
    pub(super) refund: Option<Action>,
    /// When it was charged, while it holds a slot or a reservation that is yet to be settled.
    pub(super) open_since: Option<Millis>,
}

impl<'a> LimitCheck<'a> {
    pub(crate) fn new(
        limit: &'a Limit,
        identity: Identity,
        budget: Budget,
        terms: Terms,
        action: Action,
    ) -> Self {
        Self {
            limit,
            identity,
            budget,
            terms,
            action,
            is_metered: false,
            fixed_cost: 0,
            status: budget.blocked(),
            used: None,
            place: Place::Primary,
            refund: None,
            open_since: None,
        }
    }

    pub(crate) fn is_same_counter(&self, other: &Self) -> bool {
        let block = |check: &Self| check.terms.is_block().then_some(check.terms);
        self.limit.index == other.limit.index
            && block(self) == block(other)
            && self.identity == other.identity
    }

    pub(crate) fn is_ban(&self) -> bool {
        matches!(self.terms, Terms::Ban(_))
    }

    /// Whether this is a ban or a pause that stands in the way of the count `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let has_own_by = self.is_ban() && self.limit.ban.as_ref().is_some_and(|it| it.by.is_some());
        self.terms.is_block()
            && !other.terms.is_block()
            && self.limit.index == other.limit.index
            && (has_own_by || self.identity == other.identity)
    }

    /// How long until the request fits, if this counter refuses it.
    pub(crate) fn refusal(&self) -> Option<Millis> {
        match self.status {
            Some(status) if self.action == Action::Spend && !status.fits() => Some(status.wait),
            _ => None,
        }
    }

    /// Whether the request reserves more than the budget ever holds.
    pub(crate) fn can_never_fit(&self) -> bool {
        self.is_metered && self.budget.blocked().is_some()
    }

    /// Whether the store is yet to say how the counter stands. For a request that can never fit
    /// that only feeds the headers, which must not claim that the budget is spent.
    pub(super) fn lacks_status(&self) -> bool {
        let is_unasked = self.can_never_fit() && self.status == self.budget.blocked();
        self.status.is_none() || (is_unasked && self.budget.capacity > 0)
    }

    pub(super) fn set_status(&mut self, counted: Counted) {
        self.status = match (self.budget.blocked(), counted) {
            (Some(blocked), Ok(status)) => Some(LimitStatus { wait: blocked.wait, ..status }),
            (blocked, counted) => blocked.or(counted.ok()),
        };
    }

    /// Whether the store failed, and the limit's policy is then to refuse.
    pub(crate) fn fails_closed(&self) -> bool {
        self.action == Action::Spend
            && self.status.is_none()
            && self.limit.on_store_failure == OnFailure::Deny
    }

    /// Whether it holds a reservation whose use is not known yet.
    pub(crate) fn awaits_use(&self) -> bool {
        self.open_since.is_some() && self.used.is_none() && self.settles()
    }

    /// From here on, nothing refunds this charge.
    pub(crate) fn make_final(&mut self) {
        self.refund = None;
    }

    /// The budget in the backend that counts it. In Redis's place, a proxy has only its share.
    pub(crate) fn budget_here(&self) -> Budget {
        // A counter cannot be asked about more than it holds.
        let cost = if self.can_never_fit() { 0 } else { self.budget.cost };
        let budget @ Budget { quota, capacity, .. } = Budget { cost, ..self.budget };
        if self.place == Place::Primary || self.terms.is_block() {
            return budget;
        }
        // 100 times 0.29 is a little less than 29.
        let share = |units: u64| (units as f64 * self.limit.local_share + 1e-6) as u64;
        let capacity = share(capacity).max(1);
        let quota = if self.budget.algorithm.has_burst() { share(quota).max(1) } else { capacity };
        // A request that is larger than the share takes all of it.
        Budget { quota, capacity, cost: cost.min(capacity), ..budget }
    }

    pub(crate) fn settles(&self) -> bool {
        self.is_metered && !self.limit.usage().is_empty()
    }

    pub(super) fn command(&self, action: Action) -> CounterCommand<'_> {
        let (limit, identity, terms) = (self.limit, &self.identity, self.terms);
        CounterCommand { limit, identity, budget: self.budget_here(), terms, action, holders: &[] }
    }

    /// How long the limit would hold a request. No wait helps one that costs more than the capacity.
    fn max_delay(&self) -> Millis {
        if self.budget.blocked().is_some() || self.is_ban() { 0 } else { self.limit.max_delay }
    }
}

#[derive(Default)]
pub(crate) struct LimitChecks<'a> {
    pub checks: Vec<LimitCheck<'a>>,
    /// When the statuses were true.
    pub counted_at: Millis,
}

impl<'a> LimitChecks<'a> {
    /// Whether every counter has been reached, and has room.
    pub(crate) fn all_fit(&self) -> bool {
        self.checks.iter().all(|check| check.status.is_some_and(|status| status.fits()))
    }

    pub(crate) fn is_refused(&self) -> bool {
        self.checks.iter().any(|check| check.refusal().is_some())
    }

    /// The refusing counter with the longest wait, and that wait.
    pub(crate) fn longest_refusal(&self) -> Option<(&LimitCheck<'a>, Millis)> {
        let refusals = self.checks.iter().filter_map(|check| Some((check, check.refusal()?)));
        refusals.max_by_key(|(_, wait)| *wait)
    }

    /// The same for a request that is held. A slot's wait is only a hint, so it asks again sooner.
    pub(crate) fn next_try(&self) -> Option<(&LimitCheck<'a>, Millis)> {
        let refusals =
            self.checks.iter().filter_map(|check| match (check.refusal()?, check.terms) {
                (_, Terms::Holder(_)) => Some((check, SLOT_POLL)),
                (wait, _) => Some((check, wait)),
            });
        refusals.max_by_key(|(_, wait)| *wait)
    }

    /// How long all the refusing limits would hold the request.
    pub(crate) fn max_delay(&self) -> Millis {
        let refusing = self.checks.iter().filter(|check| check.refusal().is_some());
        refusing.map(LimitCheck::max_delay).min().unwrap_or(0)
    }

    /// A count's status as its client must see it. Under a ban or a pause, nothing is left. A
    /// request that can never fit has no wait.
    pub(crate) fn as_shown(&self, count: &LimitCheck, mut status: LimitStatus) -> LimitStatus {
        if count.can_never_fit() {
            status.wait = 0;
        }
        for block in self.checks.iter().filter(|block| block.covers(count)) {
            if let Some(LimitStatus { wait: wait @ 1.., .. }) = block.status {
                (status.remaining, status.wait) = (0, status.wait.max(wait));
            }
        }
        status
    }
}
