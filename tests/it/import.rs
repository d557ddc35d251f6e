//! `saltgate import`, on what real Salt masters wrote.

use std::{ffi::OsStr, fs, path::PathBuf, process::Command};

use serde_json::json;

use crate::harness::{Postgres, Salt, gateway::saltgate};

const SECRET: &str = "hunter2-of-the-import";

/// What an import printed: its summary, and its complaints.
fn import(database: &str, source: &[&OsStr]) -> (String, String) {
    let secret = Postgres::shared().root().join("secret-of-imports");
    let output =
        saltgate().args(["import", "--database", database, "--secret-file"]).arg(secret).args(source).output().unwrap();
    let [summary, complaints] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{complaints}");
    (summary, complaints)
}

fn everything_in(database: &str) -> String {
    let table = |name| Postgres::shared().sql(database, &format!("SELECT row::text FROM {name} AS row ORDER BY 1"));
    ["jobs", "returns", "silent_minions", "events"].map(table).join("\n")
}

/// Imports twice, and gives the database and the complaints.
fn import_twice(source: &[&OsStr]) -> (String, String) {
    let database = Postgres::shared().fresh_database();
    let (summary, complaints) = import(&database, source);
    assert!(summary.contains("(0 stored before)"), "{summary}");
    let once = everything_in(&database);
    assert!(!import(&database, source).0.contains("(0 stored before)"));
    assert_eq!(everything_in(&database), once);
    assert!(!once.contains(SECRET));
    (database, complaints)
}

/// Leaves a job of each kind in the master's job cache.
fn run_jobs(salt: &Salt, marker: &str) {
    salt.salt(&["-L", "web1,web2", "test.arg", marker]);
    salt.salt(&["web1", "grains.get", "os", &format!("default={{password: {SECRET}}}")]);
    salt.salt_run(&["test.arg", marker]);
    salt.salt_call("web1", &["test.echo", marker]);
}

fn jobs_with(database: &str, marker: &str) -> Vec<String> {
    let select = format!(
        "SELECT client, origin, jobs.fun, status, string_agg(minion, ',' ORDER BY minion)
         FROM jobs JOIN returns USING (jid) WHERE load -> 'arg' ->> 0 = '{marker}' AND value::text LIKE '%{marker}%'
         GROUP BY jobs.jid ORDER BY jobs.jid"
    );
    Postgres::shared().sql(database, &select).lines().map(str::to_owned).collect()
}

const JOBS_THAT_RAN: [&str; 3] = [
    "local|master|test.arg|succeeded|web1,web2",
    "runner|master|test.arg|succeeded|master",
    "local|minion|test.echo|succeeded|web1",
];

