//! Local users, API keys, and wrong passwords.

use std::{io::Write, process::Stdio};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::accounts::{PASSWORD, add_key, add_user, cli, code, try_login, until_refused};
use crate::harness::{Gateway, Reply, Salt, eventually, gateway::ADMIN_PASSWORD};

fn listed(gateway: &Gateway, kind: &str) -> Value {
    serde_json::from_str(&cli(gateway, &[kind, "list", "--json"]).succeeded()).unwrap()
}

#[tokio::test]
async fn a_change_to_a_user_holds_on_a_running_gateway() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let ann = add_user(&gateway, "ann", "test.ping").await;
    let echo = || ann.post("/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["x"]}));
    echo().await.expect(403);
    let users = listed(&gateway, "user");
    assert_eq!(
        (&users[0]["name"], &users[1]["name"], &users[1]["perms"]),
        (&json!("admin"), &json!("ann"), &json!(["test.ping"]))
    );

    // New permissions end the user's streams, and not their session.
    let stream = ann.events("/v1/events").await;
    cli(&gateway, &["user", "change", "ann", "--perms", "test.ping", "--perms", "test.echo"]).succeeded();
    stream.until_end().await;
    echo().await.expect(200);

    let mut change = gateway.command(&["user", "change", "ann", "--new-password"]);
    let mut change = change.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    change.stdin.take().unwrap().write_all(b" another one \r\n").unwrap();
    assert!(change.wait().unwrap().success());
    assert_eq!(until_refused(&ann).await, "token_revoked");
    try_login(&gateway.client(), "ann", PASSWORD, None).await.expect(401);
    let ann = gateway.client().login("ann", " another one ", "local").await;

    cli(&gateway, &["user", "change", "ann", "--perms", "[]"]).succeeded();
    assert_eq!(code(try_login(&gateway.client(), "ann", " another one ", None).await, 403), "no_permissions");
    cli(&gateway, &["user", "remove", "ann"]).succeeded();
    assert_eq!(until_refused(&ann).await, "token_revoked");
}

#[tokio::test]
async fn a_removed_user_stays_removed_even_when_the_name_is_used_again() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let first = add_user(&gateway, "ann", "test.ping").await;
    for name in ["ann", "admin"] {
        cli(&gateway, &["user", "remove", name]).succeeded();
    }
    let second = add_user(&gateway, "ann", "test.ping").await;
    assert_eq!(code(first.get("/v1/me").await, 401), "token_revoked");

    gateway.restart().await;
    let [first, second] = [first, second].map(|client| gateway.client().with_token(client.token()));
    assert_eq!(code(first.get("/v1/me").await, 401), "token_revoked");
    second.get("/v1/me").await.expect(200);
    try_login(&gateway.client(), "admin", ADMIN_PASSWORD, None).await.expect(401);
}

