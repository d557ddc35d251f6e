//! Work that outlives a process: a row of the table `work`, and one supervisor in each replica.
//!
//! The transaction that makes work also [schedules](Item::schedule) its row. When the row is due, one replica claims
//! it, and runs its kind's [`Worker`] with a [`Lease`]. The lease holds for as long as that replica's heartbeat does,
//! and each of the worker's writes commits through its [`Fence`].

mod fence;
mod item;
mod lease;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;

pub use self::{
    fence::{Fence, FenceError},
    item::{Item, Kind},
    lease::{Lease, Next, WorkError, Worker},
    supervisor::{Reservation, Supervisor},
};
