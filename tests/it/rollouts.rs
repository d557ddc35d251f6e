//! Waves, budgets, checks and times, on the embedded engine.

mod approvals;
mod haproxy;
mod salt;

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{
    access::accounts::{add_key, cli, ends_as, run_stack},
    calls::{all_jobs, jid},
    console::run_in_node,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually},
    rules::{assert_denied, put_rules},
    verdicts::assert_reason,
};

/// A command that notes each of its runs, and then waits until the test lets it go.
pub struct Held {
    log: PathBuf,
    gate: PathBuf,
}

impl Held {
    pub fn new(gateway: &Gateway, name: &str) -> Self {
        Self { log: gateway.scratch().join(name), gate: gateway.scratch().join(format!("{name}.gate")) }
    }

    pub fn command(&self) -> String {
        let log = self.log.display();
        let gate = self.gate.display();
        format!("echo ran >> {log}; until [ -e {gate} ] || [ ! -e {log} ]; do sleep 0.05; done")
    }

    pub fn call(&self, fields: Value) -> Value {
        with(json!({"tgt": "*", "fun": "cmd.run", "arg": [self.command()]}), fields)
    }

    pub fn runs(&self) -> usize {
        fs::read_to_string(&self.log).unwrap_or_default().lines().count()
    }

    pub async fn until_runs(&self, count: usize) {
        eventually("the command to run", || async { self.runs() >= count }).await;
    }

    pub fn release(&self) {
        fs::write(&self.gate, "").unwrap();
    }
}

pub fn with(mut call: Value, fields: Value) -> Value {
    call.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    call
}

pub async fn start(client: &Client, call: Value) -> Value {
    client.post("/v1/local/async", call).await.expect(202)
}

pub async fn act(client: &Client, job: &Value, verb: &str) -> Reply {
    Reply::to(client.request("POST", &format!("/v1/jobs/{}/{verb}", jid(job)))).await
}

pub async fn ended(client: &Client, job: &Value) -> Value {
    let job = client.get(&format!("/v1/jobs/{}?wait=110", jid(job))).await.expect(200);
    assert!(job["status"] != "running" && job.get("phase").is_none(), "{job}");
    job
}

pub async fn once(client: &Client, job: &Value, holds: impl Fn(&Value) -> bool) -> Value {
    let read = || async { Some(client.get(&format!("/v1/jobs/{}", jid(job))).await.expect(200)).filter(&holds) };
    eventually("the job to get there", read).await
}

/// The job's status, and then each result's, in the order of their names.
pub fn statuses(job: &Value) -> String {
    let results = job["results"].as_object().unwrap().values();
    Vec::from_iter([job].into_iter().chain(results).map(|of| of["status"].as_str().unwrap())).join(" ")
}

/// Each group as `WAVE STAGE COUNT`.
async fn waves(client: &Client, job: &Value) -> Vec<String> {
    let rollout = client.get(&format!("/v1/jobs/{}/rollout", jid(job))).await.expect(200);
    let line = |group: &Value| format!("{} {} {}", group["wave"], group["stage"].as_str().unwrap(), group["count"]);
    rollout["groups"].as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn waves_grow_one_after_another_and_a_budget_stops_them_until_a_retry() {
    let mut gateway = Gateway::builder().embedded(8).start().await;
    let admin = gateway.admin().await;
    let grown = json!({"tgt": "*", "fun": "test.ping", "batch": [1, "25%", 3], "batch_wait": 0.05});
    let job = admin.post("/v1/local", grown).await.expect(200);
    assert_eq!((&job["status"], &job["batch"]), (&json!("succeeded"), &json!([1, "25%", 3])));
    assert_eq!(waves(&admin, &job).await, ["1 succeeded 1", "2 succeeded 2", "3 succeeded 3", "4 succeeded 2"]);

    let log = gateway.scratch().join("log");
    let fixed = gateway.scratch().join("fixed");
    let only_first = format!("echo ran >> {0}; [ -e {1} ] || [ $(wc -l < {0}) = 1 ]", log.display(), fixed.display());
    let call = json!({"tgt": "minion[1-5]", "fun": "cmd.run", "arg": [only_first], "batch": 1, "max_failures": 1});
    let job = admin.post("/v1/local", call).await.expect(200);
    assert_eq!(statuses(&job), "failed succeeded failed failed cancelled cancelled");
    assert_reason(&job["results"]["minion4"], "max_failures");
    gateway.restart().await;
    assert_eq!(ended(&admin, &job).await, job);
    assert_eq!(all_jobs(&admin, "fun=cmd.run").await[0]["counts"], job["counts"]);

    fs::write(fixed, "").unwrap();
    let retry =
        || Reply::to(admin.request("POST", &format!("/v1/jobs/{}/retry", jid(&job))).header("idempotency-key", "k"));
    let again = ended(&admin, &retry().await.expect(202)).await;
    assert_eq!(
        (&again["retry_of"], &again["counts"]["succeeded"], again["results"].get("minion1")),
        (&job["jid"], &json!(4), None)
    );
    assert_eq!(
        (&retry().await.expect(202)["jid"], fs::read_to_string(log).unwrap().lines().count()),
        (&again["jid"], 7)
    );
    act(&admin, &again, "retry").await.expect(409);
}

#[tokio::test]
async fn a_plain_job_is_retried_as_it_was_sent() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [{"get_param": "line"}]});
    admin.put("/v1/actions/sh", json!({"parameters": {"line": {"pattern": ".+"}}, "call": call})).await.expect(201);
    // Read as a keyword, this would be the command `true`.
    let run = admin.post("/v1/actions/sh/run", json!({"parameters": {"line": "cmd=true false"}})).await.expect(200);
    let timed = json!({"tgt": "*", "fun": "test.retcode", "arg": [3], "timeout": 7});
    for job in [run, admin.post("/v1/local", timed).await.expect(200)] {
        let again = ended(&admin, &act(&admin, &job, "retry").await.expect(202)).await;
        let outcome = |job: &Value| json!([job["status"], job["timeout"], job["results"]["minion1"]["retcode"]]);
        assert_eq!((outcome(&again), &job["status"]), (outcome(&job), &json!("failed")));
    }
}

