//! The same questions on a real master, about what `salt` and `salt-call` have done.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::changes;
use crate::{
    access::{
        accounts::{add_key, cli},
        secrets::files_in,
    },
    calls::{all_jobs, jid},
    fleet::once,
    harness::{
        Gateway, Reply, Salt, eventually,
        gateway::ADMIN_PASSWORD,
        services::{program, stdout_of},
    },
};

const SITE: &str = r#"
{% for number in range(60) %}
conf{{ number }}: {file.managed: [name: '$LAB/{{ grains.id }}/conf/{{ number }}', contents: x, makedirs: true]}
{% endfor %}
motd: {file.managed: [name: '$LAB/{{ grains.id }}/motd', source: 'salt://motd']}
reload: {cmd.run: [name: 'true', onchanges: [file: motd]]}
tree: {file.recurse: [name: '$LAB/{{ grains.id }}/tree', source: 'salt://tree']}
always: {cmd.run: [name: date]}
"#;
const LEAK: &str = "
leak: {cmd.run: [name: 'cat $LAB/password; false']}
told: {cmd.run: [name: 'cat $LAB/password', fire_event: true]}
";
const ORCHESTRATION: &str = "step: {salt.function: [name: test.echo, tgt: web2, arg: [planted-step]]}";

#[tokio::test]
async fn changes_packages_and_a_purge_follow_salts_own_commands_on_a_salt_master() {
    let salt = Salt::start(json!({
        "minions": ["web1", "web2"],
        "files": {"states/top.sls": "base: {'*': [site]}", "states/site.sls": SITE, "states/leak.sls": LEAK, "states/orch.sls": ORCHESTRATION,
                  "states/motd": "hello\n", "states/tree/sub/leaf": "green\n"},
    }));
    let mut gateway = Gateway::builder().salt(&salt).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let admin = gateway.admin().await;
    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    let stored = |select: &str| {
        stdout_of(Command::new(program("sqlite3")).arg(gateway.data_dir().join("saltgate.db")).arg(select))
    };
    let applied = async |count: usize| {
        eventually("the run", || async { all_jobs(&admin, "fun=state.apply&status=succeeded").await.len() == count })
            .await
    };

    // A real run that repeats an earlier one, of either minion, adds no piece.
    salt.salt(&["*", "state.apply"]);
    salt.salt(&["web1", "state.apply"]);
    applied(2).await;
    let pieces = stored("SELECT count(*) FROM pieces");
    // With `--static`, Salt 3008 drops the metadata.
    let arguments = ["--timeout=60", "--out=json", "--metadata={ticket: CHG-7}", "web2", "state.apply"];
    let printed =
        serde_json::from_str::<Value>(&stdout_of(salt.command("salt").args(arguments))).unwrap()["web2"].take();
    applied(3).await;
    assert_eq!(stored("SELECT count(*) FROM pieces"), pieces);
    let job = all_jobs(&admin, "metadata=ticket:CHG-7").await.remove(0);
    let read = admin.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200)["results"]["web2"]["return"].take();
    let in_view = stored(&format!("SELECT value FROM returns WHERE jid = '{}'", jid(&job)));
    assert!(read == printed && serde_json::from_str::<Value>(&in_view).unwrap() == printed, "{read} {printed}");
    let bytes =
        stored("SELECT length(times) + length(timing) + length(own) FROM packed_values ORDER BY rowid DESC LIMIT 1");
    assert!(bytes.parse::<usize>().unwrap() * 15 < in_view.len(), "{bytes} of {}", in_view.len());

    let since = jiff::Timestamp::now();
    let motd = salt.root().join("web1/motd").display().to_string();
    fs::write(&motd, "edited by hand\n").unwrap();
    salt.salt(&["web1", "state.apply", "test=True"]);
    salt.salt_call("web1", &["state.apply"]);
    applied(5).await;
    assert_eq!(
        changes(&admin, &format!("kind=state&since={since}")).await,
        ["web1 date", "web1 true", &format!("web1 {motd}")]
    );
    let told = cli(&gateway, &["changes", "--name", "*/web1/motd", "--diff"]).succeeded();
    assert!(
        ["-edited by hand", "+hello", "by the minion itself", "New file"].iter().all(|part| told.contains(part)),
        "{told}"
    );
    let told =
        cli(&gateway, &["changes", "--name", &format!("{}/web2/tree/sub/leaf", salt.root().display())]).succeeded();
    assert_eq!(told.matches("file.recurse").count(), 1, "{told}");

    salt.salt(&["web2", "grains.setval", "tier", "canary"]);
    let grain =
        once(&admin, "/v1/changes?kind=grain&name=tier", |page| page["items"] != json!([])).await["items"].take();
    assert_eq!(
        json!([grain[0]["minion"], grain[0]["old"], grain[0]["new"], grain[1]]),
        json!(["web2", null, "canary", null])
    );
    for (perms, count) in [("[{web2: [grains.items]}]", 1), ("[{web1: [grains.items]}, {web2: [test.ping]}]", 0)] {
        assert_eq!(changes(&add_key(&gateway, &format!("key{count}"), perms), "name=tier").await.len(), count);
    }

    let action = include_str!("../../../examples/actions/refresh-packages.yaml");
    Reply::to(admin.request("PUT", "/v1/actions/refresh").header("content-type", "application/yaml").body(action))
        .await
        .expect(201);
    assert_eq!(admin.post("/v1/actions/refresh/run", json!({})).await.expect(200)["status"], "succeeded");
    let version = stdout_of(Command::new("dpkg-query").args(["--show", "--showformat=${Version}", "dpkg"]));
    for (below, count) in [(version.clone(), 0), (format!("{version}+1"), 2)] {
        let printed = cli(&gateway, &["minions", "--package", "dpkg", "--below", &below]).succeeded();
        assert_eq!(printed.matches(&format!("dpkg {version}")).count(), count, "{printed}");
    }

    // The master repeats a failed state in an event without a jid, and the minion repeats one with `fire_event`.
    fs::write(salt.root().join("password"), "planted-in-a-diff").unwrap();
    let leak = admin.post("/v1/local", json!({"tgt": "web1", "fun": "state.sls", "arg": ["leak"], "kwarg": {"pillar": {"text": "planted-argument", "password": "planted-password"}}})).await.expect(200);
    let copies = "SELECT count(*) FROM events WHERE jid IS NULL AND data LIKE '%planted-in-a-diff%'";
    eventually("both copies", || async { stored(copies) == "2" }).await;
    let look_up = async |fun: &str, arg: Value| {
        admin.post("/v1/runner", json!({"fun": fun, "arg": arg})).await.expect(200).to_string()
    };
    assert!(look_up("jobs.lookup_jid", json!([jid(&leak)])).await.contains("planted-in-a-diff"));
    let listing = look_up("jobs.list_jobs", json!([])).await;
    assert!(listing.contains("planted-argument") && !listing.contains("planted-password"));
    assert_eq!(cli(&gateway, &["jobs", jid(&leak), "--purge"]).succeeded().matches("purged job").count(), 3);
    admin.get(&format!("/jobs/{}", jid(&leak))).await.expect(404);
    for (fun, arg) in
        [("jobs.list_job", json!([jid(&leak)])), ("jobs.list_jobs", json!([])), ("jobs.list_jobs_filter", json!([50]))]
    {
        assert!(!look_up(fun, arg).await.contains("planted"), "{fun}");
    }

    // A grain's changes go with the jobs that made them, and a step's announcement with its orchestration.
    let mut planting = Vec::new();
    for (value, count) in [("planted-grain", 1), ("harmless", 2)] {
        let call = json!({"tgt": "web1", "fun": "grains.setval", "arg": ["note", value]});
        planting.push(admin.post("/v1/local", call).await.expect(200));
        eventually("the grain", || async { changes(&admin, "name=note").await.len() == count }).await;
    }
    planting.push(admin.post("/v1/runner", json!({"fun": "state.orchestrate", "arg": ["orch"]})).await.expect(200));
    for job in &planting {
        admin.delete(&format!("/v1/jobs/{}", jid(job))).await.expect(200);
    }
    assert_eq!(changes(&admin, "kind=grain").await, ["web2 tier"]);

    // A job that has a grain's name only as a part of a word takes no change with it.
    let call = json!({"tgt": "web2", "fun": "test.echo", "arg": ["/srv/frontier"]});
    let bystander = admin.post("/v1/local", call).await.expect(200);
    salt.salt(&["web2", "grains.setval", "tier", "stable"]);
    eventually("the grain", || async { changes(&admin, "name=tier").await.len() == 2 }).await;
    admin.delete(&format!("/v1/jobs/{}", jid(&bystander))).await.expect(200);
    assert_eq!(changes(&admin, "kind=grain").await, ["web2 tier"; 2]);

    // Later values of the same grain are other jobs'.
    let mut steps = Vec::new();
    for (at, value) in ["one", "two", "three"].into_iter().enumerate() {
        let call = json!({"tgt": "web1", "fun": "grains.setval", "arg": ["step", value]});
        steps.push(admin.post("/v1/local", call).await.expect(200));
        eventually("the grain", || async { changes(&admin, "name=step").await.len() == at + 1 }).await;
    }
    admin.delete(&format!("/v1/jobs/{}", jid(&steps[0]))).await.expect(200);
    let left = admin.get("/v1/changes?name=step").await.expect(200)["items"].take();
    assert_eq!(json!([left[0]["old"], left[0]["new"], left[1]]), json!(["two", "three", null]));

    // A hidden parameter is masked when it comes and when it goes, and so is a grain with a secret's name.
    let set = |grain: &str, value: Value| json!({"tgt": "web2", "fun": "grains.setval", "arg": [grain, value]});
    let template = json!({"parameters": {"word": {"type": "string", "hidden": true}},
        "resources": {"grain": {"create": set("motto", json!({"get_param": "word"}))}}});
    let stack = json!({"name": "motto", "template": template, "parameters": {"word": "hidden-motto"}});
    admin.post("/v1/stacks", stack).await.expect(202);
    eventually("the grain", || async { changes(&admin, "name=motto").await.len() == 1 }).await;
    assert_eq!(admin.get("/v1/stacks/motto?wait=100").await.expect(200)["status"], "CREATE_COMPLETE");
    gateway.restart().await;
    for (grain, value, count) in [("motto", "open", 2), ("db_password", "hidden-by-name", 1)] {
        admin.post("/v1/local", set(grain, value.into())).await.expect(200);
        eventually(grain, || async { changes(&admin, &format!("name={grain}")).await.len() == count }).await;
    }
    let grains = admin.get("/v1/changes?kind=grain&limit=3").await.expect(200)["items"].take();
    let values = Value::from_iter(grains.as_array().unwrap().iter().map(|own| json!([own["old"], own["new"]])));
    assert_eq!(values, json!([[null, "[redacted]"], ["[redacted]", "open"], [null, "[redacted]"]]));

    // A start reads the master's job cache, which still has it.
    gateway.restart().await;
    cli(&gateway, &["import", "local_cache", "--salt-config", salt.config_dir().to_str().unwrap()]).succeeded();
    admin.get(&format!("/v1/jobs/{}", jid(&leak))).await.expect(404);
    let content = files_in(&gateway.data_dir());
    assert_eq!(
        content
            .find("planted")
            .map(|at| &content[content.floor_char_boundary(at - 300)..content.floor_char_boundary(at + 300)]),
        None
    );
    assert!(!admin.get("/v1/jobs").await.text.contains("saltgate/probe"));
}
