//! What a set of limits must say to each request of a history in which no two decisions overlap.

use std::collections::BTreeMap;

use onceward::Millis;
use serde_json::{Value, json};

use super::Census;
use super::count_model::{Algorithm, Count, Now};
use super::traffic::{self, Meter, PAUSING, REFUNDED, UNSETTLED};
use crate::calendar::{Length, rfc3339};
use crate::proxy::{Response, SECOND, Sim, Trip};

const MAX_PAUSE: Millis = 3 * SECOND;
/// A worker remembers a refusal from Redis for this long.
const MEMORY: Millis = 5 * SECOND;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: &'static str,
    pub by: &'static str,
    pub algorithm: Algorithm,
    pub quota: u64,
    pub anchor: Millis,
    /// Without a meter.
    pub cost: u64,
    pub meter: Option<Meter>,
    pub refunds: bool,
    pub is_local: bool,
    pub ban: Option<Ban>,
    pub pauses: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Ban {
    pub after: usize,
    pub within: Millis,
    pub length: Millis,
    pub by: Option<&'static str>,
}

impl Rule {
    pub fn config(&self) -> Value {
        let span = |span: Millis| format!("{span}ms");
        let mut limit = match self.algorithm {
            Algorithm::Sliding { window } => json!({ "window": span(window) }),
            Algorithm::Bucket { window, burst } => {
                json!({ "algorithm": "token_bucket", "window": span(window), "burst": burst })
            }
            Algorithm::Fixed(length) => json!({
                "algorithm": "fixed_window", "anchor": rfc3339(self.anchor), "anchor_from": "anchor",
                "window": match length {
                    Length::Span(window) => span(window),
                    Length::Months(count) => format!("{count}mo"),
                },
            }),
            Algorithm::Slots => json!({ "algorithm": "concurrency", "lease": "2s" }),
        };
        let ban = |Ban { after, within, length, by }| json!({ "after": after, "within": span(within), "for": span(length), "by": by.map(|by| [by]) });
        let common = json!({
            "name": self.name, "by": [self.by], "quota": self.quota, "on_store_failure": "deny",
            "cost": self.meter.map_or(json!(self.cost), Meter::cost),
            "refund_on": self.refunds.then_some([REFUNDED]),
            "store": self.is_local.then_some("local"),
            "ban": self.ban.map(ban),
            "pause_on": self.pauses.then_some([PAUSING]),
            "max_pause": self.pauses.then(|| span(MAX_PAUSE)),
        });
        limit.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        limit
    }

    fn price(&self, trip: &Trip) -> u64 {
        if self.meter.is_some() { traffic::reservation(trip) } else { self.cost }
    }

    /// Whether the response's headers decide the final charge.
    fn ends_with_headers(&self, trip: &Trip) -> bool {
        self.meter == Some(Meter::Header) || self.refunds && trip.plan.handler.status == REFUNDED
    }
}

/// A limit, the proxy if each counts for itself, and a client if the request names one.
type Key = (&'static str, Option<usize>, Option<String>);

pub struct Model<'a> {
    sim: &'a Sim,
    rules: &'a [Rule],
    census: &'a mut Census,
    counts: BTreeMap<Key, Count>,
    strikes: BTreeMap<Key, Vec<Millis>>,
    banned_until: BTreeMap<Key, Millis>,
    paused_until: BTreeMap<Key, Millis>,
    /// When each worker last refused a request.
    refused_at: BTreeMap<usize, Millis>,
    metrics: BTreeMap<&'static str, u64>,
    elapsed: Millis,
    wall: Millis,
}

