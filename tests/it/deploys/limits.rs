//! `max_unavailable` and `exclusive`, on the embedded engine.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Log, follow_up, id, of_results, places, run};
use crate::{
    access::accounts::{add_key, audit_records},
    calls::{all_jobs, jid},
    harness::{Client, Gateway, Postgres, eventually},
    rollouts::{Held, act, ended, once, start, statuses, with},
    rules::{assert_denied, put_rules},
    verdicts::assert_reason,
};

pub async fn waits_for(client: &Client, job: &Value, minion: &str, words: &str) -> Value {
    once(client, job, |job| job["results"][minion]["reason"].as_str().is_some_and(|reason| reason.contains(words)))
        .await
}

pub async fn assert_all_free(admin: &Client) {
    assert_eq!(places(admin).await, json!({"pools": [], "held": [], "drained": []}));
}

fn one_at_a_time(tgt: &str) -> Value {
    json!([{"name": "one", "when": {"fun": "cmd.*", "tgt": tgt}, "then": {"max_unavailable": 1}}])
}

#[tokio::test]
async fn a_call_waits_for_its_place_on_any_route_says_for_what_and_is_served_in_turn() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "held");
    put_rules(&admin, one_at_a_time("not minion4")).await;
    let first = start(&admin, held.call(json!({"tgt": "minion1"}))).await;
    held.until_runs(1).await;

    let narrow = add_key(&gateway, "narrow", "[{'minion[24]': ['cmd.*']}]");
    let second = start(&narrow, with(log.call("second"), json!({"tgt": "minion[24]"}))).await;
    assert_eq!(second["rules"], json!(["one"]));
    assert_reason(
        &second["results"]["minion2"],
        &format!("rule one, which allows 1 to be unavailable: another minion is at work in job {}", jid(&first)),
    );
    waits_for(&admin, &second, "minion2", "minion1 is at work").await;
    once(&narrow, &second, |job| job["results"]["minion4"]["status"] == "succeeded").await;
    let queued = async |count: usize| {
        let read =
            || async { Some(places(&admin).await).filter(|all| all["pools"][0]["waiting"][count - 1].is_object()) };
        eventually("the job to queue", read).await
    };
    queued(1).await;
    let third = admin.post("/", json!([with(log.call("third"), json!({"client": "local", "tgt": "minion3"}))]));
    let (third, ()) = tokio::join!(third, async {
        let pool = queued(2).await["pools"][0].clone();
        assert_eq!(
            json!([pool["size"], pool["unavailable"][0]["user"], pool["waiting"][0]["user"]]),
            json!([3, "local:admin", "key:narrow"])
        );
        assert_eq!(places(&narrow).await["pools"][0]["unavailable"][0]["minion"], Value::Null);
        // It is unavailable already, so it may be worked on.
        run(&admin, with(log.call("repair"), json!({"tgt": "minion1"}))).await;
        held.release();
    });
    assert_eq!(third.expect(200), json!({"return": [{"minion3": ""}]}));
    assert_eq!(log.take(), "second, repair, second, third");
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn a_drained_minion_keeps_its_place_until_its_steps_have_run_or_an_admin_frees_it() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    put_rules(&admin, one_at_a_time("*")).await;
    log.fail("in minion1");
    let job = run(&admin, log.deploy(json!({"tgt": "minion[12]"}))).await;
    assert_eq!((statuses(&job).as_str(), log.take().as_str()), ("failed failed cancelled", "out 1, deploy, in 1"));
    assert_reason(&job["results"]["minion2"], "as many minions drained as max_unavailable allows");

    let other = start(&admin, with(log.call("other"), json!({"tgt": "minion3"}))).await;
    waits_for(&admin, &other, "minion3", &format!("minion1 was left drained by job {}", jid(&job))).await;
    // Other steps do not put it back.
    run(&admin, log.deploy(json!({"tgt": "minion1", "after": [log.step("else")]}))).await;
    assert_eq!(log.take(), "out 1, deploy, else 1");
    log.mend("in minion1");
    assert_eq!(follow_up(&admin, &job, "retry").await["status"], "succeeded");
    assert_eq!(ended(&admin, &other).await["status"], "succeeded");
    assert_eq!(log.take(), "out 1, deploy, in 1, other, out 2, deploy, in 2");

    log.fail("in minion1");
    run(&admin, log.deploy(json!({"tgt": "minion1"}))).await;
    let other = start(&admin, with(log.call("other"), json!({"tgt": "minion3"}))).await;
    let free = async |caller: &Client, body| caller.post("/v1/rules/places/free", body).await;
    free(&add_key(&gateway, "root", "['.*']"), json!({"minion": "minion1"})).await.expect(403);
    free(&admin, json!({})).await.expect(422);
    free(&admin, json!({"minion": "minion2"})).await.expect(404);
    assert_eq!(free(&admin, json!({"minion": "minion1"})).await.expect(200)["freed"], 1);
    assert_eq!(ended(&admin, &other).await["status"], "succeeded");
    assert!(audit_records(&gateway, "act").await.iter().any(|record| record["subject"] == "minion1"));
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn steps_that_began_before_a_minion_was_left_drained_do_not_count_as_putting_it_back() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "held");
    let deploy = log.deploy(json!({"after": [log.step("in"), {"fun": "cmd.run", "arg": [held.command()]}]}));
    let early = start(&admin, deploy.clone()).await;
    held.until_runs(1).await;
    admin.post("/v1/rules/places/free", json!({"minion": "minion1"})).await.expect(200);
    log.fail("deploy");
    let late = run(&admin, deploy).await;
    held.release();
    assert_eq!(ended(&admin, &early).await["status"], "succeeded");
    assert_eq!(log.take(), "out 1, deploy, in 1, out 1, deploy");
    assert_eq!(places(&admin).await["drained"][0]["jid"], late["jid"]);
}

