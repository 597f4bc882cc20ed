//! Reads what a response says it used, from its body as that streams past, in constant memory.
//!
//! The body is the upstream's own, so this is no validator: it follows the structure only as far
//! as it must to tell a member from text that looks like one.

mod count;
mod escape;
mod events;
mod json;
mod skip;
mod targets;
#[cfg(test)]
mod tests;

use std::rc::Rc;

pub use count::units;
use events::Events;
use json::Scanner;
use targets::Targets;

use crate::headers::Headers;
use crate::request::body::{Pointer, unreadable};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Finds the numbers at some JSON pointers, in JSON documents or in server-sent events.
pub struct UsageReader {
    format: Format,
    scanner: Scanner,
    /// What may still come of a byte order mark.
    mark: &'static [u8],
}

enum Format {
    /// One document or several. Any Content-Type will do, since the first byte shows what it is.
    Json,
    Events(Events),
    Unreadable,
}

impl UsageReader {
    /// `response` tells JSON from server-sent events, and whether the body is compressed. A
    /// compressed body has no values.
    pub fn new(pointers: Vec<Rc<Pointer>>, response: &Headers) -> Self {
        let format = if pointers.is_empty() || unreadable(response).is_some() {
            Format::Unreadable
        } else if response.content_type_is("text/event-stream") {
            Format::Events(Events::default())
        } else {
            Format::Json
        };
        Self { format, scanner: Scanner::new(Targets::new(pointers)), mark: BYTE_ORDER_MARK }
    }

    /// False once no later chunk can matter.
    pub fn wants_bytes(&self) -> bool {
        match self.format {
            Format::Json => !self.scanner.is_broken(),
            Format::Events(_) => true,
            Format::Unreadable => false,
        }
    }

    /// Reads the next piece of the body, which may be cut at any byte.
    pub fn on_chunk(&mut self, chunk: &[u8]) {
        let chunk = self.strip_mark(chunk);
        match &mut self.format {
            Format::Json => {
                self.scanner.read(chunk);
                self.scanner.targets.commit();
            }
            Format::Events(events) => events.read(chunk, &mut self.scanner),
            Format::Unreadable => {}
        }
    }

    /// The body is whole, so a last event counts even with no blank line after it.
    pub fn on_end(&mut self) {
        if let Format::Events(_) = self.format {
            self.scanner.end_event();
        }
    }

    /// The latest number at `pointer` so far.
    pub fn value(&self, pointer: &Pointer) -> Option<u64> {
        self.scanner.targets.value(pointer)
    }

    fn strip_mark<'a>(&mut self, chunk: &'a [u8]) -> &'a [u8] {
        let common = chunk.iter().zip(self.mark).take_while(|(a, b)| a == b).count();
        self.mark = if common == chunk.len() { &self.mark[common..] } else { &[] };
        &chunk[common..]
    }
}
