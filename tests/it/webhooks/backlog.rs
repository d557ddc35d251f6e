//! What a backlog costs, and rows that are stale or cannot be read.

use serde_json::json;

use super::{allowing_loopback, fire, make, newest_once};
use crate::harness::{Gateway, Postgres, Receiver, eventually};

fn bytes_read(gateway: &Gateway) -> u64 {
    let io = std::fs::read_to_string(format!("/proc/{}/io", gateway.pid())).unwrap();
    io.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_small_event_does_not_read_the_backlog_before_it() {
    const LARGE: u64 = 100;
    const BYTES_EACH: u64 = 300_000;
    let receiver = Receiver::start();
    let gateway = allowing_loopback().flag("--webhook-backlog", LARGE.to_string()).start().await;
    let admin = gateway.admin().await;
    make(&admin, "slow", json!({"url": receiver.url("/slow"), "tags": ["deploy/*"]})).await;
    for number in 0..LARGE {
        fire(&admin, &format!("deploy/{number}"), json!({"log": "x".repeat(BYTES_EACH as usize)})).await;
    }
    newest_once(&admin, "slow", |delivery| delivery["tag"] == format!("deploy/{}", LARGE - 1)).await;

    let before = bytes_read(&gateway);
    for dropped in 1..=3 {
        fire(&admin, "deploy/small", json!({})).await;
        eventually("the oldest to be dropped", || async {
            let hook = admin.get("/v1/webhooks/slow").await.expect(200);
            hook["dropped"] == dropped && hook["pending"] == LARGE
        })
        .await;
    }
    let read = bytes_read(&gateway) - before;
    assert!(read < LARGE * BYTES_EACH / 2, "three small events read {read} bytes");
}

#[tokio::test]
async fn a_return_is_stored_once_for_twenty_webhooks_and_its_message_goes_when_all_have_it() {
    let receiver = Receiver::start();
    let database = Postgres::shared().fresh_database();
    let mut gateway = allowing_loopback().embedded(30).database(&database).start().await;
    let admin = gateway.admin().await;
    for number in 0..20 {
        let hook = json!({"url": receiver.url(&format!("/{number}")), "tags": ["salt/job/*/ret/*"]});
        make(&admin, &format!("hook-{number}"), hook).await;
    }
    make(&admin, "slow", json!({"url": receiver.url("/slow"), "tags": ["salt/job/*/ret/*"]})).await;
    admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    for number in 0..20 {
        assert_eq!(receiver.at_least(30, &format!("/{number}")).await.len(), 30);
    }
    let is = |select: &str, wanted: &str| Postgres::shared().sql(&database, select).trim() == wanted;
    eventually("the totals", || async { is("SELECT SUM(pending), SUM(finished) FROM webhooks", "30|600") }).await;
    eventually("idle webhooks to have no work", || async {
        is("SELECT COUNT(*) FROM work WHERE kind = 'webhook'", "1")
    })
    .await;
    assert!(is("SELECT COUNT(*) FROM webhook_messages", "30"));

    // Each start sweeps at once. The first may leave the messages to the second.
    admin.delete("/v1/webhooks/slow").await.expect(204);
    for (table, left) in [("deliveries", "600"), ("webhook_messages", "0")] {
        gateway.kill().await;
        gateway.restart().await;
        eventually("the sweep", || async { is(&format!("SELECT COUNT(*) FROM {table}"), left) }).await;
    }
}

#[tokio::test]
async fn a_row_that_cannot_be_read_holds_up_no_other_and_a_stale_copy_sends_nothing() {
    let receiver = Receiver::start();
    let database = Postgres::shared().fresh_database();
    let gateway = allowing_loopback().database(&database).start().await;
    let admin = gateway.admin().await;
    let hook = |name: &str| json!({"url": receiver.url(&format!("/{name}")), "tags": ["deploy/*"]});
    make(&admin, "good", hook("good")).await;
    receiver.answer_with(503);
    for tag in ["deploy/spoilt", "deploy/whole"] {
        fire(&admin, tag, json!({})).await;
    }
    newest_once(&admin, "good", |delivery| delivery["tag"] == "deploy/whole" && delivery["attempts"][0].is_object())
        .await;
    for name in ["bad", "gone"] {
        make(&admin, name, hook(name)).await;
    }
    // No notification tells of these changes, so the gateway's copy still has the webhook that is gone.
    let spoil = r#"UPDATE webhook_messages SET message = '[' WHERE tag = '"deploy/spoilt"';
        UPDATE deliveries SET attempts = '[' WHERE tag = '"deploy/spoilt"';
        UPDATE webhooks SET selection = '[' WHERE name = 'bad';
        DELETE FROM webhooks WHERE name = 'gone'"#;
    Postgres::shared().sql(&database, spoil);
    receiver.answer_with(200);
    fire(&admin, "deploy/later", json!({})).await;
    admin.put("/v1/webhooks/good", hook("good")).await.expect(200);

    eventually("each delivery to end", || async {
        let listed = admin.get("/v1/webhooks/good/deliveries").await.expect(200);
        let statuses = Vec::from_iter(listed["items"].as_array().unwrap().iter().map(|delivery| &delivery["status"]));
        statuses == ["delivered", "delivered", "failed"]
    })
    .await;
    assert_eq!(admin.get("/v1/webhooks").await.expect(200)["items"][0]["name"], "good");
    admin.put("/v1/webhooks/bad", hook("bad")).await.expect(200);
    fire(&admin, "deploy/last", json!({})).await;
    newest_once(&admin, "bad", |delivery| delivery["tag"] == "deploy/last" && delivery["status"] == "delivered").await;
    assert!(receiver.received("/gone").is_empty());
}
