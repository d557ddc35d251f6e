//! Returns that callers post.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Calls, Claim, IdempotencyKey, Settled};
use crate::{
    audit,
    events::Hidden,
    identity::Principal,
    jobs::{
        JobError,
        state::{Input, Role, Timing},
        tracker::{LiveJob, Redacted, Source, masking},
    },
    model::{Authority, Client, Event, Functions, Jid, Job, JobKind, Load, Origin, RawEvent, Timestamp, present},
    returner::{Record, Returner},
    salt::{JobTag, Stage, outcome, secrets},
};

/// A return load from outside, as Salt shapes it.
#[derive(Debug, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"jid": "req", "id": "web1", "fun": "state.apply", "return": true, "retcode": 0})))]
pub struct PostedLoad {
    /// `"req"` for a new jid, or the jid of a job that you opened.
    #[schema(pattern = "^(req|[0-9]{20}(_[0-9]{1,10})?)$")]
    jid: String,
    /// The minion.
    #[schema(min_length = 1, max_length = 255)]
    id: String,
    fun: Functions,
    #[serde(default)]
    fun_args: Vec<Value>,
    /// Leave it out to open a running job, and end that with a later load.
    #[serde(default, rename = "return", deserialize_with = "present")]
    answer: Option<Value>,
    retcode: Option<i64>,
    success: Option<bool>,
    /// Give it a jid and an event, and store nothing.
    #[serde(default)]
    nocache: bool,
}

impl PostedLoad {
    fn into_event(self, jid: &Jid) -> RawEvent {
        let Self { id, fun, fun_args, answer, retcode, success, .. } = self;
        let Some(answer) = answer else {
            let data = json!({"jid": jid, "fun": fun, "arg": fun_args, "tgt": id, "tgt_type": "glob", "minions": [id]});
            return RawEvent::new(format!("salt/job/{jid}/new"), data);
        };
        let retcode = retcode.unwrap_or(i64::from(success == Some(false)));
        let success = success.unwrap_or(retcode == 0);
        let data = json!({"jid": jid, "id": id, "fun": fun, "fun_args": fun_args, "return": answer, "retcode": retcode, "success": success});
        RawEvent::new(format!("salt/job/{jid}/ret/{id}"), data)
    }
}

impl Calls {
    /// Gives the load's jid once the load is stored.
    pub async fn post_return(
        self: &Arc<Self>,
        poster: &Principal,
        load: PostedLoad,
        key: Option<IdempotencyKey>,
    ) -> Result<Jid, JobError> {
        if !poster.may_post_returns() {
            return Err(JobError::denied(poster, "post a return", "that takes the permission @returns"));
        }
        if load.id.is_empty() || load.id.len() > 255 || load.id.contains(|c: char| c.is_control() || c == '/') {
            return Err(JobError::Invalid(
                "id: a minion's id is 1 to 255 bytes, with no slash or control character".into(),
            ));
        }
        load.fun.check().map_err(JobError::Invalid)?;
        let passed = (load.jid != "req").then(|| load.jid.parse::<Jid>()).transpose();
        let passed = passed.map_err(|error| JobError::Invalid(format!("jid: {error}, or \"req\"")))?;
        let poster = poster.clone();
        self.detached(|calls| async move {
            let claim = match &key {
                Some(key) => match calls.idempotency.claim(&poster, key).await? {
                    Claim::Repeat(first) => return first.jid(),
                    Claim::First(claim) => Some(claim),
                },
                None => None,
            };
            let posted = calls.take_posted(&poster, load, passed).await;
            if let Some(claim) = claim {
                claim.settle(posted.as_ref().map(|jid| Settled::Job(jid.clone()))).await;
            }
            posted
        })
        .await
    }

