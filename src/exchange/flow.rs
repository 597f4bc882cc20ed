//! The order of things for one request.

use std::rc::Rc;

use super::Worker;
use super::claim::Claim;
use super::limits::Mode;
use super::matching::Matched;
use super::redirect::Earlier;
use super::stream::{Gone, Stream};
use super::tally::Tally;
use crate::buffer_budget::Reservation;
use crate::config::Route;
use crate::grpc;
use crate::idempotency::Ending;
use crate::metrics::RouteOutcome;
use crate::reply::{Problem, Reason, Reply};
use crate::request::{Fault, Request};

pub struct Flow<'a> {
    pub worker: &'a Rc<Worker>,
    pub stream: &'a Stream,
    pub route: &'a Route,
    pub request: Request<'a>,
    pub tally: Tally<'a>,
    /// The request's key and its business id, as far as they are its own.
    pub claims: Vec<Claim<'a>>,
    /// Redis has failed this request once, so it does not wait for the timeout again.
    pub is_store_down: bool,
    /// For the bodies that this request holds in memory.
    pub room: Vec<Reservation>,
    /// Set after an internal redirect.
    pub earlier: Option<Box<Earlier<'a>>>,
}

/// Why a stream gets no answer from the upstream.
pub enum Stop {
    Refuse(Box<Problem>),
    Replay(Box<Reply>, RouteOutcome),
    Gone,
    /// Envoy follows the upstream's redirect, on a new stream.
    Redirected,
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Refuse(Box::new(problem))
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Problem::from(fault).into()
    }
}

impl From<Gone> for Stop {
    fn from(Gone: Gone) -> Self {
        Self::Gone
    }
}

pub async fn run(stream: Rc<Stream>, matched: Matched) {
    let worker = &stream.worker;
    let mut flow = Flow {
        worker,
        stream: &stream,
        route: matched.route(&worker.config),
        request: matched.request(&worker.config, &*stream),
        tally: Tally::default(),
        claims: Vec::new(),
        is_store_down: false,
        room: Vec::new(),
        earlier: None,
    };
    if let Err(stop) = flow.admit_and_send().await {
        Box::pin(flow.stop(stop)).await;
    }
}

impl Flow<'_> {
    // The boxes keep this future small for the many requests that only have limits.
    async fn admit_and_send(&mut self) -> Result<(), Stop> {
        self.admit().await?;
        if !self.claims.is_empty()
            && let Some(rule) =
                self.route.idempotency.as_ref().and_then(|rule| rule.detach.as_ref())
            && Box::pin(self.detach(rule)).await?
        {
            return Ok(());
        }
        self.forward().await
    }

    /// Claims come before charges, because a retry is not charged.
    pub async fn admit(&mut self) -> Result<(), Stop> {
        if self.route.is_keyed() && self.claims.is_empty() {
            Box::pin(self.claim_key_and_id()).await?;
        }
        self.note_resets().await?;
        self.charge(Mode::First).await
    }

    pub async fn stop(mut self, stop: Stop) {
        if let Stop::Redirected = stop {
            return Box::pin(self.follow_redirect()).await;
        }
        // Before the reply, so that the client's next try finds the key free.
        self.end(Ending::NotSent, None).await;
        match stop {
            Stop::Gone | Stop::Redirected => {}
            Stop::Replay(reply, outcome) => {
                self.worker.metrics.route(self.route, outcome);
                self.reply(*reply, true);
            }
            Stop::Refuse(problem) => {
                if !self.tally.is_counted() && self.stream.check().is_ok() {
                    _ = self.charge(Mode::Report).await;
                } else if !problem.reason.needs_key() {
                    // Only what is answered from a known key keeps its charge, for `count_retries`.
                    self.refund_all().await;
                }
                self.worker.metrics.route(self.route, RouteOutcome::Refused(problem.reason));
                self.refuse(&problem);
            }
        }
    }

    pub fn refuse(&self, problem: &Problem) {
        let (request, errors) = (&self.request.head.headers, &self.route.errors);
        if request.is_grpc() || grpc::is_web(request) {
            // Verbatim, because Envoy takes the type off a reply with no body.
            self.reply(grpc::refusal(problem.reply(errors, true), request), true);
        } else {
            self.reply(problem.reply(errors, false), false);
        }
    }

    pub fn reply(&self, mut reply: Reply, verbatim: bool) {
        self.add_limit_headers(&mut reply.headers);
        if let Some(cors) = &self.worker.config.cors {
            cors.apply(&self.request.head.headers, &mut reply.headers);
        }
        self.stream.reply(reply, verbatim);
    }
}

pub fn store_unavailable() -> Problem {
    Reason::StoreUnavailable
        .because("The request was not run, because the proxy cannot keep count of it.")
        .retry_after(1000)
}
