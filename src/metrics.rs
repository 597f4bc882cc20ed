//! The metrics, defined once from the config.
//!
//! Envoy's stats have no labels. Each name carries its own as `label=.=value;.;`, the form that
//! Istio uses, for `stats_tags` to cut out.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::config::{Config, Route};
use crate::platform::{MetricKind, Platform};
use crate::policy::Failure;
use crate::rate_limit::Limit;
use crate::reply::Reason;

#[derive(Clone, Copy)]
pub enum LimitOutcome {
    Allowed,
    Refused,
    ShadowRefused,
    StoreFailed,
}

#[derive(Clone, Copy)]
pub enum RouteOutcome {
    Allowed,
    Replayed,
    Deduplicated,
    Refused(Reason),
}

/// What became of a claimed key or id.
#[derive(Clone, Copy)]
pub enum OperationOutcome {
    Stored,
    Released,
    Unknown,
    Unreplayable,
}

/// A worker that has this many counts in one tick is busy until a tick with none. It then hands them
/// to Envoy once a tick, as each would cost a hostcall.
const AT_ONCE: u32 = 64;

pub struct Metrics {
    platform: Rc<dyn Platform>,
    /// Counts that may still go to Envoy one by one. At zero, the worker is busy.
    allowance: Cell<u32>,
    /// Counters and what to add to each.
    waiting: RefCell<Vec<(u32, u64)>>,
    limits: Vec<Vec<u32>>,
    routes: Vec<RouteMetrics>,
    failures: Vec<u32>,
    latency: u32,
    bytes: u32,
    fullest_pool: u32,
    bodies_dropped: u32,
}

/// Each list is in the order of its enum. What cannot happen on the route has no metric.
#[derive(Default)]
struct RouteMetrics {
    allowed: Option<u32>,
    refused: [Option<u32>; Reason::ALL.len()],
    replayed: Option<u32>,
    deduplicated: Option<u32>,
    operations: Vec<u32>,
    undetached: Option<u32>,
}

impl Metrics {
    pub fn new(platform: Rc<dyn Platform>, config: &Config) -> Self {
        let define = |kind, name: &str, labels: &[(&str, &str)]| {
            let labels =
                [("config", config.namespace.as_str())].into_iter().chain(labels.iter().copied());
            let tags = labels.flat_map(|(label, value)| [label, "=.=", value, ";.;"]);
            platform.define_metric(kind, &tags.chain(["onceward_", name]).collect::<String>())
        };
        let outcomes = |name: &str, of: (&str, &str), outcomes: &[&str]| -> Vec<u32> {
            outcomes
                .iter()
                .map(|outcome| define(MetricKind::Counter, name, &[of, ("outcome", outcome)]))
                .collect()
        };
        let of_limit = |limit: &Rc<Limit>| {
            outcomes(
                "limit_requests_total",
                ("limit", &limit.name),
                &["allowed", "refused", "shadow-refused", "store-failed"],
            )
        };
        let of_route = |route: &Route| {
            let label = ("route", route.name.as_str());
            let request = |outcome| {
                define(MetricKind::Counter, "route_requests_total", &[label, ("outcome", outcome)])
            };
            let mut metrics = RouteMetrics::default();
            if !route.is_keyed() && route.limits.is_empty() && route.resets.is_empty() {
                return metrics;
            }
            metrics.allowed = Some(request("allowed"));
            metrics.refused = Reason::ALL.map(|reason| {
                (route.is_keyed() || !reason.needs_key()).then(|| request(reason.code()))
            });
            if route.is_keyed() {
                metrics.replayed = Some(request("replayed"));
                metrics.deduplicated = Some(request("deduplicated"));
                metrics.operations = outcomes(
                    "operations_total",
                    label,
                    &["stored", "released", "unknown", "unreplayable"],
                );
                metrics.undetached =
                    Some(define(MetricKind::Counter, "undetached_total", &[label]));
            }
            metrics
        };
        let of_cause =
            |cause| define(MetricKind::Counter, "store_failures_total", &[("cause", cause)]);
        platform.record_metric(
            MetricKind::Gauge,
            define(MetricKind::Gauge, "store_max_bytes", &[]),
            config.max_memory,
        );
        Self {
            limits: config.limits.iter().map(of_limit).collect(),
            routes: config.routes.iter().map(of_route).collect(),
            failures: ["unreachable", "full", "error", "max-buffered"].map(of_cause).to_vec(),
            latency: define(MetricKind::Histogram, "store_latency_ms", &[]),
            bytes: define(MetricKind::Gauge, "store_bytes", &[]),
            fullest_pool: define(MetricKind::Gauge, "store_fullest_pool_percent", &[]),
            bodies_dropped: define(MetricKind::Counter, "store_bodies_dropped_total", &[]),
            allowance: Cell::new(AT_ONCE),
            waiting: RefCell::default(),
            platform,
        }
    }

    pub fn limit(&self, limit: &Limit, outcome: LimitOutcome) {
        self.count(self.limits[limit.index].get(outcome as usize));
    }

    pub fn route(&self, route: &Route, outcome: RouteOutcome) {
        let metrics = &self.routes[route.index];
        let counter = match outcome {
            RouteOutcome::Allowed => metrics.allowed,
            RouteOutcome::Refused(reason) => metrics.refused[reason as usize],
            RouteOutcome::Replayed => metrics.replayed,
            RouteOutcome::Deduplicated => metrics.deduplicated,
        };
        self.count(counter.as_ref());
    }

    pub fn operation(&self, route: &Route, outcome: OperationOutcome) {
        self.count(self.routes[route.index].operations.get(outcome as usize));
    }

    pub fn undetached(&self, route: &Route) {
        self.count(self.routes[route.index].undetached.as_ref());
    }

    pub fn store_failed(&self, failure: Failure) {
        self.count(self.failures.get(failure as usize));
    }

    pub fn out_of_room(&self) {
        self.count(self.failures.last());
    }

    pub fn store_latency(&self, millis: u64) {
        self.platform.record_metric(MetricKind::Histogram, self.latency, millis);
    }

    pub fn store_bytes(&self, bytes: u64) {
        self.platform.record_metric(MetricKind::Gauge, self.bytes, bytes);
    }

    pub(crate) fn fullest_pool(&self, percent: u64) {
        self.platform.record_metric(MetricKind::Gauge, self.fullest_pool, percent);
    }

    pub fn body_dropped(&self) {
        self.count(Some(&self.bodies_dropped));
    }

    /// Hands the counts that are waiting to Envoy.
    pub fn flush(&self) {
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_empty() {
            self.allowance.set(AT_ONCE);
        }
        for (counter, count) in waiting.drain(..) {
            self.platform.record_metric(MetricKind::Counter, counter, count);
        }
    }

    fn count(&self, counter: Option<&u32>) {
        let Some(&counter) = counter else { return };
        if let Some(left) = self.allowance.get().checked_sub(1) {
            self.allowance.set(left);
            return self.platform.record_metric(MetricKind::Counter, counter, 1);
        }
        let mut waiting = self.waiting.borrow_mut();
        match waiting.binary_search_by_key(&counter, |(counter, _)| *counter) {
            Ok(found) => waiting[found].1 += 1,
            Err(place) => waiting.insert(place, (counter, 1)),
        }
    }
}
