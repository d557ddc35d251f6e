//! The audit trail: a record for each login, logout, call, refusal and change. Each is logged, and stored.

mod difference;
mod records;
mod rows;
mod search;
mod sets;
mod strangers;
mod trail;
mod upgrade;

pub use self::{
    difference::{Version, difference},
    records::{
        AccountChange, Actor, UNDONE_BY_RESTORE, act, act_on_job, anonymous_act, call, change, count_strangers, denial,
        handover, log_call, login, logout, purge, refusal, repeated, saltgate_itself, send_to, start,
    },
    search::{Entry, Filter},
    trail::{Trail, insert},
    upgrade::TARGETS,
};
