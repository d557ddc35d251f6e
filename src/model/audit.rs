use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EventId, Jid, Timestamp, User};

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
}

impl AuditRecord {
    /// The `what` of a record that only adds to the minions of its job's call. It is searched, and never listed.
    pub const MORE_MINIONS: &str = "more minions";

    pub fn more_minions(jid: &Jid, minions: Vec<String>) -> Self {
        Self { jid: Some(jid.clone()), minions, ..Self::new(Self::MORE_MINIONS, None, None) }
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
        }
    }
}
