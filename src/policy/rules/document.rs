//! Reads the document of rules, and finds all of its mistakes.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    period::Period,
    rule::{Condition, Effect, FunctionGlob, Rule},
};
use crate::{
    model::{
        Batch, Map, Target, TargetType,
        document::{Faults, Path},
    },
    salt::{
        Glob, is_grain_name,
        matcher::{self, Matcher},
    },
};

const MAX_RULES: usize = 1000;
/// Each call is tried against all of it, on the runtime.
const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 64;
const MAX_APPROVALS: u64 = 10;
const COUNT_OR_SHARE: &str = "a count from 1, or a percentage such as '10%'";
const CLIENTS: [&str; 4] = ["local", "ssh", "runner", "wheel"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// It is about to be stored, so each target is compiled, and what cannot mean what it says is a mistake.
    New,
    Stored,
}

pub(super) fn parse(document: &Value, source: Source, faults: &mut Faults) -> Vec<Rule> {
    let root = Path::Root;
    let mut names = HashSet::new();
    if !faults.check_fields(document, root, &["rules"]) {
        return Vec::new();
    }
    let path = root.key("rules");
    let given = document["rules"].as_array().filter(|given| given.len() <= MAX_RULES);
    let given = given.filter(|_| source == Source::Stored || document.to_string().len() <= MAX_BYTES);
    let wanted = format!("a list of {MAX_RULES} rules at most, in {} KiB", MAX_BYTES >> 10);
    let mut rules = Vec::new();
    for (at, value) in faults.require(given, path, &wanted).into_iter().flatten().enumerate() {
        let path = path.index(at);
        if value["name"].as_str().is_some_and(|name| !names.insert(name)) {
            faults.add(path.key("name"), "an earlier rule has this name");
        }
        rules.extend(rule(value, path, source, faults));
    }
    rules
}

fn rule(value: &Value, path: Path, source: Source, faults: &mut Faults) -> Option<Rule> {
    faults.check_fields(value, path, &["name", "when", "unless", "then"]).then_some(())?;
    let is_name = |name: &&str| {
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
    };
    let wanted = format!("1 to {MAX_NAME_BYTES} letters, digits and ._-");
    let name = faults.require(value["name"].as_str().filter(is_name), path.key("name"), &wanted);
    let when = condition(&value["when"], path.key("when"), source, faults);
    let unless = value.get("unless").map(|unless| condition(unless, path.key("unless"), source, faults));
    if value["unless"].as_object().is_some_and(Map::is_empty) {
        faults.add(path.key("unless"), "is empty, so the rule would never apply");
    }
    let then = effect(&value["then"], path.key("then"), faults);
    if source == Source::New {
        check_meaning(value, &when, then, path, faults);
    }
    Some(Rule {
        name: name?.to_owned(),
        when,
        unless,
        then: then?,
        per: value["then"]["per"].as_str().map(str::to_owned),
    })
}

fn check_meaning(rule: &Value, when: &Condition, then: Option<Effect>, path: Path, faults: &mut Faults) {
    let is_wheel_alone = when.client.as_ref().is_some_and(|clients| clients.iter().all(|client| *client == "wheel"));
    let has_no_minions =
        when.client.as_ref().is_some_and(|own| !own.iter().any(|client| ["local", "ssh"].contains(client)));
    if rule["when"] == rule["unless"] && rule["when"].as_object().is_some_and(|fields| !fields.is_empty()) {
        faults.add(path.key("unless"), "is the same as when, so the rule would never apply");
    } else if is_wheel_alone && when.is_about_minions() {
        faults.add(path.key("when"), "a wheel function has no minions, so tgt and more_than would never hold");
    } else if has_no_minions && when.test == Some(true) {
        faults.add(path.key("when"), "only a call to minions is a test run, so the rule would never apply");
    } else if has_no_minions && matches!(then, Some(Effect::MaxBatch(_))) {
        faults.add(path.key("then"), "a runner or a wheel function has no batches");
    } else if has_no_minions && then.is_some_and(Effect::is_limit) {
        faults.add(path.key("then"), "a runner or a wheel function has no minions to count or to hold");
    }
}

pub fn has_eauth(user: &str) -> bool {
    user.starts_with('*') || user.split_once(':').is_some_and(|(eauth, name)| !eauth.is_empty() && !name.is_empty())
}

