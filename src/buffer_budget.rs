//! Counts the bytes that one worker holds for requests in flight, against `max_buffered`.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone)]
pub(crate) struct BufferBudget {
    /// Shared with the configs that this one replaces, and with those that replace it.
    held: Rc<Cell<u64>>,
    max_bytes: u64,
    /// What the budget holds besides the largest single body.
    spare: u64,
}

/// Clients decide how long their bodies take, so those may not use up the memory of what matters more.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// A response to store: without memory it is lost for good.
    Response,
    /// A body to read or a replay to hold: without memory the client must try again.
    Request,
    /// Without memory the request goes on some other way.
    Optional,
}

/// Bytes set aside, until this is dropped.
pub(crate) struct Reservation {
    pub priority: Priority,
    held: Rc<Cell<u64>>,
    /// It grows only while the worker holds no more than this.
    ceiling: u64,
    bytes: u64,
}

impl BufferBudget {
    pub(crate) fn new(held: Rc<Cell<u64>>, max_bytes: u64, largest_body: u64) -> Self {
        Self { held, max_bytes, spare: max_bytes.saturating_sub(largest_body) }
    }

    pub(crate) fn reserve(&self, priority: Priority, bytes: u64) -> Option<Reservation> {
        let mut reservation = self.empty_reservation(priority);
        reservation.grow_to(bytes).then_some(reservation)
    }

    pub(crate) fn empty_reservation(&self, priority: Priority) -> Reservation {
        let left_free = match priority {
            Priority::Response => 0,
            Priority::Request => self.spare / 4,
            Priority::Optional => self.spare / 2,
        };
        let ceiling = self.max_bytes - left_free;
        Reservation { priority, held: self.held.clone(), ceiling, bytes: 0 }
    }
}

impl Reservation {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns whether the budget allowed it.
    pub(crate) fn grow_to(&mut self, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        if more > self.ceiling.saturating_sub(self.held.get()) {
            return false;
        }
        self.held.set(self.held.get() + more);
        self.bytes += more;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.held.set(self.held.get() - self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_priority_leaves_memory_for_those_that_matter_more() {
        let budget = BufferBudget::new(Rc::default(), 1000, 200);
        let fill =
            |priority| std::iter::from_fn(|| budget.reserve(priority, 100)).collect::<Vec<_>>();
        let held = [Priority::Optional, Priority::Request, Priority::Response].map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [6, 2, 2]);
        drop(held);
        assert_eq!(fill(Priority::Response).len(), 10);
    }
}
