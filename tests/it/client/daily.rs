//! What an operator or a pipeline does with the command line each day.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::{json_of, logged_in, run};
use crate::{
    harness::{Gateway, Process, Reply, Salt, eventually, gateway::saltgate},
    rollouts::Held,
};

#[tokio::test]
async fn the_flags_of_salt_are_taken() {
    let gateway = logged_in(2).await;
    let printed = |flags: &[&str]| run(&gateway, &[&["local", "*", "test.echo", "hi", "--static"], flags].concat()).1;
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&printed(&["--out", "json"])).unwrap(),
        json!({"minion1": "hi", "minion2": "hi"})
    );
    assert_eq!(printed(&["--out", "yaml"]), "minion1: hi\nminion2: hi\n");
    assert_eq!(printed(&["--out", "txt"]), "minion1: hi\nminion2: hi\n");
    assert_eq!(printed(&["--out", "quiet"]), "");
    assert_eq!(run(&gateway, &["local", "*2", "--preview-target"]).1, "- minion2\n");
    let job = json_of(
        &gateway,
        &["local", "*", "test.ping", "-b", "1", "--batch-wait", "0.1", "--failhard", "--metadata", "{ticket: 7}"],
    );
    assert_eq!(json!([job["metadata"], job["arg"], job["status"]]), json!([{"ticket": 7}, [], "succeeded"]));
    let (status, _, errors) = run(&gateway, &["local", "*", "test.ping", "--fail-hard"]);
    assert!(status == 2 && !errors.contains("-- --fail-hard"), "{errors}");
}

#[tokio::test]
async fn a_signal_pauses_the_rollout_that_is_followed_and_says_how_to_go_on() {
    let gateway = logged_in(3).await;
    let held = Held::new(&gateway, "held");
    let mut cli = Process::spawn(&mut gateway.command(&["local", "*", "cmd.run", &held.command(), "-b", "1"]));
    held.until_runs(1).await;
    cli.signal(Signal::INT);
    assert!(!cli.exited().await.success());
    let jid = json_of(&gateway, &["jobs"])["items"][0]["jid"].as_str().unwrap().to_owned();
    assert!(cli.stderr().contains(&format!("{jid} --resume")), "{}", cli.stderr());
    held.release();
    eventually("the first return", || async { json_of(&gateway, &["jobs"])["items"][0]["counts"]["succeeded"] == 1 })
        .await;
    assert_eq!((run(&gateway, &["jobs", &jid]).0, held.runs()), (4, 1));
    run(&gateway, &["jobs", &jid, "--resume"]);
    assert_eq!(run(&gateway, &["jobs", &jid, "--wait"]).0, 0);
}

#[tokio::test]
async fn jobs_are_found_by_globs_and_by_one_minions_own_result() {
    let gateway = logged_in(2).await;
    let second_fails = format!("mkdir {}/first", gateway.scratch().display());
    assert_eq!(run(&gateway, &["local", "*", "cmd.run", &second_fails, "-b", "1"]).0, 1);
    run(&gateway, &["local", "minion2", "test.echo", "two words"]);
    let found = |flags: &str| {
        let page = json_of(&gateway, &Vec::from_iter(["jobs"].into_iter().chain(flags.split(' '))));
        Vec::from_iter(page["items"].as_array().unwrap().iter().map(|job| job["fun"].as_str().unwrap())).join(" ")
    };
    assert_eq!(found("--fun test.* --since 1d"), "test.echo");
    assert_eq!(found("--minion mini* --since today"), "test.echo cmd.run");
    assert_eq!(found("--minion minion1 --status failed"), "cmd.run");
    assert_eq!(found("--minion minion1 --result failed"), "");
    assert_eq!(found("--minion minion2 --result failed"), "cmd.run");
    assert!(run(&gateway, &["jobs"]).1.contains("test.echo 'two words'"));
}

#[tokio::test]
async fn a_closed_pipe_changes_no_exit_status_and_a_full_disk_is_a_failure() {
    let gateway = logged_in(1).await;
    for (arguments, status) in [
        (&["local", "*", "test.ping"][..], 0),
        (&["local", "*", "test.retcode", "3"], 1),
        (&["local", "nobody", "test.ping"], 2),
        (&["user", "can", "admin", "local", "*", "test.ping"], 0),
        (&["completions", "bash"], 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let ended = gateway.command(arguments).stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{arguments:?}");
    }
    for arguments in [&["audit", "--csv"][..], &["jobs"], &["key", "add", "ci", "--perms", "test.*"]] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let output = gateway.command(arguments).stdout(full).output().unwrap();
        let says_why = String::from_utf8_lossy(&output.stderr).contains("No space left");
        assert!(output.status.code() == Some(1) && says_why, "{arguments:?}: {output:?}");
    }
}

#[tokio::test]
async fn nothing_that_is_given_is_ignored() {
    let gateway = logged_in(1).await;
    let admin = gateway.admin().await;
    let mistyped = gateway.scratch().join("dta");
    let added =
        saltgate().args(["key", "add", "ci", "--perms", "test.*", "--data-dir"]).arg(&mistyped).output().unwrap();
    assert!(!added.status.success() && added.stdout.is_empty() && !mistyped.exists(), "{added:?}");
    let sleep = json!({"tgt": "*", "fun": "test.sleep", "arg": [600]});
    admin.post("/v1/local?wait=0.1", sleep.clone()).await.expect(202);
    admin.post("/v1/local?batch=1", sleep).await.expect(422);

    let mut events = admin.events("/v1/events?tag=deploy/*").await;
    for (key, tag) in [("a", "deploy/1"), ("a", "deploy/1"), ("b", "deploy/2")] {
        let request = admin.request("POST", "/v1/events").header("idempotency-key", key);
        Reply::to(request.json(&json!({"tag": tag}))).await.expect(202);
    }
    events.next_tagged("deploy/2").await;
    assert_eq!(events.seen.len(), 2);
}

#[tokio::test]
async fn the_manuals_recipes_go_red_on_a_salt_master_for_a_failed_state_or_a_missing_host() {
    let salt = Salt::shared();
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let section = include_str!("../../../docs/cli.md").split_once("## In a pipeline").unwrap().1;
    let recipes = Vec::from_iter(section.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0));
    assert_eq!(recipes.len(), 2);
    for (number, (state, second, is_green)) in
        [("nop", "web2", true), ("fail_without_changes", "web2", false), ("nop", "web9", false)].into_iter().enumerate()
    {
        std::fs::write(salt.root().join(format!("states/recipe{number}.sls")), format!("app: test.{state}")).unwrap();
        for recipe in &recipes {
            // Other tests run states on these minions too.
            let recipe = recipe.replace("state.apply app", &format!("state.apply recipe{number} concurrent=true"));
            let recipe = recipe.replace(r#"["app"]"#, &format!(r#"["recipe{number}", "concurrent=true"]"#));
            let script = recipe
                .replace("web2", second)
                .replace("saltgate local", concat!(env!("CARGO_BIN_EXE_saltgate"), " local"));
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]).current_dir(gateway.scratch()).env("BUILD_ID", number.to_string());
            let output =
                shell.env("SALTGATE_URL", gateway.url()).env("SALTGATE_TOKEN", admin.token()).output().unwrap();
            assert_eq!(output.status.success(), is_green, "{script}{output:?}");
        }
    }
}
