//! Search of JSON and form bodies.
//!
//! The filter cannot know how the application will parse a body. So it collects every value that a
//! common parser might find. The caller refuses a request whose own values differ, and charges
//! the alternatives.

use std::fmt;
use std::str::FromStr;

use super::charset::{BAD_TYPE, Charset};
use super::field::Field;
pub(crate) use super::json::scalar;
use super::parameters::{Malformed, Parameterized};
use super::{form, json, multipart, only};
use crate::headers::{Headers, items, strip_prefix_ignore_case};

/// A JSON pointer (RFC 6901), with its tokens unescaped.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer(pub(super) Vec<String>);

impl FromStr for Pointer {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let tokens = text.strip_prefix('/').ok_or(())?.split('/');
        Ok(Self(tokens.map(|token| token.replace("~1", "/").replace("~0", "~")).collect()))
    }
}

/// Part of the stored format: a `body` attribute's tag contains this text.
impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|token| write!(f, "/{}", token.replace('~', "~0").replace('/', "~1")))
    }
}

impl Pointer {
    /// The name of the form field: `/user/email` is `user[email]`.
    pub(super) fn form_name(&self) -> String {
        let nested = |(depth, token): (usize, &String)| {
            if depth == 0 { token.clone() } else { format!("[{token}]") }
        };
        self.0.iter().enumerate().map(nested).collect()
    }
}

/// Why no field of this request's body can be read, where its headers alone show it.
pub fn unreadable(headers: &Headers) -> Option<&'static str> {
    if headers
        .all("content-encoding")
        .any(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"))
    {
        return Some("the body is compressed");
    }
    headers.is_grpc().then_some(NEITHER)
}

const NEITHER: &str = "the body is neither JSON nor a form";

/// Every value that the body has at `pointer`. A null is an empty value.
pub fn values(
    headers: &Headers,
    body: &[u8],
    pointer: &Pointer,
) -> Result<Vec<Vec<u8>>, &'static str> {
    let found = search(headers, body, &[pointer]).pop().unwrap_or_default();
    found.fault.map_or(Ok(found.values), Err)
}

/// Every value that a JSON document has at `pointer`.
pub(super) fn json_values(text: &[u8], pointer: &Pointer) -> Result<Vec<Vec<u8>>, &'static str> {
    const NOT_JSON: &str = "its source does not hold a JSON object or array";
    let mut found = [Field::default()];
    let text = str::from_utf8(text).map_err(|_| NOT_JSON)?;
    json::search(text, [&pointer.0[..]].into_iter(), &mut found).map_err(|_| NOT_JSON)?;
    let [found] = found;
    found.fault.map_or(Ok(found.values), Err)
}

/// What the body has at each of `pointers`, from one pass over it.
pub(super) fn search(headers: &Headers, body: &[u8], pointers: &[&Pointer]) -> Vec<Field> {
    let mut search = Search {
        names: pointers.iter().map(|pointer| pointer.form_name()).collect(),
        found: pointers.iter().map(|_| Field::default()).collect(),
    };
    if let Err(why) = search.read(headers, body, pointers) {
        for field in &mut search.found {
            field.fault = Some(why);
        }
    }
    search.found
}

/// The form name of each pointer, and what was found for it.
struct Search {
    names: Vec<String>,
    found: Vec<Field>,
}

impl Search {
    fn read(
        &mut self,
        headers: &Headers,
        body: &[u8],
        pointers: &[&Pointer],
    ) -> Result<(), &'static str> {
        let text = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body).trim_ascii();
        if text.is_empty() {
            return Ok(());
        }
        if let Some(why) = unreadable(headers) {
            return Err(why);
        }
        let content_type = content_type(headers)?;
        let charset = Charset::declared_in(content_type)?.unwrap_or(Charset::Utf8);
        // Python's JSON parser detects these by itself, whatever the Content-Type says.
        if matches!(
            text,
            [0xFF, 0xFE, ..]
                | [0xFE, 0xFF, ..]
                | [0, 0 | b'{' | b'[' | b' ' | b'\t'..=b'\r', ..]
                | [b'{' | b'[', 0, ..]
        ) {
            return Err("the body's charset is UTF-16 or UTF-32; send UTF-8");
        }
        // `curl -d` labels JSON as a form, and many applications parse it as JSON all the same.
        let is_json = matches!(text, [b'{' | b'[', ..]);
        if is_json {
            let text = str::from_utf8(text).map_err(|_| charset.invalid_json_message())?;
            json::search(text, pointers.iter().map(|it| &it.0[..]), &mut self.found)?;
        }
        let parsed = Parameterized::parse(content_type).map_err(|Malformed| BAD_TYPE)?;
        let is = |kind| strip_prefix_ignore_case(parsed.kind, kind).is_some();
        if is_json && !is("application/json") && !parsed.kind.ends_with(b"+json") {
            for field in &mut self.found {
                field.is_mislabelled = true;
            }
        }
        if is("application/x-www-form-urlencoded") {
            self.read_form(body, charset);
            return Ok(());
        }
        match parsed.get("boundary").map_err(|Malformed| BAD_TYPE)? {
            Some(boundary) if is("multipart/") && (1..=256).contains(&boundary.value.len()) => {
                multipart::for_each_part(body, &boundary.value, boundary.shortest(), |part| {
                    let charset = part.charset.map(|own| own.unwrap_or(charset));
                    self.add(&part.name, || part.content.to_vec(), charset);
                })
            }
            _ if is_json => Ok(()),
            _ => Err(NEITHER),
        }
    }

    fn read_form(&mut self, body: &[u8], charset: Charset) {
        for (name, value) in form::fields(body) {
            self.add(&name, || form::decode(value).into_owned(), Ok(charset));
        }
        form::hidden_fields(body, |sent, value| {
            for (name, found) in self.names.iter().zip(&mut self.found) {
                if form::resembles(sent, name) {
                    found.alternatives.add(value);
                }
            }
        });
    }

    /// Offers a form field that was sent under the name `sent` to each pointer.
    fn add(
        &mut self,
        sent: &[u8],
        value: impl Fn() -> Vec<u8>,
        charset: Result<Charset, &'static str>,
    ) {
        for (name, found) in self.names.iter().zip(&mut self.found) {
            if sent == name.as_bytes() {
                found.has_exact_name = true;
                found.add(value());
            } else if form::resembles(sent, name) {
                found.alternatives.add(&value());
            } else {
                continue;
            }
            match charset.map(|charset| charset.decode(&value())) {
                Ok(Some(decoded)) => found.alternatives.add(&decoded),
                Ok(None) => {}
                Err(why) => found.alternatives.fault = Some(why),
            }
        }
    }
}

