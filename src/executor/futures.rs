//! The few kinds of future that the filter is made of.

use std::cell::Cell;
use std::future::{Ready, poll_fn, ready};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use pin_project_lite::pin_project;

/// A value that one task awaits and something else supplies.
pub struct Promise<T>(Rc<Mailbox<T>>);

struct Mailbox<T> {
    value: Cell<Option<T>>,
    waker: Cell<Option<Waker>>,
}

impl<T> Promise<T> {
    pub(crate) fn fulfil(&self, value: T) {
        self.0.value.set(Some(value));
        if let Some(waker) = self.0.waker.take() {
            waker.wake();
        }
    }
}

impl<T> Default for Promise<T> {
    fn default() -> Self {
        Self(Rc::new(Mailbox { value: Cell::new(None), waker: Cell::new(None) }))
    }
}

impl<T> Clone for Promise<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Future for Promise<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        if let Some(value) = self.0.value.take() {
            return Poll::Ready(value);
        }
        self.0.waker.set(Some(context.waker().clone()));
        Poll::Pending
    }
}

/// What an `async` method of a trait object returns. A result that is at hand costs no allocation.
pub(crate) enum Eventually<'a, T> {
    Now(Ready<T>),
    Later(Pin<Box<dyn Future<Output = T> + 'a>>),
}

impl<'a, T> Eventually<'a, T> {
    pub(crate) fn now(value: T) -> Self {
        Self::Now(ready(value))
    }

    pub(crate) fn later(future: impl Future<Output = T> + 'a) -> Self {
        Self::Later(Box::pin(future))
    }
}

impl<T> Future for Eventually<'_, T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<T> {
        match self.get_mut() {
            Self::Now(ready) => Pin::new(ready).poll(context),
            Self::Later(future) => future.as_mut().poll(context),
        }
    }
}

/// Waits for a condition. It leaves no waker, so whatever makes it true must poll or wake the task.
pub async fn until(condition: impl Fn() -> bool) {
    poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
}

/// The result of `job`, or `None` if `interruption` ends first. If both are ready, `job` wins.
///
/// As an `async fn` it would hold each future twice: as an argument, and pinned.
pub(crate) fn unless<I: Future<Output = ()>, J: Future>(interruption: I, job: J) -> Unless<I, J> {
    Unless { interruption, job }
}

pin_project! {
    pub(crate) struct Unless<I, J> {
        #[pin]
        interruption: I,
        #[pin]
        job: J,
    }
}

impl<I: Future<Output = ()>, J: Future> Future for Unless<I, J> {
    type Output = Option<J::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        match this.job.poll(context) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending => this.interruption.poll(context).map(|()| None),
        }
    }
}

/// Runs all jobs side by side, and returns their results in the order in which they ended.
pub(crate) async fn join_all<T>(jobs: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let mut running: Vec<_> = jobs.map(Box::pin).collect();
    let mut results = Vec::new();
    poll_fn(|context| {
        running.retain_mut(|job| match job.as_mut().poll(context) {
            Poll::Ready(result) => {
                results.push(result);
                false
            }
            Poll::Pending => true,
        });
        if running.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    results
}
