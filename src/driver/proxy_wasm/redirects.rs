//! Joins the streams of an internal redirect.
//!
//! Envoy ends the stream, and starts a new one through the whole filter chain. The old one leaves
//! a number in filter state, by which the new one finds the request's task.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::platform::StreamId;
use super::stream::WasmStream;
use super::worker::Worker;
use crate::Millis;
use crate::engine::Hop;
use crate::executor::{Task, unless, until};
use crate::slab_map::SlabMap;

/// An earlier filter may hold the next hop, or answer it so that it never comes.
const NEXT_HOP_WITHIN: Millis = 5000;

/// The requests of one worker that are between two hops, by their numbers.
#[derive(Default)]
pub(super) struct Redirects(RefCell<SlabMap<u64, Rc<Waiting>>>);

pub(super) struct Waiting {
    pub task: Task,
    /// Set by the new stream, which then polls the task.
    pub hop: Cell<Option<Hop<WasmStream>>>,
}

impl Worker {
    /// Call it in the last callback of the old stream, while its filter state can be written.
    pub(super) async fn next_hop(&self, old: StreamId) -> Option<Hop<WasmStream>> {
        let (executor, number) = (self.executor(), self.platform().random());
        let waiting = Rc::new(Waiting { task: executor.current()?, hop: Cell::new(None) });
        self.redirects.0.borrow_mut().insert(number, waiting.clone());
        self.platform().hand_over(old, &self.engine.config.namespace, number);
        let arrival = until(|| self.redirects.0.borrow().get(&number).is_none());
        unless(executor.sleep(NEXT_HOP_WITHIN), arrival).await;
        self.redirects.0.borrow_mut().remove(&number);
        waiting.hop.take()
    }

    /// The request that this new stream continues, if it does.
    pub(super) fn waiting_for(&self, new: StreamId) -> Option<Rc<Waiting>> {
        // Most streams are spared the hostcall.
        if self.redirects.0.borrow().is_empty() {
            return None;
        }
        let number = self.platform().handed_over(new, &self.engine.config.namespace)?;
        self.redirects.0.borrow_mut().remove(&number)
    }
}
