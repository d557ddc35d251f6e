//! One rule, with its globs compiled.

use super::period::Period;
use crate::{
    model::{Batch, Target},
    salt::Glob,
};

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub when: Condition,
    pub unless: Option<Condition>,
    pub then: Effect,
    /// The grain that divides the minions of a `max_unavailable` into pools.
    pub per: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Deny,
    MaxBatch(Batch),
    Approvals(usize),
    MaxUnavailable(Batch),
    Exclusive,
}

impl Effect {
    /// Whether it holds across jobs.
    pub fn is_limit(self) -> bool {
        matches!(self, Self::MaxUnavailable(_) | Self::Exclusive)
    }

    /// Whether only a call to minions can keep to it.
    pub fn needs_minions(self) -> bool {
        self.is_limit() || matches!(self, Self::MaxBatch(_))
    }
}

/// Holds when each of its fields does. A list holds when any of its items does.
#[derive(Debug, Default)]
pub struct Condition {
    pub fun: Option<Vec<FunctionGlob>>,
    pub test: Option<bool>,
    pub action: Option<Vec<Glob>>,
    pub user: Option<Vec<Glob>>,
    pub master: Option<Vec<Glob>>,
    pub client: Option<Vec<&'static str>>,
    pub during: Option<Vec<Period>>,
    pub tgt: Option<Target>,
    pub more_than: Option<usize>,
}

#[derive(Debug)]
pub struct FunctionGlob {
    pub whole: Glob,
    /// The part before the dot.
    pub module: Glob,
}

impl Condition {
    pub fn has_only_tgt(&self) -> bool {
        matches!(
            self,
            Self {
                fun: None,
                test: None,
                action: None,
                user: None,
                master: None,
                client: None,
                during: None,
                tgt: Some(_),
                more_than: None
            }
        )
    }

    pub fn is_about_minions(&self) -> bool {
        self.tgt.is_some() || self.more_than.is_some()
    }
}
