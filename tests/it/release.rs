//! The two promises: what a release stored still opens, and what it served is still served.
//!
//! `tests/release/make.py` had the release write the archives that these tests read.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    administration::trail,
    calls::jid,
    harness::{
        Client, Etcd, Events, Gateway, Postgres, Reply, eventually,
        gateway::{Builder, saltgate},
        services::{program, stdout_of},
    },
    packaging::captures,
    rules::assert_denied,
    webhooks::newest_once,
};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const RELEASES: [&str; 2] = ["64acf0d", "45a44d5"];

fn unpack(release: &str, name: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let archive = format!("{PROJECT}/tests/release/{release}/{name}.tar.gz");
    stdout_of(Command::new("tar").args(["--no-same-owner", "-xzf", &archive, "-C"]).arg(folder.path()));
    folder
}

fn read_json(folder: &TempDir, name: &str) -> Value {
    serde_json::from_slice(&fs::read(folder.path().join(name)).unwrap()).unwrap()
}

/// Sets the gateway's clock to ten minutes after the data was written, so that nothing in it ever expires.
fn soon_after(made_at: i64, folder: &Path, builder: Builder) -> Builder {
    let library = folder.join("clock_ahead.so");
    let offset = folder.join("offset");
    let source = format!("{PROJECT}/tests/it/tokens/clock_ahead.c");
    stdout_of(Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library));
    fs::write(&offset, (made_at + 600 - jiff::Timestamp::now().as_second()).to_string()).unwrap();
    builder.env("LD_PRELOAD", library).env("CLOCK_AHEAD", offset)
}

