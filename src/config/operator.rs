//! Compiles `operator`.

use sha2::{Digest, Sha256};

use super::spec::Spec;
use super::{ConfigError, JsonPath, Role};

/// The hashes of the tokens that open the door.
pub(super) fn tokens(spec: &Spec, at: &JsonPath) -> Result<Vec<[u8; 32]>, ConfigError> {
    let at = at.key("token_sha256");
    let hashes = spec.operator.as_ref().map(|it| it.token_sha256.0.clone()).unwrap_or_default();
    if hashes.is_empty() && spec.role == Some(Role::Operator) {
        return Err(at.error("the operator's door needs the SHA-256 of its token"));
    }
    if hashes.contains(&Sha256::digest(b"").into()) {
        return Err(at.error("this is the SHA-256 of an empty token; was its variable set?"));
    }
    Ok(hashes)
}
