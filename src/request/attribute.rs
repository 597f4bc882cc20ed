//! Named values of a request, and the identities made of them.

use std::borrow::Cow;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::body::Pointer;
use super::pattern::host_name;
use super::{authorization, digits, property};

/// The tag of `bearer`, `authorization` and every cookie has one of these in it too.
const CREDENTIAL_WORDS: [&str; 12] = [
    "auth",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "key",
    "passw",
    "pwd",
    "secret",
    "session",
    "signature",
    "token",
];

/// A named value of a request, as `by`, `scope` and `when` refer to it.
#[derive(Debug)]
pub struct Attribute {
    pub name: String,
    pub source: Source,
    pub normalize: Option<Normalize>,
    /// Names the source inside identities, so that state outlives renaming the attribute, and an
    /// API key `42` is never the user `42`. Part of the stored format.
    tag: String,
}

/// Where an attribute's value comes from.
#[derive(Debug)]
pub enum Source {
    /// The client's address.
    Ip,
    /// The token in `Authorization: Bearer`.
    Bearer,
    /// A header, by its lower-case name.
    Header(String),
    Query(String),
    Cookie(String),
    /// A `{parameter}` of the route's pattern.
    Parameter(String),
    Body(Pointer),
    /// A verified claim, and the property that holds it.
    Jwt {
        claim: String,
        property: String,
    },
    /// An Envoy property, by its [path](super::property).
    Property(String),
    /// The first of these attributes that has a value.
    FirstOf(Vec<Rc<Attribute>>),
    /// The SHA-256 of the body's bytes, in hex. An empty body has none.
    BodySha256,
    /// What another source's value, read as JSON, has at a pointer.
    Json {
        within: Rc<Attribute>,
        pointer: Pointer,
    },
    /// The method, in upper case.
    Method,
    /// The host as routes compare it: in lower case, and without its port or a final dot.
    Host,
    /// The name of the route.
    Route,
    /// The credential in `Authorization`, of any scheme.
    Authorization,
}

/// Part of the stored format: identities hold the value after this step.
#[derive(Clone, Copy, Debug)]
pub enum Normalize {
    Email,
    Digits,
}

impl Attribute {
    pub fn new(name: &str, source: Source, normalize: Option<Normalize>) -> Self {
        // Part of the stored format: changing a tag orphans keys and counters.
        let tag = match &source {
            Source::Ip => "ip".to_owned(),
            Source::Bearer => "bearer".to_owned(),
            Source::Header(name) => format!("header:{name}"),
            Source::Query(name) => format!("query:{name}"),
            Source::Cookie(name) => format!("cookie:{name}"),
            Source::Parameter(name) => format!("path:{name}"),
            Source::Body(pointer) => format!("body:{pointer}"),
            Source::Jwt { claim, .. } => format!("jwt:{claim}"),
            Source::Property(path) => format!("property:{path}"),
            Source::BodySha256 => "body_sha256".to_owned(),
            Source::Method => "method".to_owned(),
            Source::Host => "host".to_owned(),
            Source::Route => "route".to_owned(),
            Source::Authorization => "authorization".to_owned(),
            Source::Json { within, pointer } => format!("{} json:{pointer}", within.tag),
            // This only sorts it within an identity. The choice that has a value supplies the tag.
            Source::FirstOf(choices) => {
                choices.first().map(|first| first.tag.clone()).unwrap_or_default()
            }
        };
        Self { name: name.to_owned(), source, normalize, tag }
    }

    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// The attributes that can supply this one's value: itself, or those behind its `first_of`
    /// or its `json`.
    pub fn leaves(&self) -> Vec<&Attribute> {
        match &self.source {
            Source::FirstOf(choices) => choices.iter().flat_map(|choice| choice.leaves()).collect(),
            Source::Json { within, .. } => within.leaves(),
            _ => vec![self],
        }
    }

