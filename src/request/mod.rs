//! What a request is: its normalised path, the route it matches and its named values.
//!
//! Applications disagree on how to read a request, and the filter cannot know which one it protects.
//! Three words describe that:
//!
//! - A *respelling* is another route that the path or method may reach: `/Login` for `/login`.
//! - An *alternative* is another value that an attribute may have: that of `Email=` for `email=`.
//!   The value under the very name in the config is the attribute's *own* value.
//! - A *reading* picks one value for each attribute. A limit is charged for every reading.
//!
//! Idempotency keys and business ids use only the route as written and the own values.

mod affixes;
mod attribute;
mod authorization;
pub mod body;
pub(crate) mod canonical;
mod charset;
mod client_ip;
mod condition;
mod credentials;
mod digits;
mod field;
mod form;
mod head;
mod id;
mod json;
pub mod multipart;
mod parameters;
pub mod path;
mod pattern;
pub mod property;
mod reading;
mod respelling;
mod router;
mod trie;
mod values;

pub use affixes::Affixes;
pub use attribute::{Attribute, Fault, Identity, Normalize, Source, short_hash};
pub use client_ip::{ClientIp, TrustedProxies};
pub use condition::{Accepted, Condition, Test};
pub(crate) use credentials::bearer_tokens;
pub use head::Head;
pub use json::scalar as json_scalar;
pub(crate) use pattern::{NO_ROUTE, name_and_port};
pub use pattern::{Pattern, Segment};
pub use property::Properties;
pub(crate) use reading::{LimitAttributes, Reading};
pub use respelling::Respelling;
pub use router::Router;
pub use values::Request;

/// The one value among `values`. Two that differ are an error: the application might read either.
pub(crate) fn only<T: PartialEq>(
    mut values: impl Iterator<Item = T>,
) -> Result<Option<T>, Ambiguous> {
    match values.next() {
        Some(first) if values.any(|other| other != first) => Err(Ambiguous),
        first => Ok(first),
    }
}

/// A value was sent twice with different contents.
pub(crate) struct Ambiguous;
