//! The requests that `max_delay` holds on one worker, in order of arrival for each counter.
//! Only the first of a queue asks the store, so a freed unit wakes one request and not all.
//!
//! Other workers and proxies draw on the same counter, so a queue may move more slowly than its
//! limit allows. It is taken to do so only once a request has waited in vain. Until then, a request
//! is refused only if it could not get a turn even with every unit going to this queue.

use std::cell::{Cell, RefCell};

use crate::Millis;
use crate::executor::{Executor, Promise};
use crate::rate_limit::Budget;
use crate::slab_map::SlabMap;

/// A limit's index and a client's identity.
pub(super) type Counter = (usize, Vec<u8>);

/// The most empty queues whose pace is remembered.
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Queues {
    waiting: RefCell<SlabMap<Counter, Queue>>,
    /// The pace of slow queues that have run empty, and when to forget it.
    remembered: RefCell<SlabMap<Counter, (Pace, Millis)>>,
    numbers: Cell<u64>,
}

#[derive(Default)]
struct Queue {
    /// By their numbers, each with the promise that calls it.
    waiters: SlabMap<u64, (Waiter, Promise<()>)>,
    served: u64,
    pace: Pace,
    judged_at: Millis,
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub budget: Budget,
    pub arrived: Millis,
    pub max_delay: Millis,
}

/// The time that each turn is expected to take, in microseconds. Zero unless the queue is overloaded.
#[derive(Clone, Copy, Default)]
struct Pace(u64);

impl Pace {
    /// Half as slow again as was measured, so that luck in the races does not decide the next ones.
    fn slow_down(&mut self, waited: Millis, served: u64) {
        self.0 = self.0.max(waited.saturating_mul(1500) / served.max(1));
    }

    /// By a quarter, for each whole queue that is served with time to spare.
    fn speed_up(&mut self, length: u64) {
        self.0 -= self.0.div_ceil(4 * length);
    }

    /// The first place is always given away, or the queue would never learn that it can move again.
    fn time_to_serve(self, ahead: u64) -> Millis {
        if ahead == 0 { 0 } else { self.0.saturating_mul(ahead + 1) / 1000 }
    }
}

impl Waiter {
    fn waited(&self, now: Millis) -> Millis {
        now.saturating_sub(self.arrived)
    }

    fn has_waited_long(&self, now: Millis) -> bool {
        self.waited(now) >= self.max_delay / 2
    }

    /// Whether its turn can come in time, if the counter next has units after `wait`.
    fn has_hope(&self, ahead: u64, wait: Millis, pace: Pace, now: Millis) -> bool {
        let mut turn = wait.saturating_add(self.budget.time_to_serve(ahead));
        // An estimate could save one that has waited long but little time, and might cost it its turn.
        if !self.has_waited_long(now) {
            turn = turn.max(pace.time_to_serve(ahead));
        }
        self.waited(now).saturating_add(turn) <= self.max_delay
    }
}

/// A place in a queue. Dropping it lets the next one move up.
pub(super) struct Ticket<'a> {
    queues: &'a Queues,
    executor: &'a Executor,
    counter: Counter,
    number: u64,
    waiter: Waiter,
    call: Promise<()>,
    /// How many the queue had served when it came.
    served_before: u64,
}

impl Queues {
    /// Puts a request at the end of a queue, unless its turn would come too late.
    pub(super) fn join<'a>(
        &'a self,
        counter: Counter,
        waiter: Waiter,
        wait: Millis,
        executor: &'a Executor,
    ) -> Option<Ticket<'a>> {
        let number = self.numbers.replace(self.numbers.get() + 1);
        let mut waiting = self.waiting.borrow_mut();
        if waiting.get(&counter).is_none() {
            let pace = self.recall(&counter, waiter.arrived);
            waiting.insert(counter.clone(), Queue { pace, ..Queue::default() });
        }
        let queue = waiting.get_mut(&counter)?;
        let ahead = queue.waiters.len() as u64;
        if ahead > 0 && !waiter.has_hope(ahead, wait, queue.pace, waiter.arrived) {
            return None;
        }
        let call = Promise::default();
        queue.waiters.insert(number, (waiter, call.clone()));
        Some(Ticket {
            queues: self,
            executor,
            counter,
            number,
            waiter,
            call,
            served_before: queue.served,
        })
    }

    fn recall(&self, counter: &Counter, now: Millis) -> Pace {
        match self.remembered.borrow_mut().remove(counter) {
            Some((pace, until)) if now < until => pace,
            _ => Pace::default(),
        }
    }

    fn remember(&self, counter: Counter, pace: Pace, span: Millis, now: Millis) {
        let mut remembered = self.remembered.borrow_mut();
        if remembered.len() == MAX_REMEMBERED {
            remembered.retain(|_, (_, until)| now < *until);
        }
        if remembered.len() < MAX_REMEMBERED {
            remembered.insert(counter, (pace, now + span));
        }
    }
}

impl Ticket<'_> {
    pub(super) fn is_first(&self) -> bool {
        let first = self.with_queue(|queue| queue.waiters.iter().next().map(|(number, _)| *number));
        first.flatten() == Some(self.number)
    }

    /// Ready when it has moved up to be first, or has been found to have no hope.
    pub(super) fn called(&self) -> Promise<()> {
        self.call.clone()
    }

    /// The first of the queue must wait again. Those behind it who now have no hope are called at once.
    pub(super) fn drop_the_hopeless(&self, wait: Millis) {
        let now = self.executor.now();
        self.with_queue(|queue| {
            // A long queue can lose a race every millisecond.
            if now.abs_diff(queue.judged_at) < self.waiter.max_delay / 32 {
                return;
            }
            queue.judged_at = now;
            let mut ahead = 0;
            queue.waiters.retain(|_, (waiter, call)| {
                let stays = ahead == 0 || waiter.has_hope(ahead, wait, queue.pace, now);
                if stays {
                    ahead += 1;
                } else {
                    call.fulfil(());
                }
                stays
            });
        });
    }

    /// Tells the queue how the wait has ended.
    pub(super) fn leave(self, is_served: bool) {
        let now = self.executor.now();
        self.with_queue(|queue| {
            let served = queue.served.saturating_sub(self.served_before);
            match (is_served, self.waiter.has_waited_long(now)) {
                (true, false) => queue.pace.speed_up(served + 1),
                (false, true) => queue.pace.slow_down(self.waiter.waited(now), served),
                _ => {}
            }
            if is_served {
                queue.served += 1;
            }
        });
    }

    fn with_queue<T>(&self, action: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        self.queues.waiting.borrow_mut().get_mut(&self.counter).map(action)
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let was_first = self.is_first();
        let mut waiting = self.queues.waiting.borrow_mut();
        let Some(queue) = waiting.get_mut(&self.counter) else { return };
        queue.waiters.remove(&self.number);
        let next = queue.waiters.iter().next().map(|(_, (_, call))| call.clone());
        match next {
            Some(next) if was_first => next.fulfil(()),
            Some(_) => {}
            None => {
                let (pace, counter) = (queue.pace, std::mem::take(&mut self.counter));
                waiting.remove(&counter);
                // A window that frees its units together empties the queue once in each round.
                if pace.0 > 0 {
                    let span = self.waiter.budget.window;
                    self.queues.remember(counter, pace, span, self.executor.now());
                }
            }
        }
    }
}
