//! Which requests an Envoy route takes, as far as a config can tell.

use regex_lite::Regex;

use super::message::Message;

/// Stands in a sample's host or path for any text that no rule names.
pub(super) const ANY: &str = "~any~";

/// A request that stands for all those which the same rules concern.
#[derive(Clone)]
pub(super) struct Sample<'a> {
    pub path: String,
    pub method: &'a str,
    /// A header that it is known to have, with any value.
    pub key_header: Option<&'a str>,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Match {
    No,
    /// It depends on more than the sample says.
    Perhaps,
    Yes,
}

/// A `RouteMatch`.
pub(super) struct Matcher<'a> {
    /// The text that every path of the route starts with.
    pub stem: &'a str,
    rest: Rest,
    ignores_case: bool,
    headers: Vec<Message<'a>>,
    has_other_tests: bool,
}

/// What may follow the stem.
enum Rest {
    Anything,
    Segments,
    Nothing,
    /// `None` if it cannot be evaluated here.
    Expression(Option<Regex>),
}

impl From<bool> for Match {
    fn from(is_match: bool) -> Self {
        if is_match { Self::Yes } else { Self::No }
    }
}

impl<'a> Matcher<'a> {
    pub(super) fn new(rule: Message<'a>) -> Self {
        let (stem, rest) = if rule.has("path") {
            (rule.text("path"), Rest::Nothing)
        } else if rule.has("path_separated_prefix") {
            (rule.text("path_separated_prefix"), Rest::Segments)
        } else if rule.has("safe_regex") {
            let expression = rule.text("safe_regex.regex");
            (literal_start(expression), Rest::Expression(whole_match(expression)))
        } else if rule.has("path_match_policy") {
            let template =
                rule.get("path_match_policy.typed_config").unpack().1.text("path_template");
            (template.split(['*', '{']).next().unwrap_or_default(), Rest::Expression(None))
        } else if rule.has("connect_matcher") {
            // No path is empty.
            ("", Rest::Nothing)
        } else {
            (rule.text("prefix"), Rest::Anything)
        };
        let others = ["query_parameters", "cookies", "runtime_fraction", "grpc", "tls_context"];
        Self {
            stem,
            rest,
            ignores_case: rule.flag("case_sensitive") == Some(false),
            headers: rule.list("headers").collect(),
            has_other_tests: others
                .iter()
                .chain(&["dynamic_metadata", "filter_state"])
                .any(|it| rule.has(it)),
        }
    }

    pub(super) fn takes_path(&self, path: &str) -> Match {
        let Some((start, rest)) = path.split_at_checked(self.stem.len()) else { return Match::No };
        if start != self.stem && !(self.ignores_case && start.eq_ignore_ascii_case(self.stem)) {
            return Match::No;
        }
        match &self.rest {
            Rest::Anything => Match::Yes,
            Rest::Segments => (rest.is_empty() || rest.starts_with('/')).into(),
            Rest::Nothing => rest.is_empty().into(),
            Rest::Expression(Some(regex)) if regex.is_match(path) => Match::Yes,
            Rest::Expression(Some(_)) if !path.contains(ANY) => Match::No,
            Rest::Expression(_) => Match::Perhaps,
        }
    }

    pub(super) fn takes(&self, sample: &Sample) -> Match {
        let at_most = if self.has_other_tests { Match::Perhaps } else { Match::Yes };
        let headers = self.headers.iter().map(|test| passes(*test, sample));
        headers.fold(self.takes_path(&sample.path).min(at_most), Match::min)
    }
}

/// A `HeaderMatcher`.
fn passes(test: Message, sample: &Sample) -> Match {
    let name = test.text("name");
    let verdict = if name == ":method" {
        value_passes(test, sample.method)
    } else if sample.key_header.is_some_and(|key| key.eq_ignore_ascii_case(name)) {
        let tests_value = test.entries().any(|(field, _)| {
            !["name", "invert", "present", "treat"].iter().any(|start| field.starts_with(start))
        });
        (!tests_value).then(|| test.flag("present_match") != Some(false))
    } else {
        None
    };
    verdict.map_or(Match::Perhaps, |passes| (passes != test.is_true("invert_match")).into())
}

fn value_passes(test: Message, value: &str) -> Option<bool> {
    if test.has("exact_match") {
        return Some(test.text("exact_match") == value);
    }
    if test.has("safe_regex_match") {
        return Some(whole_match(test.text("safe_regex_match.regex"))?.is_match(value));
    }
    text_matches(test.get("string_match"), value)
}

/// What a `StringMatcher` makes of `text`. `None` if it cannot be evaluated here.
pub(super) fn text_matches(matcher: Message, text: &str) -> Option<bool> {
    if matcher.has("safe_regex") {
        return Some(whole_match(matcher.text("safe_regex.regex"))?.is_match(text));
    }
    let fold = |text: &str| {
        if matcher.is_true("ignore_case") { text.to_ascii_lowercase() } else { text.to_owned() }
    };
    let field = ["exact", "prefix", "suffix", "contains"].into_iter().find(|it| matcher.has(it))?;
    let (text, wanted) = (fold(text), fold(matcher.text(field)));
    Some(match field {
        "prefix" => text.starts_with(&wanted),
        "suffix" => text.ends_with(&wanted),
        "contains" => text.contains(&wanted),
        _ => text == wanted,
    })
}

fn whole_match(expression: &str) -> Option<Regex> {
    Regex::new(&format!("^(?:{expression})$")).ok()
}

/// Text that every match of a regular expression starts with.
fn literal_start(expression: &str) -> &str {
    let mut depth = 0;
    for character in expression.chars() {
        match character {
            '(' => depth += 1,
            ')' => depth -= 1,
            '|' if depth <= 0 => return "",
            _ => {}
        }
    }
    let expression = expression.trim_start_matches('^');
    let is_literal = |c: char| c.is_ascii_alphanumeric() || "/-_".contains(c);
    let (start, rest) =
        expression.split_at(expression.find(|c| !is_literal(c)).unwrap_or(expression.len()));
    // Such a quantifier makes the character before it optional.
    if rest.starts_with(['?', '*', '{']) { &start[..start.len().saturating_sub(1)] } else { start }
}
