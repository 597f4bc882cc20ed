//! The in-memory driver's workers, in the world's time.

mod flight;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use onceward::Millis;
use onceward::config::Config;
use onceward::driver::memory::{Proxy, Worker};

use super::Trip;
use super::world::World;
use flight::Flight;

#[derive(Default)]
pub struct Plain {
    pub proxy: Proxy,
    /// The most that shared data has held after an event.
    pub peak: Cell<usize>,
    /// Oldest first. One that has been replaced stays until its work is done.
    roots: RefCell<Vec<Rc<Root>>>,
    /// Those whose client, upstream or call is still going.
    flights: RefCell<Vec<Rc<Flight>>>,
}

pub struct Root {
    thread: usize,
    /// `None` once it has stopped.
    worker: RefCell<Option<Worker>>,
    is_leaving: Cell<bool>,
    /// The tick for which the world has an event.
    scheduled: Cell<Millis>,
}

impl Plain {
    /// Runs one event, and then what the clients and the upstream make of its effects.
    pub fn run(&self, world: &World, event: impl FnOnce()) {
        self.proxy.set_time(world.clock());
        event();
        let flights = self.flights.borrow().clone();
        while flights.iter().filter(|flight| flight.take_frames(world)).count() > 0 {}
        self.flights.borrow_mut().retain(|flight| !flight.is_over());
        self.peak.set(self.peak.get().max(self.proxy.stored_bytes()));

        let has_flights = |root| self.flights.borrow().iter().any(|it| Rc::ptr_eq(&it.root, root));
        for root in self.roots.borrow().iter() {
            let is_done = root.is_leaving.get() && !has_flights(root);
            if let Some(worker) = root.worker.borrow_mut().take_if(|it| is_done && it.is_idle()) {
                worker.close();
            }
            root.schedule_tick(world);
        }
        self.roots.borrow_mut().retain(|root| root.worker.borrow().is_some());
    }

    pub fn add_worker(&self, thread: usize, config: Config) {
        let mut roots = self.roots.borrow_mut();
        roots.iter().filter(|it| it.thread == thread).for_each(|it| it.is_leaving.set(true));
        let worker = RefCell::new(Some(self.proxy.add_worker(config)));
        let (is_leaving, scheduled) = Default::default();
        roots.push(Rc::new(Root { thread, worker, is_leaving, scheduled }));
    }

    pub fn crash(&self, world: &World, thread: usize) {
        for root in self.roots.borrow().iter().filter(|root| root.thread == thread) {
            root.worker.take();
        }
        for flight in self.flights.borrow_mut().extract_if(.., |it| it.root.thread == thread) {
            let mut story = flight.trip.note();
            story.is_orphaned = true;
            story.ended.get_or_insert(world.moment());
        }
    }

    pub fn is_quiet(&self) -> bool {
        let is_idle = |root: &Rc<Root>| {
            !root.is_leaving.get() && root.worker.borrow().as_ref().is_some_and(Worker::is_idle)
        };
        self.flights.borrow().is_empty() && self.roots.borrow().iter().all(is_idle)
    }

    pub fn arrive(&self, world: &World, trip: &Rc<Trip>) {
        let root = self.roots.borrow().iter().rfind(|it| it.thread == trip.thread).unwrap().clone();
        self.flights.borrow_mut().push(Flight::start(world, trip, root));
    }
}

impl Root {
    fn schedule_tick(self: &Rc<Self>, world: &World) {
        let Some(next) = self.worker.borrow().as_ref().map(Worker::next_tick) else { return };
        if self.scheduled.replace(next) != next {
            let root = self.clone();
            world.after(next.saturating_sub(world.clock()), self.thread, move |_| {
                root.worker.borrow().iter().for_each(Worker::tick_if_due);
            });
        }
    }
}
