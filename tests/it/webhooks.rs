//! Webhooks, with receivers on loopback. Nothing is sent anywhere else.

mod backlog;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    access::{
        accounts::{add_key, cli, until_refused},
        secrets::files_in,
    },
    calls::jid,
    client::{logged_in_as_admin, run},
    harness::{Client, Gateway, Postgres, Receiver, Salt, eventually, gateway::Builder},
    topologies::masters_up,
};

pub fn allowing_loopback() -> Builder {
    Gateway::builder().flag("--webhook-allow", "127.0.0.1/32").flag("--public-url", "https://salt.example.com/gate")
}

async fn make(admin: &Client, name: &str, hook: Value) -> Value {
    admin.put(&format!("/v1/webhooks/{name}"), hook).await.expect(201)
}

async fn fire(sender: &Client, tag: &str, data: Value) {
    sender.post("/v1/events", json!({"tag": tag, "data": data})).await.expect(202);
}

pub async fn newest_once(admin: &Client, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/v1/webhooks/{name}/deliveries");
    eventually("the delivery", || async { Some(admin.get(&path).await.expect(200)["items"][0].clone()).filter(&holds) })
        .await
}

#[tokio::test]
async fn a_delivery_keeps_its_id_across_a_failure_and_a_kill_and_holds_no_secret() {
    let receiver = Receiver::start();
    let mut gateway = allowing_loopback().embedded(1).start().await;
    let admin = gateway.admin().await;
    let root = add_key(&gateway, "root", "['.*', '@jobs', '@events']");
    let hook = json!({"url": receiver.url("/planted-path"), "tags": ["salt/job/*/new"], "match": {"fun": "test.arg"}});
    root.put("/v1/webhooks/calls", hook.clone()).await.expect(403);
    root.get("/v1/webhooks").await.expect(403);
    let secret = make(&admin, "calls", hook.clone()).await["secret"].as_str().unwrap().to_owned();
    assert!(admin.put("/v1/webhooks/calls", hook).await.expect(200).get("secret").is_none());

    receiver.answer_with(503);
    admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    let call = json!({"tgt": "*", "fun": "test.arg", "kwarg": {"password": "planted-password"}});
    let job = admin.post("/v1/local", call).await.expect(200);
    let failed = newest_once(&admin, "calls", |delivery| delivery["attempts"][0]["status"] == 503).await;
    let stored = files_in(&gateway.data_dir());
    let listed = admin.get("/v1/webhooks").await.text;
    for planted in ["planted-path", secret.trim_start_matches("whsec_")] {
        assert!(![&stored, &listed, &gateway.logs()].iter().any(|text| text.contains(planted)), "{planted}");
    }
    gateway.kill().await;
    receiver.answer_with(200);
    gateway.restart().await;
    newest_once(&admin, "calls", |delivery| delivery["status"] == "delivered").await;
    let tries = receiver.received("/planted-path");
    assert!(tries.len() >= 2, "{tries:?}");
    for delivery in tries {
        assert_eq!(delivery.headers["webhook-id"], failed["id"].as_str().unwrap());
        assert_eq!(delivery.json["tag"], format!("salt/job/{}/new", jid(&job)));
        assert_eq!(delivery.json["data"]["arg"][0]["password"], "[redacted]");
    }
}

#[tokio::test]
async fn a_slow_receiver_delays_no_other_a_redirect_is_not_followed_and_410_turns_it_off() {
    let [slow, other] = [Receiver::start(), Receiver::start()];
    let gateway = allowing_loopback().start().await;
    let admin = gateway.admin().await;
    make(&admin, "a-slow-one", json!({"url": slow.url("/slow"), "tags": ["deploy/*"]})).await;
    let hook = json!({"url": other.url("/"), "tags": ["deploy/*"]});
    make(&admin, "other", hook.clone()).await;
    for number in 0..40 {
        fire(&admin, "deploy/step", json!({"number": number})).await;
    }
    assert_eq!(other.at_least(40, "/").await.len(), 40);
    // An event that is written twice counts twice until its sender has taken it in.
    let pending = async || admin.get("/v1/webhooks/a-slow-one").await.expect(200)["pending"].take();
    eventually("exactly 40 to be pending", || async { pending().await == 40 }).await;

    other.answer_with(307);
    let trial = admin.post("/v1/webhooks/other/test", json!({})).await.expect(200);
    assert_eq!(json!([trial["delivered"], trial["status"], other.received("/moved").len()]), json!([false, 307, 0]));

    other.answer_with(410);
    let mut events = admin.events("/v1/events?tag=saltgate/webhook/*").await;
    fire(&admin, "deploy/last", json!({})).await;
    events.next_tagged("saltgate/webhook/other/disabled").await;
    assert!(admin.get("/v1/webhooks/other").await.expect(200)["disabled"].to_string().contains("410"));
    other.answer_with(200);
    assert!(admin.put("/v1/webhooks/other", hook).await.expect(200).get("disabled").is_none());
    newest_once(&admin, "other", |delivery| delivery["tag"] == "deploy/last" && delivery["status"] == "delivered")
        .await;
}

