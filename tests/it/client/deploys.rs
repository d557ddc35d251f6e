//! Deploys from the command line: calls in files, steps, rollbacks, and the places of the rules.

use axum::{http::StatusCode, routing::get};
use serde_json::{Value, json};

use super::{json_of, logged_in, run};
use crate::{
    access::accounts::add_key,
    harness::{Gateway, Process, Reply, eventually, gateway::saltgate},
};

/// Gives the file's path.
fn save(gateway: &Gateway, content: impl AsRef<[u8]>) -> String {
    let file = gateway.scratch().join("deploy.yaml");
    std::fs::write(&file, content).unwrap();
    file.to_str().unwrap().to_owned()
}

/// Gives the jid.
fn start(gateway: &Gateway, call: &Value) -> String {
    let (status, jid, errors) = run(gateway, &["local", "-f", &save(gateway, call.to_string()), "--async"]);
    assert_eq!(status, 0, "{errors}");
    jid.trim().to_owned()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn until_exists(gateway: &Gateway, name: &str) -> String {
    format!("until [ -e {}/{name} ]; do sleep 0.05; done", gateway.scratch().display())
}

#[tokio::test]
async fn a_file_is_read_as_the_gateway_reads_that_text() {
    let gateway = logged_in(1).await;
    let admin = gateway.admin().await;
    let yaml = "tgt: '*'\nfun: test.arg\narg: ['1.10', 1.10, 2.0, 18446744073709551616, žluť, 010, no]\nkwarg:\n  z: |\n    a\n    b\n  a: ~\n";
    let json = r#"{"tgt": "*", "fun": "test.arg", "arg": ["1.10", 1e2, -0, 18446744073709551616, "\ud83d\ude00"]}"#;
    let flow = "{tgt: '*', fun: test.arg, arg: [18446744073709551615]}";
    for (text, format) in [(yaml, "application/yaml"), (json, "application/json"), (flow, "application/yaml")] {
        let request = admin.request("POST", "/v1/local").header("content-type", format).body(text);
        let expected = Reply::to(request).await.expect(200);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
            let job = json_of(&gateway, &["local", "-f", &save(&gateway, bytes)]);
            for field in ["arg", "kwarg"] {
                assert_eq!(job[field].to_string(), expected[field].to_string());
            }
        }
    }

    let input = std::fs::File::open(save(&gateway, "tgt: '*'\nfun: test.echo\narg: [piped]")).unwrap();
    let output = gateway.command(&["local", "-f", "-", "--out", "txt"]).stdin(input).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "minion1: piped\n");
}

