//! `concurrency`: the requests in flight, each on a lease. A budget's window is that lease.
//!
//! The Lua in `store/redis` does the same sums.

use super::Budget;
use crate::Millis;

/// Nobody knows when a request will end, so this is what a refusal says.
const WAIT_HINT: Millis = 1000;
/// Part of the stored format in shared data: the time of the last write, and then a holder, an
/// expiry and the units for each slot. All are little-endian `u64`s, as every request reads them all.
type Number = [u8; 8];

#[derive(Default)]
pub(super) struct Slots {
    at: Millis,
    held: Vec<Slot>,
}

#[derive(Clone, Copy)]
struct Slot {
    holder: u64,
    expires: Millis,
    units: u64,
}

impl Slots {
    /// Frees the slots whose lease has run out. Returns whether the clock had stepped back.
    pub(super) fn advance(&mut self, now: Millis) -> bool {
        let ahead = std::mem::replace(&mut self.at, now).saturating_sub(now);
        self.held.retain_mut(|slot| {
            slot.expires = slot.expires.saturating_sub(ahead);
            slot.expires > now
        });
        ahead > 0
    }

    pub(super) fn spent(&self) -> u64 {
        self.held.iter().fold(0, |sum, slot| sum.saturating_add(slot.units))
    }

    /// A holder that has its slot fits, so that a command may be sent twice.
    pub(super) fn wait(&self, budget: &Budget, holder: u64) -> Millis {
        let fits = self.spent().saturating_add(budget.cost) <= budget.capacity
            || self.held.iter().any(|slot| slot.holder == holder);
        if fits { 0 } else { WAIT_HINT }
    }

    /// Takes or renews a slot for each holder, in ascending order. One that has lapsed counts again,
    /// as its request is still running.
    pub(super) fn hold(&mut self, budget: &Budget, holders: &[u64]) {
        self.held.retain(|slot| holders.binary_search(&slot.holder).is_err());
        let (expires, units) = (self.at + budget.window, budget.cost);
        self.held.extend(holders.iter().map(|&holder| Slot { holder, expires, units }));
    }

    pub(super) fn release(&mut self, holder: u64) {
        self.held.retain(|slot| slot.holder != holder);
    }

    pub(super) fn next_free(&self) -> Millis {
        if self.held.is_empty() { 0 } else { WAIT_HINT }
    }

    pub(super) fn empty_at(&self) -> Millis {
        self.held.iter().map(|slot| slot.expires).max().unwrap_or(0)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut numbers: Vec<Number> = Vec::with_capacity(1 + 3 * self.held.len());
        numbers.push(self.at.to_le_bytes());
        for slot in &self.held {
            numbers.push(slot.holder.to_le_bytes());
            numbers.push(slot.expires.to_le_bytes());
            numbers.push(slot.units.to_le_bytes());
        }
        numbers.into_flattened()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let ([at, numbers @ ..], []) = bytes.as_chunks() else { return None };
        let (slots, []) = numbers.as_chunks() else { return None };
        let mut held = Vec::with_capacity(slots.len() + 1);
        held.extend(slots.iter().map(|[holder, expires, units]: &[Number; 3]| Slot {
            holder: u64::from_le_bytes(*holder),
            expires: u64::from_le_bytes(*expires),
            units: u64::from_le_bytes(*units),
        }));
        Some(Self { at: u64::from_le_bytes(*at), held })
    }
}
