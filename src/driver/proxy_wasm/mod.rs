//! Runs the engine on proxy-wasm's callbacks. All that is particular to Envoy is here.
//!
//! An embedder implements [`Platform`] and makes one [`Worker`] for each config on each thread. It
//! starts an [`Exchange`] for each request, and hands the callbacks to the two.

mod callbacks;
mod calls;
mod detach;
mod evidence;
mod exchange;
mod exit;
mod last_byte;
mod platform;
mod redirects;
mod relayed;
mod services;
mod stream;
mod worker;

pub use callbacks::Next;
pub(crate) use calls::Calls;
#[cfg(target_arch = "wasm32")]
pub(crate) use evidence::awaits_connection;
pub use exchange::Exchange;
pub use platform::{Message, MetricKind, Platform, Routed, SharedData, Side, StreamId, Streams};
pub(crate) use services::{Hostcalls, executor, services};
pub use worker::Worker;
