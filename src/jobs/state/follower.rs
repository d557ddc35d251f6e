//! What a replica makes of a job that another one drives. Only the driver gives a verdict.

use serde::Deserialize;

use super::{JobState, Role, supervision::Supervision};
use crate::{
    model::{Counts, Event, Note},
    returner::Record,
};

#[derive(Deserialize)]
struct EndData {
    succeeded: usize,
    failed: usize,
    silent: usize,
}

impl JobState {
    /// Whether the job still runs, as far as this replica knows, and is not its own to end.
    pub fn is_followed(&self) -> bool {
        self.role == Role::Follower && !self.has_ended()
    }

    /// Whether the job must be read from the store again.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// A status follows from the results. So the driver's end counts only if this replica has the results that the
    /// driver had. Otherwise the job runs on here, until the store shows it whole.
    pub(super) fn take_relayed(&mut self, record: &Record) {
        match record {
            Record::Event(event) => self.told_counts = self.counts_in(event).or(self.told_counts),
            Record::End { .. } if !self.has_ended() => {
                self.is_behind = self.told_counts != Some(self.job.summary().counts);
                if self.is_behind {
                    self.told_counts.get_or_insert_default();
                    return;
                }
            }
            _ => {}
        }
        self.absorb(record);
    }

    fn counts_in(&self, event: &Event) -> Option<Counts> {
        let data = (event.tag == Note::tag(self.job.jid(), Note::END)).then(|| event.data.text())?;
        let EndData { succeeded, failed, silent } = serde_json::from_str(data).ok()?;
        Some(Counts { total: succeeded + failed + silent, succeeded, failed })
    }

    /// Forgets what only a driver knows. The next driver works it out from what is stored.
    pub(super) fn depose(&mut self) {
        if self.has_ended() {
            return;
        }
        self.role = Role::Follower;
        self.holds = 0;
        self.cancels = 0;
        self.news = None;
        self.reason = None;
        self.reasons = Default::default();
        self.supervision = Supervision::default();
    }
}
