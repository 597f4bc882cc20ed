//! A request spends on all of its limits or on none. A status is `(remaining, reset, wait)`.
//!
//! One Redis checks and charges in one script. Shared data and shards have a gap between the two,
//! and undo their charges after losing a race in it. The caller must see no difference.

use onceward::store::Action::{Peek, Shadow, Spend};

use super::rig::{BUCKET, Counter, REFUNDABLE_BUCKET, REFUNDABLE_WINDOW, Rig, Status, WINDOW};

on_every_backend!(
    a_request_that_fits_spends_on_every_limit,
    one_refusal_leaves_the_limits_before_and_after_it_unspent,
    each_limit_that_refuses_tells_its_own_wait,
    a_full_shadow_or_peek_refuses_nothing,
    a_refusal_leaves_a_shadow_unspent,
    losing_the_last_unit_of_a_window_costs_nothing_elsewhere,
    losing_the_last_token_of_a_bucket_costs_nothing_elsewhere,
    a_lost_race_leaves_earlier_charges_and_shadows_as_they_were,
    a_race_with_room_for_both_counts_both,
    losing_the_last_unit_of_a_shadow_refuses_nothing,
);

const UNSPENT: Status = (3, 0, 0);

fn peek<const N: usize>(rig: &Rig, counters: [Counter; N]) -> [Status; N] {
    counters.map(|counter| rig.count_one(counter, Peek))
}

fn a_request_that_fits_spends_on_every_limit(rig: &Rig) {
    let spent = [(2, 60_000, 0), (1, 40_000, 0)];
    assert_eq!(rig.count(&[(WINDOW, Spend), (BUCKET.costing(2), Spend)]), spent);
    assert_eq!(peek(rig, [WINDOW, BUCKET]), spent);
}

fn one_refusal_leaves_the_limits_before_and_after_it_unspent(rig: &Rig) {
    for (full, wait) in [(REFUNDABLE_WINDOW, 60_000), (REFUNDABLE_BUCKET, 20_000)] {
        rig.count_one(full.costing(3), Spend);
        let statuses = rig.count(&[(WINDOW, Spend), (full, Spend), (BUCKET, Spend)]);
        assert_eq!(statuses, [UNSPENT, (0, 60_000, wait), UNSPENT]);
        assert_eq!(peek(rig, [WINDOW, BUCKET]), [UNSPENT, UNSPENT]);
    }
}

fn each_limit_that_refuses_tells_its_own_wait(rig: &Rig) {
    rig.count(&[(WINDOW.costing(3), Spend), (BUCKET.costing(3), Spend)]);
    let request = [(WINDOW, Spend), (BUCKET, Spend)];
    assert_eq!(rig.at(5000).count(&request), [(0, 55_000, 55_000), (0, 55_000, 15_000)]);
    assert_eq!(rig.at(20_000).count(&request), [(0, 40_000, 40_000), (1, 40_000, 0)]);
    assert_eq!(rig.at(60_000).count(&request), [(2, 60_000, 0), (2, 20_000, 0)]);
}

fn a_full_shadow_or_peek_refuses_nothing(rig: &Rig) {
    rig.count_one(WINDOW.costing(3), Spend);
    let full = (0, 60_000, 60_000);
    assert_eq!(rig.count(&[(WINDOW, Shadow), (BUCKET, Spend)]), [full, (2, 20_000, 0)]);
    assert_eq!(rig.count(&[(WINDOW, Peek), (BUCKET, Spend)]), [full, (1, 40_000, 0)]);
}

fn a_refusal_leaves_a_shadow_unspent(rig: &Rig) {
    rig.count_one(WINDOW.costing(3), Spend);
    assert_eq!(rig.count(&[(BUCKET, Shadow), (WINDOW, Spend)]), [UNSPENT, (0, 60_000, 60_000)]);
    assert_eq!(peek(rig, [BUCKET]), [UNSPENT]);
}

fn losing_the_last_unit_of_a_window_costs_nothing_elsewhere(rig: &Rig) {
    rig.count_one(WINDOW.costing(2), Spend);
    let request = [(BUCKET, Spend), (WINDOW, Spend), (REFUNDABLE_WINDOW, Spend)];
    let expected = [UNSPENT, (0, 60_000, 60_000), UNSPENT];
    assert_eq!(rig.count_in_race(&request, WINDOW), expected);
    assert_eq!(peek(rig, [BUCKET, WINDOW, REFUNDABLE_WINDOW]), expected);
}

fn losing_the_last_token_of_a_bucket_costs_nothing_elsewhere(rig: &Rig) {
    rig.count_one(BUCKET.costing(2), Spend);
    let request = [(WINDOW, Spend), (BUCKET, Spend), (REFUNDABLE_BUCKET, Spend)];
    let expected = [UNSPENT, (0, 60_000, 20_000), UNSPENT];
    assert_eq!(rig.count_in_race(&request, BUCKET), expected);
    assert_eq!(peek(rig, [WINDOW, BUCKET, REFUNDABLE_BUCKET]), expected);
}

fn a_lost_race_leaves_earlier_charges_and_shadows_as_they_were(rig: &Rig) {
    let contested = REFUNDABLE_WINDOW;
    let request = [(WINDOW, Spend), (BUCKET, Shadow), (contested, Spend)];
    rig.count(&[(WINDOW.costing(2), Spend), (BUCKET, Spend), (contested.costing(2), Spend)]);
    // The undone charge took the window's last unit, and the window must not seem to refuse.
    let expected = [(1, 55_000, 0), (2, 15_000, 0), (0, 55_000, 55_000)];
    assert_eq!(rig.at(5000).count_in_race(&request, contested), expected);
    assert_eq!(peek(rig, [WINDOW, BUCKET, contested]), expected);
}

fn a_race_with_room_for_both_counts_both(rig: &Rig) {
    let expected = [(2, 20_000, 0), (1, 60_000, 0)];
    assert_eq!(rig.count_in_race(&[(BUCKET, Spend), (WINDOW, Spend)], WINDOW), expected);
    assert_eq!(peek(rig, [BUCKET, WINDOW]), expected);
}

fn losing_the_last_unit_of_a_shadow_refuses_nothing(rig: &Rig) {
    rig.count_one(WINDOW.costing(2), Spend);
    let expected = [(2, 20_000, 0), (0, 60_000, 60_000)];
    assert_eq!(rig.count_in_race(&[(BUCKET, Spend), (WINDOW, Shadow)], WINDOW), expected);
    assert_eq!(peek(rig, [BUCKET, WINDOW]), expected);
}
