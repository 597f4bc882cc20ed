//! The counters of one limit that a request draws on, over all of its readings.

use crate::rate_limit::{Applied, Budget, Limit};
use crate::request::{Fault, Identity, Reading, Request};
use crate::store::{Action, LimitCheck};

const MAX_COUNTERS: usize = 500;

/// What a request takes from one counter.
struct Draw {
    identity: Identity,
    budget: Budget,
    /// How many elements of a batch draw on it.
    elements: u64,
    /// The latest of those. Its further readings cost no more.
    latest: Option<usize>,
}

/// Adds a check for each counter that `first` or a later reading draws on. A fault adds none.
pub(super) fn add<'a>(
    checks: &mut Vec<LimitCheck<'a>>,
    limit: &'a Limit,
    action: Action,
    first: Reading,
) -> Result<(), Fault> {
    let earlier = checks.len();
    for Draw { identity, mut budget, elements, .. } in draws(limit, first)? {
        budget.cost = budget.cost.saturating_mul(elements.max(1));
        let is_same =
            |it: &&mut LimitCheck| it.limit.index == limit.index && it.identity == identity;
        match checks[..earlier].iter_mut().find(is_same) {
            Some(check) => {
                *check = LimitCheck::new(limit, identity, stricter(check.budget, budget), action)
            }
            None => checks.push(LimitCheck::new(limit, identity, budget, action)),
        }
    }
    Ok(())
}

fn draws(limit: &Limit, first: Reading) -> Result<Vec<Draw>, Fault> {
    let mut draws: Vec<Draw> = Vec::new();
    first.for_each(|reading| {
        let Some(Applied { identity, budget, .. }) = limit.applied_in(reading)? else {
            return Ok(());
        };
        let place = draws.binary_search_by(|it| it.identity.as_bytes().cmp(identity.as_bytes()));
        let index = place.unwrap_or_else(|index| {
            draws.insert(index, Draw { identity, budget, elements: 0, latest: None });
            index
        });
        if draws.len() > MAX_COUNTERS {
            return Err(Fault::Invalid(format!(
                "The batch draws on more than {MAX_COUNTERS} budgets of \"{}\". Send it in parts.",
                limit.name
            )));
        }
        let draw = &mut draws[index];
        draw.budget = stricter(draw.budget, budget);
        if let Some((element, count)) = reading.element()
            && draw.latest.replace(element) != Some(element)
        {
            draw.elements += count;
        }
        Ok(())
    })?;
    Ok(draws)
}

/// For a counter that two readings give different budgets.
fn stricter(a: Budget, b: Budget) -> Budget {
    let smaller = std::cmp::min_by_key(a, b, |it| (it.quota, it.capacity));
    Budget { cost: a.cost.max(b.cost), ..smaller }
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
