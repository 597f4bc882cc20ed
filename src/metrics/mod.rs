//! The metrics, defined once from the config.

mod batch;
mod counters;
mod gauges;
mod limits;

use std::rc::Rc;

pub use crate::decision::{LimitOutcome, OperationOutcome, RouteOutcome};

use crate::config::{Config, Route};
use crate::decision::{Decision, NoId};
use crate::idempotency::Unopened;
use crate::policy::Failure;
use batch::Batch;
use counters::{FailureCounters, RouteCounters};
use gauges::Gauges;
pub(crate) use gauges::{Fullness, InFlight};
use limits::LimitMetrics;

/// Defines a metric by its kind, name and labels, and returns its id.
type Define<'a> = &'a dyn Fn(MetricKind, &str, &[(&str, &str)]) -> u32;

/// The three kinds of metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricKind {
    /// A sum that only grows.
    Counter,
    /// A current value.
    Gauge,
    /// A distribution of samples.
    Histogram,
}

/// Where a host keeps metrics.
pub(crate) trait MetricSink {
    /// Returns the id of the metric with this name and these labels.
    fn define(&self, kind: MetricKind, name: &str, labels: &[(&str, &str)]) -> u32;
    /// Adds to a counter, sets a gauge or samples a histogram.
    fn record(&self, kind: MetricKind, id: u32, value: u64);
    /// Changes a gauge that all workers add to.
    fn shift(&self, id: u32, change: i64);
}

pub struct Metrics {
    sink: Rc<dyn MetricSink>,
    batch: Batch,
    /// By the index of each limit.
    limits: Vec<LimitMetrics>,
    /// By the index of each route.
    routes: Vec<RouteCounters>,
    failures: FailureCounters,
    latency: u32,
    bytes: u32,
    gauges: Gauges,
    bodies_dropped: u32,
}

/// Counts a config that cannot run because it lacks a key of `store.encrypt`.
pub(crate) fn count_missing_key(sink: &dyn MetricSink, config: &Config) {
    let labels = [("config", config.namespace.as_str()), ("cause", "encryption-key")];
    let counter = sink.define(MetricKind::Counter, "onceward_config_refused_total", &labels);
    sink.record(MetricKind::Counter, counter, 1);
}

impl Metrics {
    pub(crate) fn define(sink: Rc<dyn MetricSink>, config: &Config) -> Self {
        let define = |kind, name: &str, labels: &[(&str, &str)]| {
            let labels = [&[("config", config.namespace.as_str())], labels].concat();
            sink.define(kind, &["onceward_", name].concat(), &labels)
        };
        let counter =
            |name: &str, labels: &[(&str, &str)]| define(MetricKind::Counter, name, labels);
        let max_bytes = define(MetricKind::Gauge, "store_max_bytes", &[]);
        sink.record(MetricKind::Gauge, max_bytes, config.max_memory);
        let has_bans = config.limits.iter().any(|limit| limit.ban.is_some());
        Self {
            limits: config.limits.iter().map(|it| LimitMetrics::define(it, &define)).collect(),
            routes: config
                .routes
                .iter()
                .map(|it| RouteCounters::define(it, has_bans, &counter))
                .collect(),
            failures: FailureCounters::define(&counter),
            latency: define(MetricKind::Histogram, "store_latency_ms", &[]),
            bytes: define(MetricKind::Gauge, "store_bytes", &[]),
            gauges: Gauges::define(config, &define),
            bodies_dropped: counter("store_bodies_dropped_total", &[]),
            batch: Batch::new(sink.clone()),
            sink,
        }
    }

    pub(crate) fn decision(&self, decision: &Decision) {
        for entry in &decision.limits {
            self.limit(entry.limit, entry.outcome);
        }
        if decision.could_not_detach {
            self.undetached(decision.route);
        }
        if let Some(outcome) = decision.outcome {
            self.route(decision.route, outcome);
        }
    }

    pub fn route(&self, route: &Route, outcome: RouteOutcome) {
        if let Some(counter) = self.routes[route.index].of_request(outcome) {
            self.batch.increment(counter);
        }
    }

    pub fn operation(&self, route: &Route, outcome: OperationOutcome) {
        if let Some(keyed) = &self.routes[route.index].keyed {
            self.batch.increment(keyed.of_operation(outcome));
        }
    }

    pub fn undetached(&self, route: &Route) {
        if let Some(keyed) = &self.routes[route.index].keyed {
            self.batch.increment(keyed.undetached);
        }
    }

    /// Counts a request that streamed because the way for its call is not wired.
    pub(crate) fn relay_bypassed(&self, route: &Route) {
        if let Some(counter) = self.routes[route.index].relay_bypassed {
            self.batch.increment(counter);
        }
    }

    pub(crate) fn unidentified(&self, route: &Route, cause: NoId) {
        if let Some(counter) = self.routes[route.index].of_no_id(cause) {
            self.batch.increment(counter);
        }
    }

    pub(crate) fn unopened(&self, why: Unopened) {
        self.batch.increment(self.failures.of_unopened(why));
    }

    pub fn store_failed(&self, failure: Failure) {
        self.batch.increment(self.failures.of(failure));
    }

    /// Counts a request that was refused for `max_buffered`.
    pub fn out_of_room(&self) {
        self.batch.increment(self.failures.max_buffered);
    }

    pub fn store_latency(&self, millis: u64) {
        self.sink.record(MetricKind::Histogram, self.latency, millis);
    }

    pub fn store_bytes(&self, bytes: u64) {
        self.sink.record(MetricKind::Gauge, self.bytes, bytes);
    }

    /// Counts a response that was evicted from the store, or never fitted in it.
    pub fn body_dropped(&self) {
        self.batch.increment(self.bodies_dropped);
    }

    /// Hands the counts that are waiting to the host. Call it once a tick.
    pub fn flush(&self) {
        self.batch.flush();
    }
}
