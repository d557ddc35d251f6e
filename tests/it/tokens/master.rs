//! Tokens of the master's users, on a master whose settings the test changes.

use std::{fs, process::Command};

use futures_util::future::join_all;
use serde_json::json;

use super::refused_everywhere;
use crate::{
    access::accounts::{code, try_login, until_refused},
    harness::{Gateway, Salt, eventually, services::stdout_of},
};

/// An eauth with groups and permissions of its own, as LDAP and `rest` have.
const DIRECTORY: &str = r#"
def auth(username, password):
    return password == username + "-pw"

def groups(username, **kwargs):
    return ["staff", "keyholders"] if username == "kim" else ["staff"]

def acl(username, **kwargs):
    return ["@key"] if username == "lee" else None
"#;

/// One master serves all of these, since each start of one costs seconds.
#[tokio::test]
async fn a_token_lasts_as_long_as_the_master_says_and_has_what_the_master_gives() {
    let external_auth = json!({"directory": {"keyholders%": ["@wheel"], "kim": ["test.*"]}});
    let config = json!({"token_expire": 86400, "auth_dirs": ["$LAB/auth"], "external_auth": external_auth});
    let salt = Salt::start(json!({"minions": [], "master_config": config, "files": {"auth/directory.py": DIRECTORY}}));
    a_day_long_token_works_in_its_eleventh_hour(&salt).await;
    let mut gateway = Gateway::builder().salt(&salt).start().await;
    a_token_that_the_master_has_forgotten_says_to_log_in_again(&salt, &gateway).await;
    few_of_a_flood_of_wrong_passwords_reach_the_master(&salt, &gateway).await;

    reconfigure(&salt, &mut gateway, "keep_acl_in_token: true").await;
    let lee = gateway.client().login("lee", "lee-pw", "directory").await;
    gateway.restart().await;
    let lee = gateway.client().with_token(lee.token());
    assert_eq!(lee.get("/v1/me").await.expect(200)["perms"], json!(["@key"]));
    lee.post("/v1/wheel", json!({"fun": "key.list_all"})).await.expect(200);

    reconfigure(&salt, &mut gateway, "token_expire: 2").await;
    // On a loaded machine the first login alone can take that long.
    let session = eventually("a login", || async {
        try_login(&gateway.client(), "kim", "kim-pw", None).await.json["token"].as_str().map(String::from)
    });
    let kim = gateway.client().with_token(&session.await);
    assert_eq!(until_refused(&kim).await, "token_expired");
    refused_everywhere(&kim, "token_expired").await;
}

async fn reconfigure(salt: &Salt, gateway: &mut Gateway, setting: &str) {
    let folder = salt.config_dir().join("master.d");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("test.conf"), setting).unwrap();
    salt.kill("master");
    salt.start_again("master");
    gateway.restart().await;
}

async fn a_day_long_token_works_in_its_eleventh_hour(salt: &Salt) {
    let library = salt.root().join("clock_ahead.so");
    let ahead = salt.root().join("ahead");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/tokens/clock_ahead.c");
    stdout_of(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library));
    let gateway = Gateway::builder().salt(salt).env("LD_PRELOAD", library).env("CLOCK_AHEAD", &ahead).start().await;
    let kim = gateway.client().login("kim", "kim-pw", "directory").await;
    let pass = |minutes: u32| {
        fs::write(ahead.with_extension("new"), (minutes * 60).to_string()).unwrap();
        fs::rename(ahead.with_extension("new"), &ahead).unwrap();
    };
    for minutes in [0, 10 * 60 + 30, 23 * 60 + 30] {
        pass(minutes);
        assert_eq!(kim.get("/v1/me").await.expect(200)["perms"], json!(["@wheel", "test.*"]));
        kim.post("/v1/wheel", json!({"fun": "key.list_all"})).await.expect(200);
    }
    pass(24 * 60 + 1);
    assert_eq!(code(kim.get("/v1/me").await, 401), "token_expired");
}

async fn a_token_that_the_master_has_forgotten_says_to_log_in_again(salt: &Salt, gateway: &Gateway) {
    let kim = gateway.client().login("kim", "kim-pw", "directory").await;
    let stream = kim.events("/v1/events").await;
    for file in fs::read_dir(salt.root().join("master/var/cache/salt/master/tokens")).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    let wheel = json!({"fun": "key.list_all"});
    let local = json!({"tgt": "*", "fun": "test.ping"});
    assert_eq!(code(kim.post("/v1/wheel", wheel.clone()).await, 401), "login_again");
    assert_eq!(code(kim.post("/v1/local", local).await, 401), "login_again");
    assert_eq!(until_refused(&kim).await, "login_again");
    stream.until_end().await;
    gateway.client().login("kim", "kim-pw", "directory").await.post("/v1/wheel", wheel).await.expect(200);
}

async fn few_of_a_flood_of_wrong_passwords_reach_the_master(salt: &Salt, gateway: &Gateway) {
    let client = gateway.client();
    let replies = join_all((0..200).map(|_| try_login(&client, "max", "guess", None))).await;
    let checked = replies.iter().filter(|reply| reply.status != 429).count();
    assert!((5..15).contains(&checked), "{checked} were not throttled");
    let log = fs::read_to_string(salt.root().join("master.log")).unwrap();
    // The master logs each failure twice.
    assert!((1..=2 * checked).contains(&log.matches("failure of type \"eauth\"").count()), "{log}");
    try_login(&client, "kim", "kim-pw", None).await.expect(200);
}
