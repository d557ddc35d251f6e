//! What a purge takes out of the stack whose step the job was.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{Trace, assert_has, create, deletes_as, ends_as, retry, shell, until_resource};
use crate::{
    access::secrets::files_in,
    harness::{
        Client, Gateway, Postgres, Receiver,
        services::{program, stdout_of},
    },
    webhooks::allowing_loopback,
};

const SECRET: &str = "planted-in-a-return";

async fn purge(admin: &Client, resource: &Value) -> Value {
    admin.delete(&format!("/v1/jobs/{}", resource["jid"].as_str().unwrap())).await.expect(200)
}

async fn a_stack_loses_what_it_took_from_a_purged_job_and_nothing_else(gateway: &Gateway) {
    let admin = gateway.admin().await;
    let receiver = Receiver::start();
    receiver.answer_with(503);
    admin.put("/v1/webhooks/all", json!({"url": receiver.url("/"), "tags": ["saltgate/stack/*"]})).await.expect(201);
    let file = gateway.scratch().join("password");
    fs::write(&file, SECRET).unwrap();
    let read = format!("cat {}", file.display());

    // A failed step's reason quotes its return. The stack is refused while it runs.
    let gate = Trace::new(gateway, "gate");
    let resources = json!({
        "leak": {"create": shell("minion1", format!("{read}; test -e {}.ok", file.display()))},
        "slow": {"create": shell("minion2", gate.awaited())},
    });
    create(&admin, "failing", json!({"resources": resources})).await;
    let leak = until_resource(&admin, "failing", "leak", "CREATE_FAILED").await["resources"]["leak"].take();
    let refused = admin.delete(&format!("/v1/jobs/{}", leak["jid"].as_str().unwrap())).await.expect(409);
    assert_has(&refused["detail"], "stack failing, which is in progress");
    gate.touch();
    assert_has(&ends_as(&admin, "failing", "CREATE_FAILED").await["reason"], SECRET);
    assert_eq!(purge(&admin, &leak).await["stacks"], json!(["failing"]));
    assert_eq!(ends_as(&admin, "failing", "CREATE_FAILED").await["reason"], "resource leak failed: [purged]");

    // An output shows a return, and an update fills the deletes in.
    let deleted = Trace::new(gateway, "deleted");
    let resource = |name: &str, command: &str| {
        let delete = json!({"list_join": [" ", ["echo", {"get_attr": [name, "minion1"]}, ">>", deleted.0]]});
        json!({"create": shell("minion1", command), "delete": {"tgt": "minion1", "fun": "cmd.run", "arg": [delete]}})
    };
    let template = json!({
        "resources": {"leak": resource("leak", &read), "other": resource("other", "echo harmless")},
        "outputs": {"leak": {"get_attr": ["leak", "minion1"]}, "other": {"get_attr": ["other", "minion1"]}},
    });
    for (name, is_updated, why) in [("plain", false, "leak gave no data"), ("updated", true, "has been purged")] {
        create(&admin, name, template.clone()).await;
        let mut stack = ends_as(&admin, name, "CREATE_COMPLETE").await;
        if is_updated {
            admin.put(&format!("/v1/stacks/{name}"), json!({"template": template})).await.expect(202);
            stack = ends_as(&admin, name, "UPDATE_COMPLETE").await;
        }
        assert_eq!(stack["outputs"], json!({"leak": SECRET, "other": "harmless"}));
        purge(&admin, &stack["resources"]["leak"]).await;
        let after = ends_as(&admin, name, stack["status"].as_str().unwrap()).await;
        assert_eq!(after["outputs"], json!({"leak": null, "other": "harmless"}));
        assert_has(&deletes_as(&admin, name, "DELETE_FAILED").await["reason"], why);
    }
    assert_eq!(deleted.words(), ["harmless"; 2]);

    fs::write(&file, "").unwrap();
    fs::write(file.with_extension("ok"), "").unwrap();
    retry(&admin, "failing").await.expect(202);
    ends_as(&admin, "failing", "CREATE_COMPLETE").await;
}

#[tokio::test]
async fn on_sqlite() {
    let gateway = allowing_loopback().embedded(2).start().await;
    a_stack_loses_what_it_took_from_a_purged_job_and_nothing_else(&gateway).await;
    let content = files_in(&gateway.data_dir());
    assert!(content.contains("harmless") && !content.contains(SECRET));
}

#[tokio::test]
async fn on_postgres() {
    let database = Postgres::shared().fresh_database();
    let gateway = allowing_loopback().embedded(2).database(&database).start().await;
    a_stack_loses_what_it_took_from_a_purged_job_and_nothing_else(&gateway).await;
    let dump = stdout_of(Command::new(program("pg_dump")).arg(&database));
    assert!(dump.contains("harmless") && !dump.contains(SECRET));
}
