//! The tracker itself: how a job comes into memory, and how it is changed there.

use std::sync::{Arc, atomic::AtomicBool};

use tokio::time::Instant;

use super::{
    Entry, LiveJob, Masking, batches::Batches, claims::Claims, grown::GrownJobs, probe::Probes, steps::Steps,
    table::Table,
};
use crate::{
    cluster::{Masters, Replica},
    engine::JobEngine,
    jobs::{
        findings,
        journal::Journal,
        sightings::Sightings,
        state::{Effects, Input, Role},
    },
    metrics::METRICS,
    model::{Jid, JidClock, Job, Load},
    returner::{Record, StoreError},
    tasks::Tasks,
};

pub struct Tracker {
    pub engine: Arc<dyn JobEngine>,
    pub journal: Arc<Journal>,
    pub masters: Arc<Masters>,
    pub table: Table,
    pub masking: Masking,
    pub probes: Probes,
    pub claims: Claims,
    pub sightings: Arc<Sightings>,
    pub(super) grown: GrownJobs,
    pub(super) steps: Steps,
    pub(super) batches: Batches,
    pub(super) has_missed_records: AtomicBool,
    pub tasks: Tasks,
}

impl Tracker {
    pub fn replica(&self) -> &Replica {
        &self.journal.replica
    }

    /// Tells a job's state what has happened, and carries out what follows from it.
    pub fn apply(self: &Arc<Self>, live: &Arc<LiveJob>, input: Input) {
        live.update(|entry| {
            let effects = entry.state.apply(input, Instant::now());
            self.carry_out(live, entry, effects, true);
        });
    }

    /// The caller holds the job's lock, so that the job's records go out in their order.
    pub(super) fn carry_out(self: &Arc<Self>, live: &Arc<LiveJob>, entry: &mut Entry, effects: Effects, relayed: bool) {
        if !effects.end.is_empty() {
            let job = entry.state.job().summary();
            let labels = [("client", job.load.client.to_string()), ("status", job.status().to_string())];
            METRICS.jobs_ended.get_or_create(&labels).inc();
            tracing::debug!(jid = %live.jid, status = %job.status(), "job ended");
        }
        // These go first, so that a crash cannot leave a stored return or end without them.
        let mut derived = Vec::from_iter(entry.audit_of(&effects).into_iter().map(|audit| Record::Audit(audit.into())));
        for record in &effects.records {
            if let Record::Return(answer) = record {
                self.sightings.note_return(entry.state.job(), answer);
                derived.extend(findings::of_return(entry.state.job(), answer));
            }
        }
        if !derived.is_empty() {
            entry.ticket = self.journal.recorder.push(derived);
        }
        for (records, relayed) in [(effects.records, relayed), (effects.end, true)] {
            if !records.is_empty() {
                let returns =
                    records.iter().filter(|record| matches!(record, Record::Return(_) | Record::Minions { .. }));
                entry.weight += returns.map(Record::weight).sum::<usize>();
                entry.ticket = self.journal.commit(records, relayed);
            }
        }
        if entry.should_unload() {
            self.grown.add(&live.jid);
        }
        if effects.fell_behind {
            self.replica().missed().send_replace(());
        }
        if effects.fetch {
            self.tasks.spawn(self.clone().fetch_trimmed(live.clone()));
        }
    }

    pub fn is_purged(&self, jid: &Jid) -> bool {
        self.journal.store.taps().purged.has(jid)
    }

    /// A job from memory, or else from the store.
    pub async fn find(self: &Arc<Self>, jid: &Jid) -> Result<Option<Arc<LiveJob>>, StoreError> {
        if self.is_purged(jid) {
            return Ok(None);
        } else if let Some(live) = self.table.get(jid) {
            // The job in memory is incomplete but not wrong, so it will do if the store cannot be read.
            if live.lock().state.is_behind() && self.journal.check_current().is_ok() {
                let _ = Box::pin(self.refresh(jid)).await;
            }
            return Ok(Some(live));
        }
        let is_current = self.journal.check_current();
        let job = self.journal.job(jid).await?;
        // The job, or its end, may still be in the spool.
        if job.as_ref().is_none_or(|job| job.end().is_none()) {
            is_current?;
        }
        Ok(job.map(|job| self.follow(job)))
    }

    /// A job from the store. One that is in memory too learns all that the store has of it.
    pub async fn refresh(self: &Arc<Self>, jid: &Jid) -> Result<Option<Arc<LiveJob>>, StoreError> {
        Ok(self.journal.job(jid).await?.map(|stored| self.follow(stored)))
    }

    /// Puts a job that is stored elsewhere into the table, or adds what it says to the one that is there.
    pub fn follow(self: &Arc<Self>, job: Job) -> Arc<LiveJob> {
        let hidden = self.masking.hidden_of(&job.load);
        self.insert(&LiveJob::new(job, hidden, Role::Follower))
    }

    /// Gives the job that is in the table afterwards. One that was there first learns all that `fresh` has.
    pub fn insert(self: &Arc<Self>, fresh: &Arc<LiveJob>) -> Arc<LiveJob> {
        let live = self.table.insert(fresh.clone());
        if !Arc::ptr_eq(&live, fresh) {
            let hidden = fresh.lock().hidden.clone();
            let weight = fresh.lock().weight;
            live.update(|entry| {
                entry.weight = entry.weight.max(weight);
                if !hidden.is_empty() {
                    entry.hidden = hidden;
                }
            });
            self.apply(&live, Input::Loaded(fresh.job()));
        }
        live
    }

    /// Marks a load with this replica as the job's first driver.
    pub fn own(&self, load: Load) -> Load {
        let replica = self.replica();
        let is_own_jid = load.jid.slot() == replica.slot();
        let started_at = if is_own_jid { JidClock::or_now(load.started_at) } else { load.started_at };
        Load { replica: Some(replica.slot()), started_at, ..load }
    }
}
