//! Named cases that need time or races.

mod bans;
mod calendar;
mod endings;
mod examples;
mod format;
mod format_of_limits;
mod headers;
mod keys;
mod late_writes;
mod leases;
mod limits;
mod memory;
mod namespaces;
mod operator;
mod outages;
mod overload;
mod pauses;
mod redis;
mod relay;
mod retries;
mod silence;
mod streams;
mod work;
