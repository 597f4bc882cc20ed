//! Counting in Redis: in one script where the keys are on one server, and key by key on shards.

use std::cell::Cell;
use std::rc::Rc;

use super::channel::Channel;
use super::link::{Failed, Link};
use super::refusals::Refusals;
use super::resp::Value;
use super::scripts::{self, Call, Scripts};
use crate::executor::Promise;
use crate::policy::Failure;
use crate::store::all_or_none::{CheckThenUndo, is_refusal, refund_for};
use crate::store::counter_command::{Action, Counted, CounterCommand};

/// After this many tries that came too late, a charge goes with no deadline.
const TRIES_WITH_DEADLINE: u64 = 2;

pub(super) struct Counters {
    channel: Rc<Channel>,
    link: Rc<Link>,
    background: Rc<Link>,
    scripts: Rc<Scripts>,
    refusals: Refusals,
    /// By the config, or because the server has said so.
    is_sharded: Cell<bool>,
}

impl Counters {
    pub(super) fn new(
        channel: Rc<Channel>,
        link: Rc<Link>,
        background: Rc<Link>,
        scripts: Rc<Scripts>,
    ) -> Self {
        let refusals = Refusals::default();
        let is_sharded = Cell::new(channel.config.sharded);
        Self { channel, link, background, scripts, refusals, is_sharded }
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.is_sharded.get()
    }

    pub(super) fn maintain(&self) {
        self.refusals.forget_old(self.channel.executor.now());
    }

    pub(super) async fn count(&self, commands: &[CounterCommand<'_>]) -> Vec<Counted> {
        let (call, asked) = (self.scripts.counters(commands), self.channel.executor.now());
        if let Some(counted) = self.refusals.recall(&call, asked) {
            return counted;
        }
        let together = if self.is_sharded.get() && commands.len() > 1 {
            Err(Failed::CrossSlot)
        } else {
            self.count_together(&call, commands).await
        };
        let counted = match together {
            Ok(counted) => counted,
            Err(Failed::CrossSlot) => Box::pin(self.count_apart(commands)).await,
            Err(failed) => vec![Err(failed.into()); commands.len()],
        };
        self.refusals.remember(call, commands, &counted, asked..self.channel.executor.coarse_now());
        counted
    }

    /// A server that wakes from a pause carries out what it was sent, although those requests have
    /// had their failure policy. So a charge is void after a deadline on the server's clock.
    async fn count_together(
        &self,
        call: &Call,
        commands: &[CounterCommand<'_>],
    ) -> Result<Vec<Counted>, Failed> {
        let Channel { config, executor, clock, .. } = &*self.channel;
        let began = executor.coarse_now();
        for tries in 0..=TRIES_WITH_DEADLINE {
            let (mut call, asked) = (call.clone(), executor.coarse_now());
            if tries < TRIES_WITH_DEADLINE {
                // The request is still waiting, so what made the last try late was a busy proxy.
                call.valid_for = Some(config.timeout + 2 * asked.saturating_sub(began));
            }
            let reply = match self.link.send(call).await {
                Err(Failed::Overdue(late)) => {
                    self.refund_if_charged(late, commands);
                    return Err(Failed::With(Failure::Unreachable));
                }
                reply => reply?,
            };
            if let Some(time) = scripts::server_time(&reply) {
                clock.learn(time, asked..executor.coarse_now());
            }
            if !scripts::is_too_late(&reply) {
                return Ok(self.read(&reply, commands));
            }
        }
        Err(Failed::With(Failure::Error))
    }

    fn read(&self, reply: &Value, commands: &[CounterCommand]) -> Vec<Counted> {
        scripts::counted(reply, commands.len(), |index, why| {
            let name = &commands[index].limit.name;
            self.link.report(&format!("a counter of the limit \"{name}\" is unreadable: {why}"));
        })
    }

    /// For a charge that met its deadline, but whose reply did not.
    fn refund_if_charged(&self, late: Promise<Option<Value>>, commands: &[CounterCommand]) {
        if !commands.iter().any(CounterCommand::spends) {
            return;
        }
        let describe =
            |it: &CounterCommand| (self.scripts.counter_key(it), it.budget, it.terms, it.action);
        let commands: Vec<_> = commands.iter().map(describe).collect();
        let (scripts, background) = (self.scripts.clone(), self.background.clone());
        self.channel.executor.spawn(async move {
            let Some(reply) = late.await else { return };
            let counted = scripts::counted(&reply, commands.len(), |_, _| ());
            let results = || commands.iter().zip(&counted);
            if results().any(|((.., action), counted)| is_refusal(*action, counted)) {
                return;
            }
            for ((key, budget, terms, action), counted) in results() {
                if let Some(Action::Refund(at)) = refund_for(*action, *terms, counted) {
                    background.send(scripts.refund(key, budget, *terms, at));
                }
            }
        });
    }

    /// Shards have no transaction across keys.
    async fn count_apart(&self, commands: &[CounterCommand<'_>]) -> Vec<Counted> {
        if !self.is_sharded.replace(true) {
            log::warn!(
                "Redis is a cluster, so a request's limits are now counted one by one; set store.redis.sharded"
            );
        }
        let check = |command: &CounterCommand| {
            let action = CheckThenUndo::checking(command.action);
            self.link.send(self.scripts.counters(&[CounterCommand { action, ..*command }]))
        };
        // All are sent before any is awaited.
        let replies: Vec<_> = commands.iter().map(check).collect();
        let mut checked = Vec::with_capacity(commands.len());
        for (command, reply) in commands.iter().zip(replies) {
            let reply = reply.await.map_err(Failure::from);
            checked.push(reply.and_then(|reply| self.read(&reply, &[*command])[0]));
        }
        let mut plan = CheckThenUndo::new(commands, checked);
        while let Some((index, action)) = plan.next_step() {
            plan.record(index, self.count_one(&commands[index], action).await);
        }
        plan.finish()
    }

    async fn count_one(&self, command: &CounterCommand<'_>, action: Action) -> Counted {
        let commands = [CounterCommand { action, ..*command }];
        self.count_together(&self.scripts.counters(&commands), &commands).await?[0]
    }
}
