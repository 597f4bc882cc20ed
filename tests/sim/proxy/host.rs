//! The hostcalls. Each asserts what would trap, hang or go astray in Envoy.

use std::cell::{Cell, RefMut};
use std::rc::{Rc, Weak};

use onceward::Millis;
use onceward::driver::proxy_wasm::{
    MetricKind, Platform, SharedData, Side, StreamId, Streams, Worker,
};
use onceward::headers::Headers;
use onceward::reply::Reply;

use super::Trip;
use super::relay::Relay;
use super::stream::{Gate, Latch, Stream};
use super::world::World;

/// What V8's stack is known to hold, with nothing else on it.
const MAX_DEFERRED: usize = 300;

/// What a thread's module is running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callback {
    Root,
    Body(StreamId, Side),
    Other(StreamId),
}

/// One config on one thread.
pub struct Root {
    pub thread: usize,
    pub is_leaving: Cell<bool>,
    pub streams: Cell<usize>,
    /// What is left of `max_buffered`, after the bodies of detached calls.
    pub room: Cell<u64>,
    world: Weak<World>,
    me: Weak<Self>,
    /// Setting the tick cancels the one before.
    ticks_set: Cell<u64>,
    last_read: Cell<Millis>,
}

impl Root {
    pub fn new(world: Weak<World>, thread: usize, max_buffered: u64) -> Rc<Self> {
        Rc::new_cyclic(|me| Self {
            thread,
            is_leaving: Cell::new(false),
            streams: Cell::new(0),
            room: Cell::new(max_buffered),
            world,
            me: me.clone(),
            ticks_set: Cell::new(0),
            last_read: Cell::new(0),
        })
    }

    pub fn world(&self) -> Rc<World> {
        self.world.upgrade().unwrap()
    }

    pub fn share(&self) -> Rc<Self> {
        self.me.upgrade().unwrap()
    }

    /// Schedules a root callback.
    pub fn after(&self, delay: Millis, callback: impl FnOnce(&Self, &Rc<Worker>) + 'static) {
        let root = self.share();
        self.world().after(delay, self.thread, move |world| {
            world.in_root(&root, |worker| callback(&root, worker));
        });
    }

    fn tick(&self, period: Millis, number: u64) {
        self.after(period, move |root, worker| {
            if root.ticks_set.get() == number {
                root.tick(period, number);
                worker.on_tick();
            }
        });
    }

    /// Envoy carries these out after the callback, each inside the one before.
    fn defer(&self, action: impl FnOnce(&World) + 'static) {
        let world = self.world();
        let deferred = &world.threads[self.thread].deferred;
        deferred.set(deferred.get() + 1);
        assert!(deferred.get() <= MAX_DEFERRED, "replies and resumes overflow the stack");
        world.next(self.thread, action);
    }

    fn callback(&self) -> Option<Callback> {
        self.world().threads[self.thread].callback.get()
    }

    fn trip(&self, id: StreamId) -> Rc<Trip> {
        if let Callback::Body(own, _) | Callback::Other(own) = self.callback().unwrap() {
            assert_eq!(own, id, "a stream's callback touches another stream");
        }
        let trip = self.world().trip(id);
        assert_eq!(trip.thread, self.thread);
        assert!(!trip.stream.borrow().is_done, "a stream is touched after its end");
        trip
    }

    fn with_headers<T>(&self, id: StreamId, side: Side, f: impl FnOnce(&mut Headers) -> T) -> T {
        let trip = self.trip(id);
        let mut lane = trip.lane(side);
        assert!(
            matches!(lane.gate, Gate::AtHeaders | Gate::HeadersPaused),
            "{side:?} headers are touched at {:?}",
            lane.gate
        );
        f(&mut lane.headers)
    }

    fn with_chunk<T>(
        &self,
        id: StreamId,
        side: Side,
        size: usize,
        f: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        assert_eq!(self.callback(), Some(Callback::Body(id, side)), "a chunk outside its callback");
        let trip = self.trip(id);
        let mut lane = trip.lane(side);
        assert_eq!(lane.chunk.len(), size);
        f(&mut lane.chunk)
    }

    fn with_stream<T>(&self, id: StreamId, f: impl FnOnce(RefMut<Stream>) -> T) -> T {
        f(self.trip(id).stream.borrow_mut())
    }
}

impl SharedData for Root {
    fn now(&self) -> Millis {
        self.last_read.set(self.world().clock());
        self.last_read.get()
    }

    fn last_read(&self) -> Millis {
        self.last_read.get()
    }

    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)> {
        self.world().memory_of(self.thread).borrow().get(key)
    }

    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool {
        let world = self.world();
        while world.chance(world.setup.races) && world.step(world.now()) {}
        let mut memory = world.memory_of(self.thread).borrow_mut();
        if world.chance(world.setup.lost_writes)
            && let Some((value, version)) = memory.get(key)
        {
            memory.set(key, &value, version);
        }
        memory.set(key, value, version)
    }
}

impl Streams for Root {
    fn headers(&self, id: StreamId, side: Side) -> Headers {
        self.with_headers(id, side, |headers| headers.clone())
    }

    fn set_headers(&self, id: StreamId, side: Side, new: &Headers) {
        self.with_headers(id, side, |headers| *headers = new.clone());
    }

    fn add_header(&self, id: StreamId, side: Side, name: &[u8], value: &[u8]) {
        self.with_headers(id, side, |headers| headers.push(name, value));
    }