#[tokio::test]
async fn two_turns_with_steps_never_overlap_on_a_minion_with_or_without_a_rule() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let (whole, only_after) = (json!({}), json!({"before": []}));
    let cases = [
        (json!([]), &whole, &whole, "out 1, plain, in 1, out 1, deploy, in 1"),
        (json!([]), &whole, &only_after, "out 1, plain, in 1, deploy, in 1"),
        (json!([]), &only_after, &whole, "plain, in 1, out 1, deploy, in 1"),
        (one_at_a_time("*"), &whole, &whole, "out 1, plain, in 1, out 1, deploy, in 1"),
    ];
    for (number, (rules, first, second, lines)) in cases.into_iter().enumerate() {
        let held = Held::new(&gateway, &format!("held{number}"));
        put_rules(&admin, rules).await;
        let first = start(&admin, log.deploy(held.call(first.clone()))).await;
        held.until_runs(1).await;
        let second = start(&admin, log.deploy(second.clone())).await;
        waits_for(&admin, &second, "minion1", &format!("until job {} has finished its turn", jid(&first))).await;
        run(&admin, with(log.call("plain"), json!({"tgt": "*"}))).await;
        held.release();
        assert_eq!(ended(&admin, &second).await["status"], "succeeded");
        assert_eq!(log.take(), lines);
    }
}

#[tokio::test]
async fn jobs_that_overlap_on_one_minion_cannot_keep_its_place_from_a_job_that_waits() {
    let gateway = Gateway::builder().embedded(2).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let [first, second] = ["first", "second"].map(|name| Held::new(&gateway, name));
    put_rules(&admin, one_at_a_time("*")).await;
    let holder = start(&admin, first.call(json!({"tgt": "minion1"}))).await;
    first.until_runs(1).await;
    start(&admin, with(log.call("waiting"), json!({"tgt": "minion2"}))).await;
    eventually("the job to queue", || async { places(&admin).await["pools"][0]["waiting"][0].is_object() }).await;
    start(&admin, second.call(json!({"tgt": "minion1"}))).await;
    second.until_runs(1).await;
    first.release();
    ended(&admin, &holder).await;
    let third = start(&admin, with(log.call("third"), json!({"tgt": "minion1"}))).await;
    waits_for(&admin, &third, "minion1", "is ahead in the queue").await;
    second.release();
    ended(&admin, &third).await;
    assert_eq!(log.take(), "waiting, third");
}

