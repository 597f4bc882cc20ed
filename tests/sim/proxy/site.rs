//! The places in which a config can run.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{Driver, Redis, Setup, Sim};

#[derive(Clone)]
pub enum Site {
    SharedData,
    MemoryDriver,
    /// Two proxies on one Redis.
    Redis {
        server: Rc<Redis>,
        is_sharded: bool,
    },
}

impl Site {
    /// One server, counted in one script and then key by key.
    pub fn on_redis() -> [Self; 2] {
        let server = Redis::start();
        [false, true].map(|is_sharded| Self::Redis { server: server.clone(), is_sharded })
    }

    pub fn all() -> Vec<Self> {
        [Self::SharedData, Self::MemoryDriver].into_iter().chain(Self::on_redis()).collect()
    }

    pub fn is_redis(&self) -> bool {
        matches!(self, Self::Redis { .. })
    }

    /// The config with this site's store.
    pub fn config(&self, config: &Value) -> Value {
        let mut config = config.clone();
        if let Self::Redis { is_sharded, .. } = self {
            config["store"]["redis"] =
                json!({ "envoy_cluster": "redis_bridge", "sharded": is_sharded });
        }
        config
    }

    pub fn start(&self, config: &Value, setup: Setup) -> Sim {
        let (setup, name) = match self {
            Self::SharedData => (setup, "shared data"),
            Self::MemoryDriver => (Setup { driver: Driver::Memory, ..setup }, "the memory driver"),
            Self::Redis { server, is_sharded } => {
                let setup = Setup { redis: Some(server.clone()), proxies: 2, ..setup };
                (setup, if *is_sharded { "sharded Redis" } else { "Redis" })
            }
        };
        // Shown only with a failure.
        println!("On {name}");
        Sim::with(&self.config(config), setup)
    }
}
