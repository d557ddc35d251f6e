use std::{collections::HashMap, fmt, sync::Arc};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    Jid, Json, Load, Map, MasterName, Notes, Reason, Timestamp,
    rollout::{Phase, StepKind},
};

/// The name that a runner's or a wheel's result stands under.
pub const MASTER: &str = "master";
/// In `*@NAME`, the name of a result that stands for all minions behind a master or a syndic that did not answer.
pub const UNKNOWN_MINIONS: &str = "*";
/// What stands in the place of a secret.
pub const MASK: &str = "[redacted]";
/// What Salt puts in the place of a value that is above `max_event_size`.
pub const TRIMMED: &str = "VALUE_TRIMMED";

/// What one minion, or the master, answered. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Return {
    pub jid: Jid,
    pub minion: String,
    /// Several functions are joined by commas.
    pub fun: String,
    pub value: Json,
    /// Of several functions, the first that is not zero.
    pub retcode: i64,
    pub success: bool,
    pub ended_at: Timestamp,
    /// What salt-api's clients also see of a return: `out`, and the `retcode` of each of several functions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Json>,
    /// Not the last word: the master's trimmed copy, saltgate's word in the place of an answer, or an answer before
    /// its check.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub provisional: bool,
    /// `value` is `null` here, and the real one is in the store alone. Such a return is never written anywhere.
    #[serde(skip)]
    pub unloaded: bool,
}

/// A rollout's word on a minion, which has set its return's `success`. It is stored in the return's `extra`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub reason: Option<Reason>,
    /// The check or the preview that decided.
    pub job: Option<Jid>,
}

/// Stands in the `extra` of a return whose value is encrypted.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Encrypted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quotes: Vec<Jid>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_trimmed: bool,
}

impl Encrypted {
    pub const FIELD: &str = "encrypted";
}

/// Why a return has failed, where its retcode does not tell. It is stored in the return's `extra`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub is_success_to_salt: bool,
}

/// How far a minion is through a run of states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: u32,
    pub total: u32,
}

impl Return {
    /// The first return of a minion stands, unless it is provisional and the later one is not.
    pub fn replaces(&self, stored: &Self) -> bool {
        stored.provisional && !self.provisional
    }

    /// Most returns have no such field, and cost no parsing.
    fn in_extra<T: DeserializeOwned>(&self, field: &str) -> Option<T> {
        let extra = self.extra.as_ref().filter(|extra| extra.text().contains(field))?;
        let fields: HashMap<&str, &RawValue> = serde_json::from_str(extra.text()).ok()?;
        serde_json::from_str(fields.get(field)?.get()).ok()
    }

    pub fn set_extra(&mut self, field: &str, value: Option<Value>) {
        let mut extra: Map =
            self.extra.as_ref().and_then(|own| serde_json::from_str(own.text()).ok()).unwrap_or_default();
        match value {
            Some(value) => extra.insert(field.into(), value),
            None => extra.shift_remove(field),
        };
        self.extra = Some(Json::from(&Value::Object(extra)));
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.in_extra("verdict")
    }

    pub fn failure(&self) -> Option<Failure> {
        self.in_extra("failure")
    }

    /// What salt-api's clients are told.
    pub fn is_success_to_salt(&self) -> bool {
        self.failure().map_or(self.success, |failure| failure.is_success_to_salt)
    }

    /// Whether its value is secret, and is not here in clear.
    pub fn is_encrypted(&self) -> bool {
        self.in_extra::<Encrypted>(Encrypted::FIELD).is_some()
    }

    /// The jobs whose secret returns it repeats.
    pub fn quotes(&self) -> Vec<Jid> {
        self.in_extra::<Encrypted>(Encrypted::FIELD).map(|own| own.quotes).unwrap_or_default()
    }

    /// For someone who may not read its value.
    pub fn withheld(&self) -> Self {
        let mut withheld = Self { value: Json::from(&Value::from(MASK)), unloaded: false, ..self.clone() };
        withheld.set_extra(Encrypted::FIELD, Some(serde_json::json!(Encrypted::default())));
        withheld
    }

