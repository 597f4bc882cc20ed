//! Input: the body of a request at the operator's door. If it begins with `d` or `u`, the rest is
//! an action on the record that is done, or on the one that is unknown.

#![no_main]

use std::iter::once;

use libfuzzer_sys::fuzz_target;
use onceward::Headers;
use onceward::config::{self, Config, Plugin};
use onceward::driver::memory::{Exchange, Frame, Properties, Proxy, UpstreamFailure, Worker};
use onceward::operator::{self, Order, RecordAction, RecordAnswer, RecordOrder};
use onceward::request::{Head, Identity};

const RULES: &str = r#""idempotency": {"scope": []}, "limits": [
    {"name": "w", "quota": 9, "window": "1m", "by": [], "ban": {"by": ["ip"], "after": 2, "within": "1m", "for": "1h"}},
    {"name": "b", "quota": 9, "window": "1m", "by": [], "algorithm": "token_bucket", "pause_on": [429]},
    {"name": "f", "quota": 9, "window": "1d", "by": [], "algorithm": "fixed_window"},
    {"name": "s", "quota": 9, "by": [], "algorithm": "concurrency"}
]"#;
/// The door's token is `secret`.
const DOOR: &str = r#""role": "operator", "operator": {
    "token_sha256": "2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b"
},"#;
const ANSWER: &[u8] = b"the customer's own answer";

fn config(role: &str) -> Config {
    match config::parse(format!("{{{role}{RULES}}}").as_bytes()).unwrap() {
        Plugin::Filter(config) => *config,
        Plugin::Helper(_) => unreachable!(),
    }
}

fn pay(api: &Worker, key: &str) -> Exchange {
    let request = [(":method", "POST"), (":path", "/"), ("idempotency-key", key)];
    api.begin(Headers::from_iter(request), true, Properties::default())
}

/// The status and the body of the door's answer.
fn ask(door: &Worker, order: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let request =
        [(":method", "POST"), (":path", operator::PATH), ("authorization", "Bearer secret")];
    let exchange = door.begin(Headers::from_iter(request), false, Properties::default());
    exchange.send_from_client(Frame::Data { bytes: order.to_vec(), is_last: true });
    assert!(exchange.take_for_upstream().is_empty());
    match &exchange.take_for_client()[..] {
        [Frame::Headers { headers, .. }, Frame::Data { bytes, .. }] => {
            (headers.get(":status").unwrap().to_vec(), bytes.clone())
        }
        frames => panic!("{frames:?}"),
    }
}

/// An order that has the address and the owner of a key's record, which no fuzzer would guess.
fn order_for(door: &Worker, key: &str, action: RecordAction) -> Vec<u8> {
    let config = config("");
    let rule = config.routes[0].idempotency.as_ref().unwrap();
    let key = rule.key.read(once(key.as_bytes())).unwrap().unwrap();
    let head = Head::new(Headers::from_iter([(":method", "POST"), (":path", "/")]));
    let id = rule.operation(&key, &Identity::default(), &head, 0).id;
    let order = |owner, action| {
        let order =
            RecordOrder { subject: "", id, is_business_id: false, is_local: false, owner, action };
        postcard::to_allocvec(&Order::Record(order)).unwrap()
    };
    let (_, shown) = ask(door, &order(0, RecordAction::Show));
    order(postcard::from_bytes::<RecordAnswer>(&shown).unwrap().record.unwrap().owner, action)
}

fuzz_target!(|input: &[u8]| {
    let proxy = Proxy::default();
    let (api, door) = (proxy.add_worker(config("")), proxy.add_worker(config(DOOR)));
    let done = pay(&api, "d");
    let headers = Headers::from_iter([(":status", "201")]);
    done.send_from_upstream(Frame::Headers { headers, is_last: false });
    done.send_from_upstream(Frame::Data { bytes: ANSWER.to_vec(), is_last: true });
    pay(&api, "u").fail_upstream(UpstreamFailure::Broken);

    let (order, released) = match input {
        [key @ (b'd' | b'u'), action @ ..] => {
            let Ok(action) = postcard::from_bytes(action) else { return };
            let key = if *key == b'd' { "d" } else { "u" };
            let is_release = matches!(action, RecordAction::Release { .. });
            (order_for(&door, key, action), is_release.then_some(key))
        }
        _ => (input.to_vec(), None),
    };
    let (status, body) = ask(&door, &order);
    assert!(matches!(&status[..], b"200" | b"400"));
    assert!(!body.windows(ANSWER.len()).any(|window| window == ANSWER));

    // Only a release lets a retry run.
    for key in ["d", "u"].into_iter().filter(|key| Some(*key) != released) {
        assert!(pay(&api, key).take_for_upstream().is_empty());
    }
    // And no order leaves a counter that refuses a new request.
    assert!(!pay(&api, "new").take_for_upstream().is_empty());
});
