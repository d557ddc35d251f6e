//! Removes a job for good, with every copy of its arguments and returns.
//!
//! A job is first marked as purged, so that nothing of it is shown or stored again. It is then erased at once, and
//! once more as durable work: after a crash, and for a write that another replica had under way. A restore of the
//! database would bring it back, so the data folder's mirror has the marks too.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{copies, related};
use crate::{
    audit::{self, Trail},
    cluster::work::{Item, Kind, Lease, Next, WorkError, Worker},
    db::{Db, DbError, MirrorFile, Topic, Transaction},
    fleet::Fleet,
    identity::{Principal, acl::Right},
    jobs::{JobError, Jobs},
    model::{AuditRecord, EventId, Jid, Timestamp},
    policy::check_right,
    returner::{EventFilter, PageSize, Purged, Returner, Spooled, StoreError},
    rollouts::Rollouts,
    stacks::{Stacks, Status, Summary},
    tasks::{Periodic, Tasks},
    webhooks,
};

/// By then each replica that reaches the database has heard of the purge, and has ended its writes from before that.
const AGAIN_AFTER: Duration = Duration::from_secs(15);
/// The poll behind the notifications.
const POLL: Duration = Duration::from_secs(60);

/// What holds copies of jobs, beside the history.
pub struct Holders {
    pub fleet: Arc<Fleet>,
    pub rollouts: Arc<Rollouts>,
    pub stacks: Stacks,
    pub trail: Arc<Trail>,
}

pub struct Purges {
    db: Db,
    jobs: Jobs,
    store: Arc<Spooled>,
    holders: Holders,
    mirror: MirrorFile<Jid>,
    /// Those that this replica has mirrored, and taken out of its memory.
    known: Mutex<HashSet<Jid>>,
    tasks: Tasks,
}

/// What a purge has reached.
pub struct Purge {
    /// The job, and the [related](related::jobs) ones.
    pub jobs: Vec<Jid>,
    /// The names of the stacks that had one of them as a step, unless they are deleted.
    pub stacks: Vec<String>,
}

impl Purges {
    pub async fn start(jobs: Jobs, store: Arc<Spooled>, holders: Holders, tasks: &Tasks) -> Result<Arc<Self>, DbError> {
        let db = jobs.replica().db.clone();
        let mirror = MirrorFile::locate(&db, jobs.replica().data_dir(), "purges").await?;
        let mut known = store.taps().purged.refresh().await?;
        known.extend(mirror.read().await?);
        mirror.replace(&Vec::from_iter(known.iter().cloned())).await;
        let known = Mutex::new(known);
        let purges = Arc::new(Self { db, jobs, store, holders, mirror, known, tasks: tasks.clone() });
        purges.repeat_lost(&*purges.known.lock().await).await?;
        purges.jobs.masters().work.register(Kind::Purge, purges.clone(), 1, tasks);
        let waker = purges.db.subscribe(Topic::Purges);
        Periodic::new("purges", POLL).woken_by(waker).spawn(tasks, purges.clone(), async |own| own.catch_up().await);
        Ok(purges)
    }

    pub async fn purge(self: &Arc<Self>, admin: &Principal, jid: &Jid) -> Result<Purge, JobError> {
        check_right(admin, Right::Admin, "purge a job")?;
        let load = self.jobs.history.watch(admin, jid).await?.peek().load.clone();
        let store = self.jobs.history.store().await?;
        if let Some(parent) = store.summaries(load.cause.parent.as_slice()).await?.pop() {
            let parent = &parent.load.jid;
            return Err(JobError::Conflict(format!(
                "job {jid} is a part of job {parent}, which repeats it: purge that one"
            )));
        }
        let jids = Vec::from_iter(related::jobs(&self.jobs, jid).await?);
        if let Some(running) = store.summaries(&jids).await?.iter().find(|job| job.end.is_none()) {
            return Err(JobError::Conflict(format!(
                "job {} has not ended: wait for it, or cancel it",
                running.load.jid
            )));
        }
        let stacks = self.holders.stacks.with_steps(&jids).await?;
        stacks.iter().try_for_each(Summary::check_at_rest)?;
        let stacks = stacks.into_iter().filter(|own| own.head.status != Status::DeleteComplete);
        let stacks = stacks.map(|own| own.name).collect();

        let erased = [jids.clone(), related::orchestration_ids(store, &jids).await?].concat();
        let mut transaction = self.db.begin().await?;
        mark(&erased, Timestamp::now() + AGAIN_AFTER, &mut transaction).await?;
        let records = Vec::from_iter(jids.iter().map(|jid| audit::purge(admin, jid)));
        audit::insert(&self.db, &mut transaction, records).await?;
        transaction.commit().await?;

        let purges = self.clone();
        let erase = async move { purges.erase(&erased).await.map(|()| Purge { jobs: jids, stacks }) };
        self.tasks.detached(Box::pin(erase)).await.ok_or(JobError::Stopping)?
    }

