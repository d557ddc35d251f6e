//! The real `saltgate serve`, as a child process.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use rustix::process::Signal;
use tempfile::TempDir;

use super::client::{Client, eventually};
use super::process::Process;
use super::services::{Salt, free_port};

pub const ADMIN_PASSWORD: &str = "local-admin-password";

/// The binary, untouched by `SALTGATE_*` settings of whoever runs the tests.
pub fn saltgate() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_saltgate"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("SALTGATE_") {
            command.env_remove(name);
        }
    }
    command
}

pub struct Builder {
    scratch: TempDir,
    listen: Option<String>,
    database: Option<String>,
    args: Vec<OsString>,
    env: Vec<(String, OsString)>,
}

impl Builder {
    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().to_owned());
        self
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Another `--listen` than a free loopback port, or none at all.
    pub fn listen(mut self, address: Option<&str>) -> Self {
        self.listen = address.map(str::to_owned);
        self
    }

    /// Embedded minions `minion1` to `minionN`.
    pub fn embedded(self, minions: usize) -> Self {
        self.flag("--embedded-minions", minions.to_string())
    }

    pub fn salt(self, salt: &Salt) -> Self {
        self.flag("--salt-config", salt.config_dir())
    }

    pub fn database(mut self, url: impl AsRef<str>) -> Self {
        self.database = Some(url.as_ref().to_owned());
        self
    }

    /// Shares the database and the secret of `other`.
    pub fn replica_of(self, other: &Gateway) -> Self {
        let database = other.setup.database.as_ref().expect("replicas need Postgres");
        self.database(database).flag("--secret-file", other.secret_file())
    }

    /// Starts it, and waits until `/readyz` answers 200.
    pub async fn start(self) -> Gateway {
        let gateway = self.start_unready().await;
        gateway.ready().await;
        gateway
    }

    /// Starts it, and waits only until it listens.
    pub async fn start_unready(self) -> Gateway {
        let (process, url) = self.serve().await;
        Gateway { process, url, setup: self }
    }

    /// Runs a `serve` that is expected to refuse, and gives its exit status and stderr.
    pub async fn refused(self) -> (ExitStatus, String) {
        let mut process = Process::spawn(&mut self.with_serve_flags("serve"));
        (process.exited().await, process.stderr())
    }

    /// `serve` or `check`, with all the flags given here.
    pub fn with_serve_flags(&self, subcommand: &str) -> Command {
        let mut command = self.command(&[subcommand]);
        if let Some(address) = &self.listen {
            command.args(["--listen", address]);
        }
        command.args(&self.args);
        command
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = saltgate();
        command.args(args).env("SALTGATE_DATA_DIR", self.data_dir());
        command.env("HOME", self.scratch.path()).env_remove("XDG_CONFIG_HOME");
        command.envs(self.database.iter().map(|url| ("SALTGATE_DATABASE", url)));
        command.envs(self.env.iter().cloned());
        command
    }

    fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    async fn serve(&self) -> (Process, String) {
        let mut process = Process::spawn(&mut self.with_serve_flags("serve"));
        let url = process.printed("saltgate is listening on ").await;
        (process, url)
    }
}

/// Killed on drop. The end of its log is printed if the test fails.
pub struct Gateway {
    process: Process,
    url: String,
    setup: Builder,
}

impl Gateway {
    pub fn builder() -> Builder {
        let builder = Builder {
            scratch: TempDir::new().unwrap(),
            listen: Some(format!("127.0.0.1:{}", free_port())),
            database: None,
            args: Vec::new(),
            env: Vec::new(),
        };
        builder.env("SALTGATE_ADMIN_PASSWORD", ADMIN_PASSWORD)
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> &str {
        &self.url
    }

    /// `127.0.0.1:PORT`
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn data_dir(&self) -> PathBuf {
        self.setup.data_dir()
    }

    /// A folder for the test's own files, which goes with the gateway.
    pub fn scratch(&self) -> &Path {
        self.setup.scratch.path()
    }

    pub fn secret_file(&self) -> PathBuf {
        let mut given = self.setup.args.iter().skip_while(|arg| *arg != "--secret-file");
        given.nth(1).map_or_else(|| self.data_dir().join("secret"), PathBuf::from)
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// What it has logged since it last started.
    pub fn logs(&self) -> String {
        self.process.stderr()
    }

    /// A client that is not logged in.
    pub fn client(&self) -> Client {
        Client::new(&self.url)
    }

    /// A client logged in as the local `admin`.
    pub async fn admin(&self) -> Client {
        self.client().login("admin", ADMIN_PASSWORD, "local").await
    }

    /// A client logged in as a user of the Salt lab: `admin` or `webops`.
    pub async fn salt_user(&self, name: &str) -> Client {
        self.client().login(name, &format!("{name}-pw"), "file").await
    }

    /// Another subcommand, with this gateway's data folder and database in its environment.
    pub fn command(&self, args: &[&str]) -> Command {
        self.setup.command(args)
    }

    pub async fn ready(&self) {
        let client = self.client();
        eventually("/readyz to answer 200", || async {
            let reply = client.request("GET", "/readyz").send().await.ok()?;
            reply.status().is_success().then_some(())
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub async fn freeze(&mut self) {
        self.process.freeze().await;
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn sighup(&self) {
        self.signal(Signal::HUP);
    }

    pub async fn exited(&mut self) -> ExitStatus {
        self.process.exited().await
    }

    /// SIGTERM, and the end of its drain.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// `kill -9`
    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// Starts it again on the same port and data, after a SIGTERM if it still runs, and waits for `/readyz`.
    pub async fn restart(&mut self) {
        self.restart_unready().await;
        self.ready().await;
    }

    pub async fn restart_unready(&mut self) {
        if self.process.exit_status().is_none() {
            self.terminate().await;
        }
        (self.process, self.url) = self.setup.serve().await;
    }
}
