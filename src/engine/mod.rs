//! The life of a request, on any host.
//!
//! `flow` tells it as one `async fn`: admit the request, send it, and `finish`. The engine sees
//! its host only as a [`Stream`] and the services of a [`Store`], and a driver supplies both.

mod business_id;
mod claim;
mod comparer;
mod counters;
mod delay;
mod detach;
mod door;
mod find_checks;
mod finish;
mod flow;
mod forward;
mod limit_headers;
mod limits;
mod matched;
mod metering;
mod own_headers;
mod pause;
mod queue;
mod read_body;
mod recorder;
mod redirect;
mod refusal;
mod replay;
mod report;
mod request_body;
mod response_body;
mod retry;
mod stream;
mod verdict;

use std::cell::Cell;
use std::rc::Rc;

pub(crate) use counters::add as add_checks;
pub(crate) use detach::LATENESS;
pub(crate) use flow::run;
pub(crate) use limits::Mode;
pub(crate) use matched::Matched;
pub(crate) use request_body::RequestBody;
pub(crate) use response_body::ResponseBody;
pub(crate) use stream::{
    CallResult, Delivery, Gone, Hop, NoCall, ReplyStyle, RoutedCall, Stream, Undetached,
};

use crate::Millis;
use crate::buffer_budget::BufferBudget;
use crate::config::Config;
use crate::executor::{Executor, TICK};
use crate::metrics::Metrics;
use crate::store::{Services, Store};
use queue::Queues;

/// What the requests of one config on one thread share.
pub(crate) struct Engine {
    pub config: Config,
    executor: Rc<Executor>,
    metrics: Rc<Metrics>,
    buffers: BufferBudget,
    store: Rc<Store>,
    queues: Queues,
    maintained_at: Cell<Millis>,
}

impl Engine {
    pub(crate) fn new(config: Config, services: Services) -> Self {
        Self {
            executor: services.executor.clone(),
            metrics: services.metrics.clone(),
            buffers: services.buffers.clone(),
            store: Rc::new(Store::open(&config, services)),
            queues: Queues::default(),
            maintained_at: Cell::new(0),
            config,
        }
    }

    /// Call it on each tick that the executor has asked for.
    pub(crate) fn on_tick(&self) {
        self.executor.turn(|| {
            self.executor.on_tick(!self.store.has_leases());
            let now = self.executor.now();
            // Sleepers can make ticks come every millisecond.
            if now.abs_diff(self.maintained_at.get()) >= TICK / 2 {
                self.maintained_at.set(now);
                self.store.renew_leases(now);
                self.publish();
            }
        });
    }

    /// Publishes what only this worker knows: its use of shared memory, and its counts.
    pub(crate) fn publish(&self) {
        self.store.maintain();
        self.metrics.flush();
    }
}
