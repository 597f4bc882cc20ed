//! Remembers recent refusals, so that a client over its limit costs no round trip.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use siphasher::sip128::SipHasher13;

use super::scripts::Call;
use crate::Millis;
use crate::store::charge::{Action, Charge, Counted};

/// Short, so that deleting a counter by hand takes effect soon.
const MAX_AGE: Millis = 5000;
const MAX_REFUSALS: usize = 4096;

/// By the whole call: a request with other limits or other quotas asks again.
#[derive(Default)]
pub(super) struct Refusals(RefCell<BTreeMap<Vec<u8>, Refusal>>);

struct Refusal {
    counted: Vec<Counted>,
    /// The request's counters that still had units.
    open: Vec<u64>,
    /// Redis looked at some time between the call and its reply. The wait counts down from the
    /// reply, so it is never too short, and ends as if from the call, so it never refuses too long.
    holds: Range<Millis>,
}

impl Refusals {
    pub(super) fn remember(
        &self,
        call: Call,
        charges: &[Charge],
        counted: &[Counted],
        took: Range<Millis>,
    ) {
        let spends = || {
            let spends =
                charges.iter().zip(counted).filter(|(charge, _)| charge.action == Action::Spend);
            spends.filter_map(|(charge, counted)| Some((charge, counted.ok()?)))
        };
        let refusing = || spends().filter(|(_, status)| !status.fits());
        let mut refusals = self.0.borrow_mut();
        let Some(wait) = refusing().map(|(_, status)| status.wait).max() else {
            // A counter that is used up may make a remembered wait too short.
            for (charge, _) in spends().filter(|(charge, it)| it.remaining < charge.budget.cost) {
                let used_up = counter(charge);
                refusals.values_mut().for_each(|refusal| refusal.end_if_open(used_up));
            }
            return;
        };
        // Another proxy may give units back at any moment.
        let is_certain = refusing().all(|(charge, _)| !charge.limit.gives_back())
            && counted.iter().all(Result::is_ok);
        if is_certain && refusals.len() < MAX_REFUSALS {
            let open = spends().filter(|(_, status)| status.fits());
            let refusal = Refusal {
                counted: counted.to_vec(),
                open: open.map(|(charge, _)| counter(charge)).collect(),
                holds: took.end..took.start + wait.min(MAX_AGE),
            };
            refusals.insert(call.arguments, refusal);
        }
    }

    pub(super) fn recall(&self, call: &Call, now: Millis) -> Option<Vec<Counted>> {
        let refusals = self.0.borrow();
        let refusal = refusals.get(&call.arguments).filter(|it| it.holds.contains(&now))?;
        let elapsed = now - refusal.holds.start;
        Some(refusal.counted.iter().map(|counted| counted.map(|it| it.after(elapsed))).collect())
    }

    pub(super) fn forget_old(&self, now: Millis) {
        self.0.borrow_mut().retain(|_, refusal| now < refusal.holds.end);
    }
}

impl Refusal {
    fn end_if_open(&mut self, counter: u64) {
        if self.open.contains(&counter) {
            self.holds = 0..0;
        }
    }
}

/// Needs no secret: a collision costs one round trip.
fn counter(charge: &Charge) -> u64 {
    SipHasher13::new_with_keys(charge.limit.index as u64, 0).hash(charge.identity.as_bytes()).h1
}
