//! `when` and `unless`.

use std::collections::BTreeSet;
use std::rc::Rc;

use ipnet::IpNet;

use super::{Attribute, Fault, Reading, Request};

/// Holds when every attribute has one of its accepted values.
#[derive(Clone, Debug)]
pub struct Condition(pub Vec<(Rc<Attribute>, Accepted)>);

/// What one attribute must be: one of some values or, for `ip`, in one of some networks.
#[derive(Clone, Debug)]
pub enum Accepted {
    Values(BTreeSet<Vec<u8>>),
    Networks(Vec<IpNet>),
}

impl Condition {
    pub fn holds(&self, request: &Request) -> Result<bool, Fault> {
        self.holds_in(&Reading::literal(request))
    }

    /// Whether this very value is among the accepted ones.
    pub(crate) fn mentions(&self, value: &[u8]) -> bool {
        self.0
            .iter()
            .any(|(_, it)| matches!(it, Accepted::Values(values) if values.contains(value)))
    }

    pub(crate) fn holds_in(&self, reading: &Reading) -> Result<bool, Fault> {
        let mut fault = None;
        for (attribute, accepted) in &self.0 {
            let holds = match accepted {
                Accepted::Values(values) => reading.value(attribute).map(|value| {
                    value.is_some_and(|value| {
                        values.contains(&*value)
                            || attribute.members(&value).iter().any(|it| values.contains(it))
                    })
                }),
                Accepted::Networks(networks) => Ok(reading
                    .request
                    .ip()
                    .is_some_and(|ip| networks.iter().any(|network| network.contains(&ip)))),
            };
            // One entry that fails settles it, so the body is not read for nothing.
            match holds {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(found) => fault = fault.or(Some(found)),
            }
        }
        fault.map_or(Ok(true), Err)
    }
}
