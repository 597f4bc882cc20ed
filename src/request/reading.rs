//! The ways in which an application may read one request.
//!
//! With `?email=a` in the query and `email=b` in the body, the filter cannot know which address the
//! handler takes. A limit is therefore evaluated once for each, and charged for both.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;

use super::body::Pointer;
use super::json::NOT_SCALAR;
use super::values::{Value, json_value, unreadable};
use super::{Attribute, Fault, Identity, Normalize, Pattern, Request, Source, client_ip, id};

/// The most readings of a request, or of one element of a batch.
const MAX_READINGS: usize = 64;
/// Roughly the bytes that all readings of a batch may go through.
const MAX_WORK: usize = 16 << 20;

/// What a reading needs to know of the limit that it is for.
pub(crate) trait LimitAttributes {
    /// The attributes that pick the counter.
    fn by(&self) -> &[Rc<Attribute>];
    /// The attributes that may be in the body.
    fn body_attributes(&self) -> &[Rc<Attribute>];
    /// Whether one of its conditions has this very value.
    fn mentions(&self, value: &[u8]) -> bool;
}

/// One value for each attribute of a request.
pub(crate) struct Reading<'r, 'a> {
    pub request: &'r Request<'a>,
    pattern: Option<&'a Pattern>,
    /// Where the pattern's parameters are taken from.
    path: &'a [u8],
    /// The limit that this reading is for. Without one, alternatives are ignored.
    limit: Option<&'r dyn LimitAttributes>,
    /// One for each attribute with alternatives that was asked for.
    choices: RefCell<Vec<Choice>>,
    /// The element of a batch that is read, and how many it stands for.
    element: Option<(usize, u64)>,
    /// Whether the present visit has asked for a value of that element.
    has_read_element: Cell<bool>,
    visibility: Visibility,
    /// The next visibility that would hide a value which a condition has asked for.
    next_visibility: Cell<Option<Visibility>>,
    /// The work so far, against [`MAX_WORK`].
    work: Cell<usize>,
}

/// How much of a body conditions see. A value that the handler may miss must earn no exemption, so
/// conditions are evaluated again without it. Each variant hides more than the one before it.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Visibility {
    All,
    /// Hides a field in another case, such as `OP` for `op`.
    ExactNames,
    /// Also hides a batch, and JSON under another Content-Type.
    PlainBodies,
}

/// What a value is looked up for.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Identity,
    /// A condition or a quota, which sees only what the [`Visibility`] shows.
    Test,
    /// The same, for a condition that asks only whether there is a value.
    Presence,
}

/// Which of an attribute's values the present reading takes.
struct Choice {
    attribute: String,
    /// 0 is the attribute's own value, and the alternatives follow.
    selected: usize,
    /// The highest that `selected` can be.
    last: usize,
    /// Whether some alternative is more than the plain form of the own value.
    is_contested: bool,
}

impl<'r, 'a> Reading<'r, 'a> {
    /// Every value as it is written.
    pub(crate) fn literal(request: &'r Request<'a>) -> Self {
        Self {
            request,
            pattern: request.pattern,
            path: request.head.path(),
            limit: None,
            choices: RefCell::default(),
            element: None,
            has_read_element: Cell::new(false),
            visibility: Visibility::All,
            next_visibility: Cell::new(None),
            work: Cell::new(0),
        }
    }

    /// The literal reading, and the start of all others.
    pub(crate) fn first(
        request: &'r Request<'a>,
        pattern: Option<&'a Pattern>,
        path: &'a [u8],
        limit: &'r dyn LimitAttributes,
    ) -> Self {
        Self { pattern, path, limit: Some(limit), ..Self::literal(request) }
    }