#[tokio::test]
async fn a_job_whose_options_were_not_kept_is_not_retried_on_a_salt_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.admin().await;
    for other in [json!({"ret": "nowhere"}), json!({"module_executors": ["direct_call"]})] {
        let chunk = with(json!({"client": "local_async", "tgt": "web1", "fun": "test.retcode", "arg": [3]}), other);
        let job = ended(&admin, &admin.post("/", chunk).await.expect(200)["return"][0]).await;
        assert!(act(&admin, &job, "retry").await.expect(409)["detail"].to_string().contains("its whole call"));
    }
}

#[tokio::test]
async fn a_pause_lets_running_minions_finish_and_holds_through_a_kill() {
    let mut gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    let job = start(&admin, held.call(json!({"batch": 1}))).await;
    assert_eq!(job["phase"], "active");
    act(&add_key(&gateway, "reader", "@jobs"), &job, "pause").await.expect(403);
    assert_eq!(act(&admin, &job, "pause").await.expect(200)["phase"], "paused");
    held.release();
    once(&admin, &job, |job| job["counts"]["succeeded"] == 1).await;
    gateway.kill().await;
    gateway.restart().await;
    assert_eq!((&all_jobs(&admin, "").await[0]["phase"], held.runs()), (&json!("paused"), 1));
    assert_eq!(waves(&admin, &job).await, ["1 succeeded 1", "null waiting 2"]);

    act(&admin, &job, "resume").await.expect(200);
    let job = ended(&admin, &job).await;
    assert_eq!((statuses(&job).as_str(), held.runs()), ("succeeded succeeded succeeded succeeded", 3));
    let steps =
        Vec::from_iter(job["steps"].as_array().unwrap().iter().map(|step| json!([step["step"], step["by"]["name"]])));
    assert_eq!(steps, [json!(["paused", "admin"]), json!(["resumed", "admin"])]);
    act(&admin, &job, "pause").await.expect(409);
}

#[tokio::test]
async fn a_minion_that_was_at_work_in_a_crash_fails_and_the_rest_go_on() {
    let mut gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    let job = start(&admin, held.call(json!({"batch": 1}))).await;
    held.until_runs(1).await;
    gateway.kill().await;
    held.release();
    gateway.restart().await;
    let job = ended(&admin, &job).await;
    assert_eq!((statuses(&job).as_str(), held.runs()), ("failed no_response succeeded succeeded", 3));
    assert_reason(&job["results"]["minion1"], "saltgate stopped");
}

