//! Where each attribute's value is in a request.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::iter::once;
use std::net::IpAddr;
use std::rc::Rc;

use sha2::{Digest, Sha256};

use super::body::{self, Pointer};
use super::field::{Alternatives, Field};
use super::pattern::host_name;
use super::{
    Ambiguous, Attribute, ClientIp, Fault, Head, Identity, NO_ROUTE, Pattern, Properties, Reading,
    Respelling, Source, TrustedProxies, authorization, client_ip, credentials, form, id, only,
    property, respelling,
};
use crate::headers::has_same_cgi_name;

/// A request as its attributes see it.
pub struct Request<'a> {
    pub head: &'a Head,
    /// The pattern that matched, which supplies the path's parameters.
    pub(crate) pattern: Option<&'a Pattern>,
    pub(crate) respellings: &'a [Respelling],
    /// The attributes that may ask for the body, so that one pass over it serves them all.
    pub(crate) body_attributes: &'a [Rc<Attribute>],
    /// The config's, which take the place of `trusted_hops`. Set them before any value is read.
    pub trusted_proxies: Option<&'a TrustedProxies>,
    client_ip: ClientIp,
    properties: &'a dyn Properties,
    body: OnceCell<Result<Vec<u8>, String>>,
    /// What the body has at each pointer that was searched for.
    fields: RefCell<Vec<(Pointer, Rc<Field>)>>,
    body_sha256: OnceCell<Box<[u8]>>,
    ip: OnceCell<Option<IpAddr>>,
    /// Properties already read, by path: each read is a slow hostcall.
    cached_properties: RefCell<Vec<(String, Option<Vec<u8>>)>>,
}

pub(super) type Value<'a> = Cow<'a, [u8]>;

impl<'a> Request<'a> {
    pub fn new(
        head: &'a Head,
        pattern: Option<&'a Pattern>,
        client_ip: ClientIp,
        properties: &'a dyn Properties,
    ) -> Self {
        Self {
            head,
            pattern,
            respellings: &[],
            body_attributes: &[],
            trusted_proxies: None,
            client_ip,
            properties,
            body: OnceCell::new(),
            fields: RefCell::default(),
            body_sha256: OnceCell::new(),
            ip: OnceCell::new(),
            cached_properties: RefCell::default(),
        }
    }

    /// Supplies the body, or the reason why its fields cannot be had. The first call counts.
    pub fn set_body(&self, body: Result<Vec<u8>, String>) {
        self.body.get_or_init(|| body);
    }

    pub fn body(&self) -> Option<&[u8]> {
        self.body.get()?.as_deref().ok()
    }

    pub fn ip(&self) -> Option<IpAddr> {
        if let Some(given) = self.given("ip") {
            return client_ip::address(given);
        }
        *self.ip.get_or_init(|| match self.trusted_proxies {
            Some(proxies) => proxies.client(&self.head.headers, self.properties),
            None => self.client_ip.address(&self.head.headers, self.properties),
        })
    }

