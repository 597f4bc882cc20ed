//! The record of one operation, from its claim to its expiry.

use onceward::Millis;
use onceward::headers::Headers;
use onceward::idempotency::Command::{Abandon, Fetch, Read, Release};
use onceward::idempotency::Found::Nothing;
use onceward::idempotency::{
    Command, Digest, Fingerprint, Found, Kind, Operation, Outcome, Receipt, StoredResponse,
};
use onceward::store::Place;

use super::rig::{Backend, Rig};
use crate::proxy::{HOUR, MINUTE, SECOND};

on_every_backend!(
    the_first_claim_wins_on_every_worker,
    a_claim_that_is_sent_again_still_wins,
    a_renewal_extends_the_lease,
    a_lapsed_lease_is_unknown_and_not_free,
    a_lapsed_lease_is_taken_over_only_after_one_grace,
    a_grace_does_not_touch_a_live_lease,
    a_renewal_during_the_grace_earns_another,
    the_owner_of_a_lapsed_lease_may_still_finish,
    a_release_or_an_abandon_frees_the_key,
    a_claim_that_arrives_after_its_abandon_is_void_in_redis,
    a_finish_keeps_the_receipt_and_the_response,
    a_finish_without_a_response_keeps_the_receipt,
    an_unknown_outcome_is_retried_only_by_the_same_request,
    a_finished_record_is_final,
    a_large_response_is_fetched_apart_from_redis,
    a_bind_needs_no_claim_and_yields_only_to_a_finished_record,
    a_bind_replaces_a_claim_or_an_unknown_outcome,
    a_wrong_owner_changes_nothing,
    the_ttl_runs_from_the_first_claim,
    a_finish_whose_claim_is_lost_starts_the_ttl,
    a_running_operation_outlives_its_ttl,
    local_records_are_apart_from_those_in_redis,
);

const TTL: Millis = 10 * MINUTE;
const LEASE: Millis = 30 * SECOND;

const HEAD: Digest = [7; 16];
const FIRST: Operation = Operation { kind: Kind::Key, id: [1; 16], head: HEAD, owner: 1 };
/// A retry of the same request.
const RETRY: Operation = Operation { owner: 2, ..FIRST };
/// Another request with the same key.
const MISMATCH: Operation = Operation { head: [8; 16], owner: 3, ..FIRST };

const CLAIM: Command = Command::Claim { ttl: TTL, lease: LEASE, retry_unknown: false };
const RECLAIM: Command = Command::Claim { ttl: TTL, lease: LEASE, retry_unknown: true };
const RENEW: Command = Command::Renew { lease: LEASE };
const GRACE: Command = Command::Grace { lease: LEASE };

const RUNNING: Found = Found::Running { head: HEAD, first: None };
const UNKNOWN: Found = Found::Ended { head: HEAD, outcome: Outcome::Unknown, first: None };

fn finish(outcome: Outcome) -> Command {
    Command::Finish { ttl: TTL, outcome }
}

fn bind(outcome: Outcome) -> Command {
    Command::Bind { ttl: TTL, outcome }
}

fn ended(outcome: Outcome) -> Found {
    Found::Ended { head: HEAD, outcome, first: None }
}

fn headers() -> Headers {
    Headers::from_iter([(":status", "201"), ("location", "/orders/1")])
}

fn receipt() -> Receipt {
    Receipt::new(Fingerprint::default(), &headers())
}

fn response(body: &[u8]) -> StoredResponse {
    let mut response = StoredResponse::begin(&headers(), body.len());
    response.append(body);
    response
}

fn done(body: &[u8]) -> Outcome {
    Outcome::Done(receipt(), Some(response(body)))
}

fn read(rig: &Rig) -> Found {
    rig.apply(RETRY, Read)
}

fn the_first_claim_wins_on_every_worker(rig: &Rig) {
    assert_eq!(read(rig), Nothing);
    assert_eq!(rig.apply(FIRST, CLAIM), Nothing);
    assert_eq!(read(rig), RUNNING);
    assert_eq!(rig.apply(RETRY, CLAIM), RUNNING);
    assert_eq!(rig.apply(RETRY, RECLAIM), RUNNING);
    assert_eq!(rig.other_worker.apply(Place::Primary, MISMATCH, CLAIM), RUNNING);
    assert_eq!(rig.apply(Operation { id: [2; 16], ..RETRY }, CLAIM), Nothing);
}

fn a_claim_that_is_sent_again_still_wins(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(rig.at(SECOND).apply(FIRST, CLAIM), Nothing);
    assert_eq!(read(rig.at(SECOND + LEASE - 1)), RUNNING);
}

fn a_renewal_extends_the_lease(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(rig.at(20 * SECOND).apply(FIRST, RENEW), Nothing);
    assert_eq!(read(rig.at(50 * SECOND - 1)), RUNNING);
    assert_eq!(read(rig.at(50 * SECOND)), UNKNOWN);
}

