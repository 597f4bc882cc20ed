//! What a route or a `header_mutation` filter does to a request's headers.

use crate::doctor::filter::Filter;
use crate::doctor::matcher::text_matches;
use crate::doctor::message::Message;
use crate::doctor::routes::Route;

pub(super) enum HeaderRule<'a> {
    Remove(&'a str),
    /// A `StringMatcher` for names.
    RemoveMatching(Message<'a>),
    /// A `HeaderValueOption`.
    Add(Message<'a>),
}

impl<'a> HeaderRule<'a> {
    /// Those of one level of a route.
    pub(super) fn of_level(level: Message<'a>) -> Vec<Self> {
        let removed =
            level.list("request_headers_to_remove").map(|name| Self::Remove(name.as_str()));
        removed.chain(level.list("request_headers_to_add").map(Self::Add)).collect()
    }

    /// Those of a filter, with the ones that `route` gives it. Empty for any other kind of filter.
    pub(super) fn of_filter(filter: &Filter<'a>, route: Option<&Route<'a>>) -> Vec<Self> {
        if filter.kind != "header_mutation" {
            return Vec::new();
        }
        let settings =
            route.and_then(|route| route.settings_for(filter)).into_iter().chain([filter.config]);
        settings
            .flat_map(|it| it.list("mutations.request_mutations"))
            .map(Self::of_mutation)
            .collect()
    }

    /// Those that a connection manager applies before any filter.
    pub(super) fn early(manager: Message<'a>) -> Vec<Self> {
        let extensions = manager.list("early_header_mutation_extensions");
        let mutations =
            extensions.flat_map(|it| it.get("typed_config").unpack().1.list("mutations"));
        mutations.map(Self::of_mutation).collect()
    }

    fn of_mutation(mutation: Message<'a>) -> Self {
        if mutation.has("append") {
            Self::Add(mutation.get("append"))
        } else if mutation.has("remove_on_match") {
            Self::RemoveMatching(mutation.get("remove_on_match.key_matcher"))
        } else {
            Self::Remove(mutation.text("remove"))
        }
    }

    /// Whether it acts on the header with this lower-case name.
    pub(super) fn touches(&self, name: &str) -> bool {
        match self {
            Self::RemoveMatching(names) => text_matches(*names, name) == Some(true),
            Self::Remove(_) | Self::Add(_) => self.header() == name,
        }
    }

    pub(super) fn removes(&self, name: &str) -> bool {
        !matches!(self, Self::Add(_)) && self.touches(name)
    }

    pub(super) fn header(&self) -> String {
        match self {
            Self::Remove(name) => name.to_ascii_lowercase(),
            Self::RemoveMatching(_) => "those that match a pattern".to_owned(),
            Self::Add(option) => option.text("header.key").to_ascii_lowercase(),
        }
    }

    /// Whether a request that has the header with this value keeps it so.
    pub(super) fn keeps(&self, value: &str) -> bool {
        let Self::Add(option) = self else { return false };
        let overwrites = option.flag("append") == Some(false)
            || option.is_enum("append_action", "OVERWRITE_IF_EXISTS_OR_ADD", 2)
            || option.is_enum("append_action", "OVERWRITE_IF_EXISTS", 3);
        option.is_enum("append_action", "ADD_IF_ABSENT", 1)
            || (overwrites && option.text("header.value") == value)
    }
}
