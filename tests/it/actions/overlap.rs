//! A run that is due while the one before it has not ended.

use std::{fs, path::PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{save, set_back};
use crate::{
    calls::{all_jobs, jid, until_exists},
    harness::{Client, Gateway, Postgres, eventually},
    rules::put_rules,
};

/// An action whose jobs run until `gate` exists.
struct Scene {
    gateway: Gateway,
    admin: Client,
    database: String,
    gate: PathBuf,
    /// Some minutes ago, so that no time comes by itself while a test runs.
    minutes: [String; 4],
}

impl Scene {
    async fn new() -> Self {
        let database = Postgres::shared().fresh_database();
        let gateway = Gateway::builder().embedded(1).database(&database).start().await;
        let minute = |ago| (Timestamp::now() - SignedDuration::from_mins(ago)).strftime("%M").to_string();
        let admin = gateway.admin().await;
        Self { gate: gateway.scratch().join("gate"), gateway, admin, database, minutes: [12, 10, 8, 6].map(minute) }
    }

    /// With the first `times` of its minutes.
    async fn save(&self, times: usize, overlap: &str, catch_up: u32) {
        let cron = format!("{} * * * *", self.minutes[..times].join(","));
        let schedule = json!({"cron": cron, "overlap": overlap, "catch_up": catch_up});
        let action = json!({"call": until_exists("minion1", &self.gate), "schedule": schedule});
        assert!(save(&self.admin, "job", action).await.status < 300);
    }

    /// Makes the time of that index due, and gives its run once something has been decided.
    async fn due(&self, index: usize, overlap: &str) -> Value {
        self.save(index + 1, overlap, 1800).await;
        set_back(&self.database, "job", 1);
        self.run_once(index, |run| run["outcome"] == "started" || run["reason"].is_string()).await
    }

    async fn run_once(&self, index: usize, holds: impl Fn(&Value) -> bool) -> Value {
        eventually("the run", || async {
            let runs = self.admin.get("/v1/actions/job/runs").await.expect(200);
            runs["items"].as_array().unwrap().iter().rev().nth(index).cloned().filter(&holds)
        })
        .await
    }
}

#[tokio::test]
async fn one_run_queues_behind_the_last_and_starts_once_after_it_also_late_and_after_a_kill() {
    let mut scene = Scene::new().await;
    // A job that waits for an approval outlasts the gateway's process.
    put_rules(&scene.admin, json!([{"name": "ask", "when": {"fun": "cmd.*"}, "then": {"approvals": 1}}])).await;
    let first = scene.due(0, "queue").await;
    let second = scene.due(1, "queue").await;
    assert_eq!(json!([second["outcome"], second["waits_for"]]), json!(["starting", first["jid"]]), "{second}");
    assert!(second["reason"].as_str().unwrap().contains(first["due_at"].as_str().unwrap()), "{second}");
    let third = scene.due(2, "queue").await;
    assert_eq!(third["outcome"], "skipped", "{third}");
    assert!(third["reason"].as_str().unwrap().contains(second["due_at"].as_str().unwrap()), "{third}");

    // Now the second is past both its `catch_up` and the next time.
    scene.save(3, "queue", 10).await;
    scene.gateway.kill().await;
    scene.gateway.restart().await;
    assert_eq!(scene.run_once(1, |_| true).await, second);
    assert_eq!(all_jobs(&scene.admin, "").await.len(), 1);
    scene.admin.post(&format!("/v1/jobs/{}/cancel", jid(&first)), json!({})).await.expect(200);
    let second = scene.run_once(1, |run| run["outcome"] != "starting").await;
    assert_eq!(second["outcome"], "started", "{second}");

    assert_eq!(scene.due(3, "queue").await["waits_for"], second["jid"]);
    assert_eq!(all_jobs(&scene.admin, "").await.len(), 2);
}

#[tokio::test]
async fn skip_leaves_a_run_out_allow_starts_it_and_queue_starts_it_after_the_jobs_end() {
    let scene = Scene::new().await;
    assert_eq!(scene.due(0, "skip").await["outcome"], "started");
    assert_eq!(scene.due(1, "skip").await["outcome"], "skipped");
    let allowed = scene.due(2, "allow").await;
    assert_eq!(allowed["outcome"], "started");
    assert_eq!(scene.due(3, "queue").await["waits_for"], allowed["jid"]);

    fs::write(&scene.gate, "").unwrap();
    let queued = scene.run_once(3, |run| run["outcome"] == "started").await;
    let job = async |run: &Value| scene.admin.get(&format!("/v1/jobs/{}", jid(run))).await.expect(200);
    let time = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap();
    assert!(time(&job(&allowed).await["ended_at"]) <= time(&job(&queued).await["started_at"]));
}
