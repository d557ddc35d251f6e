//! Actions, and their schedules.

mod overlap;
mod recovery;

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    access::{
        accounts::{add_key, cli, until_refused},
        secrets::files_in,
    },
    calls::{all_jobs, jid, until_exists},
    client::{logged_in_as_admin, run},
    harness::{Client, Gateway, Postgres, Receiver, Reply, Salt, eventually},
    rules::{assert_denied, put_rules},
    webhooks::allowing_loopback,
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

async fn save(admin: &Client, name: &str, action: Value) -> Reply {
    admin.put(&format!("/v1/actions/{name}"), action).await
}

async fn run_with(caller: &Client, name: &str, parameters: Value) -> Reply {
    caller.post(&format!("/v1/actions/{name}/run"), json!({"parameters": parameters})).await
}

/// Makes it as if no gateway had run since the schedule's last round. `action` is a pattern for SQL's `LIKE`.
pub fn set_back(database: &str, action: &str, hours: u64) {
    let change = format!(
        "UPDATE actions SET due_at = due_at - {} WHERE name LIKE '{action}';
         UPDATE work SET due_at = 0, wakes = wakes + 1 WHERE kind = 'schedule' AND id LIKE '{action}'",
        hours * 3_600_000_000
    );
    Postgres::shared().sql(database, &change);
}

#[tokio::test]
async fn a_parameter_is_data_and_cannot_widen_the_call() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let desk = add_key(&gateway, "desk", "{'@saltgate': ['run.say-*']}");
    let free = json!({"get_param": "free"});
    for (call, path) in [
        (json!({"tgt": "*", "fun": "test.try", "arg": [free]}), "call"),
        (json!({"tgt": "*", "fun": free}), "call.fun"),
        (json!({"tgt": "*", "fun": "test.arg", "kwarg": free}), "call.kwarg"),
    ] {
        let problem =
            save(&admin, "wide", json!({"parameters": {"free": {"pattern": ".+"}}, "call": call})).await.expect(422);
        assert_eq!(problem["errors"][0]["path"], path, "{problem}");
    }
    let action = json!({
        "parameters": {"host": {"pattern": "minion[12]"}, "text": {"default": "hi", "pattern": ".*", "max": 20},
            "count": {"type": "number", "min": 1, "max": 3, "default": 1}, "pin": {"hidden": true, "pattern": ".+", "default": "planted-default"}},
        "call": {"tgt": {"get_param": "host"}, "fun": "test.arg", "arg": [{"get_param": "text"}],
            "kwarg": {"count": {"get_param": "count"}, "pin": {"get_param": "pin"}}}});
    save(&desk, "say-it", action.clone()).await.expect(403);
    for (name, status) in [("say-it", 201), ("say-it", 200), ("other", 201)] {
        save(&admin, name, action.clone()).await.expect(status);
    }
    assert_eq!(desk.get("/v1/actions").await.expect(200)["items"].as_array().unwrap().len(), 1);
    run_with(&desk, "other", json!({"host": "minion1"})).await.expect(403);
    for wrong in [
        json!({}),
        json!({"host": "minion3"}),
        json!({"host": "minion1\n"}),
        json!({"host": "minion1,minion3"}),
        json!({"host": "minion1", "count": 4}),
        json!({"host": "minion1", "text": "x".repeat(21)}),
        json!({"host": "minion1", "text": {"__kwarg__": true}}),
        json!({"host": "minion1", "fun": "cmd.run"}),
    ] {
        run_with(&desk, "say-it", wrong).await.expect(422);
    }
    assert!(all_jobs(&admin, "").await.is_empty());

    let job = run_with(&desk, "say-it", json!({"host": "minion2", "text": "count=9", "pin": "planted-pin"}))
        .await
        .expect(200);
    let said = &job["results"]["minion2"]["return"];
    assert_eq!(
        json!([job["user"], job["action"], said["args"], said["kwargs"]["count"]]),
        json!(["desk", "say-it", ["count=9"], 1])
    );
    let shown = [desk.get("/v1/actions").await.text, admin.get(&format!("/v1/jobs/{}", jid(&job))).await.text];
    assert!(!(shown.concat() + &files_in(&gateway.data_dir()) + &gateway.logs()).contains("planted-"));

    let keyed = async |host: &str| {
        let request = desk.request("POST", "/v1/actions/say-it/run").header("idempotency-key", "once");
        Reply::to(request.json(&json!({"parameters": {"host": host}}))).await
    };
    assert_eq!(keyed("minion1").await.expect(200)["jid"], keyed("minion1").await.expect(200)["jid"]);
    assert_eq!(keyed("minion2").await.status / 100, 4);
    assert_eq!(all_jobs(&desk, "").await.len(), 2);
}