/// Envoy joins repeated lines with commas, and applications take the first type or the last.
pub(super) fn content_type(headers: &Headers) -> Result<&[u8], &'static str> {
    let line = headers.get("content-type").unwrap_or_default();
    if let Ok(Some(repeated)) = only(items(line, b',')) {
        return Ok(repeated);
    }
    let is_type = |item: &[u8]| {
        ["application/", "multipart/", "text/"]
            .iter()
            .any(|it| strip_prefix_ignore_case(item, it).is_some())
    };
    // A list after `profile="` or the like is within quotes.
    let unquoted = line.split(|byte| *byte == b'"').step_by(2);
    if unquoted.flat_map(|text| items(text, b',').skip(1)).any(is_type) {
        Err(BAD_TYPE)
    } else {
        Ok(line)
    }
}

#[cfg(test)]
mod tests {
    use super::json::BROKEN;
    use super::*;

    const JSON: &str = "application/json";
    const FORM: &str = "application/x-www-form-urlencoded; charset=UTF-8";

    fn read(content_type: &str, body: &str, pointer: &str) -> Result<Vec<String>, &'static str> {
        let headers = Headers::from_iter([("content-type", content_type)]);
        let found = values(&headers, body.as_bytes(), &pointer.parse().unwrap())?;
        Ok(found.into_iter().map(|value| String::from_utf8(value).unwrap()).collect())
    }

    #[test]
    fn a_value_is_the_same_however_it_is_written() {
        for body in [
            r#"{"id":70}"#,
            r#"{"id":70.00}"#,
            r#"{"id":7e1}"#,
            "\u{feff} {\"\\u0069d\":\"7\\u0030\"}\r\n",
        ] {
            assert_eq!(read(JSON, body, "/id").unwrap(), ["70"], "{body}");
        }
        assert_eq!(read(FORM, "a=1&%69d=7%30", "/id").unwrap(), ["70"]);
        assert_eq!(read(FORM, "user%5Bname%5D=a+b", "/user/name").unwrap(), ["a b"]);
        assert_eq!(read("text/plain", r#"{"a":[0,{"b/c":70}]}"#, "/a/1/b~1c").unwrap(), ["70"]);
    }

    #[test]
    fn large_ids_keep_every_digit() {
        assert_eq!(
            read(JSON, r#"{"id":123456789012345678901234567890}"#, "/id").unwrap(),
            ["123456789012345678901234567890"]
        );
    }

    #[test]
    fn every_value_that_some_parser_would_pick_is_found() {
        assert_eq!(read(JSON, r#"{"id":"a","id":"b","ID":null}"#, "/id").unwrap(), ["a", "b", ""]);
        assert_eq!(read(FORM, r#"{"id":"a","x":"&id=b&"}"#, "/id").unwrap(), ["a", "b"]);
    }

    #[test]
    fn a_body_that_cannot_be_read_says_why() {
        assert_eq!(read(JSON, r#"{"id":"a"} x"#, "/id"), Err(BROKEN));
        assert_eq!(read(JSON, "id=a", "/id"), Err(NEITHER));
        assert_eq!(
            read(JSON, r#"{"id":["a"]}"#, "/id"),
            Err("it must be a string, a number or a boolean")
        );
    }

    #[test]
    fn deep_nesting_takes_no_stack() {
        let body = format!(r#"{{"x":{}{},"id":1}}"#, "[".repeat(500_000), "]".repeat(500_000));
        assert_eq!(read(JSON, &body, "/id").unwrap(), ["1"]);
    }
}
