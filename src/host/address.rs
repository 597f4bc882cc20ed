//! Messages between instances of the module about one request. A shared queue works across VMs.

use proxy_wasm::types::StreamType;

use super::abi;

/// One instance's context for a request, and the queue that calls back its root on this thread.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub queue: u32,
    pub context: u32,
}

impl Address {
    /// A filter and a latch of different releases read each other's, so this layout stays.
    pub(super) fn to_bytes(self) -> [u8; 8] {
        (u64::from(self.context) << 32 | u64::from(self.queue)).to_le_bytes()
    }

    /// The address at the start of `bytes`.
    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let both = u64::from_le_bytes(*bytes.first_chunk()?);
        Some(Self { queue: both as u32, context: (both >> 32) as u32 })
    }

    pub(super) fn send(self, content: &[u8]) {
        abi::enqueue(self.queue, &[&self.context.to_le_bytes(), content].concat());
    }
}

/// The context that a message is for, and its content.
pub(super) fn open(message: &[u8]) -> Option<(u32, &[u8])> {
    let (context, content) = message.split_first_chunk()?;
    Some((u32::from_le_bytes(*context), content))
}

/// Lets go the paused request that a message is for.
pub(super) fn resume(message: &[u8]) {
    if open(message).is_some_and(|(context, _)| abi::enter(context)) {
        abi::resume(StreamType::HttpRequest);
    }
}
