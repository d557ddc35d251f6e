//! What salt-api gets wrong, and bodies as people really send them.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{credentials, local_admin, log_in, on_shared_master, run, start};
use crate::harness::{Client, Gateway, Reply, eventually};

async fn ended(client: &Client, jid: &str) -> Value {
    client.get(&format!("/v1/jobs/{jid}?wait=100")).await.expect(200);
    client.get(&format!("/jobs/{jid}")).await.expect(200)
}

fn only_value(map: &Value) -> &Value {
    assert_eq!(map.as_object().unwrap().len(), 1, "{map}");
    map.as_object().unwrap().values().next().unwrap()
}

#[tokio::test]
async fn an_embedded_runner_gets_only_the_keywords_that_it_takes() {
    let gateway = Gateway::builder().start().await;
    let admin = log_in(&gateway, local_admin()).await;
    assert_eq!(run(&admin, json!({"client": "runner", "fun": "test.sleep", "s_time": 0, "tgt": "*"})).await, true);
    let any = run(&admin, json!({"client": "runner", "fun": "test.arg", "tgt": "*"})).await;
    assert_eq!(any["kwargs"], json!({"tgt": "*"}));
}

#[tokio::test]
async fn a_bad_lowstate_is_a_400_that_names_the_cause_and_none_of_it_runs() {
    let gateway = on_shared_master().await;
    let admin = log_in(&gateway, credentials("admin")).await;
    let good = json!({"client": "local", "tgt": "db1", "fun": "test.ping"});
    for (lowstate, cause) in [
        (json!([good, {"client": "runner", "fun": "no.such"}]), "'no.such' is not available"),
        (json!([good, {"client": "local", "fun": "test.ping"}]), "tgt"),
        (json!([good, {"client": "ssh", "tgt": "db1", "fun": "test.ping"}]), "does not have ssh"),
        (json!([1, 2]), "must be a map"),
    ] {
        let problem = admin.post("/", lowstate).await.expect(400);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    let webops = log_in(&gateway, credentials("webops")).await;
    let allowed = json!({"client": "local", "tgt": "web1", "fun": "test.ping"});
    let refusal =
        webops.post("/", json!([allowed, {"client": "wheel_async", "fun": "key.list_all"}])).await.expect(401);
    assert_eq!((&refusal["code"], &refusal["jid"]), (&json!("forbidden"), &Value::Null));
    assert_eq!(admin.get("/v1/jobs?origin=api").await.expect(200)["items"], json!([]));
}

#[tokio::test]
async fn wheel_and_runner_jobs_can_be_looked_up_with_their_results() {
    let gateway = on_shared_master().await;
    let admin = log_in(&gateway, credentials("admin")).await;

    let wheel = ended(&admin, &start(&admin, json!({"client": "wheel_async", "fun": "key.list_all"})).await).await;
    assert_eq!(wheel["info"][0]["User"], "admin");
    assert!(only_value(&wheel["return"][0])["return"]["minions"].as_array().unwrap().contains(&json!("db1")));

    let jid = start(&admin, json!({"client": "runner_async", "fun": "state.orchestrate", "mods": "hello"})).await;
    let job = ended(&admin, &jid).await;
    assert_eq!((&job["info"][0]["Function"], job["info"][0].get("Error")), (&json!("runner.state.orchestrate"), None));
    let found = run(&admin, json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": jid})).await;
    assert_eq!(found, job["return"][0]);
    let states = only_value(&only_value(&found)["return"]["data"]);
    assert_eq!(only_value(states)["result"], true);
    assert_eq!(
        admin.get("/v1/jobs?origin=api").await.json["items"].as_array().unwrap().len(),
        2,
        "a look-up is no job"
    );
}

#[tokio::test]
async fn a_jid_as_a_number_gives_the_returns_so_far_of_a_job_that_still_runs() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = log_in(&gateway, local_admin()).await;
    let first_only = format!("mkdir {}/first || sleep 100", gateway.scratch().display());
    let jid = start(&admin, json!({"client": "local_async", "tgt": "*", "fun": "cmd.run", "arg": first_only})).await;
    let look_up = format!(r#"{{"client": "runner", "fun": "jobs.lookup_jid", "jid": {jid}}}"#);
    eventually("one return", || async {
        let found = Reply::to(admin.request("POST", "/").body(look_up.clone())).await.expect(200);
        found["return"][0].as_object().unwrap().len() == 1
    })
    .await;
    assert_eq!(admin.get(&format!("/v1/jobs/{jid}")).await.json["status"], "running");
    admin.post(&format!("/v1/jobs/{jid}/cancel"), json!({})).await.expect(200);
}

#[tokio::test]
async fn stats_is_a_401_once_the_session_has_expired() {
    let gateway = Gateway::builder().flag("--token-lifetime", "2s").start().await;
    let admin = log_in(&gateway, local_admin()).await;
    let refusal = eventually("the end of the session", || async {
        Some(admin.get("/stats").await).filter(|reply| reply.status != 200)
    });
    assert_eq!(refusal.await.expect(401)["code"], "token_expired");
}

#[tokio::test]
async fn ten_thousand_requests_and_a_thousand_dropped_streams_leave_nothing_open() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = log_in(&gateway, local_admin()).await;
    let jid = start(&admin, json!({"client": "local_async", "tgt": "*", "fun": "test.ping"})).await;
    ended(&admin, &jid).await;
    let open_files = || std::fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap().count();
    let before = open_files();

    let head = |path: &str| format!("GET {path} HTTP/1.1\r\nHost: test\r\nX-Auth-Token: {}\r\n", admin.token());
    let look_up = head(&format!("/jobs/{jid}"));
    let ten = format!("{}{look_up}Connection: close\r\n\r\n", format!("{look_up}\r\n").repeat(9));
    for _ in 0..1000 {
        let mut socket = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
        let mut replies = String::new();
        socket.write_all(ten.as_bytes()).await.unwrap();
        socket.read_to_string(&mut replies).await.unwrap();
        assert_eq!(replies.matches("HTTP/1.1 200").count(), 10);

        let mut stream = tokio::net::TcpStream::connect(gateway.address()).await.unwrap();
        let mut status = [0; 12];
        stream.write_all(format!("{}\r\n", head("/events")).as_bytes()).await.unwrap();
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
    eventually("the streams to end", || async { admin.get("/metrics").await.text.contains("\nsaltgate_streams 0\n") })
        .await;
    // The database's pool may have grown by a connection or two.
    eventually("the files to close", || async { open_files() <= before + 8 }).await;
}

#[tokio::test]
async fn an_untidy_request_gets_the_reply_of_a_clean_one() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = log_in(&gateway, local_admin()).await;
    let json = "{\"client\": \"local\", \"tgt\": \"*\",\n\"fun\": \"test.echo\", \"arg\": \"žluť\"}\n";
    let yaml = "- client: local\n  tgt: '*'\n  fun: test.echo\n  arg: [žluť]\n";
    let form = "client=local&tgt=*&fun=test.echo&arg=%C5%BElu%C5%A5\n";
    for (media_type, clean) in
        [("application/json", json), ("application/x-yaml", yaml), ("application/x-www-form-urlencoded", form)]
    {
        let pieces =
            clean.as_bytes().chunks(7).map(|piece| Ok::<_, std::io::Error>(piece.to_vec())).collect::<Vec<_>>();
        for (path, media_type, body) in [
            ("/", media_type.to_owned(), reqwest::Body::from(clean)),
            ("/", media_type.to_owned(), format!("\u{feff}{clean}").into()),
            ("/", media_type.to_owned(), clean.replace('\n', "\r\n").into()),
            ("/", media_type.to_owned(), reqwest::Body::wrap_stream(futures_util::stream::iter(pieces))),
            ("/", format!("{}; Charset=\"UTF-8\"", media_type.to_uppercase()), clean.into()),
            ("//", media_type.to_owned(), clean.into()),
        ] {
            let reply = Reply::to(admin.request("POST", path).header("content-type", &media_type).body(body)).await;
            assert_eq!(reply.text, r#"{"return": [{"minion1": "\u017elu\u0165"}]}"#, "{path} {media_type}");
        }
    }
}

#[tokio::test]
async fn a_batch_with_failhard_stops_at_its_first_failure() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = log_in(&gateway, local_admin()).await;
    for (failhard, results) in [(false, 3), (true, 1)] {
        let batch = json!({"client": "local_batch", "tgt": "*", "fun": "cmd.run", "arg": "exit 1", "batch": 1, "failhard": failhard});
        assert_eq!(admin.post("/", batch).await.expect(200)["return"].as_array().unwrap().len(), results);
    }
}
