//! `saltgate minions` and `saltgate fleet`.

use std::io::IsTerminal;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Failure,
    call::TargetFlags,
    connection::{Connection, Options},
    output::{print, print_json, print_table, printable, text},
};
use crate::{fleet::Presence, model::Timestamp, salt::state_run::Health};

/// How many of a state's minions a line names.
const NAMED_MINIONS: usize = 5;

#[derive(clap::Args, Debug, Serialize)]
struct Filter {
    /// Only the minions that a call with this target would go to: a glob, unless a flag says otherwise
    #[arg(value_name = "TARGET")]
    tgt: Option<String>,

    #[command(flatten)]
    #[serde(skip)]
    tgt_type: TargetFlags,

    /// Only those that are down
    #[arg(long, conflicts_with = "presence")]
    #[serde(skip)]
    down: bool,

    /// Only those with this presence
    #[arg(long)]
    presence: Option<Presence>,

    /// Only those whose last highstate left them so
    #[arg(long)]
    health: Option<Health>,

    /// Only those on which the state with this id fails or drifts
    #[arg(long, value_name = "ID")]
    state: Option<String>,

    /// Only those last heard before this time, or never
    #[arg(long, value_name = "TIME")]
    seen_before: Option<Timestamp>,

    /// Only this master's
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
}

#[derive(clap::Args, Debug)]
pub struct Minions {
    #[command(flatten)]
    filter: Filter,

    /// Show these grains
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    grains: Vec<String>,

    /// Print a table for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args, Debug)]
pub struct Counts {
    #[command(flatten)]
    filter: Filter,

    /// Count the minions by this grain
    #[arg(long, value_name = "GRAIN")]
    by: Option<String>,

    #[command(flatten)]
    options: Options,
}

impl Filter {
    fn request(&self, gateway: &Connection, path: &[&str]) -> RequestBuilder {
        let more = [("tgt_type", Some(self.tgt_type.name())), ("presence", self.down.then(|| "down".to_owned()))];
        gateway.request(Method::GET, path).query(self).query(&more)
    }
}

pub async fn minions(Minions { filter, grains, csv, options }: Minions) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let request =
        || filter.request(&gateway, &["minions"]).query(&[("grains", grains.join(","))]).query(&[("limit", 1000)]);
    if csv {
        let request = request().header("accept", "text/csv");
        if !std::io::stdout().is_terminal() {
            return gateway.print(request).await;
        }
        gateway.text(request).await?.lines().for_each(|line| print(&printable(line)));
        return Ok(());
    }
    let mut all = Vec::new();
    let mut page = gateway.each_page(request, |minions| all.extend(minions)).await?;
    if options.json {
        page["items"] = all.into();
        print_json(&page);
        return Ok(());
    }
    let rows = all.iter().map(|minion| {
        // To the second.
        let heard =
            minion["last_heard"].as_str().and_then(|time| time.split_once('.')).map(|(time, _)| format!("{time}Z"));
        let own = ["id", "master", "presence", "health"].map(|field| text(&minion[field]));
        own.into_iter().chain([text(&json!(heard))]).chain(grains.iter().map(|name| text(&minion["grains"][name])))
    });
    let heads = ["MINION", "MASTER", "PRESENCE", "HEALTH", "LAST HEARD"];
    print_table(heads.into_iter().chain(grains.iter().map(String::as_str)), rows.collect());
    note_undecided(&page);
    Ok(())
}

pub async fn counts(Counts { filter, by, options }: Counts) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let mut fleet = gateway.send(filter.request(&gateway, &["fleet"]).query(&[("by", &by)])).await?;
    fleet["states"] = gateway.send(filter.request(&gateway, &["fleet", "states"])).await?["items"].take();
    if options.json {
        print_json(&fleet);
        return Ok(());
    }
    let counted = |field: &str| {
        let counts = fleet[field].as_object().into_iter().flatten();
        Vec::from_iter(counts.map(|(name, count)| format!("{count} {}", name.replace('_', " ")))).join(", ")
    };
    print(&format!("minions:  {}\npresence: {}\nhealth:   {}", fleet["total"], counted("presence"), counted("health")));
    let items = |field: &str| fleet[field].as_array().map_or(&[][..], Vec::as_slice);
    if let Some(grain) = &by {
        print("");
        let rows = items("groups").iter().map(|group| [text(&group["count"]), text(&group["value"])]);
        print_table(["MINIONS", grain], rows.collect());
        if fleet["total_groups"] != items("groups").len() {
            note!("These are the largest of {} groups.", fleet["total_groups"]);
        }
    }
    if !items("states").is_empty() {
        print("");
        print_table(["STATUS", "SLS", "STATE", "MINIONS", "ON"], items("states").iter().map(state_row).collect());
    }
    note_undecided(&fleet);
    Ok(())
}

fn state_row(state: &Value) -> [String; 5] {
    let named: Vec<_> = state["minions"].as_array().into_iter().flatten().take(NAMED_MINIONS).map(text).collect();
    let on = named.join(", ") + if state["count"] == named.len() { "" } else { ", …" };
    [text(&state["status"]), text(&state["sls"]), text(&state["id"]), text(&state["count"]), on]
}

fn note_undecided(reply: &Value) {
    if reply["undecided"] != 0 {
        note!("The target may mean {} more, whose grains are not known or not yours to see.", reply["undecided"]);
    }
}
