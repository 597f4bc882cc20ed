//! The bridge: a network filter in front of Envoy's redis_proxy that speaks HTTP to the filter.

use proxy_wasm::traits::{Context, StreamContext};
use proxy_wasm::types::{Action, BufferType, StreamType};

use super::abi;
use crate::store::redis::bridge::{Framing, OutOfStep};

pub(super) struct Bridge {
    /// Gone once the connection is being closed.
    framing: Option<Framing>,
}

impl Default for Bridge {
    fn default() -> Self {
        Self { framing: Some(Framing::default()) }
    }
}

impl Bridge {
    fn translate(
        &mut self,
        buffer: BufferType,
        size: usize,
        step: fn(&mut Framing, &[u8]) -> Result<Vec<u8>, OutOfStep>,
    ) -> Action {
        let translated =
            self.framing.as_mut().map(|framing| step(framing, &abi::buffer(buffer, size)));
        if translated == Some(Err(OutOfStep)) {
            self.framing = None;
            abi::close(StreamType::Downstream);
        }
        abi::set_buffer(buffer, size, &translated.and_then(Result::ok).unwrap_or_default());
        Action::Continue
    }
}

impl Context for Bridge {}

impl StreamContext for Bridge {
    fn on_downstream_data(&mut self, size: usize, _: bool) -> Action {
        self.translate(BufferType::DownstreamData, size, Framing::on_request)
    }

    fn on_upstream_data(&mut self, size: usize, _: bool) -> Action {
        self.translate(BufferType::UpstreamData, size, Framing::on_reply)
    }
}
