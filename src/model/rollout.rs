//! What makes a call a rollout, and the steps that a rollout goes through.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

pub use super::period::Period;
use super::{
    Batch, Map, Timestamp, User,
    deploy::{RollbackCall, StepCall},
    present,
};

const MAX_WAVES: usize = 100;

/// It is stored and shown as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct RolloutOptions {
    /// A `batch` that is a list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore)]
    #[schema(value_type = Vec<Value>)]
    pub waves: Vec<Batch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_failures: Option<Budget>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Box<Check>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliver_within: Option<Period>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_after: Option<Timestamp>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
    /// Calls at the start of each minion's turn.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<StepCall>,
    /// Calls at the end of each minion's turn, once its job and its check have succeeded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<StepCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Box<RollbackCall>>,
    /// Compound targets. Minions go in the order of the first that means them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<String>,
    /// A grain. Two minions with the same value are never at work together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_per: Option<String>,
    /// The rules that slow it down, or have it hold its minions. No caller sets it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub rules: BTreeSet<String>,
    /// What the rules ask for. No caller sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    /// Of a batch of reboots that has no `check`: how long each host is waited for. No caller sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboot_within: Option<Period>,
}

impl RolloutOptions {
    /// Whether a minion's success counts only once something more has been seen of it, or done for it.
    pub fn awaits_verdict(&self) -> bool {
        self.check.is_some() || self.reboot_within.is_some() || !self.after.is_empty()
    }

    pub fn has_steps(&self) -> bool {
        !(self.before.is_empty() && self.after.is_empty())
    }

    /// Whether a minion whose turn ends early is left drained.
    pub fn drains(&self) -> bool {
        !(self.before.is_empty() || self.after.is_empty())
    }

    /// Those before the job, and then those after it. A step's position is its index here.
    pub fn steps(&self) -> impl Iterator<Item = &StepCall> {
        self.before.iter().chain(&self.after)
    }

    /// Such as `after[0]`.
    pub fn step_name(&self, position: usize) -> String {
        match position.checked_sub(self.before.len()) {
            None => format!("before[{position}]"),
            Some(index) => format!("after[{index}]"),
        }
    }

    /// The `arg` and the `kwarg` of its check, its steps and its rollback.
    pub fn arguments(&self) -> impl Iterator<Item = (&Vec<Value>, &Map)> {
        let check = self.check.iter().map(|check| (&check.arg, &check.kwarg));
        let rollback = self.rollback.iter().map(|rollback| (&rollback.arg, &rollback.kwarg));
        check.chain(self.steps().map(|step| (&step.arg, &step.kwarg))).chain(rollback)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Approvals {
    pub needed: usize,
    pub rule: String,
}

/// A call's `batch`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
pub enum Batches {
    /// This many at a time: a place that comes free is filled at once.
    Window(Batch),
    /// Each wave ends before the next begins, and the last repeats.
    Waves(Vec<Batch>),
}

impl TryFrom<Value> for Batches {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::Array(sizes) if !(1..=MAX_WAVES).contains(&sizes.len()) => {
                return Err(format!("a list has 1 to {MAX_WAVES} waves"));
            }
            Value::Array(sizes) => sizes.into_iter().map(Batch::try_from).collect::<Result<_, _>>().map(Self::Waves),
            size => size.try_into().map(Self::Window),
        }
        .map_err(|error| error.to_string())
    }
}

/// How many minions may fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Budget {
    Count(usize),
    Percent(f64),
}

impl Budget {
    /// Rounded down.
    pub fn of(self, minions: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => (percent * minions as f64 / 100.0) as usize,
        }
    }
}

impl TryFrom<Value> for Budget {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
        match text.strip_suffix('%') {
            Some(number) => number.trim().parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(Self::Percent),
            None => text.parse().ok().map(Self::Count),
        }
        .ok_or("must be a count from 0, or a percentage such as \"5%\"")
    }
}

