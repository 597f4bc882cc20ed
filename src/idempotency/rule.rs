//! `idempotency` and `dedupe` as configured, and the operation that each sees in a request.

use std::borrow::Cow;
use std::rc::Rc;

use super::key::SENT_TWICE;
use super::{Compare, KeyFormat, Kind, Operation, digest};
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
    pub key_from: Option<Rc<Attribute>>,
    pub required: bool,
    pub key: KeyFormat,
    pub per_endpoint: bool,
    pub replay_header: String,
    pub detach: Option<Detach>,
    pub compare: Compare,
    pub replay_cookies: Vec<String>,
    pub upstream_decides: bool,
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
    /// `None` for every method.
    pub methods: Option<Vec<String>>,
    pub on_missing: OnNoId,
    pub on_unreadable: OnNoId,
    /// Its own, or else that of the route's idempotency rule.
    pub detach: Option<Detach>,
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

/// How to call the application apart from the stream, so that the call outlives the client.
#[derive(Clone, Debug)]
pub struct Detach {
    /// The cluster that is called: the application's, or [the exit's](Self::EXIT).
    pub envoy_cluster: String,
    /// Whether the call is the request as the proxy's route leaves it.
    pub follows_route: bool,
    pub timeout: Millis,
    pub max_request: u64,
    pub when: Option<Condition>,
    pub unless: Option<Condition>,
    pub remove_response_headers: Vec<String>,
}

/// What happens to a request whose business id cannot be had: `on_missing` and `on_unreadable`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnNoId {
    Run,
    Reject,
}

/// What a retry gets when the first outcome is unknown: a config's `on_unknown_outcome`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnUnknown {
    Refuse,
    Retry,
}

impl Detach {
    /// The cluster that leads to the exit, for a call that follows the route.
    pub const EXIT: &str = "onceward_exit";

    /// Whether the request meets `when`, and not `unless`.
    pub(crate) fn applies(&self, request: &Request) -> Result<bool, Fault> {
        if let Some(when) = &self.when
            && !when.holds(request)?
        {
            return Ok(false);
        }
        match &self.unless {
            Some(unless) => Ok(!unless.holds(request)?),
            None => Ok(true),
        }
    }
}

impl Idempotency {
    /// Whether the rule could act on this request, or on its response.
    pub(crate) fn concerns(&self, head: &Head) -> bool {
        let may_have_key = || self.key_from.is_some() || head.headers.has(&self.header);
        self.upstream_decides || (self.covers(head) && (self.required || may_have_key()))
    }

    /// Whether the rule applies to this request's method.
    pub fn covers(&self, head: &Head) -> bool {
        let method = head.method();
        self.methods.iter().any(|covered| covered.as_bytes() == method)
    }

    /// The key in the request's header, if it has one that counts.
    pub fn key(&self, head: &Head) -> Result<Option<Vec<u8>>, Problem> {
        if !self.covers(head) {
            return Ok(None);
        }
        self.accept(self.key.read(head.headers.all(&self.header)))
    }

    /// The same, wherever `key_from` says that the key is.
    pub(crate) fn find_key(
        &self,
        request: &Request,
    ) -> Result<Result<Option<Vec<u8>>, Problem>, Fault> {
        let attribute = match &self.key_from {
            Some(attribute) if self.covers(request.head) => attribute,
            _ => return Ok(self.key(request.head)),
        };
        Ok(match request.value(attribute) {
            Ok(value) => self.accept(self.key.read(value.as_deref().into_iter())),
            Err(fault) if fault.is_ambiguity_of(attribute) => self.accept(Err(SENT_TWICE.into())),
            Err(fault) => return Err(fault),
        })
    }

    fn accept(&self, read: Result<Option<Cow<[u8]>>, String>) -> Result<Option<Vec<u8>>, Problem> {
        let place = || match &self.key_from {
            Some(attribute) => format!("key in \"{}\"", attribute.name),
            None => format!("{} header", self.header),
        };
        match read {
            Ok(None) if self.required => {
                Err(Reason::KeyMissing.because(format!("Send the {}.", place())))
            }
            Ok(key) => Ok(key.map(Cow::into_owned)),
            Err(why) => Err(Reason::KeyInvalid.because(format!("The {} {why}.", place()))),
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
    /// Whether the rule applies to this request's method.
    pub fn covers(&self, head: &Head) -> bool {
        let is_listed = |method: &String| method.as_bytes() == head.method();
        self.methods.as_ref().is_none_or(|methods| methods.iter().any(is_listed))
    }

    /// The request's business id, if it has one, and whether it asks to be de-duplicated.
    pub fn id(&self, request: &Request) -> Result<Option<(Identity, bool)>, Fault> {
        match self.find_id(request) {
            Err(Fault::Missing(_)) => Ok(None),
            id => id.map(Some),
        }
    }

    /// The same, with a fault that names the attribute which is missing.
    pub(crate) fn find_id(&self, request: &Request) -> Result<(Identity, bool), Fault> {
        let id = request.identity(&self.by)?;
        let is_requested = match &self.when {
            Some(when) => when.holds(request)?,
            None => true,
        };
        Ok((id, is_requested))
    }

    /// Whether a fault of [`Dedupe::id`] is one that `on_unreadable` is about.
    pub(crate) fn is_unreadable(&self, fault: &Fault) -> bool {
        let tested = self.when.iter().flat_map(Condition::attributes);
        !self.by.iter().chain(tested).any(|attribute| fault.is_ambiguity_of(attribute))
    }

    /// Every request with the id is the same operation, whatever its path and query.
    ///
    /// Part of the stored format: the digest's inputs, and their order.
    pub fn operation(&self, id: &Identity, owner: u64) -> Operation {
        let id = digest(&[b"id", self.name.as_bytes(), id.as_bytes()]);
        Operation { kind: Kind::Id, id, head: Default::default(), owner }
    }
}
