//! Released paths and constructors that have moved. Nothing in the library uses them.

use std::rc::Rc;

use crate::config::{self, Config};
use crate::driver::proxy_wasm::{Hostcalls, Platform, services};
use crate::metrics::Metrics;
use crate::store::Store;
use crate::store::redis::Redis;
use crate::store::shared::Shared;
use runtime::Runtime;

pub mod status {
    pub use crate::policy::{StatusSet, is_success};
}

pub mod exchange {
    pub use crate::driver::proxy_wasm::{Exchange, Next, Worker};
}

pub mod platform {
    pub use crate::driver::proxy_wasm::{
        Message, MetricKind, Platform, SharedData, Side, StreamId, Streams,
    };
}

#[doc(hidden)]
impl Metrics {
    pub fn new(platform: Rc<dyn Platform>, config: &Config) -> Self {
        Self::define(Hostcalls::of(&platform), config)
    }
}

#[doc(hidden)]
impl Store {
    pub fn new(config: &Config, runtime: &Rc<Runtime>, metrics: &Rc<Metrics>) -> Self {
        Self::open(config, services(config, &runtime.calls, metrics.clone()))
    }
}

#[doc(hidden)]
impl Shared {
    pub fn open(config: &Config, platform: Rc<dyn Platform>, metrics: Rc<Metrics>) -> Self {
        Self::on(Hostcalls::of(&platform), config, metrics)
    }
}

#[doc(hidden)]
impl Redis {
    pub fn new(
        config: config::Redis,
        namespace: &str,
        runtime: Rc<Runtime>,
        metrics: Rc<Metrics>,
    ) -> Self {
        let calls = &runtime.calls;
        Self::on(calls.clone(), config, namespace, calls.executor.clone(), metrics)
    }
}

pub mod runtime {
    use std::rc::Rc;

    pub use crate::executor::{Promise, TICK, Task, until};

    use crate::Millis;
    use crate::driver::proxy_wasm::{Calls, Message, Platform, executor};
    use crate::executor::{Executor, unless};

    /// The executor and the callouts of the proxy-wasm driver.
    pub struct Runtime {
        pub platform: Rc<dyn Platform>,
        pub(super) calls: Rc<Calls>,
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum CallFailure {
        NotSent,
        Unanswered,
    }

    impl Runtime {
        pub fn new(platform: Rc<dyn Platform>) -> Self {
            Self { calls: Calls::new(platform.clone(), executor(&platform)), platform }
        }

        pub fn now(&self) -> Millis {
            self.executor().now()
        }

        pub fn recently(&self) -> Millis {
            self.executor().coarse_now()
        }

        pub fn poll(&self, task: &Task) {
            self.executor().poll(task);
        }

        pub fn spawn(&self, job: impl Future<Output = ()> + 'static) {
            self.executor().spawn(job);
        }

        pub fn current(&self) -> Option<Task> {
            self.executor().current()
        }

        pub fn wake(&self, task: Task) {
            self.executor().wake(&task);
        }

        pub fn run_root(&self, event: impl FnOnce()) {
            self.executor().turn(event);
        }

        pub fn is_idle(&self) -> bool {
            self.calls.is_idle()
        }

        pub fn keep<T>(&self, promise: &Promise<T>, value: T) {
            promise.fulfil(value);
            self.executor().request_turn_if_ready();
        }

        pub async fn wait<T>(&self, promise: Promise<T>) -> T {
            promise.await
        }

        pub async fn sleep(&self, span: Millis, is_pointless: impl Fn() -> bool) {
            unless(until(is_pointless), self.executor().sleep(span)).await;
        }

        pub fn rouse(&self) {
            self.executor().resume_fast_ticks();
        }

        pub fn on_tick(&self, is_quiet: bool) {
            self.executor().on_tick(is_quiet);
        }

        pub async fn call(
            &self,
            cluster: &str,
            request: Message,
            timeout: Millis,
        ) -> Result<Message, CallFailure> {
            let call = self.calls.start(cluster, request, timeout, |response| response).await;
            call.ok_or(CallFailure::NotSent)?.await.ok_or(CallFailure::Unanswered)
        }

        pub fn on_answer(&self, token: u32, answer: Option<Message>) {
            self.calls.on_response(token, answer);
            self.executor().request_turn_if_ready();
        }

        fn executor(&self) -> &Executor {
            &self.calls.executor
        }
    }
}
