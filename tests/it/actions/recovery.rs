//! Schedules across a crash, a master that is down, and rows that cannot be read.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{save, set_back};
use crate::{
    calls::{all_jobs, jid},
    harness::{Client, Gateway, Postgres, Salt, eventually},
};

/// It was last due five minutes ago, so no time comes by itself while a test runs.
fn hourly(call: Value) -> Value {
    let minute = (Timestamp::now() - SignedDuration::from_mins(5)).strftime("%M");
    json!({"call": call, "schedule": {"cron": format!("{minute} * * * *"), "catch_up": 1800}})
}

fn ping() -> Value {
    json!({"tgt": "*", "fun": "test.ping"})
}

async fn last_run_once(admin: &Client, action: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/v1/actions/{action}/runs");
    eventually("the run", || async { Some(admin.get(&path).await.expect(200)["items"][0].clone()).filter(&holds) })
        .await
}

fn has_ended(run: &Value) -> bool {
    run.is_object() && run["outcome"] != "starting"
}

#[tokio::test]
async fn after_a_kill_the_runs_that_were_not_sent_are_started_and_none_twice() {
    const ACTIONS: usize = 150;
    let database = Postgres::shared().fresh_database();
    let mut gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = gateway.admin().await;
    let names = Vec::from_iter((0..ACTIONS).map(|number| format!("ping-{number}")));
    for name in &names {
        save(&admin, name, hourly(ping())).await.expect(201);
    }
    let mut events = admin.events("/v1/events?tag=salt/job/*/new").await;
    set_back(&database, "ping-%", 1);
    events.next().await;
    gateway.kill().await;
    let sent = Postgres::shared().sql(&database, r#"SELECT COUNT(*) FROM action_runs WHERE run LIKE '%"jid"%'"#);
    assert!(sent.trim().parse::<usize>().unwrap() < ACTIONS, "the kill came too late to prove anything");

    gateway.restart().await;
    let mut unknown = 0;
    for name in &names {
        let run = last_run_once(&admin, name, has_ended).await;
        if run["outcome"] == "unknown" {
            unknown += 1;
        } else {
            assert_eq!(run["outcome"], "started", "{run}");
            assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&run))).await.expect(200)["action"], name.as_str());
        }
    }
    assert!(unknown <= 12, "{unknown} runs are unknown");
    let jobs = all_jobs(&admin, "").await;
    assert_eq!(BTreeSet::from_iter(jobs.iter().map(|job| job["action"].as_str().unwrap())).len(), jobs.len());
}

#[tokio::test]
async fn a_run_that_waits_for_its_master_goes_by_the_action_as_it_is_then() {
    let salt = Salt::start(json!({"minions": []}));
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().salt(&salt).database(&database).start().await;
    let admin = gateway.admin().await;
    let first = hourly(json!({"client": "runner", "fun": "test.arg", "arg": ["first"]}));
    let names = ["removed", "paused", "unscheduled", "changed"];
    for name in names {
        save(&admin, name, first.clone()).await.expect(201);
    }
    salt.kill("master");
    let probe = json!({"fun": "test.arg", "wait": 0});
    eventually("calls to be refused", || async { admin.post("/v1/runner", probe.clone()).await.status == 503 }).await;
    set_back(&database, "%", 1);
    for name in names {
        let run = last_run_once(&admin, name, |run| run["reason"].is_string()).await;
        assert_eq!(run["outcome"], "starting", "{run}");
    }

    admin.delete("/v1/actions/removed").await.expect(204);
    let mut paused = first.clone();
    paused["schedule"]["paused"] = true.into();
    save(&admin, "paused", paused).await.expect(200);
    save(&admin, "unscheduled", json!({"call": first["call"]})).await.expect(200);
    let mut changed = first;
    changed["call"]["arg"] = json!(["second"]);
    save(&admin, "changed", changed).await.expect(200);
    salt.start_again("master");

    let run = last_run_once(&admin, "changed", has_ended).await;
    assert_eq!(run["outcome"], "started", "{run}");
    let job = admin.get(&format!("/v1/jobs/{}?wait=100", jid(&run))).await.expect(200);
    assert_eq!(job["results"]["master"]["return"]["args"], json!(["second"]), "{job}");
    for name in ["paused", "unscheduled"] {
        assert_eq!(last_run_once(&admin, name, has_ended).await["outcome"], "missed");
    }
    let work = || Postgres::shared().sql(&database, "SELECT id FROM work WHERE kind = 'schedule'");
    eventually("the others to have no work left", || async { work().trim() == "changed" }).await;
    assert_eq!(all_jobs(&admin, "").await.iter().filter(|job| job["action"].is_string()).count(), 1);
}

#[tokio::test]
async fn an_action_or_a_run_that_cannot_be_read_holds_up_no_other() {
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = gateway.admin().await;
    let action = hourly(ping());
    for name in ["bad-action", "bad-run"] {
        save(&admin, name, action.clone()).await.expect(201);
    }
    let spoil = "UPDATE actions SET delegation = '[' WHERE name = 'bad-action';
        INSERT INTO action_runs (action, due_at, run, is_open) VALUES ('bad-run', 1000000000000000, '[', TRUE)";
    Postgres::shared().sql(&database, spoil);
    set_back(&database, "bad-%", 1);

    last_run_once(&admin, "bad-run", |run| run["outcome"] == "started").await;
    assert_eq!(admin.get("/v1/actions/bad-run/runs").await.expect(200)["items"][1]["outcome"], "unknown");
    assert_eq!(admin.get("/v1/actions").await.expect(200)["items"][0]["name"], "bad-run");
    save(&admin, "bad-action", action).await.expect(200);
    last_run_once(&admin, "bad-action", has_ended).await;
}
