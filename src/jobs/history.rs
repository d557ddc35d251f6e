//! Reads of the history, each held to what its viewer may see.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use serde::Serialize;
use serde_json::Value;

use super::{
    JobError, Watch, secret_returns,
    text_index::TextIndex,
    tracker::{FIND_JOB, RUNNING, Tracker, is_probe, requests},
};
use crate::{
    engine::EngineError,
    identity::Principal,
    model::{Abridged, CallOutcome, Event, EventId, Jid, Job, JobSummary, Map, MasterName, Return, Target, TargetType},
    policy::{Authorized, Policy},
    returner::{EventFilter, JobFilter, PageSize, Returner, Scope, Spooled, StoreError},
    salt::{secrets, states, view::Query},
    tasks::Offload,
};

/// An upper bound on the difference between two replicas' clocks.
pub const CLOCKS_DIFFER_BY: Duration = Duration::from_secs(24 * 3600);

/// A job's process on a minion.
#[derive(Serialize, serde::Deserialize, utoipa::ToSchema)]
#[schema(examples(json!({"minion": "web1", "jid": null, "pid": 4242, "fun": "state.apply", "arg": [], "user": null})))]
pub struct Process {
    pub minion: String,
    /// `null` for a job that the minion began itself, which gets its jid when it returns.
    #[schema(required)]
    pub jid: Option<Jid>,
    #[schema(required)]
    pub pid: Option<u64>,
    pub fun: Value,
    pub arg: Vec<Value>,
    #[schema(required)]
    pub user: Option<String>,
}

pub struct History {
    pub(super) tracker: Arc<Tracker>,
    pub(super) policy: Arc<Policy>,
    pub texts: Arc<TextIndex>,
}

impl History {
    pub(super) fn new(tracker: Arc<Tracker>, policy: Arc<Policy>, texts: Arc<TextIndex>) -> Self {
        Self { tracker, policy, texts }
    }

    /// All of the history, whoever may see it.
    pub async fn store(&self) -> Result<&Spooled, StoreError> {
        self.tracker.journal.caught_up().await
    }

    /// A stored job, whoever may see it. Its returns may be unloaded.
    pub async fn outline(&self, jid: &Jid) -> Result<Option<Job>, StoreError> {
        self.tracker.journal.job(jid).await
    }

