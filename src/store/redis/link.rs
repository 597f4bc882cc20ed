//! Carries script calls to the bridge. Those made in one turn of Envoy's event loop share a callout.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;

use super::breaker::{Breaker, failure_of};
use super::channel::Channel;
use super::reconnect::Reconnect;
use super::resp::Value;
use super::scripts::Call;
use super::silence::Callout;
use crate::executor::Promise;
use crate::metrics::Metrics;
use crate::policy::Failure;

/// Callouts to a hung shard pile up until redis_proxy ends them. Past this many, shards share callouts.
const CROWDED: usize = 8192;
/// A call looks at this many of the latest batches for one to join.
const LOOK_BACK: usize = 8;
/// A call that moves more bytes than this travels alone. Envoy buffers only 32 MiB of a callout's response.
const LARGE: usize = 1 << 20;
/// A call that this proxy keeps losing fails once it has been sent again this often.
const MAX_REPEATS: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Limits,
    Records,
    /// Lease renewals and late writes. No request waits for them, so they are never short-circuited.
    Background,
}

pub(super) struct Link {
    lane: Lane,
    channel: Rc<Channel>,
    reconnect: Rc<Reconnect>,
    metrics: Rc<Metrics>,
    /// Each batch has one task, started by its first call. The rest join before the task runs.
    outbox: RefCell<VecDeque<Vec<Waiting>>>,
    breaker: Breaker,
}

struct Waiting {
    call: Call,
    repeats: u8,
    reply: Promise<Result<Value, Failed>>,
}

pub enum Failed {
    With(Failure),
    /// The keys are in different slots of a Redis Cluster.
    CrossSlot,
    /// Redis is silent. The promise is for the reply, if one still comes.
    Overdue(Promise<Option<Value>>),
}

impl From<Failed> for Failure {
    fn from(failed: Failed) -> Self {
        match failed {
            Failed::With(failure) => failure,
            Failed::CrossSlot => Self::Error,
            Failed::Overdue(_) => Self::Unreachable,
        }
    }
}

impl Link {
    pub(super) fn new(
        lane: Lane,
        channel: Rc<Channel>,
        reconnect: Rc<Reconnect>,
        metrics: Rc<Metrics>,
    ) -> Rc<Self> {
        let (outbox, breaker) = Default::default();
        Rc::new(Self { lane, channel, reconnect, metrics, outbox, breaker })
    }

    pub(super) fn is_short_circuited(&self) -> bool {
        self.breaker.is_open(|| self.channel.executor.now())
    }

    /// The call is on its way whether or not its reply is awaited.
    pub(super) fn send(self: &Rc<Self>, call: Call) -> Promise<Result<Value, Failed>> {
        let (executor, reply) = (&self.channel.executor, Promise::default());
        // Not a new reading, which could let a probe out after `is_short_circuited` said that none would go.
        if self.breaker.admits(|| executor.last_read()) {
            self.post(Waiting { call, repeats: 0, reply: reply.clone() });
        } else {
            reply.fulfil(Err(Failed::With(Failure::Unreachable)));
        }
        reply
    }

    /// Logs an error from the server, now and then.
    pub(super) fn report(&self, error: &str) {
        self.breaker.report(error, self.channel.executor.coarse_now());
    }

    fn post(self: &Rc<Self>, waiting: Waiting) {
        // A record may carry a stored response.
        let max_calls = if self.lane == Lane::Limits { 64 } else { 8 };
        let mut outbox = self.outbox.borrow_mut();
        // Replies come in order, so a slow shard would hold up the others in its callout.
        let is_by_key = self.channel.config.sharded && self.channel.in_flight() < CROWDED;
        let may_share = |other: &Waiting| {
            waiting.call.size().max(other.call.size()) <= LARGE
                && (!is_by_key || other.call.first_key() == waiting.call.first_key())
        };
        let mut latest = outbox.iter_mut().rev().take(LOOK_BACK);
        match latest.find(|batch| batch.len() < max_calls && batch.first().is_some_and(may_share)) {
            Some(batch) => batch.push(waiting),
            None => {
                outbox.push_back(vec![waiting]);
                self.channel.executor.spawn(self.clone().deliver());
            }
        }
    }

