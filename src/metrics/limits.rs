//! The metrics of one limit. Their names and labels are released: dashboards depend on them.

use super::{Define, MetricKind, Metrics};
use crate::Millis;
use crate::decision::LimitOutcome;
use crate::rate_limit::{Algorithm, Limit};

/// What a limit cannot do has no metric.
pub(super) struct LimitMetrics {
    allowed: u32,
    refused: u32,
    shadow_refused: u32,
    store_failed: u32,
    banned: Option<u32>,
    paused: Option<u32>,
    bans: Option<u32>,
    pauses: Option<u32>,
    settled_units: Option<u32>,
    unsettled: Option<u32>,
    in_flight: Option<u32>,
    queue_depth: Option<u32>,
    queue_wait: Option<u32>,
}

impl LimitMetrics {
    pub(super) fn define(limit: &Limit, define: Define) -> Self {
        use MetricKind::{Counter, Gauge, Histogram};
        let label = ("limit", limit.name.as_str());
        let requests = |outcome: LimitOutcome| {
            define(Counter, "limit_requests_total", &[label, ("outcome", outcome.label())])
        };
        let only_if = |is_used: bool, kind, name| is_used.then(|| define(kind, name, &[label]));
        let (bans, pauses) = (limit.ban.is_some(), !limit.pause_on.is_empty());
        let (settles, queues) = (!limit.usage().is_empty(), limit.max_delay > 0);
        Self {
            allowed: requests(LimitOutcome::Allowed),
            refused: requests(LimitOutcome::Refused),
            shadow_refused: requests(LimitOutcome::ShadowRefused),
            store_failed: requests(LimitOutcome::StoreFailed),
            banned: bans.then(|| requests(LimitOutcome::Banned)),
            paused: pauses.then(|| requests(LimitOutcome::Paused)),
            bans: only_if(bans, Counter, "limit_bans_total"),
            pauses: only_if(pauses, Counter, "limit_pauses_total"),
            settled_units: only_if(settles, Counter, "limit_settled_units_total"),
            unsettled: only_if(settles, Counter, "limit_unsettled_total"),
            in_flight: only_if(limit.algorithm == Algorithm::Concurrency, Gauge, "limit_in_flight"),
            queue_depth: only_if(queues, Gauge, "limit_queue_depth"),
            queue_wait: only_if(queues, Histogram, "limit_queue_wait_ms"),
        }
    }
}

impl Metrics {
    pub fn limit(&self, limit: &Limit, outcome: LimitOutcome) {
        let metrics = &self.limits[limit.index];
        let counter = match outcome {
            LimitOutcome::Allowed => Some(metrics.allowed),
            LimitOutcome::Refused => Some(metrics.refused),
            LimitOutcome::ShadowRefused => Some(metrics.shadow_refused),
            LimitOutcome::StoreFailed => Some(metrics.store_failed),
            LimitOutcome::Banned => metrics.banned,
            LimitOutcome::Paused => metrics.paused,
        };
        self.add(counter, 1);
    }

    /// A ban has begun.
    pub(crate) fn banned(&self, limit: &Limit) {
        self.add(self.limits[limit.index].bans, 1);
    }

    /// A response has paused a budget.
    pub(crate) fn paused(&self, limit: &Limit) {
        self.add(self.limits[limit.index].pauses, 1);
    }

    /// A reservation has come to this final charge.
    pub(crate) fn settled(&self, limit: &Limit, units: u64) {
        self.add(self.limits[limit.index].settled_units, units);
    }

    /// A whole 2xx response has not said what it used.
    pub(crate) fn unsettled(&self, limit: &Limit) {
        self.add(self.limits[limit.index].unsettled, 1);
    }

    pub(crate) fn in_flight(&self, limit: &Limit, change: i64) {
        self.shift(self.limits[limit.index].in_flight, change);
    }

    pub(crate) fn queue_joined(&self, limit: &Limit) {
        self.shift(self.limits[limit.index].queue_depth, 1);
    }

    pub(crate) fn queue_left(&self, limit: &Limit, waited: Millis) {
        let metrics = &self.limits[limit.index];
        self.shift(metrics.queue_depth, -1);
        if let Some(histogram) = metrics.queue_wait {
            self.sink.record(MetricKind::Histogram, histogram, waited);
        }
    }

    fn add(&self, counter: Option<u32>, amount: u64) {
        // Envoy refuses to add nothing.
        if let (Some(counter), 1..) = (counter, amount) {
            self.batch.add(counter, amount);
        }
    }

    fn shift(&self, gauge: Option<u32>, change: i64) {
        if let Some(gauge) = gauge {
            self.batch.shift(gauge, change);
        }
    }
}
