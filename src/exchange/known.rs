//! Answers a request whose key or id is already known. It never reaches the upstream.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;

use super::body::expects_continue;
use super::flow::{Flow, Stop};
use super::limits::Mode;
use super::tally::Tally;
use super::upload::{Tap, Trouble};
use crate::Millis;
use crate::buffer_budget::Priority;
use crate::idempotency::{
    Command, Fingerprint, Found, Hasher, Kind, Operation, Outcome, Receipt, StoredResponse,
};
use crate::reply::{Problem, Reason};
use crate::request::Properties;
use crate::store::{Failure, Place};

/// A client that asks for a 100 but does not wait for it sends its body right behind its headers.
const BODY_BEGINS_WITHIN: Millis = 100;

/// What an HTTP/2 client lets a server send before it has read anything, unless it says otherwise.
const HTTP2_WINDOW: u64 = 65_535;

impl Flow<'_> {
    /// Makes a retry pay before it polls the store, if it is to pay at all.
    pub async fn charge_before_waiting(&mut self) -> Result<(), Stop> {
        if !self.counts_retries() {
            return Ok(());
        }
        self.charge(Mode::Retry).await?;
        // A limit that ran out of room for the body has let it pass, and it can no longer be hashed.
        if self.stream.upload.borrow().has_passed_bytes() && self.request.body().is_none() {
            return Err(self.troubled(Trouble::NoRoom, 0).into());
        }
        Ok(())
    }

    /// The request that waited is a first one after all, and will be charged as one.
    pub async fn undo_retry_charge(&mut self) {
        self.refund_all().await;
        self.tally = Tally::default();
    }

    pub async fn answer_known(
        &mut self,
        operation: &Operation,
        found: Found,
        marker: &str,
        has_waited: bool,
    ) -> Result<Stop, Stop> {
        // One that has paid before its wait needs only fresh values for its headers.
        let mode = if has_waited && self.counts_retries() { Mode::Report } else { Mode::Retry };
        let (receipt, mut answer) = match found {
            Found::Ended { head, outcome: Outcome::Done(receipt, answer) }
                if head == operation.head =>
            {
                (receipt, answer)
            }
            found => {
                self.charge(mode).await?;
                return Ok(unfinished(operation, &found).into());
            }
        };
        let in_hand = answer.as_ref().map_or(0, |answer| answer.0.len() as u64);
        let unfetched = answer.as_ref().and_then(StoredResponse::unfetched_size);
        self.hold_answer(in_hand)?;

        // The client of a stream may not end it until it is answered.
        let compares = operation.kind == Kind::Key && !self.request.head.is_duplex();
        if compares {
            self.hash_body(Hasher::like(&receipt.fingerprint, &self.request.head.headers));
        }
        self.charge(mode).await?;
        let size = unfetched.unwrap_or(in_hand);
        if compares && self.drain(size).await?.is_some_and(|body| body != receipt.fingerprint) {
            return Ok(Reason::KeyReused
                .because("This key was first sent with another body.")
                .into());
        }
        // Last, so that a retry which is refused, or slow to upload, costs neither transfer nor room.
        if unfetched.is_some() {
            self.hold_answer(size)?;
            answer = self.fetch(operation, &receipt, size).await?;
        }
        Ok(self.replay(operation.kind, receipt, answer, marker))
    }

    fn counts_retries(&self) -> bool {
        self.route.limits.iter().any(|limit| limit.count_retries)
    }

    fn hold_answer(&mut self, size: u64) -> Result<(), Stop> {
        let room = self.worker.room.reserve(Priority::Request, size);
        self.room.push(room.ok_or_else(|| self.troubled(Trouble::NoRoom, 0))?);
        Ok(())
    }

    /// The operation has run, so no `on_store_failure` lets this request go on.
    async fn fetch(
        &mut self,
        operation: &Operation,
        receipt: &Receipt,
        size: u64,
    ) -> Result<Option<StoredResponse>, Stop> {
        match self.worker.store.apply(Place::Primary, operation, &Command::Fetch { size }).await {
            Ok(Found::Ended { head, outcome: Outcome::Done(again, answer) })
                if head == operation.head && again == *receipt =>
            {
                Ok(answer)
            }
            // The record has expired since the claim found it.
            Ok(_) => Err(in_progress().into()),
            Err(failure) => {
                self.is_store_down |= failure == Failure::Unreachable;
                Err(Reason::StoreUnavailable
                    .because("The first request ran, but its answer cannot be fetched now.")
                    .retry_after(1000)
                    .into())
            }
        }
    }

    /// The fingerprint of the body, unless its client is holding it back.
    async fn drain(&self, answer_size: u64) -> Result<Option<Fingerprint>, Stop> {
        let (stream, head) = (self.stream, self.request.head);
        if stream.upload.borrow().ended {
            return Ok(Some(stream.fingerprint()));
        }
        let mut receiving = pin!(stream.receive(head, Tap::Drain));
        let mut holding_back = pin!(self.client_holds_back(answer_size));
        let tap = poll_fn(|context| match receiving.as_mut().poll(context) {
            Poll::Ready(tap) => Poll::Ready(tap),
            Poll::Pending => {
                let awaits = Ok(Tap::Failed(Trouble::AwaitsContinue));
                holding_back.as_mut().poll(context).map(|()| awaits)
            }
        });
        match tap.await? {
            Tap::Failed(Trouble::AwaitsContinue) => Ok(None),
            Tap::Failed(trouble) => Err(self.troubled(trouble, 0).into()),
            _ => Ok(Some(stream.fingerprint())),
        }
    }

    /// Returns only if the client waits for a 100. That is the upstream's to send, and a retry never gets there.
    async fn client_holds_back(&self, answer_size: u64) {
        // Envoy resets a stream that is answered before its request ends, and drops what lies beyond
        // the client's window. Such a client gets the longer wait of `receive`, to give up on the 100.
        let may_be_cut = || {
            answer_size > HTTP2_WINDOW
                && self.stream.property("request\0protocol").is_some_and(|it| it == b"HTTP/2")
        };
        if expects_continue(self.request.head) && !may_be_cut() {
            let has_begun = || self.stream.upload.borrow().has_passed_bytes();
            self.worker.runtime.sleep(BODY_BEGINS_WITHIN, has_begun).await;
            if !has_begun() {
                return;
            }
        }
        pending().await
    }
}

fn unfinished(operation: &Operation, found: &Found) -> Problem {
    match found {
        Found::Running { head } | Found::Ended { head, .. } if *head != operation.head => {
            Reason::KeyReused.because("This key was first sent with another method, path or query.")
        }
        Found::Ended { .. } => Reason::OutcomeUnknown
            .because("The first request was sent, but its answer was lost. It may have run, so it is not sent again."),
        _ => in_progress(),
    }
}

fn in_progress() -> Problem {
    Reason::InProgress.because("Try again to get its answer.").retry_after(1000)
}
