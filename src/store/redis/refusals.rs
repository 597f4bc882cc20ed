//! Remembers recent refusals, so that a client over its limit costs no round trip.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use siphasher::sip128::SipHasher13;

use super::scripts::Call;
use crate::Millis;
use crate::rate_limit::Terms;
use crate::store::counter_command::{Action, Counted, CounterCommand};

/// The longest that a worker remembers a refusal. It is short, so that a reset takes effect soon.
pub const MAX_AGE: Millis = 5000;
const MAX_REFUSALS: usize = 4096;

/// By the whole call: a request with other limits or other quotas asks again.
#[derive(Default)]
pub(super) struct Refusals(RefCell<BTreeMap<Vec<u8>, Refusal>>);

struct Refusal {
    counted: Vec<Counted>,
    /// The request's counters that still had units.
    open: Vec<u64>,
    /// Redis looked at some time between the call and its reply. The wait counts down from the
    /// reply, so it is never too short, and ends as if from the call, so it never refuses too long.
    holds: Range<Millis>,
}

impl Refusals {
    pub(super) fn remember(
        &self,
        call: Call,
        commands: &[CounterCommand],
        counted: &[Counted],
        took: Range<Millis>,
    ) {
        let spends = || {
            // A strike that finds a ban changes nothing, like any other refusal.
            let spends = commands
                .iter()
                .zip(counted)
                .filter(|(it, _)| matches!(it.action, Action::Spend | Action::Strike));
            spends.filter_map(|(command, counted)| Some((command, counted.ok()?)))
        };
        let refusing = || spends().filter(|(_, status)| !status.fits());
        let mut refusals = self.0.borrow_mut();
        let Some(wait) = refusing().map(|(_, status)| status.wait).max() else {
            // A counter that is used up may make a remembered wait too short.
            for (command, _) in spends().filter(|(command, it)| it.remaining < command.budget.cost)
            {
                let used_up = counter(command);
                refusals.values_mut().for_each(|refusal| refusal.end_if_open(used_up));
            }
            return;
        };
        let is_certain = refusing().all(|(command, _)| !may_end_early(command))
            && commands.iter().all(is_worth_remembering)
            && counted.iter().all(Result::is_ok);
        if is_certain && refusals.len() < MAX_REFUSALS {
            let open = spends().filter(|(_, status)| status.fits());
            let refusal = Refusal {
                counted: counted.to_vec(),
                open: open.map(|(command, _)| counter(command)).collect(),
                holds: took.end..took.start + wait.min(MAX_AGE),
            };
            refusals.insert(call.arguments, refusal);
        }
    }

    pub(super) fn recall(&self, call: &Call, now: Millis) -> Option<Vec<Counted>> {
        let refusals = self.0.borrow();
        let refusal = refusals.get(&call.arguments).filter(|it| it.holds.contains(&now))?;
        let elapsed = now - refusal.holds.start;
        Some(refusal.counted.iter().map(|counted| counted.map(|it| it.after(elapsed))).collect())
    }

    pub(super) fn forget_old(&self, now: Millis) {
        self.0.borrow_mut().retain(|_, refusal| now < refusal.holds.end);
    }
}

impl Refusal {
    fn end_if_open(&mut self, counter: u64) {
        if self.open.contains(&counter) {
            self.holds = 0..0;
        }
    }
}

/// Whether another proxy may lift this counter's refusal at any moment.
fn may_end_early(command: &CounterCommand) -> bool {
    match command.terms {
        Terms::Ban(_) => command.limit.is_reset,
        _ => command.limit.gives_back(),
    }
}

/// A call with a holder never comes again. A pause may begin or grow, and make the wait too short.
fn is_worth_remembering(command: &CounterCommand) -> bool {
    !matches!(command.terms, Terms::Holder(_) | Terms::Pause)
}

/// Needs no secret: a collision costs one round trip.
fn counter(command: &CounterCommand) -> u64 {
    SipHasher13::new_with_keys(command.limit.index as u64, 0).hash(command.identity.as_bytes()).h1
}
