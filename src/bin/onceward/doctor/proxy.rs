//! What one Envoy has, whether a bootstrap or a dump describes it.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::input::{self, Input};
use super::message::Message;
use super::plugin::Modules;

pub(super) struct Proxy<'a> {
    input: &'a Input,
    pub modules: Modules<'a>,
    /// Absent if a dump leaves it out.
    pub bootstrap: Message<'a>,
    /// Those that take new connections.
    pub listeners: Vec<Message<'a>>,
    pub warming: Vec<Message<'a>>,
    /// The `error_state` of each listener whose last update Envoy refused.
    pub rejected: Vec<Message<'a>>,
    clusters: BTreeMap<&'a str, Message<'a>>,
    /// Why there may be listeners that the input does not show.
    pub unseen_listeners: Option<String>,
    pub unseen_clusters: Option<String>,
}

/// The result of looking for a resource.
pub(super) enum Lookup<T> {
    Found(T),
    Missing,
    /// The input cannot tell, for this reason.
    Unseen(String),
}

impl<'a> Proxy<'a> {
    pub(super) fn new(input: &'a Input) -> Self {
        let mut proxy = Self {
            input,
            modules: Modules::among(input.documents()),
            bootstrap: Message::ABSENT,
            listeners: Vec::new(),
            warming: Vec::new(),
            rejected: Vec::new(),
            clusters: BTreeMap::new(),
            unseen_listeners: None,
            unseen_clusters: None,
        };
        match input {
            Input::Bootstrap { document, .. } => proxy.load_bootstrap(Message(document)),
            Input::Dump(_) => proxy.load_dump(),
        }
        proxy
    }

    fn load_bootstrap(&mut self, bootstrap: Message<'a>) {
        self.bootstrap = bootstrap;
        self.listeners.extend(bootstrap.list("static_resources.listeners"));
        match self.delivered_by(bootstrap.get("dynamic_resources.lds_config")) {
            Ok(listeners) => self.listeners.extend(listeners),
            Err(why) => self.unseen_listeners = Some(why),
        }
        match self.delivered_by(bootstrap.get("dynamic_resources.cds_config")) {
            Ok(clusters) => self.add_clusters(clusters),
            Err(why) => self.unseen_clusters = Some(why),
        }
        self.add_clusters(bootstrap.list("static_resources.clusters"));
    }

    /// It leaves out draining listeners, which take no new connection and cannot be mended.
    fn load_dump(&mut self) {
        self.bootstrap = self.dumped("bootstrap", "").next().unwrap_or(Message::ABSENT);
        // The bootstrap's own copies, because a dump that egctl translates has no others.
        self.listeners.extend(self.bootstrap.list("static_resources.listeners"));
        if self.listeners.is_empty() {
            self.listeners.extend(self.dumped("static_listeners", "listener"));
        }
        self.listeners.extend(self.dumped("dynamic_listeners", "active_state.listener"));
        self.warming.extend(self.dumped("dynamic_listeners", "warming_state.listener"));
        self.rejected.extend(self.dumped("dynamic_listeners", "error_state"));
        self.add_clusters(self.bootstrap.list("static_resources.clusters"));
        for list in ["dynamic_warming_clusters", "dynamic_active_clusters", "static_clusters"] {
            self.add_clusters(self.dumped(list, "cluster"));
        }
    }

    fn add_clusters(&mut self, clusters: impl IntoIterator<Item = Message<'a>>) {
        self.clusters.extend(clusters.into_iter().map(|cluster| (cluster.text("name"), cluster)));
    }

    /// One field of each entry of a list, in whichever parts of the dump have that list. The newest is last.
    fn dumped(
        &self,
        list: &'static str,
        field: &'static str,
    ) -> impl Iterator<Item = Message<'a>> + use<'a> {
        let parts = match self.input {
            Input::Dump(configs) => configs.as_array(),
            Input::Bootstrap { .. } => None,
        };
        let mut entries: Vec<_> =
            parts.into_iter().flatten().flat_map(|part| Message(part).list(list)).collect();
        entries.sort_by_key(|entry| entry.text("last_updated").trim_end_matches('Z'));
        let fields = entries
            .into_iter()
            .map(move |entry| if field.is_empty() { entry } else { entry.get(field) });
        fields.filter(|field| field.is_present())
    }