#[tokio::test]
async fn a_run_goes_through_the_rules_and_outlives_its_saver() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let desk = add_key(&gateway, "desk", "{'@saltgate': [run.ping]}");
    let saver = add_key(&gateway, "saver", "[test.ping, {'@saltgate': [admin]}]");
    save(&saver, "shell", json!({"call": {"tgt": "*", "fun": "cmd.run", "arg": ["true"]}})).await.expect(403);
    let action = json!({"call": {"tgt": "*", "fun": "test.ping", "batch": 1}});
    save(&saver, "ping", action).await.expect(201);
    assert_eq!(run_with(&desk, "ping", json!({})).await.expect(200)["counts"]["succeeded"], 2);

    put_rules(&admin, json!([{"name": "quiet", "when": {"fun": "test.ping"}, "then": "deny"}])).await;
    assert_denied(run_with(&desk, "ping", json!({})).await, "quiet");
    put_rules(&admin, json!([{"name": "ask", "when": {"fun": "test.ping"}, "then": {"approvals": 1}}])).await;
    let waiting = desk.post("/v1/actions/ping/run", json!({"wait": 0})).await.expect(202);
    admin.post(&format!("/v1/jobs/{}/approve", jid(&waiting)), json!({})).await.expect(200);
    assert_eq!(desk.get(&format!("/v1/jobs/{}?wait=100", jid(&waiting))).await.expect(200)["status"], "succeeded");
    put_rules(&admin, json!([])).await;

    cli(&gateway, &["key", "change", "saver", "--perms", "[test.echo, {'@saltgate': [admin]}]"]).succeeded();
    run_with(&desk, "ping", json!({})).await.expect(200);
    assert!(cli(&gateway, &["key", "remove", "saver"]).text().contains("action ping goes on"));
    until_refused(&saver).await;
    assert_eq!(run_with(&desk, "ping", json!({})).await.expect(200)["counts"]["succeeded"], 2);
}

#[tokio::test]
async fn a_schedule_tells_of_each_time_that_is_missed_skipped_or_refused() {
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = gateway.admin().await;
    let gate = gateway.scratch().join("gate");
    let mut events = admin.events("/v1/events?tag=saltgate/schedule/*").await;
    // Its times are some minutes ago, so that none comes by itself while the test runs.
    let minutes = [9, 8, 7].map(|ago| (Timestamp::now() - SignedDuration::from_mins(ago)).strftime("%M").to_string());
    let on = |minutes: &[String], catch_up: u32| {
        let schedule = json!({"cron": format!("{} * * * *", minutes.join(",")), "catch_up": catch_up});
        json!({"call": until_exists("minion1", &gate), "schedule": schedule})
    };
    let outcomes = async || {
        let runs = admin.get("/v1/actions/job/runs").await.expect(200);
        Vec::from_iter(runs["items"].as_array().unwrap().iter().rev().map(|run| run["outcome"].clone()))
    };
    let due = async |action: Value| {
        assert!(save(&admin, "job", action).await.status < 300);
        set_back(&database, "job", 1);
    };
    due(on(&minutes[..2], 1800)).await;
    let started = events.next_tagged("saltgate/schedule/job/started").await;
    due(on(&minutes[2..], 1800)).await;
    events.next_tagged("saltgate/schedule/job/skipped").await;
    assert_eq!(outcomes().await, ["missed", "started", "skipped"]);
    fs::write(&gate, "").unwrap();
    let job = admin.get(&format!("/v1/jobs/{}?wait=100", jid(started.data()))).await.expect(200);
    assert_eq!(json!([job["status"], job["user"], job["action"]]), json!(["succeeded", "admin", "job"]));

    let saver = add_key(&gateway, "saver", "[test.ping, {'@saltgate': [admin]}]");
    let mut ping = on(&minutes[..1], 1800);
    ping["call"] = json!({"tgt": "*", "fun": "test.ping"});
    save(&saver, "left", ping).await.expect(201);
    cli(&gateway, &["key", "remove", "saver"]).succeeded();
    until_refused(&saver).await;
    set_back(&database, "left", 1);
    events.next_tagged("saltgate/schedule/left/started").await;

    save(&admin, "late", on(&minutes[..1], 60)).await.expect(201);
    set_back(&database, "late", 1);
    events.next_tagged("saltgate/schedule/late/missed").await;
    save(&admin, "denied", on(&minutes[..1], 1800)).await.expect(201);
    put_rules(&admin, json!([{"name": "freeze", "when": {"fun": "cmd.*"}, "then": "deny"}])).await;
    set_back(&database, "denied", 1);
    assert!(
        events.next_tagged("saltgate/schedule/denied/refused").await.data()["reason"].to_string().contains("freeze")
    );
    assert_eq!(all_jobs(&admin, "").await.len(), 2);
}

