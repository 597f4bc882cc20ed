//! Runs one worker's `async` code on a host's event loop: tasks, timers and the clock.
//!
//! A task is polled in two ways. A driver polls a request's task in that request's own callbacks.
//! A task that is woken is polled in a *turn*: a callback that belongs to no request.

mod futures;
mod tasks;
mod timers;

use std::cell::Cell;
use std::rc::Rc;

pub(crate) use futures::{Eventually, join_all, unless};
pub use futures::{Promise, until};
pub use tasks::Task;
pub use timers::TICK;

use crate::Millis;
use tasks::Tasks;
use timers::{Sleep, Timers};

/// What the executor needs from its host.
pub(crate) trait EventLoop {
    /// Reads a monotonic clock that all workers share. Its zero is arbitrary.
    fn now(&self) -> Millis;
    /// What [`EventLoop::now`] last returned on this worker.
    fn last_read(&self) -> Millis;
    /// Asks for a call of [`Executor::turn`] soon.
    fn request_turn(&self);
    /// Asks for a tick after every `period`, in place of the ticks asked for before.
    fn set_tick(&self, period: Millis);
}

pub(crate) struct Executor {
    event_loop: Rc<dyn EventLoop>,
    tasks: Tasks,
    timers: Timers,
    polls_per_turn: usize,
    is_in_turn: Cell<bool>,
    has_requested_turn: Cell<bool>,
    /// Whether there has been work since the last tick.
    is_busy: Cell<bool>,
}

impl Executor {
    pub(crate) fn new(event_loop: Rc<dyn EventLoop>, polls_per_turn: usize) -> Rc<Self> {
        Rc::new(Self {
            timers: Timers::new(event_loop.clone()),
            event_loop,
            tasks: Tasks::default(),
            polls_per_turn,
            is_in_turn: Cell::new(false),
            has_requested_turn: Cell::new(false),
            is_busy: Cell::new(false),
        })
    }

    /// Runs a task until it has to wait. From its first poll on, it lives until it is done.
    pub(crate) fn poll(&self, task: &Task) {
        self.tasks.poll(task);
        self.request_turn_if_ready();
    }

    /// Runs a job in a turn, after the tasks that are ready now.
    pub(crate) fn spawn(&self, job: impl Future<Output = ()> + 'static) {
        self.wake(&Task::new(job));
    }

    /// Has a task polled in a turn.
    pub(crate) fn wake(&self, task: &Task) {
        self.tasks.wake(task);
        self.request_turn_if_ready();
    }

    /// The task that is being polled.
    pub(crate) fn current(&self) -> Option<Task> {
        self.tasks.current()
    }

    /// Handles `event`, then polls the tasks that are ready. Those that do not fit in this turn
    /// get another.
    pub(crate) fn turn(&self, event: impl FnOnce()) {
        self.is_in_turn.set(true);
        self.has_requested_turn.set(false);
        event();
        for task in std::iter::from_fn(|| self.tasks.next_ready()).take(self.polls_per_turn) {
            self.tasks.poll(&task);
        }
        self.is_in_turn.set(false);
        self.request_turn_if_ready();
    }

    /// Returns in a turn: at once, if this is one.
    pub(crate) async fn enter_turn(&self) {
        if !self.is_in_turn.get() {
            if let Some(task) = self.current() {
                self.wake(&task);
            }
            until(|| self.is_in_turn.get()).await;
        }
    }

    /// A waker cannot reach the event loop. So whoever may have used one outside a turn calls this.
    pub(crate) fn request_turn_if_ready(&self) {
        if !self.is_in_turn.get()
            && self.tasks.has_ready()
            && !self.has_requested_turn.replace(true)
        {
            self.event_loop.request_turn();
        }
    }

    /// Whether no task is ready or asleep.
    pub(crate) fn is_idle(&self) -> bool {
        !self.tasks.has_ready() && self.timers.is_empty()
    }

    /// Drops every task where it stands. Tasks own what owns the executor, so nothing else frees them.
    pub(crate) fn abort_all(&self) {
        self.tasks.abort_all();
    }

    pub(crate) fn now(&self) -> Millis {
        self.event_loop.now()
    }

    pub(crate) fn last_read(&self) -> Millis {
        self.event_loop.last_read()
    }

    /// The time, at most [`TICK`] ago. On a busy worker this saves a read of the clock.
    pub(crate) fn coarse_now(&self) -> Millis {
        if self.timers.has_slow_ticks() { self.now() } else { self.last_read() }
    }

    pub(crate) fn sleep(&self, span: Millis) -> Sleep<'_> {
        self.timers.sleep(self.now(), span)
    }

    /// A sleep that counts from [`Executor::coarse_now`], and so may end early by that much.
    pub(crate) fn coarse_sleep(&self, span: Millis) -> Sleep<'_> {
        self.timers.sleep(self.coarse_now(), span)
    }

    /// Keeps the ticks fast until the next one at least.
    pub(crate) fn note_work(&self) {
        if !self.is_busy.replace(true) {
            self.resume_fast_ticks();
        }
    }

    pub(crate) fn resume_fast_ticks(&self) {
        self.timers.resume_fast_ticks();
    }

    /// Wakes the sleepers whose time has come. With `may_slow_down`, a worker that has had no work
    /// since the last tick gets its next one later.
    pub(crate) fn on_tick(&self, may_slow_down: bool) {
        let was_busy = self.is_busy.take();
        self.timers.on_tick(may_slow_down && !was_busy);
        self.request_turn_if_ready();
    }
}

#[cfg(test)]
mod tests;
