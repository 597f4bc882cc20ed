//! The order of things for one request.

use super::Engine;
use super::finish::End;
use super::limits::Mode;
use super::matched::Matched;
use super::redirect::EarlierHops;
use super::replay::Replay;
use super::stream::{Gone, Stream};
use crate::Millis;
use crate::buffer_budget::Reservation;
use crate::config::Route;
use crate::decision::{Decision, LimitDecision, RouteOutcome};
use crate::executor::{unless, until};
use crate::idempotency::Fate;
use crate::metrics::InFlight;
use crate::reply::{Problem, Reason};
use crate::request::{Fault, Request};
use crate::store::{ClaimPermit, LimitPermit, Session};

/// One request on its way. Each step of that way is a method, in a file of its own.
pub(super) struct Flow<'a, S> {
    pub engine: &'a Engine,
    pub stream: &'a S,
    pub route: &'a Route,
    pub request: Request<'a>,
    pub session: Session<'a>,
    /// The claims that this request has won: on its key first, and then on its business id.
    pub claims: Vec<ClaimPermit<'a>>,
    /// Counts the request in a gauge while it has claims.
    pub in_flight: Option<InFlight<'a>>,
    /// `None` until the request has been counted.
    pub limits: Option<LimitPermit<'a>>,
    /// For the bodies that this request holds in memory.
    pub memory: Vec<Reservation>,
    /// What the upstream has asked for the key, with `upstream_decides`.
    pub verdict: Option<Fate>,
    /// Set after an internal redirect.
    pub earlier: Option<Box<EarlierHops<'a>>>,
    /// Gathered for the [`Decision`].
    pub limit_decisions: Vec<LimitDecision<'a>>,
    /// Gathered for the [`Decision`].
    pub could_not_detach: bool,
}

/// Why a request is not sent.
pub(super) enum Stop {
    Refuse(Box<Problem>),
    Replay(Box<Replay>),
    Gone,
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

/// Runs a request from its headers to its end.
///
/// Most requests only have limits, and every request allocates this future. So the other phases
/// are boxed where they begin, and a test pins the size.
pub(crate) async fn run<S: Stream>(engine: &Engine, stream: &S, matched: &Matched) {
    engine.executor.note_work();
    let mut flow = Flow {
        engine,
        stream,
        route: matched.route(&engine.config),
        request: matched.request(&engine.config, stream),
        session: Session::new(&engine.store),
        claims: Vec::new(),
        in_flight: None,
        limits: None,
        memory: Vec::new(),
        verdict: None,
        earlier: None,
        limit_decisions: Vec::new(),
        could_not_detach: false,
    };
    if let Some(config) = &engine.config.door {
        return Box::pin(flow.serve_operator(config)).await;
    }
    let end = flow.admit_and_send().await.unwrap_or_else(End::NotSent);
    if let End::Redirected { status } = end {
        return Box::pin(flow.follow_redirect(status)).await;
    }
    flow.finish(end).await;
}

impl<S: Stream> Flow<'_, S> {
    async fn admit_and_send(&mut self) -> Result<End, Stop> {
        self.admit().await?;
        if let Some(rule) = self.detach_rule()
            && let Some(end) = Box::pin(self.detach(rule)).await?
        {
            return Ok(end);
        }
        self.forward().await
    }

    /// Claims come before charges, because a retry is not charged.
    pub(super) async fn admit(&mut self) -> Result<(), Stop> {
        // The host may write its access log before it tells us that the client has left.
        self.leave_report(None);
        // A redirected request keeps the claims of its first hop.
        if self.route.is_keyed() && self.claims.is_empty() {
            Box::pin(self.claim_key_and_id()).await?;
        }
        self.charge(Mode::Run).await
    }

    /// Call it before the client or the upstream can act on the decision, so that whoever has seen
    /// its effect finds it in the metrics. `outcome` is `None` if the client left first.
    pub(super) fn record_decision(&mut self, outcome: Option<RouteOutcome>) {
        self.leave_report(outcome);
        let decision = Decision {
            route: self.route,
            outcome,
            limits: std::mem::take(&mut self.limit_decisions),
            could_not_detach: std::mem::take(&mut self.could_not_detach),
        };
        self.engine.metrics.decision(&decision);
        self.stream.on_decision(&decision);
    }

    /// Sleeps for `span`, unless the client leaves first.
    pub(super) async fn sleep(&self, span: Millis) -> Result<(), Gone> {
        unless(self.client_leaves(), self.engine.executor.sleep(span)).await;
        self.stream.check_open()
    }

    pub(super) async fn client_leaves(&self) {
        until(|| self.stream.check_open().is_err()).await;
    }
}

pub(super) fn store_unavailable() -> Problem {
    Reason::StoreUnavailable
        .because("The request was not run, because the proxy cannot keep count of it.")
        .retry_after(1000)
}
