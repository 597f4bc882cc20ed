//! The relay: an instance of the module behind the router, which holds marked requests.
//!
//! It sees a request as the route has left it, and reports that to the filter, whose call then stands
//! in for it. Like the latch, it shares only filter state and shared queues with the filter. So no
//! client can mark a request, and the two may be in different VMs.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use super::abi;
use super::address::{self, Address};
use crate::driver::proxy_wasm::{Routed, StreamId, awaits_connection};
use crate::headers::Headers;
use crate::request::Properties;

/// The state is the filter's address, and once the request is held, the relay's after it.
const STATE: &str = "onceward_relay";
/// No callback tells of a connection, so the relay looks for one every millisecond. After this many
/// looks the request is in a queue, and gets one look in this many.
const EAGER_LOOKS: u32 = 16;

/// The filter's side.
pub(super) fn mark(filter: Address) {
    abi::set_property(STATE, &filter.to_bytes());
}

/// The relay that holds the current request for `filter`, and not for another config's.
pub(super) fn holder(filter: Address) -> Option<Address> {
    Address::from_bytes(abi::property(STATE)?.strip_prefix(&filter.to_bytes())?)
}

pub(super) fn release(filter: Address) {
    if let Some(relay) = holder(filter) {
        abi::set_property(STATE, b"-");
        relay.send(&[]);
    }
}

/// Reads what [`report`] has sent.
pub(super) fn read_report(message: &[u8]) -> Option<(StreamId, Routed)> {
    let (stream, rest) = address::open(message)?;
    let (cluster, address, headers): (&[u8], &[u8], &[u8]) = postcard::from_bytes(rest).ok()?;
    let headers = Headers::from_wire(headers.to_vec())?;
    Some((stream, Routed { cluster: cluster.to_vec(), address: address.to_vec(), headers }))
}

fn report(filter: Address) {
    let property = |path| abi::property(path).unwrap_or_default();
    let headers = abi::header_pairs(MapType::HttpRequestHeaders).unwrap_or_default();
    let routed = (property("xds\0cluster_name"), property("upstream\0address"), headers);
    filter.send(&crate::pack_onto(Vec::new(), &routed));
}

/// The requests that one worker's relay holds, by their contexts.
#[derive(Default)]
pub(super) struct Holder {
    queue: OnceCell<u32>,
    held: RefCell<HashSet<u32>>,
    /// Those that are not yet reported, each with its filter and the ticks that it has waited.
    connecting: RefCell<HashMap<u32, (Address, u32)>>,
}

impl Holder {
    /// The report waits for the connection. Only then does `auto_host_rewrite` act.
    fn hold(&self, context: u32, filter: Address) {
        let relay = Address { queue: *self.queue.get_or_init(abi::new_queue), context };
        abi::set_property(STATE, &[filter.to_bytes(), relay.to_bytes()].concat());
        self.held.borrow_mut().insert(context);
        if !awaits_connection(&Current, false) {
            return report(filter);
        }
        let mut connecting = self.connecting.borrow_mut();
        if connecting.is_empty() {
            abi::set_tick(1);
        }
        connecting.insert(context, (filter, 0));
    }

    pub(super) fn on_tick(&self) {
        let mut connecting = self.connecting.borrow_mut();
        connecting.retain(|context, (filter, ticks)| {
            *ticks = ticks.wrapping_add(1);
            let is_due = *ticks < EAGER_LOOKS || ticks.is_multiple_of(EAGER_LOOKS);
            let is_connected =
                is_due && abi::enter(*context) && !awaits_connection(&Current, false);
            if is_connected {
                report(*filter);
            }
            !is_connected
        });
        if connecting.is_empty() {
            abi::set_tick(0);
        }
    }

    /// The relay's side of [`release`].
    pub(super) fn on_message(&self, message: &[u8]) {
        if address::open(message)
            .is_some_and(|(context, _)| self.held.borrow_mut().remove(&context))
        {
            address::resume(message);
        }
    }
}

/// The stream that hostcalls are aimed at.
struct Current;

impl Properties for Current {
    fn property(&self, path: &str) -> Option<Vec<u8>> {
        abi::property(path)
    }
}

pub(super) struct Relay {
    holder: Rc<Holder>,
    id: u32,
}

impl Relay {
    pub(super) fn new(holder: Rc<Holder>, id: u32) -> Self {
        Self { holder, id }
    }

    /// With `allow_on_headers_stop_iteration`, a paused request's body still comes, and letting
    /// that go on would send the request.
    fn pause_if_held(&self) -> Action {
        if self.holder.held.borrow().contains(&self.id) { Action::Pause } else { Action::Continue }
    }
}

impl Context for Relay {
    fn on_done(&mut self) -> bool {
        if self.holder.held.borrow_mut().remove(&self.id) {
            self.holder.connecting.borrow_mut().remove(&self.id);
        }
        true
    }
}

impl HttpContext for Relay {
    /// If the router tries a held request again, that try is held too.
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Some(filter) = abi::property(STATE).and_then(|state| Address::from_bytes(&state))
        else {
            return Action::Continue;
        };
        self.holder.hold(self.id, filter);
        Action::Pause
    }

    fn on_http_request_body(&mut self, _: usize, _: bool) -> Action {
        self.pause_if_held()
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.pause_if_held()
    }
}
