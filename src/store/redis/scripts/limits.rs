//! The arguments and the reply of `lua/limits.lua`.

use super::{Call, Scripts};
use crate::Millis;
use crate::idempotency::digest;
use crate::rate_limit::{Algorithm, Budget, LimitStatus, Terms};
use crate::store::redis::resp::Value;
use crate::store::{Action, Counted, CounterCommand, Failure};

impl Scripts {
    /// The call that carries out a request's charges, all or none.
    pub fn counters(&self, commands: &[CounterCommand]) -> Call {
        let mut call = Call::new(&self.limits, commands.len());
        for command in commands {
            call.bytes(&self.counter_key(command));
        }
        for command in commands {
            add_command(&mut call, &command.budget, command.terms, command.action, command.holders);
        }
        call
    }

    pub(crate) fn counter_key(&self, command: &CounterCommand) -> Vec<u8> {
        let letter = letter(command.budget.algorithm, command.terms);
        let hash = digest(&[&[letter], command.identity.as_bytes()]);
        self.key(&["l:", &command.limit.name, ":"], &hash)
    }

    /// Gives back the charge that was made to this counter at this time.
    pub(crate) fn refund(&self, key: &[u8], budget: &Budget, terms: Terms, at: Millis) -> Call {
        let mut call = Call::new(&self.limits, 1);
        add_command(call.bytes(key), budget, terms, Action::Refund(at), &[]);
        call
    }
}

/// Names an algorithm to the dispatch in `limits.lua`.
///
/// Part of the stored format: the letter is hashed into each counter's key, so changing one would
/// reset that algorithm's counters.
fn letter(algorithm: Algorithm, terms: Terms) -> u8 {
    match algorithm {
        _ if matches!(terms, Terms::Ban(_)) => b'x',
        _ if terms == Terms::Pause => b'p',
        Algorithm::SlidingWindow => b'w',
        Algorithm::TokenBucket => b'b',
        Algorithm::FixedWindow => b'f',
        Algorithm::Concurrency => b'c',
    }
}

fn add_command(call: &mut Call, budget: &Budget, terms: Terms, action: Action, holders: &[u64]) {
    let (name, at, amount) = match action {
        Action::Spend => ("spend", 0, 0),
        Action::Shadow => ("shadow", 0, 0),
        Action::Peek => ("peek", 0, 0),
        Action::Refund(at) => ("refund", at, 0),
        Action::Reset => ("reset", 0, 0),
        Action::Settle { at, used } => ("settle", at, used),
        Action::Renew => ("renew", 0, 0),
        Action::Strike => ("strike", 0, 0),
        Action::Pause(span) => ("pause", 0, span),
    };
    // Charging twice errs on the safe side. Giving back twice would let a request too many through,
    // except for a slot, which is freed by its holder's name.
    let gives_back = match action {
        Action::Refund(_) => budget.algorithm != Algorithm::Concurrency,
        Action::Settle { used, .. } => used < budget.cost,
        _ => action == Action::Reset,
    };
    if gives_back {
        call.is_repeatable = false;
    }
    let numbers =
        [budget.quota, budget.capacity, budget.window, budget.cost, at, amount, terms.number()];
    let sent = if amount == 0 && terms == Terms::None { &numbers[..5] } else { &numbers };
    // One argument for each limit: redis_proxy spends more on an argument than Lua on a match.
    let mut argument = [name.as_bytes(), b" ", &[letter(budget.algorithm, terms)]].concat();
    for number in sent.iter().chain(holders) {
        argument.push(b' ');
        argument.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes());
    }
    call.bytes(&argument);
}

/// Reads the reply to `count` charges. Fails unless it has a status for each.
pub fn standings(reply: Value, count: usize) -> Result<Vec<LimitStatus>, Failure> {
    counted(&reply, count, |_, _| ()).into_iter().collect()
}

/// The result of each of `count` charges. `report` is told which counters are unreadable, and why.
pub(crate) fn counted(reply: &Value, count: usize, report: impl Fn(usize, &str)) -> Vec<Counted> {
    let (Value::List(values), Some(at)) = (reply, server_time(reply)) else {
        return vec![Err(Failure::Error); count];
    };
    if values.len() != 1 + 3 * count {
        return vec![Err(Failure::Error); count];
    }
    let status = |(index, [remaining, reset, wait]): (usize, &[Value; 3])| {
        if let Value::Bytes(why) = remaining {
            report(index, &String::from_utf8_lossy(why));
        }
        Some(LimitStatus {
            remaining: number(remaining)?,
            reset: number(reset)?,
            wait: number(wait)?,
            at,
        })
    };
    let triples = values[1..].as_chunks().0.iter().enumerate();
    triples.map(|triple| status(triple).ok_or(Failure::Error)).collect()
}

/// The server's clock when it ran the script.
pub(crate) fn server_time(reply: &Value) -> Option<Millis> {
    match reply {
        Value::List(values) => number(values.first()?),
        time => number(time),
    }
}

/// Whether the charge came after its deadline, and nothing was done.
pub(crate) fn is_too_late(reply: &Value) -> bool {
    matches!(reply, Value::Integer(_))
}

fn number(value: &Value) -> Option<u64> {
    if let Value::Integer(number) = value { u64::try_from(*number).ok() } else { None }
}
