//! A config file, and messages that point into it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use onceward::config::{self, Config, ConfigError, JsonPath, Plugin, Step};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::warnings::Warning;
use crate::{Failure, yaml};

/// How many characters of a long line are shown on each side of the place.
const EXCERPT: usize = 60;

type Parse<T> = fn(&[u8]) -> Result<T, ConfigError>;

pub(crate) struct Source {
    pub name: String,
    /// As they were written.
    bytes: Vec<u8>,
    /// `None` for JSON.
    yaml: Option<Result<Yaml, yaml::Error>>,
}

/// A config that was written in YAML.
struct Yaml {
    document: yaml::Node,
    json: String,
}

/// An error or a warning, at its place in the file.
#[derive(Serialize)]
pub(crate) struct Message {
    line: usize,
    column: usize,
    #[serde(skip)]
    offset: usize,
    /// `None` for the whole config, and for a fault of its syntax.
    path: Option<String>,
    message: String,
    /// A warning's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'static str>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let (name, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            ("<stdin>".to_owned(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        } else {
            (path.display().to_string(), fs::read(path))
        };
        let bytes =
            bytes.map_err(|error| Failure::Usage(format!("cannot read {name}: {error}")))?;
        let text = config::text(&bytes).unwrap_or_default();
        let yaml = is_yaml(path, text).then(|| Yaml::read(text));
        Ok(Self { name, bytes, yaml })
    }

    /// The config as JSON, once it has been parsed without a fault.
    pub(crate) fn text(&self) -> &str {
        match &self.yaml {
            Some(Ok(yaml)) => &yaml.json,
            _ => self.written(),
        }
    }

    /// Empty if the file is not text.
    fn written(&self) -> &str {
        config::text(&self.bytes).unwrap_or_default()
    }

    pub(crate) fn parse<T>(&self, parse: Parse<T>) -> Result<T, Failure> {
        self.try_parse(parse).map_err(|error| self.refuse(error))
    }

    pub(crate) fn try_parse<T>(&self, parse: Parse<T>) -> Result<T, Message> {
        let text = self.written();
        let at = |offset, message| Cursor::new(text).advance(offset).say(None, message, None);
        let json = match &self.yaml {
            None => &self.bytes,
            Some(Ok(yaml)) => yaml.json.as_bytes(),
            Some(Err(error)) => {
                return Err(at(Lines::of(text).offset(error.place), error.message.clone()));
            }
        };
        parse(json).map_err(|error| match error.position {
            Some((line, column)) => at(offset_at(text, line, column), error.message),
            None => self.error(error.path, error.message),
        })
    }

    /// The config, which must be the filter's and not a helper's or the door's.
    pub(crate) fn filter(&self) -> Result<Box<Config>, Failure> {
        let message = match self.parse(config::parse)? {
            Plugin::Filter(config) if !config.is_door() => return Ok(config),
            Plugin::Filter(_) => {
                "this is the door's config, which `render --operator` writes by itself; give the filter's"
            }
            Plugin::Helper(_) => {
                "this is a helper's config, which `render` writes by itself; give the filter's"
            }
        };
        Err(self.refuse(self.error(JsonPath::default().key("role"), message.to_owned())))
    }

    pub(crate) fn refuse(&self, error: Message) -> Failure {
        Failure::Refused(self.show("error", &error))
    }

    fn error(&self, path: JsonPath, message: String) -> Message {
        let offset = self.offsets()(&path);
        Cursor::new(self.written()).advance(offset).say(Some(&path), message, None)
    }

    /// The warnings at their places, in the order of the text.
    pub(crate) fn place(&self, warnings: Vec<Warning>) -> Vec<Message> {
        let mut offset_of = self.offsets();
        let mut placed: Vec<_> = warnings.into_iter().map(|it| (offset_of(&it.at), it)).collect();
        placed.sort_by_key(|(offset, _)| *offset);
        let mut cursor = Cursor::new(self.written());
        let say = |(offset, it): (usize, Warning)| {
            cursor.advance(offset).say(Some(&it.at), it.message, Some(it.name))
        };
        placed.into_iter().map(say).collect()
    }

    /// Finds where each path was written.
    fn offsets(&self) -> impl FnMut(&JsonPath) -> usize {
        let text = self.written();
        let (mut outline, lines) = (Outline { text, children: HashMap::new() }, Lines::of(text));
        move |path| match &self.yaml {
            Some(Ok(yaml)) => lines.offset(yaml.document.place_of(path)),
            _ => outline.offset_of(path),
        }
    }

    /// A message in the form that editors and CI logs link, then the line with a mark under the place.
    pub(crate) fn show(&self, level: &str, message: &Message) -> String {
        let Message { line, column, offset, path, message, name } = message;
        let path = path.as_ref().map(|path| format!("{path}: ")).unwrap_or_default();
        let name = name.map(|name| format!(" [{name}]")).unwrap_or_default();
        let message = format!("{path}{message}{name}");
        let heading = format!("{}:{line}:{column}: {level}: {message}", self.name);
        let (before, after) = self.written().split_at(*offset);
        let indent = EXCERPT.min(column - 1);
        let start =
            before.char_indices().rev().take(indent).last().map_or(before.len(), |(at, _)| at);
        let right = after.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(EXCERPT);
        let excerpt: String = before[start..]
            .chars()
            .chain(right)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        // The line may hold a secret, where the name of its variable or its hash belongs.
        let may_have_secret =
            ["store.encrypt", "operator"].iter().any(|it| message.starts_with(it));
        if excerpt.trim().is_empty() || may_have_secret {
            return heading;
        }
        format!("{heading}\n  | {excerpt}\n  | {:indent$}^", "")
    }
}

