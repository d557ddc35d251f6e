//! What is checked before anything runs, and what substitution does.

use super::*;

const FAULTY: &str = "
name: no/slash
parameters: {count: many, stage: qa, extra: 1, pin: 4711}
template:
  parameters:
    count: {type: number}
    stage: {type: string, allowed_values: [test, live]}
    absent: {type: string}
    pin: {type: string, hidden: true}
    odd: {type: colour}
  resources:
    a: {depends_on: [b], create: {tgt: '*', fun: test.ping}}
    b: {create: {tgt: '*', fun: test.echo, arg: [{get_attr: [a, minion1]}]}}
    twice: {create: {tgt: '*', fun: test.ping}}
    twice: {create: {tgt: '*', fun: test.ping}}
    lost: {depends_on: [nowhere], create: {tgt: '*', fun: test.echo, arg: [{get_param: unheard}]}}
    empty: {}
    typo: {create: {tgt: '*', fun: test.ping, args: [], timeout: -1}}
    shows: {create: {tgt: {get_param: pin}, fun: test.ping}, delete: {wait_for: {list_join: [/, [a, {get_param: pin}]]}}}
    regex: {create: {tgt: '(', tgt_type: pcre, fun: test.ping}}
    denied: {create: {tgt: '*', fun: test.ping}, delete: {tgt: '*', fun: cmd.run, arg: [{get_attr: [denied, minion1]}]}}
  outputs:
    gone: {get_attr: [nowhere, minion1]}
";

#[tokio::test]
async fn every_problem_is_listed_with_its_path_and_nothing_runs() {
    let (gateway, admin) = embedded().await;
    let tester = add_key(&gateway, "tester", "test.*");
    let expected = [
        ("name", "1 to 128"),
        ("parameters.count", "must be a number"),
        ("parameters.stage", r#"one of ["test","live"]"#),
        ("parameters.absent", "missing"),
        ("parameters.pin", "must be a string"),
        ("parameters.extra", "no such parameter"),
        ("template.parameters.odd.type", "string, number"),
        ("template.resources.a", "a -> b -> a"),
        ("template.resources.twice", "repeated"),
        ("template.resources.lost.depends_on[0]", r#"no resource "nowhere""#),
        ("template.resources.lost.create.arg[0].get_param", r#"no parameter "unheard""#),
        ("template.resources.empty.create", "missing"),
        ("template.resources.typo.create.args", "unknown field"),
        ("template.resources.typo.create.timeout", "seconds"),
        ("template.resources.shows.create.tgt", "hidden"),
        ("template.resources.shows.delete.wait_for", "hidden"),
        ("template.resources.regex.create.tgt", ""),
        ("template.resources.denied.delete", "may not run cmd.run"),
        ("template.outputs.gone.get_attr", r#"no resource "nowhere""#),
    ];
    for route in ["/v1/stacks/validate", "/v1/stacks"] {
        let problem = post_yaml(&tester, route, FAULTY.into()).await.expect(422);
        let errors = problem["errors"].as_array().unwrap();
        for (path, detail) in expected {
            let error =
                errors.iter().find(|error| error["path"] == path).unwrap_or_else(|| panic!("no {path} in {problem:#}"));
            assert_has(&error["detail"], detail);
        }
        assert_eq!(errors.len(), expected.len(), "{problem:#}");
        assert!(!problem.to_string().contains("4711"));
    }
    assert_eq!(admin.get("/v1/jobs").await.expect(200)["items"], json!([]));
}

#[tokio::test]
async fn a_body_that_is_no_request_gets_a_clear_error() {
    let (_gateway, admin) = embedded().await;
    let wait = r#"{"create": {"wait_for": "x"}}"#;
    let repeated = format!(r#"{{"name": "a", "template": {{"resources": {{"r": {wait}, "r": {wait}}}}}}}"#);
    let copies = json!({"list_join": [{"get_param": "big"}, vec![""; 1000]]});
    let bomb = json!({"name": "a", "template": {"parameters": {"big": {"default": "x".repeat(100_000)}}, "resources": {}, "outputs": {"o": copies}}});
    let cases = [
        ("{".to_owned(), 400, "not valid JSON"),
        (format!("{}{}", "[".repeat(100), "]".repeat(100)), 400, "nested"),
        ("[]".into(), 422, "must be a map"),
        (r#"{"template": {"resources": {}}}"#.into(), 422, "name: is missing"),
        (r#"{"name": "validate", "template": {"resources": {}}}"#.into(), 422, "a route's"),
        (repeated, 422, "template.resources.r: this name is repeated"),
        (bomb.to_string(), 422, "over 32 MiB"),
    ];
    for (body, status, detail) in cases {
        assert_has(&Reply::to(admin.request("POST", "/v1/stacks").body(body)).await.expect(status)["detail"], detail);
    }
    admin.get("/v1/stacks/a%00b").await.expect(404);
}

#[tokio::test]
async fn a_substituted_value_is_data_and_what_the_author_wrote_is_not() {
    let (_gateway, admin) = embedded().await;
    let arg = json!([{"get_param": "text"}, "own=1", {"get_param": "map"}, {"get_param": ["map", "inner"]},
        {"__kwarg__": true, "count": {"get_param": "count"}}, {"list_join": ["=", ["port", {"get_param": "count"}]]}]);
    let template = json!({
        "parameters": {"text": {"type": "string"}, "map": {"type": "json"}, "count": {"type": "integer"}},
        "resources": {"said": {"create": {"tgt": "minion1", "fun": "test.arg", "arg": arg}}},
        "outputs": {"said": {"get_attr": ["said", "minion1"]}, "absent": {"get_attr": ["said", "minion2"]}}});
    let map = json!({"__kwarg__": true, "inner": {"get_param": "text"}});
    let parameters = json!({"text": "runas=root", "map": map, "count": "80"});
    admin.post("/v1/stacks", json!({"name": "data", "template": template, "parameters": parameters})).await.expect(202);
    let stack = ends_as(&admin, "data", "CREATE_COMPLETE").await;
    let said = &stack["outputs"]["said"];
    assert_eq!(said["args"], json!(["runas=root", map, {"get_param": "text"}, "port=80"]));
    assert_eq!(
        [&said["kwargs"]["own"], &said["kwargs"]["count"], &said["kwargs"]["runas"]],
        [&json!(1), &json!(80), &Value::Null]
    );
    assert_eq!(stack["reason"], r#"output absent is null: get_attr: said gave no "minion2""#);
}