#[tokio::test]
async fn a_new_rule_binds_a_running_rollout_and_a_paused_or_cancelled_one_holds_up_no_other() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let [early, held] = ["early", "held"].map(|name| Held::new(&gateway, name));
    let running = start(&admin, early.call(json!({"tgt": "minion[12]", "batch": 1}))).await;
    early.until_runs(1).await;
    put_rules(&admin, one_at_a_time("*")).await;
    let holder = start(&admin, held.call(json!({"tgt": "minion3"}))).await;
    held.until_runs(1).await;
    early.release();
    eventually("the rollout to queue", || async {
        places(&admin).await["pools"][0]["waiting"][0]["jid"] == running["jid"]
    })
    .await;
    let last = start(&admin, with(log.call("last"), json!({"tgt": "minion4"}))).await;
    act(&admin, &running, "pause").await.expect(200);
    act(&admin, &holder, "cancel").await.expect(200);
    assert_eq!((&ended(&admin, &last).await["status"], early.runs()), (&json!("succeeded"), 1));
    act(&admin, &running, "resume").await.expect(200);
    assert_eq!(ended(&admin, &running).await["status"], "succeeded");
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn a_step_is_no_way_around_a_limit_and_never_waits_for_its_own_rollout() {
    let gateway = Gateway::builder().embedded(3).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let on = |tgt: &str| json!({"tgt": "minion[12]", "before": [with(log.step("out"), json!({"tgt": tgt}))]});
    put_rules(&admin, one_at_a_time("minion*")).await;
    assert_denied(admin.post("/v1/local", log.deploy(on("minion3"))).await, "one denies cmd.run as the step before[0]");
    // Its job is no `cmd`, and its step is.
    let job = run(
        &admin,
        json!({"tgt": "*", "fun": "test.echo", "arg": [id()], "before": [log.step("out")], "after": [log.step("in")]}),
    )
    .await;
    assert_eq!((&job["rules"], log.take().as_str()), (&json!(["one"]), "out 1, in 1, out 2, in 2, out 3, in 3"));

    put_rules(&admin, json!([{"name": "one", "when": {"fun": "cmd.*"}, "then": {"max_unavailable": "34%"}}])).await;
    assert_denied(admin.post("/v1/local", log.deploy(on("*"))).await, "one");
    let checked = json!({"batch": null, "check": with(log.call("check"), json!({"timeout": 60}))});
    run(&admin, log.deploy(with(on("minion3"), checked))).await;
    assert_eq!(log.take(), "out 1, deploy, check, in 1, out 2, deploy, check, in 2");
}

