//! Counting in shared data, which has no transaction across keys: check all, charge in order, undo.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::space::{Loaded, Table};
use crate::rate_limit::{Counter, LimitStatus};
use crate::store::{Action, Charge, Counted, Failure};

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
        let reads: Vec<_> = charges.iter().map(|charge| self.read(charge)).collect();
        let refuses = |charge: &Charge, fits: bool| charge.action == Action::Spend && !fits;
        let is_short = |(charge, read): (_, &Result<Read, _>)| {
            read.as_ref().is_ok_and(|it| refuses(charge, it.counter.fits()))
        };
        let mut admitted = !charges.iter().zip(&reads).any(is_short);

        let mut counted = Vec::with_capacity(charges.len());
        for (charge, read) in charges.iter().zip(reads) {
            let result = read.and_then(|read| self.carry_out(charge, read, admitted));
            if admitted && result.is_ok_and(|standing| refuses(charge, standing.fits())) {
                // Another worker took the last unit after the check.
                admitted = false;
                charges
                    .iter()
                    .zip(&mut counted)
                    .for_each(|(charge, counted)| self.undo(charge, counted));
            }
            counted.push(result);
        }
        counted
    }

    fn undo(&self, charge: &Charge, counted: &mut Counted) {
        if let (Action::Spend | Action::Shadow, Ok(spent @ LimitStatus { wait: 0, .. })) =
            (charge.action, *counted)
        {
            let refund = Charge { action: Action::Refund(spent.at), ..*charge };
            let refunded = self.read(charge).and_then(|read| self.carry_out(&refund, read, false));
            *counted = refunded.map(|standing| LimitStatus { wait: 0, ..standing });
        }
    }

    fn read(&self, charge: &Charge) -> Result<Read, Failure> {
        let pool = self.pools[charge.limit.index];
        let id = self.space.hash(
            u64::from(pool.0) << 8 | charge.budget.algorithm as u64,
            charge.identity.as_bytes(),
        );
        let loaded = self.space.bucket_of(Table::Counters, id)?;
        // Read after the bucket, so that no time in it lies ahead.
        let now = self.space.now();
        let stored = loaded.find(pool, id, now);
        Ok(Read {
            counter: Counter::open(charge.budget, stored, now),
            stored: stored.map(<[u8]>::len),
            loaded,
            pool,
            id,
        })
    }

    fn carry_out(&self, charge: &Charge, mut read: Read, admitted: bool) -> Counted {
        loop {
            let Read { loaded, pool, id, counter, stored } = &mut read;
            match charge.action {
                Action::Spend | Action::Shadow if admitted => counter.spend(),
                Action::Refund(at) if stored.is_some() => counter.refund(at),
                Action::Reset if stored.is_some() => counter.reset(),
                _ => {}
            }
            if !counter.is_changed() {
                return Ok(counter.standing());
            }
            let mut payload = counter.encode();
            let grows =
                admitted && counter.fits() && stored.is_none_or(|size| payload.len() > size);
            if grows && !self.ledger.has_room_to_count(*pool, stored.is_none()) {
                // A known client is always counted, or a flood would lift its limit.
                if stored.is_none() {
                    return Err(Failure::Full);
                }
                counter.condense();
                payload = counter.encode();
            }
            let standing = counter.standing();
            let entry =
                Entry { id: *id, expires: counter.expires(), pool: *pool, payload: &payload };
            if self.rewrite(loaded, standing.at, &|other| other.id == *id, &[entry]) {
                if grows {
                    self.shed_answers();
                }
                return Ok(standing);
            }
            read = self.read(charge)?;
        }
    }
}
