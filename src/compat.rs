//! Released paths that have moved. Nothing in the library uses them.

pub mod status {
    pub use crate::policy::{StatusSet, is_success};
}
