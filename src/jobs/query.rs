//! Reads of the history and of the fleet, each held to what its viewer may see.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde::Serialize;
use serde_json::Value;

use super::{JobError, Jobs, Watch, probe};
use crate::{
    auth::{Authorized, Principal},
    bus::redact_arguments,
    engine::EngineError,
    model::{Event, EventId, Jid, JobSummary, Map, Target, TargetType, Timestamp, salt_view::Query},
    returner::{EventFilter, JobFilter, LastJob, LastJobsOf, Returner, StoreError},
};

pub struct MinionReport {
    pub id: String,
    /// Whether the engine has accepted its key. A masterless minion has none.
    pub accepted: bool,
    pub last_seen: Option<Timestamp>,
}

/// A job's process on a minion.
#[derive(Serialize, utoipa::ToSchema)]
#[schema(examples(json!({"minion": "web1", "jid": null, "pid": 4242, "fun": "state.apply", "arg": [], "user": null})))]
pub struct Process {
    minion: String,
    /// `null` for a job that the minion began itself, which gets its jid when it returns.
    #[schema(required)]
    jid: Option<Jid>,
    #[schema(required)]
    pid: Option<u64>,
    fun: Value,
    arg: Vec<Value>,
    #[schema(required)]
    user: Option<String>,
}

impl Jobs {
    /// Lets a read of the store show all that this replica has taken in.
    async fn catch_up(&self) -> Result<(), StoreError> {
        self.recorder.settled().await?;
        let health = self.store.health();
        match health.store_down {
            Some(why) => Err(StoreError::Unavailable(why)),
            None if health.backlog_bytes > 0 => Err(StoreError::Unavailable("it is catching up from the spool".into())),
            None => Ok(()),
        }
    }

    pub async fn list(
        &self,
        viewer: &Principal,
        mut filter: JobFilter,
        limit: usize,
    ) -> Result<Vec<JobSummary>, JobError> {
        filter.owner = (!viewer.sees_everyone()).then(|| viewer.user().clone());
        self.catch_up().await?;
        Ok(self.store.jobs(&filter, limit).await?)
    }