#[tokio::test]
async fn loopback_is_refused_unless_it_is_allowed_and_a_full_backlog_says_so() {
    let receiver = Receiver::start();
    let guarded = Gateway::builder().start().await;
    let admin = guarded.admin().await;
    for url in [receiver.url("/"), receiver.url("/").replace("127.0.0.1", "localhost")] {
        let saved = admin.put("/v1/webhooks/inside", json!({"url": url, "tags": ["a"]})).await;
        let refusal = if saved.status == 422 { saved } else { admin.post("/v1/webhooks/inside/test", json!({})).await };
        assert!(refusal.text.contains("--webhook-allow"), "{refusal:?}");
    }
    assert!(receiver.received("/").is_empty());

    let gateway = allowing_loopback().flag("--webhook-backlog", "5").start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events?tag=saltgate/webhook/*").await;
    receiver.answer_with(503);
    make(&admin, "down", json!({"url": receiver.url("/"), "tags": ["deploy/*"]})).await;
    for number in 0..8 {
        fire(&admin, "deploy/step", json!({"number": number})).await;
    }
    events.next_tagged("saltgate/webhook/down/overflow").await;
    eventually("the oldest to be dropped", || async {
        let hook = admin.get("/v1/webhooks/down").await.expect(200);
        hook["pending"] == 5 && hook["dropped"] == 3
    })
    .await;
}

#[tokio::test]
async fn a_chat_gets_one_line_for_a_job_and_nobody_is_mentioned() {
    let receiver = Receiver::start();
    let gateway = logged_in_as_admin(allowing_loopback().embedded(50)).await;
    let admin = gateway.admin().await;
    let file = gateway.scratch().join("chat.yaml");
    let tags = ["salt/job/*/ret/*", "saltgate/job/*/end", "note/*"];
    std::fs::write(&file, json!({"url": receiver.url("/"), "tags": tags, "format": "text"}).to_string()).unwrap();
    assert!(run(&gateway, &["webhook", "apply", "chat", "-f", file.to_str().unwrap()]).1.starts_with("whsec_"));

    let job = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.retcode", "arg": [3]})).await.expect(200);
    let line = receiver.at_least(1, "/").await.remove(0).json["text"].as_str().unwrap().to_owned();
    assert!(line.contains("failed: 0 of 50 succeeded") && line.contains("and 47 more"), "{line}");
    assert!(line.ends_with(&format!(" https://salt.example.com/gate/ui/jobs/{}", jid(&job))), "{line}");
    fire(&admin, "note/1", json!({"text": "`<!channel>\n@here"})).await;
    let line = receiver.at_least(2, "/").await.remove(1).json["text"].as_str().unwrap().to_owned();
    assert!(line.starts_with("Event `note/1` `text='&lt;!channel&gt; @\u{200b}here`"), "{line}");

    assert_eq!(run(&gateway, &["webhook", "test", "chat"]).1, "delivered: 200 ok\n");
    assert_eq!(receiver.received("/").len(), 3);
    assert!(run(&gateway, &["webhook", "deliveries", "chat"]).1.contains("note/1"));
    let steps = json!([{"fun": "test.ping"}]);
    let deploy = json!({"tgt": "minion1", "fun": "test.retcode", "arg": [3], "before": steps, "after": steps});
    admin.post("/v1/local", deploy).await.expect(200);
    let names_it = |got: &Value| got["text"].as_str().unwrap().contains(" Left drained: `minion1`.");
    eventually("the deploy's line", || async { receiver.received("/").iter().any(|got| names_it(&got.json)) }).await;
    assert!(run(&gateway, &["webhook", "show", "chat"]).1.contains("format: text"));
    assert!(run(&gateway, &["webhook", "list"]).1.contains("chat"));
    assert_eq!(run(&gateway, &["webhook", "remove", "chat"]).0, 0);
    admin.get("/v1/webhooks/chat").await.expect(404);
}

#[tokio::test]
async fn a_chat_is_told_who_asks_for_what_on_which_minions_and_who_decides() {
    let receiver = Receiver::start();
    let gateway = allowing_loopback().embedded(5).start().await;
    let admin = gateway.admin().await;
    let ann = add_key(&gateway, "ann", "['.*', '@runner', {'@saltgate': [run.say]}]");
    let rules = json!([{"name": "two", "when": {"fun": "test.arg"}, "then": {"approvals": 2}},
        {"name": "one", "when": {"fun": "test.echo"}, "then": {"approvals": 1}}]);
    crate::rules::put_rules(&admin, rules).await;
    make(&admin, "chat", json!({"url": receiver.url("/"), "tags": ["saltgate/job/*/phase"], "format": "text"})).await;
    let line = async |count: usize, job: &Value| {
        let text = receiver.at_least(count, "/").await.remove(count - 1).json["text"].as_str().unwrap().to_owned();
        text.strip_suffix(&format!(" https://salt.example.com/gate/ui/jobs/{}", jid(job))).unwrap().to_owned()
    };

    let call = json!({"tgt": "minion*", "fun": "test.arg", "arg": ["`<!here>"], "kwarg": {"password": "planted"}});
    let job = ann.post("/v1/local", call).await.expect(202);
    let what = "`test.arg '&lt;!here&gt; password=[redacted]` on `minion*` \
        (5 minions: `minion1`, `minion2`, `minion3` and 2 more)";
    assert_eq!(line(1, &job).await, format!("`key:ann` asks to run {what}. The rule `two` asks for 2 approvals."));
    let decide = async |verb: &str, comment: &str| {
        admin.post(&format!("/v1/jobs/{}/{verb}", jid(&job)), json!({"comment": comment})).await.expect(200)
    };
    decide("approve", "CHG-7 @all").await;
    let rest = "Comment: `CHG-7 @\u{200b}all`. It still needs another approval.";
    assert_eq!(line(2, &job).await, format!("`local:admin` approved {what}, asked for by `key:ann`. {rest}"));
    decide("reject", "no").await;
    assert_eq!(line(3, &job).await, format!("`local:admin` rejected {what}, asked for by `key:ann`. Comment: `no`."));

    let text = json!({"list_join": ["-", [{"get_param": "pin"}, "x".repeat(500)]]});
    let action = json!({"parameters": {"pin": {"hidden": true, "pattern": ".+"}},
        "call": {"tgt": "minion1", "fun": "test.echo", "arg": [text]}});
    admin.put("/v1/actions/say", action).await.expect(201);
    let job = ann.post("/v1/actions/say/run", json!({"parameters": {"pin": "planted"}})).await.expect(202);
    let long = line(4, &job).await;
    assert!(long.ends_with("x…` on `minion1` (1 minion: `minion1`). The rule `one` asks for an approval."), "{long}");
    assert!(long.contains("[redacted]") && !long.contains("planted") && long.len() < 300, "{long}");
}

