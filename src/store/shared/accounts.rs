//! How many bytes each pool holds, and who may have more.
//!
//! Counters get a third of the memory, or all of it in a config with no keys. Half of their part
//! is split evenly among the limits and half is first come, first served, so that a flood on one
//! limit leaves the others their memory. Records get the rest. Responses take whatever is not in use,
//! and are evicted when a record or a counter needs it.

use std::cell::{Cell, RefCell};

use super::bucket::Pool;
use super::demand::Demand;
use super::keyspace::{Keyspace, Note};
use crate::metrics::Fullness;

pub(super) struct MemoryAccounts {
    own: Demand,
    /// Of all the configs that run on the namespace, as last read.
    combined: Cell<Demand>,
    /// The shared totals as last read, plus this worker's changes since.
    pools: RefCell<Vec<Account>>,
    /// The sum of those changes. One shared value for all writes would be a hot spot.
    unsynced: Cell<i64>,
}

struct Account {
    pool: Pool,
    synced: i64,
    change: i64,
}

impl Account {
    fn bytes(&self) -> u64 {
        (self.synced + self.change).max(0) as u64
    }
}

impl MemoryAccounts {
    pub(super) fn new(own: Demand) -> Self {
        Self { own, combined: Cell::new(own), pools: RefCell::default(), unsynced: Cell::new(0) }
    }

    /// Publishes this config's demand and reads everyone else's.
    pub(super) fn sync_demands(&self, keyspace: &Keyspace) {
        self.combined.set(self.own.announce(keyspace));
    }

    pub(super) fn add(&self, pool: Pool, bytes: i64) {
        let mut accounts = self.pools.borrow_mut();
        match accounts.iter_mut().find(|account| account.pool == pool) {
            Some(account) => account.change += bytes,
            None => accounts.push(Account { pool, synced: 0, change: bytes }),
        }
        self.unsynced.set(self.unsynced.get() + bytes);
    }

    pub(super) fn is_behind(&self) -> bool {
        self.unsynced.get().unsigned_abs() > (self.own.usable / 256).min(16 << 10)
    }

    /// Publishes this worker's changes and reads everyone else's.
    pub(super) fn sync(&self, keyspace: &Keyspace) {
        let mut accounts = self.pools.borrow_mut();
        // Part of the stored format: a list of each pool's number with its bytes.
        let totals = keyspace.update(Note::Ledger, |totals: &Vec<(u32, i64)>| {
            let mut changed = accounts.iter().filter(|account| account.change != 0).peekable();
            changed.peek()?;
            let mut totals = totals.clone();
            for account in changed {
                match totals.iter_mut().find(|(pool, _)| *pool == account.pool.0) {
                    Some((_, bytes)) => *bytes += account.change,
                    None => totals.push((account.pool.0, account.change)),
                }
            }
            totals.retain(|(_, bytes)| *bytes != 0);
            Some(totals)
        });
        let Ok(totals) = totals else { return };
        *accounts = totals
            .into_iter()
            .map(|(pool, synced)| Account { pool: Pool(pool), synced, change: 0 })
            .collect();
        self.unsynced.set(0);
    }

    pub(super) fn total(&self) -> u64 {
        self.held(|_| true)
    }

    pub(super) fn held(&self, by: impl Fn(Pool) -> bool) -> u64 {
        self.pools.borrow().iter().filter(|account| by(account.pool)).map(Account::bytes).sum()
    }

    pub(super) fn can_count(&self, pool: Pool, is_new: bool) -> bool {
        let (own, common) = self.for_limits();
        let within = |bytes: u64, max_bytes: u64| {
            bytes < if is_new { for_new(max_bytes) } else { max_bytes }
        };
        within(self.held(|it| it == pool), own) || within(self.held_beyond(own), common)
    }

    pub(super) fn can_claim(&self) -> bool {
        self.records() < self.for_claims()
    }

    /// A margin stays free for counters, which grow before any response makes way for them.
    pub(super) fn bytes_for_responses(&self) -> u64 {
        let counters = self.held(Pool::is_limit);
        let margin = self.for_counters().saturating_sub(counters).min(self.usable() / 16);
        self.usable().saturating_sub(self.records() + counters + margin)
    }

    /// `pools` are those of the config's own limits.
    pub(super) fn fullness(&self, pools: &[Pool]) -> Fullness {
        let percent = |bytes: u64, max_bytes: u64| (100 * bytes / max_bytes.max(1)).min(100);
        let (own, common) = self.for_limits();
        let beyond = self.held_beyond(own);
        let of_limit = |bytes: u64| percent(bytes.min(own) + beyond, own + for_new(common));
        let accounts = self.pools.borrow();
        let largest = accounts.iter().filter(|it| it.pool.is_limit()).map(Account::bytes).max();
        let (records, answers) = (self.records(), self.held(Pool::is_answers));
        // What an earlier config left is in nobody's way unless a running one wants more of it.
        let Demand { limits, has_keys, .. } = self.combined.get();
        let counters = if limits > 0 { of_limit(largest.unwrap_or(0)) } else { 0 };
        let keys = if has_keys { percent(records, self.for_claims()) } else { 0 };
        let responses = percent(records + answers, records + self.bytes_for_responses());
        let limits = pools.iter().map(|pool| of_limit(self.held(|it| it == *pool))).collect();
        Fullness { fullest: counters.max(keys).max(responses), keys, responses, limits }
    }

    fn usable(&self) -> u64 {
        self.combined.get().usable
    }

    fn records(&self) -> u64 {
        self.held(|pool| pool == Pool::RECORDS)
    }

    /// What the limits hold beyond their `own` shares.
    fn held_beyond(&self, own: u64) -> u64 {
        let accounts = self.pools.borrow();
        accounts
            .iter()
            .filter(|it| it.pool.is_limit())
            .map(|it| it.bytes().saturating_sub(own))
            .sum()
    }

    fn for_counters(&self) -> u64 {
        match self.combined.get() {
            Demand { limits: 0, .. } => 0,
            Demand { usable, has_keys: true, .. } => usable / 3,
            // The records of an earlier config stay until they expire.
            Demand { usable, .. } => usable.saturating_sub(self.records()).max(usable / 3),
        }
    }

    /// Each limit's own share, and the part that they have in common.
    fn for_limits(&self) -> (u64, u64) {
        let half = self.for_counters() / 2;
        (half / self.combined.get().limits.max(1), half)
    }

    /// The last eighth is for the receipts of operations already claimed, and for recent responses.
    fn for_claims(&self) -> u64 {
        self.usable().saturating_sub(self.for_counters().max(self.held(Pool::is_limit))) / 8 * 7
    }
}

/// New clients are turned away before the memory is gone, so that the logs of known ones can grow.
fn for_new(max_bytes: u64) -> u64 {
    max_bytes / 5 * 4
}
