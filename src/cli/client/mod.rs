//! The commands that are a client of a running gateway, over HTTP.

mod action;
mod approval;
mod audit;
pub mod bus;
mod call;
mod call_file;
mod changes;
mod command;
mod connection;
mod events;
mod exit;
mod fleet;
mod follow;
mod input;
mod jobs;
mod login;
mod masters;
mod outline;
pub mod output;
mod places;
mod progress_lines;
mod received;
mod report;
mod restore;
mod rollout;
mod rules;
pub mod salt_syntax;
mod saved_session;
mod signals;
mod stack;
mod stack_approvals;
mod states;
mod summary;
mod turns;
mod waits;
mod webhook;

pub use self::{
    command::{Command, run},
    connection::{Connection, Options},
    login::ask_password,
    received::Received,
};
use crate::{config::parse_duration, model::Timestamp};

/// `today` begins at this machine's midnight.
fn past(text: &str) -> Result<Timestamp, &'static str> {
    let midnight = |days: i64| {
        let day = jiff::ZonedDateTime::now().checked_sub(jiff::Span::new().days(days)).ok()?;
        Some(Timestamp::from_micros(day.start_of_day().ok()?.timestamp().as_microsecond()))
    };
    match text {
        "today" => midnight(0),
        "yesterday" => midnight(1),
        _ => text.parse().ok().or_else(|| parse_duration(text).ok().map(|ago| Timestamp::now() - ago)),
    }
    .ok_or("write a time such as 2026-12-25T04:08:56Z, today, yesterday, or a time ago such as 2h or 1d")
}