    /// Calls `visit` for this reading, and then for each other that might change what it found.
    /// A batch is read element by element.
    pub(crate) fn for_each(
        mut self,
        mut visit: impl FnMut(&Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let elements = match self.limit.map(LimitAttributes::body_attributes) {
            None | Some([]) => Vec::new(),
            Some(attributes) => self.request.elements(attributes),
        };
        if elements.is_empty() {
            return self.for_each_visibility(&mut visit);
        }
        for element in elements {
            self.element = Some(element);
            self.for_each_visibility(&mut visit)?;
        }
        Ok(())
    }

    fn for_each_visibility(
        &mut self,
        visit: &mut impl FnMut(&Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut next = Some(Visibility::All);
        while let Some(visibility) = next {
            self.visibility = visibility;
            self.for_each_choice(visit)?;
            next = self.next_visibility.take();
        }
        Ok(())
    }

    fn for_each_choice(
        &self,
        visit: &mut impl FnMut(&Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        for _ in 0..MAX_READINGS {
            if self.work.get() > MAX_WORK {
                return Err(Fault::Invalid("The batch is too large. Send it in parts.".to_owned()));
            }
            self.has_read_element.set(false);
            visit(self)?;
            if !self.advance() {
                return Ok(());
            }
        }
        Err(Fault::Invalid("The request has too many values for a limit's attributes.".to_owned()))
    }

    /// Whether the handler may have taken another value for an attribute that was asked for.
    pub(crate) fn is_contested(&self) -> bool {
        self.has_read_element.get() || self.choices.borrow().iter().any(|it| it.is_contested)
    }

    /// The element of a batch that this reading depends on, and how many it stands for.
    pub(crate) fn element(&self) -> Option<(usize, u64)> {
        let depends_on_it =
            self.has_read_element.get() && self.visibility != Visibility::PlainBodies;
        if depends_on_it { self.element } else { None }
    }

    /// An attribute's value as a condition sees it.
    pub(crate) fn value(&self, attribute: &Attribute) -> Result<Option<Value<'a>>, Fault> {
        Ok(self.find(attribute, Purpose::Test)?.map(|(_, value)| value))
    }

    /// Whether an attribute has a value. An empty list is none.
    pub(crate) fn is_present(&self, attribute: &Attribute) -> Result<bool, Fault> {
        let Some((_, value)) = self.find(attribute, Purpose::Presence)? else { return Ok(false) };
        Ok(attribute.members(&value).map_or(!value.is_empty(), |members| !members.is_empty()))
    }

    /// Whether `accepts` takes an attribute's value or, if that is a list, one of its members.
    pub(crate) fn any_text(
        &self,
        attribute: &Attribute,
        accepts: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<bool, Fault> {
        Ok(self.value(attribute)?.is_some_and(|value| any_member(attribute, &value, accepts)))
    }

    /// The same for addresses. Text that is no address is not offered.
    pub(crate) fn any_address(
        &self,
        attribute: &Attribute,
        accepts: &mut dyn FnMut(IpAddr) -> bool,
    ) -> Result<bool, Fault> {
        // The text of `ip` has only the prefix of an IPv6 address, so the address itself is tested.
        let is_ip = |attribute: &Attribute| matches!(attribute.source, Source::Ip);
        if !is_ip(attribute) {
            let Some((leaf, value)) = self.find(attribute, Purpose::Test)? else {
                return Ok(false);
            };
            if !is_ip(leaf) {
                let mut accepts = |text: &[u8]| client_ip::address(text).is_some_and(&mut *accepts);
                return Ok(any_member(attribute, &value, &mut accepts));
            }
        }
        Ok(self.request.ip().is_some_and(accepts))
    }

    /// The same, but an object or an array counts as absent.
    pub(crate) fn scalar(&self, attribute: &Attribute) -> Result<Option<Value<'a>>, Fault> {
        let is_compound = |fault: &Fault| {
            attribute.leaves().iter().any(|it| *fault == unreadable(it, NOT_SCALAR))
        };
        self.value(attribute)
            .or_else(|fault| if is_compound(&fault) { Ok(None) } else { Err(fault) })
    }

    /// The identity made of all of `attributes`. A value that cannot be read is reported before one
    /// that is missing, which `on_missing` might excuse.
    pub(crate) fn identity(&self, attributes: &[Rc<Attribute>]) -> Result<Identity, Fault> {
        let mut identity = Identity::preallocated();
        let mut missing = None;
        for attribute in attributes {
            match self.find(attribute, Purpose::Identity)? {
                Some((leaf, value)) => {
                    identity.push(leaf.tag().as_bytes());
                    identity.push(&value);
                }
                None => missing = missing.or(Some(attribute)),
            }
        }
        missing.map_or(Ok(identity), |attribute| Err(Fault::Missing(attribute.name.clone())))
    }

    /// The value, and the attribute that supplied it.
    fn find<'b>(
        &self,
        attribute: &'b Attribute,
        purpose: Purpose,
    ) -> Result<Option<(&'b Attribute, Value<'a>)>, Fault> {
        // `ip` is given as an address, which is yet to be grouped by its prefix.
        if let Some(given) = self.request.given(&attribute.name)
            && !matches!(attribute.source, Source::Ip)
        {
            let value = attribute.as_read(given);
            return Ok((!value.is_empty()).then_some((attribute, value)));
        }
        if let Source::FirstOf(choices) = &attribute.source {
            let found = choices
                .iter()
                .find_map(|choice| self.find(choice, purpose).transpose())
                .transpose()?;
            let found = found.map(|(leaf, value)| (leaf, attribute.normalized(value)));
            // Part of the stored format: here a blank email is an empty value, and not an absent one.
            let may_be_empty = matches!(attribute.normalize, Some(Normalize::Email));
            return Ok(found.filter(|(_, value)| may_be_empty || !value.is_empty()));
        }
        if let Source::Json { within, pointer } = &attribute.source {
            let value = self.find_within(attribute, within, pointer, purpose)?;
            return Ok(value.map(|value| (attribute, value)));
        }
        let element = self.element.map(|(index, _)| index);
        let mut own = self.request.own_value(attribute, self.pattern, self.path, element)?;
        let Some(limit) = self.limit else { return Ok(own.map(|own| (attribute, own))) };
        let mut alternatives = self.request.alternatives(attribute, own.as_deref(), element)?;
        // Before plain forms are added: `7` for `007` is the same id, and contests nothing.
        let is_contested = !alternatives.is_empty();
        add_plain_forms(attribute, limit, own.as_deref(), &mut alternatives);
        if element.is_some() {
            self.add_work(attribute, own.as_deref(), &alternatives);
        }
        if purpose != Purpose::Identity && own.is_some() && self.hides(attribute, limit) {
            own = None;
        }
        let value = self.choose(attribute, own, alternatives, is_contested, purpose);
        Ok(value.map(|value| (attribute, value)))
    }

    /// What the JSON in the value of `within` has at `pointer`.
    fn find_within(
        &self,
        attribute: &Attribute,
        within: &Attribute,
        pointer: &Pointer,
        purpose: Purpose,
    ) -> Result<Option<Value<'a>>, Fault> {
        match (self.find(within, purpose), &within.source) {
            (Ok(Some((_, text))), _) => json_value(attribute, &text, pointer),
            // A JSON body may have the object itself, where a form has its text.
            (Err(fault), Source::Body(outer)) if fault == unreadable(within, NOT_SCALAR) => {
                let source = Source::Body(Pointer([&outer.0[..], &pointer.0].concat()));
                let joined = Attribute::new(&attribute.name, source, attribute.normalize);
                Ok(self.find(&joined, purpose)?.map(|(_, value)| value))
            }
            (other, _) => other.map(|_| None),
        }
    }

