//! What a request costs: a fixed number, or a reservation that the response settles.

use std::rc::Rc;

use super::Limit;
use super::limit::stated;
use crate::request::body::Pointer;
use crate::request::{Attribute, Condition, Fault, Reading};
use crate::usage::units;

/// A `cost` that is an object. Its `default` is the limit's `cost`.
#[derive(Debug)]
pub struct Metering {
    pub reserve: Option<Rc<Attribute>>,
    pub reserve_per: u64,
    /// The first of these that has a value counts. With none, the reservation is the charge.
    pub settle: Vec<Usage>,
}

/// Where a response says how many units its request has used.
#[derive(Debug)]
pub enum Usage {
    /// A header, by its lower-case name.
    Header(String),
    Body(Rc<Pointer>),
}

/// A fixed cost, for the requests that meet a condition.
#[derive(Debug)]
pub struct CostOverride {
    pub when: Condition,
    pub cost: u64,
}

/// What one request is charged on admission.
#[derive(Clone, Copy)]
pub(super) struct Price {
    pub units: u64,
    /// Whether the limit's [`Metering`] made it.
    pub is_metered: bool,
}

impl Limit {
    /// Where the response reports the use. Empty unless the cost is settled.
    pub fn usage(&self) -> &[Usage] {
        self.metering.as_ref().map_or(&[], |metering| &metering.settle)
    }

    /// The places in a response's body that may report the use.
    pub(crate) fn usage_pointers(&self) -> impl Iterator<Item = &Rc<Pointer>> {
        self.usage().iter().filter_map(|usage| match usage {
            Usage::Body(pointer) => Some(pointer),
            Usage::Header(_) => None,
        })
    }

    pub(super) fn price_in(&self, reading: &Reading) -> Result<Price, Fault> {
        for entry in &self.cost_overrides {
            if entry.when.holds_in(reading)? {
                return Ok(Price { units: entry.cost, is_metered: false });
            }
        }
        let Some(metering) = &self.metering else {
            return Ok(Price { units: self.cost, is_metered: false });
        };
        let reserved = match &metering.reserve {
            // Nothing corrects this charge, and the application may read a larger number than we can.
            Some(attribute) if metering.settle.is_empty() => {
                reading.scalar(attribute)?.and_then(|value| units(&value))
            }
            reserve => stated(reading, reserve, units)?,
        };
        let units = reserved.map_or(self.cost, |stated| stated.div_ceil(metering.reserve_per));
        Ok(Price { units: units.max(1), is_metered: true })
    }
}
