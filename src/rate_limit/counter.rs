//! One client's count, under either algorithm.
//!
//! The Lua in `store/redis` does the same sums, and a test holds the two equal.

use super::Algorithm;
use super::bucket::Bucket;
use super::window::Log;
use crate::Millis;

/// The size of one client's allowance, and the price of the request at hand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub algorithm: Algorithm,
    /// Units per window.
    pub quota: u64,
    /// The most that can be spent at once: a bucket's burst, or else the quota.
    pub capacity: u64,
    pub window: Millis,
    pub cost: u64,
}

/// What a counter says about one request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitStatus {
    pub remaining: u64,
    /// Until a window next frees a unit, or a bucket is full.
    pub reset: Millis,
    /// Until the request would fit; zero if it does.
    pub wait: Millis,
    /// The store's time, by which a refund finds its charge.
    pub at: Millis,
}

impl Budget {
    /// The least time between a request that fits and the one that is `requests` behind it.
    pub fn time_to_serve(&self, requests: u64) -> Millis {
        let units = requests.saturating_mul(self.cost);
        match self.algorithm {
            Algorithm::SlidingWindow => (units / self.quota).saturating_mul(self.window),
            Algorithm::TokenBucket => units.saturating_mul(self.window) / self.quota,
        }
    }

    /// The status of a request that no amount of waiting lets through. It needs no counter.
    pub fn blocked(&self) -> Option<LimitStatus> {
        (self.cost > self.capacity).then_some(LimitStatus {
            remaining: 0,
            reset: self.window,
            wait: self.window,
            at: 0,
        })
    }
}

impl LimitStatus {
    pub fn fits(&self) -> bool {
        self.wait == 0
    }

    /// The same status, told later. A reset never reaches zero, as `remaining` has not caught up.
    pub fn after(self, elapsed: Millis) -> Self {
        let reset = if self.reset == 0 { 0 } else { self.reset.saturating_sub(elapsed).max(1) };
        Self { reset, wait: self.wait.saturating_sub(elapsed), ..self }
    }
}

/// A stored count, brought up to the present. Its budget must not be [blocked](Budget::blocked).
pub struct Counter {
    budget: Budget,
    now: Millis,
    state: State,
    /// Until the request would fit, as of before it was charged.
    wait: Millis,
    changed: bool,
}

enum State {
    Window(Log),
    Bucket(Bucket),
}

impl Counter {
    /// Reads a stored count. One that is absent or does not decode is a new one.
    pub fn open(budget: Budget, stored: Option<&[u8]>, now: Millis) -> Self {
        // After the clock steps back the state is moved with it, and must be saved even on a
        // refusal: otherwise every later request would move it again and time would stand still.
        let (state, changed, wait) = match budget.algorithm {
            Algorithm::SlidingWindow => {
                let mut log = stored.and_then(Log::decode).unwrap_or_default();
                let moved = log.advance(&budget, now);
                let wait = log.wait(&budget, now);
                (State::Window(log), moved, wait)
            }
            Algorithm::TokenBucket => {
                let mut bucket = stored.and_then(Bucket::decode).unwrap_or_default();
                let moved = bucket.advance(&budget, now);
                (State::Bucket(bucket), moved, bucket.wait(&budget))
            }
        };
        Self { budget, now, state, wait, changed }
    }

    pub fn fits(&self) -> bool {
        self.wait == 0
    }

    /// Charges the request, if it fits.
    pub fn spend(&mut self) {
        if self.fits() {
            self.changed = true;
            match &mut self.state {
                State::Window(log) => log.spend(&self.budget, self.now),
                State::Bucket(bucket) => bucket.spend(&self.budget),
            }
        }
    }

    /// Gives back what is left of a charge made at `charged`, and never more.
    pub fn refund(&mut self, charged: Millis) {
        self.changed = true;
        match &mut self.state {
            State::Window(log) => log.refund(&self.budget, charged),
            State::Bucket(bucket) => bucket.refund(&self.budget, self.now.saturating_sub(charged)),
        }
    }

    /// Keeps the stored state from growing, for a store that is full. The charge before the last
    /// then comes back late, never early.
    pub fn condense(&mut self) {
        match &mut self.state {
            State::Window(log) => log.condense(),
            // A bucket is four numbers, however often it is charged.
            State::Bucket(_) => {}
        }
    }

    pub fn reset(&mut self) {
        *self = Self { changed: true, ..Self::open(self.budget, None, self.now) };
    }

    /// The counter's status now, with the wait that the request had before any charge.
    pub fn standing(&self) -> LimitStatus {
        let (spent, reset) = match &self.state {
            State::Window(log) => (log.spent(), log.next_free(&self.budget, self.now)),
            State::Bucket(bucket) => (bucket.spent(), bucket.until_full()),
        };
        LimitStatus {
            remaining: self.budget.capacity.saturating_sub(spent),
            reset,
            wait: self.wait,
            at: self.now,
        }
    }

    /// Whether the stored state is out of date.
    pub fn is_changed(&self) -> bool {
        self.changed
    }

    /// When this counter will be as good as a new one.
    pub fn expires(&self) -> Millis {
        match &self.state {
            State::Window(log) => log.empty_at(&self.budget),
            State::Bucket(bucket) => self.now + bucket.until_full(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match &self.state {
            State::Window(log) => log.encode(),
            State::Bucket(bucket) => bucket.encode(),
        }
    }
}
