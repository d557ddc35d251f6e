//! What a list of permissions allows. Nothing here does I/O: the caller says which minions a target means.

#[cfg(test)]
mod differential;
mod directory;
mod invocation;
mod rule;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

pub use self::directory::Directory;
use self::{
    invocation::{Invocation, powerful_option},
    rule::{Problems, Rule, Scope},
};
use crate::model::{Call, Client, Target};

#[derive(Debug)]
pub struct Acl {
    perms: Vec<Value>,
    rules: Vec<Rule>,
    problems: Problems,
    sees_everyone: bool,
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

/// A call whose every function some entry permits. What is left to decide is where.
#[derive(Debug)]
pub struct Pending<'a>(Vec<Need<'a>>);

/// A function or an option, and the rules of which one must cover the call's minions.
#[derive(Debug)]
struct Need<'a> {
    what: String,
    rules: Vec<&'a Rule>,
}

impl Acl {
    /// Entries, or parts of them, that are wrong permit nothing.
    pub fn new(perms: Vec<Value>) -> Self {
        let (rules, problems) = parse(&perms);
        let opens_all_jobs = |rule: &Rule| match &rule.scope {
            Scope::EveryMinion | Scope::Client(Client::Runner) => rule.is_unlimited(),
            Scope::Module(module) => module == "jobs" && rule.is_unlimited(),
            _ => false,
        };
        Self { sees_everyone: rules.iter().any(opens_all_jobs), perms, rules, problems }
    }

    /// The first thing that is wrong, if anything is.
    pub fn validate(perms: &[Value]) -> Result<(), String> {
        parse(perms).1.first().map_or(Ok(()), Err)
    }

    pub fn perms(&self) -> &[Value] {
        &self.perms
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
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

    /// Checks all of a call but its target.
    pub fn check(&self, call: &Call) -> Result<Pending<'_>, Refusal> {
        let mut needs = Vec::new();
        for invocation in Invocation::all_of(call).map_err(Refusal::Malformed)? {
            if self.problems.block(invocation.fun) {
                let why = "a permission for this function is malformed";
                return Err(Refusal::Denied(Denial { what: invocation.fun.to_owned(), why }));
            }
            let why = "no permission covers this function with these arguments";
            needs.push(self.need(invocation.fun.to_owned(), why, |rule| rule.permits(&invocation))?);
        }
        if let Some(option) = powerful_option(call).filter(|_| call.client == Client::Local) {
            let (what, why) = (format!("{} with {option}", call.fun), "this option needs the permission `.*`");
            let on_minions = |rule: &Rule| matches!(rule.scope, Scope::EveryMinion | Scope::Minions(_));
            needs.push(self.need(what, why, |rule| on_minions(rule) && rule.is_unlimited())?);
        }
        Ok(Pending(needs))
    }

    fn need(&self, what: String, why: &'static str, permits: impl Fn(&Rule) -> bool) -> Result<Need<'_>, Refusal> {
        let mut rules = Vec::new();
        for rule in self.rules.iter().filter(|rule| permits(rule)) {
            if minions_of(rule).is_none() {
                return Ok(Need { what, rules: vec![rule] });
            }
            rules.push(rule);
        }
        if rules.is_empty() { Err(Refusal::Denied(Denial { what, why })) } else { Ok(Need { what, rules }) }
    }
}

impl<'a> Pending<'a> {
    /// The targets that [`Pending::settle`] has to know. With none, the call's own target does not matter either.
    pub fn targets(&self) -> Vec<&'a Target> {
        self.0.iter().flat_map(|need| &need.rules).filter_map(|rule| minions_of(rule)).collect()
    }

    /// Gives, for each function, the place of the entry that permits it on all of the minions.
    /// As in Salt, two entries do not add up to cover one target.
    pub fn settle(self, minions: &BTreeSet<String>, resolved: &Resolved) -> Result<Vec<(String, usize)>, Denial> {
        let covers = |rule: &&Rule| {
            minions_of(rule).is_none_or(|target| resolved.get(target).is_some_and(|own| minions.is_subset(own)))
        };
        let settle = |Need { what, rules }| match rules.into_iter().find(covers) {
            Some(rule) => Ok((what, rule.entry)),
            None => Err(Denial { what, why: "no one permission for it covers all of the target's minions" }),
        };
        self.0.into_iter().map(settle).collect()
    }
}

fn parse(perms: &[Value]) -> (Vec<Rule>, Problems) {
    let mut problems = Problems::default();
    let rules = perms.iter().enumerate().filter_map(|(entry, value)| Rule::parse(entry, value, &mut problems));
    (rules.filter(|rule| !rule.permits_nothing()).collect(), problems)
}

fn minions_of(rule: &Rule) -> Option<&Target> {
    match &rule.scope {
        Scope::Minions(target) => Some(target),
        _ => None,
    }
}
