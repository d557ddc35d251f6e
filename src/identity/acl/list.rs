//! A whole list of permissions, and the check of a call against it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    options::{self, privileged_option},
    pattern::Matching,
    rule::{Problems, Right, Rule, Scope},
};
use crate::{
    model::{Call, Client, MasterName, Target},
    salt::{
        Glob,
        invocation::Invocation,
        runs::{self, Cause, Place},
    },
};

/// `{'@master': {GLOB: [ENTRY…]}}` holds entries for some masters only.
const ON_MASTERS: &str = "@master";

#[derive(Debug)]
pub struct Acl {
    perms: Vec<Value>,
    matching: Matching,
    rules: Vec<Rule>,
    problems: Problems,
    sees_everyone: bool,
    /// The entries for some masters. They count only in what [`Acl::on`] gives.
    on_some: Vec<(Glob, Vec<Value>)>,
    by_master: Mutex<HashMap<MasterName, Arc<Acl>>>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The call is wrong, whoever makes it.
    Malformed(String),
    Denied(Denial),
}

#[derive(Debug, PartialEq)]
pub struct Denial {
    /// A function, or an option of the call.
    pub what: String,
    pub why: &'static str,
}

/// The minions that targets mean. One that is missing means none.
pub type Resolved<'a> = HashMap<&'a Target, BTreeSet<String>>;

/// A call whose functions are all permitted somewhere. Its target is still to be checked.
#[derive(Debug)]
pub struct Pending<'a> {
    needs: Vec<Requirement<'a>>,
}

/// A function or an option, and the rules of which one must cover the call's minions.
#[derive(Debug)]
struct Requirement<'a> {
    what: String,
    rules: Vec<&'a Rule>,
}

/// The entries in a text as people type it: one plain entry, or YAML for a map, a list or an entry in quotes.
pub fn typed_entries(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim();
    if text.starts_with(['{', '[', '\'', '"']) || text.starts_with("- ") || text.contains(": ") {
        match crate::model::yaml::parse(text).map_err(|error| format!("{error} (quote what begins with @ or *)"))? {
            Value::Array(entries) => Ok(entries),
            entry => Ok(vec![entry]),
        }
    } else if text.contains(' ') || text.contains(',') && !text.contains('{') {
        Err("give each permission by itself, or a list in brackets".into())
    } else {
        Ok(vec![text.into()])
    }
}

impl Acl {
    /// Entries, or parts of them, that are wrong permit nothing.
    pub fn new(perms: Vec<Value>, matching: Matching) -> Self {
        let (rules, problems) = parse(&perms, matching);
        let opens_all_jobs = |rule: &Rule| match &rule.scope {
            Scope::EveryMinion | Scope::Client(Client::Runner) => rule.is_unlimited(),
            Scope::Module(module) => module == "jobs" && rule.is_unlimited(),
            _ => false,
        };
        let on_some = perms.iter().filter_map(|entry| on_masters(entry)?.ok()).flatten();
        let on_some = on_some.map(|(glob, entries)| (Glob::new(glob), entries.to_vec())).collect();
        Self {
            sees_everyone: rules.iter().any(opens_all_jobs),
            on_some,
            by_master: Mutex::default(),
            perms,
            matching,
            rules,
            problems,
        }
    }

    /// Permits every call.
    pub fn unlimited() -> Self {
        Self::new([".*", "@runner", "@wheel"].map(Value::from).into(), Matching::Exact)
    }

    /// The permissions that hold on one master. On `*` those hold that hold on every master.
    pub fn on(self: &Arc<Self>, master: &MasterName) -> Arc<Self> {
        if self.on_some.is_empty() {
            return self.clone();
        }
        // To a glob such as `?`, the name `*` is a master like any other.
        let applies = |glob: &Glob| glob.matches(master) && (!master.is_several() || glob.matches(""));
        let narrow = || {
            let own = self.on_some.iter().filter(|(glob, _)| applies(glob)).flat_map(|(_, entries)| entries);
            Arc::new(Self::new(
                self.perms.iter().chain(own).filter(|entry| on_masters(entry).is_none()).cloned().collect(),
                self.matching,
            ))
        };
        self.by_master.lock().entry(master.clone()).or_insert_with(narrow).clone()
    }

