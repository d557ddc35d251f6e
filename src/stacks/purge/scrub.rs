//! Finds what a stack has taken from some jobs, and removes it. Nothing here does I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    identity::Keyring,
    model::Jid,
    stacks::{
        lifecycle::{Change, Resource, Status},
        store::History,
    },
};

/// Stands for the reason of a step whose job has been purged. A reason quotes a failed return.
pub const PURGED: &str = "[purged]";

#[derive(Default)]
pub struct Taken {
    /// The longest first, since one may be a part of another.
    reasons: Vec<String>,
    /// Their [salts](Keyring::salt_of).
    attributes: HashSet<String>,
}

impl Taken {
    pub fn from(jids: &HashSet<Jid>, history: &History) -> Self {
        let is_purged = |jid: Option<&Jid>| jid.is_some_and(|jid| jids.contains(jid));
        let mut taken = Self::default();
        let mut makers = HashMap::new();
        let mut seen = HashSet::new();
        for (name, resource) in history.states() {
            let Resource { status, reason, jid, .. } = resource;
            if matches!(status, Status::CreateFailed | Status::UpdateFailed | Status::DeleteFailed) {
                taken.reasons.extend(reason.clone().filter(|own| !own.is_empty() && is_purged(jid.as_ref())));
            }
            // Later steps carry attributes along. They are from the last step that made the resource, when they first show.
            if status.is_made() || *status == Status::CreateFailed {
                makers.insert(name, jid.as_ref());
            }
            if let Some(id) = resource.attributes.as_deref().map(Keyring::salt_of)
                && seen.insert(id)
                && is_purged(makers.get(name).copied().flatten())
            {
                taken.attributes.insert(id.to_owned());
            }
        }
        taken.reasons.sort_by_key(|reason| std::cmp::Reverse(reason.len()));
        taken
    }

    pub fn has_attributes(&self) -> bool {
        !self.attributes.is_empty()
    }

    /// A delete that an update has filled in from those attributes becomes `broken`.
    pub fn remove_from(&self, history: &mut History, broken: &Arc<str>) {
        self.remove_from_reason(&mut history.head.reason);
        self.remove_from_reason(&mut history.head.failure);
        history.base.iter_mut().for_each(|(_, resource)| self.remove_from_resource(resource, broken));
        for entry in history.log.iter_mut().flat_map(|row| &mut row.entries) {
            match &mut entry.change {
                Change::Stack { reason, .. } => self.remove_from_reason(reason),
                Change::Resource { state, .. } => self.remove_from_resource(state, broken),
            }
        }
    }

    pub fn remove_from_resource(&self, resource: &mut Resource, broken: &Arc<str>) {
        self.remove_from_reason(&mut resource.reason);
        resource.failure.iter_mut().for_each(|(reason, _)| self.remove_from_reason(reason));
        resource.attributes.take_if(|own| self.attributes.contains(Keyring::salt_of(own)));
        if let Some(earlier) = &mut resource.earlier
            && earlier.delete_reads.iter().any(|id| self.attributes.contains(id))
        {
            earlier.delete = Some(broken.clone());
        }
    }

    fn remove_from_reason(&self, reason: &mut Option<String>) {
        for text in reason.iter_mut() {
            self.reasons.iter().for_each(|quoted| *text = text.replace(quoted, PURGED));
        }
    }
}
