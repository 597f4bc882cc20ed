//! Any number of timers, on the one periodic tick that a host gives a worker.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::EventLoop;
use crate::Millis;

/// The longest time between two ticks while there are requests.
pub const TICK: Millis = 250;
/// The same on a worker that has none. Waking an idle thread is most of a tick's cost.
const SLOW_TICK: Millis = 2000;

/// A deadline, and then a serial number, so that equal deadlines fire in the order of their making.
type Key = (Millis, u64);

pub(super) struct Timers {
    event_loop: Rc<dyn EventLoop>,
    sleepers: RefCell<BTreeMap<Key, Waker>>,
    next_serial: Cell<u64>,
    period: Cell<Millis>,
    next_tick: Cell<Millis>,
}

impl Timers {
    pub(super) fn new(event_loop: Rc<dyn EventLoop>) -> Self {
        event_loop.set_tick(TICK);
        Self {
            sleepers: RefCell::default(),
            next_serial: Cell::new(0),
            period: Cell::new(TICK),
            next_tick: Cell::new(event_loop.now() + TICK),
            event_loop,
        }
    }

    pub(super) fn sleep(&self, start: Millis, span: Millis) -> Sleep<'_> {
        Sleep { timers: self, start, span, key: None }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sleepers.borrow().is_empty()
    }

    pub(super) fn has_slow_ticks(&self) -> bool {
        self.period.get() > TICK
    }

    pub(super) fn resume_fast_ticks(&self) {
        if self.has_slow_ticks() {
            self.set_tick(TICK, self.event_loop.now());
        }
    }

    pub(super) fn on_tick(&self, is_quiet: bool) {
        let now = self.event_loop.now();
        let mut sleepers = self.sleepers.borrow_mut();
        while let Some(first) = sleepers.first_entry()
            && first.key().0 <= now
        {
            first.remove().wake();
        }
        let period = match sleepers.keys().next() {
            Some((deadline, _)) => TICK.min(deadline - now),
            None if is_quiet => SLOW_TICK,
            None => TICK,
        };
        if period == self.period.get() {
            // The host repeats the tick by itself.
            self.next_tick.set(now + period);
        } else {
            self.set_tick(period, now);
        }
    }

    fn add(&self, start: Millis, span: Millis, waker: Waker) -> Key {
        let key = (start + span, self.next_serial.replace(self.next_serial.get() + 1));
        self.sleepers.borrow_mut().insert(key, waker);
        if start + span < self.next_tick.get() {
            // A period of zero would stop the tick.
            self.set_tick(span.max(1), start);
        }
        key
    }

    fn set_tick(&self, period: Millis, now: Millis) {
        self.event_loop.set_tick(period);
        self.period.set(period);
        self.next_tick.set(now + period);
    }
}

/// Ready after the first tick at or past its deadline. Dropping it cancels its timer.
pub(crate) struct Sleep<'a> {
    timers: &'a Timers,
    start: Millis,
    span: Millis,
    /// Set by the first poll.
    key: Option<Key>,
}

impl Future for Sleep<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        let Some(key) = self.key else {
            self.key = Some(self.timers.add(self.start, self.span, context.waker().clone()));
            return Poll::Pending;
        };
        match self.timers.sleepers.borrow_mut().get_mut(&key) {
            Some(waker) => {
                waker.clone_from(context.waker());
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }
}

impl Drop for Sleep<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.timers.sleepers.borrow_mut().remove(&key);
        }
    }
}
