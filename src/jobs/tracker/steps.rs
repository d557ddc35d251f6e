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
pub struct Steps(Mutex<VecDeque<(Instant, Step)>>);

impl Steps {
    pub fn expect(&self, step: Step) {
        let mut steps = self.0.lock();
        // A batch has ended when its orchestration goes on.
        steps.retain(|(_, earlier)| !(earlier.is_in_waves && earlier.orchestration == step.orchestration));
        if steps.len() == MAX_STEPS {
            steps.pop_front();
        }
        steps.push_back((Instant::now(), step));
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
        let mut steps = self.0.lock();
        steps.retain(|(at, step)| (step.is_in_waves || at.elapsed() < PUBLISHES_WITHIN) && owner(step).is_some());
        let place = steps.iter().position(|(_, step)| step.is_call_of(load))?;
        let step = &steps[place].1;
        let is_alone =
            steps.iter().all(|(_, other)| other.orchestration == step.orchestration || !other.is_call_of(load));
        let parent = owner(step).filter(|_| is_alone)?;
        if !step.is_in_waves {
            steps.remove(place);
        }
        Some(parent)
    }
}
