//! What a return tells of its minion, beyond its job: the states that changed, and its packages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Jid, Json, MasterName, Owner, Timestamp};

/// Its JSON form is in the spool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub jid: Jid,
    pub user: Option<String>,
    /// The job's owner and its master, which decide who may see its changes.
    pub owner: Option<Owner>,
    pub job_master: MasterName,
    pub master: MasterName,
    pub minion: String,
    pub at: Timestamp,
    /// They are from a provisional return.
    pub is_draft: bool,
    pub states: Vec<ChangedState>,
    /// All that are installed: a map from each name to its versions, joined by commas.
    pub package_list: Option<Json>,
    /// Each package that has changed, with its versions now. They are empty for one that was removed.
    pub package_edits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedState {
    pub name: String,
    pub id: String,
    pub fun: String,
    pub sls: String,
    pub outcome: ChangeOutcome,
    pub changes: Json,
    pub comment: String,
    /// Its texts were too long, and are shortened.
    pub is_cut: bool,
    /// Its place in the run.
    pub position: usize,
    /// Of a state for a whole folder: the files that it has written or removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ChangeOutcome {
    Changed,
    Failed,
}

impl Findings {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        let states = self.states.iter().map(|state| {
            256 + state.changes.text().len() + state.comment.len() + state.files.iter().map(String::len).sum::<usize>()
        });
        let list = self.package_list.as_ref().map_or(0, |list| list.text().len());
        256 + states.sum::<usize>() + list + 64 * self.package_edits.len()
    }
}

/// Shortens each text in a value to `most` bytes, and tells whether any was longer.
pub fn clip_texts(value: &mut Value, most: usize) -> bool {
    match value {
        Value::String(text) if text.len() > most => {
            text.truncate(text.floor_char_boundary(most));
            true
        }
        Value::Array(items) => items.iter_mut().fold(false, |is_cut, item| clip_texts(item, most) | is_cut),
        Value::Object(fields) => fields.values_mut().fold(false, |is_cut, field| clip_texts(field, most) | is_cut),
        _ => false,
    }
}
