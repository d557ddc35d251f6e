//! Permissions, rules and actions, against calls that run more than they say.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{local, run};
use crate::{
    access::accounts::{add_key, cli},
    calls::all_jobs,
    harness::{Gateway, Reply, Salt},
    rules::{assert_denied, put_rules},
};

/// Each makes the file `mark`, with no function of `cmd` as its own.
fn detours(mark: &Path) -> Vec<Value> {
    let touch = format!("touch {}", mark.display());
    let script = mark.with_extension("jinja");
    fs::write(&script, format!("{{{{ salt['cmd.run']('{touch}') }}}}")).unwrap();
    let slot = format!("name=__slot__:salt:cmd.run('{touch}')");
    vec![
        local("db1", "test.try", json!(["module=cmd.run", format!("cmd={touch}")])),
        local("db1", "test.cross_test", json!(["cmd.run", {"__kwarg__": true, "args": [touch]}])),
        local("db1", "mine.send", json!(["detour", "mine_function=cmd.run", format!("cmd={touch}")])),
        local("db1", "state.single", json!(["cmd.run", touch, "concurrent=True"])),
        local("db1", "state.single", json!(["test.nop", slot, "concurrent=True"])),
        local("db1", "slsutil.renderer", json!([script])),
        local("db1", "cp.get_file", json!([fs::read_to_string(&script).unwrap(), "/dev/null", "template=jinja"])),
    ]
}

async fn no_detour_passes_a_guard(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let mark = gateway.scratch().join("mark");
    let modules = "test.*, mine.*, state.*, slsutil.*, cp.*";
    let limited = add_key(&gateway, "limited", &format!("[{modules}]"));
    let trusted = add_key(&gateway, "trusted", &format!("[{modules}, {{'db*': [cmd.run]}}]"));
    for call in detours(&mark) {
        put_rules(&admin, json!([{"name": "no-shell", "when": {"fun": "cmd.*"}, "then": "deny"}])).await;
        assert_denied(admin.post("/v1/local", call.clone()).await, "no-shell denies cmd.run");
        put_rules(&admin, json!([{"name": "ask", "when": {"fun": "cmd.*"}, "then": {"approvals": 1}}])).await;
        assert_eq!(trusted.post("/v1/local", call.clone()).await.expect(202)["phase"], "awaiting_approval");
        put_rules(&admin, json!([])).await;
        assert!(limited.post("/v1/local", call.clone()).await.expect(403)["detail"].to_string().contains("cmd.run"));
        assert!(!mark.exists(), "{call}");

        run(&trusted, "local", call.clone()).await;
        fs::remove_file(&mark).unwrap_or_else(|_| panic!("{call} is no detour"));
    }
    let wrapped = run(&limited, "local", local("db1", "test.cross_test", json!(["test.echo", "args=[hi]"]))).await;
    assert_eq!(wrapped["results"]["db1"]["return"], "hi");
    let asked = cli(&gateway, &["user", "can", "limited", "--eauth", "key", "local", "db1", "test.try", "cmd.run"]);
    assert!(asked.status == 1 && asked.text().contains("cmd.run (through test.try)"), "{asked:?}");

    for place in [&[][..], &["--url", gateway.url()]] {
        let status = |funs| {
            let mut can =
                gateway.command(&["user", "can", "limited", "--eauth", "key", "local", "db1", funs, ",", "id"]);
            can.args(place).env("SALTGATE_TOKEN", admin.token()).output().unwrap().status.code()
        };
        assert_eq!([status("test.ping,test.echo"), status("test.ping,cmd.run")], [Some(0), Some(1)]);
    }

    let fire = |tag: &str| local("db1", "test.try", json!(["module=event.send", format!("tag={tag}")]));
    for tag in ["salt/job/1/ret/web1", r#""\x73alt/key""#] {
        admin.post("/v1/local", fire(tag)).await.expect(403);
    }
    assert_eq!(run(&admin, "local", fire("guards/own")).await["results"]["db1"]["return"], true);

    // The master would let this through.
    let webops = gateway.salt_user("webops").await;
    webops.post("/v1/local", local("web1", "test.try", json!(["module=cmd.run", "cmd=id"]))).await.expect(403);

    let exact = add_key(&gateway, "exact", "[test.echo, {'*': [{cmd.run: {args: [uname]}}]}]");
    assert_eq!(
        run(&exact, "local", local("db1", "cmd.run", json!(["uname"]))).await["results"]["db1"]["return"],
        "Linux"
    );
    let touch = format!("touch {}", mark.display());
    for (fun, arg) in [
        ("cmd.run", json!([format!("uname; {touch}")])),
        ("cmd.run", json!([format!("uname\n{touch}")])),
        ("cmd.run", json!(["uname", "shell=/bin/bash", format!("env={{BASH_ENV: '$({touch})'}}")])),
        ("cmd.run", json!(["uname", "/tmp"])),
        ("cmd.run_all", json!(["uname"])),
    ] {
        exact.post("/v1/local", local("db1", fun, arg)).await.expect(403);
    }
}

