//! One suite for both engines, so that they agree in results and in events; then what only the embedded one can show.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::harness::{Client, Gateway, Salt, eventually};

/// A gateway, and two of its minions.
struct Fleet {
    gateway: Gateway,
    admin: Client,
    one: &'static str,
    two: &'static str,
}

impl Fleet {
    async fn embedded() -> Self {
        let gateway = Gateway::builder().embedded(2).start().await;
        Self { admin: gateway.admin().await, gateway, one: "minion1", two: "minion2" }
    }

    async fn salt() -> Self {
        let gateway = Gateway::builder().salt(Salt::shared()).start().await;
        Self { admin: gateway.salt_user("admin").await, gateway, one: "web1", two: "web2" }
    }

    async fn call(&self, client: &str, mut call: Value) -> Value {
        call["wait"] = 110.into();
        self.admin.post(&format!("/v1/{client}"), call).await.expect(200)
    }

    /// The first minion's result.
    async fn result(&self, fun: &str, arg: Value) -> Value {
        self.call("local", json!({"tgt": self.one, "fun": fun, "arg": arg})).await["results"][self.one].take()
    }

    async fn value(&self, fun: &str, arg: Value) -> Value {
        succeeded(self.result(fun, arg).await)
    }

    async fn on_master(&self, client: &str, fun: &str, kwarg: Value) -> Value {
        succeeded(self.call(client, json!({"fun": fun, "kwarg": kwarg})).await["results"]["master"].take())
    }

    async fn start(&self, fun: &str, arg: Value) -> String {
        jid(&self.admin.post("/v1/local/async", json!({"tgt": self.one, "fun": fun, "arg": arg})).await.expect(202))
    }

    async fn answering(&self, tgt: Value, tgt_type: &str) -> Vec<String> {
        let job = self.call("local", json!({"tgt": tgt, "tgt_type": tgt_type, "fun": "test.ping"})).await;
        assert_eq!(job["status"], "succeeded", "{job}");
        keys(&job["results"])
    }

    /// Starts a shell that waits for a child of its own, and gives the jid and the child's pid.
    async fn start_process_group(&self, options: &[&str]) -> (String, String) {
        let file = self.gateway.scratch().join(format!("pid{}", fastrand::u64(..)));
        let line = format!("sleep 600 & echo $! > {}; wait", file.display());
        let jid = self.start("cmd.run", [line.as_str()].iter().chain(options).copied().collect()).await;
        let pid = || async { Some(fs::read_to_string(&file).ok()?.strip_suffix('\n')?.to_owned()) };
        (jid, eventually("the command to start", pid).await)
    }
}

#[track_caller]
fn succeeded(mut result: Value) -> Value {
    assert_eq!((&result["status"], &result["retcode"]), (&json!("succeeded"), &json!(0)), "{result}");
    result["return"].take()
}

fn jid(job: &Value) -> String {
    job["jid"].as_str().unwrap().to_owned()
}

fn keys(map: &Value) -> Vec<String> {
    let mut keys: Vec<_> = map.as_object().unwrap().keys().cloned().collect();
    keys.sort();
    keys
}

/// Asserts the fields that `expected` has, at any depth. The others vary with Salt's version, or with the time.
#[track_caller]
fn assert_includes(found: &Value, expected: &Value) {
    match expected.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => {
            for (name, value) in fields {
                assert!(found.get(name).is_some(), "no {name} in {found}");
                assert_includes(&found[name], value);
            }
        }
        None => assert_eq!(found, expected),
    }
}

async fn ended(pid: &str) {
    let is_gone = || fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "));
    eventually("the command's child to die", || async { is_gone() }).await;
}

macro_rules! on_both_engines {
    ($($case:ident),* $(,)?) => {
        on_both_engines!(@ embedded: $($case),*);
        on_both_engines!(@ salt: $($case),*);
    };
    (@ $engine:ident: $($case:ident),*) => {
        mod $engine {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::Fleet::$engine().await).await;
            })*
        }
    };
}

on_both_engines![
    functions_get_their_arguments_as_a_minion_reads_them,
    failures_have_salts_retcodes_and_words,
    commands_give_their_output_and_exit_code,
    files_are_written_read_and_removed,
    grains_are_the_hosts_and_targets_select_by_them,
    jobs_fire_salts_events,
    a_running_job_is_found_and_a_cancel_kills_its_processes,
    runners_and_wheel_answer_in_salts_shapes,
    a_runner_reads_its_arguments_as_yaml,
];

