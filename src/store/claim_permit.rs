//! Claims an operation, with failover to shared data, and settles that claim.

use super::Place;
use super::session::Session;
use crate::decision::OperationOutcome;
use crate::idempotency::{
    ClaimPolicy, Command, Fate, FirstRequest, Found, Kind, OnUnknown, Operation, Outcome, Receipt,
    StoredResponse,
};
use crate::policy::{Failure, OnFailure};

/// The right to run an operation. Its lease is renewed until it is settled.
#[must_use = "every path must settle it"]
pub(crate) struct ClaimPermit<'a> {
    pub policy: &'a ClaimPolicy,
    operation: Operation,
    /// `None` for a business id that is only bound afterwards, with no claim before.
    place: Option<Place>,
}

/// The result of a try at an operation.
pub(crate) enum Claim<'a> {
    Granted(ClaimPermit<'a>),
    /// Another request is running it, or has run it.
    Taken(Found),
    /// The store failed, and the policy lets the request run all the same.
    Unprotected,
    /// The store failed, and the request must not run.
    Unavailable,
}

/// What can be kept of an upstream's response.
#[derive(Clone)]
pub(crate) struct Completion {
    pub receipt: Receipt,
    /// With the size of its body. `None` if it was not copied whole.
    pub response: Option<(StoredResponse, u64)>,
}

impl Session<'_> {
    /// Tries once to take an operation. The operation may get a new owner token.
    pub(crate) async fn claim<'a>(
        &self,
        operation: &mut Operation,
        first: FirstRequest,
        policy: &'a ClaimPolicy,
    ) -> Claim<'a> {
        let claim = Command::ClaimAs {
            ttl: policy.ttl,
            lease: policy.lease,
            retry_unknown: policy.on_unknown == OnUnknown::Retry,
            first,
        };
        let mut result = self.claim_with_failover(operation, &claim, policy).await;
        // A lapsed lease counts as unknown only once its owner has had a grace in which to renew it.
        if let Some((Found::Ended { head, outcome: Outcome::Unknown, first }, place)) = result {
            let grace = Command::Grace { lease: policy.lease };
            result = match self.store.apply(place, operation, &grace).await {
                Ok(_) => self.claim_with_failover(operation, &claim, policy).await,
                // A store that refuses this write refuses the owner's renewals too.
                Err(_) => Some((Found::Running { head, first }, place)),
            };
        }
        match result {
            Some((Found::Nothing, place)) => {
                self.store.begin_lease(*operation, place, policy.lease);
                Claim::Granted(self.issue(*operation, policy, Some(place)))
            }
            Some((found, _)) => Claim::Taken(found),
            None if policy.on_store_failure == OnFailure::Allow => Claim::Unprotected,
            None => Claim::Unavailable,
        }
    }

    /// A permit to store the operation's response, which keeps no other request from running.
    pub(crate) fn permit_to_bind<'a>(
        &self,
        operation: Operation,
        policy: &'a ClaimPolicy,
    ) -> ClaimPermit<'a> {
        self.issue(operation, policy, None)
    }

    /// Reads a record with its response of `size` bytes, which was too large to come with the claim.
    pub(crate) async fn fetch(&self, operation: &Operation, size: u64) -> Result<Found, Failure> {
        let found = self.store.apply(Place::Primary, operation, &Command::Fetch { size }).await;
        if found == Err(Failure::Unreachable) {
            self.mark_down();
        }
        found
    }

    fn issue<'a>(
        &self,
        operation: Operation,
        policy: &'a ClaimPolicy,
        place: Option<Place>,
    ) -> ClaimPermit<'a> {
        self.on_permit_issued();
        ClaimPermit { policy, operation, place }
    }

    /// What the claim found, and where. `None` if every backend that the policy allows has failed.
    async fn claim_with_failover(
        &self,
        operation: &mut Operation,
        claim: &Command,
        policy: &ClaimPolicy,
    ) -> Option<(Found, Place)> {
        let has_fallback = policy.on_store_failure == OnFailure::Local && self.store.is_remote();
        // What ran during an outage is known only here, even after Redis is back.
        let is_known_locally = has_fallback
            && self.store.apply(Place::Local, operation, &Command::Read).await
                != Ok(Found::Nothing);
        if !is_known_locally
            && !self.is_down()
            && let Some(found) = self.claim_at_primary(operation, claim).await
        {
            return Some((found, Place::Primary));
        }
        if !has_fallback {
            return None;
        }
        let found = self.store.apply(Place::Local, operation, claim).await.ok()?;
        Some((found, Place::Local))
    }

    async fn claim_at_primary(&self, operation: &mut Operation, claim: &Command) -> Option<Found> {
        let store = self.store;
        // Asked here, so that a claim which never left needs no withdrawal. Left to the backend,
        // it might be sent as a probe a moment later.
        if store.primary.is_short_circuited() {
            store.metrics.store_failed(Failure::Unreachable);
            self.mark_down();
            return None;
        }
        let withdrawal = match store.apply(Place::Primary, operation, claim).await {
            Ok(found) => return Some(found),
            // Redis may still carry the claim out. Withdraw it, or the key would be stuck until its ttl.
            Err(Failure::Unreachable) => {
                self.mark_down();
                Command::Abandon
            }
            // The script may have failed after its write, but it is no longer on its way.
            Err(Failure::Error) => Command::Release,
            Err(Failure::Full) => return None,
        };
        if store.is_remote() {
            store.withdraw(*operation, withdrawal);
            // The withdrawal must not undo a later claim by this request.
            operation.owner = store.new_owner();
        }
        None
    }

    /// Writes a claim's last command, now or through the backlog. The lease ends when it is taken.
    async fn write_ending(&self, place: Place, operation: Operation, command: Command) {
        let is_remote = place == Place::Primary && self.store.is_remote();
        let result = if is_remote && self.is_down() {
            Err(Failure::Unreachable)
        } else {
            self.store.apply(place, &operation, &command).await
        };
        match result {
            Err(failure) if is_remote => {
                if failure == Failure::Unreachable {
                    self.mark_down();
                }
                self.store.write_later(operation, command);
            }
            _ => self.store.end_lease(operation.owner),
        }
    }
}

