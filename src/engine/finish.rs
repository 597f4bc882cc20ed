//! The one place where a request ends: it settles its permits, and then its client is answered.
//!
//! An [`End`] says what happened. The limits read it as a [`Settlement`], which keeps or refunds
//! the charge. The claims read it as an [`Ending`], which their policy turns into a [`Fate`]: the
//! key is freed, completed, or left with an unknown outcome.

use super::flow::{Flow, Stop};
use super::limit_headers::LimitReports;
use super::limits::Mode;
use super::stream::{CallResult, Delivery, ReplyStyle, Stream};
use crate::decision::RouteOutcome;
use crate::grpc;
use crate::headers::Headers;
use crate::idempotency::{Ending, Fate, Kind, Receipt, StoredResponse};
use crate::reply::{Problem, Reader, Reason, Reply, is_framing};
use crate::store::{Completion, LimitChecks, Settlement};

/// How a request's stream ends.
pub(super) enum End {
    NotSent(Stop),
    /// The request was forwarded, but the stream ended without a status.
    NoStatus(Ending),
    /// A response is on its way to the client. For gRPC, `status` is what the call's code stands for.
    Response {
        headers: Headers,
        status: u16,
        is_from_upstream: bool,
        ending: Ending,
    },
    /// The same for a response that no permit depends on.
    Unread,
    /// A detached call has ended.
    Detached(Box<CallResult>),
    /// The host follows the upstream's redirect, on a new stream. The claims go on to that
    /// stream, and end here only if it never comes.
    Redirected {
        status: u16,
    },
}

impl End {
    /// What it does to the request's charge.
    fn settlement(&self) -> Settlement {
        let response = |status, is_from_upstream| Settlement::Response { status, is_from_upstream };
        match self {
            // Only `count_retries` limits have charged such a request, and their charge stands.
            Self::NotSent(Stop::Refuse(problem)) if problem.reason.is_about_a_key() => {
                Settlement::Keep
            }
            Self::NotSent(Stop::Refuse(_)) => Settlement::Refund,
            // A client must not get its units back by hanging up.
            Self::NotSent(Stop::Replay(_) | Stop::Gone) | Self::NoStatus(_) => Settlement::Keep,
            Self::Unread => Settlement::Keep,
            Self::Response { status, is_from_upstream, .. } => response(*status, *is_from_upstream),
            Self::Detached(result) => match &**result {
                CallResult::Response { headers, .. } => response(grpc::status(headers), true),
                CallResult::Failed { headers, .. } => response(grpc::status(headers), false),
                // `refund_on` sees the failure of the call, though the client is told 410.
                CallResult::Lost => response(502, false),
            },
            // A failed login may redirect to a page that answers 200, so each hop's own status counts.
            Self::Redirected { status } => response(*status, true),
        }
    }

