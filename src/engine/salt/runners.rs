//! Finds the processes of runners on the master's host, through `/proc`. It blocks.
//!
//! A runner that the master forks has its jid in its process title. Salt 3008 also notes each job's pid in a proc
//! file, but that may be the pid of a worker or of the reactor, which must never be signalled.

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{MasterConfig, disk};
use crate::{engine::EngineError, model::Jid};

/// What the title of a forked runner holds, before `fun=FUN jid=JID)`.
const FORKED: &str = "ProcessFunc(";
/// The processes that run runners without saying which.
const OTHER_HOSTS: [&str; 3] = ["salt-run", "Reactor", "Schedule"];
/// A runner begins by forking and leaving its child to go on, so one look at the processes can miss it.
const LOOKS: usize = 2;
const MAX_REMEMBERED: usize = 10_000;
/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Runners {
    config: Arc<MasterConfig>,
    /// The latest that this process asked for, which the master is therefore known to have forked.
    forked: Mutex<BTreeSet<Jid>>,
}

struct Process {
    pid: i32,
    title: String,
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

    /// No only where that is sure.
    pub fn is_running(&self, jid: &Jid) -> bool {
        let processes: Vec<_> = (0..LOOKS).flat_map(|_| Process::all()).collect();
        if !self.sees_titles() || processes.iter().any(|process| process.may_be_forked_for(jid)) {
            return true;
        }
        if self.forked.lock().contains(jid) {
            return false;
        }
        if self.proc_file(jid).exists() {
            return self.noted_process(jid).is_some();
        }
        processes.iter().any(|process| {
            OTHER_HOSTS.iter().any(|host| process.title.contains(host))
                && process.began_by(jid.time().utc().into()) != Some(false)
        })
    }

    pub fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        let mut found = false;
        for _ in 0..LOOKS {
            for process in Process::all().iter().filter(|process| process.is_forked_for(jid)) {
                process.terminate()?;
                found = true;
            }
        }
        if found || !self.is_running(jid) {
            return Ok(());
        }
        match self.noted_process(jid).filter(|process| self.sees_titles() && process.title.contains("salt-run ")) {
            Some(process) => process.terminate(),
            None => Err(EngineError::BadCall("saltgate finds no process that runs this job alone".into())),
        }
    }

    /// Not so where the master is down, has pids of its own (a container), or lacks `setproctitle`.
    fn sees_titles(&self) -> bool {
        let pid = fs::read_to_string(&self.config.pid_file).ok().and_then(|text| text.trim().parse().ok());
        pid.and_then(Process::of).is_some_and(|master| master.title.contains("MainProcess"))
    }

    fn proc_file(&self, jid: &Jid) -> PathBuf {
        self.config.cache_dir().join("proc").join(jid.as_str())
    }

    /// The process that wrote the job's proc file, and not a later one with its pid.
    fn noted_process(&self, jid: &Jid) -> Option<Process> {
        let path = self.proc_file(jid);
        let pid = disk::read_msgpack(&path).ok()??["pid"].as_i64()?;
        let process = Process::of(pid.try_into().ok()?)?;
        process.began_by(disk::modified(&path)?)?.then_some(process)
    }
}

impl Process {
    fn all() -> Vec<Self> {
        let names = disk::names("/proc".as_ref()).unwrap_or_default();
        names.iter().filter_map(|name| Self::of(name.parse().ok()?)).collect()
    }

    /// One that has ended and waits for its parent has no title.
    fn of(pid: i32) -> Option<Self> {
        let title = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|title| !title.is_empty())?;
        Some(Self { pid, title: String::from_utf8_lossy(&title).replace('\0', " ") })
    }

    /// A command that merely mentions such a title, as `grep` may, does not end with it.
    fn is_forked_for(&self, jid: &Jid) -> bool {
        self.title.contains("salt-")
            && self.title.contains(FORKED)
            && self.title.trim_end().ends_with(&format!(" jid={jid})"))
    }

    /// A title is cut short where the process has no room for it.
    fn may_be_forked_for(&self, jid: &Jid) -> bool {
        self.is_forked_for(jid) || self.title.rsplit_once(FORKED).is_some_and(|(_, rest)| !rest.contains(')'))
    }

    fn terminate(&self) -> Result<(), EngineError> {
        match Pid::from_raw(self.pid).map_or(Ok(()), |pid| kill_process(pid, Signal::TERM)) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(EngineError::Refused(format!("cannot stop the runner's process: {error}"))),
        }
    }

    fn began_by(&self, time: SystemTime) -> Option<bool> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let system = fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.trim().parse().ok()?;
        let began = Duration::from_secs(boot) + Duration::from_millis(ticks * TICK.as_millis() as u64);
        Some(SystemTime::UNIX_EPOCH + began <= time)
    }
}
