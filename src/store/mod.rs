//! Where counters and records are kept: Envoy's shared data, or Redis.
//!
//! Every call is a request and a later answer, although shared data answers at once.

pub mod redis;
pub mod shared;

use std::rc::Rc;

use crate::Millis;
use crate::config::Config;
use crate::idempotency::{Command, Found, Operation};
use crate::metrics::Metrics;
use crate::rate_limit::{Budget, Limit, LimitStatus};
use crate::request::Identity;
use crate::runtime::Runtime;

pub use crate::policy::{Failure, OnFailure};

/// One request's business with one counter.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub limit: &'a Limit,
    pub identity: &'a Identity,
    pub budget: Budget,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Spends if every `Spend` of the request fits.
    Spend,
    /// Likewise, but never stands in the way of the others.
    Shadow,
    Peek,
    /// Gives back the charge made at this time.
    Refund(Millis),
    Reset,
}

impl Action {
    fn spends(self) -> bool {
        matches!(self, Self::Spend | Self::Shadow)
    }

    fn is_refused_by(self, counted: &Counted) -> bool {
        self == Self::Spend && counted.is_ok_and(|standing| !standing.fits())
    }
}

/// The answer to one [`Charge`].
pub type Counted = Result<LimitStatus, Failure>;

/// Whether a request's `Spend`s went through: none of them found its counter short.
pub fn is_admitted(charges: &[Charge], counted: &[Counted]) -> bool {
    !charges.iter().zip(counted).any(|(charge, counted)| charge.action.is_refused_by(counted))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// The configured store.
    Primary,
    /// This proxy's shared data, standing in for Redis.
    Local,
}

pub struct Store {
    shared: shared::Shared,
    redis: Option<Rc<redis::Redis>>,
    metrics: Rc<Metrics>,
}

impl Store {
    pub fn new(config: &Config, runtime: &Rc<Runtime>, metrics: &Rc<Metrics>) -> Self {
        let redis = |it: &crate::config::Redis| {
            redis::Redis::new(it.clone(), &config.namespace, runtime.clone(), metrics.clone())
        };
        Self {
            shared: shared::Shared::open(config, runtime.platform.clone(), metrics.clone()),
            redis: config.redis.as_ref().map(redis).map(Rc::new),
            metrics: metrics.clone(),
        }
    }

    /// Whether [`Place::Local`] is another store than the primary.
    pub fn is_remote(&self) -> bool {
        self.redis.is_some()
    }

    /// Whether one key's server can fail while another's works.
    pub(crate) fn is_sharded(&self) -> bool {
        self.redis.as_ref().is_some_and(|redis| redis.is_sharded())
    }

    /// Whether a command sent now, before the clock is read again, would leave this proxy.
    pub fn is_calling(&self) -> bool {
        self.redis.as_ref().is_some_and(|redis| !redis.is_short_circuited())
    }

    /// Carries out a request's charges, spending on all of its limits or on none.
    pub async fn count(&self, place: Place, charges: &[Charge<'_>]) -> Vec<Counted> {
        let counted = match self.redis_at(place) {
            // Boxed, so that requests on shared data do not carry this future's size.
            Some(redis) => Box::pin(redis.count(charges)).await,
            None => self.shared.count(charges),
        };
        if let Some(failure) = counted.iter().find_map(|counted| counted.err()) {
            self.metrics.store_failed(failure);
        }
        counted
    }

    pub async fn apply(
        &self,
        place: Place,
        operation: &Operation,
        command: &Command,
    ) -> Result<Found, Failure> {
        self.carry_out(place, operation, command, true).await
    }

    /// For a command that no request is waiting for.
    pub async fn apply_in_background(
        &self,
        place: Place,
        operation: &Operation,
        command: &Command,
    ) -> Result<Found, Failure> {
        self.carry_out(place, operation, command, false).await
    }

    async fn carry_out(
        &self,
        place: Place,
        operation: &Operation,
        command: &Command,
        is_awaited: bool,
    ) -> Result<Found, Failure> {
        let found = match self.redis_at(place) {
            Some(redis) => Box::pin(redis.apply(operation, command, is_awaited)).await,
            None => self.shared.apply(operation, command),
        };
        found.inspect_err(|failure| self.metrics.store_failed(*failure))
    }

    /// Housekeeping, a few times a second.
    pub fn maintain(&self) {
        self.shared.maintain();
        self.redis.iter().for_each(|redis| redis.maintain());
    }

    fn redis_at(&self, place: Place) -> Option<&Rc<redis::Redis>> {
        self.redis.as_ref().filter(|_| place == Place::Primary)
    }
}
