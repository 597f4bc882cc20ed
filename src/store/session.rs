//! One request's use of the store.

use std::cell::Cell;
use std::rc::Rc;

use super::counter_command::{Counted, CounterCommand};
use super::{Place, Store};

pub(crate) struct Session<'a> {
    pub(super) store: &'a Rc<Store>,
    /// The remote backend has been silent once, so this request does not wait for it again.
    is_down: Cell<bool>,
    open_permits: Cell<u32>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(store: &'a Rc<Store>) -> Self {
        Self { store, is_down: Cell::new(false), open_permits: Cell::new(0) }
    }

    /// In a debug build, such as the simulator's, checks that the request has left no permit.
    pub(crate) fn assert_settled(&self) {
        debug_assert_eq!(self.open_permits.get(), 0, "a request ends with a permit unsettled");
    }

    /// Carries out commands that are never sent again, as giving back twice would let a request too
    /// many through. There are no results if Redis has already been silent.
    pub(super) async fn try_once(
        &self,
        place: Place,
        commands: &[CounterCommand<'_>],
    ) -> Vec<Counted> {
        if commands.is_empty() || (place == Place::Primary && self.is_down()) {
            return Vec::new();
        }
        self.store.carry_out(place, commands).await
    }

    pub(super) fn is_down(&self) -> bool {
        self.is_down.get()
    }

    pub(super) fn mark_down(&self) {
        self.is_down.set(true);
    }

    pub(super) fn on_permit_issued(&self) {
        self.open_permits.set(self.open_permits.get() + 1);
    }

    pub(super) fn on_permit_settled(&self) {
        self.open_permits.set(self.open_permits.get() - 1);
    }
}
