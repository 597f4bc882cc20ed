//! The engine's services, made of a [`Platform`].

use std::rc::Rc;

use super::calls::Calls;
use super::platform::Platform;
use crate::Millis;
use crate::buffer_budget::BufferBudget;
use crate::config::Config;
use crate::executor::{EventLoop, Executor};
use crate::metrics::{MetricKind, MetricSink, Metrics};
use crate::store::Services;
use crate::store::shared::KeyValue;

/// Envoy carries out a root callback's replies and resumes after it, each inside the one before.
/// Some 375 of them overflow V8's stack, so one callback polls no more tasks than this.
const POLLS_PER_CALLBACK: usize = 48;

/// A turn of this executor is a root callback. A stream's callback must poll only that stream's
/// task, because a local reply stops whichever stream the VM is serving.
pub(crate) fn executor(platform: &Rc<dyn Platform>) -> Rc<Executor> {
    Executor::new(Hostcalls::of(platform), POLLS_PER_CALLBACK)
}

pub(crate) fn services(config: &Config, calls: &Rc<Calls>, metrics: Rc<Metrics>) -> Services {
    let buffered = calls.platform.buffered_bytes(&config.namespace);
    Services {
        executor: calls.executor.clone(),
        metrics,
        buffers: BufferBudget::new(buffered, config.max_buffered, config.largest_buffer),
        shared_data: Hostcalls::of(&calls.platform),
        transport: Some(calls.clone()),
    }
}

pub(crate) struct Hostcalls(Rc<dyn Platform>);

impl Hostcalls {
    pub(crate) fn of(platform: &Rc<dyn Platform>) -> Rc<Self> {
        Rc::new(Self(platform.clone()))
    }
}

impl EventLoop for Hostcalls {
    fn now(&self) -> Millis {
        self.0.now()
    }

    fn last_read(&self) -> Millis {
        self.0.last_read()
    }

    fn request_turn(&self) {
        self.0.nudge();
    }

    fn set_tick(&self, period: Millis) {
        self.0.set_tick(period);
    }
}

impl KeyValue for Hostcalls {
    fn now(&self) -> Millis {
        self.0.now()
    }

    fn unix_time(&self) -> Option<Millis> {
        self.0.unix_time()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)> {
        self.0.get(key)
    }

    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool {
        self.0.set(key, value, version)
    }
}

impl MetricSink for Hostcalls {
    /// Envoy's stats have no labels. Each name carries its own as `label=.=value;.;`, the form that
    /// Istio uses, for `stats_tags` to cut out.
    fn define(&self, kind: MetricKind, name: &str, labels: &[(&str, &str)]) -> u32 {
        let tags = labels.iter().flat_map(|(label, value)| [label, "=.=", value, ";.;"]);
        self.0.define_metric(kind, &tags.chain([name]).collect::<String>())
    }

    fn record(&self, kind: MetricKind, id: u32, value: u64) {
        self.0.record_metric(kind, id, value);
    }

    fn shift(&self, id: u32, change: i64) {
        self.0.shift_gauge(id, change);
    }
}
