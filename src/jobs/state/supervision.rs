//! What a job's driver keeps in order to know whom to ask, and when.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

/// How long a job waits for a master that is away.
const MASTER_PATIENCE: Duration = Duration::from_secs(300);

/// What a job's supervisor does next.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Wait until the job changes, or until this time.
    Wait(Option<Instant>),
    /// Ask these minions, or the master, whether they still run the job.
    Probe(Vec<String>),
    /// Apply [`super::Input::TimedOut`].
    GiveUp,
}

/// The pause before each probe. It begins at `first`, and doubles up to `longest`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    pub first: Duration,
    pub longest: Duration,
}

#[derive(Default)]
pub(super) struct Supervision {
    /// The minions without a return that are not waited for: their wave has not come, or they were given up on.
    pub excused: HashSet<String>,
    /// For a job that goes out in waves, when it was sent to each minion that is waited for.
    pub sent_at: HashMap<String, Instant>,
    pub timing: Timing,
    pub probe_at: Option<Instant>,
    /// Since when the master has taken no probe, and passed on no return.
    master_away: Option<Instant>,
    /// Until then, a batch that Salt runs may send another wave.
    pub next_wave_by: Option<Instant>,
}

impl Supervision {
    pub fn note_return(&mut self, minion: &str) {
        self.excused.remove(minion);
        self.sent_at.remove(minion);
        self.note_master();
    }

    pub fn note_master(&mut self) {
        self.master_away = None;
    }

    pub fn has_lost_patience(&mut self, now: Instant) -> bool {
        now - *self.master_away.get_or_insert(now) > MASTER_PATIENCE
    }
}
