use serde_json::json;

use super::*;
use crate::model::{Functions, Target};

fn call(client: Client, fun: &str, arg: Value) -> Call {
    let mut call = Call::new(client, fun.to_owned(), serde_json::from_value(arg).unwrap());
    call.target = (client == Client::Local).then(|| Target::new("web*", Default::default()));
    call
}

/// All but the call's own function. `?` is any function, and `!` marks one on minions that cannot be known.
fn inner(call: &Call) -> String {
    let runs = of_call(call);
    let name = |run: &Run| {
        let mark = if run.place == Place::Unknown { "!" } else { "" };
        format!("{}{mark}", run.fun.as_deref().unwrap_or("?"))
    };
    let mut names = Vec::from_iter(runs.iter().filter(|run| run.cause != Cause::Called).map(name));
    names.dedup();
    names.join(" ")
}

#[track_caller]
fn check(client: Client, cases: Value) {
    for case in cases.as_array().unwrap() {
        assert_eq!(inner(&call(client, case[0].as_str().unwrap(), case[1].clone())), case[2], "{case}");
    }
}

#[test]
fn a_wrapper_runs_its_inner_function() {
    check(
        Client::Local,
        json!([
            ["test.ping", [], ""],
            ["test.try", ["module=cmd.run", "cmd=id"], "cmd.run"],
            ["test.try", [{"__kwarg__": true, "module": "cmd.run"}], "cmd.run"],
            ["test.try", ["test.cross_test", "func=cmd.run"], "test.cross_test ?"],
            ["test.cross_test", ["disk.usage"], "disk.usage"],
            ["state.single", ["cmd.run", "name=id"], "cmd.run"],
            ["state.single", ["pkg.installed", "name=vim"], "pkg.installed"],
            ["state.single", ["pkg.installed", "name=vim", "unless=id"], "pkg.installed cmd.run"],
            ["state.single", ["module.run", "name=cmd.run"], "module.run ?"],
            ["mine.send", ["cmd.run", "id"], "cmd.run"],
            ["mine.send", ["uptime", "mine_function=cmd.run", "id"], "cmd.run"],
            ["mine.update", [], ""],
            ["mine.update", ["mine_functions={a: {mine_function: cmd.run}}"], "cmd.run"],
            ["schedule.add", ["nightly", "function=cmd.run"], "cmd.run"],
            ["publish.publish", ["*", "test.ping"], "test.ping!"],
            ["saltutil.runner", ["salt.cmd"], "salt.cmd ?!"],
            ["test.try", [{"not": "a name"}], "?"],
        ]),
    );
    check(
        Client::Runner,
        json!([
            ["salt.execute", ["*", "cmd.run"], "cmd.run!"],
            ["salt.cmd", ["fun=cmd.run"], "cmd.run!"],
            ["jobs.lookup_jid", ["20270101000000000000"], ""],
        ]),
    );
}

#[test]
fn code_of_the_callers_own_counts_as_a_shell() {
    check(
        Client::Local,
        json!([
            ["slsutil.renderer", ["string={{ 1 }}"], "cmd.run"],
            ["slsutil.renderer", ["/tmp/mine.sls"], "cmd.run"],
            ["slsutil.renderer", ["salt://web/init.sls"], ""],
            ["cp.get_file", ["salt://a", "/tmp/a", "template=jinja"], "cmd.run"],
            ["cp.get_file", ["salt://a", "/tmp/a", "base", false, "jinja"], "cmd.run"],
            ["cp.get_file", ["salt://a", "/tmp/a"], ""],
            ["state.apply", ["web", "pillar={version: 1.2.3, motd: 'Good morning, all'}"], ""],
            ["state.apply", ["web", "pillar={version: '__slot__:salt:cmd.run(id)'}"], "cmd.run"],
            ["state.apply", ["web", r#"pillar={version: "\x5f_slot__:salt:cmd.run(id)"}"#], "cmd.run"],
            ["state.apply", ["web", {"__kwarg__": true, "pillar": {"a": "1\nmine:\n  cmd.run"}}], "cmd.run"],
            ["state.apply", ["web", "localconfig=/tmp/mine"], "cmd.run"],
            ["state.template_str", ["a: test.nop"], "cmd.run"],
            ["grains.setval", ["role", "__slot__:salt:cmd.run(id)"], "cmd.run"],
            ["test.echo", ["{{ __slot__ }}"], ""],
        ]),
    );
    check(Client::Wheel, json!([["file_roots.write", ["text", "top.sls"], "cmd.run!"], ["key.list_all", [], ""]]));
}

#[test]
fn an_alias_is_its_function_and_a_runner_may_reach_any_minion() {
    let first = |client, fun| of_call(&call(client, fun, json!(["site"]))).remove(0);
    for fun in ["state.orch", "state.sls", "state.orchestrate"] {
        let run = first(Client::Runner, fun);
        assert_eq!(run.names(), ["state.orchestrate", "state.orch", "state.sls"]);
        assert_eq!(run.place, Place::Unknown);
    }
    assert_eq!(first(Client::Local, "state.sls").names(), ["state.sls"]);
    assert!(first(Client::Local, "moby.cp").names().contains(&"docker.copy_from".to_owned()));
    assert_eq!(first(Client::Runner, "cache.grains").place, Place::Master);
}

#[test]
fn each_function_of_a_compound_call_is_followed() {
    let mut both = call(Client::Local, "", json!([[], ["cmd.run"]]));
    both.fun = Functions::Several(vec!["test.ping".into(), "test.try".into()]);
    let runs = Vec::from_iter(of_call(&both).into_iter().map(|run| (run.invocation, run.fun.unwrap())));
    assert_eq!(json!(runs), json!([[0, "test.ping"], [1, "test.try"], [1, "cmd.run"]]));
}

#[test]
fn a_test_run_holds_only_plain_values() {
    let is_test = |fun, arg| is_test_run(&call(Client::Local, fun, arg));
    assert!(is_test("state.apply", json!(["test=True"])));
    assert!(is_test("state.test", json!(["web"])));
    assert!(is_test("state.sls", json!(["web,db", "test=true", "pillar={version: 1.2.3, hosts: [a, b]}"])));
    for arg in [
        json!([]),
        json!(["test=False"]),
        json!(["test=True", {"__kwarg__": true, "test": false}]),
        json!(["test=True", "pillar={version: '1; id'}"]),
        json!(["test=True", "pillar={version: '$(id)'}"]),
        json!(["test=True", "pillar={source: 'https://example.com/a.jinja'}"]),
        json!(["test=True", "localconfig=/tmp/mine"]),
    ] {
        assert!(!is_test("state.apply", arg.clone()), "{arg}");
    }
    assert!(!is_test("state.single", json!(["cmd.run", "id", "test=True"])));
    assert!(!is_test("cmd.run", json!(["id", "test=True"])));
}
