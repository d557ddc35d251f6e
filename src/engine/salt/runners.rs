//! Finds the processes of runners on the master's host, through `/proc`. It blocks.
//!
//! A runner that the master forks has its jid in its process title. Salt 3008 also notes each job's pid in a proc
//! file, but that may be the pid of a worker or of the reactor, which must never be signalled.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::{MasterConfig, disk, ssh};
use crate::{engine::EngineError, model::Jid};

/// In the process title of a forked runner, this comes before `fun=FUN jid=JID)`.
const FORKED: &str = "ProcessFunc(";
/// The titles of processes that run runners without naming the jid.
const OTHER_TITLES: [&str; 4] = ["salt-run", "salt-ssh", "Reactor", "Schedule"];
/// A runner starts by forking and exiting, so a single scan of the processes can miss both parent and child.
const SCANS: usize = 2;
const MAX_REMEMBERED: usize = 10_000;
/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Runners {
    config: Arc<MasterConfig>,
    /// The latest runners that this gateway started. The master is known to have forked for these.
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

    /// True when in doubt.
    pub fn is_running(&self, jid: &Jid) -> bool {
        let processes: Vec<_> = (0..SCANS).flat_map(|_| Process::all()).collect();
        if !self.can_read_titles() || processes.iter().any(|process| process.may_be_forked_for(jid)) {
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
                && process.started_before(jid.time().utc().into()) != Some(false)
        })
    }

    pub fn kill(&self, jid: &Jid) -> Result<(), EngineError> {
        let mut found = false;
        for _ in 0..SCANS {
            for process in Process::all().iter().filter(|process| process.is_forked_for(jid)) {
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

pub fn master_title(pid_file: &Path) -> Option<String> {
    let master = Process::of(fs::read_to_string(pid_file).ok()?.trim().parse().ok()?)?;
    Some(master.title).filter(|title| title.contains("MainProcess"))
}

impl Process {
    fn all() -> Vec<Self> {
        let names = disk::names("/proc".as_ref()).unwrap_or_default();
        names.iter().filter_map(|name| Self::of(name.parse().ok()?)).collect()
    }

    /// `None` also for a zombie, which has no title.
    fn of(pid: i32) -> Option<Self> {
        let title = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|title| !title.is_empty())?;
        Some(Self { pid, title: String::from_utf8_lossy(&title).replace('\0', " ") })
    }

    /// A command that merely mentions such a title, as `grep` may, does not end with it.
    fn is_forked_for(&self, jid: &Jid) -> bool {
        let is_runner = self.title.contains("salt-")
            && self.title.contains(FORKED)
            && self.title.trim_end().ends_with(&format!(" jid={jid})"));
        is_runner || self.title.contains(&format!("{} {} {jid}", ssh::BOOTSTRAP, ssh::TITLE))
    }

    /// A title is truncated if the process has too little room for it.
    fn may_be_forked_for(&self, jid: &Jid) -> bool {
        self.is_forked_for(jid) || self.title.rsplit_once(FORKED).is_some_and(|(_, rest)| !rest.contains(')'))
    }

    fn terminate(&self) -> Result<(), EngineError> {
        match Pid::from_raw(self.pid).map_or(Ok(()), |pid| kill_process(pid, Signal::TERM)) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(EngineError::Refused(format!("cannot stop the runner's process: {error}"))),
        }
    }

    fn started_before(&self, time: SystemTime) -> Option<bool> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let system = fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.trim().parse().ok()?;
        let began = Duration::from_secs(boot) + Duration::from_millis(ticks * TICK.as_millis() as u64);
        Some(SystemTime::UNIX_EPOCH + began <= time)
    }
}
