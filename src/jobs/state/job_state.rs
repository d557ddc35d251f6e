//! What is known of a job in memory, and the questions that it answers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use indexmap::{IndexMap, IndexSet};

use super::{News, sizes::ReturnSizes, supervision::Supervision};
use crate::{
    model::{Authority, Counts, Job, Reason},
    returner::Record,
};

/// About what the name of a minion without a return takes.
const SILENT_MINION_BYTES: usize = 80;

/// What this replica has to do with a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// It has sent the call to the engine, and has no answer yet.
    Opening,
    /// It sees to it that the job ends.
    Driver,
    /// Another replica or a poster ends the job, or has.
    Follower,
}

pub struct JobState {
    /// Copied on write, so that a reader's snapshot costs nothing.
    pub(super) job: Arc<Job>,
    pub(super) sizes: ReturnSizes,
    pub(super) role: Role,
    /// Whether its `new` event has come.
    pub(super) announced: bool,
    /// How many cancels are under way. If the job ends meanwhile, it ends as cancelled.
    pub(super) cancels: usize,
    /// How many [holds](super::Input::Held) keep it from ending.
    pub(super) holds: usize,
    /// For a while nobody heard its returns, and its master keeps none.
    pub(super) lost_returns: bool,
    /// The minions whose return is being fetched whole, and how often it was not there yet.
    pub(super) trimmed: IndexMap<String, u8>,
    pub(super) supervision: Supervision,
    /// Why each minion has no return. The job's end makes these public.
    pub(super) reasons: HashMap<String, Reason>,
    /// What to say of the job at its end.
    pub(super) reason: Option<String>,
    /// The minions that its end will name as drained.
    pub(super) drained: BTreeSet<String>,
    /// For the rollout that drives the job, while there is one.
    pub(super) news: Option<Vec<News>>,
    /// On a follower, the counts in the driver's end event.
    pub(super) told_counts: Option<Counts>,
    pub(super) is_behind: bool,
    /// Gathered for [`super::Effects::new_results`] during one input.
    pub(super) new_results: Vec<String>,
}

impl JobState {
    pub fn new(job: Job, role: Role) -> Self {
        Self {
            sizes: ReturnSizes::of(&job),
            job: Arc::new(job),
            role,
            announced: false,
            cancels: 0,
            holds: 0,
            lost_returns: false,
            trimmed: IndexMap::new(),
            supervision: Supervision::default(),
            reasons: HashMap::new(),
            reason: None,
            drained: BTreeSet::new(),
            news: None,
            told_counts: None,
            is_behind: false,
            new_results: Vec::new(),
        }
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn is_announced(&self) -> bool {
        self.announced
    }

    /// Whether the engine has taken the call. From then on it is stored.
    pub fn is_a_job(&self) -> bool {
        self.role != Role::Opening || self.announced
    }

    pub fn has_ended(&self) -> bool {
        self.job.end().is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancels > 0 || self.job.end().is_some_and(|end| end.cancelled)
    }

    /// Whether the last expected minion has answered.
    pub fn is_complete(&self) -> bool {
        self.job.silent().is_empty() && !self.job.returns().is_empty() && self.trimmed.is_empty()
    }

    /// Whether the job has a load that its `new` event could not improve.
    pub fn has_load(&self) -> bool {
        self.job.load.authority >= Authority::Announced
    }

    /// The minions that were sent the job, and have no return.
    pub fn unanswered(&self) -> Vec<String> {
        let was_sent = |minion: &&String| !self.reasons.get(*minion).is_some_and(|reason| reason.is_unsent());
        self.job.silent().iter().filter(was_sent).cloned().collect()
    }

    /// The minions that a batch left out, since they did not answer its ping.
    pub fn missed_ping(&self) -> BTreeSet<String> {
        let all = self.reasons.iter().chain(&self.job.notes.reasons);
        all.filter(|(_, reason)| **reason == Reason::MissedPing).map(|(minion, _)| minion.clone()).collect()
    }

    pub fn silent_with_reasons(&self) -> Vec<(String, Reason)> {
        let reason = |name| self.reasons.get(name).copied().unwrap_or(Reason::NotStarted);
        self.job.silent().iter().map(|name| (name.clone(), reason(name))).collect()
    }

    /// The returns to fetch whole, and how long to wait first: the master caches a return after it fires it.
    pub fn trimmed(&self) -> Option<(Vec<String>, Duration)> {
        let misses = self.trimmed.values().min()?;
        Some((self.trimmed.keys().cloned().collect(), Duration::from_millis(20 << misses)))
    }

    /// The minions whose return is final, and has a large value that is still in memory.
    pub fn unloadable(&self) -> &IndexSet<String> {
        self.sizes.large()
    }

    /// Lets go of the values of returns that the store has.
    pub fn unload(&mut self, minions: &[String]) {
        let job = Arc::make_mut(&mut self.job);
        for minion in minions {
            if let Some(whole) = job.returns().get(minion).cloned() {
                let unloaded = Arc::new(whole.without_value());
                self.sizes.replace(Some(&whole), &unloaded);
                job.replace(unloaded);
            }
        }
    }

    /// About how many bytes the job takes. It does not go through the results.
    pub fn weight(&self) -> usize {
        Record::Load(self.job.load.clone()).weight()
            + self.job.silent().len() * SILENT_MINION_BYTES
            + self.sizes.bytes()
    }
}
