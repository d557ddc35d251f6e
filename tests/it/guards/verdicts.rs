//! Failures that Salt calls successes, and work that only seems to be over.

use std::{fs, time::SystemTime};

use serde_json::{Value, json};

use super::{Fleet, HOLD, local, run};
use crate::{
    calls::{all_jobs, jid},
    harness::{Client, Gateway, Receiver, Salt, eventually, free_port},
    rollouts::{act, ended, once, start, statuses, with},
    verdicts::assert_reason,
};

/// A lab has no host of its own to reboot.
const SYSTEM: &str = "def reboot():\n    'A stand-in.'\n    \
    with open('$LAB/reboots', 'a') as log:\n        log.write(__grains__['id'] + '\\n')\n    return ''\n";
const STATUS: &str = "import os, time\n\
    def uptime():\n    return {'seconds': int(time.time() - os.stat('$LAB/booted-' + __grains__['id']).st_mtime)}\n";
const NOTE: &str = "note:\n  cmd.run:\n    - name: echo {{ grains.id }} >> $LAB/noted\n";
/// The master saves a job in its `ext_job_cache` before it answers the publish. Freezing the master would not do:
/// saltgate may need a new connection, and then sends nothing.
const SLOW_CACHE: &str = "import os, time\n\
    def save_load(jid, load, minions=None):\n    \
    while load.get('fun') == 'test.false' and not os.path.exists('$LAB/go'):\n        time.sleep(0.05)\n";

async fn verdicts_are_true(version: &str) {
    let files =
        json!({"extra/system.py": SYSTEM, "extra/status.py": STATUS, "states/hold.sls": HOLD, "states/note.sls": NOTE});
    let fleet = Fleet::start(version, files).await;
    nothing_and_an_error_fail_a_check(&fleet.admin).await;
    what_salt_did_not_do_has_failed(&fleet).await;
    a_queued_run_holds_its_place(&fleet).await;
    a_queued_run_is_neither_cancelled_nor_retried(&fleet).await;
    a_rollout_waits_its_turn(&fleet).await;
    a_batch_of_reboots_waits_for_each_host(&fleet).await;
}

#[tokio::test]
async fn verdicts_are_true_on_a_salt_master() {
    verdicts_are_true("3008.4").await;
}

#[tokio::test]
async fn verdicts_are_true_with_3006_on_a_salt_master() {
    verdicts_are_true("3006.29").await;
}

#[tokio::test]
async fn a_try_that_outlasts_its_rollout_ends_on_a_salt_master() {
    let salt = Salt::start(json!({
        "minions": ["web1"], "files": {"returners/slow.py": SLOW_CACHE},
        "master_config": {"returner_dirs": ["$LAB/returners"], "ext_job_cache": "slow"},
    }));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    let check = json!({"fun": "test.false", "timeout": 8});
    let job = start(&admin, json!({"tgt": "web1", "fun": "test.ping", "check": check})).await;
    assert_eq!(statuses(&ended(&admin, &job).await), "failed failed");
    fs::write(salt.root().join("go"), "").unwrap();
    let late = eventually("the late try", || async { all_jobs(&admin, "fun=test.false&steps=true").await.pop() }).await;
    let late = ended(&admin, &late).await;
    assert_eq!((statuses(&late).as_str(), &late["parent"]), ("succeeded succeeded", &job["jid"]));
    assert_eq!(all_jobs(&admin, "fun=test.false&steps=true").await.len(), 1, "the first try was held to the end");
}

async fn nothing_and_an_error_fail_a_check(admin: &Client) {
    let down = Receiver::start();
    let closed = format!("http://127.0.0.1:{}/", free_port());
    down.answer_with(503);
    let checks = [
        (json!({"fun": "http.query", "arg": [down.url("/"), "method=POST", "data=x"]}), false),
        (json!({"fun": "http.query", "arg": [closed]}), false),
        (json!({"fun": "ps.pgrep", "arg": ["no-such-program"]}), false),
        (json!({"fun": "pkg.version", "arg": ["no-such-package"]}), false),
        (json!({"fun": "cmd.run", "arg": ["true"]}), true),
    ];
    for (check, passes) in checks {
        let check = with(check, json!({"timeout": if passes { 60 } else { 2 }}));
        let job = run(admin, "local", json!({"tgt": "web1", "fun": "test.ping", "check": check})).await;
        assert_eq!(job["status"] == "succeeded", passes, "{job}");
        // Salt calls each of them a success, so the check has not failed by being late.
        let tried = all_jobs(admin, &format!("steps=true&fun={}", check["fun"].as_str().unwrap())).await.remove(0);
        assert_eq!(statuses(&ended(admin, &tried).await), "succeeded succeeded");
    }
}

