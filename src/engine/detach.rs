//! Calls the upstream apart from the stream, so that the operation outlives the client's connection.

use super::flow::{Flow, Stop};
use super::limit_headers::LimitReports;
use super::stream::{CallResult, Delivery, NoCall, Stream};
use crate::Millis;
use crate::buffer_budget::Priority;
use crate::decision::RouteOutcome;
use crate::executor::{Promise, unless};
use crate::headers::Headers;
use crate::idempotency::Detach;
use crate::reply::Reason;

/// How long after `timeout` a client is told so, if its call had to wait and is still going.
pub(crate) const LATENESS: Millis = 1000;

impl<S: Stream> Flow<'_, S> {
    /// Runs the request as a call. `None` if it has to stream through the host instead.
    pub(super) async fn detach(&mut self, rule: &Detach) -> Result<Option<CallResult>, Stop> {
        let Some(body) = self.body_for_call(rule).await? else {
            self.could_not_detach = true;
            return Ok(None);
        };
        self.stream.check_open()?;
        let call =
            self.stream.start_call(self.request.head, body, rule).await.map_err(|NoCall| {
                Reason::StoreUnavailable
                    .because("The request was not run, because the service cannot be reached.")
                    .retry_after(1000)
            })?;
        self.record_decision(Some(RouteOutcome::Allowed));
        Ok(Some(self.await_call(call, rule).await))
    }

    /// The whole body, if a call can carry this request and there is memory for it.
    async fn body_for_call(&mut self, rule: &Detach) -> Result<Option<Vec<u8>>, Stop> {
        let (head, incoming) = (self.request.head, self.stream.request_body());
        if head.is_duplex() || !self.stream.can_detach(head) {
            return Ok(None);
        }
        let has_ended = incoming.borrow().has_ended;
        let body = if has_ended && incoming.borrow().is_empty() {
            Some(Vec::new())
        } else if has_ended {
            // It has been read for an attribute, or else it has passed.
            self.request.body().map(<[u8]>::to_vec)
        } else if let Some(memory) = self.optional_memory(rule.max_request) {
            self.collect(rule.max_request, memory).await?
        } else {
            None
        };
        let Some(body) = body else { return Ok(None) };
        if body.len() as u64 > rule.max_request || incoming.borrow().has_trailers {
            return Ok(None);
        }
        // After the body, so that uploads which never come take no memory from calls.
        let overhead = self.stream.call_overhead(head, rule);
        let Some(memory) = self.engine.buffers.reserve(Priority::Optional, overhead) else {
            return Ok(None);
        };
        self.memory.push(memory);
        Ok(Some(body))
    }

    /// A call that had to wait for its connection outlasts `timeout`. Its client is then told of
    /// the timeout, and the call's result still settles the permits.
    async fn await_call(&self, mut call: Promise<CallResult>, rule: &Detach) -> CallResult {
        // In two waits, so that a worker which was busy through the first still reads what has come.
        for span in [rule.timeout, LATENESS] {
            if let Some(result) = unless(self.engine.executor.coarse_sleep(span), &mut call).await {
                return result;
            }
        }
        let timeout = CallResult::Failed {
            headers: Headers::from_iter([(":status", "504"), ("content-type", "text/plain")]),
            body: b"upstream request timeout".into(),
            delivery: Delivery::Unknown,
        };
        let reports = self.limits.as_ref().map(|permit| LimitReports::of(permit.limits()));
        self.pass_on(timeout, reports.unwrap_or_default());
        call.await
    }
}
