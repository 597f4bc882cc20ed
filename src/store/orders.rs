//! Carries out an operator's orders on records and counters.

use super::{Action, CounterCommand, Place, Store};
use crate::config::MAX_SPAN;
use crate::headers::Headers;
use crate::idempotency::{
    Command, Found, Hasher, Inspection, Kind, Operation, Outcome, Receipt, StoredResponse,
};
use crate::operator::{
    CounterAnswer, CounterOrder, Part, RecordAction, RecordAnswer, RecordOrder, RecordView, State,
};
use crate::policy::Failure;
use crate::rate_limit::{Algorithm, Budget, Terms, calendar};
use crate::request::Identity;

pub(crate) enum Unfulfilled {
    /// No command would give this order for this config.
    Malformed,
    /// A change may or may not have been made.
    StoreFailed,
}

impl From<Failure> for Unfulfilled {
    fn from(_: Failure) -> Self {
        Self::StoreFailed
    }
}

impl Store {
    pub(crate) async fn obey_on_record(
        &self,
        order: &RecordOrder<'_>,
    ) -> Result<RecordAnswer, Unfulfilled> {
        let place = place(order.is_local);
        let kind = if order.is_business_id { Kind::Id } else { Kind::Key };
        let mut operation =
            Operation { kind, id: order.id, head: Default::default(), owner: order.owner };
        let mut is_changed = false;
        let mut record = self.backend(place).inspect(&operation).await?;
        if let Some(Inspection { found, .. }) = &record
            && let Some((head, _)) = found.holder()
        {
            operation.head = *head;
            if let Some(command) = self.command_for(order.action, found, place, &operation)? {
                is_changed = self.apply(place, &operation, &command).await? != Found::Nothing;
                record = self.backend(place).inspect(&operation).await?;
            }
        }
        Ok(RecordAnswer { is_changed, record: record.and_then(view) })
    }

    /// `None` if there is nothing to do to this record.
    fn command_for(
        &self,
        action: RecordAction,
        found: &Found,
        place: Place,
        operation: &Operation,
    ) -> Result<Option<Command>, Unfulfilled> {
        let (was_done, ttl, outcome) = match (action, found) {
            (RecordAction::Grace { lease: lease @ 1..=MAX_SPAN }, _) => {
                return Ok(Some(Command::Grace { lease }));
            }
            (RecordAction::Release { was_done }, _) => (was_done, 0, None),
            (RecordAction::Resolve { ttl: ttl @ 1..=MAX_SPAN, status, response }, _) => {
                let response = StoredResponse(response.to_vec());
                let mut receipt = receipt_for(status, &response).ok_or(Unfulfilled::Malformed)?;
                let response = self.seal(place, operation, &mut receipt, Some(response));
                (false, ttl, Some(Outcome::Done(receipt, response)))
            }
            (RecordAction::Erase, Found::Ended { outcome: Outcome::Done(receipt, _), .. }) => {
                let receipt = Receipt { location: None, sealed_location: None, ..receipt.clone() };
                (true, 0, Some(Outcome::Done(receipt, None)))
            }
            (RecordAction::Show | RecordAction::Erase, _) => return Ok(None),
            (RecordAction::Grace { .. } | RecordAction::Resolve { .. }, _) => {
                return Err(Unfulfilled::Malformed);
            }
        };
        Ok(Some(Command::Overrule { was_done, ttl, outcome }))
    }

    pub(crate) async fn obey_on_counter(
        &self,
        order: &CounterOrder<'_>,
    ) -> Result<CounterAnswer, Unfulfilled> {
        let limit = self.limits.iter().find(|limit| limit.name == order.limit);
        let limit = limit.ok_or(Unfulfilled::Malformed)?;
        let allowed = 1..=limit.algorithm.max_quota(limit.window);
        if !allowed.contains(&order.quota)
            || !allowed.contains(&order.capacity)
            || order.anchor > calendar::MAX_TIME
        {
            return Err(Unfulfilled::Malformed);
        }
        let count = Budget { cost: 1, ..limit.budget(order.quota, Some(order.capacity)) };
        let (budget, terms) = match (order.part, &limit.ban) {
            (Part::Count, _) if limit.algorithm == Algorithm::FixedWindow => {
                (count, Terms::Anchor(order.anchor))
            }
            (Part::Count, _) => (count, Terms::None),
            (Part::Pause, _) => (count, Terms::Pause),
            (Part::Ban, Some(ban)) => (ban.budget(), Terms::Ban(ban.length)),
            (Part::Ban, None) => return Err(Unfulfilled::Malformed),
        };
        let action = if order.resets { Action::Reset } else { Action::Peek };
        let identity = &Identity::from_bytes(order.identity);
        let command = CounterCommand { limit, identity, budget, terms, action, holders: &[] };
        let status = self.carry_out(place(order.is_local), &[command]).await[0]?;
        Ok(CounterAnswer { remaining: status.remaining, reset: status.reset })
    }
}

fn place(is_local: bool) -> Place {
    if is_local { Place::Local } else { Place::Primary }
}

/// Nobody kept the first request's body. A fingerprint of no bytes fits any retry, in every release.
fn receipt_for(status: u16, response: &StoredResponse) -> Option<Receipt> {
    if !(200..=599).contains(&status) || !response.has_plausible_headers() {
        return None;
    }
    let any_body = Hasher::new(&Headers::default()).so_far();
    Some(Receipt { status, ..Receipt::new(any_body, &response.open()?.0) })
}

fn view(Inspection { mut found, owner, is_lapsed, expires_in }: Inspection) -> Option<RecordView> {
    let state = match &found {
        Found::Nothing => return None,
        _ if is_lapsed => State::Lapsed,
        Found::Running { .. } => State::Running,
        Found::Ended { outcome: Outcome::Unknown, .. } => State::Unknown,
        Found::Ended { outcome: Outcome::Done(receipt, response), .. } => {
            State::Done { status: receipt.status, has_response: response.is_some() }
        }
    };
    Some(RecordView { state, owner, first: found.take_first(), expires_in })
}