    /// The retcode follows, since salt-api's clients go by it.
    pub fn with_verdict(&self, success: bool, verdict: Verdict) -> Self {
        let mut judged = Self { success, retcode: i64::from(!success), ..self.clone() };
        judged.set_extra("verdict", Some(serde_json::json!(verdict)));
        judged
    }

    /// A success that counts as none until its check has passed.
    pub fn is_unchecked(&self) -> bool {
        self.provisional && self.verdict().is_some_and(|verdict| verdict.reason == Some(Reason::Unchecked))
    }

    /// Whether a rollout wrote it for a minion that gave no return.
    pub fn is_stand_in(&self) -> bool {
        self.provisional && self.verdict().is_some_and(|verdict| verdict.reason != Some(Reason::Unchecked))
    }

    pub fn is_trimmed(&self) -> bool {
        let is_in_secret = || self.in_extra::<Encrypted>(Encrypted::FIELD).is_some_and(|own| own.is_trimmed);
        self.provisional && (self.value.text().contains(TRIMMED) || is_in_secret())
    }

    pub fn without_value(&self) -> Self {
        Self { value: Json::from(&Value::Null), unloaded: true, ..self.clone() }
    }
}

/// That a job is no longer waited for. Returns may still come, and correct its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub cancelled: bool,
}

impl End {
    /// Of two ends the earlier time stands, and a cancel holds.
    pub fn merge(self, other: Self) -> Self {
        Self { at: self.at.min(other.at), cancelled: self.cancelled || other.cancelled }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobStatus {
    pub fn of(end: Option<End>, counts: Counts) -> Self {
        match end {
            None => Self::Running,
            Some(End { cancelled: true, .. }) => Self::Cancelled,
            Some(_) if counts.total > 0 && counts.succeeded == counts.total => Self::Succeeded,
            Some(_) => Self::Failed,
        }
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum ResultStatus {
    Pending,
    Succeeded,
    Failed,
    NoResponse,
    Cancelled,
}

impl ResultStatus {
    /// Of a minion that has no return.
    pub fn of_silent(end: Option<End>) -> Self {
        match end {
            None => Self::Pending,
            Some(End { cancelled: true, .. }) => Self::Cancelled,
            Some(_) => Self::NoResponse,
        }
    }
}

/// A job's results, counted. `total` takes in every minion that was expected or that answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: usize,
    pub succeeded: usize,
    pub failed: usize,
}

impl Counts {
    pub fn silent(self) -> usize {
        self.total.saturating_sub(self.succeeded + self.failed)
    }
}

/// What a list shows of a rollout, and no store of jobs can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RolloutCounts {
    pub phase: Option<Phase>,
    /// They count as failed in the store, and are pending while the job runs.
    pub checking: usize,
    /// They count as silent in the store, and are cancelled once the job has ended.
    pub withheld: usize,
}

/// A job without its results.
#[derive(Clone, Debug, PartialEq)]
pub struct JobSummary {
    pub load: Arc<Load>,
    pub end: Option<End>,
    pub counts: Counts,
}

impl JobSummary {
    pub fn status(&self) -> JobStatus {
        JobStatus::of(self.end, self.counts)
    }
}

/// All that is known of a job. Each change is idempotent, and their order does not matter: this is the model that
/// every store follows.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub load: Arc<Load>,
    pub notes: Notes,
    /// Of the minions that have not answered. It is not stored.
    pub progress: HashMap<String, Progress>,
    end: Option<End>,
    /// In the order of their arrival.
    returns: IndexMap<String, Arc<Return>>,
    silent: IndexSet<String>,
}

impl Job {
    pub fn new(load: Arc<Load>) -> Self {
        Self {
            load,
            notes: Notes::default(),
            progress: HashMap::new(),
            end: None,
            returns: IndexMap::new(),
            silent: IndexSet::new(),
        }
    }

