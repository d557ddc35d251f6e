//! What stands between the network and the routes: the gate, TLS, proxies, CORS, limits and settings.

mod encodings;
mod limits;
mod log;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{Client, Gateway, Reply, eventually, free_port, gateway::saltgate};

/// All that answers without a token. A route that is added here needs a reason.
const PUBLIC: &[&str] = &[
    "POST /v1/login",
    "GET /v1/sso",
    "POST /v1/sso/begin",
    "POST /v1/sso/finish",
    "GET /healthz",
    "GET /readyz",
    "GET /openapi.yaml",
    "GET /docs",
    "GET /docs/{file}",
    "GET /ui",
    "GET /ui/",
    "GET /ui/{path}",
    // salt-api's welcome page, and its routes that take a password in the body.
    "GET /",
    "GET /login",
    "POST /login",
    "POST /token",
    "POST /run",
    "POST /keys",
    // The files of a front end such as SaltGUI.
    "GET /app",
    "GET /static/{path}",
];

/// The document has every route of the router: a unit test beside the router holds that.
#[tokio::test]
async fn every_route_but_the_public_ones_refuses_a_missing_expired_revoked_or_foreign_token() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let revoked = gateway.admin().await;
    revoked.post("/v1/logout", json!({})).await.expect(204);
    let foreign = Gateway::builder().start().await.admin().await.at(gateway.url());
    let brief = Gateway::builder().flag("--token-lifetime", "1s").start().await;
    let expired = brief.admin().await;
    eventually("the token to expire", || async { expired.get("/v1/me").await.json["code"] == "token_expired" }).await;

    let document: Value = serde_saphyr::from_str(&gateway.client().get("/openapi.yaml").await.text).unwrap();
    let mut walked = 0;
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            if PUBLIC.contains(&format!("{method} {path}").as_str()) {
                continue;
            }
            let concrete = path.replace("{jid}", "20261225040856123456").replace(['{', '}'], "");
            for (who, client) in
                [("no", &gateway.client()), ("an expired", &expired), ("a revoked", &revoked), ("a foreign", &foreign)]
            {
                let reply = Reply::to(client.request(&method, &concrete).json(&json!({}))).await;
                assert_eq!(reply.status, 401, "{method} {path} with {who} token: {}", reply.text);
            }
            walked += 1;
        }
    }
    assert!(walked > 70, "only {walked} routes");
}

#[tokio::test]
async fn tls_serves_a_new_certificate_after_sighup_and_keeps_the_old_one_for_a_bad_file() {
    let folder = tempfile::tempdir().unwrap();
    let certificate = folder.path().join("cert.pem");
    let key = folder.path().join("key.pem");
    let renew = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(&certificate, made.cert.pem()).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        reqwest::Certificate::from_pem(made.cert.pem().as_bytes()).unwrap()
    };
    let old = renew();
    let gateway = Gateway::builder().flag("--tls-cert", &certificate).flag("--tls-key", &key).start_unready().await;
    let works = async |trusted: &reqwest::Certificate| {
        Client::trusting(gateway.url(), [trusted.clone()]).request("GET", "/healthz").send().await.is_ok()
    };
    assert!(gateway.url().starts_with("https://") && works(&old).await);

    let new = renew();
    assert!(!works(&new).await);
    gateway.sighup();
    eventually("the new certificate", || works(&new)).await;

    std::fs::write(&key, "damaged").unwrap();
    gateway.sighup();
    eventually("a complaint", || async { gateway.logs().contains("keeping the TLS certificate") }).await;
    assert!(works(&new).await);
}

#[tokio::test]
async fn x_forwarded_for_counts_only_from_a_named_proxy_and_the_audit_record_has_request_id_and_jid() {
    for (proxies, believed) in [("192.0.2.1", "127.0.0.1"), ("127.0.0.0/8,192.0.2.1", "198.51.100.7")] {
        let gateway = Gateway::builder().flag("--trusted-proxies", proxies).start().await;
        let request = gateway.admin().await.request("POST", "/v1/runner").json(&json!({"fun": "test.arg"}));
        let reply = Reply::to(request.header("x-forwarded-for", "203.0.113.9, 198.51.100.7, 192.0.2.1")).await;
        let record = eventually("the audit record", || async {
            let logs = gateway.logs();
            let mut records = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            records.find(|record| record["message"] == "call")
        })
        .await;
        assert_eq!((&record["from"], &record["jid"]), (&json!(believed), &reply.json["jid"]));
        assert_eq!(record["span"]["request_id"].as_str(), reply.header("x-request-id"));
    }
}

