//! Input: stored bytes, read as each thing that is stored.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::idempotency::{Receipt, Record, StoredResponse};
use onceward::rate_limit::calendar::MONTH;
use onceward::rate_limit::{Algorithm, Budget, Counter, MAX_PERIOD_QUOTA, Terms};
use onceward::store::shared::bucket;

fuzz_target!(|bytes: &[u8]| {
    let rewritten = bucket::encode(bucket::entries(bytes), 0);
    assert!(bucket::entries(&rewritten).eq(bucket::entries(bytes)));
    assert!(rewritten.is_empty() || bytes[1..].starts_with(&rewritten[1..]));

    if let Some(record) = Record::decode(bytes) {
        let again = Record::decode(&record.encode()).unwrap();
        assert_eq!(again.expires(), record.expires());
        assert_eq!(again.found(None, 1000), record.found(None, 1000));
    }
    if let Some(receipt) = Receipt::decode(bytes) {
        assert_eq!(Receipt::decode(&receipt.encode()), Some(receipt));
    }
    if let Some((headers, body)) = StoredResponse(bytes.to_vec()).open() {
        let mut again = StoredResponse::begin(&headers, 0);
        again.append(body);
        let (kept, same) = again.open().unwrap();
        assert_eq!(same, body);
        assert!(kept.iter().all(|header| headers.iter().any(|it| it == header)));
    }
    for algorithm in [Algorithm::SlidingWindow, Algorithm::TokenBucket] {
        for (quota, window, cost) in [(3, 100, 1), (1000, 86_400_000, 7)] {
            count(Budget { algorithm, quota, capacity: quota, window, cost }, bytes);
        }
    }
    for (algorithm, terms, quota, window) in [
        (Algorithm::SlidingWindow, Terms::None, 1000, 1000),
        (Algorithm::TokenBucket, Terms::None, 1000, 1000),
        (Algorithm::FixedWindow, Terms::Anchor(7), 3, 100),
        (Algorithm::FixedWindow, Terms::Anchor(1_706_659_200_000), MAX_PERIOD_QUOTA, MONTH),
        (Algorithm::Concurrency, Terms::Holder(0), 3, 1000),
        (Algorithm::SlidingWindow, Terms::Ban(5000), 3, 100),
        (Algorithm::FixedWindow, Terms::Pause, 3, 100),
    ] {
        change(Budget { algorithm, quota, capacity: quota, window, cost: 2 }, terms, bytes);
    }
});

/// Whatever is stored, every change leaves a state that reads back, and a wait comes to an end.
fn change(budget: Budget, terms: Terms, stored: &[u8]) {
    const NOW: u64 = 150;
    let changes: [fn(&mut Counter); 10] = [
        |_| {},
        Counter::spend,
        |counter| counter.renew(&[1, 2]),
        Counter::strike,
        Counter::condense,
        Counter::reset,
        |counter| counter.refund(NOW - 50),
        |counter| counter.settle(NOW - 50, 0),
        |counter| counter.settle(NOW - 50, MAX_PERIOD_QUOTA),
        |counter| counter.pause(1000),
    ];
    for change in changes {
        let mut counter = Counter::open_with(budget, terms, Some(stored), NOW);
        change(&mut counter);
        let (standing, saved) = (counter.standing(), counter.encode());
        let at = |now| Counter::open_with(budget, terms, Some(&saved), now);
        let again = at(NOW).standing();
        assert_eq!((again.remaining, again.reset), (standing.remaining, standing.reset));
        // No clock reads more than this.
        if counter.expires() < 1 << 60 {
            assert!(at(counter.expires().max(NOW)).fits());
        }
    }
}

/// Whatever is stored, the announced wait is exact, and a charge is kept.
fn count(budget: Budget, stored: &[u8]) {
    let now = budget.window + 50;
    let counter = Counter::open(budget, Some(stored), now);
    let (standing, saved) = (counter.standing(), counter.encode());
    let after = |wait| Counter::open(budget, Some(&saved), now + wait);
    // A bucket may owe more than it now holds.
    let is_bucket = budget.algorithm == Algorithm::TokenBucket;
    assert!(standing.wait <= if is_bucket { standing.reset } else { budget.window });
    assert_eq!(after(0).standing(), standing);
    assert!(standing.fits() || !after(standing.wait - 1).fits());

    let mut later = after(standing.wait);
    let left = later.standing().remaining - budget.cost;
    later.spend();
    let charged = Counter::open(budget, Some(&later.encode()), now + standing.wait);
    assert_eq!(charged.standing().remaining, left);
}
