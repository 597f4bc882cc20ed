//! One stream of the proxy, as things to await.
//!
//! A stream waits at a gate until its task opens it. Opening it after the callback resumes the stream.

mod callbacks;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::Worker;
use super::body::expects_continue;
use super::download::Download;
use super::upload::{Tap, Trouble, Upload};
use crate::Millis;
use crate::grpc::StatusReader;
use crate::headers::Headers;
use crate::idempotency::{Fingerprint, StoredResponse};
use crate::platform::{Platform, Side, StreamId};
use crate::reply::Reply;
use crate::request::{Head, Properties};
use crate::runtime::until;

/// A held body has `body_timeout` for each piece of this size, so that a trickle cannot outlast it.
const PROGRESS: u64 = 16 << 10;
/// Clients that give up waiting for a 100 and send their body do so within three seconds.
const CONTINUE_WAIT: Millis = 4000;

pub struct Stream {
    pub worker: Rc<Worker>,
    pub upload: RefCell<Upload>,
    id: StreamId,
    phase: Cell<Phase>,
    /// The gate of the side that `phase` is at. The other side is never held.
    gate: Cell<Gate>,
    download: RefCell<Option<Download>>,
    /// The last byte of an answer that is not stored yet.
    withheld: Cell<Option<u8>>,
    /// Our reply, to put right what Envoy changes in it.
    verbatim: RefCell<Option<Reply>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// Paused on the request's headers.
    Deciding,
    /// The latch holds the headers, and the body comes to us.
    Latched,
    /// Marked, but with no latch to hold it the request went on and was answered.
    Overtaken,
    Sent,
    Answering {
        ended: bool,
    },
    /// Answered by us, or by Envoy before the request was sent.
    Replied,
    /// In the last callback.
    Closing,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Gate {
    Open,
    Shut,
    /// Shut, and the proxy is waiting at it.
    Paused,
}

/// The client has left, or Envoy has answered it.
pub struct Gone;

impl Stream {
    pub fn new(worker: Rc<Worker>, id: StreamId, declared: Option<u64>, ended: bool) -> Self {
        Self {
            upload: RefCell::new(Upload::new(declared, ended)),
            phase: Cell::new(Phase::Deciding),
            gate: Cell::new(Gate::Shut),
            download: RefCell::default(),
            withheld: Cell::new(None),
            verbatim: RefCell::default(),
            worker,
            id,
        }
    }

    pub fn check(&self) -> Result<(), Gone> {
        if matches!(self.phase.get(), Phase::Replied | Phase::Closing | Phase::Closed) {
            Err(Gone)
        } else {
            Ok(())
        }
    }

    pub async fn sleep(&self, span: Millis) -> Result<(), Gone> {
        self.worker.runtime.sleep(span, || self.check().is_err()).await;
        self.check()
    }

    pub fn replace_request_header(&self, name: &[u8], value: &[u8]) {
        self.platform().set_header(self.id, Side::Request, name, Some(value));
    }

    pub fn hand_over(&self, number: u64) {
        self.platform().hand_over(self.id, &self.worker.config.namespace, number);
    }

    /// Has the latch hold the headers while the body comes through `tap`, and returns the tap
    /// when the body has ended, or the tap has failed or given way.
    pub async fn receive(&self, head: &Head, tap: Tap) -> Result<Tap, Gone> {
        self.check()?;
        self.upload.borrow_mut().tap = tap;
        if self.phase.get() == Phase::Deciding {
            self.platform().mark(self.id, head.method());
            self.phase.set(Phase::Latched);
            self.open(Side::Request);
        }
        let stall = self.await_body(expects_continue(head)).await;
        self.check()?;
        let mut upload = self.upload.borrow_mut();
        if matches!(upload.tap, Tap::Pass) {
            return Ok(Tap::Pass);
        }
        let is_received = upload.is_received();
        let tap = std::mem::replace(&mut upload.tap, Tap::Drain);
        Ok(if is_received { tap } else { Tap::Failed(stall.unwrap_or(Trouble::NoLatch)) })
    }

