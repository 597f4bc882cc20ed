//! Charges a request to its limits, and refuses it if one stands in the way.

use super::flow::{Flow, Stop};
use super::stream::Stream;
use crate::decision::{LimitDecision, LimitOutcome};
use crate::rate_limit::{Limit, Terms};
use crate::store::{Action, LimitChecks, LimitPermit, Settlement};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// The request is to run, so every limit is charged.
    Run,
    /// It is answered from a known key or id, so only `count_retries` limits are charged.
    Retry,
    /// It is already refused or paid for, so the counters are only read for the headers.
    ReadOnly,
}

impl Mode {
    pub(super) fn action(self, limit: &Limit) -> Action {
        let is_charged = match self {
            Self::Run => true,
            Self::Retry => limit.count_retries,
            Self::ReadOnly => false,
        };
        match (is_charged, limit.shadow) {
            (true, false) => Action::Spend,
            (true, true) => Action::Shadow,
            (false, _) => Action::Peek,
        }
    }
}

impl<'a, S: Stream> Flow<'a, S> {
    /// Leaves its permit in the flow, refused or not. A request that no limit concerns has none.
    pub(super) async fn charge(&mut self, mode: Mode) -> Result<(), Stop> {
        if !self.may_have_limits() {
            return Ok(());
        }
        // A retry that has paid before its wait is counted again after it.
        if let Some(paid) = self.limits.take() {
            Box::pin(paid.settle(Settlement::Keep, &self.session)).await;
        }
        let resets = if mode == Mode::Run && !self.route.resets.is_empty() {
            Box::pin(self.find_resets()).await?
        } else {
            Vec::new()
        };
        let mut checks = self.find_checks(mode).await?;
        if let Some(earlier) = &mut self.earlier {
            earlier.skip_paid(&mut checks);
        }
        let is_unlimited = checks.is_empty();
        let mut permit = LimitPermit::new(&self.session, checks, resets);
        let verdict = if is_unlimited { Ok(()) } else { self.spend(&mut permit).await };
        self.limits = Some(permit);
        verdict
    }

    fn may_have_limits(&self) -> bool {
        !self.route.limits.is_empty()
            || !self.route.resets.is_empty()
            || !self.request.respellings.is_empty()
            || self.earlier.is_some()
    }

    async fn spend(&mut self, permit: &mut LimitPermit<'a>) -> Result<(), Stop> {
        permit.charge(&self.session).await;
        let limits = permit.limits();
        if limits.all_fit() {
            add_decisions(limits, false, &mut self.limit_decisions);
            return Ok(self.stream.check_open()?);
        }
        if limits.next_try().is_some_and(|(_, wait)| wait <= limits.max_delay()) {
            Box::pin(self.delay(permit)).await?;
        }
        if permit.limits().has_strikes() {
            Box::pin(permit.limits_mut().strike(&self.session)).await;
        }
        let refusal = self.refusal(permit.limits());
        add_decisions(permit.limits(), refusal.is_some(), &mut self.limit_decisions);
        match refusal {
            Some(problem) => Err(problem.into()),
            None => Ok(self.stream.check_open()?),
        }
    }
}

/// A limit with several counters has one outcome: that of its worst.
pub(super) fn add_decisions<'a>(
    limits: &LimitChecks<'a>,
    is_refused: bool,
    decisions: &mut Vec<LimitDecision<'a>>,
) {
    let earlier = decisions.len();
    for check in limits.checks.iter().filter(|check| check.action != Action::Peek) {
        let outcome = match check.status {
            None => LimitOutcome::StoreFailed,
            Some(status) if !status.fits() && check.limit.shadow => LimitOutcome::ShadowRefused,
            Some(status) if !status.fits() => match check.terms {
                Terms::Ban(_) => LimitOutcome::Banned,
                Terms::Pause => LimitOutcome::Paused,
                Terms::None | Terms::Anchor(_) | Terms::Holder(_) => LimitOutcome::Refused,
            },
            // A ban or a pause that is not in force says nothing.
            Some(_) if check.terms.is_block() => continue,
            // Another limit refused the request, so this one has not charged it.
            Some(_) if is_refused => continue,
            Some(_) => LimitOutcome::Allowed,
        };
        let remaining =
            check.status.map(|it| if check.terms.is_block() { 0 } else { it.remaining });
        let decision = LimitDecision { limit: check.limit, outcome, remaining };
        match decisions[earlier..].iter_mut().find(|it| it.limit.index == check.limit.index) {
            Some(other) if rank(&decision) < rank(other) => *other = decision,
            Some(_) => {}
            None => decisions.push(decision),
        }
    }
}

/// Lowest for the worst.
fn rank(decision: &LimitDecision) -> (u8, Option<u64>) {
    let outcome = match decision.outcome {
        LimitOutcome::Banned => 0,
        LimitOutcome::Paused => 1,
        LimitOutcome::Refused | LimitOutcome::ShadowRefused => 2,
        LimitOutcome::StoreFailed => 3,
        LimitOutcome::Allowed => 4,
    };
    (outcome, decision.remaining)
}