#[tokio::test]
async fn only_listed_origins_get_cors_and_a_cookie_is_no_token() {
    let allowed = async |gateway: &Gateway, origin: &str| {
        let request = gateway.client().request("OPTIONS", "/v1/local").header("access-control-request-method", "POST");
        let reply = Reply::to(request.header("origin", origin)).await;
        assert_eq!(reply.header("access-control-allow-credentials"), None);
        reply.header("access-control-allow-origin") == Some(origin)
    };
    assert!(!allowed(&Gateway::builder().start().await, "https://a.example").await);
    let gateway = Gateway::builder().flag("--cors-origins", "https://a.example/").start().await;
    assert!(allowed(&gateway, "https://a.example").await && !allowed(&gateway, "https://b.example").await);

    let cookie = format!("session_id={}", gateway.admin().await.token());
    Reply::to(gateway.client().request("GET", "/v1/me").header("cookie", cookie)).await.expect(401);
}

#[tokio::test]
async fn a_user_at_a_limit_is_refused_until_a_place_is_free() {
    let gateway =
        Gateway::builder().flag("--max-streams-per-user", "1").flag("--max-calls-per-user", "1").start().await;
    let admin = gateway.admin().await;
    let stream = admin.events("/v1/events").await;
    let refused = admin.get("/v1/events").await;
    assert!(refused.header("retry-after").is_some());
    assert_eq!(refused.expect(429)["code"], "too_many_streams");
    drop(stream);
    eventually("a place for a stream", || async {
        admin.request("GET", "/v1/events").send().await.unwrap().status() == 200
    })
    .await;

    let sleep = json!({"tgt": "*", "fun": "test.sleep", "arg": [600]});
    let job = admin.post("/v1/local/async", sleep.clone()).await.expect(202);
    assert_eq!(admin.post("/v1/local/async", sleep.clone()).await.expect(429)["code"], "too_many_calls");
    admin.post(&format!("/v1/jobs/{}/cancel", job["jid"].as_str().unwrap()), json!({})).await.expect(200);
    eventually("a place for a call", || async { admin.post("/v1/local/async", sleep.clone()).await.status == 202 })
        .await;
}

#[tokio::test]
async fn yaml_aliases_and_regexes_cannot_blow_up_and_a_slow_head_is_cut_off() {
    let gateway = Gateway::builder().start().await;
    let mut slow = TcpStream::connect(gateway.address()).await.unwrap();
    slow.write_all(b"GET /healthz HTTP/1.1\r\nHost: a").await.unwrap();

    let admin = gateway.admin().await;
    let mut bomb = "tgt: '*'\nfun: test.arg\nkwarg:\n  l0: &l0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..10 {
        bomb += &format!("  l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(", "));
    }
    Reply::to(admin.request("POST", "/v1/local").header("content-type", "application/yaml").body(bomb))
        .await
        .expect(400);
    let regex = json!({"tgt": "((a{1000}){1000}){1000}", "tgt_type": "pcre", "fun": "test.ping"});
    assert_eq!(admin.post("/v1/local", regex).await.expect(422)["code"], "invalid_target");

    let closed = tokio::time::timeout(crate::harness::client::PATIENCE, slow.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok(), "the connection is still open");
}

/// Sends a request in two parts, as most clients do, and gives the head of the reply in lower case.
async fn exchange(connection: &mut TcpStream, head: &str, body: &[u8]) -> String {
    connection.write_all(format!("{head}\r\nHost: gate\r\n\r\n").as_bytes()).await.unwrap();
    connection.write_all(body).await.unwrap();
    let mut reply = String::new();
    while !reply.ends_with("\r\n\r\n") {
        reply.push(connection.read_u8().await.unwrap().to_ascii_lowercase().into());
    }
    let length = reply.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    connection.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
    reply
}

