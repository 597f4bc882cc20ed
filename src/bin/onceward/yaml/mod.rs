//! Reads one YAML document as JSON, and remembers where each part was written.

mod scalar;
mod syntax;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::rc::Rc;

use onceward::config::{JsonPath, Step};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Span, Tag};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Below serde_json's own limit, so that the JSON can be read again.
const MAX_DEPTH: usize = 100;
/// About how many bytes of JSON all aliases together may stand for.
const MAX_REPEATED: usize = 16 << 20;

/// The document as JSON, with its aliases and merge keys expanded. An empty one is null.
pub(crate) fn to_json(text: &str) -> Result<Value, Error> {
    Ok(json!(read(text)?))
}

pub(crate) fn read(text: &str) -> Result<Node, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let mut reader = Reader {
        text,
        events: Parser::new_from_str(text),
        anchors: HashMap::new(),
        keys: Vec::new(),
        repeated: 0,
    };
    let mut document: Option<Node> = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, span) => {
                return Ok(document.unwrap_or_else(|| Node::scalar(Value::Null, span.start.into())));
            }
            (Event::DocumentStart(_), start) => {
                let first = reader.next()?;
                let node = reader.node(first, 0)?;
                // Templates leave empty documents around the real one.
                if !node.is_null() && document.replace(node).is_some() {
                    let message = "a second YAML document starts here; allowed: one";
                    return Err(Place::from(start.start).error(message));
                }
            }
            _ => {}
        }
    }
}

/// A line and a column in characters, both from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub(crate) fn error(self, message: impl Into<String>) -> Error {
        Error { place: self, message: message.into() }
    }
}

impl From<Marker> for Place {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line(), column: marker.col() + 1 }
    }
}

#[derive(Debug)]
pub(crate) struct Error {
    pub place: Place,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "line {}, column {}: {}", self.place.line, self.place.column, self.message)
    }
}

