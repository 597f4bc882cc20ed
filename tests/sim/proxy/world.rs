//! Virtual time, the worker threads and their event loops.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};

use fastrand::Rng;
use onceward::Millis;
use onceward::config::{self, Config, Plugin};
use onceward::driver::proxy_wasm::{Platform, StreamId, Worker};
use serde_json::Value;

use super::bridge::Mishap;
use super::host::{Callback, Root};
use super::memory::Memory;
use super::plain::Plain;
use super::{DAY, Moment, Plan, Redis, Trip, door};

/// The clock's reading at the start: a whole minute, with room to step back.
const EPOCH: Millis = 20_000 * DAY;

/// Which of the library's drivers runs the engine.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    ProxyWasm,
    /// It has no latch, no Redis and no races within a callback.
    Memory,
}

pub struct Setup {
    pub driver: Driver,
    pub seed: u64,
    pub threads: usize,
    /// The threads are dealt out to this many proxies, each with shared data of its own.
    pub proxies: usize,
    /// The Unix time at the start.
    pub wall_clock: Millis,
    pub has_latch: bool,
    pub has_exit: bool,
    /// Whether the last thread is the operator's door, and takes no client's request.
    pub has_door: bool,
    /// The chance that other threads run between a read of shared data and its write.
    pub races: f32,
    /// The chance that a write loses to one that changed nothing.
    pub lost_writes: f32,
    pub redis: Option<Rc<Redis>>,
    /// The longest that a call takes to reach Redis, or its reply to come back.
    pub latency: Millis,
    /// The chance that a call to Redis meets with a [`Mishap`].
    pub mishaps: f32,
    /// Shared data that an earlier module left.
    pub stored: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            driver: Driver::ProxyWasm,
            seed: 0,
            threads: 4,
            proxies: 1,
            wall_clock: EPOCH,
            has_latch: true,
            has_exit: true,
            has_door: false,
            races: 0.5,
            lost_writes: 0.2,
            redis: None,
            latency: 2,
            mishaps: 0.0,
            stored: Vec::new(),
        }
    }
}

pub struct World {
    pub setup: Setup,
    /// The first proxy's shared data.
    pub memory: RefCell<Memory>,
    other_memories: Vec<RefCell<Memory>>,
    /// What happens to the next calls to Redis.
    pub mishaps: RefCell<VecDeque<Option<Mishap>>>,
    /// While it is set, every call to Redis is lost.
    pub is_redis_away: Cell<bool>,
    pub redis_calls: Cell<usize>,
    pub(super) metrics: RefCell<Vec<(String, u64)>>,
    pub(super) rng: RefCell<Rng>,
    pub(super) threads: Vec<Thread>,
    /// Stands in for the roots and the streams, with [`Driver::Memory`].
    plain: Option<Plain>,
    me: Weak<Self>,
    now: Cell<Millis>,
    steps: Cell<u64>,
    set_back: Cell<i64>,
    /// The wall clock less the monotonic one.
    wall_ahead: Cell<i64>,
    config: RefCell<Value>,
    events: RefCell<BTreeMap<Moment, Event>>,
    trips: RefCell<Vec<Rc<Trip>>>,
    /// Each with its worker, oldest first. One that has been replaced stays until its work is done.
    roots: RefCell<Vec<(Rc<Root>, Rc<Worker>)>>,
}

#[derive(Default)]
pub struct Thread {
    pub callback: Cell<Option<Callback>>,
    /// How many replies and resumes the current callback has asked for.
    pub deferred: Cell<usize>,
    /// What its module holds against `max_buffered`.
    pub buffered: RefCell<Rc<Cell<u64>>>,
    is_busy: Cell<bool>,
    stalled_until: Cell<Millis>,
}

struct Event {
    thread: usize,
    action: Box<dyn FnOnce(&World)>,
}

pub fn compile(config: &Value) -> Config {
    match config::parse(config.to_string().as_bytes()) {
        Ok(Plugin::Filter(config)) => *config,
        other => panic!("{config} is no filter's config: {other:?}"),
    }
}

/// What a test can do.
impl World {
    /// The time since the start, whatever the clock says.
    pub fn now(&self) -> Millis {
        self.now.get()
    }

    /// The monotonic clock.
    pub fn clock(&self) -> Millis {
        (EPOCH + self.now()).saturating_add_signed(-self.set_back.get())
    }

    /// The Unix time, for the proxies and for Redis.
    pub fn wall_clock(&self) -> Millis {
        self.clock().saturating_add_signed(self.wall_ahead.get())
    }

    /// Steps the wall clock alone, except on [`Driver::Memory`], which has only one clock.
    pub fn set_wall_clock(&self, time: Millis) {
        let step = time as i64 - self.wall_clock() as i64;
        match self.setup.driver {
            Driver::ProxyWasm => self.wall_ahead.set(self.wall_ahead.get() + step),
            Driver::Memory => self.set_back.set(self.set_back.get() - step),
        }
    }

