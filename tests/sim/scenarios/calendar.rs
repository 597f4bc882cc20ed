//! Fixed windows on the calendar, on every store and both drivers.

use onceward::Millis;
use serde_json::{Value, json};

use crate::calendar::utc;
use crate::proxy::{DAY, HOUR, MINUTE, Plan, SECOND, Setup, Sim, Site, WALL_CLOCK_LAG};

const QUOTA: usize = 2;

fn config(window: &str, anchor: Option<&str>) -> Value {
    json!({
        "attributes": { "billed_from": { "header": "billed-from" } },
        "store": { "max_memory": "64KiB" },
        "limits": [{
            "name": "plan", "algorithm": "fixed_window", "quota": QUOTA, "window": window,
            "anchor": anchor, "anchor_from": "billed_from", "refund_on": [500], "by": ["bearer"],
        }],
    })
}

fn everywhere(config: &Value, wall_clock: Millis, case: impl Fn(&Sim, &Site)) {
    for site in Site::all() {
        case(&site.start(config, Setup { wall_clock, latency: 0, ..Setup::default() }), &site);
    }
}

fn get() -> Plan {
    Plan::new("GET /")
}

/// Steps the wall clock, so that it says `time` once every worker has noticed.
fn step_to(sim: &Sim, time: Millis) {
    sim.set_wall_clock(time - WALL_CLOCK_LAG);
    sim.skip(WALL_CLOCK_LAG);
}

/// Lets time pass on both clocks.
fn wait_until(sim: &Sim, time: Millis) {
    sim.skip(time - sim.wall_clock());
}

#[track_caller]
fn assert_refused_until(sim: &Sim, plan: &Plan, end: Millis) {
    assert_eq!(sim.ask(plan).retry_after(), Some((end - sim.wall_clock()).div_ceil(SECOND)));
}

/// Each period gives one quota, announces its end, and lasts to its last millisecond.
#[track_caller]
fn assert_periods(sim: &Sim, plan: &Plan, ends: &[Millis]) {
    for &end in ends {
        assert_eq!(sim.admitted(QUOTA + 2, plan), QUOTA);
        assert_refused_until(sim, plan, end);
        wait_until(sim, end - 1);
        assert_refused_until(sim, plan, end);
        wait_until(sim, end);
    }
}

fn check(window: &str, anchor: Option<&str>, start: Millis, ends: &[Millis]) {
    everywhere(&config(window, anchor), start, |sim, _| assert_periods(sim, &get(), ends));
}

#[test]
fn a_leap_day_is_a_day_and_a_part_of_february() {
    let start = utc(2028, 2, 28) + HOUR;
    check("1d", None, start, &[utc(2028, 2, 29), utc(2028, 3, 1)]);
    check("1mo", None, start, &[utc(2028, 3, 1), utc(2028, 4, 1)]);
}

#[test]
fn a_year_from_a_leap_day_ends_on_the_28th_until_the_next_one() {
    let ends = [(2025, 28), (2026, 28), (2027, 28), (2028, 29), (2029, 28)];
    check("1y", Some("2024-02-29"), utc(2024, 2, 29), &ends.map(|(year, day)| utc(year, 2, day)));
}

#[test]
fn the_year_2000_has_a_leap_day_and_2100_has_none() {
    for (year, day) in [(2000, 29), (2100, 28)] {
        let ends = [utc(year, 2, day), utc(year, 3, 30)];
        check("1mo", Some("2026-01-30"), utc(year, 2, 1), &ends);
    }
}

#[test]
fn an_anchor_on_the_31st_takes_each_short_months_last_day_and_returns() {
    let ends = [(2, 28), (3, 31), (4, 30), (5, 31), (6, 30), (7, 31), (8, 31), (9, 30)];
    let ends = ends.map(|(month, day)| utc(2027, month, day) + 9 * HOUR);
    check("1mo", Some("2027-01-31T09:00:00Z"), utc(2027, 2, 1), &ends);
}

#[test]
fn periods_cross_the_end_of_a_year() {
    let (start, new_year) = (utc(2026, 12, 31) + 23 * HOUR, utc(2027, 1, 1));
    check("1mo", None, start, &[new_year, utc(2027, 2, 1)]);
    check("3mo", None, start, &[new_year, utc(2027, 4, 1)]);
    check("1y", None, start, &[new_year, utc(2028, 1, 1)]);
    check("3mo", Some("2026-11-30"), start, &[utc(2027, 2, 28), utc(2027, 5, 30)]);
}

#[test]
fn weeks_begin_on_a_monday() {
    check("7d", None, utc(2026, 12, 30), &[utc(2027, 1, 4), utc(2027, 1, 11)]);
}

#[test]
fn an_anchor_may_lie_in_the_future() {
    let start = utc(2027, 2, 1);
    check("1mo", Some("2031-08-31"), start, &[utc(2027, 2, 28), utc(2027, 3, 31)]);
    check("1d", Some("2031-08-31T06:30:00Z"), start, &[start + 6 * HOUR + 30 * MINUTE]);
}

#[test]
fn an_anchor_with_an_offset_falls_on_its_day_in_utc() {
    let ends = [utc(2027, 3, 28), utc(2027, 4, 28)].map(|day| day + 22 * HOUR);
    check("1mo", Some("2027-03-01T00:00:00+02:00"), utc(2027, 3, 5), &ends);
}

