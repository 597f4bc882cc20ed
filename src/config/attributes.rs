//! Compiles `attributes`, and resolves the names that refer to them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::scalar::{HeaderName, is_word};
use super::spec::{AttributeSpec, Map, Spec, entries};
use super::{ConfigError, JsonPath, Step, cost};
use crate::request::body::Pointer;
use crate::request::{Attribute, Pattern, Source, property};

/// The fields of an attribute that name a source, as a refusal lists them.
const SOURCE_FIELDS: &str =
    "header, query, cookie, body, jwt, property, response_header, response_body, first_of";

pub(super) struct Attributes {
    /// The built-in ones, all routes' parameters, and the defined ones.
    by_name: BTreeMap<String, Rc<Attribute>>,
    /// The names of each route's parameters.
    parameters: Vec<BTreeSet<String>>,
    /// The names of the response's attributes, which `cost` compiles.
    of_response: Vec<String>,
    /// The built-in ones whose names a parameter has taken in `by_name`.
    displaced: Vec<Displaced>,
}

/// A built-in attribute that gives way to a parameter, but only on that parameter's routes.
struct Displaced {
    attribute: Rc<Attribute>,
    /// Whether a rule of the top level has used it. The top level is compiled first.
    is_used_at_top: Cell<bool>,
}

impl Attributes {
    /// `routes` has the patterns of each route.
    pub(super) fn compile(spec: &Spec, routes: &[Vec<Rc<Pattern>>]) -> Result<Self, ConfigError> {
        let mut all = Self {
            by_name: BTreeMap::new(),
            parameters: Vec::new(),
            of_response: Vec::new(),
            displaced: Vec::new(),
        };
        all.add(Attribute::new("ip", Source::Ip, None));
        all.add(Attribute::new("bearer", Source::Bearer, None));
        for (index, patterns) in routes.iter().enumerate() {
            let mut own = BTreeSet::new();
            for name in patterns.iter().flat_map(|pattern| pattern.parameters()) {
                if ["ip", "bearer"].contains(&name) {
                    let at = JsonPath::default().key("routes").index(index).key("match");
                    return Err(at.error(format!(
                        "the parameter \"{name}\" is defined twice: it is also built in"
                    )));
                }
                all.add(Attribute::new(name, Source::Parameter(name.to_owned()), None));
                own.insert(name.to_owned());
            }
            all.parameters.push(own);
        }
        let none = Map::new();
        let defined = spec.attributes.as_ref().unwrap_or(&none);
        for (name, _) in entries(defined) {
            match all.by_name.get(name).map(|taken| &taken.source) {
                Some(Source::Parameter(_)) => {
                    return Err(
                        json_path(name).error("defined twice: it is also a parameter of a route")
                    );
                }
                Some(_) => return Err(json_path(name).error("defined twice: it is also built in")),
                None if !is_word(name, b"_.:-") => {
                    return Err(json_path(name).error("a name has letters, digits and _ . : -"));
                }
                None => {}
            }
        }
        // A released config may have an attribute or a parameter of such a name, and keeps it.
        for (name, source) in [
            ("body_sha256", Source::BodySha256),
            ("method", Source::Method),
            ("host", Source::Host),
            ("route", Source::Route),
            ("authorization", Source::Authorization),
        ] {
            let attribute = Attribute::new(name, source, None);
            if all.by_name.contains_key(name) {
                let attribute = Rc::new(attribute);
                all.displaced.push(Displaced { attribute, is_used_at_top: Cell::new(false) });
            } else if !matches!(defined.get(name), Some(Some(_))) {
                all.add(attribute);
            }
        }
        let payload_key = spec.jwt_payload_key.as_deref().unwrap_or("payload");
        for (name, _) in entries(defined) {
            if cost::is_of_response(name, defined) {
                cost::check(name, defined)?;
                all.of_response.push(name.clone());
            } else {
                all.define(name, &json_path(name), defined, payload_key, 0)?;
            }
        }
        Ok(all)
    }