/// A lab has no service manager.
const SERVICE: &str =
    "def restart(name):\n    with open('$LAB/restarted', 'a') as log:\n        log.write(name)\n    return True\n";

#[tokio::test]
async fn the_manuals_help_desk_and_nightly_check_work_on_a_salt_master() {
    let salt = Salt::start(json!({
        "minions": ["web1"], "minion_config": {"web1": {"module_dirs": ["$LAB/extra"]}},
        "files": {"extra/service.py": SERVICE, "states/top.sls": "base: {'*': [motd]}",
            "states/motd.sls": "$LAB/motd: {file.managed: [contents: hello]}", "motd": "edited by hand\n"},
    }));
    let receiver = Receiver::start();
    let database = Postgres::shared().fresh_database();
    let gateway = logged_in_as_admin(allowing_loopback().salt(&salt).database(&database)).await;
    let unless = json!({"test": true});
    let ask = json!([{"name": "ask", "when": {"fun": "state.*"}, "unless": unless, "then": {"approvals": 1}}]);
    put_rules(&gateway.admin().await, ask).await;
    for _ in 0..2 {
        let (status, printed, errors) = run(&gateway, &["action", "apply", "-f", &format!("{EXAMPLES}/actions")]);
        assert!(status == 0 && printed.ends_with("saved restart-web\n"), "{printed}{errors}");
    }
    let desk = add_key(&gateway, "helpdesk", "{'@saltgate': [run.restart-web]}");
    let as_desk = |arguments: &[&str]| gateway.command(arguments).env("SALTGATE_TOKEN", desk.token()).output().unwrap();
    assert_eq!(as_desk(&["action", "run", "restart-web", "-p", "host=web1"]).stdout, b"web1:\n    true\n");
    for refused in [
        &["action", "run", "restart-web", "-p", "host=*"][..],
        &["action", "run", "restart-web", "-p", "host=web1", "-p", "service=sshd"],
        &["action", "run", "nightly-check"],
        &["action", "remove", "restart-web"],
        &["local", "web1", "service.restart", "nginx"],
        &["runner", "manage.up"],
        &["wheel", "key.list_all"],
        &["webhook", "list"],
        &["audit"],
    ] {
        assert_eq!(as_desk(refused).status.code(), Some(2), "{refused:?}");
    }
    desk.post("/v1/events", json!({"tag": "deploy"})).await.expect(403);
    assert_eq!(desk.get("/v1/minions").await.json["items"].as_array().map_or(0, Vec::len), 0);
    assert_eq!(fs::read_to_string(salt.root().join("restarted")).unwrap(), "nginx");

    let hook = fs::read_to_string(format!("{EXAMPLES}/webhooks/drift.yaml")).unwrap();
    let file = gateway.scratch().join("drift");
    fs::write(&file, hook.replace("https://chat.example.com/hooks/x7k2", &receiver.url("/"))).unwrap();
    assert_eq!(run(&gateway, &["webhook", "apply", "drift", "-f", file.to_str().unwrap()]).0, 0);
    // The night was ten minutes ago.
    let night = (Timestamp::now() - SignedDuration::from_mins(10)).strftime("'%M %H * * *', timezone: UTC").to_string();
    let nightly = include_str!("../../examples/actions/nightly-check.yaml")
        .replace("'30 2 * * *', timezone: Europe/Berlin", &night);
    let request = gateway.admin().await.request("PUT", "/v1/actions/nightly-check");
    Reply::to(request.header("content-type", "application/yaml").body(nightly)).await.expect(200);
    set_back(&database, "nightly-check", 24);
    let line = receiver.at_least(1, "/").await.remove(0).json["text"].to_string();
    assert!(line.contains("Now `drifted`: `web1`."), "{line}");
    assert_eq!(fs::read_to_string(salt.root().join("motd")).unwrap(), "edited by hand\n");
    eventually("the run's record", || async {
        run(&gateway, &["action", "show", "nightly-check"]).1.contains("started")
    })
    .await;
    assert_eq!(all_jobs(&desk, "").await.len(), 1);
    assert!(run(&gateway, &["action", "list"]).1.contains("service.restart"));
    assert_eq!(run(&gateway, &["action", "remove", "restart-web"]).0, 0);
}
