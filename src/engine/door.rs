//! The life of a request at the operator's door: a token, an order, and a line in the log.

use sha2::{Digest, Sha256};

use super::flow::{Flow, Stop};
use super::report::quoted;
use super::request_body::Bound;
use super::stream::{ReplyStyle, Stream};
use crate::buffer_budget::Priority;
use crate::headers::Headers;
use crate::operator::{self, Order, Part, RecordAction};
use crate::pack_onto;
use crate::reply::Reply;
use crate::request::{bearer_tokens, short_hash};
use crate::store::Unfulfilled;

/// What an order may have besides the body of a response.
const MAX_OVERHEAD: u64 = 128 << 10;

impl<S: Stream> Flow<'_, S> {
    /// `config` is the text that the command asks for.
    pub(super) async fn serve_operator(&mut self, config: &str) {
        let Some(operator) = self.operator() else {
            // Before a look at anything else, so that every stranger gets the same answer.
            let headers = Headers::from_iter([("www-authenticate", "Bearer")]);
            let denial = Reply { headers, details: "onceward.operator-denied", ..reply(401, "") };
            return self.stream.reply(denial, ReplyStyle::Local);
        };
        let answer = match self.read_order().await {
            Ok(body) => match self.obey(&body, config, &operator).await {
                Ok(answer) => reply(200, answer),
                Err(Unfulfilled::Malformed) => reply(400, "The door does not know this order."),
                Err(Unfulfilled::StoreFailed) => {
                    reply(503, "The store failed. A change may or may not have been made.")
                }
            },
            Err(Stop::Refuse(problem)) => reply(400, problem.detail),
            Err(Stop::Replay(_) | Stop::Gone) => return,
        };
        self.stream.reply(answer, ReplyStyle::Verbatim);
    }

    /// How the log names the request's token, if that opens the door. Only hashes are compared, so
    /// the time that this takes tells nothing of a token.
    fn operator(&self) -> Option<String> {
        let token = bearer_tokens(&self.request.head.headers).next()?;
        let opens = self.engine.config.operator_tokens.contains(&Sha256::digest(token).into());
        opens.then(|| short_hash(token))
    }

    /// Empty for a request that is no order.
    async fn read_order(&mut self) -> Result<Vec<u8>, Stop> {
        let head = self.request.head;
        let is_order = head.method() == b"POST" && head.path() == operator::PATH.as_bytes();
        if !is_order || self.stream.request_body().borrow().is_empty() {
            return Ok(Vec::new());
        }
        let bound = Bound::OrFail(self.engine.config.largest_buffer + MAX_OVERHEAD);
        let memory = self.engine.buffers.empty_reservation(Priority::Response);
        Ok(self.collect(bound, memory).await?.unwrap_or_default())
    }

    async fn obey(
        &self,
        body: &[u8],
        config: &str,
        operator: &str,
    ) -> Result<Vec<u8>, Unfulfilled> {
        let store = &self.engine.store;
        // What the order changes, and then whether it did.
        let (change, subject, result) = match postcard::from_bytes(body) {
            Ok(Order::Config) => return Ok(config.into()),
            Ok(Order::Record(order)) => {
                let change = match order.action {
                    RecordAction::Show | RecordAction::Grace { .. } => None,
                    RecordAction::Release { was_done: false } => Some("release"),
                    RecordAction::Release { was_done: true } => Some("release by force"),
                    RecordAction::Resolve { .. } => Some("resolve"),
                    RecordAction::Erase => Some("erase"),
                };
                let answer = store.obey_on_record(&order).await;
                (
                    change,
                    order.subject,
                    answer.map(|it| (it.is_changed, pack_onto(Vec::new(), &it))),
                )
            }
            Ok(Order::Counter(order)) => {
                let change = match order.part {
                    _ if !order.resets => None,
                    Part::Count => Some("reset the count of"),
                    Part::Ban => Some("reset the ban of"),
                    Part::Pause => Some("reset the pause of"),
                };
                let answer = store.obey_on_counter(&order).await;
                (change, order.subject, answer.map(|it| (true, pack_onto(Vec::new(), &it))))
            }
            Err(_) => return Err(Unfulfilled::Malformed),
        };
        let verdict = match result {
            Ok((true, _)) => Some("done"),
            Err(Unfulfilled::StoreFailed) => Some("perhaps done, as the store failed"),
            Ok((false, _)) | Err(Unfulfilled::Malformed) => None,
        };
        if let (Some(change), Some(verdict)) = (change, verdict) {
            log::warn!(
                "operator: {change} {}, with the token {operator}: {verdict}",
                quoted(subject)
            );
        }
        result.map(|(_, answer)| answer)
    }
}

fn reply(status: u16, body: impl Into<Vec<u8>>) -> Reply {
    let (headers, body) = (Headers::from_iter([(operator::HEADER, "1")]), body.into());
    Reply { status, headers, body, grpc_status: None, details: "onceward.operator" }
}
