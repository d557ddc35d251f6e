//! An incident's questions: what changed, which hosts have a package, and which job had a ticket.

mod audit;
mod salt;

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    access::accounts::{add_key, cli},
    calls::{all_jobs, jid},
    harness::{
        Client, Etcd, Gateway, Postgres, Reply,
        gateway::{ADMIN_PASSWORD, Builder},
        services::{program, stdout_of},
    },
};

/// A run of forty states that did nothing, and then these: each a name, a result and its changes.
pub fn state_run(others: &[(&str, bool, Value)]) -> Value {
    let calm = (0..40).map(|number| (format!("/etc/calm/{number}"), true, json!({})));
    let all = calm.chain(others.iter().map(|(name, result, changes)| ((*name).to_owned(), *result, changes.clone())));
    let state = |(number, (name, result, changes)): (usize, (String, bool, Value))| {
        let key = format!("file_|-state{number}_|-{name}_|-managed");
        let start = format!("04:08:56.{:06}", fastrand::u32(..1_000_000));
        let state = json!({"name": name, "result": result, "changes": changes, "comment": "done", "__sls__": "base.files",
            "__run_num__": number, "start_time": start, "duration": 1.5, "__id__": format!("state{number}")});
        (key, state)
    };
    all.enumerate().map(state).collect()
}

pub async fn post(poster: &Client, minion: &str, fun: &str, arguments: Value, value: Value) -> String {
    let load = json!({"jid": "req", "id": minion, "fun": fun, "fun_args": arguments, "return": value});
    jid(&poster.post("/v1/returns", load).await.expect(201)).to_owned()
}

/// `MINION NAME` of each change, newest first, read in pages of two.
pub async fn changes(viewer: &Client, filter: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = viewer.get(&format!("/v1/changes?limit=2&{filter}{cursor}")).await.expect(200);
        let words =
            |change: &Value| format!("{} {}", change["minion"].as_str().unwrap(), change["name"].as_str().unwrap());
        found.extend(page["items"].as_array().unwrap().iter().map(words));
        match page["next"].as_str() {
            Some(next) => cursor = format!("&cursor={next}"),
            None => return found,
        }
    }
}

