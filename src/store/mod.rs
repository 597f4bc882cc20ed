//! Where counters and records are kept, and what happens when that place fails.
//!
//! From the bottom up:
//!
//! - A `Backend` carries out one command at a time: [`shared`] data, or [`redis`].
//! - A [`Store`] is one worker's backends, with the work that outlasts requests: leases and late writes.
//! - A `Session` is one request's use of the store. It applies `on_store_failure`, and hands out
//!   the permits that the request must settle.

mod all_or_none;
mod backend;
mod backlog;
mod blocks;
mod claim_permit;
mod counter_command;
mod leases;
mod limit_checks;
mod limit_permit;
mod open_charges;
mod orders;
pub mod redis;
mod released;
mod sealing;
mod session;
pub mod shared;

use std::cell::Cell;
use std::rc::Rc;

pub(crate) use claim_permit::{Claim, ClaimPermit, Completion};
pub use counter_command::{Action, Counted, CounterCommand};
pub(crate) use limit_checks::{LimitCheck, LimitChecks};
pub(crate) use limit_permit::{LimitPermit, Reset, Settlement};
pub(crate) use orders::Unfulfilled;
#[doc(hidden)]
pub use released::{Charge, is_admitted};
pub(crate) use session::Session;

pub use crate::policy::{Failure, OnFailure};

use crate::buffer_budget::BufferBudget;
use crate::config::Config;
use crate::executor::Executor;
use crate::idempotency::{Command, Found, Operation};
use crate::metrics::Metrics;
use crate::rate_limit::Limit;
use backend::{Backend, Urgency};
use backlog::Backlog;
use leases::Leases;
use redis::{Redis, Transport};
use sealing::Sealing;
use shared::{KeyValue, Shared};

/// Which of a store's backends to use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The configured store.
    Primary,
    /// This proxy's shared data, standing in for Redis, or for a limit that is kept out of it.
    Local,
}

/// What a driver gives a worker to run on.
pub(crate) struct Services {
    pub executor: Rc<Executor>,
    pub metrics: Rc<Metrics>,
    pub buffers: BufferBudget,
    pub shared_data: Rc<dyn KeyValue>,
    /// Without one, everything is kept in shared data, whatever the config says.
    pub transport: Option<Rc<dyn Transport>>,
}

pub struct Store {
    primary: Box<dyn Backend>,
    /// Only where the primary is remote.
    local: Option<Box<dyn Backend>>,
    executor: Rc<Executor>,
    metrics: Rc<Metrics>,
    buffers: BufferBudget,
    /// The config's, for leases that outlast a borrow of it.
    limits: Vec<Rc<Limit>>,
    leases: Leases,
    backlog: Backlog,
    sealing: Sealing,
    shared_data: Rc<dyn KeyValue>,
    next_owner: Cell<u64>,
}

impl Store {
    pub(crate) fn open(config: &Config, services: Services) -> Self {
        let Services { executor, metrics, buffers, shared_data, transport } = services;
        let shared: Box<dyn Backend> =
            Box::new(Shared::on(shared_data.clone(), config, metrics.clone()));
        let (primary, local): (Box<dyn Backend>, _) = match (&config.redis, transport) {
            (Some(redis), Some(transport)) => {
                let (executor, metrics) = (executor.clone(), metrics.clone());
                let redis =
                    Redis::on(transport, redis.clone(), &config.namespace, executor, metrics);
                (Box::new(redis), Some(shared))
            }
            _ => (shared, None),
        };
        Self {
            primary,
            local,
            executor,
            metrics,
            buffers,
            limits: config.limits.clone(),
            leases: Leases::default(),
            backlog: Backlog::default(),
            sealing: Sealing::new(config),
            next_owner: Cell::new(shared_data.random()),
            shared_data,
        }
    }

    /// Whether [`Place::Local`] is another backend than the primary.
    pub fn is_remote(&self) -> bool {
        self.local.is_some()
    }

    /// Whether a command sent now, before the clock is read again, would leave this proxy.
    pub fn is_calling(&self) -> bool {
        self.is_remote() && !self.primary.is_short_circuited()
    }

    /// Carries out a request's commands, spending on all of its limits or on none.
    pub async fn carry_out(&self, place: Place, commands: &[CounterCommand<'_>]) -> Vec<Counted> {
        let counted = self.backend(place).carry_out(commands).await;
        if let Some(failure) = counted.iter().find_map(|counted| counted.err()) {
            self.metrics.store_failed(failure);
        }
        counted
    }

    /// Carries out a command on a record, for a request that is waiting.
    pub async fn apply(
        &self,
        place: Place,
        operation: &Operation,
        command: &Command,
    ) -> Result<Found, Failure> {
        self.counting_failure(self.backend(place).apply(operation, command, Urgency::Awaited).await)
    }

    /// The same for a command that no request is waiting for.
    pub async fn apply_in_background(
        &self,
        place: Place,
        operation: &Operation,
        command: &Command,
    ) -> Result<Found, Failure> {
        let found = self.backend(place).apply(operation, command, Urgency::Background).await;
        self.counting_failure(found)
    }

    /// Housekeeping, a few times a second.
    pub fn maintain(&self) {
        if let Some(local) = &self.local {
            local.maintain();
        }
        self.primary.maintain();
    }

    /// A token that no other claim or slot has, on this worker or another.
    pub(crate) fn new_owner(&self) -> u64 {
        self.next_owner.replace(self.next_owner.get().wrapping_add(1))
    }

    fn backend(&self, place: Place) -> &dyn Backend {
        match (place, &self.local) {
            (Place::Local, Some(local)) => &**local,
            _ => &*self.primary,
        }
    }

    fn counting_failure(&self, found: Result<Found, Failure>) -> Result<Found, Failure> {
        if let Err(failure) = found {
            self.metrics.store_failed(failure);
        }
        found
    }
}
