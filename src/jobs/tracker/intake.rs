//! What happens to each event: it gets a real jid, loses its secrets, updates its job, and goes to the journal.

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

use super::{Entry, LiveJob, Supervisor, Tracker, kill, masking, probe, requests::PrivateReturn};
use crate::{
    engine::{EngineError, salt::peer_id},
    events::{Hidden, Reach, ipc},
    jobs::state::{Input, Role},
    metrics::METRICS,
    model::{Authority, Client, Event, Jid, JidClock, Job, Json, Load, RawEvent, Target, Timestamp},
    returner::{Record, Returner, StoreError},
    salt::{
        BatchProgress, Forwarded, JobTag, Sign, Stage, orchestration::Step, outcome, progress_in, secrets, signs_in,
    },
};

/// The bus must not stand still for a slow store.
const LOOK_UP_WITHIN: Duration = Duration::from_secs(1);
/// A job with more returns than this is read from the job cache in parts.
const RECALLED_AT_ONCE: usize = 16;
/// A stamp that is further from now is no use for ordering events.
const STAMP_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The engine's bus.
    Engine,
    /// The engine's job cache: history, of which only the news counts.
    Recalled,
    /// A program on this host, or a posted load.
    Local,
    /// saltgate's own word in the place of a runner's, which a real return overrules.
    Verdict,
}

pub(super) struct Incoming {
    pub event: RawEvent,
    pub tag: Option<JobTag>,
    source: Source,
    /// The store could not say whether it has this job.
    unverified: bool,
    /// The hidden values of other jobs that this event tells of.
    quoted: Vec<Hidden>,
    /// The jobs whose secret returns it repeats.
    quoted_secrets: Vec<Jid>,
    /// The peer of a Salt cluster that fired it, if that is not this replica's.
    peer: Option<String>,
}

/// An event that has lost all secrets but those of its own job.
pub struct Redacted {
    pub event: RawEvent,
    pub time: Timestamp,
    /// The jobs whose secret returns it repeats.
    pub quoted_secrets: Vec<Jid>,
}

impl Tracker {
    /// Takes in events that need not wait for anyone to claim their job.
    pub async fn take(self: &Arc<Self>, events: impl IntoIterator<Item = RawEvent>, source: Source) {
        self.journal.recorder.room().await;
        let mut batch: Vec<_> = events.into_iter().filter_map(|event| self.admit(event, source)).collect();
        let _found = self.look_up(&mut batch).await;
        batch.into_iter().for_each(|incoming| self.process(incoming));
    }

    /// Takes in what the engine's job cache has of a job. Tells whether it has the job at all.
    pub async fn recall(self: &Arc<Self>, jid: &Jid) -> Result<bool, EngineError> {
        let mut minions = self.engine.returned(jid).await?;
        let is_large = minions.len() > RECALLED_AT_ONCE;
        let events = self.engine.recall(jid, is_large.then(Vec::new)).await?;
        let is_known = !events.is_empty();
        self.take(events, Source::Recalled).await;
        if is_large && is_known {
            if let Some(job) = self.table.get(jid).map(|live| live.job()) {
                let answer = |id: &str| job.returns().get(&job.name_of(id, self.masters.own()));
                minions.retain(|id| answer(id).is_none_or(|answer| answer.provisional));
            }
            self.recall_returns(jid, &minions).await?;
        }
        Ok(is_known)
    }

