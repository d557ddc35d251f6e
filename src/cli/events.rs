//! `saltgate events`: follow the bus, or fire an event, over the bus's own socket or through the API.

use std::path::PathBuf;

use clap::{ArgMatches, parser::ValueSource};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use url::Url;

use super::{
    Failure,
    client::{Connection, Options, bus},
};
use crate::{
    config::{IpcAddress, Places},
    events::ipc,
    model::big_integers::{self, Syntax},
};

#[derive(clap::Args, Debug)]
pub struct Arguments {
    /// Follow only the events whose tags match one of these globs
    #[arg(value_name = "GLOB")]
    tags: Vec<String>,

    /// Fire an event with this tag, and end when the gateway has it
    #[arg(long, value_name = "TAG", conflicts_with = "tags")]
    fire: Option<String>,

    /// The data of that event, as JSON
    #[arg(long, value_name = "JSON", requires = "fire", value_parser = |text: &str| serde_json::from_str::<Value>(&big_integers::mark(text, Syntax::Json)))]
    data: Option<Value>,

    /// End after this many events
    #[arg(long, value_name = "N", conflicts_with = "fire")]
    count: Option<u64>,

    /// Work through this gateway [default: SALTGATE_URL, else this machine's socket, else the last login]
    #[arg(long, value_name = "URL")]
    url: Option<Url>,

    /// Work through the gateway that you are logged in to, even if this machine has a socket
    #[arg(long)]
    remote: bool,

    /// Trust this certificate authority, in PEM, beside the system's
    #[arg(long, env = "SALTGATE_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,

    /// Events are JSON anyway
    #[arg(long, hide = true)]
    json: bool,

    #[command(flatten)]
    places: Places,

    /// A flag names the socket, and so outranks `SALTGATE_URL`.
    #[arg(skip)]
    has_socket_flag: bool,
}

impl Arguments {
    pub fn note_flags(&mut self, matches: &ArgMatches) {
        let is_flag = |name: &&str| matches.value_source(name) == Some(ValueSource::CommandLine);
        self.has_socket_flag = ["ipc", "data_dir", "config"].iter().any(is_flag);
    }

    /// `None` where the command is for the socket.
    async fn gateway(&self) -> Result<Option<Connection>, Failure> {
        let is_asked_for = self.url.is_some() || self.remote;
        if self.has_socket_flag && !is_asked_for {
            return Ok(None);
        }
        let url = self.url.clone().map_or_else(url_in_environment, |url| Ok(Some(url)))?;
        let is_named = url.is_some();
        let connect = || Connection::new(&Options { url: url.clone(), ca_cert: self.ca_cert.clone(), json: self.json });
        // A program on the host needs no login, whatever else is in its environment.
        if is_asked_for || (is_named && connect()?.has_token()) {
            return connect().map(Some);
        }
        let places = &self.places;
        let has_own_gateway = places.is_ipc_given() || (places.are_given() && places.data_dir().exists());
        if has_own_gateway || ipc::connect(&places.ipc()).await.is_ok() {
            return Ok(None);
        }
        Ok(Some(connect()?).filter(|gateway| is_named || gateway.has_token()))
    }
}

fn url_in_environment() -> Result<Option<Url>, Failure> {
    let named = std::env::var("SALTGATE_URL").ok().filter(|url| !url.is_empty());
    named.map(|url| url.parse().map_err(|error| Failure::usage(format!("SALTGATE_URL: {error}")))).transpose()
}

pub async fn run(arguments: Arguments) -> Result<(), Failure> {
    match (arguments.gateway().await?, &arguments.fire) {
        (Some(gateway), Some(tag)) => bus::fire(&gateway, tag, arguments.data).await,
        (Some(gateway), None) => bus::follow(&gateway, &arguments.tags, arguments.count.unwrap_or(u64::MAX)).await,
        (None, _) => over_socket(arguments).await,
    }
}

async fn over_socket(Arguments { tags, fire, data, count, places, .. }: Arguments) -> Result<(), Failure> {
    let address = places.ipc();
    let socket = ipc::connect(&address).await;
    let mut socket = socket.map_err(|error| {
        Failure::new(format!("no saltgate at {address}: {error}; give its --data-dir, --ipc or --url"))
    })?;
    let mut messages = Vec::new();
    if let IpcAddress::Tcp(_) = address {
        let path = ipc::secret_file(&places.data_dir());
        let secret = tokio::fs::read_to_string(&path).await;
        let secret = secret.map_err(|error| {
            Failure::usage(format!("cannot read {}: {error}; give the gateway's --data-dir", path.display()))
        })?;
        messages.push(json!({"secret": secret.trim()}));
    }
    match &fire {
        Some(tag) => messages.extend([json!({"tag": tag, "data": data}), json!({"sync": true})]),
        None => messages.push(json!({"subscribe": tags})),
    }
    let lines: String = messages.iter().map(|message| format!("{message}\n")).collect();
    socket.write_all(big_integers::restore(&lines).as_bytes()).await?;

    let closed = || Failure::new("saltgate closed the connection");
    let mut lines = BufReader::new(socket).lines();
    let reply: Value = serde_json::from_str(&lines.next_line().await?.ok_or_else(closed)?)?;
    if let Some(error) = reply["error"].as_str() {
        return Err(Failure::new(error));
    }
    if fire.is_some() {
        return Ok(());
    }
    note!("following {address}");
    for _ in 0..count.unwrap_or(u64::MAX) {
        let line = lines.next_line().await?.ok_or_else(closed)? + "\n";
        if !super::stdio::write(line.as_bytes()) {
            break;
        }
    }
    Ok(())
}
