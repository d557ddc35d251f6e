//! The `ssh` client, against a real sshd.

use std::fs;

use serde_json::{Value, json};

use super::{assert_results, call, is_running};
use crate::{
    calls::{all_jobs, jid},
    harness::{Gateway, Salt, eventually, services::stdout_of},
    rules::{assert_denied, put_rules},
};

#[tokio::test]
async fn ssh_calls_reach_the_roster_within_a_users_rights_and_no_text_becomes_an_option() {
    let config = json!({"netapi_enable_clients": ["ssh"], "rosters": ["$LAB/rosters"], "ssh_priv": "$LAB/ssh/client"});
    let salt = Salt::start(
        json!({"minions": [], "ssh_hosts": ["web1", "dead1"], "master_config": config, "files": {"rosters/keep": ""}}),
    );
    let roster = fs::read_to_string(salt.config_dir().join("roster")).unwrap();
    fs::write(salt.root().join("rosters/other"), roster.replace("\"web1\"", "\"web9\"")).unwrap();
    let mut gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.salt_user("admin").await;
    let webops = gateway.salt_user("webops").await;

    let job = call(&admin, "/v1/ssh", json!({"tgt": "*", "fun": "test.ping"})).await;
    assert_results(&job, "failed", [("dead1", "failed"), ("web1", "succeeded")]);
    assert_eq!((&job["ssh"], &job["results"]["web1"]["return"]), (&json!(true), &json!(true)));

    let keeper = gateway.admin().await;
    put_rules(&keeper, json!([{"name": "no-dead", "when": {"client": "ssh", "tgt": "dead*"}, "then": "deny"}])).await;
    assert_denied(
        admin.post("/v1/ssh", json!({"tgt": "*", "fun": "test.ping"})).await,
        "no-dead denies test.ping on 2",
    );

    let planted = salt.root().join("planted");
    let hostile = [
        format!("$(touch {})", planted.display()),
        format!("x'; touch {}; echo '", planted.display()),
        "--out=txt".into(),
        "-oProxyCommand".into(),
    ];
    let job =
        call(&webops, "/v1/ssh", json!({"tgt": "web*", "fun": "test.arg", "arg": hostile, "roster": "other"})).await;
    assert_eq!(job["results"]["web9"]["return"]["args"], json!(hostile), "{job}");
    assert!(!planted.exists());
    webops.post("/v1/ssh", json!({"tgt": "*", "fun": "test.ping"})).await.expect(403);
    webops.post("/v1/ssh", json!({"tgt": "web1", "fun": "cmd.run", "arg": ["true"]})).await.expect(403);
    for (field, value) in [
        ("roster", json!("../etc/roster")),
        ("fun", json!("--version")),
        ("arg", json!(["--no-parse=x"])),
        ("tgt", json!("root@127.0.0.1")),
    ] {
        let mut body = json!({"tgt": "web1", "fun": "test.arg"});
        body[field] = value;
        admin.post("/v1/ssh", body).await.expect(422);
    }

    put_rules(&keeper, json!([])).await;

    let lowstate = async |more: Value| {
        let mut chunk = json!({"client": "ssh", "tgt": "web1", "fun": "test.echo", "arg": ["hi"]});
        chunk.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        admin.post("/", json!([chunk])).await
    };
    let answer =
        lowstate(json!({"ignore_host_keys": true, "roster": "flat"})).await.expect(200)["return"][0]["web1"].take();
    assert_eq!((&answer["return"], &answer["retcode"], &answer["id"]), (&json!("hi"), &json!(0), &json!("web1")));
    lowstate(json!({"raw_shell": true})).await.expect(401);
    for option in [
        json!({"ssh_options": ["ProxyCommand=x"]}),
        json!({"ssh_priv": "x|y"}),
        json!({"roster": "scan"}),
        json!({"ssh_timeout": "1 -oX"}),
    ] {
        lowstate(option).await.expect(400);
    }

    let endless =
        admin.post("/v1/ssh/async", json!({"tgt": "web1", "fun": "test.sleep", "arg": [20]})).await.expect(202);
    let title = format!("saltgate-ssh {}", jid(&endless));
    assert!(is_running(&title));
    assert_eq!(
        admin.post(&format!("/v1/jobs/{}/cancel", jid(&endless)), json!({})).await.expect(200)["status"],
        "cancelled"
    );
    eventually("its process to end", || async { !is_running(&title) }).await;

    // The dead host answers first. The second job is known only from the job cache.
    let by_hand = |word: &str| salt.command("salt-ssh").args(["*", "test.echo", word]).output().unwrap();
    by_hand("heard");
    gateway.kill().await;
    by_hand("missed");
    gateway.restart().await;
    let jobs = eventually("both jobs", || async {
        Some(all_jobs(&admin, "origin=master&status=failed").await).filter(|jobs| jobs.len() == 2)
    })
    .await;
    for listed in jobs {
        let job = admin.get(&format!("/v1/jobs/{}", jid(&listed))).await.expect(200);
        assert_results(&job, "failed", [("dead1", "failed"), ("web1", "succeeded")]);
        assert_eq!(
            (&job["tgt"], &job["ssh"], &job["results"]["web1"]["return"]),
            (&json!("*"), &json!(true), &job["arg"][0])
        );
        assert!(job["ended_at"].as_str() >= job["results"]["web1"]["ended_at"].as_str(), "{job}");
    }

    let mut pepper = std::process::Command::new(salt.program("pepper"));
    pepper.args([
        "-u",
        gateway.url(),
        "-a",
        "file",
        "--username=admin",
        "--password=admin-pw",
        "--client=ssh",
        "--out=json",
        "web1",
        "test.ping",
    ]);
    assert!(stdout_of(pepper.env("HOME", gateway.scratch())).contains("\"return\": true"));
}
