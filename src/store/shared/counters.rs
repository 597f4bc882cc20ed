//! Counters in shared data.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::keyspace::{Loaded, Table};
use crate::policy::Failure;
use crate::rate_limit::Counter;
use crate::store::all_or_none::CheckThenUndo;
use crate::store::charge::{Action, Charge, Counted};

/// A counter as read, with its bucket.
struct Read {
    loaded: Loaded,
    pool: Pool,
    id: u128,
    counter: Counter,
    /// The size of the stored state, if there was any.
    stored: Option<usize>,
}

impl Shared {
    pub fn count(&self, charges: &[Charge]) -> Vec<Counted> {
        // One compare-and-swap is all-or-none by itself.
        if let [charge] = charges {
            return vec![self.read_and_update(charge, charge.action)];
        }
        // What the check reads is kept for the spend, which reads again only if it loses a race.
        let mut reads = Vec::with_capacity(charges.len());
        let mut checked = Vec::with_capacity(charges.len());
        for charge in charges {
            let mut read = self.read(charge);
            checked.push(match &mut read {
                Ok(read) => self.update(charge, CheckThenUndo::checking(charge.action), read),
                Err(failure) => Err(*failure),
            });
            reads.push(read.ok());
        }
        let mut plan = CheckThenUndo::new(charges, checked);
        while let Some((index, action)) = plan.next_step() {
            let result = match reads[index].take() {
                Some(mut read) => self.update(&charges[index], action, &mut read),
                None => self.read_and_update(&charges[index], action),
            };
            plan.record(index, result);
        }
        plan.finish()
    }

    fn read_and_update(&self, charge: &Charge, action: Action) -> Counted {
        self.update(charge, action, &mut self.read(charge)?)
    }

    fn read(&self, charge: &Charge) -> Result<Read, Failure> {
        let pool = self.pools[charge.limit.index];
        // Part of the stored format. With the algorithm in it, an edited limit never misreads its old state.
        let domain = u64::from(pool.0) << 8 | charge.budget.algorithm as u64;
        let id = self.keyspace.hash(domain, charge.identity.as_bytes());
        let loaded = self.keyspace.bucket_of(Table::Counters, id)?;
        // Read after the bucket, so that no time in it lies ahead.
        let now = self.keyspace.now();
        let stored = loaded.find(pool, id, now);
        Ok(Read {
            counter: Counter::open(charge.budget, stored, now),
            stored: stored.map(<[u8]>::len),
            loaded,
            pool,
            id,
        })
    }

    /// Carries out `action` and writes the counter back, reading it again until the write wins.
    fn update(&self, charge: &Charge, action: Action, read: &mut Read) -> Counted {
        loop {
            let Read { loaded, pool, id, counter, stored } = read;
            match action {
                Action::Spend | Action::Shadow => counter.spend(),
                Action::Refund(at) if stored.is_some() => counter.refund(at),
                Action::Reset if stored.is_some() => counter.reset(),
                Action::Peek | Action::Refund(_) | Action::Reset => {}
            }
            if !counter.is_changed() {
                return Ok(counter.standing());
            }
            let mut payload = counter.encode();
            let has_spent = action.spends() && counter.fits();
            let grows = has_spent && stored.is_none_or(|size| payload.len() > size);
            if grows && !self.accounts.can_count(*pool, stored.is_none()) {
                // A known client is always counted, or a flood would lift its limit.
                if stored.is_none() {
                    return Err(Failure::Full);
                }
                counter.condense();
                payload = counter.encode();
            }
            let status = counter.standing();
            let entry =
                Entry { id: *id, expires: counter.expires(), pool: *pool, payload: &payload };
            if self.rewrite(loaded, status.at, &|other| other.id == *id, &[entry]) {
                if grows {
                    self.evict_responses();
                }
                return Ok(status);
            }
            *read = self.read(charge)?;
        }
    }
}
