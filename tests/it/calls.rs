//! The call routes and the jobs that they make, on the embedded engine.

use std::collections::HashSet;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Client, Events, Gateway, Postgres, Reply, eventually};

pub fn jid(job: &Value) -> &str {
    job["jid"].as_str().unwrap()
}

pub async fn all_jobs(client: &Client, filter: &str) -> Vec<Value> {
    let mut jobs = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = client.get(&format!("/v1/jobs?limit=400&{filter}{cursor}")).await.expect(200);
        jobs.extend(page["items"].as_array().unwrap().iter().cloned());
        match page["next"].as_str() {
            Some(next) => cursor = format!("&cursor={next}"),
            None => return jobs,
        }
    }
}

/// A call that runs until `file` exists.
pub fn until_exists(tgt: &str, file: &std::path::Path) -> Value {
    json!({"tgt": tgt, "fun": "cmd.run", "arg": [format!("until [ -e {} ]; do sleep 0.05; done; echo done", file.display())]})
}

#[tokio::test]
async fn a_finished_job_that_a_caller_has_seen_survives_a_kill() {
    for database in [None, Some(Postgres::shared().fresh_database())] {
        let builder = Gateway::builder().embedded(2);
        let mut gateway = database.iter().fold(builder, |builder, url| builder.database(url)).start().await;
        let admin = gateway.admin().await;
        let call = json!({"tgt": "*", "fun": "test.echo", "arg": ["a\0b"], "metadata": {"ticket": 7}});
        let job = admin.post("/v1/local", call).await.expect(200);
        assert_eq!((&job["status"], &job["results"]["minion2"]["return"]), (&json!("succeeded"), &json!("a\0b")));
        gateway.kill().await;
        gateway.restart().await;
        assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(&job))).await.expect(200), job);
    }
}

#[tokio::test]
async fn a_call_that_outlasts_its_wait_is_a_202_and_can_be_waited_for_again() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let go = gateway.scratch().join("go");
    let mut call = until_exists("*", &go);
    call["wait"] = 0.1.into();
    let reply = admin.post("/v1/local", call).await;
    let location = reply.header("location").unwrap().to_owned();
    let job = reply.expect(202);
    assert_eq!(job["results"], json!({"minion1": {"status": "pending", "master": job["master"]}}));
    std::fs::write(go, "").unwrap();
    assert_eq!(admin.get(&format!("{location}?wait=100")).await.expect(200)["results"]["minion1"]["return"], "done");
}

#[tokio::test]
async fn a_job_ends_although_its_caller_hung_up() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let go = gateway.scratch().join("go");
    tokio::select! {
        _ = admin.post("/v1/local", until_exists("*", &go)) => panic!("the job cannot have ended"),
        () = eventually("the job", || async { all_jobs(&admin, "status=running").await.len() == 1 }) => {}
    }
    std::fs::write(go, "").unwrap();
    eventually("its end", || async { all_jobs(&admin, "status=succeeded").await.len() == 1 }).await;
}

#[tokio::test]
async fn a_streamed_call_gives_each_return_and_then_ends() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let stream = Events::open(admin.request("POST", "/v1/local").json(&json!({"tgt": "*", "fun": "test.ping"}))).await;
    let events = stream.until_end().await;
    assert_eq!(events.iter().filter(|event| event.data()["return"] == true).count(), 3);
    let end = events.last().unwrap();
    assert_eq!(
        (end.tag(), &end.data()["status"]),
        (&*format!("saltgate/job/{}/end", jid(end.data())), &json!("succeeded"))
    );

    let page = admin.get(&format!("/v1/jobs/{}/events", jid(end.data()))).await.expect(200);
    let stored: HashSet<_> =
        page["items"].as_array().unwrap().iter().map(|event| event["id"].as_str().unwrap()).collect();
    assert_eq!(stored, events.iter().map(|event| event.id.as_str()).collect());
}

