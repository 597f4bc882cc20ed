//! Stops calling a store that does not answer, so that an outage does not cost every request the timeout.

use std::cell::Cell;

use crate::Millis;
use crate::policy::Failure;

const FAILURES_TO_OPEN: u32 = 3;
/// One call goes through this often, to find out whether the store is back.
const PROBE_EVERY: Millis = 1000;
const LOG_EVERY: Millis = 10_000;

#[derive(Default)]
pub(super) struct Breaker {
    failures_in_a_row: Cell<u32>,
    next_probe: Cell<Millis>,
    next_log: Cell<Millis>,
}

impl Breaker {
    pub(super) fn is_open(&self, now: impl Fn() -> Millis) -> bool {
        self.is_tripped() && now() < self.next_probe.get()
    }

    pub(super) fn admits(&self, now: impl Fn() -> Millis) -> bool {
        let admits = !self.is_open(&now);
        if admits && self.is_tripped() {
            self.next_probe.set(now() + PROBE_EVERY);
        }
        admits
    }

    pub(super) fn record(&self, answered: bool, cluster: &str, now: Millis) {
        let was_tripped = self.is_tripped();
        self.failures_in_a_row.set(if answered {
            0
        } else {
            self.failures_in_a_row.get().saturating_add(1)
        });
        if self.is_tripped() && !was_tripped {
            self.next_probe.set(now + PROBE_EVERY);
            log::warn!(
                "Redis does not answer through the cluster \"{cluster}\"; on_store_failure applies until it does"
            );
        } else if was_tripped && answered {
            log::warn!("Redis answers again");
        }
    }

    /// Logs an error, now and then.
    pub(super) fn report(&self, error: &str, now: Millis) {
        if now >= self.next_log.get() {
            self.next_log.set(now + LOG_EVERY);
            log::warn!("Redis failed: {error}");
        }
    }

    fn is_tripped(&self) -> bool {
        self.failures_in_a_row.get() >= FAILURES_TO_OPEN
    }
}

/// What kind of failure an error reply is.
pub(super) fn failure_of(error: &str) -> Failure {
    // The last two are the words of Envoy's redis_proxy.
    match error {
        _ if error.contains("OOM") => Failure::Full,
        "upstream failure" | "no upstream host" => Failure::Unreachable,
        _ => Failure::Error,
    }
}
