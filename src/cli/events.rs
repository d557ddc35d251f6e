//! `saltgate events`: follow the bus, or fire an event, over the bus's own socket.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::Failure;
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

    /// Fire an event with this tag, and end when it is stored
    #[arg(long, value_name = "TAG", conflicts_with = "tags")]
    fire: Option<String>,

    /// The data of that event, as JSON
    #[arg(long, value_name = "JSON", requires = "fire", value_parser = |text: &str| serde_json::from_str::<Value>(&big_integers::mark(text, Syntax::Json)))]
    data: Option<Value>,

    /// End after this many events
    #[arg(long, value_name = "N", conflicts_with = "fire")]
    count: Option<u64>,

    #[command(flatten)]
    places: Places,
}

pub async fn run(Arguments { tags, fire, data, count, places }: Arguments) -> Result<(), Failure> {
    let address = places.ipc();
    let socket = ipc::connect(&address).await;
    let mut socket = socket
        .map_err(|error| Failure::new(format!("no saltgate at {address}: {error}; give its --data-dir or --ipc")))?;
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
