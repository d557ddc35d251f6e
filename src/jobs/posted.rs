//! Returns and events that callers post, and what keeps them from posing as the master.

use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{
    IdempotencyKey, JobError, Jobs,
    idempotency::Claim,
    intake::{Source, seal},
    live::{LiveJob, Role},
};
use crate::{
    auth::{Authorized, Principal, audit},
    bus::{Hidden, ipc, redact},
    model::{Authority, Client, Functions, Jid, Job, JobTag, Load, Map, Origin, RawEvent, Stage, Timestamp, arguments},
    returner::{Record, Returner},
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

/// A `null` return is a return.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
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

impl Jobs {
    /// Gives the load's jid once the load is stored.
    pub async fn post_return(
        &self,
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
        self.detached(|jobs| async move {
            let claim = match &key {
                Some(key) => match jobs.claim(poster.user(), key).await? {
                    Claim::Repeat(jid) => return Ok(jid),
                    Claim::First(claim) => Some(claim),
                },
                None => None,
            };
            let posted = jobs.take_posted(&poster, load, passed).await;
            if let Some(claim) = claim {
                claim.settle(posted.as_ref()).await;
            }
            posted
        })
        .await
    }

    async fn take_posted(&self, poster: &Principal, load: PostedLoad, passed: Option<Jid>) -> Result<Jid, JobError> {
        self.recorder.check()?;
        self.recorder.room().await;
        let known = match &passed {
            Some(jid) => self.find(jid).await?,
            None => None,
        };
        let jid = passed.clone().unwrap_or_else(|| self.next_jid());
        // Such a jid could be given to a real job later.
        if known.is_none() && passed.is_some() && jid.time() > Timestamp::now() {
            return Err(JobError::Invalid(format!("jid: {jid} is in the future; send \"req\" to be given a jid")));
        }
        let (minion, nocache) = (load.id.clone(), load.nocache);
        let mut event = load.into_event(&jid);
        redact(&mut event);
        let stage = if event.data.get("return").is_some() { Stage::Return(minion.clone()) } else { Stage::New };
        let tag = JobTag { client: Client::Local, jid: jid.clone(), stage };

        let live = match known {
            Some(live) => self.may_end(poster, &live, &tag, &minion).map(|()| live)?,
            None if nocache => {
                let time = self.replica.clock().tick(Timestamp::now());
                self.broadcast(seal(event.stamped(time), time, Some(jid.clone()), Some(poster.user().clone())));
                return Ok(jid);
            }
            None => self.open_posted(poster, tag.load(&event.data), minion, passed.is_some()).await?,
        };
        audit::act(poster, "return", jid.as_str());

        let time = self.replica.clock().tick(Timestamp::now());
        let ticket = live.update(|state| {
            if !state.job.returns().is_empty() {
                return Err(JobError::Conflict(format!("job {jid} has its return already")));
            }
            if tag.stage != Stage::New {
                state.role = Role::Driver;
            }
            self.follow(state, &tag, event.stamped(time), time, Source::Local, true);
            Ok(state.ticket)
        })?;
        self.recorder.reached(ticket).await.map_err(|cause| JobError::NotStored { jid: jid.clone(), cause })?;
        Ok(jid)
    }

    async fn open_posted(
        &self,
        poster: &Principal,
        load: Load,
        minion: String,
        is_passed: bool,
    ) -> Result<Arc<LiveJob>, JobError> {
        let load = Arc::new(Load {
            authority: Authority::Submitted,
            origin: Origin::Minion,
            user: Some(poster.user().name.clone()),
            eauth: Some(poster.user().eauth.clone()),
            posted: true,
            ..load
        });
        let jid = load.jid.clone();
        let taken = || JobError::Conflict(format!("the jid {jid} has just been taken"));
        if is_passed && !self.store.prep_jid(&load).await? {
            return Err(taken());
        }
        let mut job = Job::new(load.clone());
        job.expect([minion.clone()]);
        let live = self.table.insert(LiveJob::new(job, Hidden::default(), Role::Mirror));
        if live.state().job.load != load {
            return Err(taken());
        }
        self.commit(vec![Record::Load(load), Record::Minions { jid, minions: vec![minion] }], true);
        Ok(live)
    }

    /// Only the poster who opened a job may post into it, and only its one return.
    fn may_end(&self, poster: &Principal, live: &LiveJob, tag: &JobTag, minion: &str) -> Result<(), JobError> {
        let (state, jid) = (live.state(), &tag.jid);
        if !state.job.load.posted || state.owner.as_ref() != Some(poster.user()) {
            let refusal =
                JobError::denied(poster, &format!("post into job {jid}"), "it is not a job that you opened by a post");
            return Err(if poster.sees(state.owner.as_ref()) {
                refusal
            } else {
                JobError::NotFound(format!("job {jid}"))
            });
        }
        match tag.stage {
            _ if !state.knows(minion) => Err(JobError::Conflict(format!("job {jid} was opened for another minion"))),
            Stage::New => Err(JobError::Conflict(format!("job {jid} is open already; a later load needs a return"))),
            _ => Ok(()),
        }
    }

    /// Fires a caller's event on the engine's bus, where reactors see it too.
    pub async fn fire(&self, caller: &Principal, event: RawEvent) -> Result<(), JobError> {
        if !caller.may_fire_events() {
            return Err(JobError::denied(caller, "fire an event", "that takes the permission @events"));
        }
        if is_reserved_tag(&event.tag) {
            return Err(JobError::denied(caller, &format!("fire {:?}", event.tag), RESERVED));
        }
        audit::act(caller, "event", &event.tag);
        self.fire_checked(event).await
    }

    /// Fires salt-api's event for a webhook. Its tags have a place of their own, so it takes no permission.
    pub async fn fire_webhook(&self, path: &str, data: Map) -> Result<(), JobError> {
        let tag = format!("salt/netapi/hook/{path}");
        self.fire_checked(RawEvent::new(tag.trim_end_matches('/'), data.into())).await
    }

    async fn fire_checked(&self, event: RawEvent) -> Result<(), JobError> {
        ipc::check(&event).map_err(JobError::Invalid)?;
        Ok(self.engine.fire(event.stamped(self.replica.clock().tick(Timestamp::now()))).await?)
    }
}

const RESERVED: &str = "only Salt and saltgate fire events with such a tag";

/// Salt's own listeners match a tag by its start, so these do too.
fn is_reserved_tag(tag: &str) -> bool {
    const STARTS: &[&str] = &[
        "salt/job/",
        "salt/run/",
        "salt/wheel/",
        "salt/auth",
        "salt/key",
        "salt/event/",
        "salt/minion/",
        "salt/presence/",
        "saltgate/",
        "syndic/",
    ];
    STARTS.iter().any(|start| tag.starts_with(start)) || tag.get(..20).is_some_and(|start| start.parse::<Jid>().is_ok())
}

/// Keeps the functions that fire an event from firing one of the reserved tags.
pub(super) fn refuse_forgery(authorized: &Authorized) -> Result<(), JobError> {
    let call = authorized.call();
    if !call.fun.names().iter().any(|fun| ["event.send", "event.fire", "event.fire_master"].contains(&fun.as_str())) {
        return Ok(());
    }
    let wire = call.wire_arg();
    let lists: Vec<&[Value]> = match call.fun {
        Functions::One(_) => vec![&wire],
        Functions::Several(_) => wire.iter().filter_map(Value::as_array).map(Vec::as_slice).collect(),
    };
    for list in lists {
        let (_, keywords) = arguments::parse(list);
        let tags = list.iter().chain(keywords.get("tag")).chain(keywords.get("preload").map(|preload| &preload["tag"]));
        if let Some(tag) = tags.filter_map(Value::as_str).find(|tag| is_reserved_tag(tag)) {
            return Err(JobError::denied(authorized.principal(), &format!("fire {tag:?}"), RESERVED));
        }
    }
    Ok(())
}
