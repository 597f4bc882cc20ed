//! Makes the [`Comparison`] of a request whose body streams past.

use crate::buffer_budget::Reservation;
use crate::headers::Headers;
use crate::idempotency::{Compare, Comparison};
use crate::request::canonical::Syntax;

pub(super) struct Comparer {
    pub comparison: Comparison,
    /// Dropped once the body is parsed, is too large, or memory runs out.
    copy: Option<BodyCopy>,
    /// The body might have parsed, had there been memory for it.
    pub lacked_memory: bool,
}

struct BodyCopy {
    syntax: Syntax,
    bytes: Vec<u8>,
    max_bytes: u64,
    memory: Reservation,
}

impl Comparer {
    pub(super) fn new(
        compare: &Compare,
        request: &Headers,
        max_bytes: u64,
        memory: Reservation,
    ) -> Self {
        let may_fit = request.content_length().is_none_or(|size| size <= max_bytes);
        let syntax = if may_fit { compare.syntax(request) } else { None };
        let copy = syntax.map(|syntax| BodyCopy { syntax, bytes: Vec::new(), max_bytes, memory });
        Self { comparison: compare.of_headers(request), copy, lacked_memory: false }
    }

    /// Parses as soon as the body `is_whole`, so that a slow handler keeps no copy in memory.
    pub(super) fn update(&mut self, chunk: &[u8], is_whole: bool) {
        let Some(mut copy) = self.copy.take() else { return };
        let size = (copy.bytes.len() + chunk.len()) as u64;
        if size > copy.max_bytes {
            return;
        }
        if is_whole && copy.bytes.is_empty() {
            self.comparison.parse(&copy.syntax, chunk);
        } else if is_whole {
            copy.bytes.extend_from_slice(chunk);
            self.comparison.parse(&copy.syntax, &copy.bytes);
        } else if copy.memory.grow_to(size) {
            copy.bytes.extend_from_slice(chunk);
            self.copy = Some(copy);
        } else {
            self.lacked_memory = true;
        }
    }
}
