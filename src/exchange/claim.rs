//! Claims a request's key and business id, and ends those claims.

use super::flow::{Flow, Stop, store_unavailable};
use crate::Millis;
use crate::idempotency::{
    ClaimPolicy, Command, Dedupe, Ending, Fate, Found, Hasher, OnUnknown, Operation, Outcome,
    Receipt, StoredResponse,
};
use crate::metrics::OperationOutcome;
use crate::store::{Failure, OnFailure, Place};

/// A waiting request looks again after this long at first, and at least this often.
const POLL: (Millis, Millis) = (5, 100);

/// The right to run an operation. Only [`Flow::end_claims`] gives it up, and that takes an ending.
pub struct Claim<'a> {
    pub hold: &'a ClaimPolicy,
    operation: Operation,
    /// `None` for an id that is bound afterwards, with no claim before.
    place: Option<Place>,
}

/// An upstream's answer, as it is stored.
pub struct Kept {
    pub receipt: Receipt,
    /// With the size of its body.
    pub answer: Option<(StoredResponse, u64)>,
}

impl<'a> Flow<'a> {
    pub async fn claim_key_and_id(&mut self) -> Result<(), Stop> {
        let (route, head) = (self.route, self.request.head);
        let key = route.idempotency.as_ref().map(|rule| rule.key(head)).transpose()?.flatten();
        // Now or never: the headers are out of reach once the body is read for an id.
        let may_have_id = |rule: &Dedupe| rule.id(&self.request) != Ok(None);
        if key.is_some() || route.dedupe.as_ref().is_some_and(may_have_id) {
            self.forbid_retries();
        }
        if let Some((rule, key)) = route.idempotency.as_ref().zip(key) {
            let scope = self.evaluate(|request| request.identity(&rule.scope)).await??;
            let operation = rule.operation(&key, &scope, head, self.worker.new_owner());
            self.claim(operation, &rule.hold, &rule.replay_header).await?;
            self.hash_body(Hasher::new(&head.headers));
        }
        if let Some(rule) = &route.dedupe
            && let Some((id, is_asked)) = self.evaluate(|request| rule.id(request)).await??
        {
            let operation = rule.operation(&id, self.worker.new_owner());
            if is_asked {
                self.claim(operation, &rule.hold, "x-deduplicated").await?;
            } else {
                self.claims.push(Claim { hold: &rule.hold, operation, place: None });
            }
        }
        Ok(())
    }

    /// From here on the body is hashed as it passes. It may have been read already, for the scope.
    pub fn hash_body(&self, mut hasher: Hasher) {
        hasher.update(self.request.body().unwrap_or_default());
        self.stream.upload.borrow_mut().hasher = Some(hasher);
    }

    /// Goes on if the operation is this request's to run. A replay carries the header `marker`.
    async fn claim(
        &mut self,
        mut operation: Operation,
        hold: &'a ClaimPolicy,
        marker: &str,
    ) -> Result<(), Stop> {
        let mut deadline = None;
        let mut pause = POLL.0;
        let found = loop {
            let Some((found, place)) = self.claim_with_grace(&mut operation, hold).await? else {
                break None;
            };
            match found {
                Found::Nothing => {
                    self.worker.begin_lease(operation, place, hold.lease);
                    self.claims.push(Claim { hold, operation, place: Some(place) });
                    break None;
                }
                Found::Running { head } if head == operation.head && hold.wait > 0 => {
                    if deadline.is_none() {
                        Box::pin(self.charge_before_waiting()).await?;
                    }
                    let now = self.worker.runtime.now();
                    let left = deadline.get_or_insert(now + hold.wait).saturating_sub(now);
                    if left == 0 {
                        break Some(found);
                    }
                    self.stream.sleep(pause.min(left)).await?;
                    pause = POLL.1.min(2 * pause);
                }
                found => break Some(found),
            }
        };
        let has_waited = deadline.is_some();
        let Some(found) = found else {
            if has_waited {
                Box::pin(self.undo_retry_charge()).await;
            }
            return Ok(self.stream.check()?);
        };
        self.stream.check()?;
        Err(Box::pin(self.answer_known(&operation, found, marker, has_waited)).await?)
    }

    /// An outcome counts as unknown only once its owner has had a grace in which to renew its lease.
    async fn claim_with_grace(
        &mut self,
        operation: &mut Operation,
        hold: &ClaimPolicy,
    ) -> Result<Option<(Found, Place)>, Stop> {
        let found = self.try_claim(operation, hold).await?;
        let Some((Found::Ended { head, outcome: Outcome::Unknown }, place)) = found else {
            return Ok(found);
        };
        let grace = Command::Grace { lease: hold.lease };
        match self.worker.store.apply(place, operation, &grace).await {
            Ok(_) => self.try_claim(operation, hold).await,
            // A store that refuses this write refuses the owner's renewals too.
            Err(_) => Ok(Some((Found::Running { head }, place))),
        }
    }

