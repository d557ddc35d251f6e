//! What happens to each event: it gets a real jid, loses its secrets, updates its job, and goes to the journal.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::Value;

use super::{
    LiveJob, Redacted, Source, Supervisor, Tracker, incoming::Incoming, kill, masking, probe, requests::PrivateReturn,
};
use crate::{
    engine::salt::peer_id,
    events::{Reach, ipc},
    jobs::state::{Input, Role},
    metrics::METRICS,
    model::{Authority, Client, Job, Json, Load, Origin, RawEvent, Timestamp},
    returner::Record,
    salt::{BatchProgress, JobTag, Sign, Stage, orchestration::Step, outcome, secrets, signs_in},
};

/// A stamp that is further from now is no use for ordering events.
const STAMP_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

impl Tracker {
    /// Takes in events that need not wait for anyone to claim their job.
    pub async fn take(self: &Arc<Self>, events: impl IntoIterator<Item = RawEvent>, source: Source) {
        self.journal.recorder.room().await;
        let mut batch: Vec<_> = events.into_iter().filter_map(|event| self.admit(event, source)).collect();
        let _found = self.look_up(&mut batch).await;
        batch.into_iter().for_each(|incoming| self.process(incoming));
    }

    /// Notes what an event of the engine tells of minions. A job's returns are noted when they are stored.
    fn note_signs(&self, event: &RawEvent, tag: Option<&JobTag>) {
        let mut signs = signs_in(event);
        if let Some(JobTag { client: Client::Local, stage: Stage::Return(minion), .. }) = tag
            && event.data["cmd"] != "_minion_event"
            && (probe::is_probe(&event.data) || event.data["fun"] == probe::FIND_JOB)
        {
            signs.push((minion, Sign::Alive));
        }
        if !signs.is_empty() {
            let now = Timestamp::now();
            let at = event.stamp().map_or(now, |stamp| stamp.min(now));
            signs.into_iter().for_each(|(id, sign)| self.sightings.note_sign(id, sign, at));
        }
    }

    /// Sorts out the events that go no further, and is the one place where `"req"` becomes a jid.
    pub(super) fn admit(&self, mut event: RawEvent, source: Source) -> Option<Incoming> {
        if source == Source::Engine && event.tag.starts_with("saltgate/") {
            tracing::warn!(tag = event.tag, "dropping an event from the master's bus that poses as saltgate's own");
            return None;
        }
        // Without this mark, each peer's copy of an event is the same event, with the same id.
        let peer = event
            .data
            .as_object_mut()
            .filter(|_| source == Source::Engine)
            .and_then(|data| data.shift_remove("__peer_id"));
        let peer = peer.as_ref().and_then(Value::as_str).map(|id| peer_id(id).to_owned());
        if let Some(rest) = event.tag.strip_prefix("salt/job/req/") {
            let jid = self.replica().clock().next();
            event.tag = format!("salt/job/{jid}/{rest}");
            event.data.get_mut("jid").into_iter().for_each(|field| *field = jid.as_str().into());
        }
        Step::read(&event).filter(|_| source == Source::Engine).into_iter().for_each(|step| self.steps.expect(step));
        let mut tag = JobTag::parse(&event.tag);
        if source == Source::Engine {
            self.note_signs(&event, tag.as_ref());
        }
        if let Some(tag) = &mut tag {
            if self.probes.deliver(tag, &mut event) || self.is_purged(&tag.jid) {
                return None;
            }
            // `event.send` on a minion can name any tag, and must not be taken for a job or a return.
            if event.data["cmd"] == "_minion_event" {
                tag.stage = Stage::Other;
            }
        }
        masking::remove_purged(&mut event, |jid| self.is_purged(jid));
        Some(Incoming { event, tag, source, unverified: false, quoted: Vec::new(), quoted_secrets: Vec::new(), peer })
    }