    async fn take_posted(&self, poster: &Principal, load: PostedLoad, passed: Option<Jid>) -> Result<Jid, JobError> {
        let tracker = &self.tracker;
        let journal = &self.tracker.journal;
        journal.recorder.check()?;
        journal.recorder.room().await;
        let known = match &passed {
            Some(jid) => tracker.find(jid).await?,
            None => None,
        };
        let jid = passed.clone().unwrap_or_else(|| journal.replica.clock().next());
        // Such a jid could be given to a real job later.
        if known.is_none() && passed.is_some() && jid.time() > Timestamp::now() {
            return Err(JobError::Invalid(format!("jid: {jid} is in the future; send \"req\" to be given a jid")));
        }
        let minion = load.id.clone();
        let nocache = load.nocache;
        let mut event = load.into_event(&jid);
        tracker.masking.redactor.event(&mut event);
        let stage = if event.data.get("return").is_some() { Stage::Return(minion.clone()) } else { Stage::New };
        let tag = JobTag { client: Client::Local, jid: jid.clone(), stage };
        outcome::note_failure(&tag, &mut event.data, None);

        let live = match known {
            Some(live) => may_end(poster, &live, &tag, &minion).map(|()| live)?,
            None if nocache => {
                let time = journal.replica.clock().now();
                let owner = Some(poster.owner().clone());
                let master = poster.master().clone();
                let mut event = event.stamped(time);
                if secrets::are_returned_by(&tag.load(&event.data, poster.master())) {
                    masking::withhold_return(&mut event.data);
                }
                journal.broadcast(Arc::new(Event::from_raw(event, time, Some(jid.clone()), owner, master)));
                return Ok(jid);
            }
            None => self.open_posted(poster, tag.load(&event.data, poster.master()), minion, passed.is_some()).await?,
        };
        audit::act_on_job(poster, "return", &jid, None);

        let time = journal.replica.clock().now();
        if tag.stage != Stage::New {
            tracker.apply(&live, Input::Followed(Timing::default()));
        }
        let ticket = live.update(|entry| {
            if !entry.state.job().returns().is_empty() {
                return Err(JobError::Conflict(format!("job {jid} has its return already")));
            }
            let event = Redacted { event: event.stamped(time), time, quoted_secrets: Vec::new() };
            tracker.apply_event(&live, entry, &tag, event, Source::Local, true);
            Ok(entry.ticket)
        })?;
        journal.recorder.reached(ticket).await.map_err(|cause| JobError::NotStored { jid: jid.clone(), cause })?;
        Ok(jid)
    }

    async fn open_posted(
        &self,
        poster: &Principal,
        load: Load,
        minion: String,
        is_passed: bool,
    ) -> Result<Arc<LiveJob>, JobError> {
        let load = Arc::new(self.tracker.own(Load {
            authority: Authority::Submitted,
            origin: Origin::Minion,
            user: Some(poster.user().name.clone()),
            eauth: Some(poster.user().eauth.clone()),
            account: poster.owner().account,
            kind: JobKind::Posted,
            ..load
        }));
        let jid = load.jid.clone();
        let taken = || JobError::Conflict(format!("the jid {jid} has just been taken"));
        if is_passed && !self.tracker.journal.store.prep_jid(&load).await? {
            return Err(taken());
        }
        let mut job = Job::new(load.clone());
        job.expect([minion.clone()]);
        let live = self.tracker.table.insert(LiveJob::new(job, Hidden::default(), Role::Follower));
        if live.load() != load {
            return Err(taken());
        }
        self.tracker.journal.commit(vec![Record::Load(load), Record::Minions { jid, minions: vec![minion] }], true);
        Ok(live)
    }
}

/// Only the poster who opened a job may post into it, and only its one return.
fn may_end(poster: &Principal, live: &LiveJob, tag: &JobTag, minion: &str) -> Result<(), JobError> {
    let job = live.job();
    let jid = &tag.jid;
    let is_visible = poster.sees_job(&job.load);
    if job.load.kind != JobKind::Posted || !poster.owns_job(&job.load) || !is_visible {
        let refusal =
            JobError::denied(poster, &format!("post into job {jid}"), "it is not a job that you opened by a post");
        return Err(if is_visible { refusal } else { JobError::NotFound(format!("job {jid}")) });
    }
    match tag.stage {
        _ if !job.knows(minion) => Err(JobError::Conflict(format!("job {jid} was opened for another minion"))),
        Stage::New => Err(JobError::Conflict(format!("job {jid} is open already; a later load needs a return"))),
        _ => Ok(()),
    }
}
