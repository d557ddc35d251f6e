//! Fills in a resource's task: from the stack's template, or from what was kept of the template that made it.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    attributes,
    lifecycle::{Earlier, Environment, Lifecycle, Resource, Verb, Waiting},
    shared::Shared,
    template::Template,
};
use crate::{
    identity::Keyring,
    model::{Jid, Map, Timestamp},
    template::{FillError, Filled, Task},
};

pub const DEFAULT_WAIT: Duration = Duration::from_secs(3600);
/// The keyring's purposes for a delete that is kept, and for the digest of a create.
const DELETE: &str = "stack delete";
const CREATE: &str = "stack create";

/// Encrypted attributes, by the index of their resource.
pub type Attributes = Vec<(usize, Arc<str>)>;

/// Why a task cannot run. Its JSON form is stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unfilled {
    /// There is nothing for it to do.
    Skipped(String),
    Broken(String),
}

#[derive(Clone, Copy)]
pub struct Preparer<'a> {
    pub shared: &'a Shared,
    /// `None` if it cannot be decrypted.
    pub template: Option<&'a Template>,
}

impl Preparer<'_> {
    /// The attributes that a task reads.
    pub fn attributes(&self, index: usize, verb: Verb, resources: &[Resource]) -> Attributes {
        let task = self.template.and_then(|template| template.task(index, verb));
        attributes_of(resources, task.iter().flat_map(|task| &task.reads))
    }

    pub fn fill(
        &self,
        index: usize,
        verb: Verb,
        resource: &Resource,
        attributes: Attributes,
    ) -> Result<Filled, Unfilled> {
        let missing = || Unfilled::Broken("its template does not say what to do".into());
        if let Some(earlier) = resource.earlier.as_ref().filter(|_| verb == Verb::Delete) {
            let kept = self.kept_delete(earlier).and_then(|text| serde_json::from_slice(&text).ok());
            return kept.ok_or_else(missing)?;
        }
        let template = self.template.ok_or_else(missing)?;
        let task = template.task(index, verb).ok_or_else(missing)?;
        template.fill(task, &attributes::decrypt(&self.shared.keyring, attributes)).map_err(|(field, why)| match why {
            FillError::Missing(own, _) if own == index && !resource.create_completed => {
                Unfilled::Skipped(format!("its delete was not run, since its create had failed: {why}"))
            }
            _ => Unfilled::Broken(format!("{field}: {why}")),
        })
    }

    pub fn fill_among(&self, index: usize, verb: Verb, resources: &[Resource]) -> Result<Filled, Unfilled> {
        self.fill(index, verb, &resources[index], self.attributes(index, verb, resources))
    }

    /// The delete that was kept of an earlier template, decrypted, as JSON.
    pub fn kept_delete(&self, earlier: &Earlier) -> Option<Vec<u8>> {
        self.shared.keyring.decrypt(DELETE, earlier.delete.as_ref()?)
    }

    /// What to keep of this template for a resource that it has made.
    pub fn keep(mut self, index: usize, stack: &Lifecycle) -> Earlier {
        let work = stack.graph.nodes[index].delete;
        let resources = stack.resources();
        let delete = (!work.is_nothing()).then(|| json!(self.fill_among(index, Verb::Delete, resources)).to_string());
        let delete = delete.map(|text| self.shared.keyring.encrypt(DELETE, text.as_bytes()).into());
        let reads = self.attributes(index, Verb::Delete, resources);
        let delete_reads = reads.iter().map(|(_, own)| Keyring::salt_of(own).to_owned()).collect();
        Earlier { digest: self.digest(index, resources), work, delete, delete_reads }
    }

    /// A kept delete that fails for that reason, and runs nothing.
    pub fn broken_delete(&self, why: &str) -> Arc<str> {
        let unfilled = json!(Err::<Filled, _>(Unfilled::Broken(why.to_owned())));
        self.shared.keyring.encrypt(DELETE, unfilled.to_string().as_bytes()).into()
    }
}

fn attributes_of<'a>(resources: &[Resource], indexes: impl Iterator<Item = &'a usize>) -> Attributes {
    indexes.filter_map(|index| Some((*index, resources.get(*index)?.attributes.clone()?))).collect()
}

impl Environment for Preparer<'_> {
    fn next_jid(&mut self) -> Jid {
        self.shared.jobs.next_jid()
    }

    fn digest(&mut self, index: usize, resources: &[Resource]) -> Option<String> {
        let attributes = attributes::decrypt(&self.shared.keyring, self.attributes(index, Verb::Create, resources));
        Some(self.shared.keyring.digest(CREATE, self.template?.substance(index, &attributes)?.to_string().as_bytes()))
    }

    fn waiting(&mut self, index: usize, verb: Verb, resources: &[Resource], now: Timestamp) -> Option<Waiting> {
        let Filled { task: Task::WaitFor(wait), timeout, .. } = self.fill_among(index, verb, resources).ok()? else {
            return None;
        };
        Some(Waiting { tag: wait.tag, deadline: now + timeout.unwrap_or(DEFAULT_WAIT) })
    }

    fn outputs(&mut self, resources: &[Resource]) -> (Map, Option<String>) {
        let Some(template) = self.template else { return Default::default() };
        template
            .outputs(&attributes::decrypt(&self.shared.keyring, attributes_of(resources, template.outputs_read.iter())))
    }
}
