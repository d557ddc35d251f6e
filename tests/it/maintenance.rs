//! Keeping the database: purges, retention, its size, and the conversion of an earlier release's history.

mod restores;

use std::process::Command;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    access::{
        accounts::{add_key, cli},
        secrets::files_in,
    },
    administration::trail,
    answers::{changes, post, state_run},
    calls::{all_jobs, jid},
    harness::{
        Client, Etcd, Gateway, Postgres, Receiver, eventually,
        services::{program, stdout_of},
    },
    webhooks::{allowing_loopback, newest_once},
};

const SECRET: &str = "hunter2-planted";

/// Sends events to the bus's socket, and waits until they are stored.
pub async fn push(gateway: &Gateway, events: impl IntoIterator<Item = Value>) {
    let mut socket = tokio::net::UnixStream::connect(gateway.data_dir().join("events.sock")).await.unwrap();
    let lines = String::from_iter(events.into_iter().chain([json!({"sync": true})]).map(|line| format!("{line}\n")));
    socket.write_all(lines.as_bytes()).await.unwrap();
    assert_eq!(BufReader::new(socket).lines().next_line().await.unwrap().unwrap(), r#"{"ok":true}"#);
}

/// Plants a password wherever a job can put one, purges, and checks all that the API shows. `other` may be a replica.
async fn plant_and_purge(gateway: &Gateway, other: &Client) {
    let admin = gateway.admin().await;
    let receiver = Receiver::start();
    receiver.answer_with(503);
    admin.put("/v1/webhooks/all", json!({"url": receiver.url("/"), "tags": ["salt/job/*"]})).await.expect(201);
    let mut leaking = state_run(&[
        ("/etc/app", true, json!({"diff": SECRET})),
        (SECRET, true, json!({})),
        (&format!("x{SECRET}"), false, json!({})),
    ]);
    leaking["file_|-conf_|-/srv_|-recurse"] = json!({"result": true, "changes": {format!("/srv/{SECRET}"): {}}});
    let kept = state_run(&[("/etc/app", true, json!({"diff": "harmless"}))]);
    let kept_job = post(&admin, "web1", "state.apply", json!([]), kept.clone()).await;
    let run = post(&admin, "web1", "state.apply", json!([]), leaking).await;
    let broken =
        post(&admin, "web2", "state.apply", json!([]), json!([format!("Rendering failed near {SECRET}")])).await;
    let check = json!({"fun": "test.echo", "arg": [SECRET], "timeout": 60});
    let rollout = json!({"tgt": "*", "fun": "test.echo", "arg": [SECRET], "batch": 1, "check": check, "metadata": {"why": SECRET}});
    let rollout = jid(&admin.post("/v1/local", rollout).await.expect(200)).to_owned();
    let a_check = all_jobs(&admin, &format!("parent={rollout}")).await.remove(0);
    let running =
        admin.post("/v1/local/async", json!({"tgt": "minion1", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    newest_once(&admin, "all", |delivery| delivery["status"] == "pending").await;
    other.get(&format!("/v1/jobs/{run}")).await.expect(200);

    add_key(gateway, "root", "['.*', '@jobs']").delete(&format!("/v1/jobs/{run}")).await.expect(403);
    for refused in [&running, &a_check] {
        admin.delete(&format!("/v1/jobs/{}", jid(refused))).await.expect(409);
    }
    for (job, count) in [(&run, 1), (&broken, 1), (&rollout, 3)] {
        let purged = admin.delete(&format!("/v1/jobs/{job}")).await.expect(200);
        assert_eq!(purged["purged"].as_array().unwrap().len(), count, "{purged}");
        admin.delete(&format!("/v1/jobs/{job}")).await.expect(404);
        eventually("the other replica to hear", || async { other.get(&format!("/v1/jobs/{job}")).await.status == 404 })
            .await;
    }
    // A return that comes late, or from a job cache, is not stored.
    push(
        gateway,
        [json!({"tag": format!("salt/job/{run}/ret/web9"), "data": {"fun": "state.apply", "return": SECRET}})],
    )
    .await;

    for path in ["/v1/jobs", "/v1/changes", "/v1/audit", "/v1/minions/web2", "/v1/fleet/states"] {
        for reader in [&admin, other] {
            eventually(path, || async { !reader.get(path).await.expect(200).to_string().contains(SECRET) }).await;
        }
    }
    assert_eq!(admin.get(&format!("/v1/jobs/{kept_job}")).await.expect(200)["results"]["web1"]["return"], kept);
    assert_eq!(changes(&admin, "name=*a*").await, ["web1 /etc/app"]);
    let records = trail(&admin, &format!("jid={rollout}")).await;
    let words = Vec::from_iter(records.iter().map(|own| json!([own["what"], own["user"], own["status"]])));
    assert_eq!(json!(words), json!([["call", "admin", "succeeded"], ["purge", "admin", null]]));
}

#[tokio::test]
async fn a_purged_password_is_in_no_file_and_no_new_backup() {
    let gateway = allowing_loopback().embedded(2).start().await;
    plant_and_purge(&gateway, &gateway.admin().await).await;
    let backups = tempfile::tempdir().unwrap();
    cli(&gateway, &["backup", backups.path().join("new").to_str().unwrap()]).succeeded();
    for folder in [backups.path(), &gateway.data_dir()] {
        let content = files_in(folder);
        assert!(content.contains("harmless") && !content.contains(SECRET), "{}", folder.display());
    }
}

#[tokio::test]
async fn a_purged_password_is_in_no_table_and_on_no_replica_on_postgres() {
    let database = Postgres::shared().fresh_database();
    let gateway = allowing_loopback().embedded(2).database(&database).start().await;
    let replica = allowing_loopback().embedded(2).replica_of(&gateway).start().await;
    plant_and_purge(&gateway, &replica.admin().await).await;
    let dump = stdout_of(Command::new(program("pg_dump")).arg(&database));
    assert!(dump.contains("harmless") && !dump.contains(SECRET));
}

#[tokio::test]
async fn a_purged_password_is_in_no_key_on_etcd() {
    let etcd = Etcd::start(json!({}));
    let gateway = allowing_loopback().embedded(2).flag("--returner", etcd.url()).start().await;
    plant_and_purge(&gateway, &gateway.admin().await).await;
    let keys =
        stdout_of(Command::new(program("etcdctl")).args(["--endpoints", &etcd.endpoints()[0], "get", "--prefix", "/"]));
    assert!(keys.contains("harmless") && !keys.contains(SECRET));
}

#[tokio::test]
async fn the_file_shrinks_as_jobs_expire_and_its_size_is_told() {
    let gateway = Gateway::builder().embedded(1).flag("--keep-jobs", "4s").start().await;
    let admin = gateway.admin().await;
    let file = gateway.data_dir().join("saltgate.db");
    let size = async || {
        let metrics = admin.get("/metrics").await.text;
        assert!(metrics.contains("\nsaltgate_store_free_bytes{"));
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("saltgate_store_bytes{store=\"database\"} ")?.parse::<u64>().ok())
            .unwrap()
    };
    let empty = size().await;
    let large = |number| json!({"tag": "salt/job/req/ret/web1", "data": {"fun": "cmd.run", "return": format!("{number}{}", "x".repeat(1 << 20))}});
    push(&gateway, (0..6).map(large)).await;
    assert!(size().await > empty + (3 << 20));
    eventually("the file to shrink", || async {
        size().await.max(file.metadata().unwrap().len()) < empty + (512 << 10)
    })
    .await;

    // An hour ago it had far less than the disk has free.
    let earlier = "INSERT INTO database_sizes VALUES ((strftime('%s') - 3600) * 1000000, -1e15)";
    stdout_of(Command::new(program("sqlite3")).args(["-cmd", ".timeout 60000"]).arg(&file).arg(earlier));
    let checked = cli(&gateway, &["check"]);
    assert!(checked.status != 0 && checked.stdout.contains("FAILED  size: the database takes"), "{}", checked.stdout);
    assert!(admin.get("/metrics").await.text.contains("\nsaltgate_store_daily_growth_bytes{"));
}