impl From<Budget> for Value {
    fn from(budget: Budget) -> Self {
        match budget {
            Budget::Count(count) => count.into(),
            Budget::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

impl ToSchema for Budget {}

impl utoipa::PartialSchema for Budget {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        count_or_percentage(0).into()
    }
}

pub fn count_or_percentage(least: usize) -> utoipa::openapi::OneOfBuilder {
    use utoipa::openapi::{ObjectBuilder, OneOfBuilder, Type};
    let count = ObjectBuilder::new().schema_type(Type::Integer).minimum(Some(least));
    let text = ObjectBuilder::new().schema_type(Type::String).pattern(Some("^[0-9.]+%?$")).examples(["25%"]);
    OneOfBuilder::new().description(Some("A count, or a percentage.")).item(count).item(text)
}

/// Tried on each minion after its job, until it passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub fun: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arg: Vec<Value>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// The return must equal it; for a map, have those keys with those values. Without it, nothing and an error fail.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub expect: Option<Value>,
    /// How long after its job a minion has to pass.
    pub timeout: Period,
    /// `reboot` for a job with `system.reboot`, and else `job`, unless it is given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<After>,
}

/// What must have happened on a minion before its check counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum After {
    /// The job has returned.
    Job,
    /// The minion's process has started anew.
    Restart,
    /// The host has booted.
    Reboot,
}

/// A map needs only the expected keys, at any depth.
pub fn is_as_expected(value: &Value, expected: &Value) -> bool {
    match (value, expected) {
        (Value::Object(fields), Value::Object(wanted)) => {
            wanted.iter().all(|(name, wanted)| fields.get(name).is_some_and(|own| is_as_expected(own, wanted)))
        }
        (Value::Number(own), Value::Number(wanted)) if own.is_f64() || wanted.is_f64() => {
            own.as_f64() == wanted.as_f64()
        }
        _ => value == expected,
    }
}

/// Where a running rollout is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Previewing,
    AwaitingApproval,
    Scheduled,
    Active,
    Paused,
    RollingBack,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that a person or the clock did to a rollout.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[schema(as = RolloutStep)]
pub struct Step {
    /// Later than that of the step before.
    pub at: Timestamp,
    pub step: StepKind,
    /// Left out where saltgate took the step itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<User>,
    /// Of a request or an approval by an API key: who had been shown its token. The key counts as each of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<User>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Requested,
    Previewed,
    Approved,
    Rejected,
    Expired,
    Started,
    Paused,
    Resumed,
    Cancelled,
    TakenOver,
    RollingBack,
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Steps(pub BTreeSet<Step>);

impl Steps {
    pub fn find(&self, kind: StepKind) -> Option<&Step> {
        self.0.iter().find(|step| step.step == kind)
    }

    pub fn approvals(&self) -> impl Iterator<Item = &Step> {
        self.0.iter().filter(|step| step.step == StepKind::Approved)
    }

    pub fn approvers(&self) -> impl Iterator<Item = &User> {
        self.approvals().filter_map(|step| step.by.as_ref())
    }

    /// The requester's confirmation of their own preview is none.
    pub fn approvals_by_others(&self, requester: Option<&User>) -> usize {
        self.approvers().filter(|user| Some(*user) != requester).count()
    }

    /// The step that has called the rollout off.
    pub fn abort(&self) -> Option<&Step> {
        self.0.iter().find(|step| matches!(step.step, StepKind::Rejected | StepKind::Expired | StepKind::Cancelled))
    }

    fn is_paused(&self) -> bool {
        let last = self.0.iter().rfind(|step| matches!(step.step, StepKind::Paused | StepKind::Resumed));
        last.is_some_and(|step| step.step == StepKind::Paused)
    }
}

/// What a rollout waits for before its first wave.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gates {
    pub preview: bool,
    /// Where no rule asks for any, a preview takes one: the requester's own.
    pub approvals: usize,
    pub not_before: Option<Timestamp>,
}

impl Gates {
    pub fn of(options: &RolloutOptions, accepted_at: Timestamp) -> Self {
        Self {
            preview: options.preview,
            approvals: options.approvals.as_ref().map_or(options.preview.into(), |approvals| approvals.needed),
            not_before: options.not_before.filter(|time| *time > accepted_at),
        }
    }

    pub fn is_open(self) -> bool {
        self == Self::default()
    }

    pub fn phase(self, steps: &Steps) -> Phase {
        if self.preview && steps.find(StepKind::Previewed).is_none() {
            Phase::Previewing
        } else if steps.approvers().count() < self.approvals {
            Phase::AwaitingApproval
        } else if steps.find(StepKind::RollingBack).is_some() {
            Phase::RollingBack
        } else if steps.is_paused() {
            Phase::Paused
        } else if self.not_before.is_some() && steps.find(StepKind::Started).is_none() {
            Phase::Scheduled
        } else {
            Phase::Active
        }
    }
}
