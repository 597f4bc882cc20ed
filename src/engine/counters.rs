//! The counters of one limit that a request draws on, over all of its readings.

use super::limits::Mode;
use crate::rate_limit::{Applied, Budget, Limit, Terms};
use crate::request::{Fault, Identity, Reading, Request};
use crate::store::{Action, LimitCheck};

const MAX_COUNTERS: usize = 500;

/// What a request takes from one counter.
struct Draw {
    applied: Applied,
    /// Whom a refusal counts against, where the limit's ban has a `by` of its own.
    offenders: Vec<Identity>,
    /// How many elements of a batch draw on it.
    elements: u64,
    /// The latest of those. Its further readings cost no more.
    latest: Option<usize>,
}

/// Adds a check for each counter that `first` or a later reading draws on. A fault adds none.
pub(crate) fn add<'a>(
    checks: &mut Vec<LimitCheck<'a>>,
    limit: &'a Limit,
    mode: Mode,
    first: Reading,
) -> Result<(), Fault> {
    let (earlier, action) = (checks.len(), mode.action(limit));
    for Draw { mut applied, offenders, elements, .. } in draws(limit, first)? {
        applied.budget.cost = applied.budget.cost.saturating_mul(elements.max(1));
        applied.fixed_cost = applied.fixed_cost.saturating_mul(elements.max(1));
        // A retry never reaches the upstream, and its client has a right to the response.
        if mode == Mode::Run {
            add_blocks(checks, limit, action, &applied, offenders);
        }
        let is_same = |it: &LimitCheck| {
            it.limit.index == limit.index && !it.terms.is_block() && it.identity == applied.identity
        };
        let known = checks[..earlier].iter().position(is_same);
        if let Some(other) = known.map(|index| &checks[index]) {
            make_stricter(&mut applied, other.budget, other.is_metered, other.fixed_cost);
        }
        let Applied { identity, budget, terms, is_metered, fixed_cost } = applied;
        let action = if budget.cost == 0 { Action::Peek } else { action };
        let mut check = LimitCheck::new(limit, identity, budget, terms, action);
        (check.is_metered, check.fixed_cost) = (is_metered, fixed_cost);
        match known {
            Some(index) => checks[index] = check,
            None => checks.push(check),
        }
    }
    Ok(())
}

/// Adds the ban and the pause that may stand in the way of one count.
fn add_blocks<'a>(
    checks: &mut Vec<LimitCheck<'a>>,
    limit: &'a Limit,
    action: Action,
    count: &Applied,
    mut offenders: Vec<Identity>,
) {
    let mut add = |identity, budget, terms| {
        let block = LimitCheck::new(limit, identity, budget, terms, action);
        if !checks.iter().any(|check| check.is_same_counter(&block)) {
            checks.push(block);
        }
    };
    if let Some(ban) = &limit.ban {
        // The requests that lack `by` share a budget, and one of them must not get the others banned.
        if ban.by.is_none() && count.identity != Identity::default() {
            offenders.push(count.identity.clone());
        }
        offenders
            .into_iter()
            .for_each(|identity| add(identity, ban.budget(), Terms::Ban(ban.length)));
    }
    if !limit.pause_on.is_empty() && count.budget.blocked().is_none() {
        add(count.identity.clone(), count.budget, Terms::Pause);
    }
}

fn draws(limit: &Limit, first: Reading) -> Result<Vec<Draw>, Fault> {
    let mut draws: Vec<Draw> = Vec::new();
    first.for_each(|reading| {
        let Some(applied) = limit.applied_in(reading)? else { return Ok(()) };
        let identity = applied.identity.as_bytes();
        let index = match draws.binary_search_by(|it| it.applied.identity.as_bytes().cmp(identity))
        {
            Ok(index) => {
                let Applied { budget, is_metered, fixed_cost, .. } = applied;
                make_stricter(&mut draws[index].applied, budget, is_metered, fixed_cost);
                index
            }
            Err(index) => {
                draws.insert(
                    index,
                    Draw { applied, offenders: Vec::new(), elements: 0, latest: None },
                );
                index
            }
        };
        let (counters, draw) = (draws.len(), &mut draws[index]);
        if let Some(offender) = offender(limit, reading)?
            && !draw.offenders.contains(&offender)
        {
            draw.offenders.push(offender);
        }
        if counters * draw.offenders.len().max(1) > MAX_COUNTERS {
            return Err(Fault::Invalid(format!(
                "The batch draws on more than {MAX_COUNTERS} budgets of \"{}\". Send it in parts.",
                limit.name
            )));
        }
        if let Some((element, count)) = reading.element()
            && draw.latest.replace(element) != Some(element)
        {
            draw.elements += count;
        }
        Ok(())
    })?;
    Ok(draws)
}

/// Whom the `by` of the limit's ban names, if it has one and the request has it.
fn offender(limit: &Limit, reading: &Reading) -> Result<Option<Identity>, Fault> {
    match limit.ban.as_ref().and_then(|ban| ban.by.as_ref()).map(|by| reading.identity(by)) {
        None | Some(Err(Fault::Missing(_))) => Ok(None),
        Some(identity) => identity.map(Some),
    }
}

/// For a counter that two readings give different budgets. If either is metered, the use is settled.
fn make_stricter(applied: &mut Applied, other: Budget, is_metered: bool, fixed_cost: u64) {
    let smaller = std::cmp::min_by_key(applied.budget, other, |it| (it.quota, it.capacity));
    applied.budget = Budget { cost: applied.budget.cost.max(other.cost), ..smaller };
    applied.is_metered |= is_metered;
    applied.fixed_cost = applied.fixed_cost.max(fixed_cost);
}

/// Whose counters `resets` clears: the id as it was sent, and its plain form.
pub(super) fn cleared(limit: &Limit, request: &Request) -> Result<Vec<Identity>, Fault> {
    let (mut cleared, mut is_contested) = (Vec::new(), false);
    let first = Reading::first(request, request.pattern, request.head.path(), limit);
    let result = first.for_each(|reading| {
        if !is_contested {
            cleared.push(reading.identity(&limit.by)?);
            is_contested = reading.is_contested();
        }
        Ok(())
    });
    cleared.dedup();
    match result {
        // The handler may have checked another value.
        _ if is_contested => Ok(Vec::new()),
        // The budget that nameless requests share is nobody's to clear.
        Err(Fault::Missing(_)) => Ok(Vec::new()),
        result => result.map(|()| cleared),
    }
}
