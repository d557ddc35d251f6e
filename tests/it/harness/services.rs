//! Real Postgres, etcd and Salt, each run by the Python package `lab`.
//!
//! A service ends when its handle is dropped or the test process dies. Options are the fields of the
//! service's class in `lab/`, as JSON. Every method blocks until it is done. A `shared` service is for
//! tests that leave it running and as they found it.
#![allow(dead_code, reason = "unit tests include this file too, and each includer uses a part")]

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Deref;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rmp::encode;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A loopback port that no other test or lab takes while this process lives (see `lab/host.py`).
pub fn free_port() -> u16 {
    loop {
        let port = fastrand::u16(15000..32000);
        let name = SocketAddr::from_abstract_name(format!("saltgate-lab-port-{port}")).unwrap();
        if let Ok(claim) = UnixListener::bind_addr(&name)
            && TcpListener::bind(("127.0.0.1", port)).is_ok()
        {
            std::mem::forget(claim);
            return port;
        }
    }
}

/// A program that `scripts/setup` provides: `haproxy`, `chromium`, `etcdctl`, `pg_dump`, `schemathesis`…
pub fn program(name: &str) -> PathBuf {
    let find = "import sys, lab.host; print(lab.host.program(sys.argv[1]))";
    stdout_of(python().args(["-c", find, name])).into()
}

/// Runs a command that must succeed, and gives what it printed, trimmed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.trim().to_owned()
}