    /// What it does to the request's claims.
    fn ending(&self) -> Ending {
        match self {
            Self::NotSent(_) => Ending::NotSent,
            // The next hop never came. If an earlier one ran, `settle_claims` still keeps the key.
            Self::Redirected { .. } => Ending::NotSent,
            Self::NoStatus(ending) | Self::Response { ending, .. } => *ending,
            Self::Unread => Ending::Unanswered,
            Self::Detached(result) => match &**result {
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
        // After one Redis timeout, a request skips its other store commands. So an unsent request
        // frees its claims first: a key that stays held costs more than a lost refund.
        if matches!(end, End::NotSent(_)) && !self.claims.is_empty() {
            Box::pin(self.settle_claims(&end)).await;
        }
        // A request that is refused before any charge still gets its rate-limit headers.
        if matches!(end, End::NotSent(Stop::Refuse(_)))
            && self.limits.is_none()
            && self.earlier.is_none()
            && self.stream.check_open().is_ok()
        {
            _ = Box::pin(self.charge(Mode::ReadOnly)).await;
        }
        // A sent request settles its limits first, because its claims may wait for a long body.
        let mut limits = self.settle_limits(&end).await;
        if !self.claims.is_empty() {
            Box::pin(self.settle_claims(&end)).await;
        }
        // A hop that was not sent has not taken over the charges of those before it.
        if let Some(earlier) = &mut self.earlier {
            Box::pin(earlier.close(&self.session)).await;
        }
        if let End::Response { .. } | End::Unread = end {
            // No byte waits for a slot to be freed, or for a use to be settled.
            self.stream.deliver();
            if limits.has_open() {
                Box::pin(self.close_after_response(&mut limits, &end)).await;
            }
            return self.session.assert_settled();
        }
        if limits.has_open() {
            Box::pin(limits.close(&self.session)).await;
        }
        self.session.assert_settled();

        // Only now, so that a client with its whole response finds its key and its refund settled.
        let reports = || LimitReports::of(&limits);
        match end {
            End::NotSent(Stop::Gone) => self.record_decision(None),
            End::NotSent(Stop::Replay(replay)) => {
                self.record_decision(Some(replay.outcome));
                self.reply(replay.reply, ReplyStyle::Verbatim, reports());
            }
            End::NotSent(Stop::Refuse(problem)) => {
                self.record_decision(Some(RouteOutcome::Refused(problem.reason)));
                self.refuse(&problem, reports());
            }
            End::Detached(result) => self.pass_on(*result, reports()),
            End::NoStatus(_) => self.stream.deliver(),
            End::Response { .. } | End::Unread | End::Redirected { .. } => {}
        }
    }

    /// Returns the counters after any refund or reset, for the rate-limit headers.
    pub(super) async fn settle_limits(&mut self, end: &End) -> LimitChecks<'a> {
        let Some(permit) = self.limits.take() else { return LimitChecks::default() };
        // First, as other requests may be about to go.
        if permit.limits().may_pause() {
            Box::pin(permit.limits().store_pauses(&self.session)).await;
        }
        permit.settle(end.settlement(), &self.session).await
    }

    async fn settle_claims(&mut self, end: &End) {
        let mut completion = self.completion(end).await;
        let mut ending = end.ending();
        // Once a hop has run the operation, no later hop's failure frees it.
        if self.earlier.as_ref().is_some_and(|earlier| earlier.has_run)
            && self.claims.iter().any(|claim| self.fate(claim, ending) == Fate::Free)
        {
            ending = Ending::Unanswered;
        }
        // In reverse, so the business id is settled before the key. Once the key is free, a retry
        // must find the id as this request left it.
        while let Some(claim) = self.claims.pop() {
            let mut completion =
                if self.claims.is_empty() { completion.take() } else { completion.clone() };
            if claim.kind() == Kind::Id {
                completion = completion.map(|it| self.for_business_id(it));
            }
            let fate = self.fate(&claim, ending);
            if let Some(outcome) = claim.settle(fate, completion, &self.session).await {
                self.engine.metrics.operation(self.route, outcome);
            }
        }
        self.in_flight = None;
    }

    /// Any request with the id gets this response, so it compares nothing and logs nobody in.
    fn for_business_id(&self, Completion { mut receipt, mut response }: Completion) -> Completion {
        receipt.comparison = None;
        if !self.replayed_cookies().is_empty() {
            response = response.and_then(|(it, size)| Some((it.without_cookies()?, size)));
        }
        Completion { receipt, response }
    }

    /// What the claims can keep of the response. It waits for the body, if that is being recorded.
    async fn completion(&self, end: &End) -> Option<Completion> {
        let (headers, status, response) = match end {
            End::Response { headers, status, .. } => {
                self.await_observers().await;
                (headers, *status, self.stream.response_body().borrow_mut().take_recording())
            }
            End::Detached(result) => {
                let CallResult::Response { headers, body } = &**result else { return None };
                (headers, grpc::status(headers), self.copy_for_claims(headers, body))
            }
            End::NotSent(_) | End::NoStatus(_) | End::Unread | End::Redirected { .. } => {
                return None;
            }
        };
        let (fingerprint, comparison) = self.fingerprint();
        let mut receipt = Receipt { comparison, ..Receipt::new(fingerprint, headers) };
        // With no response to replay, the receipt reports what a gRPC code stands for. With one,
        // it keeps the HTTP status, because the replay of a gRPC-Web response must be a 200.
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
        let mut response =
            StoredResponse::with_cookies(headers, body.len(), self.replayed_cookies());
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
            // Verbatim, because a host may strip Content-Type from a reply with no body.
            let reply = grpc::refusal(problem.reply(errors, true), request);
            self.reply(reply, ReplyStyle::Verbatim, reports);
        } else {
            let wants_page = problem.has_page(errors) && request.accepts("text/html");
            let reader = if wants_page { Reader::Browser } else { Reader::Program };
            self.reply(problem.reply_to(reader, errors), ReplyStyle::Local, reports);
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
