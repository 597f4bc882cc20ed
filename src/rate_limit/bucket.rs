//! The token bucket, kept as what is missing from it, so that a raised burst is there at once.
//!
//! The Lua in `store/redis` does the same sums.

use serde::{Deserialize, Serialize};

use super::Budget;
use crate::Millis;

/// Part of the stored format in shared data: postcard writes these fields in order, as varints.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Bucket {
    /// When it was last refilled.
    at: Millis,
    /// Missing tokens, times the window. Each millisecond repays `quota` of it, so nothing is rounded.
    debt: u64,
    /// The window that `debt` is scaled by. A new config may have another.
    window: Millis,
    /// The refill: that of the last charge, or the present request's if it is faster. Requests with
    /// several quotas may share a bucket, and a small one must not wipe out what a large one owes.
    quota: u64,
}

/// The most that the doubles of Redis's Lua can add to exactly.
pub(super) const MAX_DEBT: u64 = 1 << 52;

impl Bucket {
    /// Refills. Returns whether the clock had stepped back.
    pub(super) fn advance(&mut self, budget: &Budget, now: Millis) -> bool {
        let debt = if self.window == budget.window {
            self.debt
        } else {
            self.spent().saturating_mul(budget.window)
        };
        let quota = self.quota.max(budget.quota);
        let repaid = now.saturating_sub(self.at).saturating_mul(quota);
        let stepped_back = self.at > now;
        *self = Self {
            at: now,
            debt: debt.min(MAX_DEBT).saturating_sub(repaid),
            window: budget.window,
            quota,
        };
        stepped_back
    }

    /// Missing tokens, rounded up.
    pub(super) fn spent(&self) -> u64 {
        self.debt.div_ceil(self.window.max(1))
    }

    /// Until the request fits; zero if it does.
    pub(super) fn wait(&self, budget: &Budget) -> Millis {
        self.debt
            .saturating_sub((budget.capacity - budget.cost) * budget.window)
            .div_ceil(self.quota)
    }

    pub(super) fn spend(&mut self, budget: &Budget, units: u64) {
        self.debt = self.debt.saturating_add(units.saturating_mul(budget.window)).min(MAX_DEBT);
        self.quota = budget.quota;
    }

    /// What has refilled since the charge may have been this very charge, so it is not given twice.
    pub(super) fn refund(&mut self, budget: &Budget, age: Millis) {
        let left = (budget.cost * budget.window).saturating_sub(age.saturating_mul(self.quota));
        self.debt = self.debt.saturating_sub(left);
    }

    /// Returns units that were reserved and never used. They come back in full, however late.
    pub(super) fn give_back(&mut self, budget: &Budget, units: u64) {
        self.debt = self.debt.saturating_sub(units * budget.window);
    }

    pub(super) fn until_full(&self) -> Millis {
        self.debt.div_ceil(self.quota)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        crate::pack_onto(Vec::with_capacity(24), self)
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