#[test]
fn history_comes_in_from_pgjsonb_once_and_a_damaged_row_is_named() {
    let postgres = Postgres::shared();
    let source = postgres.fresh_database();
    postgres.sql(
        &source,
        "CREATE TABLE jids (jid varchar(255) PRIMARY KEY, load jsonb);
         CREATE TABLE salt_returns (fun varchar(50), jid varchar(255), return jsonb, id varchar(255),
                                    success varchar(10), full_ret jsonb, alter_time timestamptz);
         CREATE TABLE salt_events (id bigserial, tag varchar(255), data jsonb, alter_time timestamptz,
                                   master_id varchar(255))",
    );
    let mut config = json!({
        "returner.pgjsonb.host": "127.0.0.1",
        "returner.pgjsonb.port": postgres.port(),
        "returner.pgjsonb.user": "postgres",
        "returner.pgjsonb.db": source.rsplit('/').next(),
    });
    let minion_config = json!({"web2": config});
    config["master_job_cache"] = json!("pgjsonb");
    config["event_return"] = json!("pgjsonb");
    let salt =
        Salt::start(json!({"minions": ["web1", "web2"], "master_config": config, "minion_config": minion_config}));
    run_jobs(&salt, "marked");
    for _ in 0..2 {
        salt.salt_call("web2", &["--local", "--return=pgjsonb", "test.echo", "masterless"]);
    }
    salt.stop("");
    postgres.sql(
        &source,
        "INSERT INTO salt_returns (jid, id, full_ret) VALUES ('20200101000000000000', 'mangled', '7'), ('x', 'a', '{}'),
             ('20200101000000000001', 'big', '{\"fun\": \"a.b\", \"return\": [18446744073709551616]}');
         CREATE TABLE salt_returns_archive (LIKE salt_returns);
         WITH moved AS (DELETE FROM salt_returns WHERE id = 'web1' RETURNING *)
         INSERT INTO salt_returns_archive SELECT * FROM moved",
    );

    let (database, complaints) = import_twice(&["pgjsonb".as_ref(), source.as_ref()]);
    assert_eq!(jobs_with(&database, "marked"), JOBS_THAT_RAN);
    assert_eq!(jobs_with(&database, "masterless"), ["local|minion|test.echo|succeeded|web2"; 2]);
    assert_eq!(postgres.sql(&database, "SELECT value FROM returns WHERE minion = 'big'"), "[18446744073709551616]");
    assert!(complaints.contains("id mangled: it holds no map") && complaints.contains("\"x\" is not a jid"));
    assert_ne!(postgres.sql(&database, "SELECT count(*) FROM events JOIN jobs USING (jid)"), "0");
}

#[test]
fn history_comes_in_from_local_cache_once_and_a_damaged_entry_is_named() {
    let salt = Salt::shared_3006();
    let copy = tempfile::tempdir().unwrap();
    run_jobs(salt, "to-import");
    salt.salt(&["web2", "test.echo", "doomed"]);
    assert_eq!(salt.salt(&["web2", "config.get", "transport"])["web2"], "zeromq");
    // The master stores a return after it has told the caller, so wait for a job that comes later.
    salt.salt_call("web1", &["test.ping"]);

    let database = Postgres::shared().fresh_database();
    let config = salt.config_dir();
    import(&database, &["local_cache".as_ref(), "--salt-config".as_ref(), config.as_ref()]);
    assert_eq!(jobs_with(&database, "to-import"), JOBS_THAT_RAN);
    let secret = Postgres::shared().sql(&database, "SELECT value FROM returns WHERE fun = 'config.get'");
    assert!(!secret.is_empty() && !secret.contains("zeromq"), "{secret}");

    // Other tests' temporary files may vanish under it, so its status says nothing.
    let jobs = salt.root().join("master/var/cache/salt/master/jobs/.");
    Command::new("cp").arg("-a").arg(jobs).arg(copy.path()).output().unwrap();
    let inside = |dir: PathBuf| fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut returns = inside(copy.path().into()).flat_map(inside).map(|job| job.join("web2/return.p"));
    let is_doomed = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("doomed");
    let doomed = returns.find(|file| fs::read(file).is_ok_and(is_doomed)).unwrap();
    fs::write(&doomed, b"\x83\xa6ret").unwrap();

    let (database, complaints) = import_twice(&["local_cache".as_ref(), copy.path().as_ref()]);
    assert_eq!(jobs_with(&database, "to-import"), JOBS_THAT_RAN);
    assert!(complaints.contains(doomed.to_str().unwrap()), "{complaints}");
}

#[test]
fn a_source_that_is_not_there_is_one_line_and_status_two() {
    let dir = tempfile::tempdir().unwrap();
    let empty = Postgres::shared().fresh_database();
    for (source, cause) in [
        (&["local_cache"][..], "--salt-config"),
        (&["local_cache", "missing"], "cannot read the job cache missing"),
        (&["pgjsonb", "salt"], "postgres://"),
        (&["pgjsonb", &empty], "salt_returns"),
    ] {
        let output = saltgate().current_dir(&dir).args(["import", "--data-dir=data"]).args(source).output().unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), complaint.lines().count()), (Some(2), 1), "{complaint}");
        assert!(complaint.contains(cause), "{complaint}");
    }
}
