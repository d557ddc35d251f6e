//! What needs a lab of its own. A lab takes long to start, so each goes through all the checks, the harmful ones last.

use serde_json::{Value, json};

use super::{api_key, call, ended, jid, job_when, listed, local, marked, marker, minions, run, start, with};
use crate::{
    harness::{Client, Gateway, Postgres, Salt, eventually},
    verdicts::assert_reason,
};

const ODD_MODULE: &str = r#"
import datetime

def values():
    deep = "core"
    for _ in range(150):
        deep = [deep]
    return {
        "floats": [float("nan"), float("inf"), float("-inf")],
        "bytes": [b"\xff\xfe", b"text"],
        "nul": "a\0b",
        "keys": {1: "one", 2.5: "half"},
        "integers": [2**64 - 1, -(2**63)],
        "time": datetime.datetime(2026, 12, 25, 4, 8, 56, 123456),
        "deep": deep,
    }
"#;

#[tokio::test]
async fn salt_3008_over_zeromq_is_served_through_each_fault() {
    let salt = go_through_each_check("3008.4", "zeromq").await;
    records_dropped_from_a_full_spool_are_filled_in(&salt).await;
}

#[tokio::test]
async fn salt_3006_over_tcp_is_served_through_each_fault() {
    go_through_each_check("3006.29", "tcp").await;
}

async fn go_through_each_check(version: &str, transport: &str) -> Salt {
    let salt = Salt::start(json!({
        "version": version,
        "transport": transport,
        "ipc_mode": "tcp",
        // So often that heartbeats come both between requests and in the middle of them.
        "master_config": {"zmq_heartbeat_ivl": 100},
        // A minion trims by its own limit before it sends, and then the master's cache has no more than its bus.
        "minion_config": {"web1": {"module_dirs": ["$LAB/modules"], "max_event_size": 8 << 20}},
        "files": {
            "etc/master.d/more.conf": "gather_job_timeout: 5\nnodegroups: {frontend: 'L@web1,web2', second: 'N@frontend and *2'}",
            "pillar/top.sls": "base: {'db*': [db]}",
            "pillar/db.sls": "tier: {name: gold}",
            "modules/odd.py": ODD_MODULE,
        },
    }));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;

    every_target_type_reaches_its_minions(&gateway, &admin).await;
    values_that_json_lacks_take_their_documented_form(&admin).await;
    a_trimmed_return_is_completed_from_the_job_cache(&gateway, &admin).await;
    an_event_reaches_the_masters_bus(&admin).await;
    a_cancel_says_which_minion_did_not_hear_it(&salt, &gateway, &admin).await;
    a_silent_minion_is_given_up_on_and_a_working_one_is_not(&salt, &admin).await;
    a_restarted_master_is_found_again(&salt, &gateway, &admin).await;
    salt
}

