//! The caller's side of one request.

use std::rc::Rc;

use super::frames::{Decision, Frame, UpstreamFailure};
use super::stream::MemoryStream;
use super::wire::Wire;
use super::worker::Thread;
use crate::executor::Task;

/// One request, between a client and an upstream that the caller plays.
///
/// Each `send_…` runs the worker until it has to wait. Frames can also come out when time passes,
/// or when another exchange moves. Dropping it is a [hang-up](Exchange::hang_up).
pub struct Exchange {
    thread: Rc<Thread>,
    stream: Rc<MemoryStream>,
    task: Task,
}

impl Exchange {
    pub(super) fn start(thread: Rc<Thread>, stream: Rc<MemoryStream>, task: Task) -> Self {
        let exchange = Self { thread, stream, task };
        exchange.after(|_| ());
        exchange
    }

    /// The client sends a chunk of its body, or its trailers.
    pub fn send_from_client(&self, frame: Frame) {
        self.after(|wire| wire.from_client.push_back(frame));
    }

    /// The client leaves, if it has not had its whole response. A detached call goes on.
    pub fn hang_up(&self) {
        self.after(Wire::close);
    }

    /// The upstream sends a piece of its response. It is ignored until the request has been sent.
    pub fn send_from_upstream(&self, frame: Frame) {
        self.after(|wire| wire.on_upstream_frame(frame));
    }

    /// The upstream fails. The client gets a 503, or is cut off if its response has begun.
    pub fn fail_upstream(&self, failure: UpstreamFailure) {
        self.after(|wire| wire.on_upstream_failure(failure));
    }

    /// What has gone to the upstream since this was last called.
    pub fn take_for_upstream(&self) -> Vec<Frame> {
        std::mem::take(&mut self.stream.wire.borrow_mut().to_upstream)
    }

    /// What has gone to the client since this was last called.
    pub fn take_for_client(&self) -> Vec<Frame> {
        std::mem::take(&mut self.stream.wire.borrow_mut().to_client)
    }

    /// `None` until the filter has decided, and for a request that no rule concerns.
    pub fn decision(&self) -> Option<Decision> {
        self.stream.wire.borrow().decision.clone()
    }

    /// Calls `notify` when the filter comes to decide, which saves asking each waiting request in
    /// turn. The worker is running then, so `notify` must not use an exchange.
    pub fn when_decided(&self, notify: impl FnOnce() + 'static) {
        self.stream.wire.borrow_mut().when_decided = Some(Box::new(notify));
    }

    /// Whether the request has gone to the upstream as a detached call.
    pub fn is_detached(&self) -> bool {
        self.stream.wire.borrow().is_detached
    }

    /// What an access log would say of a reply that the filter made, such as `onceward.replayed`.
    pub fn reply_details(&self) -> Option<&'static str> {
        self.stream.wire.borrow().details
    }

    fn after(&self, event: impl FnOnce(&mut Wire)) {
        if !self.thread.has_stopped.get() {
            event(&mut self.stream.wire.borrow_mut());
            self.thread.executor.poll(&self.task);
            self.thread.run_ready();
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.hang_up();
    }
}