    /// Takes the jobs that any replica has purged out of this one's memory.
    async fn catch_up(&self) -> Result<(), JobError> {
        let mut known = self.known.lock().await;
        let new = &self.repeat_lost(&known).await? - &*known;
        if !new.is_empty() {
            self.mirror.append(&Vec::from_iter(new.iter().cloned())).await;
            self.jobs.forget(&new);
            self.holders.fleet.forget_faults_of(new.clone()).await?;
            known.extend(new);
        }
        Ok(())
    }

    /// Marks again those of the `known` jobs that a restore has brought back. Gives all that are marked.
    async fn repeat_lost(&self, known: &HashSet<Jid>) -> Result<HashSet<Jid>, DbError> {
        let purged = &self.store.taps().purged;
        let stored = purged.refresh().await?;
        let mut lost = Vec::from_iter(known.difference(&stored).cloned());
        if lost.is_empty() {
            return Ok(stored);
        }
        // Each replica locks them in one order.
        lost.sort_unstable();
        let mut transaction = self.db.begin().await?;
        let record = |jid: Jid| AuditRecord { jid: Some(jid.clone()), ..audit::repeated("purge", jid.as_str()) };
        let marked = mark(&lost, Timestamp::ZERO, &mut transaction).await?;
        let records = Vec::from_iter(marked.into_iter().map(record));
        audit::insert(&self.db, &mut transaction, records).await?;
        transaction.commit().await?;
        self.jobs.forget(&HashSet::from_iter(lost));
        purged.refresh().await
    }

    /// It may be repeated. A job itself goes last, since its copies are found through it.
    async fn erase(&self, jids: &[Jid]) -> Result<(), JobError> {
        let Holders { fleet, rollouts, trail, .. } = &self.holders;
        self.catch_up().await?;
        let store = self.jobs.history.store().await?;
        self.jobs.history.texts.remove(jids).await?;
        for jid in jids {
            let mut copies = Vec::new();
            if let Some(job) = store.outline(jid).await? {
                copies = copies::of_job(store, &job).await?;
                fleet.remove_grain_changes_by(&job).await?;
            }
            let events = event_ids(store, jid).await?.into_iter().chain(copies.iter().map(|event| event.id));
            webhooks::purge_messages(&self.db, &Vec::from_iter(events)).await?;
            fleet.remove_changes_of(jid).await?;
            rollouts.purge(jid).await?;
            trail.purge(jid).await?;
            store.remove(jid, &copies).await?;
        }
        // A stack that is in progress has to wait for the next try, and must not hold up the rest.
        let of_stacks = self.erase_in_stacks(store, jids).await;
        store.free_unused().await?;
        self.db.erase_free_pages().await?;
        of_stacks
    }

    async fn erase_in_stacks(&self, store: &Spooled, jids: &[Jid]) -> Result<(), JobError> {
        let Some(first) = jids.first() else { return Ok(()) };
        let mut stacks = self.holders.stacks.with_steps(jids).await?;
        stacks.sort_by_key(|stack| stack.head.status.is_in_progress());
        for stack in stacks {
            let events = self.holders.stacks.purge(&stack, jids).await?;
            webhooks::purge_messages(&self.db, &Vec::from_iter(events.iter().map(|event| event.id))).await?;
            store.remove(first, &events).await?;
        }
        Ok(())
    }
}

/// Marks the jobs as purged, and has them erased at that time. Gives those that had no mark.
async fn mark(jids: &[Jid], erase_at: Timestamp, transaction: &mut Transaction) -> Result<Vec<Jid>, DbError> {
    let marked = Purged::add(jids, transaction).await?;
    if let Some(first) = marked.first() {
        Item::new(Kind::Purge, first).schedule(transaction, None, erase_at).await?;
    }
    Ok(marked)
}

async fn event_ids(store: &Spooled, jid: &Jid) -> Result<Vec<EventId>, StoreError> {
    let mut filter = EventFilter { jid: Some(jid.clone()), ..EventFilter::default() };
    let mut size = PageSize::default();
    let mut ids = Vec::new();
    loop {
        let page = store.events(&filter, size.get()).await?;
        let Some(last) = page.last() else { return Ok(ids) };
        filter.after = Some(last.id);
        size.fit(page.len(), page.iter().map(|event| event.weight()).sum());
        ids.extend(page.iter().map(|event| event.id));
    }
}

#[async_trait]
impl Worker for Purges {
    async fn run(self: Arc<Self>, lease: Lease) -> Result<Next, WorkError> {
        let jids = Purged::together_with(&self.db, &lease.id().parse()?).await?;
        // Another replica may have stored them again since, or a restore may have.
        self.holders.fleet.forget_faults_of(jids.iter().cloned().collect()).await?;
        self.erase(&jids).await?;
        Ok(Next::Done)
    }
}