#[test]
fn a_new_anchor_applies_only_after_the_stored_end() {
    everywhere(&config("1mo", None), utc(2027, 1, 20), |sim, _| {
        assert_eq!(sim.admitted(QUOTA, &get().header("billed-from", "2026-06-10")), QUOTA);
        let moved = get().header("billed-from", "2027-01-25");
        wait_until(sim, utc(2027, 1, 26));
        assert_refused_until(sim, &moved, utc(2027, 2, 10));
        wait_until(sim, utc(2027, 2, 10));
        assert_periods(sim, &moved, &[utc(2027, 2, 25), utc(2027, 3, 25)]);
    });
}

#[test]
fn a_changed_window_keeps_the_count_until_the_earlier_end() {
    for (old, new, next) in [("1mo", "1d", utc(2027, 1, 22)), ("1d", "1mo", utc(2027, 2, 1))] {
        everywhere(&config(old, None), utc(2027, 1, 20) + HOUR, |sim, site| {
            assert_eq!(sim.admitted(QUOTA, &get()), QUOTA);
            sim.reload(&site.config(&config(new, None)));
            assert_refused_until(sim, &get(), utc(2027, 1, 21));
            wait_until(sim, utc(2027, 1, 21));
            assert_periods(sim, &get(), &[next]);
        });
    }
}

#[test]
fn a_step_back_within_a_period_gives_nothing_and_keeps_its_end() {
    let end = utc(2027, 2, 1);
    everywhere(&config("1mo", None), utc(2027, 1, 20), |sim, _| {
        assert_eq!(sim.admitted(1, &get()), 1);
        step_to(sim, utc(2027, 1, 20) - 30 * MINUTE);
        assert_eq!(sim.admitted(QUOTA, &get()), QUOTA - 1);
        wait_until(sim, end - 1);
        assert_refused_until(sim, &get(), end);
        wait_until(sim, end);
        assert_eq!(sim.admitted(QUOTA, &get()), QUOTA);
    });
}

#[test]
fn a_step_back_across_a_boundary_gives_neither_period_twice() {
    let (boundary, end) = (utc(2027, 2, 1), utc(2027, 3, 1));
    for spent_after in [0, QUOTA] {
        everywhere(&config("1mo", None), boundary - MINUTE, |sim, _| {
            assert_eq!(sim.admitted(QUOTA, &get()), QUOTA);
            wait_until(sim, boundary + MINUTE);
            // The simulator's Redis drops what has expired only when it is called.
            sim.ask(&get().bearer("another"));
            assert_eq!(sim.admitted(spent_after, &get()), spent_after);
            step_to(sim, boundary - MINUTE);
            assert_refused_until(sim, &get(), if spent_after == 0 { boundary } else { end });
            wait_until(sim, boundary);
            assert_eq!(sim.admitted(QUOTA + 2, &get()), QUOTA - spent_after);
            assert_refused_until(sim, &get(), end);
        });
    }
}

#[test]
fn after_a_step_back_of_days_a_month_still_lasts_its_full_length() {
    let end = utc(2027, 2, 1);
    everywhere(&config("1mo", None), utc(2027, 1, 20), |sim, _| {
        assert_eq!(sim.admitted(QUOTA, &get()), QUOTA);
        step_to(sim, utc(2027, 1, 18));
        for time in [end - 2 * DAY, end - 1] {
            // Shared data learns of the step from the first of these, and keeps the count longer.
            wait_until(sim, time);
            assert_refused_until(sim, &get(), end);
        }
    });
}

#[test]
fn a_step_forward_ends_a_period() {
    everywhere(&config("1mo", None), utc(2027, 1, 20), |sim, _| {
        assert_eq!(sim.admitted(QUOTA, &get()), QUOTA);
        step_to(sim, utc(2027, 2, 1));
        assert_periods(sim, &get(), &[utc(2027, 3, 1)]);
    });
}

#[test]
fn a_refund_reaches_only_the_period_that_was_charged() {
    for (delay, left) in [(SECOND - 1, QUOTA), (3 * SECOND, 0)] {
        everywhere(&config("1mo", None), utc(2027, 2, 1) - SECOND, |sim, _| {
            let failing = sim.start(&get().answered(500, delay));
            sim.run(delay.min(SECOND));
            assert_eq!(sim.admitted(QUOTA - left, &get()), QUOTA - left);
            sim.finish(&failing);
            assert_eq!(sim.admitted(QUOTA + 2, &get()), left);
        });
    }
}

#[test]
fn a_quota_of_a_trillion_is_counted_to_the_unit() {
    let config = json!({
        "attributes": { "size": { "header": "size" } },
        "limits": [{
            "name": "bytes", "algorithm": "fixed_window", "quota": 1_000_000_000_000_u64, "window": "1mo",
            "cost": { "reserve": "size" },
        }],
    });
    everywhere(&config, utc(2027, 1, 20), |sim, _| {
        let ask = |size| sim.ask(&get().header("size", size));
        assert_eq!(ask("999999999998").remaining("bytes"), 2);
        assert_eq!(["3", "2", "1"].map(|size| ask(size).status()), [429, 201, 429]);
    });
}
