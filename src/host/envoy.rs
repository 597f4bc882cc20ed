//! The [`Platform`], made of hostcalls.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType, MetricType, Status, StreamType};

use super::address::Address;
use super::{abi, latch, relay};
use crate::Millis;
use crate::driver::proxy_wasm::{MetricKind, Platform, SharedData, Side, StreamId, Streams};
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::Reply;

thread_local! {
    /// By namespace. Each worker thread has a VM of its own, which all its configs share.
    static BUFFERED: RefCell<BTreeMap<String, Rc<Cell<u64>>>> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Envoy {
    /// In a root callback, the context that hostcalls are aimed at. A stream's callback touches only that stream.
    aimed_at: Cell<Option<u32>>,
    clock: Cell<Millis>,
    queue: OnceCell<u32>,
    has_logged_cluster: Cell<bool>,
}

impl Envoy {
    /// Call it in a root callback: Envoy heeds only a root's declaration of a property.
    pub(super) fn new(namespace: &str) -> Self {
        abi::declare_for_request(&hop_property(namespace));
        Self::default()
    }

    pub(super) fn in_root(&self, root: u32, callback: impl FnOnce()) {
        self.aimed_at.set(Some(root));
        callback();
        self.aim(root);
        self.aimed_at.set(None);
    }

    fn aim(&self, context: u32) {
        if self.aimed_at.get().is_some_and(|aimed_at| aimed_at != context) {
            self.aimed_at.set(Some(context));
            abi::enter(context);
        }
    }

    /// Where this root gets messages about a stream. Hostcalls are then aimed at that stream.
    fn address(&self, stream: StreamId) -> Address {
        self.aim(stream);
        Address { queue: self.queue(), context: stream }
    }

    /// Registered on first use, so on the thread that serves the requests.
    fn queue(&self) -> u32 {
        *self.queue.get_or_init(abi::new_queue)
    }

    fn map(&self, stream: StreamId, side: Side) -> MapType {
        self.aim(stream);
        if side == Side::Request {
            MapType::HttpRequestHeaders
        } else {
            MapType::HttpResponseHeaders
        }
    }
}

fn buffer(side: Side) -> BufferType {
    if side == Side::Request { BufferType::HttpRequestBody } else { BufferType::HttpResponseBody }
}

fn hop_property(namespace: &str) -> String {
    ["onceward_hop_", namespace].concat()
}

impl SharedData for Envoy {
    fn now(&self) -> Millis {
        self.clock.set(abi::monotonic_millis());
        self.clock.get()
    }

    fn last_read(&self) -> Millis {
        self.clock.get()
    }

    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)> {
        abi::shared_data(key)
    }

    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool {
        abi::set_shared_data(key, value, version)
    }
}

impl Streams for Envoy {
    fn headers(&self, stream: StreamId, side: Side) -> Headers {
        abi::header_pairs(self.map(stream, side)).and_then(Headers::from_wire).unwrap_or_default()
    }

    fn has_header(&self, stream: StreamId, side: Side, name: &[u8]) -> bool {
        abi::has_header(self.map(stream, side), name)
    }

    fn set_headers(&self, stream: StreamId, side: Side, headers: &Headers) {
        abi::set_header_pairs(self.map(stream, side), &headers.to_wire());
    }

