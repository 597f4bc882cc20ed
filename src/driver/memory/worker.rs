//! One config on one thread.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use super::exchange::Exchange;
use super::frames::Properties;
use super::services::{Machine, Schedule};
use super::stream::MemoryStream;
use crate::Millis;
use crate::buffer_budget::BufferBudget;
use crate::config::Config;
use crate::engine::{self, Engine, Matched, Stream};
use crate::executor::{Executor, Task};
use crate::headers::Headers;
use crate::metrics::Metrics;
use crate::request::Head;
use crate::store::Services;

/// One worker of a [`Proxy`](super::Proxy). Dropping it stops its requests where they stand, as a
/// crash would.
pub struct Worker(pub(super) Rc<Thread>);

pub(super) struct Thread {
    pub executor: Rc<Executor>,
    pub has_stopped: Cell<bool>,
    engine: Engine,
    schedule: Rc<Schedule>,
}

impl Worker {
    pub(super) fn new(config: Config, machine: Rc<Machine>) -> Self {
        let (wants_turn, period, next_tick) = Default::default();
        let schedule =
            Rc::new(Schedule { machine: machine.clone(), wants_turn, period, next_tick });
        let executor = Executor::new(schedule.clone(), usize::MAX);
        let services = Services {
            executor: executor.clone(),
            metrics: Rc::new(Metrics::define(machine.clone(), &config)),
            buffers: BufferBudget::new(Rc::default(), config.max_buffered, config.largest_buffer),
            shared_data: machine,
            transport: None,
        };
        let engine = Engine::new(config, services);
        Self(Rc::new(Thread { executor, has_stopped: Cell::new(false), engine, schedule }))
    }

    /// Takes the headers of a request. With `is_last`, it has no body.
    pub fn begin(&self, mut headers: Headers, is_last: bool, properties: Properties) -> Exchange {
        let executor = self.0.executor.clone();
        self.0.engine.remove_forged_report(&mut headers);
        let stream = Rc::new(MemoryStream::new(headers.clone(), is_last, properties, executor));
        let task = Task::new(serve(self.0.clone(), stream.clone(), Head::new(headers)));
        Exchange::start(self.0.clone(), stream, task)
    }

    /// When it next has timers or housekeeping to see to.
    pub fn next_tick(&self) -> Millis {
        self.0.next_tick()
    }

    /// Sees to them, if that time has come.
    pub fn tick_if_due(&self) {
        self.0.tick_if_due();
    }

    /// Sees to them now.
    pub fn tick(&self) {
        self.0.tick_with(|| self.0.engine.on_tick());
    }

    /// Whether it can be dropped, once its exchanges have ended, with nothing lost.
    pub fn is_idle(&self) -> bool {
        self.0.executor.is_idle()
    }

    /// Stops it in good order: it first publishes what only it knows.
    pub fn close(self) {
        self.0.engine.publish();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.has_stopped.set(true);
        self.0.executor.abort_all();
    }
}

impl Thread {
    pub(super) fn next_tick(&self) -> Millis {
        self.schedule.next_tick.get()
    }

    pub(super) fn tick_if_due(&self) {
        if self.executor.now() >= self.next_tick() {
            self.tick_with(|| self.engine.on_tick());
        }
    }

    /// A tick without the engine's housekeeping.
    pub(super) fn wake_sleepers(&self) {
        self.tick_with(|| self.executor.on_tick(false));
    }

    fn tick_with(&self, on_tick: impl FnOnce()) {
        self.schedule.next_tick.set(self.executor.now() + self.schedule.period.get());
        on_tick();
        self.run_ready();
    }

    pub(super) fn run_ready(&self) {
        while self.schedule.wants_turn.take() {
            self.executor.turn(|| ());
        }
    }
}

/// Runs the engine and the stream by turns, so that the engine sees each frame before the next.
async fn serve(thread: Rc<Thread>, stream: Rc<MemoryStream>, head: Head) {
    let mut life = pin!(async {
        match Matched::find(&thread.engine.config, head) {
            Some(matched) => engine::run(&thread.engine, &*stream, &matched).await,
            None => {
                stream.send(&Headers::default());
                stream.deliver();
            }
        }
    });
    let mut has_finished = false;
    poll_fn(|context| {
        loop {
            has_finished = has_finished || life.as_mut().poll(context).is_ready();
            if !stream.advance() {
                let is_over = has_finished && stream.check_open().is_err();
                return if is_over { Poll::Ready(()) } else { Poll::Pending };
            }
        }
    })
    .await;
}
