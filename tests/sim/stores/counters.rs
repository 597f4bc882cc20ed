//! One counter, under each algorithm. A status is `(remaining, reset, wait)`, in milliseconds.

use onceward::rate_limit::Budget;
use onceward::store::Action::{Peek, Refund, Reset, Shadow, Spend};
use onceward::store::Place;

use super::rig::{
    BUCKET, Backend, Counter, REFUNDABLE_BUCKET, REFUNDABLE_WINDOW, Rig, START, WINDOW,
};

on_every_backend!(
    a_window_refuses_until_its_oldest_charge_leaves,
    a_bucket_refuses_until_it_has_refilled_a_token,
    a_costly_request_waits_for_all_of_its_units,
    a_large_window_frees_a_slot_with_its_latest_charge,
    a_bucket_holds_no_more_than_its_burst,
    a_peek_tells_the_wait_and_spends_nothing,
    a_shadow_spends_only_while_it_fits,
    a_window_refunds_the_charge_that_is_named,
    a_window_refunds_nothing_for_an_expired_charge,
    a_bucket_refunds_only_what_has_not_refilled,
    a_refund_to_an_unused_counter_adds_nothing,
    a_reset_restores_the_whole_quota,
    a_counter_expires_when_it_is_as_good_as_new,
    a_clock_that_steps_back_does_not_lengthen_the_wait,
    each_client_and_each_limit_has_its_own_counter,
    workers_share_a_counter_and_tell_the_time_of_a_charge,
    local_counters_are_apart_from_those_in_redis,
);

fn a_window_refuses_until_its_oldest_charge_leaves(rig: &Rig) {
    assert_eq!(rig.count_one(WINDOW, Spend), (2, 60_000, 0));
    assert_eq!(rig.at(10_000).count_one(WINDOW, Spend), (1, 50_000, 0));
    assert_eq!(rig.at(20_000).count_one(WINDOW, Spend), (0, 40_000, 0));
    assert_eq!(rig.at(30_000).count_one(WINDOW, Spend), (0, 30_000, 30_000));
    assert_eq!(rig.at(31_000).count_one(WINDOW, Spend), (0, 29_000, 29_000));
    assert_eq!(rig.at(59_999).count_one(WINDOW, Spend), (0, 1, 1));
    assert_eq!(rig.at(60_000).count_one(WINDOW, Spend), (0, 10_000, 0));
    assert_eq!(rig.count_one(WINDOW, Spend), (0, 10_000, 10_000));
}

fn a_bucket_refuses_until_it_has_refilled_a_token(rig: &Rig) {
    assert_eq!(rig.count_one(BUCKET, Spend), (2, 20_000, 0));
    assert_eq!(rig.count_one(BUCKET, Spend), (1, 40_000, 0));
    assert_eq!(rig.count_one(BUCKET, Spend), (0, 60_000, 0));
    assert_eq!(rig.count_one(BUCKET, Spend), (0, 60_000, 20_000));
    assert_eq!(rig.at(1000).count_one(BUCKET, Spend), (0, 59_000, 19_000));
    assert_eq!(rig.at(19_999).count_one(BUCKET, Spend), (0, 40_001, 1));
    assert_eq!(rig.at(20_000).count_one(BUCKET, Spend), (0, 60_000, 0));
    assert_eq!(rig.count_one(BUCKET, Spend), (0, 60_000, 20_000));
}

fn a_costly_request_waits_for_all_of_its_units(rig: &Rig) {
    for elapsed in [0, 5000] {
        rig.at(elapsed).count_one(WINDOW, Spend);
        rig.count_one(BUCKET, Spend);
    }
    assert_eq!(rig.count_one(WINDOW.costing(2), Spend), (1, 55_000, 55_000));
    assert_eq!(rig.count_one(WINDOW.costing(3), Spend), (1, 55_000, 60_000));
    assert_eq!(rig.count_one(BUCKET.costing(2), Spend), (1, 35_000, 15_000));
    assert_eq!(rig.count_one(BUCKET.costing(3), Spend), (1, 35_000, 35_000));
    // The refusals have left the last unit.
    assert_eq!(rig.count_one(WINDOW, Spend), (0, 55_000, 0));
    assert_eq!(rig.count_one(BUCKET, Spend), (0, 55_000, 0));
}

