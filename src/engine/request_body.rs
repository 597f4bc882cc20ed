//! The request's body as it passes: hashed, and perhaps kept from the upstream.

use std::borrow::Cow;

use super::comparer::Comparer;
use crate::buffer_budget::{Priority, Reservation};
use crate::idempotency::{Fingerprint, Hasher};

/// Every host can buffer this much of a request that it holds.
const SAFE_TO_BUFFER: u64 = 16 << 10;

pub(crate) struct RequestBody {
    /// Its Content-Length.
    pub(super) declared: Option<u64>,
    pub(super) seen: u64,
    pub(super) has_ended: bool,
    pub(super) has_trailers: bool,
    hasher: Option<Hasher>,
    comparer: Option<Box<Comparer>>,
    mode: BodyMode,
}

/// What is done with each chunk.
pub(super) enum BodyMode {
    /// It goes on as it came.
    Pass,
    /// It is emptied. The request will never be sent.
    Drain,
    /// It is copied and emptied, and the last is replaced by the whole body. So the host buffers
    /// nothing, and its own limit on buffers does not apply.
    Collect {
        bytes: Vec<u8>,
        /// How many of the first bytes have gone on, and so need not be put back.
        passed: usize,
        bound: Bound,
        memory: Reservation,
    },
    Collected {
        bytes: Vec<u8>,
        memory: Reservation,
    },
    /// It is emptied, as part of the body is lost.
    Failed(BodyError),
}

/// The most bytes to collect, and what becomes of a larger body.
#[derive(Clone, Copy)]
pub(super) enum Bound {
    OrFail(u64),
    OrPass(u64),
}

impl Bound {
    pub(super) fn max_bytes(self) -> u64 {
        let (Self::OrFail(max_bytes) | Self::OrPass(max_bytes)) = self;
        max_bytes
    }

    pub(super) fn lets_pass(self) -> bool {
        matches!(self, Self::OrPass(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum BodyError {
    TooLarge {
        max_bytes: u64,
    },
    /// `max_buffered` is used up.
    NoMemory,
    /// The host could not keep the request from the upstream.
    NotHeld,
    /// No chunk was known to be the last, so the body cannot be put back.
    Trailers,
    Stalled,
    /// Nothing has come from a client that asked for a 100.
    AwaitsContinue,
}

/// The driver's side.
impl RequestBody {
    pub(crate) fn new(declared: Option<u64>, has_ended: bool) -> Self {
        let mode = BodyMode::Pass;
        Self {
            declared,
            seen: 0,
            has_ended,
            has_trailers: false,
            hasher: None,
            comparer: None,
            mode,
        }
    }

    /// Takes in a chunk, and returns what is to go on in its place, if anything else.
    /// `read` is called only if the bytes are needed.
    pub(crate) fn on_chunk(
        &mut self,
        size: usize,
        ended: bool,
        read: impl FnOnce() -> Vec<u8>,
    ) -> Option<Cow<'_, [u8]>> {
        self.seen += size as u64;
        self.has_ended = ended;
        if self.hasher.is_none() && matches!(self.mode, BodyMode::Pass) {
            return None;
        }
        let chunk = if size > 0 { read() } else { Vec::new() };
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&chunk);
        }
        self.compare(&chunk);
        match self.mode {
            BodyMode::Pass | BodyMode::Collected { .. } => None,
            BodyMode::Drain | BodyMode::Failed(_) => Some(Cow::Borrowed(&[])),
            BodyMode::Collect { .. } => self.collect_chunk(&chunk),
        }
    }

    fn collect_chunk(&mut self, chunk: &[u8]) -> Option<Cow<'_, [u8]>> {
        let BodyMode::Collect { mut bytes, mut passed, bound, mut memory } =
            std::mem::replace(&mut self.mode, BodyMode::Pass)
        else {
            return None;
        };
        let (max_bytes, is_optional) = (bound.max_bytes(), memory.priority == Priority::Optional);
        bytes.extend_from_slice(chunk);
        let failure = if self.seen > max_bytes {
            Some((BodyError::TooLarge { max_bytes }, bound.lets_pass()))
        } else if !memory.grow_to(self.seen) {
            Some((BodyError::NoMemory, is_optional))
        } else {
            None
        };
        if let Some((error, lets_pass)) = failure {
            if lets_pass {
                // What was collected goes back, and the rest passes after it.
                return Some(bytes.split_off(passed).into());
            }
            self.mode = BodyMode::Failed(error);
        } else if self.is_whole() {
            self.mode = BodyMode::Collected { bytes, memory };
        } else if bound.lets_pass() && self.declared.is_none() && self.seen <= SAFE_TO_BUFFER {
            // Trailers may end it, and then nothing can be put back.
            passed = bytes.len();
            self.mode = BodyMode::Collect { bytes, passed, bound, memory };
            return None;
        } else {
            self.mode = BodyMode::Collect { bytes, passed, bound, memory };
        }
        match &self.mode {
            BodyMode::Collected { bytes, .. } => Some(Cow::Borrowed(&bytes[passed..])),
            _ => Some(Cow::Borrowed(&[])),
        }
    }

