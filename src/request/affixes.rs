//! The literal text around a parameter within one segment, as in `{name}:cancel` or `v{number}`.

use super::respelling::fold;

/// What a segment has before and after its parameter. A whole-segment parameter has neither.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub struct Affixes {
    pub prefix: Vec<u8>,
    pub suffix: Vec<u8>,
}

impl Affixes {
    pub fn is_empty(&self) -> bool {
        self.prefix.is_empty() && self.suffix.is_empty()
    }

    /// The parameter's value in a normalised segment. It is never empty.
    pub fn value<'a>(&self, segment: &'a [u8]) -> Option<&'a [u8]> {
        self.between(segment).filter(|value| !ends_within_escape(value))
    }

    /// The same for a folded segment, in which `%` starts no escape.
    pub(super) fn between<'a>(&self, segment: &'a [u8]) -> Option<&'a [u8]> {
        let value = segment.strip_prefix(&self.prefix[..])?.strip_suffix(&self.suffix[..])?;
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn folded(&self) -> Self {
        Self { prefix: fold(&self.prefix), suffix: fold(&self.suffix) }
    }

    /// `Ab:cancel` for `Ab%3ACANCEL`: the affixes as the pattern spells them, and the value as sent.
    pub(super) fn restore(&self, segment: &[u8]) -> Option<Vec<u8>> {
        let Self { prefix, suffix } = self.folded();
        // A folded byte was at most three bytes: an escape, or the Kelvin sign for `k`.
        let lengths = |affix: &[u8]| 0..=segment.len().min(3 * affix.len());
        let is_boundary = |at: &usize| !ends_within_escape(&segment[..*at]);
        let start =
            lengths(&prefix).filter(is_boundary).find(|at| fold(&segment[..*at]) == prefix)?;
        let ends = lengths(&suffix).map(|length| segment.len() - length);
        let end = ends.filter(is_boundary).find(|at| fold(&segment[*at..]) == suffix)?;
        (start < end).then(|| [&self.prefix, &segment[start..end], &self.suffix].concat())
    }
}

/// `{id}0` must not match `a%20`.
fn ends_within_escape(text: &[u8]) -> bool {
    matches!(text, [.., b'%'] | [.., b'%', _])
}
