//! The least of a proxy that a store needs: a clock, shared data and callouts.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use onceward::Millis;
use onceward::headers::Headers;
use onceward::platform::{MetricKind, Platform, SharedData, Side, StreamId, Streams};
use onceward::reply::Reply;

/// A value in shared data, and its version.
type Versioned = (Vec<u8>, u32);

/// What the workers of one proxy share.
#[derive(Default)]
pub struct Proxy {
    pub clock: Cell<Millis>,
    shared_data: RefCell<BTreeMap<Vec<u8>, Versioned>>,
    last_version: Cell<u32>,
    last_random: Cell<u64>,
}

/// One worker's view of the proxy.
#[derive(Default)]
pub struct Thread {
    pub proxy: Rc<Proxy>,
    /// The token and the body of each callout that has no response yet.
    pub callouts: RefCell<VecDeque<(u32, Vec<u8>)>>,
    /// Runs once, just before this worker's next write to the store.
    pub before_write: Cell<Option<Box<dyn FnOnce()>>>,
    pub wants_root_callback: Cell<bool>,
    last_token: Cell<u32>,
}

impl Thread {
    pub fn new(proxy: &Rc<Proxy>) -> Rc<Self> {
        Rc::new(Self { proxy: proxy.clone(), ..Self::default() })
    }

    pub fn about_to_write(&self) {
        if let Some(hook) = self.before_write.take() {
            hook();
        }
    }
}

impl Platform for Thread {
    fn random(&self) -> u64 {
        let random = fastrand::Rng::with_seed(self.proxy.last_random.get()).u64(..);
        self.proxy.last_random.set(random);
        random
    }

    fn call(&self, _cluster: &str, _: &Headers, body: &[u8], _timeout: Millis) -> Option<u32> {
        let token = self.last_token.get() + 1;
        self.last_token.set(token);
        self.callouts.borrow_mut().push_back((token, body.to_vec()));
        Some(token)
    }

    fn nudge(&self) {
        self.wants_root_callback.set(true);
    }

    fn set_tick(&self, _period: Millis) {}

    fn define_metric(&self, _: MetricKind, _name: &str) -> u32 {
        0
    }

    fn record_metric(&self, _: MetricKind, _id: u32, _value: u64) {}
}

impl SharedData for Thread {
    fn now(&self) -> Millis {
        self.proxy.clock.get()
    }

    fn last_read(&self) -> Millis {
        self.now()
    }

    fn get(&self, key: &[u8]) -> Option<Versioned> {
        self.proxy.shared_data.borrow().get(key).cloned()
    }

    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool {
        self.about_to_write();
        let mut shared_data = self.proxy.shared_data.borrow_mut();
        if shared_data.get(key).is_some_and(|(_, current)| *current != version) {
            return false;
        }
        self.proxy.last_version.set(self.proxy.last_version.get() + 1);
        shared_data.insert(key.to_vec(), (value.to_vec(), self.proxy.last_version.get()));
        true
    }
}

/// A store has no business with a stream.
impl Streams for Thread {
    fn headers(&self, _: StreamId, _: Side) -> Headers {
        unreachable!()
    }

    fn set_headers(&self, _: StreamId, _: Side, _: &Headers) {
        unreachable!()
    }

    fn add_header(&self, _: StreamId, _: Side, _: &[u8], _: &[u8]) {
        unreachable!()
    }

    fn set_header(&self, _: StreamId, _: Side, _: &[u8], _: Option<&[u8]>) {
        unreachable!()
    }

    fn chunk(&self, _: StreamId, _: Side, _: usize) -> Vec<u8> {
        unreachable!()
    }

    fn set_chunk(&self, _: StreamId, _: Side, _: usize, _: &[u8]) {
        unreachable!()
    }

    fn property(&self, _: StreamId, _: &str) -> Option<Vec<u8>> {
        unreachable!()
    }

    fn resume(&self, _: StreamId, _: Side) {
        unreachable!()
    }

    fn reply(&self, _: StreamId, _: &Reply) {
        unreachable!()
    }

    fn mark(&self, _: StreamId, _: &[u8]) {
        unreachable!()
    }

    fn is_latched(&self, _: StreamId) -> bool {
        unreachable!()
    }

    fn unlatch(&self, _: StreamId) {
        unreachable!()
    }
}
