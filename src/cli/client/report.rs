//! Prints a job's results, in the form that `--out` asks for.

use std::collections::HashSet;

use console::style;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    output::{block, print, printable, some_names, words},
    states::{self, Detail, StateOutput, Tally},
};
use crate::{
    api::results::{ResultDocument, Unchanged},
    model::{Functions, Json, Map, ResultStatus},
    salt::{python, states as runs},
};

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct Format {
    /// How to print the returns [default: highstate for state runs, else nested]
    #[arg(long, visible_alias = "output", value_name = "FORM")]
    out: Option<Out>,

    /// Print the returns at the end, in order, and as one document with --out json or yaml
    #[arg(short = 's', long = "static")]
    at_end: bool,

    /// How much to show of each state. With it, unchanged states are listed too
    #[arg(long, value_name = "HOW")]
    state_output: Option<StateOutput>,

    /// Whether unchanged states are listed
    #[arg(long, value_name = "BOOL", value_parser = clap::builder::BoolishValueParser::new())]
    state_verbose: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Out {
    Nested,
    Highstate,
    Json,
    Yaml,
    Txt,
    Quiet,
}

/// Minions whose results read the same.
#[derive(Default)]
struct Group {
    minions: Vec<String>,
    slowest: f64,
}

pub struct Report {
    out: Out,
    at_end: bool,
    detail: Detail,
    funs: Functions,
    seen: HashSet<String>,
    /// The returns, where they are printed as one document at the end.
    document: Map,
    /// By status, tally and text.
    groups: IndexMap<(String, Tally, String), Group>,
}

impl Report {
    pub fn new(format: &Format, funs: &Functions) -> Self {
        let runs_states = funs.names().iter().any(|fun| fun.starts_with("state.") && !fun.starts_with("state.show"));
        let is_verbose = format.state_verbose.unwrap_or(format.state_output.is_some());
        Self {
            out: format.out.unwrap_or(if runs_states { Out::Highstate } else { Out::Nested }),
            at_end: format.at_end,
            detail: Detail { output: format.state_output.unwrap_or_default(), is_verbose },
            funs: funs.clone(),
            seen: HashSet::new(),
            document: Map::new(),
            groups: IndexMap::new(),
        }
    }

    /// Whether it prints a return as soon as it has it.
    pub fn is_live(&self) -> bool {
        !self.at_end && ![Out::Highstate, Out::Quiet].contains(&self.out)
    }

    /// Whether it only counts the states that did nothing.
    pub fn counts_unchanged(&self) -> bool {
        self.out == Out::Highstate && !self.detail.is_verbose
    }

    pub fn is_quiet(&self) -> bool {
        self.out == Out::Quiet
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    /// A minion's first result stands. `unchanged` are the states that its return leaves out.
    pub fn add(&mut self, minion: &str, result: &ResultDocument, unchanged: Option<Unchanged>) {
        if !self.seen.insert(minion.to_owned()) {
            return;
        }
        match self.out {
            Out::Quiet => {}
            Out::Highstate => self.group(minion, result, unchanged),
            Out::Nested => print(&format!("{}:{}", printable(minion), nested(result))),
            Out::Txt => python::text(&return_or_words(result))
                .lines()
                .for_each(|line| print(&printable(&format!("{minion}: {line}")))),
            Out::Json | Out::Yaml if self.at_end => {
                _ = self.document.insert(minion.to_owned(), return_or_words(result))
            }
            Out::Json | Out::Yaml => self.print_document(&json!({minion: return_or_words(result)})),
        }
    }

    fn print_document(&self, document: &Value) {
        match self.out {
            Out::Json => print(&format!("{document:#}")),
            _ => print(serde_saphyr::to_string(document).unwrap_or_else(|_| document.to_string()).trim_end()),
        }
    }

    fn group(&mut self, minion: &str, result: &ResultDocument, unchanged: Option<Unchanged>) {
        let has_more = |value: &&Json| unchanged.is_none() || value.text() != "{}";
        let returned = result.value.as_ref().filter(has_more).map(Json::parse_exactly);
        let mut tally = Tally::unchanged(unchanged.map_or(0, |own| own.count));
        let mut lines = Vec::new();
        let mut milliseconds = unchanged.map_or(0.0, |own| own.milliseconds);
        for (fun, value) in returned.as_ref().map(|value| runs::parts(&self.funs, value)).unwrap_or_default() {
            let depth = 1 + usize::from(fun.is_some());
            lines.extend(fun.map(|fun| format!("    {}:", printable(fun))));
            let Some(mut own) = runs::read(value) else {
                // A render error is a list of texts.
                let texts =
                    value.as_array().and_then(|items| items.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
                let whole = block(
                    &texts
                        .filter(|_| result.status == ResultStatus::Failed)
                        .map_or(value.clone(), |texts| texts.join("\n").into()),
                );
                lines.extend(whole.lines().map(|line| format!("{}{line}", "    ".repeat(depth - 1))));
                continue;
            };
            milliseconds += own.iter().map(|state| state.milliseconds).sum::<f64>();
            own.iter_mut().for_each(runs::State::blur);
            tally.add(Tally::of(&own), 1);
            lines.extend(states::lines(&own, self.detail, depth));
        }
        lines.extend(result.reason.as_deref().map(|reason| block(&reason.into())));
        let group = self.groups.entry((status_of(result), tally, lines.join("\n"))).or_default();
        group.minions.push(minion.to_owned());
        group.slowest = group.slowest.max(milliseconds);
    }

    pub fn finish(mut self) {
        if self.at_end && [Out::Json, Out::Yaml].contains(&self.out) {
            self.print_document(&self.document.clone().into());
        }
        // The worst comes last, where a terminal still shows it.
        self.groups.sort_by_cached_key(|(status, tally, _), group| {
            (status != "succeeded", status == "failed", *tally, group.minions.iter().min().cloned())
        });
        let names = |group: &Group| some_names(&group.minions, group.minions.len());
        for ((_, _, lines), group) in self.groups.iter().filter(|((.., lines), _)| !lines.is_empty()) {
            print(&format!("{}:\n{lines}\n", style(names(group)).bold()));
        }
        let width = self.groups.values().map(|group| names(group).chars().count()).max().unwrap_or_default();
        let mut all = Tally::default();
        for ((status, tally, _), group) in &self.groups {
            all.add(*tally, group.minions.len());
            let tone = if status == "succeeded" { style(status).green() } else { style(status).red() };
            let at_most = group.minions.len() > 1;
            let time = format!("in {}{:.1} s", if at_most { "up to " } else { "" }, group.slowest / 1000.0);
            let states = Some(tally.words())
                .filter(|words| !words.is_empty())
                .map(|words| format!("  {words} {}", style(time).dim()));
            print(format!("{:width$}  {tone:9}{}", names(group), states.unwrap_or_default()).trim_end());
        }
        if self.seen.len() > 1 && all != Tally::default() {
            print(&format!("states on all {} minions: {}", self.seen.len(), all.words()));
        }
    }
}

/// As with Salt, a minion without a return has words in its place.
fn return_or_words(result: &ResultDocument) -> Value {
    match (&result.value, &result.reason) {
        (Some(value), _) => value.parse_exactly(),
        (None, Some(reason)) => json!(reason),
        (None, None) => json!(result.status),
    }
}

fn status_of(result: &ResultDocument) -> String {
    match result.progress {
        Some(progress) => format!("pending, {} of {} states", progress.done, progress.total),
        None => words(&result.status),
    }
}

/// What follows a minion's name and its colon.
fn nested(result: &ResultDocument) -> String {
    let head = match (&result.value, result.retcode) {
        (Some(_), _) if result.status == ResultStatus::Succeeded => String::new(),
        (Some(_), Some(retcode)) if retcode != 0 => format!(" failed, retcode {retcode}"),
        _ => format!(" {}", status_of(result)),
    };
    let mut lines = vec![head];
    lines.extend(result.value.as_ref().map(|value| block(&value.parse_exactly())));
    lines.extend(result.reason.as_deref().map(|reason| block(&reason.into())));
    lines.join("\n")
}