#[tokio::test]
async fn no_detour_passes_a_guard_on_a_salt_master() {
    no_detour_passes_a_guard(Salt::shared()).await;
}

#[tokio::test]
async fn no_detour_passes_a_guard_with_3006_on_a_salt_master() {
    no_detour_passes_a_guard(Salt::shared_3006()).await;
}

#[tokio::test]
async fn the_shipped_rules_bind_aliases_and_runners_on_a_salt_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.admin().await;
    let all_week =
        include_str!("../../../examples/rules.yaml").replace("[sat, sun]", "[mon, tue, wed, thu, fri, sat, sun]");
    Reply::to(admin.request("PUT", "/v1/rules").header("content-type", "application/yaml").body(all_week))
        .await
        .expect(200);
    let runner = async |fun: &str, arg: Value| admin.post("/v1/runner", json!({"fun": fun, "arg": arg})).await;
    for fun in ["state.orchestrate", "state.orch", "state.sls"] {
        assert_denied(runner(fun, json!(["hello"])).await, "weekend-freeze");
    }
    assert_denied(runner("salt.execute", json!(["web1", "pkg.upgrade"])).await, "");
    assert_denied(runner("salt.execute", json!(["web1", "cmd.run"])).await, "no-wide-shell");
    assert_denied(runner("salt.cmd", json!(["cmd.run", "id"])).await, "no-wide-shell");
    assert!(all_jobs(&admin, "user=admin&client=runner&fun=state.*").await.is_empty());
    assert_eq!(run(&admin, "runner", json!({"fun": "test.arg"})).await["status"], "succeeded");

    put_rules(&admin, json!([{"name": "named", "when": {"fun": "state.orchestrate"}, "then": "deny"}])).await;
    assert_denied(runner("state.orch", json!(["hello"])).await, "named");
}

#[tokio::test]
async fn a_guard_that_cannot_mean_what_it_says_is_refused() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    for (when, hint) in [
        (json!({"user": "ops"}), "local:ops"),
        (json!({"fun": "cmd"}), "cmd.*"),
        (json!({"fun": "^cmd\\..*"}), "glob"),
        (json!({"client": "wheel", "tgt": "web*"}), "no minions"),
    ] {
        let refusal = admin.put("/v1/rules", json!({"rules": [{"name": "r", "when": when, "then": "deny"}]})).await;
        assert!(refusal.status == 422 && refusal.text.contains(hint), "{refusal:?}");
    }
    for perms in [json!(["web*:", "cmd.run"]), json!(["web*", "cmd.run"]), json!([{"web*": null}, "cmd.run"])] {
        let refusal = admin.post("/v1/keys", json!({"name": "ci", "perms": perms})).await;
        assert!(
            refusal.status == 422 && refusal.text.contains("entry") | refusal.text.contains("target"),
            "{refusal:?}"
        );
    }
    let typed = cli(&gateway, &["key", "add", "ci", "--perms", "web*:", "--perms", "cmd.run"]);
    assert!(typed.status != 0 && typed.text().contains("one entry"), "{typed:?}");
    assert_eq!(admin.get("/v1/keys").await.expect(200)["items"], json!([]));
}

#[tokio::test]
async fn an_actions_parameter_is_only_data_on_a_salt_master() {
    let gateway = Gateway::builder().salt(Salt::shared()).start().await;
    let admin = gateway.admin().await;
    let desk = add_key(&gateway, "desk", "{'@saltgate': ['run.*']}");
    let mark = gateway.scratch().join("mark");
    let value = json!({"get_param": "value"});
    let touch = format!("touch {}", mark.display());
    let command = json!({"tgt": "web1", "fun": "cmd.run", "arg": [{"list_join": [" ", ["echo", value]]}]});
    let state = json!({"tgt": "db1", "fun": "state.apply", "arg": ["hello"],
        "kwarg": {"pillar": {"version": value}, "concurrent": true}});
    let ping = json!({"tgt": value, "fun": "test.ping"});
    for (call, pattern, plain, others) in [
        (command, ".+", "nginx", vec![format!("nginx; {touch}"), format!("$({touch})"), "-e".into()]),
        (state, ".+", "1.2.3", vec![format!("__slot__:salt:cmd.run('{touch}')"), "{{ 1 }}".into()]),
        (ping, "web.+", "web1", vec!["web*".into(), "web?".into(), "web[12]".into(), "web1,web2".into()]),
    ] {
        let save = |value: Value| admin.put("/v1/actions/it", json!({"parameters": {"value": value}, "call": call}));
        assert_eq!(save(json!({})).await.expect(422)["errors"][0]["path"], "parameters.value");
        assert!(save(json!({"pattern": pattern})).await.status < 300);
        let run = |value: &str| desk.post("/v1/actions/it/run", json!({"parameters": {"value": value}, "wait": 110}));
        for other in others {
            assert_eq!(run(&other).await.expect(422)["errors"][0]["path"], "parameters.value", "{other}");
        }
        assert_eq!(run(plain).await.expect(200)["counts"]["succeeded"], 1);
    }
    assert!(!mark.exists());
}
