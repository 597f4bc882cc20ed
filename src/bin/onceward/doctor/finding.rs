//! What the doctor can find. Scripts and `--accept` hold the names, so none may change.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    /// A promise does not hold, or requests fail.
    Fault,
    Warning,
}

macro_rules! kinds {
    ($($level:ident $kind:ident,)*) => {
        #[derive(Clone, Copy, clap::ValueEnum, Eq, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(rename_all = "kebab-case")]
        pub(super) enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub(super) fn level(self) -> Level {
                match self {
                    $(Self::$kind => Level::$level,)*
                }
            }
        }
    };
}

kinds! {
    Fault NotOn,
    Fault ConfigRefused,
    Fault UpdateRejected,
    Fault PluginNotLoaded,
    Fault RuntimeMissing,
    Warning ListenerWarming,
    Warning RouteUnfiltered,
    Warning NotInspected,

    Fault LatchMissing,
    Fault LatchMisplaced,
    Fault FailOpen,
    Warning NoReload,
    Fault StopIteration,
    Fault NamespaceShared,
    Warning ExpectContinue,

    Fault AuthBehindFilter,
    Fault IdentityUnreadable,
    Warning NoAuthentication,
    Fault BearerRemoved,
    Fault ForgeableIp,
    Warning IpFromHeader,

    Fault Mirroring,
    Fault MaxRetriesChanged,
    Fault KeyRemoved,

    Fault RelayMissing,
    Fault RelayBypassed,
    Fault RelayMisplaced,
    Fault ExitClusterMissing,
    Fault ExitMissing,
    Fault ExitRepeats,
    Fault InternalListenersOff,
    Fault HelperExposed,
    Warning SmallCircuitBreaker,

    Fault DetachClusterMissing,
    Fault DetachSkipsHeaders,
    Fault DetachSkipsRouting,
    Fault DetachSkipsFilter,
    Warning DetachSkipsExtension,
    Warning DetachClusterDiffers,
    Warning DetachMarkedInternal,

    Fault BridgeClusterMissing,
    Fault BridgeMissing,
    Fault BridgeSharesVm,
    Fault RedisClusterMissing,
    Fault RedisNotSharded,
    Warning RedisTimeoutShort,
    Warning RedisFailoverStuck,
    Fault KeyNotPassed,
    Warning VmLacksKey,

    Fault ReplaysRewritten,
    Warning RepliesRewritten,
    Warning ReplaysUnprocessed,
    Warning CorsBehindFilter,
    Warning ResponseHeaderKept,

    Fault DoorOtherVm,
    Fault DoorOtherConfig,
    Fault DoorSharesListener,
    Fault DoorRouted,
    Fault DoorPublic,
    Warning DoorOnNetwork,

    Warning StatsTagsMissing,
    Warning MemoryNotReleased,
}

/// The fields are in the order by which findings are sorted.
#[derive(Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub(super) struct Finding {
    pub level: Level,
    pub name: Kind,
    /// What happens. It may hold names from the file, but never a value.
    pub problem: String,
    pub fix: String,
    pub place: String,
}

/// Each finding once, however many requests lead to it.
#[derive(Default)]
pub(super) struct Findings(pub BTreeSet<Finding>);

impl Findings {
    pub(super) fn add(
        &mut self,
        name: Kind,
        place: String,
        problem: impl Into<String>,
        fix: impl Into<String>,
    ) {
        self.0.insert(Finding {
            level: name.level(),
            name,
            problem: problem.into(),
            fix: fix.into(),
            place,
        });
    }
}

/// The name that JSON gives a kind or a level.
pub(super) fn name_of(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_these_findings_with_their_levels() {
        let rows = include_str!("../../../../docs/doctor.md").lines().filter_map(|line| {
            let mut cells =
                line.strip_prefix("| `")?.split('|').map(|cell| cell.trim_matches([' ', '`']));
            let (name, level) = (cells.next()?, cells.next()?);
            ["fault", "warning"].contains(&level).then(|| (name.to_owned(), level.to_owned()))
        });
        let kinds =
            Kind::value_variants().iter().map(|kind| (name_of(kind), name_of(kind.level())));
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(kinds));
    }
}
