//! Where a token may come from, and who sees what.

use serde_json::{Value, json};
use tokio_tungstenite::{connect_async, tungstenite::client::IntoClientRequest};

use super::{credentials, local_admin, log_in, on_shared_master, run, start};
use crate::harness::{Events, Gateway, Reply, services::stdout_of};

fn ping(tgt: &str) -> Value {
    json!({"client": "local_async", "tgt": tgt, "fun": "test.ping"})
}

#[tokio::test]
async fn a_cookie_counts_only_on_salt_apis_routes_and_only_from_the_gateways_own_pages() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let client = gateway.client();
    let own = gateway.url();
    let login = client.post("/login", local_admin()).await;
    let (cookie, attributes) = login.header("set-cookie").unwrap().split_once(';').unwrap();
    assert!(attributes.contains("HttpOnly") && attributes.contains("SameSite=Strict"), "{attributes}");
    for (header, value, status) in [
        ("user-agent", "curl", 200),
        ("origin", own, 200),
        ("sec-fetch-site", "same-origin", 200),
        ("origin", "http://127.0.0.1:1", 401),
        ("origin", "null", 401),
        ("referer", "http://other.example/page", 401),
        ("sec-fetch-site", "same-site", 401),
    ] {
        let request = client.request("POST", "/").header("cookie", cookie).header(header, value).form(&ping("*"));
        assert_eq!(Reply::to(request).await.status, status, "{header}: {value}");
    }
    for (origin, opens) in [(own, true), ("http://other.example", false)] {
        let mut request = format!("ws://{}/ws", gateway.address()).into_client_request().unwrap();
        request.headers_mut().insert("cookie", cookie.parse().unwrap());
        request.headers_mut().insert("origin", origin.parse().unwrap());
        assert_eq!(connect_async(request).await.is_ok(), opens, "{origin}");
    }
    Reply::to(client.request("GET", "/v1/me").header("cookie", cookie)).await.expect(401);

    let token = login.header("x-auth-token").unwrap();
    client.events(&format!("/events?token={token}")).await;
    for path in ["/v1/events", "/jobs"] {
        client.get(&format!("{path}?token={token}")).await.expect(401);
    }
}

#[tokio::test]
async fn webops_sees_its_own_jobs_and_events_and_nothing_of_admins() {
    let gateway = on_shared_master().await;
    let made = gateway.client().post("/token", credentials("admin")).await.expect(200);
    let admin = gateway.client().with_token(made[0]["token"].as_str().unwrap());
    admin.get("/v1/me").await.expect(401);
    let webops = log_in(&gateway, credentials("webops")).await;
    let mut events = Events::open(webops.request("GET", "/events")).await;

    let done = run(&admin, json!({"client": "local", "tgt": "web1", "fun": "test.ping", "full_return": true})).await;
    let admins = done["web1"]["jid"].as_str().unwrap();
    admin.post("/hook/private", json!({})).await.expect(200);
    let own = start(&webops, ping("web1")).await;
    events.next_tagged(&format!("salt/job/{own}/ret/web1")).await;
    assert!(events.seen.iter().all(|event| event.tag().contains(&own)), "{:?}", events.seen);

    let listed = webops.get("/jobs").await.expect(200);
    assert_eq!(listed["return"][0].as_object().unwrap().keys().collect::<Vec<_>>(), [&own]);
    assert_eq!(webops.get(&format!("/jobs/{own}")).await.expect(200)["return"], json!([{"web1": true}]));
    webops.get(&format!("/jobs/{admins}")).await.expect(404);
    webops.post("/", json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": own})).await.expect(401);

    // The right to run the runner does not open everyone's jobs.
    let key = stdout_of(&mut gateway.command(&[
        "key",
        "add",
        "poller",
        "--perms",
        "{'@runner': [jobs.lookup_jid]}",
        "--perms",
        "test.ping",
    ]));
    let poller = gateway.client().with_token(&key);
    assert_eq!(run(&poller, json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": admins})).await, json!({}));
    poller.post("/", json!({"client": "runner_async", "fun": "jobs.lookup_jid", "jid": admins})).await.expect(404);
    let pollers = start(&poller, ping("web1")).await;
    poller.post("/", json!({"client": "runner_async", "fun": "jobs.lookup_jid", "jid": pollers})).await.expect(200);
    let past_the_store =
        json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": admins, "ext_source": "local_cache"});
    poller.post("/", past_the_store).await.expect(401);
}