async fn changes_are_found_by_each_filter_and_only_by_who_may_see_their_job(builder: Builder) {
    let gateway = builder.embedded(1).start().await;
    let admin = gateway.admin().await;
    let agent = add_key(&gateway, "agent", "['@returns']");
    let diff = json!({"diff": "-a\n+b\0"});
    let long = format!("/opt/{}/tail", "x".repeat(3000));
    let first =
        state_run(&[("/etc/motd", true, diff.clone()), ("=cmd|calc", false, json!({})), (&long, true, diff.clone())]);
    let job = post(&admin, "web1", "state.apply", json!([]), first.clone()).await;
    post(&admin, "web1", "state.apply", json!(["test=True"]), first).await;
    post(&agent, "db1", "state.sls", json!(["base"]), state_run(&[("/etc/motd", true, diff.clone())])).await;

    let long = format!("web1 {long}");
    let all = ["db1 /etc/motd", &long, "web1 =cmd|calc", "web1 /etc/motd"];
    let newest = admin.get("/v1/changes?minion=web1&name=/etc/motd").await.expect(200)["items"][0].take();
    let expected = json!({"kind": "state", "at": newest["at"], "minion": "web1", "master": newest["master"], "name": "/etc/motd",
        "id": "state40", "fun": "file.managed", "sls": "base.files", "outcome": "changed", "changes": diff, "comment": "done",
        "jid": job, "user": "admin"});
    assert_eq!(newest, expected);
    let at = newest["at"].as_str().unwrap();
    for (filter, expected) in [
        ("", &all[..]),
        ("sls=base.*&kind=state", &all),
        (&format!("since={at}&master={}", newest["master"].as_str().unwrap()), &all),
        ("minion=web?", &all[1..]),
        ("name=/etc/m[o]td", &[all[0], all[3]]),
        ("name=*/tail", &[all[1]]),
        ("outcome=failed", &[all[2]]),
        ("minion=db1&outcome=failed", &[]),
        ("name=/etc/calm/*", &[]),
        ("kind=grain", &[]),
        (&format!("until={at}"), &[]),
    ] {
        assert_eq!(changes(&admin, filter).await, expected, "{filter}");
    }
    assert_eq!(changes(&agent, "").await, [all[0]]);
    assert_eq!(changes(&add_key(&gateway, "other", "['state.*']"), "").await, [""; 0]);
    let table = Reply::to(admin.request("GET", "/v1/changes?outcome=failed").header("accept", "text/csv")).await.text;
    assert!(table.starts_with("at,minion,master,kind,name,") && table.contains(",'=cmd|calc,"), "{table}");

    // A state for a folder is found by each file that it has written, and once.
    let recurse = |changes| json!({"file_|-conf_|-/srv/conf_|-recurse": {"result": true, "changes": changes}});
    let mut jobs = Vec::new();
    for (minion, files) in [
        ("app1", json!({"/srv/conf/a": diff, "/srv/conf/b": diff})),
        ("app2", json!({"/srv/conf/a": diff, "removed": ["/srv/conf/old"]})),
        ("app3", json!({"/srv/conf/a": diff})),
    ] {
        jobs.push(post(&admin, minion, "state.apply", json!([]), recurse(files)).await);
    }
    let all = ["app3 /srv/conf", "app2 /srv/conf", "app1 /srv/conf"];
    for (filter, expected) in [
        ("name=/srv/conf/a", &all[..]),
        ("name=/srv/conf*", &all),
        ("name=/srv/conf/?&outcome=changed", &all),
        ("name=/srv/conf/b", &[all[2]]),
        ("name=*/old&minion=app2", &[all[1]]),
        ("name=*/old&minion=app1", &[]),
        ("name=/srv/conf/c", &[]),
        (&format!("name=/srv/conf/a&until={at}"), &[]),
    ] {
        assert_eq!(changes(&admin, filter).await, expected, "{filter}");
    }
    assert_eq!(changes(&agent, "name=/srv/conf/a").await, [""; 0]);
    admin.delete(&format!("/v1/jobs/{}", jobs[1])).await.expect(200);
    assert_eq!(changes(&admin, "name=/srv/conf/*").await, [all[0], all[2]]);
}

async fn jobs_are_found_by_ticket_and_by_argument(builder: Builder) {
    let gateway = builder.embedded(2).start().await;
    let admin = gateway.admin().await;
    let other = add_key(&gateway, "other", "['test.*']");
    let run = async |who: &Client, tgt: &str, arg: Value, kwarg: Value, metadata: Value| {
        let call = json!({"tgt": tgt, "fun": "test.arg", "arg": arg, "kwarg": kwarg, "metadata": metadata});
        who.post("/v1/local", call).await.expect(200)["jid"].take()
    };
    let ticket = json!({"ticket": "CHG-1042", "build": {"number": 7}});
    let deploy =
        run(&admin, "minion1", json!(["Restart \"Nginx\" 100%"]), json!({"password": "planted"}), ticket).await;
    let long =
        run(&admin, "minion2", json!(["x".repeat(9000) + "needle"]), json!({"pillar": {"version": 1.5}}), json!({}))
            .await;
    let own = run(&other, "minion2", json!(["nginx"]), json!({}), json!({"ticket": "CHG-10420"})).await;
    // Enough newer jobs that the older ones are found through the index of trigrams.
    let filler = (0..4100).map(|number| json!({"tag": "salt/job/req/ret/web1", "data": {"fun": "test.echo", "fun_args": [number], "return": 1}}));
    crate::maintenance::push(&gateway, filler).await;

    for (filter, expected) in [
        ("metadata=ticket:CHG-1042", json!([deploy])),
        ("metadata=build:number:7", json!([deploy])),
        ("metadata=ticket:chg-1042", json!([])),
        ("search=GINX", json!([own, deploy])),
        ("search=%22nginx%22+100%25", json!([deploy])),
        ("search=nginx&minion=minion1", json!([deploy])),
        ("search=nginx&user=other&fun=test.*", json!([own])),
        ("search=nginx&status=failed", json!([])),
        ("search=xneedle", json!([long])),
        ("search=version=1.5", json!([long])),
        ("search=%25", json!([deploy])),
        ("search=planted", json!([])),
        ("search=CHG-1042", json!([])),
    ] {
        let found = Vec::from_iter(all_jobs(&admin, filter).await.into_iter().map(|mut job| job["jid"].take()));
        assert_eq!(json!(found), expected, "{filter}");
    }
    assert_eq!(
        all_jobs(&admin, "search=40").await.len(),
        (0..4100).filter(|number| number.to_string().contains("40")).count()
    );
    assert_eq!(all_jobs(&other, "search=nginx").await.len(), 1);
    admin.get("/v1/jobs?metadata=ticket").await.expect(422);
}

