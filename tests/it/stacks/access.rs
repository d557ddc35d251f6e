//! Whose rights a stack has, who sees it, and what it hides.

use super::*;

#[tokio::test]
async fn a_stack_is_its_owners_and_seeing_it_is_not_enough_to_change_it() {
    let (gateway, admin) = embedded().await;
    let owner = add_key(&gateway, "owner", "test.*");
    let other = add_key(&gateway, "other", "test.*");
    let auditor = add_key(&gateway, "auditor", "@jobs");
    let resources =
        json!({"ping": {"create": {"tgt": "*", "fun": "test.ping"}}, "gate": {"create": {"wait_for": "open"}}});
    create(&owner, "mine", json!({"resources": resources, "outputs": {"heard": {"get_attr": ["gate"]}}})).await;
    admin.post("/v1/events", json!({"tag": "open", "data": {"note": "for admins"}})).await.expect(202);
    let stack = ends_as(&owner, "mine", "CREATE_COMPLETE").await;
    assert_eq!(
        (&stack["user"], &stack["eauth"], &stack["outputs"]),
        (&json!("owner"), &json!("key"), &json!({"heard": null}))
    );

    for reply in [
        other.get("/v1/stacks/mine").await,
        other.get("/v1/stacks/mine/events").await,
        other.delete("/v1/stacks/mine").await,
    ] {
        reply.expect(404);
    }
    for (viewer, count) in [(&other, 0), (&owner, 1), (&auditor, 1)] {
        assert_eq!(viewer.get("/v1/stacks").await.expect(200)["items"].as_array().unwrap().len(), count);
    }
    auditor.delete("/v1/stacks/mine").await.expect(403);
    retry(&auditor, "mine").await.expect(403);
    deletes_as(&admin, "mine", "DELETE_COMPLETE").await;
}

#[tokio::test]
async fn each_call_is_checked_again_with_its_values_and_with_the_owners_rights_of_that_moment() {
    let (gateway, admin) = embedded().await;
    let owner = add_key(&gateway, "owner", "{minion1: [test.echo, {cmd.run: {args: ['echo fine']}}]}");
    let said = json!({"get_attr": ["said", "minion1"]});
    let run = json!({"tgt": "minion1", "fun": "cmd.run", "arg": [said]});
    let cases = [
        ("allowed", "echo fine", &run, "CREATE_COMPLETE"),
        ("argument", "echo other", &run, "CREATE_FAILED"),
        ("target", "minion2", &json!({"tgt": said, "fun": "test.echo", "arg": ["hi"]}), "CREATE_FAILED"),
    ];
    for (name, text, call, status) in cases {
        let echo = json!({"tgt": "minion1", "fun": "test.echo", "arg": [text]});
        create(&owner, name, json!({"resources": {"said": {"create": echo}, "then": {"create": call}}})).await;
        let stack = ends_as(&owner, name, status).await;
        assert_eq!(stack["reason"].as_str().is_some_and(|reason| reason.contains("may not run")), name != "allowed");
    }
    stdout_of(&mut gateway.command(&["key", "remove", "owner"]));
    eventually("the key to go", || async { owner.get("/v1/me").await.status == 401 }).await;
    retry(&admin, "argument").await.expect(202);
    assert_has(&ends_as(&admin, "argument", "CREATE_FAILED").await["reason"], "was removed");
}

