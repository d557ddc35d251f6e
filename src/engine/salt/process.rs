//! The processes of the master's host, through `/proc`. It blocks.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use rustix::process::{Pid, Signal, kill_process};

use super::disk;
use crate::engine::EngineError;

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Process {
    pid: i32,
    pub title: String,
}

pub fn master_title(pid_file: &Path) -> Option<String> {
    let master = Process::of(fs::read_to_string(pid_file).ok()?.trim().parse().ok()?)?;
    Some(master.title).filter(|title| title.contains("MainProcess"))
}

impl Process {
    pub fn all() -> Vec<Self> {
        let names = disk::names("/proc".as_ref()).unwrap_or_default();
        names.iter().filter_map(|name| Self::of(name.parse().ok()?)).collect()
    }

    /// `None` also for a zombie, which has no title.
    pub fn of(pid: i32) -> Option<Self> {
        let title = fs::read(format!("/proc/{pid}/cmdline")).ok().filter(|title| !title.is_empty())?;
        Some(Self { pid, title: String::from_utf8_lossy(&title).replace('\0', " ") })
    }

    pub fn terminate(&self) -> Result<(), EngineError> {
        match Pid::from_raw(self.pid).map_or(Ok(()), |pid| kill_process(pid, Signal::TERM)) {
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(()),
            Err(error) => Err(EngineError::Refused(format!("cannot stop the runner's process: {error}"))),
        }
    }

    pub fn started_before(&self, time: SystemTime) -> Option<bool> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid)).ok()?;
        let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
        let system = fs::read_to_string("/proc/stat").ok()?;
        let boot: u64 = system.lines().find_map(|line| line.strip_prefix("btime "))?.trim().parse().ok()?;
        let began = Duration::from_secs(boot) + Duration::from_millis(ticks * TICK.as_millis() as u64);
        Some(SystemTime::UNIX_EPOCH + began <= time)
    }
}
