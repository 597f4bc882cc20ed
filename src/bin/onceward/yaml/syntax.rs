//! Messages that name the cause of the usual slips in YAML.

use saphyr_parser::ScanError;

use super::{Error, Place};

pub(super) const TOO_DEEP: &str = "this is nested too deeply";
const BRACES: &str = "YAML reads { as the start of an object; put this text in quotes";

pub(super) fn explain(text: &str, error: &ScanError) -> Error {
    let mut place = Place::from(*error.marker());
    // The parser blames the value above a line that starts with a tab.
    if error.info().ends_with("found a tab") {
        let mut later = text.lines().zip(1..).skip(place.line);
        let tabbed = later.find(|(line, _)| line.trim_start_matches(' ').starts_with('\t'));
        place = tabbed.map_or(place, |(_, line)| Place { line, column: 1 });
    }
    let (line, info) = (line_at(text, place), error.info());
    let indent = &line[..line.len() - line.trim_start().len()];
    place.error(if info.contains("recursion limit") {
        TOO_DEEP.to_owned()
    } else if indent.contains('\t') {
        "YAML is indented with spaces; replace the tab".to_owned()
    } else if text.lines().take(place.line).skip(place.line.saturating_sub(2)).any(has_odd_space) {
        // Such a line is read as text that runs on, so the fault may show only on the next.
        format!("{info}; a no-break space stands in this line or the one above; use a plain one")
    } else if has_placeholder(line) {
        format!("{info}; text with a {{name}} in it may need quotes")
    } else if line.chars().nth(place.column - 1) == Some('*') {
        format!("{info}; put text that starts with * in quotes")
    } else if info.starts_with("mapping values are not allowed") {
        format!("{info}; check the indentation, and put text that has \": \" in quotes")
    } else {
        info.to_owned()
    })
}

/// Refuses a key that is a list, an object or an alias.
pub(super) fn odd_key(text: &str, place: Place) -> Error {
    let is_brace = line_at(text, place).chars().nth(place.column - 1) == Some('{');
    place.error(if is_brace { BRACES } else { "a key must be text" })
}

/// To YAML, `{retry_after}` is an object with one null member. An error's body would take it as that.
pub(super) fn refuse_placeholder(text: &str, object: Place, key: &str) -> Result<(), Error> {
    let written: String = line_at(text, object).chars().skip(object.column - 1).collect();
    if written.starts_with(&format!("{{{key}}}")) {
        return Err(object.error(BRACES));
    }
    Ok(())
}

fn line_at(text: &str, place: Place) -> &str {
    text.lines().nth(place.line.saturating_sub(1)).unwrap_or_default()
}

fn has_odd_space(line: &str) -> bool {
    line.contains('\u{a0}')
}

fn has_placeholder(line: &str) -> bool {
    let mut in_braces = line.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    in_braces.any(|name| !name.is_empty() && !name.contains([' ', '"']))
}
