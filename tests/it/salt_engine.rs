//! saltgate beside real Salt masters. The tests here share the two labs on Salt's default transport, so other tests'
//! jobs show on their gateways too.

mod faults;
mod minion_jobs;
mod orchestration;

use serde_json::{Value, json};

use self::orchestration::{
    a_cancelled_orchestration_names_and_stops_its_jobs, a_planted_secret_shows_in_nothing_that_leaves_the_process,
};
use crate::harness::{Client, Gateway, Postgres, Salt, eventually};

macro_rules! on_both_versions {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn on_3008() {
                super::$test(super::Salt::shared()).await;
            }

            #[tokio::test]
            async fn on_3006() {
                super::$test(super::Salt::shared_3006()).await;
            }
        }
    )*};
}

on_both_versions!(
    each_client_works_sync_and_async_and_shows_on_the_stream_and_in_the_list,
    a_job_can_be_read_as_soon_as_it_is_announced,
    jobs_of_the_salt_commands_are_recorded,
    a_function_that_raises_or_does_not_exist_fails_its_job,
    a_keyword_that_a_runner_does_not_take_is_dropped_on_salt_apis_routes_alone,
    batches_and_subsets_run_on_the_right_minions,
    cancelling_ends_the_process_on_a_minion_and_on_the_master,
    arguments_arrive_as_they_were_given,
    jobs_that_ran_while_saltgate_was_down_are_filled_in,
    a_cancelled_orchestration_names_and_stops_its_jobs,
    a_planted_secret_shows_in_nothing_that_leaves_the_process,
);

fn jid(job: &Value) -> &str {
    job["jid"].as_str().unwrap_or_else(|| panic!("no job: {job}"))
}

fn call(fun: &str, arg: Value) -> Value {
    json!({"fun": fun, "arg": arg})
}

/// A call whose minions have time to answer on a loaded machine.
fn local(tgt: &str, fun: &str, arg: Value) -> Value {
    json!({"tgt": tgt, "fun": fun, "arg": arg, "timeout": 60})
}

fn with(mut call: Value, more: Value) -> Value {
    call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    call
}

async fn run(user: &Client, client: &str, call: Value) -> Value {
    user.post(&format!("/v1/{client}"), with(call, json!({"wait": 110}))).await.expect(200)
}

async fn start(user: &Client, client: &str, call: Value) -> Value {
    user.post(&format!("/v1/{client}/async"), call).await.expect(202)
}

/// The job, once it is known and `is_wanted`.
async fn job_when(user: &Client, jid: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let path = format!("/v1/jobs/{jid}");
    eventually(&path, || async {
        Some(user.get(&path).await).filter(|reply| reply.status == 200 && is_wanted(&reply.json))
    })
    .await
    .json
}

async fn ended(user: &Client, jid: &str) -> Value {
    job_when(user, jid, |job| job["status"] != "running").await
}

async fn listed(user: &Client, query: &str) -> Vec<Value> {
    user.get(&format!("/v1/jobs?limit=200&{query}")).await.expect(200)["items"].as_array().unwrap().clone()
}

/// The job that was started elsewhere with `marker` among its arguments, once it has ended.
async fn marked(user: &Client, fun: &str, marker: &str) -> Value {
    let found = eventually(marker, || async {
        listed(user, &format!("fun={fun}")).await.into_iter().find(|job| job["arg"] == json!([marker]))
    });
    ended(user, jid(&found.await)).await
}

fn marker() -> String {
    format!("marker{}", fastrand::u64(..))
}

/// The minions of a job that have this status, in order.
fn minions<'a>(job: &'a Value, status: &str) -> Vec<&'a str> {
    let results = job["results"].as_object().unwrap_or_else(|| panic!("no results: {job}"));
    let mut minions: Vec<_> =
        results.iter().filter(|(_, result)| result["status"] == status).map(|(id, _)| &**id).collect();
    minions.sort_unstable();
    minions
}

/// Salt puts the jid into the title of a job's process.
fn has_process(jid: &str) -> bool {
    let titles =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
    titles.into_iter().any(|title| String::from_utf8_lossy(&title).contains(&format!("jid={jid}")))
}

/// Adds an API key, and gives a client that uses it.
fn api_key(gateway: &Gateway, name: &str, permission: &str) -> Client {
    let key = crate::harness::services::stdout_of(&mut gateway.command(&["key", "add", name, "--perms", permission]));
    gateway.client().with_token(&key)
}

