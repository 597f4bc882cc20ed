//! The record of one operation, and the commands that move it. `store/redis/keys.lua` does the same.

use serde::{Deserialize, Serialize};

use super::{Digest, Receipt, StoredResponse};
use crate::Millis;

/// How long a lapsed lease waits for a retry to start its grace, even beyond the time to live.
/// Otherwise a step of the store's clock could free the key of a request that is still running.
const LAPSED_FOR: Millis = 3_600_000;
/// Follows a stored record whose lease is a grace. Readers that know of none see a plain lease.
const IN_GRACE: u8 = 1;

/// One request's attempt at an operation.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    /// Of the scope and the key, or of the business id.
    pub id: Digest,
    /// Of the method, path and query.
    pub head: Digest,
    /// A random token, so that a late finisher never touches a successor's record.
    pub owner: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Key,
    Id,
}

#[derive(Clone, Debug)]
pub enum Command {
    Read,
    /// Reads from Redis an answer of `size` bytes, which was too large to come with a claim.
    Fetch {
        size: u64,
    },
    /// Takes the operation if it is free or, with `retry_unknown`, if nobody knows its outcome.
    /// A lapsed lease is taken only after its [grace](Self::Grace). Sent twice, it does no harm.
    Claim {
        ttl: Millis,
        lease: Millis,
        retry_unknown: bool,
    },
    Renew {
        lease: Millis,
    },
    /// Extends another owner's lapsed lease, once. That owner may be alive, if it was the store that
    /// stood still, refused its renewals or stepped its clock.
    Grace {
        lease: Millis,
    },
    Release,
    /// Releases a claim that was never acknowledged, and so may yet arrive.
    Abandon,
    /// `ttl` counts only where the claim has been lost.
    Finish {
        ttl: Millis,
        outcome: Outcome,
    },
    /// Finishes without a claim. Only an earlier answer stands against it.
    Bind {
        ttl: Millis,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Unknown,
    Done(Receipt, Option<StoredResponse>),
}

/// What `Read`, `Fetch` or `Claim` found. The other commands give `Nothing`.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    /// After a `Claim`: the operation is the caller's.
    Nothing,
    Running {
        head: Digest,
    },
    Ended {
        head: Digest,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    owner: [u8; 8],
    head: Digest,
    /// The first request's time plus the time to live.
    deadline: Millis,
    state: State,
    #[serde(skip)]
    has_had_grace: bool,
}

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
    pub fn apply(&self, operation: &Operation, record: Option<&Record>, now: Millis) -> Change<'_> {
        let (owner, head) = (operation.owner.to_le_bytes(), operation.head);
        let mine =
            record.filter(|it| it.owner == owner && matches!(it.state, State::Running { .. }));
        let write = |deadline, state, answer| {
            Change::Write(Record { owner, head, deadline, state, has_had_grace: false }, answer)
        };
        let run = |deadline, lease: &Millis| {
            write(deadline, State::Running { lease_ends: now + lease }, None)
        };
        let (deadline, outcome) = match (self, record, mine) {
            (Self::Claim { ttl, lease, .. }, None, _) => return run(now + ttl, lease),
            (Self::Claim { lease, retry_unknown: true, .. }, Some(it), _)
                if it.is_unknown(now) && !it.is_owed_grace() && it.head == head =>
            {
                return run(it.deadline, lease);
            }
            (Self::Grace { lease }, Some(it), _) if it.is_unknown(now) && it.is_owed_grace() => {
                let state = State::Running { lease_ends: now + lease };
                return Change::Write(Record { state, has_had_grace: true, ..*it }, None);
            }
            (Self::Renew { lease } | Self::Claim { lease, .. }, _, Some(mine)) => {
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
            _ => return Change::None,
        };
        match outcome {
            Outcome::Unknown => write(deadline, State::Unknown, None),
            Outcome::Done(receipt, answer) => {
                write(deadline, State::Done(receipt.clone()), answer.as_ref())
            }
        }
    }
}

impl Record {
    /// A running operation outlives its time to live.
    pub fn expires(&self) -> Millis {
        match self.state {
            State::Running { lease_ends } if self.has_had_grace => self.deadline.max(lease_ends),
            State::Running { lease_ends } => {
                self.deadline.max(lease_ends.saturating_add(LAPSED_FOR))
            }
            _ => self.deadline,
        }
    }

    pub fn found(self, answer: Option<StoredResponse>, now: Millis) -> Found {
        let head = self.head;
        match self.state {
            State::Done(receipt) => Found::Ended { head, outcome: Outcome::Done(receipt, answer) },
            _ if self.is_unknown(now) => Found::Ended { head, outcome: Outcome::Unknown },
            _ => Found::Running { head },
        }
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
        let mut bytes = crate::pack_onto(Vec::with_capacity(96), self);
        if self.has_had_grace {
            bytes.push(IN_GRACE);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
        Some(Self { has_had_grace: rest.first() == Some(&IN_GRACE), ..record })
    }
}