impl ClaimPermit<'_> {
    pub(crate) fn kind(&self) -> Kind {
        self.operation.kind
    }

    /// Records how the request ended. Returns what that made of the operation, if anything.
    pub(crate) async fn settle(
        self,
        fate: Fate,
        completion: Option<Completion>,
        session: &Session<'_>,
    ) -> Option<OperationOutcome> {
        session.on_permit_settled();
        let (place, ttl) = (self.place.unwrap_or(Place::Primary), self.policy.ttl);
        let (outcome, counted_as) = match (fate, completion) {
            (Fate::Free, _) => (None, OperationOutcome::Released),
            (Fate::Kept, Some(Completion { mut receipt, response })) => {
                let store = session.store;
                let response = response.filter(|(_, size)| *size <= self.policy.max_response);
                let response =
                    store.seal(place, &self.operation, &mut receipt, response.map(|it| it.0));
                match response.filter(|response| store.backend(place).can_return(response)) {
                    None => (Some(Outcome::Done(receipt, None)), OperationOutcome::Unreplayable),
                    response => (Some(Outcome::Done(receipt, response)), OperationOutcome::Stored),
                }
            }
            (Fate::Kept, None) | (Fate::Unknown, _) => {
                (Some(Outcome::Unknown), OperationOutcome::Unknown)
            }
        };
        let command = match (self.place, outcome) {
            (Some(_), None) => Command::Release,
            (Some(_), Some(outcome)) => Command::Finish { ttl, outcome },
            (None, Some(outcome @ Outcome::Done(..))) => Command::Bind { ttl, outcome },
            (None, None | Some(Outcome::Unknown)) => return None,
        };
        session.write_ending(place, self.operation, command).await;
        Some(counted_as)
    }
}
