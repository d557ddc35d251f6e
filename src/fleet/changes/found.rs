//! A change as a search reads it, with what decides who may see it.

use crate::{
    db::{DbError, FromRow, Row},
    model::{EventId, Jid, Json, MasterName, Owner, User},
    returner::text::unescape,
};

pub struct FoundChange {
    /// The cursor that follows it.
    pub cursor: EventId,
    /// A [`Change`](super::Change).
    pub change: Json,
    pub(super) master: MasterName,
    pub(super) minion: String,
    pub(super) job: Option<ChangeJob>,
}

pub(super) struct ChangeJob {
    pub jid: Jid,
    pub master: MasterName,
    pub owner: Option<Owner>,
}

impl FromRow for FoundChange {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let names = row.get::<Option<String>>("eauth")?.zip(row.get("username")?);
        let account = row.get("account")?;
        let owner = names.map(|(eauth, name)| Owner { user: User::new(unescape(eauth), unescape(name)), account });
        let job = row.get::<Option<Jid>>("jid")?.zip(row.get("job_master")?);
        Ok(Self {
            cursor: EventId { time: row.get("changed_at")?, digest: row.get::<i64>("place")? as u64 },
            change: row.json("change")?,
            master: row.get("master")?,
            minion: row.get("minion")?,
            job: job.map(|(jid, master)| ChangeJob { jid, master, owner }),
        })
    }
}
