//! The engine's services, in plain memory.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use siphasher::sip::SipHasher13;

use crate::Millis;
use crate::executor::EventLoop;
use crate::metrics::{MetricKind, MetricSink};
use crate::store::shared::KeyValue;

type Versioned = (Vec<u8>, u32);

/// What the workers of one proxy share.
#[derive(Default)]
pub(super) struct Machine {
    pub now: Cell<Millis>,
    pub values: RefCell<HashMap<Vec<u8>, Versioned>>,
    pub metrics: RefCell<Vec<Metric>>,
    draws: Cell<u64>,
}

pub(super) struct Metric {
    pub name: String,
    pub labels: Vec<(String, String)>,
    pub value: u64,
}

impl KeyValue for Machine {
    fn now(&self) -> Millis {
        self.now.get()
    }

    /// Virtual time starts at the Unix epoch.
    fn unix_time(&self) -> Option<Millis> {
        Some(self.now.get())
    }

    /// The same in every run, so that a run can be repeated.
    fn random(&self) -> u64 {
        SipHasher13::new().hash(&self.draws.replace(self.draws.get() + 1).to_le_bytes())
    }

    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)> {
        self.values.borrow().get(key).cloned()
    }

    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool {
        let mut values = self.values.borrow_mut();
        if values.get(key).is_some_and(|(_, current)| *current != version) {
            return false;
        }
        values.insert(key.to_vec(), (value.to_vec(), version.wrapping_add(1)));
        true
    }
}

impl MetricSink for Machine {
    fn define(&self, _: MetricKind, name: &str, labels: &[(&str, &str)]) -> u32 {
        let labels: Vec<_> = labels.iter().map(|&(name, it)| (name.into(), it.into())).collect();
        let mut metrics = self.metrics.borrow_mut();
        let known =
            metrics.iter().position(|metric| metric.name == name && metric.labels == labels);
        let id = known.unwrap_or_else(|| {
            metrics.push(Metric { name: name.to_owned(), labels, value: 0 });
            metrics.len() - 1
        });
        id as u32
    }

    fn record(&self, kind: MetricKind, id: u32, value: u64) {
        let metric = &mut self.metrics.borrow_mut()[id as usize];
        match kind {
            MetricKind::Gauge => metric.value = value,
            MetricKind::Counter | MetricKind::Histogram => metric.value += value,
        }
    }

    fn shift(&self, id: u32, change: i64) {
        let metric = &mut self.metrics.borrow_mut()[id as usize];
        metric.value = metric.value.saturating_add_signed(change);
    }
}

/// One worker's event loop. It only notes what the executor asks for.
pub(super) struct Schedule {
    pub machine: Rc<Machine>,
    pub wants_turn: Cell<bool>,
    pub period: Cell<Millis>,
    pub next_tick: Cell<Millis>,
}

impl EventLoop for Schedule {
    fn now(&self) -> Millis {
        self.machine.now.get()
    }

    fn last_read(&self) -> Millis {
        self.now()
    }

    fn request_turn(&self) {
        self.wants_turn.set(true);
    }

    fn set_tick(&self, period: Millis) {
        self.period.set(period);
        self.next_tick.set(self.now() + period);
    }
}
