//! Makes the upstream call itself, so that the operation outlives the client's connection.

use super::claim::Kept;
use super::evidence::ending_of_call;
use super::flow::{Flow, Stop};
use crate::buffer_budget::Priority;
use crate::headers::Headers;
use crate::idempotency::{Detach, Ending, StoredResponse};
use crate::metrics::RouteOutcome;
use crate::platform::Message;
use crate::reply::{Reason, Reply, is_framing};
use crate::request::Properties;
use crate::{Millis, grpc};

/// What a call in flight costs besides its headers and its body, roughly.
const CALL_SIZE: u64 = 8 << 10;
/// The module, Envoy's call and its connection each hold the headers.
const HEADER_COPIES: u64 = 3;
/// A call that times out in the cluster's queue looks like one that was sent. So `timeout` counts
/// from when the call has a connection, and it may wait this long for one.
const QUEUE_WAIT: Millis = 30_000;
/// How long after `timeout` a client is told so, if its call had to wait and is still going.
const LATENESS: Millis = 1000;

impl Flow<'_> {
    /// Runs the request to its end. Returns false if it has to stream through Envoy instead.
    pub async fn detach(&mut self, rule: &Detach) -> Result<bool, Stop> {
        let Some(call) = self.prepare(rule).await? else {
            self.worker.metrics.undetached(self.route);
            return Ok(false);
        };
        self.stream.check()?;
        let answer = self.call(rule, call).await?;
        self.worker.metrics.route(self.route, RouteOutcome::Allowed);
        let ending = answer.as_ref().map_or(Ending::Unanswered, ending_of_call);
        let status = answer.as_ref().map_or(502, |answer| grpc::status(&answer.headers));
        self.tally.note_answer(status, matches!(ending, Ending::Answered { .. }));
        self.give_back().await;
        self.end(ending, answer.as_ref().map(|answer| self.copy(answer, status))).await;
        match answer {
            Some(answer) => self.pass_on(answer),
            None => self.refuse(
                &Reason::OutcomeUnknown.because("The request was sent, but its answer was lost."),
            ),
        }
        Ok(true)
    }

    /// The call to make, if a call can carry this request.
    async fn prepare(&mut self, rule: &Detach) -> Result<Option<Message>, Stop> {
        let head = self.request.head;
        // A call skips the filter that translates gRPC-Web, and the SDK's call takes only text.
        let is_plain = !head.is_duplex()
            && !grpc::is_web(&head.headers)
            && head.headers.iter().all(|(_, value)| str::from_utf8(value).is_ok());
        // A call would let in what Envoy answers itself: a 404, a redirect, a direct response.
        if !is_plain || self.stream.property("xds\0cluster_name").is_none() {
            return Ok(None);
        }
        let has_ended = self.stream.upload.borrow().ended;
        let body = if has_ended {
            let is_empty = self.stream.upload.borrow().is_empty();
            self.request.body().or(is_empty.then_some(&[])).map(<[u8]>::to_vec)
        } else if let Some(room) = self.room_for_body(rule.max_request) {
            self.collect(rule.max_request, room).await?
        } else {
            None
        };
        let Some(body) = body else { return Ok(None) };
        if body.len() as u64 > rule.max_request || self.stream.upload.borrow().has_trailers {
            return Ok(None);
        }
        // After the body, so that uploads which never come take no room from calls.
        let headers = call_headers(&head.headers, rule.timeout);
        let size: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let size = CALL_SIZE + HEADER_COPIES * size as u64;
        let Some(room) = self.worker.room.reserve(Priority::Optional, size) else {
            return Ok(None);
        };
        self.room.push(room);
        Ok(Some(Message { headers, body }))
    }

    /// The call's answer, unless it broke off.
    async fn call(&self, rule: &Detach, call: Message) -> Result<Option<Message>, Stop> {
        let runtime = &self.worker.runtime;
        let started = runtime.start_call(&rule.envoy_cluster, call, rule.timeout + QUEUE_WAIT);
        let Ok(answer) = started.await else {
            let problem = Reason::StoreUnavailable
                .because("The request was not run, because the service cannot be reached.");
            return Err(problem.retry_after(1000).into());
        };
        // In two waits, so that a worker which was busy through the first still reads what has come.
        if !runtime.is_kept_within(&answer, rule.timeout).await
            && !runtime.is_kept_within(&answer, LATENESS).await
        {
            let headers = Headers::from_iter([(":status", "504"), ("content-type", "text/plain")]);
            self.pass_on(Message { headers, body: b"upstream request timeout".into() });
        }
        Ok(runtime.wait(answer).await)
    }

    fn pass_on(&self, Message { headers, body }: Message) {
        let (status, headers) = (headers.status(), headers.without(is_framing));
        let reply =
            Reply { status, headers, body, grpc_status: None, details: "onceward.detached" };
        self.reply(reply, true);
    }

    fn copy(&self, Message { headers, body }: &Message, status: u16) -> Kept {
        let is_wanted =
            self.claims.iter().any(|claim| body.len() as u64 <= claim.hold.max_response);
        let answer = is_wanted.then(|| {
            let mut answer = StoredResponse::begin(headers, body.len());
            answer.append(body);
            (answer, body.len() as u64)
        });
        self.kept(headers, status, answer)
    }
}

/// The request's headers, with our orders to Envoy's router in place of the client's. The router
/// takes those off again.
fn call_headers(request: &Headers, timeout: Millis) -> Headers {
    let mut headers = request.without(|name| {
        (is_framing(name) && !name.starts_with(b":"))
            || asks_envoy_to_retry(name)
            || name.starts_with(b"x-envoy-upstream-")
            || name == b"expect"
    });
    // Both count from when the call is sent. The first ends with the answer's headers.
    let mut digits = itoa::Buffer::new();
    headers.push("x-envoy-upstream-rq-per-try-timeout-ms", digits.format(timeout));
    headers.push("x-envoy-upstream-stream-duration-ms", digits.format(timeout + LATENESS / 2));
    headers
}

/// Whether a header makes Envoy's router send a request again, behind the filter's back.
fn asks_envoy_to_retry(name: &[u8]) -> bool {
    let order = name.strip_prefix(b"x-envoy-").unwrap_or_default();
    [&b"retry"[..], b"retriable", b"hedge", b"max-retries"]
        .iter()
        .any(|word| order.starts_with(word))
}