    /// Each of the returns with its value. Few of them are in memory at a time. A secret one that was unloaded comes
    /// decrypted, so for a reply take them from [`Watch::outline`].
    pub fn loaded(&self, returns: Vec<Arc<Return>>) -> BoxStream<'static, Result<Arc<Return>, StoreError>> {
        self.tracker.loaded(returns).boxed()
    }

    /// Each of the returns without its states that did nothing, in the same order. They are all of one job.
    pub fn abridged(self: Arc<Self>, returns: Vec<Arc<Return>>) -> BoxStream<'static, Result<Abridged, StoreError>> {
        Box::pin(async_stream::try_stream! {
            let mut size = PageSize::default();
            let mut rest = &returns[..];
            while !rest.is_empty() {
                let some;
                (some, rest) = rest.split_at(size.get().min(rest.len()));
                let page = self.abridge(some).await?;
                size.fit(page.len(), page.iter().map(|own| own.value.text().len()).sum());
                for abridged in page {
                    yield abridged;
                }
            }
        })
    }

    async fn abridge(&self, returns: &[Arc<Return>]) -> Result<Vec<Abridged>, StoreError> {
        static READING: Offload = Offload::new(2);
        let is_stored = |answer: &Return| answer.unloaded && !answer.is_encrypted();
        let minions = Vec::from_iter(returns.iter().filter(|answer| is_stored(answer)).map(|own| own.minion.clone()));
        let mut stored = HashMap::new();
        if let Some(first) = returns.first().filter(|_| !minions.is_empty()) {
            stored.extend(self.tracker.journal.store.abridged(&first.jid, &minions).await?);
        }
        let mut all = Vec::new();
        for answer in returns {
            all.push(match stored.remove(&answer.minion) {
                Some(abridged) => abridged,
                None => {
                    let value = self
                        .tracker
                        .load_one(Some(answer.clone()))
                        .await?
                        .map_or(answer.value.clone(), |own| own.value.clone());
                    if states::may_be_in(value.text()) {
                        READING.run(move || Abridged::of(&value)).await
                    } else {
                        Abridged::whole(value)
                    }
                }
            });
        }
        Ok(all)
    }

    /// How each of those jobs stands now, whoever may see it. One that is gone is left out.
    pub async fn outcomes(&self, jids: &[Jid]) -> Result<HashMap<Jid, CallOutcome>, StoreError> {
        let mut outcomes = HashMap::new();
        if jids.is_empty() {
            return Ok(outcomes);
        }
        for JobSummary { load, .. } in self.store().await?.summaries(jids).await? {
            let live = self.tracker.find(&load.jid).await?;
            outcomes.extend(live.map(|live| (load.jid.clone(), CallOutcome::of(&live.job()))));
        }
        Ok(outcomes)
    }

    /// Someone else's job is not found.
    pub async fn watch(&self, viewer: &Principal, jid: &Jid) -> Result<Watch, JobError> {
        let found = self.tracker.find_current(jid).await?.filter(|live| live.lock().state.is_a_job());
        let visible = found.filter(|live| viewer.sees_job(&live.load()));
        let live = visible.ok_or_else(|| JobError::NotFound(format!("job {jid}")))?;
        Ok(Watch::new(&self.tracker, &self.policy, viewer, live))
    }

    /// A return with its job's hidden values back in it, for a stack to pass on. Never for a reply.
    pub fn unmasked(&self, answer: &Arc<Return>) -> Value {
        self.tracker.masking.unmasked(answer)
    }

    /// A job's hidden values, so that a stack can go on hiding them. Never for a reply.
    pub fn hidden_values(&self, job: &Job) -> Vec<String> {
        self.tracker.masking.hidden_values(&job.load)
    }

    /// A filter that has a `scope` asks for the jobs of the viewer's master alone.
    pub async fn list(
        &self,
        viewer: &Principal,
        mut filter: JobFilter,
        limit: usize,
    ) -> Result<Vec<JobSummary>, JobError> {
        let own = viewer.user().clone();
        (filter.scope, filter.owner) = match self.scope(viewer) {
            // The same name on another master is another user.
            _ if viewer.is_masters_user() || filter.scope.is_some() => {
                let masters = vec![viewer.master().clone()];
                (Some(Scope { masters, or_owner: None }), (!viewer.sees_everyone()).then_some(own))
            }
            Some(scope) if scope.masters.is_empty() => (None, Some(own)),
            scope => (scope, None),
        };
        // The store goes by an owner's name, which an earlier account may have had.
        if let Some(made_at) = viewer.owner().account.filter(|_| filter.owner.is_some()) {
            filter.since = filter.since.max(Some(made_at - CLOCKS_DIFFER_BY));
        }
        let store = self.store().await?;
        let mut found = Vec::new();
        loop {
            let page = store.jobs(&filter, limit).await?;
            filter.before = page.last().filter(|_| page.len() == limit).map(|last| last.load.jid.clone());
            found.extend(page.into_iter().filter(|job| viewer.sees_job(&job.load)));
            if filter.before.is_none() || found.len() >= limit {
                found.truncate(limit);
                return Ok(found);
            }
        }
    }

    /// A `jobs` runner shows anyone's job, so it is started only for one that its caller may see.
    pub async fn refuse_prying(&self, authorized: &Authorized) -> Result<(), JobError> {
        for part in authorized.parts().iter().filter_map(|(_, part)| part.as_ref().ok()) {
            Box::pin(self.refuse_prying(part)).await?;
        }
        let caller = authorized.principal();
        let call = authorized.call();
        match (authorized.parts().is_empty() && !caller.sees_everyone()).then(|| Query::of(call)).flatten() {
            None => Ok(()),
            Some(Ok(Query::Job(query))) => {
                let jid = query.jid.parse().map_err(|_| JobError::NotFound(format!("job {:.40}", query.jid)))?;
                Box::pin(self.watch(caller, &jid)).await.map(drop)
            }
            Some(_) => {
                let why = "it could show other users' jobs; /v1/jobs has your own";
                Err(JobError::denied(caller, &format!("run {} so", call.fun), why))
            }
        }
    }

    /// Up to `limit` of a job's events, oldest first. Few of them are in memory at a time.
    pub fn job_events(
        &self,
        job: &Watch,
        after: Option<EventId>,
        mut limit: usize,
    ) -> BoxStream<'static, Result<Arc<Event>, StoreError>> {
        let journal = self.tracker.journal.clone();
        let mut size = PageSize::default();
        let mut filter = EventFilter { after, jid: Some(job.jid().clone()), tag: None };
        let mut reader = job.reader();
        let is_secret = secrets::are_returned_by(&job.peek().load);
        Box::pin(async_stream::try_stream! {
            let store = journal.caught_up().await?;
            while limit > 0 {
                let asked = size.get().min(limit);
                let page = store.events(&filter, asked).await?;
                size.fit(page.len(), page.iter().map(|event| event.weight()).sum());
                limit = if page.len() < asked { 0 } else { limit - asked };
                filter.after = page.last().map(|last| last.id);
                for event in page {
                    yield if secret_returns::may_be_in(&event, is_secret) { reader.event(event).await } else { event };
                }
            }
        })
    }

    /// A page of the events with exactly this tag, oldest first, whoever they belong to.
    pub async fn tagged_events(&self, tag: &str, after: EventId, limit: usize) -> Result<Vec<Arc<Event>>, JobError> {
        Ok(self
            .store()
            .await?
            .events(&EventFilter { after: Some(after), jid: None, tag: Some(tag.to_owned()) }, limit)
            .await?)
    }

    /// Asks the minions what they run now.
    pub async fn running(
        &self,
        viewer: &Principal,
        master: Option<&MasterName>,
        glob: &str,
    ) -> Result<Vec<Process>, JobError> {
        let viewer = &self.policy.reach.on_master(viewer, master.unwrap_or(viewer.master()))?;
        let mut target = Target::new(glob, TargetType::Glob);
        if let Some(reach) = self.policy.reach.minions_in_reach(viewer).await? {
            let matched: Vec<_> = self.resolve(viewer.master(), target).await?.intersection(&reach).cloned().collect();
            if matched.is_empty() {
                return Err(EngineError::NoMinions.into());
            }
            target = Target::list(matched);
        }
        let request = requests::Probe { target, fun: RUNNING.into(), arg: None, patience: None };
        let answers = BTreeMap::from_iter(self.tracker.ask(&viewer.master().clone().into(), request).await?);

        let mut processes = Vec::new();
        for (minion, answer) in answers {
            for job in answer.as_array().into_iter().flatten().filter(|job| !is_probe(job) && job["fun"] != FIND_JOB) {
                let mut arg = job["arg"].as_array().or(job["fun_args"].as_array()).cloned().unwrap_or_default();
                self.tracker.masking.redactor.arguments(&mut arg, &mut Map::new());
                let jid = job["jid"].as_str().and_then(|jid| jid.parse().ok());
                let user = job["user"].as_str().map(str::to_owned);
                let mut process = Process {
                    minion: minion.clone(),
                    jid,
                    pid: job["pid"].as_u64(),
                    fun: job["fun"].clone(),
                    arg,
                    user,
                };
                let known = match &process.jid {
                    Some(jid) => self.tracker.find(jid).await?,
                    None => None,
                };
                let load = known.map(|live| live.load());
                if let Some(load) = &load {
                    // From the load, where a stack's hidden values are masked.
                    process.arg = load.wire_arg();
                    process.user = load.user.clone();
                }
                if viewer.sees(load.is_some_and(|load| viewer.owns_job(&load)), viewer.master()) {
                    processes.push(process);
                }
            }
        }
        processes.sort_by(|a, b| (&a.minion, a.pid).cmp(&(&b.minion, b.pid)));
        Ok(processes)
    }

    /// The accepted minions of the viewer's master that the viewer may know of.
    pub(super) async fn accepted_in_reach(&self, viewer: &Principal) -> Result<BTreeSet<String>, JobError> {
        match self.policy.reach.minions_in_reach(viewer).await? {
            Some(reach) => Ok(reach),
            None => match self.resolve(viewer.master(), Target::new("*", TargetType::Glob)).await {
                Err(EngineError::Unresolvable(_)) => Ok(BTreeSet::new()),
                other => Ok(other?),
            },
        }
    }

    /// The accepted minions that a target means on a master, by its records and whoever may know of them.
    pub async fn resolve(&self, master: &MasterName, target: Target) -> Result<BTreeSet<String>, EngineError> {
        self.tracker.ask(&master.clone().into(), requests::Resolve { target }).await.map_err(EngineError::harmless)
    }

    /// The jobs that the viewer may see. `None` for all.
    pub fn scope(&self, viewer: &Principal) -> Option<Scope> {
        let all = self.tracker.masters.names().into_iter().chain([MasterName::several()]);
        let (masters, hidden): (Vec<_>, Vec<_>) = all.partition(|master| viewer.sees_everyone_on(master));
        (!hidden.is_empty()).then(|| Scope { masters, or_owner: Some(viewer.user().clone()) })
    }
}
