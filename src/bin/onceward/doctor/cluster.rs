//! An Envoy cluster.

use std::collections::BTreeSet;

use super::address::Address;
use super::message::Message;

#[derive(Clone, Copy)]
pub(super) struct Cluster<'a>(pub Message<'a>);

impl<'a> Cluster<'a> {
    pub(super) fn name(self) -> &'a str {
        self.0.text("name")
    }

    pub(super) fn place(self) -> String {
        format!("cluster {}", self.name())
    }

    pub(super) fn http_options(self) -> Message<'a> {
        let options = self.0.get("typed_extension_protocol_options");
        options.entry("envoy.extensions.upstreams.http.v3.HttpProtocolOptions").unpack().1
    }

    /// Empty if they come by EDS or from the request.
    pub(super) fn endpoints(self) -> BTreeSet<Address<'a>> {
        let hosts = self.0.list("load_assignment.endpoints").flat_map(|it| it.list("lb_endpoints"));
        hosts.map(|host| Address::read(host.get("endpoint.address"))).collect()
    }

    pub(super) fn leads_to(self, listener: Message) -> bool {
        let own = Address::of_listener(listener);
        self.endpoints().into_iter().any(|endpoint| match (endpoint, own) {
            (Address::Socket(_, port), Address::Socket(_, own)) => {
                endpoint.is_local() && port == own
            }
            _ => endpoint == own,
        })
    }

    pub(super) fn uses_tls(self) -> bool {
        self.0
            .get("transport_socket")
            .descendants()
            .any(|it| it.unpack_as("UpstreamTlsContext").is_some())
    }

    pub(super) fn uses_http2(self) -> bool {
        self.0.has("http2_protocol_options")
            || self.http_options().has("explicit_http_config.http2_protocol_options")
    }

    /// The most calls that its circuit breakers let it have at once.
    pub(super) fn capacity(self) -> f64 {
        const ENVOYS_DEFAULT: f64 = 1024.0;
        let mut thresholds = self.0.list("circuit_breakers.thresholds");
        let own =
            thresholds.find(|it| !it.is_enum("priority", "HIGH", 1)).unwrap_or(Message::ABSENT);
        let limit = if self.uses_http2() { "max_requests" } else { "max_connections" };
        own.number(limit).unwrap_or(ENVOYS_DEFAULT)
    }
}
