//! Rules bind every caller on every route, by the minions that a target means.

use std::fs;

use serde_json::{Value, json};

use crate::{
    access::accounts::{add_key, audit_records, cli},
    calls::{all_jobs, jid},
    console::run_in_node,
    harness::{Client, Gateway, Postgres, Reply, Salt, eventually, gateway::ADMIN_PASSWORD},
};

pub async fn put_rules(admin: &Client, rules: Value) {
    admin.put("/v1/rules", json!({"rules": rules})).await.expect(200);
}

#[track_caller]
pub fn assert_denied(reply: Reply, by: &str) {
    let problem = reply.expect(403);
    assert_eq!(problem["code"], "denied_by_rule");
    assert!(problem["detail"].as_str().unwrap().starts_with(&format!("the rule {by}")), "{problem}");
}

async fn local(caller: &Client, tgt: &str, fun: &str) -> Reply {
    caller.post("/v1/local", json!({"tgt": tgt, "fun": fun})).await
}

#[tokio::test]
async fn only_an_admin_replaces_the_rules_and_neither_a_mistake_nor_a_stale_copy_changes_them() {
    let mut gateway = Gateway::builder().embedded(3).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let admin = gateway.admin().await;
    let root = add_key(&gateway, "root", "['.*', '@runner', '@wheel', '@jobs']");
    let put = async |caller: &Client, tag: &str, text: &str| {
        let request = caller.request("PUT", "/v1/rules").header("content-type", "application/yaml");
        Reply::to(request.header("if-match", tag).body(text.to_owned())).await
    };
    let text = "rules:\n  - {name: no-ping, when: {fun: test.ping, more_than: 2}, then: deny}\n";
    let empty = root.get("/v1/rules").await;
    assert_eq!((empty.header("etag"), empty.text.as_str()), (Some("\"0\""), r#"{"rules":[]}"#));
    put(&root, "*", text).await.expect(403);
    assert_ne!(cli(&gateway, &["key", "add", "all", "--perms", "{'@saltgate': ['.*']}"]).status, 0);

    let keeper = add_key(&gateway, "keeper", "{'@saltgate': [admin]}");
    assert_eq!(put(&keeper, "\"0\"", text).await.header("etag"), Some("\"1\""));
    assert_eq!(put(&admin, "\"0\"", "rules: []").await.expect(412)["code"], "changed_since");
    let wrong = put(&admin, "*", "rules: [{name: a, name: b, when: {fun: 3}, then: deny}]").await.expect(422);
    assert_eq!(
        json!([wrong["errors"][0]["path"], wrong["errors"][1]["path"]]),
        json!(["rules[0].name", "rules[0].when.fun"])
    );
    let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(put(&admin, "\"1\"", &saved_on_windows).await.header("etag"), Some("\"1\""));
    let records = audit_records(&gateway, "act").await;
    assert!(records.iter().any(|record| record["user"] == "keeper" && record["subject"] == "revision 1"));

    gateway.restart().await;
    let admin = admin.at(gateway.url());
    assert_denied(local(&admin, "*", "test.ping").await, "no-ping denies test.ping on 3 minions");
    assert!(
        audit_records(&gateway, "refusal").await.iter().any(|record| record["why"].to_string().contains("no-ping"))
    );
    let can = cli(&gateway, &["user", "can", "admin", "local", "*", "test.ping"]);
    assert!(can.status == 1 && can.stdout.starts_with("no: the rule no-ping denies test.ping"), "{can:?}");

    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    let shown = cli(&gateway, &["rules", "show"]).succeeded();
    let file = gateway.scratch().join("rules.yaml");
    assert!(shown.starts_with("# revision 1\nrules:\n"), "{shown}");
    fs::write(&file, shown.replace("more_than: 2", "more_than: 3")).unwrap();
    let apply = || cli(&gateway, &["rules", "apply", "-f", file.to_str().unwrap(), "--revision", "1"]);
    assert_eq!((apply().succeeded().as_str(), apply().status), ("the rules are at revision 2", 2));
    local(&admin, "*", "test.ping").await.expect(200);
}

#[tokio::test]
async fn a_freeze_stops_calls_and_a_stacks_later_steps_but_no_cancel() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let ci = add_key(&gateway, "ci", ".*");
    let running = ci.post("/v1/local/async", json!({"tgt": "*", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    let ping = json!({"depends_on": ["gate"], "create": {"client": "local", "tgt": "*", "fun": "test.ping"}});
    let stack =
        |name| json!({"name": name, "template": {"resources": {"gate": {"create": {"wait_for": "go"}}, "ping": ping}}});
    admin.post("/v1/stacks", stack("before")).await.expect(202);

    let freeze = |name, to| json!({"name": name, "when": {"during": {"from": "2001-01-01", "to": to}}, "then": "deny"});
    put_rules(&admin, json!([freeze("past", "2002-01-01"), freeze("now", "2999-01-01")])).await;
    assert_denied(local(&admin, "*", "test.ping").await, "now");
    assert_denied(admin.post("/v1/runner/async", json!({"fun": "jobs.active"})).await, "now");
    assert_denied(admin.post("/v1/wheel", json!({"fun": "key.list_all"})).await, "now");
    assert!(admin.post("/v1/stacks", stack("during")).await.expect(422).to_string().contains("the rule now"));
    let failed = eventually("the stack to fail", || async {
        admin.post("/v1/events", json!({"tag": "go"})).await.expect(202);
        Some(admin.get("/v1/stacks/before").await.expect(200)).filter(|stack| stack["status"] != "CREATE_IN_PROGRESS")
    })
    .await;
    assert!(failed["reason"].as_str().unwrap().contains("the rule now denies test.ping"), "{failed}");

    let cancelled = admin.post(&format!("/v1/jobs/{}/cancel", jid(&running)), json!({})).await.expect(200);
    assert_eq!(cancelled["status"], "cancelled");
    assert_eq!(all_jobs(&admin, "").await.len(), 1);
}

#[tokio::test]
async fn rules_go_by_the_minions_of_a_salt_master_on_every_route() {
    let salt = Salt::start(json!({"minions": ["web1", "web2", "db1"]}));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    let masters_user = gateway.salt_user("admin").await;
    let no_db = json!({"name": "no-db", "when": {"fun": "test.arg", "tgt": "G@role:db"}, "then": "deny"});
    put_rules(&admin, json!([no_db, {"name": "slowly", "when": {"fun": "cmd.run"}, "then": {"max_batch": 1}}])).await;

    for (tgt, tgt_type) in [("*", "glob"), ("web1,db1", "list"), ("^d", "pcre"), ("not web*", "compound")] {
        let call = json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.arg"});
        assert_denied(admin.post("/v1/local", call).await, "no-db");
    }
    let several = json!({"tgt": "db1", "fun": ["test.ping", "test.arg"], "arg": [[], []]});
    assert_denied(masters_user.post("/v1/local/async", several).await, "no-db");
    for client in ["local", "local_async", "local_batch", "local_subset"] {
        let chunk = json!({"client": client, "tgt": "*", "fun": "test.arg"});
        let first = json!({"client": "local", "tgt": "*", "fun": "test.ping"});
        assert_denied(masters_user.post("/", json!([first, chunk])).await, "no-db");
    }
    assert_denied(masters_user.post("/minions", json!({"tgt": "db1", "fun": "test.arg"})).await, "no-db");
    assert!(all_jobs(&admin, "").await.is_empty());

    // The publish names the minions that were judged, and a listed name without a key still fails the job.
    let mut events = admin.events("/v1/events?tag=salt/job/*/new").await;
    let allowed = local(&masters_user, "web*", "test.arg").await.expect(200);
    let new = events.next_tagged(&format!("salt/job/{}/new", jid(&allowed))).await;
    assert_eq!(
        json!([allowed["tgt"], allowed["status"], new.data()["tgt"]]),
        json!(["web*", "succeeded", ["web1", "web2"]])
    );
    let mistyped = json!({"tgt": ["web1", "wbe2"], "tgt_type": "list", "fun": "test.arg", "timeout": 1});
    assert_eq!(admin.post("/v1/local", mistyped).await.expect(200)["results"]["wbe2"]["status"], "no_response");

    // `mkdir` fails on a minion that begins before another has ended.
    let lock = salt.root().join("lock");
    let command = format!("mkdir {0} && sleep 0.5 && rmdir {0} && echo alone", lock.display());
    let chunk = json!({"client": "local", "tgt": "*", "fun": "cmd.run", "arg": [command], "timeout": 60});
    let answers = masters_user.post("/", json!([chunk])).await.expect(200);
    assert_eq!(answers["return"], json!([{"db1": "alone", "web1": "alone", "web2": "alone"}]));
    assert_eq!(all_jobs(&admin, "fun=cmd.run").await[0]["batch"], 1);

    let config = salt.config_dir();
    let can = |tgt, fun| {
        cli(&gateway, &["user", "can", "admin", "--salt-config", config.to_str().unwrap(), "local", tgt, fun])
    };
    assert_eq!((can("web*", "test.arg").status, can("db1", "test.arg").status), (0, 1));
    assert!(can("*", "cmd.run").succeeded().ends_with("the rule slowly has it run with the batch 1"));

    fs::remove_file(salt.root().join("master/var/cache/salt/master/grains/web2.p")).unwrap();
    local(&admin, "web1", "test.arg").await.expect(200);
    assert_denied(local(&admin, "web2", "test.arg").await, "no-db");
}

#[tokio::test]
async fn rules_hold_on_every_replica_and_across_masters() {
    let named = |name| Gateway::builder().embedded(2).flag("--master-name", name);
    let east = named("east").database(Postgres::shared().fresh_database()).start().await;
    let mut west = named("west").replica_of(&east).start().await;
    let admin = east.admin().await;
    let call = async |caller: &Client, master: &str, tgt: &str, fun: &str| {
        caller.post("/v1/local", json!({"master": master, "tgt": tgt, "fun": fun})).await
    };
    eventually("both masters", || async { call(&admin, "west", "*", "test.ping").await.status == 200 }).await;
    let rules = json!([
        {"name": "wide", "when": {"fun": "test.ping", "more_than": 3}, "then": "deny"},
        {"name": "west", "when": {"fun": "test.arg", "master": "w*", "tgt": "minion2"}, "then": "deny"},
        {"name": "slowly", "when": {"fun": "grains.items"}, "then": {"max_batch": "25%"}},
    ]);
    put_rules(&admin, rules).await;
    let there = admin.at(west.url());
    eventually("the rules to hold", || async { call(&there, "*", "*", "test.ping").await.status == 403 }).await;

    assert_denied(call(&admin, "*", "*", "test.ping").await, "wide denies test.ping on 4 minions");
    assert_eq!(call(&admin, "*", "minion1", "test.ping").await.expect(200)["counts"]["succeeded"], 2);
    assert_denied(call(&admin, "west", "*", "test.arg").await, "west");
    call(&there, "east", "*", "test.arg").await.expect(200);
    let slow = call(&admin, "*", "*", "grains.items").await.expect(200);
    assert_eq!(json!([slow["batch"], slow["counts"]["succeeded"]]), json!(["25%", 4]));

    west.terminate().await;
    let partly = eventually("a call without west", || async {
        Some(call(&admin, "*", "*", "test.ping").await).filter(|reply| reply.status == 200)
    });
    let partly = partly.await.expect(200);
    assert_eq!(json!([partly["status"], partly["counts"]["succeeded"]]), json!(["failed", 2]));
}

#[tokio::test]
async fn the_console_shows_and_edits_the_rules() {
    let gateway = Gateway::builder().embedded(2).start().await;
    run_in_node(&gateway, &["rules.test.js"], gateway.scratch());
}
