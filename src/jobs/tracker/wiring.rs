//! Makes the tracker, starts its tasks, and lets it answer other replicas.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    Masking, Tracker, backfill, batches::Batches, claims::Claims, discovery, event_loop, grown::GrownJobs, kill,
    probe::Probes, requests, start, steps::Steps, table::Table, unload,
};
use crate::{
    cluster::{Masters, Relayed},
    engine::JobEngine,
    jobs::{journal::Journal, sightings::Sightings},
    model::RawEvent,
    tasks::{Periodic, Tasks},
};

const TIDY_EVERY: Duration = Duration::from_millis(500);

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
            grown: GrownJobs::default(),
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
        backfill::spawn(&tracker, keep_jobs, tasks);
        unload::spawn(&tracker, tasks);
        Periodic::new("jobs_in_memory", TIDY_EVERY).spawn(tasks, tracker.clone(), move |tracker| async move {
            tracker.tidy(keep_jobs);
            Ok::<_, Infallible>(())
        });
        tracker
    }

    fn serve_other_replicas(self: &Arc<Self>) {
        let rpc = &self.masters.rpc;
        rpc.serve::<discovery::Discover>(self);
        rpc.serve::<discovery::Ping>(self);
        rpc.serve::<kill::Cancel>(self);
        rpc.serve::<start::Start>(self);
        rpc.serve::<requests::Classify>(self);
        rpc.serve::<requests::Describe>(self);
        rpc.serve::<requests::Expand>(self);
        rpc.serve::<requests::FindJob>(self);
        rpc.serve::<requests::FindQueued>(self);
        rpc.serve::<requests::Fire>(self);
        rpc.serve::<requests::IsRunning>(self);
        rpc.serve::<requests::Kill>(self);
        rpc.serve::<requests::ListKeys>(self);
        rpc.serve::<requests::PrivateReturn>(self);
        rpc.serve::<requests::Probe>(self);
        rpc.serve::<requests::Publish>(self);
        rpc.serve::<requests::Recall>(self);
        rpc.serve::<requests::Resolve>(self);
    }

    /// Forgets what is no longer needed in memory.
    fn tidy(&self, keep_jobs: Option<Duration>) {
        self.journal.bus.expire();
        // While the store is behind, memory is the only place where a job can be read.
        let linger = Duration::from_secs(if self.journal.check_current().is_ok() { 5 } else { 3600 });
        self.table.sweep(linger.min(keep_jobs.unwrap_or(Duration::MAX)), self.journal.recorder.handled());
    }
}
