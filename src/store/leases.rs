//! Renews the leases that this worker holds: a claim's until the store has taken its ending, and a
//! slot's until it is freed.

use std::cell::RefCell;
use std::rc::Rc;

use super::counter_command::{Action, CounterCommand};
use super::limit_checks::LimitCheck;
use super::{Place, Store};
use crate::Millis;
use crate::idempotency::{Command, Operation};
use crate::rate_limit::{Budget, Terms};
use crate::request::Identity;
use crate::slab_map::SlabMap;

/// By the token of the owner or the holder.
#[derive(Default)]
pub(super) struct Leases(RefCell<SlabMap<u64, Lease>>);

#[derive(Clone)]
struct Lease {
    held: Held,
    place: Place,
    length: Millis,
    /// Set by the first tick, as most leases end before one.
    renew_at: Option<Millis>,
}

#[derive(Clone)]
enum Held {
    Claim(Operation),
    Slot { limit: usize, identity: Identity, budget: Budget },
}

impl Store {
    pub(crate) fn has_leases(&self) -> bool {
        !self.leases.0.borrow().is_empty()
    }

    /// Renews each lease four times in its length, so that it survives a few lost renewals.
    pub(crate) fn renew_leases(self: &Rc<Self>, now: Millis) {
        self.leases.0.borrow_mut().for_each_mut(|token, lease| {
            let next = now + lease.length / 4;
            let renew_at = *lease.renew_at.get_or_insert(next);
            let has_clock_stepped_back = renew_at > next;
            if renew_at <= now || has_clock_stepped_back {
                lease.renew_at = Some(next);
                self.executor.spawn(self.clone().renew(*token));
            }
        });
    }

    async fn renew(self: Rc<Self>, token: u64) {
        // It may have ended since the tick, and a renewal would take a freed slot again.
        let Some(Lease { held, place, length, .. }) = self.leases.0.borrow().get(&token).cloned()
        else {
            return;
        };
        match &held {
            Held::Claim(operation) => {
                let renew = Command::Renew { lease: length };
                _ = self.apply_in_background(place, operation, &renew).await;
            }
            Held::Slot { limit, identity, budget } => {
                let (limit, budget, terms) = (&self.limits[*limit], *budget, Terms::Holder(token));
                let renew =
                    CounterCommand { limit, identity, budget, terms, action: Action::Renew };
                self.carry_out(place, &[renew]).await;
            }
        }
    }

    pub(super) fn begin_lease(&self, operation: Operation, place: Place, length: Millis) {
        self.add_lease(operation.owner, Held::Claim(operation), place, length);
    }

    pub(super) fn begin_slot_lease(&self, holder: u64, check: &LimitCheck) {
        let (limit, budget) = (check.limit.index, check.budget_here());
        let slot = Held::Slot { limit, identity: check.identity.clone(), budget };
        self.add_lease(holder, slot, check.place, budget.window);
    }

    pub(super) fn end_lease(&self, token: u64) {
        self.leases.0.borrow_mut().remove(&token);
    }

    fn add_lease(&self, token: u64, held: Held, place: Place, length: Millis) {
        // Slow ticks could miss the renewals of a short lease.
        self.executor.note_work();
        self.leases.0.borrow_mut().insert(token, Lease { held, place, length, renew_at: None });
    }
}
