//! What each caller may do and see, and what is kept from everyone.

pub mod accounts;
mod logins;
mod secrets;
mod visibility;

use serde_json::{Value, json};

use self::accounts::{add_key, audit_records, cli, code};
use crate::harness::{Client, Gateway, Salt};

async fn run(client: &Client, tgt: &str, fun: &str, arg: Value) -> u16 {
    client.post("/v1/local", json!({"tgt": tgt, "fun": fun, "arg": arg})).await.status
}

fn minions_of(job: &Value) -> Vec<&str> {
    let mut minions: Vec<_> = job["results"].as_object().unwrap().keys().map(String::as_str).collect();
    minions.sort_unstable();
    minions
}

#[tokio::test]
async fn a_permission_holds_to_its_functions_minions_and_clients() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let perms =
        "['test.ping', {'minion[12]': [test.echo]}, {minion3: [test.echo]}, '@manage', {'@wheel': [key.list_all]}]";
    let robot = add_key(&gateway, "robot", perms);

    assert_eq!(run(&robot, "*", "test.ping", json!([])).await, 200);
    assert_eq!(run(&robot, "minion[12]", "test.echo", json!(["x"])).await, 200);
    assert_eq!(run(&robot, "minion3", "test.echo", json!(["x"])).await, 200);
    assert_eq!(run(&robot, "*", "test.echo", json!(["x"])).await, 403);
    for (client, fun, status) in [
        ("runner", "manage.up", 200),
        ("runner", "test.arg", 403),
        ("runner/async", "jobs.active", 403),
        ("wheel", "key.list_all", 200),
        ("wheel/async", "key.delete", 403),
    ] {
        robot.post(&format!("/v1/{client}"), json!({"fun": fun})).await.expect(status);
    }

    let mark = gateway.scratch().join("ran");
    let call = json!({"tgt": "minion1", "fun": "cmd.run", "arg": [format!("touch {}", mark.display())]});
    let problem = robot.post("/v1/local", call).await.expect(403);
    let detail = problem["detail"].as_str().unwrap();
    assert!(detail.contains("cmd.run") && detail.contains("'minion1'"), "{detail}");
    assert_eq!(robot.get("/v1/jobs?fun=cmd.run").await.expect(200)["items"], json!([]));
    assert!(!mark.exists());
}

#[tokio::test]
async fn a_keyword_is_checked_wherever_it_is_written() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let robot = add_key(&gateway, "robot", "{'*': [{test.arg: {args: [null, 'safe$'], kwargs: {mode: 'read$'}}}]}");
    let marked = |mode: &str| json!({"__kwarg__": true, "mode": mode});
    for (arg, kwarg, status) in [
        (json!(["x", "safe"]), json!({"mode": "read"}), 200),
        (json!(["x", "safe", "mode=read"]), json!({}), 200),
        (json!([marked("read"), "x", "safe"]), json!({}), 200),
        (json!(["x", "safe"]), json!({}), 403),
        (json!(["x", "safe"]), json!({"mode": "write"}), 403),
        (json!(["x", "safe", "mode=write"]), json!({"mode": "read"}), 403),
        (json!(["x", "safe", marked("read"), "mode=write"]), json!({}), 403),
        (json!(["x", "safe", marked("write")]), json!({"mode": "read"}), 403),
        // A keyword takes no place among the positional arguments.
        (json!(["a=b", "safe", "other"]), json!({"mode": "read"}), 403),
    ] {
        let reply = robot.post("/v1/local", json!({"tgt": "*", "fun": "test.arg", "arg": arg, "kwarg": kwarg})).await;
        assert_eq!(reply.status, status, "{arg} {kwarg}: {}", reply.text);
        if status == 200 {
            let got = &reply.json["results"]["minion1"]["return"];
            assert_eq!((&got["args"], &got["kwargs"]["mode"]), (&json!(["x", "safe"]), &json!("read")));
        }
    }
}

#[tokio::test]
async fn each_function_of_a_call_is_checked_though_the_master_checks_only_one() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let webops = gateway.salt_user("webops").await;
    let several = |fun: [&str; 2], arg| json!({"tgt": "web1", "fun": fun, "arg": [[], [arg]]});

    let problem = webops.post("/v1/local", several(["test.ping", "cmd.run"], "id")).await.expect(403);
    assert!(problem["detail"].as_str().unwrap().contains("cmd.run"), "{problem}");
    let job = webops.post("/v1/local", several(["test.ping", "test.echo"], "hi")).await.expect(200);
    assert_eq!(job["results"]["web1"]["return"], json!({"test.ping": true, "test.echo": "hi"}));
    // The master lets anyone ask any minion about any job.
    assert_eq!(run(&webops, "db1", "saltutil.find_job", json!([job["jid"]])).await, 403);
    assert_eq!(run(&webops, "*", "test.ping", json!([])).await, 403);
}