    /// Counts one look-up in a batch against [`MAX_WORK`], and notes if it read the element.
    fn add_work(&self, attribute: &Attribute, own: Option<&[u8]>, alternatives: &[Vec<u8>]) {
        if self.request.body_field(attribute).is_some_and(|found| found.batch_len > 0) {
            self.has_read_element.set(true);
        }
        let searched = self.request.search_cost(&attribute.source);
        let copied = own.map_or(0, <[u8]>::len) + alternatives.iter().map(Vec::len).sum::<usize>();
        self.work.set(self.work.get().saturating_add(128 + searched + copied));
    }

    /// Whether the present visibility hides the attribute's own value. Notes a later one that would.
    fn hides(&self, attribute: &Attribute, limit: &dyn LimitAttributes) -> bool {
        let Some(found) = self.request.body_field(attribute) else { return false };
        let part = found.seen_by(self.element.map(|(index, _)| index));
        // A budget keeps the quota of the value that it belongs to.
        let picks_budget =
            || limit.by().iter().flat_map(|it| it.leaves()).any(|it| it.name == attribute.name);
        let hidden_at = if part.is_some_and(|part| !part.has_exact_name) {
            Visibility::ExactNames
        } else if (found.is_mislabelled || found.batch_len > 0) && !picks_budget() {
            Visibility::PlainBodies
        } else {
            return false;
        };
        if hidden_at > self.visibility {
            self.next_visibility
                .set(Some(self.next_visibility.get().map_or(hidden_at, |it| it.min(hidden_at))));
        }
        hidden_at <= self.visibility
    }

