//! The gauges of what is in flight, and of how full shared data is. Their names are released.

use std::cell::Cell;

use super::batch::Batch;
use super::{Define, MetricKind, Metrics};
use crate::config::{Config, Route};

pub(super) struct Gauges {
    /// By the index of each route. What a route cannot have in flight has no gauge.
    operations: Vec<Option<u32>>,
    calls: Vec<Option<u32>>,
    fullest_pool: u32,
    keys_pool: Level,
    responses_pool: Level,
    /// By the index of each limit.
    limit_pools: Vec<Level>,
}

/// A gauge that any worker may set, with what this one set it to last.
struct Level(u32, Cell<Option<u64>>);

/// One unit of a gauge, until this is dropped.
pub(crate) struct InFlight<'a>(&'a Batch, u32);

/// How near each pool of shared data is to turning something away or evicting it, from 0 to 100.
pub(crate) struct Fullness {
    /// Of all pools, those of other configs in the namespace too.
    pub fullest: u64,
    pub keys: u64,
    pub responses: u64,
    /// By the index of each limit.
    pub limits: Vec<u64>,
}

impl Gauges {
    pub(super) fn define(config: &Config, define: Define) -> Self {
        let gauge = |name, labels: &[(&str, &str)]| define(MetricKind::Gauge, name, labels);
        let level = |name, labels: &[(&str, &str)]| Level(gauge(name, labels), Cell::new(None));
        let (mut operations, mut calls, mut limit_pools) = (Vec::new(), Vec::new(), Vec::new());
        for route in &config.routes {
            let only_if =
                |is_used: bool, name| is_used.then(|| gauge(name, &[("route", &route.name)]));
            operations.push(only_if(route.is_keyed(), "operations_in_flight"));
            calls.push(only_if(route.detach_rules().next().is_some(), "detached_in_flight"));
        }
        for limit in &config.limits {
            limit_pools.push(level("limit_pool_percent", &[("limit", &limit.name)]));
        }
        Self {
            operations,
            calls,
            fullest_pool: gauge("store_fullest_pool_percent", &[]),
            keys_pool: level("store_keys_pool_percent", &[]),
            responses_pool: level("store_responses_pool_percent", &[]),
            limit_pools,
        }
    }
}

impl Metrics {
    /// A request has won its first claim.
    pub(crate) fn operation_began(&self, route: &Route) -> Option<InFlight<'_>> {
        self.gauges.operations[route.index].map(|gauge| InFlight::new(&self.batch, gauge))
    }

    /// A detached call has started.
    pub(crate) fn call_began(&self, route: &Route) -> Option<InFlight<'_>> {
        self.gauges.calls[route.index].map(|gauge| InFlight::new(&self.batch, gauge))
    }

    pub(crate) fn fullness(&self, fullness: &Fullness) {
        // A config may have a thousand limits, and this runs on every tick.
        let set = |Level(gauge, last): &Level, percent| {
            if last.replace(Some(percent)) != Some(percent) {
                self.sink.record(MetricKind::Gauge, *gauge, percent);
            }
        };
        self.sink.record(MetricKind::Gauge, self.gauges.fullest_pool, fullness.fullest);
        set(&self.gauges.keys_pool, fullness.keys);
        set(&self.gauges.responses_pool, fullness.responses);
        for (level, percent) in self.gauges.limit_pools.iter().zip(&fullness.limits) {
            set(level, *percent);
        }
    }
}

impl<'a> InFlight<'a> {
    fn new(batch: &'a Batch, gauge: u32) -> Self {
        batch.shift(gauge, 1);
        Self(batch, gauge)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.shift(self.1, -1);
    }
}
