//! The rows that the queries give, and what they stand for.

use std::{collections::HashMap, sync::Arc};

use super::{packed_batch::Reference, packing::fill_event};
use crate::{
    db::{DateTime, DbError, FromRow, Row},
    model::{Abridged, Counts, End, Event, Jid, Job, JobSummary, Owner, Return, Timestamp, User},
    returner::{
        LastJob, StoreError,
        assemble::job_of,
        text::{from_stored, json_from_stored, parsed, unescape},
    },
};

/// The packed values that some rows refer to, by their job and digest.
pub type Unpacked = HashMap<(Jid, i64), Abridged>;

fn reference_in(row: &Row) -> Result<Option<Reference>, DbError> {
    let size = row.get::<Option<usize>>("packed_size")?;
    Ok(row.get::<Option<i64>>("packed")?.zip(size).map(|(digest, size)| Reference { digest, size }))
}

fn unpacked<'a>(values: &'a Unpacked, jid: Option<&Jid>, reference: Reference) -> Result<&'a Abridged, StoreError> {
    let found = jid.and_then(|jid| values.get(&(jid.clone(), reference.digest)));
    found.ok_or_else(|| StoreError::Refused("a packed value is missing".into()))
}

/// One row of [`Select::job`](super::select::Select::job).
pub enum JobPart {
    /// Without a load, the row only holds the place of a job whose returns came first.
    Head {
        load: Option<String>,
        end: Option<End>,
    },
    Return(ReturnRow),
    Silent(String),
    Note(String),
}

pub struct ReturnRow {
    minion: String,
    fun: String,
    /// Empty if the query was over its budget.
    value: String,
    packed: Option<Reference>,
    extra: Option<String>,
    retcode: i64,
    ended_at: Timestamp,
    success: bool,
    provisional: bool,
}

impl FromRow for JobPart {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(match row.get::<String>("part")?.as_str() {
            "return" => Self::Return(ReturnRow {
                minion: row.get("name")?,
                fun: row.get("fun")?,
                value: row.get("json")?,
                packed: reference_in(row)?,
                extra: row.get("extra")?,
                retcode: row.get("retcode")?,
                ended_at: row.get::<DateTime>("ended_at")?.0,
                success: row.get("success")?,
                provisional: row.get("provisional")?,
            }),
            "silent" => Self::Silent(row.get("name")?),
            "note" => Self::Note(row.get("json")?),
            _ => Self::Head { load: row.get("json")?, end: end_in(row)? },
        })
    }
}

impl JobPart {
    /// The packed value that is to be read with it.
    pub fn packed(&self) -> Option<Reference> {
        if let Self::Return(row) = self { row.packed.filter(|_| !row.value.is_empty()) } else { None }
    }

    pub fn bytes(&self) -> usize {
        64 + match self {
            Self::Head { load, .. } => load.as_ref().map_or(0, String::len),
            Self::Return(row) => row.value.len(),
            Self::Silent(text) | Self::Note(text) => text.len(),
        }
    }
}

pub fn job_from(jid: &Jid, parts: Vec<JobPart>, values: &Unpacked) -> Result<Option<Job>, StoreError> {
    let mut head = None;
    let mut returns = Vec::new();
    let mut silent = Vec::new();
    let mut notes = Vec::new();
    for part in parts {
        match part {
            JobPart::Head { load: Some(load), end } => head = Some((from_stored(&load)?, end)),
            JobPart::Head { load: None, .. } => return Ok(None),
            JobPart::Return(row) => returns.push(row.into_return(jid, values)?),
            JobPart::Silent(minion) => silent.push(unescape(minion)),
            JobPart::Note(note) => notes.push(from_stored(&note)?),
        }
    }
    Ok(head.map(|(load, end)| job_of(load, end, returns, silent, notes)))
}

