//! The bus: its streams, and its own socket.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpStream, UnixStream},
};

use crate::harness::{Client, Events, Gateway, Process, Salt, eventually, free_port, services::stdout_of};

/// Pushes events over the bus's socket, and waits until they are stored.
pub async fn push(gateway: &Gateway, events: impl IntoIterator<Item = (String, Value)>) {
    let mut socket = UnixStream::connect(gateway.data_dir().join("events.sock")).await.unwrap();
    let lines: String =
        events.into_iter().map(|(tag, data)| format!("{}\n", json!({"tag": tag, "data": data}))).collect();
    socket.write_all(format!("{lines}{{\"sync\": true}}\n").as_bytes()).await.unwrap();
    assert_eq!(BufReader::new(socket).lines().next_line().await.unwrap().unwrap(), r#"{"ok":true}"#);
}

pub async fn resume(client: &Client, path: &str, id: &str) -> Events {
    Events::open(client.request("GET", path).header("last-event-id", id)).await
}

fn empty(tags: &[&str]) -> Vec<(String, Value)> {
    tags.iter().map(|tag| (tag.to_string(), json!({}))).collect()
}

#[tokio::test]
async fn a_stream_carries_the_events_of_any_of_its_tags() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events?tag=ci/*/done&tag=deploy").await;
    for tag in ["ci/7/began", "ci/7/8/done", "deploy/x", "deploy"] {
        admin.post("/v1/events", json!({"tag": tag, "data": {"text": "a\n\ndata: b"}})).await.expect(202);
    }
    assert_eq!(events.next_tagged("deploy").await.data()["text"], "a\n\ndata: b");
    assert_eq!(events.seen.iter().map(|event| event.tag()).collect::<Vec<_>>(), ["ci/7/8/done", "deploy"]);
}

#[tokio::test]
async fn nobody_can_fire_an_event_as_salt_or_saltgate() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    for tag in [
        "salt/job/1/ret/web1",
        "salt/run/1/ret",
        "salt/wheel/1/ret",
        "salt/auth",
        "salt/key",
        "saltgate/stack/x",
        "20261225040856123456",
    ] {
        admin.post("/v1/events", json!({"tag": tag})).await.expect(403);
        admin.post("/v1/local", json!({"tgt": "*", "fun": "event.send", "arg": [tag]})).await.expect(403);
        admin
            .post("/v1/local", json!({"tgt": "*", "fun": "event.send", "arg": [format!("tag='{tag}'")]}))
            .await
            .expect(403);
    }
    admin.post("/v1/events", json!({"tag": "a\n\nsalt/auth"})).await.expect(422);
}

#[tokio::test]
async fn a_webhook_takes_events_unless_the_user_is_the_masters_and_each_event_names_its_sender() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let mut events = gateway.admin().await.events("/v1/events?tag=*/traced/*").await;
    let key = async |name: &str, perms: &str| {
        let client =
            gateway.client().with_token(&stdout_of(&mut gateway.command(&["key", "add", name, "--perms", perms])));
        eventually("the key to work", || async { client.get("/v1/me").await.status == 200 }).await;
        client
    };
    let tester = key("tester", "test.*").await;
    let ci = key("ci", "@events").await;
    let webops = gateway.salt_user("webops").await;
    for path in ["/hook", "/hook/traced/tester"] {
        // salt-api's routes answer a refusal with 401.
        tester.post(path, json!({})).await.expect(401);
    }
    webops.post("/v1/events", json!({"tag": "v1/traced/webops"})).await.expect(403);

    let claim = json!({"_sender": {"user": "admin", "eauth": "local"}});
    ci.post("/hook/traced/ci", claim.clone()).await.expect(200);
    webops.post("/hook/traced/webops", claim.clone()).await.expect(200);
    ci.post("/v1/events", json!({"tag": "v1/traced/ci", "data": claim})).await.expect(202);
    for (tag, user, eauth) in [
        ("salt/netapi/hook/traced/ci", "ci", "key"),
        ("salt/netapi/hook/traced/webops", "webops", "file"),
        ("v1/traced/ci", "ci", "key"),
    ] {
        let event = events.next().await.unwrap();
        let sender = &event.data()["_sender"];
        assert_eq!((event.tag(), &sender["user"], &sender["eauth"]), (tag, &json!(user), &json!(eauth)));
        let is_record = |line: &str| ["audit", tag, &format!("\"{user}\"")].iter().all(|part| line.contains(part));
        eventually("the audit record", || async { gateway.logs().lines().any(is_record) }).await;
    }
}

#[tokio::test]
async fn a_resumed_stream_goes_on_where_it_was_also_after_a_restart() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events").await;
    push(&gateway, empty(&["a", "b", "c"])).await;
    let a = events.next_tagged("a").await;
    let b = events.next_tagged("b").await;
    assert_eq!(resume(&admin, "/v1/events", &a.id).await.next().await.unwrap().id, b.id);

    gateway.restart().await;
    push(&gateway, empty(&["d"])).await;
    let mut resumed = resume(&admin, "/v1/events", &a.id).await;
    resumed.next_tagged("d").await;
    assert_eq!(resumed.seen.iter().map(|event| event.tag()).collect::<Vec<_>>(), ["b", "c", "d"]);
    assert_eq!(resumed.seen[0].id, b.id);
    assert_eq!(resume(&admin, "/v1/events?tag=x", "nonsense").await.next().await.unwrap().tag(), "saltgate/stream/gap");
}

#[tokio::test]
async fn a_stream_that_fell_behind_is_told_of_the_gap() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let mut unread = gateway.admin().await.events("/v1/events").await;
    // More than the bus keeps and the sockets hold. These are not stored, which keeps the test quick.
    let data = json!({"return": "x".repeat(4 << 20), "nocache": true});
    push(&gateway, (0..24).map(|_| ("salt/job/req/ret/edge".to_owned(), data.clone()))).await;
    push(&gateway, empty(&["last"])).await;
    unread.next_tagged("saltgate/stream/gap").await;
}

#[tokio::test]
async fn the_socket_is_private_and_names_a_bad_line_without_dropping_the_rest() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let path = gateway.data_dir().join("events.sock");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(gateway.data_dir().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let mut socket = UnixStream::connect(path).await.unwrap();
    let req =
        json!({"tag": "salt/job/req/ret/edge", "data": {"jid": "req", "fun": "a.b", "return": 1, "token": "s3cret"}});
    socket.write_all(format!("{{\"subscribe\": [\"salt/*\"]}}\r\n{{broken\n{req}\n").as_bytes()).await.unwrap();
    let mut lines = BufReader::new(socket).lines();
    let mut next = async || serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap();
    assert_eq!((next().await["ok"].take(), next().await["line"].take()), (json!(true), json!(2)));
    let event = next().await;
    assert_eq!(event["tag"], format!("salt/job/{}/ret/edge", event["data"]["jid"].as_str().unwrap()));
    assert!(!event.to_string().contains("req") && !event.to_string().contains("s3cret"), "{event}");
}

#[tokio::test]
async fn the_events_command_follows_and_fires_over_tcp_where_a_stranger_cannot() {
    let address = format!("127.0.0.1:{}", free_port());
    let gateway = Gateway::builder().embedded(1).env("SALTGATE_IPC", format!("tcp:{address}")).start().await;
    let mut follower = Process::spawn(&mut gateway.command(&["events", "ci/*", "--count", "1"]));
    eventually("the follower", || async { follower.stderr().contains("following") }).await;

    let mut stranger = TcpStream::connect(&address).await.unwrap();
    stranger.write_all(b"{\"secret\": \"guess\"}\n{\"tag\": \"ci/forged\"}\n").await.unwrap();
    assert!(BufReader::new(stranger).lines().next_line().await.unwrap().unwrap().contains("secret"));

    assert!(gateway.command(&["events", "--fire", "ci/done", "--data", r#"{"build": 7}"#]).status().unwrap().success());
    assert!(follower.exited().await.success());
    let event: Value = serde_json::from_str(&follower.stdout()).unwrap();
    assert_eq!((&event["tag"], &event["data"]["build"]), (&json!("ci/done"), &json!(7)));
}

async fn following(command: &mut std::process::Command, place: &str) -> Process {
    let follower = Process::spawn(command);
    eventually("the follower", || async { follower.stderr().contains('\n') }).await;
    assert!(follower.stderr().starts_with(&format!("following {place}")), "{}", follower.stderr());
    follower
}

#[tokio::test]
async fn the_events_command_takes_its_gateway_from_a_flag_the_environment_or_the_login() {
    let gateway = crate::client::logged_in_as_admin(Gateway::builder().embedded(1)).await;
    let url = gateway.url();
    let data_dir = gateway.data_dir();
    let follow = |first: &[&str]| gateway.command(&[first, &["ci/*", "--count", "1"]].concat());
    let without_login = gateway.scratch().join("nobody");
    let followers = [
        following(&mut follow(&["events", "--url", url]), url).await,
        following(&mut follow(&["--url", url, "events"]), url).await,
        following(&mut follow(&["events", "--remote"]), url).await,
        following(follow(&["events"]).env("SALTGATE_URL", url), url).await,
        following(&mut follow(&["events"]), "unix:").await,
        following(follow(&["events", "--data-dir", data_dir.to_str().unwrap()]).env("SALTGATE_URL", url), "unix:")
            .await,
        following(follow(&["events"]).env("SALTGATE_URL", url).env("HOME", &without_login), "unix:").await,
        following(follow(&["events"]).env("SALTGATE_DATA_DIR", gateway.scratch().join("no-gateway")), url).await,
    ];
    let fire = |more: &[&str]| gateway.command(&[&["events", "--url", url, "--fire"], more].concat());
    assert!(fire(&["other"]).status().unwrap().success());
    assert!(fire(&["ci/done", "--data", r#"{"n": 123456789012345678901234567890}"#]).status().unwrap().success());
    for mut follower in followers {
        assert!(follower.exited().await.success());
        let event: Value = serde_json::from_str(&follower.stdout()).unwrap();
        assert_eq!(json!([event["tag"], event["data"]["_sender"]["user"]]), json!(["ci/done", "admin"]));
        assert!(follower.stdout().contains(r#""n":123456789012345678901234567890"#), "{}", follower.stdout());
    }

    let refused = follow(&["events", "--url", url]).env("HOME", &without_login).output().unwrap();
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("saltgate login"));
    assert_eq!(crate::client::run(&gateway, &[&format!("--url={url}"), "--json", "jobs"]).0, 0);
}

#[tokio::test]
async fn the_events_command_prints_each_event_once_across_a_restart() {
    let mut gateway = crate::client::logged_in_as_admin(Gateway::builder().embedded(1)).await;
    let event = |tag: &str| [(tag.to_owned(), json!({}))];
    push(&gateway, event("ci/earlier")).await;
    let mut command = gateway.command(&["events", "ci/*", "--count", "2", "--remote"]);
    let mut follower = following(&mut command, gateway.url()).await;
    push(&gateway, event("ci/one")).await;
    follower.printed("ci/one").await;
    gateway.restart().await;
    push(&gateway, event("ci/two")).await;
    assert!(follower.exited().await.success());
    let tag = |line: &str| serde_json::from_str::<Value>(line).unwrap()["tag"].take();
    assert_eq!(Vec::from_iter(follower.stdout().lines().map(tag)), ["ci/one", "ci/two"]);
}
