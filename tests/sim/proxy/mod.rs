//! A model of Envoy, and the handle by which a test drives it. With [`Driver::Memory`], the same
//! clients and upstream meet the library's in-memory driver instead.

mod bridge;
mod callout;
pub mod door;
mod facts;
mod host;
mod memory;
mod plain;
mod plan;
mod redis;
mod relay;
mod site;
mod stream;
mod trip;
mod world;

use std::ops::Deref;
use std::rc::Rc;

use onceward::Millis;
use serde_json::Value;

pub use bridge::Mishap;
pub use plan::{Cluster, Failure, Framing, Grpc, Handler, Plan, Transfer, Upstream};
pub use redis::Redis;
pub use site::Site;
pub use trip::{Moment, Response, Story, Trip};
pub use world::{Driver, Setup, compile};

use world::World;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

/// The `detach.timeout` of a config that runs on [`Driver::Memory`], which does not tell the upstream.
pub const DETACH_TIMEOUT: Millis = 4 * SECOND;

/// A worker on shared data notices a step of the wall clock within this time.
pub const WALL_CLOCK_LAG: Millis = 100;

/// Whatever takes longer than this hangs.
const PATIENCE: Millis = 3 * MINUTE;

pub struct Sim(Rc<World>);

impl Deref for Sim {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

impl Sim {
    pub fn new(config: &Value) -> Self {
        Self::with(config, Setup::default())
    }

    pub fn with(config: &Value, setup: Setup) -> Self {
        let sim = Self(World::new(setup));
        sim.set_wall_clock(sim.setup.wall_clock);
        sim.reload(config);
        sim
    }

    /// Sends a request and runs until its client is done.
    pub fn ask(&self, plan: &Plan) -> Response {
        self.finish(&self.start(plan))
    }

    /// Sends `count` requests in one instant, and returns how many reached the upstream.
    pub fn admitted(&self, count: usize, plan: &Plan) -> usize {
        let trips: Vec<_> = (0..count).map(|_| self.start(plan)).collect();
        trips.iter().for_each(|trip| _ = self.finish(trip));
        trips.iter().filter(|trip| trip.story().has_run).count()
    }

    pub fn finish(&self, trip: &Trip) -> Response {
        self.run_until(|| trip.story().ended.is_some(), "a request hangs");
        trip.story().response.clone()
    }

    /// Runs until nothing is in flight, and checks that no request has left anything behind.
    pub fn settle(&self) {
        self.run_until(|| self.is_quiet(), "the proxy never comes to rest");
        for worker in self.workers() {
            assert_eq!(Rc::strong_count(&worker), 2, "a task has outlived its work");
        }
    }

    /// How many requests have reached the upstream.
    pub fn runs(&self) -> usize {
        self.trips().iter().filter(|trip| trip.story().has_run).count()
    }

    fn run_until(&self, is_over: impl Fn() -> bool, complaint: &str) {
        let deadline = self.now() + PATIENCE;
        while !is_over() {
            assert!(self.step(deadline), "{complaint}");
        }
        self.run(0);
    }
}
