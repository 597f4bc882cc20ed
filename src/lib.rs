//! Safe retries and exact rate limits for any API behind Envoy or Istio.
//!
//! Imports point one way, down this list:
//!
//! - `host`: the filter, the latch and the bridge. The only code that knows proxy-wasm.
//! - [`exchange`]: one request's life.
//! - [`store`]: shared data and Redis, behind one contract.
//! - [`runtime`], [`metrics`], `room`: one worker's tasks, counters and memory, on a [`platform`].
//! - [`config`]: JSON in, checked policy out.
//! - [`rate_limit`], [`idempotency`], [`request`], [`reply`]: the rules, with no I/O and no clock.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod buffer_budget;
mod compat;
pub mod config;
pub mod exchange;
mod grpc;
pub mod headers;
#[cfg(target_arch = "wasm32")]
mod host;
pub mod idempotency;
pub mod metrics;
pub mod platform;
pub mod policy;
pub mod rate_limit;
pub mod reply;
pub mod request;
pub mod runtime;
pub mod store;

#[doc(hidden)]
pub use compat::status;

/// A time or a span of time, in milliseconds.
pub type Millis = u64;

/// Appends a value in postcard's encoding, which cannot fail for the plain types that we store.
fn pack_onto(bytes: Vec<u8>, value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).unwrap_or_default()
}