    pub fn jid(&self) -> &Jid {
        &self.load.jid
    }

    pub fn save_load(&mut self, load: Arc<Load>) {
        if load.authority > self.load.authority {
            self.load = load;
        }
    }

    pub fn expect(&mut self, minions: impl IntoIterator<Item = String>) {
        self.silent.extend(minions.into_iter().filter(|minion| !self.returns.contains_key(minion)));
    }

    /// Whether the return was news.
    pub fn record(&mut self, answer: Arc<Return>) -> bool {
        if self.returns.get(&answer.minion).is_some_and(|stored| !answer.replaces(stored)) {
            return false;
        }
        self.silent.swap_remove(&answer.minion);
        self.progress.remove(&answer.minion);
        self.replace(answer);
        true
    }

    /// Puts another form of a return in its place: with its value, or without.
    pub fn replace(&mut self, answer: Arc<Return>) {
        self.returns.insert(answer.minion.clone(), answer);
    }

    pub fn unloaded(&self) -> Vec<Arc<Return>> {
        self.returns.values().filter(|answer| answer.unloaded).cloned().collect()
    }

    pub fn finish(&mut self, end: End) {
        self.end = Some(self.end.map_or(end, |earlier| earlier.merge(end)));
    }

    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// Whether the minion is expected, or has answered.
    pub fn knows(&self, minion: &str) -> bool {
        self.silent.contains(minion) || self.returns.contains_key(minion)
    }

    pub fn returns(&self) -> &IndexMap<String, Arc<Return>> {
        &self.returns
    }

    /// The expected minions that have not answered.
    pub fn silent(&self) -> &IndexSet<String> {
        &self.silent
    }

    /// Every minion by name, with its return if there is one.
    pub fn results(&self) -> Vec<(&str, Option<&Arc<Return>>)> {
        let answered = self.returns.iter().map(|(minion, answer)| (minion.as_str(), Some(answer)));
        let mut results: Vec<_> = answered.chain(self.silent.iter().map(|minion| (minion.as_str(), None))).collect();
        results.sort_unstable_by_key(|(minion, _)| *minion);
        results
    }

    /// The name under which the result of a master's minion stands.
    pub fn name_of(&self, id: &str, master: &MasterName) -> String {
        if !self.load.is_fan_out() {
            return id.to_owned();
        }
        let parts = &self.notes.parts;
        let qualified = master.qualify(id);
        let is_bare = parts.get(master).is_some_and(|own| {
            let is_the_rest = || own.has_the_rest && !parts.values().any(|part| part.results.contains(id));
            !own.results.contains(&qualified) && (own.results.contains(id) || is_the_rest())
        });
        if is_bare { id.to_owned() } else { qualified }
    }

