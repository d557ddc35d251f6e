use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CallOutcome, EventId, Jid, Job, Load, Map, Timestamp, User, clip_texts};

/// The most of a call's arguments that a record holds, and of any one text among them if they are more.
const MAX_ARGUMENTS_BYTES: usize = 16 << 10;
const MAX_TEXT_BYTES: usize = 2 << 10;

/// One entry of the audit trail. Its JSON form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditRecord {
    /// Its time, and a number that tells it from others of that time.
    pub id: EventId,
    pub what: String,
    pub user: Option<User>,
    pub from: Option<IpAddr>,
    pub subject: Option<String>,
    pub jid: Option<Jid>,
    /// A map, or null.
    pub detail: Value,
    /// Those that a call was for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub minions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Arguments>,
}

/// A call's arguments, as its job shows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub arg: Vec<Value>,
    pub kwarg: Map,
    /// They were too long, and are shortened.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut: bool,
}

impl Arguments {
    pub fn of(load: &Load) -> Self {
        let mut own = Self { arg: load.arg.clone(), kwarg: load.kwarg.clone(), is_cut: false };
        let bytes = |value: &Value| value.to_string().len();
        if own.arg.iter().chain(own.kwarg.values()).map(bytes).sum::<usize>() <= MAX_ARGUMENTS_BYTES {
            return own;
        }
        let mut room = MAX_ARGUMENTS_BYTES;
        let mut fits = |name: &str, value: &mut Value| {
            clip_texts(value, MAX_TEXT_BYTES);
            room = room.saturating_sub(name.len() + bytes(value));
            room > 0
        };
        own.arg.retain_mut(|value| fits("", value));
        own.kwarg.retain(|name, value| fits(name, value));
        Self { is_cut: true, ..own }
    }
}

impl AuditRecord {
    pub const CALL: &str = "call";
    /// The `what` of a record that only adds to the minions of its job's call. It is searched, and never listed.
    pub const MORE_MINIONS: &str = "more minions";
    /// The `what` of a record whose `detail` is a [`CallOutcome`]. It is shown as a part of its job's call.
    pub const OUTCOME: &str = "outcome";

    /// A call's records have an id that follows from its job, so any replica can add to them.
    pub fn id_of_call(jid: &Jid, time: Timestamp) -> EventId {
        EventId { time, digest: xxhash_rust::xxh3::xxh3_64(jid.as_str().as_bytes()) }
    }

    pub fn more_minions(job: &Job, minions: Vec<String>) -> Self {
        Self {
            id: Self::id_of_call(job.jid(), job.released_at().unwrap_or(job.load.started_at)),
            jid: Some(job.jid().clone()),
            minions,
            ..Self::new(Self::MORE_MINIONS, job.load.requester(), None)
        }
    }

    pub fn outcome(jid: &Jid, outcome: &CallOutcome) -> Self {
        Self { jid: Some(jid.clone()), detail: json!(outcome), ..Self::new(Self::OUTCOME, None, None) }
    }

    pub fn new(what: &str, user: Option<User>, from: Option<IpAddr>) -> Self {
        let id = EventId { time: Timestamp::now(), digest: fastrand::u64(..) };
        Self {
            id,
            what: what.to_owned(),
            user,
            from,
            subject: None,
            jid: None,
            detail: Value::Null,
            minions: Vec::new(),
            arguments: None,
        }
    }

    pub fn without_arguments(&self) -> Self {
        Self { arguments: None, ..self.clone() }
    }
}
