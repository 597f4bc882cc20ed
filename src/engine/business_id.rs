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
        let mut id = rule.find_id(&self.request);
        if id == Err(Fault::NeedsBody) {
            Box::pin(self.read_body_for(rule)).await?;
            id = rule.find_id(&self.request);
        }
        let (cause, policy, fault) = match id {
            Ok(id) => return Ok(Some(id)),
            Err(fault @ Fault::Missing(_)) => (NoId::Missing, rule.on_missing, fault),
            Err(fault) if rule.is_unreadable(&fault) => {
                (NoId::Unreadable, rule.on_unreadable, fault)
            }
            Err(fault) => return Err(fault.into()),
        };
        self.engine.metrics.unidentified(self.route, cause);
        match policy {
            OnNoId::Run => Ok(None),
            OnNoId::Reject => Err(fault.into()),
        }
    }

    /// With `on_unreadable: run`, a body that is too large stays unread. A lack of memory is still a
    /// refusal: that passes, and the sender's retry then finds the id.
    async fn read_body_for(&mut self, rule: &Dedupe) -> Result<(), Stop> {
        let max_bytes = self.route.max_body;
        let bound = match rule.on_unreadable {
            OnNoId::Run if !self.can_try_to_collect(Bound::OrPass(max_bytes)) => return Ok(()),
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
