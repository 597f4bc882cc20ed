//! Undoes the compression of a stored response, for a retry that does not accept it.

use std::io::Read;

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

use crate::headers::{Headers, cut, items, parse};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Coding {
    Gzip,
    Deflate,
}

impl Coding {
    /// The response's coding, if the request cannot take it and the filter can undo it.
    pub(crate) fn unwanted(response: &Headers, request: &Headers) -> Option<Self> {
        let mut codings = response.all("content-encoding");
        let (Some(only), None) = (codings.next(), codings.next()) else { return None };
        let coding = Self::named(only)?;
        let is_wanted = if request.has("accept-encoding") {
            coding.is_accepted(request)
        } else {
            // The service would have sent this request the plain response only if it negotiates.
            !list(response, "vary").any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
        };
        (!is_wanted).then_some(coding)
    }

    fn named(name: &[u8]) -> Option<Self> {
        match &name.trim_ascii().to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    fn is_accepted(self, request: &Headers) -> bool {
        let offers = || list(request, "accept-encoding").map(|offer| cut(offer, b';'));
        let own = offers().find(|(name, _)| Self::named(name) == Some(self));
        let offer = own.or_else(|| offers().find(|(name, _)| name.trim_ascii() == b"*"));
        offer.is_some_and(|(_, weight)| parse::<f32>(cut(weight, b'=').1) != Some(0.0))
    }

    /// Stops one byte past `max_bytes`. `None` if the body is not what its header says.
    pub(crate) fn decode(self, body: &[u8], max_bytes: u64) -> Option<Vec<u8>> {
        let decoder: &mut dyn Read = match self {
            Self::Gzip => &mut MultiGzDecoder::new(body),
            Self::Deflate => &mut ZlibDecoder::new(body),
        };
        let mut plain = Vec::new();
        decoder.take(max_bytes + 1).read_to_end(&mut plain).ok().map(|_| plain)
    }
}

/// Whether a header is true only of the compressed bytes.
pub(crate) fn describes_coded_body(name: &[u8]) -> bool {
    matches!(
        name,
        b"content-encoding" | b"content-digest" | b"content-md5" | b"digest" | b"repr-digest"
    )
}

fn list<'a>(headers: &'a Headers, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    headers.all(name).flat_map(|line| items(line, b','))
}
