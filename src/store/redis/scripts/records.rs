//! The arguments and the reply of `lua/records.lua`.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::{Call, Scripts};
use crate::idempotency::{Command, Found, Inspection, Operation, Outcome, Receipt, StoredResponse};
use crate::store::redis::resp::Value;
use crate::{Millis, pack_onto};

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
            Command::Overrule { was_done, ttl, outcome } => {
                let name = if *was_done { "overrule done" } else { "overrule unknown" };
                (name, *ttl, 0, outcome.as_ref())
            }
        };
        let mut call = self.on_record(operation, name, ttl, lease);
        // A second try would find the work done, and report a refusal.
        call.is_repeatable = !matches!(command, Command::Overrule { .. });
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

    /// The call that looks at the operation's record for an operator.
    pub fn inspect(&self, operation: &Operation) -> Call {
        self.on_record(operation, "inspect", 0, 0)
    }

    fn on_record(&self, operation: &Operation, name: &str, ttl: Millis, lease: Millis) -> Call {
        let mut call = Call::new(&self.records, 1);
        call.bytes(&self.key(&["k:"], &operation.id)).bytes(name.as_bytes());
        call.bytes(&operation.owner.to_le_bytes()).bytes(&operation.head).number(ttl).number(lease);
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

/// Reads the reply to [`Scripts::inspect`]; `None` if it is malformed.
pub fn inspected(reply: Value) -> Option<Option<Inspection>> {
    let Value::List(mut values) = reply else { return None };
    let Some(owner) = values.pop() else { return Some(None) };
    let (Value::Integer(is_lapsed), Value::Integer(expires_in)) = (values.pop()?, values.pop()?)
    else {
        return None;
    };
    Some(Some(Inspection {
        owner: u64::from_le_bytes(bytes(owner)?.try_into().ok()?),
        is_lapsed: is_lapsed == 1,
        expires_in: expires_in.try_into().ok()?,
        found: found(Value::List(values))?,
    }))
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
        // All that can be checked of a response that was stored with no checksum.
        None => response.has_plausible_headers(),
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

fn bytes(value: Value) -> Option<Vec<u8>> {
    if let Value::Bytes(bytes) = value { Some(bytes) } else { None }
}
