//! Envoy's routes, each with what it inherits from its virtual host and its table.

use super::filter::Filter;
use super::matcher::Matcher;
use super::message::Message;
use super::proxy::Lookup;

pub(super) struct Route<'a> {
    pub own: Message<'a>,
    pub host: Message<'a>,
    pub table: Message<'a>,
    /// Its position in its virtual host.
    pub index: usize,
    host_index: usize,
    pub matcher: Matcher<'a>,
}

/// The route, its virtual host or its table.
pub(super) struct Level<'a> {
    pub settings: Message<'a>,
    /// To follow the place of the chain.
    pub place: String,
}

/// The routes of a table, and why it may have more. Where none is at hand, one blank route stands
/// for all, so that the filters are still checked.
pub(super) fn read(table: Lookup<Message<'_>>) -> (Vec<Route<'_>>, Option<String>) {
    let (table, mut unseen) = match table {
        Lookup::Found(table) => (table, None),
        Lookup::Missing => (Message::ABSENT, Some("RDS has not sent them".to_owned())),
        Lookup::Unseen(why) => (Message::ABSENT, Some(why)),
    };
    if table.has("vhds") || table.list("virtual_hosts").any(|host| host.has("matcher")) {
        unseen = Some("some come by VHDS or from a `matcher` tree".to_owned());
    }
    let route = |(host_index, host), (index, own): (usize, _)| {
        let matcher = Matcher::new(Message::get(own, "match"));
        Route { own, host, table, index, host_index, matcher }
    };
    let mut routes = Vec::new();
    for (host_index, host) in table.list("virtual_hosts").enumerate() {
        routes.extend(host.list("routes").enumerate().map(|own| route((host_index, host), own)));
    }
    if routes.is_empty() {
        routes.push(route((0, Message::ABSENT), (0, Message::ABSENT)));
    }
    (routes, unseen)
}

impl<'a> Route<'a> {
    /// By name or number. A route's path may be a secret, as a webhook's often is.
    pub(super) fn place(&self) -> String {
        if !self.own.is_present() {
            return String::new();
        }
        format!("{}, route {}", self.host_place(), self.own.name_or(self.index))
    }

    fn host_place(&self) -> String {
        format!(", virtual host {}", self.host.name_or(self.host_index))
    }

    /// Each message that may have header rules, the most specific first.
    pub(super) fn levels(&self) -> Vec<Level<'a>> {
        let own = self.own.list("route.weighted_clusters.clusters").chain([self.own]);
        let mut levels: Vec<_> =
            own.map(|settings| Level { settings, place: self.place() }).collect();
        levels.push(Level { settings: self.host, place: self.host_place() });
        levels.push(Level { settings: self.table, place: ", route table".to_owned() });
        levels
    }

    /// Whether the router sends its requests to a service.
    pub(super) fn forwards(&self) -> bool {
        self.own.has("route") || !self.own.is_present()
    }

    /// The clusters that it names. Empty if a header or a plugin picks one.
    pub(super) fn clusters(&self) -> Vec<&'a str> {
        let weighted = self.own.list("route.weighted_clusters.clusters");
        let weighted =
            weighted.filter(|it| it.number("weight") != Some(0.0)).map(|it| it.text("name"));
        weighted.chain([self.own.text("route.cluster")]).filter(|name| !name.is_empty()).collect()
    }

    /// The most specific `typed_per_filter_config` for a filter.
    fn entry_for(&self, filter: &Filter) -> Option<Message<'a>> {
        let entries = [self.own, self.host, self.table]
            .map(|level| level.get("typed_per_filter_config").entry(filter.name));
        entries.into_iter().find(|entry| entry.is_present())
    }

    /// The filter's settings for this route, such as an `RBACPerRoute`.
    pub(super) fn settings_for(&self, filter: &Filter) -> Option<Message<'a>> {
        let entry = self.entry_for(filter)?;
        let typed = entry.unpack_as("FilterConfig").map_or(entry, |wrapper| wrapper.get("config"));
        let (type_name, settings) = typed.unpack();
        (!type_name.is_empty()).then_some(settings)
    }

    /// Any entry for a filter turns it on, unless that entry says `disabled`.
    pub(super) fn runs(&self, filter: &Filter) -> bool {
        let Some(entry) = self.entry_for(filter) else { return !filter.is_disabled };
        !entry.unpack().1.is_true("disabled")
            && !self.settings_for(filter).is_some_and(|settings| settings.is_true("disabled"))
    }
}