#[tokio::test]
async fn an_exclusive_job_holds_its_minions_until_it_and_its_rollback_have_ended() {
    let mut gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let held = Held::new(&gateway, "held");
    let ann = add_key(&gateway, "ann", "['.*']");
    put_rules(&admin, json!([{"name": "alone", "when": {"fun": "cmd.*", "tgt": "not minion4"}, "then": "exclusive"}]))
        .await;
    let hotfix = |tgt: &str| with(log.call("hotfix"), json!({"tgt": tgt}));

    let later = held.call(json!({"tgt": "minion[14]", "not_before": "2099-01-01T00:00:00Z"}));
    let replies = join_all((0..6).map(|_| ann.post("/v1/local/async", later.clone()))).await;
    let [slow] = &Vec::from_iter(replies.iter().filter(|reply| reply.status != 409))[..] else {
        panic!("not one is taken")
    };
    gateway.kill().await;
    gateway.restart().await;
    let stored = all_jobs(&admin, "").await.len();
    for reply in [
        admin.post("/v1/local", hotfix("minion*")).await,
        admin.post("/", json!([with(hotfix("minion1"), json!({"client": "local"}))])).await,
        admin.post("/v1/local", json!({"tgt": "minion4", "fun": "test.ping", "before": [hotfix("minion1")]})).await,
    ] {
        let problem = reply.expect(409);
        let detail = format!("job {} of key:ann holds minion1 under the rule alone, until it ends", jid(&slow.json));
        assert_eq!((&problem["code"], &problem["detail"]), (&json!("held"), &json!(detail)));
    }
    assert_eq!((all_jobs(&admin, "").await.len(), log.take().as_str()), (stored, ""));
    assert_eq!(places(&admin).await["held"][0]["minions"], json!(["minion1"]));
    assert_eq!(run(&admin, hotfix("minion[24]")).await["status"], "succeeded");
    assert_eq!(run(&admin, json!({"tgt": "minion1", "fun": "test.ping"})).await["status"], "succeeded");
    act(&ann, &slow.json, "cancel").await.expect(200);

    log.fail("deploy");
    let undo = json!({"tgt": "minion[12]", "max_failures": 0, "rollback": {"fun": "cmd.run", "arg": [held.command()]}});
    let job = start(&ann, log.deploy(undo)).await;
    held.until_runs(1).await;
    admin.post("/v1/local", hotfix("minion2")).await.expect(409);
    held.release();
    assert_eq!(of_results(&ended(&ann, &job).await, "rolled_back"), json!([true, false]));
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn a_new_exclusive_rule_binds_the_rollouts_that_were_accepted_before_it() {
    let gateway = Gateway::builder().embedded(4).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let [first, second] = ["first", "second"].map(|name| Held::new(&gateway, name));
    let balancer = with(log.step("out"), json!({"tgt": "minion4"}));
    let slow = start(&admin, first.call(json!({"tgt": "minion[12]", "batch": 1, "before": [balancer]}))).await;
    first.until_runs(1).await;
    let overlapping = second.call(json!({"tgt": ["minion3", "minion2"], "tgt_type": "list", "batch": 1}));
    let overlapping = start(&admin, overlapping).await;
    second.until_runs(1).await;
    put_rules(&admin, json!([{"name": "alone", "when": {"fun": "cmd.*"}, "then": "exclusive"}])).await;

    let hotfix = |tgt: &str| with(log.call("hotfix"), json!({"tgt": tgt}));
    for (tgt, holder) in [("minion2", &slow), ("minion3", &overlapping), ("minion4", &slow)] {
        let problem = admin.post("/v1/local", hotfix(tgt)).await.expect(409);
        assert!(problem["detail"].as_str().unwrap().contains(jid(holder)), "{problem}");
    }
    // Of two that want one minion, the older keeps it.
    second.release();
    let overlapping = ended(&admin, &overlapping).await;
    assert_eq!(statuses(&overlapping), "failed cancelled succeeded");
    assert_reason(&overlapping, &format!("job {} of local:admin holds minion2 under the rule alone", jid(&slow)));

    admin.post("/v1/rules/places/free", json!({"minion": "minion4"})).await.expect(200);
    assert_eq!(run(&admin, hotfix("minion4")).await["status"], "succeeded");
    first.release();
    assert_eq!(ended(&admin, &slow).await["status"], "succeeded");
    assert_eq!((log.take().as_str(), second.runs()), ("out 1, hotfix, out 2", 1));
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn while_the_database_is_down_a_call_under_a_limit_is_refused_and_others_run() {
    let postgres = Postgres::start();
    let gateway = Gateway::builder().embedded(2).database(postgres.fresh_database()).start().await;
    let admin = gateway.admin().await;
    let log = Log::new(&gateway);
    let rules = json!([
        {"name": "one", "when": {"fun": "cmd.run"}, "then": {"max_unavailable": 1}},
        {"name": "alone", "when": {"fun": "cmd.run_all"}, "then": "exclusive"},
    ]);
    put_rules(&admin, rules).await;
    postgres.stop("postgres");
    for fun in ["cmd.run", "cmd.run_all"] {
        admin.post("/v1/local", with(log.call(fun), json!({"tgt": "minion1", "fun": fun}))).await.expect(503);
    }
    admin.post("/v1/local", json!({"tgt": "*", "fun": "test.ping"})).await.expect(200);
    postgres.start_again("postgres");
    let call = log.deploy(json!({"tgt": "minion1", "fun": "cmd.run_all"}));
    eventually("the call to be taken", || async { admin.post("/v1/local", call.clone()).await.status == 200 }).await;
    assert_eq!(log.take(), "out 1, deploy, in 1");
    assert_all_free(&admin).await;
}

#[tokio::test]
async fn rollouts_that_race_on_two_replicas_never_pass_a_limit_and_give_each_place_back() {
    let one = Gateway::builder().embedded(8).database(Postgres::shared().fresh_database()).start().await;
    let other = Gateway::builder().embedded(8).replica_of(&one).start().await;
    let admin = one.admin().await;
    let callers = [admin.clone(), admin.at(other.url())];
    let log = Log::new(&one);
    let rule = |name: &str, tgt: &str, most: usize| json!({"name": name, "when": {"fun": "cmd.*", "tgt": tgt}, "then": {"max_unavailable": most}});
    put_rules(&admin, json!([rule("all", "*", 3), rule("some", "minion[1-4]", 1)])).await;
    callers[1].get("/v1/rules").await.expect(200);
    let job = |number: usize| {
        let tgt = ["*", "minion[1-4]", "minion[3-8]"][number % 3];
        run(&callers[number % 2], log.deploy(json!({"tgt": tgt, "batch": 1 + number % 4})))
    };
    assert!(join_all((0..12).map(job)).await.iter().all(|job| job["status"] == "succeeded"));

    let lines = log.take();
    let mut turns = [0_i32; 9];
    let mut most = 0;
    for (word, number) in lines.split(", ").filter_map(|line| line.split_once(' ')) {
        turns[number.parse::<usize>().unwrap()] += if word == "out" { 1 } else { -1 };
        let unavailable = |turns: &[i32]| turns.iter().filter(|count| **count > 0).count();
        assert!(unavailable(&turns) <= 3 && unavailable(&turns[1..=4]) <= 1, "{lines}");
        most = most.max(unavailable(&turns));
    }
    assert!(most > 1 && lines.matches("deploy").count() == 4 * (8 + 4 + 6), "{lines}");
    assert_all_free(&admin).await;
}
