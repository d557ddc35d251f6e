//! Records as rows of the tables, in either dialect.

use std::borrow::Cow;

use self::Column::{Flag, Integer, Text, Time};
use super::packed_batch::{HollowEvent, PackedBatch, Reference};
use crate::{
    model::{Client, Counts, End, Event, EventId, Jid, Load, Return, Timestamp},
    returner::{
        StoreError,
        batch::{Batch, Change, is_minion, needs_tag_index},
        text::{escape, escape_json, full_name, key, to_stored},
    },
};

/// A column's type, and how to get its value from a row.
pub enum Column<R> {
    Text(fn(&R) -> Option<Cow<'_, str>>),
    Integer(fn(&R) -> Option<i64>),
    Flag(fn(&R) -> bool),
    Time(fn(&R) -> Option<Timestamp>),
}

pub trait Row: Sized {
    const TABLE: &'static str;

    /// In any order: both dialects bind them by name.
    fn columns() -> Vec<(&'static str, Column<Self>)>;
}

#[derive(Default)]
pub struct Rows<'a> {
    pub jobs: Vec<JobRow<'a>>,
    pub silent: Vec<SilentRow<'a>>,
    pub returns: Vec<ReturnRow<'a>>,
    pub notes: Vec<NoteRow<'a>>,
    pub events: Vec<EventRow<'a>>,
}

impl<'a> Rows<'a> {
    pub fn add_job(
        &mut self,
        jid: &'a Jid,
        load: Option<&'a Load>,
        end: Option<End>,
        counts: Counts,
    ) -> Result<(), StoreError> {
        self.jobs.push(JobRow { jid, load, load_json: load.map(to_stored).transpose()?, end, counts });
        Ok(())
    }

    pub fn add_notes(&mut self, jid: &'a Jid, change: &Change<'_>) -> Result<(), StoreError> {
        for (event, note) in &change.notes {
            self.notes.push(NoteRow { jid, event: *event, note: to_stored(note)? });
        }
        Ok(())
    }

    pub fn add_result(
        &mut self,
        jid: &'a Jid,
        minion: &'a str,
        answer: Option<&'a Return>,
        client: Option<Client>,
        packed: &PackedBatch,
    ) {
        let Some(answer) = answer else { return self.silent.push(SilentRow { jid, minion }) };
        let packed = packed.reference_to(jid, minion, &answer.value);
        let value = if packed.is_some() { "null".into() } else { escape_json(answer.value.text()) };
        self.returns.push(ReturnRow { answer, value, packed, client });
    }

    pub fn add_events(&mut self, batch: &Batch<'a>, packed: &'a PackedBatch) {
        self.events.extend(batch.events.values().map(|event| EventRow { event, hollow: packed.events.get(&event.id) }));
    }
}

pub struct JobRow<'a> {
    jid: &'a Jid,
    load: Option<&'a Load>,
    load_json: Option<String>,
    end: Option<End>,
    counts: Counts,
}

impl Row for JobRow<'_> {
    const TABLE: &'static str = "jobs";

    fn columns() -> Vec<(&'static str, Column<Self>)> {
        vec![
            ("jid", Text(|row| Some(row.jid.as_str().into()))),
            ("authority", Integer(|row| Some(row.load?.authority as i64))),
            ("client", Text(|row| Some(row.load?.client.to_string().into()))),
            ("master", Text(|row| Some(key(&row.load?.master)))),
            ("origin", Text(|row| Some(row.load?.origin.to_string().into()))),
            ("username", Text(|row| row.load?.user.as_deref().map(key))),
            ("eauth", Text(|row| row.load?.eauth.as_deref().map(key))),
            ("fun", Text(|row| Some(key(&row.load?.fun.to_string()).into_owned().into()))),
            ("load", Text(|row| row.load_json.as_deref().map(Cow::from))),
            ("ended_at", Time(|row| Some(row.end?.at))),
            ("cancelled", Flag(|row| row.end.is_some_and(|end| end.cancelled))),
            ("total", Integer(|row| row.counts.total.try_into().ok())),
            ("succeeded", Integer(|row| row.counts.succeeded.try_into().ok())),
            ("failed", Integer(|row| row.counts.failed.try_into().ok())),
        ]
    }
}