#[tokio::test]
async fn a_batch_never_runs_on_more_minions_than_its_size_and_on_each_once() {
    let gateway = Gateway::builder().embedded(8).start().await;
    let admin = gateway.admin().await;
    for batch in [json!(2), json!("25%")] {
        let log = gateway.scratch().join("log");
        std::fs::write(&log, "").unwrap();
        let command = format!("echo + >> {0}; sleep 0.05; echo - >> {0}", log.display());
        let job = admin
            .post("/v1/local", json!({"tgt": "*", "fun": "cmd.run", "arg": [command], "batch": batch}))
            .await
            .expect(200);
        assert_eq!(job["counts"]["succeeded"], 8);
        let log = std::fs::read_to_string(log).unwrap();
        let at_once = log.lines().scan(0, |running, line| {
            *running += if line == "+" { 1 } else { -1 };
            Some(*running)
        });
        assert!(at_once.max() <= Some(2) && log.lines().count() == 16, "{log}");
    }
    let job = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping", "subset": 3})).await.expect(200);
    assert_eq!((&job["counts"]["total"], &job["status"]), (&json!(3), &json!("succeeded")));
    assert_eq!(all_jobs(&admin, "").await.len(), 3, "the roll calls are no jobs");
}

#[tokio::test]
async fn bad_input_names_its_cause_and_makes_no_job() {
    let gateway = Gateway::builder().embedded(1).flag("--max-body-size", "64KiB").start().await;
    let admin = gateway.admin().await;
    let deep = format!(r#"{{"tgt": "*", "fun": "test.arg", "arg": {}{}}}"#, "[".repeat(70), "]".repeat(70));
    let large = format!(r#"{{"tgt": "*", "fun": "test.echo", "arg": ["{}"]}}"#, "x".repeat(70_000));
    let cases = [
        (r#"{"tgt": "*", "fun":"#, 400, "malformed_request", "line 1"),
        ("", 400, "malformed_request", "empty"),
        (&deep, 400, "malformed_request", "nested"),
        (&large, 413, "body_too_large", "65536"),
        (r#"["*", "glob", "test.ping"]"#, 422, "invalid_request", "not a list"),
        (r#"{"tgt": "*", "fun": "test.ping", "args": []}"#, 422, "invalid_request", "args"),
        (r#"{"tgt": "*", "fun": "test.ping", "arg": "x"}"#, 422, "invalid_request", "arg: invalid type"),
        (r#"{"tgt": 7, "fun": "test.ping"}"#, 422, "invalid_request", "tgt"),
        (r#"{"fun": "test.ping"}"#, 422, "invalid_request", "tgt"),
        (r#"{"tgt": "*", "fun": ""}"#, 422, "invalid_request", "fun"),
        (r#"{"tgt": "*", "tgt_type": "regex", "fun": "test.ping"}"#, 422, "invalid_request", "tgt_type"),
        (r#"{"tgt": "*", "fun": "test.ping", "batch": "0%"}"#, 422, "invalid_request", "batch"),
        (r#"{"tgt": "*", "fun": "test.ping", "wait": -1}"#, 422, "invalid_request", "wait"),
        (r#"{"tgt": "web(", "tgt_type": "pcre", "fun": "test.ping"}"#, 422, "invalid_target", "tgt"),
        (r#"{"tgt": "a and and b", "tgt_type": "compound", "fun": "test.ping"}"#, 422, "invalid_target", "tgt"),
        (r#"{"tgt": "nobody", "fun": "test.ping"}"#, 422, "no_minions_matched", "no minion"),
    ];
    for (body, status, code, cause) in cases {
        let reply = Reply::to(
            admin.request("POST", "/v1/local").header("content-type", "application/json").body(body.to_owned()),
        )
        .await;
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        let problem = reply.expect(status);
        assert!(problem["code"] == code && problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for (query, cause) in
        [("status=done", "status"), ("limit=0", "limit"), ("since=monday", "since"), ("funn=x", "funn")]
    {
        let problem = admin.get(&format!("/v1/jobs?{query}")).await.expect(422);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    assert_eq!(all_jobs(&admin, "").await, [] as [Value; 0]);
}

#[tokio::test]
async fn a_body_reads_the_same_however_it_was_saved() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let json = r#"{"tgt": "*", "fun": "test.echo", "arg": ["žluť"]}"#;
    let bodies = [
        ("application/x-www-form-urlencoded", json.as_bytes().to_vec()),
        ("Application/JSON; charset=UTF-8", format!("\u{feff}{json}\r\n").into_bytes()),
        ("application/json", format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("application/yaml", "tgt: '*'\r\nfun: test.echo\r\narg: [žluť]\r\n".into()),
    ];
    for (media, body) in bodies {
        let job =
            Reply::to(admin.request("POST", "/v1/local").header("content-type", media).body(body)).await.expect(200);
        assert_eq!(job["results"]["minion1"]["return"], "žluť", "{media}");
    }
}

#[tokio::test]
async fn jobs_are_filtered_and_minions_show_their_last_jobs() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let first = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    let failed =
        admin.post("/v1/local", json!({"tgt": "minion2", "fun": "test.retcode", "arg": [3]})).await.expect(200);
    let runner = admin.post("/v1/runner", json!({"fun": "test.arg"})).await.expect(200);
    let since = format!("since={}", failed["started_at"].as_str().unwrap());
    for (filter, expected) in [
        ("", vec![&runner, &failed, &first]),
        ("status=failed", vec![&failed]),
        ("minion=minion1", vec![&first]),
        ("client=runner&user=admin&origin=api", vec![&runner]),
        ("fun=test.ping", vec![&first]),
        (&since, vec![&runner, &failed]),
        (&since.replace("since", "until"), vec![&first]),
    ] {
        let found = all_jobs(&admin, filter).await;
        assert_eq!(
            found.iter().map(jid).collect::<Vec<_>>(),
            expected.into_iter().map(jid).collect::<Vec<_>>(),
            "{filter}"
        );
    }
    let minion = admin.get("/v1/minions/minion2").await.expect(200);
    assert_eq!(minion["last_seen"], failed["results"]["minion2"]["ended_at"]);
    assert_eq!(
        (&minion["last_jobs"]["test.ping"]["jid"], &minion["last_jobs"]["test.retcode"]["status"]),
        (&first["jid"], &json!("failed"))
    );
    let page = admin.get("/v1/minions?limit=1&fun=test.ping").await.expect(200);
    assert_eq!((&page["items"][0]["last_jobs"]["test.ping"]["jid"], &page["next"]), (&first["jid"], &json!("minion1")));
    admin.get("/v1/minions/master").await.expect(404);
}

#[tokio::test]
async fn a_thousand_req_loads_at_once_are_a_thousand_jobs_each_with_its_own_return() {
    let gateway = Gateway::builder().embedded(1).database(Postgres::shared().fresh_database()).start().await;
    let admin = gateway.admin().await;
    let posts = (0..1000)
        .map(|n| admin.post("/v1/returns", json!({"jid": "req", "id": "edge", "fun": "test.echo", "return": n})));
    let posted: Vec<_> = join_all(posts).await.into_iter().map(|reply| reply.expect(201)).collect();
    // On a busy machine such a burst goes through the spool, and lists are refused until it is replayed.
    gateway.ready().await;
    let listed = all_jobs(&admin, "origin=minion&status=succeeded").await;
    assert_eq!(listed.len(), 1000);
    assert_eq!(listed.iter().map(jid).collect::<HashSet<_>>(), posted.iter().map(jid).collect());
    for (n, posted) in posted.iter().enumerate() {
        assert_eq!(admin.get(&format!("/v1/jobs/{}", jid(posted))).await.expect(200)["results"]["edge"]["return"], n);
    }
}

#[tokio::test]
async fn a_load_without_a_return_opens_a_job_that_one_later_load_ends() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let opened = admin.post("/v1/returns", json!({"jid": "req", "id": "edge", "fun": "state.apply"})).await.expect(201);
    gateway.restart().await;
    let path = format!("/v1/jobs/{}", jid(&opened));
    assert_eq!(admin.get(&path).await.expect(200)["status"], "running");

    let load = |id: &str, value: Value| json!({"jid": opened["jid"], "id": id, "fun": "state.apply", "return": value});
    admin.post("/v1/returns", load("other", json!(1))).await.expect(409);
    admin.post("/v1/returns", load("edge", Value::Null)).await.expect(201);
    admin.post("/v1/returns", load("edge", json!("over it"))).await.expect(409);
    let job = admin.get(&path).await.expect(200);
    assert_eq!((&job["status"], job["results"]["edge"].get("return")), (&json!("succeeded"), Some(&Value::Null)));

    let call = admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    admin
        .post("/v1/returns", json!({"jid": call["jid"], "id": "minion9", "fun": "test.ping", "return": true}))
        .await
        .expect(403);
    admin
        .post("/v1/returns", json!({"jid": "29990101000000000000", "id": "edge", "fun": "a.b", "return": 1}))
        .await
        .expect(422);
}

#[tokio::test]
async fn a_nocache_load_gets_a_jid_and_an_event_and_is_not_stored() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let mut events = admin.events("/v1/events").await;
    let load = json!({"jid": "req", "id": "edge", "fun": "test.ping", "return": true, "nocache": true});
    let posted = admin.post("/v1/returns", load).await.expect(201);
    assert_eq!(events.next_tagged(&format!("salt/job/{}/ret/edge", jid(&posted))).await.data()["jid"], posted["jid"]);
    admin.get(&format!("/v1/jobs/{}", jid(&posted))).await.expect(404);
    assert!(all_jobs(&admin, "").await.is_empty());
}

#[tokio::test]
async fn sigterm_lets_a_waiting_call_finish_and_ends_streams() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let go = gateway.scratch().join("go");
    let mut events = admin.events("/v1/events").await;
    let stop = async {
        events.next_matching(|event| event.tag().ends_with("/new")).await;
        gateway.signal(Signal::TERM);
        events.until_end().await;
        std::fs::write(&go, "").unwrap();
    };
    let (reply, ()) = tokio::join!(admin.post("/v1/local", until_exists("*", &go)), stop);
    assert_eq!(reply.expect(200)["status"], "succeeded");
    assert!(gateway.exited().await.success());
}

#[tokio::test]
async fn an_embedded_job_that_died_with_the_process_ends_at_the_next_start() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let job = admin.post("/v1/local/async", json!({"tgt": "*", "fun": "test.sleep", "arg": [600]})).await.expect(202);
    gateway.kill().await;
    gateway.restart().await;
    let job = admin.get(&format!("/v1/jobs/{}?wait=100", jid(&job))).await.expect(200);
    assert_eq!((&job["status"], &job["results"]["minion1"]["status"]), (&json!("failed"), &json!("no_response")));
}

#[tokio::test]
async fn results_give_state_runs_as_states_and_any_other_return_as_it_is() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let read = async |fun: Value, arg: Value| {
        let job = admin.post("/v1/local", json!({"tgt": "*", "fun": fun, "arg": arg})).await.expect(200);
        let mut page = admin.get(&format!("/v1/jobs/{}/results?states=true", jid(&job))).await.expect(200);
        assert_eq!(page["items"][1]["minion"], "minion2");
        json!([page["items"][1].get("return").cloned(), page["items"][1]["parts"].take()])
    };
    let run = json!({
        "cmd_|-restart_|-true_|-run": {"result": false, "comment": ["no", "unit"], "__run_num__": 1},
        "file_|-motd_|-/etc/motd_|-managed": {"result": true, "changes": {"diff": "x"}, "warnings": "old", "__run_num__": 0,
            "duration": 1.5, "__sls__": "base"},
    });
    let states = json!([
        {"id": "motd", "fun": "file.managed", "name": "/etc/motd", "sls": "base", "outcome": "changed", "comment": "",
         "warnings": ["old"], "changes": {"diff": "x"}, "milliseconds": 1.5, "runs": {}},
        {"id": "restart", "fun": "cmd.run", "name": "true", "sls": "", "outcome": "failed", "comment": "no\nunit",
         "warnings": [], "changes": null, "milliseconds": 0.0, "runs": {}},
    ]);
    assert_eq!(read(json!("test.echo"), json!([run])).await, json!([null, [{"states": states}]]));
    assert_eq!(
        read(json!(["test.ping", "test.echo"]), json!([[], [run]])).await,
        json!([null, [{"fun": "test.ping", "return": true}, {"fun": "test.echo", "states": states}]])
    );
    for other in [json!(["Rendering failed at a_|-b_|-c_|-d"]), json!({"a_|-b": 1}), json!(7)] {
        assert_eq!(read(json!("test.echo"), json!([other])).await, json!([other, null]));
    }
}
