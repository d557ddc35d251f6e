//! A rule that holds across jobs: `max_unavailable` or `exclusive`.

use super::rule::{Condition, Effect, Rule};
use crate::model::{Batch, MasterName, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub rule: String,
    /// How many of each pool may be unavailable. `None` for `exclusive`.
    pub max_unavailable: Option<Batch>,
    pub scope: LimitScope,
    /// The masters on which it binds the call.
    pub binds: Vec<MasterName>,
}

/// The minions that a limit is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LimitScope {
    pub masters: Vec<MasterName>,
    /// `None` for all.
    pub tgt: Option<Target>,
    pub exempt: Option<Target>,
    /// The grain that divides them into pools.
    pub per: Option<String>,
}

impl Limit {
    /// `unless` is the rule's, if it holds for the call. `masters` are all that there are.
    pub(super) fn new(rule: &Rule, unless: Option<&Condition>, masters: &[MasterName]) -> Self {
        let globs = rule.when.master.as_ref();
        let is_meant = |name: &&MasterName| globs.is_none_or(|globs| globs.iter().any(|glob| glob.matches(name)));
        let masters = Vec::from_iter(masters.iter().filter(is_meant).cloned());
        Self {
            rule: rule.name.clone(),
            max_unavailable: if let Effect::MaxUnavailable(most) = rule.then { Some(most) } else { None },
            binds: masters.clone(),
            scope: LimitScope {
                masters,
                tgt: rule.when.tgt.clone(),
                exempt: unless.and_then(|unless| unless.tgt.clone()),
                per: rule.per.clone(),
            },
        }
    }

    /// Makes one limit of each rule, which binds wherever one of its own did.
    pub fn merge(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut merged = Vec::<Self>::new();
        for limit in all {
            let Some(known) = merged.iter_mut().find(|known| known.rule == limit.rule) else {
                merged.push(limit);
                continue;
            };
            known.scope.exempt.take_if(|_| limit.scope.exempt.is_none());
            known.binds.extend(limit.binds);
            known.binds.sort_unstable();
            known.binds.dedup();
        }
        merged
    }
}
