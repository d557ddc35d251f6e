//! Who sees which jobs and events.

use serde_json::{Value, json};

use super::accounts::{add_key, add_user};
use crate::harness::{Client, Events, Gateway, Reply, Salt, eventually};

async fn jids(client: &Client, query: &str) -> Vec<Value> {
    let page = client.get(&format!("/v1/jobs?{query}")).await.expect(200);
    page["items"].as_array().unwrap().iter().map(|job| job["jid"].clone()).collect()
}

#[tokio::test]
async fn webops_sees_its_own_jobs_and_events_and_nothing_of_admins() {
    let salt = Salt::shared();
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.salt_user("admin").await;
    let webops = gateway.salt_user("webops").await;
    let mut all = admin.events("/v1/events").await;
    let mut own = webops.events("/v1/events").await;

    let tgt = "web1";
    let metadata = json!({"note": "admins-own"});
    let echo = json!({"tgt": tgt, "fun": "test.echo", "arg": ["admins-own"]});
    let ended = admin.post("/v1/local", echo).await.expect(200)["jid"].as_str().unwrap().to_owned();
    let first_id = all.next_tagged(&format!("salt/job/{ended}/new")).await.id;
    let wheel = admin.post("/v1/wheel", json!({"fun": "key.list_all", "metadata": metadata})).await.expect(200);
    let sleep = json!({"tgt": tgt, "fun": "test.sleep", "arg": [100], "metadata": metadata});
    let running = admin.post("/v1/local/async", sleep).await.expect(202)["jid"].as_str().unwrap().to_owned();
    salt.fire("visibility/admins-own", json!({"user": "webops"}));
    all.next_tagged("visibility/admins-own").await;
    eventually("the job to run", || async { admin.get("/v1/running?tgt=web1").await.text.contains(&running) }).await;
    let hidden = [&ended, &running, wheel["jid"].as_str().unwrap(), "admins-own"];

    let mine = webops.post("/v1/local", json!({"tgt": tgt, "fun": "test.ping"})).await.expect(200)["jid"].clone();
    let my_return = format!("salt/job/{}/ret/web1", mine.as_str().unwrap());
    let resumed = webops.request("GET", "/v1/events").header("last-event-id", first_id);
    let mut resumed = Events::open(resumed).await;
    for stream in [&mut own, &mut resumed] {
        stream.next_tagged(&my_return).await;
        let strangers: Vec<_> = stream.seen.iter().filter(|event| event.data()["jid"] != mine).collect();
        assert!(strangers.is_empty(), "{strangers:#?}");
    }

    assert_eq!(jids(&webops, "").await, std::slice::from_ref(&mine));
    assert!(jids(&webops, "user=admin").await.is_empty());
    assert!(jids(&admin, "user=webops&limit=500").await.contains(&mine));
    for jid in &hidden[..3] {
        for path in ["", "?wait=1", "/events"] {
            webops.get(&format!("/v1/jobs/{jid}{path}")).await.expect(404);
        }
        let stream = webops.request("GET", &format!("/v1/jobs/{jid}/events")).header("accept", "text/event-stream");
        Reply::to(stream).await.expect(404);
        webops.post(&format!("/v1/jobs/{jid}/cancel"), json!({})).await.expect(404);
    }
    for path in ["/v1/minions", "/v1/minions?fun=test.echo", "/v1/minions/web1", "/v1/running"] {
        let text = webops.get(path).await.expect(200).to_string();
        assert!(!text.contains("db1") && hidden.iter().all(|hidden| !text.contains(hidden)), "{path}: {text}");
    }
    webops.get("/v1/minions/db1").await.expect(404);
    assert_eq!(admin.post(&format!("/v1/jobs/{running}/cancel"), json!({})).await.expect(200)["status"], "cancelled");

    // The same name under another eauth is someone else.
    for namesake in [add_user(&gateway, "webops", "test.ping").await, add_key(&gateway, "webops", "test.ping")] {
        assert!(jids(&namesake, "").await.is_empty());
        namesake.get(&format!("/v1/jobs/{}", mine.as_str().unwrap())).await.expect(404);
    }
}

#[tokio::test]
async fn jobs_runner_or_every_function_on_every_minion_opens_everyones_jobs() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let job = gateway.admin().await.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    let cases = [("@jobs", 200), ("@runner", 200), (".*", 200), ("{'minion*': ['.*']}", 404), ("@wheel", 404)];
    for (number, (perms, status)) in cases.into_iter().enumerate() {
        let viewer = add_key(&gateway, &format!("viewer{number}"), perms);
        viewer.get(&format!("/v1/jobs/{}", job["jid"].as_str().unwrap())).await.expect(status);
    }
}

#[tokio::test]
async fn the_right_to_run_a_look_up_opens_nobody_elses_job() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let poller = add_key(&gateway, "poller", "[test.ping, {'@jobs': [lookup_jid, list_jobs]}]");
    let ping = json!({"tgt": "*", "fun": "test.ping"});
    let anothers = gateway.admin().await.post("/v1/local", ping.clone()).await.expect(200)["jid"].clone();
    let own = poller.post("/v1/local", ping).await.expect(200)["jid"].clone();
    let look_up = |arg| poller.post("/v1/runner", json!({"fun": "jobs.lookup_jid", "arg": arg}));

    assert_eq!(look_up(json!([own])).await.expect(200)["results"]["master"]["return"], json!({"minion1": true}));
    look_up(json!([anothers])).await.expect(404);
    let keyword = format!("jid={}", anothers.as_str().unwrap());
    look_up(json!([keyword])).await.expect(404);
    look_up(json!([own, null, keyword])).await.expect(403);
    poller.post("/v1/runner/async", json!({"fun": "jobs.list_jobs"})).await.expect(403);
}

#[tokio::test]
async fn posting_returns_and_firing_events_take_their_own_permissions_and_forge_nothing() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let operator = add_key(&gateway, "operator", "['.*', '@runner', '@wheel', '@jobs']");
    let poster = add_key(&gateway, "poster", "['@returns', '@events']");
    let load = |jid: &Value, answer| json!({"jid": jid, "id": "minion1", "fun": "test.echo", "return": answer});

    operator.post("/v1/returns", load(&json!("req"), "x")).await.expect(403);
    operator.post("/v1/events", json!({"tag": "shop/approved"})).await.expect(403);
    poster.post("/v1/events", json!({"tag": "shop/approved"})).await.expect(202);
    for tag in
        ["salt/job/1/ret/minion1", "salt/run/1/ret", "salt/wheel/1/ret", "salt/auth", "salt/key", "saltgate/stack/a"]
    {
        poster.post("/v1/events", json!({"tag": tag})).await.expect(403);
        operator.post("/v1/local", json!({"tgt": "*", "fun": "event.send", "arg": [tag]})).await.expect(403);
    }

    let posted = poster.post("/v1/returns", load(&json!("req"), "first")).await.expect(201)["jid"].clone();
    poster.post("/v1/returns", load(&posted, "second")).await.expect(409);
    let call = json!({"tgt": "*", "fun": "test.echo", "arg": ["first"]});
    let anothers = operator.post("/v1/local", call).await.expect(200)["jid"].clone();
    poster.post("/v1/returns", load(&anothers, "second")).await.expect(404);
    for jid in [posted, anothers] {
        let job = operator.get(&format!("/v1/jobs/{}", jid.as_str().unwrap())).await.expect(200);
        assert_eq!(job["results"]["minion1"]["return"], "first");
    }
}
