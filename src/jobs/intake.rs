//! The one way of every event: it gets a real jid, loses its secrets, updates its job, and goes to the subscribers,
//! the store and the other replicas.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
    time::Duration,
};

use async_trait::async_trait;
use regex::Regex;
use serde_json::{Value, json};

use super::{
    Jobs,
    live::{LiveJob, Role, State},
    probe,
    recorder::Ticket,
};
use crate::{
    bus::{Hidden, Via, ipc, redact},
    metrics::METRICS,
    model::{Authority, End, Event, Jid, Job, JobTag, Json, Load, RawEvent, Return, Stage, Timestamp, User},
    returner::{Record, Returner},
};

/// What the keyring seals a job's hidden values, and returns that held them, as.
const HIDDEN: &str = "job-hidden";
/// The bus must not stand still for a slow store.
const LOOK_UP_WITHIN: Duration = Duration::from_secs(1);
/// A stamp that is further from now is no use for ordering events.
const STAMP_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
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
    pub source: Source,
    /// The store could not say whether it has this job.
    unverified: bool,
    /// The hidden values of other jobs that this event tells of.
    quoted: Vec<Hidden>,
}

impl Jobs {
    /// Sorts out the events that go no further, and is the one place where `"req"` becomes a jid.
    pub(super) fn admit(&self, mut event: RawEvent, source: Source) -> Option<Incoming> {
        if source == Source::Engine && event.tag.starts_with("saltgate/") {
            tracing::warn!(tag = event.tag, "dropping an event from the master's bus that poses as saltgate's own");
            return None;
        }
        if let Some(rest) = event.tag.strip_prefix("salt/job/req/") {
            let jid = self.next_jid();
            event.tag = format!("salt/job/{jid}/{rest}");
            if let Some(field) = event.data.get_mut("jid") {
                *field = jid.as_str().into();
            }
        }
        let mut tag = JobTag::parse(&event.tag);
        if let Some(tag) = &mut tag {
            if self.probes.deliver(tag, &mut event) || probe::is_probe(&event.data) {
                return None;
            }
            // `event.send` on a minion can name any tag, and makes no job or return by that.
            if event.data["cmd"] == "_minion_event" {
                tag.stage = Stage::Other;
            }
        }
        Some(Incoming { event, tag, source, unverified: false, quoted: Vec::new() })
    }

    /// Takes in events that need not wait for anyone to claim their job.
    pub(super) async fn take(&self, events: impl IntoIterator<Item = RawEvent>, source: Source) {
        self.recorder.room().await;
        let mut batch: Vec<_> = events.into_iter().filter_map(|event| self.admit(event, source)).collect();
        let _found = self.look_up(&mut batch).await;
        batch.into_iter().for_each(|incoming| self.process(incoming));
    }

    /// Brings the stored jobs that these events are about into memory, where they stay while the result is held.
    pub(super) async fn look_up(&self, batch: &mut [Incoming]) -> Vec<Arc<LiveJob>> {
        let quotes: Vec<_> = batch.iter().map(|incoming| quoted_jids(&incoming.event)).collect();
        let own: HashSet<_> = batch.iter().filter_map(|incoming| Some(&incoming.tag.as_ref()?.jid)).collect();
        let (mut held, mut missing) = (Vec::new(), Vec::new());
        for jid in own.iter().copied().chain(quotes.iter().flatten()).collect::<HashSet<_>>() {
            match self.table.get(jid) {
                Some(live) => held.push(live),
                None => missing.push(jid.clone()),
            }
        }
        let fetch = async {
            for jids in missing.chunks(1000) {
                for found in self.store.summaries(jids).await? {
                    if own.contains(&found.load.jid) || found.load.hidden.is_some() {
                        held.extend(self.store.job(&found.load.jid).await?.map(|job| self.mirror(job)));
                    }
                }
            }
            Ok::<_, crate::returner::StoreError>(())
        };
        let verified = matches!(tokio::time::timeout(LOOK_UP_WITHIN, fetch).await, Ok(Ok(())));
        for (incoming, jids) in batch.iter_mut().zip(quotes) {
            incoming.unverified = !verified;
            let hidden = jids.iter().filter_map(|jid| Some(self.table.get(jid)?.state().hidden.clone()));
            incoming.quoted = hidden.filter(|hidden| !hidden.is_empty()).collect();
        }
        held
    }

