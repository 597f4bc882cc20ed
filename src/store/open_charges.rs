//! Charges that stay open while a request runs: its slots, and the reservations that it will settle.

use super::Place;
use super::counter_command::Action;
use super::limit_checks::{LimitCheck, LimitChecks};
use super::session::Session;
use crate::rate_limit::Terms;

impl LimitChecks<'_> {
    /// Call it once the request is admitted. Each charge that this opens must be closed.
    pub(super) fn open(&mut self, session: &Session) {
        for check in &mut self.checks {
            let Some(Action::Refund(at)) = check.refund else { continue };
            if let Terms::Holder(holder) = check.terms {
                session.store.begin_slot_lease(holder, check);
                session.store.metrics.in_flight(check.limit, check.budget.cost as i64);
            } else if !check.settles() {
                continue;
            }
            check.open_since = Some(at);
            session.on_permit_issued();
        }
    }

    pub(crate) fn has_open(&self) -> bool {
        self.checks.iter().any(|check| check.open_since.is_some())
    }

    /// Frees the slots and settles the reservations. One whose use is not known stands.
    pub(crate) async fn close(&mut self, session: &Session<'_>) {
        self.close_those(|_| true, session).await;
    }

    /// Closes the open charges that are due, with one call of each backend.
    pub(super) async fn close_those(
        &mut self,
        is_due: fn(&LimitCheck) -> bool,
        session: &Session<'_>,
    ) {
        for place in [Place::Local, Place::Primary] {
            let mut commands = Vec::new();
            for check in self.checks.iter_mut().filter(|it| it.place == place && is_due(it)) {
                if let Some(action) = check.close(session) {
                    commands.push(check.command(action));
                }
            }
            session.try_once(place, &commands).await;
        }
    }
}

impl LimitCheck<'_> {
    /// What the store must be told, if anything.
    fn close(&mut self, session: &Session) -> Option<Action> {
        let (at, store) = (self.open_since.take()?, session.store);
        self.refund = None;
        session.on_permit_settled();
        if let Terms::Holder(holder) = self.terms {
            // If the store is not reached, the lease runs out.
            store.end_lease(holder);
            store.metrics.in_flight(self.limit, -(self.budget.cost as i64));
            return Some(Action::Refund(at));
        }
        let used = self.used.unwrap_or(self.budget.cost);
        store.metrics.settled(self.limit, used);
        (used != self.budget_here().cost).then_some(Action::Settle { at, used })
    }
}