/// A value. It serialises with its members in the order in which they were written.
#[derive(Clone)]
pub(crate) struct Node {
    /// For a member of an object, the place of its key.
    place: Place,
    /// An alias shares its anchor's content, so nothing is expanded before it has been measured.
    content: Rc<Content>,
    size: usize,
    height: usize,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl Node {
    fn new(content: Content, place: Place) -> Self {
        let measure = |(size, height): (usize, usize), (key, node): (&str, &Node)| {
            (size + key.len() + node.size, height.max(node.height + 1))
        };
        let (size, height) = match &content {
            Content::Scalar(value) => (value.as_str().map_or(0, str::len), 0),
            Content::List(items) => items.iter().map(|item| ("", item)).fold((0, 0), measure),
            Content::Object(members) => {
                members.iter().map(|(key, node)| (key.as_str(), node)).fold((0, 0), measure)
            }
        };
        // Punctuation and indentation count too, or a bomb could be made of empty values.
        Self { place, content: Rc::new(content), size: size + 16, height }
    }

    fn scalar(value: Value, place: Place) -> Self {
        Self::new(Content::Scalar(value), place)
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(*self.content, Content::Scalar(Value::Null))
    }

    pub(crate) fn is_object(&self) -> bool {
        matches!(*self.content, Content::Object(_))
    }

    /// The place of the key or element at `path`, or of the nearest one above it that was written.
    pub(crate) fn place_of(&self, path: &JsonPath) -> Place {
        let mut node = self;
        for step in &path.0 {
            let inner = match (&*node.content, step) {
                (Content::List(items), Step::Index(index)) => items.get(*index),
                (Content::Object(members), Step::Key(wanted)) => {
                    members.iter().find(|(key, _)| key == wanted).map(|(_, member)| member)
                }
                _ => None,
            };
            let Some(inner) = inner else { break };
            node = inner;
        }
        node.place
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &*self.content {
            Content::Scalar(value) => value.serialize(to),
            Content::List(items) => to.collect_seq(items),
            Content::Object(members) => to.collect_map(members.iter().map(|(key, it)| (key, it))),
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    events: Parser<'a, saphyr_parser::StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    /// The keys that lead to the value being read.
    keys: Vec<String>,
    repeated: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Error> {
        let event = self.events.next().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        event.map_err(|error| syntax::explain(self.text, &error))
    }

    fn node(&mut self, (event, span): (Event<'a>, Span), depth: usize) -> Result<Node, Error> {
        let place = Place::from(span.start);
        check_depth(depth, place)?;
        let (content, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, place, depth),
            Event::Scalar(text, style, anchor, tag) => {
                let is_plain = style == ScalarStyle::Plain;
                let is_text = core_tag(tag.as_deref(), place)?.map_or(!is_plain, |it| it == "str");
                let value = if is_text { text.into() } else { scalar::plain(&text, &self.keys) };
                (Content::Scalar(value), anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                core_tag(tag.as_deref(), place)?;
                (self.list(depth)?, anchor)
            }
            Event::MappingStart(anchor, tag) => {
                core_tag(tag.as_deref(), place)?;
                (self.object(place, depth)?, anchor)
            }
            _ => return Err(place.error("expected a value")),
        };
        let node = Node::new(content, place);
        self.anchors.insert(anchor, node.clone());
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, place: Place, depth: usize) -> Result<Node, Error> {
        let node = self.anchors.get(&anchor);
        let node = node.ok_or_else(|| place.error("this alias stands inside its own anchor"))?;
        check_depth(depth + node.height, place)?;
        self.repeated += node.size;
        if self.repeated > MAX_REPEATED {
            let most = MAX_REPEATED >> 20;
            return Err(place.error(format!("the aliases up to here stand for over {most} MiB")));
        }
        Ok(Node { place, ..node.clone() })
    }

    fn list(&mut self, depth: usize) -> Result<Content, Error> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Content::List(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn object(&mut self, start: Place, depth: usize) -> Result<Content, Error> {
        let (mut members, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        loop {
            let (key, style, tag, place) = match self.next()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, style, _, tag), span) => (key, style, tag, span.start.into()),
                (_, span) => return Err(syntax::odd_key(self.text, span.start.into())),
            };
            let value = self.next()?;
            self.keys.push(key.to_string());
            let value = Node { place, ..self.node(value, depth + 1)? };
            self.keys.pop();
            if value.is_null() && members.is_empty() {
                syntax::refuse_placeholder(self.text, start, &key)?;
            }
            if key == "<<" && style == ScalarStyle::Plain {
                merge(&value, &mut merged)?;
            } else if tag.is_some_and(|tag| tag.suffix == "ignore") {
                // Envoy's way to keep anchors under a key that is no field.
            } else if seen.insert(key.to_string()) {
                members.push((key.into_owned(), value));
            } else {
                return Err(Place::error(place, format!("{key:?} is defined twice")));
            }
        }
        // The object's own members win, and then those that were merged first.
        members.extend(merged.into_iter().filter(|(key, _)| seen.insert(key.clone())));
        Ok(Content::Object(members))
    }
}

fn merge(source: &Node, merged: &mut Vec<(String, Node)>) -> Result<(), Error> {
    match &*source.content {
        Content::Object(members) => merged.extend(members.iter().cloned()),
        Content::List(sources) => sources.iter().try_for_each(|source| merge(source, merged))?,
        Content::Scalar(_) => {
            return Err(source.place.error("`<<` merges an object, such as *defaults"));
        }
    }
    Ok(())
}

fn check_depth(depth: usize, place: Place) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(place.error(syntax::TOO_DEEP));
    }
    Ok(())
}

/// The name of one of YAML's own tags. Any other, such as `!include`, asks for what nothing here does.
fn core_tag(tag: Option<&Tag>, place: Place) -> Result<Option<&str>, Error> {
    match tag {
        Some(tag) if !tag.is_yaml_core_schema() => {
            Err(place
                .error(format!("unknown YAML tag {tag}; put text that starts with ! in quotes")))
        }
        _ => Ok(tag.map(|tag| tag.suffix.as_str())),
    }
}
