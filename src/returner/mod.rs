//! Where jobs, returns and events are kept: one contract, and a module for each store.

mod assemble;
mod batch;
#[cfg(test)]
mod conformance;
mod contract;
mod error;
mod etcd;
mod large_reads;
mod open;
mod paging;
mod purged;
mod query;
mod record;
mod retention;
mod spool;
mod sql;
mod taps;
pub mod text;
mod time_limit;
mod upgrade;

use self::time_limit::within;
pub use self::{
    contract::{Returner, loaded},
    error::StoreError,
    open::{OpenError, open, probe},
    paging::PageSize,
    purged::Purged,
    query::{EventFilter, JobFilter, LastJob, Minion, Scope},
    record::Record,
    retention::{retain, sweep_period},
    spool::Spooled,
    sql::{keep_floats, repack},
    taps::{Tap, Taps},
};
