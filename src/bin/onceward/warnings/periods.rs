//! Fixed windows whose periods do not begin where they seem to, or do not last.

use onceward::Millis;
use onceward::rate_limit::{Algorithm, calendar};

use super::limits::written_by_client;
use super::parts::LimitPart;
use super::{Findings, Kind, Parts};
use crate::explain::utc;

const DAY: Millis = 86_400_000;

pub(super) fn check(parts: &Parts, found: &mut Findings) {
    for part in parts.limits.iter().filter(|it| it.limit.algorithm == Algorithm::FixedWindow) {
        let LimitPart { limit, at, .. } = part;
        if limit.window > DAY && (limit.is_local || parts.config.redis.is_none()) {
            let fix =
                if limit.is_local { "remove \"store\": \"local\"" } else { "add `store.redis`" };
            let message = format!(
                "this count is in one proxy's memory, so every restart gives each client its whole quota again, \
                 and each proxy has its own; {fix}"
            );
            found.add(Kind::QuotaInMemory, at.key("window"), message);
        }
        if let Some(leaf) = limit.anchor_from.as_deref().and_then(written_by_client) {
            let message = format!(
                "the client writes \"{}\", so it can make each period end at once and get a fresh quota; \
                 read the anchor from a `jwt` claim or a `property`",
                leaf.name
            );
            found.add(Kind::ClientPicksQuota, at.key("anchor_from"), message);
        }
        if let Some(message) = days_for_months(part) {
            found.add(Kind::OffCalendar, at.key("window"), message);
        }
        if limit.window > DAY && (1000..=31_000).contains(&limit.anchor) {
            let day = limit.anchor / 1000;
            let message = format!(
                "a number is a Unix time, so this is {day} seconds into 1970 and no day of the month; \
                 write a date, such as \"2026-01-{day:02}\""
            );
            found.add(Kind::OffCalendar, at.key("anchor"), message);
        }
        let written = parts.written(&at.key("anchor")).as_str();
        if let Some(message) = written.and_then(|text| moved_anchor(part, text.trim())) {
            found.add(Kind::OffCalendar, at.key("anchor"), message);
        }
    }
}

fn days_for_months(LimitPart { spec, limit, .. }: &LimitPart) -> Option<String> {
    if spec.anchor.is_some() || spec.anchor_from.is_some() || !limit.window.is_multiple_of(DAY) {
        return None;
    }
    let days = limit.window / DAY;
    let meant = match days {
        30 | 31 => "1mo",
        90 => "3mo",
        365 => "1y",
        _ => return None,
    };
    Some(format!(
        "periods of {days} days count from 1970, so they begin on no particular date; \
         write \"{meant}\" to follow the calendar, or add an `anchor`"
    ))
}

/// An offset that moves the anchor across the end of a short month. Longer months then have days
/// between the two dates.
fn moved_anchor(LimitPart { limit, .. }: &LimitPart, written: &str) -> Option<String> {
    if !limit.window.is_multiple_of(calendar::MONTH) || limit.window == 12 * calendar::MONTH {
        return None;
    }
    fn month_and_day(time: &str) -> Option<(&str, u8)> {
        let (month, day) = time.get(..10)?.rsplit_once('-')?;
        Some((month, day.parse().ok()?))
    }
    let in_utc = utc(limit.anchor);
    let ((month, day), (utc_month, utc_day)) = (month_and_day(written)?, month_and_day(&in_utc)?);
    (month != utc_month && day.max(utc_day) < 31).then(|| {
        format!(
            "the calendar is UTC's, where this is {in_utc}, so periods begin on day {utc_day} of a month and \
             not always on your day {day}; take a date where the month that ends has 31 days, or write it in UTC"
        )
    })
}
