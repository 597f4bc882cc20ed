//! Learns from the response what a request has used, and closes its charges when it has ended.

use std::rc::Rc;

use super::finish::End;
use super::flow::Flow;
use super::stream::{CallResult, Stream};
use crate::executor::until;
use crate::grpc;
use crate::headers::Headers;
use crate::metrics::Metrics;
use crate::policy::is_success;
use crate::rate_limit::Usage;
use crate::request::body::Pointer;
use crate::store::{LimitCheck, LimitChecks};
use crate::usage::{UsageReader, units};

/// As much of a response as has been seen.
struct Seen<'a> {
    headers: &'a Headers,
    status: u16,
    /// `None` where no reservation is settled from the body.
    body: Option<&'a UsageReader>,
    is_whole: bool,
}

impl<'a, S: Stream> Flow<'a, S> {
    /// The places in the response's body that the request's reservations are settled from.
    pub(super) fn usage_pointers(&self) -> impl Iterator<Item = &'a Rc<Pointer>> {
        let checks = self.limits.iter().flat_map(|permit| &permit.limits().checks);
        checks.filter(|check| check.awaits_use()).flat_map(|check| check.limit.usage_pointers())
    }

    /// Call it as soon as the headers come. It notes the uses that they alone tell, and has the
    /// body watched if a slot or a reservation must wait for it.
    pub(super) fn begin_metering(&mut self, headers: &Headers) {
        if !self.limits.as_ref().is_some_and(|permit| permit.limits().has_open()) {
            return;
        }
        let reader = self.usage_reader(headers);
        self.note_uses(&Seen {
            headers,
            status: grpc::status(headers),
            body: None,
            is_whole: true,
        });
        self.stream.response_body().borrow_mut().watch(headers, reader);
    }

    /// Notes the uses that a detached call's response tells.
    pub(super) fn meter_call(&mut self, result: &CallResult) {
        let CallResult::Response { headers, body } = result else { return };
        let mut reader = self.usage_reader(headers);
        if let Some(reader) = &mut reader {
            reader.on_chunk(body);
            reader.on_end();
        }
        let status = grpc::status(headers);
        self.note_uses(&Seen { headers, status, body: reader.as_deref(), is_whole: true });
    }

    /// Waits until the response has passed or broken off, and then closes the charges.
    pub(super) async fn close_after_response(&self, limits: &mut LimitChecks<'a>, end: &End) {
        let body = self.stream.response_body();
        until(|| !body.borrow().is_passing() || self.stream.check_open().is_err()).await;
        let (reader, is_whole) = body.borrow_mut().take_usage();
        if let End::Response { headers, status, .. } = end {
            let seen = Seen { headers, status: *status, body: reader.as_deref(), is_whole };
            seen.note_uses(limits, &self.engine.metrics);
        }
        limits.close(&self.session).await;
    }

    fn usage_reader(&self, response: &Headers) -> Option<Box<UsageReader>> {
        let pointers: Vec<_> = self.usage_pointers().cloned().collect();
        (!pointers.is_empty()).then(|| Box::new(UsageReader::new(pointers, response)))
    }

    fn note_uses(&mut self, seen: &Seen) {
        if let Some(permit) = &mut self.limits {
            seen.note_uses(permit.limits_mut(), &self.engine.metrics);
        }
    }
}

impl Seen<'_> {
    fn note_uses(&self, limits: &mut LimitChecks, metrics: &Metrics) {
        for check in limits.checks.iter_mut().filter(|check| check.awaits_use()) {
            if self.body.is_some() || check.limit.usage_pointers().next().is_none() {
                check.used = Some(self.used_by(check, metrics));
            }
        }
    }

    fn used_by(&self, check: &LimitCheck, metrics: &Metrics) -> u64 {
        let (limit, reserved) = (check.limit, check.budget.cost);
        let reported = limit.usage().iter().find_map(|usage| match usage {
            Usage::Header(name) => units(self.headers.get(name)?),
            Usage::Body(pointer) => self.body?.value(pointer),
        });
        match reported.map(|used| used.min(limit.algorithm.max_quota(limit.window))) {
            Some(used) if self.is_whole => used.max(check.fixed_cost),
            // The upstream may have gone on, so a hang-up must not lower the price.
            Some(used) => used.max(reserved),
            // Nor must a client that reserves 1 and asks for no usage.
            None if self.is_whole && is_success(self.status) => {
                metrics.unsettled(limit);
                reserved.max(limit.cost)
            }
            None => reserved,
        }
    }
}
