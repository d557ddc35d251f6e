//! A server that a test runs beside itself, and that cannot outlive it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use super::client::{PATIENCE, POLL};

const LINES_SHOWN_ON_PANIC: usize = 40;

/// Its process group is killed on drop, and also when the test process dies without dropping it.
pub struct Process {
    name: String,
    child: Child,
    watchdog: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        // `read` ends when our end of the pipe closes, however that comes about.
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read _; kill -9 -{}", child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let name = command.get_program().to_string_lossy().into_owned();
        Self { name, child, watchdog, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is running");
    }

    /// Waits until it has stopped: after SIGSTOP, its other threads run on until the one that takes the signal gets a core.
    pub async fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let pid = Pid::from_child(&self.child);
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        self.poll("stop", |_| waitid(WaitId::Pid(pid), options).unwrap()).await;
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.poll("exit", Self::exit_status).await
    }

    /// Waits for a whole line of stdout that holds `prefix`, and gives what follows it.
    pub async fn printed(&mut self, prefix: &str) -> String {
        self.poll(&format!("print {prefix:?}"), |process| {
            let status = process.exit_status();
            let stdout = process.stdout();
            let line = stdout.split_once(prefix).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(line.is_some() || status.is_none(), "{} ended: {status:?}", process.name);
            line.map(|(rest, _)| rest.to_owned())
        })
        .await
    }

    async fn poll<T>(&mut self, what: &str, probe: impl Fn(&mut Self) -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(found) = probe(self) {
                return found;
            }
            assert!(started.elapsed() < PATIENCE, "{} did not {what}", self.name);
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.watchdog.wait();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.stdout() + &self.stderr();
            let lines: Vec<_> = output.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LINES_SHOWN_ON_PANIC)..];
            eprintln!("--- the last output of {} ---\n{}", self.name, tail.join("\n"));
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
}
