//! The request's body as it passes: hashed, and perhaps kept from the upstream.

use std::borrow::Cow;

use crate::buffer_budget::{Priority, Reservation};
use crate::idempotency::{Fingerprint, Hasher};

pub struct Upload {
    pub declared: Option<u64>,
    pub ended: bool,
    pub has_trailers: bool,
    pub hasher: Option<Hasher>,
    pub tap: Tap,
    pub seen: u64,
}

pub enum Tap {
    Pass,
    /// Every chunk is emptied.
    Drain,
    /// Every chunk is copied and emptied, and the last is replaced by the whole body. Pausing
    /// instead would get a 413 at Envoy's buffer limit.
    Collect {
        bytes: Vec<u8>,
        most: u64,
        room: Reservation,
    },
    Collected {
        bytes: Vec<u8>,
        room: Reservation,
    },
    Failed(Trouble),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    TooLarge,
    NoRoom,
    NoLatch,
    /// No chunk is known to be the last, so the body cannot be put back.
    Trailers,
    Stalled,
    /// Nothing has come from a client that asked for a 100.
    AwaitsContinue,
}

impl Upload {
    pub fn new(declared: Option<u64>, ended: bool) -> Self {
        Self { declared, ended, has_trailers: false, hasher: None, tap: Tap::Pass, seen: 0 }
    }

    pub fn is_watched(&self) -> bool {
        self.hasher.is_some() || !matches!(self.tap, Tap::Pass)
    }

    /// Whether every byte has come. The end of the stream may follow in a callback of its own.
    pub fn is_whole(&self) -> bool {
        self.ended || self.declared == Some(self.seen)
    }

    pub fn is_empty(&self) -> bool {
        self.seen == 0 && self.is_whole()
    }

    /// Whether part of the body is out of reach.
    pub fn has_passed_bytes(&self) -> bool {
        self.seen > 0
    }

    /// A tap that collects the whole body, unless that is known to fail.
    pub fn collector(&self, most: u64, room: Reservation) -> Result<Tap, Trouble> {
        if self.declared.is_some_and(|size| size > most) {
            Err(Trouble::TooLarge)
        } else if self.has_passed_bytes() {
            Err(Trouble::NoRoom)
        } else {
            Ok(Tap::Collect { bytes: Vec::new(), most, room })
        }
    }

    /// Counts a chunk that nobody reads.
    pub fn skip(&mut self, size: usize, ended: bool) {
        self.seen += size as u64;
        self.ended = ended;
    }

    /// Takes in a chunk, and returns what is to go on in its place.
    pub fn take(&mut self, chunk: &[u8], ended: bool) -> Option<Cow<'_, [u8]>> {
        self.skip(chunk.len(), ended);
        self.hasher.iter_mut().for_each(|hasher| hasher.update(chunk));
        self.tap = match std::mem::replace(&mut self.tap, Tap::Pass) {
            tap @ (Tap::Pass | Tap::Collected { .. }) => {
                self.tap = tap;
                return None;
            }
            Tap::Collect { most, .. } if self.seen > most => Tap::Failed(Trouble::TooLarge),
            Tap::Collect { mut bytes, most, mut room } => {
                bytes.extend_from_slice(chunk);
                match room.grow_to(self.seen) {
                    true if self.is_whole() => Tap::Collected { bytes, room },
                    true => Tap::Collect { bytes, most, room },
                    // What was collected goes back, and the rest passes after it.
                    false if room.priority == Priority::Optional => return Some(bytes.into()),
                    false => Tap::Failed(Trouble::NoRoom),
                }
            }
            tap => tap,
        };
        Some(Cow::Borrowed(if let Tap::Collected { bytes, .. } = &self.tap { bytes } else { &[] }))
    }

    /// Whether the tap has all that it will get.
    pub fn is_received(&self) -> bool {
        self.ended || matches!(self.tap, Tap::Pass | Tap::Failed(_))
    }

    pub fn on_trailers(&mut self) {
        (self.ended, self.has_trailers) = (true, true);
        self.tap = match std::mem::replace(&mut self.tap, Tap::Pass) {
            Tap::Collect { bytes, room, .. } if bytes.is_empty() => Tap::Collected { bytes, room },
            Tap::Collect { .. } => Tap::Failed(Trouble::Trailers),
            tap => tap,
        };
    }

    /// Of what has come so far. Later chunks are not hashed.
    pub fn fingerprint(&mut self) -> Fingerprint {
        let finish = if self.is_whole() { Hasher::whole } else { Hasher::so_far };
        self.hasher.take().map(finish).unwrap_or_default()
    }
}
