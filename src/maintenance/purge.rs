//! Removes a job for good, with every copy of its arguments and returns.
//!
//! A job is first marked as purged, so that nothing of it is shown or stored again. It is then erased at once, and
//! once more as durable work: after a crash, and for a write that another replica had under way.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{copies, related};
use crate::{
    audit::{self, Trail},
    cluster::work::{Item, Kind, Lease, Next, WorkError, Worker},
    db::{Db, Topic},
    fleet::Fleet,
    identity::{Principal, acl::Right},
    jobs::{JobError, Jobs},
    model::{EventId, Jid, Timestamp},
    policy::check_right,
    returner::{EventFilter, PageSize, Purged, Returner, Spooled, StoreError},
    rollouts::Rollouts,
    tasks::{Periodic, Tasks},
    webhooks,
};

/// By then each replica that reaches the database has heard of the purge, and has ended its writes from before that.
const AGAIN_AFTER: Duration = Duration::from_secs(15);
/// The poll behind the notifications.
const POLL: Duration = Duration::from_secs(60);

pub struct Purges {
    db: Db,
    jobs: Jobs,
    store: Arc<Spooled>,
    fleet: Arc<Fleet>,
    rollouts: Arc<Rollouts>,
    trail: Arc<Trail>,
    /// Those that this replica has taken out of its memory.
    forgotten: Mutex<HashSet<Jid>>,
    tasks: Tasks,
}

impl Purges {
    pub fn start(
        jobs: Jobs,
        store: Arc<Spooled>,
        fleet: Arc<Fleet>,
        rollouts: Arc<Rollouts>,
        trail: Arc<Trail>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let db = jobs.replica().db.clone();
        let forgotten = Mutex::new(store.taps().purged.all());
        let purges = Arc::new(Self { db, jobs, store, fleet, rollouts, trail, forgotten, tasks: tasks.clone() });
        purges.jobs.masters().work.register(Kind::Purge, purges.clone(), 1, tasks);
        let waker = purges.db.subscribe(Topic::Purges);
        Periodic::new("purges", POLL).woken_by(waker).spawn(tasks, purges.clone(), async |own| own.forget_new().await);
        purges
    }

    /// Gives the jobs that are gone: that one, and the [related](related::jobs) ones.
    pub async fn purge(self: &Arc<Self>, admin: &Principal, jid: &Jid) -> Result<Vec<Jid>, JobError> {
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

        let erased = [jids.clone(), related::orchestration_ids(store, &jids).await?].concat();
        let mut transaction = self.db.begin().await?;
        for jid in &erased {
            Purged::add(jid, &mut transaction).await?;
        }
        let records = Vec::from_iter(jids.iter().map(|jid| audit::purge(admin, jid)));
        audit::insert(&self.db, &mut transaction, records).await?;
        for jid in &erased {
            Item::new(Kind::Purge, jid).schedule(&mut transaction, None, Timestamp::now() + AGAIN_AFTER).await?;
        }
        transaction.commit().await?;

        let purges = self.clone();
        let erase = async move { purges.erase(&erased).await.map(|()| jids) };
        self.tasks.detached(Box::pin(erase)).await.ok_or(JobError::Stopping)?
    }

    /// Takes the jobs that any replica has purged out of this one's memory.
    async fn forget_new(&self) -> Result<(), JobError> {
        let mut forgotten = self.forgotten.lock().await;
        let purged = &self.store.taps().purged;
        purged.refresh().await?;
        let new = &purged.all() - &*forgotten;
        if !new.is_empty() {
            self.jobs.forget(&new);
            self.fleet.forget_faults_of(new.clone()).await?;
            forgotten.extend(new);
        }
        Ok(())
    }

    /// It may be repeated. A job itself goes last, since its copies are found through it.
    async fn erase(&self, jids: &[Jid]) -> Result<(), JobError> {
        self.forget_new().await?;
        self.fleet.forget_faults_of(jids.iter().cloned().collect()).await?;
        let store = self.jobs.history.store().await?;
        self.jobs.history.texts.remove(jids).await?;
        for jid in jids {
            let mut copies = Vec::new();
            if let Some(job) = store.outline(jid).await? {
                copies = copies::of_job(store, &job).await?;
                self.fleet.remove_grain_changes_by(&job).await?;
            }
            let events = event_ids(store, jid).await?.into_iter().chain(copies.iter().map(|event| event.id));
            webhooks::purge_messages(&self.db, &Vec::from_iter(events)).await?;
            self.fleet.remove_changes_of(jid).await?;
            self.rollouts.purge(jid).await?;
            self.trail.purge(jid).await?;
            store.remove(jid, &copies).await?;
        }
        store.free_unused().await?;
        Ok(self.db.erase_free_pages().await?)
    }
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
        self.erase(&[lease.id().parse()?]).await?;
        Ok(Next::Done)
    }
}
