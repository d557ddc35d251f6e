//! Finds the processes of runners on the master's host, through `/proc`. It blocks.
//!
//! A runner that the master forks has its jid in its process title. Salt 3008 also notes each job's pid in a proc
//! file, but that may be the pid of a worker or of the reactor, which must never be signalled.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::{
    MasterConfig, disk,
    process::{Process, master_title},
    ssh,
};
use crate::{engine::EngineError, model::Jid};

/// In the process title of a forked runner, this comes before `fun=FUN jid=JID)`.
const FORKED: &str = "ProcessFunc(";
/// The titles of processes that run runners without naming the jid.
const OTHER_TITLES: [&str; 4] = ["salt-run", "salt-ssh", "Reactor", "Schedule"];
/// A runner starts by forking and exiting, so a single scan of the processes can miss both parent and child.
const SCANS: usize = 2;
const MAX_REMEMBERED: usize = 10_000;

pub struct Runners {
    config: Arc<MasterConfig>,
    /// The latest runners that this gateway started. The master is known to have forked for these.
    forked: Mutex<BTreeSet<Jid>>,
}

impl Runners {
    pub fn new(config: Arc<MasterConfig>) -> Self {
        Self { config, forked: Mutex::default() }
    }

    pub fn note_forked(&self, jid: Jid) {
        let mut forked = self.forked.lock();
        forked.insert(jid);
        if forked.len() > MAX_REMEMBERED {
            forked.pop_first();
        }
    }

    /// True when in doubt.
    pub fn is_running(&self, jid: &Jid) -> bool {
        let processes: Vec<_> = (0..SCANS).flat_map(|_| Process::all()).collect();
        if !self.can_read_titles() || processes.iter().any(|process| may_be_forked_for(process, jid)) {
            return true;
        }
        if self.forked.lock().contains(jid) {
            return false;
        }
        if self.proc_file(jid).exists() {
            return self.process_of_proc_file(jid).is_some();
        }
        processes.iter().any(|process| {
            OTHER_TITLES.iter().any(|title| process.title.contains(title))
                && process.started_before(jid.time().into()) != Some(false)
        })
    }

    pub fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        let mut found = false;
        for _ in 0..SCANS {
            for process in Process::all().iter().filter(|process| is_forked_for(process, jid)) {
                process.terminate()?;
                found = true;
            }
        }
        if found || !self.is_running(jid) {
            return Ok(());
        }
        match self.process_of_proc_file(jid).filter(|process| {
            self.can_read_titles() && ["salt-run ", "salt-ssh "].iter().any(|name| process.title.contains(name))
        }) {
            Some(process) => process.terminate(),
            None => Err(EngineError::BadCall("saltgate finds no process that runs this job alone".into())),
        }
    }

    /// False if the master is down, is in another pid namespace, or lacks `setproctitle`.
    pub fn can_read_titles(&self) -> bool {
        master_title(&self.config.pid_file).is_some()
    }

    fn proc_file(&self, jid: &Jid) -> PathBuf {
        self.config.cache_dir().join("proc").join(jid.as_str())
    }

    /// The process that wrote the job's proc file, and not a later one with its pid.
    fn process_of_proc_file(&self, jid: &Jid) -> Option<Process> {
        let path = self.proc_file(jid);
        let pid = disk::read_msgpack(&path).ok()??["pid"].as_i64()?;
        let process = Process::of(pid.try_into().ok()?)?;
        process.started_before(disk::modified(&path)?)?.then_some(process)
    }
}

/// A command that merely mentions such a title, as `grep` may, does not end with it.
fn is_forked_for(process: &Process, jid: &Jid) -> bool {
    let is_runner = process.title.contains("salt-")
        && process.title.contains(FORKED)
        && process.title.trim_end().ends_with(&format!(" jid={jid})"));
    is_runner || process.title.contains(&format!("{} {} {jid}", ssh::BOOTSTRAP, ssh::TITLE))
}

/// A title is truncated if the process has too little room for it.
fn may_be_forked_for(process: &Process, jid: &Jid) -> bool {
    is_forked_for(process, jid) || process.title.rsplit_once(FORKED).is_some_and(|(_, rest)| !rest.contains(')'))
}