    /// Applies `on_store_failure`. `None` lets the request run unprotected.
    async fn try_claim(
        &mut self,
        operation: &mut Operation,
        hold: &ClaimPolicy,
    ) -> Result<Option<(Found, Place)>, Stop> {
        let store = &self.worker.store;
        let claim = Command::Claim {
            ttl: hold.ttl,
            lease: hold.lease,
            retry_unknown: hold.on_unknown == OnUnknown::Retry,
        };
        let has_fallback = hold.on_store_failure == OnFailure::Local && store.is_remote();
        // What ran during an outage is known only here, even after Redis is back.
        let is_known_here = has_fallback
            && store.apply(Place::Local, operation, &Command::Read).await != Ok(Found::Nothing);
        if !is_known_here
            && !self.is_store_down
            && let Some(found) = self.claim_at_primary(operation, &claim).await
        {
            return Ok(Some((found, Place::Primary)));
        }
        match hold.on_store_failure {
            OnFailure::Allow => Ok(None),
            OnFailure::Local if has_fallback => {
                match store.apply(Place::Local, operation, &claim).await {
                    Ok(found) => Ok(Some((found, Place::Local))),
                    Err(_) => Err(store_unavailable().into()),
                }
            }
            _ => Err(store_unavailable().into()),
        }
    }

    /// `None` if the store fails. A claim that Redis may have carried out all the same is withdrawn.
    async fn claim_at_primary(
        &mut self,
        operation: &mut Operation,
        claim: &Command,
    ) -> Option<Found> {
        let store = &self.worker.store;
        // Not left to the store, which might find its probe due a moment later and send the claim.
        if store.is_remote() && !store.is_calling() {
            self.worker.metrics.store_failed(Failure::Unreachable);
            self.is_store_down = true;
            return None;
        }
        let withdrawal = match store.apply(Place::Primary, operation, claim).await {
            Ok(found) => return Some(found),
            Err(Failure::Unreachable) => {
                self.is_store_down = true;
                Command::Abandon
            }
            // The script may have failed after its write, but it is no longer on its way.
            Err(Failure::Error) => Command::Release,
            Err(Failure::Full) => return None,
        };
        if store.is_remote() {
            self.worker.withdraw(*operation, withdrawal);
            // The withdrawal must not undo a later claim by this request.
            operation.owner = self.worker.new_owner();
        }
        None
    }

    /// Records how the request ended. `kept` is the upstream's answer, if there was one.
    pub async fn end_claims(&mut self, ending: Ending, mut kept: Option<Kept>) {
        // The id first: once the key is free, a retry must find the id as this request left it.
        while let Some(Claim { hold, operation, place }) = self.claims.pop() {
            let outcome = match (ending.fate(hold), &mut kept) {
                (Fate::Free, _) => None,
                (Fate::Kept, Some(Kept { receipt, answer })) => {
                    let answer =
                        if self.claims.is_empty() { answer.take() } else { answer.clone() };
                    let is_remote = place != Some(Place::Local) && self.worker.store.is_remote();
                    let answer = answer
                        .filter(|(_, size)| *size <= hold.max_response)
                        .map(|(answer, _)| answer)
                        .filter(|answer| !is_remote || answer.can_be_fetched());
                    Some(Outcome::Done(receipt.clone(), answer))
                }
                (Fate::Kept | Fate::Unknown, _) => Some(Outcome::Unknown),
            };
            let counted_as = match outcome {
                None => OperationOutcome::Released,
                Some(Outcome::Unknown) => OperationOutcome::Unknown,
                Some(Outcome::Done(_, None)) => OperationOutcome::Unreplayable,
                Some(Outcome::Done(_, Some(_))) => OperationOutcome::Stored,
            };
            let command = match (place, outcome) {
                (Some(_), None) => Command::Release,
                (Some(_), Some(outcome)) => Command::Finish { ttl: hold.ttl, outcome },
                (None, Some(outcome @ Outcome::Done(..))) => {
                    Command::Bind { ttl: hold.ttl, outcome }
                }
                (None, _) => continue,
            };
            self.worker.metrics.operation(self.route, counted_as);
            self.write(place.unwrap_or(Place::Primary), operation, command).await;
        }
    }

    async fn write(&mut self, place: Place, operation: Operation, command: Command) {
        let is_remote = place == Place::Primary && self.worker.store.is_remote();
        let result = match is_remote && self.is_store_down {
            true => Err(Failure::Unreachable),
            false => self.worker.store.apply(place, &operation, &command).await,
        };
        if is_remote && result.is_err() {
            self.is_store_down |= result == Err(Failure::Unreachable);
            self.worker.write_later(operation, command);
        } else {
            self.worker.end_lease(&operation);
        }
    }
}
