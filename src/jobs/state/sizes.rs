//! The size of a job's returns. It is kept up as they come, so that nobody has to go through them all.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::{
    model::{Job, Return},
    returner::Record,
};

/// A value up to this size is not worth unloading.
const SMALL_VALUE_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(super) struct ReturnSizes {
    bytes: usize,
    large: IndexSet<String>,
}

impl ReturnSizes {
    pub fn of(job: &Job) -> Self {
        let mut sizes = Self::default();
        job.returns().values().for_each(|answer| sizes.replace(None, answer));
        sizes
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The minions whose return is final and has a large value.
    pub fn large(&self) -> &IndexSet<String> {
        &self.large
    }

    /// `old` is the return that the same minion had before.
    pub fn replace(&mut self, old: Option<&Arc<Return>>, new: &Arc<Return>) {
        let weight = |answer: &Arc<Return>| Record::Return(answer.clone()).weight();
        self.bytes = (self.bytes + weight(new)).saturating_sub(old.map_or(0, weight));
        if !new.provisional && new.value.text().len() > SMALL_VALUE_BYTES {
            self.large.insert(new.minion.clone());
        } else {
            self.large.swap_remove(&new.minion);
        }
    }
}
