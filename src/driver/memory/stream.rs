//! One request, as the engine sees it. Holding a request is only a matter of not passing it on.

use std::cell::RefCell;
use std::rc::Rc;

use super::frames::{Decision, Frame, Properties};
use super::wire::{Call, Phase, Wire, delivery};
use crate::engine::{
    CallResult, Delivery, Gone, Hop, NoCall, ReplyStyle, RequestBody, ResponseBody, RoutedCall,
    Stream, Undetached,
};
use crate::executor::{Executor, Promise, unless, until};
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::{Problem, Reason, Reply};
use crate::request::{self, Head};
use crate::{Millis, decision};

pub(super) struct MemoryStream {
    pub wire: Rc<RefCell<Wire>>,
    request_body: RefCell<RequestBody>,
    response_body: RefCell<ResponseBody>,
    properties: Properties,
    executor: Rc<Executor>,
}

impl MemoryStream {
    pub(super) fn new(
        headers: Headers,
        is_last: bool,
        properties: Properties,
        executor: Rc<Executor>,
    ) -> Self {
        let request_body = RefCell::new(RequestBody::new(headers.content_length(), is_last));
        let mut wire = Wire::default();
        wire.held_request.push(Frame::Headers { headers, is_last });
        let wire = Rc::new(RefCell::new(wire));
        Self { wire, request_body, response_body: RefCell::default(), properties, executor }
    }

    /// Moves one frame a step on. Returns false if none can move.
    pub(super) fn advance(&self) -> bool {
        let mut wire = self.wire.borrow_mut();
        wire.advance_request(&mut self.request_body.borrow_mut())
            || wire.advance_response(&mut self.response_body.borrow_mut())
    }

    fn phase(&self) -> Phase {
        self.wire.borrow().phase
    }

    fn with_response_headers<T>(&self, action: impl FnOnce(&mut Headers) -> T) -> Option<T> {
        match self.wire.borrow_mut().held_response.first_mut()? {
            Frame::Headers { headers, .. } => Some(action(headers)),
            Frame::Data { .. } | Frame::Trailers(_) => None,
        }
    }
}

impl request::Properties for MemoryStream {
    fn property(&self, path: &str) -> Option<Vec<u8>> {
        self.properties.property(path)
    }

    fn given(&self, attribute: &str) -> Option<&[u8]> {
        self.properties.given(attribute)
    }
}

impl Stream for MemoryStream {
    fn check_open(&self) -> Result<(), Gone> {
        if self.phase() == Phase::Closed { Err(Gone) } else { Ok(()) }
    }

    fn request_body(&self) -> &RefCell<RequestBody> {
        &self.request_body
    }

    fn response_body(&self) -> &RefCell<ResponseBody> {
        &self.response_body
    }

    /// Virtual time starts at the Unix epoch.
    fn unix_time(&self) -> Option<Millis> {
        Some(self.executor.now())
    }

    fn on_decision(&self, decision: &decision::Decision) {
        self.wire.borrow_mut().decision = Some(Decision::copy_of(decision));
        let notify = self.wire.borrow_mut().when_decided.take();
        if let Some(notify) = notify {
            notify();
        }
    }

    /// This host never retries.
    fn forbid_retries(&self) {}

    fn hold(&self, _: &Head) {
        self.wire.borrow_mut().phase = Phase::Held;
    }

    fn is_held(&self) -> bool {
        self.phase() == Phase::Held
    }

    /// The engine never gets here, as a hold ends only when the stream does.
    fn hold_failure(&self) -> Problem {
        Reason::LatchMissing.because("The proxy cannot hold this request.")
    }

    fn may_cut_early_reply(&self, _: u64) -> bool {
        false
    }

    fn reply(&self, Reply { status, headers: own, body, details, .. }: Reply, _: ReplyStyle) {
        if self.check_open().is_err() {
            return;
        }
        let mut headers = Headers::from_iter([(":status", status.to_string())]);
        headers.extend(own.iter());
        let mut wire = self.wire.borrow_mut();
        if body.is_empty() {
            wire.to_client.push(Frame::Headers { headers, is_last: true });
        } else {
            headers.push("content-length", body.len().to_string());
            wire.to_client.push(Frame::Headers { headers, is_last: false });
            wire.to_client.push(Frame::Data { bytes: body, is_last: true });
        }
        wire.details = Some(details);
        wire.close();
    }

    fn send(&self, own: &Headers) {
        let wire = &mut *self.wire.borrow_mut();
        if let Some(Frame::Headers { headers, .. }) = wire.held_request.first_mut()
            && !own.is_empty()
        {
            *headers = headers.replaced_by(own);
        }
        wire.phase = Phase::Sent;
        wire.to_upstream.append(&mut wire.held_request);
    }

    async fn await_response(&self) -> Result<(), Gone> {
        until(|| self.phase() != Phase::Sent).await;
        self.check_open()
    }

    fn response_headers(&self) -> Headers {
        self.with_response_headers(|headers| headers.clone()).unwrap_or_default()
    }

    fn has_response_header(&self, name: &str) -> bool {
        self.with_response_headers(|headers| headers.has(name)) == Some(true)
    }

    fn add_response_header(&self, name: &[u8], value: &[u8]) {
        self.with_response_headers(|headers| headers.push(name, value));
    }

    fn replace_response_header(&self, name: &[u8], value: &[u8]) {
        self.remove_response_header(name);
        self.add_response_header(name, value);
    }

    fn remove_response_header(&self, name: &[u8]) {
        self.with_response_headers(|headers| *headers = headers.without(|other| other == name));
    }

    fn deliver(&self) {
        self.wire.borrow_mut().is_delivered = true;
    }

    fn is_from_upstream(&self, _: &Headers) -> bool {
        self.wire.borrow().failure.is_none()
    }

    fn delivery(&self) -> Delivery {
        delivery(self.wire.borrow().failure)
    }

    fn redirect(&self) -> Option<u16> {
        None
    }

    async fn next_hop(&self) -> Option<Hop<Self>> {
        None
    }

    fn can_detach(&self, _: &Head) -> bool {
        true
    }

    fn call_overhead(&self, head: &Head, _: &Detach) -> u64 {
        head.headers.iter().map(|(name, value)| (name.len() + value.len()) as u64).sum()
    }

    async fn start_call(
        &self,
        headers: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<Promise<CallResult>, NoCall> {
        let call = Call::default();
        let (result, has_ended) = (call.result.clone(), call.has_ended.clone());
        let mut wire = self.wire.borrow_mut();
        (wire.call, wire.is_detached) = (Some(call), true);
        wire.to_upstream.push(Frame::Headers { headers: headers.clone(), is_last: false });
        wire.to_upstream.push(Frame::Data { bytes: body, is_last: true });

        let (wire, executor, timeout) = (self.wire.clone(), self.executor.clone(), rule.timeout);
        self.executor.spawn(async move {
            if unless(executor.sleep(timeout), has_ended).await.is_none() {
                wire.borrow_mut().fail_call("504", Delivery::Unknown);
            }
        });
        Ok(result)
    }

    /// This host routes every request as it came.
    async fn start_routed_call(
        &self,
        head: &Head,
        own: &Headers,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<RoutedCall, Undetached> {
        let headers = head.headers.replaced_by(own);
        let result =
            self.start_call(&headers, body, rule).await.map_err(|NoCall| Undetached::NotSent)?;
        Ok(RoutedCall { result, deadline: None })
    }
}