async fn each_client_works_sync_and_async_and_shows_on_the_stream_and_in_the_list(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).database(Postgres::shared().fresh_database()).start().await;
    let admin = gateway.salt_user("admin").await;
    let mut events = admin.events("/v1/events").await;
    let state = "/results/web1/return/test_|-hello_|-hello_|-succeed_with_changes/result";
    // Other tests apply states on this minion too.
    let apply = with(local("web1", "state.apply", json!(["hello"])), json!({"kwarg": {"concurrent": true}}));
    let is_fleet = |up: &Value| up.as_array().is_some_and(|minions| minions.contains(&json!("db1")));
    for (client, call, tag, pointer) in [
        ("local", local("*", "test.ping", json!([])), "salt/job/JID/ret/db1", "/results/db1/return"),
        ("local", apply, "salt/job/JID/ret/web1", state),
        ("runner", call("manage.up", json!(["timeout=60"])), "salt/run/JID/ret", "/results/master/return"),
        ("wheel", call("key.list_all", json!([])), "salt/wheel/JID/ret", "/results/master/return/minions"),
    ] {
        let waited = run(&admin, client, call.clone()).await;
        let followed = ended(&admin, jid(&start(&admin, client, call.clone()).await)).await;
        for job in [waited, followed] {
            let value = job.pointer(pointer).unwrap_or_else(|| panic!("{job}"));
            assert!(value == true || is_fleet(value), "{job}");
            assert_eq!(
                [&job["status"], &job["client"], &job["origin"], &job["user"]],
                ["succeeded", client, "api", "admin"]
            );
            let tag = tag.replace("JID", jid(&job));
            events.next_tagged(&tag).await;
            let new = format!("{}/new", tag.split_once("/ret").unwrap().0);
            assert_eq!(events.seen.iter().filter(|event| event.tag() == new).count(), 1, "{new}");
            let same_function = listed(&admin, &format!("fun={}", call["fun"].as_str().unwrap())).await;
            assert!(same_function.iter().any(|item| item["jid"] == job["jid"]));
        }
    }
    assert!(listed(&admin, "client=wheel").await.iter().all(|job| job["user"] != "UNKNOWN"));

    let webops = gateway.salt_user("webops").await;
    webops.post("/v1/local", local("web1", "cmd.run", json!(["true"]))).await.expect(403);
    assert_eq!(
        minions(&run(&webops, "local", local("web*", "test.ping", json!([]))).await, "succeeded"),
        ["web1", "web2"]
    );
}

async fn a_job_can_be_read_as_soon_as_it_is_announced(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    // This user hears of no jobs but its own.
    let webops = gateway.salt_user("webops").await;
    let mut events = webops.events("/v1/events?tag=salt/job/*/new").await;
    for _ in 0..3 {
        let on_hearing = async {
            let event = events.next().await.unwrap();
            webops.get(&format!("/v1/jobs/{}", jid(event.data()))).await.expect(200)
        };
        let (started, read) = tokio::join!(start(&webops, "local", local("web1", "test.ping", json!([]))), on_hearing);
        assert_eq!([&read["jid"], &read["user"], &read["origin"]], [jid(&started), "webops", "api"]);
        assert!(read["results"]["web1"].is_object(), "{read}");
    }
}

async fn jobs_of_the_salt_commands_are_recorded(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let by_salt = marker();
    let by_minion = marker();

    salt.salt(&["web*", "test.echo", &by_salt]);
    let job = marked(&admin, "test.echo", &by_salt).await;
    assert_eq!([&job["origin"], &job["results"]["web2"]["return"]], ["master", &by_salt]);
    assert_eq!(minions(&job, "succeeded"), ["web1", "web2"]);

    salt.salt_call("db1", &["test.echo", &by_minion]);
    let job = marked(&admin, "test.echo", &by_minion).await;
    assert_eq!([&job["origin"], &job["status"], &job["results"]["db1"]["return"]], ["minion", "succeeded", &by_minion]);
    assert!(jid(&job).len() == 20 && jid(&job).bytes().all(|byte| byte.is_ascii_digit()), "{job}");
}

async fn a_function_that_raises_or_does_not_exist_fails_its_job(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    for (client, call, cause) in [
        ("runner", call("error.error", json!(["name=Exception", "message=on purpose"])), "on purpose"),
        ("runner", call("no.such", json!([])), "not available"),
        ("runner", call("test.sleep", json!([0, 1])), "invalid arguments"),
        ("wheel", call("key.list_all", json!(["typo=1"])), "invalid arguments"),
        ("wheel", call("no.such", json!([])), "no.such"),
        ("local", local("web1", "no.such", json!([])), "not available"),
    ] {
        let job = run(&admin, client, call).await;
        assert_eq!(job["status"], "failed", "{job}");
        assert!(job["results"].to_string().contains(cause), "{job}");
    }
    assert_eq!(listed(&admin, "fun=doc.runner").await, [] as [Value; 0]);
}

