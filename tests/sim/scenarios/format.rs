//! Shared data outlives a module, so each release must read what earlier ones wrote.

use serde_json::{Value, json};

use crate::proxy::{Handler, MINUTE, Plan, SECOND, Setup, Sim};

pub type Stored = Vec<(Vec<u8>, Vec<u8>)>;

/// What `write` left, as printed by the first test. Add a file for a new format; never rewrite one.
const FORMAT_1: &str = include_str!("format-1.txt");

fn config() -> Value {
    let limit = |name, algorithm| json!({ "name": name, "algorithm": algorithm, "quota": 2, "window": "1h", "by": ["bearer", "ip"] });
    json!({
        "store": { "max_memory": "64KiB" },
        "attributes": { "id": { "query": "id" } },
        "idempotency": { "scope": ["bearer"], "max_response": "1KiB" },
        "routes": [
            { "match": "/window", "limits": [limit("window", "sliding_window")] },
            { "match": "/bucket", "limits": [limit("bucket", "token_bucket")] },
            { "match": "/orders", "dedupe": { "by": ["id"] } },
        ],
    })
}

fn post(path: &str) -> Plan {
    Plan::new(&format!("POST {path}")).bearer("token").json(&json!({ "amount": 1 }))
}

fn write(sim: &Sim) {
    let keyed = |key| post("/pay?to=7").key(key);
    sim.ask(&keyed("answered"));
    sim.ask(&post("/orders?id=7"));
    sim.ask(&keyed("unknown").answered(504, 0));
    sim.ask(&Plan { handler: Handler { size: 2000, ..Handler::default() }, ..keyed("large") });
    for _ in 0..2 {
        sim.ask(&post("/window"));
        sim.ask(&post("/bucket"));
        sim.run(30 * SECOND);
    }
    sim.start(&keyed("running").answered(201, MINUTE));
    sim.run(SECOND);
}

fn assert_readable(stored: Stored) {
    let sim = Sim::with(&config(), Setup { seed: 1, stored, ..Setup::default() });
    sim.skip(MINUTE + SECOND);
    for (plan, verdict, run) in [
        (post("/pay?to=7").key("answered"), "replayed", Some(0)),
        (post("/orders?id=7"), "deduplicated", Some(1)),
        (post("/pay?to=7").key("unknown"), "idempotency-outcome-unknown", None),
        (post("/pay?to=7").key("large"), "idempotency-response-unavailable", None),
        (post("/pay?to=7").key("running"), "idempotency-in-progress", None),
    ] {
        let response = sim.ask(&plan);
        assert_eq!((response.verdict(), response.number("x-run")), (verdict, run));
        assert!(run.is_none_or(|run| response.body == format!("answer {run};answer ").as_bytes()));
    }
    assert_eq!(sim.ask(&post("/window")).retry_after(), Some(3600 - 61));
    assert_eq!(sim.ask(&post("/bucket")).retry_after(), Some(1800 - 61));
    let entries = sim.memory.borrow().iter().map(|(_, value)| value.len()).sum::<usize>() as u64;
    assert!((entries / 2..entries).contains(&sim.metric("onceward_store_bytes")));
}

#[test]
fn a_new_module_reads_what_this_one_writes() {
    let sim = Sim::new(&config());
    write(&sim);
    let memory = sim.memory.borrow();
    let stored = memory.iter().map(|(key, value)| (key.into(), value.into())).collect();
    print(&stored);
    assert_readable(stored);
}

pub fn print(stored: &Stored) {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    stored.iter().for_each(|(key, value)| println!("{}={}", hex(key), hex(value)));
}

fn format_1() -> Stored {
    parse(FORMAT_1)
}

pub fn parse(printed: &str) -> Stored {
    let bytes = |hex: &str| {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let pairs = printed.lines().map(|line| line.split_once('=').unwrap());
    pairs.map(|(key, value)| (bytes(key), bytes(value))).collect()
}

#[test]
fn format_1_still_opens() {
    assert_readable(format_1());
}

/// The letter of a key's table.
const TABLE: usize = 16;
const NOTES: u8 = 4;
/// A later version, a value that breaks off, and one that is not postcard.
const UNREADABLE: [&[u8]; 3] = [b"\x02\x07\x07\x10", b"\x01", b"\x01\xff"];

fn note_key(index: u8) -> Vec<u8> {
    [&format_1()[0].0[..TABLE], b"n", &[index, 0, 0, 0]].concat()
}

fn assert_store_fails(sim: &Sim) {
    for key in ["answered", "new"] {
        assert_eq!(sim.ask(&post("/pay?to=7").key(key)).verdict(), "store-unavailable");
    }
    assert_eq!(sim.runs(), 0);
    // The limit is spent, but its policy is `allow`.
    assert_eq!(sim.ask(&post("/window")).status(), 201);
    sim.run(MINUTE);
    assert_eq!(sim.metric("cause=.=error;.;onceward_store_failures_total"), 3);
}

#[test]
fn a_note_that_cannot_be_read_fails_the_store_and_nothing_is_overwritten() {
    let no_buckets: &[u8] = b"\x01\x07\x07\x00";
    let cases = (0..NOTES).flat_map(|note| UNREADABLE.map(|value| (note, value)));
    for (note, value) in cases.chain([(0, no_buckets)]) {
        let mut stored = format_1();
        stored.retain(|(key, _)| *key != note_key(note));
        stored.push((note_key(note), value.to_vec()));
        stored.sort();
        let sim = Sim::with(&config(), Setup { stored: stored.clone(), ..Setup::default() });
        assert_store_fails(&sim);
        let memory = sim.memory.borrow();
        assert!(memory.iter().eq(stored.iter().map(|(key, value)| (&key[..], &value[..]))));
    }
}

#[test]
fn a_module_that_is_running_leaves_a_later_releases_note_alone() {
    for note in 1..NOTES {
        let sim = Sim::with(&config(), Setup { stored: format_1(), ..Setup::default() });
        let key = note_key(note);
        let (_, version) = sim.memory.borrow().get(&key).unwrap();
        assert!(sim.memory.borrow_mut().set(&key, UNREADABLE[0], version));
        sim.run(5 * SECOND);
        assert_store_fails(&sim);
        assert_eq!(sim.memory.borrow().get(&key).unwrap().0, UNREADABLE[0]);
    }
}

#[test]
fn a_bucket_that_breaks_off_is_a_failure_and_not_a_free_key() {
    let mut stored = format_1();
    stored
        .iter_mut()
        .filter(|(key, _)| key[TABLE] == b'r')
        .for_each(|(_, value)| value.truncate(40));
    let sim = Sim::with(&config(), Setup { stored, ..Setup::default() });
    assert_eq!(sim.ask(&post("/pay?to=7").key("answered")).verdict(), "store-unavailable");
}
