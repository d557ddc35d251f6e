//! Starts jobs, follows them to their end, and stores them.
//!
//! `state` decides what may follow what in a job's life. `tracker` does the I/O for it. Every call goes through
//! [`Calls::submit`], and waiting for one is a [`Watch`].

mod calls;
mod error;
mod events;
pub mod findings;
mod history;
mod journal;
mod last_jobs;
mod masters;
mod netapi;
pub mod open;
mod recorder;
mod review;
mod search;
mod secret_returns;
mod sightings;
pub mod state;
pub mod takeover;
mod text_index;
pub mod tracker;
mod wanted;
mod watch;

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::mpsc;

use self::{
    calls::Idempotency,
    events::Events,
    history::History,
    journal::Journal,
    review::Review,
    secret_returns::SecretReturns,
    takeover::Takeover,
    tracker::{PING, Tracker, requests},
};
pub use self::{
    calls::{Accepted, Calls, FollowUps, IdempotencyKey, PostedLoad, RolloutService, check_options, mark_begun},
    error::{JobError, Limit},
    events::{EventStream, Sender, Start},
    history::{CLOCKS_DIFFER_BY, Process},
    last_jobs::LastJob,
    masters::MasterReport,
    netapi::Netapi,
    open::Submission,
    sightings::{Channel, Seen, Sighting, Sightings, StateRun},
    text_index::{ANSWERS_IN_JOBS, TextIndex},
    tracker::{
        is_probe,
        masking::{self, Masking},
    },
    wanted::Wanted,
    watch::Watch,
};
use crate::{
    audit,
    cluster::{Masters, Replica, work::Kind},
    config::Settings,
    engine::{Engine, EngineError},
    events::{Bus, Redactor, ipc},
    identity::Keyring,
    model::{Call, Jid, MasterName, RawEvent, Target, TargetType},
    policy::Policy,
    returner::{Record, Spooled, StoreError},
    tasks::Tasks,
};

/// What [`Jobs`] is made of.
pub struct Parts {
    pub engine: Arc<dyn Engine>,
    pub engine_events: mpsc::Receiver<RawEvent>,
    pub store: Arc<Spooled>,
    pub bus: Bus,
    pub policy: Arc<Policy>,
    pub keyring: Keyring,
    pub masters: Arc<Masters>,
}

#[derive(Clone)]
pub struct Jobs {
    pub calls: Arc<Calls>,
    pub history: Arc<History>,
    pub events: Arc<Events>,
    tracker: Arc<Tracker>,
}

impl Jobs {
    /// Its background work runs in `tasks`, which must outlast [`Jobs::drain`].
    pub async fn start(parts: Parts, settings: &Settings, tasks: &Tasks) -> Self {
        let Parts { engine, engine_events, store, bus, policy, keyring, masters } = parts;
        let keep_jobs = settings.places.keep_jobs();
        let most_calls = settings.edge.max_calls_per_user;
        let idempotency = Idempotency::start(masters.replica.clone(), keyring.clone(), tasks);
        let masking = Masking::new(Redactor::new(&settings.places.redact), keyring.clone());
        let relay = masters.relay.clone();
        let replica = masters.replica.clone();
        let texts = Arc::new(TextIndex::new(replica.db.clone()));
        if let Some(keep) = keep_jobs {
            texts.retain(store.clone(), keep, tasks);
            FollowUps::retain(replica.db.clone(), keep, tasks);
        }
        let journal = Arc::new(Journal { bus, store, recorder: Default::default(), relay, replica });
        let records = journal.clone();
        audit::send_to(move |record| {
            records.recorder.push([Record::Audit(record.into())]);
        });
        let tracker = Tracker::start(engine, engine_events, journal, masters, masking, keep_jobs, tasks).await;
        let history = Arc::new(History::new(tracker.clone(), policy.clone(), texts));
        let secrets = SecretReturns { tracker: tracker.clone(), policy: policy.clone() };
        tracker.masters.work.register(Kind::Job, Arc::new(Takeover { tracker: tracker.clone() }), usize::MAX, tasks);
        Review::start(tracker.clone(), tasks);
        let calls = Arc::new(Calls::new(history.clone(), idempotency, most_calls));
        Self { calls, history, events: Arc::new(Events::new(secrets, keyring, keep_jobs)), tracker }
    }

    /// For the rollouts, which drive jobs of their own.
    pub fn tracker(&self) -> &Arc<Tracker> {
        &self.tracker
    }

    pub fn replica(&self) -> &Arc<Replica> {
        &self.tracker.journal.replica
    }

    pub fn masters(&self) -> &Masters {
        &self.tracker.masters
    }

    /// A jid for a later [`Submission`], for a caller who must store it before the job can start.
    pub fn next_jid(&self) -> Jid {
        self.replica().clock().next()
    }

    pub fn redactor(&self) -> &Redactor {
        &self.tracker.masking.redactor
    }

    /// Masks the hidden values of the jobs that run on that minion, or have just run there.
    pub fn mask_hidden(&self, minion: &str, value: Value) -> Value {
        let mut event = RawEvent::new("", json!({"id": minion, "value": value}));
        masking::mask_repeated(&mut event, &self.tracker.table.pinned());
        event.data["value"].take()
    }

    pub fn sightings(&self) -> &Sightings {
        &self.tracker.sightings
    }

    /// Pings every minion of this replica's master. It makes no job: only [sightings](Self::sightings) come of it.
    pub async fn ping_all(&self) -> Result<(), EngineError> {
        let limits = self.tracker.engine.capabilities();
        let all = Target::new("*", TargetType::Glob);
        let patience = limits.timeout + limits.gather_job_timeout;
        self.tracker.probes.ask(Call::local(all, PING, Vec::new()), patience).await.map(drop)
    }

    /// A target with that master's nodegroups written out.
    pub async fn expand(&self, master: &MasterName, target: Target) -> Result<Target, EngineError> {
        self.tracker.ask(&master.clone().into(), requests::Expand { target }).await.map_err(EngineError::harmless)
    }

    /// Takes purged jobs out of this replica's memory.
    pub fn forget(&self, jids: &HashSet<Jid>) {
        jids.iter().for_each(|jid| self.tracker.table.remove(jid));
        self.tracker.journal.bus.purge(jids);
    }

    pub fn is_purged(&self, jid: &Jid) -> bool {
        self.tracker.is_purged(jid)
    }

    /// Where the bus's socket puts its events.
    pub fn sink(&self) -> Arc<dyn ipc::Sink> {
        self.tracker.clone()
    }

    /// Lets unfinished calls end, for `patience` at most, and then stores all that is still in memory.
    pub async fn drain(&self, patience: Duration) -> Result<(), StoreError> {
        self.calls.drain(patience).await;
        audit::count_strangers();
        let journal = &self.tracker.journal;
        let patience = 2 * crate::db::PATIENCE;
        tokio::join!(journal.recorder.flush(patience), tokio::time::timeout(patience, journal.relay.sent())).0
    }
}
