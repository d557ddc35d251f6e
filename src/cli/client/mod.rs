//! The commands that are a client of a running gateway, over HTTP.

mod action;
mod audit;
pub(super) mod call;
mod connection;
mod fleet;
mod follow;
mod jobs;
mod login;
mod masters;
pub mod output;
mod report;
mod rollout;
mod rules;
mod stack;
mod states;
mod webhook;

use std::path::Path;

use serde_json::Value;

pub use self::{
    connection::{Connection, Options},
    login::ask_password,
};
use super::Failure;
use crate::{
    config::parse_duration,
    model::{Timestamp, yaml},
};

const EXIT_STATUS: &str =
    "Exit status: 0 succeeded or started, 1 failed or cancelled, 2 wrong or refused, 3 no answer, 4 still running.";

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Log in to a gateway, and keep the token for the commands below
    Login(login::Arguments),
    /// Revoke that token
    Logout(connection::Options),
    /// Run a function on minions, as `salt` does
    Local(Box<call::Local>),
    /// Run a function on the hosts of a roster, as `salt-ssh` does
    Ssh(call::Ssh),
    /// Run a runner on the master, as `salt-run` does
    Runner(call::Function),
    /// Run a wheel function on the master
    Wheel(call::Function),
    /// List jobs, or show, follow, steer or approve one
    Jobs(jobs::Arguments),
    /// List minions with their presence, health and grains, without asking one
    Minions(fleet::Minions),
    /// Count minions by presence, health and a grain, and list the states that fail
    Fleet(fleet::Counts),
    /// List the masters, and how each is
    Masters(masters::Arguments),
    /// Create, update and delete stacks
    Stack(stack::Arguments),
    /// Show or replace the rules that bind every call
    Rules(rules::Arguments),
    /// Save and run actions: calls with parameters, on demand or on a schedule
    Action(action::Arguments),
    /// Manage the webhooks that tell other systems of events
    Webhook(webhook::Arguments),
    /// Read the audit trail
    Audit(audit::Arguments),
}

pub async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Login(arguments) => login::log_in(arguments).await,
        Command::Logout(options) => login::log_out(options).await,
        Command::Local(arguments) => call::local(*arguments).await,
        Command::Ssh(arguments) => call::ssh(arguments).await,
        Command::Minions(arguments) => fleet::minions(arguments).await,
        Command::Fleet(arguments) => fleet::counts(arguments).await,
        Command::Masters(arguments) => masters::run(arguments).await,
        Command::Runner(function) => call::on_master("runner", function).await,
        Command::Wheel(function) => call::on_master("wheel", function).await,
        Command::Jobs(arguments) => jobs::run(arguments).await,
        Command::Stack(arguments) => stack::run(arguments).await,
        Command::Rules(arguments) => rules::run(arguments).await,
        Command::Action(arguments) => action::run(arguments).await,
        Command::Webhook(arguments) => webhook::run(arguments).await,
        Command::Audit(arguments) => audit::run(arguments).await,
    }
}

/// `-` is standard input.
fn read_file(path: &Path) -> Result<String, Failure> {
    let read = if path == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    read.map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

/// In YAML or JSON.
fn read_document(path: &Path) -> Result<Value, Failure> {
    yaml::parse(&read_file(path)?).map_err(|error| Failure::usage(format!("{}: {error}", path.display())))
}

#[derive(clap::Args, Debug)]
struct Parameters {
    /// Set a parameter
    #[arg(short, long = "parameter", value_name = "KEY=VALUE")]
    parameters: Vec<String>,
}

impl Parameters {
    fn put_into(&self, values: &mut Value) -> Result<(), Failure> {
        for parameter in &self.parameters {
            let (name, value) =
                parameter.split_once('=').ok_or_else(|| Failure::usage("write a parameter as KEY=VALUE"))?;
            // The gateway reads the text by the type that the template declares.
            values[name] = value.into();
        }
        Ok(())
    }
}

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