impl<'a> Model<'a> {
    /// Fails at the first answer that differs. Returns what the metrics must have counted.
    pub fn check(
        sim: &'a Sim,
        rules: &'a [Rule],
        wall_clock: &[WallStep],
        census: &'a mut Census,
    ) -> BTreeMap<&'static str, u64> {
        let (counts, strikes, banned_until, paused_until, refused_at, metrics) = Default::default();
        let mut model = Self {
            sim,
            rules,
            census,
            counts,
            strikes,
            banned_until,
            paused_until,
            refused_at,
            metrics,
            elapsed: 0,
            wall: 0,
        };
        let (trips, mut events) = (sim.trips(), Vec::<(_, fn(&mut Self, &Trip), _)>::new());
        for trip in &trips {
            let story = trip.story();
            events.push((story.arrived, Self::arrive, trip));
            if let Some(answered) = story.answered {
                events.push((answered, Self::answer, trip));
            }
            if story.admitted.is_some() && !story.is_orphaned {
                // The memory driver notes a call's return before its answer.
                events.push((
                    traffic::end_of(trip).max(story.answered.unwrap_or_default()),
                    Self::end,
                    trip,
                ));
            }
        }
        events.sort_by_key(|(moment, ..)| *moment);
        for (moment, event, trip) in events {
            let step = wall_clock.iter().rfind(|step| step.at < moment.at).unwrap();
            (model.elapsed, model.wall) = (moment.at, step.to + moment.at - step.at);
            event(&mut model, trip);
        }
        model.metrics
    }

    fn arrive(&mut self, trip: &Trip) {
        let (story, rules) = (trip.story(), self.rules);
        let response = &story.response;
        let count_waits: Vec<_> = rules.iter().map(|rule| self.count_wait(rule, trip)).collect();
        let ban_wait = rules.iter().map(|rule| self.ban_wait(rule, trip)).max().unwrap();
        let pause_wait = rules.iter().map(|rule| self.pause_wait(rule, trip)).max().unwrap();
        let longest = count_waits.iter().flatten().fold(ban_wait.max(pause_wait), |a, b| a.max(*b));
        let can_fit = count_waits.iter().all(Option::is_some);
        let context = format!(
            "{count_waits:?}, ban {ban_wait}, pause {pause_wait} at {}: {rules:#?} {trip:?}",
            self.wall
        );
        assert_eq!(story.admitted.is_some(), can_fit && longest == 0, "{context}");
        if story.admitted.is_some() {
            return self.admit(trip, &context);
        }

        let verdict = if ban_wait > 0 { "banned" } else { "rate-limited" };
        assert_eq!((response.status(), response.verdict()), (429, verdict), "{context}");
        let earlier = self.refused_at.insert(trip.thread, self.elapsed);
        // A remembered refusal does not know what has since become of the request's other limits.
        let may_be_stale = self.sim.setup.redis.is_some()
            && (rules.len() > 1 || rules[0].ban.is_some_and(|ban| ban.by.is_some()))
            && earlier.is_some_and(|at| self.elapsed - at <= MEMORY);
        let mut wait = longest;
        for (rule, count_wait) in rules.iter().zip(&count_waits) {
            let is_blocked = self.ban_wait(rule, trip).max(self.pause_wait(rule, trip)) > 0;
            let is_short = *count_wait != Some(0);
            let is_named = response.violated().iter().any(|name| name == rule.name);
            assert!(
                is_named == (is_blocked || is_short) || (may_be_stale && !is_named),
                "{context}"
            );
            if is_short && is_named {
                self.census.count(refusal_by(rule));
                if count_wait.is_some() {
                    wait = wait.max(self.strike(rule, trip));
                }
            }
            self.census.count_if(!is_named, "spared by another's refusal");
            // A request that can never fit does not read the pause.
            if !may_be_stale && (count_wait.is_some() || self.pause_wait(rule, trip) == 0) {
                let left =
                    if is_named && is_blocked { 0 } else { self.count(rule, trip).remaining() };
                let begins_ban = self.ban_wait(rule, trip) > 0;
                assert_eq!(
                    response.remaining(rule.name),
                    if begins_ban { 0 } else { left },
                    "{context}"
                );
            }
        }
        self.census.count_if(ban_wait > 0, "banned");
        self.census.count_if(pause_wait > 0, "paused");
        self.census.count_if(!can_fit, "can never fit");
        check_wait(
            response,
            (can_fit || ban_wait > 0).then_some(wait),
            may_be_stale,
            can_fit,
            &context,
        );
    }

    fn admit(&mut self, trip: &Trip, context: &str) {
        let response = &trip.story().response;
        let is_streamed = response.verdict() == "via_upstream" && !trip.story().is_detached;
        self.census.count(traffic::ending(trip));
        for rule in self.rules {
            let now = self.now(rule, trip);
            let count = self.stored(rule, trip);
            count.take(trip.id, rule.price(trip), now);
            if is_streamed && !rule.ends_with_headers(trip) {
                let begins_pause = rule.pauses && traffic::asked_pause(trip) > Some(0);
                let left = if begins_pause { 0 } else { count.remaining() };
                assert_eq!(response.remaining(rule.name), left, "{context}");
            }
        }
    }

    fn answer(&mut self, trip: &Trip) {
        for rule in self.rules {
            if let Some(span) = traffic::asked_pause(trip).filter(|_| rule.pauses) {
                let end = self.elapsed + span.min(MAX_PAUSE);
                let until = self.paused_until.entry(self.key(rule, rule.by, trip)).or_default();
                self.census.count_if(end < *until, "a shorter pause");
                *until = end.max(*until);
                self.add("pauses_total", 1);
            }
            if rule.ends_with_headers(trip) {
                self.settle(rule, trip);
            }
        }
    }

    fn end(&mut self, trip: &Trip) {
        for rule in self.rules {
            if trip.story().answered.is_none() || !rule.ends_with_headers(trip) {
                self.settle(rule, trip);
            }
        }
    }

    fn settle(&mut self, rule: &Rule, trip: &Trip) {
        let (price, now) = (rule.price(trip), self.now(rule, trip));
        let is_refunded = rule.ends_with_headers(trip) && trip.story().answered.is_some();
        let charge = match (rule.meter, rule.algorithm) {
            (Some(meter), _) => {
                let (charge, why) = traffic::final_charge(trip, meter, rule.refunds);
                self.census.count(why);
                self.add("settled_units_total", charge);
                self.add("unsettled_total", u64::from(why == UNSETTLED));
                charge
            }
            (None, Algorithm::Slots) => 0,
            (None, _) if is_refunded => 0,
            (None, _) => price,
        };
        let count = self.stored(rule, trip);
        if charge > price {
            count.take(trip.id, charge - price, now);
            let is_in_debt = count.spent() > count.capacity();
            self.census.count_if(is_in_debt, "in debt");
        } else if charge < price && !count.give_back(trip.id, price - charge, now) {
            self.census.count("too late to give back");
        }
    }

    /// Returns the seconds of the ban that this begins.
    fn strike(&mut self, rule: &Rule, trip: &Trip) -> u64 {
        let Some(ban) = rule.ban else { return 0 };
        let key = self.key(rule, ban.by.unwrap_or(rule.by), trip);
        self.census.count_if(key.2.is_none(), "nobody to ban");
        if key.2.is_none() || self.ban_wait(rule, trip) > 0 {
            return 0;
        }
        let strikes = self.strikes.entry(key.clone()).or_default();
        let lapsed = strikes.extract_if(.., |at| self.elapsed - *at >= ban.within).count();
        self.census.count_if(lapsed > 0, "a strike lapses");
        strikes.push(self.elapsed);
        if strikes.len() < ban.after {
            return 0;
        }
        strikes.clear();
        let earlier = self.banned_until.insert(key, self.elapsed + ban.length);
        self.census.count_if(earlier.is_some(), "banned again");
        self.add("bans_total", 1);
        ban.length.div_ceil(SECOND)
    }

    /// `None` if the request can never fit.
    fn count_wait(&mut self, rule: &Rule, trip: &Trip) -> Option<u64> {
        let (count, price) = (self.count(rule, trip), rule.price(trip));
        (price <= count.capacity()).then(|| count.wait(price, self.now(rule, trip)))
    }

    fn ban_wait(&self, rule: &Rule, trip: &Trip) -> u64 {
        let by = rule.ban.and_then(|ban| ban.by).unwrap_or(rule.by);
        self.seconds_until(self.banned_until.get(&self.key(rule, by, trip)))
    }

    fn pause_wait(&self, rule: &Rule, trip: &Trip) -> u64 {
        self.seconds_until(self.paused_until.get(&self.key(rule, rule.by, trip)))
    }

    fn seconds_until(&self, end: Option<&Millis>) -> u64 {
        end.map_or(0, |end| end.saturating_sub(self.elapsed).div_ceil(SECOND))
    }

    fn count(&mut self, rule: &Rule, trip: &Trip) -> Count {
        let now = self.now(rule, trip);
        self.stored(rule, trip).at(now)
    }

    fn stored(&mut self, rule: &Rule, trip: &Trip) -> &mut Count {
        let key = self.key(rule, rule.by, trip);
        self.counts.entry(key).or_insert(Count::new(rule.algorithm, rule.quota))
    }

    fn key(&self, rule: &Rule, by: &str, trip: &Trip) -> Key {
        let proxy = rule.is_local.then(|| self.sim.proxy_of(trip));
        (rule.name, proxy, trip.plan.value(by).map(str::to_owned))
    }

    fn now(&self, rule: &Rule, trip: &Trip) -> Now {
        let anchor = trip.plan.value("anchor").and_then(|millis| millis.parse().ok());
        Now { elapsed: self.elapsed, wall: self.wall, anchor: anchor.unwrap_or(rule.anchor) }
    }

    fn add(&mut self, metric: &'static str, amount: u64) {
        *self.metrics.entry(metric).or_default() += amount;
    }
}

/// The wall clock was set `to` a time, after all else that happened `at` this one.
pub struct WallStep {
    pub at: Millis,
    pub to: Millis,
}

fn check_wait(
    response: &Response,
    wait: Option<u64>,
    may_be_stale: bool,
    can_fit: bool,
    context: &str,
) {
    let told = response.retry_after();
    match wait {
        Some(_) if !can_fit => assert!(told.is_some(), "{context}"),
        Some(wait) if may_be_stale => assert!((1..=wait).contains(&told.unwrap()), "{context}"),
        _ => assert_eq!(told, wait, "{context}"),
    }
}

fn refusal_by(rule: &Rule) -> &'static str {
    match rule.algorithm {
        _ if rule.is_local => "a local limit refuses",
        Algorithm::Sliding { .. } => "a window refuses",
        Algorithm::Bucket { .. } => "a bucket refuses",
        Algorithm::Fixed(Length::Span(_)) => "a period refuses",
        Algorithm::Fixed(Length::Months(_)) => "a month refuses",
        Algorithm::Slots => "slots refuse",
    }
}
