//! The commands that are a client of a running gateway, over HTTP.

mod call;
mod connection;
mod jobs;
mod login;
mod output;
mod stack;

use super::Failure;

#[derive(clap::Subcommand, Debug)]
pub enum Command {
    /// Log in to a gateway, and keep the token for the commands below
    Login(login::Arguments),
    /// Revoke that token
    Logout(connection::Options),
    /// Run a function on minions, as `salt` does
    Local(call::Local),
    /// Run a runner on the master, as `salt-run` does
    Runner(call::Function),
    /// Run a wheel function on the master
    Wheel(call::Function),
    /// List jobs, or show, follow or cancel one
    Jobs(jobs::Arguments),
    /// Create and delete stacks
    Stack(stack::Arguments),
}

pub async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Login(arguments) => login::log_in(arguments).await,
        Command::Logout(options) => login::log_out(options).await,
        Command::Local(arguments) => call::local(arguments).await,
        Command::Runner(function) => call::on_master("runner", function).await,
        Command::Wheel(function) => call::on_master("wheel", function).await,
        Command::Jobs(arguments) => jobs::run(arguments).await,
        Command::Stack(arguments) => stack::run(arguments).await,
    }
}
