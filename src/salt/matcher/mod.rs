//! Decides which minions a target means, as the minions themselves do. The ACL relies on it, so a target that Salt
//! could read in two ways is refused.

mod budget;
mod compound;
mod error;
mod logic;
mod node;
mod nodegroups;
mod py_regex;
mod subdict;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use self::{
    budget::{Budget, NAME_IN_LIST},
    error::invalid,
    node::{GrainTest, Node},
};
pub use self::{
    error::TargetError,
    node::{Facts, GrainTerm},
    nodegroups::expand_nodegroups,
    py_regex::PyRegex,
    subdict::traverse,
};
use crate::{
    model::{Expression, Map, Target, TargetType},
    tasks::Offload,
};

/// The time to match one target against all minions.
const MAX_TIME: Duration = Duration::from_secs(5);
const QUICK_TIME: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Matcher {
    root: Arc<Node>,
    time_left: Mutex<Duration>,
}

/// Refuses a target that is too large, or wrong whatever the master's settings. It compiles nothing, so it may run on
/// the runtime.
pub fn check(target: &Target) -> Result<(), TargetError> {
    parse(target).map(drop)
}

/// Whether a target with no nodegroup in it means each id. `None` where that hangs on grains or pillar.
pub async fn match_ids(target: Target, ids: BTreeSet<String>) -> Result<BTreeMap<String, Option<bool>>, TargetError> {
    evaluate(target, move |matcher| {
        let verdict = |id: &String| (id.clone(), matcher.matches(&Facts { id, grains: None, pillar: None }));
        ids.iter().map(verdict).collect()
    })
    .await
}

impl Matcher {
    /// This and matching can take long. On the runtime, use [`evaluate`].
    pub fn new(target: &Target, nodegroups: &Map) -> Result<Self, TargetError> {
        let root = parse(&expand_nodegroups(target, nodegroups)?)?;
        let reason = root.find(|node| match node {
            Node::Unsupported(reason) => Some(reason.clone()),
            Node::Pcre(regex) => regex.compiled().err().map(|error| error.to_string()),
            _ => None,
        });
        reason.map_or(Ok(Self { root: root.into(), time_left: MAX_TIME.into() }), |reason| {
            Err(TargetError::Unsupported(reason))
        })
    }

    /// The same target, with all of its time for matching left.
    pub fn fresh(&self) -> Self {
        Self { root: self.root.clone(), time_left: MAX_TIME.into() }
    }

    /// Whether grains or pillar can matter.
    pub fn needs_data(&self) -> bool {
        self.needs_grains() || self.needs_pillar()
    }

    pub fn needs_grains(&self) -> bool {
        self.root.find(|node| matches!(node, Node::Grain(_) | Node::Network(_)).then_some(())).is_some()
    }

    pub fn needs_pillar(&self) -> bool {
        self.root.find(|node| matches!(node, Node::Pillar(_)).then_some(())).is_some()
    }

    /// `None` if data that would tell is missing, or a limit on the work was reached.
    pub fn matches(&self, minion: &Facts) -> Option<bool> {
        self.matches_by(minion, &mut |term| term.matches(minion.grains?))
    }

    /// As [`Matcher::matches`], for a caller who has the grains in a form of its own.
    pub fn matches_by(&self, minion: &Facts, grains: GrainTest) -> Option<bool> {
        let mut time_left = Some(self.time_left.lock()).filter(|left| !left.is_zero())?;
        let deadline = Instant::now() + *time_left;
        let answer = self.root.matches(minion, grains, deadline);
        *time_left = deadline.saturating_duration_since(Instant::now());
        answer
    }

    /// From then on, [`Matcher::matches`] gives `None`.
    pub fn is_out_of_time(&self) -> bool {
        self.time_left.lock().is_zero()
    }
}

/// Compiles a target whose nodegroups are expanded, and runs `scan` with it, off the runtime.
///
/// A target that proves slow starts again in a queue of its own, so that quick ones never wait for it.
pub async fn evaluate<T: Send + 'static>(
    target: Target,
    scan: impl Fn(&Matcher) -> T + Send + Sync + 'static,
) -> Result<T, TargetError> {
    static QUICK: Offload = Offload::new(8);
    static SLOW: Offload = Offload::new(1);
    let attempt = Arc::new(move |time| {
        let matcher = Matcher { time_left: Mutex::new(time), ..Matcher::new(&target, &Map::new())? };
        Ok(Some(scan(&matcher)).filter(|_| !matcher.is_out_of_time()))
    });
    for (threads, time) in [(&QUICK, QUICK_TIME), (&SLOW, MAX_TIME)] {
        let attempt = attempt.clone();
        if let Some(found) = threads.run(move || attempt(time)).await? {
            return Ok(found);
        }
    }
    invalid(format!("the target takes more than {} seconds to match", MAX_TIME.as_secs()))
}

fn parse(target: &Target) -> Result<Node, TargetError> {
    use TargetType::*;
    let budget = &mut Budget::new();
    match (&target.tgt, target.tgt_type) {
        (_, Compound | CompoundPillarExact) => {
            compound::parse(&compound::words(&target.tgt), target.tgt_type == CompoundPillarExact, budget)
        }
        (Expression::List(ids), List) if ids.is_empty() => invalid("the list of minions is empty"),
        (Expression::List(ids), List) => {
            budget.spend(ids.len() * NAME_IN_LIST)?;
            Ok(Node::List(ids.iter().cloned().collect()))
        }
        (Expression::List(_), kind) => invalid(format!("a {kind} target is a string, not a list")),
        (Expression::Text(text), _) if text.is_empty() => invalid("the target is empty"),
        (Expression::Text(text), kind) => match target.delimiter.as_deref().unwrap_or(":") {
            delimiter if delimiter != ":" && matches!(kind, PillarPcre | PillarExact) => {
                Ok(Node::Unsupported(format!("the master takes the delimiter of a {kind} target, and minions do not")))
            }
            delimiter => Node::term(kind, text, delimiter, budget),
        },
    }
}
