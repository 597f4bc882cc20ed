//! The sliding window: a log of when units were spent.
//!
//! The Lua in `store/redis` does the same sums, with the same constants.

use super::Budget;
use crate::Millis;

/// Up to this quota every request keeps its own time.
const EXACT_UP_TO: u64 = 100;
/// Above it, requests within one of this many slots of a window share the time of the latest.
const SLOTS: u64 = 50;
/// What an entry can store. It is above any quota, and only a settled use can reach it.
const MAX_UNITS: u64 = u32::MAX as u64;

/// Oldest first.
#[derive(Default)]
pub(super) struct Log(Vec<Spent>);

#[derive(Clone, Copy)]
struct Spent {
    at: Millis,
    units: u64,
}

impl Log {
    /// Forgets what has left the window. Returns whether the clock had stepped back.
    pub(super) fn advance(&mut self, budget: &Budget, now: Millis) -> bool {
        let ahead = self.0.last().map_or(0, |last| last.at.saturating_sub(now));
        self.0.retain_mut(|spent| {
            spent.at = spent.at.saturating_sub(ahead);
            now - spent.at < budget.window
        });
        ahead > 0
    }

    pub(super) fn spent(&self) -> u64 {
        self.0.iter().map(|spent| spent.units).sum()
    }

    /// Until enough units have left the window for the request to fit; zero if it does.
    pub(super) fn wait(&self, budget: &Budget, now: Millis) -> Millis {
        let mut excess = (self.spent() + budget.cost).saturating_sub(budget.capacity);
        let mut wait = 0;
        for spent in &self.0 {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(spent.units);
            wait = spent.at + budget.window - now;
        }
        wait
    }

    pub(super) fn spend(&mut self, budget: &Budget, units: u64, now: Millis) {
        match self.0.last_mut() {
            Some(last) if slot(budget, last.at) == slot(budget, now) => {
                *last = Spent { at: now, units: (last.units + units).min(MAX_UNITS) };
            }
            _ => self.0.push(Spent { at: now, units: units.min(MAX_UNITS) }),
        }
    }

    /// Gives the last entry but one the time of the last.
    pub(super) fn condense(&mut self) {
        if let [.., before, last] = &mut self.0[..] {
            *before = Spent { at: last.at, units: (before.units + last.units).min(MAX_UNITS) };
            self.0.pop();
        }
    }

    /// Takes units off the entry that holds the charge made at `charged`, if that is still here.
    pub(super) fn refund(&mut self, budget: &Budget, units: u64, charged: Millis) {
        let holder = self.0.iter_mut().find(|spent| spent.at >= charged);
        if let Some(spent) = holder.filter(|spent| slot(budget, spent.at) == slot(budget, charged))
        {
            spent.units = spent.units.saturating_sub(units);
        }
        self.0.retain(|spent| spent.units > 0);
    }

    /// Until the oldest entry leaves the window.
    pub(super) fn next_free(&self, budget: &Budget, now: Millis) -> Millis {
        self.0.first().map_or(0, |first| first.at + budget.window - now)
    }

    pub(super) fn empty_at(&self, budget: &Budget) -> Millis {
        self.0.last().map_or(0, |last| last.at + budget.window)
    }

    /// Part of the stored format in shared data. Each entry is two varints: the time since the entry
    /// before it, and the units.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut before = 0;
        let pairs = self
            .0
            .iter()
            .map(|spent| (spent.at - std::mem::replace(&mut before, spent.at), spent.units));
        pairs.fold(Vec::with_capacity(16 + 6 * self.0.len()), |bytes, pair| {
            crate::pack_onto(bytes, &pair)
        })
    }

    pub(super) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let mut log = Vec::with_capacity(bytes.len() / 2 + 1);
        let mut at: Millis = 0;
        while !bytes.is_empty() {
            let ((gap, units), rest) = postcard::take_from_bytes::<(u64, u32)>(bytes).ok()?;
            at = at.checked_add(gap)?;
            log.push(Spent { at, units: units.into() });
            bytes = rest;
        }
        Some(Self(log))
    }
}

/// Charges in one slot share an entry.
fn slot(budget: &Budget, at: Millis) -> u64 {
    if budget.quota <= EXACT_UP_TO { at } else { at / (budget.window / SLOTS).max(1) }
}