    pub(super) fn process(&self, incoming: Incoming) {
        let Incoming { mut event, tag, source, unverified, quoted } = incoming;
        let stamp = event.stamp();
        let now = Timestamp::now();
        let time = stamp
            .filter(|stamp| source == Source::Recalled || stamp.since(now).max(now.since(*stamp)) < STAMP_TOLERANCE)
            .unwrap_or_else(|| self.replica.clock().tick(now));
        if source == Source::Engine {
            METRICS.bus_lag_seconds.observe(now.since(time).as_secs_f64());
        } else if stamp.is_none() {
            event = event.stamped(time);
        }
        // Without a stamp each replica gives the event another id, and could not tell a relayed copy from its own.
        let relayed = source != Source::Engine || stamp == Some(time);

        let private = redact(&mut event);
        quoted.iter().for_each(|hidden| hidden.mask_event(&mut event.data));
        let Some(tag) = tag else {
            self.commit(vec![Record::Event(seal(event, time, None, None))], relayed);
            return;
        };
        let live = match self.table.get(&tag.jid) {
            Some(live) => live,
            None if event.data["nocache"] == true || event.data["fun"] == probe::FIND_JOB => {
                return self.broadcast(seal(event, time, Some(tag.jid), None));
            }
            None if tag.stage == Stage::Other => {
                self.commit(vec![Record::Event(seal(event, time, Some(tag.jid), None))], relayed);
                return;
            }
            None => {
                if unverified && event.data["metadata"]["stack"].is_string() {
                    return tracing::warn!(jid = %tag.jid, "leaving a stack's return in the master's job cache: its hidden values are out of reach");
                }
                self.open_foreign(tag.load(&event.data))
            }
        };
        let trimmed = live.update(|state| {
            let trimmed = self.follow(state, &tag, event, time, source, relayed);
            if let (Some(private), Stage::Return(minion)) = (private, &tag.stage)
                && state.job.load.replica == Some(self.replica.slot())
            {
                state.private.push((minion.clone(), Json::from(&private)));
            }
            trimmed
        });
        if let Some(minion) = trimmed {
            self.background(|jobs| jobs.complete_trimmed(live, minion));
        }
    }

    /// Applies an event to its job. Gives the minion whose return has to be fetched whole, if any.
    pub(super) fn follow(
        &self,
        state: &mut State,
        tag: &JobTag,
        mut event: RawEvent,
        time: Timestamp,
        source: Source,
        relayed: bool,
    ) -> Option<String> {
        let unmasked = (!state.hidden.is_empty()).then(|| event.data.get("return").cloned()).flatten();
        if !state.hidden.is_empty() {
            state.hidden.mask_event(&mut event.data);
        }
        let (mut facts, mut trimmed, mut is_repeat) = (Vec::new(), None, false);
        // The master announces a job well before it answers the publish, so the commit need not wait for that answer.
        let opens = tag.stage == Stage::New && !state.is_a_job();
        if tag.stage == Stage::New {
            is_repeat = state.announced || state.job.load.authority == Authority::Submitted;
            state.announced = true;
            if state.job.load.authority < Authority::Announced {
                facts.push(Record::Load(Arc::new(tag.load(&event.data))));
            }
            facts.push(Record::Minions { jid: tag.jid.clone(), minions: tag.expected(&event.data) });
        } else if let Some(mut answer) = tag.answer(&event.data, time) {
            is_repeat = state.job.returns().contains_key(&answer.minion);
            if answer.provisional && source == Source::Engine && !is_repeat && self.engine.traits().outlives_gateway {
                state.completing.insert(answer.minion.clone());
                trimmed = Some(answer.minion.clone());
            }
            answer.provisional |= source == Source::Verdict;
            if let Some(unmasked) = unmasked.filter(|unmasked| *unmasked != event.data["return"]) {
                self.keep_unmasked(&mut answer, &unmasked);
            }
            facts.push(Record::Return(Arc::new(answer)));
        }
        facts.retain(|fact| state.apply(fact));
        if source != Source::Recalled || !(is_repeat || facts.is_empty()) {
            facts.insert(0, Record::Event(seal(event, time, Some(tag.jid.clone()), state.owner.clone())));
        }
        if opens {
            facts.insert(0, Record::Load(state.job.load.clone()));
        }
        let ticket = self.commit(facts, relayed || opens);
        if tag.stage != Stage::Other {
            state.ticket = ticket;
        }
        self.end_if_complete(state);
        trimmed
    }