async fn what_salt_did_not_do_has_failed(fleet: &Fleet) {
    let admin = &fleet.admin;
    let slow = local("web1", "cmd.run", json!(["sleep 30", "timeout=1"]));
    let job = run(admin, "local", slow.clone()).await;
    assert_eq!(statuses(&job), "failed failed");
    assert_reason(&job["results"]["web1"], "timeout");
    assert_eq!(all_jobs(admin, "status=failed&fun=cmd.run").await[0]["jid"], job["jid"]);
    let as_salt = admin.post("/", json!([with(slow, json!({"client": "local", "timeout": 60}))])).await.expect(200);
    assert_eq!(as_salt["return"][0]["web1"], "sleep 30 : Timed out after 1 seconds");

    run(admin, "local", local("web2", "state.disable", json!(["hello,highstate"]))).await;
    for arg in [json!(["hello"]), json!([])] {
        let job = run(admin, "local", local("web2", "state.apply", arg)).await;
        assert_eq!(statuses(&job), "failed failed");
        assert_reason(&job["results"]["web2"], "state.disable");
    }

    let keys = fleet.salt.root().join("master/etc/salt/pki/master");
    fs::copy(keys.join("minions/web1"), keys.join("minions_pre/new1")).unwrap();
    for (fun, id, changes) in [
        ("key.accept", "nobody", false),
        ("key.accept", "web1", false),
        ("key.reject", "web1", false),
        ("key.accept", "new1", true),
        ("key.delete", "new1", true),
        ("key.delete", "new1", false),
    ] {
        let job = run(admin, "wheel", json!({"fun": fun, "kwarg": {"match": id}})).await;
        assert_eq!(job["status"] == "succeeded", changes, "{job}");
        (!changes).then(|| assert_reason(&job["results"]["master"], "No key was changed"));
    }
}

/// Has `web1` at another state run, until the file `go` is there.
async fn occupy(fleet: &Fleet) -> Value {
    ["go", "holding", "noted"].into_iter().for_each(|name| _ = fs::remove_file(fleet.path(name)));
    let other = start(&fleet.admin, local("web1", "state.apply", json!(["hold"]))).await;
    eventually("the other run", || async { fleet.path("holding").exists() }).await;
    other
}

async fn release(fleet: &Fleet, other: &Value) {
    fleet.write("go", "");
    assert_eq!(ended(&fleet.admin, other).await["status"], "succeeded");
}

fn queued(tgt: &str) -> Value {
    local(tgt, "state.apply", json!(["note", "queue=True"]))
}

async fn a_queued_run_holds_its_place(fleet: &Fleet) {
    let admin = &fleet.admin;
    let other = occupy(fleet).await;
    let job = start(admin, with(queued("web*"), json!({"batch": 1}))).await;
    fleet.until_asked_again("slsutil.renderer").await;
    assert_eq!(statuses(&once(admin, &job, |_| true).await), "running pending pending");
    assert_eq!(fleet.lines("noted"), [""; 0]);
    release(fleet, &other).await;
    assert_eq!(statuses(&ended(admin, &job).await), "succeeded succeeded succeeded");
    assert_eq!(fleet.lines("noted"), ["web1", "web2"]);
}

async fn a_queued_run_is_neither_cancelled_nor_retried(fleet: &Fleet) {
    let admin = &fleet.admin;
    let other = occupy(fleet).await;
    let job = start(admin, queued("web1")).await;
    fleet.until_asked_again("slsutil.renderer").await;
    let cancelled = act(admin, &job, "cancel").await.expect(200);
    assert_reason(&cancelled["results"]["web1"], "may still run");
    assert!(act(admin, &job, "retry").await.expect(409)["detail"].to_string().contains("queue"));
    release(fleet, &other).await;
    once(admin, &job, |job| job["results"]["web1"]["status"] == "succeeded").await;
    act(admin, &job, "retry").await.expect(409);
    assert_eq!(fleet.lines("noted"), ["web1"]);
}

async fn a_rollout_waits_its_turn(fleet: &Fleet) {
    let admin = &fleet.admin;
    let other = occupy(fleet).await;
    let call = with(local("web*", "state.apply", json!(["note"])), json!({"batch": 1, "max_failures": 0}));
    let job = start(admin, call).await;
    fleet.until_asked_again("saltutil.running").await;
    assert_eq!(statuses(&once(admin, &job, |_| true).await), "running pending pending");
    release(fleet, &other).await;
    assert_eq!(statuses(&ended(admin, &job).await), "succeeded succeeded succeeded");
    assert_eq!(fleet.lines("noted"), ["web1", "web2"]);
}

async fn a_batch_of_reboots_waits_for_each_host(fleet: &Fleet) {
    let admin = &fleet.admin;
    let documents = run(admin, "local", local("web*", "sys.doc", json!(["system.reboot"]))).await;
    let boot = |id: &str, at| fs::File::create(fleet.path(&format!("booted-{id}"))).unwrap().set_modified(at).unwrap();
    for id in ["web1", "web2"] {
        // The real one must never run here.
        assert_eq!(documents["results"][id]["return"]["system.reboot"], "A stand-in.");
        boot(id, SystemTime::UNIX_EPOCH);
    }
    let job = start(admin, with(local("web*", "system.reboot", json!([])), json!({"batch": 1}))).await;
    for (count, id) in [(1, "web1"), (2, "web2")] {
        eventually("a reboot", || async { fleet.lines("reboots").len() >= count }).await;
        fleet.until_asked_again("status.uptime").await;
        assert_eq!(fleet.lines("reboots").len(), count);
        assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&job))).await.json["results"][id]["status"], "pending");
        boot(id, SystemTime::now());
    }
    assert_eq!(statuses(&ended(admin, &job).await), "succeeded succeeded succeeded");
}