    pub(super) fn process(self: &Arc<Self>, incoming: Incoming) {
        let Incoming { mut event, tag, source, unverified, mut quoted, quoted_secrets, peer } = incoming;
        let stamp = event.stamp();
        let now = Timestamp::now();
        let time = stamp
            .filter(|stamp| source == Source::Recalled || stamp.since(now).max(now.since(*stamp)) < STAMP_TOLERANCE)
            .unwrap_or_else(|| self.replica().clock().now());
        if source == Source::Engine {
            METRICS.bus_lag_seconds.observe(now.since(time).as_secs_f64());
        } else if stamp.is_none() {
            event = event.stamped(time);
        }
        // Without a stamp each replica gives the event another id, and could not tell a relayed copy from its own.
        let relayed = source != Source::Engine || stamp == Some(time);

        let known = tag.as_ref().and_then(|tag| self.table.get(&tag.jid));
        // A minion can name any jid in a return, and must not answer for another master's.
        if let Some(load) = known.as_ref().map(|live| live.load()).filter(|load| !load.is_on(self.masters.own()))
            && matches!(source, Source::Engine | Source::Recalled)
        {
            return tracing::debug!(
                tag = event.tag,
                master = %load.master,
                "dropping an event of another master's job"
            );
        }
        if let Some((tag, progress)) =
            tag.as_ref().zip(BatchProgress::read(&event)).filter(|_| source == Source::Engine)
        {
            match known.as_ref().filter(|live| live.load().origin != Origin::Api) {
                Some(live) => self.apply(live, Input::BatchProgress(progress)),
                None => self.batches.expect(tag.jid.clone(), progress),
            }
        }
        let is_submitted = known.as_ref().is_some_and(|live| live.load().authority == Authority::Submitted);
        let pinned = if is_submitted { Vec::new() } else { self.table.pinned() };
        let announces = tag.as_ref().filter(|tag| known.is_none() && tag.stage == Stage::New && !pinned.is_empty());
        let parent =
            announces.and_then(|tag| self.steps.parent_of(&tag.load(&event.data, self.masters.own()), &pinned));
        quoted.extend(parent.iter().map(|parent| parent.lock().hidden.clone()));

        if let Some(tag) = &tag {
            outcome::note_failure(tag, &mut event.data, known.as_ref().and_then(|live| live.load().kind.keys_before()));
        }
        let private = self.masking.redactor.event(&mut event);
        quoted.iter().for_each(|hidden| hidden.mask_event(&mut event.data, Reach::Copy));
        masking::mask_repeated(&mut event, &pinned);

        let is_secret = |tag: &JobTag| {
            !quoted_secrets.is_empty() || secrets::are_returned_by(&tag.load(&event.data, self.masters.own()))
        };
        let has_no_job =
            |tag: &&JobTag| known.is_none() && (tag.stage == Stage::Other || event.data["nocache"] == true);
        if event.data.get("return").is_some() && tag.as_ref().filter(has_no_job).is_some_and(is_secret) {
            masking::withhold_return(&mut event.data);
        }

        let (live, tag) = match (known, tag) {
            (Some(live), Some(tag)) => (live, tag),
            _ if self.masking.must_drop(&event) => return,
            (_, Some(tag)) if event.data["nocache"] == true || event.data["fun"] == probe::FIND_JOB => {
                return self.journal.broadcast(self.journal.event(event, time, Some(tag.jid), None));
            }
            (_, Some(tag)) if tag.stage != Stage::Other => {
                if unverified && event.data["metadata"]["stack"].is_string() {
                    self.masking.note_dropped();
                    return tracing::warn!(jid = %tag.jid, "leaving a stack's return in the master's job cache: its hidden values are out of reach");
                }
                let mut load = tag.load(&event.data, self.masters.own());
                if load.kind.uses_ssh() || load.client != Client::Local {
                    load.peer = peer.or(self.masters.own_address().peer);
                }
                // The store may have it as another replica's job, or as one from before a restart.
                let replica = self.replica();
                let may_have_driver =
                    unverified && !(replica.has_been_alone() && tag.jid.time() > replica.started_at());
                let role = if may_have_driver { Role::Follower } else { Role::Driver };
                (self.open_foreign(load, parent.as_deref(), role), tag)
            }
            (_, tag) => {
                let event = self.journal.event(event, time, tag.map(|tag| tag.jid), None);
                self.journal.commit(vec![Record::Event(event)], relayed);
                return;
            }
        };
        live.update(|entry| {
            if let (Some(private), Stage::Return(minion)) = (private, &tag.stage) {
                let minion = entry.state.job().name_of(minion, self.masters.own());
                let value = Json::from(&private);
                if let Some(slot) = entry.caller {
                    self.masters.rpc.tell(slot, &PrivateReturn { jid: tag.jid.clone(), minion, value });
                } else if entry.state.job().load.replica == Some(self.replica().slot()) {
                    entry.private.push((minion, value));
                }
            }
            self.apply_event(&live, entry, &tag, Redacted { event, time, quoted_secrets }, source, relayed);
        });
        if let Some(parent) = parent {
            self.apply(&parent, Input::StartedChild(live.load()));
            if parent.lock().state.is_cancelled() {
                let tracker = self.clone();
                self.tasks.spawn(async move { drop(kill::stop(&tracker, &live).await) });
            }
        }
    }

    /// Starts to follow a job that did not come through saltgate.
    fn open_foreign(self: &Arc<Self>, load: Load, parent: Option<&LiveJob>, role: Role) -> Arc<LiveJob> {
        let batch = self.batches.take(&load.jid);
        let mut load = self.own(load);
        if let Some(BatchProgress { target: Some(target), size, .. }) = &batch {
            load.target = Some(target.clone());
            load.options.batch = size.clone();
        }
        if let Some(parent) = parent.map(LiveJob::load) {
            load.user = parent.user.clone();
            load.eauth = parent.eauth.clone();
            load.hidden = parent.hidden.clone();
            load.account = parent.account;
            load.cause.parent = Some(parent.jid.clone());
        }
        let load = Arc::new(load);
        let fresh = LiveJob::new(Job::new(load.clone()), self.masking.hidden_of(&load), role);
        let live = self.table.insert(fresh.clone());
        if Arc::ptr_eq(&live, &fresh) {
            self.journal.commit(vec![Record::Load(load.clone())], true);
            batch.into_iter().for_each(|progress| self.apply(&live, Input::BatchProgress(progress)));
            if role == Role::Follower {
                self.apply(&live, Input::Missed);
            // A job known only by its return has ended by the time that a supervisor could look.
            } else if load.authority == Authority::Announced {
                Supervisor::spawn_foreign(self, &live);
            }
        }
        live
    }
}

#[async_trait]
impl ipc::Sink for Tracker {
    async fn accept(self: Arc<Self>, events: Vec<RawEvent>) {
        self.take(events, Source::Local).await;
    }

    async fn settle(&self) -> Result<(), String> {
        self.journal.recorder.settled().await.map_err(|error| error.to_string())
    }
}
