//! Three web minions behind a real HAProxy, which the minion `lb1` controls.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    path::PathBuf,
    process::Command,
};

use serde_json::json;

use super::traffic::get;
use crate::harness::{Process, Salt, eventually, free_port, services::program};

const HOSTS: [&str; 3] = ["web1", "web2", "web3"];
const STATE: &str = "app:\n  cmd.run:\n    \
    - name: {{ grains.pythonexecutable }} $LAB/app.py {{ grains.id }} {{ grains.app_port }} {{ pillar.version }}\n";
/// Follows the example's module, so that its calls are in the journal too.
const NOTE_CALLS: &str = "
def _noted(function):
    def noted(backend, server):
        with open('$LAB/journal', 'a', buffering=1) as journal:
            journal.write(f'{server} {function.__name__}\\n')
            result = function(backend, server)
            if function.__name__ == 'wait_idle':
                journal.write(f'{server} idle\\n')
        return result
    return noted

drain, wait_idle, enable = map(_noted, (drain, wait_idle, enable))
";
/// Without retries and health checks, so that each request to a stopped host fails.
const DEFAULTS: &str = "defaults\n mode http\n retries 0\n no option redispatch\n \
    timeout connect 1m\n timeout client 5m\n timeout server 5m\n";

pub struct Site {
    _haproxy: Process,
    pub salt: Salt,
    /// HAProxy's.
    pub port: u16,
    host_ports: [u16; 3],
}

impl Site {
    /// Each host serves version 1.
    pub async fn start(canary: &str) -> Self {
        let host_ports = HOSTS.map(|_| free_port());
        let mut config = json!({"lb1": {"module_dirs": ["$LAB/extra"], "lb.socket": "$LAB/admin.sock"}});
        let mut servers = String::new();
        for (host, port) in HOSTS.into_iter().zip(host_ports) {
            config[host] = json!({"grains": {"app_port": port, "canary": host == canary}});
            servers += &format!(" server {host} 127.0.0.1:{port}\n");
        }
        let port = free_port();
        let global = "global\n maxconn 256\n stats socket $LAB/admin.sock level admin\n";
        let salt = Salt::start(json!({
            "minions": Vec::from_iter(HOSTS.into_iter().chain(["lb1"])),
            "master_config": {"timeout": 10, "gather_job_timeout": 20},
            "minion_config": config,
            "files": {
                "app.py": include_str!("app.py"),
                "states/app.sls": STATE,
                "extra/lb.py": format!("{}{NOTE_CALLS}", include_str!("../../../../examples/_modules/lb.py")),
                "haproxy.cfg": format!("{global}{DEFAULTS}listen app\n bind 127.0.0.1:{port}\n{servers}"),
            },
        }));
        salt.salt(&["web*", "state.apply", "app", "pillar={version: 1}"]);
        let haproxy =
            Process::spawn(Command::new(program("haproxy")).args(["-db", "-f"]).arg(salt.root().join("haproxy.cfg")));
        eventually("HAProxy to listen", || async { TcpStream::connect(("127.0.0.1", port)).is_ok() }).await;
        let site = Self { _haproxy: haproxy, salt, port, host_ports };
        site.clear_journal();
        site
    }

    /// One of those that `app.py` reads.
    pub fn file(&self, name: &str) -> PathBuf {
        self.salt.root().join(name)
    }

    /// What has really run, as lines of `HOST WHAT`.
    pub fn journal(&self) -> Vec<String> {
        fs::read_to_string(self.file("journal")).unwrap().lines().map(str::to_owned).collect()
    }

    pub fn clear_journal(&self) {
        fs::write(self.file("journal"), "").unwrap();
    }

    /// Each host's own answer: `HOST VERSION`.
    pub fn versions(&self) -> [String; 3] {
        self.host_ports.map(|port| get(port, "/").unwrap())
    }

    /// The hosts to which HAProxy sends no requests.
    pub fn drained(&self) -> Vec<&'static str> {
        let mut admin = UnixStream::connect(self.file("admin.sock")).unwrap();
        admin.write_all(b"show servers state app\n").unwrap();
        let mut table = String::new();
        admin.read_to_string(&mut table).unwrap();
        let rows =
            Vec::from_iter(table.lines().skip(1).map(|row| Vec::from_iter(row.trim_matches(['#', ' ']).split(' '))));
        let [name, state] =
            ["srv_name", "srv_admin_state"].map(|title| rows[0].iter().position(|own| *own == title).unwrap());
        let is_drained = |host: &&str| rows.iter().find(|row| row.get(name) == Some(host)).unwrap()[state] != "0";
        HOSTS.into_iter().filter(is_drained).collect()
    }
}
