//! How long tokens work, and where.

mod master;
mod oidc;
mod sign_on;

use std::{collections::HashSet, fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    access::accounts::{PASSWORD, add_key, add_user, cli, code, try_login, until_refused},
    harness::{Client, Gateway, Postgres, Salt, eventually, gateway::ADMIN_PASSWORD},
};

/// A JWT's header (0) or claims (1).
fn part_of(token: &str, part: usize) -> Value {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(part).unwrap()).unwrap()).unwrap()
}

/// The token with one field changed, and its old signature.
fn with_claim(token: &str, part: usize, name: &str, value: Value) -> String {
    let mut parts: Vec<_> = token.split('.').map(String::from).collect();
    let mut fields = part_of(token, part);
    fields[name] = value;
    parts[part] = BASE64.encode(fields.to_string());
    parts.join(".")
}

async fn refused_everywhere(client: &Client, expected: &str) {
    for path in ["me", "jobs", "jobs/20261225040856123456", "minions", "running", "events"] {
        assert_eq!(code(client.get(&format!("/v1/{path}")).await, 401), expected, "{path}");
    }
    for path in ["local", "runner/async", "wheel", "returns", "events", "logout"] {
        assert_eq!(code(client.post(&format!("/v1/{path}"), json!({})).await, 401), expected, "{path}");
    }
}

async fn ping(client: &Client, tgt: &str) {
    let job = client.post("/v1/local", json!({"tgt": tgt, "fun": "test.ping"})).await.expect(200);
    assert_eq!(job["results"][tgt]["return"], true);
}

#[tokio::test]
async fn a_token_works_after_a_restart_and_a_revoked_one_stays_revoked() {
    let mut gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let kept = [gateway.admin().await, gateway.salt_user("webops").await, add_key(&gateway, "robot", "test.ping")];
    let revoked = [gateway.admin().await, gateway.salt_user("webops").await];
    for client in &revoked {
        let stream = client.events("/v1/events").await;
        client.post("/v1/logout", json!({})).await.expect(204);
        stream.until_end().await;
    }
    gateway.kill().await;
    gateway.restart().await;
    for client in kept {
        ping(&gateway.client().with_token(client.token()), "web1").await;
    }
    for client in revoked {
        refused_everywhere(&gateway.client().with_token(client.token()), "token_revoked").await;
    }
}

#[tokio::test]
async fn a_logout_lets_a_batch_finish_and_then_takes_the_salt_token_from_the_master() {
    let salt = Salt::shared();
    let gateway = Gateway::builder().salt(salt).start().await;
    let webops = gateway.salt_user("webops").await;
    let started = part_of(webops.token(), 1)["span"][0].as_f64().unwrap();
    // Its file is the one that holds the same start, as a msgpack float.
    let is_start = |bytes: &[u8]| (f64::from_be_bytes(bytes.try_into().unwrap()) * 1e6 - started).abs() < 2.0;
    let is_ours = |path: &PathBuf| fs::read(path).is_ok_and(|bytes| bytes.windows(8).any(is_start));
    let tokens = fs::read_dir(salt.root().join("master/var/cache/salt/master/tokens")).unwrap();
    let salt_token = tokens.flatten().map(|file| file.path()).find(is_ours).expect("the master has the token");

    let batch = json!({"tgt": "web*", "fun": "test.sleep", "arg": [2], "batch": 1, "timeout": 60});
    let jid = webops.post("/v1/local/async", batch).await.expect(202)["jid"].as_str().unwrap().to_owned();
    webops.post("/v1/logout", json!({})).await.expect(204);
    let job = gateway.admin().await.get(&format!("/v1/jobs/{jid}?wait=100")).await.expect(200);
    assert_eq!((&job["results"]["web1"]["return"], &job["results"]["web2"]["return"]), (&json!(true), &json!(true)));
    eventually("the Salt token to go", || async { !salt_token.exists() }).await;
}

#[tokio::test]
async fn an_open_stream_ends_when_its_token_expires() {
    let gateway = Gateway::builder().embedded(1).flag("--token-lifetime", "4s").start().await;
    let admin = gateway.admin().await;
    admin.events("/v1/events").await.until_end().await;
    refused_everywhere(&admin, "token_expired").await;
}

#[tokio::test]
async fn fifty_concurrent_logins_each_get_a_working_token_with_the_same_permissions() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let client = gateway.client();
    let webops = ("webops", "webops-pw", "file", json!([{"web*": ["test.*", "grains.*"]}]));
    let admin = (
        "admin",
        ADMIN_PASSWORD,
        "local",
        json!([".*", "@runner", "@wheel", "@jobs", "@returns", "@events", {"@saltgate": ["admin", "approve", "audit", "run.*"]}]),
    );
    for (name, password, eauth, perms) in [webops, admin] {
        let replies = join_all((0..50).map(|_| try_login(&client, name, password, Some(eauth)))).await;
        let sessions: Vec<_> = replies.into_iter().map(|reply| reply.expect(200)).collect();
        assert!(sessions.iter().all(|session| session["perms"] == perms), "{sessions:?}");
        let tokens: HashSet<_> = sessions.iter().map(|session| session["token"].as_str().unwrap()).collect();
        let clients: Vec<_> = tokens.into_iter().map(|token| client.with_token(token)).collect();
        assert_eq!(clients.len(), 50);

        // Each is a session of its own: ending one leaves the next alone.
        for client in &clients[1..] {
            assert_eq!(client.get("/v1/me").await.expect(200)["user"], name);
            client.post("/v1/logout", json!({})).await.expect(204);
        }
        ping(&clients[0], "web1").await;
    }
}