    /// Envoy need have no timeout of its own, and in Istio it has none.
    async fn await_body(&self, expects_continue: bool) -> Option<Trouble> {
        let Worker { runtime, config, .. } = &*self.worker;
        let seen = || self.upload.borrow().seen;
        let is_over = || self.upload.borrow().is_received() || self.phase.get() != Phase::Latched;
        while !is_over() {
            let (goal, span, trouble) = match seen() {
                0 if expects_continue => {
                    (1, config.body_timeout.min(CONTINUE_WAIT), Trouble::AwaitsContinue)
                }
                seen => (seen + PROGRESS, config.body_timeout, Trouble::Stalled),
            };
            let has_moved = || is_over() || seen() >= goal;
            runtime.sleep_from(runtime.recently(), span, has_moved).await;
            if !has_moved() {
                return Some(trouble);
            }
        }
        None
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.upload.borrow_mut().fingerprint()
    }

    /// Lets the request go to the upstream.
    pub fn send(&self) {
        self.upload.borrow_mut().tap = Tap::Pass;
        match self.phase.replace(Phase::Sent) {
            Phase::Latched => self.platform().unlatch(self.id),
            _ => self.open(Side::Request),
        }
    }

    /// The response's headers. They go no further until [`Stream::record`] or [`Stream::deliver`].
    pub async fn response(&self) -> Result<Headers, Gone> {
        until(|| self.phase.get() != Phase::Sent).await;
        self.check().map(|()| self.platform().headers(self.id, Side::Response))
    }

    pub fn add_response_header(&self, name: &[u8], value: &[u8]) {
        self.platform().add_header(self.id, Side::Response, name, value);
    }

    pub fn replace_response_header(&self, name: &[u8], value: &[u8]) {
        self.platform().set_header(self.id, Side::Response, name, Some(value));
    }

    /// Watches the response as it goes to the client, all but its end: copies a body of up to `most`
    /// bytes, and looks for a gRPC status. Call it as soon as the headers come.
    pub fn record(&self, response: &Headers, most: Option<u64>, grpc: Option<StatusReader>) {
        let ended = self.phase.get() == Phase::Answering { ended: true };
        self.download.replace(Download::begin(response, ended, most, grpc, &self.worker.room));
    }

    /// The copy and the size of its body, unless it was too large or cut short.
    pub async fn recorded(&self) -> Option<(StoredResponse, u64)> {
        until(|| {
            !self.download.borrow().as_ref().is_some_and(Download::is_awaited)
                || self.check().is_err()
        })
        .await;
        self.download.borrow_mut().as_mut()?.answer()
    }

    /// The HTTP status that the recorded response's `grpc-status` stands for.
    pub fn grpc_status(&self) -> Option<u16> {
        self.download.borrow().as_ref()?.grpc.as_ref()?.status
    }

    /// Lets the rest of the response go to the client.
    pub fn deliver(&self) {
        if self.check().is_ok() {
            self.open(Side::Response);
        }
    }

    /// With `verbatim`, the client gets exactly this, whatever Envoy does to local replies.
    pub fn reply(&self, reply: Reply, verbatim: bool) {
        if self.check().is_ok() {
            self.phase.set(Phase::Replied);
            self.platform().reply(self.id, &reply);
            self.verbatim.replace(verbatim.then_some(reply));
        }
    }

    fn open(&self, side: Side) {
        if self.gate.replace(Gate::Open) == Gate::Paused {
            self.platform().resume(self.id, side);
        }
    }

    fn platform(&self) -> &dyn Platform {
        self.worker.platform()
    }
}

impl Properties for Stream {
    fn property(&self, path: &str) -> Option<Vec<u8>> {
        (self.phase.get() != Phase::Closed).then(|| self.platform().property(self.id, path))?
    }
}