    /// The names that a rule may use on a route, or at the top level.
    pub(super) fn visible_to(&self, route: Option<usize>) -> VisibleAttributes<'_> {
        VisibleAttributes {
            all: self,
            parameters: route.and_then(|index| self.parameters.get(index)),
        }
    }

    /// The attribute called `name`, even if only some routes have its parameter.
    pub(super) fn of_any_route(
        &self,
        name: &str,
        at: &JsonPath,
    ) -> Result<Rc<Attribute>, ConfigError> {
        match self.by_name.get(name) {
            Some(attribute) => Ok(attribute.clone()),
            None => self.visible_to(None).one(name, at),
        }
    }

    /// Whether an attribute reads a header whose name `is_wanted`.
    pub(super) fn has_header(&self, is_wanted: &dyn Fn(&str) -> bool) -> bool {
        let reads_it =
            |leaf: &&Attribute| matches!(&leaf.source, Source::Header(name) if is_wanted(name));
        self.by_name.values().any(|attribute| attribute.leaves().iter().any(reads_it))
    }

    fn add(&mut self, attribute: Attribute) -> Rc<Attribute> {
        self.by_name.entry(attribute.name.clone()).or_insert(Rc::new(attribute)).clone()
    }

    /// Compiles a defined attribute, after those that its `first_of` names.
    fn define(
        &mut self,
        name: &str,
        used_at: &JsonPath,
        defined: &Map<AttributeSpec>,
        payload_key: &str,
        depth: usize,
    ) -> Result<Rc<Attribute>, ConfigError> {
        if let Some(attribute) = self.by_name.get(name) {
            return Ok(attribute.clone());
        }
        let Some(Some(spec)) = defined.get(name) else {
            let known = self.by_name.keys().chain(
                entries(defined)
                    .map(|(name, _)| name)
                    .filter(|name| !self.by_name.contains_key(*name)),
            );
            return Err(undeclared(name, known.map(String::as_str), used_at));
        };
        if cost::is_of_response(name, defined) {
            return Err(cost::misplaced(name, used_at));
        }
        if depth > 8 {
            return Err(used_at.error("first_of refers to itself, or nests more than 8 deep"));
        }
        let at = json_path(name);
        let mut sources = plain_sources(spec, payload_key, &at)?;
        if let Some(choices) = &spec.first_of {
            let at = at.key("first_of");
            let choices = choices.iter().enumerate().map(|(index, choice)| {
                self.define(choice, &at.index(index), defined, payload_key, depth + 1)
            });
            let choices = choices.collect::<Result<Vec<_>, _>>()?;
            if !(1..=32)
                .contains(&choices.iter().map(|choice| choice.leaves().len()).sum::<usize>())
            {
                return Err(at.error("allowed: 1 to 32 attributes"));
            }
            sources.push(Source::FirstOf(choices));
        }
        let [source] = <[Source; 1]>::try_from(sources).map_err(|found| {
            at.error(format!(
                "found {} sources; allowed: exactly one of {SOURCE_FIELDS}",
                found.len()
            ))
        })?;
        let source = match &spec.json {
            Some(text) => Source::Json {
                within: Rc::new(Attribute::new(name, source, None)),
                pointer: pointer(text, &at.key("json"))?,
            },
            None => source,
        };
        Ok(self.add(Attribute::new(name, source, spec.normalize)))
    }
}

fn json_path(name: &str) -> JsonPath {
    JsonPath::default().key("attributes").key(name)
}

/// Refuses a name that no attribute has, and shows how to declare one.
fn undeclared<'a>(name: &str, known: impl Iterator<Item = &'a str>, at: &JsonPath) -> ConfigError {
    let mut error = at.unknown("attribute", name, known);
    let header = if is_word(name, b"-_") { name } else { "X-Api-Key" };
    let stop = if error.message.ends_with('?') { "" } else { "." };
    error.message += &format!(
        "{stop} To use a header, cookie, query parameter, body field or claim, first declare it, \
         as in \"attributes\": {{\"{header}\": {{\"header\": \"{header}\"}}}}"
    );
    error
}

/// The sources that `spec` names, other than `first_of`.
fn plain_sources(
    spec: &AttributeSpec,
    payload_key: &str,
    at: &JsonPath,
) -> Result<Vec<Source>, ConfigError> {
    // No `..` here, so that a new field cannot be forgotten. Add it to `SOURCE_FIELDS` too.
    let AttributeSpec {
        header,
        query,
        cookie,
        body,
        jwt,
        property,
        response_header: _,
        response_body: _,
        first_of: _,
        json: _,
        normalize: _,
        accept_warnings: _,
    } = spec;
    for (field, name) in [("query", query), ("cookie", cookie)] {
        if name.as_ref().is_some_and(|name| name.trim().is_empty()) {
            return Err(at.key(field).error("found an empty name"));
        }
    }
    if let Some([dotted]) = property.as_ref().map(|path| &path.0[..])
        && dotted.contains('.')
    {
        return Err(at.key("property").error(format!(
            "found \"{dotted}\"; allowed: a list of segments, such as [\"source\", \"address\"]"
        )));
    }
    let sources = [
        header.as_ref().map(request_header).map(Source::Header),
        query.clone().map(Source::Query),
        cookie.clone().map(Source::Cookie),
        body.as_ref().map(|text| pointer(text, &at.key("body"))).transpose()?.map(Source::Body),
        jwt.as_ref().map(|segments| {
            let claim = property::path(&segments.0);
            Source::Jwt { property: property::jwt_claim_path(payload_key, &claim), claim }
        }),
        property.as_ref().map(|segments| Source::Property(property::path(&segments.0))),
    ];
    Ok(sources.into_iter().flatten().collect())
}

