//! The record of one operation, and the commands that move it.
//!
//! The Lua in `store/redis` makes the same moves, and a test holds the two equal.

use serde::{Deserialize, Serialize};

use super::{Comparison, Digest, FirstRequest, Receipt, StoredResponse};
use crate::Millis;

/// How long a lapsed lease waits for a retry to start its grace, even beyond the time to live.
/// Otherwise a step of the store's clock could free the key of a request that is still running.
const LAPSED_FOR: Millis = 3_600_000;
/// Part of the stored format: this byte follows a record whose lease is a grace. A version that
/// knows of no grace ignores it, and sees a plain lease. Any other record has a 0 here, or ends.
const IN_GRACE: u8 = 1;

/// One request's attempt at an operation.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    /// The hash of the scope and the key, or of the business id.
    pub id: Digest,
    /// The hash of the method, path and query.
    pub head: Digest,
    /// A random token, so that a late finisher never touches a successor's record.
    pub owner: u64,
}

/// What names an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An idempotency key.
    Key,
    /// A business id, from `dedupe`.
    Id,
}

/// What a request asks of a record. A store carries out each one atomically.
#[derive(Clone, Debug)]
pub enum Command {
    /// Looks at the record without changing it.
    Read,
    /// Reads from Redis a response of `size` bytes, which was too large to come with a claim.
    Fetch { size: u64 },
    /// Takes the operation if it is free or, with `retry_unknown`, if nobody knows its outcome.
    /// A lapsed lease is taken only after its [grace](Self::Grace). Sent twice, it does no harm.
    Claim { ttl: Millis, lease: Millis, retry_unknown: bool },
    /// A `Claim` that also says who makes it, for later requests to find.
    ClaimAs { ttl: Millis, lease: Millis, retry_unknown: bool, first: FirstRequest },
    /// Extends the caller's own lease.
    Renew { lease: Millis },
    /// Extends another owner's lapsed lease, once. That owner may be alive, if it was the store that
    /// stood still, refused its renewals or stepped its clock.
    Grace { lease: Millis },
    /// Frees the operation, if the caller holds it.
    Release,
    /// Releases a claim that was never acknowledged, and so may yet arrive.
    Abandon,
    /// Ends the caller's claim with an outcome. `ttl` counts only where the claim has been lost.
    Finish { ttl: Millis, outcome: Outcome },
    /// Finishes without a claim. Only an earlier response stands against it.
    Bind { ttl: Millis, outcome: Outcome },
    /// An operator frees the record, or gives it this `outcome` for at least `ttl`. The caller names
    /// the owner that the operator saw, and whether the record was done or else unknown. If it no
    /// longer is, or a lapsed lease is owed its grace, nothing changes.
    Overrule { was_done: bool, ttl: Millis, outcome: Option<Outcome> },
}

/// How an operation ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// It may or may not have run.
    Unknown,
    /// It ran. The response is absent if it could not be stored, or has been evicted.
    Done(Receipt, Option<StoredResponse>),
}

/// What `Read`, `Fetch` or `Claim` found, or what `Overrule` replaced, without its response.
/// The other commands give `Nothing`.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    /// After a `Claim`: the operation is the caller's.
    Nothing,
    Running {
        head: Digest,
        first: Option<FirstRequest>,
    },
    Ended {
        head: Digest,
        outcome: Outcome,
        first: Option<FirstRequest>,
    },
}

/// A record as an operator sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Inspection {
    /// Any response in it is only a placeholder.
    pub found: Found,
    pub owner: u64,
    /// Its owner has stopped renewing the lease, and the grace has not yet run out.
    pub is_lapsed: bool,
    pub expires_in: Millis,
}

impl Found {
    /// The head of the request that holds the operation, and what else its claim said of it.
    pub(crate) fn holder(&self) -> Option<(&Digest, Option<&FirstRequest>)> {
        match self {
            Self::Nothing => None,
            Self::Running { head, first } | Self::Ended { head, first, .. } => {
                Some((head, first.as_ref()))
            }
        }
    }

    pub(crate) fn take_first(&mut self) -> Option<FirstRequest> {
        match self {
            Self::Nothing => None,
            Self::Running { first, .. } | Self::Ended { first, .. } => first.take(),
        }
    }
}

/// What shared data keeps of one operation.
///
/// Part of the stored format: postcard writes these fields in order, without their names.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    owner: [u8; 8],
    head: Digest,
    /// The first request's time plus the time to live.
    deadline: Millis,
    state: State,
    /// Stored after the other fields, as [`IN_GRACE`].
    #[serde(skip)]
    has_had_grace: bool,
    /// Stored after that byte, and followed by the receipt's comparison.
    #[serde(skip)]
    first: Option<Box<FirstRequest>>,
}

/// Part of the stored format: postcard writes a variant's position, so add new ones at the end.
#[derive(Clone, Debug, Deserialize, Serialize)]
enum State {
    Running { lease_ends: Millis },
    Unknown,
    Done(Receipt),
}

/// What a command does to a record.
pub enum Change<'a> {
    None,
    Remove,
    Write(Record, Option<&'a StoredResponse>),
}

