//! Says why a request's limits refuse it.

use super::flow::{Flow, store_unavailable};
use super::stream::Stream;
use crate::reply::{ByLimit, Problem, Reason, seconds};
use crate::store::{LimitCheck, LimitChecks};

impl<S: Stream> Flow<'_, S> {
    /// `None` if the request may go on.
    pub(super) fn refusal(&self, limits: &LimitChecks) -> Option<Problem> {
        let Some((longest, wait)) = limits.longest_refusal() else {
            return limits.checks.iter().any(LimitCheck::fails_closed).then(store_unavailable);
        };
        let refusing = || limits.checks.iter().filter(|check| check.refusal().is_some());
        let try_again = |reason: Reason, wait| {
            let why = ["Try again in ", itoa::Buffer::new().format(seconds(wait)), " s."].concat();
            reason.because(why).retry_after(wait)
        };
        let (check, mut problem) = if let Some(ban) = refusing().find(|check| check.is_ban()) {
            let waits = refusing().filter(|it| !it.can_never_fit()).filter_map(LimitCheck::refusal);
            (ban, try_again(Reason::Banned, waits.max().unwrap_or(wait)))
        } else if let Some(check) = refusing().find(|check| check.can_never_fit()) {
            let (reserved, most) = (check.budget.cost, check.budget.capacity);
            let why =
                format!("The request needs {reserved} units, and the limit allows {most} at once.");
            (check, Reason::RateLimited.because(why))
        } else {
            (longest, try_again(Reason::RateLimited, wait))
        };
        for check in refusing() {
            // A request can draw on several counters of one limit.
            if !problem.violated.contains(&check.limit.name) {
                problem.violated.push(check.limit.name.clone());
            }
        }
        problem.by_limit = self.by_limit(limits, check, &problem);
        Some(problem)
    }

    fn by_limit(
        &self,
        limits: &LimitChecks,
        check: &LimitCheck,
        problem: &Problem,
    ) -> Option<Box<ByLimit>> {
        // A ban has its own entry in `errors`.
        let error = if check.is_ban() { None } else { check.limit.error.clone() };
        if error.is_none() && !self.route.errors.of(problem.reason).has_templates() {
            return None;
        }
        // The figures of a ban or a pause are those of the count that it covers.
        let count = limits.checks.iter().find(|count| check.covers(count)).unwrap_or(check);
        let status = limits.as_shown(count, count.status.unwrap_or_default());
        let mut figures = self.figures(count.limit, count.budget_here(), status);
        figures.retry_after = problem.retry_after;
        Some(Box::new(ByLimit { figures, error }))
    }
}