#[tokio::test]
async fn a_minion_holds_its_place_until_its_check_passes_and_false_does_not_pass() {
    let mut gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let healthy = gateway.scratch().join("healthy");
    let checked = |check: Value| json!({"tgt": "*", "fun": "test.echo", "arg": ["done"], "batch": 1, "max_failures": 0, "check": check});
    let job = start(&admin, checked(json!({"fun": "file.file_exists", "arg": [healthy], "timeout": 100}))).await;
    eventually("a try", || async {
        !all_jobs(&admin, "fun=file.file_exists&status=succeeded&steps=true").await.is_empty()
    })
    .await;
    gateway.kill().await;
    gateway.restart().await;
    let waiting = once(&admin, &job, |job| job["results"]["minion1"]["return"] == "done").await;
    assert_eq!((statuses(&waiting).as_str(), &waiting["counts"]["pending"]), ("running pending pending", &json!(2)));
    assert_eq!(waves(&admin, &job).await, ["1 checking 1", "null waiting 1"]);
    eventually("the list", || async { all_jobs(&admin, "fun=test.echo").await[0]["counts"] == waiting["counts"] })
        .await;
    fs::write(&healthy, "").unwrap();
    let job = ended(&admin, &job).await;
    assert_eq!(
        (statuses(&job).as_str(), &job["results"]["minion1"]["return"]),
        ("succeeded succeeded succeeded", &json!("done"))
    );

    let job = admin
        .post("/v1/local", checked(json!({"fun": "grains.get", "arg": ["id"], "expect": "minion1", "timeout": 3})));
    let job = job.await.expect(200);
    assert_eq!(statuses(&job), "failed succeeded failed");
    assert_reason(&job["results"]["minion2"], "check did not pass");
    let last = ended(&admin, &json!({"jid": job["results"]["minion2"]["decided_by"]})).await;
    assert_eq!((&last["parent"], &last["purpose"]), (&job["jid"], &json!("check")));

    let job = start(&admin, checked(json!({"fun": "test.ping", "after": "restart", "timeout": 100}))).await;
    once(&admin, &job, |job| job["results"]["minion1"]["return"] == "done").await;
    assert_eq!(statuses(&act(&admin, &job, "cancel").await.expect(200)), "cancelled failed cancelled");
}

#[tokio::test]
async fn minions_begin_only_between_the_times() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    let after = |seconds| format!("{:.6}", jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds));
    let later = start(&admin, held.call(json!({"not_before": after(3600)}))).await;
    assert_eq!(later["phase"], "scheduled");
    assert_eq!(statuses(&act(&admin, &later, "cancel").await.expect(200)), "cancelled cancelled cancelled");

    let soon = json!({"tgt": "*", "fun": "test.ping", "not_before": after(1)});
    let job = admin.post("/v1/local", soon.clone()).await.expect(200);
    assert!(job["results"]["minion1"]["ended_at"].as_str() > soon["not_before"].as_str(), "{job}");

    let job = start(&admin, held.call(json!({"batch": 1, "not_after": after(4)}))).await;
    eventually("the time to pass", || async { waves(&admin, &job).await == ["1 running 1", "null skipped 1"] }).await;
    held.release();
    let job = ended(&admin, &job).await;
    assert_eq!((statuses(&job).as_str(), held.runs()), ("failed succeeded cancelled", 1));
    assert_reason(&job["results"]["minion2"], "not_after");

    for (fields, cause) in [
        (json!({"not_after": after(-1)}), "not_after"),
        (json!({"batch": []}), "batch"),
        (json!({"max_failures": "101%"}), "max_failures"),
        (json!({"check": {"fun": "test.ping"}}), "timeout"),
        (json!({"check": {"fun": "a b", "timeout": 5}}), "check.fun"),
        (json!({"preview": true}), "state.apply"),
        (json!({"preview": true, "fun": "state.apply", "arg": ["Test=False"]}), "`Test`"),
        (json!({"approvals": {"needed": 0, "rule": ""}}), "approvals"),
    ] {
        let problem = admin.post("/v1/local", held.call(fields)).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn each_wave_goes_by_the_rights_and_the_rules_of_its_moment() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let robot = add_key(&gateway, "robot", "cmd.run");
    let check = json!({"check": {"fun": "file.remove", "arg": ["/nothing"], "timeout": 5}});
    robot.post("/v1/local", Held::new(&gateway, "unused").call(check.clone())).await.expect(403);
    put_rules(&admin, json!([{"name": "no-files", "when": {"fun": "file.*"}, "then": "deny"}])).await;
    assert_denied(admin.post("/v1/local", Held::new(&gateway, "unused").call(check)).await, "no-files");

    for (name, then) in [("frozen", json!("deny")), ("two-people", json!({"approvals": 1})), ("demoted", json!(null))] {
        put_rules(&admin, json!([])).await;
        let held = Held::new(&gateway, name);
        let job = start(&robot, held.call(json!({"batch": 1}))).await;
        if then.is_null() {
            cli(&gateway, &["key", "change", "robot", "--perms", "test.ping"]).succeeded();
        } else {
            put_rules(&admin, json!([{"name": name, "when": {"more_than": 3}, "then": then}])).await;
        }
        held.release();
        let job = ended(&admin, &job).await;
        assert_eq!((statuses(&job).as_str(), held.runs()), ("failed succeeded cancelled cancelled cancelled", 1));
        assert_reason(&job, if name == "demoted" { "may not run cmd.run" } else { name });
    }

    let first = Held::new(&gateway, "first");
    let rest = Held::new(&gateway, "rest");
    let command = format!("if [ -e {} ]; then {}; else {}; fi", first.log.display(), rest.command(), first.command());
    let job = start(&admin, json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "batch": [1, 3]})).await;
    put_rules(&admin, json!([{"name": "slowly", "when": {}, "then": {"max_batch": 2}}])).await;
    first.release();
    rest.until_runs(2).await;
    assert_eq!(waves(&admin, &job).await, ["1 succeeded 1", "2 running 2", "null waiting 1"]);
}

