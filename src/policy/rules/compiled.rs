//! All rules of one revision.

use serde_json::{Value, json};

use super::{
    document::{self, Source},
    limit::Limit,
    rule::{Condition, Effect, Rule},
    verdict::{Candidates, Subject},
};
use crate::model::{MasterName, document::Faults};

/// One version of the document.
#[derive(Debug)]
pub struct Rules {
    /// 0 until one is stored.
    pub revision: i64,
    pub document: Value,
    pub(super) rules: Vec<Rule>,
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

    /// A document that cannot be read denies every call, since to skip a rule would allow too much.
    pub(in crate::policy) fn stored(revision: i64, text: &str) -> Self {
        let document = serde_json::from_str(text).unwrap_or_default();
        let mut faults = Faults::default();
        let mut rules = document::parse(&document, Source::Stored, &mut faults);
        if let Some(fault) = faults.0.first() {
            tracing::error!(revision, %fault, "the stored rules cannot be read, so every call is denied");
            let name = "(the stored rules cannot be read)".into();
            rules = vec![Rule { name, when: Condition::default(), unless: None, then: Effect::Deny, per: None }];
        }
        Self { revision, document, rules }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    pub fn has_limits(&self) -> bool {
        self.rules.iter().any(|rule| rule.then.is_limit())
    }

    pub fn has_exclusive(&self) -> bool {
        self.rules.iter().any(|rule| rule.then == Effect::Exclusive)
    }

    /// Each limit across jobs, as it binds a call that is not exempt from it. `masters` are all that there are.
    pub fn limits(&self, masters: &[MasterName]) -> Vec<Limit> {
        let limit = |rule: &Rule| Limit::new(rule, rule.unless.as_ref().filter(|own| own.has_only_tgt()), masters);
        self.rules.iter().filter(|rule| rule.then.is_limit()).map(limit).collect()
    }

    /// The rules that may apply to a call, going by all but its minions.
    pub fn candidates<'a>(&'a self, subject: &'a Subject<'a>) -> Candidates<'a> {
        Candidates::new(&self.rules, subject)
    }
}
