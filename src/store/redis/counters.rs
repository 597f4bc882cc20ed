//! Counting in Redis: in one script where the keys are on one server, and key by key on shards.

use std::cell::Cell;
use std::rc::Rc;

use super::channel::Channel;
use super::link::{Failed, Link};
use super::refusals::Refusals;
use super::resp::Value;
use super::scripts::{self, Call, Scripts};
use crate::rate_limit::LimitStatus;
use crate::runtime::Promise;
use crate::store::{Action, Charge, Counted, Failure, is_admitted};

/// After this many tries that came too late, a charge goes with no deadline.
const TRIES_WITH_DEADLINE: u64 = 2;

pub struct Counters {
    channel: Rc<Channel>,
    link: Rc<Link>,
    background: Rc<Link>,
    scripts: Rc<Scripts>,
    refusals: Refusals,
    /// By the config, or because the server has said so.
    is_sharded: Cell<bool>,
}

impl Counters {
    pub fn new(
        channel: Rc<Channel>,
        link: Rc<Link>,
        background: Rc<Link>,
        scripts: Rc<Scripts>,
    ) -> Self {
        let refusals = Refusals::default();
        let is_sharded = Cell::new(channel.config.sharded);
        Self { channel, link, background, scripts, refusals, is_sharded }
    }

    pub fn is_sharded(&self) -> bool {
        self.is_sharded.get()
    }

    pub fn maintain(&self) {
        self.refusals.forget_old(self.channel.runtime.now());
    }

    pub async fn count(&self, charges: &[Charge<'_>]) -> Vec<Counted> {
        let (call, asked) = (self.scripts.limits(charges), self.channel.runtime.now());
        if let Some(counted) = self.refusals.recall(&call, asked) {
            return counted;
        }
        let together = if self.is_sharded.get() && charges.len() > 1 {
            Err(Failed::CrossSlot)
        } else {
            self.count_together(&call, charges).await
        };
        let counted = match together {
            Ok(counted) => counted,
            Err(Failed::CrossSlot) => Box::pin(self.count_apart(charges)).await,
            Err(failed) => vec![Err(failed.into()); charges.len()],
        };
        self.refusals.note(call, charges, &counted, asked..self.channel.runtime.recently());
        counted
    }

    /// A server that wakes from a pause carries out what it was sent, although those requests have
    /// had their failure policy. So a charge is void after a deadline on the server's clock.
    async fn count_together(
        &self,
        call: &Call,
        charges: &[Charge<'_>],
    ) -> Result<Vec<Counted>, Failed> {
        let Channel { config, runtime, clock, .. } = &*self.channel;
        let began = runtime.recently();
        for tries in 0..=TRIES_WITH_DEADLINE {
            let (mut call, asked) = (call.clone(), runtime.recently());
            if tries < TRIES_WITH_DEADLINE {
                // The request is still waiting, so what made the last try late was a busy proxy.
                call.valid_for = Some(config.timeout + 2 * asked.saturating_sub(began));
            }
            let reply = match self.link.send(call).reply().await {
                Err(Failed::Overdue(late)) => {
                    self.refund_if_charged(late, charges);
                    return Err(Failed::With(Failure::Unreachable));
                }
                reply => reply?,
            };
            if let Some(time) = scripts::server_time(&reply) {
                clock.learn(time, asked..runtime.recently());
            }
            if !scripts::is_too_late(&reply) {
                return Ok(self.read(&reply, charges));
            }
        }
        Err(Failed::With(Failure::Error))
    }

    fn read(&self, reply: &Value, charges: &[Charge]) -> Vec<Counted> {
        scripts::counted(reply, charges.len(), |index, why| {
            let name = &charges[index].limit.name;
            self.link.report(&format!("a counter of the limit \"{name}\" is unreadable: {why}"));
        })
    }

    /// For a charge that met its deadline, but whose reply did not.
    fn refund_if_charged(&self, late: Promise<Option<Value>>, charges: &[Charge]) {
        let describe = |it: &Charge| (self.scripts.counter_key(it), it.budget, it.action);
        let charges: Vec<_> = charges.iter().map(describe).collect();
        let (scripts, background) = (self.scripts.clone(), self.background.clone());
        let runtime = self.channel.runtime.clone();
        self.channel.runtime.spawn(async move {
            let Some(reply) = runtime.wait(late).await else { return };
            let counted = scripts::counted(&reply, charges.len(), |_, _| ());
            let lines = || charges.iter().zip(&counted);
            if lines().any(|((_, _, action), counted)| action.is_refused_by(counted)) {
                return;
            }
            for ((key, budget, action), counted) in lines() {
                if let Ok(LimitStatus { wait: 0, at, .. }) = counted
                    && action.spends()
                {
                    background.send(scripts.refund(key, budget, *at));
                }
            }
        });
    }

    /// Shards have no transaction across keys: check all, charge in order, undo on a refusal.
    async fn count_apart(&self, charges: &[Charge<'_>]) -> Vec<Counted> {
        if !self.is_sharded.replace(true) {
            log::warn!(
                "Redis is a cluster, so a request's limits are now counted one by one; set store.redis.sharded"
            );
        }
        let check = |charge: &Charge| {
            let action = if charge.action.spends() { Action::Peek } else { charge.action };
            self.link.send(self.scripts.limits(&[Charge { action, ..*charge }]))
        };
        // All are sent before any is awaited.
        let checks: Vec<_> = charges.iter().map(check).collect();
        let mut counted = Vec::with_capacity(charges.len());
        for (charge, check) in charges.iter().zip(checks) {
            let reply = check.reply().await.map_err(Failure::from);
            counted.push(reply.and_then(|reply| self.read(&reply, &[*charge])[0]));
        }
        let mut charged = Vec::new();
        for (index, charge) in charges.iter().enumerate() {
            if charge.action.spends() && counted[index].is_ok() && is_admitted(charges, &counted) {
                counted[index] = self.count_one(charge, charge.action).await;
                charged.extend(
                    counted[index]
                        .ok()
                        .filter(LimitStatus::fits)
                        .map(|standing| (index, standing.at)),
                );
            }
        }
        if !is_admitted(charges, &counted) {
            for (index, at) in charged {
                let refunded = self.count_one(&charges[index], Action::Refund(at)).await;
                counted[index] =
                    refunded.map(|standing| LimitStatus { wait: 0, ..standing }).or(counted[index]);
            }
        }
        counted
    }

    async fn count_one(&self, charge: &Charge<'_>, action: Action) -> Counted {
        let charges = [Charge { action, ..*charge }];
        self.count_together(&self.scripts.limits(&charges), &charges).await?[0]
    }
}
