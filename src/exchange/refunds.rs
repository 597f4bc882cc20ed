//! Gives units back: for `refund_on`, for `resets`, and for the filter's own refusals.

use super::flow::Flow;
use super::tally::{Line, Tally};
use crate::policy::is_success;
use crate::store::{Action, OnFailure, Place};

impl Tally<'_> {
    pub fn has_refunds(&self) -> bool {
        self.lines.iter().any(|line| line.is_charged && !line.limit.refund_on.is_empty())
    }

    /// Turns each line into what an answer with `status` does to its counter.
    pub fn note_answer(&mut self, status: u16, is_upstreams: bool) {
        if !(is_upstreams && is_success(status)) {
            self.resets.clear();
        }
        for line in &mut self.lines {
            line.settle(line.limit.refund_on.contains(status));
            if self.resets.iter().any(|reset| reset.is_same(line)) {
                line.show_returned(line.budget.capacity);
            }
        }
    }
}

impl Line<'_> {
    fn settle(&mut self, is_refunded: bool) {
        match self.refund() {
            Some(refund) if is_refunded => {
                self.action = refund;
                self.show_returned(self.budget.cost);
            }
            _ => self.action = Action::Peek,
        }
    }

    /// What the headers say before the store has confirmed, so that the response need not wait for it.
    fn show_returned(&mut self, units: u64) {
        let Some(standing) = &mut self.standing else { return };
        standing.remaining = self.budget.capacity.min(standing.remaining + units);
        if standing.remaining == self.budget.capacity {
            standing.reset = 0;
        }
    }
}

impl Flow<'_> {
    /// Takes back the charge of a request that the filter admitted and then could not send.
    pub async fn refund_all(&mut self) {
        if self.tally.lines.iter().any(|line| line.is_charged) {
            self.tally.resets.clear();
            self.tally.lines.iter_mut().for_each(|line| line.settle(true));
            self.give_back().await;
        }
    }

    /// Carries out the refunds and resets that [`Tally::note_answer`] found.
    pub async fn give_back(&self) {
        let (Tally { lines, resets, .. }, store) = (&self.tally, &self.worker.store);
        for line in lines.iter().filter(|line| line.action != Action::Peek).chain(resets) {
            let charge = [line.charge(line.action)];
            if line.place == Place::Local || !self.is_store_down {
                Box::pin(store.count(line.place, &charge)).await;
            }
            if line.action == Action::Reset
                && line.limit.on_store_failure == OnFailure::Local
                && store.is_remote()
            {
                Box::pin(store.count(Place::Local, &charge)).await;
            }
        }
    }
}
