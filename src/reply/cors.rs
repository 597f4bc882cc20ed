//! CORS headers for the filter's own replies, which a later cors filter knows nothing of.

use crate::headers::Headers;

#[derive(Debug)]
pub struct Cors {
    pub origins: Vec<String>,
    pub credentials: bool,
}

impl Cors {
    /// Lets an allowed origin read the reply and every header of it. A stored response's own CORS
    /// headers were meant for the origin of the first request, so they go.
    pub fn apply(&self, request: &Headers, reply: &mut Headers) {
        let mut headers = reply.without(|name| name.starts_with(b"access-control-"));
        let is_allowed = |origin: &&[u8]| {
            self.origins
                .iter()
                .any(|allowed| allowed == "*" || allowed.as_bytes().eq_ignore_ascii_case(origin))
        };
        if let Some(origin) = request.get("origin").filter(is_allowed) {
            let mut exposed: Vec<_> = headers.iter().map(|(name, _)| name).collect();
            exposed.dedup();
            let exposed = exposed.join(&b", "[..]);
            headers.push("access-control-allow-origin", origin);
            headers.push("access-control-expose-headers", exposed);
            if self.credentials {
                headers.push("access-control-allow-credentials", "true");
            }
        }
        let varies = |line: &[u8]| {
            crate::headers::items(line, b',').any(|it| it.eq_ignore_ascii_case(b"origin"))
        };
        if !reply.all("vary").any(varies) {
            headers.push("vary", "origin");
        }
        *reply = headers;
    }
}