#[tokio::test]
async fn a_hidden_value_reaches_its_calls_and_shows_nowhere() {
    const SECRET: &str = "open-sesame-4711";
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let trace = Trace::new(&gateway, "trace");
    let mut bus = admin.events("/v1/events").await;
    let keep = json!({"list_join": [" ", ["echo", {"get_attr": ["echo", "minion1"]}, "| tee", trace.0, "; false"]]});
    let template = json!({
        "parameters": {"secret": {"type": "string", "hidden": true, "default": SECRET}},
        "resources": {
            "echo": {"create": {"tgt": "minion1", "fun": "test.echo", "arg": [{"list_join": [":", ["user", {"get_param": "secret"}]]}]}},
            "runner": {"create": {"client": "runner", "fun": "test.arg", "kwarg": {"key": {"get_param": "secret"}}}},
            "fails": {"create": {"tgt": "minion1", "fun": "test.ping"}, "delete": {"tgt": "minion1", "fun": "cmd.run", "arg": [keep]}},
            "shows": {"create": {"tgt": "minion1", "fun": "test.ping"}, "delete": {"tgt": {"get_attr": ["echo", "minion1"]}, "fun": "test.ping"}}},
        "outputs": {"plain": {"get_param": "secret"}, "derived": {"get_attr": ["echo", "minion1"]}}});
    let mut seen = vec![create(&admin, "vault", template).await];
    let stack = ends_as(&admin, "vault", "CREATE_COMPLETE").await;
    assert_eq!(stack["outputs"], json!({"plain": "[redacted]", "derived": "user:[redacted]"}));
    let stack = deletes_as(&admin, "vault", "DELETE_FAILED").await;
    assert_has(&stack["resources"]["fails"]["reason"], "user:[redacted]");
    assert_has(&stack["resources"]["shows"]["reason"], "a hidden value would show");
    assert_eq!(trace.words(), [format!("user:{SECRET}")]);

    bus.next_matching(|event| event.tag() == "saltgate/stack/vault" && event.data()["status"] == "DELETE_FAILED").await;
    seen.extend(bus.seen.iter().map(|event| event.json.clone()).chain([stack]));
    let jobs = admin.get("/v1/jobs").await.expect(200);
    let jobs = jobs["items"].as_array().unwrap().iter().map(|job| format!("/v1/jobs/{}", job["jid"].as_str().unwrap()));
    for path in jobs.chain(["/v1/jobs", "/v1/stacks", "/v1/stacks/vault/events"].map(String::from)) {
        seen.push(admin.get(&path).await.expect(200));
    }
    gateway.terminate().await;
    let files =
        ["saltgate.db", "saltgate.db-wal"].map(|name| std::fs::read(gateway.data_dir().join(name)).unwrap_or_default());
    let stored = String::from_utf8_lossy(&files.concat()).into_owned();
    for (place, text) in
        [("a reply", Value::from(seen).to_string()), ("the database", stored), ("the log", gateway.logs())]
    {
        assert!(
            text.contains("vault") && !text.contains(SECRET),
            "{place} has the hidden value, or nothing of the stack"
        );
    }
}

#[tokio::test]
async fn a_resource_says_so_while_its_job_awaits_an_approval() {
    let (gateway, admin) = embedded().await;
    let robot = add_key(&gateway, "robot", "cmd.run");
    crate::rules::put_rules(&admin, json!([{"name": "ask", "when": {"fun": "cmd.run"}, "then": {"approvals": 1}}]))
        .await;
    let gate = Trace::new(&gateway, "gate");
    create(&robot, "site", json!({"resources": {"step": {"create": shell("minion1", gate.awaited())}}})).await;
    let step = async || robot.get("/v1/stacks/site").await.expect(200)["resources"]["step"].take();
    eventually("the reason", || async { step().await["reason"] == "waiting for an approval of its job" }).await;

    admin.post(&format!("/v1/jobs/{}/approve", step().await["jid"].as_str().unwrap()), json!({})).await.expect(200);
    eventually("the reason to go", || async { step().await["reason"].is_null() }).await;
    assert_eq!(step().await["status"], "CREATE_IN_PROGRESS");
    gate.touch();
    ends_as(&robot, "site", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn a_command_that_waits_says_once_which_job_needs_an_approval_and_how_to_give_it() {
    let (gateway, admin) = embedded().await;
    let robot = add_key(&gateway, "robot", "cmd.run");
    crate::rules::put_rules(&admin, json!([{"name": "ask", "when": {"fun": "cmd.run"}, "then": {"approvals": 1}}]))
        .await;
    let file = gateway.scratch().join("site.yaml");
    let spawn = |arguments: &[&str]| {
        let mut command = gateway.command(&[&["stack", "--url", gateway.url()], arguments].concat());
        crate::harness::Process::spawn(command.env("SALTGATE_TOKEN", robot.token()))
    };
    let apply = ["apply", "-f", file.to_str().unwrap()];
    for (word, arguments) in
        [("one", &apply[..]), ("two", &[&apply[..], &["--json"]].concat()), ("two", &["delete", "site", "--wait"])]
    {
        let call = shell("minion1", format!("echo {word}"));
        let template = json!({"resources": {"step": {"create": call, "update": call, "delete": call}}});
        std::fs::write(&file, template.to_string()).unwrap();
        let command = spawn(arguments);
        eventually("the notice", || async { command.stderr().contains("--approve") }).await;
        let latecomer = spawn(&["show", "site", "--wait"]);
        eventually("the latecomer's notice", || async { latecomer.stderr().contains("--approve") }).await;

        let stack = robot.get("/v1/stacks/site").await.expect(200);
        let jid = stack["resources"]["step"]["jid"].as_str().unwrap();
        admin.post(&format!("/v1/jobs/{jid}/approve"), json!({})).await.expect(200);
        let notice = format!("step: job {jid} waits for an approval under the rule ask: saltgate jobs {jid} --approve");
        for mut process in [command, latecomer] {
            assert!(process.exited().await.success());
            let errors = process.stderr();
            assert_eq!(Vec::from_iter(errors.lines().filter(|line| line.contains("approv"))), [&notice]);
            assert!(!process.stdout().contains("--approve"));
        }
    }
}
