//! Costs that no budget can pay, or that charge something other than the use.

use onceward::rate_limit::{Limit, Quota, Usage};

use super::limits::written_by_client;
use super::parts::LimitPart;
use super::{Findings, Kind, Parts};

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for part in &parts.limits {
        check_default(part, found);
        check_overrides(part, found);
        check_settlement(part, found);
        let LimitPart { limit, at, .. } = part;
        let is_free = limit.cost == 0 && limit.cost_overrides.iter().all(|it| it.cost == 0);
        if is_free && limit.pause_on.is_empty() {
            let message = "a cost of 0 is never counted and never refused, so this limits nothing; \
                           give the 0 to some requests only, in `overrides`";
            found.add(Kind::NoEffect, at.key("cost"), message);
        }
    }
}

/// The most that one request may cost. `None` if the quota is unlimited, or blocks on purpose.
fn capacity(limit: &Limit, quota: Quota, burst: Option<u64>) -> Option<u64> {
    match quota {
        Quota::Units(0) | Quota::Unlimited => None,
        Quota::Units(units) => Some(limit.budget(units, burst).capacity),
    }
}

fn check_default(part: &LimitPart, found: &mut Findings) {
    let LimitPart { limit, at, .. } = part;
    let Some(reserve) = limit.metering.as_ref().and_then(|it| it.reserve.as_ref()) else { return };
    let of_overrides = part.overrides().filter(|it| it.cost.is_none());
    let of_overrides =
        of_overrides.filter_map(|it| it.quota.map(|own| (own.quota, own.burst, it.at)));
    let own = (limit.quota, limit.burst, at.key("cost").key("default"));
    for (quota, burst, at) in [own].into_iter().chain(of_overrides) {
        if let Some(most) = capacity(limit, quota, burst).filter(|most| *most < limit.cost) {
            let message = format!(
                "the default cost of {} never fits in a budget of {most}, so every request without \"{}\" \
                 gets 429; lower `default`, or raise the budget",
                limit.cost, reserve.name
            );
            found.add(Kind::CostNeverFits, at, message);
        }
    }
}

/// An override with no quota of its own may meet any of the limit's.
fn check_overrides(part: &LimitPart, found: &mut Findings) {
    let limit = part.limit;
    let budgets = limit.overrides.iter().map(|it| (it.quota, it.burst));
    let budgets = budgets.chain([(limit.quota, limit.burst)]);
    let largest = budgets.filter_map(|(quota, burst)| capacity(limit, quota, burst)).max();
    let is_open_ended = limit.quota_from.is_some() || limit.quota == Quota::Unlimited;
    let (Some(largest), false) = (largest, is_open_ended) else { return };
    for entry in part.overrides() {
        if let Some(cost) = entry.cost.filter(|cost| *cost > largest)
            && entry.quota.is_none()
        {
            let message = format!(
                "a cost of {cost} never fits in a budget of {largest}, so these requests get 429; \
                 lower it, or write \"quota\": 0 to block them"
            );
            found.add(Kind::CostNeverFits, entry.at.key("cost"), message);
        }
    }
}

fn check_settlement(LimitPart { spec, limit, at, .. }: &LimitPart, found: &mut Findings) {
    let Some(metering) = limit.metering.as_ref().filter(|it| !it.settle.is_empty()) else { return };
    if spec.refund_on.is_none() && (metering.reserve.is_some() || limit.cost > 1) {
        let message = "an error seldom reports any use, so a failed call keeps its whole reservation; \
                       add \"refund_on\": [\"4xx\", \"5xx\"], or \"refund_on\": [] to accept that";
        found.add(Kind::ErrorsKeepReservation, at.key("cost").key("settle"), message);
    }
    let has_default = spec.metering.as_ref().is_some_and(|it| it.default.is_some());
    if let Some(leaf) = metering.reserve.as_deref().and_then(written_by_client)
        && metering.settle.iter().all(|usage| matches!(usage, Usage::Body(_)))
        && !has_default
    {
        let message = format!(
            "a client that leaves out \"{}\" reserves 1, and pays no more if it hangs up or asks for a stream \
             that reports no use; add a `default` the size of a large request",
            leaf.name
        );
        found.add(Kind::ClientPicksCost, at.key("cost"), message);
    }
}
