//! Where the periods of a fixed window end, on the UTC clock and calendar.
//!
//! The Lua in `store/redis` finds the same times.

use time::format_description::well_known::Rfc3339;
use time::{Date, Month, UtcDateTime};

use crate::Millis;

const DAY: Millis = 86_400_000;
/// What a duration means by a month. A fixed window takes a multiple of it as calendar months.
pub const MONTH: Millis = 2_630_016_000;
/// What a duration means by a year.
pub const YEAR: Millis = 31_557_600_000;
/// The end of the year 9999.
pub const MAX_TIME: Millis = 253_402_300_799_999;

/// The epoch, which was a Thursday. Whole weeks begin on the Monday after it.
pub fn default_anchor(window: Millis) -> Millis {
    if window.is_multiple_of(7 * DAY) && !window.is_multiple_of(MONTH) { 4 * DAY } else { 0 }
}

/// Reads RFC 3339, a date, or a Unix time in seconds or milliseconds. A time with no offset is UTC.
pub fn parse_time(text: &[u8]) -> Option<Millis> {
    let text = str::from_utf8(text).ok()?.trim();
    let millis = match (calendar_time(text), text.parse::<f64>()) {
        (Some(time), _) => time.unix_timestamp() * 1000 + i64::from(time.millisecond()),
        // As seconds, this would be after the year 5000.
        (None, Ok(number)) if number >= 1e11 => number as i64,
        (None, Ok(number)) if number >= 0.0 => (number * 1000.0) as i64,
        (None, _) => return None,
    };
    Millis::try_from(millis).ok().filter(|millis| *millis <= MAX_TIME)
}

/// RFC 3339, also as databases and billing systems write it: `+00`, `+0000`, ` UTC` or `20260131`.
fn calendar_time(text: &str) -> Option<UtcDateTime> {
    let mut text = text.trim_end_matches(" UTC").replace(" +", "+").replace(" -", "-");
    match text.as_bytes() {
        digits @ [b'2', _, _, _, _, _, _, _] if digits.iter().all(u8::is_ascii_digit) => {
            text.insert(6, '-');
            text.insert(4, '-');
        }
        [.., b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'] => {
            text.insert(text.len() - 2, ':')
        }
        _ => {}
    }
    let read = |rest| UtcDateTime::parse(&[text.as_str(), rest].concat(), &Rfc3339).ok();
    ["", "Z", ":00", "T00:00:00Z"].into_iter().find_map(read)
}

/// The first boundary after `now`. Boundaries lie whole windows before and after `anchor`.
pub fn period_end(window: Millis, anchor: Millis, now: Millis) -> Millis {
    if window.is_multiple_of(MONTH)
        && let Some(end) = months_end((window / MONTH) as i32, anchor, now)
    {
        return end;
    }
    now + window - (now as i64 - anchor as i64).rem_euclid(window as i64) as u64
}

/// `None` only beyond the year 9999.
fn months_end(months: i32, anchor: Millis, now: Millis) -> Option<Millis> {
    let date = |time: Millis| UtcDateTime::from_unix_timestamp((time / 1000) as i64).ok();
    let number = |date: UtcDateTime| date.year() * 12 + i32::from(u8::from(date.month())) - 1;
    let (first, today) = (date(anchor)?, date(now)?);
    let boundary = |number: i32| {
        let (year, month) = (number / 12, Month::January.nth_next((number % 12) as u8));
        let day =
            Date::from_calendar_date(year, month, first.day().min(month.length(year))).ok()?;
        Some(day.midnight().as_utc().unix_timestamp() * 1000 + (anchor % DAY) as i64)
    };
    let latest = number(today) - (number(today) - number(first)).rem_euclid(months);
    match boundary(latest)? {
        end if end > now as i64 => Some(end as Millis),
        _ => Some(boundary(latest + months)? as Millis),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_time;

    #[test]
    fn every_usual_spelling_of_a_time_is_the_same_time() {
        for text in [
            "2026-01-17T00:00:00Z",
            " 2026-01-17t02:00:00.000+02:00 ",
            "2026-01-17T00:00:00",
            "2026-01-17 00:00:00+00",
            "2026-01-16T19:00:00-0500",
            "2026-01-17 00:00:00 UTC",
            "2026-01-17 01:00:00 +0100",
            "2026-01-17 00:00:00 +0000 UTC",
            "2026-01-17",
            "20260117",
            "1768608000",
            "1.768608e9",
            "1768608000000",
        ] {
            assert_eq!(parse_time(text.as_bytes()), Some(1_768_608_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_none() {
        for text in
            ["", "soon", "2026-02-30", "17/01/2026", "-1", "NaN", "inf", "1969-12-31", "+éé"]
        {
            assert_eq!(parse_time(text.as_bytes()), None, "{text}");
        }
    }
}
