//! One worker's callouts to the bridge. Behind it they share redis_proxy's connection to each server.

use std::cell::Cell;
use std::rc::Rc;

use super::Transport;
use super::clock::ServerClock;
use super::pacer::Pacer;
use super::resp::{self, Value};
use super::silence::{Callout, Silence};
use crate::Millis;
use crate::config;
use crate::executor::Executor;

/// Added to `timeout` for Envoy's timer on a callout, which is only a backstop: [`Silence`] keeps
/// the deadline, and redis_proxy's `op_timeout` ends the callouts to a hung server.
const BACKSTOP: Millis = 30_000;
/// redis_proxy passes on only whole values, so a large one is silent while it travels.
const TIME_FOR_A_MIB: Millis = 32;
/// Half of the time by which the rendered `op_timeout` exceeds `timeout`.
const STALL: Millis = 500;

pub(super) struct Channel {
    pub config: config::Redis,
    pub executor: Rc<Executor>,
    pub silence: Rc<Silence>,
    pub pacer: Rc<Pacer>,
    pub clock: ServerClock,
    transport: Rc<dyn Transport>,
    sent: Cell<u64>,
    in_flight: Cell<usize>,
    /// Callouts up to this number may have lost their connection through no fault of the server.
    cut_through: Cell<u64>,
    is_cutting: Cell<bool>,
}

impl Channel {
    pub(super) fn new(
        config: config::Redis,
        executor: Rc<Executor>,
        transport: Rc<dyn Transport>,
    ) -> Rc<Self> {
        Rc::new(Self {
            silence: Silence::new(executor.clone(), config.timeout),
            pacer: Pacer::new(),
            clock: ServerClock::default(),
            config,
            executor,
            transport,
            sent: Cell::new(0),
            in_flight: Cell::new(0),
            cut_through: Cell::new(0),
            is_cutting: Cell::new(false),
        })
    }

    /// For a callout that is about to move `size` bytes, there and back.
    pub(super) fn begin(&self, commands: usize, size: usize) -> Callout {
        self.sent.set(self.sent.get() + 1);
        Callout {
            number: self.sent.get(),
            commands: commands as u64,
            sent: self.executor.now(),
            counted: self.silence.counted(),
            timeout: self.config.timeout + (size >> 20) as u64 * TIME_FOR_A_MIB,
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight.get()
    }

    /// One reply for each of `count` commands, or none at all.
    pub(super) async fn exchange(&self, commands: Vec<u8>, count: usize) -> Option<Vec<Value>> {
        let (cluster, timeout) = (&self.config.envoy_cluster, self.config.timeout + BACKSTOP);
        self.in_flight.set(self.in_flight.get() + 1);
        let replies = self.transport.exchange(cluster, commands, count, timeout).await;
        self.in_flight.set(self.in_flight.get() - 1);
        resp::read_all(&replies?).filter(|replies| replies.len() == count)
    }

    /// Sends a command that makes the server close the connection, and returns its reply.
    pub(super) async fn cut(&self, command: &[u8]) -> Option<Value> {
        self.is_cutting.set(true);
        // The second copy is never read. Its failure shows that redis_proxy has seen the close.
        let replies = self.exchange(command.repeat(2), 2).await;
        self.is_cutting.set(false);
        self.cut_through.set(self.sent.get());
        replies?.into_iter().next()
    }

    /// Whether a callout that failed before it was overdue did so because of this proxy.
    pub(super) fn is_to_blame(&self, callout: Callout, now: Millis) -> bool {
        // Only a busy worker is not overdue by now. redis_proxy's own timer makes no such allowance,
        // and drops the connection with every callout that is on it.
        if now.saturating_sub(callout.sent) > callout.timeout + STALL {
            self.cut_through.set(self.sent.get());
        }
        self.is_cutting.get() || callout.number <= self.cut_through.get()
    }
}
