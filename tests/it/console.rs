//! The console and the API reference. What needs a browser is in `tests/browser`.

use std::{path::Path, process::Command};

use serde_json::json;

use crate::harness::{
    Gateway, Receiver, Salt, eventually,
    gateway::ADMIN_PASSWORD,
    services::{program, stdout_of},
};

pub fn run_in_node(gateway: &Gateway, files: &[&str], scratch: &Path) {
    run_in_node_with(gateway, files, scratch, &[]);
}

pub fn run_in_node_with(gateway: &Gateway, files: &[&str], scratch: &Path, settings: &[(&str, &str)]) {
    assert_passes(node(gateway, files, scratch).envs(settings.iter().copied()));
}

fn node(gateway: &Gateway, files: &[&str], scratch: &Path) -> Command {
    let mut node = Command::new(program("node"));
    node.args(["--test", "--test-reporter=tap"])
        .args(files)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser"))
        .env("CHROMIUM", program("chromium"))
        .env("GATEWAY_URL", gateway.url())
        .env("ADMIN_PASSWORD", ADMIN_PASSWORD)
        .env("SALTGATE", env!("CARGO_BIN_EXE_saltgate"))
        .env("SCRATCH", scratch);
    node
}

fn assert_passes(node: &mut Command) {
    let report = stdout_of(node);
    assert!(report.contains("\n# fail 0\n# cancelled 0\n# skipped 0\n"), "{report}");
}

#[tokio::test]
async fn console_and_reference_work_in_chromium() {
    let gateway = Gateway::builder().embedded(3).start().await;
    run_in_node(&gateway, &["arguments.test.js", "console.test.js"], gateway.scratch());
}

#[tokio::test]
async fn each_page_works_in_chromium_for_all_its_users() {
    let receiver = Receiver::start();
    let gateway = crate::webhooks::allowing_loopback().embedded(3).start().await;
    run_in_node_with(&gateway, &["pages.test.js"], gateway.scratch(), &[("RECEIVER", &receiver.url("/"))]);
}

#[tokio::test]
async fn changes_packages_purges_and_the_audit_trail_show_in_chromium() {
    let gateway = Gateway::builder().embedded(4).start().await;
    run_in_node(&gateway, &["history.test.js"], gateway.scratch());
}

#[tokio::test]
async fn a_deploy_is_approved_followed_repeated_and_rolled_back_in_chromium() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let requester = crate::access::accounts::add_key(&gateway, "ci", ".*");
    run_in_node_with(&gateway, &["deploys.test.js"], gateway.scratch(), &[("REQUESTER_TOKEN", requester.token())]);
}

#[tokio::test]
async fn a_restore_is_told_and_its_work_resumed_in_chromium() {
    let mut gateway = Gateway::builder().start().await;
    let action = json!({"call": {"tgt": "*", "fun": "test.ping"}, "schedule": {"cron": "0 0 29 2 *"}});
    gateway.admin().await.put("/v1/actions/leap", action).await.expect(201);
    let backup = gateway.scratch().join("backup.db");
    stdout_of(gateway.command(&["backup"]).arg(&backup));
    // A start writes a heartbeat, which the backup lacks.
    gateway.restart().await;
    assert!(gateway.terminate().await.success());
    for name in ["saltgate.db-wal", "saltgate.db-shm"] {
        std::fs::remove_file(gateway.data_dir().join(name)).ok();
    }
    std::fs::copy(backup, gateway.data_dir().join("saltgate.db")).unwrap();
    gateway.restart().await;
    run_in_node(&gateway, &["restore.test.js"], gateway.scratch());
}

#[tokio::test]
async fn the_events_page_outlasts_a_restart_in_chromium() {
    let mut gateway = Gateway::builder().start().await;
    let mut node = node(&gateway, &["restart.test.js"], gateway.scratch());
    let request = gateway.scratch().join("restart");
    let browser = std::thread::spawn(move || assert_passes(&mut node));
    loop {
        eventually("the browser's next wish", || async { request.exists() || browser.is_finished() }).await;
        if browser.is_finished() {
            return browser.join().unwrap();
        }
        assert!(gateway.terminate().await.success());
        gateway.restart().await;
        std::fs::remove_file(&request).unwrap();
    }
}

#[tokio::test]
async fn the_console_works_with_a_salt_master() {
    let salt = Salt::shared();
    run_in_node(&Gateway::builder().salt(salt).start().await, &["salt.test.js"], &salt.root().join("states"));
}

#[tokio::test]
async fn every_view_is_the_one_page_under_a_strict_policy_and_a_missing_file_is_not() {
    let gateway = Gateway::builder().start().await;
    let stranger = gateway.client();
    for path in ["/ui", "/ui/", "/ui/jobs/20261225040856123456", "/ui/minions/web1.example.js"] {
        let page = stranger.get(path).await;
        assert_eq!((page.status, page.header("content-type")), (200, Some("text/html; charset=utf-8")), "{path}");
        let policy = page.header("content-security-policy").unwrap();
        for directive in ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"] {
            assert!(policy.contains(directive) && !policy.contains("unsafe"), "{policy}");
        }
    }
    assert_eq!(stranger.get("/ui/assets/missing.js").await.expect(404)["code"], "not_found");
}
