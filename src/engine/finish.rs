//! The one place where a request ends: it settles its permits, and then its client is answered.

use super::flow::{Flow, Stop};
use super::limit_headers::LimitReports;
use super::limits::Mode;
use super::stream::{CallResult, Delivery, ReplyStyle, Stream};
use crate::decision::RouteOutcome;
use crate::grpc;
use crate::headers::Headers;
use crate::idempotency::{Ending, Fate, Receipt, StoredResponse};
use crate::reply::{Problem, Reason, Reply, is_framing};
use crate::store::{Completion, LimitChecks, Settlement};

/// How a request's stream ends.
pub(super) enum End {
    NotSent(Stop),
    /// It was let go to the upstream, and no status is known.
    NoStatus(Ending),
    /// A response is on its way to the client. For gRPC, `status` is what the call's code stands for.
    Response {
        headers: Headers,
        status: u16,
        is_upstreams: bool,
        ending: Ending,
    },
    /// A detached call has ended.
    Called(Box<CallResult>),
    /// The host follows the upstream's redirect, on a new stream. The claims go on to that
    /// stream, and end here only if it never comes.
    Redirected {
        status: u16,
    },
}

impl End {
    /// What it does to the request's charge.
    fn settlement(&self) -> Settlement {
        let response = |status, is_upstreams| Settlement::Response { status, is_upstreams };
        match self {
            // What is answered from a known key keeps its charge, for `count_retries`.
            Self::NotSent(Stop::Refuse(problem)) if problem.reason.needs_key() => Settlement::Keep,
            Self::NotSent(Stop::Refuse(_)) => Settlement::Refund,
            // A client must not get its units back by hanging up.
            Self::NotSent(Stop::Replay(_) | Stop::Gone) | Self::NoStatus(_) => Settlement::Keep,
            Self::Response { status, is_upstreams, .. } => response(*status, *is_upstreams),
            Self::Called(result) => match &**result {
                CallResult::Response { headers, .. } => response(grpc::status(headers), true),
                CallResult::Failed { headers, .. } => response(grpc::status(headers), false),
                CallResult::Lost => response(502, false),
            },
            // A failed login may redirect to a page that answers 200, so each hop's own status counts.
            Self::Redirected { status } => response(*status, true),
        }
    }

    /// What it does to the request's claims.
    fn ending(&self) -> Ending {
        match self {
            Self::NotSent(_) | Self::Redirected { .. } => Ending::NotSent,
            Self::NoStatus(ending) | Self::Response { ending, .. } => *ending,
            Self::Called(result) => match &**result {
                CallResult::Response { headers, .. } => answered(grpc::status(headers), headers),
                CallResult::Failed { delivery: Delivery::NotSent, .. } => Ending::NotSent,
                CallResult::Failed { delivery: Delivery::Unknown, .. } | CallResult::Lost => {
                    Ending::Unanswered
                }
            },
        }
    }
}

pub(super) fn answered(status: u16, response: &Headers) -> Ending {
    Ending::Answered { status, has_retry_after: response.has("retry-after") }
}

impl<'a, S: Stream> Flow<'a, S> {
    pub(super) async fn finish(&mut self, end: End) {
        // Only a request's first call waits for a silent store. A key that would stay held
        // matters more than a refund or a refusal's headers, so it goes first.
        if matches!(end, End::NotSent(_)) && !self.claims.is_empty() {
            Box::pin(self.settle_claims(&end)).await;
        }
        // One that is refused before it is counted is still told where its limits stand.
        if matches!(end, End::NotSent(Stop::Refuse(_)))
            && self.limits.is_none()
            && self.earlier.is_none()
            && self.stream.check().is_ok()
        {
            _ = Box::pin(self.charge(Mode::Report)).await;
        }
        // A refund is due at the response's headers, and a claim may have to wait for its body.
        let limits = self.settle_limits(&end).await;
        if !self.claims.is_empty() {
            Box::pin(self.settle_claims(&end)).await;
        }
        self.session.assert_settled();

        // Only now, so that a client with its whole response finds its key and its refund settled.
        let reports = || LimitReports::of(&limits);
        match end {
            End::NotSent(Stop::Gone) => self.decide(None),
            End::NotSent(Stop::Replay(replay)) => {
                self.decide(Some(replay.outcome));
                self.reply(replay.reply, ReplyStyle::Verbatim, reports());
            }
            End::NotSent(Stop::Refuse(problem)) => {
                self.decide(Some(RouteOutcome::Refused(problem.reason)));
                self.refuse(&problem, reports());
            }
            End::Called(result) => self.pass_on(*result, reports()),
            End::NoStatus(_) | End::Response { .. } => self.stream.deliver(),
            End::Redirected { .. } => {}
        }
    }