    fn add_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]) {
        abi::add_header(self.map(stream, side), name, value);
    }

    fn set_header(&self, stream: StreamId, side: Side, name: &[u8], value: Option<&[u8]>) {
        match value {
            Some(value) => abi::replace_header(self.map(stream, side), name, value),
            None => abi::remove_header(self.map(stream, side), name),
        }
    }

    fn chunk(&self, _: StreamId, side: Side, size: usize) -> Vec<u8> {
        abi::buffer(buffer(side), size)
    }

    fn set_chunk(&self, _: StreamId, side: Side, size: usize, bytes: &[u8]) {
        abi::set_buffer(buffer(side), size, bytes);
    }

    fn property(&self, stream: StreamId, path: &str) -> Option<Vec<u8>> {
        self.aim(stream);
        abi::property(path)
    }

    fn resume(&self, stream: StreamId, side: Side) {
        self.aim(stream);
        abi::resume(if side == Side::Request {
            StreamType::HttpRequest
        } else {
            StreamType::HttpResponse
        });
    }

    fn reply(&self, stream: StreamId, reply: &Reply) {
        self.aim(stream);
        abi::reply(
            reply.status,
            reply.details,
            &reply.headers.to_wire(),
            &reply.body,
            reply.grpc_status,
        );
    }

    fn reset(&self, stream: StreamId) {
        self.aim(stream);
        abi::close(StreamType::HttpResponse);
    }

    /// Envoy calls it `wasm.onceward`.
    fn leave_report(&self, stream: StreamId, json: &str) {
        self.aim(stream);
        abi::set_property("onceward", json.as_bytes());
    }

    fn hand_over(&self, stream: StreamId, namespace: &str, number: u64) {
        self.aim(stream);
        abi::set_property(&hop_property(namespace), &number.to_le_bytes());
    }

    fn handed_over(&self, stream: StreamId, namespace: &str) -> Option<u64> {
        let bytes = self.property(stream, &hop_property(namespace))?;
        Some(u64::from_le_bytes(bytes.try_into().ok()?))
    }

    fn mark(&self, stream: StreamId, method: &[u8]) {
        self.aim(stream);
        latch::mark(method);
    }

    fn is_latched(&self, stream: StreamId) -> bool {
        self.aim(stream);
        latch::holder().is_some()
    }

    fn unlatch(&self, stream: StreamId) {
        self.aim(stream);
        latch::release(&[]);
    }

    fn unlatch_with(&self, stream: StreamId, headers: &Headers) {
        self.aim(stream);
        latch::release(&headers.to_wire());
    }

    fn ask_relay(&self, stream: StreamId) {
        relay::mark(self.address(stream));
    }

    fn is_at_relay(&self, stream: StreamId) -> bool {
        relay::holder(self.address(stream)).is_some()
    }

    fn release_relay(&self, stream: StreamId) {
        relay::release(self.address(stream));
    }
}

impl Platform for Envoy {
    fn random(&self) -> u64 {
        abi::random()
    }

    fn unix_time(&self) -> Option<Millis> {
        Some(abi::unix_millis())
    }

    fn variable(&self, name: &str) -> Option<Vec<u8>> {
        let all = abi::environment();
        let mut entries = all.split(|byte| *byte == 0);
        entries.find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(Vec::from)
    }

    // Through the SDK, which traps on an answer to a call that it has not seen.
    fn call(&self, cluster: &str, headers: &Headers, body: &[u8], timeout: Millis) -> Option<u32> {
        let text = |bytes| str::from_utf8(bytes).ok();
        let headers = headers
            .iter()
            .map(|(name, value)| text(name).zip(text(value)))
            .collect::<Option<_>>()?;
        let token = hostcalls::dispatch_http_call(
            cluster,
            headers,
            Some(body),
            Vec::new(),
            Duration::from_millis(timeout),
        );
        if token == Err(Status::BadArgument) && !self.has_logged_cluster.replace(true) {
            if cluster == Detach::EXIT {
                log::error!(
                    "requests are not detached, because Envoy has no cluster \"{cluster}\": add the exit that `onceward render` writes"
                );
            } else {
                log::error!("envoy_cluster names \"{cluster}\", but Envoy has no such cluster");
            }
        }
        token.ok()
    }

    fn nudge(&self) {
        abi::enqueue(self.queue(), &[]);
    }

    fn set_tick(&self, period: Millis) {
        abi::set_tick(period as u32);
    }

    fn buffered_bytes(&self, namespace: &str) -> Rc<Cell<u64>> {
        BUFFERED.with_borrow_mut(|all| all.entry(namespace.to_owned()).or_default().clone())
    }

    fn define_metric(&self, kind: MetricKind, name: &str) -> u32 {
        let kind = match kind {
            MetricKind::Counter => MetricType::Counter,
            MetricKind::Gauge => MetricType::Gauge,
            MetricKind::Histogram => MetricType::Histogram,
        };
        abi::define_metric(kind, name)
    }

    fn record_metric(&self, kind: MetricKind, id: u32, value: u64) {
        if kind == MetricKind::Counter {
            abi::increment_metric(id, value.cast_signed())
        } else {
            abi::record_metric(id, value)
        }
    }

    fn shift_gauge(&self, id: u32, change: i64) {
        abi::increment_metric(id, change);
    }
}
