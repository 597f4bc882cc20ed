//! Renews the leases that this worker holds: a claim's until the store has taken its ending, and a
//! slot's until it is freed.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use siphasher::sip128::SipHasher13;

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

impl Leases {
    fn has(&self, token: u64) -> bool {
        self.0.borrow().get(&token).is_some()
    }
}

struct Lease {
    held: Held,
    place: Place,
    length: Millis,
    /// Set by the first tick, as most leases end before one.
    renew_at: Option<Millis>,
}

enum Held {
    Claim(Operation),
    Slot(Slot),
}

#[derive(Clone, PartialEq)]
struct Slot {
    limit: usize,
    identity: Identity,
    budget: Budget,
}

impl Slot {
    /// The same for slots that one command can renew.
    fn group(&self) -> u64 {
        let mut hasher = SipHasher13::new();
        (self.limit, self.identity.as_bytes(), self.budget.cost).hash(&mut hasher);
        hasher.finish()
    }
}

impl Lease {
    /// Four times in its length, so that it survives a few lost renewals.
    fn take_turn(&mut self, now: Millis) -> bool {
        let next = now + self.length / 4;
        let renew_at = *self.renew_at.get_or_insert(next);
        let has_clock_stepped_back = renew_at > next;
        let is_due = renew_at <= now || has_clock_stepped_back;
        if is_due {
            self.renew_at = Some(next);
        }
        is_due
    }
}

impl Store {
    pub(crate) fn has_leases(&self) -> bool {
        !self.leases.0.borrow().is_empty()
    }

    pub(crate) fn renew_leases(self: &Rc<Self>, now: Millis) {
        let mut slots = Vec::new();
        self.leases.0.borrow_mut().for_each_mut(|&token, lease| {
            if !lease.take_turn(now) {
                return;
            }
            match &lease.held {
                Held::Claim(operation) => {
                    let renewal = self.clone().renew_claim(*operation, lease.place, lease.length);
                    self.executor.spawn(renewal);
                }
                Held::Slot(slot) => slots.push((slot.clone(), lease.place, token)),
            }
        });
        // A command reads all of its counter's slots, so one for each slot would take quadratic time.
        slots.sort_by_cached_key(|(slot, ..)| slot.group());
        for group in slots.chunk_by(|a, b| (&a.0, a.1) == (&b.0, b.1)) {
            let (slot, place, _) = &group[0];
            let holders = group.iter().map(|(.., holder)| *holder).collect();
            self.executor.spawn(self.clone().renew_slots(slot.clone(), *place, holders));
        }
    }

    async fn renew_claim(self: Rc<Self>, operation: Operation, place: Place, lease: Millis) {
        if self.leases.has(operation.owner) {
            _ = self.apply_in_background(place, &operation, &Command::Renew { lease }).await;
        }
    }

    async fn renew_slots(self: Rc<Self>, slot: Slot, place: Place, mut holders: Vec<u64>) {
        // One may have ended since the tick, and a renewal would take its freed slot again.
        holders.retain(|holder| self.leases.has(*holder));
        let Some(first) = holders.first() else { return };
        let renew = CounterCommand {
            limit: &self.limits[slot.limit],
            identity: &slot.identity,
            budget: slot.budget,
            terms: Terms::Holder(*first),
            action: Action::Renew,
            holders: &holders,
        };
        self.carry_out(place, &[renew]).await;
    }

    pub(super) fn begin_lease(&self, operation: Operation, place: Place, length: Millis) {
        self.add_lease(operation.owner, Held::Claim(operation), place, length);
    }

    pub(super) fn begin_slot_lease(&self, holder: u64, check: &LimitCheck) {
        let (limit, budget) = (check.limit.index, check.budget_here());
        let slot = Slot { limit, identity: check.identity.clone(), budget };
        self.add_lease(holder, Held::Slot(slot), check.place, budget.window);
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