impl Command {
    /// What this command does to `record`, which is `None` if the operation is free.
    pub fn apply(&self, operation: &Operation, record: Option<&Record>, now: Millis) -> Change<'_> {
        let (owner, head) = (operation.owner.to_le_bytes(), operation.head);
        let mine =
            record.filter(|it| it.owner == owner && matches!(it.state, State::Running { .. }));
        let write = |deadline, state, response| {
            let first = match self {
                Self::ClaimAs { first, .. } => Some(Box::new(first.clone())),
                _ => record.filter(|it| it.owner == owner).and_then(|it| it.first.clone()),
            };
            Change::Write(
                Record { owner, head, deadline, state, has_had_grace: false, first },
                response,
            )
        };
        let run = |deadline, lease: &Millis| {
            write(deadline, State::Running { lease_ends: now + lease }, None)
        };
        // The first arm that fits wins. So a claim that is sent twice only renews its own lease.
        let (deadline, outcome) = match (self, record, mine) {
            (Self::Claim { ttl, lease, .. } | Self::ClaimAs { ttl, lease, .. }, None, _) => {
                return run(now + ttl, lease);
            }
            (
                Self::Claim { lease, retry_unknown: true, .. }
                | Self::ClaimAs { lease, retry_unknown: true, .. },
                Some(it),
                _,
            ) if it.is_unknown(now) && !it.is_owed_grace() && it.head == head => {
                return run(it.deadline, lease);
            }
            (Self::Grace { lease }, Some(it), _) if it.is_unknown(now) && it.is_owed_grace() => {
                let state = State::Running { lease_ends: now + lease };
                return Change::Write(Record { state, has_had_grace: true, ..it.clone() }, None);
            }
            (
                Self::Renew { lease } | Self::Claim { lease, .. } | Self::ClaimAs { lease, .. },
                _,
                Some(mine),
            ) => {
                return run(mine.deadline, lease);
            }
            (Self::Release | Self::Abandon, _, Some(_)) => return Change::Remove,
            (Self::Finish { outcome, .. }, _, Some(mine)) => (mine.deadline, outcome),
            (Self::Bind { .. }, Some(Record { state: State::Done(_), .. }), _) => {
                return Change::None;
            }
            (Self::Finish { ttl, outcome }, None, _) | (Self::Bind { ttl, outcome }, ..) => {
                (now + ttl, outcome)
            }
            (Self::Overrule { was_done, ttl, outcome }, Some(it), _)
                if it.owner == owner && it.has_ended_as(*was_done, now) =>
            {
                let Some(outcome) = outcome else { return Change::Remove };
                (it.deadline.max(now + ttl), outcome)
            }
            _ => return Change::None,
        };
        match outcome {
            Outcome::Unknown => write(deadline, State::Unknown, None),
            Outcome::Done(receipt, response) => {
                write(deadline, State::Done(receipt.clone()), response.as_ref())
            }
        }
    }
}

impl Record {
    /// When the store may forget the record. A running operation outlives its time to live.
    pub fn expires(&self) -> Millis {
        match self.state {
            State::Running { lease_ends } if self.has_had_grace => self.deadline.max(lease_ends),
            State::Running { lease_ends } => {
                self.deadline.max(lease_ends.saturating_add(LAPSED_FOR))
            }
            _ => self.deadline,
        }
    }

    /// The record as a request is told of it.
    pub fn found(self, response: Option<StoredResponse>, now: Millis) -> Found {
        let is_unknown = self.is_unknown(now);
        let (head, first) = (self.head, self.first.map(|first| *first));
        match self.state {
            State::Done(receipt) => {
                Found::Ended { head, outcome: Outcome::Done(receipt, response), first }
            }
            _ if is_unknown => Found::Ended { head, outcome: Outcome::Unknown, first },
            _ => Found::Running { head, first },
        }
    }

    pub(crate) fn inspect(self, response: Option<StoredResponse>, now: Millis) -> Inspection {
        let is_running = matches!(self.state, State::Running { .. });
        Inspection {
            owner: u64::from_le_bytes(self.owner),
            is_lapsed: is_running && self.is_unknown(now) == self.is_owed_grace(),
            expires_in: self.expires().saturating_sub(now),
            found: self.found(response, now),
        }
    }

    /// Whether it is done, or else unknown with no grace to come.
    fn has_ended_as(&self, is_done: bool, now: Millis) -> bool {
        if is_done {
            return matches!(self.state, State::Done(_));
        }
        self.is_unknown(now) && !self.is_owed_grace()
    }

    /// A lease that has run out says that the proxy died, not that the handler did not run.
    fn is_unknown(&self, now: Millis) -> bool {
        match self.state {
            State::Running { lease_ends } => lease_ends <= now,
            State::Unknown => true,
            State::Done(_) => false,
        }
    }

    fn is_owed_grace(&self) -> bool {
        matches!(self.state, State::Running { .. }) && !self.has_had_grace
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = crate::pack_onto(Vec::with_capacity(160), self);
        let comparison = match &self.state {
            State::Done(receipt) => receipt.comparison.as_deref(),
            State::Running { .. } | State::Unknown => None,
        };
        let has_more = self.first.is_some() || comparison.is_some();
        if self.has_had_grace || has_more {
            bytes.push(if self.has_had_grace { IN_GRACE } else { 0 });
        }
        if has_more { crate::pack_onto(bytes, &(&self.first, comparison)) } else { bytes }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut record, rest): (Self, _) = postcard::take_from_bytes(bytes).ok()?;
        record.has_had_grace = rest.first() == Some(&IN_GRACE);
        if let [_, more @ ..] = rest
            && !more.is_empty()
        {
            let comparison: Option<Box<Comparison>>;
            (record.first, comparison) = postcard::from_bytes(more).ok()?;
            if let State::Done(receipt) = &mut record.state {
                receipt.comparison = comparison;
            }
        }
        Some(record)
    }
}
