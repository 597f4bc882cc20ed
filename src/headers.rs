//! A header map over raw bytes. Values need not be UTF-8, and a name may repeat.

mod wire;

use std::fmt;

/// Headers in the order they came, with lower-case names.
#[derive(Clone, Default)]
pub struct Headers {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

/// Where one header lies in the buffer: its name, a NUL, its value, a NUL. The host's encoding has
/// the same layout, so a map crosses the boundary in one piece.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    /// The length of the name.
    name: usize,
    /// The length of the value.
    value: usize,
}

impl Headers {
    /// The released name of `preallocated`.
    #[doc(hidden)]
    pub fn roomy() -> Self {
        Self::preallocated()
    }

    /// An empty map that takes a handful of headers without growing.
    pub(crate) fn preallocated() -> Self {
        Self { bytes: Vec::with_capacity(384), spans: Vec::with_capacity(12) }
    }

    /// Adds a header after the others, even if its name is present. The name must be in lower case.
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value) = (name.as_ref(), value.as_ref());
        self.spans.push(Span { start: self.bytes.len(), name: name.len(), value: value.len() });
        for text in [name, value] {
            self.bytes.extend_from_slice(text);
            self.bytes.push(0);
        }
    }

    /// Every name and value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.spans.iter().map(|span| (self.name(span), self.value(span)))
    }

    /// A copy without the headers that `is_dropped` picks by name.
    pub fn without(&self, is_dropped: impl Fn(&[u8]) -> bool) -> Self {
        self.iter().filter(|(name, _)| !is_dropped(name)).collect()
    }

    /// A copy in which `others` take the place of the headers with their names.
    pub(crate) fn replaced_by(&self, others: &Self) -> Self {
        let mut headers = self.without(|name| others.has(name));
        headers.extend(others.iter());
        headers
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// Whether a request's Accept names this very type, and not with `q=0`.
    pub(crate) fn accepts(&self, media_type: &str) -> bool {
        let is_zero =
            |parameter| strip_prefix_ignore_case(parameter, "q=").and_then(parse) == Some(0.0);
        self.all("accept").flat_map(|line| items(line, b',')).any(|range| {
            let mut parts = items(range, b';');
            parts.next().is_some_and(|it| it.eq_ignore_ascii_case(media_type.as_bytes()))
                && !parts.any(is_zero)
        })
    }

    /// Every value of one header.
    pub fn all<'a>(&'a self, name: &(impl AsRef<[u8]> + ?Sized)) -> impl Iterator<Item = &'a [u8]> {
        let name = name.as_ref();
        let named = move |span: &&Span| span.name == name.len() && self.name(span) == name;
        self.spans.iter().filter(named).map(|span| self.value(span))
    }

    /// The first value of one header.
    pub fn get(&self, name: &(impl AsRef<[u8]> + ?Sized)) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// Whether a header is present, even with an empty value.
    pub fn has(&self, name: &(impl AsRef<[u8]> + ?Sized)) -> bool {
        self.get(name).is_some()
    }

    /// The Content-Length, if it is present and a number.
    pub fn content_length(&self) -> Option<u64> {
        self.get("content-length").and_then(parse)
    }

    /// The status of a response; 0 where there is none.
    pub fn status(&self) -> u16 {
        self.get(":status").and_then(parse).unwrap_or(0)
    }

    /// Whether the Content-Type, in any case, starts with `prefix`.
    pub fn content_type_is(&self, prefix: &str) -> bool {
        self.get("content-type")
            .is_some_and(|value| strip_prefix_ignore_case(value, prefix).is_some())
    }

    /// The same test as Envoy's, which turns local replies to such requests into gRPC statuses.
    pub fn is_grpc(&self) -> bool {
        let suffix =
            self.get("content-type").and_then(|value| value.strip_prefix(b"application/grpc"));
        matches!(suffix, Some([] | [b'+', ..]))
    }

    fn name(&self, span: &Span) -> &[u8] {
        &self.bytes[span.start..][..span.name]
    }

    fn value(&self, span: &Span) -> &[u8] {
        &self.bytes[span.start + span.name + 1..][..span.value]
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, pairs: I) {
        for (name, value) in pairs {
            self.push(name, value);
        }
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut headers = Self::preallocated();
        headers.extend(pairs);
        headers
    }
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        f.debug_map().entries(self.iter().map(|(name, value)| (text(name), text(value)))).finish()
    }
}

/// Reads a number or an address from a header value.
pub(crate) fn parse<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value.trim_ascii()).ok()?.parse().ok()
}

pub(crate) fn strip_prefix_ignore_case<'a>(value: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (head, rest) = value.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

/// Splits at the first `separator`; without one, the second part is empty.
pub(crate) fn cut(value: &[u8], separator: u8) -> (&[u8], &[u8]) {
    match value.iter().position(|byte| *byte == separator) {
        Some(at) => (&value[..at], &value[at + 1..]),
        None => (value, &[]),
    }
}

/// The trimmed items of a list such as a Cookie or X-Forwarded-For line.
pub(crate) fn items(value: &[u8], separator: u8) -> impl DoubleEndedIterator<Item = &[u8]> {
    value.split(move |byte| *byte == separator).map(<[u8]>::trim_ascii)
}

pub(crate) fn unquote(value: &[u8]) -> &[u8] {
    match value {
        [b'"', inner @ .., b'"'] => inner,
        _ => value,
    }
}

/// CGI and WSGI servers give `x_api_key` and `x-api-key` one name.
pub(crate) fn has_same_cgi_name(one: &[u8], other: &[u8]) -> bool {
    let fold = |byte: &u8| if *byte == b'_' { b'-' } else { *byte };
    one.len() == other.len() && one.iter().map(fold).eq(other.iter().map(fold))
}
