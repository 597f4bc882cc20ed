//! What a body holds at one JSON pointer, and the alternatives to a value.

use std::collections::BTreeMap;

/// No more than this many alternatives are kept for one name.
const MAX_ALTERNATIVES: usize = 32;
/// Past this many repeats of a field, a new value is a fault and a known one is dropped.
const MAX_REPEATS: usize = 8;
/// The most elements of a batch that may hold the field.
const MAX_ELEMENTS: usize = 10_000;

/// One field of a body, with every value that some parser finds for it.
#[derive(Default)]
pub(super) struct Field {
    /// The values under the name itself.
    pub values: Vec<Vec<u8>>,
    /// Why those cannot be had.
    pub fault: Option<&'static str>,
    pub alternatives: Alternatives,
    /// Whether a value is under the name in the very case that the config has.
    pub has_exact_name: bool,
    /// Whether the body is JSON under another Content-Type.
    pub is_mislabelled: bool,
    /// The length of the batch: an array of objects, where one object belongs.
    pub batch_len: usize,
    /// Those of its elements that hold something, by position.
    pub elements: BTreeMap<usize, Field>,
}

/// Values that only some applications take for the attribute: that of `Email=` for `email=`, say.
/// Limits charge them as well. Keys and ids ignore them.
#[derive(Clone, Default)]
pub(super) struct Alternatives {
    pub list: Vec<Vec<u8>>,
    /// Why the list is not complete.
    pub fault: Option<&'static str>,
}

impl Field {
    /// What a reading of `element` sees: that element if this is a batch, and else the whole.
    pub(super) fn seen_by(&self, element: Option<usize>) -> Option<&Self> {
        match element {
            Some(index) if self.batch_len > 0 => self.elements.get(&index),
            _ => Some(self),
        }
    }

    /// The field within one element of the batch. `None`, with a fault, past the bound.
    pub(super) fn element(&mut self, index: usize) -> Option<&mut Self> {
        if self.elements.len() >= MAX_ELEMENTS && !self.elements.contains_key(&index) {
            self.alternatives.fault = Some("the batch has more than 10,000 elements that hold it");
            return None;
        }
        Some(self.elements.entry(index).or_default())
    }

    pub(super) fn add(&mut self, value: Vec<u8>) {
        if self.values.len() <= MAX_REPEATS {
            self.values.push(value);
        } else if !self.values.contains(&value) {
            self.fault = Some("the field is repeated");
        }
    }
}

impl Alternatives {
    pub(super) fn add(&mut self, value: &[u8]) {
        if value.is_empty() || self.list.iter().any(|known| known == value) {
            return;
        }
        if self.list.len() < MAX_ALTERNATIVES {
            self.list.push(value.to_vec());
        } else {
            self.fault = Some("the request has too many values for it");
        }
    }
}
