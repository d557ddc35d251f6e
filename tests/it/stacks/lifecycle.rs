//! Failure, retry, rollback and delete.

use super::*;
use crate::harness::Events;

fn traced(trace: &Trace, name: &str, depends_on: &[&str], check: &str) -> Value {
    let step = |sign: &str, check: &str| shell("minion1", format!("{}; {check}", trace.add(&format!("{sign}{name}"))));
    json!({"depends_on": depends_on, "create": step("+", check), "delete": step("/", "true")})
}

#[tokio::test]
async fn a_failure_lets_running_resources_finish_starts_no_other_and_a_retry_goes_on() {
    let (gateway, admin) = embedded().await;
    let [trace, mended, slow] = ["trace", "mended", "slow"].map(|name| Trace::new(&gateway, name));
    let resources = json!({
        "slow": traced(&trace, "slow", &[], &slow.awaited()),
        "bad": traced(&trace, "bad", &[], &format!("echo no such disk; {}", mended.is_there())),
        "last": traced(&trace, "last", &["slow"], "true")});
    create(&admin, "app", json!({"resources": resources})).await;
    let stack = until_resource(&admin, "app", "bad", "CREATE_FAILED").await;
    assert_eq!(stack["status"], "CREATE_IN_PROGRESS");
    retry(&admin, "app").await.expect(409);
    slow.touch();

    let stack = ends_as(&admin, "app", "CREATE_FAILED").await;
    let resources = &stack["resources"];
    assert_eq!(stack["reason"], "resource bad failed: minion1: retcode 1: no such disk");
    assert!(resources["bad"]["jid"].is_string() && resources["slow"]["status"] == "CREATE_COMPLETE");
    let never_ran = json!({"status": "CREATE_FAILED", "reason": "not begun, because resource bad failed", "depends_on": ["slow"], "begun": false});
    assert_eq!(resources["last"], never_ran);

    mended.touch();
    retry(&admin, "app").await.expect(202);
    ends_as(&admin, "app", "CREATE_COMPLETE").await;
    let mut words = trace.words();
    words.sort();
    assert_eq!(words, ["+bad", "+bad", "+last", "+slow"]);
    retry(&admin, "app").await.expect(409);
}

#[tokio::test]
async fn a_rollback_deletes_what_began_in_reverse() {
    let (gateway, admin) = embedded().await;
    let trace = Trace::new(&gateway, "trace");
    let mut resources = json!({"a": traced(&trace, "a", &[], "true"), "b": traced(&trace, "b", &["a"], "true"),
        "c": traced(&trace, "c", &["b"], "echo /not/a/path; false"), "d": traced(&trace, "d", &["c"], "true")});
    resources["c"]["delete"] = json!({"tgt": "minion1", "fun": "test.echo", "arg": [{"get_attr": ["c", "minion1"]}]});
    admin
        .post("/v1/stacks", json!({"name": "app", "rollback": true, "template": {"resources": resources}}))
        .await
        .expect(202);
    let stack = ends_as(&admin, "app", "CREATE_FAILED").await;
    assert_has(&stack["reason"], "rolled back: resource c failed");
    let failed = &stack["resources"]["c"];
    assert_has(&failed["reason"], "retcode 1: /not/a/path; its delete was not run");
    assert!(failed["status"] == "CREATE_FAILED" && failed["jid"].is_string(), "{failed}");
    assert_eq!(stack["resources"]["d"]["begun"], false);
    assert_eq!(trace.words(), ["+a", "+b", "+c", "/b", "/a"]);
    deletes_as(&admin, "app", "DELETE_COMPLETE").await;
    assert_eq!(trace.words().len(), 5);
}

