//! One client's count under each algorithm, as docs/limits.md words it.

use onceward::Millis;

use crate::calendar::{Length, Periods};
use crate::proxy::SECOND;

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    /// With a quota up to 100, so that nothing is rounded.
    Sliding {
        window: Millis,
    },
    Bucket {
        window: Millis,
        burst: u64,
    },
    Fixed(Length),
    Slots,
}

/// One moment, as one request sees it.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub elapsed: Millis,
    pub wall: Millis,
    /// The request's own anchor.
    pub anchor: Millis,
}

#[derive(Clone, Debug)]
struct Charge {
    request: u32,
    units: u64,
    made: Now,
}

#[derive(Clone, Debug)]
pub struct Count {
    algorithm: Algorithm,
    quota: u64,
    /// Those that still count, oldest first.
    charges: Vec<Charge>,
    /// When a fixed window's charges end, on the wall clock.
    period_end: Millis,
    /// What a bucket lacks, in tokens times the window so that nothing is rounded.
    lack: u64,
    refilled: Millis,
}

impl Count {
    pub fn new(algorithm: Algorithm, quota: u64) -> Self {
        Self { algorithm, quota, charges: Vec::new(), period_end: 0, lack: 0, refilled: 0 }
    }

    /// What time has made of it.
    pub fn at(&self, now: Now) -> Self {
        let mut count = self.clone();
        match self.algorithm {
            Algorithm::Sliding { window } => {
                count.charges.retain(|it| now.elapsed - it.made.elapsed < window);
            }
            Algorithm::Bucket { .. } => {
                count.lack = self.lack.saturating_sub((now.elapsed - self.refilled) * self.quota);
                count.refilled = now.elapsed;
            }
            // With nothing spent there is no period to keep to.
            Algorithm::Fixed(length) if now.wall >= self.period_end || self.spent() == 0 => {
                count.charges.clear();
                count.period_end = Periods { length, anchor: now.anchor }.end_after(now.wall);
            }
            Algorithm::Fixed(_) | Algorithm::Slots => {}
        }
        count
    }

    pub fn capacity(&self) -> u64 {
        if let Algorithm::Bucket { burst, .. } = self.algorithm { burst } else { self.quota }
    }

    pub fn spent(&self) -> u64 {
        match self.algorithm {
            Algorithm::Bucket { window, .. } => self.lack.div_ceil(window),
            _ => self.charges.iter().map(|charge| charge.units).sum(),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.capacity().saturating_sub(self.spent())
    }

    /// The whole seconds until `units` fit. They must be within the capacity.
    pub fn wait(&self, units: u64, now: Now) -> u64 {
        let fits_after = |seconds: &u64| {
            self.at(Now { elapsed: now.elapsed + seconds * SECOND, ..now }).remaining() >= units
        };
        match self.algorithm {
            _ if self.remaining() >= units => 0,
            Algorithm::Slots => 1,
            Algorithm::Fixed(_) => (self.period_end - now.wall).div_ceil(SECOND),
            Algorithm::Sliding { .. } | Algorithm::Bucket { .. } => (1..).find(fits_after).unwrap(),
        }
    }

    pub fn take(&mut self, request: u32, units: u64, now: Now) {
        *self = self.at(now);
        match self.algorithm {
            Algorithm::Bucket { window, .. } => self.lack += units * window,
            _ => self.charges.push(Charge { request, units, made: now }),
        }
    }

    /// Returns whether the charge was still there to give them back.
    pub fn give_back(&mut self, request: u32, units: u64, now: Now) -> bool {
        *self = self.at(now);
        if let Algorithm::Bucket { window, .. } = self.algorithm {
            self.lack = self.lack.saturating_sub(units * window);
            return true;
        }
        // After a step back, a charge that is dated before the period's first could be another
        // period's. It stands.
        let earliest = match (self.algorithm, self.charges.first()) {
            (Algorithm::Fixed(_), Some(first)) => first.made.wall,
            _ => 0,
        };
        let is_it = |it: &&mut Charge| it.request == request && it.made.wall >= earliest;
        self.charges.iter_mut().find(is_it).map(|charge| charge.units -= units).is_some()
    }
}
