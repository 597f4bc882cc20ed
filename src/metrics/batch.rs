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
}

impl Batch {
    pub(super) fn new(sink: Rc<dyn MetricSink>) -> Self {
        Self { sink, unbatched_left: Cell::new(UNBATCHED), sums: RefCell::default() }
    }

    pub(super) fn increment(&self, counter: u32) {
        if let Some(left) = self.unbatched_left.get().checked_sub(1) {
            self.unbatched_left.set(left);
            return self.sink.record(MetricKind::Counter, counter, 1);
        }
        let mut sums = self.sums.borrow_mut();
        match sums.binary_search_by_key(&counter, |(counter, _)| *counter) {
            Ok(index) => sums[index].1 += 1,
            Err(index) => sums.insert(index, (counter, 1)),
        }
    }

    pub(super) fn flush(&self) {
        let mut sums = self.sums.borrow_mut();
        if sums.is_empty() {
            self.unbatched_left.set(UNBATCHED);
        }
        for (counter, sum) in sums.drain(..) {
            self.sink.record(MetricKind::Counter, counter, sum);
        }
    }
}
