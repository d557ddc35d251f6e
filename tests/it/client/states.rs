//! State runs as the command line shows them. With `UPDATE_SNAPSHOTS=1` these tests rewrite `tests/snapshots`.

use std::{fs, io::Write, os::unix::net::UnixStream, path::Path};

use regex::Regex;
use serde_json::{Value, json};

use super::{json_of, logged_in, logged_in_as_admin, run};
use crate::harness::{Gateway, Process, Salt, eventually};

const SITE: &str = "\
{% set folder = '$LAB/www-' ~ grains.id %}
folder: {file.directory: [name: '{{ folder }}']}
config: {file.managed: [name: '{{ folder }}/site.conf', contents: 'port 8080']}
{% for number in range(8) %}
package{{ number }}: test.nop
{% endfor %}
old setting: {test.configurable_test_state: [changes: false, warnings: [ssl_protocols is deprecated]]}
service: {cmd.run: [name: 'echo port 8080 is in use >&2; exit 1', onlyif: 'test {{ grains.id }} = web2']}
";

#[track_caller]
fn assert_snapshot(name: &str, printed: &str) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(name);
    let printed = Regex::new(r"(?m) [\d.]+ (ms|s|min)$").unwrap().replace_all(printed, " 1.2 s");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&file, printed.as_bytes()).unwrap();
    }
    assert_eq!(printed, fs::read_to_string(file).unwrap());
}

#[tokio::test]
async fn a_highstate_on_a_salt_master_fits_a_screen_for_three_minions_and_for_a_thousand() {
    let mut files = json!({"states/top.sls": "base: {'*': [site]}", "states/site.sls": SITE});
    for id in ["web1", "web2", "web3"] {
        files[format!("www-{id}/site.conf")] = "port 80\n".into();
    }
    let salt = Salt::start(json!({"minions": ["web1", "web2", "web3"], "files": files}));
    let gateway = logged_in_as_admin(Gateway::builder().salt(&salt)).await;
    let without_lab =
        |text: &str| Regex::new(r"/tmp/[\w./-]*/www-").unwrap().replace_all(text, "/srv/www-").into_owned();
    let (status, printed, _) = run(&gateway, &["local", "web*", "state.apply"]);
    assert_eq!(status, 1);
    assert_snapshot("highstate-3.txt", &without_lab(&printed));
    let listed =
        run(&gateway, &["jobs", "--fun", "state.*", "--since", "today", "--minion", "web2", "--result", "failed"]).1;
    let jid = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    let terse = run(&gateway, &["jobs", jid, "--state-output", "terse", "--state-verbose", "true"]).1;
    assert!(terse.contains("unchanged: package7") && !terse.contains("-port 80"), "{terse}");

    // The same returns, as if from a fleet in which the paths are equal.
    let real: Value = serde_json::from_str(
        &without_lab(&run(&gateway, &["jobs", jid, "--json"]).1).replace("www-web1", "www").replace("www-web2", "www"),
    )
    .unwrap();
    let large = logged_in(1).await;
    let minions = Vec::from_iter((1..=1000).map(|number| format!("web{number}")));
    let mut bus = UnixStream::connect(large.data_dir().join("events.sock")).unwrap();
    let mut fire = |tag: String, data: Value| writeln!(bus, "{}", json!({"tag": tag, "data": data})).unwrap();
    fire(
        format!("salt/job/{jid}/new"),
        json!({"jid": jid, "fun": "state.apply", "arg": [], "tgt": "web*", "minions": minions}),
    );
    for id in &minions {
        let own = &real["results"][if id == "web2" { "web2" } else { "web1" }];
        let data = json!({"jid": jid, "id": id, "fun": "state.apply", "return": own["return"], "retcode": own["retcode"], "success": id != "web2"});
        fire(format!("salt/job/{jid}/ret/{id}"), data);
    }

    eventually("the job to end", || async { json_of(&large, &["jobs"])["items"][0]["status"] == "failed" }).await;
    assert_snapshot("highstate-1000.txt", &run(&large, &["jobs", jid]).1);
    assert!(include_str!("../../../docs/cli.md").contains(include_str!("../../snapshots/highstate-1000.txt")));
}

const GATED: &str = r#"
"first\e[2J": test.nop
gate: {cmd.run: [name: 'until [ -e $LAB/gate ]; do sleep 0.1; done', shell: /bin/sh]}
broken: test.fail_without_changes
dependent: {test.nop: [require: [broken]]}
"#;

#[tokio::test]
async fn in_a_pipe_each_state_prints_a_line_as_it_finishes_on_a_salt_master() {
    let salt = Salt::start(
        json!({"minions": ["web1"], "master_config": {"state_events": true}, "files": {"states/gated.sls": GATED}}),
    );
    let gateway = logged_in_as_admin(Gateway::builder().salt(&salt)).await;
    let spawn = |arguments: &[&str]| Process::spawn(&mut gateway.command(arguments));
    let lines = |errors: &str| Vec::from_iter(errors.lines().filter(|line| line.contains(" of 4 ")).map(str::to_owned));
    let wanted = [
        r"web1: 1 of 4 first\u{1b}[2J unchanged",
        "web1: 2 of 4 gate changed",
        "web1: 3 of 4 broken failed",
        "web1: 4 of 4 dependent failed",
    ];

    let mut caller = spawn(&["local", "web1", "state.apply", "gated"]);
    eventually("the first state, while the second runs", || async { lines(&caller.stderr()) == wanted[..1] }).await;
    let jobs = json_of(&gateway, &["jobs", "--fun", "state.apply"]);
    let jid = jobs["items"][0]["jid"].as_str().unwrap();
    let mut waiter = spawn(&["jobs", jid, "--wait", "--json"]);
    eventually("the waiter to catch up", || async { lines(&waiter.stderr()) == wanted[..1] }).await;
    fs::write(salt.root().join("gate"), "").unwrap();
    for process in [&mut caller, &mut waiter] {
        assert_eq!(process.exited().await.code(), Some(1));
        assert_eq!(lines(&process.stderr()), wanted);
    }
    assert_eq!(caller.stdout(), run(&gateway, &["jobs", jid]).1);
    assert_eq!(serde_json::from_str::<Value>(&waiter.stdout()).unwrap()["status"], "failed");

    assert_eq!(lines(&run(&gateway, &["local", "web1", "state.apply", "gated", "--batch", "1"]).2), wanted);
    let quiet = run(&gateway, &["local", "web1", "state.apply", "gated", "--out", "quiet"]);
    assert_eq!(quiet, (1, String::new(), String::new()));
}
