//! Backups, what is held after a restore, and the move from SQLite to Postgres.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    access::accounts::{add_key, add_user, cli, until_refused},
    access::secrets::files_in,
    administration::trail,
    answers::{post, state_run},
    calls::jid,
    fleet::once,
    harness::{
        Client, Gateway, Postgres, Receiver, Reply, eventually,
        gateway::ADMIN_PASSWORD,
        services::{program, stdout_of},
    },
    rules::{assert_denied, put_rules},
    webhooks::allowing_loopback,
};

/// What is done before a backup, and undone after it.
struct Scene {
    admin: Client,
    removed: Client,
    narrowed: Client,
    /// A session that is logged out, and one that an admin ends.
    sessions: [Client; 2],
    purged: String,
    /// A key's token before a rotation with an overlap.
    rotated: Client,
    /// Of a webhook that has no backlog.
    receiver: Receiver,
    /// Two rollouts that are due after the backup.
    cancelled: String,
    wanted: String,
    due: Timestamp,
    log: PathBuf,
}

impl Scene {
    async fn set(gateway: &Gateway) -> Self {
        let admin = gateway.admin().await;
        let log = gateway.scratch().join("log");
        let removed = add_key(gateway, "removed", "['.*']");
        let narrowed = add_key(gateway, "narrowed", "['.*']");
        let sessions = [gateway.admin().await, add_user(gateway, "ann", "['.*']").await];
        let rotated = add_key(gateway, "rotated", "['.*']");
        // Enough to fill several pages of SQLite's.
        let names = Vec::from_iter((0..50).map(|number| format!("/etc/app/{number}")));
        let leak = state_run(&Vec::from_iter(names.iter().map(|name| (&**name, true, json!({"diff": "planted"})))));
        let purged = format!("/v1/jobs/{}", post(&admin, "web1", "state.apply", json!([]), leak).await);
        admin.put("/v1/actions/ping", json!({"call": {"tgt": "*", "fun": "test.ping"}})).await.expect(201);
        put_rules(&admin, json!([{"name": "old", "when": {"fun": "file.*"}, "then": "deny"}])).await;
        let receiver = Receiver::start();
        let webhook = json!({"url": receiver.url("/"), "tags": ["salt/job/*/new"]});
        admin.put("/v1/webhooks/idle", webhook).await.expect(201);
        let due = Timestamp::now() + SignedDuration::from_secs(6);
        let rollout = async |word: &str| {
            let command = format!("echo {word} >> {}", log.display());
            let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "not_before": due.to_string()});
            format!("/v1/jobs/{}", jid(&admin.post("/v1/local/async", call).await.expect(202)))
        };
        let [cancelled, wanted] = [rollout("cancelled").await, rollout("wanted").await];
        Self { admin, removed, narrowed, sessions, purged, rotated, receiver, cancelled, wanted, due, log }
    }

    async fn undo(&self) {
        self.admin.delete("/v1/keys/removed").await.expect(204);
        Reply::to(self.admin.request("PATCH", "/v1/keys/narrowed").json(&json!({"perms": ["test.ping"]})))
            .await
            .expect(200);
        self.sessions[0].post("/v1/logout", json!({})).await.expect(204);
        self.admin.post("/v1/sessions/end", json!({"user": "ann", "eauth": "local"})).await.expect(204);
        self.admin.post("/v1/keys/rotated/rotate", json!({"overlap": 3600})).await.expect(200);
        self.admin.delete(&self.purged).await.expect(200);
        put_rules(&self.admin, json!([{"name": "new", "when": {"fun": "test.echo"}, "then": "deny"}])).await;
    }

    async fn assert_still_undone(&self, gateway: &Gateway) {
        for session in &self.sessions {
            until_refused(session).await;
        }
        assert_denied(self.admin.post("/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["x"]})).await, "new");
        self.admin.get(&self.purged).await.expect(404);
        once(&self.admin, "/v1/changes", |page| page["items"] == json!([])).await;
        let purge = format!("purge&jid={}", &self.purged["/v1/jobs/".len()..]);
        for (what, count) in
            [("replace+rules", 1), (&purge, 1), ("end+sessions", 1), ("remove+key", 1), ("change+key", 2)]
        {
            assert_eq!(trail(&self.admin, &format!("user=host:saltgate&what={what}")).await.len(), count, "{what}");
        }
        self.rotated.get("/v1/me").await.expect(200);
        let bot = add_key(gateway, "bot", "[{'@saltgate': [run.ping]}]");
        bot.post("/v1/actions/ping/run", json!({})).await.expect(409);
    }

    async fn assert_held_until_resumed(&self, gateway: &Gateway) {
        let Self { admin, cancelled, wanted, .. } = self;
        let restore = once(admin, "/v1/restore", |restore| restore["went_back_to"].is_string()).await;
        let held = [cancelled, wanted].map(|path| json!({"kind": "rollout", "name": path.rsplit('/').next()}));
        assert_eq!(restore["held"], json!([held[0], held[1], {"kind": "webhook", "name": "idle"}]));
        until_refused(&self.removed).await;
        once(&self.narrowed, "/v1/me", |me| me["perms"] == json!(["test.ping"])).await;
        once(admin, "/readyz", |ready| ready["parts"]["work"] == "held after a restore").await;
        assert!(
            cli(gateway, &["check"]).stdout.contains("FAILED  restore:") && gateway.logs().contains("has gone back")
        );
        assert_eq!(trail(admin, "what=restore").await.len(), 1);
        self.assert_still_undone(gateway).await;

        // New work goes on, and by its end the held work is overdue.
        let later = Timestamp::now().max(self.due) + SignedDuration::from_secs(2);
        let new =
            admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping", "not_before": later.to_string()})).await;
        let new = format!("/v1/jobs/{}?wait=100", jid(&serde_json::from_str(&new.text).unwrap()));
        assert_eq!(admin.get(&new).await.expect(200)["status"], "succeeded");
        assert_eq!(admin.post(&format!("{cancelled}/cancel"), json!({})).await.expect(200)["status"], "cancelled");
        assert!(!self.log.exists());
        let is_delivered = || self.receiver.received("/").iter().any(|own| own.json.to_string().contains("test.ping"));
        assert!(!is_delivered());

        self.narrowed.post("/v1/restore/resume", json!({})).await.expect(403);
        cli(gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
        assert!(cli(gateway, &["jobs"]).stderr.contains("unfinished work is held"));
        assert_eq!(cli(gateway, &["restore", "--resume"]).succeeded(), "The work goes on.");
        assert_eq!(admin.get(&format!("{wanted}?wait=100")).await.expect(200)["status"], "succeeded");
        assert_eq!(fs::read_to_string(&self.log).unwrap(), "wanted\n");
        eventually("the held delivery", || async { is_delivered() }).await;
        admin.post("/v1/restore/resume", json!({})).await.expect(409);
    }
}

fn put_back(backup: &Path, gateway: &Gateway) {
    for file in ["saltgate.db-wal", "saltgate.db-shm"] {
        let _ = fs::remove_file(gateway.data_dir().join(file));
    }
    fs::copy(backup, gateway.data_dir().join("saltgate.db")).unwrap();
}

#[tokio::test]
async fn after_a_restore_revoked_access_stays_revoked_and_work_is_held() {
    let mut gateway = allowing_loopback().embedded(1).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let scene = Scene::set(&gateway).await;
    gateway.freeze().await;
    let backup = gateway.scratch().join("backup");
    cli(&gateway, &["backup", backup.to_str().unwrap()]).succeeded();
    gateway.thaw();
    scene.undo().await;
    gateway.kill().await;
    let _ = fs::remove_file(&scene.log);
    put_back(&backup, &gateway);
    gateway.restart().await;
    scene.assert_held_until_resumed(&gateway).await;
    gateway.restart().await;
    assert!(!files_in(&gateway.data_dir()).contains("planted"));
    assert_eq!(scene.admin.get("/v1/restore").await.expect(200)["went_back_to"], Value::Null);
}

#[tokio::test]
async fn a_restore_under_a_running_gateway_is_noticed_on_postgres() {
    let postgres = Postgres::shared();
    let database = postgres.fresh_database();
    let mut gateway =
        allowing_loopback().embedded(1).database(&database).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let scene = Scene::set(&gateway).await;
    let dump = gateway.scratch().join("dump");
    gateway.freeze().await;
    stdout_of(Command::new(program("pg_dump")).args(["--clean", &database, "-f"]).arg(&dump));
    gateway.thaw();
    scene.undo().await;
    gateway.restart().await;
    gateway.freeze().await;
    let _ = fs::remove_file(&scene.log);
    stdout_of(Command::new(program("psql")).args(["-Xq1", "-vON_ERROR_STOP=1", &database, "-f"]).arg(&dump));
    gateway.thaw();
    scene.assert_held_until_resumed(&gateway).await;

    // The database has it all again, so a replica with a new data folder does too.
    let replica = Gateway::builder().embedded(1).replica_of(&gateway).start().await;
    for revoked in scene.sessions.iter().chain([&scene.removed]) {
        revoked.at(replica.url()).get("/v1/me").await.expect(401);
    }
    let admin = scene.admin.at(replica.url());
    assert_eq!(admin.get("/v1/rules").await.expect(200)["rules"][0]["name"], "new");
    admin.get(&scene.purged).await.expect(404);
}

#[tokio::test]
async fn what_was_revoked_on_the_host_while_no_gateway_ran_stays_revoked() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let session = gateway.admin().await;
    let [removed, changed, narrowed] = ["removed", "changed", "narrowed"].map(|name| add_key(&gateway, name, "['.*']"));
    let [earlier, later] = ["earlier", "later"].map(|name| gateway.scratch().join(name));
    cli(&gateway, &["backup", earlier.to_str().unwrap()]).succeeded();
    let added = add_key(&gateway, "added", "['.*']");
    added.get("/v1/me").await.expect(200);
    cli(&gateway, &["backup", later.to_str().unwrap()]).succeeded();
    gateway.terminate().await;
    cli(&gateway, &["key", "remove", "removed"]).succeeded();
    cli(&gateway, &["key", "change", "changed", "--perms", "test.echo"]).succeeded();
    cli(&gateway, &["key", "change", "narrowed", "--perms", "test.echo"]).succeeded();
    fs::remove_file(gateway.secret_file()).unwrap();
    cli(&gateway, &["secret", "reset"]).succeeded();
    put_back(&earlier, &gateway);
    assert!(cli(&gateway, &["check"]).stdout.contains("is the database's own"));
    // What is changed after the restore stands, and brings back nothing else of the restored row.
    cli(&gateway, &["key", "change", "narrowed", "--expires", "90d"]).succeeded();
    cli(&gateway, &["key", "change", "changed", "--perms", "test.ping"]).succeeded();

    // The wrong backup came first, and must not cost the key that only the right one has.
    for status in [401, 200] {
        gateway.restart().await;
        removed.get("/v1/me").await.expect(401);
        session.get("/v1/me").await.expect(401);
        assert_eq!(changed.get("/v1/me").await.expect(200)["perms"], json!(["test.ping"]));
        assert_eq!(narrowed.get("/v1/me").await.expect(200)["perms"], json!(["test.echo"]));
        added.get("/v1/me").await.expect(status);
        gateway.admin().await.get("/v1/me").await.expect(200);
        gateway.terminate().await;
        put_back(&later, &gateway);
    }
}

#[tokio::test]
async fn a_mirror_that_cannot_be_read_refuses_the_start_and_a_change_on_the_host() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let session = gateway.admin().await;
    let [kept, removed] = ["kept", "removed"].map(|name| add_key(&gateway, name, "['.*']"));
    put_rules(&session, json!([{"name": "no", "when": {"fun": "cmd.*"}, "then": "deny"}])).await;
    let backup = gateway.scratch().join("backup");
    cli(&gateway, &["backup", backup.to_str().unwrap()]).succeeded();
    cli(&gateway, &["key", "remove", "removed"]).succeeded();
    gateway.terminate().await;

    let folder = fs::read_dir(gateway.data_dir().join("mirror")).unwrap().next().unwrap().unwrap().path();
    let aside = gateway.scratch().join("aside");
    for name in ["accounts", "logouts", "rules", "purges"] {
        let file = folder.join(format!("{name}.jsonl"));
        fs::rename(&file, &aside).unwrap();
        fs::create_dir(&file).unwrap();
        let cause = format!("cannot read {}: Is a directory", file.display());
        let (status, why) = Gateway::builder().embedded(1).flag("--data-dir", gateway.data_dir()).refused().await;
        assert!(!status.success() && why.contains(&cause), "{why}");
        assert!(cli(&gateway, &["check"]).stdout.contains(&format!("mirror: {cause}")));
        if name == "accounts" {
            for command in [
                &["key", "remove", "kept"][..],
                &["key", "rotate", "kept"],
                &["key", "add", "new", "--perms", "test.ping"],
                &["user", "end-sessions", "admin"],
                &["secret", "reset"],
            ] {
                let refused = cli(&gateway, command);
                assert!(refused.status != 0 && refused.stderr.contains(&cause), "{command:?}: {refused:?}");
            }
        }
        fs::remove_dir(&file).unwrap();
        fs::rename(&aside, &file).unwrap();
    }

    gateway.restart().await;
    kept.get("/v1/me").await.expect(200);
    session.get("/v1/keys/new").await.expect(404);
    gateway.terminate().await;
    put_back(&backup, &gateway);
    gateway.restart().await;
    removed.get("/v1/me").await.expect(401);
}

