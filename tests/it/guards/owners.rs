//! Whose a thing is, and what becomes of it without them.

use serde_json::{Value, json};

use super::local;
use crate::{
    access::accounts::{PASSWORD, add_key, add_user, cli, ends_as, run_stack, until_refused},
    calls::{all_jobs, jid},
    harness::{Client, Gateway, Postgres, Reply},
    rollouts::{Held, act, ended, start, statuses},
};

fn ping() -> Value {
    local("*", "test.ping", json!([]))
}

async fn update(caller: &Client, name: &str) -> u16 {
    let status =
        caller.put(&format!("/v1/stacks/{name}"), json!({"resources": {"a": {"create": ping()}}})).await.status;
    if status == 202 {
        ends_as(caller, name, "UPDATE_COMPLETE").await;
    }
    status
}

#[tokio::test]
async fn a_new_key_gets_nothing_of_an_old_ones_and_a_rotated_one_keeps_all() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let first = add_key(&gateway, "ci", "test.*");
    let keyed = async |caller: &Client| {
        Reply::to(caller.request("POST", "/v1/local").header("idempotency-key", "once").json(&ping())).await.expect(200)
    };
    let job = keyed(&first).await;
    let path = format!("/v1/jobs/{}", jid(&job));
    run_stack(&first, "site", json!({"a": {"create": ping()}})).await;
    ends_as(&first, "site", "CREATE_COMPLETE").await;

    let second = first.with_token(&cli(&gateway, &["key", "rotate", "ci", "--overlap", "1h"]).succeeded());
    for holder in [&second, &first] {
        holder.get(&path).await.expect(200);
        assert_eq!(update(holder, "site").await, 202);
    }
    assert!(admin.get("/v1/keys/ci").await.expect(200)["overlap_until"].is_string());
    second.post("/v1/keys/ci/rotate", json!({})).await.expect(403);
    admin.post("/v1/keys/ci/rotate", json!({"overlap": "soon"})).await.expect(422);
    let third =
        first.with_token(admin.post("/v1/keys/ci/rotate", json!({})).await.expect(200)["token"].as_str().unwrap());
    until_refused(&first).await;
    until_refused(&second).await;
    assert_eq!(keyed(&third).await["jid"], job["jid"]);

    assert_eq!(admin.get("/v1/keys/ci").await.expect(200)["belongings"]["stacks"], json!(["site"]));
    assert!(cli(&gateway, &["key", "remove", "ci"]).text().contains("stack site runs no more calls"));
    let namesake = add_key(&gateway, "ci", "test.*");
    for path in [&path, &format!("{path}/events"), "/v1/stacks/site"] {
        namesake.get(path).await.expect(404);
    }
    assert!(all_jobs(&namesake, "").await.is_empty());
    assert_eq!(namesake.get("/v1/stacks").await.expect(200)["items"], json!([]));
    assert_eq!(update(&namesake, "site").await, 404);
    assert_ne!(keyed(&namesake).await["jid"], job["jid"]);

    let hand_to = |user: &str| {
        let mut command = gateway.command(&["stack", "take-over", "site", "--to", user, "--url", gateway.url()]);
        command.env("SALTGATE_TOKEN", admin.token()).output().unwrap().status.success()
    };
    assert!(!hand_to("key:nobody") && !hand_to("ci") && hand_to("key:ci"));
    assert_eq!(update(&namesake, "site").await, 202);
}

#[tokio::test]
async fn the_end_of_a_users_sessions_stops_their_rollouts_and_stacks() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let ann = add_user(&gateway, "ann", "['cmd.run', 'test.*']").await;
    let held = Held::new(&gateway, "log");
    let rollout = start(&ann, held.call(json!({"batch": 1}))).await;
    let steps = json!({"a": {"create": held.call(json!({"tgt": "minion1"}))},
        "b": {"depends_on": ["a"], "create": held.call(json!({}))}});
    run_stack(&ann, "site", steps).await;
    run_stack(&ann, "slowly", json!({"a": {"create": held.call(json!({"batch": 1}))}})).await;
    held.until_runs(3).await;
    admin.post("/v1/sessions/end", json!({"user": "ann", "eauth": "local"})).await.expect(204);
    until_refused(&ann).await;
    held.release();

    let rollout = ended(&admin, &rollout).await;
    assert_eq!(statuses(&rollout), "failed succeeded cancelled");
    assert!(rollout["reason"].to_string().contains("ended the sessions"), "{rollout}");
    assert!(ends_as(&admin, "site", "CREATE_FAILED").await.contains("ended the sessions"));
    assert!(ends_as(&admin, "slowly", "CREATE_FAILED").await.contains("never started"));
    assert_eq!(held.runs(), 3);

    let again = ann.login("ann", PASSWORD, "local").await;
    again.post("/v1/stacks/site/retry", json!({})).await.expect(202);
    ends_as(&again, "site", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn a_refused_retry_or_take_over_changes_nobodys_rights() {
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(2).database(&database).start().await;
    let admin = gateway.admin().await;
    let held = Held::new(&gateway, "log");
    let ann = add_user(&gateway, "ann", "cmd.run").await;
    let steps = json!({"a": {"create": held.call(json!({"tgt": "minion1"}))},
        "b": {"depends_on": ["a"], "create": held.call(json!({}))}});
    run_stack(&ann, "site", steps).await;
    held.until_runs(1).await;
    admin.post("/v1/sessions/end", json!({"user": "ann", "eauth": "local"})).await.expect(204);
    // Had it been accepted, the stack would go on with the admin behind it.
    admin.post("/v1/stacks/site/retry", json!({})).await.expect(409);
    held.release();
    assert!(ends_as(&admin, "site", "CREATE_FAILED").await.contains("ended the sessions"));

    let ci = add_key(&gateway, "ci", "test.*");
    let over = ended(&ci, &start(&ci, json!({"tgt": "*", "fun": "test.ping", "batch": 1})).await).await;
    let whose = || Postgres::shared().sql(&database, "SELECT owner, request FROM rollouts");
    let before = whose();
    act(&admin, &over, "take-over").await.expect(409);
    assert!(before.contains("ci") && whose() == before, "{before}");
}
