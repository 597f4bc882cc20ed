//! Bans and pauses: a time until which a budget gives nothing.
//!
//! Each is a counter of its own, so that a limit's count keeps its stored format. The Lua in
//! `store/redis` does the same sums.

use std::rc::Rc;

use super::window::Log;
use super::{Algorithm, Budget};
use crate::Millis;
use crate::request::Attribute;

/// A limit's `ban`.
#[derive(Debug)]
pub struct Ban {
    pub after: u64,
    pub within: Millis,
    /// The config's `for`.
    pub length: Millis,
    /// `None` where it goes by the limit's own `by`.
    pub by: Option<Vec<Rc<Attribute>>>,
}

impl Ban {
    /// Strikes are counted in a sliding window.
    pub fn budget(&self) -> Budget {
        let (quota, window) = (self.after, self.within);
        Budget { algorithm: Algorithm::SlidingWindow, quota, capacity: quota, window, cost: 1 }
    }
}

#[derive(Default)]
pub(super) struct Block {
    /// When it was last brought up to date.
    at: Millis,
    /// What was then left of the block.
    pub left: Millis,
    /// The refusals that count towards a ban. A pause has none.
    pub strikes: Log,
}

impl Block {
    /// Returns whether the clock had stepped back.
    pub(super) fn advance(&mut self, budget: &Budget, now: Millis) -> bool {
        let at = std::mem::replace(&mut self.at, now);
        self.left = self.left.saturating_sub(now.saturating_sub(at));
        self.strikes.advance(budget, now) || at > now
    }

    /// Counts a refusal, and begins a ban of `length` if that was the last.
    pub(super) fn strike(&mut self, budget: &Budget, length: Millis) {
        self.strikes.spend(budget, 1, self.at);
        if self.strikes.spent() >= budget.quota {
            (self.left, self.strikes) = (length, Log::default());
        }
    }

    pub(super) fn empty_at(&self, budget: &Budget) -> Millis {
        self.at.saturating_add(self.left).max(self.strikes.empty_at(budget))
    }

    /// Part of the stored format in shared data: two varints, and then the strikes as a window's log.
    pub(super) fn encode(&self) -> Vec<u8> {
        [crate::pack_onto(Vec::new(), &(self.at, self.left)), self.strikes.encode()].concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let ((at, left), rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { at, left, strikes: Log::decode(rest)? })
    }
}