async fn every_target_type_reaches_its_minions(gateway: &Gateway, admin: &Client) {
    // saltgate is the only check on this caller, so it resolves each target itself.
    let limited = api_key(gateway, "limited", r#"{"L@web1,web2,db1": ["test.ping"]}"#);
    let web = &["web1", "web2"][..];
    let db = &["db1"][..];
    for (tgt_type, tgt, expected) in [
        ("glob", json!("web?"), web),
        ("pcre", json!(r"d.\d"), db),
        ("list", json!(["web1", "web2"]), web),
        ("grain", json!("role:w*"), web),
        ("grain_pcre", json!("role:(db|mail)"), db),
        ("pillar", json!("tier:name:g*"), db),
        ("pillar_pcre", json!("tier:name:go.d"), db),
        ("pillar_exact", json!("tier:name:gold"), db),
        ("nodegroup", json!("second"), &["web2"]),
        ("compound", json!("N@frontend and not web1 or I@tier:name:gold"), &["db1", "web2"]),
        ("compound_pillar_exact", json!("I@tier:name:gold"), db),
        ("ipcidr", json!("127.0.0.0/8"), &["db1", "web1", "web2"]),
    ] {
        for user in [admin, &limited] {
            let job =
                run(user, "local", json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.ping", "timeout": 20})).await;
            assert_eq!((&job["status"], &minions(&job, "succeeded")[..]), (&json!("succeeded"), expected), "{job}");
        }
    }
    // The lab has no range server, so there the master finds nobody.
    for (tgt_type, tgt) in [("glob", "mail*"), ("range", "%cluster")] {
        let refusal = admin.post("/v1/local", json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.ping"})).await;
        assert_eq!(refusal.expect(422)["code"], "no_minions_matched");
    }
}

async fn values_that_json_lacks_take_their_documented_form(admin: &Client) {
    let job = run(admin, "local", local("web1", "odd.values", json!([]))).await;
    let mut values = job["results"]["web1"]["return"].clone();
    let deep = values.as_object_mut().and_then(|values| values.remove("deep")).unwrap_or_else(|| panic!("{job}"));
    assert_eq!(deep.to_string().matches('[').count(), 150);
    let expected = json!({
        "floats": ["NaN", "Infinity", "-Infinity"],
        "bytes": [{"__bytes__": "//4="}, "text"],
        "nul": "a\0b",
        "keys": {"1": "one", "2.5": "half"},
        "integers": [u64::MAX, i64::MIN],
        "time": "2026-12-25T04:08:56.123456",
    });
    assert_eq!(values, expected);
}

async fn a_trimmed_return_is_completed_from_the_job_cache(gateway: &Gateway, admin: &Client) {
    let path = gateway.scratch().join("large");
    let text = "0123456789".repeat(150_000);
    std::fs::write(&path, &text).unwrap();
    let mut events = admin.events("/v1/events?tag=salt/job/*/ret/web1").await;
    let job = run(admin, "local", local("web1", "file.read", json!([path]))).await;
    let on_the_bus = events.next_tagged(&format!("salt/job/{}/ret/web1", jid(&job))).await;
    assert!(on_the_bus.data()["return"] == "VALUE_TRIMMED");
    for job in [&job, &ended(admin, jid(&job)).await] {
        assert!(job["results"]["web1"]["return"] == text, "{:.300}", job["results"].to_string());
    }
}

/// The engine's events reach a stream only by way of the master.
async fn an_event_reaches_the_masters_bus(admin: &Client) {
    let mut events = admin.events("/v1/events?tag=deploy/*&tag=saltgate/probe/*").await;
    let reply = admin.post("/v1/events", json!({"tag": "deploy/done", "data": {"build": 7}})).await;
    assert!(reply.status < 300, "{reply:?}");
    let event = events.next().await.unwrap();
    assert_eq!((event.tag(), &event.data()["build"]), ("deploy/done", &json!(7)));
}

async fn a_cancel_says_which_minion_did_not_hear_it(salt: &Salt, gateway: &Gateway, admin: &Client) {
    let begun = gateway.scratch().join("begun");
    let go = gateway.scratch().join("go");
    let wait =
        format!("echo >> {}; timeout 120 sh -c 'until [ -e {} ]; do sleep 0.1; done'", begun.display(), go.display());
    let job = start(admin, "local", local("web*", "cmd.shell", json!([wait]))).await;
    eventually("both to begin", || async { std::fs::read(&begun).is_ok_and(|lines| lines.len() == 2) }).await;
    salt.freeze("web2");
    let cancelled = admin.post(&format!("/v1/jobs/{}/cancel", jid(&job)), json!({})).await.expect(200);
    assert_reason(&cancelled["results"]["web2"], "did not answer the cancel");
    assert_reason(&cancelled, "may still run");
    salt.thaw("web2");
    std::fs::write(go, "").unwrap();
}

async fn records_dropped_from_a_full_spool_are_filled_in(salt: &Salt) {
    let postgres = Postgres::start();
    let builder = Gateway::builder().salt(salt).database(postgres.fresh_database());
    let mut gateway = builder.flag("--spool-size", "64KiB").start().await;
    let admin = gateway.admin().await;
    let dropped = marker();
    let mut events = admin.events("/v1/events?tag=saltgate/job/*/end&tag=heard").await;
    postgres.stop("");
    let filler = json!({"filler": "x".repeat(1 << 20)});
    let mut mebibytes = 0..100;
    while !gateway.logs().contains("dropping job records") {
        mebibytes.next().expect("records to be dropped once memory is full too");
        salt.fire("filler", filler.clone());
        salt.fire("heard", json!({}));
        events.next_tagged("heard").await;
    }
    salt.salt(&["web1", "test.echo", &dropped]);
    events.next().await.unwrap();

    postgres.start_again("");
    eventually("the job to be stored", || async {
        admin.get("/v1/jobs?status=succeeded&fun=test.echo").await.text.contains(&dropped)
    })
    .await;
    gateway.kill().await;
    std::fs::remove_dir_all(salt.root().join("master/var/cache/salt/master/jobs")).unwrap();
    gateway.restart().await;
    assert_eq!(marked(&admin, "test.echo", &dropped).await["results"]["web1"]["return"], dropped);
}

async fn a_silent_minion_is_given_up_on_and_a_working_one_is_not(salt: &Salt, admin: &Client) {
    salt.kill("db1");
    salt.freeze("web2");
    let impatient = |tgt, fun, arg| run(admin, "local", with(local(tgt, fun, arg), json!({"timeout": 2})));
    let (slow, silent) =
        tokio::join!(impatient("web1", "test.sleep", json!([9])), impatient("web2", "test.ping", json!([])));
    assert_eq!(minions(&slow, "succeeded"), ["web1"]);
    assert_eq!((&silent["status"], minions(&silent, "no_response")), (&json!("failed"), vec!["web2"]));
    assert_reason(&silent["results"]["web2"], "may or may not have run");

    salt.thaw("web2");
    let corrected = job_when(admin, jid(&silent), |job| job["status"] == "succeeded").await;
    assert_eq!(corrected["results"]["web2"]["return"], true);

    let job = impatient("*", "test.ping", json!([])).await;
    assert_eq!((minions(&job, "succeeded"), minions(&job, "no_response")), (vec!["web1", "web2"], vec!["db1"]));
    assert_eq!(listed(admin, "fun=saltutil.find_job").await, [] as [Value; 0]);
}

async fn a_restarted_master_is_found_again(salt: &Salt, gateway: &Gateway, admin: &Client) {
    let salt_user = gateway.salt_user("admin").await;
    let key_file = key_file(salt);
    let old_key = std::fs::read(&key_file).unwrap();
    salt.kill("master");
    for (path, call) in
        [("/v1/local", local("web1", "test.echo", json!(["never"]))), ("/v1/runner", call("test.arg", json!([])))]
    {
        let reply = admin.post(path, call).await;
        assert!(reply.status == 503 && reply.header("retry-after").is_some(), "{reply:?}");
    }
    eventually("/readyz to fail", || async { admin.get("/readyz").await.status == 503 }).await;

    // Salt 3008 makes a new key only when the old one is gone.
    std::fs::remove_file(&key_file).unwrap();
    salt.start_again("master");
    assert_ne!(std::fs::read(&key_file).unwrap(), old_key);
    gateway.ready().await;
    for user in [admin, &salt_user] {
        assert_eq!(run(user, "local", local("web1", "test.ping", json!([]))).await["status"], "succeeded");
        assert_eq!(run(user, "runner", call("test.arg", json!([]))).await["status"], "succeeded");
    }
    an_event_reaches_the_masters_bus(admin).await;
    assert_eq!(listed(admin, "fun=test.echo").await, [] as [Value; 0]);
}

fn key_file(salt: &Salt) -> std::path::PathBuf {
    let files = std::fs::read_dir(salt.root().join("master/var/cache/salt/master")).unwrap().flatten();
    files.map(|entry| entry.path()).find(|path| path.to_string_lossy().ends_with("_key")).unwrap()
}