/// Why a glob matches nothing, or less than it seems to.
fn check_glob(field: &str, text: &str) -> Result<(), String> {
    let is_regex = text.contains(['\\', '^', '$', '(', '|', '{', '+']) || text.starts_with(".*");
    match field {
        "user" if !has_eauth(text) => Err(format!("needs its eauth, as in local:{text:.64}, or *:{text:.64} for any")),
        "user" => Ok(()),
        _ if is_regex => Err("is a glob, and no regular expression; give a list for several".into()),
        "fun" if !text.contains(['.', '*', '?', '[']) => {
            Err(format!("matches no module.function; for a module write {text:.64}.*"))
        }
        _ => Ok(()),
    }
}

fn effect(value: &Value, path: Path, faults: &mut Faults) -> Option<Effect> {
    if value == "deny" {
        return Some(Effect::Deny);
    } else if value == "exclusive" {
        return Some(Effect::Exclusive);
    } else if let Some(most) = value.get("max_unavailable") {
        faults.check_fields(value, path, &["max_unavailable", "per"]);
        if let Some(per) = value.get("per") {
            faults.require(per.as_str().filter(|name| is_grain_name(name)), path.key("per"), "the name of a grain");
        }
        let most = faults.require(Batch::try_from(most.clone()).ok(), path.key("max_unavailable"), COUNT_OR_SHARE);
        return most.map(Effect::MaxUnavailable);
    }
    let only = |name| value.get(name).filter(|_| value.as_object().is_some_and(|fields| fields.len() == 1));
    if let Some(count) = only("approvals") {
        let count = count.as_u64().filter(|count| (1..=MAX_APPROVALS).contains(count));
        let wanted = format!("a count from 1 to {MAX_APPROVALS}");
        return faults.require(count, path.key("approvals"), &wanted).map(|count| Effect::Approvals(count as usize));
    }
    let wanted = "`deny`, `exclusive`, or a map with one of `approvals`, `max_batch` and `max_unavailable`";
    let size = faults.require(only("max_batch"), path, wanted)?;
    faults.require(Batch::try_from(size.clone()).ok(), path.key("max_batch"), COUNT_OR_SHARE).map(Effect::MaxBatch)
}

fn condition(value: &Value, path: Path, source: Source, faults: &mut Faults) -> Condition {
    const FIELDS: [&str; 9] = ["fun", "user", "master", "client", "action", "test", "during", "tgt", "more_than"];
    faults.check_fields(value, path, &FIELDS);
    let [fun, user, master, action] = ["fun", "user", "master", "action"].map(|field| {
        faults.one_or_more(value.get(field)?, path.key(field), |pattern, path, faults| {
            // A comma or a space means a list that was written as one text. Only a user's name can have them.
            let is_one = |text: &&str| !text.is_empty() && (field == "user" || !text.contains([',', ' ']));
            let text = faults.require(pattern.as_str().filter(is_one), path, "a glob, or a list of them")?;
            if let Err(why) = check_glob(field, text)
                && source == Source::New
            {
                faults.add(path, why);
            }
            Some(text.to_owned())
        })
    });
    let [user, master, action] =
        [user, master, action].map(|texts| Some(texts?.iter().map(|text| Glob::new(text)).collect()));
    let function = |text: &String| FunctionGlob {
        whole: Glob::new(text),
        module: Glob::new(text.split('.').next().unwrap_or_default()),
    };
    let fun = fun.map(|texts| texts.iter().map(function).collect());
    let test = value.get("test").and_then(|test| faults.require(test.as_bool(), path.key("test"), "true or false"));
    let client = value.get("client").and_then(|clients| {
        faults.one_or_more(clients, path.key("client"), |client, path, faults| {
            faults.require(CLIENTS.into_iter().find(|known| client == known), path, "local, ssh, runner or wheel")
        })
    });
    let during = value.get("during").and_then(|periods| faults.one_or_more(periods, path.key("during"), Period::parse));
    let tgt = value.get("tgt").and_then(|text| target(text, path.key("tgt"), source, faults));
    let more_than = value.get("more_than").and_then(|count| {
        let count = count.as_u64().and_then(|count| count.try_into().ok());
        faults.require(count, path.key("more_than"), "a number of minions")
    });
    Condition { fun, test, action, user, master, client, during, tgt, more_than }
}

fn target(value: &Value, path: Path, source: Source, faults: &mut Faults) -> Option<Target> {
    let text = faults.require(value.as_str().filter(|text| !text.trim().is_empty()), path, "a compound target")?;
    let target = Target::new(text, TargetType::Compound);
    // Nodegroups differ from master to master.
    let checked = match source == Source::New && !text.contains("N@") {
        true => Matcher::new(&target, &Map::new()).map(drop),
        false => matcher::check(&target),
    };
    checked.inspect_err(|error| faults.add(path, error)).ok().map(|()| target)
}
