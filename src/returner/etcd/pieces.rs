//! Cuts a job's change into pieces that each fit into one request.

use serde::Serialize;

use super::layout::{JobDir, Layout, LoadSummary, MinionStatus};
use crate::{
    model::{End, Event, Note},
    returner::{
        StoreError,
        batch::{Change, ResultState, needs_tag_index},
        text::{fingerprint, is_cut, key, to_stored},
    },
};

/// etcd takes 1.5 MiB in a request.
const PIECE_BYTES: usize = 1 << 20;
/// An item is at most five operations, and a transaction takes [`super::wire::GROUP`] squared.
const PIECE_ITEMS: usize = 500;
/// A longer document is stored in parts of this size, and its key says where: `@`, and their prefix.
const PART_BYTES: usize = 256 << 10;
pub const IN_PARTS: char = '@';

pub enum Item {
    /// A key whose value never changes, so that writing it again is harmless.
    Immutable {
        key: String,
        value: String,
    },
    Load {
        summary: LoadSummary,
        document: String,
    },
    Result {
        minion: String,
        status: MinionStatus,
        document: Option<String>,
    },
    /// `tag` is as [`Layout::keys_of_event`] takes it.
    Event {
        id: String,
        tag: String,
        document: String,
    },
    End(End),
}

/// An item comes after the parts and names that it refers to, and the end comes last.
pub struct Items<'a> {
    layout: &'a Layout,
    dir: &'a JobDir,
    items: Vec<Item>,
}

impl<'a> Items<'a> {
    pub fn new(layout: &'a Layout, dir: &'a JobDir) -> Self {
        Self { layout, dir, items: Vec::new() }
    }

    pub fn of(layout: &'a Layout, dir: &'a JobDir, change: &Change<'_>, events: &[&Event]) -> Result<Self, StoreError> {
        let mut this = Self::new(layout, dir);
        if let Some(load) = change.load {
            let document = this.document(load, "")?;
            this.items.push(Item::Load { summary: LoadSummary::of(load), document });
        }
        for (minion, answer) in &change.results {
            let answered = answer.map(|answer| this.name(&answer.fun).map(|fun| (fun, answer.ended_at))).transpose()?;
            let document = answer.map(|answer| this.document(answer, "")).transpose()?;
            let minion = this.name(minion)?;
            let status = MinionStatus { state: ResultState::of(*answer), answered };
            this.items.push(Item::Result { minion, status, document });
        }
        for (event, note) in &change.notes {
            this.add_note(&event.to_string(), note)?;
        }
        for event in events {
            let id = event.id.to_string();
            let tag = if needs_tag_index(event) { format!("#{}", key(&event.tag)) } else { String::new() };
            // Parts that are named after their event can be removed by age.
            let document = this.document(event, &id)?;
            this.items.push(Item::Event { id, tag, document });
        }
        this.items.extend(change.end.map(Item::End));
        // etcd refuses a transaction that puts a key twice.
        let mut seen = std::collections::HashSet::new();
        this.items.retain(|item| !matches!(item, Item::Immutable { key, .. } if !seen.insert(key.clone())));
        Ok(this)
    }

    pub fn add_note(&mut self, event: &str, note: &Note) -> Result<(), StoreError> {
        let value = self.document(note, "")?;
        self.items.push(Item::Immutable { key: self.dir.note(event), value });
        Ok(())
    }

    /// Gives the value for a document's key. The parts of a long one become items.
    pub fn document(&mut self, value: &impl Serialize, label: &str) -> Result<String, StoreError> {
        let json = to_stored(value)?;
        if json.len() <= PART_BYTES {
            return Ok(json);
        }
        let prefix = self.dir.part(&format!("{label}{}/", fingerprint(json.as_bytes())));
        let mut rest = json.as_str();
        let mut number = 0;
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
            self.items.push(Item::Immutable { key: format!("{prefix}{number:06}"), value: part.to_owned() });
            number += 1;
        }
        Ok(format!("{IN_PARTS}{}", &prefix[self.layout.prefix.len()..]))
    }

    fn name(&mut self, name: &str) -> Result<String, StoreError> {
        let key = key(name).into_owned();
        if is_cut(&key) {
            let value = self.document(&name, "")?;
            self.items.push(Item::Immutable { key: self.dir.name(&key), value });
        }
        Ok(key)
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[Item]> {
        let mut rest = self.items.as_slice();
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = rest.iter().take(PIECE_ITEMS).take_while(|item| {
                bytes += self.weight(item);
                bytes <= PIECE_BYTES
            });
            rest.split_off(..fitting.count().max(1))
        })
    }

    /// An upper bound on the bytes that the item adds to a request.
    fn weight(&self, item: &Item) -> usize {
        let keys = |count: usize, name: usize| count * (self.dir.prefix.len() + 100 + name);
        match item {
            Item::Immutable { key, value } => keys(1, key.len()) + value.len(),
            Item::Load { document, .. } => keys(16, 1_200) + document.len(),
            Item::Result { minion, status, document } => {
                let fun = status.answered.as_ref().map_or(0, |(fun, _)| fun.len());
                keys(6, minion.len() + 2 * fun) + document.as_ref().map_or(0, String::len)
            }
            Item::Event { tag, document, .. } => keys(4, tag.len()) + document.len(),
            Item::End(_) => 0,
        }
    }
}
