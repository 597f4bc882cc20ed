//! A placeholder for a large response that Redis holds, until its request is sure to be replayed.

use super::StoredResponse;

/// No varint is this long, so no stored response starts with it and a placeholder never opens.
const PLACEHOLDER: [u8; 16] = [0xff; 16];
/// Envoy buffers at most 32 MiB of a callout's response. The Lua in `store/redis` has the
/// same bound.
const MAX_FETCHED: usize = (32 << 20) - 4096;

impl StoredResponse {
    pub(crate) fn unfetched(size: u64) -> Self {
        Self([&PLACEHOLDER[..], &size.to_le_bytes()].concat())
    }

    /// The size of the real response, if this is a placeholder.
    pub(crate) fn unfetched_size(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.strip_prefix(&PLACEHOLDER)?.try_into().ok()?))
    }

    pub(crate) fn can_be_fetched(&self) -> bool {
        self.0.len() <= MAX_FETCHED
    }
}