    /// Lets a request arrive as soon as the world runs.
    pub fn start(&self, plan: &Plan) -> Rc<Trip> {
        let id = self.trips.borrow().len();
        let trip = Rc::new(Trip {
            id: id as StreamId,
            thread: plan.thread.unwrap_or(id % self.public_threads()),
            plan: plan.clone(),
            stream: RefCell::default(),
            story: RefCell::default(),
        });
        self.trips.borrow_mut().push(trip.clone());
        self.later(&trip, 0, |world, trip| match &world.plain {
            Some(plain) => plain.arrive(world, trip),
            None => world.arrive(trip),
        });
        trip
    }

    pub fn run(&self, span: Millis) {
        let end = self.now() + span;
        while self.step(end) {}
        self.now.set(end);
    }

    /// Time passes with no thread running, as when the clock steps forward.
    pub fn skip(&self, span: Millis) {
        self.now.set(self.now() + span);
        self.run(0);
    }

    /// Steps both clocks.
    pub fn set_clock_back(&self, span: Millis) {
        self.set_back.set(self.set_back.get() + span as i64);
    }

    /// One thread stands still while the others go on.
    pub fn stall(&self, thread: usize, span: Millis) {
        let until = self.now() + span;
        self.threads[thread].stalled_until.set(until);
        for (moment, event) in self.events.take() {
            let is_put_off = event.thread == thread && moment.at <= until;
            let moment = if is_put_off { Moment { at: until, ..self.moment() } } else { moment };
            self.events.borrow_mut().insert(moment, event);
        }
    }

    /// New requests get this config. Those in flight keep theirs.
    pub fn reload(&self, config: &Value) {
        self.config.replace(config.clone());
        self.roots.borrow().iter().for_each(|(root, _)| root.is_leaving.set(true));
        (0..self.threads.len()).for_each(|thread| self.add_root(thread));
    }

    /// A thread's module traps, with no cleanup, and is loaded afresh.
    pub fn crash(&self, thread: usize) {
        self.roots.borrow_mut().retain(|(root, _)| root.thread != thread);
        match &self.plain {
            Some(plain) => plain.crash(self, thread),
            None => {
                self.trips().iter().filter(|it| it.thread == thread).for_each(|it| self.orphan(it))
            }
        }
        self.threads[thread].buffered.take();
        self.add_root(thread);
    }

    /// A whole proxy dies, and an empty one takes its place.
    pub fn kill(&self, proxy: usize) {
        self.memory_of(proxy).take();
        self.threads_of(proxy).for_each(|thread| self.crash(thread));
    }

    /// A whole proxy stands still.
    pub fn freeze(&self, proxy: usize, span: Millis) {
        self.threads_of(proxy).for_each(|thread| self.stall(thread, span));
    }

    /// How many threads take clients' requests. The door's is the next.
    pub fn public_threads(&self) -> usize {
        self.threads.len() - usize::from(self.setup.has_door)
    }

    pub fn proxy_of(&self, trip: &Trip) -> usize {
        trip.thread % self.setup.proxies
    }

    pub fn trips(&self) -> Vec<Rc<Trip>> {
        self.trips.borrow().clone()
    }

    /// The sum of the metrics whose names end like this.
    pub fn metric(&self, name: &str) -> u64 {
        if let Some(plain) = &self.plain {
            return plain.proxy.metric(name, &[]);
        }
        self.metrics.borrow().iter().filter(|it| it.0.ends_with(name)).map(|it| it.1).sum()
    }

    /// The size of the values in shared data, and the most that it has held.
    pub fn stored_bytes(&self) -> (usize, usize) {
        match &self.plain {
            Some(plain) => (plain.proxy.stored_bytes(), plain.peak.get()),
            None => (self.memory.borrow().bytes(), self.memory.borrow().peak),
        }
    }

    /// For a test that calls the store itself.
    pub fn platform(&self) -> Rc<dyn Platform> {
        self.root_of(0).0
    }
}

/// The event loops.
impl World {
    pub(super) fn new(setup: Setup) -> Rc<Self> {
        assert!(setup.proxies == 1 || setup.driver == Driver::ProxyWasm);
        let mut memory = Memory::default();
        setup.stored.iter().for_each(|(key, value)| assert!(memory.set(key, value, 1)));
        setup.redis.iter().for_each(|redis| redis.empty());
        Rc::new_cyclic(|me| Self {
            me: me.clone(),
            memory: RefCell::new(memory),
            other_memories: (1..setup.proxies).map(|_| RefCell::default()).collect(),
            rng: RefCell::new(Rng::with_seed(setup.seed)),
            threads: (0..setup.threads).map(|_| Thread::default()).collect(),
            plain: (setup.driver == Driver::Memory).then(Plain::default),
            setup,
            mishaps: RefCell::default(),
            is_redis_away: Cell::new(false),
            redis_calls: Cell::new(0),
            metrics: RefCell::default(),
            now: Cell::new(0),
            steps: Cell::new(0),
            set_back: Cell::new(0),
            wall_ahead: Cell::new(0),
            config: RefCell::default(),
            events: RefCell::default(),
            trips: RefCell::default(),
            roots: RefCell::default(),
        })
    }

