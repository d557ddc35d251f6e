//! What each caller may do and see, and what is kept from everyone.

pub mod accounts;
mod logins;
pub mod secrets;
mod visibility;

use serde_json::{Value, json};

use self::accounts::{PASSWORD, add_key, audit_records, cli, code, ends_as, run_stack};
use crate::harness::{Client, Gateway, Postgres, Salt, eventually};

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
    let webops = gateway.salt_user("webops").await;
    let admin = gateway.salt_user("admin").await;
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
async fn a_listed_minion_that_does_not_exist_fails_a_limited_keys_job_too() {
    let config = tempfile::tempdir().unwrap();
    let nodegroups = json!({"nodegroups": {"gone": "L@web1,web9", "mixed": ["web1", "db9"]}});
    std::fs::copy(Salt::shared().config_dir().join("master"), config.path().join("master")).unwrap();
    std::fs::create_dir(config.path().join("master.d")).unwrap();
    std::fs::write(config.path().join("master.d/groups.conf"), nodegroups.to_string()).unwrap();
    let gateway = Gateway::builder().flag("--salt-config", config.path()).start().await;
    let robot = add_key(&gateway, "robot", "{'web*': [test.ping]}");
    let ping = |tgt: &str, tgt_type: &str| json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.ping"});

    let mut batch = ping("web1,web9", "list");
    batch["batch"] = 1.into();
    let compounds = ["L@web1,web9", "web1 or N@gone", "L@web1,web9 and G@role:web", "L@web1,web9,db9 and web*"];
    let calls = compounds.map(|tgt| ping(tgt, "compound")).into_iter();
    let calls = calls.chain([ping("web1,web9", "list"), ping("gone", "nodegroup"), batch]);
    let native = futures_util::future::join_all(calls.map(async |call| {
        let job = robot.post("/v1/local", call).await.expect(200);
        assert_eq!((&job["status"], minions_of(&job)), (&json!("failed"), vec!["web1", "web9"]), "{job}");
        assert_eq!(job["results"]["web1"]["return"], true, "{job}");
    }));
    let compat = async {
        let mut chunk = ping("web1,web9", "list");
        chunk["client"] = "local".into();
        let silence = robot.post("/", chunk).await.expect(200)["return"][0]["web9"].take();
        assert!(silence.as_str().unwrap().starts_with("Minion did not return"), "{silence}");
    };
    let stack = async {
        run_stack(&robot, "listed", json!({"ping": {"create": ping("web1,web9", "list")}})).await;
        assert!(ends_as(&robot, "listed", "CREATE_FAILED").await.contains("web9"));
    };
    tokio::join!(native, compat, stack);

    let excluded = robot.post("/v1/local", ping("web1 and not L@db9,web9", "compound")).await.expect(200);
    assert_eq!((&excluded["status"], minions_of(&excluded)), (&json!("succeeded"), vec!["web1"]));
    // Outside the key's minions, a name that exists and one that does not are refused alike.
    let refusal = async |tgt, tgt_type| {
        let problem = robot.post("/v1/local", ping(tgt, tgt_type)).await.expect(403);
        problem["detail"].as_str().unwrap().replace(tgt, "TARGET")
    };
    let existing = refusal("web1,db1", "list").await;
    assert_eq!(refusal("web1,db9", "list").await, existing);
    assert_eq!(refusal("mixed", "nodegroup").await, existing);
}

#[tokio::test]
async fn embedded_minions_that_are_listed_and_do_not_exist_fail_a_job() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let robot = add_key(&gateway, "robot", "{'minion[19]': [test.ping]}");
    let targets = [("minion1,minion9", "list"), ("L@minion1,minion9 and G@id:minion*", "compound")];
    let cases = [&admin, &robot].into_iter().flat_map(|client| targets.map(|target| (client, target)));
    futures_util::future::join_all(cases.map(async |(client, (tgt, tgt_type))| {
        let call = json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.ping", "timeout": 1});
        let job = client.post("/v1/local", call).await.expect(200);
        assert_eq!((&job["status"], minions_of(&job)), (&json!("failed"), vec!["minion1", "minion9"]), "{job}");
    }))
    .await;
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
    let admin = gateway.admin().await;
    let robot = add_key(&gateway, "robot", "test.echo");
    let call = |fun| robot.post("/v1/local", json!({"tgt": "minion1", "fun": fun, "arg": ["private-argument"]}));
    let job = call("test.echo").await.expect(200);
    call("cmd.run").await.expect(403);
    admin.with_token("not-a-token").get("/v1/me").await.expect(401);
    admin.post("/v1/logout", json!({})).await.expect(204);

    let mut records = audit_records(&gateway, "logout").await;
    records.retain(|record| record["eauth"] != "host");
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

#[tokio::test]
async fn each_change_to_an_account_is_logged_once_whatever_the_log_level() {
    for database in [None, Some(Postgres::shared().fresh_database())] {
        let builder = Gateway::builder().embedded(1).env("SALTGATE_LOG", "error");
        let mut gateway = database.iter().fold(builder, |builder, url| builder.database(url)).start().await;
        let changes = async |gateway: &Gateway, last: &str| {
            let records = eventually("the last record", || async {
                Some(audit_records(gateway, "act").await).filter(|all| all.iter().any(|record| record["what"] == last))
            });
            let line = |record: &Value| {
                assert!(record["eauth"] == "host" && record["user"].as_str().unwrap().contains("uid "), "{record}");
                ["what", "subject", "detail"].map(|field| record[field].as_str().unwrap()).join(" ")
            };
            records.await.iter().map(line).collect::<Vec<_>>()
        };
        let run = |gateway: &Gateway, words: &str| cli(gateway, &words.split(' ').collect::<Vec<_>>());
        let key = run(&gateway, "key add ci --perms test.*").succeeded();
        for words in ["user add ann --perms test.*", "user change ann --perms @jobs --new-password", "secret rotate"] {
            run(&gateway, words).succeeded();
        }
        for failing in ["key add ci --perms .*", "user remove ghost"] {
            assert_ne!(run(&gateway, failing).status, 0);
        }
        run(&gateway, "user remove ann").succeeded();
        let logged = changes(&gateway, "remove user").await;
        assert!(logged[0].starts_with("add user admin"), "{logged:#?}");
        let expected = [
            r#"add key ci {"perms":["test.*"],"expires_at":null}"#,
            r#"add user ann {"perms":["test.*"],"expires_at":null}"#,
            r#"change user ann {"perms":["@jobs"],"new_password":true,"changed":{"perms":{"old":["test.*"],"new":["@jobs"]}}}"#,
            "rotate secret signing key {}",
            r#"remove user ann {"perms":["@jobs"],"expires_at":null}"#,
        ];
        assert_eq!(logged[1..], expected);
        assert!(!gateway.logs().contains(&key) && !gateway.logs().contains(PASSWORD));

        // What is changed while no gateway runs is logged at the next start.
        run(&gateway, "key change ci --expires never").succeeded();
        changes(&gateway, "change key").await;
        gateway.terminate().await;
        run(&gateway, "key remove ci").succeeded();
        gateway.restart().await;
        assert_eq!(
            changes(&gateway, "remove key").await.last().unwrap(),
            r#"remove key ci {"perms":["test.*"],"expires_at":null}"#
        );
        assert!(!gateway.logs().contains("add key"));
    }
}
