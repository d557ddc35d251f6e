//! The audit trail: a record for each login, logout, call, refusal and change. Each is logged, and stored.

mod records;
mod strangers;
mod trail;

pub use self::{
    records::{
        AccountChange, Actor, act, act_on_job, anonymous_act, call, count_strangers, denial, handover, log_call, login,
        logout, refusal, send_to,
    },
    trail::{Filter, Trail},
};