    /// See [`Properties::given`]. The module always has a real request, and does not pay for asking.
    pub(super) fn given(&self, attribute: &str) -> Option<&'a [u8]> {
        if cfg!(target_arch = "wasm32") { None } else { self.properties.given(attribute) }
    }

    /// An attribute's value. An empty one counts as absent.
    pub fn value(&self, attribute: &Attribute) -> Result<Option<Value<'a>>, Fault> {
        Reading::literal(self).value(attribute)
    }

    /// The identity made of all of `attributes`.
    pub fn identity(&self, attributes: &[Rc<Attribute>]) -> Result<Identity, Fault> {
        Reading::literal(self).identity(attributes)
    }

    /// The value under the very name that an attribute gives. [`Reading`] resolves `first_of` and `json`.
    pub(super) fn own_value(
        &self,
        attribute: &Attribute,
        pattern: Option<&Pattern>,
        path: &'a [u8],
        element: Option<usize>,
    ) -> Result<Option<Value<'a>>, Fault> {
        let (head, headers) = (self.head, &self.head.headers);
        let one = |values: &mut dyn Iterator<Item = Value<'a>>| match only(
            values.map(|value| attribute.normalized(value)),
        ) {
            Ok(value) => Ok(value.filter(|value| !value.is_empty())),
            Err(Ambiguous) => Err(ambiguous(attribute)),
        };
        match &attribute.source {
            Source::Ip => {
                one(&mut self.ip().into_iter().map(|ip| self.client_ip.identity(ip).into()))
            }
            Source::Bearer => one(&mut credentials::bearer_tokens(headers).map(Cow::Borrowed)),
            Source::Header(name) => {
                one(&mut headers.all(name).map(|value| value.trim_ascii().into()))
            }
            Source::Query(name) => one(&mut form::values(head.query(), name)),
            Source::Cookie(name) => one(&mut credentials::cookie_values(headers, name)),
            Source::Parameter(name) => {
                let value = pattern.and_then(|pattern| pattern.value(name, head.host(), path));
                one(&mut value.into_iter())
            }
            Source::Body(pointer) => {
                let found = self.search_body(attribute, pointer)?;
                let part = found.seen_by(element);
                match found.fault.or(part.and_then(|part| part.fault)) {
                    Some(why) => Err(unreadable(attribute, why)),
                    None => {
                        one(&mut part.iter().flat_map(|it| &it.values).cloned().map(Cow::Owned))
                    }
                }
            }
            Source::Jwt { property, .. } | Source::Property(property) => {
                one(&mut self.property(property).into_iter().map(Cow::Owned))
            }
            Source::BodySha256 => {
                let body = self.bytes_for(attribute)?;
                let sum =
                    self.body_sha256.get_or_init(|| crate::hex(&Sha256::digest(body)).collect());
                Ok((!body.is_empty()).then(|| sum.to_vec().into()))
            }
            // The head is a copy from before the request was held, when its method was still its own.
            Source::Method => one(&mut once(head.method().to_ascii_uppercase().into())),
            Source::Host => one(&mut once(host_name(head.host()).into())),
            Source::Route => {
                let name = pattern.map_or(NO_ROUTE, |pattern| &pattern.route);
                Ok(Some(name.as_bytes().to_vec().into()))
            }
            Source::Authorization => {
                let sent = authorization::credentials(headers);
                one(&mut sent.into_iter().map(|it| authorization::plain(it).into()))
            }
            Source::FirstOf(_) | Source::Json { .. } => Ok(None),
        }
    }

    /// The values other than `own` that an application might take for an attribute.
    pub(super) fn alternatives(
        &self,
        attribute: &Attribute,
        own: Option<&[u8]>,
        element: Option<usize>,
    ) -> Result<Vec<Vec<u8>>, Fault> {
        let (head, headers) = (self.head, &self.head.headers);
        let mut sent = Alternatives::default();
        match &attribute.source {
            Source::Bearer => {
                credentials::add_alternative_tokens(own.unwrap_or_default(), &mut sent)
            }
            Source::Header(name) => {
                for (_, value) in headers.iter().filter(|(other, _)| is_twin(other, name)) {
                    sent.add(value.trim_ascii());
                }
            }
            Source::Query(name) => form::add_alternatives(head.query(), name, &mut sent),
            Source::Cookie(name) => credentials::add_alternative_cookies(headers, name, &mut sent),
            Source::Parameter(_) => {
                if let Some(own) = own
                    && id::unpadded(own) != own
                {
                    sent.add(id::unpadded(own));
                }
            }
            Source::Body(pointer) => {
                let found = self.search_body(attribute, pointer)?;
                sent = found.alternatives.clone();
                if let Some(index) = element
                    && found.batch_len > 0
                {
                    for value in &found.values {
                        sent.add(value);
                    }
                    if let Some(Field { alternatives, .. }) = found.elements.get(&index) {
                        for value in &alternatives.list {
                            sent.add(value);
                        }
                        sent.fault = sent.fault.or(alternatives.fault);
                    }
                }
                // Rails, Laravel, Spring and Flask's `values` merge the query with the body.
                form::add_alternatives(head.query(), &pointer.form_name(), &mut sent);
            }
            Source::Method => {
                for method in respelling::method_overrides(head) {
                    sent.add(&method);
                }
            }
            Source::Authorization => {
                authorization::add_alternatives(own.unwrap_or_default(), &mut sent)
            }
            // Each respelling is read on its own, with its own pattern.
            Source::Route | Source::Host => {}
            Source::Ip | Source::Jwt { .. } | Source::Property(_) | Source::FirstOf(_) => {}
            Source::BodySha256 | Source::Json { .. } => {}
        }
        if let Some(why) = sent.fault {
            return Err(unreadable(attribute, why));
        }
        let mut alternatives = Alternatives::default();
        for alternative in sent.list {
            let value = attribute.normalized(alternative.into());
            if own != Some(&value) {
                alternatives.add(&value);
            }
        }
        Ok(alternatives.list)
    }

    /// Roughly the work of looking up a value and its alternatives again, in bytes copied.
    pub(super) fn search_cost(&self, source: &Source) -> usize {
        use Source::*;
        let headers = || -> usize {
            self.head.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
        };
        // Parsing a byte takes far longer than copying it. The body itself is parsed only once.
        match source {
            Body(_) | Query(_) => 16 * self.head.query().len(),
            Cookie(_) => 8 * headers(),
            Method => 16 * self.head.query().len() + headers(),
            Authorization => 8 * headers(),
            Host => headers(),
            BodySha256 | Json { .. } | Route => 0,
            Ip | Bearer | Header(_) | Parameter(_) | Jwt { .. } | Property(_) | FirstOf(_) => {
                headers()
            }
        }
    }

    /// What the body has for an attribute. `None` for one from elsewhere, and for a fault.
    pub(super) fn body_field(&self, attribute: &Attribute) -> Option<Rc<Field>> {
        let Source::Body(pointer) = &attribute.source else { return None };
        self.search_body(attribute, pointer).ok()
    }

    /// The elements of a batch, each with how many it stands for: those that hold none of
    /// `attributes` are all alike. Empty if the body is no batch.
    pub(super) fn elements(&self, attributes: &[Rc<Attribute>]) -> Vec<(usize, u64)> {
        let (mut length, mut holding) = (0, BTreeSet::<usize>::new());
        for found in
            attributes.iter().flat_map(|it| it.leaves()).filter_map(|it| self.body_field(it))
        {
            length = length.max(found.batch_len);
            holding.extend(found.elements.keys());
        }
        let others = length.saturating_sub(holding.len()) as u64;
        // No element has this index, so a reading of it finds none of the fields.
        let others = (others > 0).then_some((usize::MAX, others));
        holding.into_iter().map(|index| (index, 1)).chain(others).collect()
    }

    /// Why no attribute can be had from the body, if the headers alone tell.
    pub(crate) fn unreadable_body(&self) -> Option<&'static str> {
        let head = self.head;
        let why =
            body::unreadable(&head.headers).or(head.is_duplex().then_some("it is a stream"))?;
        // A compressed body has no fields, but it has a hash.
        let mut leaves = self.body_attributes.iter().flat_map(|attribute| attribute.leaves());
        let is_hashed = leaves.any(|leaf| matches!(leaf.source, Source::BodySha256));
        (head.is_duplex() || !is_hashed).then_some(why)
    }

    fn bytes_for(&self, attribute: &Attribute) -> Result<&[u8], Fault> {
        let body = self.body.get().ok_or(Fault::NeedsBody)?;
        body.as_deref().map_err(|why| unreadable(attribute, why))
    }

    /// What the body has at `pointer`. The same pass finds the fields that other rules may ask for.
    fn search_body(&self, attribute: &Attribute, pointer: &Pointer) -> Result<Rc<Field>, Fault> {
        let body = self.bytes_for(attribute)?;
        let mut fields = self.fields.borrow_mut();
        if let Some((_, found)) = fields.iter().find(|(known, _)| known == pointer) {
            return Ok(found.clone());
        }
        let mut pointers = vec![pointer];
        for other in self.body_attributes.iter().flat_map(|attribute| attribute.leaves()) {
            match &other.source {
                Source::Body(other) if !pointers.contains(&other) => pointers.push(other),
                _ => {}
            }
        }
        let found = body::search(&self.head.headers, body, &pointers);
        let first = fields.len();
        fields.extend(pointers.into_iter().cloned().zip(found.into_iter().map(Rc::new)));
        Ok(fields[first].1.clone())
    }

    fn property(&self, path: &str) -> Option<Vec<u8>> {
        let mut known = self.cached_properties.borrow_mut();
        if let Some((_, value)) = known.iter().find(|(known, _)| known == path) {
            return value.clone();
        }
        let value = self.properties.property(path).map(property::text);
        known.push((path.to_owned(), value.clone()));
        value
    }
}

