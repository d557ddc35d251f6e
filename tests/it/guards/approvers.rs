//! Who counts as a second person in an approval.

use serde_json::{Value, json};

use super::local;
use crate::{
    access::accounts::add_user,
    actions::set_back,
    harness::{Client, Gateway, Postgres, Salt},
    rollouts::{act, ended, start, statuses},
    rules::put_rules,
};

const ALL: &str = "['.*', {'@saltgate': [admin, approve]}]";

fn ping() -> Value {
    local("*", "test.ping", json!([]))
}

async fn ask_for(admin: &Client, approvals: usize) {
    put_rules(admin, json!([{"name": "ask", "when": {}, "then": {"approvals": approvals}}])).await;
}

async fn make_key(maker: &Client, name: &str) -> Client {
    let made = maker.post("/v1/keys", json!({"name": name, "perms": [".*", {"@saltgate": ["admin", "approve"]}]}));
    maker.with_token(made.await.expect(201)["token"].as_str().unwrap())
}

async fn remove_key(admin: &Client, name: &str) {
    admin.delete(&format!("/v1/keys/{name}")).await.expect(204);
}

#[tokio::test]
async fn one_person_with_two_logins_is_no_approver_on_a_salt_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let here = gateway.admin().await;
    let there = gateway.salt_user("admin").await;
    put_rules(&here, json!([{"name": "ask", "when": {}, "then": {"approvals": 1}}])).await;
    let job = start(&there, local("web1", "test.ping", json!([]))).await;
    act(&here, &job, "approve").await.expect(403);
    let made = here.post("/v1/keys", json!({"name": "own", "perms": [".*", {"@saltgate": ["approve"]}]})).await;
    act(&here.with_token(made.expect(201)["token"].as_str().unwrap()), &job, "approve").await.expect(403);
    let bob = add_user(&gateway, "bob", "['.*', {'@saltgate': [approve]}]").await;
    act(&bob, &job, "approve").await.expect(200);
    assert_eq!(statuses(&ended(&there, &job).await), "succeeded succeeded");
}

#[tokio::test]
async fn the_maker_of_a_removed_key_cannot_approve_its_scheduled_run() {
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = gateway.admin().await;
    let bob = add_user(&gateway, "bob", ALL).await;
    ask_for(&admin, 1).await;
    let minute = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(5)).strftime("%M");
    let action = json!({"call": ping(), "schedule": {"cron": format!("{minute} * * * *"), "catch_up": 1800}});
    make_key(&admin, "ci").await.put("/v1/actions/ping", action).await.expect(201);
    remove_key(&admin, "ci").await;

    let mut events = admin.events("/v1/events?tag=saltgate/schedule/*").await;
    set_back(&database, "ping", 1);
    let started = events.next_tagged("saltgate/schedule/ping/started").await;
    act(&admin, started.data(), "approve").await.expect(403);
    act(&bob, started.data(), "approve").await.expect(200);
    assert_eq!(statuses(&ended(&admin, started.data()).await), "succeeded succeeded");
}

#[tokio::test]
async fn a_removed_keys_approval_is_still_its_makers() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let bob = add_user(&gateway, "bob", ALL).await;
    ask_for(&admin, 2).await;
    let job = start(&add_user(&gateway, "ann", "test.*").await, ping()).await;
    act(&make_key(&admin, "bot").await, &job, "approve").await.expect(200);
    remove_key(&admin, "bot").await;

    assert!(act(&admin, &job, "approve").await.expect(409)["detail"].to_string().contains("your approval already"));
    assert_eq!(admin.get("/v1/approvals").await.expect(200)["items"], json!([]));
    act(&bob, &job, "approve").await.expect(200);
    assert_eq!(statuses(&ended(&admin, &job).await), "succeeded succeeded");
}

#[tokio::test]
async fn a_keys_key_counts_as_each_holder_of_the_first() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let bob = add_user(&gateway, "bob", ALL).await;
    ask_for(&admin, 1).await;
    make_key(&admin, "first").await;
    let rotated = bob.post("/v1/keys/first/rotate", json!({})).await.expect(200);
    let second = make_key(&bob.with_token(rotated["token"].as_str().unwrap()), "second").await;

    let job = start(&second, ping()).await;
    for holder in [&admin, &bob] {
        act(holder, &job, "approve").await.expect(403);
    }
    act(&add_user(&gateway, "eve", ALL).await, &job, "approve").await.expect(200);
}

#[tokio::test]
async fn a_call_whose_owner_is_gone_is_approved_only_after_a_take_over() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let bob = add_user(&gateway, "bob", ALL).await;
    ask_for(&admin, 1).await;
    let of_ann = start(&add_user(&gateway, "ann", "test.*").await, ping()).await;
    let of_key = start(&make_key(&admin, "ci").await, ping()).await;
    admin.post("/v1/sessions/end", json!({"user": "ann", "eauth": "local"})).await.expect(204);
    remove_key(&admin, "ci").await;

    for (job, why) in [(&of_ann, "ended the sessions of local:ann"), (&of_key, "key:ci was removed")] {
        assert!(act(&bob, job, "approve").await.expect(409)["detail"].to_string().contains(why));
    }
    act(&bob, &of_ann, "reject").await.expect(200);
    act(&admin, &of_key, "take-over").await.expect(200);
    act(&admin, &of_key, "approve").await.expect(403);
    act(&bob, &of_key, "approve").await.expect(200);
    assert_eq!(statuses(&ended(&admin, &of_key).await), "succeeded succeeded");
}
