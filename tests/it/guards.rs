//! Guards judge what a call really runs, and a verdict says what really happened.

mod approvers;
mod calls;
mod connections;
mod owners;
mod previews;
mod secrets;
mod verdicts;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, Salt, eventually};

/// A state that keeps its minion busy until the file `go` is there.
const HOLD: &str = "hold:\n  cmd.run:\n    - name: touch $LAB/holding; until [ -e $LAB/go ]; do sleep 0.1; done\n";

/// A master with the minions `web1` and `web2`, for tests that run states or change keys.
struct Fleet {
    salt: Salt,
    gateway: Gateway,
    admin: Client,
}

impl Fleet {
    /// Both minions load the modules in `extra/`.
    async fn start(version: &str, files: Value) -> Self {
        let minion = json!({"module_dirs": ["$LAB/extra"]});
        let salt = Salt::start(json!({
            "version": version, "minions": ["web1", "web2"], "files": files,
            "master_config": {"timeout": 3, "gather_job_timeout": 20},
            "minion_config": {"web1": minion, "web2": minion},
        }));
        let gateway = Gateway::builder().salt(&salt).start().await;
        Self { admin: gateway.admin().await, salt, gateway }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.salt.root().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("$LAB", self.salt.root().to_str().unwrap())).unwrap();
    }

    /// Waits until saltgate has put a question to a minion twice more, and so has acted on one answer. Its questions
    /// show only in the master's job cache.
    async fn until_asked_again(&self, fun: &str) {
        let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let asked = || {
            let jobs = inside(self.path("master/var/cache/salt/master/jobs")).flat_map(inside);
            let loads = jobs.filter_map(|job| fs::read(job.join(".load.p")).ok());
            loads.filter(|load| String::from_utf8_lossy(load).contains(fun)).count()
        };
        let before = asked();
        eventually(&format!("two questions with {fun}"), || async { asked() >= before + 2 }).await;
    }

    fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

fn local(tgt: &str, fun: &str, arg: Value) -> Value {
    json!({"tgt": tgt, "fun": fun, "arg": arg})
}

/// Gives the job once it has ended.
async fn run(caller: &Client, client: &str, mut call: Value) -> Value {
    call["wait"] = 110.into();
    caller.post(&format!("/v1/{client}"), call).await.expect(200)
}