    /// Starts to follow a job that did not come through saltgate.
    fn open_foreign(&self, mut load: Load) -> Arc<LiveJob> {
        load.replica = Some(self.replica.slot());
        let (announced, load) = (load.authority == Authority::Announced, Arc::new(load));
        let fresh = LiveJob::new(Job::new(load.clone()), Hidden::default(), Role::Driver);
        let live = self.table.insert(fresh.clone());
        if Arc::ptr_eq(&live, &fresh) {
            self.commit(vec![Record::Load(load)], true);
            // A job known only by its return has ended by the time that a supervisor could look.
            if announced {
                self.supervise_foreign(live.clone());
            }
        }
        live
    }

    /// Puts a job that this replica does not drive into the table, or adds what it says to the one that is there.
    pub(super) fn mirror(&self, job: Job) -> Arc<LiveJob> {
        let Some(live) = self.table.get(job.jid()) else {
            let hidden = self.hidden_of(&job.load);
            return self.table.insert(LiveJob::new(job, hidden, Role::Mirror));
        };
        let jid = job.jid().clone();
        let minions = Record::Minions { jid: jid.clone(), minions: job.silent().iter().cloned().collect() };
        let returns = job.returns().values().cloned().map(Record::Return);
        let facts = [Record::Load(job.load.clone()), minions].into_iter().chain(returns);
        live.update(|state| {
            if state.hidden.is_empty() {
                state.hidden = self.hidden_of(&job.load);
            }
            for fact in facts.chain(job.end().map(|end| Record::End { jid, end })) {
                state.apply(&fact);
            }
        });
        live
    }

    pub(super) fn end_if_complete(&self, state: &mut State) {
        if state.role == Role::Driver && !state.has_ended() && state.is_complete() {
            // From the returns, so that two replicas that both end the job make the same event.
            let last = state.job.returns().values().map(|answer| answer.ended_at).max().unwrap_or_default();
            self.end(state, End { at: last + Duration::from_micros(1), cancelled: false });
        }
    }

    pub(super) fn end(&self, state: &mut State, mut end: End) {
        if state.has_ended() {
            return;
        }
        end.cancelled |= state.cancels > 0;
        end.at = end.at.max(state.job.load.started_at);
        let jid = state.job.jid().clone();
        let fact = Record::End { jid: jid.clone(), end };
        state.apply(&fact);
        let summary = state.job.summary();
        let (status, counts) = (summary.status(), summary.counts);
        METRICS
            .jobs_ended
            .get_or_create(&[("client", summary.load.client.to_string()), ("status", status.to_string())])
            .inc();
        tracing::debug!(%jid, %status, "job ended");
        let data = json!({"jid": jid, "status": status, "succeeded": counts.succeeded, "failed": counts.failed, "silent": counts.silent()});
        let event = RawEvent::new(format!("saltgate/job/{jid}/end"), data).stamped(end.at);
        // The event first: on another replica, a job's stream closes when it hears of the end.
        let event = Record::Event(seal(event, end.at, Some(jid), state.owner.clone()));
        state.ticket = self.commit(vec![event, fact], true);
    }

