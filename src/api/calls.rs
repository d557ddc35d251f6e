//! The bodies of the routes that run a function.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

use super::wait::Seconds;
use crate::model::{
    Call, Client, Expression, Functions, LocalOptions, Map, MasterChoice, MasterName, SshOptions, Target, TargetType,
    Timestamp,
    deploy::{RollbackCall, StepCall},
    rollout::{self, Batches, Budget, Check, Period, RolloutOptions},
};

/// What the bodies of all call routes have in common.
pub trait CallBody: DeserializeOwned + 'static {
    /// Keeps its idempotency keys apart from those of another route with the same client.
    const KIND: Option<&str> = None;

    fn wait(&self) -> Option<Seconds>;

    fn into_call(self, client: Client) -> Call;
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"tgt": "*", "fun": "test.ping"})))]
pub struct LocalCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    pub master: Option<MasterChoice>,
    pub tgt: Expression,
    #[serde(default)]
    pub tgt_type: TargetType,
    pub fun: Functions,
    /// With several functions, a list for each.
    #[serde(default)]
    pub arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    pub wait: Option<Seconds>,
    /// How long until silent minions are asked whether they still work: the master's `timeout` unless it is given.
    pub timeout: Option<Seconds>,
    /// How many minions run it at a time; or a list of waves, of which the last repeats.
    #[serde(serialize_with = "write_batch")]
    #[schema(value_type = Option<BatchSize>)]
    pub batch: Option<Batches>,
    /// How long to wait between waves.
    pub batch_wait: Option<Period>,
    /// With one failure more, no further minion starts.
    pub max_failures: Option<Budget>,
    pub check: Option<Box<Check>>,
    /// Calls at the start of each minion's turn, such as one that takes it out of its load balancer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false, max_items = 20)]
    pub before: Vec<StepCall>,
    /// Calls at the end of each minion's turn, once its job and its check have succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false, max_items = 20)]
    pub after: Vec<StepCall>,
    /// Once more minions have failed than `max_failures` allows, it runs on each that was sent the job, latest first.
    pub rollback: Option<Box<RollbackCall>>,
    /// Compound targets. Minions go in the order of the first that means them, and the others last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false, max_items = 20)]
    pub order: Vec<String>,
    /// A grain. Two minions with the same value are never at work together.
    pub one_per: Option<String>,
    /// A minion that is away gets the job if it is back within this time.
    pub deliver_within: Option<Period>,
    /// No minion starts before this time.
    pub not_before: Option<Timestamp>,
    /// No minion starts after this time.
    pub not_after: Option<Timestamp>,
    /// For a state run: test it first, and wait for an approval of that plan.
    #[serde(default)]
    pub preview: bool,
    /// Run it on this many of the minions that are up, picked by chance.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub subset: Option<NonZeroUsize>,
}

impl CallBody for LocalCall {
    fn wait(&self) -> Option<Seconds> {
        self.wait
    }

    fn into_call(self, client: Client) -> Call {
        let rollout = RolloutOptions {
            max_failures: self.max_failures,
            check: self.check,
            before: self.before,
            after: self.after,
            rollback: self.rollback,
            order: self.order,
            one_per: self.one_per,
            deliver_within: self.deliver_within,
            not_before: self.not_before,
            not_after: self.not_after,
            preview: self.preview,
            ..RolloutOptions::default()
        };
        let mut options = LocalOptions {
            timeout: self.timeout.map(|seconds| seconds.0),
            batch_wait: self.batch_wait.map(|pause| pause.0).unwrap_or_default(),
            subset: self.subset,
            rollout,
            ..LocalOptions::default()
        };
        options.set_batch(self.batch);
        Call {
            master: self.master,
            client,
            fun: self.fun,
            arg: self.arg,
            kwarg: self.kwarg,
            metadata: self.metadata,
            target: Some(Target { tgt: self.tgt, tgt_type: self.tgt_type, delimiter: None }),
            options,
        }
    }
}

fn write_batch<S: Serializer>(batch: &Option<Batches>, serializer: S) -> Result<S::Ok, S::Error> {
    match batch {
        Some(Batches::Window(size)) => size.serialize(serializer),
        Some(Batches::Waves(sizes)) => sizes.serialize(serializer),
        None => serializer.serialize_none(),
    }
}

/// The schema of [`Batches`].
struct BatchSize;

impl ToSchema for BatchSize {}

impl utoipa::PartialSchema for BatchSize {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        let waves = utoipa::openapi::ArrayBuilder::new().items(rollout::count_or_percentage(1));
        rollout::count_or_percentage(1).item(waves.min_items(Some(1)).max_items(Some(100))).into()
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SshCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    pub master: Option<MasterName>,
    /// Hosts of the roster.
    pub tgt: Expression,
    /// `glob`, `pcre` or `list`.
    #[serde(default)]
    pub tgt_type: TargetType,
    pub fun: String,
    #[serde(default)]
    pub arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// A file in one of the master's `rosters` folders: the master's own roster unless it is given.
    pub roster: Option<String>,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    pub wait: Option<Seconds>,
}

impl CallBody for SshCall {
    const KIND: Option<&str> = Some("ssh");

    fn wait(&self) -> Option<Seconds> {
        self.wait
    }

    fn into_call(self, _: Client) -> Call {
        let target = Target { tgt: self.tgt, tgt_type: self.tgt_type, delimiter: None };
        let ssh = SshOptions { roster_file: self.roster, ..SshOptions::default() };
        Call {
            master: self.master.map(MasterChoice::One),
            kwarg: self.kwarg,
            metadata: self.metadata,
            options: LocalOptions { ssh: Some(ssh), ..LocalOptions::default() },
            ..Call::local(target, self.fun, self.arg)
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MasterCall {
    /// Your own master, or else that of the replica which takes the request, unless it is given.
    pub master: Option<MasterChoice>,
    pub fun: String,
    #[serde(default)]
    pub arg: Vec<Value>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub kwarg: Map,
    /// Your own labels, kept with the job.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Value>)]
    pub metadata: Map,
    /// How long a waiting route waits: 60 unless it is given.
    pub wait: Option<Seconds>,
}

impl CallBody for MasterCall {
    fn wait(&self) -> Option<Seconds> {
        self.wait
    }

    fn into_call(self, client: Client) -> Call {
        Call {
            master: self.master,
            kwarg: self.kwarg,
            metadata: self.metadata,
            ..Call::new(client, self.fun, self.arg)
        }
    }
}