/// Above a quota of 100, a minute has 50 slots of 1200 ms.
fn a_large_window_frees_a_slot_with_its_latest_charge(rig: &Rig) {
    let large = Counter { budget: Budget { quota: 101, capacity: 101, ..WINDOW.budget }, ..WINDOW };
    assert_eq!(rig.count_one(large, Spend), (100, 60_000, 0));
    assert_eq!(rig.at(1199).count_one(large, Spend), (99, 60_000, 0));
    assert_eq!(rig.at(1200).count_one(large, Spend), (98, 59_999, 0));
    assert_eq!(rig.at(61_198).count_one(large, Peek), (98, 1, 0));
    assert_eq!(rig.at(61_199).count_one(large, Peek), (100, 1, 0));
}

fn a_bucket_holds_no_more_than_its_burst(rig: &Rig) {
    let small = Counter { budget: Budget { capacity: 1, ..BUCKET.budget }, ..BUCKET };
    for elapsed in [0, 600_000] {
        assert_eq!(rig.at(elapsed).count_one(small, Spend), (0, 20_000, 0));
        assert_eq!(rig.count_one(small, Spend), (0, 20_000, 20_000));
    }
}

fn a_peek_tells_the_wait_and_spends_nothing(rig: &Rig) {
    for (counter, wait) in [(WINDOW, 60_000), (BUCKET, 20_000)] {
        assert_eq!(rig.count_one(counter, Peek), (3, 0, 0));
        assert_eq!(rig.count_one(counter.costing(3), Spend), (0, 60_000, 0));
        assert_eq!(rig.count_one(counter, Peek), (0, 60_000, wait));
    }
}

fn a_shadow_spends_only_while_it_fits(rig: &Rig) {
    for (counter, reset, wait) in [(WINDOW, 60_000, 60_000), (BUCKET, 40_000, 20_000)] {
        assert_eq!(rig.count_one(counter.costing(2), Shadow), (1, reset, 0));
        assert_eq!(rig.count_one(counter.costing(2), Shadow), (1, reset, wait));
        assert_eq!(rig.count_one(counter, Peek), (1, reset, 0));
    }
}

fn a_window_refunds_the_charge_that_is_named(rig: &Rig) {
    let window = REFUNDABLE_WINDOW;
    rig.count_one(window.costing(2), Spend);
    rig.at(10_000).count_one(window, Spend);
    assert_eq!(rig.count_one(window, Spend), (0, 50_000, 50_000));
    rig.count_one(window.costing(2), Refund(START));
    assert_eq!(rig.count_one(window, Peek), (2, 60_000, 0));
    assert_eq!(rig.count_one(window, Spend), (1, 60_000, 0));
}

fn a_window_refunds_nothing_for_an_expired_charge(rig: &Rig) {
    let window = REFUNDABLE_WINDOW;
    rig.count_one(window, Spend);
    rig.at(30_000).count_one(window, Spend);
    assert_eq!(rig.at(60_000).count_one(window, Refund(START)), (2, 30_000, 0));
}

fn a_bucket_refunds_only_what_has_not_refilled(rig: &Rig) {
    let bucket = REFUNDABLE_BUCKET;
    for _ in 0..3 {
        rig.count_one(bucket, Spend);
    }
    assert_eq!(rig.count_one(bucket, Spend), (0, 60_000, 20_000));
    rig.count_one(bucket, Refund(START));
    assert_eq!(rig.count_one(bucket, Spend), (0, 60_000, 0));
    // A quarter of the token has come back by itself, so the refund is worth 15 seconds.
    rig.at(5000).count_one(bucket, Refund(START));
    assert_eq!(rig.count_one(bucket, Peek), (1, 40_000, 0));
    assert_eq!(rig.at(25_000).count_one(bucket, Refund(START)), (2, 20_000, 0));
}

