//! What is known of the minions without asking them. These tests are on the embedded engine.

mod files;
mod salt;

use serde_json::{Value, json};

use crate::{
    access::accounts::add_key,
    calls::{jid, until_exists},
    events::push,
    harness::{Client, Gateway, Postgres, Reply, eventually},
};

/// Gives the first reply of a route that holds.
pub async fn once(client: &Client, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(path, || async { Some(client.get(path).await.expect(200)).filter(&holds) }).await
}

/// The ids of the minions that pass a filter.
async fn ids(client: &Client, filter: &str) -> Vec<String> {
    let page = client.get(&format!("/v1/minions?{filter}")).await.expect(200);
    page["items"].as_array().unwrap().iter().map(|minion| minion["id"].as_str().unwrap().to_owned()).collect()
}

async fn csv(client: &Client, filter: &str) -> String {
    let reply = Reply::to(client.request("GET", &format!("/v1/minions?{filter}")).header("accept", "text/csv")).await;
    assert_eq!(reply.header("content-type"), Some("text/csv; charset=utf-8"), "{}", reply.text);
    reply.text
}

/// The return of a highstate that a minion began, whose one state has this result.
fn highstate(id: &str, arguments: &[&str], result: impl Into<Value>) -> (String, Value) {
    let states =
        json!({"service_|-nginx_|-nginx_|-running": {"result": result.into(), "changes": {}, "__sls__": "web"}});
    let data = json!({"jid": "req", "id": id, "fun": "state.apply", "fun_args": arguments, "return": states});
    (format!("salt/job/req/ret/{id}"), data)
}

