//! Who may end a `wait_for`.

use super::*;
use crate::harness::Postgres;

/// A stack that gives the data of the event that ended its wait.
async fn create_waiting(admin: &Client, name: &str, tag: &str, from: Value, depends_on: Option<&str>) {
    let mut resources = json!({"gate": {"create": {"wait_for": tag, "from": from}}});
    resources["gate"]["create"].as_object_mut().unwrap().retain(|_, field| !field.is_null());
    if let Some(tag) = depends_on {
        resources["first"] = json!({"create": {"wait_for": tag}});
        resources["gate"]["depends_on"] = json!(["first"]);
    }
    create(admin, name, json!({"resources": resources, "outputs": {"event": {"get_attr": ["gate"]}}})).await;
}

async fn event_that_ended(admin: &Client, name: &str) -> Value {
    ends_as(admin, name, "CREATE_COMPLETE").await["outputs"]["event"].take()
}

/// Every false event comes before the true ones, so a stack that took one would give it as its output.
async fn only_the_true_sender_ends_a_wait(salt: &Salt) {
    const TAG: &str = "senders/approved";
    let gateway = Gateway::builder().salt(salt).database(Postgres::shared().fresh_database()).start().await;
    let replica = Gateway::builder().salt(salt).replica_of(&gateway).start().await;
    let admin = gateway.admin().await;
    let elsewhere = admin.at(replica.url());
    let mut bus = admin.events(&format!("/v1/events?tag={TAG}")).await;
    let fire = async |tag: &str, data: Value| {
        elsewhere.post("/v1/events", json!({"tag": tag, "data": data})).await.expect(202);
    };

    // A real signature for this very tag, for a minion to copy. No stack that is created 2 s later hears its event.
    fire(TAG, json!({})).await;
    let signed = bus.next_tagged(TAG).await.data().clone();
    let fired_at = std::time::Instant::now();
    eventually("the event to be too old", || async { fired_at.elapsed().as_millis() > 2100 }).await;

    // The "stored" stacks begin to wait only after all events have been fired.
    for (when, depends_on) in [("live", None), ("stored", Some("senders/all-fired"))] {
        create_waiting(&admin, &format!("{when}-users"), TAG, json!(["users"]), depends_on).await;
        create_waiting(&admin, &format!("{when}-default"), TAG, Value::Null, depends_on).await;
        create_waiting(&admin, &format!("{when}-web"), TAG, json!(["nobody", "web*"]), depends_on).await;
    }
    create_waiting(&admin, "listed", TAG, json!(["users", "db1"]), None).await;
    create_waiting(&admin, "anyone", TAG, json!("anyone"), None).await;
    let as_web1 = json!({"id": "web1", "cmd": "_minion_event", "tag": TAG, "data": {}});
    let send = |minion: &str, argument: String| salt.salt_call(minion, &["event.send", TAG, &argument]);

    send(
        "db1",
        format!("data={}", json!({"id": "web1", "cmd": "_minion_event", "tag": TAG, "_sender": signed["_sender"]})),
    );
    send("db1", format!("preload={signed}"));
    // In a list of `events`, the minion writes the whole data.
    send("db1", format!("preload={}", json!({"events": vec![json!({"tag": TAG, "data": signed}); 120]})));
    // The master refuses this one.
    send("db1", format!("preload={}", json!({"id": "web1"})));
    fire(TAG, as_web1.clone()).await;
    for (client, call) in [
        (
            "local",
            json!({"tgt": "db1", "fun": "event.send", "arg": ["x", {}, {"events": [{"tag": TAG, "data": as_web1}]}]}),
        ),
        ("runner", json!({"fun": "event.send", "kwarg": {"tag": TAG, "data": as_web1}})),
    ] {
        assert_has(&admin.post(&format!("/v1/{client}"), call).await.expect(403)["detail"], "any minion");
    }
    send("web2", "note=true".into());
    bus.next_matching(|event| event.data()["id"] == "web2").await;
    fire("senders/all-fired", json!({})).await;

    for when in ["live", "stored"] {
        let event = event_that_ended(&admin, &format!("{when}-users")).await;
        assert_eq!((&event["_sender"]["user"], &event["id"]), (&json!("admin"), &json!("web1")), "{event}");
        assert_eq!(event_that_ended(&admin, &format!("{when}-default")).await, event);
        let event = event_that_ended(&admin, &format!("{when}-web")).await;
        assert_eq!((&event["id"], &event["data"]["note"]), (&json!("web2"), &json!(true)), "{event}");
    }
    for name in ["listed", "anyone"] {
        assert_eq!(event_that_ended(&admin, name).await["id"], "db1");
    }
}

#[tokio::test]
async fn only_the_true_sender_ends_a_wait_on_salt_3008() {
    only_the_true_sender_ends_a_wait(Salt::shared()).await;
}

#[tokio::test]
async fn only_the_true_sender_ends_a_wait_on_salt_3006() {
    only_the_true_sender_ends_a_wait(Salt::shared_3006()).await;
}

#[tokio::test]
async fn a_from_that_names_nobody_is_refused_and_a_timeout_says_who_was_awaited() {
    let (_gateway, admin) = embedded().await;
    for from in [json!(null), json!([]), json!([""]), json!([1]), json!({"users": true})] {
        let template = json!({"resources": {"gate": {"create": {"wait_for": "go", "from": from}}}});
        let problem = admin.post("/v1/stacks/validate", json!({"template": template})).await.expect(422);
        assert_eq!(problem["errors"][0]["path"], "template.resources.gate.create.from", "{from}");
    }
    admin.post("/v1/local", json!({"tgt": "minion1", "fun": "event.send", "arg": ["go"]})).await.expect(200);
    let wait = json!({"wait_for": "go", "from": ["users", "minion2"], "timeout": 0.1});
    create(&admin, "late", json!({"resources": {"gate": {"create": wait}}})).await;
    assert_has(&ends_as(&admin, "late", "CREATE_FAILED").await["reason"], "no event go came from users, minion2");

    create_waiting(&admin, "hooked", "salt/netapi/hook/go", json!("users"), None).await;
    admin.post("/hook/go", json!({"build": 7})).await.expect(200);
    assert_eq!(event_that_ended(&admin, "hooked").await["post"], json!({"build": 7}));
}

#[tokio::test]
async fn a_hidden_value_in_a_senders_name_or_in_the_tag_does_not_hide_the_sender() {
    let (gateway, admin) = embedded().await;
    let deployer = add_key(&gateway, "deployer", "@events");
    let template = json!({
        "parameters": {"login": {"hidden": true, "default": "deployer"}},
        "resources": {
            "runner": {"create": {"client": "runner", "fun": "test.arg", "arg": [{"get_param": "login"}]}},
            "user": {"create": {"wait_for": "deployer/done", "from": ["users"], "timeout": 30}},
            "minion": {"create": {"wait_for": "deployer/done", "from": ["minion1"], "timeout": 30}}}});
    create(&admin, "hiding", template).await;
    until_resource(&admin, "hiding", "runner", "CREATE_COMPLETE").await;
    deployer.post("/v1/events", json!({"tag": "deployer/done"})).await.expect(202);
    admin.post("/v1/local", json!({"tgt": "minion1", "fun": "event.send", "arg": ["deployer/done"]})).await.expect(200);
    ends_as(&admin, "hiding", "CREATE_COMPLETE").await;
}