async fn functions_get_their_arguments_as_a_minion_reads_them(fleet: Fleet) {
    assert_eq!(fleet.value("test.echo", json!(["007"])).await, "007");
    assert_eq!(fleet.value("test.echo", json!(["text=007"])).await, 7);

    let call = json!({"tgt": fleet.one, "fun": "test.arg", "arg": ["1", 2, "a=[yes]", "b==c"], "kwarg": {"d": "3"}});
    let job = fleet.call("local", call).await;
    let expected = json!({"args": ["1", 2, "b==c"], "kwargs": {"a": [true], "d": "3", "__pub_jid": job["jid"]}});
    assert_includes(&job["results"][fleet.one]["return"], &expected);

    let several = json!({"tgt": fleet.one, "fun": ["test.echo", "test.retcode"], "arg": [["hi"], [3]]});
    let expected = json!({"status": "failed", "retcode": 3, "return": {"test.echo": "hi", "test.retcode": true}});
    assert_includes(&fleet.call("local", several).await["results"][fleet.one], &expected);

    assert_eq!(fleet.value("sys.list_functions", json!(["test.pin*"])).await, json!(["test.ping"]));
    assert_eq!(keys(&fleet.value("sys.doc", json!(["test.echo"])).await), ["test.echo"]);
}

async fn failures_have_salts_retcodes_and_words(fleet: Fleet) {
    let exception = "The minion function caused an exception: ";
    let invalid = "Passed invalid arguments to test.echo: echo() ";
    for (fun, arg, start, cause) in [
        ("no.such", json!([]), "", "'no.such' is not available."),
        ("test.exception", json!(["boom"]), exception, "Exception: boom\n"),
        ("test.echo", json!([]), invalid, "missing 1 required positional argument: 'text'"),
        ("test.echo", json!([1, 2]), invalid, "takes 1 positional argument but 2 were given"),
        ("test.ping", json!(["a=1"]), "ERROR executing 'test.ping': ", "keyword arguments are not valid: a=1"),
        (
            "file.read",
            json!(["/no/such"]),
            exception,
            "FileNotFoundError: [Errno 2] No such file or directory: '/no/such'",
        ),
        ("file.remove", json!(["x"]), "ERROR executing 'file.remove': ", "File path must be absolute: x"),
        ("cmd.run", json!(["true", "cwd=x"]), "ERROR: ", "Specified cwd 'x' either not absolute or does not exist"),
    ] {
        let result = fleet.result(fun, arg).await;
        assert_includes(&result, &json!({"status": "failed", "retcode": 1}));
        let text = result["return"].as_str().unwrap();
        assert!(text.starts_with(start) && text.contains(cause), "{fun}: {text}");
    }
    assert_includes(&fleet.result("test.retcode", json!([])).await, &json!({"retcode": 42, "return": true}));
}

async fn commands_give_their_output_and_exit_code(fleet: Fleet) {
    let line = "echo out; echo err >&2; exit 3";
    let expected = json!({"status": "failed", "retcode": 3, "return": "out\nerr"});
    assert_includes(&fleet.result("cmd.run", json!([line])).await, &expected);
    let expected = json!({"retcode": 3, "return": {"retcode": 3, "stdout": "out", "stderr": "err"}});
    assert_includes(&fleet.result("cmd.run_all", json!([line])).await, &expected);

    let options =
        json!(["pwd; echo $WHO; cat; exit 4", "cwd=/usr", "env={WHO: me}", "stdin=fed", "success_retcodes=[4]"]);
    assert_eq!(fleet.value("cmd.run", options).await, "/usr\nme\nfed");
    let too_slow = fleet.result("cmd.run", json!(["exec sleep 600", "timeout=0.1"])).await;
    assert_includes(&too_slow, &json!({"status": "failed", "return": "exec sleep 600 : Timed out after 0.1 seconds"}));
}

async fn files_are_written_read_and_removed(fleet: Fleet) {
    let top = fleet.gateway.scratch().join("a");
    let file = top.join("b/note");
    assert_eq!(fleet.value("file.mkdir", json!([file.parent()])).await, true);
    let wrote = fleet.value("file.write", json!([file, "één\r", 2])).await;
    assert_eq!(wrote, format!("Wrote 2 lines to \"{}\"", file.display()));
    assert_eq!(fs::read_to_string(&file).unwrap(), "één\r\n2\n");
    assert_eq!(fleet.value("file.read", json!([file])).await, "één\r\n2\n");
    assert_eq!(fleet.value("file.file_exists", json!([file])).await, true);
    assert_eq!(fleet.value("file.file_exists", json!([top])).await, false);
    assert_eq!(fleet.value("file.remove", json!([top])).await, true);
    assert!(!top.exists());
    assert_eq!(fleet.value("file.remove", json!([top])).await, false);
}