#[tokio::test]
async fn a_refusal_leaves_its_connection_usable_or_says_that_it_closes() {
    let gateway = Gateway::builder().flag("--max-body-size", "64KiB").start().await;
    let connect = async || TcpStream::connect(gateway.address()).await.unwrap();
    // More than the server takes in with the head.
    let body = vec![b' '; 500_000];
    let chunked = [format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n0\r\n\r\n"].concat();

    let mut kept = connect().await;
    for (path, status) in [("/v1/local", 401), ("/", 401), ("/v1/login", 413), ("/nowhere", 404)] {
        for (framing, body) in [("Content-Length: 500000", &body), ("Transfer-Encoding: chunked", &chunked)] {
            let reply = exchange(&mut kept, &format!("POST {path} HTTP/1.1\r\n{framing}"), body).await;
            assert!(reply.starts_with(&format!("http/1.1 {status}")) && !reply.contains("connection:"), "{reply}");
        }
    }
    assert!(exchange(&mut kept, "GET /healthz HTTP/1.1", b"").await.starts_with("http/1.1 200"));

    for unsent in ["Content-Length: 2000000", "Content-Length: 10", "Content-Length: 10\r\nExpect: 100-continue"] {
        let reply = exchange(&mut connect().await, &format!("POST /v1/local HTTP/1.1\r\n{unsent}"), b"").await;
        assert!(reply.starts_with("http/1.1 401") && reply.contains("connection: close"), "{reply}");
    }
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saltgate.toml");
    std::fs::write(
        &file,
        format!("\u{feff}embedded_minions = 3\r\npublic_metrics = true\r\nlisten = \"127.0.0.1:{}\"\r\n", free_port()),
    )
    .unwrap();
    let from_file = || Gateway::builder().flag("--config", &file);
    let from_environment = || from_file().env("SALTGATE_EMBEDDED_MINIONS", "2");
    for (builder, minions) in
        [(from_file().listen(None), 3), (from_environment(), 2), (from_environment().embedded(1), 1)]
    {
        let gateway = builder.start().await;
        assert_eq!(
            gateway.admin().await.get("/v1/minions").await.expect(200)["items"].as_array().unwrap().len(),
            minions
        );
        assert!(gateway.client().get("/metrics").await.text.contains("saltgate_requests_total"));
    }
}

#[test]
fn a_bad_flag_or_config_file_is_one_line_and_status_2() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |arguments: &[&str], file: &str| {
        std::fs::write(folder.path().join("c.toml"), file).unwrap();
        let output = saltgate()
            .current_dir(&folder)
            .args(["serve", "--data-dir", "data", "--config", "c.toml"])
            .args(arguments)
            .output()
            .unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.lines().count() == 1, "{arguments:?} {file}: {message}");
        message
    };
    let free = ["--listen", "127.0.0.1:0"];
    for (arguments, file, cause) in [
        (&["--lisen", "x"][..], "", "--listen"),
        (&["--listen", "nowhere"], "", "HOST:PORT"),
        (&["--listen", "0.0.0.0:0"], "", "--allow-plain-http"),
        (&["--keep-jobs", "30"], "", "30d"),
        (&["--ipc", "tcp:192.0.2.1:4000"], "", "127.0.0.1"),
        (&["--salt-config", "missing"], "", "missing"),
        (&["--tls-cert", "c.toml"], "", "--tls-key"),
        (&free, "database = \"mysql://x\"", "postgres://"),
        (&free, "returner = \"redis://x\"", "etcd://"),
        (&[], "\nlisten = ", "c.toml: line 2"),
        (&[], "lisen = \"x\"", "lisen: there is no such setting"),
        (&[], "keep_jobs = \"soon\"", "c.toml: keep_jobs"),
    ] {
        let message = refusal(arguments, file);
        assert!(message.contains(cause), "{message}");
    }
}
