//! The warnings' names. Configs hold them in `accept_warnings`, so none may change.

macro_rules! kinds {
    ($($kind:ident => $name:literal,)*) => {
        #[derive(Clone, Copy, Eq, Hash, PartialEq)]
        pub(super) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub(super) const ALL: &[Self] = &[$(Self::$kind,)*];

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    HiddenRoute => "hidden-route",
    PathAsHost => "path-as-host",
    UnusualMethod => "unusual-method",
    LiteralPattern => "literal-pattern",
    LiteralClaim => "literal-claim",
    LiteralPointer => "literal-pointer",
    AbsentProperty => "absent-property",
    HiddenChoice => "hidden-choice",
    LiteralValue => "literal-value",
    RangeAsText => "range-as-text",
    ImpossibleValue => "impossible-value",
    HiddenOverride => "hidden-override",
    RawHost => "raw-host",
    UnstableIdentity => "unstable-identity",
    MissingParameter => "missing-parameter",
    GuessableScope => "guessable-scope",
    ClientPicksQuota => "client-picks-quota",
    RefundOnBucket => "refund-on-bucket",
    NoDetach => "no-detach",
    LiteralCharset => "literal-charset",
    SuccessNotStored => "success-not-stored",
    DedupeAnyMethod => "dedupe-any-method",
    SharedCookies => "shared-cookies",
    UnstableHeader => "unstable-header",
    LocalWithoutRedis => "local-without-redis",
    EncryptWithoutRedis => "encrypt-without-redis",
    AddressAsCluster => "address-as-cluster",
    LiteralPlaceholder => "literal-placeholder",
    BodyIsJson => "body-is-json",
    NoEffect => "no-effect",
    UnknownWarning => "unknown-warning",
    DetachSkipsRoute => "detach-skips-route",
    DetachAnyHost => "detach-any-host",
    AssumedListener => "assumed-listener",
    AssumedSelector => "assumed-selector",
    ServicePort => "service-port",
    RouteReplacesWasm => "route-replaces-wasm",
    ExposedDoor => "exposed-door",
    LiteralName => "literal-name",
    SharedKey => "shared-key",
    UnverifiedClaim => "unverified-claim",
    CostNeverFits => "cost-never-fits",
    ErrorsKeepReservation => "errors-keep-reservation",
    ClientPicksCost => "client-picks-cost",
    QuotaInMemory => "quota-in-memory",
    OffCalendar => "off-calendar",
    ForgeableBan => "forgeable-ban",
    ForgeableIp => "forgeable-ip",
    UnreadBody => "unread-body",
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_name_is_in_the_manual() {
        let manual = include_str!("../../../../docs/cli.md");
        for kind in super::Kind::ALL {
            assert!(manual.contains(&format!("| `{}` |", kind.name())), "{}", kind.name());
        }
    }
}
