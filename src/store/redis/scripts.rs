//! The two scripts in `lua/`, and the calls that run them.

mod limits;
mod records;

use std::rc::Rc;

pub use limits::standings;
pub(super) use limits::{counted, is_too_late, server_time};
pub use records::{found, inspected};

use super::resp::{self, Value};
use crate::Millis;
use crate::idempotency::Digest;

/// The script that counts a request against all of its limits in one atomic step.
pub const LIMITS: &str = concat!(
    include_str!("lua/sliding_window.lua"),
    include_str!("lua/token_bucket.lua"),
    include_str!("lua/fixed_window.lua"),
    include_str!("lua/concurrency.lua"),
    include_str!("lua/block.lua"),
    // Last, because it calls the algorithms above.
    include_str!("lua/limits.lua"),
);
/// The script that carries out one command on an operation's record.
pub const KEYS: &str = include_str!("lua/records.lua");

/// Builds the script calls of one namespace.
pub struct Scripts {
    prefix: String,
    limits: Rc<Script>,
    records: Rc<Script>,
}

struct Script {
    source: &'static str,
    sha1: String,
}

/// One EVALSHA, or the EVAL that follows when the server has forgotten the script.
#[derive(Clone)]
pub struct Call {
    script: Rc<Script>,
    has_source: bool,
    /// In RESP, from the number of keys on.
    pub arguments: Vec<u8>,
    argument_count: usize,
    /// A charge is void if it reaches the server more than this long after it was sent.
    pub(super) valid_for: Option<Millis>,
    /// Whether it may be sent again when it may or may not have been carried out.
    pub(super) is_repeatable: bool,
    /// The size of a large reply, where that is known beforehand.
    pub(super) reply_size: usize,
}

impl Call {
    fn new(script: &Rc<Script>, keys: usize) -> Self {
        let mut call = Self {
            script: script.clone(),
            has_source: false,
            arguments: Vec::with_capacity(192),
            argument_count: 0,
            valid_for: None,
            is_repeatable: true,
            reply_size: 0,
        };
        call.number(keys as u64);
        call
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        resp::write_bytes(&mut self.arguments, bytes);
        self.argument_count += 1;
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.bytes(itoa::Buffer::new().format(number).as_bytes())
    }

    /// The key by which redis_proxy picks a shard.
    pub(super) fn first_key(&self) -> &[u8] {
        let mut arguments = &self.arguments[..];
        let _number_of_keys = resp::read::<&[u8]>(&mut arguments);
        match resp::read(&mut arguments) {
            Ok(Value::Bytes(key)) => key,
            _ => &[],
        }
    }

    /// About how many bytes it moves, there and back.
    pub(super) fn size(&self) -> usize {
        self.arguments.len().saturating_add(self.reply_size)
    }

    /// Whether this is an EVAL, which carries the script's text.
    pub fn has_source(&self) -> bool {
        self.has_source
    }

    /// The same call as an EVAL, which loads the script. Envoy's redis_proxy does not pass
    /// SCRIPT LOAD.
    pub fn with_source(self) -> Self {
        Self { has_source: true, ..self }
    }

    /// Appends the command to `out`, in RESP.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_with(None, out);
    }

    /// With a deadline on the server's clock as a last argument.
    pub(super) fn write_with(&self, deadline: Option<Millis>, out: &mut Vec<u8>) {
        let words = if self.has_source {
            ["EVAL", self.script.source]
        } else {
            ["EVALSHA", &self.script.sha1]
        };
        resp::write_header(out, b'*', words.len() + self.argument_count + deadline.iter().len());
        words.iter().for_each(|word| resp::write_bytes(out, word.as_bytes()));
        out.extend_from_slice(&self.arguments);
        if let Some(time) = deadline {
            resp::write_bytes(out, itoa::Buffer::new().format(time).as_bytes());
        }
    }
}

impl Scripts {
    /// Every key will start with `onceward:NAMESPACE:`.
    pub fn new(namespace: &str) -> Self {
        let script = |source| {
            Rc::new(Script { source, sha1: sha1_smol::Sha1::from(source).digest().to_string() })
        };
        Self {
            prefix: format!("onceward:{namespace}:"),
            limits: script(LIMITS),
            records: script(KEYS),
        }
    }

    /// Part of the stored format: the prefix, `parts`, and the hash in hex.
    fn key(&self, parts: &[&str], hash: &Digest) -> Vec<u8> {
        let mut key = Vec::with_capacity(96);
        key.extend_from_slice(self.prefix.as_bytes());
        parts.iter().for_each(|part| key.extend_from_slice(part.as_bytes()));
        key.extend(crate::hex(hash));
        key
    }
}
