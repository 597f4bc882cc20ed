//! The fixed window: a count that ends all at once. Its times are Unix times.
//!
//! The Lua in `store/redis` does the same sums.

use serde::{Deserialize, Serialize};

use super::{Budget, calendar};
use crate::Millis;

/// Far above any quota, and exact in the doubles of Redis's Lua.
const MAX_SPENT: u64 = 1 << 50;
/// A count is kept this long after its end, or for a window if that is less. A clock that steps back
/// by less then finds it again, and does not give the period's quota twice.
const KEEP_AFTER_END: Millis = 3_600_000;

/// Part of the stored format in shared data: postcard writes these fields in order, as varints.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Period {
    /// When it was first charged. An earlier charge belongs to another period.
    since: Millis,
    /// Neither a new anchor nor a clock that steps back moves it.
    pub end: Millis,
    pub spent: u64,
    /// The window that `end` was found with. A new config may have another.
    window: Millis,
}

impl Period {
    /// Begins a new period if this one is over. Returns whether a new window has changed it.
    pub(super) fn advance(&mut self, budget: &Budget, anchor: Millis, now: Millis) -> bool {
        let (window, end) = (budget.window, || calendar::period_end(budget.window, anchor, now));
        if self.end <= now {
            *self = Self { since: now, end: end(), spent: 0, window };
        } else if self.window != window {
            *self = Self { end: self.end.min(end()), window, ..*self };
            return true;
        }
        false
    }

    /// Until the request fits; zero if it does.
    pub(super) fn wait(&self, budget: &Budget, now: Millis) -> Millis {
        if self.spent.saturating_add(budget.cost) > budget.capacity { self.end - now } else { 0 }
    }

    pub(super) fn spend(&mut self, units: u64) {
        self.spent = self.spent.saturating_add(units).min(MAX_SPENT);
    }

    pub(super) fn refund(&mut self, units: u64, charged: Millis) {
        if charged >= self.since {
            self.spent = self.spent.saturating_sub(units);
        }
    }

    pub(super) fn expires(&self) -> Millis {
        if self.spent == 0 { 0 } else { self.end.saturating_add(self.window.min(KEEP_AFTER_END)) }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        crate::pack_onto(Vec::with_capacity(24), self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
