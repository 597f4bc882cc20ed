//! Seals a response on its way to Redis, and opens it for a replay.

use std::cell::Cell;

use super::{Place, Store};
use crate::config::Config;
use crate::idempotency::{Keyring, Operation, Receipt, StoredResponse, Unopened};

pub(super) struct Sealing {
    /// Empty without `store.encrypt`. A record may be sealed all the same.
    keyring: Keyring,
    is_on: bool,
    last_logged: Cell<Option<Unopened>>,
}

impl Sealing {
    pub(super) fn new(config: &Config) -> Self {
        let is_on = !config.keys_from_env.is_empty();
        Self { keyring: config.keyring.clone(), is_on, last_logged: Cell::new(None) }
    }
}

impl Store {
    /// The response as `place` is to hold it. Shared data never leaves the process, and is not sealed.
    pub(super) fn seal(
        &self,
        place: Place,
        operation: &Operation,
        receipt: &mut Receipt,
        response: Option<StoredResponse>,
    ) -> Option<StoredResponse> {
        if !self.sealing.is_on || place == Place::Local || !self.is_remote() {
            return response;
        }
        self.sealing.keyring.seal(&operation.id, receipt, response, || self.shared_data.random())
    }

    /// The response and the receipt's Location in the clear.
    pub(crate) fn unseal(
        &self,
        operation: &Operation,
        receipt: &mut Receipt,
        response: Option<StoredResponse>,
    ) -> Result<Option<StoredResponse>, Unopened> {
        let opened = self.sealing.keyring.open(&operation.id, receipt, response);
        if let Err(why) = opened {
            self.metrics.unopened(why);
            if self.sealing.last_logged.replace(Some(why)) != Some(why) {
                log::error!("a stored answer {}", describe(why));
            }
        }
        opened
    }
}

fn describe(why: Unopened) -> &'static str {
    match why {
        Unopened::UnknownKey => {
            "is sealed with a key that this proxy lacks: add that key to store.encrypt.keys_from_env"
        }
        Unopened::BrokenSeal => {
            "does not open: it was changed in Redis, or copied from another record"
        }
    }
}
