//! A stack gets a new template.

use serde_json::{Value, json};

use super::{Trace, assert_has, create, deletes_as, embedded, ends_as, retry, shell, until_resource};
use crate::{
    access::{
        accounts::{add_key, cli},
        secrets::files_in,
    },
    client::{logged_in_as_admin, run},
    harness::{Client, Gateway, Reply, Salt},
};

async fn update(client: &Client, query: &str, resources: &Value) -> Reply {
    client.put(&format!("/v1/stacks/app{query}"), json!({"template": {"resources": resources}})).await
}

#[tokio::test]
async fn only_what_has_changed_runs_and_each_delete_is_that_of_the_template_that_made_it() {
    let (gateway, admin) = embedded().await;
    let trace = Trace::new(&gateway, "trace");
    let note = |word: String| shell("minion1", trace.add(&word));
    let made = |name: &str, after: &[&str]| json!({"depends_on": after, "create": note(format!("+{name}")), "delete": note(format!("-{name}"))});
    let first = json!({"same": made("same", &[]), "edited": made("edited1", &["same"]), "swapped": made("swapped1", &["edited"]),
        "gone": made("gone", &["swapped"])});
    create(&admin, "app", json!({"resources": first})).await;
    ends_as(&admin, "app", "CREATE_COMPLETE").await;
    let mut second = json!({"same": made("same", &[]), "edited": made("edited2", &["same"]), "swapped": made("swapped2", &["edited"]),
        "new": made("new", &["swapped"])});
    second["edited"]["update"] = note("=edited2".into());
    second["same"]["delete"] = note("never".into());
    let changes = json!({"same": "keep", "edited": "update", "swapped": "replace", "new": "create", "gone": "delete"});
    assert_eq!(update(&admin, "?preview=true", &second).await.expect(200)["changes"], changes);
    assert_eq!(trace.words().len(), 4);
    for _ in 0..2 {
        update(&admin, "", &second).await.expect(202);
        let stack = ends_as(&admin, "app", "UPDATE_COMPLETE").await;
        assert_eq!(stack["template"]["resources"], second);
        assert_eq!(trace.words()[4..], ["=edited2", "-swapped1", "+swapped2", "+new", "-gone"]);
    }
    deletes_as(&admin, "app", "DELETE_COMPLETE").await;
    assert_eq!(trace.words()[9..], ["-new", "-swapped2", "-edited2", "-same"]);
}

#[tokio::test]
async fn always_runs_at_each_update_and_an_approval_is_for_one_change() {
    let (gateway, admin) = embedded().await;
    let trace = Trace::new(&gateway, "trace");
    let step = |word: &str, after: &str| json!({"depends_on": [after], "create": shell("minion1", trace.add(word))});
    let version = |number: u8| {
        let gate = json!({"create": {"wait_for": "app/approved"}});
        json!({"gate": gate, "same": step("same", "gate"), "deploy": step(&format!("v{number}"), "same")})
    };
    let approve = async |status: &str| {
        let before = trace.words();
        until_resource(&admin, "app", "gate", "CREATE_IN_PROGRESS").await;
        admin.get("/v1/stacks/app?wait=1").await.expect(200);
        assert_eq!(trace.words(), before);
        admin.post("/v1/events", json!({"tag": "app/approved"})).await.expect(202);
        ends_as(&admin, "app", status).await;
    };
    create(&admin, "app", json!({"resources": version(1)})).await;
    approve("CREATE_COMPLETE").await;
    // So soon that the last approval would count as an early event.
    update(&admin, "", &version(2)).await.expect(202);
    approve("UPDATE_COMPLETE").await;
    assert_eq!(update(&admin, "?preview=true", &version(3)).await.expect(200)["changes"]["gate"], "create");
    update(&admin, "", &version(2)).await.expect(202);
    ends_as(&admin, "app", "UPDATE_COMPLETE").await;
    assert_eq!(trace.words(), ["same", "v1", "v2"]);

    let mut resources = version(2);
    resources["notify"] = step("notify", "deploy");
    resources["notify"]["always"] = true.into();
    resources["notify"]["delete"] = shell("minion1", trace.add("never"));
    for _ in 0..2 {
        update(&admin, "", &resources).await.expect(202);
        approve("UPDATE_COMPLETE").await;
    }
    assert_eq!(trace.words()[3..], ["notify", "notify"]);
    resources["notify"]["always"] = "yes".into();
    assert_eq!(
        update(&admin, "", &resources).await.expect(422)["errors"][0]["path"],
        "template.resources.notify.always"
    );
}

#[tokio::test]
async fn an_update_goes_on_after_a_kill_and_a_failed_one_is_retried() {
    let (mut gateway, admin) = embedded().await;
    let trace = Trace::new(&gateway, "trace");
    let ready = Trace::new(&gateway, "ready");
    let mut resources = json!({"base": {"create": shell("minion1", trace.add("base"))}});
    create(&admin, "app", json!({"resources": resources})).await;
    ends_as(&admin, "app", "CREATE_COMPLETE").await;
    resources["go"] = json!({"create": {"wait_for": "app/go", "timeout": 600}});
    let exists = json!({"tgt": "*", "fun": "cmd.run", "arg": [format!("{} && echo yes || echo no", ready.is_there())], "expect": "yes"});
    resources["check"] = json!({"depends_on": ["go"], "create": exists});
    update(&admin, "", &resources).await.expect(202);
    let waiting = until_resource(&admin, "app", "go", "CREATE_IN_PROGRESS").await["resources"]["go"]["waiting"].take();
    assert!(waiting["tag"] == "app/go" && waiting["deadline"].is_string(), "{waiting}");
    update(&admin, "", &resources).await.expect(409);
    gateway.kill().await;
    gateway.restart().await;
    admin.post("/v1/events", json!({"tag": "app/go"})).await.expect(202);
    assert_has(&ends_as(&admin, "app", "UPDATE_FAILED").await["resources"]["check"]["reason"], "minion1");
    ready.touch();
    retry(&admin, "app").await.expect(202);
    ends_as(&admin, "app", "UPDATE_COMPLETE").await;
    assert_eq!(trace.words(), ["base"]);
}

