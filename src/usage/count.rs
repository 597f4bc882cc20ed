//! A count, read from decimal text one byte at a time. A double would lose digits.

/// A count as text: a number that is not negative, rounded up, saturating.
pub fn units(text: &[u8]) -> Option<u64> {
    let mut count = Count::default();
    count.extend(text);
    count.finish()
}

/// The number `digits` × 10^(`scale` ± `exponent`), as far as it has been read.
#[derive(Default)]
pub(super) struct Count {
    part: Part,
    is_negative: bool,
    /// Whether the text may end here.
    is_complete: bool,
    digits: u64,
    /// A digit did not fit in `digits`. It and all later ones are dropped.
    is_full: bool,
    /// One of the dropped digits was not 0.
    has_remainder: bool,
    scale: i64,
    exponent: i64,
    is_exponent_negative: bool,
}

/// Where the next byte falls.
#[derive(Clone, Copy, Default, PartialEq)]
enum Part {
    #[default]
    Start,
    Whole,
    Fraction,
    ExponentSign,
    Exponent,
    End,
    Invalid,
}

impl Count {
    pub(super) fn extend(&mut self, text: &[u8]) {
        for &byte in text {
            self.part = self.read(byte);
        }
    }

    fn read(&mut self, byte: u8) -> Part {
        match (self.part, byte) {
            (Part::Invalid, _) => Part::Invalid,
            (Part::Start, _) if byte.is_ascii_whitespace() => Part::Start,
            (_, _) if byte.is_ascii_whitespace() => Part::End,
            (Part::Start, b'+' | b'-') => {
                self.is_negative = byte == b'-';
                Part::Whole
            }
            (Part::Start | Part::Whole, b'0'..=b'9') => {
                self.push_digit(byte - b'0');
                Part::Whole
            }
            (Part::Start | Part::Whole, b'.') => Part::Fraction,
            (Part::Fraction, b'0'..=b'9') => {
                self.push_digit(byte - b'0');
                self.scale -= 1;
                Part::Fraction
            }
            (Part::Whole | Part::Fraction, b'e' | b'E') if self.is_complete => {
                self.is_complete = false;
                Part::ExponentSign
            }
            (Part::ExponentSign, b'+' | b'-') => {
                self.is_exponent_negative = byte == b'-';
                Part::Exponent
            }
            (Part::ExponentSign | Part::Exponent, b'0'..=b'9') => {
                // No body is long enough for its digits to make up for a larger exponent.
                self.exponent = (self.exponent * 10 + i64::from(byte - b'0')).min(1 << 56);
                self.is_complete = true;
                Part::Exponent
            }
            _ => Part::Invalid,
        }
    }

    fn push_digit(&mut self, digit: u8) {
        self.is_complete = true;
        match self.digits.checked_mul(10).and_then(|tens| tens.checked_add(digit.into())) {
            Some(digits) if !self.is_full => self.digits = digits,
            _ => {
                self.is_full = true;
                self.has_remainder |= digit != 0;
                self.scale += 1;
            }
        }
    }

    pub(super) fn finish(&self) -> Option<u64> {
        if self.part == Part::Invalid || !self.is_complete {
            return None;
        }
        if self.digits == 0 {
            return Some(0);
        }
        if self.is_negative {
            return None;
        }
        let exponent = if self.is_exponent_negative { -self.exponent } else { self.exponent };
        let power = self.scale + exponent;
        if self.is_full && power > 0 {
            return Some(u64::MAX);
        }
        let mut count = self.digits.saturating_add(self.has_remainder.into());
        // After twenty steps, any count is 1 or has saturated.
        for _ in 0..power.abs().min(20) {
            count = if power > 0 { count.saturating_mul(10) } else { count.div_ceil(10) };
        }
        Some(count)
    }
}
