//! What a retry finds of its key or its business id.

use std::rc::Rc;

use bytesize::ByteSize;
use onceward::idempotency::{ClaimPolicy, Dedupe, Idempotency, KeyFormat, OnNoId, OnUnknown};
use onceward::policy::OnFailure;
use onceward::request::{Attribute, Condition, Source};

use super::identities::{self, Change, Reader};
use super::report::{Effects, Findings, State, Subject, Verdict};
use super::requests::Routed;
use super::{Edit, conditions, stores};
use crate::explain::words;

pub(super) fn compare(requests: &[Edit<Routed>], findings: &mut Findings) {
    for &request in requests {
        let Routed { route, head, .. } = request.old;
        let reader = Reader::Request(request.old);
        if let Some(old) = &route.idempotency
            && old.covers(head)
            && reader.can_identify(&old.scope)
            && reader.can_identify(old.key_from.as_slice())
        {
            let effects = match &request.new.route.idempotency {
                Some(new) if new.covers(head) => of_keys(request, Edit { old, new }),
                new => uncovered(request, "idempotency", new.is_some()),
            };
            findings.add(Subject::of_route(route), State::Keys, Some(head), effects);
        }
        if let Some(old) = &route.dedupe
            && old.covers(head)
            && reader.can_identify(&old.by)
        {
            let effects = match &request.new.route.dedupe {
                Some(new) if new.covers(head) => of_ids(request, Edit { old, new }),
                new => uncovered(request, "dedupe", new.is_some()),
            };
            findings.add(Subject::of_route(route), State::BusinessIds, Some(head), effects);
        }
    }
}

fn uncovered(request: Edit<Routed>, section: &str, has_rule: bool) -> Effects {
    let place = match request.new.pattern {
        Some(_) => format!("the route {}", request.new.route.name),
        None => "the top level".to_owned(),
    };
    let lack = if has_rule { "for fewer methods" } else { "off" };
    let why = if request.map(|it| &it.route.name).is_change() {
        format!("the request now goes to {place}, which has {section} {lack}")
    } else {
        format!("{section} is now {lack}")
    };
    vec![(Verdict::RunsAgain, why)]
}

fn of_keys(request: Edit<Routed>, rule: Edit<&Idempotency>) -> Effects {
    let readers = request.map(Reader::Request);
    let mut effects = of_claims(request, rule.map(|rule| &rule.hold));
    match identities::compare(readers, "scope", rule.map(|rule| &rule.scope[..])) {
        Change::None => {}
        Change::Missing(why) => effects.push((Verdict::Refused, why + "; a retry gets 400")),
        Change::Different(why) => effects.push((Verdict::RunsAgain, why)),
    }
    let per_endpoint = rule.map(|rule| rule.per_endpoint);
    if per_endpoint.is_change() {
        effects.push((Verdict::RunsAgain, per_endpoint.describe("per_endpoint")));
    }

    // Only the key's value enters its id. A further place at the end is read only where it had none.
    let source = rule.map(key_source);
    if !readers.new.values(&source.new).starts_with(&readers.old.values(&source.old)) {
        let named = source.map(|source| words::attribute(&source));
        let why = if named.is_change() {
            named.describe("the key's source")
        } else {
            format!("{} is read from another place", named.new)
        };
        effects.push((Verdict::RunsAgain, why + "; a retry needs the same key there"));
    }
    if !takes_all_keys(rule.map(|rule| &rule.key)) {
        effects.push((Verdict::Refused, "`key` allows fewer keys; the others get 400".into()));
    }
    if let Some(why) = smaller_max_body(request) {
        if rule.new.scope.iter().chain(&rule.new.key_from).any(|it| it.reads_body()) {
            effects.push((Verdict::Refused, why + "; a larger retry gets 413"));
        } else if rule.old.compare.parsed {
            effects.push((Verdict::Refused, why + "; a larger retry in another order gets 422"));
        }
    }
    let frees = |status| {
        let frees = rule.map(|it| it.hold.release_on.contains(status));
        let is_unknown = rule.map(|it| it.hold.unknown_on.contains(status));
        frees.new && (!frees.old || (is_unknown.old && !is_unknown.new))
    };
    if let Some(status) = (200..600).find(|status| frees(*status)) {
        effects.push((Verdict::Kept, format!("from now on, an answer of {status} frees its key")));
    }
    effects
}

