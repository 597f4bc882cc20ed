//! Compiles `client_ip`.

use super::spec::ClientIpSpec;
use super::{Bounds, ConfigError, JsonPath};
use crate::request::ClientIp;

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