async fn packages_follow_lists_and_changes_and_outlast_a_restart(builder: Builder) {
    let mut gateway = builder.embedded(6).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let admin = gateway.admin().await;
    for (minion, openssl) in [
        ("minion1", "3.0.9-1"),
        ("minion2", "3.0.9-1"),
        ("minion3", "3.0.14~rc1"),
        ("minion4", "1:3.0.7-27"),
        ("minion5", "3.0.14-1"),
    ] {
        post(
            &admin,
            minion,
            "pkg.list_pkgs",
            json!([]),
            json!({"openssl": openssl, "vim": "2:9.0", "kernel": "5.1,6.1"}),
        )
        .await;
    }
    post(
        &admin,
        "minion2",
        "pkg.install",
        json!(["openssl"]),
        json!({"openssl": {"old": "3.0.9-1", "new": "3.0.15-1"}}),
    )
    .await;
    let state = json!({"pkg_|-vim_|-vim_|-removed": {"result": true, "changes": {"vim": {"old": "2:9.0", "new": ""}}}});
    post(&admin, "minion4", "state.apply", json!([]), state).await;
    post(&admin, "minion1", "pkg.list_pkgs", json!([]), json!("ERROR: dpkg is locked")).await;

    for _ in 0..2 {
        let mut old = admin.get("/v1/packages?name=openssl&below=3.0.14").await.expect(200);
        assert!(old["oldest_list"].take().is_string());
        let items = [("3.0.9-1", "minion1"), ("3.0.14~rc1", "minion3")]
            .map(|(version, minion)| json!({"name": "openssl", "version": version, "count": 1, "minions": [minion]}));
        assert_eq!(old, json!({"items": items, "next": null, "unknown": 1, "oldest_list": null, "higher_epoch": 1}));
        let hosts = admin.get("/v1/minions?package=openssl&below=3.0.14").await.expect(200);
        assert_eq!(json!([hosts["total"], hosts["higher_epoch"]]), json!([2, 1]));
        // Each has a `vim` with an epoch, but is in the answer through its kernel.
        assert_eq!(admin.get("/v1/packages?name=*&below=99").await.expect(200)["higher_epoch"], 0);
        let minions = admin.get("/v1/minions?package=vim&tgt=minion[45]").await.expect(200);
        assert_eq!(json!([minions["total"], minions["items"][0]["packages"]]), json!([1, {"vim": ["2:9.0"]}]));
        let kernels = admin.get("/v1/minions?package=kern*&below=6").await.expect(200);
        assert_eq!(json!([kernels["total"], kernels["undecided"]]), json!([5, 1]));
        gateway.restart().await;
    }
    let first = admin.get("/v1/packages?limit=1").await.expect(200);
    let cursor = String::from_iter(form_urlencoded::byte_serialize(first["next"].as_str().unwrap().as_bytes()));
    assert_eq!(
        admin.get(&format!("/v1/packages?limit=1&cursor={cursor}")).await.expect(200)["items"][0]["version"],
        "6.1"
    );

    let limited = add_key(&gateway, "web", "[{'minion[12]': [pkg.list_pkgs]}, {'minion[45]': [test.ping]}]");
    let seen = limited.get("/v1/packages?name=vim").await.expect(200);
    assert_eq!(json!([seen["items"][0]["minions"], seen["unknown"]]), json!([["minion1", "minion2"], 2]));
    let blind = add_key(&gateway, "blind", "[test.ping]");
    for path in ["/v1/packages", "/v1/minions?package=vim", "/v1/fleet?package=vim"] {
        blind.get(path).await.expect(403);
    }
    admin.get("/v1/minions?below=1").await.expect(422);
    admin.get("/v1/packages?below=latest").await.expect(422);

    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    let printed = cli(&gateway, &["packages", "--name", "openssl", "--below", "3.0.14"]);
    assert!(printed.stdout.contains("minion3") && printed.stderr.contains("epoch: 1"), "{}", printed.stderr);
}

