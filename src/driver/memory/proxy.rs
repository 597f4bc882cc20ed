//! The clock, the shared data and the metrics of one proxy.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use super::services::Machine;
use super::worker::{Thread, Worker};
use crate::Millis;
use crate::config::Config;

/// One proxy. Its clock starts at zero, and moves only when it is told to.
#[derive(Default)]
pub struct Proxy {
    machine: Rc<Machine>,
    threads: RefCell<Vec<Weak<Thread>>>,
}

impl Proxy {
    /// Starts a worker. Those whose configs have the same `namespace` share their counters and keys.
    pub fn add_worker(&self, config: Config) -> Worker {
        let worker = Worker::new(config, self.machine.clone());
        let mut threads = self.threads.borrow_mut();
        threads.retain(|thread| thread.strong_count() > 0);
        threads.push(Rc::downgrade(&worker.0));
        worker
    }

    /// The time on its clock.
    pub fn now(&self) -> Millis {
        self.machine.now.get()
    }

    /// Lets time pass, with each worker's timers firing as they come due.
    pub fn run_for(&self, span: Millis) {
        let end = self.now() + span;
        let threads: Vec<_> = self.threads.borrow().iter().filter_map(Weak::upgrade).collect();
        let running = || threads.iter().filter(|thread| !thread.has_stopped.get());
        while let Some(next) = running().min_by_key(|thread| thread.next_tick())
            && next.next_tick() <= end
        {
            self.set_time(self.now().max(next.next_tick()));
            next.tick_if_due();
        }
        self.set_time(end);
    }

    /// Moves the clock on to `end`, at no cost for idle time. It stops early, and returns true, once
    /// it has given a worker's sleeping requests a tick.
    ///
    /// No lease is renewed and nothing is swept. [`Worker::tick`] sees to that.
    pub fn skip_to(&self, end: Millis) -> bool {
        let threads = self.threads.borrow();
        let waiting = threads.iter().filter_map(Weak::upgrade).filter(|thread| {
            !thread.has_stopped.get() && !thread.executor.is_idle() && thread.next_tick() <= end
        });
        let Some(next) = waiting.min_by_key(|thread| thread.next_tick()) else {
            self.set_time(self.now().max(end));
            return false;
        };
        self.set_time(self.now().max(next.next_tick()));
        next.wake_sleepers();
        true
    }

    /// Moves only the clock. With [`Worker::tick_if_due`], a caller can then have a worker stall.
    pub fn set_time(&self, now: Millis) {
        self.machine.now.set(now);
    }

    /// The sum of the metrics that have this name and at least these labels. A busy worker
    /// publishes its counts with its next tick.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let metrics = self.machine.metrics.borrow();
        let matching = metrics.iter().filter(|metric| {
            let has = |&(name, value): &(&str, &str)| {
                metric.labels.iter().any(|label| label.0 == name && label.1 == value)
            };
            metric.name == name && labels.iter().all(has)
        });
        matching.map(|metric| metric.value).sum()
    }

    /// The size of all values in its shared data.
    pub fn stored_bytes(&self) -> usize {
        self.machine.values.borrow().values().map(|(value, _)| value.len()).sum()
    }
}