    /// A `jobs` runner shows anyone's job, so it is started only for one that its caller may see.
    pub async fn refuse_prying(&self, authorized: &Authorized) -> Result<(), JobError> {
        let (caller, call) = (authorized.principal(), authorized.call());
        match (!caller.sees_everyone()).then(|| Query::of(call)).flatten() {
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

    pub async fn job_events(
        &self,
        job: &Watch,
        after: Option<EventId>,
        limit: usize,
    ) -> Result<Vec<Arc<Event>>, JobError> {
        self.catch_up().await?;
        Ok(self.store.events(&EventFilter { after, jid: Some(job.jid().clone()), tag: None }, limit).await?)
    }

    /// The first event with exactly this tag, of `since` or later, whoever it belongs to.
    pub async fn first_event(&self, tag: &str, since: Timestamp) -> Result<Option<Arc<Event>>, JobError> {
        self.catch_up().await?;
        let filter = EventFilter { after: Some(EventId::before(since)), jid: None, tag: Some(tag.to_owned()) };
        Ok(self.store.events(&filter, 1).await?.pop())
    }

    /// The minions that are accepted or have returned, by id. A viewer who is held to some minions gets those.
    pub async fn minions(
        &self,
        viewer: &Principal,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<MinionReport>, JobError> {
        self.catch_up().await?;
        let reach = self.reach(viewer).await?;
        let in_reach = |id: &String| {
            after.is_none_or(|after| id.as_str() > after) && reach.as_ref().is_none_or(|reach| reach.contains(id))
        };
        let accepted = self.accepted().await?.into_iter().filter(in_reach).take(limit);
        let mut found: BTreeMap<_, _> = accepted.map(|id| (id, (true, None))).collect();

        let (mut cursor, mut taken) = (after.map(str::to_owned), 0);
        while taken < limit {
            let page = self.store.minions(cursor.as_deref(), limit.max(500)).await?;
            cursor = page.last().filter(|_| page.len() >= limit.max(500)).map(|last| last.id.clone());
            for minion in page.into_iter().filter(|minion| in_reach(&minion.id)) {
                found.entry(minion.id).or_insert((false, None)).1 = Some(minion.last_seen);
                taken += 1;
            }
            if cursor.is_none() {
                break;
            }
        }
        Ok(found
            .into_iter()
            .take(limit)
            .map(|(id, (accepted, last_seen))| MinionReport { id, accepted, last_seen })
            .collect())
    }

    /// A minion, and of its last job for each function those that the viewer may see.
    pub async fn minion(&self, viewer: &Principal, id: &str) -> Result<(MinionReport, Vec<LastJob>), JobError> {
        self.catch_up().await?;
        let mut last_jobs = self.store.last_jobs(LastJobsOf::Minion(id)).await?;
        let (accepted, last_seen) =
            (self.accepted().await?.contains(id), last_jobs.iter().map(|job| job.ended_at).max());
        if !(accepted || last_seen.is_some()) || self.reach(viewer).await?.is_some_and(|reach| !reach.contains(id)) {
            return Err(JobError::NotFound(format!("minion {id:?}")));
        }
        let visible = self.visible(viewer, last_jobs.iter().map(|job| job.jid.clone()).collect()).await?;
        last_jobs.retain(|job| visible.contains(&job.jid));
        Ok((MinionReport { id: id.to_owned(), accepted, last_seen }, last_jobs))
    }

    /// The last job of a function on each minion, as far as the viewer may see them.
    pub async fn last_jobs_of(&self, viewer: &Principal, fun: &str) -> Result<Vec<LastJob>, JobError> {
        self.catch_up().await?;
        let mut last_jobs = self.store.last_jobs(LastJobsOf::Function(fun)).await?;
        let visible = self.visible(viewer, last_jobs.iter().map(|job| job.jid.clone()).collect()).await?;
        last_jobs.retain(|job| visible.contains(&job.jid));
        Ok(last_jobs)
    }

    /// Asks the minions what they run now.
    pub async fn running(&self, viewer: &Principal, glob: &str) -> Result<Vec<Process>, JobError> {
        let mut target = Target::new(glob, TargetType::Glob);
        if let Some(reach) = self.reach(viewer).await? {
            let matched: Vec<_> = self.engine.resolve(&target).await?.intersection(&reach).cloned().collect();
            if matched.is_empty() {
                return Err(EngineError::NoMinions.into());
            }
            target = Target::list(matched);
        }
        let question = self.ask(target, probe::RUNNING, Vec::new()).await?;
        question.gather(self.engine.traits().timeout).await;

        let mut processes = Vec::new();
        for (minion, answer) in question.finish() {
            for job in answer
                .as_array()
                .into_iter()
                .flatten()
                .filter(|job| !probe::is_probe(job) && job["fun"] != probe::FIND_JOB)
            {
                let mut arg = job["arg"].as_array().or(job["fun_args"].as_array()).cloned().unwrap_or_default();
                redact_arguments(&mut arg, &mut Map::new());
                let (jid, user) =
                    (job["jid"].as_str().and_then(|jid| jid.parse().ok()), job["user"].as_str().map(str::to_owned));
                let mut process = Process {
                    minion: minion.clone(),
                    jid,
                    pid: job["pid"].as_u64(),
                    fun: job["fun"].clone(),
                    arg,
                    user,
                };
                let known = match &process.jid {
                    Some(jid) => self.find(jid).await?,
                    None => None,
                };
                let state = known.as_ref().map(|live| live.state());
                if let Some(state) = &state {
                    // From the load, where a stack's hidden values are masked.
                    (process.arg, process.user) = (state.job.load.wire_arg(), state.job.load.user.clone());
                }
                if viewer.sees(state.as_ref().and_then(|state| state.owner.as_ref())) {
                    processes.push(process);
                }
            }
        }
        processes.sort_by(|a, b| (&a.minion, a.pid).cmp(&(&b.minion, b.pid)));
        Ok(processes)
    }

    async fn accepted(&self) -> Result<std::collections::BTreeSet<String>, JobError> {
        match self.engine.resolve(&Target::new("*", TargetType::Glob)).await {
            Err(EngineError::Unresolvable(_)) => Ok(Default::default()),
            other => Ok(other?),
        }
    }

    /// `None` for every minion.
    async fn reach(&self, viewer: &Principal) -> Result<Option<std::collections::BTreeSet<String>>, JobError> {
        if viewer.sees_everyone() { Ok(None) } else { Ok(self.auth.minions_in_reach(viewer).await?) }
    }

    async fn visible(&self, viewer: &Principal, jids: HashSet<Jid>) -> Result<HashSet<Jid>, JobError> {
        if viewer.sees_everyone() {
            return Ok(jids);
        }
        let jobs = self.store.summaries(&Vec::from_iter(jids)).await?;
        Ok(jobs
            .into_iter()
            .filter(|job| viewer.sees(job.load.owner().as_ref()))
            .map(|job| job.load.jid.clone())
            .collect())
    }
}
