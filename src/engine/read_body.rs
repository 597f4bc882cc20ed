//! Reads a request's body while the host keeps the request from the upstream.

use super::flow::{Flow, Stop};
use super::request_body::{BodyError, BodyMode, Bound};
use super::stream::{Gone, Stream};
use crate::Millis;
use crate::buffer_budget::{Priority, Reservation};
use crate::executor::{unless, until};
use crate::reply::{Problem, Reason};
use crate::request::{Fault, Head, Request};

/// A held body has `body_timeout` for each piece of this size, so that a trickle cannot outlast it.
const PROGRESS: u64 = 16 << 10;
/// Clients that give up waiting for a 100 and send their body do so within three seconds.
const CONTINUE_WAIT: Millis = 4000;

impl<S: Stream> Flow<'_, S> {
    /// Evaluates something of the request, reading the body first if that is where it is.
    pub(super) async fn evaluate<T>(
        &mut self,
        rule: impl Fn(&Request) -> Result<T, Fault>,
    ) -> Result<T, Stop> {
        match rule(&self.request) {
            Err(Fault::NeedsBody) => {}
            result => return Ok(result?),
        }
        let memory = self.engine.buffers.empty_reservation(Priority::Request);
        Box::pin(self.read_body(Bound::OrFail(self.route.max_body), memory)).await?;
        Ok(rule(&self.request)?)
    }

    /// Gives the request's attributes the body, or the reason why they cannot have it. If the body is
    /// let pass, they get neither.
    pub(super) async fn read_body(
        &mut self,
        bound: Bound,
        memory: Reservation,
    ) -> Result<(), Stop> {
        let head = self.request.head;
        if self.stream.request_body().borrow().is_empty() || is_handshake(head) {
            self.request.set_body(Ok(Vec::new()));
        } else if let Some(why) = self.request.unreadable_body() {
            self.request.set_body(Err(why.to_owned()));
        } else if let Some(bytes) = self.collect(bound, memory).await? {
            self.request.set_body(Ok(bytes));
        }
        Ok(())
    }

    /// Memory to read a body that the request can do without, if reading it is likely to work.
    pub(super) fn optional_memory(&self, bound: Bound) -> Option<Reservation> {
        let body = self.stream.request_body().borrow();
        if body.has_passed_bytes() {
            return None;
        }
        if !body.has_ended {
            if expects_continue(self.request.head) || !self.can_try_to_collect(bound) {
                return None;
            }
            // Only a look. Memory is taken as bytes come, or a Content-Length alone could use it up.
            self.engine.buffers.reserve(Priority::Optional, body.declared.unwrap_or(0))?;
        }
        Some(self.engine.buffers.empty_reservation(Priority::Optional))
    }

    /// Whether the body is known to fit, or can be let pass if it does not. Trailers rule that out.
    pub(super) fn can_try_to_collect(&self, bound: Bound) -> bool {
        let body = self.stream.request_body().borrow();
        let can_pass = bound.lets_pass() && !self.request.head.headers.has("trailer");
        !body.exceeds(bound.max_bytes()) && (body.declared.is_some() || can_pass)
    }

    /// The whole body. `None` if it streams on: `bound` lets it pass, or optional `memory` ran out.
    pub(super) async fn collect(
        &mut self,
        bound: Bound,
        memory: Reservation,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let started = self.stream.request_body().borrow_mut().collect(bound, memory);
        started.map_err(|error| self.body_problem(error))?;
        match self.receive().await? {
            BodyMode::Collected { bytes, memory } => {
                self.memory.push(memory);
                Ok(Some(bytes))
            }
            BodyMode::Pass => Ok(None),
            BodyMode::Failed(error) => Err(self.body_problem(error).into()),
            BodyMode::Collect { .. } | BodyMode::Drain => Err(Stop::Gone),
        }
    }

    /// Holds the request while its body is collected or drained, and returns how that ended.
    pub(super) async fn receive(&self) -> Result<BodyMode, Gone> {
        self.stream.check_open()?;
        self.stream.hold(self.request.head);
        let waited = self.await_body().await;
        self.stream.check_open()?;
        let mut body = self.stream.request_body().borrow_mut();
        let is_received = body.is_received();
        let mode = body.end_receiving();
        Ok(match waited {
            _ if is_received => mode,
            Ok(()) => BodyMode::Failed(BodyError::NotHeld),
            Err(error) => BodyMode::Failed(error),
        })
    }

    /// The host need have no timeout of its own, and Istio sets none.
    async fn await_body(&self) -> Result<(), BodyError> {
        let (body, timeout) = (self.stream.request_body(), self.engine.config.body_timeout);
        let is_over = || body.borrow().is_received() || !self.stream.is_held();
        while !is_over() {
            let seen = body.borrow().seen;
            let (goal, span, error) = if seen == 0 && expects_continue(self.request.head) {
                (1, timeout.min(CONTINUE_WAIT), BodyError::AwaitsContinue)
            } else {
                (seen + PROGRESS, timeout, BodyError::Stalled)
            };
            let progress = until(|| is_over() || body.borrow().seen >= goal);
            unless(self.engine.executor.coarse_sleep(span), progress).await.ok_or(error)?;
        }
        Ok(())
    }

    /// The refusal for a body that could not be read or held.
    pub(super) fn body_problem(&self, error: BodyError) -> Problem {
        match error {
            BodyError::TooLarge { max_bytes } => Reason::BodyTooLarge
                .because(format!("The body may have at most {max_bytes} bytes.")),
            BodyError::NoMemory => {
                self.engine.metrics.out_of_room();
                Reason::StoreUnavailable
                    .because("The proxy is holding too many bodies.")
                    .retry_after(1000)
            }
            BodyError::NotHeld => self.stream.hold_failure(),
            BodyError::Trailers => Reason::AttributeInvalid
                .because("A body with trailers needs a Content-Length here."),
            BodyError::Stalled => Reason::BodyTimeout.because("The body stopped arriving."),
            BodyError::AwaitsContinue => Reason::BodyTimeout.because(
                "The proxy needs the body and cannot ask for it. Send it without Expect: 100-continue.",
            ),
        }
    }
}

/// A host that answers this header itself removes it. Where it is left, the 100 is the upstream's
/// to send. So while the filter holds the request, its client may hold the body.
pub(super) fn expects_continue(head: &Head) -> bool {
    head.headers.get("expect").is_some_and(|value| value.eq_ignore_ascii_case(b"100-continue"))
}

/// The start of a WebSocket or a tunnel. What follows its headers is no body.
fn is_handshake(Head { headers, .. }: &Head) -> bool {
    let opens_stream = match headers.get(":method") {
        Some(b"GET") => headers.has("upgrade"),
        method => method == Some(b"CONNECT"),
    };
    opens_stream && headers.content_length().unwrap_or(0) == 0 && !headers.has("transfer-encoding")
}
