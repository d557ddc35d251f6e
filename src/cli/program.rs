//! Reads the arguments, and runs the command that they name.

use std::{
    cell::Cell,
    ffi::OsString,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use super::{Failure, backup, check, client, events, import, key, secret, serve, stdio, user};
use crate::config::Settings;

/// An HTTP gateway for Salt: a fast, durable replacement for salt-api.
#[derive(Debug, Parser)]
#[command(name = "saltgate", version)]
enum Command {
    /// Run the gateway
    Serve(Box<Settings>),
    /// Try each of serve's settings and connections, and say what to fix
    Check(Box<Settings>),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Follow the bus, or fire an event
    Events(events::Arguments),
    /// Manage local users
    User(user::Arguments),
    /// Manage API keys
    Key(key::Arguments),
    /// Rotate the key that signs tokens
    Secret(secret::Arguments),
    /// Copy the SQLite database to a file, while the gateway runs
    Backup(backup::Arguments),
    /// Bring in job history from Salt's local_cache or pgjsonb tables, or move from SQLite to Postgres
    Import(import::Arguments),
    /// Print the OpenAPI document
    Openapi,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the `saltgate` program with these arguments, of which the first is the program's name.
///
/// It starts a runtime of its own, so call it outside of any.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = parse(&command_first(arguments.into_iter().collect())).and_then(|command| {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().enable_all().on_thread_park(give_memory_back).build()?;
        let outcome = runtime.block_on(execute(command));
        // A read of standard input that is under way must not hold up the exit.
        runtime.shutdown_background();
        outcome.and(
            stdio::lost_output().map_or(Ok(()), |error| Err(Failure::new(format!("cannot write the output: {error}")))),
        )
    });
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

/// The allocator returns free pages only in the course of other work, so an idle gateway would keep those of its peak.
fn give_memory_back() {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() > Duration::from_secs(2) {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}

/// Makes `saltgate --url URL jobs` mean `saltgate jobs --url URL`. As global flags, these would show up on `serve` too.
fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while let Some(word) = arguments.get(at).and_then(|word| word.to_str()) {
        match word.split_once('=').map_or(word, |(flag, _)| flag) {
            "--url" | "--ca-cert" if !word.contains('=') => at += 2,
            "--url" | "--ca-cert" | "--json" => at += 1,
            _ => {
                arguments[1..=at].rotate_right(1);
                break;
            }
        }
    }
    arguments
}

fn read_command(matches: &ArgMatches) -> Result<Command, clap::Error> {
    let mut command = Command::from_arg_matches(matches)?;
    if let (Command::Events(arguments), Some((_, own))) = (&mut command, matches.subcommand()) {
        arguments.note_flags(own);
    }
    Ok(command)
}

fn parse(arguments: &[OsString]) -> Result<Command, Failure> {
    let definition = crate::config::with_file_defaults(Command::command(), arguments)?;
    definition.try_get_matches_from(arguments).and_then(|matches| read_command(&matches)).map_err(|error| {
        if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit()
        }
        let text = error.to_string();
        let lines = text.lines().take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let words: Vec<_> = lines.map(str::trim).filter(|line| !line.is_empty() && !is_bad_tip(line)).collect();
        Failure::usage(format!("{} (see --help)", words.join(" ").trim_start_matches("error: ")))
    })
}

/// clap's tip to write `-- --flag` would send a mistyped flag to the minions, as an argument.
fn is_bad_tip(line: &str) -> bool {
    line.starts_with("tip: to pass")
}

async fn execute(command: Command) -> Result<(), Failure> {
    match command {
        Command::Serve(settings) => serve::run(*settings).await,
        Command::Check(settings) => check::run(*settings).await,
        Command::Client(command) => client::run(*command).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "saltgate", &mut script);
            stdio::write(&script);
            Ok(())
        }
        Command::Events(arguments) => events::run(arguments).await,
        Command::Openapi => {
            stdio::write(crate::http::openapi_yaml().as_bytes());
            Ok(())
        }
        Command::User(arguments) => user::run(arguments).await,
        Command::Key(arguments) => key::run(arguments).await,
        Command::Secret(arguments) => secret::run(arguments).await,
        Command::Backup(arguments) => backup::run(arguments).await,
        Command::Import(arguments) => import::run(arguments).await,
    }
}
