//! One request of each kind that two configs tell apart.
//!
//! A request meets one old pattern and one new one. The most general request that fits both meets
//! the same two, so it stands for all the others.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use onceward::config::{Config, Route};
use onceward::headers::Headers;
use onceward::request::{Head, Pattern, Segment};

use super::Edit;

/// The likeliest come first, because a report shows the first request of a kind.
const USUAL_METHODS: [&str; 7] = ["POST", "PUT", "PATCH", "DELETE", "GET", "HEAD", "OPTIONS"];
/// No config can name it, so it stands for every method that none does.
const OTHER_METHOD: &str = "*";

/// A request, as one config sees it.
#[derive(Clone, Copy)]
pub(super) struct Routed<'a> {
    pub config: &'a Config,
    pub route: &'a Route,
    pub pattern: Option<&'a Pattern>,
    pub head: &'a Head,
}

pub(super) fn route<'a>(configs: Edit<&'a Config>, head: &'a Head) -> Option<Edit<Routed<'a>>> {
    let routed = configs.map(|config| {
        let (route, pattern) = config.route(head)?;
        Some(Routed { config, route, pattern: pattern.map(|it| &**it), head })
    });
    Some(Edit { old: routed.old?, new: routed.new? })
}

/// The request for people, with `*` for each part that may be anything.
pub(super) fn example(head: &Head) -> String {
    let text = [head.method(), b" ", head.host(), head.path()].concat();
    let text = String::from_utf8_lossy(&text);
    let parts = text.split('{').map(|part| part.split_once('}').map_or(part, |(_, rest)| rest));
    parts.collect::<Vec<_>>().join("*")
}

pub(super) fn every_kind(configs: Edit<&Config>) -> Vec<Head> {
    // The top level takes what no pattern does.
    let anything: Pattern = "/{rest...}".parse().expect("the pattern is a constant");
    let patterns = configs.map(|config| {
        let written = config.routes.iter().flat_map(|route| &route.patterns).map(|it| &**it);
        written.chain([&anything]).collect::<Vec<_>>()
    });
    let all = || patterns.old.iter().chain(&patterns.new);
    let longest = all().map(|pattern| pattern.segments.len()).max().unwrap_or(0);
    let named = methods(configs);
    let mut index = Index::default();
    patterns.new.iter().for_each(|pattern| index.add(pattern));

    let (mut seen, mut heads) = (HashSet::new(), Vec::new());
    for old in &patterns.old {
        let mut overlapping = Vec::new();
        index.search(&steps(old), is_open(old), &mut overlapping);
        for new in overlapping {
            let pair = [*old, new];
            let methods = match pair.iter().find_map(|pattern| pattern.method.as_deref()) {
                Some("GET") => vec!["GET", "HEAD"],
                Some(method) => vec![method],
                None => named.clone(),
            };
            let host = host(pair);
            for path in paths(pair, longest) {
                for method in &methods {
                    if seen.insert((*method, host.clone(), path.clone())) {
                        heads.push(Head::new(Headers::from_iter([
                            (":method", *method),
                            (":authority", &host),
                            (":path", &path),
                        ])));
                    }
                }
            }
        }
    }
    heads
}

fn methods(configs: Edit<&Config>) -> Vec<&str> {
    let mut named = BTreeSet::new();
    for route in configs.old.routes.iter().chain(&configs.new.routes) {
        let of_patterns = route.patterns.iter().flat_map(|pattern| &pattern.method);
        let of_keys = route.idempotency.iter().flat_map(|rule| &rule.methods);
        let of_ids = route.dedupe.iter().flat_map(|rule| rule.methods.iter().flatten());
        named.extend(of_patterns.chain(of_keys).chain(of_ids).map(String::as_str));
    }
    named.retain(|method| !USUAL_METHODS.contains(method));
    USUAL_METHODS.into_iter().chain(named).chain([OTHER_METHOD]).collect()
}