    fn compare(&mut self, chunk: &[u8]) {
        let is_whole = self.is_whole();
        if let Some(comparer) = &mut self.comparer {
            comparer.update(chunk, is_whole);
        }
    }

    pub(crate) fn on_trailers(&mut self) {
        (self.has_ended, self.has_trailers) = (true, true);
        self.compare(&[]);
        self.mode = match std::mem::replace(&mut self.mode, BodyMode::Pass) {
            BodyMode::Collect { bytes, passed, memory, .. } if passed == bytes.len() => {
                BodyMode::Collected { bytes, memory }
            }
            BodyMode::Collect { .. } => BodyMode::Failed(BodyError::Trailers),
            mode => mode,
        };
    }

    /// Whether the next chunk is the first to be collected. From then on the hold must be good.
    pub(crate) fn starts_collecting(&self) -> bool {
        matches!(&self.mode, BodyMode::Collect { bytes, .. } if bytes.is_empty())
    }

    /// The hold has failed, so a collected body could not be sent after its headers.
    pub(crate) fn on_hold_failed(&mut self) {
        if matches!(self.mode, BodyMode::Collect { .. }) {
            self.mode = BodyMode::Failed(BodyError::NotHeld);
        }
    }
}

/// The engine's side.
impl RequestBody {
    /// Whether every byte has come. The end of the stream may follow as a chunk of its own.
    pub(super) fn is_whole(&self) -> bool {
        self.has_ended || self.declared == Some(self.seen)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.seen == 0 && self.is_whole()
    }

    /// Whether part of the body is out of reach.
    pub(super) fn has_passed_bytes(&self) -> bool {
        self.seen > 0
    }

    pub(super) fn let_pass(&mut self) {
        self.mode = BodyMode::Pass;
    }

    pub(super) fn drain(&mut self) {
        self.mode = BodyMode::Drain;
    }

    /// Whether it is known to have more than `max_bytes`.
    pub(super) fn exceeds(&self, max_bytes: u64) -> bool {
        self.declared.unwrap_or(self.seen) > max_bytes
    }

    /// Starts to collect the whole body, unless that is known to fail.
    pub(super) fn collect(&mut self, bound: Bound, memory: Reservation) -> Result<(), BodyError> {
        let max_bytes = bound.max_bytes();
        if self.exceeds(max_bytes) {
            return Err(BodyError::TooLarge { max_bytes });
        }
        // An earlier try ran out of memory, and let them pass.
        if self.has_passed_bytes() {
            return Err(BodyError::NoMemory);
        }
        self.mode = BodyMode::Collect { bytes: Vec::new(), passed: 0, bound, memory };
        Ok(())
    }

    /// Whether collecting or draining has got all that it will get.
    pub(super) fn is_received(&self) -> bool {
        self.has_ended || matches!(self.mode, BodyMode::Pass | BodyMode::Failed(_))
    }

    /// Ends collecting or draining, and returns how it stood. Unless the body has been let pass,
    /// what still comes is drained.
    pub(super) fn end_receiving(&mut self) -> BodyMode {
        match self.mode {
            BodyMode::Pass => BodyMode::Pass,
            _ => std::mem::replace(&mut self.mode, BodyMode::Drain),
        }
    }

    /// From here on the body is hashed as it passes. `read` is what has come of it already.
    pub(super) fn hash_with(
        &mut self,
        mut hasher: Hasher,
        comparer: Option<Box<Comparer>>,
        read: &[u8],
    ) {
        hasher.update(read);
        (self.hasher, self.comparer) = (Some(hasher), comparer);
        self.compare(read);
    }

    pub(super) fn take_comparer(&mut self) -> Option<Box<Comparer>> {
        self.comparer.take()
    }

    /// Of what has come so far. Later chunks are not hashed.
    pub(super) fn fingerprint(&mut self) -> Fingerprint {
        let finish = if self.is_whole() { Hasher::whole } else { Hasher::so_far };
        self.hasher.take().map(finish).unwrap_or_default()
    }
}
