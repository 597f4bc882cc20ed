//! The store's contract. Each case is written once, and runs as a test on every backend.
//!
//! `cargo test --test sim stores::` runs them all, and `cargo test --test sim ::sharded_redis` those
//! of one backend. A case that expects backends to differ says why.

/// Makes a test for each backend out of each `fn case(rig: &Rig)`. A case that is not listed is
/// dead code, which the lint refuses.
macro_rules! on_every_backend {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            use crate::stores::rig::{Backend, Rig};

            #[test]
            fn shared_data() {
                super::$case(&Rig::new(Backend::SharedData));
            }

            #[test]
            fn one_redis() {
                super::$case(&Rig::new(Backend::OneRedis));
            }

            #[test]
            fn sharded_redis() {
                super::$case(&Rig::new(Backend::ShardedRedis));
            }
        }
    )+};
}

mod all_or_none;
mod counters;
mod platform;
mod records;
mod rig;
