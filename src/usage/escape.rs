//! Decodes the escapes of a JSON string, one byte at a time.

/// An escape whose backslash has been read.
#[derive(Clone, Copy)]
pub(super) enum Escape {
    Start,
    /// Within `\uXXXX`.
    Hex {
        digits: u8,
        unit: u16,
    },
}

pub(super) enum Step {
    More(Escape),
    /// A UTF-16 code unit.
    Done(u16),
    Invalid,
}

impl Escape {
    pub(super) fn read(self, byte: u8) -> Step {
        let Self::Hex { digits, unit } = self else {
            let plain = match byte {
                b'u' => return Step::More(Self::Hex { digits: 0, unit: 0 }),
                b'b' => 0x08,
                b'f' => 0x0C,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'"' | b'\\' | b'/' => byte,
                _ => return Step::Invalid,
            };
            return Step::Done(plain.into());
        };
        let Some(digit) = char::from(byte).to_digit(16) else { return Step::Invalid };
        let unit = unit << 4 | digit as u16;
        if digits == 3 {
            Step::Done(unit)
        } else {
            Step::More(Self::Hex { digits: digits + 1, unit })
        }
    }
}

/// Joins the two escapes that make up a character beyond U+FFFF.
#[derive(Default)]
pub(super) struct Surrogates {
    high: Option<u16>,
    /// Half of a pair stood alone. Such a string equals no name and is no number.
    has_stray: bool,
}

impl Surrogates {
    /// The character that this unit is or completes.
    pub(super) fn on_unit(&mut self, unit: u16) -> Option<char> {
        let high = self.high.take();
        if high.is_none() && (0xD800..0xDC00).contains(&unit) {
            self.high = Some(unit);
            return None;
        }
        let decoded = char::decode_utf16([high.unwrap_or(unit), unit]).next().and_then(Result::ok);
        self.has_stray |= decoded.is_none();
        decoded
    }

    /// Text that is not escaped has come.
    pub(super) fn on_text(&mut self) {
        self.has_stray |= self.high.is_some();
    }

    /// Whether the string that has just ended was valid. Starts afresh for the next.
    pub(super) fn finish(&mut self) -> bool {
        let ended = std::mem::take(self);
        ended.high.is_none() && !ended.has_stray
    }
}
