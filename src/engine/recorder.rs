//! Copies a response for the store as it passes, so that the host never has to buffer it.

use super::response_body::ResponseObserver;
use crate::buffer_budget::{BufferBudget, Priority, Reservation};
use crate::headers::Headers;
use crate::idempotency::StoredResponse;

pub(super) struct ResponseRecorder {
    /// Dropped once the body is too large, or memory runs out.
    copy: Option<(StoredResponse, Reservation)>,
    size: u64,
    max_bytes: u64,
}

impl ResponseRecorder {
    /// `None` if a body of `declared` bytes is known not to fit.
    pub(super) fn new(
        response: &Headers,
        cookies: &[String],
        declared: u64,
        max_bytes: u64,
        buffers: &BufferBudget,
    ) -> Option<Self> {
        if declared > max_bytes {
            return None;
        }
        let memory = buffers.reserve(Priority::Response, declared)?;
        let copy =
            Some((StoredResponse::with_cookies(response, declared as usize, cookies), memory));
        Some(Self { copy, size: 0, max_bytes })
    }

    /// The copy and the size of its body.
    pub(super) fn finish(self) -> Option<(StoredResponse, u64)> {
        self.copy.map(|(response, _)| (response, self.size))
    }
}

impl ResponseObserver for ResponseRecorder {
    fn wants(&mut self, size: usize) -> bool {
        self.size += size as u64;
        self.copy.take_if(|(_, memory)| self.size > self.max_bytes || !memory.grow_to(self.size));
        self.copy.is_some()
    }

    fn on_chunk(&mut self, chunk: &[u8]) {
        if let Some((response, _)) = &mut self.copy {
            response.append(chunk);
        }
    }

    fn is_waiting(&self) -> bool {
        self.copy.is_some()
    }
}
