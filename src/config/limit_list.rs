//! All the limits of a config, and the names by which routes share, skip and reset them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::attributes::VisibleAttributes;
use super::spec::{LimitSpec, RouteSpec, Spec};
use super::{ConfigError, JsonPath, Route, limits};
use crate::policy::StatusSet;
use crate::rate_limit::{Algorithm, Limit};

/// The limits compiled so far.
pub(super) struct LimitList<'a> {
    pub all: Vec<Rc<Limit>>,
    spec: &'a Spec,
    by_name: BTreeMap<String, (Rc<Limit>, JsonPath)>,
    /// The names that some route resets.
    reset: Vec<String>,
}

impl<'a> LimitList<'a> {
    pub(super) fn new(spec: &'a Spec) -> Self {
        let resets = spec.routes.iter().flatten().flat_map(RouteSpec::reset_entries);
        let reset = resets.map(|entry| entry.limit).collect();
        Self { all: Vec::new(), spec, by_name: BTreeMap::new(), reset }
    }

    /// Compiles those of `specs` that are written out, and returns them.
    pub(super) fn add(
        &mut self,
        specs: Option<&[LimitSpec]>,
        names: VisibleAttributes,
        at: &JsonPath,
    ) -> Result<Vec<Rc<Limit>>, ConfigError> {
        let first = self.all.len();
        for (index, spec) in specs.unwrap_or_default().iter().enumerate() {
            if spec.is_reference() {
                continue;
            }
            let (name, at) = (&spec.name.0, at.key("limits").index(index));
            if let Some((_, earlier)) = self.by_name.get(name) {
                let message = format!(
                    "\"{name}\" is already the name of {earlier}; to share that limit, write only its name here"
                );
                return Err(at.key("name").error(message));
            }
            let mut limit = limits::compile(spec, self.spec, self.all.len(), names, &at)?;
            limit.is_reset = self.reset.contains(name);
            let limit = Rc::new(limit);
            self.by_name.insert(name.clone(), (limit.clone(), at));
            self.all.push(limit);
        }
        Ok(self.all[first..].to_vec())
    }

    /// The top level's limits, less those that the route skips.
    pub(super) fn inherited(
        &self,
        route: &RouteSpec,
        base: &Route,
        at: &JsonPath,
    ) -> Result<Vec<Rc<Limit>>, ConfigError> {
        let mut applies = vec![true; base.limits.len()];
        for (index, name) in route.skip_limits.iter().flatten().enumerate() {
            // The top level's limits are compiled first, so theirs are the lowest indexes.
            match self.by_name.get(name).and_then(|(limit, _)| applies.get_mut(limit.index)) {
                Some(applies) => *applies = false,
                None => {
                    let known = base.limits.iter().map(|limit| limit.name.as_str());
                    return Err(at.key("skip_limits").index(index).unknown(
                        "top-level limit",
                        name,
                        known,
                    ));
                }
            }
        }
        Ok(base.limits.iter().filter(|limit| applies[limit.index]).cloned().collect())
    }

    /// Gives the route the limits that its `limits` and its `resets` name.
    pub(super) fn resolve_names(
        &self,
        route: &mut Route,
        spec: &RouteSpec,
        names: VisibleAttributes,
        at: &JsonPath,
    ) -> Result<(), ConfigError> {
        for (index, entry) in spec.limits.iter().flatten().enumerate() {
            if entry.is_reference() {
                let limit = self.find(&entry.name.0, names, &at.key("limits").index(index))?;
                if route.limits.iter().all(|other| other.index != limit.index) {
                    route.limits.push(limit);
                }
            }
        }
        for (index, entry) in spec.reset_entries().iter().enumerate() {
            let at = at.key("resets").index(index);
            let limit = self.find(&entry.limit, names, &at)?;
            if limit.algorithm == Algorithm::Concurrency {
                return Err(at.error("a `concurrency` limit cannot be reset: its slots are in use"));
            }
            route.resets.push(limit);
            route.reset_on.push(match &entry.on {
                Some(statuses) => limits::statuses(statuses),
                None => StatusSet(vec![200..=299]),
            });
        }
        Ok(())
    }

    /// The limit called `name`, if the route at `at` can tell whose budget a request draws on.
    fn find(
        &self,
        name: &str,
        names: VisibleAttributes,
        at: &JsonPath,
    ) -> Result<Rc<Limit>, ConfigError> {
        let Some((limit, _)) = self.by_name.get(name) else {
            return Err(at.unknown("limit", name, self.by_name.keys().map(String::as_str)));
        };
        match limit.by.iter().find(|attribute| !names.can_read(attribute)) {
            Some(lacking) => Err(at.error(format!(
                "\"{name}\" counts by \"{}\", which this route's patterns lack",
                lacking.name
            ))),
            None => Ok(limit.clone()),
        }
    }
}
