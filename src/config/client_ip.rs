//! Compiles `client_ip`.

use super::conditions::networks;
use super::spec::ClientIpSpec;
use super::{Bounds, ConfigError, JsonPath};
use crate::request::{ClientIp, TrustedProxies};

pub(super) fn compile(spec: Option<&ClientIpSpec>, at: &JsonPath) -> Result<ClientIp, ConfigError> {
    let prefix = spec.and_then(|spec| spec.ipv6_prefix.as_ref()).map_or(64, |prefix| prefix.0);
    let hops = spec.and_then(|spec| spec.trusted_hops.as_ref());
    Ok(ClientIp {
        ipv6_prefix: Bounds::Number(1, 128).check(prefix, &at.key("ipv6_prefix"))? as u8,
        trusted_hops: hops
            .map(|hops| Bounds::Number(0, 32).check(hops.0, &at.key("trusted_hops")))
            .transpose()?
            .map(|hops| hops as usize),
    })
}

pub(super) fn trusted_proxies(
    spec: Option<&ClientIpSpec>,
    at: &JsonPath,
) -> Result<Option<TrustedProxies>, ConfigError> {
    let Some(spec) = spec else { return Ok(None) };
    let header = spec.header.as_ref().map(|name| name.0.as_str());
    let Some(ranges) = &spec.trusted_ranges else {
        let why = "any client can send this header; add `trusted_ranges`, the addresses of the proxies that set it";
        return if header.is_some() { Err(at.key("header").error(why)) } else { Ok(None) };
    };
    if spec.trusted_hops.is_some() {
        let why = "`trusted_ranges` already says which proxies to skip; remove one of the two";
        return Err(at.key("trusted_hops").error(why));
    }
    if header == Some("forwarded") {
        let why = "found Forwarded, which is not read; allowed: a header of plain addresses, such as X-Real-IP";
        return Err(at.key("header").error(why));
    }
    Ok(Some(TrustedProxies {
        ranges: networks(&ranges.0, &at.key("trusted_ranges"))?,
        header: header.unwrap_or("x-forwarded-for").to_owned(),
    }))
}