pub(super) fn pointer(text: &str, at: &JsonPath) -> Result<Pointer, ConfigError> {
    match text.parse() {
        Ok(pointer) if text.matches('/').count() <= 32 => Ok(pointer),
        _ => Err(at.error(format!(
            "found {text:?}; allowed: a JSON pointer such as \"/email\", at most 32 deep"
        ))),
    }
}

/// Envoy keeps the Host header under its HTTP/2 name.
pub(super) fn request_header(name: &HeaderName) -> String {
    if name.0 == "host" { ":authority".into() } else { name.0.clone() }
}

/// The attributes that can have a value on one route.
#[derive(Clone, Copy)]
pub(super) struct VisibleAttributes<'a> {
    all: &'a Attributes,
    /// `None` at the top level.
    parameters: Option<&'a BTreeSet<String>>,
}

impl VisibleAttributes<'_> {
    /// Whether the attribute can have a value here. A parameter needs a pattern that has it.
    pub(super) fn can_read(&self, attribute: &Attribute) -> bool {
        attribute.leaves().iter().any(|leaf| match &leaf.source {
            Source::Parameter(name) => self.parameters.is_some_and(|own| own.contains(name)),
            _ => true,
        })
    }

    /// The attribute called `name`.
    pub(super) fn one(&self, name: &str, at: &JsonPath) -> Result<Rc<Attribute>, ConfigError> {
        if let Some(built_in) = self.displaced(name, at) {
            return Ok(built_in);
        }
        match self.all.by_name.get(name) {
            Some(attribute) if self.can_read(attribute) => Ok(attribute.clone()),
            Some(attribute) => Err(self.out_of_reach(attribute, at)),
            None if self.all.of_response.iter().any(|it| it == name) => {
                Err(cost::misplaced(name, at))
            }
            None => Err(self.unknown(name, at)),
        }
    }

    /// The built-in attribute that `name` stands for here, although some route has such a parameter.
    fn displaced(&self, name: &str, at: &JsonPath) -> Option<Rc<Attribute>> {
        let built_in = self.all.displaced.iter().find(|it| it.attribute.name == name)?;
        let applies = match self.parameters {
            // An inherited `"scope": ["authorization"]` must not turn into a part of the path.
            Some(own) if own.contains(name) => {
                let is_inherited = !matches!(at.0.first(), Some(Step::Key(key)) if key == "routes");
                is_inherited && built_in.is_used_at_top.get()
            }
            Some(_) => true,
            None => {
                built_in.is_used_at_top.set(true);
                true
            }
        };
        applies.then(|| built_in.attribute.clone())
    }

    /// Refuses an attribute that only the patterns of other routes supply.
    fn out_of_reach(&self, attribute: &Attribute, at: &JsonPath) -> ConfigError {
        let leaves = attribute.leaves();
        let parameters: Vec<_> = leaves.iter().map(|leaf| format!("{{{}}}", leaf.name)).collect();
        let (lack, fix) = match self.parameters {
            Some(_) => ("this route's patterns lack", "add it to a pattern here"),
            None => ("the top level lacks", "move this rule to a route whose pattern has it"),
        };
        at.error(format!(
            "\"{}\" comes from the path parameter {}, which {lack}; {fix}",
            attribute.name,
            parameters.join(" or ")
        ))
    }

    fn unknown(&self, name: &str, at: &JsonPath) -> ConfigError {
        let visible = || self.all.by_name.values().filter(|attribute| self.can_read(attribute));
        let reads_it = |attribute: &&Rc<Attribute>| match &attribute.source {
            Source::Header(read)
            | Source::Query(read)
            | Source::Cookie(read)
            | Source::Jwt { claim: read, .. } => read.eq_ignore_ascii_case(name),
            Source::Parameter(read) => name.trim_matches(['{', '}']) == read,
            Source::Body(pointer) => pointer.to_string() == name,
            Source::Ip | Source::Bearer | Source::Property(_) | Source::FirstOf(_) => false,
            Source::BodySha256 | Source::Json { .. } => false,
            Source::Method | Source::Host | Source::Route | Source::Authorization => false,
        };
        match visible().find(reads_it) {
            Some(declared) => at.error(format!(
                "unknown attribute \"{name}\"; rules use the names of `attributes`, and this one is \"{}\"",
                declared.name
            )),
            None => undeclared(name, visible().map(|attribute| attribute.name.as_str()), at),
        }
    }

    /// The parts of an identity, in an order that does not depend on how the list was written.
    ///
    /// Part of the stored format: they are sorted by tag, and then by name, as this key sorts them.
    pub(super) fn identity(
        &self,
        names: &[String],
        at: &JsonPath,
    ) -> Result<Vec<Rc<Attribute>>, ConfigError> {
        let mut parts = BTreeMap::new();
        for (index, name) in names.iter().enumerate() {
            let attribute = self.one(name, &at.index(index))?;
            parts.insert(format!("{}\0\0{name}", attribute.tag()), attribute);
        }
        Ok(parts.into_values().collect())
    }
}
