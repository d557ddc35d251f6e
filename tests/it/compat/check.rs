//! `saltgate check`.

use std::process::Command;

use serde_json::json;

use super::Config;
use crate::harness::{Etcd, Gateway, Postgres, free_port};

/// Its exit status, and the subjects of its lines with this verdict.
fn check(command: &mut Command, verdict: &str) -> (Option<i32>, Vec<String>) {
    let output = command.output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    println!("{report}");
    let subjects =
        report.lines().filter_map(|line| Some(line.strip_prefix(verdict)?.split_once(':')?.0.trim().to_owned()));
    (output.status.code(), subjects.collect())
}

#[tokio::test]
async fn check_passes_before_and_beside_a_gateway_changes_nothing_and_lists_what_it_ignores() {
    let config =
        Config::new(json!({"rest_cherrypy": {"thread_pool": 9, "webhook_url": "in"}, "rest_tornado": {"port": 1}}));
    let database = Postgres::shared().fresh_database();
    let etcd = Etcd::shared().url().replace("http", "etcd");
    let builder = Gateway::builder().flag("--salt-config", &config).database(&database);
    let unmade = config.0.path().join("data");
    let mut before = builder.with_serve_flags("check");
    before.arg("--data-dir").arg(&unmade).args(["--returner", &etcd]);
    assert_eq!(
        check(&mut before, "ignored"),
        (Some(0), vec!["rest_cherrypy.thread_pool".into(), "rest_tornado".into()])
    );
    assert!(!unmade.exists());
    assert_eq!(Postgres::shared().sql(&database, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");

    let mut beside = builder.with_serve_flags("check");
    let _gateway = builder.start().await;
    assert_eq!(check(&mut beside, "FAILED"), (Some(0), vec![]));
    assert_eq!(check(&mut before, "FAILED"), (Some(1), vec!["secret file".into(), "listen address".into()]));
}

#[tokio::test]
async fn check_names_each_part_that_does_not_work() {
    let folder = tempfile::tempdir().unwrap();
    let master = folder.path().join("master");
    let closed = format!("127.0.0.1:{}", free_port());
    let section = json!({"address": "127.0.0.1", "port": free_port(), "ssl_crt": master});
    std::fs::write(
        &master,
        json!({"root_dir": folder.path(), "ret_port": free_port(), "rest_tornado": section}).to_string(),
    )
    .unwrap();
    std::fs::write(folder.path().join("acl"), "ann: [test.ping]").unwrap();
    let builder = Gateway::builder()
        .listen(None)
        .flag("--salt-config", folder.path())
        .flag("--data-dir", master.join("data"))
        .flag("--database", format!("postgres://saltgate@{closed}/saltgate"))
        .flag("--returner", format!("etcd://{closed}"))
        .flag("--oidc-issuer", format!("http://{closed}"))
        .flag("--oidc-audience", "saltgate")
        .flag("--oidc-acl", folder.path().join("acl"));
    let (status, failed) = check(&mut builder.with_serve_flags("check"), "FAILED");
    let parts = "data folder, database, secret file, returner, bus socket, TLS, master's request port, \
        master's event socket, master's key, OIDC provider";
    assert_eq!((status, failed.join(", ")), (Some(1), parts.into()));
}
