//! Sends a request on through Envoy, and settles its limits and claims by the response.

use super::claim::Kept;
use super::evidence::answered;
use super::flow::{Flow, Stop};
use crate::grpc::{self, StatusReader};
use crate::headers::Headers;
use crate::idempotency::{Ending, Fate, Receipt, StoredResponse};
use crate::metrics::RouteOutcome;

impl Flow<'_> {
    /// Turns off retries and hedging for this request, the route's and the client's alike. The
    /// router takes the header off again.
    pub fn forbid_retries(&self) {
        self.stream.replace_request_header(b"x-envoy-max-retries", b"0");
    }

    pub async fn forward(&mut self) -> Result<(), Stop> {
        self.stream.check()?;
        self.worker.metrics.route(self.route, RouteOutcome::Allowed);
        self.stream.send();
        let Ok(response) = self.stream.response().await else {
            if self.is_redirected() {
                return Err(Stop::Redirected);
            }
            if !self.claims.is_empty() {
                Box::pin(self.end(self.without_answer(), None)).await;
            }
            return Ok(());
        };
        let needs_origin = !self.claims.is_empty() || self.tally.has_resets();
        let is_upstreams = needs_origin && self.is_upstreams(&response);
        if (needs_origin || self.tally.has_refunds())
            && let Some(reader) = StatusReader::of(&response)
        {
            Box::pin(self.settle_by_trailers(&response, reader, is_upstreams)).await;
        } else {
            let status = grpc::status(&response);
            self.tally.note_answer(status, is_upstreams);
            self.report_limits(&response);
            if self.claims.is_empty() {
                self.give_back().await;
            } else {
                Box::pin(self.keep(&response, status, is_upstreams)).await;
            }
        }
        // Only now, so that a client with the whole response finds its key and its refund settled.
        self.stream.deliver();
        Ok(())
    }

    async fn keep(&mut self, response: &Headers, status: u16, is_upstreams: bool) {
        let ending = if is_upstreams { answered(status, response) } else { self.without_answer() };
        self.stream.record(response, self.most_to_copy(ending, response), None);
        self.give_back().await;
        let answer = self.stream.recorded().await;
        self.end(ending, Some(self.kept(response, status, answer))).await;
    }

    /// A gRPC call's status comes last, after the rate-limit headers have gone.
    async fn settle_by_trailers(
        &mut self,
        response: &Headers,
        reader: StatusReader,
        is_upstreams: bool,
    ) {
        self.report_limits(response);
        let most = self.most_to_copy(answered(200, response), response);
        self.stream.record(response, most, Some(reader));
        let answer = self.stream.recorded().await;
        let Some(status) = self.stream.grpc_status() else {
            return self.end(Ending::Unanswered, None).await;
        };
        self.tally.note_answer(status, is_upstreams);
        self.give_back().await;
        let ending = if is_upstreams { answered(status, response) } else { Ending::Unanswered };
        self.end(ending, Some(self.kept(response, status, answer))).await;
    }

    /// The largest body that some claim would store after this ending.
    fn most_to_copy(&self, ending: Ending, response: &Headers) -> Option<u64> {
        let head = self.request.head;
        // A local reply can be neither a gRPC answer nor an upgrade.
        if head.headers.is_grpc() || head.method() == b"CONNECT" || response.status() < 200 {
            return None;
        }
        let keepers = self.claims.iter().filter(|claim| ending.fate(claim.hold) == Fate::Kept);
        keepers.map(|claim| claim.hold.max_response).max()
    }

    /// `status` is what the response stands for, which for gRPC is not what it says.
    pub fn kept(
        &self,
        response: &Headers,
        status: u16,
        answer: Option<(StoredResponse, u64)>,
    ) -> Kept {
        let mut receipt = Receipt::new(self.fingerprint(), response);
        // A replay takes its status from the receipt.
        if answer.is_none() {
            receipt.status = status;
        }
        Kept { receipt, answer }
    }
}
