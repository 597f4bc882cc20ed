//! Begins bans and pauses.

use super::counter_command::Action;
use super::limit_checks::{LimitCheck, LimitChecks};
use super::session::Session;
use crate::Millis;
use crate::rate_limit::{LimitStatus, Terms};

impl LimitChecks<'_> {
    /// Whether some ban has a strike to count.
    pub(crate) fn has_strikes(&self) -> bool {
        self.checks.iter().any(|ban| self.is_strike_due(ban))
    }

    /// A strike is due where the ban's limit has refused the request, or would have.
    fn is_strike_due(&self, ban: &LimitCheck) -> bool {
        // A request that can never fit is a mistake, and has no Retry-After to tell of a ban.
        let is_short = |it: &LimitCheck| {
            it.action.spends() && !it.can_never_fit() && it.status.is_some_and(|it| !it.fits())
        };
        ban.is_ban()
            && ban.status.is_some_and(|status| status.fits())
            && self.checks.iter().any(|count| ban.covers(count) && is_short(count))
    }

    /// Counts each strike that is due.
    pub(crate) async fn strike(&mut self, session: &Session<'_>) {
        for index in 0..self.checks.len() {
            let ban = &self.checks[index];
            if !self.is_strike_due(ban) {
                continue;
            }
            let counted = session.try_once(ban.place, &[ban.command(Action::Strike)]).await;
            let Some(&Ok(status)) = counted.first() else { continue };
            if !status.fits() {
                // The refusal was a remembered one, or another request has been faster.
                self.checks[index].status = Some(status);
            } else if status.reset > 0 {
                session.store.metrics.banned(ban.limit);
                self.wait_out_ban(index, status.reset);
            }
        }
    }

    /// The refusal that begins a ban is still the count's, but its wait must be the ban's.
    fn wait_out_ban(&mut self, ban: usize, length: Millis) {
        for index in 0..self.checks.len() {
            if self.checks[ban].covers(&self.checks[index])
                && let Some(status) = self.checks[index].status.as_mut().filter(|it| !it.fits())
            {
                (status.remaining, status.wait) = (0, status.wait.max(length));
            }
        }
    }

    /// Whether the upstream's status could pause some budget.
    pub(crate) fn may_pause(&self) -> bool {
        self.checks.iter().any(|check| check.terms == Terms::Pause)
    }

    /// The upstream has answered `status`, and asked for no call during `span`. From here on the
    /// statuses show that, so that the response's own headers do.
    pub(crate) fn begin_pauses(&mut self, status: u16, span: Millis, now: Millis) {
        // The statuses are as of the charge.
        let elapsed = now.saturating_sub(self.counted_at);
        for check in &mut self.checks {
            let span = span.min(check.limit.max_pause);
            if check.terms == Terms::Pause && check.limit.pause_on.contains(status) {
                check.action = Action::Pause(span);
                check.status = Some(LimitStatus { wait: elapsed + span, ..LimitStatus::default() });
            }
        }
    }

    /// Tells the store of the pauses that have begun.
    pub(crate) async fn store_pauses(&self, session: &Session<'_>) {
        for check in self.checks.iter().filter(|check| matches!(check.action, Action::Pause(_))) {
            session.try_once(check.place, &[check.command(check.action)]).await;
            session.store.metrics.paused(check.limit);
        }
    }
}