    fn set_header(&self, id: StreamId, side: Side, name: &[u8], value: Option<&[u8]>) {
        self.with_headers(id, side, |headers| {
            *headers = headers.without(|other| other == name);
            headers.extend(value.map(|value| (name, value)));
        });
    }

    fn chunk(&self, id: StreamId, side: Side, size: usize) -> Vec<u8> {
        self.with_chunk(id, side, size, |chunk| chunk.clone())
    }

    fn set_chunk(&self, id: StreamId, side: Side, size: usize, bytes: &[u8]) {
        self.with_chunk(id, side, size, |chunk| *chunk = bytes.to_vec());
    }

    fn property(&self, id: StreamId, path: &str) -> Option<Vec<u8>> {
        let trip = self.trip(id);
        trip.fact(path).or_else(|| trip.plan.properties.get(path).map(Vec::from))
    }

    fn resume(&self, id: StreamId, side: Side) {
        let trip = self.trip(id);
        let gate = std::mem::replace(&mut trip.lane(side).gate, Gate::Open);
        assert!(matches!(gate, Gate::HeadersPaused | Gate::BodyPaused), "resumed at {gate:?}");
        self.defer(move |world| world.resume(&trip, side, gate));
    }

    fn reply(&self, id: StreamId, reply: &Reply) {
        let (trip, reply) = (self.trip(id), reply.clone());
        let had_replied = std::mem::replace(&mut trip.stream.borrow_mut().has_replied, true);
        assert!(!had_replied, "a second reply");
        assert!(trip.story().ended.is_none(), "a reply to a client that has gone");
        assert_ne!(trip.lane(Side::Response).gate, Gate::Open, "a reply after a response");
        self.defer(move |world| world.reply(&trip, reply));
    }

    fn reset(&self, id: StreamId) {
        let trip = self.trip(id);
        self.defer(move |world| world.close(&trip));
    }

    fn mark(&self, id: StreamId, method: &[u8]) {
        self.with_headers(id, Side::Request, |it| assert_eq!(it.get(":method"), Some(method)));
        self.with_stream(id, |mut stream| stream.latch = Latch::Marked);
    }

    fn is_latched(&self, id: StreamId) -> bool {
        self.with_stream(id, |stream| matches!(stream.latch, Latch::Holding | Latch::Released))
    }

    fn unlatch(&self, id: StreamId) {
        if self.is_latched(id) {
            self.world().later(&self.trip(id), 0, World::unlatch);
        }
    }

    fn unlatch_with(&self, id: StreamId, headers: &Headers) {
        if self.is_latched(id) {
            self.with_stream(id, |mut stream| {
                stream.sent = stream.sent.without(|name| headers.iter().any(|it| it.0 == name));
                stream.sent.extend(headers.iter());
            });
        }
        self.unlatch(id);
    }

    fn ask_relay(&self, id: StreamId) {
        self.with_stream(id, |mut stream| stream.relay = Relay::Asked);
    }

    fn is_at_relay(&self, id: StreamId) -> bool {
        self.with_stream(id, |stream| stream.relay == Relay::Holding)
    }

    fn release_relay(&self, id: StreamId) {
        assert!(self.is_at_relay(id), "the relay is to release what it does not hold");
        self.with_stream(id, |mut stream| stream.relay = Relay::Released);
        self.world().later(&self.trip(id), 0, World::let_go);
    }
}

impl Platform for Root {
    fn random(&self) -> u64 {
        self.world().rng.borrow_mut().u64(..)
    }

    fn unix_time(&self) -> Option<Millis> {
        Some(self.world().wall_clock())
    }

    fn call(&self, cluster: &str, headers: &Headers, body: &[u8], timeout: Millis) -> Option<u32> {
        assert_eq!(self.callback(), Some(Callback::Root), "a call outside a root callback");
        assert!(timeout > 0, "a call with no timeout");
        let token = self.world().moment().step as u32;
        match cluster {
            "detach" => self.call_upstream(token, headers, body, timeout),
            "onceward_exit" if self.world().setup.has_exit => self.call_exit(token, headers, body),
            "redis_bridge" => self.call_redis(token, body, timeout),
            _ => return None,
        }
        Some(token)
    }

    fn nudge(&self) {
        self.after(0, |_, worker| worker.on_nudge());
    }

    fn set_tick(&self, period: Millis) {
        assert!(period > 0, "a period of zero stops the tick");
        self.ticks_set.set(self.ticks_set.get() + 1);
        self.tick(period, self.ticks_set.get());
    }

    fn buffered_bytes(&self, _: &str) -> Rc<Cell<u64>> {
        self.world().threads[self.thread].buffered.borrow().clone()
    }

    fn define_metric(&self, _: MetricKind, name: &str) -> u32 {
        let world = self.world();
        let mut metrics = world.metrics.borrow_mut();
        let id = metrics.iter().position(|(known, _)| known == name).unwrap_or(metrics.len());
        if id == metrics.len() {
            metrics.push((name.to_owned(), 0));
        }
        id as u32
    }

    fn record_metric(&self, kind: MetricKind, id: u32, value: u64) {
        let world = self.world();
        let (_, total) = &mut world.metrics.borrow_mut()[id as usize];
        *total = if kind == MetricKind::Gauge { value } else { *total + value };
    }

    fn shift_gauge(&self, id: u32, change: i64) {
        let world = self.world();
        let (name, total) = &mut world.metrics.borrow_mut()[id as usize];
        *total = total.checked_add_signed(change).unwrap_or_else(|| panic!("{name} is below 0"));
    }
}
