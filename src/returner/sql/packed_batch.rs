//! A batch's large values, each packed once for its return and its event.

use std::collections::{BTreeMap, HashMap};

use super::packing::{MIN_PACKED_BYTES, Packed, hollow_event, return_in};
use crate::{
    model::{Event, EventId, Jid, Json},
    returner::Record,
    salt::{JobTag, Stage},
};

/// What a row has in the place of a value.
#[derive(Clone, Copy)]
pub struct Reference {
    pub digest: i64,
    pub size: usize,
}

pub struct HollowEvent {
    /// As it is stored.
    pub data: String,
    pub value: Reference,
}

#[derive(Default)]
pub struct PackedBatch {
    /// Sorted, so that all writers lock in one order.
    pub values: BTreeMap<(Jid, i64), Packed>,
    /// By job and minion. A minion may have a provisional return and a final one.
    returns: HashMap<(Jid, String), Vec<(Json, Reference)>>,
    pub events: HashMap<EventId, HollowEvent>,
}

impl PackedBatch {
    /// The bytes of a record that may be packed.
    pub fn bytes_in(record: &Record) -> usize {
        let bytes = match record {
            Record::Return(answer) => answer.value.text().len(),
            Record::Event(event) if event.jid.is_some() && event.tag.contains("/ret") => event.data.text().len(),
            _ => 0,
        };
        if bytes >= MIN_PACKED_BYTES { bytes } else { 0 }
    }

    pub fn of(records: &[Record]) -> Self {
        let mut batch = Self::default();
        for record in records {
            if let Record::Return(answer) = record
                && let Some(reference) = batch.add_value(&answer.jid, &answer.minion, &answer.value)
            {
                let known = batch.returns.entry((answer.jid.clone(), answer.minion.clone())).or_default();
                known.push((answer.value.clone(), reference));
            }
        }
        for record in records {
            if let Record::Event(event) = record
                && !batch.events.contains_key(&event.id)
                && let Some(hollow) = batch.hollow(event)
            {
                batch.events.insert(event.id, hollow);
            }
        }
        batch
    }

    /// `None` for a value that is too small.
    pub fn add_value(&mut self, jid: &Jid, minion: &str, value: &Json) -> Option<Reference> {
        let packed = Packed::of(value, minion)?;
        let reference = Reference { digest: packed.digest, size: packed.size };
        self.values.insert((jid.clone(), packed.digest), packed);
        Some(reference)
    }

    /// An event's return is usually in the same batch, and then costs only a comparison.
    fn hollow(&mut self, event: &Event) -> Option<HollowEvent> {
        let Stage::Return(minion) = JobTag::parse(&event.tag)?.stage else { return None };
        let jid = event.jid.as_ref()?;
        let known =
            self.returns.get(&(jid.clone(), minion.clone())).into_iter().flatten().find_map(|(value, reference)| {
                Some(HollowEvent { data: hollow_event(&event.data, value)?, value: *reference })
            });
        known.or_else(|| {
            let value = return_in(&event.data)?;
            Some(HollowEvent { data: hollow_event(&event.data, &value)?, value: self.add_value(jid, &minion, &value)? })
        })
    }

    pub fn reference_to(&self, jid: &Jid, minion: &str, value: &Json) -> Option<Reference> {
        if value.text().len() < MIN_PACKED_BYTES {
            return None;
        }
        let known = self.returns.get(&(jid.clone(), minion.to_owned()))?;
        known.iter().find(|(own, _)| own.text() == value.text()).map(|(_, reference)| *reference)
    }
}
