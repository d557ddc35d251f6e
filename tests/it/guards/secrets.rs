//! Masking that changes no outcome, and returns that not everyone may read.

use std::fs;

use serde_json::{Map, Value, json};

use super::{Fleet, local, run};
use crate::{
    access::{
        accounts::{add_key, ends_as},
        secrets::files_in,
    },
    calls::jid,
    harness::{Client, Events, Gateway, Salt},
    rollouts::{act, ended, start, with},
    rules::put_rules,
};

const SECRET: &str = "planted-in-pillar";

pub async fn pillar_is_shown_only_to_those_who_may_read_it(fleet: &Fleet) {
    let Fleet { gateway, admin, .. } = fleet;
    let owner = add_key(gateway, "owner", "pillar.items");
    let partial = add_key(gateway, "partial", "['@jobs', {web1: [pillar.items]}]");
    let nosy = add_key(gateway, "nosy", "'@jobs'");
    let mut heard = nosy.events("/v1/events?tag=salt/job/*/ret/*").await;
    // 3008 masks the pillar unless it is told not to.
    let job = run(&owner, "local", local("web*", "pillar.items", json!(["unmask=True"]))).await;
    assert_eq!(job["results"]["web2"]["return"]["dsn"], SECRET);

    let count = async |viewer: &Client, path: &str| {
        let reply = viewer.get(&path.replace("JID", jid(&job))).await;
        assert_eq!(reply.status, 200, "{path}: {}", reply.text);
        reply.text.matches(SECRET).count()
    };
    for path in ["/v1/jobs/JID", "/v1/jobs/JID/events"] {
        let counts = [count(&owner, path).await, count(admin, path).await, count(&partial, path).await];
        assert_eq!((counts, count(&nosy, path).await), ([2, 2, 1], 0), "{path}");
    }
    assert_eq!(count(&nosy, "/jobs/JID").await, 0);
    assert!(count(admin, "/jobs/JID").await >= 2);
    for fun in ["jobs.lookup_jid", "jobs.list_job", "jobs.print_job"] {
        let look_up = json!({"fun": fun, "arg": [jid(&job)]});
        assert!(!run(&nosy, "runner", look_up.clone()).await.to_string().contains(SECRET), "{fun}");
        let copy = run(admin, "runner", look_up).await;
        assert!(copy.to_string().contains(SECRET), "{copy}");
        assert!(!nosy.get(&format!("/v1/jobs/{}", jid(&copy))).await.text.contains(SECRET), "{fun}");
    }
    let event = heard.next_tagged(&format!("salt/job/{}/ret/web1", jid(&job))).await;
    assert_eq!(event.data()["return"], "[redacted]");
    assert_eq!(nosy.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200)["status"], "succeeded");
    assert!(!(files_in(&gateway.data_dir()) + &gateway.logs()).contains(SECRET));
}

pub async fn a_stack_passes_pillar_on_and_shows_none(Fleet { gateway, admin, .. }: &Fleet) {
    let of = |resource: &str, keys: &[&str]| json!({"get_attr": ([&[resource, "web1"], keys].concat())});
    let file = gateway.scratch().join("passed");
    let write = |value| json!({"tgt": "web1", "fun": "file.write", "arg": [file, value]});
    let resources = json!({
        "read": {"create": local("web1", "pillar.items", json!(["unmask=True"]))},
        "echo": {"create": local("web1", "test.arg", json!([of("read", &["dsn"]), "no secret"]))},
        "write": {"create": write(of("echo", &["args", "0"])), "delete": write(of("read", &["dsn"]))},
    });
    let outputs = json!({"read": of("read", &["dsn"]), "echo": of("echo", &["args"])});
    admin
        .post("/v1/stacks", json!({"name": "db", "template": {"resources": resources, "outputs": outputs}}))
        .await
        .expect(202);
    let stack = admin.get("/v1/stacks/db?wait=110").await.expect(200);
    assert_eq!(stack["outputs"], json!({"read": "[redacted]", "echo": ["[redacted]", "no secret"]}), "{stack}");
    for status in ["CREATE_COMPLETE", "UPDATE_COMPLETE"] {
        ends_as(admin, "db", status).await;
        assert_eq!(fs::read_to_string(&file).unwrap().trim(), SECRET);
        fs::remove_file(&file).unwrap();
        admin.put("/v1/stacks/db", json!({"resources": {}})).await.expect(202);
    }
    assert!(!(files_in(&gateway.data_dir()) + &gateway.logs()).contains(SECRET));
}

#[tokio::test]
async fn a_secret_changes_no_outcome_and_nobody_elses_job_on_a_salt_master() {
    let salt = Salt::shared_3006();
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let ci = add_key(&gateway, "ci", "['test.*', 'state.*']");
    put_rules(&admin, json!([{"name": "ask", "when": {"user": "key:ci"}, "then": {"approvals": 1}}])).await;
    let secrets = json!({"password": "result", "other_password": "changes", "token": "Success"});
    let call =
        with(local("web2", "state.apply", json!(["hello"])), json!({"kwarg": {"pillar": secrets, "concurrent": true}}));
    let waiting = start(&ci, call).await;

    let mut events = admin.events("/v1/events?tag=salt/job/*/ret/web2").await;
    let others = async |events: &mut Events| {
        salt.salt(&["web2", "state.apply", "hello", "concurrent=True", "by=masking"]);
        let event = events.next_matching(|event| event.data()["fun_args"].to_string().contains("masking")).await;
        let job = ended(&admin, event.data()).await;
        assert_eq!(job["status"], "succeeded");
        job["results"]["web2"]["return"].as_object().unwrap().values().next().unwrap().clone()
    };
    let state = others(&mut events).await;
    assert_eq!((&state["result"], &state["comment"]), (&json!(true), &json!("Success!")));

    act(&admin, &waiting, "approve").await.expect(200);
    let job = ended(&ci, &waiting).await;
    let own = job["results"]["web2"]["return"].as_object().unwrap().values().next().unwrap();
    assert_eq!(json!([job["status"], own["result"], own["comment"]]), json!(["succeeded", true, "[redacted]!"]));
    let state = others(&mut events).await;
    assert!(state["result"] == true && state["changes"].is_object(), "{state}");
}

#[tokio::test]
async fn a_call_under_review_has_a_bounded_number_of_secrets_and_makes_none() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    put_rules(&admin, json!([{"name": "ask", "when": {}, "then": {"approvals": 1}}])).await;
    let call = |count: usize| {
        let kwarg = Map::from_iter((0..count).map(|at| (format!("password{at}"), Value::from(format!("value {at}")))));
        admin.post("/v1/local/async", json!({"tgt": "*", "fun": "test.arg", "kwarg": kwarg}))
    };
    call(256).await.expect(202);
    let lost = admin.post("/v1/wheel", json!({"fun": "key.gen_accept", "arg": ["new1"]})).await.expect(422);
    assert!(lost["detail"].to_string().contains("would be lost"), "{lost}");
    assert!(call(100_000).await.expect(422)["detail"].to_string().contains("256"));
}
