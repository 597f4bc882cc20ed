//! What one caller asks of one limit, whether or not the quota allows it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use onceward::Millis;
use onceward::rate_limit::{Algorithm, Limit, calendar};

/// A window keeps the time of this many requests. Further ones are grouped into as many slots, so
/// that a long window does not keep a whole log.
const EXACT: usize = 256;

#[derive(Default)]
pub(super) struct Demand {
    /// The most that `units` has been.
    pub peak: u64,
    units: u64,
    /// When some of the units stop counting, and how many. They are in that order.
    in_window: VecDeque<(Millis, u64)>,
    /// The same for `concurrency`, whose requests end in any order.
    in_flight: BinaryHeap<Reverse<(Millis, u64)>>,
}

/// One request's part in a [`Demand`].
pub(super) struct Use {
    pub at: Millis,
    pub duration: Millis,
    pub units: u64,
    pub anchor: Millis,
}

impl Demand {
    /// The uses must come in the order of time.
    pub(super) fn add(&mut self, limit: &Limit, Use { at, duration, units, anchor }: Use) {
        self.forget_until(at);
        if units == 0 {
            return;
        }
        self.units = self.units.saturating_add(units);
        self.peak = self.peak.max(self.units);

        let slot = |time: Millis| time / (limit.window / EXACT as u64).max(1);
        let (is_long, end) = (self.in_window.len() >= EXACT, at + limit.window);
        match (limit.algorithm, self.in_window.back_mut()) {
            (Algorithm::Concurrency, _) => self.in_flight.push(Reverse((at + duration, units))),
            (Algorithm::FixedWindow, Some((_, sum))) => *sum = sum.saturating_add(units),
            (Algorithm::FixedWindow, None) => {
                self.in_window.push_back((calendar::period_end(limit.window, anchor, at), units));
            }
            (_, Some(last)) if last.0 == end || (is_long && slot(last.0) == slot(end)) => {
                *last = (end, last.1.saturating_add(units));
            }
            _ => self.in_window.push_back((end, units)),
        }
    }

    pub(super) fn reset(&mut self) {
        self.forget_until(Millis::MAX);
    }

    fn forget_until(&mut self, now: Millis) {
        while let Some(&(end, units)) = self.in_window.front()
            && end <= now
        {
            self.units = self.units.saturating_sub(units);
            self.in_window.pop_front();
        }
        while let Some(&Reverse((end, units))) = self.in_flight.peek()
            && end <= now
        {
            self.units = self.units.saturating_sub(units);
            self.in_flight.pop();
        }
    }
}