    /// The resources that a bootstrap's `ConfigSource` has, or why they cannot be seen.
    fn delivered_by(&self, source: Message<'a>) -> Result<Vec<Message<'a>>, String> {
        if !source.is_present() {
            return Ok(Vec::new());
        }
        let (Input::Bootstrap { watched, .. }, Some(path)) = (self.input, input::path_of(source))
        else {
            return Err("a control plane sends it".into());
        };
        match watched.get(path) {
            Some(Ok(file)) => {
                // A resource may come in a wrapper that gives it a version or a time to live.
                let unwrap =
                    |it: Message<'a>| it.unpack_as("Resource").map_or(it, |it| it.get("resource"));
                Ok(Message(file).list("resources").map(unwrap).collect())
            }
            Some(Err(why)) => Err(format!("{path} cannot be read: {why}")),
            None => Err(format!("{path} was not read")),
        }
    }

    fn discover(
        &self,
        name: &str,
        source: Message<'a>,
        dumped: impl Iterator<Item = Message<'a>>,
    ) -> Lookup<Message<'a>> {
        let resources: Result<Vec<_>, _> = match self.input {
            Input::Dump(_) => Ok(dumped.collect()),
            Input::Bootstrap { .. } => self.delivered_by(source),
        };
        match resources {
            // A draining listener may keep an older resource of the same name.
            Ok(all) => all
                .into_iter()
                .rfind(|it| it.text("name") == name)
                .map_or(Lookup::Missing, Lookup::Found),
            Err(why) => Lookup::Unseen(why),
        }
    }

    /// The `TypedExtensionConfig` of a filter that comes by ECDS.
    pub(super) fn extension(&self, filter: Message<'a>) -> Lookup<Message<'a>> {
        // Envoy also lists the filters that it is still waiting for.
        let arrived =
            self.dumped("ecds_filters", "ecds_filter").filter(|it| it.has("typed_config"));
        self.discover(filter.text("name"), filter.get("config_discovery.config_source"), arrived)
    }

    /// The `RouteConfiguration` of an HTTP connection manager.
    pub(super) fn route_table(&self, manager: Message<'a>) -> Lookup<Message<'a>> {
        if manager.has("scoped_routes") {
            return Lookup::Unseen("they are scoped routes".into());
        }
        let rds = manager.get("rds");
        if !rds.is_present() {
            return Lookup::Found(manager.get("route_config"));
        }
        let dumped = self.dumped("dynamic_route_configs", "route_config");
        self.discover(rds.text("route_config_name"), rds.get("config_source"), dumped)
    }

    pub(super) fn cluster(&self, name: &str) -> Lookup<Cluster<'a>> {
        match (self.clusters.get(name), &self.unseen_clusters) {
            (Some(cluster), _) => Lookup::Found(Cluster(*cluster)),
            (None, Some(why)) => Lookup::Unseen(why.clone()),
            (None, None) => Lookup::Missing,
        }
    }

    /// The listener of this same Envoy that a cluster leads to.
    pub(super) fn listener_behind(&self, cluster: Cluster<'a>) -> Lookup<Message<'a>> {
        let found = self.listeners.iter().find(|listener| cluster.leads_to(**listener));
        match (found, &self.unseen_listeners) {
            (Some(listener), _) => Lookup::Found(*listener),
            (None, Some(why)) => Lookup::Unseen(why.clone()),
            (None, None) => Lookup::Missing,
        }
    }
}

impl<T> Lookup<T> {
    pub(super) fn found(self) -> Option<T> {
        match self {
            Self::Found(resource) => Some(resource),
            Self::Missing | Self::Unseen(_) => None,
        }
    }
}
