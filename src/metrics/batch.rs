//! Sums a busy worker's counts, because each call of the host is costly.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{MetricKind, MetricSink};

/// A worker hands over this many counts at once, so that a quiet proxy's metrics are never behind.
/// It then hands them over once a tick, until a tick with none.
const UNBATCHED: u32 = 64;

pub(super) struct Batch {
    sink: Rc<dyn MetricSink>,
    unbatched_left: Cell<u32>,
    /// Counters and what to add to each, sorted by counter.
    sums: RefCell<Vec<(u32, u64)>>,
    /// Gauges and their changes. Most cancel out within a tick.
    shifts: RefCell<Vec<(u32, i64)>>,
}

impl Batch {
    pub(super) fn new(sink: Rc<dyn MetricSink>) -> Self {
        let (sums, shifts) = Default::default();
        Self { sink, unbatched_left: Cell::new(UNBATCHED), sums, shifts }
    }

    pub(super) fn increment(&self, counter: u32) {
        self.add(counter, 1);
    }

    pub(super) fn add(&self, counter: u32, amount: u64) {
        if let Some(left) = self.unbatched_left.get().checked_sub(1) {
            self.unbatched_left.set(left);
            return self.sink.record(MetricKind::Counter, counter, amount);
        }
        let mut sums = self.sums.borrow_mut();
        match sums.binary_search_by_key(&counter, |(counter, _)| *counter) {
            Ok(index) => sums[index].1 += amount,
            Err(index) => sums.insert(index, (counter, amount)),
        }
    }

    pub(super) fn shift(&self, gauge: u32, change: i64) {
        let mut shifts = self.shifts.borrow_mut();
        match shifts.iter_mut().find(|(known, _)| *known == gauge) {
            Some((_, sum)) => *sum += change,
            None => shifts.push((gauge, change)),
        }
    }

    pub(super) fn flush(&self) {
        for (gauge, change) in self.shifts.borrow_mut().drain(..).filter(|(_, it)| *it != 0) {
            self.sink.shift(gauge, change);
        }
        let mut sums = self.sums.borrow_mut();
        if sums.is_empty() {
            self.unbatched_left.set(UNBATCHED);
        }
        for (counter, sum) in sums.drain(..) {
            self.sink.record(MetricKind::Counter, counter, sum);
        }
    }
}
