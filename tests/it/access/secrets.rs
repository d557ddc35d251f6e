//! Passwords, tokens and keys stay out of all that saltgate sends, stores and logs.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use super::accounts::{PASSWORD, add_key, add_user};
use crate::harness::{
    Gateway, Postgres, Salt, eventually,
    gateway::ADMIN_PASSWORD,
    services::{program, stdout_of},
};

pub fn files_in(folder: &Path) -> String {
    let text = |path: &Path| match path.is_dir() {
        true => files_in(path),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned(),
    };
    fs::read_dir(folder).unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

#[tokio::test]
async fn a_refused_salt_command_leaves_no_secret_in_the_stream_the_spool_the_database_or_the_logs() {
    let salt = Salt::shared();
    let postgres = Postgres::start();
    let database = postgres.fresh_database();
    let gateway = Gateway::builder().salt(salt).database(&database).start().await;
    let admin = gateway.salt_user("admin").await;
    let robot = add_key(&gateway, "robot", "test.ping");
    let local = add_user(&gateway, "ann", "test.ping").await;
    let mut events = admin.events("/v1/events").await;
    let generate = json!({"fun": "key.gen", "kwarg": {"id_": "fresh", "keysize": 2048}});
    let generated = admin.post("/v1/wheel", generate).await.expect(200);
    let private_key = generated["results"]["master"]["return"]["priv"].as_str().unwrap().lines().nth(3).unwrap();
    let again = admin.get(&format!("/v1/jobs/{}", generated["jid"].as_str().unwrap())).await.expect(200);

    postgres.stop("");
    // The first is refused with a password in its load, and the second, after `-T`, with a token.
    for token_flag in [&[][..], &["-T"]] {
        let mut command = salt.command("salt");
        command.env("HOME", gateway.scratch()).env_remove("XDG_CONFIG_HOME");
        command.args(["-a", "file", "--username=webops", "--password=webops-pw"]);
        let output = command.args(token_flag).args(["db1", "test.echo", "refused-call"]).output().unwrap();
        assert!(format!("{output:?}").contains("Authorization error"), "{output:?}");
        events
            .next_matching(|event| event.tag().ends_with("/error") && event.json.to_string().contains("refused-call"))
            .await;
    }
    admin.post("/v1/local", json!({"tgt": "db1", "fun": "test.echo", "arg": ["last-call"]})).await.expect(200);
    let spool = files_in(&gateway.data_dir().join("spool"));
    postgres.start_again("");
    eventually("the spool to be replayed", || async { admin.get("/v1/jobs").await.status == 200 }).await;
    let dump = stdout_of(Command::new(program("pg_dump")).arg(&database));
    assert!(spool.contains("last-call") && dump.contains("last-call"));

    let read = |path: &Path| fs::read_to_string(path).unwrap().trim().to_owned();
    let cache = salt.root().join("master/var/cache/salt/master");
    let key_file = format!(".{}_key", stdout_of(Command::new("id").arg("-un")));
    let mut secrets = vec![read(&cache.join(key_file)), read(&gateway.secret_file())];
    let salt_tokens = fs::read_dir(cache.join("tokens")).unwrap();
    secrets.extend(salt_tokens.map(|file| file.unwrap().path().file_stem().unwrap().to_string_lossy().into_owned()));
    assert!(secrets.len() >= 4, "the master has the Salt tokens of admin and of `-T`");
    let known =
        ["webops-pw", "admin-pw", PASSWORD, ADMIN_PASSWORD, private_key, admin.token(), robot.token(), local.token()];
    secrets.extend(known.map(String::from));
    let stream: String = events.seen.iter().map(|event| event.json.to_string()).collect();
    let places = [
        ("stream", stream),
        ("job", again.to_string()),
        ("spool", spool),
        ("database", dump),
        ("logs", gateway.logs()),
    ];
    for (place, text) in places {
        let leaked: Vec<_> = secrets.iter().filter(|secret| text.contains(*secret)).collect();
        assert!(leaked.is_empty(), "the {place} holds {leaked:?}");
    }
}
