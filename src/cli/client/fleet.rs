//! `saltgate minions`, `saltgate fleet` and `saltgate packages`.

use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use super::{
    connection::{Connection, Options},
    output::{print, print_json, print_table, some_names, text, to_the_second},
    received::Received,
    salt_syntax::TargetFlags,
};
use crate::{
    api::{
        fleet::{CountQuery, FilterQuery, MinionPage, MinionsQuery, PackagePage, PackagesQuery},
        page::{Limit, List},
    },
    cli::Failure,
    fleet::{MinionReport, Presence, StateCount, Summary},
    model::{MasterName, Timestamp},
    salt::state_run::Health,
};

/// How many of a state's minions a line names.
const NAMED_MINIONS: usize = 5;

#[derive(clap::Args, Debug)]
struct Filter {
    /// Only the minions that a call with this target would go to: a glob, unless a flag says otherwise
    #[arg(value_name = "TARGET")]
    tgt: Option<String>,

    #[command(flatten)]
    tgt_type: TargetFlags,

    /// Only those that are down
    #[arg(long, conflicts_with = "presence")]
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

    /// Only those that have this package, or one that matches a glob
    #[arg(long, value_name = "NAME")]
    package: Option<String>,

    /// Only the package's versions that are lower than this
    #[arg(long, value_name = "VERSION")]
    below: Option<String>,

    /// Only those last heard before this time, or never
    #[arg(long, value_name = "TIME")]
    seen_before: Option<Timestamp>,

    /// Only this master's
    #[arg(long, value_name = "NAME")]
    master: Option<MasterName>,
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

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Examples:\n  saltgate packages --name openssl --below 3.0.14\n  saltgate packages --name 'linux-image-*' 'web*'"
)]
pub struct Packages {
    /// Only this package, or those that match a glob
    #[arg(long, value_name = "GLOB")]
    name: Option<String>,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    options: Options,
}

impl Filter {
    fn note_undecided(&self, count: usize) {
        match &self.package {
            _ if count == 0 => {}
            Some(_) => {
                note!("{count} more may pass the filters: their packages or grains are not known, or not yours to see.")
            }
            None => note!("The target may mean {count} more, whose grains are not known or not yours to see."),
        }
    }

    fn request(&self, gateway: &Connection, path: &[&str]) -> RequestBuilder {
        gateway.request(Method::GET, path).query(&FilterQuery {
            tgt: self.tgt.clone(),
            tgt_type: Some(self.tgt_type.tgt_type()),
            presence: self.presence.or(self.down.then_some(Presence::Down)),
            health: self.health,
            state: self.state.clone(),
            package: self.package.clone(),
            below: self.below.clone(),
            seen_before: self.seen_before,
            master: self.master.clone(),
            ..FilterQuery::default()
        })
    }
}

pub async fn minions(Minions { filter, grains, csv, options }: Minions) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let query = MinionsQuery { grains: Some(grains.join(",")), limit: Limit::MAX, ..MinionsQuery::default() };
    let request = || filter.request(&gateway, &["minions"]).query(&query);
    if csv {
        return gateway.print_table(request().header("accept", "text/csv")).await;
    }
    let found = gateway.all_pages::<MinionPage>(request).await?;
    if options.json {
        print_json(&found);
        return Ok(());
    }
    let heads = ["MINION", "MASTER", "PRESENCE", "HEALTH", "LAST HEARD"];
    let of_packages = ["PACKAGES", "LISTED"].into_iter().filter(|_| filter.package.is_some());
    let rows = found.page.items.iter().map(|minion| minion_row(&minion.facts, &grains));
    print_table(heads.into_iter().chain(of_packages).chain(grains.iter().map(String::as_str)), rows.collect());
    filter.note_undecided(found.undecided);
    note_higher_epoch(found.higher_epoch.unwrap_or_default());
    Ok(())
}

fn minion_row(minion: &MinionReport, grains: &[String]) -> Vec<String> {
    let heard = minion.last_heard.map(to_the_second);
    let grain = |name: &String| Some(minion.grains.as_ref()?.get(name)?.parse_exactly());
    let mut row =
        vec![text(&minion.id), text(&minion.master), text(&minion.presence), text(&minion.health), text(&heard)];
    if let Some(packages) = &minion.packages {
        let each = packages
            .iter()
            .flat_map(|(name, versions)| versions.iter().map(move |version| format!("{name} {version}")));
        row.extend([text(&Vec::from_iter(each)), text(&minion.packages_listed_at.map(to_the_second))]);
    }
    row.extend(grains.iter().map(|name| text(&grain(name))));
    row
}

/// What `saltgate fleet --json` prints: two replies as one.
#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    summary: Received<Summary>,
    states: Vec<Received<StateCount>>,
}

pub async fn counts(Counts { filter, by, options }: Counts) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let query = CountQuery { by: by.clone(), ..CountQuery::default() };
    let summary: Received<Summary> = gateway.send(filter.request(&gateway, &["fleet"]).query(&query)).await?;
    let states: List<Received<StateCount>> = gateway.send(filter.request(&gateway, &["fleet", "states"])).await?;
    if options.json {
        print_json(&Overview { summary, states: states.items });
        return Ok(());
    }
    let Summary { total, undecided, presence, health, groups, total_groups } = summary.into_inner();
    print(&format!("minions:  {total}"));
    print(&format!("presence: {} up, {} down, {} unknown", presence.up, presence.down, presence.unknown));
    print(&format!(
        "health:   {} in sync, {} drifted, {} failed, {} unknown",
        health.in_sync, health.drifted, health.failed, health.unknown
    ));
    if let Some(grain) = &by {
        print("");
        print_table(["MINIONS", grain], groups.iter().map(|group| [text(&group.count), text(&group.value)]).collect());
        if total_groups != groups.len() {
            note!("These are the largest of {total_groups} groups.");
        }
    }
    if !states.items.is_empty() {
        print("");
        print_table(
            ["STATUS", "SLS", "STATE", "MINIONS", "ON"],
            states.items.iter().map(|state| state_row(state)).collect(),
        );
    }
    filter.note_undecided(undecided);
    Ok(())
}

fn state_row(StateCount { state, count, minions }: &StateCount) -> [String; 5] {
    let named = Vec::from_iter(minions.iter().take(NAMED_MINIONS));
    let on = text(&named) + if *count == named.len() { "" } else { ", …" };
    [text(&state.status), text(&state.sls), text(&state.id), text(count), on]
}

pub async fn packages(Packages { name, filter, options }: Packages) -> Result<(), Failure> {
    let gateway = Connection::new(&options)?;
    let query = PackagesQuery { name, limit: Limit::MAX, ..PackagesQuery::default() };
    let found = gateway.all_pages::<PackagePage>(|| filter.request(&gateway, &["packages"]).query(&query)).await?;
    if options.json {
        print_json(&found);
        return Ok(());
    }
    let rows = found.page.items.iter().map(|own| {
        [text(&own.name), text(&own.version), text(&own.count), some_names(&own.minions, own.count as usize)]
    });
    print_table(["PACKAGE", "VERSION", "MINIONS", "ON"], rows.collect());
    if let Some(time) = found.oldest_list {
        note!("The oldest list is from {}.", to_the_second(time));
    }
    if found.unknown > 0 {
        note!("Minions with no list of their packages that you may see: {}. Run pkg.list_pkgs there.", found.unknown);
    }
    note_higher_epoch(found.higher_epoch);
    Ok(())
}

fn note_higher_epoch(count: u64) {
    if count > 0 {
        note!("Minions that are left out only for their version's epoch: {count}. Give --below one, as in 1:3.0.14.");
    }
}
