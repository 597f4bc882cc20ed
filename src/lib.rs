//! Safe retries and exact rate limits for any API behind Envoy or Istio.
//!
//! Built for `wasm32`, this crate is the proxy-wasm module. As a library it has two parts:
//!
//! - [`config`] reads and checks a configuration.
//! - [`driver`] runs one: on proxy-wasm's callbacks, or [in memory](driver::memory) with no proxy.
//!
//! `docs/contributing.md` has a map of the rest.

#![warn(missing_docs, unreachable_pub)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod config;
pub mod driver;

pub use decision::{LimitOutcome, RouteOutcome};
pub use headers::Headers;
pub use reply::{Reason, Reply};

mod buffer_budget;
#[doc(hidden)]
mod compat;
mod decision;
mod engine;
mod executor;
mod grpc;
#[cfg(target_arch = "wasm32")]
mod host;
mod slab_map;

// Public for the command, the simulator and the fuzz targets. What a release had here stays.
#[doc(hidden)]
pub mod headers;
#[doc(hidden)]
pub mod idempotency;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod operator;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod rate_limit;
#[doc(hidden)]
pub mod reply;
#[doc(hidden)]
pub mod request;
#[doc(hidden)]
pub mod store;
#[doc(hidden)]
pub mod usage;

#[doc(hidden)]
pub use compat::{exchange, platform, runtime, status};

/// A time or a span of time, in milliseconds.
pub type Millis = u64;

/// Appends a value in postcard's encoding, which cannot fail for the plain types that we store.
fn pack_onto(bytes: Vec<u8>, value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).unwrap_or_default()
}

/// Two lower-case digits for each byte.
fn hex(bytes: &[u8]) -> impl Iterator<Item = u8> {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| b"0123456789abcdef"[digit as usize])
}
