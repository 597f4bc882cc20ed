//! Envoy's properties: how their paths are written, and how their untyped values are read.
//!
//! A path is its segments joined with NULs, as proxy-wasm takes it. That spelling is part of the
//! stored format too, because the tags of `jwt` and `property` attributes contain it.

use crate::headers::Headers;

const SEPARATOR: &str = "\0";

/// What the proxy knows of a request besides its headers.
pub trait Properties {
    /// Reads a property by its path, whose segments are joined with NULs.
    fn property(&self, path: &str) -> Option<Vec<u8>>;

    /// The value of the attribute with this name, where a command knows it and has no request to
    /// read it from. An empty one is absent.
    fn given(&self, _attribute: &str) -> Option<&[u8]> {
        None
    }

    /// The address of the connection's other end, as text such as `10.0.0.7:4000`.
    fn peer_address(&self) -> Option<Vec<u8>> {
        self.property("source\0address")
    }
}

/// The path that has these segments.
pub(crate) fn path(segments: &[String]) -> String {
    segments.join(SEPARATOR)
}

/// The segments of a path.
pub fn segments(path: &str) -> Vec<&str> {
    path.split(SEPARATOR).collect()
}

/// Whether `text` can be one segment of a path.
pub(crate) fn is_segment(text: &str) -> bool {
    !text.is_empty() && !text.contains(SEPARATOR)
}

/// Where jwt_authn leaves a verified claim. `payload_key` is its `payload_in_metadata`, and `claim`
/// is the claim's path within the payload.
pub(crate) fn jwt_claim_path(payload_key: &str, claim: &str) -> String {
    ["metadata", "filter_metadata", "envoy.filters.http.jwt_authn", payload_key, claim]
        .join(SEPARATOR)
}

/// A property as text. A boolean is one byte and a number is eight, so a value of those lengths
/// counts as a string only if it reads as one. Part of the stored format: identities hold this text.
pub(super) fn text(raw: Vec<u8>) -> Vec<u8> {
    let printable =
        |raw: &[u8]| str::from_utf8(raw).is_ok_and(|text| !text.contains(char::is_control));
    match (&raw[..], <[u8; 8]>::try_from(&raw[..])) {
        ([0], _) => b"false".to_vec(),
        ([1], _) => b"true".to_vec(),
        (_, Ok(word)) if !printable(&word) => match f64::from_le_bytes(word) {
            double if double.is_normal() => double.to_string().into_bytes(),
            // Metadata holds doubles. Envoy's own numbers are integers, which read as subnormals.
            _ => i64::from_le_bytes(word).to_string().into_bytes(),
        },
        _ => raw,
    }
}

/// A quick test before [`members`]: every list has a zero byte, and hardly any other value does.
pub(super) fn may_be_list(raw: &[u8]) -> bool {
    raw.contains(&0)
}

/// The members of a list, as text. Envoy writes one like a header map whose values are all empty.
pub(super) fn members(raw: &[u8]) -> Option<Vec<Vec<u8>>> {
    let pairs = Headers::from_wire(raw.to_vec())?;
    pairs.iter().map(|(member, value)| value.is_empty().then(|| text(member.to_vec()))).collect()
}

#[cfg(test)]
mod tests {
    use super::text;

    #[test]
    fn numbers_booleans_and_eight_letter_strings_are_told_apart() {
        assert_eq!(text(600f64.to_le_bytes().to_vec()), b"600");
        assert_eq!(text(0f64.to_le_bytes().to_vec()), b"0");
        assert_eq!(text(8443i64.to_le_bytes().to_vec()), b"8443");
        assert_eq!(text(b"business".to_vec()), b"business");
        assert_eq!(text(vec![1]), b"true");
    }
}