pub struct SilentRow<'a> {
    jid: &'a Jid,
    minion: &'a str,
}

impl Row for SilentRow<'_> {
    const TABLE: &'static str = "silent_minions";

    fn columns() -> Vec<(&'static str, Column<Self>)> {
        vec![
            ("jid", Text(|row| Some(row.jid.as_str().into()))),
            ("minion", Text(|row| Some(key(row.minion)))),
            ("full_minion", Text(|row| full_name(row.minion))),
        ]
    }
}

pub struct ReturnRow<'a> {
    answer: &'a Return,
    pub value: Cow<'a, str>,
    packed: Option<Reference>,
    client: Option<Client>,
}

impl Row for ReturnRow<'_> {
    const TABLE: &'static str = "stored_returns";

    fn columns() -> Vec<(&'static str, Column<Self>)> {
        vec![
            ("jid", Text(|row| Some(row.answer.jid.as_str().into()))),
            ("minion", Text(|row| Some(key(&row.answer.minion)))),
            ("full_minion", Text(|row| full_name(&row.answer.minion))),
            ("from_minion", Flag(|row| is_minion(&row.answer.minion, row.client))),
            ("fun", Text(|row| Some(key(&row.answer.fun)))),
            ("full_fun", Text(|row| full_name(&row.answer.fun))),
            ("value", Text(|row| Some(Cow::Borrowed(&row.value)))),
            ("retcode", Integer(|row| Some(row.answer.retcode))),
            ("success", Flag(|row| row.answer.success)),
            ("ended_at", Time(|row| Some(row.answer.ended_at))),
            ("extra", Text(|row| row.answer.extra.as_ref().map(|extra| escape_json(extra.text())))),
            ("provisional", Flag(|row| row.answer.provisional)),
            ("packed", Integer(|row| Some(row.packed?.digest))),
            ("packed_size", Integer(|row| row.packed?.size.try_into().ok())),
        ]
    }
}

pub struct EventRow<'a> {
    event: &'a Event,
    hollow: Option<&'a HollowEvent>,
}

impl Row for EventRow<'_> {
    const TABLE: &'static str = "stored_events";

    fn columns() -> Vec<(&'static str, Column<Self>)> {
        vec![
            ("id", Text(|row| Some(row.event.id.to_string().into()))),
            ("fired_at", Time(|row| Some(row.event.id.time))),
            ("jid", Text(|row| row.event.jid.as_ref().map(|jid| jid.as_str().into()))),
            ("tag", Text(|row| Some(key(&row.event.tag)))),
            ("full_tag", Text(|row| full_name(&row.event.tag))),
            ("by_tag", Flag(|row| needs_tag_index(row.event))),
            ("eauth", Text(|row| row.event.owner.as_ref().map(|owner| escape(&owner.user.eauth)))),
            ("username", Text(|row| row.event.owner.as_ref().map(|owner| escape(&owner.user.name)))),
            ("account", Integer(|row| Some(row.event.owner.as_ref()?.account?.micros()))),
            ("master", Text(|row| Some(escape(&row.event.master)))),
            (
                "data",
                Text(|row| {
                    Some(row.hollow.map_or_else(|| escape_json(row.event.data.text()), |own| own.data.as_str().into()))
                }),
            ),
            ("packed", Integer(|row| Some(row.hollow?.value.digest))),
            ("packed_size", Integer(|row| row.hollow?.value.size.try_into().ok())),
        ]
    }
}

pub struct NoteRow<'a> {
    jid: &'a Jid,
    event: EventId,
    note: String,
}

impl Row for NoteRow<'_> {
    const TABLE: &'static str = "job_notes";

    fn columns() -> Vec<(&'static str, Column<Self>)> {
        vec![
            ("jid", Text(|row| Some(row.jid.as_str().into()))),
            ("event", Text(|row| Some(row.event.to_string().into()))),
            ("note", Text(|row| Some(row.note.as_str().into()))),
        ]
    }
}
