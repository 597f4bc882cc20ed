//! The arguments and the reply of `lua/records.lua`.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::{Call, Scripts};
use crate::idempotency::{Command, Found, Operation, Outcome, Receipt, StoredResponse};
use crate::store::redis::resp::Value;

/// Part of the stored format: after a receipt, this byte and a checksum of it and its response.
const CHECKSUM_FOLLOWS: u8 = 1;

impl Scripts {
    /// The call that carries out `command` on the operation's record.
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
        let mut call = Call::new(&self.records, 1);
        call.bytes(&self.key(&["k:"], &operation.id)).bytes(name.as_bytes());
        call.bytes(&operation.owner.to_le_bytes()).bytes(&operation.head).number(ttl).number(lease);
        if let Command::Fetch { size } = command {
            call.reply_size = *size as usize;
        }
        match outcome {
            Some(Outcome::Done(receipt, Some(response))) => {
                let receipt = receipt.encode();
                let sum = checksum(&receipt, response);
                call.bytes(&[&receipt[..], &[CHECKSUM_FOLLOWS], &sum].concat()).bytes(&response.0);
            }
            Some(Outcome::Done(receipt, None)) => _ = call.bytes(&receipt.encode()),
            Some(Outcome::Unknown) | None => {}
        }
        call
    }
}

/// Reads the reply to a command on a record; `None` if it is malformed.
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

fn done(receipt: Value, response: Value) -> Option<Outcome> {
    let stored = bytes(receipt)?;
    let (receipt, rest): (Receipt, _) = postcard::take_from_bytes(&stored).ok()?;
    let is_intact = |response: &StoredResponse| match rest.strip_prefix(&[CHECKSUM_FOLLOWS]) {
        Some(sum) => sum.starts_with(&checksum(&stored[..stored.len() - rest.len()], response)),
        None => has_plausible_headers(response),
    };
    let response = match response {
        Value::Integer(size) => Some(StoredResponse::unfetched(size.try_into().ok()?)),
        response => bytes(response).map(StoredResponse).filter(is_intact),
    };
    Some(Outcome::Done(receipt, response))
}

/// Finds damage, not forgery: whoever can write to the server can also compute it.
fn checksum(receipt: &[u8], response: &StoredResponse) -> [u8; 8] {
    let mut hasher = SipHasher13::new();
    hasher.write(receipt);
    hasher.write(&response.0);
    hasher.finish().to_le_bytes()
}

/// All that can be checked of a response that was stored with no checksum.
fn has_plausible_headers(response: &StoredResponse) -> bool {
    let is_plausible = |(name, value): (&[u8], &[u8])| {
        name.iter().all(u8::is_ascii_graphic) && memchr::memchr3(0, b'\r', b'\n', value).is_none()
    };
    response.open().is_some_and(|(headers, _)| headers.iter().all(is_plausible))
}

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}
