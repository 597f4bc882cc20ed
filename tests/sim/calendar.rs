//! The UTC calendar, by counting years and months one at a time. It shares nothing with the filter's.

use fastrand::Rng;
use onceward::Millis;

use crate::proxy::DAY;

fn days_in_month(year: u64, month: u64) -> u64 {
    match month {
        2 if year.is_multiple_of(400) => 29,
        2 if year.is_multiple_of(100) => 28,
        2 if year.is_multiple_of(4) => 29,
        2 => 28,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Each month from 1970 on: its year, its number and the time at which it begins.
fn months() -> impl Iterator<Item = (u64, u64, Millis)> {
    std::iter::successors(Some((1970, 1, 0)), |&(year, month, start)| {
        Some((year + month / 12, month % 12 + 1, start + days_in_month(year, month) * DAY))
    })
}

/// The midnight with which a day begins.
pub fn utc(year: u64, month: u64, day: u64) -> Millis {
    assert!((1..=days_in_month(year, month)).contains(&day), "no {year}-{month}-{day}");
    months().find(|it| (it.0, it.1) == (year, month)).unwrap().2 + (day - 1) * DAY
}

/// The year, the month and the day.
pub fn date_of(time: Millis) -> (u64, u64, u64) {
    let (year, month, start) = months().take_while(|it| it.2 <= time).last().unwrap();
    (year, month, (time - start) / DAY + 1)
}

pub fn rfc3339(time: Millis) -> String {
    let ((year, month, day), seconds) = (date_of(time), time % DAY / 1000);
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{:03}Z", time % 1000)
}

/// Mostly near a month's end, in a year that tests the leap rules.
pub fn awkward_time(rng: &mut Rng) -> Millis {
    let year = rng.choice([1999, 2000, 2023, 2024, 2027, 2028, 2099, 2100]).unwrap();
    let month = rng.choice([1, 1, 2, 2, 3, 4, 8, 12]).unwrap();
    let day = rng.choice([1, 15, 28, 29, 30, 31, 31]).unwrap().min(days_in_month(year, month));
    utc(year, month, day) + rng.choice([0, 0, DAY / 2, DAY - 1]).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub enum Length {
    Span(Millis),
    Months(u64),
}

/// The periods of a fixed window.
#[derive(Clone, Copy, Debug)]
pub struct Periods {
    pub length: Length,
    /// One of them begins at this time.
    pub anchor: Millis,
}

impl Periods {
    /// The end of the period that holds `time`.
    pub fn end_after(&self, time: Millis) -> Millis {
        match self.length {
            Length::Span(span) => {
                let offset = self.anchor % span;
                offset + (time - offset) / span * span + span
            }
            Length::Months(count) => {
                let (year, month, day) = date_of(self.anchor);
                let is_due = |it: &(u64, u64, _)| {
                    (12 * it.0 + it.1).abs_diff(12 * year + month).is_multiple_of(count)
                };
                let mut boundaries = months().filter(is_due).map(|(year, month, start)| {
                    start + (day.min(days_in_month(year, month)) - 1) * DAY + self.anchor % DAY
                });
                boundaries.find(|boundary| *boundary > time).unwrap()
            }
        }
    }
}

/// The times are those of `date -u`.
#[test]
fn the_model_knows_some_dates() {
    for (date, seconds) in [
        ((1970, 1, 1), 0),
        ((2000, 2, 29), 951_782_400),
        ((2024, 12, 31), 1_735_603_200),
        ((2100, 3, 1), 4_107_542_400),
    ] {
        assert_eq!(utc(date.0, date.1, date.2), seconds * 1000);
        assert_eq!(date_of(seconds * 1000 + DAY - 1), date);
    }
}