fn a_refund_to_an_unused_counter_adds_nothing(rig: &Rig) {
    for (counter, reset) in [(REFUNDABLE_WINDOW, 60_000), (REFUNDABLE_BUCKET, 20_000)] {
        assert_eq!(rig.count_one(counter, Refund(START)), (3, 0, 0));
        assert_eq!(rig.count_one(counter, Spend), (2, reset, 0));
    }
}

fn a_reset_restores_the_whole_quota(rig: &Rig) {
    for (counter, wait) in [(REFUNDABLE_WINDOW, 60_000), (REFUNDABLE_BUCKET, 20_000)] {
        rig.count_one(counter.costing(3), Spend);
        assert_eq!(rig.count_one(counter, Spend), (0, 60_000, wait));
        assert_eq!(rig.count_one(counter, Reset), (3, 0, 0));
        assert_eq!(rig.count_one(counter, Spend), (2, wait, 0));
    }
}

fn a_counter_expires_when_it_is_as_good_as_new(rig: &Rig) {
    for elapsed in [0, 10_000] {
        rig.at(elapsed).count_one(WINDOW, Spend);
        rig.count_one(BUCKET, Spend);
    }
    assert_eq!(rig.at(39_999).count_one(BUCKET, Peek), (2, 1, 0));
    assert_eq!(rig.at(40_000).count_one(BUCKET, Peek), (3, 0, 0));
    assert_eq!(rig.at(69_999).count_one(WINDOW, Peek), (2, 1, 0));
    assert_eq!(rig.at(70_000).count_one(WINDOW, Peek), (3, 0, 0));
}

fn a_clock_that_steps_back_does_not_lengthen_the_wait(rig: &Rig) {
    for (counter, wait) in [(WINDOW, 60_000), (BUCKET, 20_000)] {
        rig.at(600_000).count_one(counter.costing(3), Spend);
        assert_eq!(rig.at(0).count_one(counter, Spend), (0, 60_000, wait));
        assert_eq!(rig.at(10_000).count_one(counter, Spend), (0, 50_000, wait - 10_000));
    }
}

fn each_client_and_each_limit_has_its_own_counter(rig: &Rig) {
    for (counter, other_limit) in [(WINDOW, REFUNDABLE_WINDOW), (BUCKET, REFUNDABLE_BUCKET)] {
        assert_eq!(rig.count_one(counter.costing(3), Spend), (0, 60_000, 0));
        assert_eq!(rig.count_one(Counter { client: "b", ..counter }, Peek), (3, 0, 0));
        assert_eq!(rig.count_one(other_limit, Peek), (3, 0, 0));
    }
    // A limit that changes its algorithm starts afresh.
    assert_eq!(rig.count_one(Counter { budget: BUCKET.budget, ..WINDOW }, Peek), (3, 0, 0));
}

fn workers_share_a_counter_and_tell_the_time_of_a_charge(rig: &Rig) {
    rig.at(1234);
    for counter in [WINDOW, BUCKET] {
        for (worker, remaining) in [(&rig.worker, 2), (&rig.other_worker, 1), (&rig.worker, 0)] {
            let status = worker.count(Place::Primary, &[(counter, Spend)])[0];
            assert_eq!((status.remaining, status.at), (remaining, START + 1234));
        }
    }
}

fn local_counters_are_apart_from_those_in_redis(rig: &Rig) {
    assert_eq!(rig.worker.count(Place::Local, &[(WINDOW, Spend)])[0].remaining, 2);
    let expected = match rig.backend {
        // Shared data is both the primary store and the local one.
        Backend::SharedData => (2, 60_000, 0),
        Backend::OneRedis | Backend::ShardedRedis => (3, 0, 0),
    };
    assert_eq!(rig.count_one(WINDOW, Peek), expected);
}
