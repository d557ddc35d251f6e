//! The fleet of a real master, as `salt` and `salt-call` change it.

use std::fs;

use serde_json::json;

use super::{ids, once};
use crate::{
    access::accounts::cli,
    calls::{all_jobs, jid},
    console::run_in_node,
    harness::{Client, Gateway, Salt, gateway::ADMIN_PASSWORD},
};

/// What it does hangs on the files beside it.
const SITE: &str = r#"
first: test.succeed_without_changes
{% if salt.file.file_exists('$LAB/broken') %}{{ undefined.name }}{% endif %}
{% if salt.file.file_exists('$LAB/slow') %}
wait: {cmd.run: [name: 'while [ -e $LAB/slow ]; do sleep 0.1; done']}
{% endif %}
{% if grains.role == 'db' %}
postgres: test.fail_without_changes
{% else %}
motd: {file.managed: [name: $LAB/motd, contents: hello]}
{% endif %}
"#;

async fn becomes(admin: &Client, id: &str, field: &str, value: &str) -> serde_json::Value {
    once(admin, &format!("/v1/minions/{id}"), |minion| minion[field] == value).await
}

#[tokio::test]
async fn the_three_questions_are_answered_without_a_publish_and_follow_salts_own_commands() {
    let salt = Salt::start(json!({
        "minions": ["web1", "db1"],
        "master_config": {"state_events": true, "timeout": 3, "gather_job_timeout": 5},
        "files": {"states/top.sls": "base: {'*': [site]}", "states/site.sls": SITE},
    }));
    let gateway = Gateway::builder().salt(&salt).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let admin = gateway.admin().await;
    let mut changes = admin.events("/v1/events?tag=saltgate/minion/*").await;
    assert_eq!(ids(&admin, "presence=unknown&tgt=role:*&tgt_type=grain").await, ["db1", "web1"]);

    // `salt` exits with 1, since a state fails.
    salt.command("salt").args(["--timeout=60", "*", "state.apply", "test=True"]).output().unwrap();
    assert_eq!(becomes(&admin, "web1", "health", "drifted").await["presence"], "up");
    becomes(&admin, "db1", "health", "failed").await;

    fs::write(salt.root().join("slow"), "").unwrap();
    let slow = admin.post("/v1/local/async", json!({"tgt": "web1", "fun": "state.apply"})).await.expect(202);
    let results = format!("/v1/jobs/{}/results", jid(&slow));
    once(&admin, &results, |page| page["items"][0]["progress"] == json!({"done": 1, "total": 3})).await;
    let refused = admin.post("/v1/local", json!({"tgt": "web1", "fun": "state.highstate"})).await.expect(200);
    assert!(refused.to_string().contains("is running as PID"), "{refused}");
    assert_eq!(ids(&admin, "health=drifted").await, ["web1"]);
    fs::remove_file(salt.root().join("slow")).unwrap();
    assert_eq!(becomes(&admin, "web1", "health", "in_sync").await["last_state_run"]["jid"], slow["jid"]);

    fs::write(salt.root().join("broken"), "").unwrap();
    let schedule =
        json!({"function": "state.highstate", "seconds": 3600, "run_on_start": true, "job_kwargs": {"test": true}});
    admin
        .post("/v1/local", json!({"tgt": "web1", "fun": "schedule.add", "arg": ["check"], "kwarg": schedule}))
        .await
        .expect(200);
    let run = &becomes(&admin, "web1", "health", "failed").await["last_state_run"];
    assert!(
        run["test"] == true && run["error"].as_str().unwrap().starts_with("Rendering SLS 'base:site' failed"),
        "{run}"
    );
    fs::remove_file(salt.root().join("broken")).unwrap();
    salt.salt_call("web1", &["state.apply"]);
    becomes(&admin, "web1", "health", "in_sync").await;

    salt.salt(&["db1", "grains.setval", "release", "bullseye"]);
    once(&admin, "/v1/minions?tgt=release:bullseye&tgt_type=grain", |page| page["total"] == 1).await;
    salt.kill("db1");
    admin
        .post("/v1/local", json!({"tgt": "db1", "fun": "grains.setval", "arg": ["release", "trixie"]}))
        .await
        .expect(200);
    assert_eq!(becomes(&admin, "db1", "presence", "down").await["last_jobs"]["grains.setval"]["status"], "no_response");
    changes
        .next_matching(|event| event.tag() == "saltgate/minion/db1/presence" && event.data()["presence"] == "down")
        .await;

    // The master has a folder for each job that it has published, with saltgate's own questions.
    let published = || {
        let folders = fs::read_dir(salt.root().join("master/var/cache/salt/master/jobs")).unwrap();
        folders.map(|folder| fs::read_dir(folder.unwrap().path()).unwrap().count()).sum::<usize>()
    };
    let before = published();
    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    for question in
        [&["minions", "-G", "release:bullseye"][..], &["minions", "--down"], &["minions", "--health=failed"]]
    {
        let table = cli(&gateway, &[question, &["--grains=role"]].concat()).succeeded();
        let rows = Vec::from_iter(table.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace())));
        assert!(matches!(&rows[..], [row] if matches!(row[..], ["db1", _, "down", "failed", _, "db"])), "{table}");
    }
    let fleet = cli(&gateway, &["fleet", "--by=role"]).succeeded();
    assert!(fleet.contains("1 up, 1 down") && fleet.ends_with("failed  site  postgres  1        db1"), "{fleet}");
    assert_eq!(cli(&gateway, &["minions", "web*", "--csv"]).succeeded().lines().count(), 2);
    run_in_node(&gateway, &["fleet.test.js"], gateway.scratch());
    assert_eq!(published(), before);

    // Another gateway has heard none of this. It learns the health by an import, and the presence by its pings.
    let second = Gateway::builder().salt(&salt).flag("--ping-every", "10s").start().await;
    let other = second.admin().await;
    becomes(&other, "db1", "presence", "down").await;
    assert!(ids(&other, "presence=up&health=unknown").await == ["web1"] && all_jobs(&other, "").await.is_empty());
    cli(&second, &["import", "--salt-config", salt.config_dir().to_str().unwrap(), "local_cache"]).succeeded();
    becomes(&other, "web1", "health", "in_sync").await;
    becomes(&other, "db1", "health", "failed").await;
    drop(second);

    salt.start_again("db1");
    becomes(&admin, "db1", "presence", "up").await;
    salt.salt_key(&["--delete", "db1"]);
    once(&admin, "/v1/fleet", |fleet| fleet["total"] == 1).await;
}

#[tokio::test]
async fn salt_3006s_grains_are_read_without_its_pillar() {
    let gateway = Gateway::builder().salt(Salt::shared_3006()).start().await;
    let admin = gateway.admin().await;
    assert_eq!(ids(&admin, "tgt=G@role:web and N@frontend&tgt_type=compound").await, ["web1", "web2"]);
    let grains = &admin.get("/v1/minions/db1").await.expect(200)["grains"];
    assert!(grains["saltversion"] == "3006.29" && grains.get("pillar").is_none(), "{grains}");
}

#[tokio::test]
async fn the_masters_presence_events_tell_who_is_up_without_a_job() {
    let master_config = json!({"presence_events": true, "loop_interval": 1});
    let salt = Salt::start(json!({"minions": ["web1"], "master_config": master_config}));
    let gateway = Gateway::builder().salt(&salt).start().await;
    let admin = gateway.admin().await;
    becomes(&admin, "web1", "presence", "up").await;
    salt.kill("web1");
    becomes(&admin, "web1", "presence", "down").await;
    assert!(all_jobs(&admin, "").await.is_empty());
}
