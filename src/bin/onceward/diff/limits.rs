//! What becomes of each limit's counters, bans and pauses.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use onceward::config::Config;
use onceward::rate_limit::{Algorithm, Limit};
use onceward::request::{Attribute, Head};

use super::identities::{self, Change, Reader};
use super::report::{Effects, Findings, State, Subject, Verdict};
use super::requests::Routed;
use super::{Edit, stores};
use crate::explain::words;

pub(super) fn compare(configs: Edit<&Config>, requests: &[Edit<Routed>], findings: &mut Findings) {
    let by_name: HashMap<_, _> = configs.new.limits.iter().map(|it| (&it.name, &**it)).collect();
    let mut is_compared = vec![false; configs.old.limits.len()];
    let mut add = |old: &Limit, head: Option<&Head>, effects: &dyn Fn(State) -> Effects| {
        for state in states(old) {
            findings.add(Subject::Limit(old.index, old.name.clone()), state, head, effects(state));
        }
    };
    for &request in requests {
        let applying: HashSet<_> = request.new.route.limits.iter().map(|it| it.index).collect();
        for old in &request.old.route.limits {
            let Some(&new) = by_name.get(&old.name) else { continue };
            let (readers, head) = (request.map(Reader::Request), Some(request.old.head));
            if applying.contains(&new.index) {
                is_compared[old.index] = true;
                add(old, head, &|state| of_state(configs, readers, Edit { old, new }, state));
            } else {
                add(old, head, &|_| vec![(Verdict::Kept, "the limit no longer applies".into())]);
            }
        }
    }
    // A limit that has moved to other requests takes its counters along.
    for old in configs.old.limits.iter().filter(|old| !is_compared[old.index]) {
        add(old, None, &|state| match by_name.get(&old.name) {
            Some(new) => of_state(configs, configs.map(Reader::Config), Edit { old, new }, state),
            None => vec![(Verdict::Lost, "no limit has this name now".into())],
        });
    }
}

fn states(limit: &Limit) -> impl Iterator<Item = State> {
    let bans = limit.ban.is_some().then_some(State::Bans);
    let pauses = (!limit.pause_on.is_empty()).then_some(State::Pauses);
    [State::Counters].into_iter().chain(bans).chain(pauses)
}

fn of_state(
    configs: Edit<&Config>,
    readers: Edit<Reader>,
    limit: Edit<&Limit>,
    state: State,
) -> Effects {
    let lost = |why: &str| vec![(Verdict::Lost, why.to_owned())];
    let mut effects = stores::of_counters(configs, limit);
    // The id of a ban or a pause does not have the algorithm in it.
    let (field, by) = match state {
        State::Bans if limit.new.ban.is_none() => return lost("the limit has no ban now"),
        State::Pauses if limit.new.pause_on.is_empty() => return lost("pause_on is gone"),
        State::Bans => ("the ban's by", limit.map(banned_by)),
        _ => ("by", limit.map(|limit| &limit.by[..])),
    };
    if readers.old.can_identify(by.old)
        && let Change::Missing(why) | Change::Different(why) =
            identities::compare(readers, field, by)
    {
        effects.push((Verdict::Lost, why));
    }
    if state == State::Counters {
        effects.extend(of_counting(limit));
    }
    effects
}

fn banned_by(limit: &Limit) -> &[Rc<Attribute>] {
    limit.ban.as_ref().and_then(|ban| ban.by.as_deref()).unwrap_or(&limit.by)
}

fn of_counting(limit: Edit<&Limit>) -> Option<(Verdict, String)> {
    let Edit { old, new } = limit;
    if old.algorithm != new.algorithm {
        let names = limit.map(|limit| words::algorithm(limit.algorithm));
        return Some((Verdict::Lost, names.describe("algorithm")));
    }
    let periods =
        limit.map(|it| (it.window, it.anchor, it.anchor_from.as_ref().map(|it| it.tag())));
    let note = match new.algorithm {
        Algorithm::SlidingWindow | Algorithm::TokenBucket if new.window > old.window => {
            "the window is longer; what was spent may come back as under the old one"
        }
        Algorithm::FixedWindow if periods.is_change() => {
            "the periods have changed; a count lasts at most until its old period ends"
        }
        _ => return None,
    };
    Some((Verdict::Kept, note.to_owned()))
}
