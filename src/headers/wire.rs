//! proxy-wasm's encoding of a header map.
//!
//! It starts with the number of headers. The length of each name and value follows, and then each
//! name and value with a NUL after it. Every number is a little-endian `u32`.

use super::{Headers, Span};

/// An empty header still has two lengths and two NULs.
const MIN_HEADER_SIZE: usize = 10;

impl Headers {
    /// Takes over an encoded map without copying it. `None` if it is cut short.
    #[doc(hidden)]
    pub fn from_wire(bytes: Vec<u8>) -> Option<Self> {
        let word = |index: usize| {
            Some(u32::from_le_bytes(*bytes.get(4 * index..)?.first_chunk()?) as usize)
        };
        let count = word(0).filter(|count| *count <= bytes.len() / MIN_HEADER_SIZE)?;
        let mut spans = Vec::with_capacity(count);
        let mut start = 4 + 8 * count;
        for index in 0..count {
            let (name, value) = (word(1 + 2 * index)?, word(2 + 2 * index)?);
            spans.push(Span { start, name, value });
            start = start.checked_add(name)?.checked_add(value)?.checked_add(2)?;
        }
        (start <= bytes.len()).then_some(Self { bytes, spans })
    }

    /// The map in proxy-wasm's encoding.
    #[doc(hidden)]
    pub fn to_wire(&self) -> Vec<u8> {
        let mut wire = Vec::with_capacity(4 + 8 * self.spans.len() + self.bytes.len());
        wire.extend_from_slice(&(self.spans.len() as u32).to_le_bytes());
        for span in &self.spans {
            wire.extend_from_slice(&(span.name as u32).to_le_bytes());
            wire.extend_from_slice(&(span.value as u32).to_le_bytes());
        }
        // A map from `from_wire` still has its old count and lengths before the first name.
        wire.extend_from_slice(
            &self.bytes[self.spans.first().map_or(self.bytes.len(), |span| span.start)..],
        );
        wire
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_form_keeps_repeated_empty_and_binary_values() {
        let mut headers = Headers::from_iter([("a", &b"\xff"[..]), ("b", b""), ("a", b"2")]);
        assert_eq!(Headers::from_wire(headers.to_wire()).unwrap(), headers);
        headers = Headers::from_wire(headers.to_wire()).unwrap();
        headers.push("a", "3");
        let again = Headers::from_wire(headers.to_wire()).unwrap();
        assert_eq!(again.all("a").collect::<Vec<_>>(), [b"\xff", b"2", b"3"]);
    }

    #[test]
    fn a_truncated_map_is_refused() {
        let wire = Headers::from_iter([("name", "value")]).to_wire();
        for length in 0..wire.len() {
            assert_eq!(Headers::from_wire(wire[..length].to_vec()), None);
        }
    }
}
