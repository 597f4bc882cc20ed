//! Finds the records that a key or a business id may have.

use std::iter::once;
use std::rc::Rc;

use onceward::config::Route;
use onceward::idempotency::{ClaimPolicy, Digest, Idempotency};
use onceward::policy::OnFailure;
use onceward::request::{Attribute, Fault, Identity};

use crate::Failure;
use crate::operate::caller::{Caller, flag_for};

/// One place where the record may be.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub route: &'a Route,
    pub policy: &'a ClaimPolicy,
    pub id: Digest,
    pub is_local: bool,
}

#[derive(Default)]
pub(super) struct Search<'a> {
    /// In the order in which a request would look.
    pub candidates: Vec<Candidate<'a>>,
    /// Why the other routes cannot be searched.
    pub gaps: Vec<String>,
}

impl<'a> Search<'a> {
    /// Without `--request`, it covers every route whose scope the caller has in full.
    pub(super) fn for_key(key: &str, caller: &Caller<'a>) -> Result<Self, Failure> {
        let mut search = Self::default();
        for route in routes(caller) {
            if let Some(rule) = &route.idempotency {
                search.add(caller, route, &rule.hold, key_digest(key, rule, route, caller));
            }
        }
        search.or_else(match caller.matched {
            Some((route, _)) => format!("the route {:?} has no `idempotency`", route.name),
            None => "the config has no `idempotency`".to_owned(),
        })
    }

    pub(super) fn for_business_id(name: &str, caller: &Caller<'a>) -> Result<Self, Failure> {
        let (mut search, mut names) = (Self::default(), Vec::new());
        for route in routes(caller) {
            let Some(rule) = &route.dedupe else { continue };
            names.push(&rule.name);
            if rule.name == name || route.name == name {
                let id = identity(&rule.by, route, caller).map(|id| rule.operation(&id, 0).id);
                search.add(caller, route, &rule.hold, id);
            }
        }
        search.or_else(format!("no `dedupe` is named {name:?}; there are: {names:?}"))
    }

    fn add(
        &mut self,
        caller: &Caller,
        route: &'a Route,
        policy: &'a ClaimPolicy,
        id: Result<Digest, String>,
    ) {
        let id = match id {
            Ok(id) => id,
            Err(gap) if self.gaps.contains(&gap) => return,
            Err(gap) => return self.gaps.push(gap),
        };
        // What ran during an outage is known only in the proxy that ran it.
        let has_fallback =
            caller.config.redis.is_some() && policy.on_store_failure == OnFailure::Local;
        for is_local in has_fallback.then_some(true).into_iter().chain([false]) {
            if !self.candidates.iter().any(|it| it.id == id && it.is_local == is_local) {
                self.candidates.push(Candidate { route, policy, id, is_local });
            }
        }
    }

    fn or_else(self, no_rule: String) -> Result<Self, Failure> {
        match (&self.candidates[..], &self.gaps[..]) {
            ([], []) => Err(Failure::Usage(no_rule)),
            ([], gaps) => Err(Failure::Usage(gaps.join("; or "))),
            _ => Ok(self),
        }
    }
}

fn routes<'a>(caller: &Caller<'a>) -> &'a [Route] {
    caller.matched.map_or(&caller.config.routes, |(route, _)| std::slice::from_ref(route))
}

fn key_digest<'a>(
    key: &str,
    rule: &Idempotency,
    route: &'a Route,
    caller: &Caller<'a>,
) -> Result<Digest, String> {
    let scope = identity(&rule.scope, route, caller)?;
    if rule.per_endpoint && caller.matched.is_none() {
        return Err("keys are `per_endpoint`: add --request \"METHOD /path\"".to_owned());
    }
    let sent = key.as_bytes().into();
    let sent = match &rule.key_from {
        Some(attribute) => attribute.normalized(sent),
        None => sent,
    };
    let key = rule.key.read(once(&sent[..])).map_err(|why| format!("a key {why}"))?;
    Ok(rule.operation(&key.unwrap_or_default(), &scope, &caller.head, 0).id)
}

fn identity<'a>(
    parts: &[Rc<Attribute>],
    route: &'a Route,
    caller: &Caller<'a>,
) -> Result<Identity, String> {
    let request = caller.request_on(Some(route));
    request.identity(parts).map_err(|fault| match fault {
        Fault::Invalid(why) => why,
        Fault::Missing(_) | Fault::NeedsBody => {
            let missing = parts.iter().filter(|it| request.value(it) == Ok(None));
            let flags: Vec<_> = missing.map(|it| flag_for(it)).collect();
            format!("say whose it is, by {}", flags.join(" and "))
        }
    })
}
