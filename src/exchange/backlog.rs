//! Writes that Redis did not take, and that no request waits for any more: endings and withdrawals.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::Worker;
use crate::Millis;
use crate::buffer_budget::{Priority, Reservation};
use crate::idempotency::{Command, Operation, Outcome};
use crate::store::Place;

/// A replaced config lives on until its writes are taken, and its server may be gone for good.
const GIVE_UP_AFTER: Millis = 3_600_000;
/// The shortest and the longest pause after a round in which Redis took nothing.
const PAUSE: (Millis, Millis) = (25, 500);
/// Writes in one round. However long the backlog, a server that is down gets no more.
const ROUND: usize = 64;
/// An answer is sent again at this many bytes a millisecond, or less.
const RESEND_RATE: u64 = 1024;
/// With this many writes waiting, those that end no claim are dropped. Each takes some 200 bytes,
/// but none of `max_buffered`: bodies must not crowd them out, nor they the bodies.
const LONG: usize = 16_384;

#[derive(Default)]
pub struct Backlog {
    writes: RefCell<VecDeque<Write>>,
    is_being_sent: Cell<bool>,
    has_overflowed: Cell<bool>,
}

struct Write {
    operation: Operation,
    command: Command,
    answer_size: u64,
    since: Millis,
    not_before: Millis,
    _room: Option<Reservation>,
}

impl Worker {
    /// Ends a claim later. Its lease is renewed until then, so that a retry is told to wait.
    pub(super) fn write_later(self: &Rc<Self>, operation: Operation, mut command: Command) {
        let (mut room, mut answer_size) = (None, 0);
        if let Command::Finish { outcome, .. } | Command::Bind { outcome, .. } = &mut command
            && let Outcome::Done(_, answer) = outcome
            && let Some(size) = answer.as_ref().map(|answer| answer.0.len() as u64)
        {
            room = self.room.reserve(Priority::Response, size);
            if room.is_some() {
                answer_size = size;
            } else {
                *answer = None;
                self.metrics.body_dropped();
            }
        }
        // Each claim that Redis granted has one ending, which bounds their number. A bind has no claim.
        if !matches!(command, Command::Bind { .. }) || self.backlog_has_room() {
            self.add_write(operation, command, answer_size, room);
        }
    }

    /// Undoes a claim that Redis never acknowledged.
    pub(super) fn withdraw(self: &Rc<Self>, operation: Operation, command: Command) {
        if self.backlog_has_room() {
            self.add_write(operation, command, 0, None);
        }
    }

    fn backlog_has_room(&self) -> bool {
        let backlog = &self.leases.backlog;
        let has_room = backlog.writes.borrow().len() < LONG;
        if !has_room && !backlog.has_overflowed.replace(true) {
            log::warn!("too many writes are waiting for Redis; a key refused now may stay held");
        }
        has_room
    }

    fn add_write(
        self: &Rc<Self>,
        operation: Operation,
        command: Command,
        answer_size: u64,
        room: Option<Reservation>,
    ) {
        let (backlog, since) = (&self.leases.backlog, self.runtime.now());
        let write = Write { operation, command, answer_size, since, not_before: 0, _room: room };
        // Ahead of those that have failed before, which may all be for one dead shard.
        backlog.writes.borrow_mut().push_front(write);
        if !backlog.is_being_sent.replace(true) {
            self.runtime.spawn(self.clone().send_backlog());
        }
    }

    async fn send_backlog(self: Rc<Self>) {
        let backlog = &self.leases.backlog;
        let mut pause = PAUSE.0;
        while !backlog.writes.borrow().is_empty() {
            if pause > 0 {
                self.runtime.sleep(pause, || false).await;
            }
            let round = backlog.take_due(self.runtime.now());
            let is_any_taken = any(round.into_iter().map(|write| self.try_write(write))).await;
            pause = if is_any_taken { 0 } else { (2 * pause).clamp(PAUSE.0, PAUSE.1) };
        }
        backlog.writes.take();
        backlog.is_being_sent.set(false);
        backlog.has_overflowed.set(false);
    }

    /// Returns whether Redis took it. If not, it goes to the end of the backlog.
    async fn try_write(&self, mut write: Write) -> bool {
        let Write { operation, command, .. } = &write;
        let is_taken =
            self.store.apply_in_background(Place::Primary, operation, command).await.is_ok();
        let now = self.runtime.now();
        if is_taken || now.saturating_sub(write.since) >= GIVE_UP_AFTER {
            self.end_lease(operation);
        } else {
            write.not_before = now + write.answer_size / RESEND_RATE;
            self.leases.backlog.writes.borrow_mut().push_back(write);
        }
        is_taken
    }
}

impl Backlog {
    fn take_due(&self, now: Millis) -> Vec<Write> {
        let (mut writes, mut round) = (self.writes.borrow_mut(), Vec::new());
        for _ in 0..writes.len() {
            match writes.pop_front() {
                Some(write) if write.not_before <= now => round.push(write),
                early => writes.extend(early),
            }
            if round.len() == ROUND {
                break;
            }
        }
        round
    }
}

/// Runs all jobs side by side to their end, and returns whether any gave true.
async fn any(jobs: impl Iterator<Item = impl Future<Output = bool>>) -> bool {
    let (mut jobs, mut is_any): (Vec<_>, _) = (jobs.map(Box::pin).collect(), false);
    poll_fn(|context| {
        jobs.retain_mut(|job| {
            let result = job.as_mut().poll(context);
            is_any |= result == Poll::Ready(true);
            result.is_pending()
        });
        if jobs.is_empty() { Poll::Ready(is_any) } else { Poll::Pending }
    })
    .await
}
