//! The command line as a client of a gateway.

mod daily;
mod deploys;
mod documents;
mod states;

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::{
    Gateway, Process, eventually, free_port,
    gateway::{ADMIN_PASSWORD, Builder},
};

/// The exit status, standard output and standard error.
pub fn run(gateway: &Gateway, arguments: &[&str]) -> (i32, String, String) {
    let output = gateway.command(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn json_of(gateway: &Gateway, arguments: &[&str]) -> Value {
    let (status, printed, errors) = run(gateway, &[arguments, &["--json"]].concat());
    assert_eq!(status, 0, "{errors}");
    serde_json::from_str(&printed).unwrap()
}

async fn logged_in(minions: usize) -> Gateway {
    logged_in_as_admin(Gateway::builder().embedded(minions)).await
}

/// A gateway whose [`run`] has the session of the local `admin`.
pub async fn logged_in_as_admin(builder: Builder) -> Gateway {
    let gateway = builder.env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    assert_eq!(run(&gateway, &["login", "admin", "--url", gateway.url()]).0, 0);
    gateway
}

#[tokio::test]
async fn calls_take_arguments_as_salt_does_and_the_exit_status_tells_the_outcome() {
    let gateway = logged_in(2).await;
    let session = gateway.scratch().join(".config/saltgate/session.json");
    assert_eq!(session.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let job = json_of(&gateway, &["local", "-L", "minion1,minion2", "test.arg", "-1", "[a, 2]", "k=true", "-b", "1"]);
    assert_eq!(
        (&job["arg"], &job["kwarg"], &job["counts"]["succeeded"]),
        (&json!([-1, ["a", 2]]), &json!({"k": true}), &json!(2))
    );
    let several = json_of(&gateway, &["local", "minion1", "test.ping,test.echo", ",", "hi"]);
    assert_eq!(several["results"]["minion1"]["return"], json!({"test.ping": true, "test.echo": "hi"}));
    assert_eq!(run(&gateway, &["local", "minion1", "test.echo", "a\x1b[2Jb"]).1, "minion1:\n    a\\u{1b}[2Jb\n");
    assert_eq!(run(&gateway, &["runner", "manage.up"]).1, "master:\n    - minion1\n    - minion2\n");
    assert!(run(&gateway, &["wheel", "key.list_all"]).1.contains("minions_rejected"));

    let (status, printed, _) = run(&gateway, &["local", "minion2", "test.retcode", "3"]);
    assert!(status == 1 && printed.starts_with("minion2: failed, retcode 3"), "{printed}");
    assert_eq!(json_of(&gateway, &["jobs", "--status", "failed"])["items"].as_array().unwrap().len(), 1);
    assert_eq!(run(&gateway, &["local", "nobody", "test.ping"]).0, 2);
    assert_eq!(run(&gateway, &["jobs", "--url", &format!("http://127.0.0.1:{}", free_port())]).0, 3);

    assert_eq!(run(&gateway, &["logout"]).0, 0);
    let (status, _, errors) = run(&gateway, &["jobs"]);
    assert!(status == 2 && errors.contains("saltgate login"), "{errors}");
    assert!(run(&gateway, &["completions", "bash"]).1.contains("--salt-config"));
}

#[tokio::test]
async fn a_return_prints_while_other_minions_still_run_and_a_cancel_ends_the_wait() {
    let gateway = logged_in(2).await;
    let first_alone = format!("mkdir {}/first && echo quick || sleep 600", gateway.scratch().display());
    let (_, jid, _) = run(&gateway, &["local", "*", "cmd.run", &first_alone, "--async"]);
    let mut waiting = Process::spawn(&mut gateway.command(&["jobs", jid.trim(), "--wait"]));
    eventually("the first return", || async { waiting.stdout().contains("quick") }).await;
    assert!(run(&gateway, &["jobs"]).1.lines().nth(1).unwrap().starts_with(&format!("{}  running  1/2", jid.trim())));

    assert_eq!(run(&gateway, &["jobs", jid.trim(), "--cancel"]).0, 0);
    assert_eq!(waiting.exited().await.code(), Some(1));
    assert!(waiting.stderr().contains("cancelled"), "{}", waiting.stderr());
}

#[tokio::test]
async fn a_check_expects_null_only_where_it_says_so() {
    let gateway = logged_in(1).await;
    let status = |flags: &[&str]| run(&gateway, &[&["local", "*", "test.ping"], flags].concat()).0;
    assert_eq!(status(&["--check", "test.echo up"]), 0);
    assert_eq!(status(&["--check", "test.echo null", "--check-expect", "null"]), 0);
    assert_eq!(status(&["--check", "test.echo up", "--check-expect", "null", "--check-timeout", "1s"]), 1);
}

#[tokio::test]
async fn stack_commands_show_progress_and_tell_the_outcome() {
    let gateway = logged_in(1).await;
    let file = gateway.scratch().join("stack.yaml");
    let ready = gateway.scratch().join("ready");
    let template = json!({
        "parameters": {"code": {"type": "string"}},
        "resources": {
            "first": {"create": {"client": "local", "tgt": "*", "fun": "test.echo", "arg": [{"get_param": "code"}]}},
            "second": {"depends_on": ["first"], "create": {"client": "local", "tgt": "*", "fun": "cmd.run", "arg": [format!("test -e {}", ready.display())]}},
        },
        "outputs": {"code": {"get_attr": ["first", "minion1"]}},
    });
    std::fs::write(&file, template.to_string()).unwrap();
    let file = file.to_str().unwrap();

    let (status, _, errors) = run(&gateway, &["stack", "validate", "-f", file]);
    assert!(status == 2 && errors.matches("parameters.code").count() == 1, "{errors}");
    assert_eq!(run(&gateway, &["stack", "validate", "-f", file, "-p", "code=007"]).1, "1. first\n2. second\n");
    let (status, _, progress) = run(&gateway, &["stack", "create", "demo", "-f", file, "-p", "code=007", "--wait"]);
    assert!(
        status == 1 && progress.contains("first: CREATE_COMPLETE") && progress.contains("second: CREATE_FAILED"),
        "{progress}"
    );
    assert_eq!(run(&gateway, &["stack", "create", "undone", "-f", file, "-p", "code=1", "--rollback", "--wait"]).0, 1);

    let (status, _, progress) = run(&gateway, &["stack", "retry", "demo", "--wait"]);
    assert!(status == 1 && progress.matches("second: CREATE_FAILED").count() == 1, "{progress}");

    std::fs::write(ready, "").unwrap();
    assert_eq!(json_of(&gateway, &["stack", "retry", "demo", "--wait"])["outputs"], json!({"code": "007"}));
    assert!(run(&gateway, &["stack", "list"]).1.contains("CREATE_COMPLETE"));
    assert_eq!(run(&gateway, &["stack", "delete", "demo", "--wait"]).0, 0);
    assert!(run(&gateway, &["stack", "show", "demo"]).1.starts_with("demo: DELETE_COMPLETE"));
}

#[tokio::test]
async fn a_wait_goes_on_over_a_restart_and_repeats_no_step() {
    let mut gateway = logged_in(1).await;
    let (_, jid, _) = run(&gateway, &["local", "*", "test.ping", "--not-before", "1h", "--async"]);
    let mut waiting = Process::spawn(&mut gateway.command(&["jobs", jid.trim(), "--wait"]));
    eventually("the first step", || async { waiting.stderr().contains("requested by") }).await;
    gateway.kill().await;
    gateway.restart().await;

    assert_eq!(run(&gateway, &["jobs", jid.trim(), "--cancel"]).0, 0);
    assert_eq!(waiting.exited().await.code(), Some(1), "{}", waiting.stderr());
    assert_eq!(waiting.stderr().matches("requested by").count(), 1, "{}", waiting.stderr());
}