#[tokio::test]
async fn results_can_leave_out_the_states_that_did_nothing_and_the_command_line_counts_them() {
    let gateway = Gateway::builder().embedded(1).env("SALTGATE_PASSWORD", ADMIN_PASSWORD).start().await;
    let admin = gateway.admin().await;
    let job =
        post(&admin, "web1", "state.apply", json!([]), state_run(&[("/etc/motd", true, json!({"diff": "+x"}))])).await;
    let result = &admin.get(&format!("/v1/jobs/{job}/results?unchanged=false")).await.expect(200)["items"][0];
    assert_eq!(result["unchanged"], json!({"count": 40, "milliseconds": 60.0}));
    assert_eq!(result["return"].as_object().unwrap().len(), 1);
    cli(&gateway, &["login", "admin", "--url", gateway.url()]).succeeded();
    assert!(cli(&gateway, &["jobs", &job]).succeeded().contains("1 changed, 40 unchanged in 0.1 s"));
    assert!(cli(&gateway, &["jobs", &job, "--state-output=terse"]).succeeded().contains("/etc/calm/39"));
}

#[tokio::test]
async fn on_sqlite() {
    changes_are_found_by_each_filter_and_only_by_who_may_see_their_job(Gateway::builder()).await;
    packages_follow_lists_and_changes_and_outlast_a_restart(Gateway::builder()).await;
    jobs_are_found_by_ticket_and_by_argument(Gateway::builder()).await;
}

#[tokio::test]
async fn on_postgres() {
    let builder = || Gateway::builder().database(Postgres::shared().fresh_database());
    changes_are_found_by_each_filter_and_only_by_who_may_see_their_job(builder()).await;
    packages_follow_lists_and_changes_and_outlast_a_restart(builder()).await;
    jobs_are_found_by_ticket_and_by_argument(builder()).await;
}

#[tokio::test]
async fn on_etcd() {
    let builder = Gateway::builder().flag("--returner", Etcd::shared().url());
    changes_are_found_by_each_filter_and_only_by_who_may_see_their_job(builder).await;
}

#[tokio::test]
async fn while_an_upgrade_reads_old_jobs_a_page_of_changes_says_so_and_a_table_is_refused() {
    let gateway = Gateway::builder().embedded(1).start().await;
    let admin = gateway.admin().await;
    // Without its row in `work`, nobody ends it.
    let convert = "INSERT INTO conversions (name) VALUES ('answers in jobs')";
    let file = gateway.data_dir().join("saltgate.db");
    stdout_of(Command::new(program("sqlite3")).args(["-cmd", ".timeout 60000"]).arg(file).arg(convert));
    assert_eq!(admin.get("/v1/changes").await.expect(200)["incomplete"], true);
    let refused = Reply::to(admin.request("GET", "/v1/changes").header("accept", "text/csv")).await;
    assert!(refused.status == 503 && refused.text.contains("still being read"), "{}", refused.text);
}