    /// The value that this reading takes. The first call for an attribute adds its [`Choice`].
    fn choose(
        &self,
        attribute: &Attribute,
        own: Option<Value<'a>>,
        alternatives: Vec<Vec<u8>>,
        is_contested: bool,
        purpose: Purpose,
    ) -> Option<Value<'a>> {
        if alternatives.is_empty() {
            return own;
        }
        let mut choices = self.choices.borrow_mut();
        let selected = match choices.iter().find(|choice| choice.attribute == attribute.name) {
            Some(choice) => choice.selected,
            None => {
                // An application that took one alternative does not overlook the next for a missing value.
                // Still, another spelling must not get a request past a test of absence.
                let skips_own = own.is_none()
                    && purpose != Purpose::Presence
                    && choices.iter().any(|it| it.is_contested && it.selected > 0);
                let selected = if skips_own { 1 } else { 0 };
                choices.push(Choice {
                    attribute: attribute.name.clone(),
                    selected,
                    last: alternatives.len(),
                    is_contested,
                });
                selected
            }
        };
        let Some(index) = selected.checked_sub(1) else { return own };
        alternatives.into_iter().nth(index).map(Value::from)
    }

    /// Takes the next value for the latest choice that has one, and forgets the choices after it.
    fn advance(&self) -> bool {
        let mut choices = self.choices.borrow_mut();
        while let Some(choice) = choices.pop() {
            if choice.selected < choice.last {
                choices.push(Choice { selected: choice.selected + 1, ..choice });
                return true;
            }
        }
        false
    }
}

fn any_member(attribute: &Attribute, value: &[u8], accepts: &mut dyn FnMut(&[u8]) -> bool) -> bool {
    match attribute.members(value) {
        Some(members) => members.iter().any(|member| accepts(member)),
        None => accepts(value),
    }
}

/// Adds `7` for `007` and GET for HEAD, unless the config has `007` or HEAD: then it tells them apart.
fn add_plain_forms(
    attribute: &Attribute,
    limit: &dyn LimitAttributes,
    own: Option<&[u8]>,
    alternatives: &mut Vec<Vec<u8>>,
) {
    let plain_form: fn(&[u8]) -> Option<Vec<u8>> = match &attribute.source {
        // Most frameworks run the GET handler for a HEAD.
        Source::Method => |sent| (sent == b"HEAD").then(|| b"GET".to_vec()),
        source if source.may_be_parsed_as_id() => id::plain,
        _ => return,
    };
    let sent = own.into_iter().chain(alternatives.iter().map(Vec::as_slice));
    let plain = sent.filter_map(|sent| match plain_form(sent) {
        Some(plain) if !limit.mentions(sent) => Some(plain),
        _ => None,
    });
    for plain in plain.collect::<Vec<_>>() {
        if own != Some(&plain) && !alternatives.contains(&plain) {
            alternatives.push(plain);
        }
    }
}
