//! The hostcalls that the driver needs. `host` provides them in Envoy, and the simulator has its own.

use std::cell::Cell;
use std::rc::Rc;

use crate::Millis;
use crate::headers::Headers;
pub use crate::metrics::MetricKind;
use crate::reply::Reply;

/// Everything, as one worker thread sees it.
pub trait Platform: SharedData + Streams {
    /// Random bits that no client can predict.
    fn random(&self) -> u64;

    /// The wall clock, in milliseconds since the Unix epoch.
    fn unix_time(&self) -> Option<Millis> {
        None
    }
    /// The value of an environment variable that the proxy has passed to the module.
    fn variable(&self, _name: &str) -> Option<Vec<u8>> {
        None
    }

    /// Starts an HTTP call that outlives any stream, and returns its token; `None` if nothing was sent.
    /// Only allowed in a root callback.
    fn call(&self, cluster: &str, headers: &Headers, body: &[u8], timeout: Millis) -> Option<u32>;
    /// Asks for a root callback soon: a call of [`Worker::on_nudge`](super::Worker::on_nudge).
    fn nudge(&self);
    /// Sets the time between two calls of [`Worker::on_tick`](super::Worker::on_tick).
    fn set_tick(&self, period: Millis);

    /// The bytes that this thread holds against `max_buffered`. The configs of one namespace share
    /// the count, because a replaced one lives on until its requests end.
    fn buffered_bytes(&self, _namespace: &str) -> Rc<Cell<u64>> {
        Rc::default()
    }

    /// Returns the id of the metric with this name.
    fn define_metric(&self, kind: MetricKind, name: &str) -> u32;
    /// Adds to a counter, sets a gauge or samples a histogram.
    fn record_metric(&self, kind: MetricKind, id: u32, value: u64);
    /// Adds to a gauge, or takes from it.
    fn shift_gauge(&self, _id: u32, _change: i64) {}
}

/// The key-value space that all workers of one proxy share. It has no delete.
pub trait SharedData {
    /// A clock that all workers share too. Its zero is arbitrary.
    fn now(&self) -> Millis;
    /// What the clock said when this worker last read it, which every tick does.
    fn last_read(&self) -> Millis;
    /// A value and its version.
    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)>;
    /// Writes if the key is missing or still at `version`, which is never zero.
    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool;
}

/// The requests in flight. Headers can be touched only until they continue, and a body only in its callback.
pub trait Streams {
    /// The headers of a request or its response.
    fn headers(&self, stream: StreamId, side: Side) -> Headers;
    /// Whether one of them has this name.
    fn has_header(&self, stream: StreamId, side: Side, name: &[u8]) -> bool {
        self.headers(stream, side).has(name)
    }
    /// Replaces all of them.
    fn set_headers(&self, stream: StreamId, side: Side, headers: &Headers);
    /// Adds a header after those with the same name.
    fn add_header(&self, stream: StreamId, side: Side, name: &[u8], value: &[u8]);
    /// Replaces every value of a header, or with `None` removes them.
    fn set_header(&self, stream: StreamId, side: Side, name: &[u8], value: Option<&[u8]>);

    /// The `size` bytes of the current chunk.
    fn chunk(&self, stream: StreamId, side: Side, size: usize) -> Vec<u8>;
    /// Replaces the `size` bytes of the current chunk.
    fn set_chunk(&self, stream: StreamId, side: Side, size: usize, bytes: &[u8]);

    /// Reads a property. `path` has its segments joined with NULs.
    fn property(&self, stream: StreamId, path: &str) -> Option<Vec<u8>>;
    /// Lets go what a callback has paused.
    fn resume(&self, stream: StreamId, side: Side);
    /// Sends a local reply. It comes back through the response callbacks.
    fn reply(&self, stream: StreamId, reply: &Reply);
    /// Breaks off a response that has begun.
    fn reset(&self, _stream: StreamId) {}

    /// Leaves the decision record in the stream's filter state, for access logs.
    fn leave_report(&self, _stream: StreamId, _json: &str) {}

    /// Leaves a number for the stream that follows this one in an internal redirect.
    fn hand_over(&self, _stream: StreamId, _namespace: &str, _number: u64) {}
    /// The number that the stream before this one left. No client can forge it.
    fn handed_over(&self, _stream: StreamId, _namespace: &str) -> Option<u64> {
        None
    }

    /// Asks the latch to hold the request's headers once they continue.
    fn mark(&self, stream: StreamId, method: &[u8]);
    /// Whether a latch took the marked request.
    fn is_latched(&self, stream: StreamId) -> bool;
    /// Has the latch let the request go.
    fn unlatch(&self, stream: StreamId);
    /// The same, after the latch has set these headers on the request.
    fn unlatch_with(&self, stream: StreamId, _headers: &Headers) {
        self.unlatch(stream);
    }

    /// Asks the relay to hold the request behind the router. Once the request has its connection
    /// there, call [`Worker::on_routed`](super::Worker::on_routed).
    fn ask_relay(&self, _stream: StreamId) {}
    /// Whether the relay has taken the request and has not let it go, even if the router has given up.
    fn is_at_relay(&self, _stream: StreamId) -> bool {
        false
    }
    /// Has the relay let the request go to the upstream.
    fn release_relay(&self, _stream: StreamId) {}
}

/// A request as the router would send it.
#[derive(Clone, Debug, Default)]
pub struct Routed {
    /// The cluster that the route picked.
    pub cluster: Vec<u8>,
    /// The address of the host that the cluster picked.
    pub address: Vec<u8>,
    /// After rewrites and header rules.
    pub headers: Headers,
}

/// The id of a stream's context.
pub type StreamId = u32;

/// One direction of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// From the client.
    Request,
    /// To the client.
    Response,
}

/// An HTTP call, or its response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// With the pseudo-headers, such as `:status`.
    pub headers: Headers,
    /// All of it.
    pub body: Vec<u8>,
}