pub fn python() -> Command {
    let mut command = Command::new("python3");
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// A running service, and the faults that it can be given. A part of `""` means all of them.
pub struct Lab {
    facts: Value,
    pipe: Mutex<(Child, BufReader<ChildStdout>)>,
}

impl Lab {
    fn launch(service: &str, options: &Value) -> Self {
        let mut child = python()
            .args(["-m", "lab", service, &options.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Whatever kills the tests' process group must leave it alive to clean up.
            .process_group(0)
            .spawn()
            .expect("python3 is installed");
        let mut replies = BufReader::new(child.stdout.take().unwrap());
        let facts = Self::reply(&mut replies);
        Self { facts, pipe: Mutex::new((child, replies)) }
    }

    fn reply(replies: &mut impl BufRead) -> Value {
        let mut line = String::new();
        replies.read_line(&mut line).unwrap();
        let mut reply: Value = serde_json::from_str(&line).expect("the lab died; see its traceback");
        if let Some(error) = reply["error"].as_str() {
            panic!("{error}");
        }
        reply["ok"].take()
    }

    fn ask(&self, command: &str, part: &str) -> Value {
        let (child, replies) = &mut *self.pipe.lock();
        writeln!(child.stdin.as_ref().unwrap(), "{command} {part}").unwrap();
        Self::reply(replies)
    }

    fn fact<T: DeserializeOwned>(&self, name: &str) -> T {
        serde_json::from_value(self.facts[name].clone()).unwrap()
    }

    /// The scratch folder, which holds a `PART.log` for each part.
    pub fn root(&self) -> PathBuf {
        self.fact("root")
    }

    /// Shuts a part down cleanly.
    pub fn stop(&self, part: &str) {
        self.ask("stop", part);
    }

    /// `kill -9`, for the part and all that it forked.
    pub fn kill(&self, part: &str) {
        self.ask("kill", part);
    }

    /// Starts a stopped or killed part on its old ports and data, and waits until it serves.
    pub fn start_again(&self, part: &str) {
        self.ask("start", part);
    }

    pub fn freeze(&self, part: &str) {
        self.ask("freeze", part);
    }

    pub fn thaw(&self, part: &str) {
        self.ask("thaw", part);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes its stdin, which tells it to tear down.
        let _ = self.pipe.get_mut().0.wait();
    }
}

/// Its one part is `postgres`.
pub struct Postgres(Lab);

impl Postgres {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    pub fn start() -> Self {
        Self(Lab::launch("postgres", &json!({})))
    }

    /// Its authority is `ca.pem` in `root()`.
    pub fn with_tls() -> Self {
        Self(Lab::launch("postgres", &json!({"tls": true})))
    }

    /// Its URLs lead through PgBouncer, in session mode.
    pub fn behind_pgbouncer() -> Self {
        Self(Lab::launch("postgres", &json!({"pgbouncer": true})))
    }

    pub fn port(&self) -> u16 {
        self.fact("port")
    }

    /// The URL of a new, empty database.
    pub fn fresh_database(&self) -> String {
        serde_json::from_value(self.ask("fresh_database", "")).unwrap()
    }

    /// The result of `sql`: a line for each row, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, url: &str, sql: &str) -> String {
        static PSQL: LazyLock<PathBuf> = LazyLock::new(|| program("psql"));
        stdout_of(Command::new(&*PSQL).args(["-XAtq", "-vON_ERROR_STOP=1", "-c", sql, url]))
    }
}

/// Its parts are `member1`, `member2`…
pub struct Etcd(Lab);

impl Etcd {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Etcd> = LazyLock::new(|| Etcd::start(json!({})));
        &SHARED
    }

    /// Options: `members`, `tls`, `user`, `password`, `flags`.
    pub fn start(options: Value) -> Self {
        Self(Lab::launch("etcd", &options))
    }

    /// `http://127.0.0.1:PORT` of each member, or `https://…`.
    pub fn endpoints(&self) -> Vec<String> {
        self.fact("endpoints")
    }

    /// `127.0.0.1:PORT` of each member.
    pub fn addresses(&self) -> Vec<String> {
        let address = |url: &String| url.split_once("://").unwrap().1.to_owned();
        self.endpoints().iter().map(address).collect()
    }

    /// `etcd://127.0.0.1:PORT` of the first member.
    pub fn url(&self) -> String {
        format!("etcd://{}", self.addresses()[0])
    }

    /// The authority that signed the members' certificate, with `tls`.
    pub fn ca_file(&self) -> PathBuf {
        self.fact("ca_file")
    }
}

/// Its parts are `master`, each minion's id, and `api`. Its users are listed in `lab/salt.py`.
pub struct Salt {
    lab: Lab,
    /// Kept open, since the master may drop what it has not read from a connection that closes.
    bus: Mutex<Option<Box<dyn Write + Send>>>,
}

impl Salt {
    /// Salt 3008.4 with `web1`, `web2`, `db1` and `rest_cherrypy`.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Salt> =
            LazyLock::new(|| Salt::start(json!({"apis": ["cherrypy"], "master_config": {"worker_threads": 5}})));
        &SHARED
    }

    /// Salt 3006.29 with `web1`, `web2` and `db1`.
    pub fn shared_3006() -> &'static Self {
        static SHARED: LazyLock<Salt> = LazyLock::new(|| Salt::start(json!({"version": "3006.29"})));
        &SHARED
    }

    /// Options: `version`, `minions` (ids; each costs seconds of CPU), `apis`, `transport`, `ipc_mode`,
    /// `master_config`, `minion_config` (by id), `files` (by path). `$LAB` in them stands for `root()`.
    pub fn start(options: Value) -> Self {
        Self { lab: Lab::launch("salt", &options), bus: Mutex::new(None) }
    }

    /// The folder for `--salt-config`.
    pub fn config_dir(&self) -> PathBuf {
        self.fact("config_dir")
    }

    pub fn minion_config_dir(&self, minion: &str) -> PathBuf {
        self.root().join(minion).join("etc")
    }

    pub fn ret_port(&self) -> u16 {
        self.fact("ret_port")
    }

    /// For another lab's `syndic_of`.
    pub fn ports(&self) -> Value {
        json!({"ret_port": self.ret_port(), "publish_port": self.facts["publish_port"]})
    }

    /// `http://127.0.0.1:PORT` of salt-api.
    pub fn api_url(&self) -> String {
        self.fact::<Vec<String>>("api_urls").remove(0)
    }

    /// A program of Salt's environment: `salt`, `pepper`, `python`…
    pub fn program(&self, name: &str) -> PathBuf {
        self.fact::<PathBuf>("bin").join(name)
    }

    /// `salt`, `salt-run` or `salt-key`, aimed at this master: for a call that may fail or run alongside.
    pub fn command(&self, name: &str) -> Command {
        self.command_in(name, &self.config_dir())
    }

    fn command_in(&self, name: &str, config_dir: &Path) -> Command {
        let mut command = Command::new(self.program(name));
        command.arg("-c").arg(config_dir).arg("--out=json");
        command
    }

    #[track_caller]
    pub fn salt(&self, args: &[&str]) -> Value {
        json_of(self.command("salt").args(["--static", "--timeout=60"]).args(args))
    }

    #[track_caller]
    pub fn salt_run(&self, args: &[&str]) -> Value {
        json_of(self.command("salt-run").args(args))
    }

    #[track_caller]
    pub fn salt_key(&self, args: &[&str]) -> Value {
        json_of(self.command("salt-key").arg("--yes").args(args))
    }

    #[track_caller]
    pub fn salt_call(&self, minion: &str, args: &[&str]) -> Value {
        json_of(self.command_in("salt-call", &self.minion_config_dir(minion)).args(args))
    }

    /// Fires an event on the master's own bus, with a `_stamp` unless it has one.
    pub fn fire(&self, tag: &str, mut data: Value) {
        if let Some(fields) = data.as_object_mut() {
            let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f");
            fields.entry("_stamp").or_insert(now.to_string().into());
        }
        let mut packed = Vec::new();
        pack(&data, &mut packed);
        self.fire_packed(tag, &packed);
    }

    /// Fires an event whose data is msgpack already, for what JSON cannot hold.
    pub fn fire_packed(&self, tag: &str, data: &[u8]) {
        let body = [tag.as_bytes(), b"\n\n", data].concat();
        // The msgpack of `{head: {}, body: …}`.
        let mut frame = b"\x82\xa4head\x80\xa4body".to_vec();
        encode::write_bin(&mut frame, &body).unwrap();
        let message = [&u32::try_from(frame.len()).unwrap().to_be_bytes()[..], &frame].concat();
        let mut bus = self.bus.lock();
        bus.get_or_insert_with(|| self.connect_to_bus()).write_all(&message).expect("the master reads its bus");
    }

    fn connect_to_bus(&self) -> Box<dyn Write + Send> {
        match self.facts["event_pull"].as_str() {
            Some(path) => Box::new(UnixStream::connect(path).unwrap()),
            None => Box::new(TcpStream::connect(("127.0.0.1", self.fact("event_pull"))).unwrap()),
        }
    }

    /// As [`Lab::start_again`]. After the master, it also waits until the running minions answer it.
    pub fn start_again(&self, part: &str) {
        self.lab.start_again(part);
        if ["master", ""].contains(&part) {
            *self.bus.lock() = None;
        }
    }
}