    /// Returns the counters as that leaves them.
    pub(super) async fn settle_limits(&mut self, end: &End) -> LimitChecks<'a> {
        match self.limits.take() {
            Some(permit) => permit.settle(end.settlement(), &self.session).await,
            None => LimitChecks::default(),
        }
    }

    async fn settle_claims(&mut self, end: &End) {
        let mut completion = self.completion(end).await;
        let mut ending = end.ending();
        // Once a hop has run the operation, no later hop's failure frees it.
        if self.earlier.as_ref().is_some_and(|earlier| earlier.has_run)
            && self.claims.iter().any(|claim| ending.fate(claim.policy) == Fate::Free)
        {
            ending = Ending::Unanswered;
        }
        // The id first: once the key is free, a retry must find the id as this request left it.
        while let Some(claim) = self.claims.pop() {
            let completion =
                if self.claims.is_empty() { completion.take() } else { completion.clone() };
            if let Some(outcome) = claim.settle(ending, completion, &self.session).await {
                self.engine.metrics.operation(self.route, outcome);
            }
        }
    }

    /// What the claims can keep of the response. It waits for the body, if that is being recorded.
    async fn completion(&self, end: &End) -> Option<Completion> {
        let (headers, status, response) = match end {
            End::Response { headers, status, .. } => {
                self.observed().await;
                (headers, *status, self.stream.response_body().borrow_mut().take_recording())
            }
            End::Called(result) => {
                let CallResult::Response { headers, body } = &**result else { return None };
                (headers, grpc::status(headers), self.copy_for_claims(headers, body))
            }
            End::NotSent(_) | End::NoStatus(_) | End::Redirected { .. } => return None,
        };
        let mut receipt = Receipt::new(self.fingerprint(), headers);
        // A replay takes its status from the receipt, and for gRPC-Web that must stay 200.
        if response.is_none() {
            receipt.status = status;
        }
        Some(Completion { receipt, response })
    }

    fn copy_for_claims(&self, headers: &Headers, body: &[u8]) -> Option<(StoredResponse, u64)> {
        let size = body.len() as u64;
        if self.claims.iter().all(|claim| size > claim.policy.max_response) {
            return None;
        }
        let mut response = StoredResponse::begin(headers, body.len());
        response.append(body);
        Some((response, size))
    }

    /// Answers the client with the result of its detached call.
    pub(super) fn pass_on(&self, result: CallResult, reports: LimitReports) {
        match result {
            CallResult::Response { headers, body } | CallResult::Failed { headers, body, .. } => {
                let (status, headers) = (headers.status(), headers.without(is_framing));
                let details = "onceward.detached";
                let reply = Reply { status, headers, body, grpc_status: None, details };
                self.reply(reply, ReplyStyle::Verbatim, reports);
            }
            CallResult::Lost => {
                let why = "The request was sent, but its answer was lost.";
                self.refuse(&Reason::OutcomeUnknown.because(why), reports);
            }
        }
    }

    fn refuse(&self, problem: &Problem, reports: LimitReports) {
        let (request, errors) = (&self.request.head.headers, &self.route.errors);
        if request.is_grpc() || grpc::is_web(request) {
            // Verbatim, because a host may take the type off a reply with no body.
            let reply = grpc::refusal(problem.reply(errors, true), request);
            self.reply(reply, ReplyStyle::Verbatim, reports);
        } else {
            self.reply(problem.reply(errors, false), ReplyStyle::Local, reports);
        }
    }

    fn reply(&self, mut reply: Reply, style: ReplyStyle, reports: LimitReports) {
        self.add_limit_headers_to_reply(reports, &mut reply.headers);
        if let Some(cors) = &self.engine.config.cors {
            cors.apply(&self.request.head.headers, &mut reply.headers);
        }
        self.stream.reply(reply, style);
    }
}
