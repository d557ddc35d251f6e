//! Steps around each minion's turn, their order, and rollbacks, on the embedded engine.

mod follow;
mod limits;
mod masters;
mod order;
mod salt;
mod templates;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    access::{accounts::add_key, secrets::files_in},
    calls::{all_jobs, jid},
    harness::{Client, Gateway, eventually},
    rollouts::{Held, act, ended, once, start, statuses, with},
    rules::{assert_denied, put_rules},
    verdicts::assert_reason,
};

/// A file in which calls note that they have run. A line fails its call while a file of its name exists.
struct Log {
    folder: PathBuf,
}

impl Log {
    fn new(gateway: &Gateway) -> Self {
        Self { folder: gateway.scratch().to_owned() }
    }

    fn command(&self, line: &str) -> String {
        format!("cd {}; echo {line} >> calls; [ ! -e \"fail {line}\" ]", self.folder.display())
    }

    /// Notes the word and the minion's id.
    fn step(&self, word: &str) -> Value {
        json!({"fun": "cmd.run", "arg": [self.command(&format!("{word} $ID"))], "kwarg": {"env": {"ID": id()}}})
    }

    fn call(&self, word: &str) -> Value {
        json!({"fun": "cmd.run", "arg": [self.command(word)]})
    }

    /// One minion at a time: `out`, `deploy`, `in`. Its rollback is `undo`.
    fn deploy(&self, fields: Value) -> Value {
        let around = json!({"tgt": "*", "batch": 1, "before": [self.step("out")], "after": [self.step("in")], "rollback": self.call("undo")});
        with(with(self.call("deploy"), around), fields)
    }

    fn fail(&self, line: &str) {
        fs::write(self.folder.join(format!("fail {line}")), "").unwrap();
    }

    fn mend(&self, line: &str) {
        fs::remove_file(self.folder.join(format!("fail {line}"))).unwrap();
    }

    /// The lines since the last time, with `minion` left out.
    fn take(&self) -> String {
        let file = self.folder.join("calls");
        let text = fs::read_to_string(&file).unwrap_or_default();
        fs::write(file, "").unwrap();
        text.trim().replace("minion", "").replace('\n', ", ")
    }
}

fn id() -> Value {
    json!({"get_param": "minion"})
}

async fn run(client: &Client, call: Value) -> Value {
    ended(client, &start(client, call).await).await
}

/// Asks for a retry or a rollback, and gives that job once it has ended.
async fn follow_up(client: &Client, job: &Value, verb: &str) -> Value {
    ended(client, &act(client, job, verb).await.expect(202)).await
}

/// That field of each result, in the order of their names.
fn of_results(job: &Value, field: &str) -> Value {
    job["results"].as_object().unwrap().values().map(|result| result[field].clone()).collect()
}

async fn places(client: &Client) -> Value {
    client.get("/v1/rules/places").await.expect(200)
}

#[tokio::test]
async fn each_turn_has_its_steps_in_order_and_minions_go_as_order_or_their_list_says() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let on_master =
        json!({"client": "runner", "fun": "test.arg", "kwarg": {"host": id()}, "expect": {"kwargs": {"host": id()}}});
    let elsewhere = json!({"tgt": "minion4", "fun": "test.echo", "arg": [{"list_join": ["/", ["web", id()]]}]});
    let fields = json!({
        "tgt": "minion[1-3]", "order": ["minion3", "G@id:minion1"], "check": with(log.call("check"), json!({"timeout": 60})),
        "before": [log.step("out"), on_master], "after": [elsewhere, log.step("in")],
    });
    let job = run(&admin, log.deploy(fields)).await;
    assert_eq!(statuses(&job), "succeeded succeeded succeeded succeeded");
    assert_eq!(log.take(), ["3", "1", "2"].map(|own| format!("out {own}, deploy, check, in {own}")).join(", "));
    let steps = job["results"]["minion1"]["steps"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| &step["name"])),
        ["before[0]", "before[1]", "after[0]", "after[1]"]
    );
    let step = admin.get(&format!("/v1/jobs/{}", jid(&steps[2]))).await.expect(200);
    assert_eq!(
        json!([step["parent"], step["purpose"], step["results"]["minion4"]["return"]]),
        json!([job["jid"], "after", "web/minion1"])
    );

    assert_eq!(all_jobs(&admin, "").await.len(), 1);
    assert_eq!(all_jobs(&admin, "steps=true").await.len(), 16);
    assert_eq!(all_jobs(&admin, &format!("parent={}", jid(&job))).await.len(), 15);
    let events = admin.get(&format!("/v1/jobs/{}/events?limit=100", jid(&job))).await.expect(200);
    let told = events["items"].as_array().unwrap().iter().map(|event| &event["data"]);
    let told = Vec::from_iter(told.filter(|data| data["minion"] == "minion3").map(|data| &data["name"]));
    assert_eq!(told, ["before[0]", "before[1]", "job", "check", "after[0]", "after[1]"]);

    run(&admin, log.deploy(json!({"tgt": ["minion4", "minion2"], "tgt_type": "list"}))).await;
    assert_eq!(log.take(), "out 4, deploy, in 4, out 2, deploy, in 2");
    // All embedded minions have one kernel, and no wave mixes two of `order`.
    for (fields, waves) in [(json!({"one_per": "kernel"}), 4), (json!({"order": ["minion2"], "batch": [3]}), 2)] {
        let job = run(&admin, log.deploy(with(json!({"batch": null}), fields.clone()))).await;
        let lines = log.take();
        assert!(
            lines.starts_with(if waves == 4 {
                "out 1, deploy, in 1, out 2, deploy"
            } else {
                "out 2, deploy, in 2, out"
            }),
            "{lines}"
        );
        assert_eq!(job["status"], "succeeded", "{fields}");
    }
}

