//! The backend in a proxy's shared data.
//!
//! Shared data has no delete, so its keys are a fixed set: two tables of buckets, one for counters
//! and one for records, and a few values of bookkeeping. Every write is a compare-and-swap, tried
//! until it wins. A lost one means that another worker's won, so the proxy as a whole never stalls.

mod accounts;
pub mod bucket;
mod counters;
mod demand;
mod keyspace;
mod records;
mod sweep;
mod wall_clock;

use std::rc::Rc;

use super::backend::{Backend, Urgency};
use super::counter_command::{Counted, CounterCommand};
use crate::Millis;
use crate::config::Config;
use crate::executor::Eventually;
use crate::idempotency::{Command, Found, Inspection, Operation};
use crate::metrics::Metrics;
use crate::policy::Failure;
use accounts::MemoryAccounts;
use bucket::{Entry, Pool};
use demand::Demand;
use keyspace::{Keyspace, Loaded};
use wall_clock::WallClock;

/// The key-value space that all workers of one proxy share. It has no delete.
pub(crate) trait KeyValue {
    /// The clock of the entries' expiries, which all workers share too.
    fn now(&self) -> Millis;
    /// The wall clock, if the host has one.
    fn unix_time(&self) -> Option<Millis>;
    /// Random bits that no client can predict.
    fn random(&self) -> u64;
    /// A value and its version.
    fn get(&self, key: &[u8]) -> Option<(Vec<u8>, u32)>;
    /// Writes if the key is missing or still at `version`. Returns whether it did.
    fn set(&self, key: &[u8], value: &[u8], version: u32) -> bool;
}

pub struct Shared {
    keyspace: Keyspace,
    accounts: MemoryAccounts,
    /// By the index of each limit.
    pools: Vec<Pool>,
    wall_clock: WallClock,
    metrics: Rc<Metrics>,
}

impl Shared {
    pub(crate) fn on(data: Rc<dyn KeyValue>, config: &Config, metrics: Rc<Metrics>) -> Self {
        let wall_clock = WallClock::new(data.clone());
        let keyspace = Keyspace::open(data, &config.namespace, config.max_memory);
        let usable =
            config.max_memory.saturating_sub(keyspace.overhead()).max(config.max_memory / 2);
        let accounts = MemoryAccounts::new(Demand {
            usable,
            limits: config.limits.len() as u64,
            has_keys: config.routes.iter().any(|route| route.is_keyed()),
        });
        let pools = config
            .limits
            .iter()
            .map(|limit| Pool::of_limit(keyspace.hash(0, limit.name.as_bytes())))
            .collect();
        let shared = Self { keyspace, accounts, pools, wall_clock, metrics };
        shared.check_sweep();
        shared.accounts.sync(&shared.keyspace);
        shared.accounts.sync_demands(&shared.keyspace);
        shared
    }

    pub fn maintain(&self) {
        self.sweep();
        self.accounts.sync(&self.keyspace);
        self.accounts.sync_demands(&self.keyspace);
        self.evict_responses();
        self.metrics.store_bytes(self.accounts.total());
        self.metrics.fullness(&self.accounts.fullness(&self.pools));
    }

    /// Writes a bucket back with `added`, and without its expired entries and those that `is_removed`
    /// picks. Returns false if another worker wrote it first.
    fn rewrite(
        &self,
        loaded: &Loaded,
        now: Millis,
        is_removed: &dyn Fn(&Entry) -> bool,
        added: &[Entry],
    ) -> bool {
        let is_gone = |entry: &Entry| entry.expires <= now || is_removed(entry);
        let added = || added.iter().copied().filter(|entry| entry.expires > now);
        let kept = loaded.entries().filter(|entry| !is_gone(entry));
        let capacity = loaded.size() + added().map(|entry| entry.size()).sum::<usize>();
        if !self.keyspace.save(loaded, &bucket::encode(kept.chain(added()), capacity)) {
            return false;
        }
        for entry in loaded.entries().filter(is_gone) {
            self.accounts.add(entry.pool, -(entry.size() as i64));
        }
        for entry in added() {
            self.accounts.add(entry.pool, entry.size() as i64);
        }
        if self.accounts.is_behind() {
            self.accounts.sync(&self.keyspace);
        }
        true
    }
}

impl Backend for Shared {
    fn carry_out<'a>(&'a self, commands: &'a [CounterCommand<'a>]) -> Eventually<'a, Vec<Counted>> {
        Eventually::now(self.carry_out(commands))
    }

    fn apply<'a>(
        &'a self,
        operation: &'a Operation,
        command: &'a Command,
        _: Urgency,
    ) -> Eventually<'a, Result<Found, Failure>> {
        Eventually::now(self.apply(operation, command))
    }

    fn inspect<'a>(
        &'a self,
        operation: &'a Operation,
    ) -> Eventually<'a, Result<Option<Inspection>, Failure>> {
        Eventually::now(self.inspect(operation))
    }

    fn maintain(&self) {
        self.maintain();
    }
}
