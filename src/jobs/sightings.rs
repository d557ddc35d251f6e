//! What the jobs and the bus show of each minion, gathered for the fleet to take.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::{
    model::{Client, Jid, Job, JobKind, MasterName, Owner, Return, Timestamp},
    salt::{
        Sign,
        state_run::{Faults, Highstate, Verdict},
    },
};

/// Room for a master's list of all its minions, and as much again.
const MAX_WAITING: usize = 250_000;

pub struct Sighting {
    pub master: MasterName,
    pub id: String,
    pub at: Timestamp,
    pub seen: Seen,
}

pub enum Seen {
    Sign(Sign),
    Return(Channel, Option<Box<(StateRun, Faults)>>),
}

/// How a return came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    #[default]
    Master,
    Posted,
    Ssh,
}

/// A highstate on one minion. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRun {
    pub jid: Jid,
    pub owner: Option<Owner>,
    pub ended_at: Timestamp,
    pub verdict: Verdict,
}

impl Sighting {
    /// `default` is the master of a job that names none.
    pub fn of_return(job: &Job, answer: &Return, default: &MasterName) -> Option<Self> {
        let load = Some(&job.load).filter(|load| load.client == Client::Local && !answer.is_stand_in())?;
        // A check says nothing of how the states ran.
        let own =
            answer.verdict().map(|_| Return { success: true, provisional: answer.is_trimmed(), ..answer.clone() });
        let answer = own.as_ref().unwrap_or(answer);
        let (master, id) = job.place_of(&answer.minion).or((!load.is_fan_out()).then_some((default, &answer.minion)))?;
        let run = Highstate::of(load).and_then(|call| call.read(answer)).map(|(verdict, faults)| {
            let run = StateRun { jid: load.jid.clone(), owner: load.owner(), ended_at: answer.ended_at, verdict };
            Box::new((run, faults))
        });
        let channel = match (load.kind.uses_ssh(), load.kind == JobKind::Posted) {
            (true, _) => Channel::Ssh,
            (_, true) => Channel::Posted,
            _ => Channel::Master,
        };
        Some(Self { master: master.clone(), id: id.to_owned(), at: answer.ended_at, seen: Seen::Return(channel, run) })
    }
}

pub struct Sightings {
    /// This replica's master.
    master: MasterName,
    waiting: Mutex<Vec<Sighting>>,
    filled: Notify,
    dropped: AtomicBool,
}

impl Sightings {
    pub(super) fn new(master: MasterName) -> Self {
        Self { master, waiting: Mutex::default(), filled: Notify::new(), dropped: AtomicBool::new(false) }
    }

    pub(super) fn note_sign(&self, id: &str, sign: Sign, at: Timestamp) {
        self.push(Sighting { master: self.master.clone(), id: id.to_owned(), at, seen: Seen::Sign(sign) });
    }

    pub(super) fn note_return(&self, job: &Job, answer: &Return) {
        Sighting::of_return(job, answer, &self.master).into_iter().for_each(|sighting| self.push(sighting));
    }

    fn push(&self, sighting: Sighting) {
        let mut waiting = self.waiting.lock();
        if waiting.len() >= MAX_WAITING {
            return self.dropped.store(true, Ordering::Relaxed);
        }
        waiting.push(sighting);
        if waiting.len() == 1 {
            self.filled.notify_one();
        }
    }

    pub async fn arrived(&self) {
        self.filled.notified().await;
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }

    pub fn take(&self) -> Vec<Sighting> {
        std::mem::take(&mut self.waiting.lock())
    }

    /// Whether sightings were dropped for lack of room since the last call.
    pub fn take_dropped(&self) -> bool {
        self.dropped.swap(false, Ordering::Relaxed)
    }
}
