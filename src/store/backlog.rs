//! Writes that Redis did not take, and that no request waits for any more: endings and withdrawals.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::{Place, Store};
use crate::Millis;
use crate::buffer_budget::{Priority, Reservation};
use crate::executor::join_all;
use crate::idempotency::{Command, Operation, Outcome};

/// A replaced config lives on until its writes are taken, and its server may be gone for good.
const GIVE_UP_AFTER: Millis = 3_600_000;
/// The pause after a round in which Redis took nothing doubles from the first to the second.
const MIN_PAUSE: Millis = 25;
const MAX_PAUSE: Millis = 500;
/// However long the backlog, a server that is down gets no more writes than this at once.
const WRITES_PER_ROUND: usize = 64;
/// A response is sent again at this many bytes a millisecond, or less.
const RESEND_RATE: u64 = 1024;
/// With this many writes waiting, those that end no claim are dropped. Each takes some 200 bytes,
/// but none of `max_buffered`: bodies must not crowd them out, nor they the bodies.
const MAX_WRITES: usize = 16_384;

#[derive(Default)]
pub(super) struct Backlog {
    writes: RefCell<VecDeque<Write>>,
    is_being_sent: Cell<bool>,
    has_overflowed: Cell<bool>,
}

struct Write {
    operation: Operation,
    command: Command,
    /// For the response that the command carries.
    memory: Option<Reservation>,
    since: Millis,
    not_before: Millis,
}

impl Store {
    /// Ends a claim later. Its lease is renewed until then, so that a retry is told to wait.
    pub(super) fn write_later(self: &Rc<Self>, operation: Operation, mut command: Command) {
        let mut memory = None;
        if let Command::Finish { outcome, .. } | Command::Bind { outcome, .. } = &mut command
            && let Outcome::Done(_, response) = outcome
            && let Some(size) = response.as_ref().map(|response| response.0.len() as u64)
        {
            memory = self.buffers.reserve(Priority::Response, size);
            if memory.is_none() {
                *response = None;
                self.metrics.body_dropped();
            }
        }
        // Each claim that Redis granted has one ending, which bounds their number. A bind has no claim.
        if !matches!(command, Command::Bind { .. }) || self.backlog.admits_more() {
            self.add_write(operation, command, memory);
        }
    }

    /// Undoes a claim that Redis never acknowledged.
    pub(super) fn withdraw(self: &Rc<Self>, operation: Operation, command: Command) {
        if self.backlog.admits_more() {
            self.add_write(operation, command, None);
        }
    }

    fn add_write(
        self: &Rc<Self>,
        operation: Operation,
        command: Command,
        memory: Option<Reservation>,
    ) {
        let write = Write { operation, command, memory, since: self.executor.now(), not_before: 0 };
        // Ahead of those that have failed before, which may all be for one dead shard.
        self.backlog.writes.borrow_mut().push_front(write);
        if !self.backlog.is_being_sent.replace(true) {
            self.executor.spawn(self.clone().send_backlog());
        }
    }

    async fn send_backlog(self: Rc<Self>) {
        let backlog = &self.backlog;
        let mut pause = MIN_PAUSE;
        while !backlog.writes.borrow().is_empty() {
            if pause > 0 {
                self.executor.sleep(pause).await;
            }
            let round = backlog.take_due(self.executor.now());
            let taken = join_all(round.into_iter().map(|write| self.try_write(write))).await;
            pause = if taken.contains(&true) { 0 } else { (2 * pause).clamp(MIN_PAUSE, MAX_PAUSE) };
        }
        // Frees the queue's memory.
        backlog.writes.take();
        backlog.is_being_sent.set(false);
        backlog.has_overflowed.set(false);
    }

    /// Returns whether Redis took it. If not, it goes to the end of the backlog.
    async fn try_write(&self, mut write: Write) -> bool {
        let Write { operation, command, .. } = &write;
        let is_taken = self.apply_in_background(Place::Primary, operation, command).await.is_ok();
        let now = self.executor.now();
        if is_taken || now.saturating_sub(write.since) >= GIVE_UP_AFTER {
            self.end_lease(operation.owner);
        } else {
            let size = write.memory.as_ref().map_or(0, Reservation::bytes);
            write.not_before = now + size / RESEND_RATE;
            self.backlog.writes.borrow_mut().push_back(write);
        }
        is_taken
    }
}

impl Backlog {
    /// Logs the first time that it does not.
    fn admits_more(&self) -> bool {
        let is_full = self.writes.borrow().len() >= MAX_WRITES;
        if is_full && !self.has_overflowed.replace(true) {
            log::warn!("too many writes are waiting for Redis; a key refused now may stay held");
        }
        !is_full
    }

    fn take_due(&self, now: Millis) -> Vec<Write> {
        let (mut writes, mut round) = (self.writes.borrow_mut(), Vec::new());
        for _ in 0..writes.len() {
            match writes.pop_front() {
                Some(write) if write.not_before <= now => round.push(write),
                early => writes.extend(early),
            }
            if round.len() == WRITES_PER_ROUND {
                break;
            }
        }
        round
    }
}
