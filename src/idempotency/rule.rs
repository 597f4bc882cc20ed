//! `idempotency` and `dedupe` as configured, and the operation that each sees in a request.

use std::rc::Rc;

use super::{KeyFormat, Kind, Operation, digest};
use crate::Millis;
use crate::policy::{OnFailure, StatusSet};
use crate::reply::{Problem, Reason};
use crate::request::{Attribute, Condition, Fault, Head, Identity, Request};

/// A route's `idempotency`, merged with the top level's. The fields are named as in the config.
#[derive(Debug)]
pub struct Idempotency {
    pub scope: Vec<Rc<Attribute>>,
    pub methods: Vec<String>,
    pub header: String,
    pub required: bool,
    pub key: KeyFormat,
    pub per_endpoint: bool,
    pub replay_header: String,
    pub detach: Option<Detach>,
    /// How a key is claimed and kept.
    pub hold: ClaimPolicy,
}

/// A route's `dedupe`.
#[derive(Debug)]
pub struct Dedupe {
    /// Tells this route's ids from those of other routes. Each id's digest includes it.
    pub name: String,
    pub by: Vec<Rc<Attribute>>,
    pub when: Option<Condition>,
    /// How an id is claimed and kept.
    pub hold: ClaimPolicy,
}

/// How a key or an id is held, from its claim to its expiry.
#[derive(Clone, Debug)]
pub struct ClaimPolicy {
    pub ttl: Millis,
    pub lease: Millis,
    pub wait: Millis,
    pub max_response: u64,
    pub release_on: StatusSet,
    pub unknown_on: StatusSet,
    pub retry_broken_uploads: bool,
    pub on_unknown: OnUnknown,
    pub on_store_failure: OnFailure,
}

/// How to call the application directly, so that the call outlives the client.
#[derive(Debug)]
pub struct Detach {
    pub envoy_cluster: String,
    pub timeout: Millis,
    pub max_request: u64,
}

/// What a retry gets when the first outcome is unknown: a config's `on_unknown_outcome`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnUnknown {
    Refuse,
    Retry,
}

impl Idempotency {
    /// Whether the rule applies to this request's method.
    pub fn covers(&self, head: &Head) -> bool {
        let method = head.method();
        self.methods.iter().any(|covered| covered.as_bytes() == method)
    }

    /// The request's key, if it has one that counts.
    pub fn key(&self, head: &Head) -> Result<Option<Vec<u8>>, Problem> {
        if !self.covers(head) {
            return Ok(None);
        }
        match self.key.read(head.headers.all(&self.header)) {
            Ok(None) if self.required => {
                Err(Reason::KeyMissing.because(format!("Send the {} header.", self.header)))
            }
            Ok(key) => Ok(key.map(|key| key.into_owned())),
            Err(why) => {
                Err(Reason::KeyInvalid.because(format!("The {} header {why}.", self.header)))
            }
        }
    }

    /// The operation that `key` names within `scope`.
    ///
    /// Part of the stored format: the inputs of both digests, and their order.
    pub fn operation(&self, key: &[u8], scope: &Identity, head: &Head, owner: u64) -> Operation {
        let (method, path) = (head.method(), head.path());
        let endpoint: [&[u8]; 2] = if self.per_endpoint { [method, path] } else { [b"", b""] };
        Operation {
            kind: Kind::Key,
            id: digest(&[b"key", scope.as_bytes(), key, endpoint[0], endpoint[1]]),
            head: digest(&[method, path, head.query()]),
            owner,
        }
    }
}

impl Dedupe {
    /// The request's business id, if it has one, and whether it asks to be de-duplicated.
    pub fn id(&self, request: &Request) -> Result<Option<(Identity, bool)>, Fault> {
        let id = match request.identity(&self.by) {
            Err(Fault::Missing(_)) => return Ok(None),
            id => id?,
        };
        let is_requested = match &self.when {
            Some(when) => when.holds(request)?,
            None => true,
        };
        Ok(Some((id, is_requested)))
    }

    /// Every request with the id is the same operation, whatever its path and query.
    ///
    /// Part of the stored format: the digest's inputs, and their order.
    pub fn operation(&self, id: &Identity, owner: u64) -> Operation {
        let id = digest(&[b"id", self.name.as_bytes(), id.as_bytes()]);
        Operation { kind: Kind::Id, id, head: Default::default(), owner }
    }
}
