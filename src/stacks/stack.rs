//! A stack in memory, and the entries of its log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::lifecycle::{Change, Head, Lifecycle, Status};
use crate::{
    cluster::work::{Item, Kind},
    identity::Principal,
    model::{JidClock, Map, MasterName, Owner, RawEvent, Timestamp},
};

/// A stack without its resources.
#[derive(Clone)]
pub struct Summary {
    /// Also the stack's key, since its name may be used again.
    pub created_at: Timestamp,
    pub name: String,
    pub owner: Owner,
    /// Its steps run there unless they name a master, and a replica beside it drives the stack.
    pub master: MasterName,
    /// With the hidden ones masked.
    pub parameters: Map,
    /// The time of the last entry of its log.
    pub updated_at: Timestamp,
    pub head: Head,
    pub counts: BTreeMap<Status, usize>,
    /// Random, and new with each write. It shows a driver that a request has changed the stack.
    pub(super) version: i64,
    /// The events of the entries up to this time are known to be stored.
    pub(super) announced_until: Timestamp,
}

impl Summary {
    pub fn is_owned_by(&self, user: &Principal) -> bool {
        user.owns(Some(&self.owner), self.created_at)
    }

    pub fn is_visible_to(&self, viewer: &Principal) -> bool {
        viewer.sees(self.is_owned_by(viewer), &self.master)
    }

    /// Tells this stack from the others that had or will have its name.
    pub fn id(&self) -> String {
        format!("{:016x}", self.created_at.micros())
    }

    /// The `created_at` of the stack with that [id](Summary::id).
    pub(super) fn key_of(id: &str) -> Option<Timestamp> {
        i64::from_str_radix(id, 16).ok().map(Timestamp::from_micros)
    }

    pub(super) fn work_item(&self) -> Item {
        Item::new(Kind::Stack, self.id())
    }
}

#[derive(Clone)]
pub struct Stack {
    pub summary: Summary,
    pub lifecycle: Lifecycle,
}

/// One change in a stack's log, and the source of one event. Its JSON form is stored.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// Later than that of the entry before, whatever the clocks of the replicas say.
    pub at: Timestamp,
    #[serde(flatten)]
    pub change: Change,
}

impl Entry {
    pub fn event(&self, stack: &str) -> RawEvent {
        let (tag, mut data) = match &self.change {
            Change::Stack { status, reason } => {
                (format!("saltgate/stack/{stack}"), json!({"stack": stack, "status": status, "reason": reason}))
            }
            Change::Resource { name, state, .. } => (
                format!("saltgate/stack/{stack}/resource/{name}"),
                json!({"stack": stack, "resource": name, "status": state.status, "reason": state.reason, "jid": state.jid}),
            ),
        };
        data.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        RawEvent::new(tag, data).stamped(self.at)
    }
}

/// Changes that are yet to be stored.
pub struct Write {
    /// The stack's version before them.
    pub expected_version: i64,
    pub entries: Vec<Entry>,
}

impl Stack {
    /// Takes the lifecycle's changes, if it has any, and updates the summary with them.
    pub(super) fn next_write(&mut self, clock: &JidClock) -> Option<Write> {
        let expected_version = self.summary.version;
        let entries = self.take_entries(clock);
        (!entries.is_empty()).then_some(Write { expected_version, entries })
    }

    pub(super) fn take_entries(&mut self, clock: &JidClock) -> Vec<Entry> {
        let summary = &mut self.summary;
        let changes = self.lifecycle.take_changes();
        if changes.is_empty() {
            return Vec::new();
        }
        let first = clock.tick(Timestamp::now()).micros().max(summary.updated_at.micros() + 1);
        let mut entries = Vec::with_capacity(changes.len());
        for (change, micros) in changes.into_iter().zip(first..) {
            summary.updated_at = Timestamp::from_micros(micros);
            entries.push(Entry { at: summary.updated_at, change });
        }
        summary.head = self.lifecycle.head().clone();
        summary.counts = self.lifecycle.counts();
        summary.version = fastrand::i64(..);
        entries
    }
}
