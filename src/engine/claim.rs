//! Claims a request's key and business id, and waits for those that another request holds.

use super::comparer::Comparer;
use super::flow::{Flow, Stop, store_unavailable};
use super::stream::Stream;
use crate::Millis;
use crate::buffer_budget::Priority;
use crate::idempotency::{
    ClaimPolicy, Compare, Dedupe, FirstRequest, Found, Hasher, Kind, Operation,
};
use crate::request::Fault;
use crate::store::{Claim, ClaimPermit};

/// The pause between a waiting request's looks at the store doubles from the first to the second.
const MIN_PAUSE: Millis = 5;
const MAX_PAUSE: Millis = 100;

impl<'a, S: Stream> Flow<'a, S> {
    pub(super) async fn claim_key_and_id(&mut self) -> Result<(), Stop> {
        let (route, head, store) = (self.route, self.request.head, &self.engine.store);
        let key = route.idempotency.as_ref().map(|rule| rule.find_key(&self.request));
        let dedupe = route.dedupe.as_ref().filter(|rule| rule.covers(head));
        // Now or never: the headers are out of reach once the body is read for a key or an id.
        let may_have_id = |rule: &Dedupe| rule.id(&self.request) != Ok(None);
        if !matches!(key, None | Some(Ok(Ok(None)))) || dedupe.is_some_and(may_have_id) {
            self.stream.forbid_retries();
        }
        let key = match route.idempotency.as_ref().zip(key) {
            Some((rule, Err(Fault::NeedsBody))) => {
                self.evaluate(|request| rule.find_key(request)).await??
            }
            Some((_, key)) => key??,
            None => None,
        };
        // The key first, so that a retry is replayed with its own status, and not de-duplicated.
        if let Some((rule, key)) = route.idempotency.as_ref().zip(key) {
            let scope = self.evaluate(|request| request.identity(&rule.scope)).await?;
            let operation = rule.operation(&key, &scope, head, store.new_owner());
            self.claim(operation, &rule.hold, &rule.replay_header).await?;
            self.hash_body(Hasher::new(&head.headers), &rule.compare);
        }
        if let Some(rule) = dedupe
            && let Some((id, asks_for_dedupe)) = self.business_id(rule).await?
        {
            let operation = rule.operation(&id, store.new_owner());
            if asks_for_dedupe {
                self.claim(operation, &rule.hold, "x-deduplicated").await?;
            } else {
                self.add_claim(self.session.permit_to_bind(operation, &rule.hold));
            }
        }
        Ok(())
    }

    fn add_claim(&mut self, claim: ClaimPermit<'a>) {
        if self.claims.is_empty() {
            self.in_flight = self.engine.metrics.operation_began(self.route);
        }
        self.claims.push(claim);
    }

    /// From here on the body is hashed as it passes. It may have been read already, for the scope.
    pub(super) fn hash_body(&self, hasher: Hasher, compare: &Compare) {
        let comparer = compare.is_on().then(|| {
            let memory = self.engine.buffers.empty_reservation(Priority::Request);
            Box::new(Comparer::new(
                compare,
                &self.request.head.headers,
                self.route.max_body,
                memory,
            ))
        });
        let read = self.request.body().unwrap_or_default();
        self.stream.request_body().borrow_mut().hash_with(hasher, comparer, read);
    }

    /// What the record is to say of this request.
    fn as_first(&self, kind: Kind) -> FirstRequest {
        let mut first = FirstRequest::new(self.request.head, self.stream.unix_time());
        if kind == Kind::Key
            && self.route.idempotency.as_ref().is_some_and(|rule| rule.compare.parsed)
        {
            first.sorted_head = Some(FirstRequest::sort_head(self.request.head));
        }
        first
    }

    /// Goes on if the operation is this request's to run. A replay carries the header `marker`.
    async fn claim(
        &mut self,
        mut operation: Operation,
        policy: &'a ClaimPolicy,
        marker: &str,
    ) -> Result<(), Stop> {
        let (mut deadline, mut pause) = (None, MIN_PAUSE);
        let mut first = self.as_first(operation.kind);
        let taken = loop {
            let found = match self.session.claim(&mut operation, first.clone(), policy).await {
                Claim::Granted(permit) => {
                    self.add_claim(permit);
                    break None;
                }
                Claim::Unprotected => break None,
                Claim::Unavailable => return Err(store_unavailable().into()),
                Claim::Taken(found) => found,
            };
            // The same query in another order. The store knows heads only as they are, so this
            // request tries again under the first one's.
            if let Some((head, Some(holder))) = found.holder()
                && *head != operation.head
                && holder
                    .sorted_head
                    .is_some_and(|it| it == FirstRequest::sort_head(self.request.head))
            {
                (operation.head, first.sorted_head) = (*head, holder.sorted_head);
                continue;
            }
            // Only a true retry waits. Another request with the same key is refused at once.
            if policy.wait == 0
                || !matches!(found, Found::Running { head, .. } if head == operation.head)
            {
                break Some(found);
            }
            if deadline.is_none() {
                Box::pin(self.charge_before_waiting()).await?;
            }
            let now = self.engine.executor.now();
            let left = deadline.get_or_insert(now + policy.wait).saturating_sub(now);
            if left == 0 {
                break Some(found);
            }
            self.sleep(pause.min(left)).await?;
            pause = MAX_PAUSE.min(2 * pause);
        };
        let has_waited = deadline.is_some();
        let Some(found) = taken else {
            if has_waited {
                Box::pin(self.undo_retry_charge()).await;
            }
            return Ok(self.stream.check_open()?);
        };
        self.stream.check_open()?;
        Err(Box::pin(self.answer_retry(&operation, found, marker, has_waited)).await)
    }
}
