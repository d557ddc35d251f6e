//! Brings a document of an earlier release to today's form. Each store does so once. Each function tells whether it
//! has changed anything.

use indexmap::IndexMap;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::MasterName;

/// A JSON map whose values stay text, so that none of them changes.
pub type Fields = IndexMap<String, Box<RawValue>>;

pub fn load(load: &mut Fields, unnamed: &MasterName) -> serde_json::Result<bool> {
    let lacked_master = event(load, unnamed)?;
    if lacked_master {
        // The release that noted no master did not note these either, so the job's call cannot be retried.
        load.insert("has_other_options".into(), to_raw_value(&true)?);
    }
    Ok(lacked_master)
}

pub fn event(event: &mut Fields, unnamed: &MasterName) -> serde_json::Result<bool> {
    let lacks_master = !event.contains_key("master");
    if lacks_master {
        event.insert("master".into(), to_raw_value(unnamed)?);
    }
    Ok(lacks_master)
}

pub fn answer(answer: &mut Fields) -> serde_json::Result<bool> {
    let Some(extra) = answer.get_mut("extra").filter(|extra| extra.get().starts_with('{')) else { return Ok(false) };
    let mut fields = serde_json::from_str(extra.get())?;
    let is_changed = rename(&mut fields, "sealed", "unmasked");
    *extra = to_raw_value(&fields)?;
    Ok(is_changed)
}

pub fn rename(fields: &mut Fields, from: &str, to: &str) -> bool {
    fields.shift_remove(from).map(|value| fields.insert(to.into(), value)).is_some()
}

/// A record of the spool.
pub fn record(json: &[u8], unnamed: &MasterName) -> serde_json::Result<Vec<u8>> {
    let mut record: IndexMap<String, Fields> = serde_json::from_slice(json)?;
    for (kind, fields) in &mut record {
        match kind.as_str() {
            "load" => load(fields, unnamed)?,
            "event" => event(fields, unnamed)?,
            "return" => answer(fields)?,
            _ => false,
        };
    }
    serde_json::to_vec(&record)
}
