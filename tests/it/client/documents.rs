//! The files that commands send, and the replies that they print.

use serde_json::{Value, json};

use super::{json_of, logged_in, run};
use crate::harness::Reply;

#[tokio::test]
async fn a_file_gives_the_same_result_however_it_was_saved() {
    let gateway = logged_in(1).await;
    let file = gateway.scratch().join("greet.yaml");
    let path = file.to_str().unwrap();
    let action = "description: žluť\ncall: {tgt: '*', fun: test.ping}\n";
    let rules = "rules:\n  - {name: no-yellow, when: {user: 'local:žluť'}, then: deny}\n";
    let ways: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for save in ways {
        std::fs::write(&file, save(action)).unwrap();
        assert_eq!(json_of(&gateway, &["action", "apply", "-f", path])["description"], "žluť");
        std::fs::write(&file, save(rules)).unwrap();
        assert_eq!(json_of(&gateway, &["rules", "apply", "-f", path])["rules"][0]["when"]["user"], "local:žluť");
    }

    std::fs::write(&file, b"description: caf\xe9\n").unwrap();
    let (status, _, errors) = run(&gateway, &["action", "apply", "-f", path]);
    assert!(status == 2 && errors.contains("greet.yaml: not valid UTF-8"), "{errors}");
}

#[tokio::test]
async fn json_output_is_the_gateways_own_text() {
    let gateway = logged_in(2).await;
    let admin = gateway.admin().await;
    let load = r#"{"jid": "req", "id": "edge", "fun": "a.b", "return": [18446744073709551616, null]}"#;
    let posted = Reply::to(admin.request("POST", "/v1/returns").body(load)).await.expect(201);
    let posted = posted["jid"].as_str().unwrap();
    let job = format!("/v1/jobs/{posted}");
    run(&gateway, &["local", "*", "test.ping", "-b", "1,50%", "--check", "test.ping"]);
    for (arguments, path) in [
        (&["jobs"][..], "/v1/jobs"),
        (&["jobs", posted], &job),
        // A cancel's reply has the results, and a job that has ended stays as it is.
        (&["jobs", posted, "--cancel"], &job),
        (&["masters"], "/v1/masters"),
    ] {
        let (_, printed, errors) = run(&gateway, &[arguments, &["--json"]].concat());
        assert_eq!(printed.trim_end(), admin.get(path).await.text, "{arguments:?}: {errors}");
    }
}

#[tokio::test]
async fn a_list_of_several_pages_is_printed_whole() {
    let gateway = logged_in(1).await;
    let admin = gateway.admin().await;
    let names = Vec::from_iter((0..101).map(|number| format!("action{number:03}")));
    for name in &names {
        admin.put(&format!("/v1/actions/{name}"), json!({"call": {"tgt": "*", "fun": "test.ping"}})).await.expect(201);
    }
    assert!(admin.get("/v1/actions").await.json["next"].is_string());
    let page = json_of(&gateway, &["action", "list"]);
    let listed = Vec::from_iter(page["items"].as_array().unwrap().iter().map(|action| action["name"].clone()));
    assert_eq!((json!(listed), &page["next"]), (json!(names), &Value::Null));
}

#[tokio::test]
async fn a_return_of_null_is_printed_as_a_return() {
    let gateway = logged_in(1).await;
    let load = json!({"jid": "req", "id": "edge", "fun": "a.b", "return": null});
    let posted = gateway.admin().await.post("/v1/returns", load).await.expect(201);
    assert_eq!(run(&gateway, &["jobs", posted["jid"].as_str().unwrap(), "--out", "txt"]).1, "edge: None\n");
}
