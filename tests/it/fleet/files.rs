//! The fleet as a master's files give it. The master need not run for that.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{csv, ids, once};
use crate::harness::{
    Gateway, Reply,
    services::{pack, python, stdout_of},
};

const KEYS: &str = "etc/salt/pki/master/minions";

struct Master(TempDir);

impl Master {
    fn new(nodegroups: &Value) -> Self {
        let master = Self(TempDir::new().unwrap());
        master.write("master", json!({"root_dir": master.0.path(), "nodegroups": nodegroups}).to_string());
        master
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        let draft = self.0.path().join("draft");
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// Accepts a minion, and caches its `grains` and `pillar` as Salt 3008 does.
    fn add(&self, minion: &Value) {
        let id = minion["id"].as_str().unwrap();
        self.write(&format!("{KEYS}/{id}"), format!("the key of {id}"));
        for bank in ["grains", "pillar"].into_iter().filter(|bank| minion.get(bank).is_some()) {
            let mut packed = Vec::new();
            pack(&minion[bank], &mut packed);
            self.write(&format!("var/cache/salt/master/{bank}/{id}.p"), packed);
        }
    }

    async fn gateway(&self) -> Gateway {
        Gateway::builder().flag("--salt-config", self.0.path()).start_unready().await
    }
}

#[tokio::test]
async fn targets_mean_the_minions_that_salt_runs_them_on() {
    let run = "import os, lab.salt; python = lab.salt.environment('3008.4') / 'bin/python'; \
               os.execv(python, [python, 'tests/oracles/salt_reading.py', 'targets', '600'])";
    let cases: Vec<Value> = serde_json::from_str(&stdout_of(python().args(["-c", run]))).unwrap();
    let minions = cases[0]["minions"].as_array().unwrap();
    let master = Master::new(&cases[0]["nodegroups"]);
    minions.iter().for_each(|minion| master.add(minion));
    let gateway = master.gateway().await;
    let admin = gateway.admin().await;
    let mut matched = 0;
    for case in cases[1..].iter().filter(|case| case["target"]["tgt"].is_string()) {
        let reply = Reply::to(admin.request("GET", "/v1/minions").query(&case["target"])).await;
        let meant = minions.iter().zip(case["answers"].as_array().unwrap()).filter(|(_, answer)| **answer == true);
        let mut meant = Vec::from_iter(meant.map(|(minion, _)| minion["id"].as_str().unwrap()));
        // A bad regex is refused, where Salt takes it for one that matches nothing.
        if reply.status == 422 && (meant.is_empty() || reply.text.contains("not a regular expression")) {
            continue;
        }
        meant.sort_unstable();
        let page = reply.expect(200);
        let listed =
            Vec::from_iter(page["items"].as_array().unwrap().iter().map(|minion| minion["id"].as_str().unwrap()));
        assert_eq!((listed, &page["undecided"]), (meant, &json!(0)), "{case}");
        matched += usize::from(page["total"] != 0);
    }
    assert!(matched > cases.len() / 4, "only {matched} targets matched a minion");
}

#[tokio::test]
async fn hostile_grains_are_bounded_and_stay_text_and_pillar_is_never_stored() {
    let master = Master::new(&json!({}));
    let note = "=1+1;@cmd\n\"'); DROP TABLE minion_facts; --\0";
    let grains = json!({"os": "Debian", "note": note, "huge": "x".repeat(1 << 20), "net": {"eth0": ["a", "b"]}});
    master.add(&json!({"id": "evil", "grains": grains, "pillar": {"key": "planted-in-pillar"}}));
    master.add(&json!({"id": "plain", "grains": {"os": "Debian", "net": {"eth0": ["a"]}}}));
    master.add(&json!({"id": "new"}));
    let mut gateway = master.gateway().await;
    let admin = gateway.admin().await;
    assert_eq!(ids(&admin, "tgt=key:planted*&tgt_type=pillar").await, ["evil"]);
    gateway.restart_unready().await;

    let evil = admin.get("/v1/minions/evil").await.expect(200);
    assert!(gateway.logs().contains(r#""minions":0"#), "{}", gateway.logs());
    assert_eq!(
        json!([evil["grains"]["note"], evil["grains"].get("huge"), evil["grains_cut"]]),
        json!([note, null, true])
    );
    assert_eq!(json!([evil["presence"], evil["last_heard"]]), json!(["unknown", null]));
    let fleet = admin.get("/v1/fleet?tgt=not G@huge:y*&tgt_type=compound").await.expect(200);
    assert_eq!(json!([fleet["total"], fleet["undecided"]]), json!([1, 2]));
    let groups = json!([{"value": "a", "count": 2}, {"value": "b", "count": 1}, {"value": null, "count": 1}]);
    assert_eq!(admin.get("/v1/fleet?by=net:eth0").await.expect(200)["groups"], groups);
    let table = csv(&admin, "tgt=evil&grains=note").await;
    assert!(table.ends_with(",\"'=1+1;'@cmd\n\"\"'); DROP TABLE minion_facts;' --\0\"\n"), "{table}");
    assert!(!crate::access::secrets::files_in(&gateway.data_dir()).contains("planted-in-pillar"));

    // No event tells of these.
    master.add(&json!({"id": "plain", "grains": {"os": "Alpine"}}));
    fs::remove_file(master.0.path().join(KEYS).join("evil")).unwrap();
    let groups = json!([{"value": "Alpine", "count": 1}, {"value": null, "count": 1}]);
    once(&admin, "/v1/fleet?by=os", |fleet| fleet["groups"] == groups).await;
}
