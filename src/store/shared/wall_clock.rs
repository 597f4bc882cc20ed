//! The wall clock of fixed windows, told from the monotonic one to save a call of the host.

use std::cell::Cell;
use std::rc::Rc;

use super::KeyValue;
use crate::Millis;

/// A step of the wall clock is noticed within this time.
const CHECK_EVERY: Millis = 100;
/// Both clocks are cut to milliseconds, so their difference wavers by this much without a step.
const JITTER: u64 = 1;

pub(super) struct WallClock {
    host: Rc<dyn KeyValue>,
    /// The wall clock less the monotonic one, and when that was last checked.
    known: Cell<Option<(i64, Millis)>>,
}

impl WallClock {
    pub(super) fn new(host: Rc<dyn KeyValue>) -> Self {
        Self { host, known: Cell::new(None) }
    }

    /// The Unix time, given the monotonic time that has just been read.
    pub(super) fn at(&self, now: Millis) -> Millis {
        let ahead = match self.known.get() {
            Some((ahead, checked)) if now.abs_diff(checked) < CHECK_EVERY => ahead,
            known => {
                let read = self.host.unix_time().unwrap_or(now).wrapping_sub(now) as i64;
                let ahead = match known {
                    Some((ahead, _)) if ahead.abs_diff(read) <= JITTER => ahead,
                    _ => read,
                };
                self.known.set(Some((ahead, now)));
                ahead
            }
        };
        now.saturating_add_signed(ahead)
    }
}
