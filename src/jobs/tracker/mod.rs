//! Keeps the jobs in memory in step with the engine, the store and the other replicas. It does the I/O that their
//! [states](super::state) ask for.

mod backfill;
mod batch_events;
mod batches;
mod claims;
mod discovery;
mod event_loop;
mod fire;
mod grown;
mod incoming;
mod inquiry;
mod intake;
mod job_events;
mod kill;
mod look_up;
pub mod masking;
mod memory;
mod parts;
mod probe;
mod recall;
mod relayed;
pub mod requests;
mod routing;
mod start;
mod steps;
mod stored;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;
mod unload;
mod wiring;

pub use self::{
    discovery::{Found, Ping, Pinged},
    incoming::{Redacted, Source},
    inquiry::Unfinished,
    kill::{on_minions as kill_on_minions, stop},
    masking::Masking,
    memory::Tracker,
    probe::{FIND_JOB, GET_GRAIN, KILL_JOB, PING, RUNNING, UPTIME, is_probe},
    requests::{Description, Survey},
    start::start,
    supervisor::Supervisor,
    table::{Entry, LiveJob},
};
