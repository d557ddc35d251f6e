//! Integers beyond 64 bits. The tests compare text, since their own JSON parser would round them.

use serde_json::{Value, json};

use crate::{
    calls::jid,
    harness::{Client, Gateway, Reply, Salt, eventually, services::stdout_of},
};

const ABOVE: &str = "18446744073709551616";
const BELOW: &str = "-9223372036854775809";

async fn post_text(client: &Client, path: &str, format: &str, body: String) -> Reply {
    Reply::to(client.request("POST", path).header("content-type", format!("application/{format}")).body(body)).await
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part} is not in {text}");
}

#[tokio::test]
async fn a_posted_return_or_event_keeps_its_big_integers_in_every_reply_and_in_the_cli() {
    let mut gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let cli = |gateway: &Gateway, arguments: &[&str]| {
        stdout_of(gateway.command(arguments).env("SALTGATE_URL", gateway.url()).env("SALTGATE_TOKEN", admin.token()))
    };
    let list = format!("[{ABOVE},{BELOW}]");
    let mut jobs = Vec::new();
    for format in ["json", "yaml"] {
        let load = format!(r#"{{"jid": "req", "id": "edge", "fun": "a.b", "fun_args": {list}, "return": {list}}}"#);
        jobs.push(post_text(&admin, "/v1/returns", format, load).await.expect(201));
    }

    let mut stream = admin.request("GET", "/v1/events?tag=big/*").send().await.unwrap();
    post_text(&admin, "/v1/events", "json", format!(r#"{{"tag": "big/1", "data": {{"n": {list}}}}}"#))
        .await
        .expect(202);
    cli(&gateway, &["events", "--fire", "big/2", "--data", &format!(r#"{{"n": {list}}}"#)]);
    let mut streamed = String::new();
    while !(streamed.contains("big/1") && streamed.contains("big/2") && streamed.ends_with("\n\n")) {
        streamed += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    assert_eq!(streamed.matches(&format!(r#""n":{list}"#)).count(), 2, "{streamed}");

    gateway.restart().await;
    let admin = admin.at(gateway.url());
    for job in jobs.iter().map(jid) {
        let stored = admin.get(&format!("/v1/jobs/{job}")).await;
        assert_contains(&stored.text, &format!(r#""return":{list}"#));
        assert_eq!(stored.json["arg"], json!([ABOVE, BELOW]));
        assert_contains(&admin.get(&format!("/v1/jobs/{job}/events")).await.text, &format!(r#""return":{list}"#));
        assert_contains(&admin.get(&format!("/jobs/{job}")).await.text, &format!("[{ABOVE}, {BELOW}]"));
        let as_yaml = admin.request("GET", &format!("/jobs/{job}")).header("accept", "application/x-yaml");
        assert_contains(&Reply::to(as_yaml).await.text, &format!("edge:\n  - {ABOVE}\n  - {BELOW}\n"));
        assert_eq!(cli(&gateway, &["jobs", job]), format!("edge:\n    - {ABOVE}\n    - {BELOW}"));
        assert_eq!(cli(&gateway, &["jobs", job, "--json"]), stored.text);
    }
}

#[tokio::test]
async fn a_big_integer_goes_to_a_minion_and_back_as_its_digits_just_as_with_salt_itself() {
    let salt = Salt::shared();
    let from_salt = salt.salt(&["web1", "test.arg_clean", ABOVE, &format!("n=[{BELOW}]")])["web1"].take();
    assert_eq!(from_salt, json!({"args": [ABOVE], "kwargs": {"n": [BELOW]}}));

    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let returned = |job: Value| job["results"]["web1"]["return"].clone();
    for format in ["json", "yaml"] {
        let call =
            format!(r#"{{"tgt": "web1", "fun": "test.arg_clean", "arg": [{ABOVE}], "kwarg": {{"n": [{BELOW}]}}}}"#);
        assert_eq!(returned(post_text(&admin, "/v1/local", format, call).await.expect(200)), from_salt);
    }
    // The minion itself makes an integer of this string.
    for (fun, expected) in [("test.arg_type", "<class 'int'>"), ("test.arg_clean", ABOVE)] {
        let call = json!({"tgt": "web1", "fun": fun, "arg": [format!("n={ABOVE}")]});
        assert_eq!(returned(admin.post("/v1/local", call).await.expect(200))["kwargs"]["n"], expected);
    }

    let mut events = admin.events("/v1/events?tag=big/salt").await;
    post_text(&admin, "/v1/events", "json", format!(r#"{{"tag": "big/salt", "data": {{"n": {ABOVE}}}}}"#))
        .await
        .expect(202);
    assert_eq!(events.next_tagged("big/salt").await.data()["n"], ABOVE);
}

#[tokio::test]
async fn a_stack_never_rounds_a_big_integer() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let request = |kind: &str, given: &str| {
        let call = format!(
            r#"{{"client": "local", "tgt": "*", "fun": "test.echo", "arg": [[{ABOVE}, {{"get_param": "n"}}]]}}"#
        );
        let template = format!(
            r#"{{"parameters": {{"n": {{"type": "{kind}"}}}}, "resources": {{"echo": {{"create": {call}}}}},
                "outputs": {{"echoed": {{"get_attr": ["echo", "minion1"]}}}}}}"#
        );
        format!(r#"{{"name": "big", "template": {template}, "parameters": {{"n": {given}}}}}"#)
    };
    for given in [BELOW, &format!(r#""{BELOW}""#)] {
        let refusal = post_text(&admin, "/v1/stacks", "json", request("number", given)).await;
        assert_contains(&refusal.expect(422).to_string(), "64 bits");
    }
    post_text(&admin, "/v1/stacks", "json", request("list", &format!(r#""[{BELOW}]""#))).await.expect(202);
    let echoed = eventually("the stack's outputs", || async {
        admin.get("/v1/stacks/big").await.json["outputs"]["echoed"].as_array().cloned()
    });
    assert_eq!(echoed.await, [json!(ABOVE), json!([BELOW])]);
}

#[tokio::test]
async fn a_state_run_keeps_its_big_integers_when_it_is_read_as_states() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let run = format!(r#"{{"a_|-b_|-c_|-d": {{"result": true, "changes": {{"n": {ABOVE}}}}}}}"#);
    let load = format!(r#"{{"jid": "req", "id": "edge", "fun": "state.apply", "return": {run}}}"#);
    let job = post_text(&admin, "/v1/returns", "json", load).await.expect(201);
    let read = admin.get(&format!("/v1/jobs/{}/results?states=true", jid(&job))).await;
    assert_contains(&read.text, &format!(r#""changes":{{"n":{ABOVE}}}"#));
}