/// A map may have gained fields. All else must be the same.
#[track_caller]
fn assert_still(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().for_each(|(name, then)| {
            let now = now.get(name).unwrap_or_else(|| panic!("{place}.{name} is gone"));
            assert_still(now, then, &format!("{place}.{name}"));
        }),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_still(now, then, &format!("{place}[]")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

async fn opens_whole(folder: TempDir, builder: Builder) {
    let facts = read_json(&folder, "facts.json");
    let builder = builder.embedded(3).flag("--data-dir", folder.path().join("data"));
    let gateway = soon_after(facts["made_at"].as_i64().unwrap(), folder.path(), builder).start().await;
    let admin = accounts_work(&gateway.client(), &facts).await;
    history_reads_the_same(&admin, &facts).await;
    eventually("the conversion", || async { gateway.logs().contains("the history has been converted") }).await;
    converted_history_answers_searches(&admin, &facts).await;
    let file = folder.path().join("data/saltgate.db");
    if file.exists() {
        // These bytes of SQLite's header say that its vacuum is incremental.
        eventually("the file to be rewritten", || async { fs::read(&file).unwrap()[64..68] != [0; 4] }).await;
    }
    unfinished_work_is_taken_up(&admin, &facts).await;
    if facts.get("rollouts").is_some() {
        rollouts_and_updates_go_on(&admin, &facts).await;
        owners_stay_what_they_were(&admin, &facts).await;
    }
}

async fn converted_history_answers_searches(admin: &Client, facts: &Value) {
    // A stack's or a rollout's jobs go on meanwhile, so only replies about one job are compared again.
    for (path, then) in facts["replies"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/v1/jobs/")) {
        assert_still(&admin.get(path).await.expect(200), then, path);
    }
    let found = admin.get("/v1/jobs?metadata=ticket:7").await.expect(200)["items"].take();
    assert!(found[0]["fun"] == "test.echo" && found[1].is_null(), "{found}");
    let with_text = admin.get("/v1/jobs?search=%F0%9F%98%80").await.expect(200)["items"].take();
    assert_eq!(with_text.as_array().unwrap().last(), Some(&found[0]));
    if facts.get("rollouts").is_some() {
        let calls = trail(admin, "what=call&minion=minion1").await;
        let call = calls.iter().find(|call| call["jid"] == found[0]["jid"]).unwrap();
        assert_eq!(
            json!([call["status"], call["result"], call["arg"]]),
            json!(["succeeded", "succeeded", found[0]["arg"]])
        );
    }
}

async fn rollouts_and_updates_go_on(admin: &Client, facts: &Value) {
    let path = |phase: &str| format!("/v1/jobs/{}", facts["rollouts"][phase].as_str().unwrap());
    for phase in ["awaiting_approval", "scheduled", "paused"] {
        assert_eq!(admin.get(&path(phase)).await.expect(200)["phase"], phase);
    }
    admin.post(&format!("{}/approve", path("awaiting_approval")), json!({})).await.expect(200);
    admin.post(&format!("{}/cancel", path("scheduled")), json!({})).await.expect(200);
    admin.post(&format!("{}/cancel", path("paused")), json!({})).await.expect(200);
    for (phase, status, succeeded) in [
        ("awaiting_approval", "succeeded", 2),
        ("scheduled", "cancelled", 0),
        ("paused", "cancelled", 1),
        ("active", "failed", 0),
    ] {
        let job = admin.get(&format!("{}?wait=100", path(phase))).await.expect(200);
        assert_eq!(json!([job["status"], job["counts"]["succeeded"]]), json!([status, succeeded]), "{job}");
        assert!(!job.to_string().contains("under-review"));
    }
    assert_eq!(admin.get("/v1/stacks/updating?wait=100").await.expect(200)["status"], "UPDATE_COMPLETE");
}

async fn owners_stay_what_they_were(admin: &Client, facts: &Value) {
    let routine = &facts["routine"];
    let run = async |name| admin.post(&format!("/v1/actions/{name}/run"), json!({})).await;
    let twice = admin.with_token(routine["twice"].as_str().unwrap());
    for (job, status) in [("of_earlier_key", 404), ("of_present_key", 200)] {
        twice.get(&format!("/v1/jobs/{}", routine[job].as_str().unwrap())).await.expect(status);
    }

    admin.delete("/v1/keys/kept").await.expect(204);
    assert_eq!(run("kept").await.expect(200)["status"], "succeeded");
    assert!(run("orphan").await.expect(403)["detail"].to_string().contains("was removed"));
    let free = admin.post("/v1/actions/free/run", json!({"parameters": {"text": "any"}})).await;
    assert!(free.expect(422)["detail"].to_string().contains("needs a pattern"));
    // Neither has a receiver, and only one gets as far as finding that out.
    admin.post("/v1/events", json!({"tag": "routine/later"})).await.expect(202);
    for (name, answer) in [("kept", "--webhook-allow"), ("orphan", "was removed")] {
        let is_tried = |delivery: &Value| delivery["tag"] == "routine/later" && delivery["attempts"][0].is_object();
        let delivery = newest_once(admin, name, is_tried).await;
        assert!(delivery["attempts"][0]["answer"].to_string().contains(answer), "{delivery}");
        assert!(admin.get(&format!("/v1/webhooks/{name}/deliveries")).await.text.contains("routine/undelivered"));
    }

    let dated = admin.with_token(facts["tokens"]["dated"].as_str().unwrap());
    assert_denied(dated.post("/v1/local", json!({"tgt": "*", "fun": "test.echo", "arg": ["x"]})).await, "no-eauth");
}

/// Gives a client with the session that `admin` had.
async fn accounts_work(stranger: &Client, facts: &Value) -> Client {
    let holder_of = |token: &Value| stranger.with_token(token.as_str().unwrap());
    for name in ["admin", "ann", "ci", "dated"] {
        let me = holder_of(&facts["tokens"][name]).get("/v1/me").await.expect(200);
        assert_eq!(json!([me["user"], me["is_admin"]]), json!([name, name == "admin"]));
    }
    for token in facts["refused_tokens"].as_array().unwrap() {
        holder_of(token).get("/v1/me").await.expect(401);
    }
    let ann = stranger.login("ann", facts["password"].as_str().unwrap(), "local").await;
    assert_eq!(ann.get("/v1/me").await.expect(200)["perms"], json!([{"minion1": ["test.*"]}]));
    holder_of(&facts["tokens"]["admin"])
}

async fn history_reads_the_same(admin: &Client, facts: &Value) {
    eventually("the spool to be replayed", || async { admin.get("/v1/jobs").await.status == 200 }).await;
    let replies = facts["replies"].as_object().unwrap();
    let spooled = &facts["spooled"];
    assert!(replies.len() > 30);
    for (path, then) in replies {
        let mut now = admin.get(path).await.expect(200);
        if path.starts_with("/v1/jobs?") {
            now["items"].as_array_mut().unwrap().retain(|job| job["jid"] != spooled["jid"]);
        }
        assert_still(&now, then, path);
    }
    if !spooled.is_null() {
        assert_still(&admin.get(&format!("/v1/jobs/{}", jid(spooled))).await.expect(200), spooled, "the spooled job");
    }

    let from_the_start = admin.request("GET", "/v1/events?tag=deploy/*&tag=long/*");
    let first_event = &replies[&format!("/v1/jobs/{}/events", jid(&replies["/v1/jobs?client=wheel"]["items"][0]))];
    let from_the_start = from_the_start.header("last-event-id", first_event["items"][0]["id"].as_str().unwrap());
    let mut events = Events::open(from_the_start).await;
    assert_eq!(events.next_tagged("deploy/done").await.data()["nul"], "a\0b");
    events.next_tagged(&format!("long/{}", "n".repeat(600))).await;

    let again =
        admin.request("POST", "/v1/local").header("idempotency-key", "once").header("content-type", "application/json");
    let again = Reply::to(again.body(r#"{"tgt": "*", "fun": "test.ping", "arg": []}"#)).await;
    assert_eq!(again.expect(200)["jid"], facts["idempotent"]["jid"]);
    let keys = admin.post("/v1/wheel", json!({"fun": "key.list_all"})).await.expect(200);
    assert_eq!(keys["results"]["master"]["return"]["minions_rejected"], json!(["minion3"]));
}

async fn unfinished_work_is_taken_up(admin: &Client, facts: &Value) {
    // Embedded minions died with the release, so their jobs can only end unanswered.
    let orphan = admin.get(&format!("/v1/jobs/{}?wait=100", facts["running"].as_str().unwrap())).await.expect(200);
    assert_eq!((&orphan["status"], &orphan["counts"]["no_response"]), (&json!("failed"), &json!(2)), "{orphan}");
    let ends_as = async |name: &str, status: &str| {
        let stack = admin.get(&format!("/v1/stacks/{name}?wait=100")).await.expect(200);
        assert_eq!(stack["status"], status, "{stack}");
    };
    ends_as("working", "CREATE_FAILED").await;

    assert_eq!(admin.get("/v1/stacks/waiting").await.expect(200)["status"], "CREATE_IN_PROGRESS");
    admin.post("/v1/events", json!({"tag": "go/on"})).await.expect(202);
    ends_as("waiting", "CREATE_COMPLETE").await;
    admin.delete("/v1/stacks/complete").await.expect(202);
    ends_as("complete", "DELETE_COMPLETE").await;
}

#[tokio::test]
async fn its_sqlite_folder_opens_whole() {
    for release in RELEASES {
        opens_whole(unpack(release, "sqlite"), Gateway::builder()).await;
    }
}

#[tokio::test]
async fn its_postgres_dump_and_spool_open_whole() {
    for release in RELEASES {
        let folder = unpack(release, "postgres");
        let url = Postgres::shared().fresh_database();
        restore(&folder, &url);
        opens_whole(folder, Gateway::builder().database(url)).await;
    }
}

fn restore(folder: &TempDir, url: &str) {
    let dump = folder.path().join("dump.sql");
    stdout_of(Command::new(program("psql")).args(["-Xq", "-vON_ERROR_STOP=1", url, "-f"]).arg(dump));
}

#[tokio::test]
async fn its_postgres_schedules_go_on_and_a_run_that_was_being_sent_is_not_sent_again() {
    let postgres = Postgres::shared();
    let url = postgres.fresh_database();
    let folder = unpack("45a44d5", "postgres");
    restore(&folder, &url);
    let due_at: i64 = postgres.sql(&url, "SELECT due_at / 1000000 FROM actions WHERE name = 'kept'").parse().unwrap();
    let being_sent = r#"INSERT INTO action_runs VALUES ('free', 1800000000000000, '{"due_at": "2027-01-15T08:00:00Z",
        "outcome": "starting", "at": "2027-01-15T08:00:00Z", "jid": "20270115080000000000"}', 0)"#;
    postgres.sql(&url, being_sent);

    let builder = Gateway::builder().embedded(3).database(&url).flag("--data-dir", folder.path().join("data"));
    let builder = builder.flag("--keep-jobs", "0");
    // Its clock starts ten minutes after this.
    let _gateway = soon_after(due_at - 600, folder.path(), builder).start().await;
    let outcomes = "SELECT string_agg(action || ' ' || (run::json ->> 'outcome'), ', ' ORDER BY action)
                    FROM action_runs WHERE NOT is_open";
    let are_settled = || async { postgres.sql(&url, outcomes) == "free unknown, kept started, orphan refused" };
    eventually("each schedule's run to be settled", are_settled).await;
}

#[tokio::test]
async fn its_postgres_is_not_migrated_while_one_of_its_replicas_is_alive() {
    let postgres = Postgres::shared();
    let url = postgres.fresh_database();
    restore(&unpack("45a44d5", "postgres"), &url);
    let beat = eventually("the refusal", || async {
        postgres.sql(&url, "UPDATE replicas SET seen_at = seen_at + 1") == "never"
    });
    let (status, words) = tokio::select! {
        refusal = Gateway::builder().database(&url).refused() => refusal,
        () = beat => unreachable!(),
    };
    assert!(!status.success() && words.contains("stop all replicas first"), "{words}");
    assert_eq!(postgres.sql(&url, "SELECT max(version) FROM _sqlx_migrations"), "14");
}

#[tokio::test]
async fn its_postgres_keeps_a_sites_own_views_and_grants() {
    let postgres = Postgres::shared();
    let url = postgres.fresh_database();
    let folder = unpack("45a44d5", "postgres");
    restore(&folder, &url);
    let report = "SELECT jid, minion, md5(value::TEXT) FROM returns WHERE fun = 'file.read'";
    postgres.sql(&url, &format!("CREATE VIEW report AS {report}; GRANT SELECT ON returns TO pg_monitor"));
    let before = postgres.sql(&url, "SELECT * FROM report");

    // Saltgate cannot point a materialized view at its own, and one on the old table would show nulls.
    postgres.sql(&url, &format!("CREATE MATERIALIZED VIEW kept AS {report}"));
    let data_dir = folder.path().join("data");
    let builder = || Gateway::builder().database(&url).flag("--data-dir", &data_dir).flag("--keep-jobs", "0");
    let (_, words) = builder().refused().await;
    assert!(words.contains("kept reads returns.value"), "{words}");
    postgres.sql(&url, "DROP MATERIALIZED VIEW kept");

    let gateway = builder().start().await;
    eventually("the conversion", || async { gateway.logs().contains("the history has been converted") }).await;
    assert_eq!(
        postgres.sql(&url, "SELECT bool_and(packed IS NOT NULL) FROM stored_returns WHERE fun = 'file.read'"),
        "t"
    );
    assert_eq!(postgres.sql(&url, "SELECT * FROM report"), before);
    assert_eq!(postgres.sql(&url, &format!("SET ROLE pg_monitor; {report}")), before);
}

#[tokio::test]
async fn its_etcd_keys_and_spool_open_whole() {
    let etcd = Etcd::shared();
    let api = Client::new(&etcd.endpoints()[0]);
    for release in RELEASES {
        // Under a prefix of their own, since other tests use this etcd too.
        let folder = unpack(release, "etcd");
        let prefix = format!("/{release}");
        for entry in read_json(&folder, "keys.json").as_array().unwrap() {
            let key = [prefix.as_bytes(), &BASE64_STANDARD.decode(entry["key"].as_str().unwrap()).unwrap()].concat();
            let put = json!({"key": BASE64_STANDARD.encode(key), "value": entry["value"]});
            api.post("/v3/kv/put", put).await.expect(200);
        }
        opens_whole(folder, Gateway::builder().flag("--returner", format!("{}{prefix}/saltgate", etcd.url()))).await;
    }
}

/// What an OpenAPI document promises, as lines such as `/v1/jobs get responses 200 … status enum "running"`.
/// References are followed, so a schema may be renamed or split. One that holds itself is followed once.
fn promises(document: &str) -> BTreeSet<String> {
    fn walk(node: &Value, place: &str, root: &Value, within: &[&Value], found: &mut BTreeSet<String>) {
        found.insert(place.to_owned());
        let Value::Object(fields) = node else {
            let values = node.as_array().map_or(std::slice::from_ref(node), Vec::as_slice);
            return found.extend(values.iter().map(|value| format!("{place} {value}")));
        };
        let are_names = place.ends_with(" properties");
        for (key, value) in fields {
            let each = value.as_array().into_iter().flatten();
            match key.as_str() {
                _ if are_names => walk(value, &format!("{place} {key}"), root, within, found),
                "description" | "summary" | "example" | "examples" | "tags" | "security" => {}
                "$ref" if within.contains(&value) => {}
                "$ref" => {
                    let schema = root.pointer(&value.as_str().unwrap()[1..]).unwrap();
                    walk(schema, place, root, &[within, &[value]].concat(), found);
                }
                "allOf" | "oneOf" | "anyOf" => each.for_each(|part| walk(part, place, root, within, found)),
                "parameters" => {
                    each.for_each(|one| walk(one, &format!("{place} {}", one["name"]), root, within, found))
                }
                _ => walk(value, &format!("{place} {key}"), root, within, found),
            }
        }
    }
    let root = serde_saphyr::from_str::<Value>(document).unwrap();
    let mut found = BTreeSet::new();
    walk(&root["paths"], "", &root, &[], &mut found);
    found
}

#[test]
fn its_routes_parameters_fields_and_values_are_still_served() {
    RELEASES.into_iter().for_each(routes_are_still_served);
}

fn routes_are_still_served(release: &str) {
    let then = promises(&fs::read_to_string(unpack(release, "interface").path().join("openapi.yaml")).unwrap());
    let now = promises(&stdout_of(saltgate().arg("openapi")));
    assert!(then.contains(r#" /v1/jobs get "status" schema enum "cancelled""#));

    // A request may need less than it did, and never more.
    let is_demand =
        |line: &str| !line.contains(" responses ") && line.contains(" required") && !line.ends_with(" false");
    let gone = then.difference(&now).filter(|line| !is_demand(line));
    let demanded =
        now.difference(&then).filter(|line| is_demand(line) && then.contains(line.split(" required").next().unwrap()));
    let broken = Vec::from_iter(gone.chain(demanded));
    assert!(broken.is_empty(), "{broken:#?}");
}

/// The subcommands, flags, variables, defaults and possible values that a command's help names.
fn options(help: &str) -> BTreeSet<String> {
    let patterns = [
        r"(?m)^  ([a-z][a-z_-]*)  ",
        r"(?m)^ {2,6}((?:-\w, )?--[a-z-]+)",
        r"\[env:\s+([A-Z_]+)",
        r"(?m)^ +(\[default: \S+\])$",
        r"(?m)^ +- ([a-z_]+)",
    ];
    let each = |pattern| captures(pattern, help);
    let listed = each(r"\[(?:possible\s+values|alias|aliases):([^\]]*)\]").join(",");
    patterns.into_iter().flat_map(each).chain(listed.split(',').map(|value| value.trim().to_owned())).collect()
}

#[test]
fn its_commands_flags_and_settings_are_still_taken() {
    RELEASES.into_iter().for_each(commands_are_still_taken);
}

fn commands_are_still_taken(release: &str) {
    let folder = unpack(release, "interface");
    let commands = read_json(&folder, "help.json");
    assert!(
        options(commands["serve"].as_str().unwrap())
            .is_superset(&["--listen", "SALTGATE_IPC", "[default: 30d]"].map(String::from).into())
    );
    for (command, then) in commands.as_object().unwrap() {
        let now = options(&stdout_of(saltgate().args(command.split_whitespace()).arg("--help").env("COLUMNS", "1000")));
        let gone = Vec::from_iter(
            options(then.as_str().unwrap()).into_iter().filter(|option| !option.is_empty() && !now.contains(option)),
        );
        assert!(gone.is_empty(), "`saltgate {command}` has lost {gone:?}");
    }

    let config = folder.path().join("saltgate.toml");
    let example = fs::read_to_string(&config).unwrap();
    fs::write(&config, Regex::new(r"(?m)^#([a-z])").unwrap().replace_all(&example, "$1").as_bytes()).unwrap();
    stdout_of(saltgate().arg("openapi").env("SALTGATE_CONFIG", config));
}