#[tokio::test]
async fn a_failed_delete_lets_the_rest_go_and_can_be_sent_again_and_then_the_name_is_free() {
    let (gateway, admin) = embedded().await;
    let [trace, mended] = ["trace", "mended"].map(|name| Trace::new(&gateway, name));
    let mut resources = json!({"a": traced(&trace, "a", &[], "true"), "b": traced(&trace, "b", &["a"], "true")});
    resources["b"]["delete"] = shell("minion1", format!("{}; {}", trace.add("/b"), mended.is_there()));
    create(&admin, "app", json!({"resources": resources})).await;
    ends_as(&admin, "app", "CREATE_COMPLETE").await;
    assert_has(&deletes_as(&admin, "app", "DELETE_FAILED").await["reason"], "resource b failed");
    let listed = admin.get("/v1/stacks").await.expect(200);
    assert_eq!(listed["items"][0]["counts"], json!({"DELETE_COMPLETE": 1, "DELETE_FAILED": 1}));
    mended.touch();
    deletes_as(&admin, "app", "DELETE_COMPLETE").await;
    assert_eq!(trace.words(), ["+a", "+b", "/b", "/a", "/b"]);

    assert_eq!(admin.get("/v1/stacks").await.expect(200), json!({"items": [], "next": null}));
    assert_eq!(admin.get("/v1/stacks/app/events").await.expect(200)["items"].as_array().unwrap().len(), 16);
    create(&admin, "app", json!({"resources": {}})).await;
    assert_eq!(ends_as(&admin, "app", "CREATE_COMPLETE").await["resources"], json!({}));
}

#[tokio::test]
async fn a_delete_during_a_create_stops_it_first() {
    let (gateway, admin) = embedded().await;
    let [trace, never] = ["trace", "never"].map(|name| Trace::new(&gateway, name));
    let resources = json!({"a": traced(&trace, "a", &[], "true"), "b": traced(&trace, "b", &["a"], &never.awaited()),
        "c": traced(&trace, "c", &["b"], "true"), "gate": {"create": {"wait_for": "never"}}});
    create(&admin, "app", json!({"resources": resources})).await;
    eventually("b to run", || async { trace.words().len() == 2 }).await;
    let jid = admin.get("/v1/stacks/app").await.expect(200)["resources"]["b"]["jid"].as_str().unwrap().to_owned();
    assert_eq!(deletes_as(&admin, "app", "DELETE_COMPLETE").await["resources"]["c"]["status"], "PENDING");
    assert_eq!(trace.words(), ["+a", "+b", "/b", "/a"]);
    assert_eq!(admin.get(&format!("/v1/jobs/{jid}")).await.expect(200)["status"], "cancelled");
}

#[tokio::test]
async fn a_resource_fails_on_its_timeout_and_on_a_target_that_means_nobody() {
    let (_gateway, admin) = embedded().await;
    let resources = json!({
        "slow": {"create": {"tgt": "minion1", "fun": "test.sleep", "arg": [600], "timeout": 0.5}},
        "unheard": {"create": {"wait_for": "never"}, "timeout": 0.5},
        "nobody": {"create": {"tgt": "nobody", "fun": "test.ping"}, "delete": {"tgt": "nobody", "fun": "test.ping"}}});
    create(&admin, "app", json!({"resources": resources})).await;
    let stack = ends_as(&admin, "app", "CREATE_FAILED").await;
    for (resource, reason) in
        [("slow", "timed out"), ("unheard", "no event never came"), ("nobody", "no minion matches")]
    {
        assert_has(&stack["resources"][resource]["reason"], reason);
    }
    deletes_as(&admin, "app", "DELETE_COMPLETE").await;
}

#[tokio::test]
async fn an_event_that_came_before_its_resource_began_counts_across_a_restart() {
    let (mut gateway, admin) = embedded().await;
    let resources = json!({"first": {"create": {"wait_for": "go/*"}}, "second": {"depends_on": "first", "create": {"wait_for": "early"}}});
    create(&admin, "app", json!({"resources": resources, "outputs": {"by": {"get_attr": ["second", "by"]}}})).await;
    let mut heard = admin.events("/v1/events?tag=early").await;
    admin.post("/v1/events", json!({"tag": "go/not-a-glob"})).await.expect(202);
    admin.post("/v1/events", json!({"tag": "early", "data": {"by": "ci"}})).await.expect(202);
    heard.next_tagged("early").await;
    gateway.restart().await;
    assert_eq!(admin.get("/v1/stacks/app?wait=0.5").await.expect(200)["status"], "CREATE_IN_PROGRESS");
    admin.post("/v1/events", json!({"tag": "go/*"})).await.expect(202);
    assert_eq!(ends_as(&admin, "app", "CREATE_COMPLETE").await["outputs"], json!({"by": "ci"}));
}

