//! What the `onceward` command and the operator's door say to each other.
//!
//! The command reads the door's config, and works out which record or counter its user means. The
//! door only carries out the order, and the store checks atomically that it still fits the record.
//!
//! Each message is the body of a POST to [`PATH`], or of its 200, in postcard. A command and a module
//! of different releases may meet, so add variants only at the end, and change no other.

use serde::{Deserialize, Serialize};

use crate::Millis;
use crate::idempotency::{Digest, FirstRequest};

pub const PATH: &str = "/v1";
/// Marks the door's answer to a request that had the token.
pub const HEADER: &str = "onceward-door";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Order<'a> {
    /// The answer is the door's config, as text.
    Config,
    /// The answer is a [`RecordAnswer`].
    Record(#[serde(borrow)] RecordOrder<'a>),
    /// The answer is a [`CounterAnswer`].
    Counter(#[serde(borrow)] CounterOrder<'a>),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RecordOrder<'a> {
    /// How the log is to name the record.
    pub subject: &'a str,
    pub id: Digest,
    pub is_business_id: bool,
    /// Whether to look in this proxy's shared data, where that stands in for Redis.
    pub is_local: bool,
    /// The owner that the operator saw. No other's record is changed.
    pub owner: u64,
    #[serde(borrow)]
    pub action: RecordAction<'a>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum RecordAction<'a> {
    Show,
    /// Starts the grace of a lapsed lease, as a retry would.
    Grace {
        lease: Millis,
    },
    /// Frees a record that is unknown or, with `was_done`, one that is done.
    Release {
        was_done: bool,
    },
    /// Makes an unknown record done. `response` is in its stored form.
    Resolve {
        ttl: Millis,
        status: u16,
        response: &'a [u8],
    },
    /// Takes the response and its Location out of a record that is done.
    Erase,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RecordAnswer {
    /// Whether a release, a resolve or an erase was carried out.
    pub is_changed: bool,
    /// After the order. `None` if the operation is free.
    pub record: Option<RecordView>,
}

/// All that the door tells of a record. That is never its response.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct RecordView {
    pub state: State,
    pub owner: u64,
    pub first: Option<FirstRequest>,
    pub expires_in: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum State {
    Running,
    /// Its proxy has stopped renewing the lease, and may yet do so within the grace.
    Lapsed,
    Unknown,
    Done {
        status: u16,
        has_response: bool,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CounterOrder<'a> {
    /// How the log is to name the caller.
    pub subject: &'a str,
    pub limit: &'a str,
    pub part: Part,
    pub identity: &'a [u8],
    /// As for a record.
    pub is_local: bool,
    /// The caller's own, which an override or an attribute may have set.
    pub quota: u64,
    pub capacity: u64,
    pub anchor: Millis,
    /// Whether to clear the counter, or only to read it.
    pub resets: bool,
}

/// Which of a limit's counters is meant.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub enum Part {
    Count,
    Ban,
    Pause,
}

/// A counter after the order. For a ban or a pause, `reset` is what is left of it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct CounterAnswer {
    pub remaining: u64,
    pub reset: Millis,
}
