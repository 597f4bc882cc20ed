//! Makes a reply of a stored response.

use super::flow::{Flow, Stop};
use super::stream::Stream;
use crate::decision::RouteOutcome;
use crate::idempotency::{
    Fate, Kind, Operation, Receipt, StoredResponse, Unopened, sets_other_cookie,
};
use crate::reply::coding::{Coding, describes_coded_body};
use crate::reply::{Problem, Reason, Reply};

pub(super) struct Replay {
    pub reply: Reply,
    pub outcome: RouteOutcome,
}

impl<S: Stream> Flow<'_, S> {
    pub(super) fn replay(
        &mut self,
        operation: &Operation,
        mut receipt: Receipt,
        response: Option<StoredResponse>,
        marker: &str,
    ) -> Result<Replay, Stop> {
        let kind = operation.kind;
        let response = match self.engine.store.unseal(operation, &mut receipt, response) {
            Ok(response) => response,
            Err(Unopened::BrokenSeal) => {
                return Err(unavailable(receipt, "its answer is damaged").into());
            }
            // The operation has run, so no `on_store_failure` lets this request go on.
            Err(Unopened::UnknownKey) => {
                let why = "The first request ran, but this proxy lacks the key to its answer.";
                return Err(Reason::StoreUnavailable.because(why).retry_after(1000).into());
            }
        };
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
        // The config may have changed since the response was stored.
        let cookies = if kind == Kind::Key { self.replayed_cookies() } else { &[] };
        let is_dropped = |&(name, value): &(&[u8], &[u8])| {
            name == marker.as_bytes()
                || sets_other_cookie(name, value, cookies)
                || (name == Fate::HEADER && self.upstream_decides())
        };
        if headers.iter().any(|header| is_dropped(&header)) {
            headers = headers.iter().filter(|header| !is_dropped(header)).collect();
        }
        headers.push(marker, "true");
        let reply = Reply { status, headers, body, grpc_status: None, details };
        Ok(Replay { reply, outcome })
    }

    /// The names of the cookies that are stored with a key's response.
    pub(super) fn replayed_cookies(&self) -> &[String] {
        self.route.idempotency.as_ref().map_or(&[], |rule| &rule.replay_cookies)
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