fn key_source(rule: &Idempotency) -> Rc<Attribute> {
    let header = || Attribute::new("the key", Source::Header(rule.header.clone()), None);
    rule.key_from.clone().unwrap_or_else(|| Rc::new(header()))
}

fn takes_all_keys(format: Edit<&KeyFormat>) -> bool {
    let Edit { old, new } = format;
    let takes_byte = |byte| {
        let anywhere = format.map(|it| it.charset.contains(byte));
        let first = format.map(|it| it.first_charset.as_ref().is_none_or(|it| it.contains(byte)));
        !anywhere.old || (anywhere.new && (!first.old || first.new))
    };
    new.length.contains(old.length.start())
        && new.length.contains(old.length.end())
        && (b' '..=b'~').all(takes_byte)
}

fn of_ids(request: Edit<Routed>, rule: Edit<&Dedupe>) -> Effects {
    let readers = request.map(Reader::Request);
    let mut effects = of_claims(request, rule.map(|rule| &rule.hold));
    let without_id = |policy, why: String, status: u16| match policy {
        OnNoId::Run => (Verdict::RunsAgain, why),
        OnNoId::Reject => (Verdict::Refused, format!("{why}; a duplicate gets {status}")),
    };
    let name = rule.map(|rule| &rule.name);
    if name.is_change() {
        let why = name.map(|name| format!("{name:?}")).describe("the dedupe's name");
        effects.push((Verdict::RunsAgain, why));
    }
    match identities::compare(readers, "by", rule.map(|rule| &rule.by[..])) {
        Change::None => {}
        Change::Missing(why) => effects.push(without_id(rule.new.on_missing, why, 400)),
        Change::Different(why) => effects.push((Verdict::RunsAgain, why)),
    }
    if !conditions::still_holds(readers, rule.map(|rule| rule.when.as_ref())) {
        effects.push((Verdict::RunsAgain, "`when` leaves out requests that it took".into()));
    }
    let tested = rule.new.when.iter().flat_map(Condition::attributes);
    if let Some(why) = smaller_max_body(request)
        && rule.new.by.iter().chain(tested).any(|it| it.reads_body())
    {
        let why = why + ", so a larger body has no id";
        effects.push(without_id(rule.new.on_unreadable, why, 413));
    }
    effects
}

fn smaller_max_body(request: Edit<Routed>) -> Option<String> {
    let size = request.map(|it| ByteSize(it.route.max_body));
    (size.new < size.old).then(|| size.describe("max_body"))
}

/// What holds for keys and ids alike.
fn of_claims(request: Edit<Routed>, policy: Edit<&ClaimPolicy>) -> Effects {
    let Edit { old, new } = policy;
    let mut effects = stores::of_records(request.map(|it| it.config), policy);
    if (old.on_unknown, new.on_unknown) == (OnUnknown::Refuse, OnUnknown::Retry) {
        let why = "on_unknown_outcome is now retry, for the outcomes that are already unknown too";
        effects.push((Verdict::RunsAgain, why.into()));
    }
    if request.new.config.max_buffered < old.max_response {
        let why = "max_buffered is below the old max_response; a larger replay gets 503";
        effects.push((Verdict::Refused, why.into()));
    }
    // A record holds its own deadline.
    if new.ttl < old.ttl {
        let why = policy.map(|it| words::time(it.ttl)).describe("ttl");
        effects.push((Verdict::Kept, why + "; what is stored keeps the old one"));
    }
    if new.on_store_failure == OnFailure::Allow && old.on_store_failure != OnFailure::Allow {
        let why = "from now on, a retry runs again while the store fails";
        effects.push((Verdict::Kept, why.into()));
    }
    effects
}
