//! Rules: limits that hold for every caller, after the ACL has allowed a call.

mod document;
mod enforce;
mod period;
mod survey;
#[cfg(test)]
mod tests;
mod verdict;

use serde_json::{Value, json};

use self::{document::Source, period::Period, verdict::Candidates};
pub use self::{
    survey::{Survey, survey},
    verdict::{Denied, Subject},
};
use crate::{
    model::{Batch, Target, document::Faults},
    salt::Glob,
};

/// One version of the document.
#[derive(Debug)]
pub struct Rules {
    /// 0 until one is stored.
    pub revision: i64,
    pub document: Value,
    rules: Vec<Rule>,
}

#[derive(Debug)]
struct Rule {
    name: String,
    when: Condition,
    unless: Option<Condition>,
    then: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Deny,
    MaxBatch(Batch),
    Approvals(usize),
}

/// Holds when each of its fields does. A list holds when any of its items does.
#[derive(Debug, Default)]
struct Condition {
    fun: Option<Vec<FunctionGlob>>,
    test: Option<bool>,
    action: Option<Vec<Glob>>,
    user: Option<Vec<Glob>>,
    master: Option<Vec<Glob>>,
    client: Option<Vec<&'static str>>,
    during: Option<Vec<Period>>,
    tgt: Option<Target>,
    more_than: Option<usize>,
}

#[derive(Debug)]
struct FunctionGlob {
    whole: Glob,
    /// The part before the dot.
    module: Glob,
}

impl Default for Rules {
    fn default() -> Self {
        Self { revision: 0, document: json!({"rules": []}), rules: Vec::new() }
    }
}

impl Rules {
    /// Adds each mistake to `faults`. This compiles regular expressions, so keep it off the runtime.
    pub fn check(document: &Value, faults: &mut Faults) {
        document::parse(document, Source::New, faults);
    }

    /// A later release may store what this one cannot read. To skip that would allow too much, so it denies all.
    pub(super) fn stored(revision: i64, text: &str) -> Self {
        let document = serde_json::from_str(text).unwrap_or_default();
        let mut faults = Faults::default();
        let mut rules = document::parse(&document, Source::Stored, &mut faults);
        if let Some(fault) = faults.0.first() {
            tracing::error!(revision, %fault, "the stored rules cannot be read, so every call is denied");
            let name = "(the stored rules cannot be read)".into();
            rules = vec![Rule { name, when: Condition::default(), unless: None, then: Effect::Deny }];
        }
        Self { revision, document, rules }
    }

    /// The rules that may apply to a call, going by all but its minions.
    pub fn candidates<'a>(&'a self, subject: &'a Subject<'a>) -> Candidates<'a> {
        Candidates::new(&self.rules, subject)
    }
}