#[tokio::test]
async fn a_token_that_was_altered_or_signed_elsewhere_is_refused() {
    let start = || Gateway::builder().embedded(1).start();
    let (gateway, elsewhere) = tokio::join!(start(), start());
    let ann = add_user(&gateway, "ann", "test.ping").await;
    let unsigned = with_claim(ann.token(), 0, "alg", json!("none"));
    for token in [
        elsewhere.admin().await.token(),
        add_key(&elsewhere, "robot", ".*").token(),
        &with_claim(ann.token(), 1, "sub", json!("admin")),
        &with_claim(ann.token(), 0, "alg", json!("HS512")),
        &with_claim(ann.token(), 0, "alg", json!("RS256")),
        &with_claim(ann.token(), 0, "kid", json!("9223372036854775807")),
        &unsigned[..=unsigned.rfind('.').unwrap()],
        &ann.token()[..ann.token().len() - 1],
        "..",
    ] {
        assert_eq!(code(ann.with_token(token).get("/v1/me").await, 401), "token_invalid", "{token}");
    }
    ann.get("/v1/me").await.expect(200);
}

#[tokio::test]
async fn replicas_share_tokens_logouts_and_a_rotation_that_ends_no_session() {
    let one = Gateway::builder().embedded(1).database(Postgres::shared().fresh_database()).start().await;
    let two = Gateway::builder().embedded(1).replica_of(&one).start().await;
    let before = add_user(&one, "ann", "test.ping").await;
    let robot = add_key(&one, "robot", "test.ping");
    let mut stream = before.events("/v1/events?tag=salt/job/*/ret/*").await;

    cli(&one, &["secret", "rotate"]).succeeded();
    let after = two.client().login("ann", PASSWORD, "local").await;
    assert_ne!(part_of(before.token(), 0)["kid"], part_of(after.token(), 0)["kid"]);
    for client in [&before, &after, &robot] {
        ping(&client.at(one.url()), "minion1").await;
        ping(&client.at(two.url()), "minion1").await;
    }
    assert!(stream.next().await.is_some());

    before.at(two.url()).post("/v1/logout", json!({})).await.expect(204);
    stream.until_end().await;
    assert_eq!(code(before.get("/v1/me").await, 401), "token_revoked");
    after.at(one.url()).get("/v1/me").await.expect(200);
}

#[tokio::test]
async fn another_secret_file_is_refused_until_a_reset_which_ends_every_session() {
    let database = Postgres::shared().fresh_database();
    let first = Gateway::builder().embedded(1).database(&database).start().await;
    let admin = first.admin().await;
    let robot = add_key(&first, "robot", "test.ping");
    let secret = first.scratch().join("another");
    let second = || Gateway::builder().embedded(1).database(&database).flag("--secret-file", &secret);
    let (status, stderr) = second().refused().await;
    assert!(status.code() == Some(2) && stderr.contains("--secret-file"), "{status}: {stderr}");
    assert_eq!(cli(&first, &["secret", "rotate", "--secret-file", secret.to_str().unwrap()]).status, 2);
    admin.get("/v1/me").await.expect(200);

    cli(&first, &["secret", "reset", "--secret-file", secret.to_str().unwrap()]).succeeded();
    let second = second().start().await;
    for url in [first.url(), second.url()] {
        assert_eq!(until_refused(&admin.at(url)).await, "token_invalid");
    }
    for client in [second.admin().await, robot.at(second.url())] {
        client.get("/v1/me").await.expect(200);
    }
}

#[tokio::test]
async fn tokens_and_logins_work_on_every_replica_while_the_database_is_down() {
    let postgres = Postgres::start();
    let one = Gateway::builder().embedded(1).database(postgres.fresh_database()).start().await;
    let admin = one.admin().await;
    let revoked = one.admin().await;
    let robot = add_key(&one, "robot", "test.ping");
    revoked.post("/v1/logout", json!({})).await.expect(204);
    let two = Gateway::builder().embedded(1).replica_of(&one).start().await;

    postgres.kill("");
    for client in [&admin, &robot, &one.admin().await] {
        ping(&client.at(two.url()), "minion1").await;
    }
    assert_eq!(code(revoked.at(two.url()).get("/v1/me").await, 401), "token_revoked");
    assert_eq!(code(robot.with_token("sgk_unknown").get("/v1/me").await, 401), "token_invalid");
    assert_eq!(code(admin.post("/v1/logout", json!({})).await, 503), "database_unavailable");

    postgres.start_again("");
    eventually("the logout to be stored", || async { admin.post("/v1/logout", json!({})).await.status == 204 }).await;
    assert_eq!(until_refused(&admin.at(two.url())).await, "token_revoked");
}
