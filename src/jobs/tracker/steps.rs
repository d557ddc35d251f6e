//! Finds the orchestration that started a job, by the steps that orchestrations announce.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::LiveJob;
use crate::{
    model::{Load, Timestamp},
    salt::orchestration::Step,
};

/// A step that has not published by then has matched no minion.
const PUBLISHES_WITHIN: Duration = Duration::from_secs(60);
/// A job that was published just before a cancel shows within this time, and must be stopped too.
const AFTER_CANCEL: Duration = Duration::from_secs(5);
const MAX_STEPS: usize = 1024;

/// The steps whose jobs have yet to show.
#[derive(Default)]
pub struct Steps {
    expected: Mutex<VecDeque<Expected>>,
}

struct Expected {
    step: Step,
    since: Instant,
}

impl Steps {
    pub fn expect(&self, step: Step) {
        let mut steps = self.expected.lock();
        // A batch has ended when its orchestration goes on.
        steps.retain(|Expected { step: earlier, .. }| {
            !(earlier.is_in_waves && earlier.orchestration == step.orchestration)
        });
        if steps.len() == MAX_STEPS {
            steps.pop_front();
        }
        steps.push_back(Expected { step, since: Instant::now() });
    }

    /// Which of `jobs` published `load`. None if two have announced the same call.
    pub fn parent_of(&self, load: &Load, jobs: &[Arc<LiveJob>]) -> Option<Arc<LiveJob>> {
        // Nested orchestrations share an ID, and the outermost has the lowest jid.
        let owner = |step: &Step| {
            let is_its = |live: &&Arc<LiveJob>| {
                let job = live.job();
                let is_open =
                    job.end().is_none_or(|end| end.cancelled && Timestamp::now().since(end.at) < AFTER_CANCEL);
                is_open && job.load.kind.orchestration() == Some(&step.orchestration)
            };
            jobs.iter().filter(is_its).min_by_key(|live| &live.jid).cloned()
        };
        let mut steps = self.expected.lock();
        steps.retain(|Expected { step, since }| {
            (step.is_in_waves || since.elapsed() < PUBLISHES_WITHIN) && owner(step).is_some()
        });
        let index = steps.iter().position(|expected| expected.step.is_call_of(load))?;
        let step = &steps[index].step;
        let is_alone = steps
            .iter()
            .all(|Expected { step: other, .. }| other.orchestration == step.orchestration || !other.is_call_of(load));
        let parent = owner(step).filter(|_| is_alone)?;
        if !step.is_in_waves {
            steps.remove(index);
        }
        Some(parent)
    }
}
