//! Counters in shared data.

use super::Shared;
use super::bucket::{Entry, Pool};
use super::keyspace::{Loaded, Table};
use crate::Millis;
use crate::policy::Failure;
use crate::rate_limit::{Algorithm, Counter, Terms};
use crate::store::all_or_none::CheckThenUndo;
use crate::store::counter_command::{Action, Counted, CounterCommand};

/// A counter as read, with its bucket.
struct Read {
    loaded: Loaded,
    pool: Pool,
    id: u128,
    counter: Counter,
    /// On the clock of the entries, which is not that of a fixed window.
    now: Millis,
    /// The wall clock has stepped so far back that the entry would expire before its period ends.
    outlasts_entry: bool,
    /// The size of the stored state, if there was any.
    stored: Option<usize>,
}

impl Shared {
    pub fn carry_out(&self, commands: &[CounterCommand]) -> Vec<Counted> {
        // One compare-and-swap is all-or-none by itself.
        if let [command] = commands {
            return vec![self.read_and_update(command, command.action)];
        }
        // What the check reads is kept for the spend, which reads again only if it loses a race.
        let mut reads = Vec::with_capacity(commands.len());
        let mut checked = Vec::with_capacity(commands.len());
        for command in commands {
            let mut read = self.read(command);
            checked.push(match &mut read {
                Ok(read) => self.update(command, CheckThenUndo::checking(command.action), read),
                Err(failure) => Err(*failure),
            });
            reads.push(read.ok());
        }
        let mut plan = CheckThenUndo::new(commands, checked);
        while let Some((index, action)) = plan.next_step() {
            let result = match reads[index].take() {
                Some(mut read) => self.update(&commands[index], action, &mut read),
                None => self.read_and_update(&commands[index], action),
            };
            plan.record(index, result);
        }
        plan.finish()
    }

    fn read_and_update(&self, command: &CounterCommand, action: Action) -> Counted {
        self.update(command, action, &mut self.read(command)?)
    }

    fn read(&self, command: &CounterCommand) -> Result<Read, Failure> {
        let pool = self.pools[command.limit.index];
        // Part of the stored format. With the algorithm in it, an edited limit never misreads its old state.
        let kind = match command.terms {
            Terms::Ban(_) => 128,
            Terms::Pause => 129,
            Terms::None | Terms::Anchor(_) | Terms::Holder(_) => command.budget.algorithm as u64,
        };
        let domain = u64::from(pool.0) << 8 | kind;
        let id = self.keyspace.hash(domain, command.identity.as_bytes());
        let loaded = self.keyspace.bucket_of(Table::Counters, id)?;
        // Read after the bucket, so that no time in it lies ahead.
        let now = self.keyspace.now();
        let entry = loaded.find_entry(pool, id, now);
        let stored = entry.map(|entry| entry.payload);
        let is_period =
            command.budget.algorithm == Algorithm::FixedWindow && !command.terms.is_block();
        let time = if is_period { self.wall_clock.at(now) } else { now };
        let counter = Counter::open_with(command.budget, command.terms, stored, time);
        let outlasts = |entry: Entry| counter.standing().reset > entry.expires - now;
        Ok(Read {
            outlasts_entry: is_period && entry.is_some_and(outlasts) && counter.expires() > 0,
            counter,
            now,
            stored: stored.map(<[u8]>::len),
            loaded,
            pool,
            id,
        })
    }

    /// Carries out `action` and writes the counter back, reading it again until the write wins.
    fn update(&self, command: &CounterCommand, action: Action, read: &mut Read) -> Counted {
        loop {
            let Read { loaded, pool, id, counter, now, outlasts_entry, stored } = read;
            match action {
                Action::Spend | Action::Shadow => counter.spend(),
                Action::Refund(at) if stored.is_some() => counter.refund(at),
                Action::Reset if stored.is_some() => counter.reset(),
                Action::Peek | Action::Refund(_) | Action::Reset => {}
                Action::Settle { at, used } => counter.settle(at, used),
                Action::Renew => counter.renew(command.holders),
                Action::Strike => counter.strike(),
                Action::Pause(span) => counter.pause(span),
            }
            if !counter.is_changed() && !*outlasts_entry {
                return Ok(counter.standing());
            }
            let mut payload = counter.encode();
            let adds = match action {
                Action::Spend | Action::Shadow => counter.fits(),
                Action::Settle { used, .. } => used > command.budget.cost,
                Action::Renew | Action::Strike | Action::Pause(_) => true,
                Action::Peek | Action::Refund(_) | Action::Reset => false,
            };
            let grows = adds && stored.is_none_or(|size| payload.len() > size);
            // A ban, a pause or a debt is a known client's, so a flood of new ones cannot keep it out.
            let is_new_client = stored.is_none() && action.spends();
            if grows && !self.accounts.can_count(*pool, is_new_client) {
                // A known client is always counted, or a flood would lift its limit.
                if stored.is_none() {
                    return Err(Failure::Full);
                }
                counter.condense();
                payload = counter.encode();
            }
            let status = counter.standing();
            let expires = now.saturating_add(counter.expires().saturating_sub(status.at));
            let entry = Entry { id: *id, expires, pool: *pool, payload: &payload };
            if self.rewrite(loaded, *now, &|other| other.id == *id, &[entry]) {
                if grows {
                    self.evict_responses();
                }
                return Ok(status);
            }
            *read = self.read(command)?;
        }
    }
}