    pub fn normalized<'a>(&self, value: Cow<'a, [u8]>) -> Cow<'a, [u8]> {
        match self.normalize {
            Some(Normalize::Email) => normal_email(&value).into(),
            Some(Normalize::Digits) => match self.members(&value) {
                Some(members) => digits::of_each(&members).into(),
                None => digits::of(&value).into(),
            },
            None => value,
        }
    }

    /// How a request's value spells `text`, which is a condition's value or prefix.
    pub(crate) fn spellings(&self, text: &[u8], is_prefix: bool) -> Vec<Vec<u8>> {
        let mut found = Vec::new();
        for spelling in self.source.spellings(text, is_prefix) {
            let spelling = self.normalized(spelling.into()).into_owned();
            if !found.contains(&spelling) {
                found.push(spelling);
            }
        }
        found
    }

    /// The value that a request would have if it sent `text`.
    pub(super) fn as_read<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.normalized(match self.source {
            Source::Bearer | Source::Header(_) | Source::Cookie(_) => text.trim_ascii().into(),
            Source::Method => text.to_ascii_uppercase().into(),
            Source::Host => host_name(text).into(),
            Source::Authorization => authorization::plain(text).into(),
            _ => text.into(),
        })
    }

    /// Whether the value may be a secret, which no log or table must show. When in doubt, it is one.
    /// For a `first_of`, ask the choice that has the value too.
    pub fn is_credential(&self) -> bool {
        let names_one = |text: &str| {
            let text = text.to_ascii_lowercase();
            CREDENTIAL_WORDS.iter().any(|word| text.contains(word))
        };
        names_one(&self.name)
            || match &self.source {
                Source::FirstOf(_) => false,
                Source::Json { within, .. } => {
                    names_one(&self.tag) || within.leaves().iter().any(|it| it.is_credential())
                }
                Source::Jwt { claim, .. } => names_one(claim),
                // The rest of such a path names a filter, like `ext_authz`.
                Source::Property(path) => property::segments(path).pop().is_some_and(names_one),
                _ => names_one(&self.tag),
            }
    }

    /// Whether the value may come from the body.
    pub fn reads_body(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.source.is_in_body())
    }

    /// Whether the value may be a list, as a claim or a property can be.
    pub fn may_be_list(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.source.may_be_list())
    }

    /// The members of `value`, if it is a list.
    pub(crate) fn members(&self, value: &[u8]) -> Option<Vec<Vec<u8>>> {
        if !property::may_be_list(value) || !self.may_be_list() {
            return None;
        }
        property::members(value)
    }
}

// These matches name every source, so that a new one must be placed in each.
impl Source {
    /// The same as [`Attribute::spellings`], before `normalize`.
    fn spellings(&self, text: &[u8], is_prefix: bool) -> Vec<Vec<u8>> {
        use Source::*;
        match self {
            Method => vec![text.to_ascii_uppercase()],
            // The dot of `api.` is not the end of a name.
            Host if is_prefix => vec![text.to_ascii_lowercase()],
            Host => vec![host_name(text)],
            Authorization if is_prefix => authorization::plain_prefixes(text),
            Authorization => vec![authorization::plain(text)],
            FirstOf(choices) => {
                choices.iter().flat_map(|it| it.source.spellings(text, is_prefix)).collect()
            }
            Ip
            | Bearer
            | Header(_)
            | Query(_)
            | Cookie(_)
            | Parameter(_)
            | Body(_)
            | Jwt { .. }
            | Property(_)
            | BodySha256
            | Json { .. }
            | Route => vec![text.to_vec()],
        }
    }

    /// Whether the filter must hold the request and read its body to get the value.
    fn is_in_body(&self) -> bool {
        use Source::*;
        match self {
            Body(_) | BodySha256 => true,
            Ip | Bearer | Header(_) | Query(_) | Cookie(_) | Parameter(_) => false,
            Jwt { .. } | Property(_) | FirstOf(_) | Json { .. } => false,
            Method | Host | Route | Authorization => false,
        }
    }

    fn may_be_list(&self) -> bool {
        use Source::*;
        match self {
            Jwt { .. } | Property(_) => true,
            Ip | Bearer | Header(_) | Query(_) | Cookie(_) | Parameter(_) => false,
            Body(_) | BodySha256 | FirstOf(_) | Json { .. } => false,
            Method | Host | Route | Authorization => false,
        }
    }

    /// Whether frameworks often parse the value as a number or a UUID, and so take `007` for `7`.
    pub(super) fn may_be_parsed_as_id(&self) -> bool {
        use Source::*;
        match self {
            Parameter(_) | Query(_) | Body(_) => true,
            Ip | Bearer | Header(_) | Cookie(_) | Jwt { .. } | Property(_) | FirstOf(_) => false,
            BodySha256 | Json { .. } | Method | Host | Route | Authorization => false,
        }
    }
}

/// What stands for a credential in a log: enough to tell callers apart, and to find a known one.
pub fn short_hash(credential: &[u8]) -> String {
    "sha256:".chars().chain(crate::hex(&Sha256::digest(credential)[..6]).map(char::from)).collect()
}

/// Bytes that are not UTF-8 stay as they are, so that two addresses never become one.
fn normal_email(value: &[u8]) -> Vec<u8> {
    let mut normal = Vec::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        let mut text = chunk.valid();
        if normal.is_empty() {
            text = text.trim_start();
        }
        if chunk.invalid().is_empty() {
            text = text.trim_end();
        }
        normal.extend(text.to_lowercase().bytes());
        normal.extend(chunk.invalid());
    }
    normal
}

/// Why a request has no usable value.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The value is in the body, which has not been read yet.
    NeedsBody,
    /// The named attribute is absent.
    Missing(String),
    /// What is wrong, as a sentence for the client. It never quotes a value.
    Invalid(String),
}

/// Several values as one byte string that no other values produce. Stores keep only its hash.
///
/// Part of the stored format: each attribute adds its tag and then its value, in the order that the
/// config compiler sorts them. Each part follows its length, a little-endian `u32`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity(Vec<u8>);

impl Identity {
    pub(super) fn preallocated() -> Self {
        Self(Vec::with_capacity(128))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }

    pub fn push(&mut self, part: &[u8]) {
        self.0.extend_from_slice(&(part.len() as u32).to_le_bytes());
        self.0.extend_from_slice(part);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}