#[tokio::test]
async fn a_failed_step_ends_the_turn_and_its_host_is_named_as_drained_until_a_retry_has_finished_it() {
    let mut gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    log.fail("out minion1");
    log.fail("in minion2");
    let job = run(&admin, log.deploy(json!({}))).await;
    assert_eq!(statuses(&job), "failed failed failed succeeded");
    assert_eq!(log.take(), "out 1, out 2, deploy, in 2, out 3, deploy, in 3");
    assert_reason(&job, "left minion1, minion2 drained");
    assert_reason(&job["results"]["minion1"], "a step before it");
    assert_reason(&job["results"]["minion2"], "a step after it");
    assert_reason(&job["results"]["minion2"]["steps"][1], "failed on minion2");
    assert_eq!(of_results(&job, "drained"), json!([true, true, null]));
    gateway.restart().await;
    assert_eq!(ended(&admin, &job).await, job);

    log.mend("out minion1");
    let first = follow_up(&admin, &job, "retry").await;
    assert_eq!(log.take(), "out 1, deploy, in 1, out 2, deploy, in 2");
    assert_eq!(places(&admin).await["drained"][0]["minion"], "minion2");
    log.mend("in minion2");
    let second = follow_up(&admin, &job, "retry").await;
    assert_eq!(log.take(), "out 2, deploy, in 2");
    let job = ended(&admin, &job).await;
    assert_eq!(
        (&job["retries"], of_results(&job, "drained")),
        (&json!([first["jid"], second["jid"]]), json!([null, null, null]))
    );
    assert_eq!(places(&admin).await["drained"], json!([]));
    for done in [&job, &first] {
        assert!(
            act(&admin, done, "retry").await.expect(409)["detail"]
                .as_str()
                .unwrap()
                .contains("or a retry has succeeded")
        );
    }
}

#[tokio::test]
async fn a_cancel_and_a_crash_run_no_later_step_and_name_the_drained_host() {
    let mut gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    for is_crash in [false, true] {
        let held = Held::new(&gateway, &format!("held-{is_crash}"));
        let wait = json!({"fun": "cmd.run", "arg": [held.command()]});
        let job = start(&admin, log.deploy(json!({"before": [log.step("out"), wait], "max_failures": 0}))).await;
        held.until_runs(1).await;
        assert_reason(
            &once(&admin, &job, |job| job["results"]["minion1"]["drained"] == true).await["results"]["minion1"],
            "steps before",
        );
        if is_crash {
            gateway.kill().await;
            gateway.restart().await;
        } else {
            act(&admin, &job, "cancel").await.expect(200);
        }
        let job = ended(&admin, &job).await;
        held.release();
        assert_reason(&job, "left minion1 drained");
        assert_eq!((log.take().as_str(), held.runs(), job.get("rollbacks")), ("out 1", 1, None));
    }
}

