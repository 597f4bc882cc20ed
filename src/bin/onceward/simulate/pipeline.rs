//! Runs one stage of the work on a thread of its own.

use std::sync::mpsc;
use std::thread::{Scope, ScopedJoinHandle};

/// Items cross in batches, since waking a thread costs more than an item does.
const BATCH: usize = 256;
const BATCHES_AHEAD: usize = 16;

pub(super) struct Output<T> {
    batch: Vec<T>,
    sender: mpsc::SyncSender<Vec<T>>,
}

impl<T> Output<T> {
    /// Returns false once the next stage has stopped.
    pub(super) fn push(&mut self, item: T) -> bool {
        self.batch.push(item);
        self.batch.len() < BATCH || self.flush()
    }

    fn flush(&mut self) -> bool {
        self.sender.send(std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH))).is_ok()
    }
}

/// Returns the items that `stage` puts out, in their order, and a handle on its result.
pub(super) fn spawn<'scope, T: Send + 'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    stage: impl FnOnce(&mut Output<T>) -> R + Send + 'scope,
) -> (impl Iterator<Item = T> + Send, ScopedJoinHandle<'scope, R>) {
    let (sender, receiver) = mpsc::sync_channel(BATCHES_AHEAD);
    let handle = scope.spawn(move || {
        let mut output = Output { batch: Vec::new(), sender };
        let result = stage(&mut output);
        output.flush();
        result
    });
    (receiver.into_iter().flatten(), handle)
}
