//! What the requests of one config on one thread share.

use std::cell::Cell;
use std::rc::Rc;

use super::leases::Leases;
use super::queue::Queues;
use super::redirect::Redirects;
use crate::Millis;
use crate::buffer_budget::BufferBudget;
use crate::config::Config;
use crate::metrics::Metrics;
use crate::platform::{Message, Platform};
use crate::runtime::{Runtime, TICK};
use crate::store::Store;

pub struct Worker {
    pub(super) config: Config,
    pub(super) runtime: Rc<Runtime>,
    pub(super) store: Store,
    pub(super) metrics: Rc<Metrics>,
    pub(super) room: BufferBudget,
    pub(super) queues: Queues,
    pub(super) redirects: Redirects,
    /// Whether this Envoy has been seen to say when a request got its connection.
    pub(super) reports_connections: Cell<bool>,
    /// Whether a latch took the last marked request that was checked.
    latch: Cell<Option<bool>>,
    next_owner: Cell<u64>,
    pub(super) leases: Leases,
    maintained: Cell<Millis>,
    /// Whether there has been work since the last tick.
    is_busy: Cell<bool>,
}

impl Worker {
    pub fn new(config: Config, platform: Rc<dyn Platform>) -> Rc<Self> {
        let runtime = Rc::new(Runtime::new(platform.clone()));
        let metrics = Rc::new(Metrics::new(platform.clone(), &config));
        let buffered = platform.buffered_bytes(&config.namespace);
        Rc::new(Self {
            store: Store::new(&config, &runtime, &metrics),
            room: BufferBudget::new(buffered, config.max_buffered, config.largest_buffer),
            queues: Queues::default(),
            redirects: Redirects::default(),
            reports_connections: Cell::new(false),
            latch: Cell::new(None),
            next_owner: Cell::new(platform.random()),
            leases: Leases::default(),
            maintained: Cell::new(0),
            is_busy: Cell::new(false),
            config,
            runtime,
            metrics,
        })
    }

    pub fn on_tick(self: &Rc<Self>) {
        self.runtime.run_root(|| {
            self.runtime.on_tick(!self.is_busy.take() && self.leases.is_empty());
            let now = self.runtime.now();
            // Sleepers can make ticks come every millisecond.
            if now.abs_diff(self.maintained.get()) >= TICK / 2 {
                self.maintained.set(now);
                self.renew_leases(now);
                self.publish();
            }
        });
    }

    /// The root callback that [`Platform::nudge`] asked for.
    pub fn on_nudge(&self) {
        self.runtime.run_root(|| ());
    }

    /// A call has ended, perhaps with no answer at all.
    pub fn on_answer(&self, token: u32, answer: Option<Message>) {
        self.runtime.run_root(|| self.runtime.on_answer(token, answer));
    }

    /// Whether the worker can be dropped, once its streams have ended, with nothing lost.
    pub fn is_idle(&self) -> bool {
        self.runtime.is_idle()
    }

    /// Publishes what only this worker knows. Call it before dropping the worker.
    pub fn close(&self) {
        self.publish();
    }

    fn publish(&self) {
        self.store.maintain();
        self.metrics.flush();
    }

    pub(super) fn platform(&self) -> &dyn Platform {
        &*self.runtime.platform
    }

    pub(super) fn note_work(&self) {
        if !self.is_busy.replace(true) {
            self.runtime.rouse();
        }
    }

    pub(super) fn new_owner(&self) -> u64 {
        self.next_owner.replace(self.next_owner.get().wrapping_add(1))
    }

    pub(super) fn has_checked_latch(&self) -> bool {
        self.latch.get().is_some()
    }

    pub(super) fn note_latch(&self, is_there: bool) {
        if self.latch.replace(Some(is_there)) != Some(false) && !is_there {
            log::error!(
                "the latch is missing: load this module again, as the next filter, with the config {{\"role\": \"latch\"}}"
            );
        }
    }
}