#[tokio::test]
async fn no_argument_replaces_a_field_of_the_load() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let (webops, admin) = (gateway.salt_user("webops").await, gateway.salt_user("admin").await);
    let kwarg = json!({"user": "root", "jid": "20200101000000000000", "fun": "cmd.run", "cmd": "wheel", "token": "0", "key": "0"});

    let job = webops.post("/v1/local", json!({"tgt": "web1", "fun": "test.arg", "kwarg": kwarg})).await.expect(200);
    let got = &job["results"]["web1"]["return"]["kwargs"];
    assert_eq!((&got["user"], &got["fun"]), (&kwarg["user"], &kwarg["fun"]));
    assert_eq!(
        [&got["__pub_user"], &got["__pub_fun"], &got["__pub_jid"]],
        [&json!("webops"), &json!("test.arg"), &job["jid"]]
    );
    for (client, fun) in [("runner", "test.arg"), ("wheel", "key.list_all")] {
        let job = admin.post(&format!("/v1/{client}"), json!({"fun": fun, "kwarg": kwarg})).await.expect(200);
        assert_eq!((&job["user"], &job["fun"]), (&json!("admin"), &json!(fun)));
        assert_ne!(job["jid"], kwarg["jid"]);
    }

    for arg in [json!("__pub_user=root"), json!({"__kwarg__": true, "__pub_jid": "1"})] {
        assert_eq!(run(&webops, "web1", "test.arg", json!([arg])).await, 422);
    }
    let posing = json!({"fun": "test.arg", "kwarg": {"__user__": "root"}});
    assert_eq!(code(admin.post("/v1/runner", posing).await, 422), "invalid_request");
}

#[tokio::test]
async fn a_key_that_is_held_to_some_minions_publishes_to_the_list_that_was_checked() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let robot = add_key(&gateway, "robot", "{'N@frontend': [test.arg]}");
    let call = |tgt, tgt_type| robot.post("/v1/local", json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.arg"}));

    let job = call("id:web*", "grain").await.expect(200);
    assert_eq!((&job["tgt"], minions_of(&job)), (&json!("id:web*"), vec!["web1", "web2"]));
    let published = &job["results"]["web1"]["return"]["kwargs"];
    assert_eq!((&published["__pub_tgt"], &published["__pub_tgt_type"]), (&json!(["web1", "web2"]), &json!("list")));

    call("not web2", "compound").await.expect(403);
    call("%cluster", "range").await.expect(403);
    assert_eq!(code(call("ghost", "glob").await, 422), "no_minions_matched");
}

#[tokio::test]
async fn user_can_explains_a_decision() {
    let gateway = Gateway::builder().embedded(1).start().await;
    add_key(&gateway, "robot", "{'minion[12]': [test.ping]}");
    let master = format!("--salt-config={}", Salt::shared().config_dir().display());
    for (words, status, said) in [
        (format!("webops {master} local web* test.ping"), 0, r#"permitted by {"web*":["test.*","grains.*"]}"#),
        (format!("webops {master} local * test.ping"), 1, "covers all of the target's minions"),
        (format!("webops {master} runner jobs.active"), 1, "file:webops may not run the runner function jobs.active"),
        (format!("admin {master} wheel key.delete"), 0, "yes: local:admin"),
        ("robot --eauth key local minion2 test.ping".into(), 0, "the target means minion2"),
        ("robot --eauth key local minion1,minion3 test.ping --tgt-type list".into(), 1, "no: key:robot"),
        ("robot --eauth key local minion* test.ping".into(), 2, "--tgt-type list"),
        ("ghost local minion1 test.ping".into(), 2, "there is no local user \"ghost\""),
    ] {
        let output = cli(&gateway, &[&["user", "can"], &words.split(' ').collect::<Vec<_>>()[..]].concat());
        assert!(output.status == status && output.text().contains(said), "{words}: {output:?}");
    }
}

#[tokio::test]
async fn each_login_call_and_refusal_leaves_one_audit_record() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let forged = "eve\n{\"target\":\"audit\",\"message\":\"login\"}";
    gateway.client().post("/v1/login", json!({"username": forged, "password": "wrong-password"})).await.expect(401);
    let (admin, robot) = (gateway.admin().await, add_key(&gateway, "robot", "test.echo"));
    let call = |fun| robot.post("/v1/local", json!({"tgt": "minion1", "fun": fun, "arg": ["private-argument"]}));
    let job = call("test.echo").await.expect(200);
    call("cmd.run").await.expect(403);
    admin.with_token("not-a-token").get("/v1/me").await.expect(401);
    admin.post("/v1/logout", json!({})).await.expect(204);

    let records = audit_records(&gateway, "logout").await;
    let expected = [
        json!({"message": "refusal", "user": forged, "what": "login"}),
        json!({"message": "login", "user": "admin", "eauth": "local"}),
        json!({"message": "call", "user": "robot", "eauth": "key", "fun": "test.echo", "tgt": "minion1", "jid": job["jid"]}),
        json!({"message": "refusal", "user": "robot", "what": "local cmd.run"}),
        json!({"message": "refusal", "what": "token"}),
        json!({"message": "logout", "user": "admin"}),
    ];
    assert_eq!(records.len(), expected.len(), "{records:#?}");
    for (record, expected) in records.iter().zip(expected) {
        assert_eq!(record["from"], "127.0.0.1");
        assert!(expected.as_object().unwrap().iter().all(|(name, value)| record[name] == *value), "{record}");
    }
    for secret in ["wrong-password", "private-argument", "not-a-token", admin.token(), robot.token()] {
        assert!(!gateway.logs().contains(secret), "{secret}");
    }
}
