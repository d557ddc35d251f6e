//! The manual's deploy, on real minions behind a real HAProxy, under steady requests.

mod site;
mod traffic;

use std::{fs, thread};

use serde_json::{Value, json};

use self::{
    site::Site,
    traffic::{Traffic, get},
};
use super::{ended, once, statuses};
use crate::{
    calls::jid,
    harness::{Client, Gateway, Reply, eventually},
    verdicts::assert_reason,
};

struct Scene {
    traffic: Traffic,
    gateway: Gateway,
    admin: Client,
    site: Site,
}

#[tokio::test]
async fn no_request_fails_while_a_deploy_rolls_out_and_a_bad_one_rolls_back_through_kills() {
    // By its id, it would go last.
    let site = Site::start("web3").await;
    let gateway = Gateway::builder().salt(&site.salt).start().await;
    let mut scene = Scene { traffic: Traffic::start(site.port), admin: gateway.admin().await, gateway, site };
    scene.until_served(["web1 1", "web2 1", "web3 1"]).await;

    version_2_rolls_out(&mut scene).await;
    scene.site.clear_journal();
    version_3_rolls_back(&mut scene).await;

    scene.traffic.stop();
    assert_eq!(scene.traffic.answers(), ["web1 1", "web1 2", "web2 1", "web2 2", "web3 1", "web3 2", "web3 3"]);
}

/// saltgate is killed while a step waits for a slow request to web1, and is back before that ends.
async fn version_2_rolls_out(scene: &mut Scene) {
    let gate = scene.site.file("hold-request");
    fs::write(&gate, "").unwrap();
    let port = scene.site.port;
    let slow = thread::spawn(move || {
        // The other hosts answer it at once.
        let mut answers = std::iter::repeat_with(|| get(port, "/slow/web1"));
        answers.find(|answer| !answer.as_ref().is_ok_and(|body| !body.starts_with("web1"))).unwrap()
    });
    scene.until_noted("web1 slow request begins").await;
    scene.site.clear_journal();

    let job = scene.deploy(2).await;
    scene.until_noted("web1 wait_idle").await;
    scene.gateway.kill().await;
    assert_eq!(scene.site.drained(), ["web1"]);
    scene.gateway.restart().await;
    let waiting = once(&scene.admin, &job, |job| job["results"]["web1"]["drained"] == true).await;
    assert_eq!(steps(&waiting, "web1"), ["lb.drain succeeded", "lb.wait_idle pending"]);
    fs::remove_file(gate).unwrap();
    assert_eq!(slow.join().unwrap().as_deref(), Ok("web1 1"));

    let job = ended(&scene.admin, &job).await;
    assert_eq!(statuses(&job), "succeeded succeeded succeeded succeeded", "{job:#}");
    let mut held_up = turn("web1", 2);
    held_up.insert(2, "web1 slow request ends".into());
    assert_eq!(scene.site.journal(), [turn("web3", 2), held_up, turn("web2", 2)].concat());
    for host in ["web1", "web2", "web3"] {
        assert_eq!(steps(&job, host), ["lb.drain succeeded", "lb.wait_idle succeeded", "lb.enable succeeded"]);
    }
    assert_eq!(of_each(&job, "rolled_back"), json!([null, null, null]));
    scene.assert_all_in_service_on_version_2(&job).await;
}

/// saltgate is killed while the rollback has web1's server stopped, and is away when that state run returns.
async fn version_3_rolls_back(scene: &mut Scene) {
    fs::write(scene.site.file("broken-web1-3"), "").unwrap();
    let gate = scene.site.file("hold-web1-2");
    fs::write(&gate, "").unwrap();

    let job = scene.deploy(3).await;
    scene.until_noted("web1 install 2").await;
    once(&scene.admin, &job, |job| job["phase"] == "rolling_back").await;
    scene.gateway.kill().await;
    assert_eq!(scene.site.drained(), ["web1"]);
    fs::remove_file(gate).unwrap();
    let is_idle = || async { scene.site.salt.salt(&["web1", "saltutil.running"]) == json!({"web1": []}) };
    eventually("the state run to end", is_idle).await;
    scene.gateway.restart().await;

    let job = ended(&scene.admin, &job).await;
    assert_eq!(statuses(&job), "failed failed cancelled succeeded", "{job:#}");
    let mut journal = scene.site.journal();
    // Only a check that does not pass is tried again.
    journal.dedup_by(|line, last| line == last && line == "web1 unhealthy");
    let failed = [&turn("web1", 3)[..4], &["web1 unhealthy".into()]].concat();
    assert_eq!(journal, [turn("web3", 3), failed, turn("web1", 2), turn("web3", 2)].concat());
    assert_reason(&job["results"]["web1"], "check did not pass");
    assert_eq!(of_each(&job, "rolled_back"), json!([true, false, true]), "{job:#}");
    assert_reason(&job, "has rolled back each minion");

    let [rollback] = job["rollbacks"].as_array().unwrap().as_slice() else { panic!("not one rollback: {job:#}") };
    let rollback = ended(&scene.admin, &json!({"jid": rollback})).await;
    assert_eq!(statuses(&rollback), "succeeded succeeded succeeded", "{rollback:#}");
    assert_eq!(rollback["rollback_of"], jid(&job));
    scene.assert_all_in_service_on_version_2(&job).await;
}

impl Scene {
    /// Sends the example, with this version and a rollback to the one before it.
    async fn deploy(&self, version: u32) -> Value {
        let example = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/deploy.yaml")).unwrap();
        let call = example
            .replace("{version: 2}", &format!("{{version: {version}}}"))
            .replace("{version: 1}", &format!("{{version: {}}}", version - 1));
        let request = self.admin.request("POST", "/v1/local/async").header("content-type", "application/yaml");
        Reply::to(request.body(call)).await.expect(202)
    }

    async fn until_noted(&self, line: &str) {
        eventually(line, || async {
            // A failed request ends the wait.
            self.traffic.answers();
            self.site.journal().iter().any(|noted| noted == line)
        })
        .await;
    }

    async fn until_served(&self, answers: [&str; 3]) {
        let is_served = |answer: &&str| self.traffic.answers().iter().any(|served| served == answer);
        eventually("each host to serve", || async { answers.iter().all(is_served) }).await;
    }

    async fn assert_all_in_service_on_version_2(&self, job: &Value) {
        let versions = ["web1 2", "web2 2", "web3 2"];
        assert_eq!(self.site.versions(), versions);
        assert_eq!(self.site.drained(), [""; 0]);
        self.until_served(versions).await;
        let places = self.admin.get("/v1/rules/places").await.expect(200);
        assert_eq!(places, json!({"pools": [], "held": [], "drained": []}));
        assert!(!of_each(job, "drained").as_array().unwrap().contains(&json!(true)), "{job:#}");
        assert!(!job["reason"].as_str().unwrap_or_default().contains("drained"), "{job:#}");
    }
}

/// What a turn that goes well leaves in the journal.
fn turn(host: &str, version: u32) -> Vec<String> {
    let install = format!("install {version}");
    ["drain", "wait_idle", "idle", &install, "healthy", "enable"].map(|what| format!("{host} {what}")).into()
}

/// Each as `FUNCTION STATUS`.
fn steps(job: &Value, host: &str) -> Vec<String> {
    let line = |step: &Value| format!("{} {}", step["fun"].as_str().unwrap(), step["status"].as_str().unwrap());
    job["results"][host]["steps"].as_array().unwrap().iter().map(line).collect()
}

fn of_each(job: &Value, field: &str) -> Value {
    job["results"].as_object().unwrap().values().map(|result| result[field].clone()).collect()
}
