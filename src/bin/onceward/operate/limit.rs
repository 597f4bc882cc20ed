//! `onceward limit`: shows and clears one caller's counters.

use std::rc::Rc;
use std::thread::sleep;
use std::time::Duration;

use onceward::Millis;
use onceward::operator::{CounterAnswer, CounterOrder, Order, Part};
use onceward::policy::OnFailure;
use onceward::rate_limit::{Limit, Quota, calendar};
use onceward::reply::seconds;
use onceward::request::{Attribute, Fault, Identity, Request, Source};
use onceward::store::redis::MAX_REFUSAL_AGE;
use serde::Serialize;
use serde_json::Value;

use super::caller::{Caller, flag_for};
use super::door::Door;
use super::{Flags, fields, note};
use crate::Failure;
use crate::output::progress;

#[derive(clap::Args)]
pub(crate) struct LimitCommand {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Shows a caller's quota, what remains of it, and any ban or pause
    Show(Which),
    /// Clears a caller's count and any ban
    Reset(Which),
}

#[derive(clap::Args)]
struct Which {
    /// The limit's name
    name: String,
    #[command(flatten)]
    flags: Flags,
}

impl LimitCommand {
    pub(crate) fn run(&self) -> Result<String, Failure> {
        let (Verb::Show(which) | Verb::Reset(which)) = &self.verb;
        let (door, config) = Door::open(&which.flags.door)?;
        let Some(limit) = config.limits.iter().find(|limit| limit.name == which.name) else {
            let names: Vec<_> = config.limits.iter().map(|limit| limit.name.as_str()).collect();
            let why =
                format!("no limit is named {:?}; there are: {}", which.name, names.join(", "));
            return Err(Failure::Usage(why));
        };
        let counters = Counters::of(limit, &Caller::new(&which.flags.caller, &config)?, door)?;
        if let Verb::Reset(_) = self.verb {
            counters.reset()?;
        }
        Ok(which.flags.format.print(&counters.show()?, Shown::table))
    }
}

/// One caller's counters of one limit.
struct Counters<'a> {
    door: Door,
    limit: &'a Limit,
    has_redis: bool,
    subject: String,
    /// `None` if the caller is described only as far as the ban needs.
    identity: Option<Identity>,
    /// Whose ban it is. `None` if there can be none, or the caller is not described that far.
    offender: Option<Identity>,
    quota: Quota,
    burst: Option<u64>,
    anchor: Millis,
}

impl<'a> Counters<'a> {
    fn of(limit: &'a Limit, caller: &Caller<'a>, door: Door) -> Result<Self, Failure> {
        let routes = caller.config.routes.iter();
        let routes: Vec<_> =
            routes.filter(|it| it.limits.iter().any(|it| it.index == limit.index)).collect();
        let only_route = if let [route] = routes[..] { Some(route) } else { None };
        let request = caller.request_on(only_route);
        let is_known = |it: &Attribute| match it.source {
            _ if caller.has_stated(it) => true,
            Source::Route => caller.matched.is_some() || only_route.is_some(),
            _ => request.value(it) != Ok(None),
        };
        let identity = identity_of(&limit.by, &request, &is_known);
        let offender = limit.ban.as_ref().map(|ban| {
            ban.by.as_ref().map_or(identity.clone(), |by| identity_of(by, &request, &is_known))
        });
        match (&identity, &offender) {
            (Err(flags), None | Some(Err(_))) => {
                return Err(Failure::Usage(format!("say whose budget it is, by {flags}")));
            }
            (Err(flags), Some(Ok(_))) => {
                note(&format!("this is only the ban; for the count, add {flags}"))
            }
            (Ok(_), Some(Err(flags))) => {
                note(&format!("this is only the count; for the ban, add {flags}"))
            }
            (Ok(_), None | Some(Ok(_))) => {}
        }
        let tested = limit.overrides.iter().flat_map(|it| it.when.attributes());
        let mut unknown: Vec<_> = tested
            .chain(&limit.quota_from)
            .filter(|it| !is_known(it))
            .map(|it| flag_for(it))
            .collect();
        unknown.sort();
        unknown.dedup();
        if !unknown.is_empty() {
            note(&format!(
                "the caller's own quota may differ; to see it, add {}",
                unknown.join(" and ")
            ));
        }
        let (quota, burst) = limit.quota_of(&request).unwrap_or((limit.quota, limit.burst));
        let anchor = limit.anchor_from.as_ref().and_then(|it| request.value(it).ok()?);
        Ok(Self {
            door,
            limit,
            has_redis: caller.config.redis.is_some(),
            subject: format!("limit {}{}", limit.name, caller.label()),
            identity: identity.ok(),
            offender: offender.and_then(Result::ok),
            quota,
            burst,
            anchor: anchor.and_then(|it| calendar::parse_time(&it)).unwrap_or(limit.anchor),
        })
    }

