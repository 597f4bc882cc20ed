//! Finds a request's business id, and decides what becomes of a request with none.

use super::flow::{Flow, Stop};
use super::request_body::Bound;
use super::stream::Stream;
use crate::buffer_budget::Priority;
use crate::decision::NoId;
use crate::idempotency::{Dedupe, OnNoId};
use crate::reply::Reason;
use crate::request::{Fault, Identity};

impl<S: Stream> Flow<'_, S> {
    /// The id, and whether the request asks to be de-duplicated. `None` if it runs without one.
    pub(super) async fn business_id(
        &mut self,
        rule: &Dedupe,
    ) -> Result<Option<(Identity, bool)>, Stop> {
        let mut id = rule.id(&self.request);
        if id == Err(Fault::NeedsBody) {
            Box::pin(self.read_body_for(rule)).await?;
            id = rule.id(&self.request);
        }
        let (cause, policy, fault) = match id {
            Ok(Some(id)) => return Ok(Some(id)),
            Ok(None) => (NoId::Missing, rule.on_missing, self.request.identity(&rule.by).err()),
            Err(fault) if rule.is_unreadable(&fault) => {
                (NoId::Unreadable, rule.on_unreadable, Some(fault))
            }
            Err(fault) => return Err(fault.into()),
        };
        self.engine.metrics.unidentified(self.route, cause);
        match (policy, fault) {
            (OnNoId::Reject, Some(fault)) => Err(fault.into()),
            _ => Ok(None),
        }
    }

    /// With `on_unreadable: run`, a body that is too large stays unread. A lack of memory is still a
    /// refusal: that passes, and the sender's retry then finds the id.
    async fn read_body_for(&mut self, rule: &Dedupe) -> Result<(), Stop> {
        let max_bytes = self.route.max_body;
        let is_hopeless = {
            let body = self.stream.request_body().borrow();
            body.exceeds(max_bytes)
                || (body.declared.is_none() && self.request.head.headers.has("trailer"))
        };
        let bound = match rule.on_unreadable {
            OnNoId::Run if is_hopeless => return Ok(()),
            OnNoId::Run => Bound::OrPass(max_bytes),
            OnNoId::Reject => Bound::OrFail(max_bytes),
        };
        let memory = self.engine.buffers.empty_reservation(Priority::Request);
        let result = self.read_body(bound, memory).await;
        if let Err(Stop::Refuse(problem)) = &result
            && matches!(problem.reason, Reason::BodyTooLarge | Reason::AttributeInvalid)
        {
            self.engine.metrics.unidentified(self.route, NoId::Unreadable);
        }
        result
    }
}
