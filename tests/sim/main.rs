//! The filter in a simulated proxy: many workers, virtual time and seeded faults.
//!
//! - [`proxy`]: Envoy, its clients and its upstream. It fails a test that breaks a rule of the host.
//! - [`calendar`]: dates, worked out with none of the filter's code.
//! - [`seeded`]: random histories, checked against the promises.
//! - [`scenarios`]: named cases that need time or races.
//! - [`stores`]: the contract that every store backend keeps.
//!
//! A failing history prints its seed. `SEEDS=17 cargo test --test sim` replays one, and
//! `SEEDS=0..10000` tries more.

mod calendar;
mod proxy;
mod scenarios;
mod seeded;
mod stores;