async fn grains_are_the_hosts_and_targets_select_by_them(fleet: Fleet) {
    let one = fleet.one;
    let two = fleet.two;
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let expected = json!({"id": one, "kernel": "Linux", "kernelrelease": release.trim()});
    assert_includes(&fleet.value("grains.items", json!([])).await, &expected);
    assert_eq!(fleet.value("grains.item", json!(["id", "nope"])).await, json!({"id": one, "nope": ""}));
    assert_eq!(fleet.value("grains.get", json!(["no:pe", "default=5"])).await, 5);

    let stem = one.trim_end_matches('1');
    assert_eq!(fleet.answering(json!(format!("{stem}[12]")), "glob").await, [one, two]);
    assert_eq!(fleet.answering(json!([two]), "list").await, [two]);
    assert_eq!(fleet.answering(json!(format!(r"{stem}(?!1)\d$")), "pcre").await, [two]);
    assert_eq!(fleet.answering(json!(format!("id:{}", one.to_uppercase())), "grain").await, [one]);
    assert_eq!(fleet.answering(json!(format!("G@kernel:linux and {stem}* not L@{one}")), "compound").await, [two]);
    let nobody = fleet.admin.post("/v1/local", json!({"tgt": "nobody*", "fun": "test.ping"})).await.expect(422);
    assert_eq!(nobody["code"], "no_minions_matched");
}

async fn jobs_fire_salts_events(fleet: Fleet) {
    let one = fleet.one;
    let mut events = fleet.admin.events("/v1/events").await;
    let arg = json!(["engines/hello", {"n": 1}]);
    let jid =
        jid(&fleet.call("local", json!({"tgt": one, "fun": "event.send", "arg": arg, "metadata": {"m": 1}})).await);
    let new = json!({"jid": jid, "fun": "event.send", "arg": arg, "tgt": one, "tgt_type": "glob", "user": "admin",
                     "minions": [one], "missing": []});
    let sent = json!({"id": one, "cmd": "_minion_event", "tag": "engines/hello", "data": {"n": 1, "__pub_jid": jid}});
    let ret = json!({"cmd": "_return", "id": one, "jid": jid, "fun": "event.send", "fun_args": arg, "user": "admin",
                     "metadata": {"m": 1}, "return": true, "retcode": 0, "success": true});
    let mut expected = vec![
        (format!("salt/job/{jid}/new"), new),
        ("engines/hello".into(), sent),
        (format!("salt/job/{jid}/ret/{one}"), ret),
    ];

    for (client, kind, fun, kwarg) in
        [("runner", "run", "test.arg", json!({"a": 1})), ("wheel", "wheel", "key.list", json!({"match": "rejected"}))]
    {
        let job = fleet.call(client, json!({"fun": fun, "kwarg": kwarg})).await;
        let tag = format!("salt/{kind}/{}", self::jid(&job));
        let new = json!({"jid": job["jid"], "fun": format!("{client}.{fun}"), "user": "admin"});
        let ret = json!({"jid": job["jid"], "success": true, "return": job["results"]["master"]["return"]});
        expected.extend([(format!("{tag}/new"), new), (format!("{tag}/ret"), ret)]);
    }
    for (tag, data) in expected {
        // A master's workers fire side by side, so the order is not fixed.
        let event = match events.seen.iter().find(|event| event.tag() == tag) {
            Some(event) => event.clone(),
            None => events.next_tagged(&tag).await,
        };
        assert_includes(event.data(), &data);
        assert!(event.data()["_stamp"].is_string());
    }
}

