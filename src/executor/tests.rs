use std::cell::{OnceCell, RefCell};
use std::future::poll_fn;
use std::task::Poll;

use super::*;

#[derive(Default)]
struct Host {
    now: Cell<Millis>,
    period: Cell<Millis>,
    turns_requested: Cell<u32>,
}

impl EventLoop for Host {
    fn now(&self) -> Millis {
        self.now.get()
    }

    fn last_read(&self) -> Millis {
        self.now.get()
    }

    fn request_turn(&self) {
        self.turns_requested.set(self.turns_requested.get() + 1);
    }

    fn set_tick(&self, period: Millis) {
        self.period.set(period);
    }
}

fn start(polls_per_turn: usize) -> (Rc<Host>, Rc<Executor>, Rc<RefCell<Vec<u64>>>) {
    let host = Rc::new(Host::default());
    (host.clone(), Executor::new(host, polls_per_turn), Rc::default())
}

#[test]
fn a_task_that_another_wakes_runs_in_a_turn_and_not_in_its_callback() {
    let ((host, executor, log), promise) = (start(8), Promise::default());
    let (awaited, seen) = (promise.clone(), log.clone());
    executor.poll(&Task::new(async move {
        let value = awaited.await;
        seen.borrow_mut().push(value);
    }));
    executor.poll(&Task::new(async move { promise.fulfil(7) }));
    assert_eq!((log.borrow().len(), host.turns_requested.get()), (0, 1));
    executor.turn(|| ());
    assert_eq!(*log.borrow(), [7]);
    assert!(executor.is_idle());
}

#[test]
fn tasks_that_do_not_fit_in_a_turn_get_another_in_order() {
    let (host, executor, log) = start(2);
    for number in 0..3 {
        let log = log.clone();
        executor.spawn(async move { log.borrow_mut().push(number) });
    }
    executor.turn(|| ());
    assert_eq!((log.borrow().clone(), host.turns_requested.get()), (vec![0, 1], 2));
    executor.turn(|| ());
    assert_eq!((log.borrow().clone(), host.turns_requested.get()), (vec![0, 1, 2], 2));
}

#[test]
fn the_tick_follows_the_earliest_sleeper_and_slows_down_without_work() {
    let (host, executor, log) = start(8);
    for span in [90, 30] {
        let (sleeper, log) = (executor.clone(), log.clone());
        executor.poll(&Task::new(async move {
            sleeper.sleep(span).await;
            log.borrow_mut().push(sleeper.now());
        }));
    }
    for period in [30, 60, 2000] {
        assert_eq!(host.period.get(), period);
        host.now.set(host.now.get() + period);
        executor.turn(|| executor.on_tick(true));
    }
    assert_eq!(*log.borrow(), [30, 90]);
    executor.note_work();
    assert_eq!(host.period.get(), TICK);
}

#[test]
fn an_interrupted_sleep_leaves_no_timer() {
    let ((_, executor, _), promise) = (start(8), Promise::default());
    let (sleeper, interruption) = (executor.clone(), promise.clone());
    executor.poll(&Task::new(async move { _ = unless(interruption, sleeper.sleep(500)).await }));
    assert!(!executor.is_idle());
    executor.turn(|| promise.fulfil(()));
    assert!(executor.is_idle());
}

#[test]
fn a_poll_from_inside_the_task_itself_is_put_off_to_a_turn() {
    let ((_, executor, log), handle) = (start(8), Rc::new(OnceCell::new()));
    let (inner, own, polls) = (executor.clone(), handle.clone(), log.clone());
    let task = handle.get_or_init(|| {
        Task::new(poll_fn(move |_| {
            polls.borrow_mut().push(0);
            if polls.borrow().len() > 1 {
                return Poll::Ready(());
            }
            inner.poll(own.get().unwrap());
            Poll::Pending
        }))
    });
    executor.poll(task);
    assert_eq!(log.borrow().len(), 1);
    executor.turn(|| ());
    assert_eq!(log.borrow().len(), 2);
}

#[test]
fn the_handle_of_a_finished_task_never_polls_the_next_in_its_slot() {
    let (_, executor, log) = start(8);
    let (finished, polls) = (Task::new(async {}), log.clone());
    executor.poll(&finished);
    executor.poll(&Task::new(poll_fn(move |_| {
        polls.borrow_mut().push(0);
        Poll::Pending
    })));
    executor.poll(&finished);
    executor.turn(|| executor.wake(&finished));
    assert_eq!(log.borrow().len(), 1);
}
