//! The commands that are a client of a running gateway.

use super::{action, audit, call, changes, connection, fleet, jobs, login, masters, restore, rules, stack, webhook};
use crate::cli::Failure;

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
    /// List jobs, or show, follow, steer, approve, roll back or purge one
    Jobs(jobs::Arguments),
    /// List minions with their presence, health and grains, without asking one
    Minions(fleet::Minions),
    /// Count minions by presence, health and a grain, and list the states that fail
    Fleet(fleet::Counts),
    /// List the states that changed or failed on minions, and the grains that changed
    Changes(changes::Arguments),
    /// Count minions by package and version, without asking one
    Packages(fleet::Packages),
    /// List the masters, and how each is
    Masters(masters::Arguments),
    /// Create, update and delete stacks
    Stack(stack::Arguments),
    /// Show or replace the rules that bind every call, and see or free their places
    Rules(rules::Arguments),
    /// Save and run actions: calls with parameters, on demand or on a schedule
    Action(action::Arguments),
    /// Manage the webhooks that tell other systems of events
    Webhook(webhook::Arguments),
    /// Read the audit trail
    Audit(audit::Arguments),
    /// After a restore of the database: show the work that is held, or resume it
    Restore(restore::Arguments),
}

pub async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Login(arguments) => login::log_in(arguments).await,
        Command::Logout(options) => login::log_out(options).await,
        Command::Local(arguments) => call::local(*arguments).await,
        Command::Ssh(arguments) => call::ssh(arguments).await,
        Command::Minions(arguments) => fleet::minions(arguments).await,
        Command::Fleet(arguments) => fleet::counts(arguments).await,
        Command::Changes(arguments) => changes::run(arguments).await,
        Command::Packages(arguments) => fleet::packages(arguments).await,
        Command::Restore(arguments) => restore::run(arguments).await,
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
