//! The frames of one request and its response, wherever they stand on their way.

use std::collections::VecDeque;

use super::frames::{Decision, Frame, UpstreamFailure};
use crate::engine::{CallResult, Delivery, RequestBody, ResponseBody};
use crate::executor::Promise;
use crate::headers::Headers;

#[derive(Default)]
pub(super) struct Wire {
    pub phase: Phase,
    pub from_client: VecDeque<Frame>,
    /// Through the engine, and waiting for the request to be sent. The headers are the first.
    pub held_request: Vec<Frame>,
    pub to_upstream: Vec<Frame>,
    from_upstream: VecDeque<Frame>,
    /// Through the engine, and waiting for it to let them go.
    pub held_response: Vec<Frame>,
    pub to_client: Vec<Frame>,
    pub is_delivered: bool,
    /// How the upstream has failed, if the response is our 503.
    pub failure: Option<UpstreamFailure>,
    pub is_detached: bool,
    /// The detached call, while it is in flight.
    pub call: Option<Call>,
    pub decision: Option<Decision>,
    pub when_decided: Option<Box<dyn FnOnce()>>,
    pub details: Option<&'static str>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// The body waits in `from_client`.
    #[default]
    Deciding,
    Held,
    Sent,
    Responding,
    Closed,
}

#[derive(Default)]
pub(super) struct Call {
    pub result: Promise<CallResult>,
    /// Tells its timer.
    pub has_ended: Promise<()>,
    /// The response so far.
    headers: Option<Headers>,
    body: Vec<u8>,
}

impl Wire {
    pub(super) fn close(&mut self) {
        self.phase = Phase::Closed;
    }

    pub(super) fn on_upstream_frame(&mut self, frame: Frame) {
        let Some(call) = &mut self.call else {
            if matches!(self.phase, Phase::Sent | Phase::Responding) {
                self.from_upstream.push_back(frame);
            }
            return;
        };
        let is_last = frame.is_last();
        match frame {
            Frame::Headers { headers, .. } => call.headers = Some(headers),
            Frame::Data { bytes, .. } => call.body.extend(bytes),
            Frame::Trailers(_) => {}
        }
        if is_last && let Some(headers) = call.headers.take() {
            let body = std::mem::take(&mut call.body);
            self.end_call(CallResult::Response { headers, body });
        }
    }

    pub(super) fn on_upstream_failure(&mut self, failure: UpstreamFailure) {
        if self.call.is_some() {
            return self.fail_call("503", delivery(Some(failure)));
        }
        match self.phase {
            Phase::Sent => {
                self.failure = Some(failure);
                let headers = Headers::from_iter([(":status", "503")]);
                self.from_upstream.push_back(Frame::Headers { headers, is_last: true });
            }
            Phase::Responding => self.close(),
            Phase::Deciding | Phase::Held | Phase::Closed => {}
        }
    }

    pub(super) fn fail_call(&mut self, status: &str, delivery: Delivery) {
        if self.call.as_ref().is_some_and(|call| call.headers.is_some()) {
            return self.end_call(CallResult::Lost);
        }
        let headers = Headers::from_iter([(":status", status)]);
        self.end_call(CallResult::Failed { headers, body: Vec::new(), delivery });
    }

    fn end_call(&mut self, result: CallResult) {
        if let Some(call) = self.call.take() {
            call.result.fulfil(result);
            call.has_ended.fulfil(());
        }
    }

    /// Passes one frame of the request through the engine, if one may pass.
    pub(super) fn advance_request(&mut self, body: &mut RequestBody) -> bool {
        if matches!(self.phase, Phase::Deciding | Phase::Closed) {
            return false;
        }
        let Some(mut frame) = self.from_client.pop_front() else { return false };
        match &mut frame {
            Frame::Data { bytes, is_last } => {
                if let Some(replacement) = body.on_chunk(bytes.len(), *is_last, || bytes.clone()) {
                    *bytes = replacement.into_owned();
                }
            }
            Frame::Trailers(_) => body.on_trailers(),
            // A request has had its headers.
            Frame::Headers { .. } => return true,
        }
        match frame {
            Frame::Data { bytes, is_last: false } if bytes.is_empty() => {}
            frame if self.phase == Phase::Held => self.held_request.push(frame),
            frame => self.to_upstream.push(frame),
        }
        true
    }

    /// Lets the client have what the engine has seen, or else shows the engine one more frame.
    pub(super) fn advance_response(&mut self, body: &mut ResponseBody) -> bool {
        let may_pass = self.is_delivered || body.is_passing();
        match self.phase {
            Phase::Sent => {}
            Phase::Responding if may_pass => {}
            Phase::Responding | Phase::Deciding | Phase::Held | Phase::Closed => return false,
        }
        if let Some(latest) = self.held_response.last() {
            if latest.is_last() {
                self.close();
            }
            self.to_client.append(&mut self.held_response);
            return true;
        }
        let Some(frame) = self.from_upstream.pop_front() else { return false };
        match &frame {
            Frame::Headers { is_last, .. } => body.on_headers(*is_last),
            Frame::Data { bytes, is_last } => {
                body.on_chunk(bytes.len(), *is_last, || bytes.clone())
            }
            Frame::Trailers(trailers) => {
                body.on_trailers(|name| trailers.get(name).map(Vec::from));
                body.on_chunk(0, true, Vec::new);
            }
        }
        self.phase = Phase::Responding;
        self.held_response.push(frame);
        true
    }
}

/// Only a refused connection proves that nothing was sent.
pub(super) fn delivery(failure: Option<UpstreamFailure>) -> Delivery {
    match failure {
        Some(UpstreamFailure::Unreachable) => Delivery::NotSent,
        Some(UpstreamFailure::Broken) | None => Delivery::Unknown,
    }
}