fn a_lapsed_lease_is_unknown_and_not_free(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(rig.at(LEASE - 1).apply(RETRY, CLAIM), RUNNING);
    assert_eq!(rig.at(LEASE).apply(RETRY, CLAIM), UNKNOWN);
}

fn a_lapsed_lease_is_taken_over_only_after_one_grace(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(rig.at(LEASE).apply(RETRY, RECLAIM), UNKNOWN);
    assert_eq!(rig.apply(RETRY, GRACE), Nothing);
    assert_eq!(rig.at(2 * LEASE - 1).apply(RETRY, RECLAIM), RUNNING);
    rig.at(2 * LEASE).apply(RETRY, GRACE);
    assert_eq!(rig.apply(RETRY, CLAIM), UNKNOWN);
    assert_eq!(rig.apply(RETRY, RECLAIM), Nothing);

    rig.apply(FIRST, finish(done(b"first")));
    assert_eq!(read(rig), RUNNING);
    rig.apply(RETRY, finish(done(b"second")));
    assert_eq!(read(rig), ended(done(b"second")));
}

fn a_grace_does_not_touch_a_live_lease(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.at(LEASE - 1).apply(RETRY, GRACE);
    assert_eq!(rig.at(LEASE).apply(RETRY, RECLAIM), UNKNOWN);
}

fn a_renewal_during_the_grace_earns_another(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.at(LEASE).apply(RETRY, GRACE);
    rig.apply(FIRST, RENEW);
    assert_eq!(rig.at(2 * LEASE).apply(RETRY, RECLAIM), UNKNOWN);
    rig.apply(RETRY, GRACE);
    assert_eq!(read(rig), RUNNING);
}

fn the_owner_of_a_lapsed_lease_may_still_finish(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(read(rig.at(2 * LEASE)), UNKNOWN);
    rig.apply(FIRST, finish(done(b"late")));
    assert_eq!(read(rig), ended(done(b"late")));
}

fn a_release_or_an_abandon_frees_the_key(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    assert_eq!(rig.apply(FIRST, Release), Nothing);
    assert_eq!(rig.apply(RETRY, CLAIM), Nothing);
    assert_eq!(rig.apply(RETRY, Abandon), Nothing);
    assert_eq!(rig.apply(MISMATCH, CLAIM), Nothing);
    assert_eq!(read(rig), Found::Running { head: MISMATCH.head, first: None });
}

fn a_claim_that_arrives_after_its_abandon_is_void_in_redis(rig: &Rig) {
    assert_eq!(rig.apply(FIRST, Abandon), Nothing);
    // Another request comes and goes in between.
    assert_eq!(rig.apply(RETRY, CLAIM), Nothing);
    rig.apply(RETRY, Release);
    rig.at(MINUTE).apply(FIRST, CLAIM);
    let expected = match rig.backend {
        // No command to shared data can be overtaken, so it need not remember an abandon.
        Backend::SharedData => UNKNOWN,
        Backend::OneRedis | Backend::ShardedRedis => Nothing,
    };
    assert_eq!(read(rig.at(MINUTE + LEASE)), expected);
}

fn a_finish_keeps_the_receipt_and_the_response(rig: &Rig) {
    for (kind, id) in [(Kind::Key, [1; 16]), (Kind::Id, [2; 16])] {
        let [first, retry] = [FIRST, RETRY].map(|it| Operation { kind, id, ..it });
        rig.apply(first, CLAIM);
        assert_eq!(rig.apply(first, finish(done(b"\0\xff\r\n"))), Nothing);
        for command in [Read, CLAIM, RECLAIM] {
            assert_eq!(rig.apply(retry, command), ended(done(b"\0\xff\r\n")));
        }
    }
}

fn a_finish_without_a_response_keeps_the_receipt(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.apply(FIRST, finish(Outcome::Done(receipt(), None)));
    assert_eq!(rig.apply(RETRY, RECLAIM), ended(Outcome::Done(receipt(), None)));
}

fn an_unknown_outcome_is_retried_only_by_the_same_request(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.apply(FIRST, finish(Outcome::Unknown));
    assert_eq!(rig.apply(RETRY, CLAIM), UNKNOWN);
    assert_eq!(rig.apply(MISMATCH, RECLAIM), UNKNOWN);
    // Its owner has ended, so there is no grace to wait for.
    assert_eq!(rig.apply(RETRY, RECLAIM), Nothing);
    assert_eq!(read(rig), RUNNING);
}

fn a_finished_record_is_final(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.apply(FIRST, finish(done(b"first")));
    for command in [CLAIM, RENEW, GRACE, Release, Abandon, finish(done(b"again"))] {
        rig.apply(FIRST, command.clone());
        assert_eq!(read(rig), ended(done(b"first")), "after {command:?}");
    }
}

