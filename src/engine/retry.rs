//! Answers a request whose key or id is already known. It never reaches the upstream.

use std::future::pending;

use super::flow::{Flow, Stop};
use super::limits::Mode;
use super::read_body::expects_continue;
use super::replay::Replay;
use super::request_body::{BodyError, BodyMode};
use super::stream::Stream;
use crate::Millis;
use crate::buffer_budget::Priority;
use crate::executor::{unless, until};
use crate::idempotency::{
    Comparison, Fingerprint, Found, Hasher, Kind, Operation, Outcome, Receipt, StoredResponse,
};
use crate::reply::{Problem, Reason};
use crate::store::Settlement;

/// A client that asks for a 100 but does not wait for it sends its body right behind its headers.
const BODY_BEGINS_WITHIN: Millis = 100;

impl<S: Stream> Flow<'_, S> {
    /// Makes a retry pay before it polls the store, if it is to pay at all.
    pub(super) async fn charge_before_waiting(&mut self) -> Result<(), Stop> {
        if !self.counts_retries() {
            return Ok(());
        }
        self.charge(Mode::Retry).await?;
        // A limit that ran out of memory for the body has let it pass, and it can no longer be hashed.
        if self.stream.request_body().borrow().has_passed_bytes() && self.request.body().is_none() {
            return Err(self.body_problem(BodyError::NoMemory).into());
        }
        Ok(())
    }

    /// The request that waited is a first one after all, and will be charged as one.
    pub(super) async fn undo_retry_charge(&mut self) {
        if let Some(permit) = self.limits.take() {
            permit.settle(Settlement::Refund, &self.session).await;
        }
    }

    /// The first request's response, or the reason why this one cannot have it.
    pub(super) async fn answer_retry(
        &mut self,
        operation: &Operation,
        mut found: Found,
        marker: &str,
        has_waited: bool,
    ) -> Stop {
        let first = found.take_first();
        match self.replay_found(operation, found, marker, has_waited).await {
            Ok(replay) => Stop::Replay(Box::new(replay)),
            Err(Stop::Refuse(mut problem)) if problem.reason.is_about_a_key() => {
                problem.first = first.map(|first| Box::new(first.shown()));
                Stop::Refuse(problem)
            }
            Err(stop) => stop,
        }
    }

    async fn replay_found(
        &mut self,
        operation: &Operation,
        found: Found,
        marker: &str,
        has_waited: bool,
    ) -> Result<Replay, Stop> {
        // One that has paid before its wait needs only fresh values for its headers.
        let mode = if has_waited && self.counts_retries() { Mode::ReadOnly } else { Mode::Retry };
        let (receipt, mut response) = match found {
            Found::Ended { head, outcome: Outcome::Done(receipt, response), .. }
                if head == operation.head =>
            {
                (receipt, response)
            }
            found => {
                self.charge(mode).await?;
                return Err(unfinished(operation, &found).into());
            }
        };
        let in_hand = response.as_ref().map_or(0, |response| response.0.len() as u64);
        let unfetched = response.as_ref().and_then(StoredResponse::unfetched_size);
        self.reserve_for_replay(in_hand)?;

        // The client of a stream may not end it until it is answered.
        let compares_body = operation.kind == Kind::Key && !self.request.head.is_duplex();
        // As the first request was compared, whatever the config says now.
        let first = receipt.comparison.as_deref();
        let compare = first.map(Comparison::settings).unwrap_or_default();
        let headers = &self.request.head.headers;
        // Before the charge, which may read the body.
        if compares_body {
            self.hash_body(Hasher::like(&receipt.fingerprint, headers), &compare);
        }
        self.charge(mode).await?;
        if first.is_some_and(|first| !first.has_same_headers(&compare.of_headers(headers))) {
            let names = compare.headers.join(", ");
            let why = format!(
                "This key was first sent with other headers. These must not change: {names}."
            );
            return Err(Reason::KeyReused.because(why).into());
        }
        let size = unfetched.unwrap_or(in_hand);
        if compares_body && self.drain(size).await?.is_some_and(|it| it != receipt.fingerprint) {
            self.compare_parsed(first)?;
        }
        // Last, so that a retry which is refused, or slow to upload, costs neither transfer nor memory.
        if unfetched.is_some() {
            self.reserve_for_replay(size)?;
            response = self.fetch(operation, &receipt, size).await?;
        }
        self.replay(operation, receipt, response, marker)
    }

    /// Refuses a body with other bytes than the first, unless both parse to the same.
    fn compare_parsed(&self, first: Option<&Comparison>) -> Result<(), Problem> {
        match first.zip(self.stream.request_body().borrow_mut().take_comparer()) {
            Some((first, own)) if first.has_same_body(&own.comparison) => Ok(()),
            Some((_, own)) if own.lacked_memory => Err(self.body_problem(BodyError::NoMemory)),
            _ => Err(Reason::KeyReused.because("This key was first sent with another body.")),
        }
    }

    fn counts_retries(&self) -> bool {
        self.route.limits.iter().any(|limit| limit.count_retries)
    }

    pub(super) fn reserve_for_replay(&mut self, size: u64) -> Result<(), Stop> {
        let memory = self.engine.buffers.reserve(Priority::Request, size);
        self.memory.push(memory.ok_or_else(|| self.body_problem(BodyError::NoMemory))?);
        Ok(())
    }

    /// The operation has run, so no `on_store_failure` lets this request go on.
    async fn fetch(
        &self,
        operation: &Operation,
        receipt: &Receipt,
        size: u64,
    ) -> Result<Option<StoredResponse>, Problem> {
        match self.session.fetch(operation, size).await {
            Ok(Found::Ended { head, outcome: Outcome::Done(again, response), .. })
                if head == operation.head && again == *receipt =>
            {
                Ok(response)
            }
            // The record has expired since the claim found it.
            Ok(_) => Err(in_progress()),
            Err(_) => Err(Reason::StoreUnavailable
                .because("The first request ran, but its answer cannot be fetched now.")
                .retry_after(1000)),
        }
    }

    /// The fingerprint of the body, unless its client is holding it back.
    async fn drain(&self, reply_size: u64) -> Result<Option<Fingerprint>, Stop> {
        let body = self.stream.request_body();
        if !body.borrow().has_ended {
            body.borrow_mut().drain();
            match unless(self.client_holds_back(reply_size), self.receive()).await.transpose()? {
                None | Some(BodyMode::Failed(BodyError::AwaitsContinue)) => return Ok(None),
                Some(BodyMode::Failed(error)) => return Err(self.body_problem(error).into()),
                Some(_) => {}
            }
        }
        Ok(Some(body.borrow_mut().fingerprint()))
    }

    /// Returns only if the client waits for a 100. That is the upstream's to send, and a retry never gets there.
    async fn client_holds_back(&self, reply_size: u64) {
        // Where an early reply could be cut short, the client gets the longer wait of `receive`, in
        // which to give up on the 100.
        if expects_continue(self.request.head) && !self.stream.may_cut_early_reply(reply_size) {
            let body_begins = until(|| self.stream.request_body().borrow().has_passed_bytes());
            if unless(self.engine.executor.sleep(BODY_BEGINS_WITHIN), body_begins).await.is_none() {
                return;
            }
        }
        pending().await
    }
}

fn unfinished(operation: &Operation, found: &Found) -> Problem {
    match found {
        Found::Running { head, .. } | Found::Ended { head, .. } if *head != operation.head => {
            Reason::KeyReused.because("This key was first sent with another method, path or query.")
        }
        Found::Ended { .. } => Reason::OutcomeUnknown
            .because("The first request was sent, but its answer was lost. It may have run, so it is not sent again."),
        Found::Running { .. } | Found::Nothing => in_progress(),
    }
}

fn in_progress() -> Problem {
    Reason::InProgress.because("Try again to get its answer.").retry_after(1000)
}
