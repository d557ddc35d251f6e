//! The config file. Its values become the defaults of the flags, which puts them below flags and the environment.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, Command};

use super::{ConfigError, Settings};

/// Applies the file that `--config` or `SALTGATE_CONFIG` names, if one does, to each subcommand that takes it.
pub fn with_file_defaults(command: Command, arguments: &[OsString]) -> Result<Command, ConfigError> {
    let Some(path) = named_file(arguments) else { return Ok(command) };
    let problem = |what: String| ConfigError(format!("{}: {what}", path.display()));
    let text =
        std::fs::read_to_string(&path).map_err(|error| problem(format!("cannot read the config file: {error}")))?;
    let text = text.trim_start_matches('\u{feff}');
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        problem(format!("line {}: {}", before.matches('\n').count() + 1, error.message().replace('\n', "; ")))
    })?;

    let mut defaults = Vec::new();
    for (key, value) in &table {
        let values = match value {
            toml::Value::Array(items) => items.iter().map(scalar).collect(),
            one => scalar(one).map(|text| vec![text]),
        };
        let values = values.ok_or_else(|| problem(format!("{key} must be a string, a number, a boolean or a list")))?;
        let name = key.replace('-', "_");
        check(&name, &values).map_err(|why| problem(format!("{key}: {why}")))?;
        defaults.push((name, values));
    }
    Ok(command.mut_subcommands(|subcommand| {
        let takes = |command: &Command, name: &str| command.get_arguments().any(|flag| flag.get_id() == name);
        defaults.iter().fold(subcommand, |subcommand, (name, values)| {
            if takes(&subcommand, "config") && takes(&subcommand, name) {
                subcommand.mut_arg(name, |flag| flag.default_values(values.clone()))
            } else {
                subcommand
            }
        })
    }))
}

fn named_file(arguments: &[OsString]) -> Option<PathBuf> {
    let mut arguments = arguments.iter().take_while(|argument| *argument != "--");
    while let Some(argument) = arguments.next() {
        if argument == "--config" {
            return arguments.next().map(PathBuf::from);
        }
        if let Some(path) = argument.to_str().and_then(|text| text.strip_prefix("--config=")) {
            return Some(path.into());
        }
    }
    std::env::var_os("SALTGATE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn scalar(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Integer(_) | toml::Value::Boolean(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Tries the values now, so that an error names the file and not a flag that nobody typed.
fn check(name: &str, values: &[String]) -> Result<(), String> {
    let settings = Settings::augment_args(Command::new("serve"));
    let flag = settings.get_arguments().find(|flag| flag.get_id() == name && name != "config");
    let flag = flag.ok_or("there is no such setting; `saltgate serve --help` lists them")?;
    if values.len() != 1 && flag.get_value_delimiter().is_none() {
        return Err("give one value, not a list".into());
    }
    let alone = clap::Arg::new("value").long("value").value_parser(flag.get_value_parser().clone());
    for value in values {
        Command::new("check").arg(alone.clone()).try_get_matches_from(["check", &format!("--value={value}")]).map_err(
            |error| match std::error::Error::source(&error) {
                Some(cause) => format!("{value:?} will not do: {cause}"),
                None => format!("{value:?} will not do; see `saltgate serve --help`"),
            },
        )?;
    }
    Ok(())
}
