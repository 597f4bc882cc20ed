//! Limits: what they ask of a request, the ways to count, and the headers that report them.

mod block;
mod bucket;
pub mod calendar;
mod counter;
pub mod headers;
mod limit;
mod metering;
mod overrides;
mod period;
mod slots;
mod structured;
mod upstream;
mod window;

pub use block::Ban;
pub use counter::{Budget, Counter, LimitStatus, Terms};
pub use headers::{Dialect, Shown};
pub(crate) use limit::Applied;
pub use limit::{Algorithm, Limit, MAX_PERIOD_QUOTA, MAX_QUOTA, OnMissing, Override, Quota};
pub use metering::{CostOverride, Metering, Usage};
pub(crate) use overrides::OverrideIndex;

// A released name.
#[doc(hidden)]
pub use LimitStatus as Standing;