#[tokio::test]
async fn it_carries_only_what_its_maker_could_see_and_outlives_its_maker() {
    let receiver = Receiver::start();
    let gateway = allowing_loopback().embedded(1).start().await;
    let admin = gateway.admin().await;
    let maker = add_key(&gateway, "maker", "[test.ping, {'@saltgate': [admin]}]");
    let watcher = add_key(&gateway, "watcher", "['@jobs', {'@saltgate': [admin]}]");
    make(&maker, "ends", json!({"url": receiver.url("/"), "tags": ["saltgate/job/*/end"]})).await;
    let ping =
        async |caller: &Client| caller.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    ping(&admin).await;
    let own = ping(&maker).await;
    assert_eq!(receiver.at_least(1, "/").await[0].json["data"]["jid"], own["jid"]);
    eventually("the backlog to empty", || async { admin.get("/v1/webhooks/ends").await.json["pending"] == 0 }).await;

    make(&watcher, "all", json!({"url": receiver.url("/all"), "tags": ["saltgate/job/*/end"]})).await;
    assert!(cli(&gateway, &["key", "remove", "watcher"]).text().contains("webhook all goes on"));
    until_refused(&watcher).await;
    let later = ping(&admin).await;
    assert_eq!(receiver.at_least(1, "/all").await[0].json["data"]["jid"], later["jid"]);
    assert_eq!(receiver.received("/").len(), 1);
}

#[tokio::test]
async fn an_event_that_is_lost_with_a_salt_master_is_delivered_whichever_replica_took_it() {
    let receiver = Receiver::start();
    let salt = Salt::start(json!({"minions": []}));
    let named = |name| allowing_loopback().flag("--master-name", name);
    let gateway = named("east").salt(&salt).database(Postgres::shared().fresh_database()).start().await;
    let other = named("west").replica_of(&gateway).start().await;
    let admin = gateway.admin().await;
    let elsewhere = other.admin().await;
    masters_up(&elsewhere, 2).await;
    make(&admin, "deploys", json!({"url": receiver.url("/"), "tags": ["deploy/*"]})).await;
    fire(&admin, "deploy/first", json!({})).await;
    salt.freeze("master");
    fire(&admin, "deploy/unread", json!({})).await;
    elsewhere.post("/v1/events", json!({"tag": "deploy/routed", "master": "east"})).await.expect(202);
    salt.kill("master");
    let tags = BTreeSet::from_iter(receiver.at_least(3, "/").await.iter().map(|own| own.json["tag"].to_string()));
    assert_eq!(Vec::from_iter(tags), [r#""deploy/first""#, r#""deploy/routed""#, r#""deploy/unread""#]);
}