    fn show(&self) -> Result<Shown, Failure> {
        let read = |part| self.order(part, self.limit.is_local, false);
        let time_left = |part| -> Result<_, Failure> {
            Ok(read(part)?.map(|it| seconds(it.reset)).filter(|left| *left > 0))
        };
        let (quota, count) = match self.quota {
            Quota::Unlimited => ("unlimited".into(), None),
            Quota::Units(0) => (0.into(), Some(CounterAnswer { remaining: 0, reset: 0 })),
            Quota::Units(units) => (units.into(), read(Part::Count)?),
        };
        Ok(Shown {
            limit: self.limit.name.clone(),
            quota,
            remaining: count.map(|it| it.remaining),
            reset: count.map(|it| seconds(it.reset)),
            banned_for: time_left(Part::Ban)?,
            paused_for: if self.limit.pause_on.is_empty() { None } else { time_left(Part::Pause)? },
        })
    }

    fn reset(&self) -> Result<(), Failure> {
        let is_in_redis = self.has_redis && !self.limit.is_local;
        // A damaged counter cannot be read, and can still be cleared.
        if let Ok(Shown { remaining, banned_for: None, .. }) = self.show()
            && remaining.is_none_or(|units| units == self.quota_and_capacity().1)
        {
            note("this caller had no count and no ban; check the values of --with");
        }
        for part in [Part::Count, Part::Ban] {
            self.order(part, self.limit.is_local, true)?;
            // An outage may have left a count in this proxy too.
            if is_in_redis && self.limit.on_store_failure == OnFailure::Local {
                self.order(part, true, true)?;
            }
        }
        if is_in_redis {
            let _spinner = progress("Waiting until no proxy remembers a refusal", None);
            sleep(Duration::from_millis(MAX_REFUSAL_AGE));
        } else if self.has_redis {
            note("each proxy counts this limit for itself, and only this one has been reset");
        }
        Ok(())
    }

    /// A caller who is blocked or unlimited now may still have a ban, or an earlier count.
    fn quota_and_capacity(&self) -> (u64, u64) {
        let quota = if let Quota::Units(units @ 1..) = self.quota { units } else { 1 };
        (quota, self.burst.unwrap_or(quota))
    }

    /// `None` if it is not known whose counter to use.
    fn order(
        &self,
        part: Part,
        is_local: bool,
        resets: bool,
    ) -> Result<Option<CounterAnswer>, Failure> {
        let whose = if part == Part::Ban { &self.offender } else { &self.identity };
        let Some(identity) = whose else { return Ok(None) };
        let (quota, capacity) = self.quota_and_capacity();
        let order = CounterOrder {
            subject: &self.subject,
            limit: &self.limit.name,
            part,
            identity: identity.as_bytes(),
            is_local,
            quota,
            capacity,
            anchor: self.anchor,
            resets,
        };
        self.door.ask(&Order::Counter(order)).map(Some)
    }
}

/// The identity, or the flags that it still needs.
fn identity_of(
    parts: &[Rc<Attribute>],
    request: &Request,
    is_known: &dyn Fn(&Attribute) -> bool,
) -> Result<Identity, String> {
    let flags: Vec<_> = parts.iter().filter(|it| !is_known(it)).map(|it| flag_for(it)).collect();
    match request.identity(parts) {
        Ok(identity) if flags.is_empty() => Ok(identity),
        // The budget of all who lack a part.
        Err(Fault::Missing(_)) if flags.is_empty() => Ok(Identity::default()),
        _ if flags.is_empty() => Err("a --request that has each value once".to_owned()),
        _ => Err(flags.join(" and ")),
    }
}

/// Times are in seconds.
#[derive(Serialize)]
struct Shown {
    limit: String,
    quota: Value,
    remaining: Option<u64>,
    reset: Option<u64>,
    banned_for: Option<u64>,
    paused_for: Option<u64>,
}

impl Shown {
    fn table(&self) -> String {
        let span = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
        fields([
            ("limit", Some(self.limit.clone())),
            ("quota", Some(self.quota.as_str().map_or(self.quota.to_string(), str::to_owned))),
            ("remaining", self.remaining.map(|units| units.to_string())),
            ("reset", self.reset.map(span)),
            ("banned_for", self.banned_for.map(span)),
            ("paused_for", self.paused_for.map(span)),
        ])
    }
}
