//! Returns such as that of `pillar.items`. They are stored encrypted, and shown only to their job's owner and to
//! whoever may run that function there.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::tracker::{LiveJob, Tracker, masking::WITHHELD};
use crate::{
    events::MASK,
    identity::Principal,
    model::{Client, Event, Jid, Job, Json, MasterName, Return},
    policy::Policy,
    salt::{JobTag, Stage, secrets},
};

/// Another replica's event may be here a moment before its return.
const RETURN_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct SecretReturns {
    pub(super) tracker: Arc<Tracker>,
    pub(super) policy: Arc<Policy>,
}

/// What one viewer may read of one job. It is worked out once for each master.
pub struct Reader {
    secrets: SecretReturns,
    viewer: Principal,
    live: Arc<LiveJob>,
    /// The minions on which the viewer may make the job's call. `None` for all.
    by_master: HashMap<MasterName, Option<BTreeSet<String>>>,
}

impl SecretReturns {
    pub fn reader(&self, viewer: &Principal, live: &Arc<LiveJob>) -> Reader {
        Reader { secrets: self.clone(), viewer: viewer.clone(), live: live.clone(), by_master: HashMap::new() }
    }

    /// An event as its viewer gets it. `reader` is kept from one event to the next.
    pub async fn event_for(&self, viewer: &Principal, event: Arc<Event>, reader: &mut Option<Reader>) -> Arc<Event> {
        let Some(jid) = event.jid.as_ref() else { return event };
        if reader.as_ref().is_none_or(|reader| reader.live.jid != *jid) {
            *reader = self.tracker.find(jid).await.ok().flatten().map(|live| self.reader(viewer, &live));
        }
        match reader {
            Some(reader) => reader.event(event).await,
            None => with_return(&event, None),
        }
    }
}

/// Whether a stream must have [`SecretReturns::event_for`] look at an event. One that `is_stored` may be from before
/// such returns were encrypted.
pub fn may_be_in(event: &Event, is_stored: bool) -> bool {
    let holds_secret = || {
        let tag = JobTag::parse(&event.tag).filter(|tag| matches!(tag.stage, Stage::Return(_)));
        tag.is_some_and(|tag| secrets::are_returned_by(&tag.load(&event.data.parse(), &event.master)))
    };
    event.data.text().strip_suffix("\":true}").is_some_and(|rest| rest.ends_with(WITHHELD))
        || (is_stored && holds_secret())
}

/// A copy of the event with the same id, and `value` as its return. `None` withholds the return.
fn with_return(event: &Event, value: Option<&Json>) -> Arc<Event> {
    let mut data = event.data.parse_exactly();
    if let Some(fields) = data.as_object_mut() {
        fields.shift_remove(WITHHELD);
        fields.insert("return".into(), value.map_or(MASK.into(), Json::parse_exactly));
        fields.extend(value.is_none().then(|| (WITHHELD.to_owned(), Value::Bool(true))));
    }
    Arc::new(Event { data: Json::from(&data), ..event.clone() })
}

impl Reader {
    pub fn has_ended(&self) -> bool {
        self.live.lock().state.has_ended()
    }

    /// Decrypts each secret return that the viewer may read, and masks the others. One that is unloaded stays so only
    /// if they may read it.
    pub async fn job(&mut self, job: &mut Arc<Job>) {
        let is_secret = secrets::are_returned_by(&job.load);
        let all = job.returns().values().filter(|answer| answer.is_encrypted() || (is_secret && !answer.is_stand_in()));
        for answer in Vec::from_iter(all.cloned()) {
            let shown = match self.may_read(job, &answer).await {
                true => self.secrets.tracker.masking.decrypted(answer),
                false => Arc::new(answer.withheld()),
            };
            Arc::make_mut(job).replace(shown);
        }
    }

    /// An event of this job as the viewer gets it. Call it only where [`may_be_in`] holds.
    pub async fn event(&mut self, event: Arc<Event>) -> Arc<Event> {
        let Some(JobTag { stage: Stage::Return(id), .. }) = JobTag::parse(&event.tag) else { return event };
        let name = self.live.job().name_of(&id, &event.master);
        let _ = tokio::time::timeout(RETURN_WITHIN, self.live.until(|state| state.job().returns().contains_key(&name)))
            .await;
        let job = self.live.job();
        let readable = match job.returns().get(&name) {
            Some(answer) if self.may_read(&job, answer).await => Some(answer.clone()),
            _ => None,
        };
        let value = self.secrets.tracker.load_one(readable).await.ok().flatten();
        with_return(&event, value.as_ref().map(|answer| &answer.value))
    }

    async fn may_read(&mut self, job: &Job, answer: &Return) -> bool {
        for jid in answer.quotes() {
            if !Box::pin(self.may_read_all_of(&jid)).await {
                return false;
            }
        }
        self.may_run(job, &answer.minion).await
    }

    /// Whether the viewer may read the returns of a job that this one quotes, whoever owns it. If that job is gone,
    /// only someone who may run anything may.
    async fn may_read_all_of(&self, jid: &Jid) -> bool {
        let SecretReturns { tracker, policy } = &self.secrets;
        let found = tracker.find(jid).await.ok().flatten().filter(|live| secrets::are_returned_by(&live.load()));
        let Some(live) = found else {
            let master = self.live.load().master.clone();
            return policy.reach.may_run_anything(&self.viewer, &master);
        };
        let job = live.job();
        let mut reader = self.secrets.reader(&self.viewer, &live);
        for name in job.returns().keys() {
            if !reader.may_run(&job, name).await {
                return false;
            }
        }
        true
    }

    async fn may_run(&mut self, job: &Job, name: &str) -> bool {
        if self.viewer.owns_job(&job.load) {
            return true;
        }
        let (master, id) = job.master_and_id(name);
        if !self.by_master.contains_key(master) {
            let minions = self.secrets.policy.reach.where_may_run(&self.viewer, master, &job.load.call()).await;
            self.by_master.insert(master.clone(), minions);
        }
        self.by_master[master].as_ref().is_none_or(|minions| job.load.client == Client::Local && minions.contains(id))
    }
}
