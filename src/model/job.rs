//! A job with all its results.

use std::{collections::HashMap, sync::Arc};

use indexmap::{IndexMap, IndexSet};

use super::{
    Client, Counts, End, Jid, JobSummary, Load, MasterName, Notes, Progress, Reason, ResultStatus, Return,
    RolloutCounts, TRIMMED, Timestamp, Turn, few_names,
    rollout::{Phase, StepKind},
};

/// The name that a runner's or a wheel's result stands under.
pub const MASTER: &str = "master";
/// In `*@NAME`, the name of a result that stands for all minions behind a master or a syndic that did not answer.
pub const UNKNOWN_MINIONS: &str = "*";

/// How the reason of a job begins that the engine has refused.
pub const NEVER_SENT: &str = "The job was never sent";

/// All that is known of a job. Each change is idempotent, and their order does not matter: this is the model that
/// every store follows.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub load: Arc<Load>,
    pub notes: Notes,
    /// Of the minions that have not answered. It is not stored.
    pub progress: HashMap<String, Progress>,
    /// By minion. Only a reply's copy of a rollout has them, from its ledger.
    pub turns: HashMap<String, Turn>,
    end: Option<End>,
    /// In the order of their arrival.
    returns: IndexMap<String, Arc<Return>>,
    silent: IndexSet<String>,
    /// Counts of `returns`, so that a late return need not go through all the others.
    succeeded: usize,
    provisional: usize,
}

impl Job {
    pub fn new(load: Arc<Load>) -> Self {
        Self {
            load,
            notes: Notes::default(),
            progress: HashMap::new(),
            turns: HashMap::new(),
            end: None,
            returns: IndexMap::new(),
            silent: IndexSet::new(),
            succeeded: 0,
            provisional: 0,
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
        self.succeeded += usize::from(answer.success);
        self.provisional += usize::from(answer.provisional);
        if let Some(earlier) = self.returns.insert(answer.minion.clone(), answer) {
            self.succeeded -= usize::from(earlier.success);
            self.provisional -= usize::from(earlier.provisional);
        }
    }

    pub fn final_returns(&self) -> usize {
        self.returns.len() - self.provisional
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
            .filter(|_| self.load.client != Client::Local)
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

    /// The master through which the job reaches the minion behind a result's name, and that minion's id.
    pub fn master_and_id<'a>(&'a self, name: &'a str) -> (&'a MasterName, &'a str) {
        self.place_of(name).unwrap_or((&self.load.master, name))
    }

    /// The minion's id behind a result's name.
    pub fn id_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.place_of(name).map_or(name, |(_, id)| id)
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

    /// When a rollout began that had to wait for its approval or its time.
    pub fn released_at(&self) -> Option<Timestamp> {
        self.notes.steps.find(StepKind::Started).filter(|_| !self.load.gates().is_open()).map(|step| step.at)
    }

    pub fn phase(&self) -> Option<Phase> {
        (self.load.kind.is_rollout() && self.end.is_none()).then(|| self.load.gates().phase(&self.notes.steps))
    }

    /// Why a minion has no return, once the job has ended.
    pub fn why_silent(&self, minion: &str) -> Option<Reason> {
        let unnoted = if self.end?.cancelled { Reason::CancelUnconfirmed } else { Reason::NoAnswer };
        self.silent.contains(minion).then(|| self.notes.reasons.get(minion).copied().unwrap_or(unnoted))
    }

    /// An explanation of a minion's result, where its status alone would mislead.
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

    /// An explanation of the job, where its status alone would mislead.
    pub fn reason(&self) -> Option<String> {
        let drained = &self.notes.drained;
        let left = (!drained.is_empty()).then(|| {
            format!("It left {} drained: the steps `after` have not run to their end.", few_names(drained, 20))
        });
        self.why_it_ended().into_iter().chain(left).reduce(|first, second| format!("{first} {second}"))
    }

    fn why_it_ended(&self) -> Option<String> {
        let end = self.end?;
        // Only a cancel or a rollout stops a job on its minions.
        let stopped = (end.cancelled || self.load.kind.is_rollout()).then_some(&self.silent).into_iter().flatten();
        let unconfirmed = stopped.filter(|minion| self.why_silent(minion).is_some_and(Reason::is_unconfirmed));
        // What was said of missing returns no longer holds once they have all come.
        let still_holds =
            end.cancelled || self.load.kind.is_rollout() || !self.silent.is_empty() || self.returns.is_empty();
        self.notes.reason.clone().filter(|_| still_holds).or_else(|| {
            match (unconfirmed.count(), self.silent.len(), self.returns.len()) {
                (_, 0, 0) => Some("No minion is known to have got the job.".into()),
                (_, 0, _) if end.cancelled && !self.returns.values().any(|answer| is_cut_short(answer)) => {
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
        let succeeded = self.succeeded;
        let total = self.returns.len() + self.silent.len();
        let failed = self.returns.len() - succeeded;
        JobSummary { load: self.load.clone(), end: self.end, counts: Counts { total, succeeded, failed } }
    }
}

/// Whether a minion's turn in a deploy has ended before its last step.
fn is_cut_short(answer: &Return) -> bool {
    let reason = answer.verdict().and_then(|verdict| verdict.reason);
    reason.is_some_and(|why| why.is_unsent() || why == Reason::AfterFailed)
}
