//! Named cases that need time or races.

mod endings;
mod examples;
mod format;
mod headers;
mod keys;
mod late_writes;
mod leases;
mod limits;
mod memory;
mod namespaces;
mod overload;
mod redis;
mod relay;
mod retries;
mod silence;
mod work;