/// What a Salt command printed: JSON where it is that, else text.
#[track_caller]
fn json_of(command: &mut Command) -> Value {
    let text = stdout_of(command);
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}

/// Appends a value as msgpack.
pub fn pack(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => encode::write_nil(out).unwrap(),
        Value::Bool(flag) => encode::write_bool(out, *flag).unwrap(),
        Value::Number(number) => match (number.as_u64(), number.as_i64()) {
            (Some(unsigned), _) => _ = encode::write_uint(out, unsigned).unwrap(),
            (_, Some(signed)) => _ = encode::write_sint(out, signed).unwrap(),
            _ => encode::write_f64(out, number.as_f64().unwrap()).unwrap(),
        },
        Value::String(text) => encode::write_str(out, text).unwrap(),
        Value::Array(items) => {
            encode::write_array_len(out, items.len() as u32).unwrap();
            items.iter().for_each(|item| pack(item, out));
        }
        Value::Object(fields) => {
            encode::write_map_len(out, fields.len() as u32).unwrap();
            for (key, value) in fields {
                encode::write_str(out, key).unwrap();
                pack(value, out);
            }
        }
    }
}

macro_rules! deref_to_lab {
    ($($service:ident.$field:tt),*) => {$(
        impl Deref for $service {
            type Target = Lab;

            fn deref(&self) -> &Lab {
                &self.$field
            }
        }
    )*};
}

deref_to_lab!(Postgres.0, Etcd.0, Salt.lab);