#[tokio::test]
async fn an_old_hidden_value_stays_hidden_and_an_admin_takes_over_from_an_owner_who_is_gone() {
    let (gateway, admin) = embedded().await;
    let owner = add_key(&gateway, "owner", "test.*");
    let other = add_key(&gateway, "other", "['.*', '@jobs']");
    let echo = json!({"tgt": "minion1", "fun": "test.echo", "arg": [{"get_param": "pin"}]});
    let template = json!({"parameters": {"pin": {"hidden": true, "default": "planted-default"}},
        "resources": {"one": {"create": echo, "delete": echo}}});
    for name in ["app", "forgotten"] {
        let request = json!({"name": name, "template": template, "parameters": {"pin": "planted-pin"}});
        owner.post("/v1/stacks", request).await.expect(202);
        ends_as(&owner, name, "CREATE_COMPLETE").await;
    }
    let plain = json!({"two": {"create": {"tgt": "minion1", "fun": "test.ping"}, "delete": {"tgt": "minion1", "fun": "test.ping"}}});
    update(&admin, "", &plain).await.expect(403);
    update(&owner, "", &plain).await.expect(202);
    ends_as(&owner, "app", "UPDATE_COMPLETE").await;
    let shown = admin.get("/v1/stacks/forgotten").await.text + &admin.get("/v1/jobs").await.text;
    assert!(!(shown + &files_in(&gateway.data_dir()) + &gateway.logs()).contains("planted-"));

    cli(&gateway, &["key", "remove", "owner"]).succeeded();
    deletes_as(&admin, "app", "DELETE_FAILED").await;
    other.post("/v1/stacks/app/take-over", json!({})).await.expect(403);
    other.delete("/v1/stacks/forgotten?force=true").await.expect(403);
    let as_admin = |arguments: &[&str]| {
        let mut command = gateway.command(arguments);
        command.env("SALTGATE_URL", gateway.url()).env("SALTGATE_TOKEN", admin.token()).output().unwrap()
    };
    assert!(as_admin(&["stack", "take-over", "app"]).status.success());
    assert_eq!(deletes_as(&admin, "app", "DELETE_COMPLETE").await["user"], "admin");
    assert!(as_admin(&["stack", "delete", "forgotten", "--force"]).status.success());
    ends_as(&admin, "forgotten", "DELETE_COMPLETE").await;
}

#[tokio::test]
async fn the_manuals_pipeline_deploys_two_versions_on_a_salt_master_and_goes_red_on_a_failed_check() {
    let gateway = logged_in_as_admin(Gateway::builder().salt(Salt::shared())).await;
    let root = gateway.scratch().join("app");
    let apply = |file: &str, version: &str, more: &[&str]| {
        let root = format!("root={}", root.display());
        let version = format!("version={version}");
        run(&gateway, &[&["stack", "apply", "-f", file, "-p", &root, "-p", &version], more].concat())
    };
    // The lab's minions share one disk, so they must not make or remove the folder at the same moment.
    let template = include_str!("../../../examples/app.yaml").replace("{tgt: 'web*',", "{tgt: 'web*', batch: 1,");
    let file = gateway.scratch().join("app.yaml");
    let example = file.to_str().unwrap();
    std::fs::write(example, &template).unwrap();
    let deployed = || std::fs::read_to_string(root.join("VERSION")).unwrap();
    let (status, _, progress) = apply(example, "1", &[]);
    assert_eq!((status, deployed()), (0, "1\n".into()), "{progress}");
    let plan = apply(example, "2", &["--preview"]).1;
    assert!(plan.contains("release   update") && include_str!("../../../docs/stacks.md").contains(&plan), "{plan}");
    assert_eq!(deployed(), "1\n");
    let (status, _, progress) = apply(example, "2", &[]);
    assert_eq!((status, deployed()), (0, "2\n".into()), "{progress}");
    let ends = progress.lines().filter_map(|line| line.strip_suffix("_COMPLETE")?.split_once(": "));
    let made = Vec::from_iter(ends.filter(|(_, verb)| *verb != "DELETE").map(|(name, _)| name.trim()));
    assert_eq!(made[..4], ["drain", "release", "check", "undrain"], "{progress}");
    assert!(!root.join("DRAINED").exists());

    std::fs::write(example, template.replacen(", VERSION]", ", ELSEWHERE]", 1)).unwrap();
    let (status, _, progress) = apply(example, "3", &[]);
    assert!(status == 1 && progress.contains("check: CREATE_FAILED"), "{progress}");
    assert!(root.join("DRAINED").exists());
    let (status, _, progress) = run(&gateway, &["stack", "delete", "app", "--wait"]);
    assert!(status == 0 && !root.exists(), "{progress}");
    assert!(progress.contains("folder: DELETE_COMPLETE") && !progress.contains("CREATE_"), "{progress}");
}