    /// Sends records to the subscribers, the other replicas and the store.
    pub(super) fn commit(&self, records: Vec<Record>, mut relayed: bool) -> Ticket {
        for record in &records {
            if let Record::Event(event) = record {
                relayed &= self.bus.publish(event.clone(), Via::ThisReplica) || records.len() > 1;
            }
        }
        if relayed && self.replica.has_peers() {
            self.relay.push(&records);
        }
        self.recorder.push(records)
    }

    /// Sends an event that is not to be stored.
    pub(super) fn broadcast(&self, event: Arc<Event>) {
        if self.bus.publish(event.clone(), Via::ThisReplica) && self.replica.has_peers() {
            self.relay.push(&[Record::Event(event)]);
        }
    }

    /// Fires an event of saltgate's own, such as a stack's, for `owner` and for those who see everyone's.
    /// With the same `time` it has the same id, and is stored once.
    pub fn announce(&self, event: RawEvent, time: Timestamp, owner: Option<User>) -> Arc<Event> {
        let event = seal(event.stamped(time), time, None, owner);
        self.commit(vec![Record::Event(event.clone())], true);
        event
    }

    pub(super) fn seal_hidden(&self, values: &[String]) -> Option<String> {
        (!values.is_empty()).then(|| self.keyring.seal(HIDDEN, json!(values).to_string().as_bytes()))
    }

    pub(super) fn hidden_of(&self, load: &Load) -> Hidden {
        let values = load.hidden.as_ref().and_then(|sealed| self.keyring.unseal(HIDDEN, sealed));
        Hidden::new(values.and_then(|json| serde_json::from_slice::<Vec<String>>(&json).ok()).unwrap_or_default())
    }

    fn keep_unmasked(&self, answer: &mut Return, unmasked: &Value) {
        let mut extra = answer.extra.as_ref().map_or_else(|| json!({}), Json::parse);
        extra["sealed"] = self.keyring.seal(HIDDEN, unmasked.to_string().as_bytes()).into();
        answer.extra = Some(Json::from(&extra));
    }

    /// A return with its job's hidden values back in it, for a stack to pass on. Never for a reply.
    pub fn unmasked(&self, answer: &Return) -> Value {
        let extra = answer.extra.as_ref().map(Json::parse).unwrap_or_default();
        let json = extra["sealed"].as_str().and_then(|sealed| self.keyring.unseal(HIDDEN, sealed));
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_else(|| answer.value.parse())
    }
}

/// Serialises an event that has been redacted.
pub(super) fn seal(event: RawEvent, time: Timestamp, jid: Option<Jid>, owner: Option<User>) -> Arc<Event> {
    Arc::new(Event::new(time, event.tag, Json::from(&event.data), jid, owner))
}

/// The jids in the return of a function that reports on jobs, and so may repeat their arguments.
fn quoted_jids(event: &RawEvent) -> Vec<Jid> {
    static JID: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("[0-9]{20}(_[0-9]+)?").ok());
    let reports_on_jobs = |fun: &str| {
        fun.starts_with("runner.jobs.")
            || ["find_job", "running", "is_running", "find_cached_job", "runner"]
                .contains(&fun.trim_start_matches("saltutil."))
    };
    match (event.data["fun"].as_str(), event.data.get("return"), &*JID) {
        (Some(fun), Some(answer), Some(pattern)) if reports_on_jobs(fun) => {
            let text = format!("{} {answer}", event.data["fun_args"]);
            pattern.find_iter(&text).filter_map(|found| found.as_str().parse().ok()).collect()
        }
        _ => Vec::new(),
    }
}

#[async_trait]
impl ipc::Sink for Jobs {
    async fn accept(&self, events: Vec<RawEvent>) {
        self.take(events, Source::Local).await;
    }

    async fn settle(&self) -> Result<(), String> {
        self.recorder.settled().await.map_err(|error| error.to_string())
    }
}
