//! Frees memory: expired entries as time passes, and the oldest answers under pressure.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::records::stored_at;
use super::space::{Note, Table};
use crate::Millis;

/// Once a quarter of the store is in use, the workers together visit every bucket in this time.
const ROUND: Millis = 30_000;
/// Before that, a round visits one bucket for this many bytes held,
const BYTES_PER_VISIT: u64 = 1024;
/// but at least this many, and enough to reach every bucket in `MOST_ROUNDS`.
const FEWEST_VISITS: u64 = 2048;
const MOST_ROUNDS: u64 = 32;
/// Bounds the pause that one tick can cause.
const MOST_AT_ONCE: u64 = 4096;
/// Shedding looks at this many answers, and gives up the oldest quarter of them.
const SAMPLE: usize = 32;
/// Where answers are few and large, a smaller sample does after this many buckets.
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
        _ = self.space.update(Note::Sweep, |_: &Position| None);
    }

    pub(super) fn sweep(&self) {
        let (held, buckets) = (self.ledger.total(), u64::from(self.space.buckets()));
        if held == 0 {
            return;
        }
        // The effort follows what there is to gain, so that a nearly empty store costs nearly nothing.
        let per_round =
            (held / BYTES_PER_VISIT).max(FEWEST_VISITS).max(buckets / MOST_ROUNDS).min(buckets);
        let (now, mut share) = (self.space.now(), 0..0);
        _ = self.space.update(Note::Sweep, |(next, swept_at): &Position| {
            let due = (now.abs_diff(*swept_at).min(ROUND) * per_round / ROUND).min(MOST_AT_ONCE);
            share = *next..next + due;
            (due > 0).then_some(((next + due) % buckets, now))
        });
        let for_counters = self.ledger.held(Pool::is_limit);
        for (table, in_table) in
            [(Table::Counters, for_counters), (Table::Records, held - for_counters)]
        {
            for index in share.clone().filter(|_| in_table > 0) {
                self.remove(table, index as u32, &|_| false);
            }
        }
    }

    /// Gives up answers until they fit. Their records stay: at-most-once outlives replay.
    pub(super) fn shed_answers(&self) {
        let is_over = || {
            let held = self.ledger.held(Pool::is_answers);
            held > 0 && held > self.ledger.room_for_answers()
        };
        if !is_over() {
            return;
        }
        // They may be those of a config that has come since the last tick, with more memory.
        self.ledger.sync_demands(&self.space);
        // A few rounds only: after `max_memory` is lowered, later calls do the rest.
        for _ in 0..8 {
            if !is_over() {
                return;
            }
            // Those of `dedupe` go last, but leave a sliver, or no retry could ever be replayed.
            let keys_have_some = self.ledger.held(|pool| pool == Pool::KEY_ANSWERS)
                > self.ledger.room_for_answers() / 16;
            let pool = if keys_have_some { Pool::KEY_ANSWERS } else { Pool::ID_ANSWERS };
            let mut sample = self.sample(pool);
            sample.sort_by_key(|candidate| candidate.stored_at);
            for Candidate { bucket, id, .. } in &sample[..sample.len().div_ceil(4)] {
                if self
                    .remove(Table::Records, *bucket, &|entry| entry.id == *id && entry.pool == pool)
                {
                    self.metrics.body_dropped();
                }
            }
            if sample.is_empty() {
                // The rest had expired, or is in another worker's unpublished changes.
                return self.ledger.sync(&self.space);
            }
        }
    }

    fn sample(&self, pool: Pool) -> Vec<Candidate> {
        let (start, now) =
            ((self.space.random() % u64::from(self.space.buckets())) as u32, self.space.now());
        let mut sample = Vec::new();
        for step in 0..self.space.buckets() {
            if sample.len() >= if step < SHORT_WALK { SAMPLE } else { 4 } {
                break;
            }
            let bucket = start + step;
            let Ok(loaded) = self.space.bucket(Table::Records, bucket) else { continue };
            if loaded.entries().any(|entry| entry.expires <= now) {
                self.rewrite(&loaded, now, &|_| false, &[]);
            }
            let answers =
                loaded.entries().filter(|entry| entry.pool == pool && entry.expires > now);
            sample.extend(answers.take(SAMPLE).map(|entry| Candidate {
                bucket,
                id: entry.id,
                stored_at: stored_at(&entry),
            }));
        }
        sample
    }

    /// Removes what has expired and what `is_picked`. Returns whether the latter was there.
    fn remove(&self, table: Table, index: u32, is_picked: &dyn Fn(&Entry) -> bool) -> bool {
        while let Ok(loaded) = self.space.bucket(table, index) {
            let now = self.space.now();
            let found = loaded.entries().any(|entry| is_picked(&entry));
            let is_due = found || loaded.entries().any(|entry| entry.expires <= now);
            if !is_due || self.rewrite(&loaded, now, is_picked, &[]) {
                return found;
            }
        }
        false
    }
}
