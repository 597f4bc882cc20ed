//! The ways in which an application may read one request.
//!
//! With `?email=a` in the query and `email=b` in the body, the filter cannot know which address the
//! handler takes. A limit is therefore evaluated once for each, and charged for both.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::values::Value;
use super::{Attribute, Fault, Identity, Pattern, Request, Source, id};

/// For one element of a batch, or for a request that is none.
const MAX_READINGS: usize = 64;
/// Roughly the bytes that all readings of a batch may go through.
const MAX_WORK: usize = 16 << 20;

/// What a reading needs to know of the limit that it is for.
pub(crate) trait Subject {
    fn by(&self) -> &[Rc<Attribute>];
    fn body_attributes(&self) -> &[Rc<Attribute>];
    /// Whether one of its conditions has this very value.
    fn names(&self, value: &[u8]) -> bool;
}

/// One value for each attribute of a request.
pub(crate) struct Reading<'r, 'a> {
    pub request: &'r Request<'a>,
    pattern: Option<&'a Pattern>,
    /// Where the pattern's parameters are taken from.
    path: &'a [u8],
    /// `None` ignores rivals.
    subject: Option<&'r dyn Subject>,
    /// One for each attribute with rivals that was asked for.
    choices: RefCell<Vec<Choice>>,
    /// The element of a batch that is read, and how many it stands for.
    element: Option<(usize, u64)>,
    has_read_element: Cell<bool>,
    sight: Sight,
    /// The next sight that would hide a value which a condition has asked for.
    next_sight: Cell<Option<Sight>>,
    work: Cell<usize>,
}

/// How much of a body conditions see. A value that the handler may miss must earn no exemption.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Sight {
    All,
    /// Not `OP` for `op`.
    ExactNames,
    /// Nor a batch, nor JSON under another Content-Type.
    PlainBodies,
}

struct Choice {
    attribute: String,
    /// 0 is the attribute's own value, and the rivals follow.
    taken: usize,
    last: usize,
    /// Whether some rival is more than the plain form of the own value.
    is_contested: bool,
}

impl<'r, 'a> Reading<'r, 'a> {
    /// Every value as it is written.
    pub fn literal(request: &'r Request<'a>) -> Self {
        Self {
            request,
            pattern: request.pattern,
            path: request.head.path(),
            subject: None,
            choices: RefCell::default(),
            element: None,
            has_read_element: Cell::new(false),
            sight: Sight::All,
            next_sight: Cell::new(None),
            work: Cell::new(0),
        }
    }

    /// The literal reading, and the start of all others.
    pub fn first(
        request: &'r Request<'a>,
        pattern: Option<&'a Pattern>,
        path: &'a [u8],
        subject: &'r dyn Subject,
    ) -> Self {
        Self { pattern, path, subject: Some(subject), ..Self::literal(request) }
    }

