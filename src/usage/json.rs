//! Follows JSON documents down the pointers, from pieces that may be cut at any byte.

use memchr::memchr2;

use super::count::Count;
use super::escape::{Escape, Step, Surrogates};
use super::skip::Skip;
use super::targets::Targets;

pub(super) struct Scanner {
    pub targets: Targets,
    state: State,
    /// The open containers that a pointer enters, so never more than the longest has tokens.
    open: Vec<Container>,
    count: Count,
    surrogates: Surrogates,
}

struct Container {
    path_len: usize,
    /// In an array, the index of the element at hand.
    index: Option<u64>,
}

#[derive(Clone, Copy)]
enum State {
    Before(Token),
    /// In a string that must be read.
    Text(Role),
    Escape(Role, Escape),
    /// In a number, or in a word such as `null` or Python's `NaN`.
    Word,
    Skip(Skip),
    /// It is not JSON, so nothing that follows can be placed.
    Broken,
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Document,
    Name,
    Colon,
    Value,
    Comma,
}

#[derive(Clone, Copy)]
enum Role {
    Name,
    Count,
}

impl Scanner {
    pub(super) fn new(targets: Targets) -> Self {
        Self {
            targets,
            state: State::Before(Token::Document),
            open: Vec::new(),
            count: Count::default(),
            surrogates: Surrogates::default(),
        }
    }

    pub(super) fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// Takes an event's values if its data was whole JSON, and starts afresh for the next event.
    pub(super) fn end_event(&mut self) {
        if matches!(self.state, State::Before(Token::Document)) {
            self.targets.commit();
            return;
        }
        self.targets.discard();
        self.targets.truncate_path(0);
        self.open.clear();
        self.surrogates = Surrogates::default();
        self.state = State::Before(Token::Document);
    }

    pub(super) fn read(&mut self, mut bytes: &[u8]) {
        while let [byte, rest @ ..] = bytes {
            (self.state, bytes) = match self.state {
                // This covers the record separator of application/json-seq too.
                State::Before(_) if *byte <= b' ' => (self.state, rest),
                State::Before(token) => (self.read_mark(token, *byte), rest),
                State::Text(role) => self.read_text(role, bytes),
                State::Escape(role, escape) => (self.read_escape(role, escape, *byte), rest),
                State::Word => self.read_word(bytes),
                State::Skip(mut skip) => match skip.pass(bytes) {
                    Some(rest) => (State::Before(Token::Comma), rest),
                    None => (State::Skip(skip), &[][..]),
                },
                State::Broken => return,
            };
        }
    }

    fn read_mark(&mut self, expected: Token, byte: u8) -> State {
        match (expected, byte) {
            (Token::Document, b'{' | b'[') => self.enter(byte),
            (Token::Name | Token::Value | Token::Comma, b'}' | b']') => self.leave(byte),
            (Token::Name, b'"') => State::Text(Role::Name),
            (Token::Colon, b':') => State::Before(Token::Value),
            (Token::Value, _) => self.start_value(byte),
            (Token::Comma, b',') => self.next_child(),
            _ => State::Broken,
        }
    }

    fn start_value(&mut self, byte: u8) -> State {
        self.count = Count::default();
        match byte {
            b'{' | b'[' if self.targets.is_entered() => self.enter(byte),
            b'{' | b'[' => State::Skip(Skip::CONTAINER),
            b'"' if self.targets.is_wanted() => State::Text(Role::Count),
            b'"' => State::Skip(Skip::STRING),
            _ if is_in_word(byte) => {
                self.count.extend(&[byte]);
                State::Word
            }
            _ => State::Broken,
        }
    }

    fn enter(&mut self, bracket: u8) -> State {
        let index = (bracket == b'[').then_some(0);
        self.open.push(Container { path_len: self.targets.path_len(), index });
        self.start_child()
    }

    fn next_child(&mut self) -> State {
        if let Some(Container { index: Some(index), .. }) = self.open.last_mut() {
            *index += 1;
        }
        self.start_child()
    }

    fn start_child(&mut self) -> State {
        let Some(container) = self.open.last() else { return State::Broken };
        self.targets.start_child(container.path_len);
        let Some(index) = container.index else { return State::Before(Token::Name) };
        self.targets.extend_name(itoa::Buffer::new().format(index).as_bytes());
        State::Before(Token::Value)
    }

    fn leave(&mut self, bracket: u8) -> State {
        match self.open.pop() {
            Some(container) if container.index.is_some() == (bracket == b']') => {
                self.targets.truncate_path(container.path_len);
                State::Before(if self.open.is_empty() { Token::Document } else { Token::Comma })
            }
            _ => State::Broken,
        }
    }

    /// A number counts only once the byte after it has come: until then it may have more digits.
    fn read_word<'a>(&mut self, bytes: &'a [u8]) -> (State, &'a [u8]) {
        let end = bytes.iter().position(|byte| !is_in_word(*byte)).unwrap_or(bytes.len());
        let (word, rest) = bytes.split_at(end);
        let is_wanted = self.targets.is_wanted();
        if is_wanted {
            self.count.extend(word);
        }
        match rest {
            [] => (State::Word, rest),
            [..=b' ' | b',' | b'}' | b']', ..] => {
                if is_wanted {
                    self.report_count();
                }
                (State::Before(Token::Comma), rest)
            }
            _ => (State::Broken, rest),
        }
    }

    fn read_text<'a>(&mut self, role: Role, bytes: &'a [u8]) -> (State, &'a [u8]) {
        let (text, rest) = bytes.split_at(memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len()));
        if !text.is_empty() {
            self.surrogates.on_text();
            self.push_text(role, text);
        }
        match rest {
            [] => (State::Text(role), rest),
            [b'\\', rest @ ..] => (State::Escape(role, Escape::Start), rest),
            [_, rest @ ..] => (self.end_text(role), rest),
        }
    }

    fn read_escape(&mut self, role: Role, escape: Escape, byte: u8) -> State {
        match escape.read(byte) {
            Step::More(escape) => State::Escape(role, escape),
            Step::Done(unit) => {
                if let Some(decoded) = self.surrogates.on_unit(unit) {
                    self.push_text(role, decoded.encode_utf8(&mut [0; 4]).as_bytes());
                }
                State::Text(role)
            }
            Step::Invalid => State::Broken,
        }
    }

    fn push_text(&mut self, role: Role, text: &[u8]) {
        match role {
            Role::Name => self.targets.extend_name(text),
            Role::Count => self.count.extend(text),
        }
    }

    fn end_text(&mut self, role: Role) -> State {
        if !self.surrogates.finish() {
            // No pointer and no number has this byte.
            self.push_text(role, &[0xFF]);
        }
        match role {
            Role::Name => State::Before(Token::Colon),
            Role::Count => {
                self.report_count();
                State::Before(Token::Comma)
            }
        }
    }

    fn report_count(&mut self) {
        if let Some(count) = self.count.finish() {
            self.targets.report(count);
        }
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
}
