//! Decides when Redis has been silent for too long.
//!
//! A callout's own timeout cannot tell: it also runs while the worker is busy, and a reply needs
//! several turns of the event loop to cross the bridge. So one timer counts the time in which the
//! loop is turning, for all of the worker's callouts.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;

use super::pacer::Slot;
use crate::Millis;
use crate::executor::{Executor, Promise, unless};
use crate::slab_map::SlabMap;

/// The timeout is counted in this many steps. Each takes a turn of the loop, however long that is.
const STEPS: u64 = 20;
/// While replies are prompt, the timer takes this many steps at once.
const STRIDE: u64 = 5;
/// Redis answers a backlog in lumps, after a lump of work for each worker. So this many waiting
/// commands add a millisecond to the timeout, until it has doubled.
const COMMANDS_FOR_A_MILLI: u64 = 4;

pub(super) struct Silence {
    executor: Rc<Executor>,
    timeout: Millis,
    /// By number, which is the order of sending.
    awaited: RefCell<SlabMap<u64, Awaited>>,
    /// All the time counted so far.
    counted: Cell<Millis>,
    /// Of the callouts that were answered since the last step: the earliest `counted`, and the latest time.
    heard: Cell<Option<(Millis, Millis)>>,
    is_counting: Cell<bool>,
}

#[derive(Clone, Copy)]
pub(super) struct Callout {
    pub number: u64,
    pub commands: u64,
    pub sent: Millis,
    /// [`Silence::counted`] when it was sent.
    pub counted: Millis,
    /// The config's timeout, and more for a large transfer.
    pub timeout: Millis,
}

struct Awaited {
    callout: Callout,
    silent_for: Millis,
    overdue: Promise<()>,
    /// Given up after a stride of silence, or a hung shard would take all of them.
    slot: Option<Slot>,
}

impl Silence {
    pub(super) fn new(executor: Rc<Executor>, timeout: Millis) -> Rc<Self> {
        Rc::new(Self {
            executor,
            timeout,
            awaited: RefCell::default(),
            counted: Cell::new(0),
            heard: Cell::new(None),
            is_counting: Cell::new(false),
        })
    }

    /// The end of a callout, or `None` if it is overdue first. `exchange` can then still be awaited.
    pub(super) async fn wait<T>(
        self: &Rc<Self>,
        callout: Callout,
        slot: Slot,
        exchange: Pin<&mut impl Future<Output = T>>,
    ) -> Option<T> {
        let overdue = Promise::default();
        let awaited =
            Awaited { callout, silent_for: 0, overdue: overdue.clone(), slot: Some(slot) };
        self.awaited.borrow_mut().insert(callout.number, awaited);
        if !self.is_counting.replace(true) {
            self.executor.spawn(self.clone().count());
        }
        let ended = unless(overdue, exchange).await;
        self.awaited.borrow_mut().remove(&callout.number);
        ended
    }

    pub(super) fn counted(&self) -> Millis {
        self.counted.get()
    }

    /// A reply has come to a callout that was sent at `counted`. Those sent with it or after it may
    /// be in the same queue, as the bridge does not keep their order, so their count starts again.
    /// One that it overtook by much is waiting for another shard, and keeps that much silence.
    pub(super) fn hear(&self, counted: Millis, now: Millis) {
        let earliest = self.heard.get().map_or(counted, |(earliest, _)| earliest.min(counted));
        self.heard.set(Some((earliest, now)));
    }

    fn step(&self) -> Millis {
        self.timeout.div_ceil(STEPS)
    }

    async fn count(self: Rc<Self>) {
        let mut next = Some(self.timeout.min(STRIDE * self.step()));
        let mut before = self.executor.now();
        while let Some(span) = next {
            self.executor.sleep(span).await;
            let now = self.executor.now();
            let elapsed = now.saturating_sub(before);
            // A late timer means that the worker was busy, and could have missed a reply.
            let lateness = elapsed.saturating_sub(span);
            let turning = if lateness <= self.step().div_ceil(2) {
                elapsed
            } else {
                span.saturating_sub(lateness).max(self.step())
            };
            next = self.add(turning, now);
            before = now;
        }
        self.is_counting.set(false);
    }

    /// Counts `span` of silence and wakes the overdue. Returns when to look at the others again.
    fn add(&self, span: Millis, now: Millis) -> Option<Millis> {
        let (heard, stride) = (self.heard.take(), STRIDE * self.step());
        let (mut allowed, mut next) = (0, stride);
        self.counted.set(self.counted.get() + span);
        let mut all = self.awaited.borrow_mut();
        let backlog: u64 = all.iter().map(|(_, awaited)| awaited.callout.commands).sum();
        let for_backlog = self.timeout.min(backlog / COMMANDS_FOR_A_MILLI);
        all.retain(|_, Awaited { callout, silent_for, overdue, slot }| {
            let since = |time: Millis| span.min(now.saturating_sub(time));
            *silent_for += since(callout.sent);
            if let Some((earliest, at)) = heard {
                let overtaken_by = earliest.saturating_sub(callout.counted);
                *silent_for = (overtaken_by + since(at)).min(*silent_for);
            }
            // A large transfer holds up the callouts behind it too.
            allowed = (callout.timeout + for_backlog).max(allowed);
            if *silent_for >= allowed {
                overdue.fulfil(());
                return false;
            }
            if *silent_for >= stride {
                *slot = None;
                next = next.min(self.step());
            }
            next = next.min(allowed - *silent_for);
            true
        });
        (!all.is_empty()).then_some(next)
    }
}
