//! A config file, and messages that point into it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::{fs, io};

use onceward::config::{self, Config, ConfigError, JsonPath, Plugin, Step};
use serde_json::value::RawValue;

use crate::{Failure, yaml};

/// How many characters of a long line are shown on each side of the place.
const EXCERPT: usize = 60;

pub(crate) struct Source {
    pub name: String,
    /// As they were written.
    bytes: Vec<u8>,
    yaml: Option<Yaml>,
}

/// A config that was written in YAML.
struct Yaml {
    document: yaml::Node,
    json: String,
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
        let mut source = Self { name, bytes, yaml: None };
        if is_yaml(path, source.written()) {
            source.yaml = Some(source.read_yaml()?);
        }
        Ok(source)
    }

    fn read_yaml(&self) -> Result<Yaml, Failure> {
        let refuse = |place, message: &str| {
            let offset = Lines::of(self.written()).offset(place);
            let mut cursor = Cursor::new(self.written());
            Failure::Refused(self.report_at(cursor.advance(offset), "error", message))
        };
        let document =
            yaml::read(self.written()).map_err(|error| refuse(error.place, &error.message))?;
        let top = document.place_of(&JsonPath::default());
        if document.is_null() {
            return Err(refuse(top, "the config is empty; the smallest one is {}"));
        }
        if !document.is_object() {
            return Err(refuse(
                top,
                "the config must be one object, with fields such as `limits:`",
            ));
        }
        let json = serde_json::to_string_pretty(&document).expect("every key is a string");
        Ok(Yaml { document, json })
    }

    /// The config as JSON. Empty if the file is not text.
    pub(crate) fn text(&self) -> &str {
        self.yaml.as_ref().map_or_else(|| self.written(), |yaml| &yaml.json)
    }

    fn written(&self) -> &str {
        config::text(&self.bytes).unwrap_or_default()
    }

    pub(crate) fn parse<T>(
        &self,
        parse: fn(&[u8]) -> Result<T, ConfigError>,
    ) -> Result<T, Failure> {
        let json = self.yaml.as_ref().map_or(&self.bytes[..], |yaml| yaml.json.as_bytes());
        parse(json).map_err(|error| {
            Failure::Refused(match error.position {
                Some((line, column)) => {
                    let offset = offset_at(self.text(), line, column);
                    self.report_at(
                        Cursor::new(self.text()).advance(offset),
                        "error",
                        &error.message,
                    )
                }
                None => self.report("error", [(error.path, error.message)]),
            })
        })
    }

    /// The config, which must be the filter's and not a helper's.
    pub(crate) fn filter(&self) -> Result<Box<Config>, Failure> {
        match self.parse(config::parse)? {
            Plugin::Filter(config) => Ok(config),
            Plugin::Helper(_) => {
                let message =
                    "this is a helper's config, which `render` writes by itself; give the filter's";
                Err(Failure::Refused(
                    self.report("error", [(JsonPath::default().key("role"), message.to_owned())]),
                ))
            }
        }
    }

    /// Messages about places in the config, in the order of the text.
    pub(crate) fn report(
        &self,
        level: &str,
        messages: impl IntoIterator<Item = (JsonPath, String)>,
    ) -> String {
        let text = self.written();
        let (mut outline, lines) = (Outline { text, children: HashMap::new() }, Lines::of(text));
        let mut offset_of = |path: &JsonPath| match &self.yaml {
            Some(yaml) => lines.offset(yaml.document.place_of(path)),
            None => outline.offset_of(path),
        };
        let mut placed: Vec<_> = messages
            .into_iter()
            .map(|(path, message)| {
                if path.0.is_empty() {
                    (offset_of(&path), message)
                } else {
                    (offset_of(&path), format!("{path}: {message}"))
                }
            })
            .collect();
        placed.sort_by_key(|(offset, _)| *offset);
        let mut cursor = Cursor::new(text);
        let reports = placed
            .iter()
            .map(|(offset, message)| self.report_at(cursor.advance(*offset), level, message));
        reports.collect::<Vec<_>>().join("\n")
    }

    /// A message in the form that editors and CI logs link, then the line with a mark under the place.
    fn report_at(&self, place: &Cursor, level: &str, message: &str) -> String {
        let heading = format!("{}:{}:{}: {level}: {message}", self.name, place.line, place.column);
        let (before, after) = place.text.split_at(place.offset);
        let indent = EXCERPT.min(place.column - 1);
        let start =
            before.char_indices().rev().take(indent).last().map_or(before.len(), |(at, _)| at);
        let right = after.chars().take_while(|c| !matches!(c, '\r' | '\n')).take(EXCERPT);
        let excerpt: String = before[start..]
            .chars()
            .chain(right)
            .map(|c| if c.is_control() { ' ' } else { c })
            .collect();
        // The line may hold an encryption key, where the name of its variable belongs.
        if excerpt.trim().is_empty() || message.starts_with("store.encrypt") {
            return heading;
        }
        format!("{heading}\n  | {excerpt}\n  | {:indent$}^", "")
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