    /// A master's own result in a call to several is stored as `master@NAME`, so that it is not taken for a minion's.
    pub fn shown_name<'a>(&self, name: &'a str) -> &'a str {
        name.strip_prefix(MASTER)
            .and_then(|rest| rest.strip_prefix('@'))
            .filter(|_| self.load.client != super::Client::Local)
            .unwrap_or(name)
    }

    /// The master and the minion's id behind a result's name, if the master is known.
    pub fn place_of<'a>(&'a self, name: &'a str) -> Option<(&'a MasterName, &'a str)> {
        if !self.load.is_fan_out() {
            return Some((&self.load.master, name));
        }
        let id_at = |master: &MasterName| name.strip_suffix(&**master)?.strip_suffix('@');
        let listing = self.notes.parts.iter().find(|(_, part)| part.results.contains(name)).map(|(master, _)| master);
        let named = || self.load.masters.iter().find(|master| id_at(master).is_some());
        let rest = || self.notes.parts.iter().find(|(_, part)| part.has_the_rest).map(|(master, _)| master);
        let master = listing.or_else(named).or_else(rest)?;
        Some((master, id_at(master).unwrap_or(name)))
    }

    pub fn status_of(&self, minion: &str) -> ResultStatus {
        match self.returns.get(minion) {
            Some(answer) if answer.success => ResultStatus::Succeeded,
            Some(answer) if self.end.is_none() && answer.is_unchecked() => ResultStatus::Pending,
            Some(_) => ResultStatus::Failed,
            None if self.why_silent(minion).is_some_and(Reason::is_withheld) => ResultStatus::Cancelled,
            None => ResultStatus::of_silent(self.end),
        }
    }

    pub fn rollout_counts(&self) -> RolloutCounts {
        if !self.load.kind.is_rollout() {
            return RolloutCounts::default();
        }
        let withheld = self.notes.reasons.iter().filter(|(name, why)| why.is_withheld() && self.silent.contains(*name));
        RolloutCounts {
            phase: self.phase(),
            checking: self.returns.values().filter(|answer| answer.is_unchecked()).count(),
            withheld: withheld.count(),
        }
    }

    /// False for a rollout that still waits for its approval or its time.
    pub fn may_have_been_sent(&self) -> bool {
        !self.load.kind.is_rollout()
            || self.load.gates().is_open()
            || self.notes.steps.find(StepKind::Started).is_some()
    }

    pub fn phase(&self) -> Option<Phase> {
        (self.load.kind.is_rollout() && self.end.is_none()).then(|| self.load.gates().phase(&self.notes.steps))
    }

    /// Why a minion has no return, once the job has ended.
    pub fn why_silent(&self, minion: &str) -> Option<Reason> {
        let unnoted = if self.end?.cancelled { Reason::CancelUnconfirmed } else { Reason::NoAnswer };
        self.silent.contains(minion).then(|| self.notes.reasons.get(minion).copied().unwrap_or(unnoted))
    }

    /// Words for a minion's result, where its status alone would mislead.
    pub fn reason_of(&self, minion: &str) -> Option<&'static str> {
        match self.returns.get(minion) {
            None => self.why_silent(minion).map(Reason::words),
            Some(answer) if !answer.unloaded && answer.is_encrypted() => {
                Some("This return is secret. Only the job's owner sees it, and whoever may run its function there.")
            }
            Some(answer) if let Some(verdict) = answer.verdict() => verdict.reason.map(Reason::words),
            Some(answer) if let Some(failure) = answer.failure() => Some(failure.reason.words()),
            Some(answer) if answer.provisional && (answer.unloaded || answer.value.text().contains(TRIMMED)) => {
                Some("Salt trimmed this return to fit its max_event_size.")
            }
            Some(answer) if self.end.is_some_and(|end| end.cancelled && answer.ended_at > end.at) => {
                Some("The cancel did not stop the job here: it ran to its end.")
            }
            Some(_) => None,
        }
    }

    /// Words for the job, where its status alone would mislead.
    pub fn reason(&self) -> Option<String> {
        let end = self.end?;
        let unconfirmed =
            self.silent.iter().filter(|minion| self.why_silent(minion).is_some_and(Reason::is_unconfirmed));
        // What was said of missing returns no longer holds once they have all come.
        let still_holds =
            end.cancelled || self.load.kind.is_rollout() || !self.silent.is_empty() || self.returns.is_empty();
        self.notes.reason.clone().filter(|_| still_holds).or_else(|| {
            match (unconfirmed.count(), self.silent.len(), self.returns.len()) {
                (_, 0, 0) => Some("No minion is known to have got the job.".into()),
                (_, 0, _) if end.cancelled => {
                    Some("The job was cancelled, but it ran to its end on every minion.".into())
                }
                (0, ..) => None,
                (count, ..) => {
                    Some(format!("{count} of its minions did not confirm the cancel, and may still run the job."))
                }
            }
        })
    }

    pub fn summary(&self) -> JobSummary {
        let succeeded = self.returns.values().filter(|answer| answer.success).count();
        let total = self.returns.len() + self.silent.len();
        let failed = self.returns.len() - succeeded;
        JobSummary { load: self.load.clone(), end: self.end, counts: Counts { total, succeeded, failed } }
    }
}
