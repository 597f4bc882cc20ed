//! Merges an object of a route with the same object of the top level.

use super::{Bounds, ConfigError, JsonPath};

/// One object as the route and the top level wrote it, the route's first.
pub(super) struct Layers<'a, T>(pub Vec<(&'a T, JsonPath)>);

impl<'a, T> Layers<'a, T> {
    /// The winning value of a field.
    pub(super) fn get<V>(&self, field: fn(&'a T) -> &'a Option<V>) -> Option<&'a V> {
        self.0.iter().find_map(|(layer, _)| field(layer).as_ref())
    }

    /// The values of a field in every layer, each with the place where it was written.
    pub(super) fn below<V>(&self, name: &str, field: fn(&'a T) -> &'a Option<V>) -> Layers<'a, V> {
        Layers(
            self.0
                .iter()
                .filter_map(|(layer, at)| Some((field(layer).as_ref()?, at.key(name))))
                .collect(),
        )
    }

    /// The winning value of a numeric field, within its bounds, or else `default`.
    pub(super) fn number(
        &self,
        name: &str,
        field: fn(&T) -> Option<u64>,
        bounds: Bounds,
        default: u64,
    ) -> Result<u64, ConfigError> {
        let found =
            self.0.iter().find_map(|(layer, at)| Some(bounds.check(field(layer)?, &at.key(name))));
        found.unwrap_or(Ok(default))
    }

    /// Where the winning layer was written.
    pub(super) fn json_path(&self) -> JsonPath {
        self.0.first().map(|(_, at)| at.clone()).unwrap_or_default()
    }
}
