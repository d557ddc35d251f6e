//! Reads the document of rules, and finds all of its mistakes.

use std::collections::HashSet;

use serde_json::Value;

use super::{Condition, Effect, Period, Rule};
use crate::{
    model::{
        Batch, Map, Target, TargetType,
        document::{Faults, Path},
    },
    salt::{
        Glob,
        matcher::{self, Matcher},
    },
};

const MAX_RULES: usize = 1000;
/// Each call is tried against all of it, on the runtime.
const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 64;
const MAX_APPROVALS: u64 = 10;
const CLIENTS: [&str; 4] = ["local", "ssh", "runner", "wheel"];

/// `compiles` has each target's regular expressions checked too.
pub(super) fn parse(document: &Value, compiles: bool, faults: &mut Faults) -> Vec<Rule> {
    let (root, mut names) = (Path::Root, HashSet::new());
    if !faults.check_fields(document, root, &["rules"]) {
        return Vec::new();
    }
    let path = root.key("rules");
    let given = document["rules"].as_array().filter(|given| given.len() <= MAX_RULES);
    let given = given.filter(|_| document.to_string().len() <= MAX_BYTES);
    let wanted = format!("a list of {MAX_RULES} rules at most, in {} KiB", MAX_BYTES >> 10);
    let mut rules = Vec::new();
    for (at, value) in faults.require(given, path, &wanted).into_iter().flatten().enumerate() {
        let path = path.index(at);
        if value["name"].as_str().is_some_and(|name| !names.insert(name)) {
            faults.add(path.key("name"), "an earlier rule has this name");
        }
        rules.extend(rule(value, path, compiles, faults));
    }
    rules
}

fn rule(value: &Value, path: Path, compiles: bool, faults: &mut Faults) -> Option<Rule> {
    faults.check_fields(value, path, &["name", "when", "unless", "then"]).then_some(())?;
    let is_name = |name: &&str| {
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    let wanted = format!("1 to {MAX_NAME_BYTES} letters, digits and ._-");
    let name = faults.require(value["name"].as_str().filter(is_name), path.key("name"), &wanted);
    let when = condition(&value["when"], path.key("when"), compiles, faults);
    let unless = value.get("unless").map(|unless| condition(unless, path.key("unless"), compiles, faults));
    if value["unless"].as_object().is_some_and(Map::is_empty) {
        faults.add(path.key("unless"), "is empty, so the rule would never apply");
    }
    let then = effect(&value["then"], path.key("then"), faults);
    Some(Rule { name: name?.to_owned(), when, unless, then: then? })
}

fn effect(value: &Value, path: Path, faults: &mut Faults) -> Option<Effect> {
    if value == "deny" {
        return Some(Effect::Deny);
    }
    let only = |name| value.get(name).filter(|_| value.as_object().is_some_and(|fields| fields.len() == 1));
    if let Some(count) = only("approvals") {
        let count = count.as_u64().filter(|count| (1..=MAX_APPROVALS).contains(count));
        let wanted = format!("a count from 1 to {MAX_APPROVALS}");
        return faults.require(count, path.key("approvals"), &wanted).map(|count| Effect::Approvals(count as usize));
    }
    let size = faults.require(only("max_batch"), path, "`deny`, or a map with either `approvals` or `max_batch`")?;
    let wanted = "a count from 1, or a percentage such as '10%'";
    faults.require(Batch::try_from(size.clone()).ok(), path.key("max_batch"), wanted).map(Effect::MaxBatch)
}

fn condition(value: &Value, path: Path, compiles: bool, faults: &mut Faults) -> Condition {
    faults.check_fields(value, path, &["fun", "user", "master", "client", "during", "tgt", "more_than"]);
    let [fun, user, master] = ["fun", "user", "master"].map(|field| {
        faults.one_or_more(value.get(field)?, path.key(field), |pattern, path, faults| {
            // No function or master has these in its name, so a list that is written so would never match.
            let is_one = |text: &&str| !text.is_empty() && (field == "user" || !text.contains([',', ' ']));
            faults.require(pattern.as_str().filter(is_one).map(Glob::new), path, "a glob, or a list of them")
        })
    });
    let client = value.get("client").and_then(|clients| {
        faults.one_or_more(clients, path.key("client"), |client, path, faults| {
            faults.require(CLIENTS.into_iter().find(|known| client == known), path, "local, ssh, runner or wheel")
        })
    });
    let during = value.get("during").and_then(|periods| faults.one_or_more(periods, path.key("during"), Period::parse));
    let tgt = value.get("tgt").and_then(|text| target(text, path.key("tgt"), compiles, faults));
    let more_than = value.get("more_than").and_then(|count| {
        let count = count.as_u64().and_then(|count| count.try_into().ok());
        faults.require(count, path.key("more_than"), "a number of minions")
    });
    Condition { fun, user, master, client, during, tgt, more_than }
}

fn target(value: &Value, path: Path, compiles: bool, faults: &mut Faults) -> Option<Target> {
    let text = faults.require(value.as_str().filter(|text| !text.trim().is_empty()), path, "a compound target")?;
    let target = Target::new(text, TargetType::Compound);
    // Nodegroups differ from master to master.
    let checked = match compiles && !text.contains("N@") {
        true => Matcher::new(&target, &Map::new()).map(drop),
        false => matcher::check(&target),
    };
    checked.inspect_err(|error| faults.add(path, error)).ok().map(|()| target)
}