#[tokio::test]
async fn health_follows_highstates_fires_on_a_change_and_outlives_a_kill() {
    let mut gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events?tag=saltgate/minion/*").await;
    assert_eq!(ids(&admin, "health=unknown&presence=up").await.len(), 4);
    let failing =
        [highstate("minion1", &[], false), highstate("minion1", &[], false), highstate("minion2", &[], false)];
    push(&gateway, failing).await;
    let later = [
        highstate("minion2", &["web"], true),
        highstate("minion2", &["exclude=web"], true),
        highstate("minion3", &["test=True"], Value::Null),
        highstate("minion4", &[], true),
    ];
    push(&gateway, later).await;
    events.next_tagged("saltgate/minion/minion4/health").await;
    let changes = Vec::from_iter(events.seen.iter().map(|event| json!([event.data()["id"], event.data()["health"]])));
    assert_eq!(
        json!(changes),
        json!([["minion1", "failed"], ["minion2", "failed"], ["minion3", "drifted"], ["minion4", "in_sync"]])
    );

    for _ in 0..2 {
        let fleet = admin.get("/v1/fleet").await.expect(200);
        assert_eq!(fleet["health"], json!({"in_sync": 1, "drifted": 1, "failed": 2, "unknown": 0}));
        let states = json!([
            {"status": "failed", "sls": "web", "id": "nginx", "count": 2, "minions": ["minion1", "minion2"]},
            {"status": "drifted", "sls": "web", "id": "nginx", "count": 1, "minions": ["minion3"]},
        ]);
        assert_eq!(admin.get("/v1/fleet/states").await.expect(200)["items"], states);
        assert_eq!(ids(&admin, "state=nginx&sls=web&tgt=minion[23]").await, ["minion2", "minion3"]);
        let run = &admin.get("/v1/minions/minion3").await.expect(200)["last_state_run"];
        assert_eq!(json!([run["test"], run["changed"], run["failed"]]), json!([true, 1, 0]));
        gateway.kill().await;
        gateway.restart().await;
    }
    let has_gauge = |text: &str| {
        text.lines()
            .any(|line| line.starts_with("saltgate_minions_by_health{") && line.ends_with(r#"health="failed"} 2"#))
    };
    eventually("the gauges", || async { has_gauge(&admin.get("/metrics").await.text) }).await;
    let for_one = add_key(&gateway, "for-one", "{minion1: [test.ping]}").get("/metrics").await.text;
    assert!(!has_gauge(&for_one) && for_one.contains("saltgate_streams"), "{for_one}");
}

#[tokio::test]
async fn the_list_is_filtered_paged_and_counted_and_a_deleted_key_leaves_it() {
    let gateway = Gateway::builder().embedded(12).start().await;
    let admin = gateway.admin().await;
    admin.post("/v1/local", json!({"tgt": "minion?", "fun": "test.ping"})).await.expect(200);
    admin.post("/v1/returns", json!({"jid": "req", "id": "=edge", "fun": "a.b", "return": 1})).await.expect(201);

    let page = admin.get("/v1/minions?search=ION1&limit=2&cursor=minion1&grains=id,nothing").await.expect(200);
    assert_eq!(
        json!([page["total"], page["next"], page["items"][0]["grains"]]),
        json!([4, "minion11", {"id": "minion10"}])
    );
    assert_eq!(ids(&admin, "seen_before=2020-01-01").await, ["minion10", "minion11", "minion12"]);
    assert_eq!(ids(&admin, "grain=id&value=minion7").await, ["minion7"]);
    // No call goes to a minion without a key.
    assert_eq!(ids(&admin, "tgt=not G@id:minion? and not *1?&tgt_type=compound").await, [""; 0]);
    assert_eq!(
        admin.get("/v1/fleet?by=kernel").await.expect(200)["groups"],
        json!([{"value": "Linux", "count": 12}, {"value": null, "count": 1}])
    );
    for (filter, cause) in
        [("tgt=a and&tgt_type=compound", "compound"), ("grain=os", "both"), ("health=good", "in_sync")]
    {
        let refusal = admin.get(&format!("/v1/minions?{filter}")).await.expect(422);
        assert!(refusal["detail"].as_str().unwrap().contains(cause), "{refusal}");
    }

    admin.post("/v1/wheel", json!({"fun": "key.delete", "arg": ["minion1"]})).await.expect(200);
    admin.get("/v1/minions/minion1").await.expect(404);
    let table = csv(&admin, "limit=1&grains=kernel").await;
    let lines = Vec::from_iter(table.lines());
    assert_eq!(lines[0], "id,master,accepted,presence,presence_since,last_heard,last_seen,health,kernel");
    assert!(lines.len() == 13 && lines[1].starts_with("'=edge,") && lines[2].ends_with(",unknown,Linux"), "{table}");
}

#[tokio::test]
async fn a_user_counts_only_their_minions_and_sees_grains_and_states_only_by_a_right() {
    let gateway = Gateway::builder().embedded(3).start().await;
    push(&gateway, ["minion1", "minion2", "minion3"].map(|id| highstate(id, &[], false))).await;
    let pinger = add_key(&gateway, "pinger", "[{'minion[12]': [test.ping]}]");
    let mixed = add_key(&gateway, "mixed", "[{'minion[12]': [test.ping]}, {'G@id:minion2': ['grains.*']}]");

    let fleet = pinger.get("/v1/fleet").await.expect(200);
    assert_eq!(json!([fleet["total"], fleet["health"]["failed"]]), json!([2, 2]));
    let minion = pinger.get("/v1/minions/minion1").await.expect(200);
    assert_eq!(json!([minion["grains"], minion["last_state_run"]]), json!([null, null]));
    assert_eq!(pinger.get("/v1/fleet/states").await.expect(200)["items"], json!([]));
    assert_eq!(ids(&pinger, "state=nginx").await, [""; 0]);
    assert_eq!(csv(&pinger, "").await.lines().count(), 3);
    for path in [
        "minions?grains=os",
        "fleet?by=os",
        "fleet?grain=os&value=x",
        "fleet/states?tgt=os:*&tgt_type=grain",
        "minions?tgt=0.0.0.0/0&tgt_type=ipcidr",
    ] {
        pinger.get(&format!("/v1/{path}")).await.expect(403);
    }

    mixed.get("/v1/minions?tgt=a:b&tgt_type=pillar").await.expect(403);
    let page = mixed.get("/v1/minions?grains=kernel").await.expect(200);
    assert_eq!(json!([page["items"][0]["grains"], page["items"][1]["grains"]]), json!([null, {"kernel": "Linux"}]));
    // Whatever minion1's grains are, the answer is the same.
    for (tgt, total) in [("G@kernel:Linux", 1), ("not G@kernel:Linux", 0)] {
        let fleet = mixed.get(&format!("/v1/fleet?tgt={tgt}&tgt_type=compound")).await.expect(200);
        assert_eq!(json!([fleet["total"], fleet["undecided"]]), json!([total, 1]), "{tgt}");
    }
    assert_eq!(ids(&mixed, "grain=kernel&value=Linux").await, ["minion2"]);
    assert_eq!(
        mixed.get("/v1/fleet?by=id").await.expect(200)["groups"],
        json!([{"value": "minion2", "count": 1}, {"value": null, "count": 1}])
    );
}

#[tokio::test]
async fn a_last_job_that_was_cancelled_hides_the_success_before_it() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    admin.post("/v1/local", until_exists("*", gateway.scratch())).await.expect(200);
    let stuck = admin.post("/v1/local/async", until_exists("*", &gateway.scratch().join("never"))).await.expect(202);
    let last = async || admin.get("/v1/minions/minion1").await.expect(200)["last_jobs"]["cmd.run"].take();
    assert_eq!(last().await["status"], "succeeded");

    let ended = admin.post(&format!("/v1/jobs/{}/cancel", jid(&stuck)), json!({})).await.expect(200);
    assert_eq!(last().await, json!({"jid": stuck["jid"], "status": "cancelled", "ended_at": ended["ended_at"]}));
    assert_eq!(
        admin.get("/v1/minions?fun=cmd.run").await.expect(200)["items"][0]["last_jobs"]["cmd.run"],
        last().await
    );
}

#[tokio::test]
async fn replicas_share_the_fleet_and_an_upgrade_fills_it_in_from_the_history() {
    let postgres = Postgres::shared();
    let named = |name, minions| Gateway::builder().embedded(minions).flag("--master-name", name);
    let database = postgres.fresh_database();
    let mut east = named("east", 1).database(&database).start().await;
    push(&east, [highstate("minion1", &[], false)]).await;
    push(&east, [highstate("minion1", &["web"], true), highstate("edge", &[], true)]).await;
    east.terminate().await;
    postgres.sql(&database, "DELETE FROM minion_facts");
    east.restart().await;

    let mut west = named("west", 2).replica_of(&east).start().await;
    let admin = west.admin().await;
    let health = |page: &Value| {
        json!(Vec::from_iter(
            page["items"].as_array().unwrap().iter().map(|minion| [&minion["master"], &minion["health"]])
        ))
    };
    let expected = json!([["east", "in_sync"], ["east", "failed"], ["west", "unknown"], ["west", "unknown"]]);
    once(&admin, "/v1/minions", |page| health(page) == expected).await;
    let page = admin.get("/v1/minions?limit=2").await.expect(200);
    assert_eq!(json!([page["items"].as_array().unwrap().len(), page["next"]]), json!([1, "edge"]));
    assert_eq!(admin.get("/v1/minions/minion1?master=west").await.expect(200)["last_jobs"], json!({}));

    let admin = admin.at(east.url());
    once(&admin, "/v1/masters", |masters| masters["items"][1]["name"] == "west").await;
    once(&admin, "/v1/fleet?master=west&tgt=kernel:Linux&tgt_type=grain", |fleet| fleet["presence"]["up"] == 2).await;
    west.terminate().await;
    once(&admin, "/v1/fleet?master=west", |fleet| fleet["presence"]["down"] == 2).await;
}

#[tokio::test]
async fn storing_a_fact_notifies_the_other_replicas() {
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(1).database(&database).start().await;
    let mut listener = sqlx::postgres::PgListener::connect(&database).await.unwrap();
    listener.listen("saltgate_topics").await.unwrap();
    push(&gateway, [highstate("minion1", &[], false)]).await;
    let notified = async { while listener.recv().await.unwrap().payload() != "fleet" {} };
    tokio::time::timeout(std::time::Duration::from_secs(30), notified).await.expect("a notification of the fleet");
}
