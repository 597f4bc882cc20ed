//! What a worker knows of the server's clock, from the times in its replies.

use std::cell::Cell;
use std::ops::Range;

use crate::Millis;

/// The server's time less the worker's.
#[derive(Default)]
pub(super) struct ServerClock(Cell<Option<i64>>);

impl ServerClock {
    /// The server read `time` at some moment of `during`. A slow call says little, so the estimate
    /// moves only as far as it must.
    pub(super) fn learn(&self, time: Millis, during: Range<Millis>) {
        let [least, most] = [during.end, during.start].map(|ours| time.wrapping_sub(ours) as i64);
        self.0.set(Some(self.0.get().unwrap_or(least).min(most).max(least)));
    }

    /// The server's time at one of the worker's. Zero until it is known.
    pub(super) fn at(&self, ours: Millis) -> Millis {
        self.0.get().map_or(0, |ahead| ours.saturating_add_signed(ahead))
    }
}
