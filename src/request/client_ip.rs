//! Who the client is, by address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};

use super::Properties;
use crate::headers::{Headers, cut, items, parse};

/// How the `ip` attribute is read: a config's `client_ip`.
#[derive(Clone, Copy, Debug)]
pub struct ClientIp {
    /// One IPv6 client owns a whole prefix, so the prefix is its identity.
    pub ipv6_prefix: u8,
    /// X-Forwarded-For entries to skip from the right; `None` to ignore that header.
    pub trusted_hops: Option<usize>,
}

/// The proxies that may say who the client is: `client_ip.trusted_ranges` and `client_ip.header`.
#[derive(Clone, Debug)]
pub struct TrustedProxies {
    pub ranges: Vec<IpNet>,
    /// The header in which they list addresses, the nearest last. It is in lower case.
    pub header: String,
}

impl TrustedProxies {
    /// Walks from the peer towards the client, for as long as a trusted proxy vouches for the next step.
    pub(super) fn client(&self, headers: &Headers, properties: &dyn Properties) -> Option<IpAddr> {
        let mut client = address(&properties.peer_address()?)?;
        let lines: Vec<_> = headers.all(&self.header).collect();
        for entry in lines.iter().rev().flat_map(|line| items(line, b',').rev()) {
            if !self.ranges.iter().any(|range| range.contains(&client)) {
                break;
            }
            // Whoever is behind an entry such as `unknown` may have written all that comes before it.
            let Some(next) = address(entry) else { break };
            client = next;
        }
        Some(client)
    }
}

impl ClientIp {
    /// The trusted X-Forwarded-For entry, or else the connection's peer.
    pub(super) fn address(&self, headers: &Headers, properties: &dyn Properties) -> Option<IpAddr> {
        let forwarded = self.trusted_hops.and_then(|hops| {
            let entries: Vec<_> =
                headers.all("x-forwarded-for").flat_map(|line| items(line, b',')).collect();
            address(entries.iter().nth_back(hops)?)
        });
        forwarded.or_else(|| address(&properties.peer_address()?))
    }

    /// The address as `ip` gives it. Part of the stored format: identities hold this text.
    pub(super) fn identity(&self, address: IpAddr) -> Vec<u8> {
        let IpAddr::V6(v6) = address else { return address.to_string().into_bytes() };
        let client: IpAddr = match (v6.segments(), v6.to_bits() as u32) {
            // NAT64, SIIT and the IPv4-compatible form put a whole IPv4 client in the last 32 bits.
            (
                [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0 | 0xffff, 0, 0x100..=0xffff, _],
                last,
            ) => Ipv4Addr::from_bits(last).into(),
            // Teredo inverts them.
            ([0x2001, 0, ..], last) => Ipv4Addr::from_bits(!last).into(),
            // A site's own NAT64 prefix may have any length, so the client may be anywhere after it.
            ([0x64, 0xff9b, 1, ..], _) => address,
            _ => Ipv6Net::new(v6, self.ipv6_prefix).map_or(v6, |net| net.network()).into(),
        };
        client.to_string().into_bytes()
    }
}

/// An address, with or without a port.
pub(super) fn address(text: &[u8]) -> Option<IpAddr> {
    let address = parse::<SocketAddr>(text).map(|socket| socket.ip()).or_else(|| parse(text));
    Some(address.or_else(|| bare_ipv6(text).map(IpAddr::V6))?.to_canonical())
}

/// An address without its brackets and its `%zone`.
fn bare_ipv6(text: &[u8]) -> Option<Ipv6Addr> {
    let inner = text.strip_prefix(b"[").map_or(text, |text| cut(text, b']').0);
    parse(cut(inner, b'%').0)
}
