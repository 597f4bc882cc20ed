//! Passes over a string, an object or an array that no pointer enters. Most bytes go this way.

use memchr::memchr2;

/// It counts brackets and does not pair them, so any depth takes the same memory.
#[derive(Clone, Copy)]
pub(super) struct Skip {
    depth: u64,
    is_in_string: bool,
    /// The last chunk ended with a backslash.
    is_escaped: bool,
}

impl Skip {
    /// After the opening quote.
    pub(super) const STRING: Self = Self { depth: 0, is_in_string: true, is_escaped: false };
    /// After the opening bracket.
    pub(super) const CONTAINER: Self = Self { depth: 1, is_in_string: false, is_escaped: false };

    /// What follows the value, if it ends within `bytes`.
    pub(super) fn pass<'a>(&mut self, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
        while self.is_in_string || self.depth > 0 {
            bytes =
                if self.is_in_string { self.pass_string(bytes) } else { self.pass_marks(bytes) }?;
        }
        Some(bytes)
    }

    fn pass_string<'a>(&mut self, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            if self.is_escaped {
                bytes = bytes.get(1..)?;
                self.is_escaped = false;
            }
            let (found, rest) = bytes[memchr2(b'"', b'\\', bytes)?..].split_first()?;
            if *found == b'"' {
                self.is_in_string = false;
                return Some(rest);
            }
            self.is_escaped = true;
            bytes = rest;
        }
    }

    /// Goes on to the next string, or to the value's end.
    fn pass_marks<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = bytes.iter();
        while self.depth > 0 && !self.is_in_string {
            match rest.next()? {
                b'"' => self.is_in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        Some(rest.as_slice())
    }
}
