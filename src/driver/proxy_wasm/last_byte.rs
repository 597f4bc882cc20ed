//! Keeps the end of a response from its client until the store has it, as far as Envoy allows.

use crate::headers::Headers;

/// Pausing a chunk buffers it, and past the buffer limit Envoy resets the stream. This much is
/// safe everywhere, and an HTTP/2 frame is no larger.
const SAFE_TO_PAUSE: usize = 16 << 10;
/// The same for a chunk that ends the stream, and so cannot be split. This is Envoy Gateway's limit,
/// the smallest in use. When a client is slow, an HTTP/2 response comes in chunks of that size.
const SAFE_TO_PAUSE_AT_END: usize = 32 << 10;

#[derive(Default)]
pub(super) struct LastByte {
    /// Taken off the last chunk, for the empty callback after it to carry.
    pub withheld: Option<u8>,
    encoding: Encoding,
    announces_trailers: bool,
}

#[derive(Default)]
enum Encoding {
    #[default]
    None,
    Gzip,
    Other,
}

/// How much of the chunk that completes a response can be held back.
pub(super) enum Holdback {
    Chunk,
    Byte,
    /// The client has its response a moment before the store.
    Nothing,
}

impl LastByte {
    pub(super) fn of(response: &Headers) -> Self {
        let encoding = match response.get("content-encoding") {
            None => Encoding::None,
            Some(b"gzip") => Encoding::Gzip,
            Some(_) => Encoding::Other,
        };
        Self { withheld: None, encoding, announces_trailers: response.has("trailer") }
    }

    pub(super) fn holdback(
        &self,
        size: usize,
        ended: bool,
        read: impl Fn() -> Vec<u8>,
        has_upstream_ended: impl Fn() -> bool,
    ) -> Holdback {
        // The next filter works on the paused bytes in place, under the same buffer limit.
        let limit = if ended { SAFE_TO_PAUSE_AT_END } else { SAFE_TO_PAUSE };
        if size <= limit && !self.may_inflate_past(limit, size, read) {
            return Holdback::Chunk;
        }
        // An HTTP/1 response ends in an empty callback, and one with trailers does not. If the
        // upstream is done and this chunk is not the end, a filter has buffered it and trailers follow.
        if ended || self.announces_trailers || has_upstream_ended() {
            Holdback::Nothing
        } else {
            Holdback::Byte
        }
    }

    /// Whether a decompressor could make more than `limit` bytes of the body's last chunk.
    fn may_inflate_past(&self, limit: usize, size: usize, read: impl Fn() -> Vec<u8>) -> bool {
        match self.encoding {
            Encoding::None => false,
            // It ends with the size of all that it holds.
            Encoding::Gzip if size >= 4 => {
                read().last_chunk().is_some_and(|end| u32::from_le_bytes(*end) as usize > limit)
            }
            Encoding::Gzip | Encoding::Other => size > 1,
        }
    }
}
