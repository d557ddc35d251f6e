//! No one client, and no stranger, takes what the others need.

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{Client, Gateway, Reply, client::PATIENCE, gateway::ADMIN_PASSWORD};

#[tokio::test]
async fn a_target_over_its_budget_is_refused_and_a_pattern_for_host_names_works() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let ping = |tgt: &str, kind: &str| json!({"client": "local", "tgt": tgt, "tgt_type": kind, "fun": "test.ping"});
    for terms in [20, 200] {
        let mut call = ping(&vec![r"E@\w{60}a1"; terms].join(" or "), "compound");
        assert!(admin.post("/", call.clone()).await.expect(400)["detail"].to_string().contains("too large"));
        call.as_object_mut().unwrap().remove("client");
        let refusal = admin.post("/v1/local", call).await.expect(422);
        assert!(refusal["code"] == "invalid_target" && refusal["detail"].to_string().contains("too large"));
    }
    let reply = admin.post("/", ping(r"[\w.-]{1,253}", "pcre")).await.expect(200);
    assert_eq!(reply["return"], json!([{"minion1": true, "minion2": true}]));
}

async fn send(client: &Client, path: &str, media_type: &str, body: String) -> Reply {
    Reply::to(client.request("POST", path).header("content-type", format!("application/{media_type}")).body(body)).await
}

/// Sends a request whose body lacks its last byte, or is not sent at all.
async fn hold_back(gateway: &Gateway, head: &str, length: usize, sent: usize) -> TcpStream {
    let mut connection = TcpStream::connect(gateway.address()).await.unwrap();
    let request = format!("{head}\r\nHost: gate\r\nContent-Length: {length}\r\n\r\n{}", " ".repeat(sent));
    // A refusal may close the connection before all is written.
    let _ = connection.write_all(request.as_bytes()).await;
    connection
}

/// The status of the first reply on any of the connections.
async fn first_status(connections: &mut [TcpStream]) -> u16 {
    let status = async |connection: &mut TcpStream| {
        let mut start = [0; 12];
        connection.read_exact(&mut start).await.ok()?;
        str::from_utf8(&start[9..]).ok()?.parse().ok()
    };
    let replies: FuturesUnordered<_> = connections.iter_mut().map(status).collect();
    tokio::time::timeout(PATIENCE, replies.filter_map(std::future::ready).next()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_client_that_holds_requests_open_is_refused_and_all_others_are_served() {
    let gateway = Gateway::builder().embedded(1).flag("--trusted-proxies", "127.0.0.1").start().await;
    let admin = gateway.admin().await;
    let key = gateway.command(&["key", "add", "uploader", "--perms", "test.*"]).output().unwrap();
    assert!(key.status.success(), "{}", String::from_utf8_lossy(&key.stderr));
    let key = String::from_utf8(key.stdout).unwrap().trim().to_owned();
    let uploader = admin.with_token(&key);
    crate::harness::eventually("the key to work", || async { uploader.get("/v1/me").await.status == 200 }).await;

    let login = "POST /v1/login HTTP/1.1";
    let upload = &*format!("POST /v1/local HTTP/1.1\r\nX-Auth-Token: {key}");
    for (head, length, count) in [(login, 1 << 20, 40), (login, 10, 2100), (upload, 16 << 20, 9)] {
        let mut held = Vec::new();
        for _ in 0..count {
            held.push(hold_back(&gateway, head, length, length - 1).await);
        }
        assert_eq!(first_status(&mut held).await, 503, "{count} of {length} bytes");

        let call = json!({"tgt": "*", "fun": "test.echo", "arg": ["x".repeat(100_000)]});
        assert_eq!(admin.post("/v1/local", call).await.expect(200)["status"], "succeeded");
        let credentials = json!({"username": "admin", "password": ADMIN_PASSWORD}).to_string() + &" ".repeat(100_000);
        let elsewhere = gateway.client().request("POST", "/v1/login").header("x-forwarded-for", "192.0.2.7");
        Reply::to(elsewhere.body(credentials)).await.expect(200);
        for path in ["/healthz", "/readyz", "/ui"] {
            gateway.client().get(path).await.expect(200);
        }
    }
}

#[tokio::test]
async fn a_body_is_held_to_its_limit_in_bytes_and_in_values_however_it_is_written() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let stranger = gateway.client();
    for path in ["/run", "/login", "/token", "/keys", "/v1/login"] {
        let mut connection = [hold_back(&gateway, &format!("POST {path} HTTP/1.1"), (1 << 20) + 1, 0).await];
        assert_eq!(first_status(&mut connection).await, 413, "{path}");
    }
    let run =
        json!({"client": "local", "tgt": "*", "fun": "test.ping", "username": "admin", "password": ADMIN_PASSWORD});
    send(&admin, "/run", "json", run.to_string() + &" ".repeat(2 << 20)).await.expect(200);

    let aliases = |count| format!("[&a {}{}]", "x".repeat(100_000), ", *a".repeat(count));
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let call = |list: String| format!("tgt: nobody\nfun: test.ping\narg: {list}");
    let form = format!("arg={}&", aliases(6).replace('&', "%26")).repeat(2);
    for (client, path, media_type, body, cause) in [
        (&admin, "/v1/local", "yaml", call(aliases(600)), "aliases"),
        (&admin, "/", "x-yaml", call(aliases(600)), "aliases"),
        (&admin, "/v1/stacks", "x-www-form-urlencoded", call(aliases(600)), "aliases"),
        (&stranger, "/v1/login", "yaml", call(aliases(11)), "aliases"),
        (&stranger, "/login", "x-www-form-urlencoded", form, "aliases"),
        (&admin, "/v1/local", "json", format!(r#"{{"arg": {}}}"#, zeros(524_288)), "524288 values"),
        (&admin, "/v1/local", "yaml", call(format!("['x={}']", zeros(524_288))), "524288 values"),
        (&admin, "/", "x-yaml", call(format!("['x={0}', '{0}']", aliases(100))), "aliases"),
        (&admin, "/v1/stacks", "json", zeros(524_288), "524288 values"),
        (&admin, "/hook", "json", zeros(524_288), "524288 values"),
        (&stranger, "/run", "json", zeros(32_768), "32768 values"),
        (&stranger, "/run", "x-yaml", zeros(32_768), "32768 values"),
        (&stranger, "/run", "x-www-form-urlencoded", format!("arg={}", zeros(32_769)), "32768 values"),
        (&stranger, "/v1/login", "x-www-form-urlencoded", "a=1&".repeat(32_768), "32768 values"),
    ] {
        let reply = send(client, path, media_type, body).await;
        assert!(reply.status == 413 && reply.text.contains(cause), "{path} {media_type}: {:.300}", reply.text);
    }
    for list in [aliases(20), zeros(251_000)] {
        assert_eq!(send(&admin, "/v1/local", "yaml", call(list)).await.expect(422)["code"], "no_minions_matched");
    }
}

#[tokio::test]
async fn a_head_may_have_64_kib() {
    let gateway = Gateway::builder().start().await;
    for (padding, status) in [(65_000, 200), (66_000, 431)] {
        let head = format!("GET /healthz HTTP/1.1\r\nX-Padding: {}", "x".repeat(padding));
        assert_eq!(first_status(&mut [hold_back(&gateway, &head, 0, 0).await]).await, status);
    }
}
