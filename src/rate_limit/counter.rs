//! One client's count, under any algorithm.
//!
//! The Lua in `store/redis` does the same sums, and a test holds the two equal.

use super::Algorithm;
use super::block::Block;
use super::bucket::Bucket;
use super::period::Period;
use super::slots::Slots;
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

/// What a counter needs to know besides its [`Budget`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Terms {
    #[default]
    None,
    /// For a fixed window: a Unix time at which a period begins.
    Anchor(Millis),
    /// For `concurrency`: a token that no other request has, below 2^53.
    Holder(u64),
    /// The counter is not the limit's count but its ban, of this length.
    Ban(Millis),
    /// The counter is not the limit's count but its pause.
    Pause,
}

impl Terms {
    /// Whether the counter only bars the way, and has no units to take.
    pub(crate) fn is_block(self) -> bool {
        matches!(self, Self::Ban(_) | Self::Pause)
    }

    pub(crate) fn number(self) -> u64 {
        match self {
            Self::Anchor(number) | Self::Holder(number) | Self::Ban(number) => number,
            Self::None | Self::Pause => 0,
        }
    }
}

/// What a counter says about one request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitStatus {
    pub remaining: u64,
    /// Until a sliding window next frees a unit, a bucket is full, or a period or a block ends.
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
            // The request may fit at the very end of a period.
            Algorithm::FixedWindow => {
                (units / self.quota).saturating_sub(1).saturating_mul(self.window)
            }
            Algorithm::Concurrency => 0,
            Algorithm::TokenBucket => units.saturating_mul(self.window) / self.quota,
        }
    }

    /// The status of a request that no amount of waiting lets through. It needs no counter.
    pub fn blocked(&self) -> Option<LimitStatus> {
        (self.cost.max(1) > self.capacity).then_some(LimitStatus {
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
        Self { reset, wait: self.wait.saturating_sub(elapsed), at: self.at + elapsed, ..self }
    }

    /// What the counter will say once `units` have gone back.
    pub(crate) fn after_returning(mut self, units: u64, budget: &Budget) -> Self {
        self.remaining = budget.capacity.min(self.remaining + units);
        if self.remaining == budget.capacity && budget.algorithm != Algorithm::FixedWindow {
            self.reset = 0;
        }
        self
    }

    /// What it will say once the reservation has become a charge of `used`.
    pub(crate) fn after_settling(mut self, used: u64, budget: &Budget) -> Self {
        if budget.algorithm == Algorithm::TokenBucket {
            let refill = |units: u64| units.saturating_mul(budget.window);
            let missing = self.reset.saturating_mul(budget.quota).saturating_add(refill(used));
            self.reset = missing.saturating_sub(refill(budget.cost)).div_ceil(budget.quota);
        }
        self.remaining = self.remaining.saturating_sub(used.saturating_sub(budget.cost));
        self.after_returning(budget.cost.saturating_sub(used), budget)
    }
}

/// A stored count, brought up to the present. Its budget must not be [blocked](Budget::blocked).
pub struct Counter {
    budget: Budget,
    terms: Terms,
    now: Millis,
    state: State,
    /// Until the request would fit, as of before it was charged.
    wait: Millis,
    changed: bool,
}

enum State {
    Window(Log),
    Bucket(Bucket),
    Period(Period),
    Slots(Slots),
    Block(Block),
}

impl Counter {
    /// [`Counter::open_with`] no terms.
    pub fn open(budget: Budget, stored: Option<&[u8]>, now: Millis) -> Self {
        Self::open_with(budget, Terms::None, stored, now)
    }

    /// Reads a stored count. One that is absent or does not decode is a new one.
    pub fn open_with(budget: Budget, terms: Terms, stored: Option<&[u8]>, now: Millis) -> Self {
        // After the clock steps back the state is moved with it, and must be saved even on a
        // refusal: otherwise every later request would move it again and time would stand still.
        let (changed, wait, state) = match budget.algorithm {
            _ if terms.is_block() => {
                let mut block = stored.and_then(Block::decode).unwrap_or_default();
                (block.advance(&budget, now), block.left, State::Block(block))
            }
            Algorithm::SlidingWindow => {
                let mut log = stored.and_then(Log::decode).unwrap_or_default();
                (log.advance(&budget, now), log.wait(&budget, now), State::Window(log))
            }
            Algorithm::TokenBucket => {
                let mut bucket = stored.and_then(Bucket::decode).unwrap_or_default();
                (bucket.advance(&budget, now), bucket.wait(&budget), State::Bucket(bucket))
            }
            Algorithm::FixedWindow => {
                let mut period = stored.and_then(Period::decode).unwrap_or_default();
                let changed = period.advance(&budget, terms.number(), now);
                (changed, period.wait(&budget, now), State::Period(period))
            }
            Algorithm::Concurrency => {
                let mut slots = stored.and_then(Slots::decode).unwrap_or_default();
                (slots.advance(now), slots.wait(&budget, terms.number()), State::Slots(slots))
            }
        };
        Self { budget, terms, now, state, wait, changed }
    }

    pub fn fits(&self) -> bool {
        self.wait == 0
    }

    /// Charges the request, if it fits.
    pub fn spend(&mut self) {
        if self.fits() {
            self.take(self.budget.cost);
        }
    }

    /// Gives back what is left of a charge made at `charged`, and never more.
    pub fn refund(&mut self, charged: Millis) {
        if let State::Bucket(bucket) = &mut self.state {
            self.changed = true;
            bucket.refund(&self.budget, self.now.saturating_sub(charged));
        } else {
            self.give_back(self.budget.cost, charged);
        }
    }

    /// Turns the reservation made at `charged` into a charge of `used`, whether or not that fits.
    pub fn settle(&mut self, charged: Millis, used: u64) {
        if used > self.budget.cost {
            self.take(used - self.budget.cost);
        } else {
            self.give_back(self.budget.cost - used, charged);
        }
    }

    /// Gives the slots of these holders, in ascending order, a new lease.
    pub fn renew(&mut self, holders: &[u64]) {
        if let State::Slots(slots) = &mut self.state {
            self.changed = true;
            slots.hold(&self.budget, holders);
        }
    }

    /// Counts a refusal towards a ban, unless the ban has begun.
    pub fn strike(&mut self) {
        if let (State::Block(block), 0) = (&mut self.state, self.wait) {
            self.changed = true;
            block.strike(&self.budget, self.terms.number());
        }
    }

    /// Blocks for `span`, or for as long as it already did.
    pub fn pause(&mut self, span: Millis) {
        if let State::Block(block) = &mut self.state {
            self.changed = true;
            block.left = block.left.max(span);
        }
    }

    /// Keeps the stored state from growing, for a store that is full. The charge before the last
    /// then comes back late, never early.
    pub fn condense(&mut self) {
        match &mut self.state {
            State::Window(log) | State::Block(Block { strikes: log, .. }) => log.condense(),
            // These are four numbers, however often they are charged.
            State::Bucket(_) | State::Period(_) => {}
            // The quota bounds them, and so do the proxy's connections.
            State::Slots(_) => {}
        }
    }

    pub fn reset(&mut self) {
        *self = Self { changed: true, ..Self::open_with(self.budget, self.terms, None, self.now) };
    }

    /// The counter's status now, with the wait that the request had before any charge.
    pub fn standing(&self) -> LimitStatus {
        let (spent, reset) = match &self.state {
            State::Window(log) => (log.spent(), log.next_free(&self.budget, self.now)),
            State::Bucket(bucket) => (bucket.spent(), bucket.until_full()),
            State::Period(period) => (period.spent, period.end - self.now),
            State::Slots(slots) => (slots.spent(), slots.next_free()),
            State::Block(block) => (block.strikes.spent(), block.left),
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
            State::Period(period) => period.expires(),
            State::Slots(slots) => slots.empty_at(),
            State::Block(block) => block.empty_at(&self.budget),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match &self.state {
            State::Window(log) => log.encode(),
            State::Bucket(bucket) => bucket.encode(),
            State::Period(period) => period.encode(),
            State::Slots(slots) => slots.encode(),
            State::Block(block) => block.encode(),
        }
    }

    fn take(&mut self, units: u64) {
        match &mut self.state {
            _ if units == 0 => return,
            State::Block(_) => return,
            State::Window(log) => log.spend(&self.budget, units, self.now),
            State::Bucket(bucket) => bucket.spend(&self.budget, units),
            State::Period(period) => period.spend(units),
            State::Slots(slots) => slots.hold(&self.budget, &[self.terms.number()]),
        }
        self.changed = true;
    }

    fn give_back(&mut self, units: u64, charged: Millis) {
        match &mut self.state {
            _ if units == 0 => return,
            State::Block(_) => return,
            State::Window(log) => log.refund(&self.budget, units, charged),
            State::Bucket(bucket) => bucket.give_back(&self.budget, units),
            State::Period(period) => period.refund(units, charged),
            State::Slots(slots) => slots.release(self.terms.number()),
        }
        self.changed = true;
    }
}
