//! Actions and stacks take a deploy's fields.

use serde_json::{Value, json};

use super::{Log, follow_up, id, of_results};
use crate::{
    access::{accounts::add_key, secrets::files_in},
    calls::all_jobs,
    harness::{Gateway, eventually},
    rollouts::{act, ended},
    rules::{assert_denied, put_rules},
};

fn param(name: &str) -> Value {
    json!({"get_param": name})
}

#[tokio::test]
async fn an_actions_parameters_go_into_its_steps_as_data_beside_the_minions_id() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let desk = add_key(&gateway, "desk", "{'@saltgate': ['run.*']}");
    let start = format!("cd {}; echo >> calls", gateway.scratch().display());
    let noted = json!({"fun": "cmd.run", "arg": [{"list_join": [" ", [start, param("pool"), id()]]}]});
    let with_token = json!({"fun": "test.arg", "kwarg": {"auth": param("token"), "more": param("more")}});
    let parameters = json!({
        "pool": {"type": "string", "pattern": ".*"},
        "token": {"type": "string", "pattern": ".*", "hidden": true, "default": "planted-secret"},
        "more": {"type": "json", "allowed_values": [{}], "default": {}},
    });
    let call = log.deploy(json!({"before": [noted, with_token], "order": ["minion2"], "max_failures": 0}));
    admin.put("/v1/actions/deploy", json!({"parameters": parameters, "call": call})).await.expect(201);
    let run = async |values: Value| desk.post("/v1/actions/deploy/run", json!({"parameters": values})).await;

    let refusal = run(json!({"pool": "a; reboot"})).await.expect(422);
    assert!(refusal["detail"].as_str().unwrap().contains("goes into a command"), "{refusal}");
    log.fail("in minion1");
    let job = ended(&desk, &run(json!({"pool": "web"})).await.json).await;
    assert_eq!(log.take(), "web 2, deploy, in 2, web 1, deploy, in 1, web 1, undo, in 1");
    assert_eq!(of_results(&job, "rolled_back"), json!([false, false]));
    assert!(!format!("{job} {} {}", gateway.logs(), files_in(&gateway.data_dir())).contains("planted-secret"));

    for (step, path) in [
        (json!({"fun": param("pool")}), "call.before[0].fun"),
        (json!({"fun": "test.ping", "tgt": param("token")}), "call.before"),
        (json!({"fun": "test.ping", "colour": 1}), "call.before"),
        (param("more"), "call.before[0]"),
    ] {
        let action = json!({"parameters": parameters, "call": {"tgt": "*", "fun": "test.ping", "before": [step]}});
        let problem = admin.put("/v1/actions/other", action).await.expect(422);
        assert!(problem["errors"].as_array().unwrap().iter().any(|error| error["path"] == path), "{problem}");
    }
}

#[tokio::test]
async fn a_rule_on_an_action_binds_its_retries_and_rollbacks_and_does_not_exempt_them() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let call = log.deploy(json!({"max_failures": 0}));
    admin.put("/v1/actions/deploy", json!({"call": call})).await.expect(201);
    let others_only = json!([{"name": "actions", "when": {}, "unless": {"action": "deploy"}, "then": "deny"}]);
    put_rules(&admin, others_only).await;
    log.fail("deploy");
    let job = ended(&admin, &admin.post("/v1/actions/deploy/run", json!({})).await.json).await;
    assert_eq!(log.take(), "out 1, deploy, out 1, undo, in 1");
    assert_denied(act(&admin, &job, "retry").await, "actions");

    let on_action = |then: Value| json!([{"name": "own", "when": {"action": "deploy"}, "then": then}]);
    put_rules(&admin, on_action(json!("exclusive"))).await;
    let retry = follow_up(&admin, &job, "retry").await;
    let rollback = ended(&admin, &json!({"jid": retry["rollbacks"][0]})).await;
    assert_eq!(json!([retry["rules"], rollback["rules"], rollback["status"]]), json!([["own"], ["own"], "succeeded"]));
    log.mend("deploy");
    let done = follow_up(&admin, &retry, "retry").await;
    assert_eq!(json!([done["rules"], done["status"]]), json!([["own"], "succeeded"]));

    put_rules(&admin, on_action(json!("deny"))).await;
    for undone in [&job, &done] {
        assert_denied(act(&admin, undone, "rollback").await, "own");
    }
}

#[tokio::test]
async fn a_stacks_step_has_steps_that_are_judged_before_the_stack_runs() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let from_first = json!({"fun": "cmd.run", "arg": [log.command("$WORD $ID")], "kwarg": {"env": {"ID": id(), "WORD": {"get_attr": ["first", "minion1"]}}}});
    let stack = |name: &str, step: &Value, parameters: Value| {
        let resources = json!({
            "first": {"create": {"tgt": "minion1", "fun": "test.echo", "arg": ["hello"]}},
            "second": {"create": {"tgt": "*", "fun": "test.ping", "batch": 1, "before": [step]}},
        });
        json!({"name": name, "template": {"parameters": {"data": {"type": "json", "default": {}}}, "resources": resources}, "parameters": parameters})
    };
    let tester = add_key(&gateway, "tester", "['test.*']");
    tester.post("/v1/stacks", stack("refused", &from_first, json!({}))).await.expect(422);
    let as_data = json!({"fun": "test.arg", "arg": [param("data")]});
    admin.post("/v1/stacks", stack("function", &as_data, json!({"data": id()}))).await.expect(422);
    assert_eq!(all_jobs(&admin, "steps=true").await.len(), 0);

    let created = admin.post("/v1/stacks", stack("app", &from_first, json!({}))).await;
    assert!(created.status < 300, "{}", created.text);
    eventually("the stack", || async { admin.get("/v1/stacks/app").await.json["status"] == "CREATE_COMPLETE" }).await;
    assert_eq!(log.take(), "hello 1, hello 2");

    log.fail("in minion1");
    let deploy = json!({"resources": {"app": {"create": log.deploy(json!({"tgt": "minion1"}))}}});
    admin.post("/v1/stacks", json!({"name": "drained", "template": deploy})).await;
    let has_failed = |stack: &Value| stack["status"] == "CREATE_FAILED";
    let read = || async { Some(admin.get("/v1/stacks/drained").await.json).filter(has_failed) };
    let stack = eventually("the failure", read).await;
    assert!(stack.to_string().contains("It left minion1 drained"), "{stack}");
}
