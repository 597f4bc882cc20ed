//! One stream of the proxy, as the engine sees it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::last_byte::LastByte;
use super::platform::{Message, Platform, Side, StreamId};
use super::worker::Worker;
use super::{detach, evidence};
use crate::engine::{
    CallResult, Delivery, Gone, Hop, NoCall, ReplyStyle, RequestBody, ResponseBody, RoutedCall,
    Stream, Undetached,
};
use crate::executor::{Promise, until};
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::{Problem, Reason, Reply};
use crate::request::{Head, Properties};
use crate::{Millis, grpc};

/// What an HTTP/2 client lets a server send before it has read anything, unless it says otherwise.
const HTTP2_WINDOW: u64 = 65_535;

pub(super) struct WasmStream {
    pub worker: Rc<Worker>,
    pub id: StreamId,
    pub phase: RefCell<Phase>,
    /// It is for the request until the response's headers come, and then for the response.
    pub gate: Cell<Gate>,
    pub has_asked_relay: Cell<bool>,
    pub request_body: RefCell<RequestBody>,
    pub response_body: RefCell<ResponseBody>,
}

/// A stream only moves down this list, and may skip any phase but the last two.
pub(super) enum Phase {
    /// The request's headers are at the shut gate.
    Deciding,
    /// The gate is open, the latch holds the headers, and the body comes to us.
    Latched,
    /// It was marked, but with no latch to hold it the request went on. The response to that is at
    /// the shut gate, for our reply to replace.
    Overtaken,
    /// The gate is open, and the request is the router's.
    Sent,
    /// A call stands in for it. Our placeholder has ended the router's try, and waits at the shut gate.
    Relayed,
    /// A response has begun. The gate is shut until the engine delivers it.
    Responding(LastByte),
    /// It is answered by us, or by Envoy in place of the upstream. A verbatim reply is kept, to put
    /// right what Envoy changes in it.
    Replied {
        verbatim: Option<Box<Reply>>,
    },
    /// In the last callback.
    Closing,
    Closed,
}

/// Whether what a callback brings may go on. The task opens the gate, in that callback or later.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gate {
    Open,
    Shut,
    /// Shut, and a callback has paused the stream. Opening it must resume the stream.
    Paused,
}

impl WasmStream {
    pub(super) fn new(
        worker: Rc<Worker>,
        id: StreamId,
        declared: Option<u64>,
        ended: bool,
    ) -> Self {
        Self {
            worker,
            id,
            phase: RefCell::new(Phase::Deciding),
            gate: Cell::new(Gate::Shut),
            has_asked_relay: Cell::new(false),
            request_body: RefCell::new(RequestBody::new(declared, ended)),
            response_body: RefCell::default(),
        }
    }

    pub(super) fn platform(&self) -> &dyn Platform {
        self.worker.platform()
    }

    /// Gives the response at hand the reply's own headers.
    pub(super) fn restore_headers(&self, reply: &Reply) {
        let seen = self.platform().headers(self.id, Side::Response);
        if let Some(restored) = reply.restore(&seen) {
            self.platform().set_headers(self.id, Side::Response, &restored);
        }
    }

    pub(super) fn open_gate(&self, side: Side) {
        if self.gate.replace(Gate::Open) == Gate::Paused {
            self.platform().resume(self.id, side);
        }
    }
}

impl Properties for WasmStream {
    fn property(&self, path: &str) -> Option<Vec<u8>> {
        if matches!(*self.phase.borrow(), Phase::Closed) {
            return None;
        }
        self.platform().property(self.id, path)
    }
}

impl Stream for WasmStream {
    fn check_open(&self) -> Result<(), Gone> {
        match *self.phase.borrow() {
            Phase::Replied { .. } | Phase::Closing | Phase::Closed => Err(Gone),
            _ => Ok(()),
        }
    }

    fn request_body(&self) -> &RefCell<RequestBody> {
        &self.request_body
    }

    fn response_body(&self) -> &RefCell<ResponseBody> {
        &self.response_body
    }

    fn unix_time(&self) -> Option<Millis> {
        self.platform().unix_time()
    }

    fn leave_report(&self, json: &str) {
        if !matches!(*self.phase.borrow(), Phase::Closed) {
            self.platform().leave_report(self.id, json);
        }
    }

    /// This stops the route's retries and the client's alike. The router takes the header off again.
    fn forbid_retries(&self) {
        self.platform().set_header(self.id, Side::Request, b"x-envoy-max-retries", Some(b"0"));
    }

