//! Keeps the jobs in memory in step with the engine, the store and the other replicas. It does the I/O that their
//! [states](super::state) ask for.

mod backfill;
mod batches;
mod discovery;
mod event_loop;
mod fire;
mod inquiry;
mod intake;
mod kill;
pub mod masking;
mod parts;
mod probe;
mod relayed;
pub mod requests;
mod routing;
mod start;
mod steps;
mod stored;
mod supervisor;
mod table;
#[cfg(test)]
mod tests;
mod unload;

use std::{
    convert::Infallible,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

use self::{batches::Batches, event_loop::Claims, probe::Probes, steps::Steps, table::Table};
pub use self::{
    discovery::{Found, Ping, Pinged},
    inquiry::Unfinished,
    intake::{Redacted, Source},
    kill::{on_minions as kill_on_minions, stop},
    masking::Masking,
    probe::{FIND_JOB, GET_GRAIN, KILL_JOB, PING, RUNNING, UPTIME, is_probe},
    requests::{Description, Survey},
    start::start,
    supervisor::Supervisor,
    table::{Entry, LiveJob},
};
use super::{
    journal::Journal,
    sightings::Sightings,
    state::{Effects, Input, Role},
};
use crate::{
    cluster::{Masters, Relayed, Replica},
    engine::JobEngine,
    metrics::METRICS,
    model::{Jid, Job, RawEvent},
    returner::{Record, StoreError},
    tasks::{Periodic, Tasks},
};

const TIDY_EVERY: Duration = Duration::from_millis(500);

pub struct Tracker {
    pub engine: Arc<dyn JobEngine>,
    pub journal: Arc<Journal>,
    pub masters: Arc<Masters>,
    pub table: Table,
    pub masking: Masking,
    pub probes: Probes,
    pub claims: Claims,
    pub sightings: Arc<Sightings>,
    /// A job has become large enough to unload.
    grew: Notify,
    steps: Steps,
    batches: Batches,
    has_missed_records: AtomicBool,
    pub tasks: Tasks,
}

impl Tracker {
    pub async fn start(
        engine: Arc<dyn JobEngine>,
        events: mpsc::Receiver<RawEvent>,
        journal: Arc<Journal>,
        masters: Arc<Masters>,
        masking: Masking,
        keep_jobs: Option<Duration>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let sightings = Arc::new(Sightings::new(masters.own().clone()));
        let probes = Probes::new(engine.clone(), journal.replica.clock().clone(), sightings.clone());
        let tracker = Arc::new(Self {
            engine,
            journal,
            masters,
            table: Table::default(),
            masking,
            probes,
            claims: Claims::default(),
            sightings,
            grew: Notify::new(),
            steps: Steps::default(),
            batches: Batches::default(),
            has_missed_records: AtomicBool::default(),
            tasks: tasks.clone(),
        });
        tracker.serve_other_replicas();
        let journal = tracker.journal.clone();
        let hearer = tracker.clone();
        tasks.spawn(async move { journal.recorder.write_to(&*journal.store).await });
        let hear = move |relayed| match relayed {
            Relayed::Record(record) => hearer.take_relayed(record),
            Relayed::Direct(from, text) => hearer.masters.rpc.receive(from, &text),
        };
        tracker.journal.relay.start(&tracker.journal.replica, hear, tasks).await;
        tasks.spawn(event_loop::run(tracker.clone(), events));
        tasks.spawn(backfill::run(tracker.clone(), keep_jobs));

        tasks.spawn(unload::run(tracker.clone()));
        Periodic::new("jobs_in_memory", TIDY_EVERY).spawn(tasks, tracker.clone(), move |tracker| async move {
            tracker.tidy(keep_jobs);
            Ok::<_, Infallible>(())
        });
        tracker
    }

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

    /// Under the job's lock, so that its records go out in their order.
    fn carry_out(self: &Arc<Self>, live: &Arc<LiveJob>, entry: &mut Entry, effects: Effects, relayed: bool) {
        if !effects.end.is_empty() {
            let job = entry.state.job().summary();
            let labels = [("client", job.load.client.to_string()), ("status", job.status().to_string())];
            METRICS.jobs_ended.get_or_create(&labels).inc();
            tracing::debug!(jid = %live.jid, status = %job.status(), "job ended");
        }
        for record in &effects.records {
            if let Record::Return(answer) = record {
                self.sightings.note_return(entry.state.job(), answer);
            }
        }
        if let Some(audit) = entry.audit_of(&effects.new_results) {
            entry.ticket = self.journal.recorder.push([Record::Audit(audit.into())]);
        }
        for (records, relayed) in [(effects.records, relayed), (effects.end, true)] {
            if !records.is_empty() {
                let returns =
                    records.iter().filter(|record| matches!(record, Record::Return(_) | Record::Minions { .. }));
                entry.weight += returns.map(Record::weight).sum::<usize>();
                entry.ticket = self.journal.commit(records, relayed);
            }
        }
        if unload::is_large(entry.weight) {
            self.grew.notify_one();
        }
        if effects.fell_behind {
            self.replica().missed().send_replace(());
        }
        if effects.fetch {
            self.tasks.spawn(supervisor::fetch_trimmed(self.clone(), live.clone()));
        }
    }

    /// A job from memory, or else from the store.
    pub async fn find(self: &Arc<Self>, jid: &Jid) -> Result<Option<Arc<LiveJob>>, StoreError> {
        if let Some(live) = self.table.get(jid) {
            // What is in memory is true as far as it goes, so a store that is away changes nothing.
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

    /// Forgets what is no longer needed in memory.
    fn tidy(&self, keep_jobs: Option<Duration>) {
        self.journal.bus.expire();
        // While the store is behind, memory is the only place where a job can be read.
        let linger = Duration::from_secs(if self.journal.check_current().is_ok() { 5 } else { 3600 });
        self.table.sweep(linger.min(keep_jobs.unwrap_or(Duration::MAX)), self.journal.recorder.handled());
    }
}