async fn a_running_job_is_found_and_a_cancel_kills_its_processes(fleet: Fleet) {
    let (jid, child) = fleet.start_process_group(&[]).await;
    let found = fleet.value("saltutil.find_job", json!([jid])).await;
    assert_includes(&found, &json!({"jid": jid, "fun": "cmd.run", "tgt": fleet.one, "user": "admin"}));
    assert!(fleet.value("saltutil.running", json!([])).await.as_array().unwrap().contains(&found));
    let active = fleet.on_master("runner", "jobs.active", json!({})).await;
    assert_includes(
        &active[&jid],
        &json!({"Function": "cmd.run", "Running": [{fleet.one: found["pid"]}], "Returned": []}),
    );

    assert!(fleet.admin.post(&format!("/v1/jobs/{jid}/cancel"), json!({})).await.status < 300);
    ended(&child).await;
    assert_eq!(fleet.admin.get(&format!("/v1/jobs/{jid}?wait=100")).await.expect(200)["status"], "cancelled");
    eventually("the job to be gone", || async { fleet.value("saltutil.find_job", json!([jid])).await == json!({}) })
        .await;
    assert_eq!(fleet.value("saltutil.kill_job", json!([jid])).await, "");
}

async fn runners_and_wheel_answer_in_salts_shapes(fleet: Fleet) {
    let one = fleet.one;
    let two = fleet.two;
    let mark = json!({"mark": fastrand::u32(..)});
    let jid = jid(&fleet.call("local", json!({"tgt": one, "fun": "test.echo", "arg": ["hi"], "metadata": mark})).await);
    let runner = async |fun: &str, kwarg: Value| fleet.on_master("runner", fun, kwarg).await;

    let started = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%f", &jid).unwrap();
    let mut job = json!({"Function": "test.echo", "Arguments": ["hi"], "Target": one, "Target-type": "glob", "User": "admin",
                         "Metadata": mark, "StartTime": started.strftime("%Y, %b %d %H:%M:%S%.6f").to_string()});
    assert_eq!(runner("jobs.list_jobs", json!({"search_metadata": mark})).await, json!({&jid: job}));
    job["Minions"] = json!([one]);
    job["Result"] = json!({one: {"return": "hi", "retcode": 0, "success": true}});
    assert_eq!(runner("jobs.print_job", json!({"jid": jid})).await, json!({&jid: job}));
    job["jid"] = json!(jid);
    assert_eq!(runner("jobs.list_job", json!({"jid": jid})).await, job);
    assert_eq!(runner("jobs.lookup_jid", json!({"jid": jid})).await, json!({one: "hi"}));
    assert_eq!(runner("jobs.exit_success", json!({"jid": jid})).await, json!({one: true}));

    let echoed = fleet.call("runner", json!({"fun": "test.arg", "arg": [1, "a=2"]})).await;
    let value = json!({"args": [1], "kwargs": {"a": 2}});
    assert_eq!(echoed["results"]["master"]["return"], value);
    let looked_up = runner("jobs.lookup_jid", json!({"jid": echoed["jid"]})).await;
    let expected =
        json!({"fun": "runner.test.arg", "jid": echoed["jid"], "user": "admin", "return": value, "success": true});
    assert_includes(&looked_up[&keys(&looked_up)[0]], &expected);

    let both = json!({"tgt": [one, two], "tgt_type": "list", "timeout": 60});
    assert_eq!(runner("manage.status", both).await, json!({"up": [one, two], "down": []}));
    let listed = fleet.on_master("wheel", "key.list_all", json!({})).await;
    assert_eq!(keys(&listed), ["local", "minions", "minions_denied", "minions_pre", "minions_rejected"]);
    let again = fleet.call("wheel", json!({"fun": "key.accept", "kwarg": {"match": one}})).await;
    assert_includes(&again["results"]["master"], &json!({"status": "failed", "return": {"minions": [one]}}));
}

async fn a_runner_reads_its_arguments_as_yaml(fleet: Fleet) {
    let job = fleet.call("runner", json!({"fun": "test.arg", "arg": ["1", "a=[no]"], "kwarg": {"b": "2"}})).await;
    assert_eq!(job["results"]["master"]["return"], json!({"args": [1], "kwargs": {"a": [false], "b": "2"}}));
}

#[tokio::test]
async fn the_jobs_runner_lists_the_newest_jobs_and_a_cancelled_runner_gives_no_return() {
    let fleet = Fleet::embedded().await;
    let sleep = json!({"fun": "test.sleep", "arg": [600]});
    let sleeper = jid(&fleet.admin.post("/v1/runner/async", sleep).await.expect(202));
    assert!(fleet.admin.post(&format!("/v1/jobs/{sleeper}/cancel"), json!({})).await.status < 300);
    let echo = jid(&fleet.call("local", json!({"tgt": "*", "fun": "test.echo", "arg": ["hi"]})).await);

    let listed = fleet.on_master("runner", "jobs.list_jobs_filter", json!({"count": 2})).await;
    assert_includes(&listed[0], &json!({"JID": sleeper, "Function": "runner.test.sleep"}));
    assert_includes(&listed[1], &json!({"JID": echo, "Function": "test.echo"}));
    let last = fleet.on_master("runner", "jobs.last_run", json!({"function": "test.e*"})).await;
    assert_eq!(keys(&last[&echo]["Result"]), ["minion1", "minion2"]);
    assert_eq!(fleet.on_master("runner", "jobs.lookup_jid", json!({"jid": sleeper})).await, json!({}));
}

