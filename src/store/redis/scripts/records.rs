//! The arguments and the reply of `lua/records.lua`.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::{Call, Scripts};
use crate::idempotency::{Command, Found, Operation, Outcome, Receipt, StoredResponse};
use crate::pack_onto;
use crate::store::redis::resp::Value;

// Part of the stored format: a receipt may be followed by each of these, in this order.
/// Then eight bytes: a checksum of the receipt and its response.
const CHECKSUM_FOLLOWS: u8 = 1;
/// Then the receipt's comparison, in postcard.
const COMPARISON_FOLLOWS: u8 = 2;
/// Then the sealed Location, after its length.
const SEAL_FOLLOWS: u8 = 3;

impl Scripts {
    /// The call that carries out `command` on the operation's record.
    pub fn keys(&self, operation: &Operation, command: &Command) -> Call {
        let (name, ttl, lease, outcome) = match command {
            Command::Read | Command::Fetch { .. } => ("read", 0, 0, None),
            Command::Claim { ttl, lease, retry_unknown }
            | Command::ClaimAs { ttl, lease, retry_unknown, .. } => {
                (if *retry_unknown { "reclaim" } else { "claim" }, *ttl, *lease, None)
            }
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
        match (command, outcome) {
            (Command::Fetch { size }, _) => call.reply_size = *size as usize,
            (Command::ClaimAs { first, .. }, _) => {
                _ = call.bytes(&pack_onto(Vec::with_capacity(96), first))
            }
            (_, Some(Outcome::Done(receipt, response))) => {
                call.bytes(&stored_receipt(receipt, response.as_ref()));
                if let Some(response) = response {
                    call.bytes(&response.0);
                    if receipt.sealed_location.is_some() {
                        call.bytes(b"sealed");
                    }
                }
            }
            (_, Some(Outcome::Unknown) | None) => {}
        }
        call
    }
}

fn stored_receipt(receipt: &Receipt, response: Option<&StoredResponse>) -> Vec<u8> {
    let mut bytes = receipt.encode();
    if let Some(response) = response
        && receipt.sealed_location.is_none()
    {
        bytes = [&bytes[..], &[CHECKSUM_FOLLOWS], &checksum(&bytes, response)].concat();
    }
    if let Some(comparison) = &receipt.comparison {
        bytes = pack_onto(bytes, &(COMPARISON_FOLLOWS, comparison));
    }
    if let Some(sealed) = &receipt.sealed_location {
        bytes = pack_onto(bytes, &(SEAL_FOLLOWS, sealed));
    }
    bytes
}

/// Reads the reply to a command on a record; `None` if it is malformed.
pub fn found(reply: Value) -> Option<Found> {
    let Value::List(values) = reply else { return None };
    let mut fields = values.into_iter();
    let Some(state) = fields.next() else { return Some(Found::Nothing) };
    let head = bytes(fields.next()?)?.try_into().ok()?;
    let outcome = match &bytes(state)?[..] {
        b"running" => None,
        b"unknown" => Some(Outcome::Unknown),
        // With a damaged receipt it has still run, and a store failure could let it run again.
        b"done" => Some(done(fields.next()?, fields.next()?).unwrap_or(Outcome::Unknown)),
        _ => return None,
    };
    let first = fields.next().and_then(bytes).and_then(|first| postcard::from_bytes(&first).ok());
    Some(match outcome {
        Some(outcome) => Found::Ended { head, outcome, first },
        None => Found::Running { head, first },
    })
}

fn done(receipt: Value, response: Value) -> Option<Outcome> {
    let stored = bytes(receipt)?;
    let (mut receipt, mut rest): (Receipt, _) = postcard::take_from_bytes(&stored).ok()?;
    let (summed, mut sum) = (&stored[..stored.len() - rest.len()], None);
    if let [CHECKSUM_FOLLOWS, more @ ..] = rest {
        let found;
        (found, rest) = more.split_at_checked(8).unwrap_or_default();
        sum = Some(found);
    }
    if let [COMPARISON_FOLLOWS, more @ ..] = rest {
        let comparison;
        (comparison, rest) = postcard::take_from_bytes(more).ok()?;
        receipt.comparison = Some(comparison);
    }
    if let [SEAL_FOLLOWS, more @ ..] = rest {
        receipt.sealed_location = Some(postcard::from_bytes::<&[u8]>(more).ok()?.to_vec());
    }
    let is_intact = |response: &StoredResponse| match sum {
        // A seal is its own check.
        _ if receipt.sealed_location.is_some() => true,
        Some(sum) => sum == checksum(summed, response),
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