    /// A filter that pauses on the headers gets no body. So they go on, marked for the latch.
    fn hold(&self, head: &Head) {
        if matches!(*self.phase.borrow(), Phase::Deciding) {
            self.platform().mark(self.id, head.method());
            self.phase.replace(Phase::Latched);
            self.open_gate(Side::Request);
        }
    }

    fn is_held(&self) -> bool {
        matches!(*self.phase.borrow(), Phase::Latched)
    }

    fn hold_failure(&self) -> Problem {
        Reason::LatchMissing
            .because("The proxy cannot hold this request: Onceward's latch is not loaded.")
    }

    /// Envoy resets a stream that is answered before its request ends, and drops what lies beyond
    /// the client's window.
    fn may_cut_early_reply(&self, size: u64) -> bool {
        size > HTTP2_WINDOW && self.property("request\0protocol").is_some_and(|it| it == b"HTTP/2")
    }

    fn reply(&self, reply: Reply, style: ReplyStyle) {
        if matches!(*self.phase.borrow(), Phase::Relayed) {
            self.replace_placeholder(reply);
        } else if self.check_open().is_ok() {
            self.platform().reply(self.id, &reply);
            let verbatim = (style == ReplyStyle::Verbatim).then(|| Box::new(reply));
            self.phase.replace(Phase::Replied { verbatim });
        }
    }

    fn send(&self, own: &Headers) {
        match self.phase.replace(Phase::Sent) {
            Phase::Latched if own.is_empty() => self.platform().unlatch(self.id),
            Phase::Latched => self.platform().unlatch_with(self.id, own),
            _ => {
                for (name, value) in own.iter() {
                    self.platform().set_header(self.id, Side::Request, name, Some(value));
                }
                self.open_gate(Side::Request);
            }
        }
    }

    async fn await_response(&self) -> Result<(), Gone> {
        until(|| !matches!(*self.phase.borrow(), Phase::Sent)).await;
        self.check_open()
    }

    fn response_headers(&self) -> Headers {
        let headers = self.platform().headers(self.id, Side::Response);
        self.phase.replace(Phase::Responding(LastByte::of(&headers)));
        headers
    }

    fn has_response_header(&self, name: &str) -> bool {
        self.platform().has_header(self.id, Side::Response, name.as_bytes())
    }

    fn add_response_header(&self, name: &[u8], value: &[u8]) {
        self.platform().add_header(self.id, Side::Response, name, value);
    }

    fn replace_response_header(&self, name: &[u8], value: &[u8]) {
        self.platform().set_header(self.id, Side::Response, name, Some(value));
    }

    fn remove_response_header(&self, name: &[u8]) {
        self.platform().set_header(self.id, Side::Response, name, None);
    }

    fn deliver(&self) {
        if self.check_open().is_ok() {
            self.open_gate(Side::Response);
        }
    }

    fn is_from_upstream(&self, response: &Headers) -> bool {
        !self.is_at_relay()
            && evidence::is_from_upstream(self, response, &self.worker.reports_connections)
    }

    fn delivery(&self) -> Delivery {
        if self.is_at_relay() {
            return Delivery::NotSent;
        }
        evidence::delivery(self, self.worker.reports_connections.get())
    }

    fn redirect(&self) -> Option<u16> {
        evidence::redirect(self)
    }

    async fn next_hop(&self) -> Option<Hop<Self>> {
        self.worker.next_hop(self.id).await
    }

    fn can_detach(&self, head: &Head) -> bool {
        // A callout skips the filter that translates gRPC-Web.
        let is_plain = !grpc::is_web(&head.headers) && detach::is_text(&head.headers);
        // It would also let in what Envoy answers itself: a 404, a redirect, a direct response.
        is_plain && self.property("xds\0cluster_name").is_some()
    }

    fn call_overhead(&self, head: &Head, rule: &Detach) -> u64 {
        detach::overhead(&head.headers, rule)
    }

    async fn start_call(
        &self,
        headers: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<Promise<CallResult>, NoCall> {
        let request = Message { headers: detach::headers(headers, rule), body };
        let (calls, timeout) = (&self.worker.calls, detach::callout_timeout(rule));
        calls
            .start(&rule.envoy_cluster, request, timeout, evidence::call_result)
            .await
            .ok_or(NoCall)
    }

    async fn start_routed_call(
        &self,
        head: &Head,
        own: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<RoutedCall, Undetached> {
        self.call_by_route(&head.headers, own, body, rule).await
    }
}
