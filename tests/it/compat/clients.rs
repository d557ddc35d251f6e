//! Real clients, and what they rely on.

use std::io::Read;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::connect_async;

use super::{credentials, log_in, on_shared_master, start, with};
use crate::harness::{Gateway, Reply, Salt, client::PATIENCE, eventually, services::stdout_of};

#[tokio::test]
async fn pepper_works_unchanged() {
    let gateway = on_shared_master().await;
    let cache = gateway.scratch().join("pepper-cache");
    let pepper_with = |password: &str, args: &[&str]| -> Value {
        let mut command = std::process::Command::new(Salt::shared().program("pepper"));
        command.env("HOME", gateway.scratch()).env("PEPPERCACHE", &cache).env("no_proxy", "*");
        command.args([
            "-u",
            gateway.url(),
            "-a",
            "file",
            "--username",
            "admin",
            "--password",
            password,
            "--out",
            "json",
        ]);
        serde_json::from_str(&stdout_of(command.args(args))).unwrap()
    };
    let pepper = |args: &[&str]| pepper_with("admin-pw", args);

    assert_eq!(pepper(&["db1", "test.echo", "hi"]), json!({"db1": "hi"}));
    assert_eq!(pepper(&["--fail-if-incomplete", "db1", "test.ping"]), json!({"db1": true}));
    assert_eq!(pepper(&["--batch", "1", "db1", "test.ping"]), json!({"db1": true}));
    assert_eq!(pepper(&["--client", "runner", "test.arg", "1", "a=b"]), json!({"args": [1], "kwargs": {"a": "b"}}));
    assert_eq!(pepper(&["--client", "wheel", "key.name_match", "match=db1"]), json!({"minions": ["db1"]}));
    assert_eq!(pepper(&["--run-uri", "db1", "test.ping"]), json!({"db1": true}));
    assert_eq!(pepper(&["--make-token", "db1", "test.ping"]), json!({"db1": true}));
    assert_eq!(pepper_with("not needed", &["--make-token", "db1", "test.ping"]), json!({"db1": true}));
}

/// As salt-netapi-client does it: the token in the path, a word that it is ready, and `data: ` cut off each event.
#[tokio::test]
async fn a_websocket_client_gets_the_events_of_its_job_until_it_logs_out() {
    let gateway = on_shared_master().await;
    let webops = log_in(&gateway, credentials("webops")).await;
    let (mut socket, _) = connect_async(format!("ws://{}/ws/{}", gateway.address(), webops.token())).await.unwrap();
    socket.send("websocket client ready".into()).await.unwrap();
    let call = json!({"client": "local_async", "tgt": "web1", "fun": "test.ping", "metadata": {"action": 7}});
    let jid = start(&webops, call).await;

    let mut next_text = async || loop {
        let message = tokio::time::timeout(PATIENCE, socket.next()).await.unwrap()?.ok()?;
        if message.is_text() {
            return Some(message.into_text().unwrap().to_string());
        }
    };
    assert_eq!(next_text().await.unwrap(), "server received message");
    let mut tags = Vec::new();
    while let Some(text) = next_text().await {
        let event: Value = serde_json::from_str(text.strip_prefix("data: ").unwrap()).unwrap();
        tags.push(event["tag"].as_str().unwrap().to_owned());
        if event["tag"] == format!("salt/job/{jid}/ret/web1") {
            assert_eq!((&event["data"]["return"], &event["data"]["metadata"]["action"]), (&json!(true), &json!(7)));
            webops.post("/logout", json!({})).await.expect(200);
        }
    }
    assert!(tags.contains(&format!("salt/job/{jid}/new")), "{tags:?}");
    assert!(tags.iter().all(|tag| tag.starts_with(&format!("salt/job/{jid}/"))), "{tags:?}");
}

/// These change the master, so they share one of their own.
#[tokio::test]
async fn a_webhook_fires_a_reactor_and_keys_gives_a_tarball_once() {
    let reaction = "note:\n  runner.event.send:\n    - args:\n      - tag: reacted\n      - data:\n          \
        build: {{ data['post']['build'] }}\n          headers: {{ data['headers'] | list | json }}\n";
    let salt = Salt::start(json!({
        "minions": [],
        "master_config": {"reactor": [{"salt/netapi/hook/ci/*": ["$LAB/react.sls"]}]},
        "files": {"react.sls": reaction},
    }));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = log_in(&gateway, credentials("admin")).await;
    let mut events = admin.events("/events").await;
    let hook = || {
        admin
            .request("POST", "/hook/ci/done")
            .header("x-hub-event", "push")
            .header("cookie", "a=b")
            .json(&json!({"build": 7}))
    };
    // The reactor starts some time after the master, and misses what comes before.
    let fire = eventually("the reactor", || async {
        assert_eq!(Reply::to(hook()).await.expect(200), json!({"success": true}));
        false
    });
    let reacted = tokio::select! {
        event = events.next_tagged("reacted") => event,
        () = fire => unreachable!(),
    };
    assert_eq!(reacted.data()["build"], 7);
    let headers = reacted.data()["headers"].to_string();
    assert!(
        headers.contains("X-Hub-Event") && !headers.contains("Authorization") && !headers.contains("Cookie"),
        "{headers}"
    );

    let request = with(credentials("admin"), json!({"mid": "web9"}));
    let reply = gateway.client().request("POST", "/keys").form(&request).send().await.unwrap();
    assert_eq!(reply.headers()["content-disposition"], "attachment; filename=\"saltkeys-web9.tar\"");
    let tarball = reply.bytes().await.unwrap();
    let mut files = Vec::new();
    for mut entry in tar::Archive::new(&tarball[..]).entries().unwrap().map(Result::unwrap) {
        let mut text = String::new();
        entry.read_to_string(&mut text).unwrap();
        files.push((
            entry.path().unwrap().display().to_string(),
            text.contains("PRIVATE KEY"),
            text.contains("PUBLIC KEY"),
        ));
    }
    assert_eq!(files, [("minion.pub".into(), false, true), ("minion.pem".into(), true, false)]);
    assert_eq!(admin.get("/keys").await.expect(200)["return"]["minions"], json!(["web9"]));
    let jobs = admin.get("/v1/jobs?fun=key.gen_accept").await.expect(200);
    let stored = admin.get(&format!("/jobs/{}", jobs["items"][0]["jid"].as_str().unwrap())).await.text;
    assert!(stored.contains("PUBLIC KEY") && !stored.contains("PRIVATE KEY"));
    gateway.client().post("/keys", request).await.expect(409);
}