#[tokio::test]
async fn a_backup_replaces_only_an_earlier_backup() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let [backup, notes] = ["backup", "notes"].map(|name| gateway.scratch().join(name));
    fs::write(&notes, "mine").unwrap();
    let back_up = |file: &Path| cli(&gateway, &["backup", file.to_str().unwrap()]);
    for (file, why) in [
        (&notes, "is no backup"),
        (&gateway.data_dir().join("saltgate.db"), "the database itself"),
        (&notes.join("x"), "cannot write"),
    ] {
        let refused = back_up(file);
        assert!(refused.status != 0 && refused.stderr.contains(why), "{}", refused.stderr);
    }
    back_up(&backup).succeeded();
    back_up(&backup).succeeded();
    assert_eq!(stdout_of(Command::new(program("sqlite3")).arg(&backup).arg("PRAGMA integrity_check")), "ok");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&backup.metadata().unwrap()) & 0o777, 0o600);
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
}

#[tokio::test]
async fn a_gateway_moves_whole_from_sqlite_and_starts_on_postgres_only_then() {
    let mut gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let key = add_key(&gateway, "ci", "['.*']");
    put_rules(&admin, json!([{"name": "no", "when": {"fun": "cmd.*"}, "then": "deny"}])).await;
    admin.put("/v1/actions/ping", json!({"call": {"tgt": "*", "fun": "test.ping"}})).await.expect(201);
    let stack =
        json!({"name": "app", "template": {"resources": {"one": {"create": {"tgt": "*", "fun": "test.ping"}}}}});
    admin.post("/v1/stacks?wait=100", stack).await;
    let run = state_run(&[("/etc/\"motd\"", true, json!({"diff": "a,\\.\n\0", "float": 1e16}))]);
    let run = post(&admin, "web1", "state.apply", json!([]), run).await;
    post(&admin, "web1", "pkg.list_pkgs", json!([]), json!({"vim": "9"})).await;
    let odd = admin
        .post("/v1/local", json!({"tgt": "*", "fun": "test.arg", "arg": ["", "\\N\r\n\0", 1e16]}))
        .await
        .expect(200);
    let mut paths = Vec::from(
        ["jobs", "jobs?search=%5Cn", "changes", "packages", "audit?minion=minion1", "rules", "actions", "stacks/app"]
            .map(String::from),
    );
    paths.extend([&*run, jid(&odd)].into_iter().flat_map(|jid| [format!("jobs/{jid}"), format!("jobs/{jid}/events")]));
    let replies = async |client: &Client| {
        let mut replies = Vec::new();
        for path in &paths {
            replies.push(client.get(&format!("/v1/{path}")).await.expect(200));
        }
        replies
    };
    let before = replies(&admin).await;

    let database = Postgres::shared().fresh_database();
    let data_dir = gateway.data_dir();
    let file = data_dir.join("saltgate.db");
    let import =
        |gateway: &Gateway| cli(gateway, &["import", "sqlite", file.to_str().unwrap(), "--database", &database]);
    assert!(import(&gateway).stderr.contains("a gateway is running on it"));
    gateway.terminate().await;
    let same_folder = || Gateway::builder().embedded(2).flag("--data-dir", &data_dir);
    let (status, why) = same_folder().database(&database).refused().await;
    assert!(!status.success() && why.contains("saltgate import sqlite"), "{why}");
    import(&gateway).succeeded();
    assert!(import(&gateway).stderr.contains("has been used already"));

    let mut moved = same_folder().database(&database).start().await;
    let admin = admin.at(moved.url());
    assert_eq!(replies(&admin).await, before);
    assert_eq!(admin.get("/v1/restore").await.expect(200)["went_back_to"], Value::Null);
    key.at(moved.url()).post("/v1/local", json!({"tgt": "*", "fun": "cmd.run", "arg": ["true"]})).await.expect(403);
    post(&admin, "web1", "state.apply", json!([]), state_run(&[("/etc/new", false, json!({}))])).await;
    assert_eq!(admin.get("/v1/changes?outcome=failed").await.expect(200)["items"][0]["name"], "/etc/new");
    moved.terminate().await;
    assert!(same_folder().refused().await.1.contains("last ran on Postgres"));
}
