//! Limits: what they ask of a request, the two ways to count, and the headers that report them.

mod bucket;
mod counter;
pub mod headers;
mod limit;
mod overrides;
mod structured;
mod upstream;
mod window;

pub use counter::{Budget, Counter, LimitStatus};
pub use headers::Dialect;
pub use limit::{Algorithm, Limit, MAX_QUOTA, OnMissing, Override, Quota};
pub(crate) use overrides::OverrideIndex;

// A released name.
#[doc(hidden)]
pub use LimitStatus as Standing;