#[tokio::test]
async fn a_mistake_names_the_file_and_the_field_and_nothing_runs() {
    let gateway = logged_in(1).await;
    for (text, why) in [
        ("", "write a call as a map"),
        ("[minion1, test.ping]", "write a call as a map"),
        ("tgt: '*'", "missing field `fun`"),
        ("tgt: '*'\nfun: [", "line 2"),
        ("{tgt: '*', fun: test.ping, before: [{fun: a.b, args: []}]}", "before[0].args: unknown field"),
        (r#"{"tgt": "*", "fun": "test.ping", "after": [{"fun": "a.b"}], "after": []}"#, "duplicate field `after`"),
        ("{tgt: '*', fun: test.ping, after: [{fun: test.echo, arg: [{get_param: host}]}]}", "after[0].arg: get_param"),
    ] {
        let (status, _, errors) = run(&gateway, &["local", "-f", &save(&gateway, text)]);
        assert_eq!(status, 2, "{errors}");
        assert_says(&errors, &["deploy.yaml: ", why]);
    }
    assert_eq!(json_of(&gateway, &["jobs", "--steps"])["items"], json!([]));
}

#[tokio::test]
async fn a_flag_adds_to_a_file_and_is_refused_where_it_conflicts() {
    let gateway = logged_in(2).await;
    let file = save(&gateway, "{tgt: '*', fun: test.ping, batch: 1, max_failures: 1}");
    for (flags, why) in [
        (&["--batch", "2"][..], "deploy.yaml: batch: --batch gives another value"),
        (&["--failhard"], "max_failures: --max-failures or --failhard"),
        (&["minion1"], "--file gives the target"),
        (&["minion1", "test.echo", "a"], "--file gives the target"),
        (&["-G"], "--file gives the target"),
        (&["--preview-target"], "cannot be used with"),
    ] {
        let (status, _, errors) = run(&gateway, &[&["local", "-f", &file], flags].concat());
        assert!(status == 2 && errors.contains(why), "{flags:?}: {errors}");
    }
    let job = json_of(&gateway, &["local", "-f", &file, "--metadata", "{ticket: 7}", "--order", "minion2"]);
    assert_eq!(json!([job["metadata"], job["order"], job["batch"]]), json!([{"ticket": 7}, ["minion2"], 1]));
    for incomplete in [&["local"][..], &["local", "*"]] {
        assert_says(&run(&gateway, incomplete).2, &["required"]);
    }
}

#[tokio::test]
async fn minions_go_in_the_order_of_the_flags() {
    let gateway = logged_in(3).await;
    let flags = ["--order", "minion3", "--order", "minion1", "--one-per", "os"];
    let job = json_of(&gateway, &[&["local", "*", "test.ping"], &flags[..]].concat());
    assert_eq!(json!([job["order"], job["one_per"]]), json!([["minion3", "minion1"], "os"]));
    let mut minions = ["minion1", "minion2", "minion3"];
    minions.sort_by_key(|minion| job["results"][minion]["ended_at"].as_str());
    assert_eq!(minions, ["minion3", "minion1", "minion2"]);
}

#[tokio::test]
async fn a_failed_step_is_named_with_its_job_and_its_drained_minion_can_be_freed() {
    let gateway = logged_in(1).await;
    let call = json!({"tgt": "*", "fun": "test.ping",
        "before": [{"fun": "test.echo", "arg": [{"get_param": "minion"}]}], "after": [{"fun": "test.retcode", "arg": [3]}]});
    let (status, _, errors) = run(&gateway, &["local", "-f", &save(&gateway, call.to_string())]);
    let listed = json_of(&gateway, &["jobs"]);
    assert_eq!((status, listed["items"].as_array().unwrap().len()), (1, 1), "{errors}");
    let jid = listed["items"][0]["jid"].as_str().unwrap();
    let steps = json_of(&gateway, &["jobs", "--parent", jid]);
    let failed =
        format!("minion1: step after[0] test.retcode failed in job {}: ", steps["items"][0]["jid"].as_str().unwrap());
    for said in [errors, run(&gateway, &["jobs", jid, "--out", "json"]).2] {
        assert_says(&said, &[&failed, "minion1: drained\n"]);
    }
    assert_says(&run(&gateway, &["jobs", "--steps"]).1, &["test.echo minion1 (before)", "test.retcode 3 (after)", jid]);

    let retry = run(&gateway, &["jobs", jid, "--retry"]).1;
    assert_eq!(run(&gateway, &["jobs", retry.trim(), "--wait"]).0, 1);
    assert_says(&run(&gateway, &["jobs", jid]).2, &[&format!("retried in job {retry}")]);

    assert_says(
        &run(&gateway, &["rules", "places"]).1,
        &["drained minions:\n  minion1 on ", "was left drained in job"],
    );
    assert_eq!(run(&gateway, &["rules", "free"]).0, 2);
    assert_eq!(run(&gateway, &["rules", "free", "minion1", "--master", "elsewhere"]).0, 2);
    assert_says(&run(&gateway, &["rules", "free", "minion1"]).1, &["freed "]);
    assert_eq!(json_of(&gateway, &["rules", "places"])["drained"], json!([]));
}

#[tokio::test]
async fn a_job_is_rolled_back_on_request_and_both_name_each_other() {
    let gateway = logged_in(2).await;
    let jid =
        start(&gateway, &json!({"tgt": "*", "fun": "test.ping", "rollback": {"fun": "test.echo", "arg": ["old"]}}));
    assert_eq!(run(&gateway, &["jobs", &jid, "--wait"]).0, 0);
    let (status, printed, errors) = run(&gateway, &["jobs", &jid, "--rollback", "--wait"]);
    assert_eq!((status, printed.matches("old").count()), (0, 2), "{errors}");
    assert_says(&errors, &[&format!("a rollback of job {jid}")]);
    assert_says(&run(&gateway, &["jobs", &jid]).2, &["minion1, minion2: rolled back\n", "its rollback is job "]);
    let (status, _, errors) = run(&gateway, &["jobs", &jid, "--rollback"]);
    assert!(status == 2 && errors.contains("cannot be rolled back"), "{errors}");
}

#[tokio::test]
async fn a_follower_says_each_new_answer_of_a_check_once() {
    let gateway = logged_in(1).await;
    let health = gateway.scratch().join("health");
    let answer = |text: &str| {
        let next = gateway.scratch().join("next");
        std::fs::write(&next, text).unwrap();
        std::fs::rename(next, &health).unwrap();
    };
    answer("starting");
    let check = format!("cmd.run 'cat {}'", health.display());
    let command = ["local", "*", "test.ping", "--check", &check, "--check-expect", "up", "--json"];
    let mut following = Process::spawn(&mut gateway.command(&command));
    for (seen, next) in [("starting", "warming"), ("warming", "up")] {
        eventually("the check's answer", || async { following.stderr().contains(seen) }).await;
        answer(next);
    }
    assert!(following.exited().await.success());
    let said = following.stderr();
    assert_eq!([said.matches("starting").count(), said.matches("warming").count()], [1, 1], "{said}");
    assert_eq!(serde_json::from_str::<Value>(&following.stdout()).unwrap()["status"], "succeeded");
}

#[tokio::test]
async fn a_follower_says_that_a_job_rolls_back_and_what_the_rollback_waits_for() {
    let gateway = logged_in(2).await;
    let healthy = gateway.scratch().join("healthy");
    let check = format!("test -e {} && echo up || echo ill", healthy.display());
    let call = json!({"tgt": "*", "fun": "test.retcode", "arg": [1], "batch": 1, "max_failures": 0,
        "check": {"fun": "cmd.run", "arg": [check], "expect": "up", "timeout": 600}, "rollback": {"fun": "test.ping"}});
    let mut following = Process::spawn(&mut gateway.command(&["local", "-f", &save(&gateway, call.to_string())]));
    let waits = "minion1: rolling back: The job has succeeded here, and its check has not passed.";
    eventually("the rollback's check", || async { following.stderr().contains(waits) }).await;
    std::fs::write(healthy, "").unwrap();
    assert_eq!(following.exited().await.code(), Some(1));
    let said = following.stderr();
    assert_says(&said, &["is rolling back", "minion1: rolled back\n"]);
    assert!(!said.contains("not rolled back"), "{said}");
}

#[tokio::test]
async fn a_check_that_never_passed_shows_its_last_answer_as_text() {
    let gateway = logged_in(1).await;
    let check = json!({"fun": "test.echo", "arg": ["ill\u{1b}[2J"], "expect": "up", "timeout": 1});
    let jid = start(&gateway, &json!({"tgt": "*", "fun": "test.ping", "check": check}));
    let (status, _, errors) = run(&gateway, &["jobs", &jid, "--wait"]);
    assert!(status == 1 && !errors.contains('\x1b'), "{errors}");
    assert_says(&errors, &["minion1: its check last answered: ", "ill"]);
}

#[tokio::test]
async fn a_job_that_waits_for_a_place_says_so_and_the_rules_show_who_holds_it() {
    let gateway = logged_in(2).await;
    let rules = json!({"rules": [
        {"name": "one-at-a-time", "when": {"fun": "cmd.run"}, "then": {"max_unavailable": 1, "per": "os"}},
        {"name": "alone", "when": {"fun": "cmd.run"}, "then": "exclusive"},
    ]});
    gateway.admin().await.put("/v1/rules", rules.clone()).await.expect(200);
    let first = start(&gateway, &json!({"tgt": "minion1", "fun": "cmd.run", "arg": [until_exists(&gateway, "go")]}));
    eventually("the first job's place", || async { run(&gateway, &["rules", "places"]).1.contains("at work") }).await;
    let second = start(&gateway, &json!({"tgt": "minion2", "fun": "cmd.run", "arg": ["true"]}));
    let mut following = Process::spawn(&mut gateway.command(&["jobs", &second, "--wait"]));
    let why = format!("minion1 is at work in job {first}");
    eventually("the reason", || async { following.stderr().contains(&why) }).await;

    let (status, printed, errors) = run(&gateway, &["jobs", &second]);
    assert_eq!(status, 4);
    assert_says(&(printed + &errors), &[&why, "under the rules alone, one-at-a-time"]);
    let shown = run(&gateway, &["rules", "show"]).1;
    let at_work = format!("is at work in job {first} of local:admin");
    let waits = format!("#   job {second} of local:admin has waited since");
    let holds = format!("# rule alone: job {first} of local:admin holds minion1");
    assert_says(&shown, &["# rule one-at-a-time, pool ", &at_work, &waits, &holds]);
    assert_eq!(json_of(&gateway, &["rules", "apply", "-f", &save(&gateway, shown)]), rules);

    assert_eq!(json_of(&gateway, &["rules", "free", "--jid", &first]), json!({"freed": 2}));
    assert!(following.exited().await.success(), "{}", following.stderr());
    assert_eq!(following.stderr().matches(&why).count(), 1, "{}", following.stderr());
    std::fs::write(gateway.scratch().join("go"), "").unwrap();
    assert_eq!(run(&gateway, &["jobs", &first, "--wait"]).0, 0);
}

#[tokio::test]
async fn an_approver_sees_all_that_a_turn_runs() {
    let gateway = logged_in(1).await;
    let admin = gateway.admin().await;
    admin.put("/v1/rules", json!({"rules": [{"name": "ask", "when": {}, "then": {"approvals": 1}}]})).await.expect(200);
    let echo = |word: &str| json!({"fun": "test.echo", "arg": [word]});
    let call = json!({"tgt": "*", "fun": "test.ping", "before": [echo("drain")], "after": [echo("serve")], "rollback": echo("undo"),
        "check": {"fun": "test.echo", "arg": ["probe"], "timeout": 5}, "order": ["minion1"], "one_per": "kernel"});
    let job = add_key(&gateway, "ci", ".*").post("/v1/local", call).await.expect(202);
    for view in [job["jid"].as_str().unwrap(), "--approvals"] {
        let parts = [
            "before:",
            "drain",
            "after:",
            "serve",
            "rollback:",
            "undo",
            "check:",
            "probe",
            "order:",
            "one_per: kernel",
        ];
        assert_says(&run(&gateway, &["jobs", view]).1, &parts);
    }
}

/// Runs `rules show` against a server without rules, for places that no embedded minion can cause. `None` is a failure.
async fn show_rules_with(places: Option<Value>) -> std::process::Output {
    let router = axum::Router::new()
        .route("/v1/rules", get(|| async { ([("etag", "\"7\"")], "rules: []\n") }))
        .route("/v1/rules/places", get(|| async { places.map(axum::Json).ok_or(StatusCode::BAD_GATEWAY) }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    let show = move || saltgate().args(["rules", "show", "--url", &url]).output().unwrap();
    tokio::task::spawn_blocking(show).await.unwrap()
}

#[tokio::test]
async fn the_rules_are_printed_when_their_places_cannot_be_read() {
    let output = show_rules_with(None).await;
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stdout), "# revision 7\nrules: []\n");
    assert_says(&String::from_utf8_lossy(&output.stderr), &["cannot read who holds the places", "502"]);
}

#[tokio::test]
async fn no_name_escapes_its_comment_and_unknown_minions_are_counted() {
    let jid = "20261225040856123456";
    let unavailable = json!([
        {"minion": "db\r\u{85}\u{2028}1", "master": "east", "state": "down"},
        {"minion": null, "master": "east", "state": "silent", "jid": jid},
    ]);
    let places = json!({
        "pools": [{"rule": "pair", "pool": "a\nb: 1", "size": 2, "max_unavailable": 1, "waiting": [], "unavailable": unavailable}],
        "held": [{"rule": "alone", "jid": jid, "user": "pam:ann", "count": 3, "minions": ["web1"]}],
        "drained": [],
    });
    let expected = r"# revision 7
rules: []
# rule pair, pool a\nb: 1: 1 of 2 may be unavailable
#   db\r\u{85}\u{2028}1 on east is down
#   another minion on east has not answered in job 20261225040856123456
# rule alone: job 20261225040856123456 of pam:ann holds web1 and 2 more
";
    assert_eq!(String::from_utf8_lossy(&show_rules_with(Some(places)).await.stdout), expected);
}