/// The name, as routes compare it, and the port with its colon.
fn name_and_port(pattern: &Pattern) -> Option<(&str, &str)> {
    let host = pattern.host.as_deref()?;
    let from = host.find(']').unwrap_or(0);
    let (name, port) = host.split_at(host[from..].find(':').map_or(host.len(), |at| from + at));
    Some((name.strip_suffix('.').unwrap_or(name), port))
}

/// A `{parameter}` stays as it is written. No literal has braces, so it fits only a parameter.
fn host(pair: [&Pattern; 2]) -> String {
    let hosts = || pair.into_iter().filter_map(name_and_port);
    let name = hosts().map(|(name, _)| name).min_by_key(|name| name.starts_with('{'));
    let port = hosts().map(|(_, port)| port).max();
    [name.unwrap_or_default(), port.unwrap_or_default()].concat()
}

fn is_open(pattern: &Pattern) -> bool {
    matches!(pattern.segments.last(), Some(Segment::Rest(_)))
}

/// A path of each length that counts. Beyond the `longest` pattern, all lengths are alike.
fn paths(pair: [&Pattern; 2], longest: usize) -> impl Iterator<Item = String> {
    let [old, new] = pair.map(|pattern| pattern.segments.len() - usize::from(is_open(pattern)));
    let shortest = old.max(new);
    let most = if pair.into_iter().all(is_open) { longest + 1 } else { shortest };
    (shortest..=most).map(move |length| {
        let segments: Vec<_> = (0..length).map(|index| segment(pair, index)).collect();
        format!("/{}", segments.join("/"))
    })
}

/// A free part is its own position in braces, so that a parameter's value tells where it was read.
fn segment(pair: [&Pattern; 2], index: usize) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    for pattern in pair {
        if let Some(Segment::Literal(literal)) = pattern.segments.get(index) {
            return text(literal);
        }
    }
    let affixes = || pair.into_iter().filter_map(|pattern| pattern.affixes(index));
    let prefix = affixes().map(|it| text(&it.prefix)).max_by_key(String::len);
    let suffix = affixes().map(|it| text(&it.suffix)).max_by_key(String::len);
    format!("{}{{{index}}}{}", prefix.unwrap_or_default(), suffix.unwrap_or_default())
}

/// The host and then the segments before any `{rest...}`. `None` is a step that is not literal.
fn steps(pattern: &Pattern) -> Vec<Option<&[u8]>> {
    let host = name_and_port(pattern).filter(|(name, _)| !name.starts_with('{'));
    let segments = pattern.segments.iter().filter_map(|segment| match segment {
        Segment::Literal(text) => Some(Some(&text[..])),
        Segment::One(_) => Some(None),
        Segment::Rest(_) => None,
    });
    [host.map(|(name, _)| name.as_bytes())].into_iter().chain(segments).collect()
}

/// Patterns by their [`steps`], so that a large config is not compared pair by pair.
#[derive(Default)]
struct Index<'a> {
    next: BTreeMap<Option<&'a [u8]>, Index<'a>>,
    ending: Vec<&'a Pattern>,
}

impl<'a> Index<'a> {
    fn add(&mut self, pattern: &'a Pattern) {
        let steps = steps(pattern).into_iter();
        steps.fold(self, |node, step| node.next.entry(step).or_default()).ending.push(pattern);
    }

    /// Finds the patterns that may share a request with one that has these steps.
    fn search(&self, steps: &[Option<&'a [u8]>], has_rest: bool, found: &mut Vec<&'a Pattern>) {
        found.extend(self.ending.iter().filter(|it| steps.is_empty() || is_open(it)));
        let (nodes, later): (Vec<_>, _) = match steps {
            [] if !has_rest => return,
            [] => (self.next.values().collect(), steps),
            [None, later @ ..] => (self.next.values().collect(), later),
            [literal, later @ ..] => {
                ([literal, &None].into_iter().filter_map(|it| self.next.get(it)).collect(), later)
            }
        };
        nodes.into_iter().for_each(|node| node.search(later, has_rest, found));
    }
}