    async fn deliver(self: Rc<Self>) {
        let slot = self.channel.pacer.enter().await;
        let Some(batch) = self.outbox.borrow_mut().pop_front() else { return };
        let size = batch.iter().map(|waiting| waiting.call.size()).sum();
        let callout = self.channel.begin(batch.len(), size);
        let mut commands = Vec::new();
        for Waiting { call, .. } in &batch {
            let deadline = call.valid_for.map(|span| self.channel.clock.at(callout.sent + span));
            call.write_with(deadline, &mut commands);
        }
        let mut exchange = pin!(self.channel.exchange(commands, batch.len()));
        if let Some(replies) = self.channel.silence.wait(callout, slot, exchange.as_mut()).await {
            return self.hand_out(callout, batch, replies.unwrap_or_default());
        }

        let promises = self.give_up(batch);
        let replies = exchange.await.unwrap_or_default();
        self.record_end(callout, &replies);
        let mut replies = replies.into_iter();
        for promise in promises {
            promise.fulfil(replies.next());
        }
    }

    fn hand_out(self: &Rc<Self>, callout: Callout, batch: Vec<Waiting>, replies: Vec<Value>) {
        let is_answered = self.record_end(callout, &replies);
        let now = self.channel.executor.last_read();
        let is_lost = replies.is_empty() || !replies.iter().all(is_from_server);
        let is_our_fault = is_lost && self.channel.is_to_blame(callout, now);
        let (mut replies, mut has_failed) = (replies.into_iter(), false);
        let mut is_script_sent = false;
        for Waiting { call, repeats, reply } in batch {
            let value = replies.next();
            let may_repeat = is_our_fault && call.is_repeatable && repeats < MAX_REPEATS;
            if may_repeat && !value.as_ref().is_some_and(is_from_server) {
                self.post(Waiting { call, repeats: repeats + 1, reply });
                continue;
            }
            let result = match value {
                Some(Value::Error(text)) if text.starts_with("NOSCRIPT") && !call.has_source() => {
                    // One copy of the script serves the batch, unless this call has missed it before.
                    let call =
                        if is_script_sent && repeats == 0 { call } else { call.with_source() };
                    is_script_sent = true;
                    self.post(Waiting { call, repeats: repeats + 1, reply });
                    continue;
                }
                Some(Value::Error(text)) if text.starts_with("CROSSSLOT") => Err(Failed::CrossSlot),
                Some(Value::Error(text)) => {
                    self.breaker.report(&text, now);
                    self.reconnect.on_error(&self.channel, &text, call.first_key(), now);
                    Err(Failed::With(failure_of(&text)))
                }
                Some(value) => Ok(value),
                None => Err(Failed::With(Failure::Unreachable)),
            };
            has_failed |= result.is_err();
            reply.fulfil(result);
        }
        if has_failed && !is_answered && !is_our_fault {
            self.record_silence();
        }
    }

    /// Fails the calls, and lets go of their arguments. Returns the promises of their late replies.
    fn give_up(&self, batch: Vec<Waiting>) -> Vec<Promise<Option<Value>>> {
        self.record_silence();
        let give_up = |waiting: Waiting| {
            let late = Promise::default();
            waiting.reply.fulfil(Err(Failed::Overdue(late.clone())));
            late
        };
        batch.into_iter().map(give_up).collect()
    }

    /// Returns whether the server answered. A late reply shows that it is back, too.
    fn record_end(&self, callout: Callout, replies: &[Value]) -> bool {
        let now = self.channel.executor.now();
        self.metrics.store_latency(now.saturating_sub(callout.sent));
        let is_answered = replies.iter().any(is_from_server);
        if is_answered {
            // One server's reply speaks for all callouts. One shard's does not.
            let counted = if self.channel.config.sharded { callout.counted } else { 0 };
            self.channel.silence.hear(counted, now);
            self.breaker.record(true, &self.channel.config.envoy_cluster, now);
        }
        is_answered
    }

    fn record_silence(&self) {
        let Channel { config, executor, .. } = &*self.channel;
        if config.sharded {
            // Only Envoy knows which keys share that shard, and the others must not be shut out.
            self.report("a shard does not answer");
        } else if self.lane != Lane::Background {
            self.breaker.record(false, &config.envoy_cluster, executor.coarse_now());
        }
    }
}

/// Whether a reply is the server's own, and not redis_proxy's word that there is none.
fn is_from_server(reply: &Value) -> bool {
    !matches!(reply, Value::Error(text) if failure_of(text) == Failure::Unreachable)
}
