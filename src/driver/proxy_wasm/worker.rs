//! The root callbacks of one config on one thread.

use std::cell::Cell;
use std::rc::Rc;

use super::calls::Calls;
use super::platform::{Message, Platform, Routed, StreamId};
use super::redirects::Redirects;
use super::relayed::Relayed;
use super::services::{Hostcalls, executor, services};
use crate::config::{Config, ConfigError};
use crate::engine::Engine;
use crate::executor::Executor;
use crate::metrics::{self, Metrics};

/// One config on one thread. Its methods are called in root callbacks.
pub struct Worker {
    pub(super) engine: Engine,
    pub(super) calls: Rc<Calls>,
    pub(super) redirects: Redirects,
    pub(super) relayed: Relayed,
    /// Whether this Envoy has been seen to say when a request got its connection.
    pub(super) reports_connections: Cell<bool>,
    /// Whether a latch took the last marked request that was checked.
    has_latch: Cell<Option<bool>>,
}

impl Worker {
    /// Reads the keys of `store.encrypt` from the platform, and then does as [`Worker::new`].
    pub fn start(mut config: Config, platform: Rc<dyn Platform>) -> Result<Rc<Self>, ConfigError> {
        if let Err(error) = config.load_keys(|name| platform.variable(name)) {
            metrics::count_missing_key(&*Hostcalls::of(&platform), &config);
            return Err(error);
        }
        Ok(Self::new(config, platform))
    }

    /// Defines the metrics, opens the store and starts the tick.
    pub fn new(config: Config, platform: Rc<dyn Platform>) -> Rc<Self> {
        let calls = Calls::new(platform.clone(), executor(&platform));
        let metrics = Rc::new(Metrics::define(Hostcalls::of(&platform), &config));
        let services = services(&config, &calls, metrics);
        Rc::new(Self {
            engine: Engine::new(config, services),
            calls,
            redirects: Redirects::default(),
            relayed: Relayed::default(),
            reports_connections: Cell::new(false),
            has_latch: Cell::new(None),
        })
    }

    /// The tick that [`Platform::set_tick`] asked for.
    pub fn on_tick(self: &Rc<Self>) {
        self.engine.on_tick();
    }

    /// The root callback that [`Platform::nudge`] asked for.
    pub fn on_nudge(&self) {
        self.executor().turn(|| ());
    }

    /// A [call](Platform::call) has ended, perhaps with no response at all.
    pub fn on_answer(&self, token: u32, answer: Option<Message>) {
        self.executor().turn(|| self.calls.on_response(token, answer));
    }

    /// The relay holds a request that it was [asked](super::Streams::ask_relay) to, on its connection.
    pub fn on_routed(&self, stream: StreamId, routed: Routed) {
        self.executor().turn(|| self.relayed.on_report(stream, routed));
    }

    /// Whether the worker can be dropped, once its streams have ended, with nothing lost.
    pub fn is_idle(&self) -> bool {
        self.calls.is_idle()
    }

    /// Publishes what only this worker knows. Call it before dropping the worker.
    pub fn close(&self) {
        self.engine.publish();
    }

    pub(super) fn platform(&self) -> &dyn Platform {
        &*self.calls.platform
    }

    pub(super) fn executor(&self) -> &Executor {
        &self.calls.executor
    }

    pub(super) fn has_checked_latch(&self) -> bool {
        self.has_latch.get().is_some()
    }

    /// Logs when the latch goes missing, and not for each request after that.
    pub(super) fn record_latch(&self, is_there: bool) {
        if self.has_latch.replace(Some(is_there)) != Some(false) && !is_there {
            log::error!(
                "the latch is missing: load this module again, as the next filter, with the config {{\"role\": \"latch\"}}"
            );
        }
    }
}
