//! Stands in for a large answer that Redis holds, until its request is sure to be replayed.

use super::StoredResponse;

/// No varint is this long, so no stored answer starts with it and a stand-in never opens.
const STAND_IN: [u8; 16] = [0xff; 16];
/// Envoy buffers at most 32 MiB of a callout's response. `keys.lua` has the same bound.
const LARGEST: usize = (32 << 20) - 4096;

impl StoredResponse {
    pub(crate) fn unfetched(size: u64) -> Self {
        Self([&STAND_IN[..], &size.to_le_bytes()].concat())
    }

    /// The size of the answer that this stands in for, if it is a stand-in.
    pub(crate) fn unfetched_size(&self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.strip_prefix(&STAND_IN)?.try_into().ok()?))
    }

    pub(crate) fn can_be_fetched(&self) -> bool {
        self.0.len() <= LARGEST
    }
}
