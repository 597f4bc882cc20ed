//! Sends a request on through the host, and learns how it ends.

use super::finish::{End, answered};
use super::flow::{Flow, Stop};
use super::limit_headers::LimitReports;
use super::recorder::ResponseRecorder;
use super::stream::{Delivery, Gone, Stream};
use crate::decision::RouteOutcome;
use crate::executor::until;
use crate::grpc::{self, StatusReader};
use crate::headers::Headers;
use crate::idempotency::{Ending, Fate};
use crate::store::{LimitPermit, Settlement};

impl<S: Stream> Flow<'_, S> {
    pub(super) async fn forward(&mut self) -> Result<End, Stop> {
        self.stream.send(&self.prepare_to_send()?);
        Ok(self.await_end().await)
    }

    /// Returns the headers to set on the request.
    pub(super) fn prepare_to_send(&mut self) -> Result<Headers, Gone> {
        self.stream.check_open()?;
        let own = self.own_headers();
        self.record_decision(Some(RouteOutcome::Allowed));
        self.stream.request_body().borrow_mut().let_pass();
        Ok(own)
    }

    /// Follows a request that has been sent, until its response has begun or cannot come.
    pub(super) async fn await_end(&mut self) -> End {
        if let Err(Gone) = self.stream.await_response().await {
            return match self.stream.redirect() {
                Some(status) => End::Redirected { status },
                None => End::NoStatus(self.ending_without_response()),
            };
        }
        self.count_unread_body();
        if self.depends_on_response() {
            return Box::pin(self.read_response()).await;
        }
        if let Some(permit) = &self.limits {
            self.add_limit_headers_to_unread_response(LimitReports::of(permit.limits()));
        }
        End::Unread
    }

    /// Most requests have only a charge that stands whatever the upstream says.
    fn depends_on_response(&self) -> bool {
        let depends =
            |it: &LimitPermit| it.needs_origin() || it.has_refunds() || it.limits().has_open();
        !self.claims.is_empty()
            || self.upstream_decides()
            || self.limits.as_ref().is_some_and(depends)
    }

    async fn read_response(&mut self) -> End {
        let mut headers = self.stream.response_headers();
        if self.take_verdict(&mut headers) {
            self.stream.remove_response_header(Fate::HEADER);
        }
        self.begin_metering(&headers);

        // Facts cost calls of the host, so only those are asked for that a permit depends on.
        let limits = self.limits.as_ref();
        let needs_origin = !self.claims.is_empty() || limits.is_some_and(LimitPermit::needs_origin);
        let needs_status = needs_origin || limits.is_some_and(LimitPermit::has_refunds);
        let is_from_upstream = needs_origin && self.stream.is_from_upstream(&headers);
        if needs_status && let Some(reader) = StatusReader::of(&headers) {
            return Box::pin(self.await_grpc_status(headers, reader, is_from_upstream)).await;
        }
        let status = grpc::status(&headers);
        let ending = if is_from_upstream {
            self.begin_pauses(status, &headers);
            answered(status, &headers)
        } else {
            self.ending_without_response()
        };
        self.add_limit_headers(Settlement::Response { status, is_from_upstream }, &headers);
        if let Some(recorder) = self.recorder(ending, &headers) {
            self.stream.response_body().borrow_mut().observe(&headers, Some(recorder), None);
        }
        End::Response { headers, status, is_from_upstream, ending }
    }

    /// A gRPC call's status comes last, after the rate-limit headers have gone.
    async fn await_grpc_status(
        &mut self,
        headers: Headers,
        reader: StatusReader,
        is_from_upstream: bool,
    ) -> End {
        self.add_limit_headers(Settlement::Keep, &headers);
        let recorder = self.recorder(answered(200, &headers), &headers);
        self.stream.response_body().borrow_mut().observe(&headers, recorder, Some(reader));
        self.await_observers().await;
        let Some(status) = self.stream.response_body().borrow().grpc_status() else {
            return End::NoStatus(Ending::Unanswered);
        };
        let ending = if is_from_upstream {
            self.begin_pauses(status, &headers);
            answered(status, &headers)
        } else {
            Ending::Unanswered
        };
        End::Response { headers, status, is_from_upstream, ending }
    }

    /// Waits until the response's observers have seen all that they will.
    pub(super) async fn await_observers(&self) {
        let stream = self.stream;
        until(|| !stream.response_body().borrow().is_awaited() || stream.check_open().is_err())
            .await;
    }

    fn ending_without_response(&self) -> Ending {
        if self.claims.is_empty() {
            // Nothing depends on it, so the host is not asked.
            return Ending::Unanswered;
        }
        match self.stream.delivery() {
            Delivery::NotSent => Ending::NotSent,
            Delivery::Unknown if self.stream.request_body().borrow().is_whole() => {
                Ending::Unanswered
            }
            Delivery::Unknown => Ending::BrokenUpload,
        }
    }

    fn add_limit_headers(&self, settlement: Settlement, response: &Headers) {
        if let Some(permit) = &self.limits {
            self.add_limit_headers_to_response(LimitReports::after(permit, settlement), response);
        }
    }

    /// A recorder for the largest body that some claim would store after this ending.
    fn recorder(&self, ending: Ending, response: &Headers) -> Option<ResponseRecorder> {
        let keepers = self.claims.iter().filter(|claim| self.fate(claim, ending) == Fate::Kept);
        let max_bytes = keepers.map(|claim| claim.policy.max_response).max()?;
        let head = self.request.head;
        // A replay is a local reply, which can be neither a gRPC response nor an upgrade.
        if head.headers.is_grpc() || head.method() == b"CONNECT" || response.status() < 200 {
            return None;
        }
        let size = self.stream.response_body().borrow().declared_size(response).unwrap_or(0);
        ResponseRecorder::new(
            response,
            self.replayed_cookies(),
            size,
            max_bytes,
            &self.engine.buffers,
        )
    }
}
