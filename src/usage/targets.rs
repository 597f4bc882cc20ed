//! The pointers that are looked for, their values, and where the scanner stands among them.

use std::rc::Rc;

use crate::request::body::Pointer;

pub(super) struct Targets {
    targets: Vec<Target>,
    /// The place of the value at hand, written as a pointer. It stops growing once it is longer
    /// than every target, since it can then match none.
    path: Vec<u8>,
    longest: usize,
}

struct Target {
    pointer: Rc<Pointer>,
    text: String,
    /// Found in an event that has not ended yet.
    pending: Option<u64>,
    value: Option<u64>,
}

impl Targets {
    pub(super) fn new(pointers: Vec<Rc<Pointer>>) -> Self {
        let (mut targets, mut longest) = (Vec::with_capacity(pointers.len()), 0);
        for pointer in pointers {
            let text = pointer.to_string();
            longest = longest.max(text.len());
            targets.push(Target { pointer, text, pending: None, value: None });
        }
        Self { targets, path: Vec::with_capacity(longest + 2), longest }
    }

    pub(super) fn value(&self, pointer: &Pointer) -> Option<u64> {
        self.targets.iter().find(|target| *target.pointer == *pointer)?.value
    }

    pub(super) fn path_len(&self) -> usize {
        self.path.len()
    }

    /// Goes back to the container whose path is `len` bytes long.
    pub(super) fn truncate_path(&mut self, len: usize) {
        self.path.truncate(len);
    }

    /// Goes to a child of the container whose path is `len` bytes long. Its name is yet to come.
    pub(super) fn start_child(&mut self, len: usize) {
        self.path.truncate(len);
        self.path.push(b'/');
    }

    pub(super) fn extend_name(&mut self, name: &[u8]) {
        for &byte in name {
            match byte {
                _ if self.path.len() > self.longest => return,
                b'~' => self.path.extend_from_slice(b"~0"),
                b'/' => self.path.extend_from_slice(b"~1"),
                _ => self.path.push(byte),
            }
        }
    }

    /// Whether a pointer ends at the value at hand.
    pub(super) fn is_wanted(&self) -> bool {
        self.targets.iter().any(|target| target.text.as_bytes() == self.path)
    }

    /// Whether a pointer leads into the value at hand.
    pub(super) fn is_entered(&self) -> bool {
        self.targets.iter().any(|target| {
            matches!(target.text.as_bytes().strip_prefix(&self.path[..]), Some([b'/', ..]))
        })
    }

    /// The value at hand is this count.
    pub(super) fn report(&mut self, count: u64) {
        for target in &mut self.targets {
            if target.text.as_bytes() == self.path {
                target.pending = Some(count);
            }
        }
    }

    /// Makes what was reported the pointers' values.
    pub(super) fn commit(&mut self) {
        for target in &mut self.targets {
            target.value = target.pending.take().or(target.value);
        }
    }

    /// Forgets what was reported since the last commit.
    pub(super) fn discard(&mut self) {
        for target in &mut self.targets {
            target.pending = None;
        }
    }
}
