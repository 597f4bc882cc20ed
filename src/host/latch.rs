//! The latch: a second instance of the module that pauses marked requests on their headers.
//!
//! A filter that pauses on headers gets no body, and one that continues sends the headers upstream.
//! So the filter marks the request and continues, and the latch holds it. The two talk through the
//! stream's filter state, which no client can write, and a shared queue, which works across VMs.

use std::cell::OnceCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use proxy_wasm::types::MapType::HttpRequestHeaders as REQUEST;

use super::abi;
use super::address::{self, Address};
use crate::headers::Headers;

/// Only says that the filter state is worth reading: a header is the cheaper of the two to miss.
const HEADER: &[u8] = b"x-onceward-hold";
const STATE: &str = "onceward_latch";
/// The state is this and the real method, or that and the latch's address.
const MARKED: u8 = b'?';
const HELD: u8 = b'!';

/// The filter's side. The method is changed so that a missing latch cannot run the operation.
pub(super) fn mark(method: &[u8]) {
    abi::set_property(STATE, &[&[MARKED], method].concat());
    abi::replace_header(REQUEST, HEADER, b"");
    abi::replace_header(REQUEST, b":method", b"OPTIONS");
}

/// The latch that holds the current request.
pub(super) fn holder() -> Option<Address> {
    Address::from_bytes(abi::property(STATE)?.strip_prefix(&[HELD])?)
}

/// Resuming inside a body callback would send the request without its body, hence the queue.
/// `headers` are for the latch to set, since the filter can no longer reach the request's.
pub(super) fn release(headers: &[u8]) {
    if let Some(latch) = holder() {
        latch.send(headers);
    }
}

/// The latch's side of [`release`].
pub(super) fn on_release(message: &[u8]) {
    if let Some((context, content @ [_, ..])) = address::open(message)
        && let Some(headers) = Headers::from_wire(content.to_vec())
        && abi::enter(context)
    {
        headers.iter().for_each(|(name, value)| abi::replace_header(REQUEST, name, value));
    }
    address::resume(message);
}

/// Registered on first use, so on the thread that serves the requests.
pub(super) type Queue = OnceCell<u32>;

pub(super) struct Latch {
    queue: Rc<Queue>,
    id: u32,
}

impl Latch {
    pub(super) fn new(queue: Rc<Queue>, id: u32) -> Self {
        Self { queue, id }
    }
}

impl Context for Latch {}

impl HttpContext for Latch {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let state = abi::has_header(REQUEST, HEADER).then(|| abi::property(STATE)).flatten();
        let Some([MARKED, method @ ..]) = state.as_deref() else { return Action::Continue };
        abi::replace_header(REQUEST, b":method", method);
        abi::remove_header(REQUEST, HEADER);
        let latch = Address { queue: *self.queue.get_or_init(abi::new_queue), context: self.id };
        abi::set_property(STATE, &[&[HELD][..], &latch.to_bytes()].concat());
        Action::Pause
    }
}