    /// Calls `visit` for this reading, and then for each other that might change what it found.
    /// A batch is read element by element.
    pub fn for_each(
        mut self,
        mut visit: impl FnMut(&Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let elements = self.request.elements(self.subject.map_or(&[], Subject::body_attributes));
        if elements.is_empty() {
            return self.for_each_sight(&mut visit);
        }
        for element in elements {
            self.element = Some(element);
            self.for_each_sight(&mut visit)?;
        }
        Ok(())
    }

    fn for_each_sight(
        &mut self,
        visit: &mut impl FnMut(&Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut next = Some(Sight::All);
        while let Some(sight) = next {
            self.sight = sight;
            self.for_each_choice(visit)?;
            next = self.next_sight.take();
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
    pub fn is_contested(&self) -> bool {
        self.has_read_element.get() || self.choices.borrow().iter().any(|it| it.is_contested)
    }

    /// The element of a batch that this reading depends on, and how many it stands for.
    pub fn element(&self) -> Option<(usize, u64)> {
        self.element.filter(|_| self.has_read_element.get() && self.sight != Sight::PlainBodies)
    }

    pub fn value(&self, attribute: &Attribute) -> Result<Option<Value<'a>>, Fault> {
        Ok(self.find(attribute, true)?.map(|(_, value)| value))
    }

    pub fn identity(&self, attributes: &[Rc<Attribute>]) -> Result<Identity, Fault> {
        let mut identity = Identity::roomy();
        let mut missing = None;
        for attribute in attributes {
            match self.find(attribute, false)? {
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
        is_for_condition: bool,
    ) -> Result<Option<(&'b Attribute, Value<'a>)>, Fault> {
        if let Source::FirstOf(choices) = &attribute.source {
            let found = choices
                .iter()
                .find_map(|choice| self.find(choice, is_for_condition).transpose())
                .transpose()?;
            return Ok(found.map(|(leaf, value)| (leaf, attribute.normalized(value))));
        }
        let element = self.element.map(|(index, _)| index);
        let mut own = self.request.own_value(attribute, self.pattern, self.path, element)?;
        let Some(subject) = self.subject else { return Ok(own.map(|own| (attribute, own))) };
        let mut rivals = self.request.rivals(attribute, own.as_deref(), element)?;
        let is_contested = !rivals.is_empty();
        add_plain_ids(attribute, subject, own.as_deref(), &mut rivals);
        if element.is_some() {
            self.note_work(attribute, own.as_deref(), &rivals);
        }
        if is_for_condition && own.is_some() && self.overlooks(attribute, subject) {
            own = None;
        }
        let value = self.choose(attribute, own, rivals, is_contested);
        Ok(value.map(|value| (attribute, value)))
    }

    fn note_work(&self, attribute: &Attribute, own: Option<&[u8]>, rivals: &[Vec<u8>]) {
        if self.request.found(attribute).is_some_and(|found| found.batch > 0) {
            self.has_read_element.set(true);
        }
        let searched = self.request.search_cost(&attribute.source);
        let copied = own.map_or(0, <[u8]>::len) + rivals.iter().map(Vec::len).sum::<usize>();
        self.work.set(self.work.get().saturating_add(128 + searched + copied));
    }

    /// Whether the present sight hides the attribute's own value. Notes a later one that would.
    fn overlooks(&self, attribute: &Attribute, subject: &dyn Subject) -> bool {
        let Some(found) = self.request.found(attribute) else { return false };
        let part = found.part(self.element.map(|(index, _)| index));
        // A budget keeps the quota of the value that it belongs to.
        let picks_budget =
            || subject.by().iter().flat_map(|it| it.leaves()).any(|it| it.name == attribute.name);
        let hiding = if part.is_some_and(|part| !part.has_exact_name) {
            Sight::ExactNames
        } else if (found.is_mislabelled || found.batch > 0) && !picks_budget() {
            Sight::PlainBodies
        } else {
            return false;
        };
        if hiding > self.sight {
            self.next_sight.set(Some(self.next_sight.get().map_or(hiding, |it| it.min(hiding))));
        }
        hiding <= self.sight
    }

    fn choose(
        &self,
        attribute: &Attribute,
        own: Option<Value<'a>>,
        rivals: Vec<Vec<u8>>,
        is_contested: bool,
    ) -> Option<Value<'a>> {
        if rivals.is_empty() {
            return own;
        }
        let mut choices = self.choices.borrow_mut();
        let taken = match choices.iter().find(|choice| choice.attribute == attribute.name) {
            Some(choice) => choice.taken,
            None => {
                // An application that took one rival does not overlook the next for a missing value.
                let skips_own =
                    own.is_none() && choices.iter().any(|it| it.is_contested && it.taken > 0);
                let (taken, last) = (usize::from(skips_own), rivals.len());
                choices.push(Choice {
                    attribute: attribute.name.clone(),
                    taken,
                    last,
                    is_contested,
                });
                taken
            }
        };
        let Some(index) = taken.checked_sub(1) else { return own };
        rivals.into_iter().nth(index).map(Value::from)
    }

    /// Takes the next value for the latest choice that has one, and forgets the choices after it.
    fn advance(&self) -> bool {
        let mut choices = self.choices.borrow_mut();
        while let Some(choice) = choices.pop() {
            if choice.taken < choice.last {
                choices.push(Choice { taken: choice.taken + 1, ..choice });
                return true;
            }
        }
        false
    }
}

/// Adds `7` for `007`, unless the config has `007`: then that is an id of its own.
fn add_plain_ids(
    attribute: &Attribute,
    subject: &dyn Subject,
    own: Option<&[u8]>,
    rivals: &mut Vec<Vec<u8>>,
) {
    if !attribute.source.may_be_parsed_as_id() {
        return;
    }
    let sent = own.into_iter().chain(rivals.iter().map(Vec::as_slice));
    let plain = sent.filter_map(|sent| id::plain(sent).filter(|_| !subject.names(sent)));
    for plain in plain.collect::<Vec<_>>() {
        if own != Some(&plain) && !rivals.contains(&plain) {
            rivals.push(plain);
        }
    }
}