    /// Thread `n` is in proxy `n`, so this takes the number of either.
    pub(super) fn memory_of(&self, thread: usize) -> &RefCell<Memory> {
        match thread % self.setup.proxies {
            0 => &self.memory,
            proxy => &self.other_memories[proxy - 1],
        }
    }

    fn threads_of(&self, proxy: usize) -> impl Iterator<Item = usize> {
        (proxy..self.threads.len()).step_by(self.setup.proxies)
    }

    pub(super) fn moment(&self) -> Moment {
        Moment { at: self.now(), step: self.steps.replace(self.steps.get() + 1) }
    }

    pub(super) fn chance(&self, chance: f32) -> bool {
        self.rng.borrow_mut().f32() < chance
    }

    pub(super) fn after(&self, delay: Millis, thread: usize, action: impl FnOnce(&Self) + 'static) {
        let at = self.threads[thread].stalled_until.get().max(self.now() + delay);
        let moment = Moment { at, ..self.moment() };
        self.events.borrow_mut().insert(moment, Event { thread, action: Box::new(action) });
    }

    /// Envoy puts some hostcalls off until the callback returns, and no longer.
    pub(super) fn next(&self, thread: usize, action: impl FnOnce(&Self) + 'static) {
        let Moment { step, .. } = self.moment();
        let event = Event { thread, action: Box::new(action) };
        self.events.borrow_mut().insert(Moment { at: 0, step }, event);
    }

    /// Runs the first event that is due by `end` on a thread that is free. Called from inside a
    /// hostcall, this interleaves two threads.
    pub(super) fn step(&self, end: Millis) -> bool {
        let mut events = self.events.borrow_mut();
        let due = events.iter().take_while(|(moment, _)| moment.at <= end);
        let mut free = due.filter(|(_, event)| !self.threads[event.thread].is_busy.get());
        let Some(moment) = free.next().map(|(moment, _)| *moment) else { return false };
        let event = events.remove(&moment).unwrap();
        let thread = &self.threads[event.thread];
        self.now.set(self.now().max(moment.at));
        drop(events);
        thread.is_busy.set(true);
        match &self.plain {
            Some(plain) => plain.run(self, || (event.action)(self)),
            None => (event.action)(self),
        }
        thread.is_busy.set(false);
        true
    }

    pub(super) fn enter<T>(&self, thread: usize, callback: Callback, run: impl FnOnce() -> T) -> T {
        let current = &self.threads[thread].callback;
        assert!(current.replace(Some(callback)).is_none());
        self.threads[thread].deferred.set(0);
        let result = run();
        current.set(None);
        result
    }

    /// Runs a root callback, unless the root has gone.
    pub(super) fn in_root(&self, root: &Root, callback: impl FnOnce(&Rc<Worker>)) {
        let is_it = |(other, _): &(Rc<Root>, _)| std::ptr::eq(&**other, root);
        let Some((_, worker)) = self.roots.borrow().iter().find(|it| is_it(it)).cloned() else {
            return;
        };
        self.enter(root.thread, Callback::Root, || callback(&worker));
        if root.is_leaving.get() && root.streams.get() == 0 && worker.is_idle() {
            self.enter(root.thread, Callback::Root, || worker.close());
            self.roots.borrow_mut().retain(|it| !is_it(it));
        }
    }

    pub(super) fn root_of(&self, thread: usize) -> (Rc<Root>, Rc<Worker>) {
        self.roots.borrow().iter().rfind(|(root, _)| root.thread == thread).unwrap().clone()
    }

    pub(super) fn trip(&self, id: StreamId) -> Rc<Trip> {
        self.trips.borrow()[id as usize].clone()
    }

    pub(super) fn workers(&self) -> Vec<Rc<Worker>> {
        self.roots.borrow().iter().map(|(_, worker)| worker.clone()).collect()
    }

    pub(super) fn is_quiet(&self) -> bool {
        let is_idle = |(root, worker): &(Rc<Root>, Rc<Worker>)| {
            !root.is_leaving.get() && root.streams.get() == 0 && worker.is_idle()
        };
        self.roots.borrow().iter().all(is_idle)
            && self.plain.as_ref().is_none_or(Plain::is_quiet)
            && self.trips.borrow().iter().all(|trip| trip.story().ended.is_some())
    }

    fn add_root(&self, thread: usize) {
        let mut config = self.config.borrow().clone();
        if thread == self.public_threads() {
            config = door::config(config);
        }
        let config = compile(&config);
        if let Some(plain) = &self.plain {
            return plain.run(self, || plain.add_worker(thread, config));
        }
        let root = Root::new(self.me.clone(), thread, config.max_buffered);
        self.threads[thread].is_busy.set(true);
        let worker = Worker::new(config, root.clone());
        self.threads[thread].is_busy.set(false);
        self.roots.borrow_mut().push((root, worker));
    }
}
