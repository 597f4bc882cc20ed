//! `when` and `unless`.

use std::collections::BTreeSet;
use std::iter::once;
use std::rc::Rc;

use ipnet::IpNet;

use super::{Attribute, Fault, Reading, Request};

/// An attribute, and what it must be.
pub type Test = (Rc<Attribute>, Accepted);

/// Holds when all tests of one of its [clauses](Self::clauses) pass.
///
/// The public field is only the first clause. A config has more where it lists several conditions.
#[derive(Clone, Debug)]
pub struct Condition(pub Vec<Test>, Vec<Vec<Test>>);

/// What one attribute must be. Of a list-valued attribute, any member may be that.
#[derive(Clone, Debug)]
pub enum Accepted {
    /// One of these.
    Values(BTreeSet<Vec<u8>>),
    /// An address in one of these.
    Networks(Vec<IpNet>),
    /// Text that starts with one of these. None is empty.
    Prefixes(Vec<Vec<u8>>),
    /// Present, or absent.
    Present(bool),
}

impl Condition {
    /// `None` if there is no clause.
    pub fn any_of(mut clauses: Vec<Vec<Test>>) -> Option<Self> {
        (!clauses.is_empty()).then(|| Self(clauses.remove(0), clauses))
    }

    /// The ways to meet it, in the order of the config.
    pub fn clauses(&self) -> impl Iterator<Item = &[Test]> {
        once(&self.0).chain(&self.1).map(Vec::as_slice)
    }

    /// The tests of all clauses.
    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.clauses().flatten()
    }

    /// Every attribute that it tests, once for each clause that does.
    pub fn attributes(&self) -> impl Iterator<Item = &Rc<Attribute>> {
        self.tests().map(|(attribute, _)| attribute)
    }

    pub fn holds(&self, request: &Request) -> Result<bool, Fault> {
        self.holds_in(&Reading::literal(request))
    }

    /// Whether this very value is among the accepted ones. A prefix does not count: it would give
    /// `15`, `15.0` and `1_5` a budget each.
    pub(crate) fn mentions(&self, value: &[u8]) -> bool {
        self.tests().any(|(_, it)| matches!(it, Accepted::Values(values) if values.contains(value)))
    }

    pub(crate) fn holds_in(&self, reading: &Reading) -> Result<bool, Fault> {
        let mut verdict = Ok(false);
        for clause in self.clauses() {
            match all_pass(clause, reading) {
                // One clause that holds settles it, whatever cannot be read for the others.
                Ok(true) => return Ok(true),
                Ok(false) => {}
                // The body may yet make a clause hold, so no other fault is final before it is read.
                Err(fault) if verdict.is_ok() || fault == Fault::NeedsBody => verdict = Err(fault),
                Err(_) => {}
            }
        }
        verdict
    }
}

fn all_pass(clause: &[Test], reading: &Reading) -> Result<bool, Fault> {
    let mut fault = None;
    for (attribute, accepted) in clause {
        // One test that fails settles it, so the body is not read for nothing.
        match accepted.is_met(attribute, reading) {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(found) => fault = fault.or(Some(found)),
        }
    }
    fault.map_or(Ok(true), Err)
}

impl Accepted {
    fn is_met(&self, attribute: &Attribute, reading: &Reading) -> Result<bool, Fault> {
        match self {
            Self::Values(values) => reading.any_text(attribute, &mut |text| values.contains(text)),
            Self::Prefixes(prefixes) => reading
                .any_text(attribute, &mut |text| prefixes.iter().any(|it| text.starts_with(it))),
            Self::Networks(networks) => {
                reading.any_address(attribute, &mut |ip| networks.iter().any(|it| it.contains(&ip)))
            }
            Self::Present(wanted) => Ok(reading.is_present(attribute)? == *wanted),
        }
    }
}
