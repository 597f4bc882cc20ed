//! The charset that a body, or a part of one, declares.

use super::parameters::{Malformed, Parameterized};

pub(super) const BAD_TYPE: &str = "the Content-Type is malformed, or says two things";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Charset {
    Utf8,
    Latin1,
    /// Another that writes ASCII as ASCII.
    Extended,
}

impl Charset {
    /// The charset in a Content-Type.
    pub(super) fn declared_in(content_type: &[u8]) -> Result<Option<Self>, &'static str> {
        let parsed = Parameterized::parse(content_type).map_err(|Malformed| BAD_TYPE)?;
        let charset = parsed.get("charset").map_err(|Malformed| BAD_TYPE)?;
        charset.map(|charset| Self::named(charset.shortest())).transpose()
    }

    /// Fails for the likes of UTF-7 and UTF-16, in which plain ASCII can stand for other text.
    fn named(label: &[u8]) -> Result<Self, &'static str> {
        // Decoders ignore a label's punctuation.
        let letters = label.iter().filter(|byte| byte.is_ascii_alphanumeric());
        let label: String = letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect();
        const EXTENDED: [&str; 10] = [
            "iso8859", "latin", "windows", "cp125", "koi8", "gb", "big5", "euc", "shiftjis", "sjis",
        ];
        match label.as_str() {
            "" | "utf8" | "utf8mb4" | "utf8sig" | "ascii" | "usascii" => Ok(Self::Utf8),
            "iso88591" | "latin1" | "windows1252" | "cp1252" => Ok(Self::Latin1),
            _ if EXTENDED.iter().any(|family| label.starts_with(family)) => Ok(Self::Extended),
            _ if label.starts_with("utf16") => Err("the body's charset is UTF-16; send UTF-8"),
            _ => Err("the body's charset is not supported; send UTF-8"),
        }
    }

    /// Why JSON that is not UTF-8 cannot be read.
    pub(super) fn invalid_json_message(self) -> &'static str {
        match self {
            Self::Utf8 => "the body is not valid JSON in the UTF-8 charset",
            Self::Latin1 => "the body's charset is ISO-8859-1 (Latin-1), but JSON must be UTF-8",
            Self::Extended => "the body's charset is not UTF-8, as that of JSON must be",
        }
    }

    /// The value in UTF-8, where that differs.
    pub(super) fn decode(self, value: &[u8]) -> Option<Vec<u8>> {
        let text = || value.iter().copied().map(char::from).collect::<String>().into_bytes();
        (self == Self::Latin1 && !value.is_ascii()).then(text)
    }
}
