//! The arguments and the reply of `keys.lua`.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::{Call, Scripts};
use crate::idempotency::{Command, Found, Operation, Outcome, Receipt, StoredResponse};
use crate::store::redis::resp::Value;

/// Part of the stored format: after a receipt, this byte and a checksum of it and its answer.
const CHECKSUM_FOLLOWS: u8 = 1;

impl Scripts {
    pub fn keys(&self, operation: &Operation, command: &Command) -> Call {
        let (name, ttl, lease, outcome) = match command {
            Command::Read | Command::Fetch { .. } => ("read", 0, 0, None),
            Command::Claim { ttl, lease, retry_unknown: false } => ("claim", *ttl, *lease, None),
            Command::Claim { ttl, lease, retry_unknown: true } => ("reclaim", *ttl, *lease, None),
            Command::Renew { lease } => ("renew", 0, *lease, None),
            Command::Grace { lease } => ("grace", 0, *lease, None),
            Command::Release => ("release", 0, 0, None),
            Command::Abandon => ("abandon", 0, 0, None),
            Command::Finish { ttl, outcome } => ("finish", *ttl, 0, Some(outcome)),
            Command::Bind { ttl, outcome } => ("bind", *ttl, 0, Some(outcome)),
        };
        let mut call = Call::new(&self.keys, 1);
        call.bytes(&self.key(&["k:"], &operation.id)).bytes(name.as_bytes());
        call.bytes(&operation.owner.to_le_bytes()).bytes(&operation.head).number(ttl).number(lease);
        if let Command::Fetch { size } = command {
            call.reply_size = *size as usize;
        }
        match outcome {
            Some(Outcome::Done(receipt, Some(answer))) => {
                let receipt = receipt.encode();
                let sum = checksum(&receipt, answer);
                call.bytes(&[&receipt[..], &[CHECKSUM_FOLLOWS], &sum].concat()).bytes(&answer.0);
            }
            Some(Outcome::Done(receipt, None)) => _ = call.bytes(&receipt.encode()),
            Some(Outcome::Unknown) | None => {}
        }
        call
    }
}

/// The reply of `keys.lua`.
pub fn found(reply: Value) -> Option<Found> {
    let Value::List(values) = reply else { return None };
    let mut fields = values.into_iter();
    let Some(state) = fields.next() else { return Some(Found::Nothing) };
    let head = bytes(fields.next()?)?.try_into().ok()?;
    let outcome = match &bytes(state)?[..] {
        b"running" => return Some(Found::Running { head }),
        b"unknown" => Outcome::Unknown,
        // With a damaged receipt it has still run, and a store failure could let it run again.
        b"done" => done(fields.next()?, fields.next()?).unwrap_or(Outcome::Unknown),
        _ => return None,
    };
    Some(Found::Ended { head, outcome })
}

fn done(receipt: Value, answer: Value) -> Option<Outcome> {
    let stored = bytes(receipt)?;
    let (receipt, rest): (Receipt, _) = postcard::take_from_bytes(&stored).ok()?;
    let is_intact = |answer: &StoredResponse| match rest.strip_prefix(&[CHECKSUM_FOLLOWS]) {
        Some(sum) => sum.starts_with(&checksum(&stored[..stored.len() - rest.len()], answer)),
        None => has_plausible_headers(answer),
    };
    let answer = match answer {
        Value::Integer(size) => Some(StoredResponse::unfetched(size.try_into().ok()?)),
        answer => bytes(answer).map(StoredResponse).filter(is_intact),
    };
    Some(Outcome::Done(receipt, answer))
}

/// Finds damage, not forgery: whoever can write to the server can also compute it.
fn checksum(receipt: &[u8], answer: &StoredResponse) -> [u8; 8] {
    let mut hasher = SipHasher13::new();
    hasher.write(receipt);
    hasher.write(&answer.0);
    hasher.finish().to_le_bytes()
}

/// All that can be checked of an answer that was stored with no checksum.
fn has_plausible_headers(answer: &StoredResponse) -> bool {
    let is_plausible = |(name, value): (&[u8], &[u8])| {
        name.iter().all(u8::is_ascii_graphic) && memchr::memchr3(0, b'\r', b'\n', value).is_none()
    };
    answer.open().is_some_and(|(headers, _)| headers.iter().all(is_plausible))
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}