/// What the JSON in `text` has at `pointer`.
pub(super) fn json_value<'a>(
    attribute: &Attribute,
    text: &[u8],
    pointer: &Pointer,
) -> Result<Option<Value<'a>>, Fault> {
    let found = body::json_values(text, pointer).map_err(|why| unreadable(attribute, why))?;
    let value = only(found.into_iter().map(|value| attribute.normalized(value.into())));
    Ok(value.map_err(|Ambiguous| ambiguous(attribute))?.filter(|value| !value.is_empty()))
}

impl Fault {
    /// Whether it says that `attribute` was sent twice, and not that it is out of reach.
    pub(crate) fn is_ambiguity_of(&self, attribute: &Attribute) -> bool {
        attribute.leaves().iter().any(|leaf| *self == ambiguous(leaf))
    }
}

/// Whether an application may take the header `sent` for the other one, `name`.
fn is_twin(sent: &[u8], name: &str) -> bool {
    sent != name.as_bytes() && has_same_cgi_name(sent, name.as_bytes())
}

pub(super) fn unreadable(attribute: &Attribute, why: &str) -> Fault {
    Fault::Invalid(format!("\"{}\" cannot be read: {why}.", attribute.name))
}

fn ambiguous(attribute: &Attribute) -> Fault {
    match attribute.source {
        Source::Bearer => unreadable(
            attribute,
            "the Authorization header has a comma or was sent twice, so it holds several credentials",
        ),
        Source::Authorization => {
            unreadable(attribute, "the Authorization header holds several credentials")
        }
        _ => Fault::Invalid(format!(
            "\"{}\" was sent more than once, with different values.",
            attribute.name
        )),
    }
}
