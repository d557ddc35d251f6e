//! The commands that are a client of a running gateway, over HTTP.

mod action;
mod approval;
mod audit;
mod call;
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
pub mod output;
mod received;
mod report;
mod rollout;
mod rules;
pub mod salt_syntax;
mod saved_session;
mod signals;
mod stack;
mod states;
mod summary;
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
    let midnight = |days| {
        let day = chrono::Local::now().date_naive() - chrono::Days::new(days);
        let first = (0..3).find_map(|hour| day.and_hms_opt(hour, 0, 0)?.and_local_timezone(chrono::Local).earliest());
        first.map(|time| time.to_utc().into())
    };
    match text {
        "today" => midnight(0),
        "yesterday" => midnight(1),
        _ => text.parse().ok().or_else(|| parse_duration(text).ok().map(|ago| Timestamp::now() - ago)),
    }
    .ok_or("write a time such as 2026-12-25T04:08:56Z, today, yesterday, or a time ago such as 2h or 1d")
}
