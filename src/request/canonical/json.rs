//! JSON with its members sorted, its escapes decoded and its white space gone.
//!
//! Numbers stay as they were written, because a double would merge 64-bit ids.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{order, push_text};
use crate::request::body::Pointer;

/// Bounds the stack, and how often sorting moves a byte.
const MAX_DEPTH: usize = 64;

pub(super) fn canonical(body: &[u8], ignore: &[Pointer]) -> Option<Vec<u8>> {
    let text = str::from_utf8(body).ok()?;
    let valid: &RawValue =
        serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text)).ok()?;
    let mut writer = Writer { rest: valid.get(), out: vec![b'J'] };
    writer.value(&ignore.iter().map(|pointer| &pointer.0[..]).collect::<Vec<_>>(), 0)?;
    Some(writer.out)
}

/// The tokens still to follow of each pointer that has led here.
type Ignored<'p> = [&'p [String]];

/// The text is known to be valid, so its commas and colons say nothing.
struct Writer<'a> {
    rest: &'a str,
    out: Vec<u8>,
}

impl<'a> Writer<'a> {
    fn value(&mut self, ignored: &Ignored, depth: usize) -> Option<()> {
        match self.peek()? {
            b'{' | b'[' if depth == MAX_DEPTH => return None,
            b'{' => self.object(ignored, depth + 1)?,
            b'[' => self.array(ignored, depth + 1)?,
            b'"' => {
                let text = self.string()?;
                push_text(&mut self.out, b'"', text.as_bytes());
            }
            _ => {
                let is_end = |byte: u8| b",]}".contains(&byte) || byte.is_ascii_whitespace();
                let word =
                    self.take(self.rest.bytes().position(is_end).unwrap_or(self.rest.len()))?;
                push_text(&mut self.out, b'#', word.as_bytes());
            }
        }
        Some(())
    }

    fn object(&mut self, ignored: &Ignored, depth: usize) -> Option<()> {
        self.bracket()?;
        let (start, mut members) = (self.out.len(), Vec::new());
        while self.peek()? != b'}' {
            let (name, from) = (self.string()?, self.out.len());
            push_text(&mut self.out, b':', name.as_bytes());
            self.child(&name, from, ignored, depth)?;
            members.push((name, from - start..self.out.len() - start));
        }
        let written = self.out.split_off(start);
        for index in order(members.iter().map(|(name, _)| name.as_bytes())) {
            self.out.extend_from_slice(&written[members[index].1.clone()]);
        }
        self.bracket()
    }

    fn array(&mut self, ignored: &Ignored, depth: usize) -> Option<()> {
        self.bracket()?;
        let mut index = 0_usize;
        while self.peek()? != b']' {
            self.child(itoa::Buffer::new().format(index), self.out.len(), ignored, depth)?;
            index += 1;
        }
        self.bracket()
    }

    /// Writes the value at `token`. If a pointer ends there, it takes back all since `from`.
    fn child(&mut self, token: &str, from: usize, ignored: &Ignored, depth: usize) -> Option<()> {
        let onward = ignored.iter().filter_map(|tokens| tokens.split_first());
        let onward: Vec<_> =
            onward.filter(|(next, _)| *next == token).map(|(_, rest)| rest).collect();
        self.value(&onward, depth)?;
        if onward.iter().any(|rest| rest.is_empty()) {
            self.out.truncate(from);
        }
        Some(())
    }

    /// `None` for half of a surrogate pair, which parsers read in different ways.
    fn string(&mut self) -> Option<Cow<'a, str>> {
        let (bytes, mut end, mut has_escapes) = (self.rest.as_bytes(), 1, false);
        loop {
            end += memchr::memchr2(b'"', b'\\', bytes.get(end..)?)?;
            if bytes[end] == b'"' {
                break;
            }
            (end, has_escapes) = (end + 2, true);
        }
        let quoted = self.take(end + 1)?;
        if has_escapes {
            return serde_json::from_str::<String>(quoted).ok().map(Cow::Owned);
        }
        quoted.get(1..end).map(Cow::Borrowed)
    }

    fn bracket(&mut self) -> Option<()> {
        let bracket = self.take(1)?;
        self.out.extend_from_slice(bracket.as_bytes());
        Some(())
    }

    /// The first byte of the next token.
    fn peek(&mut self) -> Option<u8> {
        let is_filler = |byte: &u8| b",:".contains(byte) || byte.is_ascii_whitespace();
        self.take(self.rest.bytes().take_while(is_filler).count())?;
        self.rest.bytes().next()
    }

    fn take(&mut self, length: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(length)?;
        Some(taken)
    }
}
