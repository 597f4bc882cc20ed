//! Makes a reply of a stored answer.

use super::flow::{Flow, Stop};
use super::upload::Trouble;
use crate::buffer_budget::Priority;
use crate::headers::Headers;
use crate::idempotency::{Kind, Receipt, StoredResponse};
use crate::metrics::RouteOutcome;
use crate::reply::coding::{Coding, describes_coded_body};
use crate::reply::{Problem, Reason, Reply};

impl Flow<'_> {
    pub fn replay(
        &mut self,
        kind: Kind,
        receipt: Receipt,
        answer: Option<StoredResponse>,
        marker: &str,
    ) -> Stop {
        let Some((stored, body)) = answer.as_ref().and_then(StoredResponse::open) else {
            return unavailable(receipt, "its answer was not kept").into();
        };
        let (mut headers, body) = match self.as_accepted(kind, stored, body) {
            Ok(accepted) => accepted,
            Err(Trouble::TooLarge) => {
                let why = "its answer is compressed, and too large to inflate. \
                           Send the first request's Accept-Encoding";
                return unavailable(receipt, why).into();
            }
            Err(trouble) => return self.troubled(trouble, 0).into(),
        };
        let (status, details, outcome) = match kind {
            Kind::Key => (receipt.status, "onceward.replayed", RouteOutcome::Replayed),
            Kind::Id => (200, "onceward.deduplicated", RouteOutcome::Deduplicated),
        };
        if headers.has(marker) {
            headers = headers.without(|name| name == marker.as_bytes());
        }
        headers.push(marker, "true");
        Stop::Replay(Box::new(Reply { status, headers, body, grpc_status: None, details }), outcome)
    }

    /// The answer as it was, or inflated if this request does not accept its coding.
    fn as_accepted(
        &mut self,
        kind: Kind,
        stored: Headers,
        body: &[u8],
    ) -> Result<(Headers, Vec<u8>), Trouble> {
        let hold = match kind {
            Kind::Key => self.route.idempotency.as_ref().map(|rule| &rule.hold),
            Kind::Id => self.route.dedupe.as_ref().map(|rule| &rule.hold),
        };
        let most = hold.map_or(0, |hold| hold.max_response);
        let coding = Coding::unwanted(&stored, &self.request.head.headers);
        let Some(plain) = coding.and_then(|coding| coding.decode(body, most)) else {
            return Ok((stored, body.to_vec()));
        };
        let size = plain.len() as u64;
        if size > most {
            return Err(Trouble::TooLarge);
        }
        self.room.push(self.worker.room.reserve(Priority::Request, size).ok_or(Trouble::NoRoom)?);
        Ok((stored.without(describes_coded_body), plain))
    }
}

fn unavailable(receipt: Receipt, why: &str) -> Problem {
    let status = receipt.status;
    let detail = format!("The first request ran and was answered with {status}, but {why}.");
    let original = Some((status, receipt.location));
    Problem { original, ..Reason::ResponseUnavailable.because(detail) }
}
