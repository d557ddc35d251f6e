//! Makes the records, logs them, and hands them on to be stored.
//!
//! What a user wrote goes into fields of type `str`, which every log format quotes. No argument's value goes into
//! the log.

use std::{
    net::IpAddr,
    sync::{LazyLock, OnceLock},
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::json;

use super::strangers::Strangers;
use crate::model::{Arguments, AuditRecord, Call, Client, EventId, Jid, Job, Load, Map, Target, Timestamp, User};

/// The most of any one text that a record holds, and the most that is stored of a stranger's.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_STRANGERS_BYTES: usize = 200;

static SINK: OnceLock<Box<dyn Fn(AuditRecord) + Send + Sync>> = OnceLock::new();
static STRANGERS: LazyLock<Mutex<Strangers>> = LazyLock::new(Mutex::default);

/// Someone who is logged in.
pub trait Actor {
    /// Whose permissions are used.
    fn user(&self) -> &User;
    /// Who has asked. It differs from the user when someone runs an action that another has saved.
    fn requester(&self) -> &User;
    fn address(&self) -> Option<IpAddr>;
}

/// Says where records go to be stored. A process has one gateway, so the first call holds.
pub fn send_to(sink: impl Fn(AuditRecord) + Send + Sync + 'static) {
    SINK.get_or_init(|| Box::new(sink));
}

fn clip_to(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}

fn clip(text: &str) -> &str {
    clip_to(text, MAX_TEXT_BYTES)
}

fn store(record: AuditRecord) {
    SINK.get().inspect(|sink| sink(record));
}

fn record_of(what: &str, user: Option<&User>, from: Option<IpAddr>, subject: Option<&str>, most: usize) -> AuditRecord {
    let user = user.map(|user| User::new(clip_to(&user.eauth, most), clip_to(&user.name, most)));
    AuditRecord {
        subject: subject.map(|subject| clip_to(subject, most).to_owned()),
        ..AuditRecord::new(what, user, from)
    }
}

fn by(actor: &dyn Actor, what: &str, subject: Option<&str>) -> AuditRecord {
    record_of(what, Some(actor.requester()), actor.address(), subject, MAX_TEXT_BYTES)
}

macro_rules! log {
    ($action:literal, $user:expr, $from:expr $(, $field:ident = $value:expr)*) => {{
        let user: Option<&User> = $user;
        let from: Option<IpAddr> = $from;
        tracing::info!(
            target: "audit",
            user = user.map(|user| clip(&user.name)),
            eauth = user.map(|user| clip(&user.eauth)),
            from = from.map(display),
            $($field = $value,)*
            $action
        )
    }};
}

pub fn login(actor: &dyn Actor) {
    log!("login", Some(actor.user()), actor.address());
    store(by(actor, "login", None));
}

pub fn logout(actor: &dyn Actor) {
    log!("logout", Some(actor.user()), actor.address());
    store(by(actor, "logout", None));
}

/// The caller stores this record with the call's job. `minions` are those that it is known to be for.
pub fn call(actor: &dyn Actor, call: &Call, load: &Load, minions: Vec<String>) -> AuditRecord {
    let mut record = call_of(load, call.target.as_ref(), load.started_at);
    if actor.user() != actor.requester() {
        record.detail["rights_of"] = actor.user().to_string().into();
    }
    let AuditRecord { user, from, .. } = by(actor, AuditRecord::CALL, None);
    AuditRecord { user, from, minions, ..record }
}

/// The second record of a call that had to wait, under which it is listed from its start on.
pub fn start(job: &Job) -> Option<AuditRecord> {
    let minions = job.results().into_iter().filter(|_| job.load.client == Client::Local);
    let minions = minions.map(|(name, _)| job.id_of(name).to_owned()).collect();
    Some(AuditRecord { minions, ..call_of(&job.load, job.load.target.as_ref(), job.released_at()?) })
}

fn call_of(load: &Load, target: Option<&Target>, time: Timestamp) -> AuditRecord {
    let tgt = target.map(ToString::to_string);
    let tgt = tgt.as_deref().map(clip);
    let tgt_type = target.map(|target| target.tgt_type);
    let mut detail = json!({"client": load.client, "tgt": tgt, "tgt_type": tgt_type, "master": load.master,
        "action": load.cause.action, "stack": load.cause.stack, "parent": load.cause.parent});
    detail.as_object_mut().into_iter().for_each(|detail| detail.retain(|_, value| !value.is_null()));
    AuditRecord {
        id: AuditRecord::id_of_call(&load.jid, time),
        jid: Some(load.jid.clone()),
        detail,
        arguments: Some(Arguments::of(load)),
        ..record_of(AuditRecord::CALL, load.requester().as_ref(), None, Some(&load.fun.to_string()), MAX_TEXT_BYTES)
    }
}

pub fn log_call(AuditRecord { user, from, subject, jid, detail, .. }: &AuditRecord) {
    log!(
        "call",
        user.as_ref(),
        *from,
        client = detail["client"].as_str().map(display),
        fun = subject.as_deref(),
        tgt = detail["tgt"].as_str(),
        tgt_type = detail["tgt_type"].as_str().map(display),
        jid = jid.as_ref().map(display),
        action = detail["action"].as_str(),
        rights_of = detail["rights_of"].as_str()
    );
}

/// Something other than a call that changes things: `what` is such as `cancel`, and `subject` its jid, tag or name.
pub fn act(actor: &dyn Actor, what: &str, subject: &str) {
    log!("act", Some(actor.requester()), actor.address(), what = clip(what), subject = clip(subject));
    store(by(actor, what, Some(subject)));
}

/// An [`act`] that says what it has [changed](super::difference).
pub fn change(actor: &dyn Actor, what: &str, subject: &str, changed: Map) {
    log!("act", Some(actor.requester()), actor.address(), what = clip(what), subject = clip(subject));
    store(AuditRecord { detail: json!({"changed": changed}), ..by(actor, what, Some(subject)) });
}

/// An [`act`] that gives something a new owner.
pub fn handover(actor: &dyn Actor, what: &str, subject: &str, owner: &User) {
    log!("act", Some(actor.requester()), actor.address(), what = clip(what), subject = clip(subject));
    store(AuditRecord { detail: json!({"to": clip(&owner.to_string())}), ..by(actor, what, Some(subject)) });
}

/// An [`act`] on a job.
pub fn act_on_job(actor: &dyn Actor, what: &str, jid: &Jid, comment: Option<&str>) {
    log!("act", Some(actor.requester()), actor.address(), what = clip(what), subject = jid.as_str());
    let detail = comment.map(|comment| json!({"comment": clip(comment)})).unwrap_or_default();
    store(AuditRecord { jid: Some(jid.clone()), detail, ..by(actor, what, Some(jid.as_str())) });
}

/// The caller stores this record in the purge's own transaction.
pub fn purge(actor: &dyn Actor, jid: &Jid) -> AuditRecord {
    log!("act", Some(actor.requester()), actor.address(), what = "purge", subject = jid.as_str());
    AuditRecord { jid: Some(jid.clone()), ..by(actor, "purge", Some(jid.as_str())) }
}

/// The `reason` of a change that saltgate has repeated.
pub const UNDONE_BY_RESTORE: &str = "a restore of the database had undone this";

pub fn saltgate_itself() -> User {
    User::new("host", "saltgate")
}

/// Of a change that a restore had undone. The caller stores it in the transaction that repeats the change.
pub fn repeated(what: &str, subject: &str) -> AuditRecord {
    let user = saltgate_itself();
    log!("act", Some(&user), None, what = what, subject = subject);
    let record = record_of(what, Some(&user), None, Some(subject), MAX_TEXT_BYTES);
    AuditRecord { detail: json!({"reason": UNDONE_BY_RESTORE}), ..record }
}

/// An [`act`] on a route that the master's settings open to everyone.
pub fn anonymous_act(from: IpAddr, what: &str, subject: &str) {
    log!("act", None, Some(from), what = clip(what), subject = clip(subject));
    if STRANGERS.lock().admit(false, Instant::now()) {
        store(record_of(what, None, Some(from), Some(subject), MAX_STRANGERS_BYTES));
    }
}

/// A change to an account or a signing key. It is stored with the change itself, since a command on the host reaches
/// no log, and a gateway then copies it to the trail.
pub struct AccountChange {
    pub made_at: Timestamp,
    pub made_by: User,
    pub from: Option<IpAddr>,
    pub what: String,
    pub subject: String,
    pub detail: String,
}

impl AccountChange {
    pub fn log(&self) {
        log!(
            "act",
            Some(&self.made_by),
            self.from,
            what = clip(&self.what),
            subject = clip(&self.subject),
            detail = self.detail.as_str(),
            at = display(self.made_at)
        );
    }

    /// With the same `serial` it has the same id.
    pub fn record(&self, serial: i64) -> AuditRecord {
        let id = EventId { time: self.made_at, digest: serial as u64 };
        let detail = serde_json::from_str(&self.detail);
        let record = record_of(&self.what, Some(&self.made_by), self.from, Some(&self.subject), MAX_TEXT_BYTES);
        AuditRecord { id, detail: detail.unwrap_or_default(), ..record }
    }
}

/// A refusal of someone who is logged in.
pub fn denial(actor: &dyn Actor, what: &str, why: &str) {
    log!("refusal", Some(actor.requester()), actor.address(), what = clip(what), why = clip(why));
    store(AuditRecord { detail: json!({"reason": clip(why)}), ..by(actor, "refusal", Some(what)) });
}

/// A refusal of someone who is not logged in. `user` is who they claim to be.
pub fn refusal(user: Option<&User>, from: Option<IpAddr>, what: &str, why: &str) {
    log!("refusal", user, from, what = clip(what), why = clip(why));
    if STRANGERS.lock().admit(user.is_some(), Instant::now()) {
        let detail = json!({"reason": clip_to(why, MAX_STRANGERS_BYTES)});
        store(AuditRecord { detail, ..record_of("refusal", user, from, Some(what), MAX_STRANGERS_BYTES) });
    }
}

/// Stores one record for the strangers' requests that got none of their own.
pub fn count_strangers() {
    let count = std::mem::take(&mut STRANGERS.lock().uncounted);
    if count > 0 {
        store(AuditRecord { detail: json!({"count": count}), ..AuditRecord::new("flood", None, None) });
    }
}
