//! Makes a reply of a stored response.

use super::flow::{Flow, Stop};
use super::stream::Stream;
use crate::decision::RouteOutcome;
use crate::idempotency::{Kind, Receipt, StoredResponse};
use crate::reply::coding::{Coding, describes_coded_body};
use crate::reply::{Problem, Reason, Reply};

pub(super) struct Replay {
    pub reply: Reply,
    pub outcome: RouteOutcome,
}

impl<S: Stream> Flow<'_, S> {
    pub(super) fn replay(
        &mut self,
        kind: Kind,
        receipt: Receipt,
        response: Option<StoredResponse>,
        marker: &str,
    ) -> Result<Replay, Stop> {
        let Some((mut headers, stored)) = response.as_ref().and_then(StoredResponse::open) else {
            return Err(unavailable(receipt, "its answer was not kept").into());
        };
        // The retry may not accept the coding that the first request asked for.
        let max_bytes = self.max_response(kind);
        let coding = Coding::unwanted(&headers, &self.request.head.headers);
        let body = match coding.and_then(|coding| coding.decode(stored, max_bytes)) {
            None => stored.to_vec(),
            Some(plain) if plain.len() as u64 > max_bytes => {
                let why = "its answer is compressed, and too large to inflate. \
                           Send the first request's Accept-Encoding";
                return Err(unavailable(receipt, why).into());
            }
            Some(plain) => {
                self.reserve_for_replay(plain.len() as u64)?;
                headers = headers.without(describes_coded_body);
                plain
            }
        };
        let (status, details, outcome) = match kind {
            Kind::Key => (receipt.status, "onceward.replayed", RouteOutcome::Replayed),
            Kind::Id => (200, "onceward.deduplicated", RouteOutcome::Deduplicated),
        };
        if headers.has(marker) {
            headers = headers.without(|name| name == marker.as_bytes());
        }
        headers.push(marker, "true");
        let reply = Reply { status, headers, body, grpc_status: None, details };
        Ok(Replay { reply, outcome })
    }

    fn max_response(&self, kind: Kind) -> u64 {
        let policy = match kind {
            Kind::Key => self.route.idempotency.as_ref().map(|rule| &rule.hold),
            Kind::Id => self.route.dedupe.as_ref().map(|rule| &rule.hold),
        };
        policy.map_or(0, |policy| policy.max_response)
    }
}

fn unavailable(receipt: Receipt, why: &str) -> Problem {
    let status = receipt.status;
    let detail = format!("The first request ran and was answered with {status}, but {why}.");
    let original = Some((status, receipt.location));
    Problem { original, ..Reason::ResponseUnavailable.because(detail) }
}
