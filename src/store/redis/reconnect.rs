//! Gets rid of a connection that will never work again. redis_proxy keeps one for as long as it
//! answers, with errors or not, and has no command to close it. So the server is made to.

use std::cell::Cell;
use std::rc::Rc;

use super::channel::Channel;
use super::resp::{self, Value};
use crate::Millis;

const AT_MOST_EVERY: Millis = 1000;

#[derive(Default)]
pub(super) struct Reconnect {
    not_before: Cell<Millis>,
    has_logged: Cell<bool>,
}

impl Reconnect {
    /// Takes note of an error from the server that holds `key`.
    pub(super) fn on_error(
        self: &Rc<Self>,
        channel: &Rc<Channel>,
        error: &str,
        key: &[u8],
        now: Millis,
    ) {
        let is_signed_out = error.starts_with("NOAUTH");
        // CLIENT has no key, so it cannot be aimed at one of several shards.
        let is_demoted =
            (error.contains("READONLY") || error.contains("MASTERDOWN")) && !channel.config.sharded;
        if !(is_signed_out || is_demoted) || now < self.not_before.get() {
            return;
        }
        self.not_before.set(Millis::MAX);
        let (this, owned, key) = (self.clone(), channel.clone(), key.to_vec());
        channel.executor.spawn(async move {
            if is_signed_out {
                sign_in_again(&owned, &key).await;
            } else if let Some(Value::Error(error)) = leave(&owned).await
                && !this.has_logged.replace(true)
            {
                log::warn!(
                    "cannot leave a read-only Redis: redis_proxy needs custom_commands: [client], and the user +client|info +client|kill ({error})"
                );
            }
            this.not_before.set(owned.executor.now() + AT_MOST_EVERY);
        });
    }
}

/// Redis hangs up on a client that sends more than ten words before it has signed in. The next
/// connection signs in anew.
async fn sign_in_again(channel: &Channel, key: &[u8]) {
    let mut words: Vec<&[u8]> = vec![b"EVAL", b"return 0", b"1", key];
    words.resize(11, b"");
    channel.cut(&command(&words)).await;
}

/// The address may lead to a new primary by now. Returns the last reply.
async fn leave(channel: &Channel) -> Option<Value> {
    let info = match channel.exchange(command(&[b"CLIENT", b"INFO"]), 1).await?.pop()? {
        Value::Bytes(info) => info,
        other => return Some(other),
    };
    let field = |name| info.split(|byte| *byte == b' ').find_map(|field| field.strip_prefix(name));
    // By both, in case the connection is replaced meanwhile: another server has the same ids.
    let (id, address) = (field(&b"id="[..])?, field(b"addr=")?);
    channel
        .cut(&command(&[b"CLIENT", b"KILL", b"ID", id, b"ADDR", address, b"SKIPME", b"no"]))
        .await
}

fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut command = Vec::new();
    resp::write_header(&mut command, b'*', words.len());
    words.iter().for_each(|word| resp::write_bytes(&mut command, word));
    command
}