#[tokio::test]
async fn a_stacks_step_takes_the_same_fields() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let check = json!({"fun": "grains.get", "arg": ["id"], "expect": "minion1", "timeout": 2});
    let step = json!({"tgt": "*", "fun": "test.ping", "batch": [1], "max_failures": 0, "check": check});
    run_stack(&admin, "site", json!({"roll": {"create": step}})).await;
    let reason = ends_as(&admin, "site", "CREATE_FAILED").await;
    assert!(
        reason.contains("minion2: The minion's check did not pass") && reason.contains("minion3: The job never"),
        "{reason}"
    );

    let check = json!({"fun": "test.arg", "arg": [{"get_param": "name"}], "timeout": 2});
    let template =
        json!({"parameters": {"name": {}}, "resources": {"a": {"create": with(step, json!({"check": check}))}}});
    let validate =
        |name| admin.post("/v1/stacks/validate", json!({"template": template, "parameters": {"name": name}}));
    validate("nginx").await.expect(200);
    assert_eq!(validate("runas=root").await.expect(422)["errors"][0]["path"], "template.resources.a.create.check");
}

#[tokio::test]
async fn another_replica_steers_and_finishes_a_rollout_across_masters() {
    let named = |name, minions| Gateway::builder().embedded(minions).flag("--master-name", name);
    let mut east = named("east", 1).database(Postgres::shared().fresh_database()).start().await;
    let west = named("west", 3).replica_of(&east).start().await;
    let at_east = east.admin().await;
    let held = Held::new(&west, "log");
    let at_west = at_east.at(west.url());
    crate::topologies::masters_up(&at_east, 2).await;

    let check = json!({"fun": "grains.get", "arg": ["id"], "expect": "minion1", "timeout": 4});
    let call = json!({"master": "*", "tgt": "minion[12]", "fun": "test.ping", "batch": [1, 2], "check": check});
    let job = at_east.post("/v1/local", call).await.expect(200);
    assert_eq!(statuses(&job), "failed succeeded succeeded failed");
    let again = ended(&at_west, &act(&at_west, &job, "retry").await.expect(202)).await;
    assert_eq!((statuses(&again).as_str(), &again["results"]["minion2"]["master"]), ("failed failed", &json!("west")));

    let job = start(&at_east, held.call(json!({"master": "*", "batch": 1}))).await;
    // Across masters, the reply does not wait for the first wave.
    held.until_runs(1).await;
    act(&at_west, &job, "pause").await.expect(200);
    held.release();
    once(&at_west, &job, |job| job["counts"]["succeeded"] == 1).await;
    east.kill().await;
    act(&at_west, &job, "resume").await.expect(200);
    let job = ended(&at_west, &job).await;
    assert_eq!((&job["counts"]["succeeded"], held.runs()), (&json!(4), 4), "{job}");
}

#[tokio::test]
async fn the_console_steers_a_rollout_and_lists_what_waits() {
    let gateway = Gateway::builder().embedded(4).start().await;
    fs::write(gateway.scratch().join("key"), add_key(&gateway, "ci", "test.echo").token()).unwrap();
    run_in_node(&gateway, &["rollouts.test.js"], gateway.scratch());
}
