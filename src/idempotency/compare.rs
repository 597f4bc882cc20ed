//! What makes a retry the same request, beyond having the same bytes.

use crate::request::body::Pointer;

/// A rule's `compare`.
#[derive(Debug, Default)]
pub struct Compare {
    pub parsed: bool,
    pub ignore: Vec<Pointer>,
    /// By their lower-case names.
    pub headers: Vec<String>,
}

impl Compare {
    /// A receipt holds both lists, and is never evicted.
    pub(crate) const MAX_SIZE: usize = 1024;

    pub(crate) fn size(&self) -> usize {
        let pointers = self.ignore.iter().map(|pointer| pointer.to_string().len());
        pointers.chain(self.headers.iter().map(String::len)).sum()
    }
}