    /// The first thing that is wrong, if anything is.
    pub fn validate(perms: &[Value], matching: Matching) -> Result<(), String> {
        for (glob, entries) in perms.iter().filter_map(on_masters).collect::<Result<Vec<_>, _>>()?.into_iter().flatten()
        {
            let nested = entries
                .iter()
                .any(|entry| on_masters(entry).is_some())
                .then(|| format!("{ON_MASTERS} cannot hold another"));
            let (rules, problems) = parse(entries, matching);
            let has_own = rules.iter().any(|rule| matches!(rule.scope, Scope::Own(_)));
            let misplaced = has_own.then(|| "@saltgate covers all masters, so it cannot stand here".to_owned());
            if let Some(problem) = nested.or(misplaced).or_else(|| problems.first()) {
                return Err(format!("{ON_MASTERS} {glob}: {problem}"));
            }
        }
        parse(perms, matching).1.first().map_or(Ok(()), Err)
    }

    pub fn perms(&self) -> &[Value] {
        &self.perms
    }

    pub fn is_unlimited_on_minions(&self) -> bool {
        self.rules.iter().any(|rule| rule.scope == Scope::EveryMinion && rule.is_unlimited())
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.on_some.iter().all(|(_, entries)| entries.is_empty())
    }

    pub fn sees_everyone(&self) -> bool {
        self.sees_everyone
    }

    pub fn may_post_returns(&self) -> bool {
        self.rules.iter().any(|rule| rule.scope == Scope::Returns)
    }

    pub fn may_fire_events(&self) -> bool {
        self.rules.iter().any(|rule| rule.scope == Scope::Events)
    }

    /// Whether any entry is not one of saltgate's own rights.
    pub fn has_more_than_rights(&self) -> bool {
        !self.on_some.is_empty() || self.rules.iter().any(|rule| !matches!(rule.scope, Scope::Own(_)))
    }

    pub fn rights(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| if let Scope::Own(rights) = &rule.scope { rights.as_slice() } else { &[] })
    }

    pub fn has(&self, right: Right) -> bool {
        let name = right.to_string();
        self.rights().any(|own| *own == name)
    }

    pub fn may_run(&self, action: &str) -> bool {
        self.rights().filter_map(|right| right.strip_prefix("run.")).any(|glob| Glob::new(glob).matches(action))
    }

    /// The targets whose minions the user may know of. `None` for all minions.
    pub fn reach(&self) -> Option<Vec<&Target>> {
        let lists_keys = |rule: &Rule| match &rule.scope {
            Scope::Client(client) => *client == Client::Wheel && rule.is_unlimited(),
            Scope::Module(module) => module == "key" && rule.is_unlimited(),
            scope => *scope == Scope::EveryMinion,
        };
        let all = self.sees_everyone || self.rules.iter().any(lists_keys);
        (!all).then(|| self.rules.iter().filter_map(minions_of).collect())
    }

    /// Checks everything except the call's target.
    pub fn check(&self, call: &Call) -> Result<Pending<'_>, Refusal> {
        options::check_known(call).map_err(Refusal::Malformed)?;
        let invocations = Invocation::all_of(call).map_err(Refusal::Malformed)?;
        let mut needs = Vec::new();
        for run in runs::of(call, &invocations).iter().filter(|run| run.needs_permission()) {
            let invocation = &invocations[run.invocation];
            let what = run.describe(invocation.fun);
            // The master checks its own users' calls again, and knows no aliases.
            let is_spelt = run.cause == Cause::Called && self.matching == Matching::Salt;
            let names = if is_spelt { vec![invocation.fun.to_owned()] } else { run.names() };
            if names.iter().any(|fun| self.problems.block(fun)) {
                return Err(Refusal::Denied(Denial { what, why: "a permission for this function is malformed" }));
            }
            let why = match (run.cause, run.client, run.place) {
                (Cause::Called, ..) => "no permission covers this function with these arguments",
                (_, Client::Local, Place::Unknown) => "no permission covers it with any arguments on every minion",
                _ => "no permission covers it with any arguments",
            };
            needs.push(self.need(what, why, |rule| rule.permits(run, &names, invocation))?);
        }
        if let Some(option) = privileged_option(call).filter(|_| call.client == Client::Local) {
            let what = format!("{} with {option}", call.fun);
            let why = "this option needs the permission `.*`";
            let on_minions = |rule: &Rule| matches!(rule.scope, Scope::EveryMinion | Scope::Minions(_));
            needs.push(self.need(what, why, |rule| on_minions(rule) && rule.is_unlimited())?);
        }
        Ok(Pending { needs })
    }

    fn need(
        &self,
        what: String,
        why: &'static str,
        permits: impl Fn(&Rule) -> bool,
    ) -> Result<Requirement<'_>, Refusal> {
        let mut rules = Vec::new();
        for rule in self.rules.iter().filter(|rule| permits(rule)) {
            if minions_of(rule).is_none() {
                return Ok(Requirement { what, rules: vec![rule] });
            }
            rules.push(rule);
        }
        if rules.is_empty() { Err(Refusal::Denied(Denial { what, why })) } else { Ok(Requirement { what, rules }) }
    }
}

