//! Frees memory: expired entries as time passes, and the oldest responses under pressure.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::keyspace::{Note, Table};
use super::records::stored_at;
use crate::Millis;

/// Once a quarter of the store is in use, the workers together visit every bucket in this time.
const ROUND: Millis = 30_000;
/// Before that, a round visits one bucket for this many bytes held,
const BYTES_PER_VISIT: u64 = 1024;
/// but at least this many, and enough to reach every bucket in `MAX_ROUNDS`.
const MIN_VISITS: u64 = 2048;
const MAX_ROUNDS: u64 = 32;
/// Bounds the pause that one tick can cause.
const MAX_VISITS_AT_ONCE: u64 = 4096;
/// Eviction looks at this many responses, and removes the oldest quarter of them.
const SAMPLE: usize = 32;
/// Where responses are few and large, a smaller sample does after this many buckets.
const SHORT_WALK: u32 = 1024;

struct Candidate {
    bucket: u32,
    id: u128,
    stored_at: Millis,
}

/// The next bucket to visit, and when the last was. Part of the stored format.
type Position = (u64, Millis);

impl Shared {
    /// Reads the sweep's note at the start, so that no request is served if it is unreadable.
    pub(super) fn check_sweep(&self) {
        _ = self.keyspace.update(Note::Sweep, |_: &Position| None);
    }

    pub(super) fn sweep(&self) {
        let (held, buckets) = (self.accounts.total(), u64::from(self.keyspace.buckets()));
        if held == 0 {
            return;
        }
        // The effort follows what there is to gain, so that a nearly empty store costs nearly nothing.
        let per_round =
            (held / BYTES_PER_VISIT).max(MIN_VISITS).max(buckets / MAX_ROUNDS).min(buckets);
        let (now, mut share) = (self.keyspace.now(), 0..0);
        _ = self.keyspace.update(Note::Sweep, |(next, swept_at): &Position| {
            let due =
                (now.abs_diff(*swept_at).min(ROUND) * per_round / ROUND).min(MAX_VISITS_AT_ONCE);
            share = *next..next + due;
            (due > 0).then_some(((next + due) % buckets, now))
        });
        let for_counters = self.accounts.held(Pool::is_limit);
        for (table, in_table) in
            [(Table::Counters, for_counters), (Table::Records, held - for_counters)]
        {
            if in_table == 0 {
                continue;
            }
            for index in share.clone() {
                self.remove(table, index as u32, &|_| false);
            }
        }
    }

    /// Evicts responses until they fit. Their records stay: at-most-once outlives replay.
    pub(super) fn evict_responses(&self) {
        let is_over = || {
            let held = self.accounts.held(Pool::is_answers);
            held > 0 && held > self.accounts.bytes_for_responses()
        };
        if !is_over() {
            return;
        }
        // They may be those of a config that has come since the last tick, with more memory.
        self.accounts.sync_demands(&self.keyspace);
        // A few rounds only: after `max_memory` is lowered, later calls do the rest.
        for _ in 0..8 {
            if !is_over() {
                return;
            }
            // Those of `dedupe` go last, but leave a sliver, or no retry could ever be replayed.
            let keys_have_some = self.accounts.held(|pool| pool == Pool::KEY_ANSWERS)
                > self.accounts.bytes_for_responses() / 16;
            let pool = if keys_have_some { Pool::KEY_ANSWERS } else { Pool::ID_ANSWERS };
            let mut sample = self.sample(pool);
            sample.sort_by_cached_key(|candidate| candidate.stored_at);
            for Candidate { bucket, id, .. } in &sample[..sample.len().div_ceil(4)] {
                if self
                    .remove(Table::Records, *bucket, &|entry| entry.id == *id && entry.pool == pool)
                {
                    self.metrics.body_dropped();
                }
            }
            if sample.is_empty() {
                // The rest had expired, or is in another worker's unpublished changes.
                return self.accounts.sync(&self.keyspace);
            }
        }
    }

    fn sample(&self, pool: Pool) -> Vec<Candidate> {
        let (start, now) = (
            (self.keyspace.random() % u64::from(self.keyspace.buckets())) as u32,
            self.keyspace.now(),
        );
        let mut sample = Vec::new();
        for step in 0..self.keyspace.buckets() {
            if sample.len() >= if step < SHORT_WALK { SAMPLE } else { 4 } {
                break;
            }
            let bucket = start + step;
            let Ok(loaded) = self.keyspace.bucket(Table::Records, bucket) else { continue };
            if loaded.entries().any(|entry| entry.expires <= now) {
                self.rewrite(&loaded, now, &|_| false, &[]);
            }
            let responses =
                loaded.entries().filter(|entry| entry.pool == pool && entry.expires > now);
            sample.extend(responses.take(SAMPLE).map(|entry| Candidate {
                bucket,
                id: entry.id,
                stored_at: stored_at(&entry),
            }));
        }
        sample
    }

    /// Removes what has expired and what `is_picked`. Returns whether the latter was there.
    fn remove(&self, table: Table, index: u32, is_picked: &dyn Fn(&Entry) -> bool) -> bool {
        while let Ok(loaded) = self.keyspace.bucket(table, index) {
            let now = self.keyspace.now();
            let found = loaded.entries().any(|entry| is_picked(&entry));
            let is_due = found || loaded.entries().any(|entry| entry.expires <= now);
            if !is_due || self.rewrite(&loaded, now, is_picked, &[]) {
                return found;
            }
        }
        false
    }
}
