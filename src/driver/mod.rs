//! The hosts that the engine runs on.
//!
//! A driver turns a host's events into a request's stream, and gives the engine a clock, shared
//! data and somewhere to count.

pub mod memory;
pub mod proxy_wasm;
