//! The proxy's callbacks for one stream.
//!
//! Each updates the state and polls the request's task. It pauses the stream if the task has not
//! opened the gate by then.

use super::last_byte::{Holdback, LastByte};
use super::platform::Side;
use super::stream::{Gate, Phase, WasmStream};
use crate::engine::Stream;
use crate::executor::Task;
use crate::request::Properties;

/// What the proxy is to do with the headers, chunk or trailers at hand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// Pass them on.
    Continue,
    /// Keep them until the stream is resumed or answered.
    Pause,
}

impl WasmStream {
    pub(super) fn on_request_headers(&self, task: &Task) -> Next {
        self.poll(task);
        self.pause_unless_open()
    }

    /// It never pauses: past its buffer limit, Envoy would answer 413.
    pub(super) fn on_request_body(&self, size: usize, ended: bool, task: &Task) -> Next {
        let mut body = self.request_body.borrow_mut();
        // A drained body needs no latch, so then it is only looked for once, to log its absence.
        let starts_collecting = body.starts_collecting();
        let is_in_doubt = self.is_held() && (starts_collecting || !self.worker.has_checked_latch());
        if is_in_doubt && !self.finds_latch() && starts_collecting {
            body.on_hold_failed();
        }
        let read = || self.platform().chunk(self.id, Side::Request, size);
        // A replacement is empty or ends with this chunk, so one of the same size is the same.
        if let Some(replacement) = body.on_chunk(size, ended, read)
            && replacement.len() != size
        {
            self.platform().set_chunk(self.id, Side::Request, size, &replacement);
        }
        drop(body);
        self.poll_if_held(task)
    }

    pub(super) fn on_request_trailers(&self, task: &Task) -> Next {
        if self.is_held() && !self.finds_latch() {
            self.request_body.borrow_mut().on_hold_failed();
        }
        self.request_body.borrow_mut().on_trailers();
        self.poll_if_held(task)
    }

    pub(super) fn on_response_headers(&self, ended: bool, task: &Task) -> Next {
        let mut phase = self.phase.borrow_mut();
        match &*phase {
            // The task is not polled, so that it finds these headers paused if it replies.
            Phase::Relayed => return self.pause_unless_open(),
            Phase::Sent => {
                self.response_body.borrow_mut().on_headers(ended);
                *phase = Phase::Responding(LastByte::default());
            }
            Phase::Latched if !self.finds_latch() => *phase = Phase::Overtaken,
            Phase::Replied { verbatim: Some(reply) } => self.restore_headers(reply),
            _ => *phase = Phase::Replied { verbatim: None },
        }
        let is_local_reply = matches!(*phase, Phase::Replied { .. });
        drop(phase);
        self.gate.set(if is_local_reply { Gate::Open } else { Gate::Shut });
        self.poll(task);
        // Envoy gives no body to a filter that pauses on the headers.
        if self.response_body.borrow().is_passing() {
            return Next::Continue;
        }
        self.pause_unless_open()
    }

    pub(super) fn on_response_body(&self, size: usize, ended: bool, task: &Task) -> Next {
        let read = || self.platform().chunk(self.id, Side::Response, size);
        let replace =
            |bytes: &[u8]| self.platform().set_chunk(self.id, Side::Response, size, bytes);
        match &mut *self.phase.borrow_mut() {
            Phase::Replied { verbatim: Some(reply) } => replace(&std::mem::take(&mut reply.body)),
            Phase::Responding(last_byte) => {
                if let Some(byte) = last_byte.withheld.take() {
                    replace(&[byte]);
                }
            }
            _ => {}
        }
        if self.gate.get() == Gate::Open {
            // Nothing is held back any more, but a slot or a reservation may wait for the end.
            if self.response_body.borrow().is_passing() {
                self.response_body.borrow_mut().on_chunk(size, ended, read);
                if self.response_body.borrow().is_whole() {
                    self.poll(task);
                }
            }
            return Next::Continue;
        }
        // A callback ends the pause before it, and brings the paused bytes again.
        self.gate.set(Gate::Shut);
        self.response_body.borrow_mut().on_chunk(size, ended, read);
        self.poll(task);
        if self.gate.get() == Gate::Open || !self.response_body.borrow().is_whole() {
            return Next::Continue;
        }

        // With this chunk the client would have its whole response, and the store does not yet.
        let Phase::Responding(last_byte) = &mut *self.phase.borrow_mut() else {
            return Next::Continue;
        };
        let has_upstream_ended =
            || self.platform().property(self.id, "response\0backend_latency").is_some();
        match last_byte.holdback(size, ended, read, has_upstream_ended) {
            Holdback::Chunk => return self.pause_unless_open(),
            Holdback::Byte => {
                let mut chunk = read();
                last_byte.withheld = chunk.pop();
                replace(&chunk);
            }
            Holdback::Nothing => {}
        }
        Next::Continue
    }

    pub(super) fn on_response_trailers(&self, task: &Task) -> Next {
        // This callback has no body to add a byte to. A client whose response breaks off retries.
        if let Phase::Responding(last_byte) = &mut *self.phase.borrow_mut()
            && last_byte.withheld.take().is_some()
        {
            self.platform().reset(self.id);
            return Next::Pause;
        }
        let trailer = |name: &str| self.property(&["response\0trailers\0", name].concat());
        self.response_body.borrow_mut().on_trailers(trailer);
        self.on_response_body(0, true, task)
    }

    pub(super) fn on_done(&self, task: &Task) {
        self.phase.replace(Phase::Closing);
        self.poll(task);
        self.phase.replace(Phase::Closed);
    }

    fn poll(&self, task: &Task) {
        self.worker.executor().poll(task);
    }

    /// Only the task of a held request waits for the body.
    fn poll_if_held(&self, task: &Task) -> Next {
        if self.is_held() {
            self.poll(task);
        }
        Next::Continue
    }

    fn finds_latch(&self) -> bool {
        let is_latched = self.platform().is_latched(self.id);
        self.worker.record_latch(is_latched);
        is_latched
    }

    fn pause_unless_open(&self) -> Next {
        if self.gate.get() == Gate::Open {
            return Next::Continue;
        }
        self.gate.set(Gate::Paused);
        Next::Pause
    }
}