async fn a_keyword_that_a_runner_does_not_take_is_dropped_on_salt_apis_routes_alone(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.salt_user("admin").await;
    let kwarg = json!({"s_time": 0, "tgt": "*"});
    for (fun, passed) in [("test.sleep", &json!({"s_time": 0})), ("test.arg", &kwarg)] {
        let started = admin.post("/", json!({"client": "runner_async", "fun": fun, "kwarg": kwarg})).await.expect(200);
        let job = ended(&admin, jid(&started["return"][0])).await;
        assert_eq!((&job["status"], &job["kwarg"]), (&json!("succeeded"), passed), "{job}");
    }
    let native = run(&admin, "runner", json!({"fun": "test.sleep", "kwarg": kwarg})).await;
    assert_eq!(native["status"], "failed");
    assert!(native["results"].to_string().contains("unexpected keyword argument 'tgt'"), "{native}");
    assert_eq!(listed(&admin, "fun=salt.cmd").await, [] as [Value; 0]);
}

async fn batches_and_subsets_run_on_the_right_minions(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.salt_user("admin").await;

    // Two minions at once would find the folder there, and fail.
    let lock = gateway.scratch().join("lock");
    let log = gateway.scratch().join("log");
    let alone = format!("mkdir {0} && sleep 0.3 && echo ran >> {1} && rmdir {0}", lock.display(), log.display());
    let job = run(&admin, "local", with(local("*", "cmd.shell", json!([alone])), json!({"batch": "34%"}))).await;
    assert_eq!(minions(&job, "succeeded"), ["db1", "web1", "web2"]);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "ran\n".repeat(3));

    let job = run(&admin, "local", with(local("*", "test.ping", json!([])), json!({"subset": 2}))).await;
    assert_eq!((minions(&job, "succeeded").len(), job["results"].as_object().unwrap().len()), (2, 2));
}

async fn cancelling_ends_the_process_on_a_minion_and_on_the_master(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    for (client, call) in
        [("local", local("web2", "test.sleep", json!([600]))), ("runner", call("test.sleep", json!([600])))]
    {
        let job = start(&admin, client, call).await;
        eventually("the job's process", || async { has_process(jid(&job)) }).await;
        if client == "local" {
            eventually("the minion to know its job", || async {
                admin.get("/v1/running?tgt=web2").await.text.contains(jid(&job))
            })
            .await;
        }
        let reply = admin.post(&format!("/v1/jobs/{}/cancel", jid(&job)), json!({})).await;
        assert!(reply.status < 300, "{reply:?}");
        assert_eq!(ended(&admin, jid(&job)).await["status"], "cancelled");
        eventually("the job's process to end", || async { !has_process(jid(&job)) }).await;
    }
}

async fn arguments_arrive_as_they_were_given(salt: &Salt) {
    let gateway = Gateway::builder().salt(salt).start().await;
    let arg = json!(["text", [1.5], u64::MAX, "nul\0", {"__bytes__": "//4="}, "written=2"]);
    let kwarg = json!({"user": "nobody", "jid": "1", "cmd": "ping", "fun": "x=1"});
    for user in [gateway.admin().await, gateway.salt_user("admin").await] {
        for (client, minion, call) in [
            ("local", "web1", local("web1", "test.arg_clean", arg.clone())),
            ("runner", "master", call("test.arg", arg.clone())),
        ] {
            let job = run(&user, client, with(call, json!({"kwarg": kwarg}))).await;
            let expected =
                json!({"args": arg.as_array().unwrap()[..5], "kwargs": with(kwarg.clone(), json!({"written": 2}))});
            assert_eq!(job["results"][minion]["return"], expected, "{job}");
        }
        for arguments in [json!({"arg": ["db*"]}), json!({"kwarg": {"match": "db*"}})] {
            let job = run(&user, "wheel", with(json!({"fun": "key.name_match"}), arguments)).await;
            assert_eq!(job["results"]["master"]["return"], json!({"minions": ["db1"]}), "{job}");
        }
    }
}

async fn jobs_that_ran_while_saltgate_was_down_are_filled_in(salt: &Salt) {
    let mut gateway = Gateway::builder().salt(salt).start().await;
    let admin = gateway.admin().await;
    let by_salt = marker();
    let by_runner = marker();
    let gate = gateway.scratch().join("gate");
    let wait = format!("timeout 120 sh -c 'until [ -e {} ]; do sleep 0.1; done'; echo through", gate.display());
    let left_running = start(&admin, "local", local("web1", "cmd.shell", json!([wait]))).await;

    gateway.kill().await;
    std::fs::write(gate, "").unwrap();
    salt.salt(&["*", "test.echo", &by_salt]);
    salt.salt_run(&["test.arg", &by_runner]);
    gateway.restart().await;

    assert_eq!(minions(&marked(&admin, "test.echo", &by_salt).await, "succeeded"), ["db1", "web1", "web2"]);
    let runner = marked(&admin, "test.arg", &by_runner).await;
    assert_eq!([&runner["client"], &runner["results"]["master"]["return"]["args"][0]], ["runner", &by_runner]);
    assert_eq!(ended(&admin, jid(&left_running)).await["results"]["web1"]["return"], "through");
}
