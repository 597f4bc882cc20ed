//! The backend in Redis or Valkey: two server-side scripts, one for limits and one for records.
//!
//! A script call goes down through a `Link`, which batches calls and has a circuit breaker, and the
//! `Channel`, which keeps the deadline, to the driver's `Transport`.

mod breaker;
pub mod bridge;
mod channel;
mod clock;
mod counters;
mod link;
mod pacer;
mod reconnect;
mod refusals;
pub mod resp;
pub mod scripts;
mod silence;

use std::rc::Rc;

pub use refusals::MAX_AGE as MAX_REFUSAL_AGE;

use super::backend::{Backend, Urgency};
use super::counter_command::{Counted, CounterCommand};
use crate::executor::{Eventually, Executor};
use crate::idempotency::{Command, Found, Inspection, Operation, StoredResponse};
use crate::metrics::Metrics;
use crate::policy::Failure;
use crate::{Millis, config};
use channel::Channel;
use counters::Counters;
use link::{Lane, Link};
use reconnect::Reconnect;
use scripts::Scripts;

/// How a driver reaches Redis.
pub(crate) trait Transport {
    /// Sends `count` commands in RESP, and returns their replies in RESP. `None` if those do not
    /// come within `timeout`. A reply that comes later must never be returned for another exchange.
    fn exchange<'a>(
        &'a self,
        cluster: &'a str,
        commands: Vec<u8>,
        count: usize,
        timeout: Millis,
    ) -> Eventually<'a, Option<Vec<u8>>>;
}

pub struct Redis {
    counters: Counters,
    for_records: Rc<Link>,
    for_background: Rc<Link>,
    scripts: Rc<Scripts>,
}

impl Redis {
    pub(crate) fn on(
        transport: Rc<dyn Transport>,
        config: config::Redis,
        namespace: &str,
        executor: Rc<Executor>,
        metrics: Rc<Metrics>,
    ) -> Self {
        let (channel, reconnect) =
            (Channel::new(config, executor, transport), Rc::<Reconnect>::default());
        // Each has callouts and a breaker of its own, so that large responses cannot time out the
        // limits, and writes that nobody waits for cannot shut out those that somebody does.
        let [for_limits, for_records, for_background] =
            [Lane::Limits, Lane::Records, Lane::Background]
                .map(|lane| Link::new(lane, channel.clone(), reconnect.clone(), metrics.clone()));
        let scripts = Rc::new(Scripts::new(namespace));
        Self {
            counters: Counters::new(channel, for_limits, for_background.clone(), scripts.clone()),
            for_records,
            for_background,
            scripts,
        }
    }

    pub fn is_short_circuited(&self) -> bool {
        self.for_records.is_short_circuited()
    }

    pub fn maintain(&self) {
        self.counters.maintain();
    }

    pub async fn apply(
        &self,
        operation: &Operation,
        command: &Command,
        is_awaited: bool,
    ) -> Result<Found, Failure> {
        let link = if is_awaited { &self.for_records } else { &self.for_background };
        let reply = link.send(self.scripts.keys(operation, command)).await?;
        scripts::found(reply).ok_or(Failure::Error)
    }

    pub async fn inspect(&self, operation: &Operation) -> Result<Option<Inspection>, Failure> {
        let reply = self.for_records.send(self.scripts.inspect(operation)).await?;
        scripts::inspected(reply).ok_or(Failure::Error)
    }

    pub async fn carry_out(&self, commands: &[CounterCommand<'_>]) -> Vec<Counted> {
        self.counters.count(commands).await
    }
}

impl Backend for Redis {
    fn carry_out<'a>(&'a self, commands: &'a [CounterCommand<'a>]) -> Eventually<'a, Vec<Counted>> {
        Eventually::later(self.carry_out(commands))
    }

    fn apply<'a>(
        &'a self,
        operation: &'a Operation,
        command: &'a Command,
        urgency: Urgency,
    ) -> Eventually<'a, Result<Found, Failure>> {
        Eventually::later(self.apply(operation, command, urgency == Urgency::Awaited))
    }

    fn inspect<'a>(
        &'a self,
        operation: &'a Operation,
    ) -> Eventually<'a, Result<Option<Inspection>, Failure>> {
        Eventually::later(self.inspect(operation))
    }

    fn maintain(&self) {
        self.maintain();
    }

    fn is_sharded(&self) -> bool {
        self.counters.is_sharded()
    }

    fn is_short_circuited(&self) -> bool {
        self.is_short_circuited()
    }

    fn can_return(&self, response: &StoredResponse) -> bool {
        response.can_be_fetched()
    }
}
