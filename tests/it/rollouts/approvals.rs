//! A call that a rule has wait for other people.

use serde_json::{Value, json};

use super::{Held, act, ended, start, statuses};
use crate::{
    access::{
        accounts::{add_key, add_user, audit_records, cli, ends_as, run_stack},
        secrets::files_in,
    },
    calls::{all_jobs, jid},
    harness::{Client, Gateway, eventually},
    rules::{assert_denied, put_rules},
    verdicts::assert_reason,
};

const APPROVER: &str = "['.*', '@wheel', {'@saltgate': [approve]}]";

async fn waiting_for(client: &Client) -> Vec<Value> {
    client.get("/v1/approvals").await.expect(200)["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| job["jid"].clone())
        .collect()
}

#[tokio::test]
async fn it_takes_as_many_other_people_as_the_rule_asks_who_could_each_make_the_call() {
    let mut gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    held.release();
    put_rules(&admin, json!([{"name": "two", "when": {"fun": "cmd.*"}, "then": {"approvals": 2}}])).await;
    let ann = add_user(&gateway, "ann", APPROVER).await;
    let bob = add_user(&gateway, "bob", "[{'minion*': [cmd.run]}, {'@saltgate': [approve]}]").await;
    let narrow = add_key(&gateway, "narrow", "[{minion1: [cmd.run]}, {'@saltgate': [approve]}]");
    let plain = add_key(&gateway, "plain", "['.*']");
    let made = gateway.command(&["key", "add", "anns", "--perms", APPROVER]).env("SUDO_USER", "ann").output().unwrap();
    let anns = gateway.client().with_token(String::from_utf8(made.stdout).unwrap().trim());

    assert_denied(
        ann.post("/", json!([held.call(json!({"client": "local"}))])).await,
        "two denies cmd.run without approval",
    );
    assert_eq!(all_jobs(&admin, "").await.len(), 0);
    let call = held.call(json!({"kwarg": {"env": {"DB_PASSWORD": "planted-secret"}}}));
    let job = ann.post("/v1/local", call).await.expect(202);
    assert_eq!((&job["phase"], &job["approvals"]), (&json!("awaiting_approval"), &json!({"needed": 2, "rule": "two"})));
    for (who, status) in [(&ann, 403), (&anns, 403), (&plain, 403), (&narrow, 404)] {
        act(who, &job, "approve").await.expect(status);
        assert_eq!(waiting_for(who).await, [] as [Value; 0]);
    }
    assert_eq!(waiting_for(&bob).await, [job["jid"].clone()]);
    let shown = bob.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200);
    assert_eq!(
        (statuses(&shown).as_str(), &shown["kwarg"]["env"]["DB_PASSWORD"]),
        ("running pending pending", &json!("[redacted]"))
    );

    let once = bob.post(&format!("/v1/jobs/{}/approve", jid(&job)), json!({"comment": "CHG-7"})).await.expect(200);
    assert_eq!(once["phase"], "awaiting_approval");
    act(&bob, &job, "approve").await.expect(409);
    assert!(
        audit_records(&gateway, "act")
            .await
            .iter()
            .any(|record| record["what"] == "approved" && record["user"] == "bob")
    );
    gateway.kill().await;
    assert!(!files_in(&gateway.data_dir()).contains("planted-secret"));
    gateway.restart().await;
    assert_eq!(held.runs(), 0);

    let mut approve = gateway.command(&["jobs", jid(&job), "--approve", "--wait", "--url", gateway.url()]);
    assert!(approve.env("SALTGATE_TOKEN", admin.token()).output().unwrap().status.success());
    let job = ended(&ann, &job).await;
    assert_eq!((statuses(&job).as_str(), held.runs()), ("succeeded succeeded succeeded", 2));
    let step = |step: &Value| json!([step["step"], step["by"]["name"], step["comment"]]);
    let steps = json!([
        ["requested", "ann", null],
        ["approved", "bob", "CHG-7"],
        ["approved", "admin", null],
        ["started", null, null]
    ]);
    assert_eq!(Value::from_iter(job["steps"].as_array().unwrap().iter().map(step)), steps);
    let events = ann.get(&format!("/v1/jobs/{}/events", jid(&job))).await.expect(200);
    let of_steps =
        events["items"].as_array().unwrap().iter().filter(|event| event["tag"].as_str().unwrap().ends_with("/phase"));
    assert_eq!(Value::from_iter(of_steps.map(|event| step(&event["data"]))), steps);
    assert!(
        cli(&gateway, &["user", "can", "ann", "local", "*", "cmd.run"]).succeeded().ends_with("wait for approval by 2")
    );
}

#[tokio::test]
async fn a_rejected_or_cancelled_request_runs_nothing_and_a_retry_asks_anew() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    let robot = add_key(&gateway, "robot", "cmd.run");
    put_rules(&admin, json!([{"name": "ask", "when": {}, "then": {"approvals": 1}}])).await;
    for (who, verb) in [(&admin, "reject"), (&robot, "reject"), (&robot, "cancel")] {
        let job = start(&robot, held.call(json!({}))).await;
        act(&robot, &job, "resume").await.expect(409);
        let job = act(who, &job, verb).await.expect(200);
        assert_eq!(statuses(&job), "cancelled cancelled cancelled");
        assert_reason(&job["results"]["minion1"], "never started");
        act(&admin, &job, "approve").await.expect(409);
        let again = act(&robot, &job, "retry").await.expect(202);
        assert_eq!((&again["phase"], &waiting_for(&admin).await[0]), (&json!("awaiting_approval"), &again["jid"]));
    }
    assert_eq!(held.runs(), 0);
}

#[tokio::test]
async fn a_wheel_call_and_a_stacks_step_wait_too() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let robot = add_key(&gateway, "robot", "['@wheel', test.ping]");
    put_rules(&admin, json!([{"name": "ask", "when": {"fun": ["key.delete", "test.ping"]}, "then": {"approvals": 1}}]))
        .await;
    let accepted = async || {
        let keys = admin.post("/v1/wheel", json!({"fun": "key.list_all"})).await.expect(200);
        keys["results"]["master"]["return"]["minions"].as_array().unwrap().len()
    };
    let job = robot.post("/v1/wheel", json!({"fun": "key.delete", "kwarg": {"match": "minion2"}})).await.expect(202);
    assert_eq!(accepted().await, 2);
    act(&admin, &job, "approve").await.expect(200);
    let job = ended(&robot, &job).await;
    assert_eq!(
        (statuses(&job).as_str(), job["children"].as_array().unwrap().len(), accepted().await),
        ("succeeded succeeded", 1, 1)
    );

    run_stack(&robot, "site", json!({"ping": {"create": {"tgt": "*", "fun": "test.ping"}}})).await;
    let step = eventually("the step to wait", || async { waiting_for(&admin).await.pop() }).await;
    act(&admin, &json!({"jid": step}), "approve").await.expect(200);
    ends_as(&robot, "site", "CREATE_COMPLETE").await;
}