    pub(super) async fn recall_returns(self: &Arc<Self>, jid: &Jid, minions: &[String]) -> Result<(), EngineError> {
        for some in minions.chunks(RECALLED_AT_ONCE) {
            self.take(self.engine.recall(jid, Some(some.to_vec())).await?, Source::Recalled).await;
        }
        Ok(())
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
            if self.probes.deliver(tag, &mut event) {
                return None;
            }
            // `event.send` on a minion can name any tag, and makes no job or return by that.
            if event.data["cmd"] == "_minion_event" {
                tag.stage = Stage::Other;
            }
        }
        Some(Incoming { event, tag, source, unverified: false, quoted: Vec::new(), quoted_secrets: Vec::new(), peer })
    }

    /// Brings the stored jobs that these events are about into memory, where they stay while the result is held.
    pub(super) async fn look_up(self: &Arc<Self>, batch: &mut [Incoming]) -> Vec<Arc<LiveJob>> {
        let quotes: Vec<_> = batch.iter().map(|incoming| masking::quoted_jids(&incoming.event)).collect();
        let own: HashSet<_> = batch.iter().filter_map(|incoming| Some(&incoming.tag.as_ref()?.jid)).collect();
        let mut held = Vec::new();
        let mut missing = Vec::new();
        for jid in own.iter().copied().chain(quotes.iter().flatten()).collect::<HashSet<_>>() {
            match self.table.get(jid) {
                Some(live) => held.push(live),
                None => missing.push(jid.clone()),
            }
        }
        let fetch = async {
            for jids in missing.chunks(1000) {
                for found in self.journal.store.summaries(jids).await? {
                    if own.contains(&found.load.jid) || found.load.hidden.is_some() {
                        held.extend(self.refresh(&found.load.jid).await?);
                    }
                }
            }
            Ok::<_, StoreError>(())
        };
        let verified = matches!(tokio::time::timeout(LOOK_UP_WITHIN, fetch).await, Ok(Ok(())));
        let _ = tokio::time::timeout(LOOK_UP_WITHIN, self.open_ssh_jobs(batch)).await;
        for (incoming, jids) in batch.iter_mut().zip(quotes) {
            incoming.unverified = !verified;
            incoming.quoted = jids.iter().filter_map(|jid| Some(self.table.get(jid)?.sent_secrets().0)).collect();
            incoming.quoted_secrets = self.quoted_secrets(incoming).await;
        }
        held
    }

    /// Of the jobs that a return looks up, those that may have secret returns.
    async fn quoted_secrets(self: &Arc<Self>, Incoming { event, tag, .. }: &Incoming) -> Vec<Jid> {
        let (Some(tag), Some(answer)) = (tag, event.data.get("return")) else { return Vec::new() };
        let load = self
            .table
            .get(&tag.jid)
            .map_or_else(|| tag.load(&event.data, self.masters.own()).into(), |live| live.load());
        let mut jids = Vec::new();
        let deadline = Instant::now() + LOOK_UP_WITHIN;
        for jid in masking::looked_up_jids(&load, answer) {
            if tokio::time::timeout_at(deadline, Box::pin(self.has_secret_returns(&jid))).await.ok().flatten()
                != Some(false)
            {
                jids.push(jid);
            }
        }
        jids
    }

    /// `None` if that cannot be known.
    async fn has_secret_returns(self: &Arc<Self>, jid: &Jid) -> Option<bool> {
        if let Some(job) = self.find(jid).await.ok().flatten().map(|live| live.job()) {
            return Some(secrets::are_in(&job));
        }
        let events = self.engine.recall(jid, Some(Vec::new())).await.ok()?;
        let load =
            events.iter().find_map(|event| Some(JobTag::parse(&event.tag)?.load(&event.data, self.masters.own())));
        // A master that keeps its jobs elsewhere may know one that is not in its files.
        let unknown = || {
            (self.engine.capabilities().keeps_returns || !self.engine.capabilities().outlives_gateway).then_some(false)
        };
        load.map(|load| secrets::are_returned_by(&load) || secrets::may_be_quoted_by(&load)).or_else(unknown)
    }

    /// `salt-ssh` fires only returns, which unlike a minion's have no `cmd`. Its hosts are in the job cache.
    async fn open_ssh_jobs(self: &Arc<Self>, batch: &[Incoming]) {
        let mut seen = HashSet::new();
        for Incoming { event, tag, source, peer, .. } in batch {
            let Some(tag) = tag.as_ref().filter(|tag| seen.insert(&tag.jid) && *source == Source::Engine) else {
                continue;
            };
            let is_return = tag.client == Client::Local && matches!(tag.stage, Stage::Return(_));
            if is_return && event.data.get("cmd").is_none() && self.table.get(&tag.jid).is_none() {
                let first = self.engine.recall(&tag.jid, None).await.unwrap_or_default().into_iter().next();
                let new = first.filter(|new| new.data["ssh"] == true).and_then(|new| self.admit(new, Source::Recalled));
                new.into_iter().for_each(|new| self.process(Incoming { peer: peer.clone(), ..new }));
            }
        }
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
            match known.as_ref().filter(|live| live.load().origin != crate::model::Origin::Api) {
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

    /// Applies a redacted event to its job, which the caller has locked.
    pub fn apply_event(
        self: &Arc<Self>,
        live: &Arc<LiveJob>,
        entry: &mut Entry,
        tag: &JobTag,
        Redacted { mut event, time, quoted_secrets }: Redacted,
        source: Source,
        mut relayed: bool,
    ) {
        let Entry { state, hidden, .. } = entry;
        let unmasked = (!hidden.is_empty()).then(|| event.data.get("return").cloned()).flatten();
        hidden.mask_event(&mut event.data, Reach::Own);
        let is_secret = event.data.get("return").is_some()
            && (!quoted_secrets.is_empty() || secrets::are_returned_by(&state.job().load));
        let own = self.masters.own();
        let capabilities = self.engine.capabilities();
        let is_fan_out = state.job().load.is_fan_out();
        let forwarded =
            Forwarded::read(&event).filter(|_| capabilities.syndic_wait.is_some() && source == Source::Engine);
        let (input, is_repeat) = if tag.stage == Stage::New {
            relayed |= !state.is_a_job();
            let (mut minions, mut missing) = tag.expected(&event.data);
            if Target::from_load(&event.data).is_some_and(|target| capabilities.guesses(target.tgt_type))
                && event.data["ssh"] != true
            {
                minions.clear();
            }
            if is_fan_out {
                // What this master lacks may be another's.
                minions = minions.iter().map(|id| state.job().name_of(id, own)).collect();
                missing = Vec::new();
            }
            // A master below a syndic lacks the other masters' minions, and says nothing of them by that.
            missing.retain(|_| !state.is_announced() || capabilities.syndic_wait.is_none());
            minions.extend(missing.iter().cloned());
            let load = (!state.has_load()).then(|| Arc::new(self.own(tag.load(&event.data, self.masters.own()))));
            let input = Input::Announced { load, minions, missing };
            (input, state.is_announced() || state.job().load.authority == Authority::Submitted)
        } else if let Some(Forwarded { minions, .. }) = forwarded {
            (Input::Found(minions.iter().map(|id| (state.job().name_of(id, own), None)).collect()), false)
        } else if let Some(mut answer) = tag.answer(&event.data, time) {
            if is_fan_out {
                answer.minion = state.job().name_of(&answer.minion, own);
            }
            let has_more = answer.provisional && source == Source::Engine && capabilities.keeps_returns;
            answer.provisional |= source == Source::Verdict;
            if let Some(unmasked) = unmasked.filter(|unmasked| *unmasked != event.data["return"]) {
                self.masking.keep_unmasked(&mut answer, &unmasked);
            }
            if is_secret {
                self.masking.encrypt_return(&mut answer, quoted_secrets);
                masking::withhold_return(&mut event.data);
            }
            let is_repeat = state.job().returns().contains_key(&answer.minion);
            (Input::Returned { answer: Arc::new(answer), has_more }, is_repeat)
        } else {
            if let Some((id, progress)) = progress_in(&event.tag, &event.data) {
                state.apply(Input::Progressed(state.job().name_of(id, own), progress), Instant::now());
            }
            if is_secret {
                masking::withhold_return(&mut event.data);
            }
            let event = self.event_of(event, time, &state.job().load);
            self.journal.commit(vec![event], relayed);
            return;
        };
        let mut effects = state.apply(input, Instant::now());
        if source != Source::Recalled || !(is_repeat || effects.records.is_empty()) {
            // After the load, so that whoever hears of a job on another replica can read it there.
            let place = usize::from(matches!(effects.records.first(), Some(Record::Load(_))));
            effects.records.insert(place, self.event_of(event, time, &state.job().load));
        }
        self.carry_out(live, entry, effects, relayed);
    }

    fn event_of(&self, event: RawEvent, time: Timestamp, load: &Load) -> Record {
        let mut event = Event::of_job(event, time, load);
        if load.is_fan_out() {
            event.master = self.masters.own().clone();
        }
        Record::Event(Arc::new(event))
    }

    /// Notes in a load that this replica holds the job's first lease.
    pub fn own(&self, load: Load) -> Load {
        let replica = self.replica();
        let is_own_jid = load.jid.slot() == replica.slot();
        let started_at = if is_own_jid { JidClock::or_now(load.started_at) } else { load.started_at };
        Load { replica: Some(replica.slot()), started_at, ..load }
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