impl ReturnRow {
    fn into_return(self, jid: &Jid, values: &Unpacked) -> Result<Return, StoreError> {
        let unloaded = self.value.is_empty();
        Ok(Return {
            jid: jid.clone(),
            minion: unescape(self.minion),
            fun: unescape(self.fun),
            value: match self.packed {
                _ if unloaded => json_from_stored("null".into())?,
                Some(reference) => unpacked(values, Some(jid), reference)?.value.clone(),
                None => json_from_stored(self.value)?,
            },
            unloaded,
            retcode: self.retcode,
            success: self.success,
            ended_at: self.ended_at,
            extra: self.extra.map(json_from_stored).transpose()?,
            provisional: self.provisional,
        })
    }
}

pub struct SummaryRow {
    load: String,
    end: Option<End>,
    counts: Counts,
}

impl FromRow for SummaryRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { load: row.get("load")?, end: end_in(row)?, counts: counts_in(row)? })
    }
}

impl SummaryRow {
    pub fn into_summary(self) -> Result<JobSummary, StoreError> {
        Ok(JobSummary { load: from_stored(&self.load)?, end: self.end, counts: self.counts })
    }
}

pub struct EventRow {
    id: String,
    tag: String,
    /// Empty if the query was over its budget.
    pub data: String,
    pub packed: Option<Reference>,
    pub jid: Option<Jid>,
    owner: Option<Owner>,
    master: String,
}

impl FromRow for EventRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        let names = row.get::<Option<String>>("eauth")?.zip(row.get("username")?);
        let user = names.map(|(eauth, name)| User::new(unescape(eauth), unescape(name)));
        let account = row.get("account")?;
        Ok(Self {
            id: row.get("id")?,
            tag: row.get("whole_tag")?,
            data: row.get("json")?,
            packed: reference_in(row)?,
            jid: row.get("jid")?,
            owner: user.map(|user| Owner { user, account }),
            master: row.get("master")?,
        })
    }
}

impl EventRow {
    pub fn into_event(self, values: &Unpacked) -> Result<Arc<Event>, StoreError> {
        Ok(Arc::new(Event {
            id: parsed(&self.id)?,
            tag: unescape(self.tag),
            data: match self.packed {
                Some(reference) => fill_event(&self.data, &unpacked(values, self.jid.as_ref(), reference)?.value)?,
                None => json_from_stored(self.data)?,
            },
            jid: self.jid,
            owner: self.owner,
            master: unescape(self.master).into(),
        }))
    }
}

pub struct ValueRow {
    minion: String,
    pub value: String,
    pub packed: Option<Reference>,
}

impl ValueRow {
    pub fn into_value(self, jid: &Jid, values: &Unpacked, is_abridged: bool) -> Result<(String, Abridged), StoreError> {
        let read = match self.packed {
            Some(reference) => unpacked(values, Some(jid), reference)?.clone(),
            None => Abridged::whole(json_from_stored(self.value)?),
        };
        // A small run has no layout, which would have told its plain states.
        Ok((self.minion, if is_abridged && read.left_out == 0 { Abridged::of(&read.value) } else { read }))
    }
}

impl FromRow for ValueRow {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { minion: unescape(row.get("name")?), value: row.get("json")?, packed: reference_in(row)? })
    }
}

impl FromRow for LastJob {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self {
            minion: unescape(row.get("whole_minion")?),
            fun: unescape(row.get("whole_fun")?),
            jid: row.get("jid")?,
            success: row.get("success")?,
            ended_at: row.get::<DateTime>("ended_at")?.0,
        })
    }
}

/// A job that is old enough to be removed.
pub struct OldJob {
    pub jid: String,
    pub results: usize,
}

impl FromRow for OldJob {
    fn from_row(row: &Row) -> Result<Self, DbError> {
        Ok(Self { jid: row.get("jid")?, results: row.get("total")? })
    }
}

pub fn end_in(row: &Row) -> Result<Option<End>, DbError> {
    let cancelled = row.get("cancelled")?;
    Ok(row.get::<Option<DateTime>>("ended_at")?.map(|DateTime(at)| End { at, cancelled }))
}

pub fn counts_in(row: &Row) -> Result<Counts, DbError> {
    Ok(Counts { total: row.get("total")?, succeeded: row.get("succeeded")?, failed: row.get("failed")? })
}