#[tokio::test]
async fn a_rejected_minion_gets_no_jobs_even_after_a_restart() {
    let mut fleet = Fleet::embedded().await;
    let mut events = fleet.admin.events("/v1/events?tag=salt/key").await;
    let unmoved = fleet.call("wheel", json!({"fun": "key.reject", "kwarg": {"match": "minion2"}})).await;
    assert_includes(&unmoved["results"]["master"], &json!({"status": "failed", "return": {"minions": ["minion2"]}}));
    let rejected = fleet.on_master("wheel", "key.reject", json!({"match": "minion2", "include_accepted": true})).await;
    assert_eq!(rejected, json!({"minions_rejected": ["minion2"]}));
    assert_includes(
        events.next_tagged("salt/key").await.data(),
        &json!({"act": "reject", "id": "minion2", "result": true}),
    );
    assert_eq!(fleet.answering(json!("*"), "glob").await, ["minion1"]);

    fleet.gateway.kill().await;
    fleet.gateway.restart().await;
    assert_eq!(fleet.answering(json!("*"), "glob").await, ["minion1"]);
    fleet
        .admin
        .post("/v1/local", json!({"tgt": ["minion2"], "tgt_type": "list", "fun": "test.ping"}))
        .await
        .expect(422);

    assert_eq!(fleet.on_master("wheel", "key.delete", json!({"match": "minion2"})).await, json!({}));
    assert_eq!(fleet.on_master("wheel", "key.list_all", json!({})).await["minions_pre"], json!(["minion2"]));
    assert_eq!(fleet.on_master("runner", "manage.up", json!({})).await, json!(["minion1"]));
    fleet.on_master("wheel", "key.accept", json!({"match": "*"})).await;
    assert_eq!(fleet.answering(json!("*"), "glob").await, ["minion1", "minion2"]);
}

#[tokio::test]
async fn a_timeout_and_a_shutdown_kill_the_whole_process_group() {
    let mut fleet = Fleet::embedded().await;
    let (_, outlasted) = fleet.start_process_group(&["timeout=3"]).await;
    let (_, interrupted) = fleet.start_process_group(&[]).await;
    ended(&outlasted).await;
    assert!(Path::new("/proc").join(&interrupted).exists());
    assert!(fleet.gateway.terminate().await.success());
    ended(&interrupted).await;
}

#[tokio::test]
async fn embedded_functions_keep_to_their_limits() {
    let fleet = Fleet::embedded().await;
    assert_eq!(fleet.value("cmd.run", json!(["env | grep -c -e ^SALTGATE_ -e ^HOME="])).await, "1");

    let big = fleet.gateway.scratch().join("big");
    fs::write(&big, "x".repeat((1 << 20) + 5)).unwrap();
    let output = fleet.value("cmd.run", json!([format!("cat {}", big.display())])).await;
    assert_eq!(output.as_str().unwrap().trim_start_matches('x'), "\n[5 more bytes left out]");

    let touch = format!("touch {}.ran", big.display());
    for (fun, arg, cause) in [
        ("file.read", json!([big]), "is larger than"),
        ("cmd.run", json!([touch, "runas=nobody"]), "does not offer the option 'runas'"),
    ] {
        let result = fleet.result(fun, arg).await;
        assert!(result["status"] == "failed" && result["return"].as_str().unwrap().contains(cause), "{result}");
    }
    assert!(!big.with_extension("ran").exists());
}

#[tokio::test]
async fn a_job_reaches_each_of_many_embedded_minions_once() {
    let gateway = Gateway::builder().embedded(3000).start().await;
    let call = json!({"tgt": "*", "fun": "grains.get", "arg": ["id"], "wait": 110});
    let job = gateway.admin().await.post("/v1/local", call).await.expect(200);
    let results = job["results"].as_object().unwrap();
    assert_eq!(results.len(), 3000);
    assert!(results.iter().all(|(minion, result)| result["return"] == *minion));
}
