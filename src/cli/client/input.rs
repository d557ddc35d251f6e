//! Reads the files and the parameters that a command sends.

use std::{io::Read, path::Path};

use serde_json::Value;

use crate::{
    api::text,
    cli::Failure,
    model::{Map, yaml},
};

/// `-` is standard input.
pub fn read_file(path: &Path) -> Result<String, Failure> {
    let bytes = if path == "-" { read_standard_input() } else { std::fs::read(path) };
    let bytes = bytes.map_err(|error| bad_file(path, error))?;
    text::decode(&bytes, None).map_err(|error| bad_file(path, error))
}

fn read_standard_input() -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In YAML or JSON.
pub fn read_document(path: &Path) -> Result<Value, Failure> {
    yaml::parse(&read_file(path)?).map_err(|error| bad_file(path, error))
}

pub fn bad_file(path: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("{}: {why}", path.display()))
}

/// The file's name without its extension. `None` for standard input.
pub fn name_of_file(path: &Path) -> Option<String> {
    Some(path.file_stem().filter(|stem| *stem != "-")?.to_string_lossy().into_owned())
}

#[derive(clap::Args, Debug)]
pub struct Parameters {
    /// Set a parameter
    #[arg(short, long = "parameter", value_name = "KEY=VALUE")]
    parameters: Vec<String>,
}

impl Parameters {
    /// Each value is a text, which the gateway reads by the type that the template declares.
    pub fn values(&self) -> Result<Map, Failure> {
        let entry = |parameter: &String| {
            let (name, value) =
                parameter.split_once('=').ok_or_else(|| Failure::usage("write a parameter as KEY=VALUE"))?;
            Ok((name.to_owned(), value.into()))
        };
        self.parameters.iter().map(entry).collect()
    }
}
