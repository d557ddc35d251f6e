//! No status claims more than saltgate knows, and a `reason` says the rest. On the embedded engine.

use std::{fs, process::Command};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    calls::{all_jobs, jid},
    harness::{Etcd, Gateway, Postgres, eventually, services::stdout_of},
};

#[track_caller]
pub fn assert_reason(of: &Value, words: &str) {
    assert!(of["reason"].as_str().is_some_and(|reason| reason.contains(words)), "no {words:?} in {of}");
}

#[tokio::test]
async fn a_cancelled_batch_tells_the_killed_from_the_never_started_in_each_store() {
    let etcd = format!("{}/verdicts{}", Etcd::shared().url(), fastrand::u64(..));
    for store in [None, Some(("--database", Postgres::shared().fresh_database())), Some(("--returner", etcd))] {
        let builder = Gateway::builder().embedded(3);
        let mut gateway = store.iter().fold(builder, |builder, (flag, url)| builder.flag(flag, url)).start().await;
        let admin = gateway.admin().await;
        let call = json!({"tgt": "*", "fun": "test.sleep", "arg": [600], "batch": 1, "timeout": 30});
        let started = admin.post("/v1/local/async", call).await.expect(202);
        assert_eq!((&started["batch"], &started["timeout"], started.get("subset")), (&json!(1), &json!(30.0), None));

        let job = admin.post(&format!("/v1/jobs/{}/cancel", jid(&started)), json!({})).await.expect(200);
        assert_eq!((&job["counts"]["cancelled"], job.get("reason")), (&json!(3), None));
        assert_reason(&job["results"]["minion1"], "killed");
        assert_reason(&job["results"]["minion2"], "never started");
        assert_reason(&job["results"]["minion3"], "never started");
        gateway.restart().await;
        assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200), job);
    }
}

#[tokio::test]
async fn a_job_that_saltgates_own_stop_killed_does_not_blame_its_minion() {
    let mut gateway = Gateway::builder().embedded(1).flag("--drain-timeout", "0s").start().await;
    let admin = gateway.admin().await;
    let call = json!({"tgt": ["minion1", "web9"], "tgt_type": "list", "fun": "test.sleep", "arg": [600]});
    let job = admin.post("/v1/local/async", call).await.expect(202);
    gateway.restart().await;
    let job = admin.get(&format!("/v1/jobs/{}?wait=100", jid(&job))).await.expect(200);
    assert_reason(&job["results"]["minion1"], "saltgate stopped");

    let mut show = gateway.command(&["jobs", jid(&job)]);
    let shown = show.env("SALTGATE_URL", gateway.url()).env("SALTGATE_TOKEN", admin.token()).output().unwrap();
    assert!(String::from_utf8_lossy(&shown.stdout).contains("saltgate stopped"), "{shown:?}");
}

#[tokio::test]
async fn a_minion_that_does_not_exist_is_named_as_such() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let call = json!({"tgt": ["minion1", "web9"], "tgt_type": "list", "fun": "test.ping", "timeout": 0.1});
    let job = gateway.admin().await.post("/v1/local", call).await.expect(200);
    assert_eq!((&job["status"], job["results"]["minion1"].get("reason")), (&json!("failed"), None));
    assert_reason(&job["results"]["web9"], "no accepted key");
}

#[tokio::test]
async fn a_stop_that_loses_records_is_a_failure() {
    let postgres = Postgres::start();
    let builder = Gateway::builder().embedded(1).database(postgres.fresh_database());
    let mut gateway = builder.flag("--spool-size", "64KiB").start().await;
    let admin = gateway.admin().await;
    postgres.stop("");
    admin.post("/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["x".repeat(100_000)]})).await.expect(507);
    assert_eq!(gateway.terminate().await.code(), Some(1));
    assert!(gateway.logs().contains("job records that are stored nowhere"), "{}", gateway.logs());
}

#[tokio::test]
async fn jobs_have_true_times_after_the_clock_jumps_ahead_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("clock_ahead.so");
    let ahead = folder.path().join("ahead");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/tokens/clock_ahead.c");
    stdout_of(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library));
    let mut gateway =
        Gateway::builder().embedded(1).env("LD_PRELOAD", library).env("CLOCK_AHEAD", &ahead).start().await;
    let set_ahead = |seconds: i64| {
        fs::write(ahead.with_extension("new"), seconds.to_string()).unwrap();
        fs::rename(ahead.with_extension("new"), &ahead).unwrap();
    };
    let run = async |gateway: &Gateway, seconds_ahead: i64| {
        let admin = gateway.admin().await;
        let now = || Timestamp::now() + SignedDuration::from_secs(seconds_ahead);
        let before = now();
        let job = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.sleep", "arg": [3]})).await.expect(200);
        let [start, end] = ["started_at", "ended_at"].map(|at| job[at].as_str().unwrap().parse::<Timestamp>().unwrap());
        assert!(before <= start && start < end && end <= now(), "{before} {job}");
        jid(&job).to_owned()
    };
    let warnings = |gateway: &Gateway| gateway.logs().matches("the clock has jumped").count();

    set_ahead(10 * 86_400);
    let early = run(&gateway, 10 * 86_400).await;
    eventually("a warning", || async { warnings(&gateway) == 1 }).await;
    set_ahead(0);
    let back = run(&gateway, 0).await;
    eventually("another warning", || async { warnings(&gateway) == 2 }).await;
    gateway.kill().await;
    gateway.restart().await;
    let restarted = run(&gateway, 0).await;
    let listed = all_jobs(&gateway.admin().await, "").await;
    assert_eq!(listed.iter().map(jid).collect::<Vec<_>>(), [&early, &restarted, &back]);
}
