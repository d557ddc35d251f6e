//! A job whose returns are too large to keep in memory reads the same as any other.

use serde_json::{Value, json};

use crate::{
    access::accounts::{cli, ends_as},
    calls::jid,
    console::run_in_node,
    harness::{Client, Gateway, Postgres, eventually, gateway::ADMIN_PASSWORD},
};

const MINIONS: usize = 30;
const BYTES: usize = 300_000;

async fn all_pages(admin: &Client, path: &str) -> Vec<Value> {
    let mut items = Vec::new();
    let mut cursor = String::new();
    loop {
        let mut page = admin.get(&format!("{path}{cursor}")).await.expect(200);
        items.append(page["items"].as_array_mut().unwrap());
        let Some(next) = page["next"].as_str() else { return items };
        cursor = format!("&cursor={next}");
    }
}

#[tokio::test]
async fn it_is_streamed_and_paged_from_the_store_on_every_route() {
    let postgres = Postgres::shared();
    let database = Postgres::shared().fresh_database();
    let gateway = Gateway::builder().embedded(MINIONS).database(&database).env("SALTGATE_PASSWORD", ADMIN_PASSWORD);
    let gateway = gateway.start().await;
    let admin = gateway.admin().await;
    let file = gateway.scratch().join("text");
    let text: String = "é\"".chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(BYTES)).collect();
    std::fs::write(&file, &text).unwrap();
    // One minion holds the job open, and so in memory, until the others' returns have left it.
    let command = "mkdir taken 2>/dev/null && until [ -e go ]; do sleep 0.05; done; cat text";
    let call = json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "kwarg": {"cwd": gateway.scratch()}});
    let jid = jid(&admin.post("/v1/local/async", call.clone()).await.expect(202)).to_owned();
    eventually("a change in the store to show", || async {
        let first = "SELECT minion FROM returns ORDER BY ended_at LIMIT 1";
        let change = format!(
            "UPDATE stored_returns SET value = '\"changed\"', packed = NULL WHERE minion = ({first}) RETURNING minion"
        );
        let path = format!("/v1/jobs/{jid}/results?status=succeeded&minion={}", postgres.sql(&database, &change));
        admin.get(&path).await.expect(200)["items"][0]["return"] == "changed"
    })
    .await;
    std::fs::write(gateway.scratch().join("go"), "").unwrap();

    let outline = admin.get(&format!("/v1/jobs/{jid}?wait=100&results=false")).await.expect(200);
    assert!(outline["counts"]["succeeded"] == MINIONS && outline.get("results").is_none(), "{outline}");
    let is_whole = |value: &Value| *value == text || value == "changed";
    let has_all = |values: &Value, field: &str| {
        let values = values.as_object().unwrap();
        values.len() == MINIONS && values.values().all(|value| is_whole(value.get(field).unwrap_or(value)))
    };
    let job = admin.get(&format!("/v1/jobs/{jid}")).await.expect(200);
    assert!(has_all(&job["results"], "return"));
    let mut paged = all_pages(&admin, &format!("/v1/jobs/{jid}/results?limit=7")).await;
    assert!(paged == all_pages(&admin, &format!("/v1/jobs/{jid}/results?limit=7&states=true")).await);
    let names =
        Vec::from_iter(paged.iter_mut().map(|result| result.as_object_mut().unwrap().remove("minion").unwrap()));
    assert!(names.iter().zip(&paged).all(|(name, result)| job["results"][name.as_str().unwrap()] == *result));
    assert_eq!(
        (paged.len(), all_pages(&admin, &format!("/v1/jobs/{jid}/events?limit=25")).await.len()),
        (MINIONS, MINIONS + 2)
    );

    let old = admin.get(&format!("/jobs/{jid}")).await;
    assert!(
        old.text.is_ascii() && has_all(&old.json["return"][0], "") && has_all(&old.json["info"][0]["Result"], "return")
    );
    let look_up = |fun: &str| json!({"client": "runner", "fun": fun, "jid": jid});
    let mut both = admin.post("/", json!([look_up("jobs.lookup_jid"), look_up("jobs.exit_success")])).await.expect(200);
    assert!(has_all(&both["return"][0].take(), "") && both["return"][1]["minion1"] == true);

    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    assert_eq!(serde_json::from_str::<Value>(&cli(&gateway, &["jobs", &jid, "--json"]).succeeded()).unwrap(), job);
    run_in_node(&gateway, &["large-job.test.js"], gateway.scratch());

    let template =
        json!({"resources": {"read": {"create": call}}, "outputs": {"text": {"get_attr": ["read", "minion1"]}}});
    admin.post("/v1/stacks", json!({"name": "large", "template": template})).await.expect(202);
    ends_as(&admin, "large", "CREATE_COMPLETE").await;
    assert!(admin.get("/v1/stacks/large").await.expect(200)["outputs"]["text"] == text);
}
