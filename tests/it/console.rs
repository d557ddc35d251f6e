//! The console and the API reference. What needs a browser is in `tests/browser`.

use std::process::Command;

use crate::harness::{
    Gateway,
    gateway::ADMIN_PASSWORD,
    services::{program, stdout_of},
};

#[tokio::test]
async fn console_and_reference_work_in_chromium() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let report = stdout_of(
        Command::new(program("node"))
            .args(["--test", "--test-reporter=tap", "arguments.test.js", "console.test.js"])
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser"))
            .env("CHROMIUM", program("chromium"))
            .env("GATEWAY_URL", gateway.url())
            .env("ADMIN_PASSWORD", ADMIN_PASSWORD)
            .env("SCRATCH", gateway.scratch()),
    );
    assert!(report.contains("\n# fail 0\n# cancelled 0\n# skipped 0\n"), "{report}");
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