impl Yaml {
    fn read(text: &str) -> Result<Self, yaml::Error> {
        let document = yaml::read(text)?;
        let top = document.place_of(&JsonPath::default());
        if document.is_null() {
            return Err(top.error("the config is empty; the smallest one is {}"));
        }
        if !document.is_object() {
            return Err(top.error("the config must be one object, with fields such as `limits:`"));
        }
        let json = serde_json::to_string_pretty(&document).expect("every key is a string");
        Ok(Self { document, json })
    }
}

/// YAML takes much that is broken JSON, which the filter would refuse. So text that starts as JSON
/// does is JSON, unless the file's name says otherwise.
fn is_yaml(path: &Path, text: &str) -> bool {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    if text.trim().is_empty() || extension == "json" {
        return false;
    }
    if extension == "yaml" || extension == "yml" {
        return serde_json::from_str::<&RawValue>(text).is_err();
    }
    let mut lines = text.lines().map(str::trim_start);
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    !first.is_some_and(|line| line.starts_with(['{', '[', '"', '/']))
}

/// Finds the places that the YAML parser names.
struct Lines<'a> {
    text: &'a str,
    starts: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn of(text: &'a str) -> Self {
        let later = text.match_indices('\n').map(|(at, _)| at + 1);
        Self { text, starts: [0].into_iter().chain(later).collect() }
    }

    fn offset(&self, place: yaml::Place) -> usize {
        let end = self.text.len();
        let start = self.starts.get(place.line.saturating_sub(1)).map_or(end, |start| *start);
        self.text[start..].char_indices().nth(place.column - 1).map_or(end, |(at, _)| start + at)
    }
}

/// A place in the text. It moves only forward, so that any number of messages take one pass.
struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
    /// In characters, from 1.
    column: usize,
}

impl<'a> Cursor<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, offset: 0, line: 1, column: 1 }
    }

    fn advance(&mut self, offset: usize) -> &Self {
        let passed = &self.text[self.offset..offset];
        self.line += passed.matches('\n').count();
        self.column = match passed.rsplit_once('\n') {
            Some((_, last_line)) => 1 + last_line.chars().count(),
            None => self.column + passed.chars().count(),
        };
        self.offset = offset;
        self
    }

    fn say(&self, path: Option<&JsonPath>, message: String, name: Option<&'static str>) -> Message {
        let path = path.filter(|path| !path.0.is_empty()).map(JsonPath::to_string);
        Message { line: self.line, column: self.column, offset: self.offset, path, message, name }
    }
}

/// The offset of serde_json's position, whose column counts bytes.
fn offset_at(text: &str, line: usize, column: usize) -> usize {
    let line_start: usize =
        text.split_inclusive('\n').take(line.saturating_sub(1)).map(str::len).sum();
    let offset = line_start + column.saturating_sub(1);
    (0..=offset).rev().find(|offset| text.is_char_boundary(*offset)).unwrap_or(0)
}

/// Finds paths in the text. Each object and list on the way is parsed once.
struct Outline<'a> {
    text: &'a str,
    /// By the offset of their parent.
    children: HashMap<usize, HashMap<Step, &'a str>>,
}

impl Outline<'_> {
    /// The offset of the key or element at `path`, or of the nearest one above it that the text has.
    fn offset_of(&mut self, path: &JsonPath) -> usize {
        let text = self.text;
        let start = |part: &str| part.as_ptr().addr() - text.as_ptr().addr();
        let mut value = text.trim_start();
        let mut offset = start(value);
        for step in &path.0 {
            let children = self.children.entry(start(value)).or_insert_with(|| children(value));
            let Some(inner) = children.get(step) else { break };
            value = inner;
            offset = match step {
                Step::Index(_) => start(value),
                // The key's opening quote is the second one back from its value.
                Step::Key(_) => {
                    text[..start(value)].rmatch_indices('"').nth(1).map_or(offset, |(at, _)| at)
                }
            };
        }
        offset
    }
}

fn children(value: &str) -> HashMap<Step, &str> {
    if let Ok(elements) = serde_json::from_str::<Vec<&RawValue>>(value) {
        let elements = elements.into_iter().enumerate();
        return elements.map(|(index, element)| (Step::Index(index), element.get())).collect();
    }
    let members: HashMap<String, &RawValue> = serde_json::from_str(value).unwrap_or_default();
    members.into_iter().map(|(key, member)| (Step::Key(key), member.get())).collect()
}
