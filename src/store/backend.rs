//! The contract that every backend keeps. `tests/sim/stores` holds each to it.

use super::counter_command::{Counted, CounterCommand};
use crate::executor::Eventually;
use crate::idempotency::{Command, Found, Inspection, Operation, StoredResponse};
use crate::policy::Failure;

/// A place for counters and records. It reports a failure, and leaves the policy to its caller.
pub(super) trait Backend {
    /// Carries out a request's commands on counters, and returns one result for each. If a `Spend` does not
    /// fit, nothing stays spent. A counter that fails does not stop the others.
    fn carry_out<'a>(&'a self, commands: &'a [CounterCommand<'a>]) -> Eventually<'a, Vec<Counted>>;

    /// Carries out one command on one record, atomically.
    fn apply<'a>(
        &'a self,
        operation: &'a Operation,
        command: &'a Command,
        urgency: Urgency,
    ) -> Eventually<'a, Result<Found, Failure>>;

    /// Looks at a record for an operator, without moving its response. `None` if it is free.
    fn inspect<'a>(
        &'a self,
        operation: &'a Operation,
    ) -> Eventually<'a, Result<Option<Inspection>, Failure>>;

    /// Housekeeping, a few times a second.
    fn maintain(&self);

    /// Whether one key's server can fail while another's works.
    fn is_sharded(&self) -> bool {
        false
    }

    /// Whether an awaited command would fail without being sent, because of earlier failures.
    fn is_short_circuited(&self) -> bool {
        false
    }

    /// Whether it could give this response back, once stored.
    fn can_return(&self, _response: &StoredResponse) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// A request is waiting for the result.
    Awaited,
    /// None is: a lease renewal or a late write.
    Background,
}