fn a_large_response_is_fetched_apart_from_redis(rig: &Rig) {
    let of_size = |size| done(&vec![b'x'; size - response(b"").0.len()]);
    let (small, large) = (of_size(16_384), of_size(16_385));
    let other_key = Operation { id: [2; 16], ..FIRST };
    rig.apply(other_key, bind(small.clone()));
    assert_eq!(rig.apply(other_key, CLAIM), ended(small));

    rig.apply(FIRST, CLAIM);
    rig.apply(FIRST, finish(large.clone()));
    assert_eq!(read(rig), ended(large.clone()));
    let claimed = rig.apply(RETRY, CLAIM);
    if rig.backend == Backend::SharedData {
        // It has the response at hand, so nothing is ever fetched from it.
        return assert_eq!(claimed, ended(large));
    }
    // The request may yet be refused, so Redis sends only the size, which ends the stand-in.
    let Found::Ended { head: HEAD, outcome: Outcome::Done(kept, Some(stand_in)), .. } = claimed
    else {
        panic!("the claim finds {claimed:?}");
    };
    assert_eq!(kept, receipt());
    assert!(stand_in.open().is_none());
    assert!(stand_in.0.ends_with(&16_385_u64.to_le_bytes()));
    assert_eq!(rig.apply(RETRY, Fetch { size: 16_385 }), ended(large));
}

fn a_bind_needs_no_claim_and_yields_only_to_a_finished_record(rig: &Rig) {
    assert_eq!(rig.apply(FIRST, bind(done(b"first"))), Nothing);
    assert_eq!(rig.at(MINUTE).apply(MISMATCH, bind(done(b"second"))), Nothing);
    assert_eq!(read(rig.at(TTL - 1)), ended(done(b"first")));
    assert_eq!(read(rig.at(TTL)), Nothing);
}

fn a_bind_replaces_a_claim_or_an_unknown_outcome(rig: &Rig) {
    rig.apply(MISMATCH, CLAIM);
    rig.apply(FIRST, bind(Outcome::Unknown));
    assert_eq!(read(rig), UNKNOWN);
    rig.at(MINUTE).apply(RETRY, bind(done(b"bound")));
    assert_eq!(read(rig.at(MINUTE + TTL - 1)), ended(done(b"bound")));
    assert_eq!(read(rig.at(MINUTE + TTL)), Nothing);
}

fn a_wrong_owner_changes_nothing(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.at(LEASE - 1);
    for command in [RENEW, Release, Abandon, finish(done(b"wrong")), finish(Outcome::Unknown)] {
        assert_eq!(rig.apply(RETRY, command.clone()), Nothing);
        assert_eq!(read(rig), RUNNING, "after {command:?}");
    }
    assert_eq!(read(rig.at(LEASE)), UNKNOWN);
    rig.apply(FIRST, finish(done(b"right")));
    assert_eq!(read(rig), ended(done(b"right")));
}

fn the_ttl_runs_from_the_first_claim(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.at(10 * SECOND).apply(FIRST, finish(Outcome::Unknown));
    rig.at(20 * SECOND).apply(RETRY, RECLAIM);
    rig.at(30 * SECOND).apply(RETRY, RENEW);
    rig.at(40 * SECOND).apply(RETRY, finish(done(b"old")));
    assert_eq!(rig.at(TTL - 1).apply(FIRST, CLAIM), ended(done(b"old")));
    assert_eq!(rig.at(TTL).apply(FIRST, CLAIM), Nothing);
    // The old response has gone with its record.
    rig.apply(FIRST, finish(Outcome::Done(receipt(), None)));
    assert_eq!(read(rig), ended(Outcome::Done(receipt(), None)));
}

fn a_finish_whose_claim_is_lost_starts_the_ttl(rig: &Rig) {
    rig.apply(FIRST, RENEW);
    assert_eq!(read(rig), Nothing);
    rig.at(MINUTE).apply(FIRST, finish(done(b"kept")));
    assert_eq!(read(rig.at(MINUTE + TTL - 1)), ended(done(b"kept")));
    assert_eq!(read(rig.at(MINUTE + TTL)), Nothing);
}

fn a_running_operation_outlives_its_ttl(rig: &Rig) {
    rig.apply(FIRST, CLAIM);
    rig.at(TTL - SECOND).apply(FIRST, RENEW);
    assert_eq!(read(rig.at(TTL)), RUNNING);
    // A lapsed lease waits an hour for a retry to start its grace.
    let lapses = TTL - SECOND + LEASE;
    assert_eq!(read(rig.at(lapses + HOUR - 1)), UNKNOWN);
    assert_eq!(read(rig.at(lapses + HOUR)), Nothing);
}

fn local_records_are_apart_from_those_in_redis(rig: &Rig) {
    assert_eq!(rig.worker.apply(Place::Local, FIRST, CLAIM), Nothing);
    assert_eq!(rig.other_worker.apply(Place::Local, RETRY, CLAIM), RUNNING);
    let expected = match rig.backend {
        // Shared data is both the primary store and the local one.
        Backend::SharedData => RUNNING,
        Backend::OneRedis | Backend::ShardedRedis => Nothing,
    };
    assert_eq!(read(rig), expected);
}