#[tokio::test]
async fn pages_streams_and_the_bus_give_the_same_events() {
    let (_gateway, admin) = embedded().await;
    let mut bus = admin.events("/v1/events?tag=saltgate/stack/wide*").await;
    let ping = json!({"create": {"tgt": "*", "fun": "test.ping"}});
    let resources: Value = (0..300).map(|number| (format!("r{number}"), ping.clone())).collect();
    create(&admin, "wide", json!({"resources": resources})).await;
    let streamed = admin.events("/v1/stacks/wide/events").await.until_end().await;
    let ids: Vec<_> = streamed.iter().map(|event| event.id.clone()).collect();
    assert_eq!(ids.len(), 602);
    bus.next_matching(|event| event.id == ids[601]).await;
    assert_eq!(Vec::from_iter(bus.seen.iter().map(|event| event.id.clone())), ids);

    let first = admin.get("/v1/stacks/wide/events?limit=5").await.expect(200);
    let rest = admin
        .get(&format!("/v1/stacks/wide/events?limit=1000&cursor={}", first["next"].as_str().unwrap()))
        .await
        .expect(200);
    let paged = [&first, &rest].into_iter().flat_map(|page| page["items"].as_array().unwrap());
    assert_eq!(
        (paged.map(|event| event["id"].as_str().unwrap().to_owned()).collect(), &rest["next"]),
        (ids.clone(), &Value::Null)
    );
    let resumed = Events::open(admin.request("GET", "/v1/stacks/wide/events").header("last-event-id", &ids[599])).await;
    assert_eq!(Vec::from_iter(resumed.until_end().await.into_iter().map(|event| event.id)), ids[600..]);

    create(&admin, "newer", json!({"resources": {}})).await;
    let page = admin.get("/v1/stacks?limit=1").await.expect(200);
    let next = admin.get(&format!("/v1/stacks?cursor={}", page["next"].as_str().unwrap())).await.expect(200);
    assert_eq!((&page["items"][0]["name"], &next["items"][0]["name"]), (&json!("newer"), &json!("wide")));
}

#[tokio::test]
async fn a_retry_or_delete_with_an_id_leaves_a_newer_stack_of_that_name_alone() {
    let (gateway, admin) = embedded().await;
    let template = json!({"resources": {"one": {"create": shell("minion1", "false")}}});
    let old = create(&admin, "shop", template.clone()).await["id"].as_str().unwrap().to_owned();
    at_rest(&admin, "shop").await;
    assert_eq!(deletes_as(&admin, "shop", "DELETE_COMPLETE").await["id"], old);
    create(&admin, "shop", template).await;
    let stack = ends_as(&admin, "shop", "CREATE_FAILED").await;
    let new = stack["id"].as_str().unwrap();
    assert_eq!(admin.get("/v1/stacks").await.expect(200)["items"][0]["id"], new);

    for (method, route) in [("GET", ""), ("DELETE", ""), ("POST", "/retry")] {
        let reply = Reply::to(admin.request(method, &format!("/v1/stacks/shop{route}?id={old}"))).await;
        assert_has(&reply.expect(409)["detail"], new);
    }
    let command = |action: &str, id: &str| {
        let mut command = gateway.command(&["stack", action, "shop", "--id", id, "--wait", "--url", gateway.url()]);
        command.env("SALTGATE_TOKEN", admin.token()).output().unwrap()
    };
    assert_eq!(["retry", "delete"].map(|action| command(action, &old).status.code()), [Some(2); 2]);
    assert_eq!(at_rest(&admin, "shop").await, stack);

    Reply::to(admin.request("POST", &format!("/v1/stacks/shop/retry?id={new}"))).await.expect(202);
    at_rest(&admin, "shop").await;
    let printed = String::from_utf8(command("delete", new).stdout).unwrap();
    assert!(printed.starts_with(&format!("shop: DELETE_COMPLETE\nid: {new}\n")), "{printed}");
}