#[tokio::test]
async fn a_key_has_its_own_permissions_an_expiry_and_a_time_of_last_use() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let robot = add_key(&gateway, "robot", "test.ping");
    let other = add_key(&gateway, "second", "@jobs");
    assert_eq!(listed(&gateway, "key")[0]["last_used_at"], Value::Null);
    let me = robot.get("/v1/me").await.expect(200);
    let master = &robot.get("/v1/masters").await.expect(200)["items"][0]["name"];
    assert_eq!(
        me,
        json!({"user": "robot", "eauth": "key", "default_master": master, "perms": ["test.ping"], "is_admin": false,
            "rights": [], "may_call": true, "expires_at": null})
    );
    eventually("the use to be stored", || async { listed(&gateway, "key")[0]["last_used_at"].is_string() }).await;
    assert_eq!(listed(&gateway, "key")[1]["last_used_at"], Value::Null);
    let table = cli(&gateway, &["key", "list"]).succeeded();
    assert!(table.contains(r#"["@jobs"]"#) && !table.contains(robot.token()), "{table}");
    try_login(&gateway.client(), "robot", robot.token(), Some("key")).await.expect(401);
    robot.post("/v1/logout", json!({})).await.expect(422);

    cli(&gateway, &["key", "change", "robot", "--expires", "2s"]).succeeded();
    assert_eq!(until_refused(&robot).await, "token_expired");
    cli(&gateway, &["key", "change", "robot", "--expires", "never"]).succeeded();
    eventually("the key to work again", || async { robot.get("/v1/me").await.json == me }).await;

    let stream = robot.events("/v1/events").await;
    cli(&gateway, &["key", "remove", "robot"]).succeeded();
    stream.until_end().await;
    assert_eq!(until_refused(&robot).await, "token_invalid");
    other.get("/v1/me").await.expect(200);
}

#[tokio::test]
async fn a_command_with_a_mistake_names_it_and_changes_nothing() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let before = listed(&gateway, "user");
    for (args, status, said) in [
        (&["user", "add", "admin", "--perms", "test.*"][..], 1, "exists already"),
        (&["user", "add", "ann"], 2, "--perms"),
        (&["user", "add", "a\nb", "--perms", "test.*"], 2, "will not do as a name"),
        (&["user", "add", "ann", "--perms", "test.*,cmd.run"], 2, "each permission by itself"),
        (&["user", "add", "ann", "--perms", "[.*, @runner]"], 2, "quote what begins with"),
        (&["user", "change", "admin", "--perms", "("], 2, "not a regular expression"),
        (&["user", "change", "admin"], 2, "--new-password"),
        (&["user", "remove", "ghost"], 1, "no local user \"ghost\""),
        (&["key", "remove", "admin"], 1, "no API key \"admin\""),
        (&["key", "add", "ci", "--perms", "test.*", "--expires", "2020-01-01"], 2, "has passed"),
    ] {
        let output = cli(&gateway, args);
        assert!(output.status == status && output.stderr.contains(said), "{args:?}: {output:?}");
        assert_eq!(output.text().lines().count(), 1, "{output:?}");
    }
    assert_eq!((listed(&gateway, "user"), listed(&gateway, "key")), (before, json!([])));
}

#[tokio::test]
async fn a_login_without_an_eauth_goes_to_a_local_user_and_else_to_the_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let client = gateway.client();
    assert_eq!(try_login(&client, "webops", "webops-pw", None).await.expect(200)["eauth"], "file");
    assert_eq!(try_login(&client, "admin", ADMIN_PASSWORD, None).await.expect(200)["eauth"], "local");
    assert_eq!(code(try_login(&client, "admin", "admin-pw", None).await, 401), "invalid_credentials");
    assert_eq!(code(try_login(&client, "admin", "admin-pw", Some("pam")).await, 401), "invalid_credentials");
    assert_eq!(code(try_login(&client, "nobody", "nobody-pw", Some("file")).await, 403), "no_permissions");
}

#[tokio::test]
async fn wrong_passwords_are_throttled_for_each_user_and_address() {
    let gateway = Gateway::builder().embedded(1).flag("--trusted-proxies", "127.0.0.1").start().await;
    let ann = add_user(&gateway, "ann", "test.ping").await;
    let client = gateway.client();
    let from = |address: &'static str, username: &str, password: &str| {
        let request = client.request("POST", "/v1/login").header("x-forwarded-for", address);
        Reply::to(request.json(&json!({"username": username, "password": password})))
    };
    let checked = |replies: Vec<Reply>| {
        assert!(replies.iter().all(|reply| [401, 429].contains(&reply.status)), "{replies:?}");
        let last = replies.iter().rfind(|reply| reply.status == 429).expect("some are throttled");
        assert!((1..=12).contains(&last.header("retry-after").unwrap().parse::<u32>().unwrap()));
        replies.iter().filter(|reply| reply.status == 401).count()
    };

    let guesses = checked(join_all((0..60).map(|_| from("192.0.2.1", "admin", "guess"))).await);
    assert!((5..15).contains(&guesses), "{guesses}");
    from("192.0.2.1", "ann", PASSWORD).await.expect(200);
    from("192.0.2.2", "admin", ADMIN_PASSWORD).await.expect(200);

    let guesses = checked(join_all((0..100).map(|n| from("192.0.2.2", &format!("user{n}"), "guess"))).await);
    assert!((20..35).contains(&guesses), "{guesses}");
    // Someone who has logged in from there before is not locked out by their neighbours.
    from("192.0.2.2", "admin", ADMIN_PASSWORD).await.expect(200);
    ann.get("/v1/me").await.expect(200);
}
