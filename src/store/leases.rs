//! Renews the lease of each claim that this worker holds, until the store has taken its ending.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Place, Store};
use crate::Millis;
use crate::idempotency::{Command, Operation};

/// By owner token.
#[derive(Default)]
pub(super) struct Leases(RefCell<BTreeMap<u64, Lease>>);

#[derive(Clone, Copy)]
struct Lease {
    operation: Operation,
    place: Place,
    length: Millis,
    /// Set by the first tick, as most leases end before one.
    renew_at: Option<Millis>,
}

impl Store {
    pub(crate) fn has_leases(&self) -> bool {
        !self.leases.0.borrow().is_empty()
    }

    /// Renews each lease four times in its length, so that it survives a few lost renewals.
    pub(crate) fn renew_leases(self: &Rc<Self>, now: Millis) {
        for lease in self.leases.0.borrow_mut().values_mut() {
            let next = now + lease.length / 4;
            let renew_at = *lease.renew_at.get_or_insert(next);
            let has_clock_stepped_back = renew_at > next;
            if renew_at <= now || has_clock_stepped_back {
                lease.renew_at = Some(next);
                let (store, Lease { operation, place, length, .. }) = (self.clone(), *lease);
                self.executor.spawn(async move {
                    let renew = Command::Renew { lease: length };
                    _ = store.apply_in_background(place, &operation, &renew).await;
                });
            }
        }
    }

    pub(super) fn begin_lease(&self, operation: Operation, place: Place, length: Millis) {
        // Slow ticks could miss the renewals of a short lease.
        self.executor.note_work();
        let lease = Lease { operation, place, length, renew_at: None };
        self.leases.0.borrow_mut().insert(operation.owner, lease);
    }

    pub(super) fn end_lease(&self, operation: &Operation) {
        self.leases.0.borrow_mut().remove(&operation.owner);
    }
}
