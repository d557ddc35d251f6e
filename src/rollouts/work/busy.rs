//! Finds the minions that are at another state run.

use std::collections::{BTreeSet, HashMap};

use super::context::{Context, setback};
use crate::{
    jobs::tracker::RUNNING,
    rollouts::state::{Group, Input, Setback},
    salt::queue,
};

impl Context {
    /// By index, whether each minion that answers is at another state run. `None` if the call does not wait for that.
    async fn find_busy(&self, group: &Group) -> Result<Option<HashMap<usize, bool>>, Setback> {
        if !self.waits_for_other_runs {
            return Ok(None);
        }
        let answers = self.ask(group.master, &group.indexes, RUNNING, None).await.map_err(setback)?;
        let is_busy = |index: &usize| Some((*index, queue::is_running_states(answers.get(self.id(*index))?)));
        Ok(Some(group.indexes.iter().filter_map(is_busy).collect()))
    }

    /// The minions that are not known to be at another state run, and those of them that did not say.
    pub(super) async fn without_busy(&self, group: &Group) -> Result<(Group, Vec<usize>), Setback> {
        let Some(busy) = self.find_busy(group).await? else { return Ok((group.clone(), Vec::new())) };
        let indexes = Vec::from_iter(group.indexes.iter().copied().filter(|index| busy.get(index) != Some(&true)));
        let silent = indexes.iter().copied().filter(|index| !busy.contains_key(index)).collect();
        Ok((Group { master: group.master, indexes }, silent))
    }

    pub(super) async fn report_busy(&self, all: &Group, others: &Group) {
        let others = BTreeSet::from_iter(&others.indexes);
        for index in all.indexes.iter().filter(|index| !others.contains(index)) {
            self.report(Input::Busy(*index)).await;
        }
    }
}
