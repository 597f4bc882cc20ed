//! The operator's side of the door.

use onceward::headers::Headers;
use onceward::idempotency::StoredResponse;
use onceward::operator::{self, Order, RecordAction, RecordAnswer, RecordOrder};
use onceward::request::{Head, Identity};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Plan, Response, Sim, compile};

pub const TOKEN: &str = "open-sesame";

/// The door's copy of a config.
pub(super) fn config(mut config: Value) -> Value {
    let hash: String = Sha256::digest(TOKEN).iter().map(|byte| format!("{byte:02x}")).collect();
    (config["role"], config["operator"]) = (json!("operator"), json!({ "token_sha256": hash }));
    config
}

/// An order about a key whose `scope` is empty.
pub fn on_key<'a>(key: &'a str, owner: u64, action: RecordAction<'a>) -> Order<'a> {
    let config = compile(&json!({ "idempotency": { "scope": [] } }));
    let (rule, head) =
        (config.routes[0].idempotency.as_ref().unwrap(), Head::new(Headers::default()));
    let id = rule.operation(key.as_bytes(), &Identity::default(), &head, 0).id;
    let (is_business_id, is_local) = (false, false);
    Order::Record(RecordOrder { subject: key, id, is_business_id, is_local, owner, action })
}

/// A response with this body, as `resolve` takes it.
pub fn stored(body: &str) -> Vec<u8> {
    let mut response = StoredResponse::begin(&Headers::default(), 0);
    response.append(body.as_bytes());
    response.0
}

/// `None` if the order was not answered, and may or may not have been carried out.
pub fn answer(response: &Response) -> Option<RecordAnswer> {
    (response.is_whole && response.status() == 200)
        .then(|| postcard::from_bytes(&response.body).unwrap())
}

impl Sim {
    pub fn to_door(&self, order: &Order) -> Plan {
        let plan = Plan::new(&format!("POST {}", operator::PATH)).bearer(TOKEN);
        Plan { body: postcard::to_allocvec(order).unwrap(), ..plan.on(self.public_threads()) }
    }
}