impl<'a> Pending<'a> {
    /// The targets that [`Pending::check_minions`] has to know. With none, the call's own target does not matter
    /// either.
    pub fn targets(&self) -> Vec<&'a Target> {
        self.targets_by_function().flatten().collect()
    }

    /// For each function, the targets on which it is permitted. With none, it is on all minions.
    pub fn targets_by_function(&self) -> impl Iterator<Item = Vec<&'a Target>> {
        self.needs.iter().map(|need| need.rules.iter().filter_map(|rule| minions_of(rule)).collect())
    }

    /// Gives, for each function, the index of the entry that permits it on all of the minions.
    /// As in Salt, two entries do not add up to cover one target.
    pub fn check_minions(
        self,
        minions: &BTreeSet<String>,
        resolved: &Resolved,
    ) -> Result<Vec<(String, usize)>, Denial> {
        let covers = |rule: &&Rule| {
            minions_of(rule).is_none_or(|target| resolved.get(target).is_some_and(|own| minions.is_subset(own)))
        };
        let check_minions = |Requirement { what, rules }| match rules.into_iter().find(covers) {
            Some(rule) => Ok((what, rule.entry)),
            None => Err(Denial { what, why: "no one permission for it covers all of the target's minions" }),
        };
        self.needs.into_iter().map(check_minions).collect()
    }
}

fn parse(perms: &[Value], matching: Matching) -> (Vec<Rule>, Problems) {
    let mut problems = Problems::default();
    let bare = perms.iter().enumerate().filter(|(_, value)| on_masters(value).is_none());
    let rules = bare.filter_map(|(entry, value)| Rule::parse(entry, value, matching, &mut problems));
    (rules.filter(|rule| !rule.permits_nothing()).collect(), problems)
}

type OnMasters<'a> = Vec<(&'a str, &'a [Value])>;

/// `None` for any other entry. With a list of functions, `@master` is a runner module of that name, as in Salt.
fn on_masters(entry: &Value) -> Option<Result<OnMasters<'_>, String>> {
    let by_glob = entry.as_object().filter(|fields| fields.len() == 1)?.get(ON_MASTERS)?.as_object()?;
    let wrong = |glob| format!("{ON_MASTERS} {glob}: give a list of permissions");
    let each = by_glob
        .iter()
        .map(|(glob, entries)| Ok((glob.as_str(), entries.as_array().ok_or_else(|| wrong(glob))?.as_slice())));
    Some(each.collect())
}

fn minions_of(rule: &Rule) -> Option<&Target> {
    match &rule.scope {
        Scope::Minions(target) => Some(target),
        _ => None,
    }
}