#[tokio::test]
async fn a_cancel_during_the_only_minions_step_does_not_say_that_the_job_ran_to_its_end() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    for field in ["before", "after"] {
        let held = Held::new(&gateway, field);
        let step = json!({"fun": "cmd.run", "arg": [held.command()]});
        let job = start(&admin, json!({"tgt": "*", "fun": "test.ping", field: [step]})).await;
        held.until_runs(1).await;
        act(&admin, &job, "cancel").await.expect(200);
        let job = ended(&admin, &job).await;
        assert_eq!(json!([job["status"], job["reason"]]), json!(["cancelled", null]));
    }
}

#[tokio::test]
async fn a_spent_budget_rolls_back_latest_first_and_a_rollback_that_fails_stops_there() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "undo");
    let smoke = json!({"after": [log.step("test"), log.step("in")], "max_failures": 0});
    log.fail("test minion3");
    let slow_undo = json!({"rollback": {"fun": "cmd.run", "arg": [held.command()]}});
    let job = start(&admin, log.deploy(with(smoke.clone(), slow_undo))).await;
    held.until_runs(1).await;
    once(&admin, &job, |job| job["phase"] == "rolling_back").await;
    assert_eq!(log.take(), "out 1, deploy, test 1, in 1, out 2, deploy, test 2, in 2, out 3, deploy, test 3, out 3");
    log.mend("test minion3");
    held.release();
    let job = ended(&admin, &job).await;
    assert_eq!(statuses(&job), "failed succeeded succeeded failed cancelled");
    assert_eq!(log.take(), "test 3, in 3, out 2, test 2, in 2, out 1, test 1, in 1");
    assert_eq!(of_results(&job, "rolled_back"), json!([true, true, true, false]));
    assert_reason(&job, "has rolled back each minion");
    assert!(!job["reason"].as_str().unwrap().contains("drained"), "{job}");
    act(&admin, &job, "rollback").await.expect(409);
    // What was rolled back is to do again.
    assert_eq!(statuses(&follow_up(&admin, &job, "retry").await), "succeeded succeeded succeeded succeeded succeeded");
    log.take();

    // The budget is spent by the last minion, and the rollback fails on it too.
    log.fail("test minion2");
    let job = run(&admin, log.deploy(with(smoke, json!({"tgt": "minion[12]"})))).await;
    assert!(log.take().ends_with("test 2, out 2, undo, test 2"));
    assert_reason(
        &job,
        "failed on minion2 and stopped there. Not rolled back: minion1, minion2. It left minion2 drained",
    );
    assert_eq!(of_results(&job, "rolled_back"), json!([false, false]));
    log.mend("test minion2");
    let again = follow_up(&admin, &job, "rollback").await;
    assert_eq!(
        (&again["rollback_of"], log.take().as_str()),
        (&job["jid"], "out 2, undo, test 2, in 2, out 1, undo, test 1, in 1")
    );
    assert_eq!(of_results(&ended(&admin, &job).await, "rolled_back"), json!([true, true]));
    assert_eq!(places(&admin).await["drained"], json!([]));

    let plain = run(&admin, log.deploy(json!({"rollback": null}))).await;
    assert!(
        act(&admin, &plain, "rollback").await.expect(409)["detail"].as_str().unwrap().contains("has no `rollback`")
    );
}

#[tokio::test]
async fn a_cancel_stops_the_rollback_too() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "undo");
    log.fail("in minion2");
    let job =
        start(&admin, log.deploy(json!({"max_failures": 0, "rollback": {"fun": "cmd.run", "arg": [held.command()]}})))
            .await;
    held.until_runs(1).await;
    log.take();
    let job = act(&admin, &job, "cancel").await.expect(200);
    assert_eq!(ended(&admin, &json!({"jid": job["rollbacks"][0]})).await["status"], "cancelled");
    assert_eq!((&job["status"], log.take().as_str(), held.runs()), (&json!("cancelled"), "", 1));
    assert_reason(&job, "left minion2 drained");
}

