//! Calls the upstream apart from the stream, so that the operation outlives the client's connection.

use super::finish::End;
use super::flow::{Flow, Stop};
use super::limit_headers::LimitReports;
use super::request_body::Bound;
use super::stream::{CallResult, Delivery, NoCall, RoutedCall, Stream, Undetached};
use crate::buffer_budget::Priority;
use crate::decision::RouteOutcome;
use crate::executor::{Promise, unless};
use crate::headers::Headers;
use crate::idempotency::{Detach, Kind};
use crate::reply::Reason;
use crate::request::Fault;
use crate::{Millis, grpc};

/// How long after `timeout` a client is told so, if its call had to wait and is still going.
pub(crate) const LATENESS: Millis = 1000;

impl<'a, S: Stream> Flow<'a, S> {
    /// The `detach` of the request's key, or else that of its business id.
    pub(super) fn detach_rule(&self) -> Option<&'a Detach> {
        self.claims.iter().find_map(|claim| match claim.kind() {
            Kind::Key => self.route.idempotency.as_ref()?.detach.as_ref(),
            Kind::Id => self.route.dedupe.as_ref()?.detach.as_ref(),
        })
    }

    /// Runs the request as a call. `None` if it is yet to be sent, and has to stream through the host.
    pub(super) async fn detach(&mut self, rule: &Detach) -> Result<Option<End>, Stop> {
        let body = match self.meets_conditions(rule).await? {
            Some(true) => self.body_for_call(rule).await?,
            Some(false) => return Ok(None),
            // The request runs either way, so a value that cannot be read is no reason to refuse it.
            None => None,
        };
        let Some(body) = body else {
            self.could_not_detach = true;
            return Ok(None);
        };
        let (call, deadline) = if rule.follows_route {
            let own = self.prepare_to_send()?;
            match self.stream.start_routed_call(self.request.head, &own, body, rule).await {
                Ok(RoutedCall { result, deadline }) => (result, deadline),
                Err(why) => {
                    self.count_undetached(why);
                    return Ok(Some(self.await_end().await));
                }
            }
        } else {
            (self.start_direct_call(body, rule).await?, None)
        };
        let mut result = self.await_call(call, deadline, rule).await;
        self.meter_call(&result);
        if let CallResult::Response { headers, .. } = &mut result {
            self.begin_pauses(grpc::status(headers), headers);
            self.take_verdict(headers);
            for removed in &rule.remove_response_headers {
                *headers = headers.without(|name| name == removed.as_bytes());
            }
        }
        Ok(Some(End::Detached(Box::new(result))))
    }

    /// Whether the request meets the conditions. `None` if they cannot be read.
    async fn meets_conditions(&mut self, rule: &Detach) -> Result<Option<bool>, Stop> {
        let (mut applies, bound) =
            (rule.applies(&self.request), Bound::OrPass(self.route.max_body));
        if applies == Err(Fault::NeedsBody)
            && let Some(memory) = self.optional_memory(bound)
        {
            self.read_body(bound, memory).await?;
            applies = rule.applies(&self.request);
        }
        Ok(applies.ok())
    }

    async fn start_direct_call(
        &mut self,
        body: Vec<u8>,
        rule: &Detach,
    ) -> Result<Promise<CallResult>, Stop> {
        self.stream.check_open()?;
        let (sent, own) = (&self.request.head.headers, self.own_headers());
        // If the client leaves now, the call starts all the same.
        self.leave_report(Some(RouteOutcome::Allowed));
        let edited = (!own.is_empty()).then(|| sent.replaced_by(&own));
        let call =
            self.stream.start_call(edited.as_ref().unwrap_or(sent), body, rule).await.map_err(
                |NoCall| {
                    Reason::StoreUnavailable
                        .because("The request was not run, because the service cannot be reached.")
                        .retry_after(1000)
                },
            )?;
        self.record_decision(Some(RouteOutcome::Allowed));
        Ok(call)
    }

    /// The decision was recorded before the host routed the request, so it could not say this.
    fn count_undetached(&self, why: Undetached) {
        if why != Undetached::NotSent {
            self.engine.metrics.undetached(self.route);
        }
        if why == Undetached::NotWired {
            self.engine.metrics.relay_bypassed(self.route);
        }
    }

    /// The whole body, if a call can carry this request and there is memory for it.
    async fn body_for_call(&mut self, rule: &Detach) -> Result<Option<Vec<u8>>, Stop> {
        let (head, incoming) = (self.request.head, self.stream.request_body());
        // A call's response comes whole, and events must come as they are sent.
        let wants_events = rule.follows_route && head.accepts_events();
        if head.is_duplex() || wants_events || !self.stream.can_detach(head) {
            return Ok(None);
        }
        let bound =
            if rule.follows_route { Bound::OrPass } else { Bound::OrFail }(rule.max_request);
        let has_ended = incoming.borrow().has_ended;
        let body = if has_ended && incoming.borrow().is_empty() {
            Some(Vec::new())
        } else if has_ended {
            // It has been read for an attribute, or else it has passed.
            self.request.body().map(<[u8]>::to_vec)
        } else if let Some(memory) = self.optional_memory(bound) {
            self.collect(bound, memory).await?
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

    /// The client is told of a timeout at the route's `deadline`, or if the call had to wait for its
    /// connection and so outlasts `timeout`. The call's result still settles the permits.
    async fn await_call(
        &self,
        mut call: Promise<CallResult>,
        deadline: Option<Millis>,
        rule: &Detach,
    ) -> CallResult {
        let _in_flight = self.engine.metrics.call_began(self.route);
        let executor = &self.engine.executor;
        let result = match deadline.map(|it| it.saturating_sub(executor.now())) {
            Some(left) if left < rule.timeout => unless(executor.sleep(left), &mut call).await,
            // In two waits, so that a worker which was busy through the first still reads what has come.
            _ => match unless(executor.coarse_sleep(rule.timeout), &mut call).await {
                None => unless(executor.coarse_sleep(LATENESS), &mut call).await,
                result => result,
            },
        };
        if let Some(result) = result {
            return result;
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
