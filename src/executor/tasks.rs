//! The tasks of one worker, and their wakers.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};

/// A handle on a job that an executor runs.
#[derive(Clone)]
pub struct Task(Rc<State>);

struct State {
    /// `None` once it is done.
    job: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    /// Set from its first poll or wake until it is done.
    slot: Cell<Option<usize>>,
}

impl Task {
    /// A task that has not been polled yet.
    pub fn new(job: impl Future<Output = ()> + 'static) -> Self {
        Self(Rc::new(State { job: RefCell::new(Some(Box::pin(job))), slot: Cell::new(None) }))
    }
}

#[derive(Default)]
pub(super) struct Tasks {
    slots: RefCell<Vec<Slot>>,
    free: RefCell<Vec<usize>>,
    ready: ReadyQueue,
    /// The slot of the task that is being polled.
    current: Cell<Option<usize>>,
}

/// A slot keeps its waker from one task to the next, which saves each request an allocation. A
/// waker that outlives its task then causes a needless poll of another, which futures must allow.
#[derive(Default)]
struct Slot {
    task: Option<Task>,
    /// Made by the first poll, and lent out during each.
    waker: Option<Waker>,
}

/// The slots that have been woken. Only one thread uses it: the lock is for `Waker`'s bounds.
#[derive(Clone, Default)]
struct ReadyQueue(Arc<Mutex<VecDeque<usize>>>);

impl ReadyQueue {
    fn lock(&self) -> MutexGuard<'_, VecDeque<usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct SlotWaker {
    slot: usize,
    ready: ReadyQueue,
}

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.ready.lock().push_back(self.slot);
    }
}

impl Tasks {
    pub(super) fn poll(&self, task: &Task) {
        // A host may call back into a request while its task runs, from inside a reply for example.
        let Ok(mut job) = task.0.job.try_borrow_mut() else { return self.wake(task) };
        let Some(future) = job.as_mut() else { return };
        let slot = self.slot_of(task);
        let waker = self.slots.borrow_mut()[slot].waker.take();
        let waker =
            waker.unwrap_or_else(|| Arc::new(SlotWaker { slot, ready: self.ready.clone() }).into());
        let outer = self.current.replace(Some(slot));
        let is_done = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
        self.slots.borrow_mut()[slot].waker = Some(waker);
        if is_done {
            *job = None;
            task.0.slot.set(None);
            self.slots.borrow_mut()[slot].task = None;
            self.free.borrow_mut().push(slot);
        }
        self.current.set(outer);
    }

    pub(super) fn wake(&self, task: &Task) {
        let is_done = task.0.job.try_borrow().is_ok_and(|job| job.is_none());
        if !is_done {
            let slot = self.slot_of(task);
            self.ready.lock().push_back(slot);
        }
    }

    pub(super) fn current(&self) -> Option<Task> {
        self.slots.borrow()[self.current.get()?].task.clone()
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.lock().is_empty()
    }

    pub(super) fn next_ready(&self) -> Option<Task> {
        let (slots, mut ready) = (self.slots.borrow(), self.ready.lock());
        std::iter::from_fn(|| ready.pop_front()).find_map(|slot| slots[slot].task.clone())
    }

    pub(super) fn abort_all(&self) {
        let tasks: Vec<_> = self.slots.borrow_mut().iter_mut().map(|it| it.task.take()).collect();
        for task in tasks.into_iter().flatten() {
            task.0.job.take();
        }
    }

    fn slot_of(&self, task: &Task) -> usize {
        if let Some(slot) = task.0.slot.get() {
            return slot;
        }
        let mut slots = self.slots.borrow_mut();
        let slot = self.free.borrow_mut().pop().unwrap_or(slots.len());
        if slot == slots.len() {
            slots.push(Slot::default());
        }
        slots[slot].task = Some(task.clone());
        task.0.slot.set(Some(slot));
        slot
    }
}
