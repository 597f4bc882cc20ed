//! Input: an Authorization header, an X-Forwarded-For header and a phone number, one to a line.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::config::{self, Config};
use onceward::headers::Headers;
use onceward::request::{Fault, Head, Properties, Request};

const LIMITS: &[u8] = br#"{
    "client_ip": {"trusted_ranges": "10.0.0.0/8"},
    "attributes": {"phone": {"header": "to", "normalize": "digits"}, "raw": {"header": "to"}},
    "limits": [
        {"name": "a", "quota": 1, "window": "1m", "by": ["authorization"], "overrides": [{
            "when": [{"authorization": {"prefix": ["A", "Digest a="]}}, {"raw": {"cidr": "::/1"}}], "quota": 2
        }]},
        {"name": "b", "quota": 1, "window": "1m", "by": ["phone"]},
        {"name": "c", "quota": 1, "window": "1m", "by": ["ip"]}
    ]
}"#;

thread_local! {
    static CONFIG: Config = Config::compile(&config::read(LIMITS).unwrap()).unwrap();
}

/// A trusted proxy.
struct Peer;

impl Properties for Peer {
    fn property(&self, _: &str) -> Option<Vec<u8>> {
        Some(b"10.0.0.1:4000".to_vec())
    }
}

fuzz_target!(|input: &[u8]| CONFIG.with(|config| check(config, input)));

fn check(config: &Config, input: &[u8]) {
    let mut lines = input.split(|byte| *byte == b'\n');
    let [credential, forwarded, phone] = [(); 3].map(|()| lines.next().unwrap_or_default());

    // The value of a limit's attribute, in a request with this header.
    let value = |limit: usize, name: &str, sent: &[u8]| -> Result<Option<Vec<u8>>, Fault> {
        let head = Head::new(Headers::from_iter([(name, sent), ("to", phone)]));
        let mut request = Request::new(&head, None, config.client_ip, &Peer);
        request.trusted_proxies = config.trusted_proxies.as_ref();
        let limit = &config.limits[limit];
        if let (Some(entry), Ok(Some((_, budget)))) =
            (limit.overrides.first(), limit.applied_to(&request))
        {
            assert_eq!(entry.when.holds(&request), Ok(budget.quota == 2));
        }
        Ok(request.value(&limit.by[0])?.map(Vec::from))
    };

    if let Ok(Some(plain)) = value(0, "authorization", credential) {
        assert_eq!(value(0, "authorization", &plain), Ok(Some(plain)));
    }
    if !credential.windows(5).any(|word| word.eq_ignore_ascii_case(b"other")) {
        let joined = [credential, b",Other secret"].concat();
        assert!(value(0, "authorization", &joined).is_err(), "a second credential is overlooked");
    }

    let digits = value(1, "other", b"").unwrap().unwrap_or_default();
    assert!(digits.iter().all(u8::is_ascii_digit));
    assert!(!phone.is_ascii() || phone.iter().filter(|byte| byte.is_ascii_digit()).eq(&digits));

    assert!(value(2, "x-forwarded-for", forwarded).unwrap().is_some());
    let relayed = [forwarded, b", 192.0.2.1, 10.0.0.2"].concat();
    assert_eq!(value(2, "x-forwarded-for", &relayed), Ok(Some(b"192.0.2.1".to_vec())));
}
