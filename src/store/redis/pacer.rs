//! Paces a worker's callouts. Each takes a connection to the bridge, and thousands at once would
//! cost memory and make each turn of the event loop last seconds.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use crate::executor::Promise;

const SLOTS: usize = 512;

pub(super) struct Pacer {
    free: Cell<usize>,
    queue: RefCell<VecDeque<Promise<()>>>,
}

/// Dropping it lets the next callout go.
pub(super) struct Slot(Rc<Pacer>);

impl Pacer {
    pub(super) fn new() -> Rc<Self> {
        Rc::new(Self { free: Cell::new(SLOTS), queue: RefCell::default() })
    }

    pub(super) async fn enter(self: &Rc<Self>) -> Slot {
        if self.free.get() > 0 {
            self.free.set(self.free.get() - 1);
        } else {
            let turn = Promise::default();
            self.queue.borrow_mut().push_back(turn.clone());
            turn.await;
        }
        Slot(self.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Pacer { free, queue } = &*self.0;
        match queue.borrow_mut().pop_front() {
            Some(turn) => turn.fulfil(()),
            None => free.set(free.get() + 1),
        }
    }
}