#[tokio::test]
async fn steps_and_the_rollback_are_judged_before_anything_runs_and_an_approval_covers_them() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let ping = |fields| with(json!({"tgt": "minion[12]", "fun": "test.ping"}), fields);
    let echo = json!({"fun": "test.echo", "arg": [id()]});
    let limited = add_key(&gateway, "limited", "[{'minion[12]': [test.ping, {test.echo: {args: [minion1]}}]}]");
    for (fields, start) in [
        (json!({"after": [{"fun": "cmd.run", "arg": ["true"]}]}), "after[0]: "),
        (json!({"before": [{"tgt": "minion3", "fun": "test.ping"}]}), "before[0]: "),
        (json!({"before": [{"client": "wheel", "fun": "key.list_all"}]}), "before[0]: "),
        (json!({"before": [echo]}), "before[0]: "),
        (json!({"rollback": {"fun": "cmd.run", "arg": ["true"]}}), "rollback: "),
    ] {
        let problem = limited.post("/v1/local", ping(fields)).await.expect(403);
        assert!(problem["detail"].as_str().unwrap().starts_with(start), "{problem}");
    }
    for (fields, words) in [
        (json!({"after": [{"tgt": "lb", "fun": "test.ping"}]}), "after[0].tgt: no minion"),
        (json!({"after": [{"tgt": {"list_join": ["-", ["lb", id()]]}, "fun": "test.ping"}]}), "after[0].tgt: must be"),
        (json!({"before": [{"fun": "test.echo", "arg": [{"get_param": "host"}]}]}), "before[0].arg: get_param"),
        (json!({"before": [{"fun": "test.ping", "batch": 1}]}), "unknown field `batch`"),
        (json!({"rollback": echo}), "rollback: it is one call"),
        (json!({"before": [echo], "check": with(echo.clone(), json!({"timeout": 5}))}), "check: it is one call"),
        (json!({"order": ["web and and"]}), "order"),
        (json!({"order": ["minion1"], "subset": 1}), "order: a subset"),
    ] {
        let problem = admin.post("/v1/local", ping(fields)).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
    let rules = json!([
        {"name": "no-files", "when": {"fun": "file.*"}, "then": "deny"},
        {"name": "slowly", "when": {"fun": "test.echo"}, "then": {"max_batch": 1}},
        {"name": "ask", "when": {"fun": "cmd.*"}, "then": {"approvals": 1}},
    ]);
    put_rules(&admin, rules).await;
    assert_denied(admin.post("/v1/local", ping(json!({"rollback": {"fun": "file.remove"}}))).await, "no-files");
    let wide = json!({"before": [with(echo.clone(), json!({"tgt": "*"}))]});
    assert_denied(admin.post("/v1/local", ping(wide)).await, "slowly denies test.echo as the step before[0]");
    assert_eq!(all_jobs(&admin, "steps=true").await.len(), 0);

    let log = Log::new(&gateway);
    let secret = with(log.call("undo"), json!({"kwarg": {"env": {"DB_PASSWORD": "planted-secret"}}}));
    let fields = json!({"fun": "test.retcode", "arg": [1], "max_failures": 0, "before": [echo], "rollback": secret});
    let job = start(&admin, ping(fields)).await;
    assert_eq!(
        json!([job["phase"], job["batch"], job["rules"], job["rollback"]["fun"]]),
        json!(["awaiting_approval", 1, ["slowly"], "cmd.run"])
    );
    act(&add_key(&gateway, "tester", "['test.*', {'@saltgate': [approve]}]"), &job, "approve").await.expect(404);
    let approver = add_key(&gateway, "approver", "['test.*', 'cmd.*', {'@saltgate': [approve]}]");
    act(&approver, &job, "approve").await.expect(200);
    let job = ended(&approver, &job).await;
    assert_eq!((log.take().as_str(), of_results(&job, "rolled_back")), ("undo", json!([true, false])));

    // The approver finds it again, with all that it has started.
    assert_eq!(Vec::from_iter(all_jobs(&approver, "").await.iter().map(jid)), [jid(&job)]);
    assert_eq!(all_jobs(&approver, "fun=cmd.*").await.len(), 0);
    let children = all_jobs(&approver, &format!("parent={}", jid(&job))).await;
    assert_eq!(Vec::from_iter(children.iter().map(|child| &child["purpose"])), ["rollback", "before"]);
    let rollback = ended(&approver, &children[0]).await;
    ended(&approver, &rollback["results"]["minion1"]["steps"][0]).await;
    limited.get(&format!("/v1/jobs/{}", jid(&rollback))).await.expect(404);
    eventually("the jobs to be stored", || async { all_jobs(&admin, "status=running&steps=true").await.is_empty() })
        .await;
    assert!(
        !format!("{job} {rollback} {} {}", gateway.logs(), files_in(&gateway.data_dir())).contains("planted-secret")
    );
}
