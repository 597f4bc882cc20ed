//! Where a listener listens, or a cluster leads.

use std::fmt;
use std::net::IpAddr;

use super::message::Message;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Address<'a> {
    Socket(&'a str, u16),
    Pipe(&'a str),
    /// An internal listener, by its name.
    Internal(&'a str),
}

impl<'a> Address<'a> {
    pub(super) fn read(address: Message<'a>) -> Self {
        if address.has("pipe") {
            return Self::Pipe(address.text("pipe.path"));
        }
        if address.has("envoy_internal_address") {
            return Self::Internal(address.text("envoy_internal_address.server_listener_name"));
        }
        let port = address.number("socket_address.port_value").unwrap_or(0.0);
        Self::Socket(address.text("socket_address.address"), port as u16)
    }

    pub(super) fn of_listener(listener: Message<'a>) -> Self {
        if listener.has("internal_listener") {
            return Self::Internal(listener.text("name"));
        }
        Self::read(listener.get("address"))
    }

    /// Its main address, and then its additional ones.
    pub(super) fn all_of_listener(listener: Message<'a>) -> impl Iterator<Item = Self> {
        let others = listener.list("additional_addresses").map(|it| Self::read(it.get("address")));
        [Self::of_listener(listener)].into_iter().chain(others)
    }

    fn ip(self) -> Option<IpAddr> {
        let Self::Socket(host, _) = self else { return None };
        host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
    }

    /// Whether only this machine can reach it.
    pub(super) fn is_local(self) -> bool {
        match self {
            Self::Socket(host, _) => {
                host == "localhost" || self.ip().is_some_and(|ip| ip.is_loopback())
            }
            Self::Pipe(_) | Self::Internal(_) => true,
        }
    }

    /// Whether it is in a range that the internet does not route.
    pub(super) fn is_private(self) -> bool {
        match self.ip() {
            Some(IpAddr::V4(ip)) => ip.is_private() || ip.is_link_local(),
            Some(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_unicast_link_local(),
            None => false,
        }
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Socket(host, port) => write!(f, "{host}:{port}"),
            Self::Pipe(path) => f.write_str(path),
            Self::Internal(_) => f.write_str("internal"),
        }
    }
}
