//! The log and its audit trail, under any setting and with any reader.

use std::process::Stdio;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::{Client, Gateway, Reply, client::PATIENCE, eventually, gateway::ADMIN_PASSWORD};

#[tokio::test]
async fn no_log_setting_turns_the_audit_trail_off() {
    for setting in ["warn", "off", "", "audit=off", "error,audit[{user}]=off,[{user}]=off,aud=off", "=!="] {
        let gateway = Gateway::builder().env("SALTGATE_LOG", setting).start().await;
        let reply = gateway.admin().await.post("/v1/runner", json!({"fun": "test.arg"})).await;
        let record = eventually(&format!("the audit record with {setting:?}"), || async {
            let logs = gateway.logs();
            logs.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok())
                .find(|line| line["message"] == "call")
        })
        .await;
        assert_eq!(record["span"]["request_id"].as_str(), reply.header("x-request-id"));
        assert_eq!(gateway.logs().contains("listening"), setting == "=!=", "{setting}");
    }
}

#[tokio::test]
async fn a_stalled_reader_of_the_log_stops_no_request_and_loses_no_audit_record() {
    const REFUSALS: usize = 9000;
    let builder = Gateway::builder().env("SALTGATE_LOG", "saltgate=debug");
    let mut serve = tokio::process::Command::from(builder.with_serve_flags("serve"));
    let mut gateway = serve.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let greeting = BufReader::new(gateway.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let stranger = Client::new(greeting.strip_prefix("saltgate is listening on ").unwrap());

    // Each leaves an ordinary line and an audit record.
    let refusal = |_| Reply::to(stranger.request("GET", "/v1/me").header("x-request-id", "x".repeat(64)));
    let replies = stream::iter(0..REFUSALS).map(refusal).buffer_unordered(8);
    assert!(replies.all(|reply| async move { reply.status == 401 }).await);
    let admin = stranger.login("admin", ADMIN_PASSWORD, "local").await;
    admin.post("/v1/runner", json!({"fun": "test.arg"})).await.expect(200);
    let metrics = admin.get("/metrics").await.text;
    assert!(metrics.contains("audit_records_dropped_total 0") && !metrics.contains("log_lines_dropped_total 0"));

    let mut lines = BufReader::new(gateway.stderr.take().unwrap()).lines();
    let mut messages = Vec::new();
    while messages.last() != Some(&json!("log lost")) {
        let line = tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        messages.push(serde_json::from_str::<Value>(&line).unwrap()["message"].take());
    }
    let count = |wanted| messages.iter().filter(|message| *message == wanted).count();
    assert_eq!((count("refusal"), count("login"), count("call")), (REFUSALS, 1, 1));
}
