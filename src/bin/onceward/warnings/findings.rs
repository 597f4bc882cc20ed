//! Collects warnings: each once, and none that the config accepts.

use std::collections::HashSet;

use onceward::config::JsonPath;
use onceward::config::spec::entries;

use super::{Kind, Parts, nearest};

#[derive(Clone, Eq, Hash, PartialEq)]
pub(crate) struct Warning {
    pub at: JsonPath,
    pub message: String,
    pub name: &'static str,
}

pub(super) struct Findings {
    /// Each holds for all that is written inside the object at its path.
    accepted: HashSet<(Kind, JsonPath)>,
    warnings: Vec<Warning>,
    /// Routes share what they inherit from the top level, and so find its faults again.
    seen: HashSet<Warning>,
}

impl Findings {
    pub(super) fn new(parts: &Parts) -> Self {
        let top = JsonPath::default();
        let attributes = parts.spec.attributes.iter().flat_map(entries);
        let attributes =
            attributes.map(|(name, it)| (&it.accept_warnings, top.key("attributes").key(name)));
        let routes =
            parts.routes.iter().filter_map(|it| Some((&it.spec?.accept_warnings, it.at.clone())));
        let limits = parts.limits.iter().map(|it| (&it.spec.accept_warnings, it.at.clone()));

        let mut found =
            Self { accepted: HashSet::new(), warnings: Vec::new(), seen: HashSet::new() };
        found.accept(&parts.spec.accept_warnings, &top);
        for (names, at) in attributes.chain(routes).chain(limits) {
            found.accept(names, &at);
        }
        found
    }

    fn accept(&mut self, names: &Option<Vec<String>>, at: &JsonPath) {
        let mut unknown = Vec::new();
        for (index, name) in names.iter().flatten().enumerate() {
            match Kind::ALL.iter().find(|kind| kind.name() == name) {
                Some(kind) => self.accepted.extend([(*kind, at.clone())]),
                None => unknown.push((index, name)),
            }
        }
        // Afterwards, because the same list may accept these.
        for (index, name) in unknown {
            let fix = match nearest(name, Kind::ALL.iter().map(|kind| kind.name())) {
                Some(known) => format!("did you mean \"{known}\"?"),
                None => "use the name in brackets at the end of a warning".to_owned(),
            };
            let message = format!("no warning is named {name:?}, so this accepts nothing; {fix}");
            self.add(Kind::UnknownWarning, at.key("accept_warnings").index(index), message);
        }
    }

    pub(super) fn add(&mut self, kind: Kind, at: JsonPath, message: impl AsRef<str>) {
        if self.accepts(kind, &at) {
            return;
        }
        let warning = Warning { at, message: message.as_ref().to_owned(), name: kind.name() };
        if self.seen.insert(warning.clone()) {
            self.warnings.push(warning);
        }
    }

    /// Says once what holds for all of `places`, at the first that does not accept it.
    pub(super) fn add_once(
        &mut self,
        kind: Kind,
        mut places: impl Iterator<Item = JsonPath>,
        message: impl AsRef<str>,
    ) {
        if let Some(at) = places.find(|at| !self.accepts(kind, at)) {
            self.add(kind, at, message);
        }
    }

    fn accepts(&self, kind: Kind, at: &JsonPath) -> bool {
        let mut enclosing = (0..=at.0.len()).map(|depth| JsonPath(at.0[..depth].to_vec()));
        !self.accepted.is_empty() && enclosing.any(|place| self.accepted.contains(&(kind, place)))
    }

    pub(super) fn into_warnings(self) -> Vec<Warning> {
        self.warnings
    }
}
