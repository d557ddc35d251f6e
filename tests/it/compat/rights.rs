//! Every way in gives a user what the real salt-api gives them, under each setting that changes their rights.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use super::with;
use crate::{
    access::accounts::{ends_as, run_stack},
    harness::{Client, Gateway, Reply, Salt},
};

/// An eauth with groups, as PAM and LDAP have. A file beside the modules' folder lists the group `ops`.
const DIRECTORY: &str = r#"
def auth(username, password):
    return password == username + "-pw"

def groups(username, **kwargs):
    with open("$LAB/ops") as members:
        return ["ops"] if username in members.read().split() else []
"#;

/// Expands `ldap(…)` targets, as the `ldap` module does with the computers of an Active Directory.
const EXPANSION: &str = r#"
def process_acl(auth_list, opts=None):
    expand = lambda entry: {"web1" if key.startswith("ldap(") else key: value for key, value in entry.items()}
    return [entry if isinstance(entry, str) else expand(entry) for entry in auth_list]
"#;

const POLICY: &str = r#"
def acl(username, **kwargs):
    echo = {"web*": [{"test.arg": {"args": ["safe"]}}]}
    return {"ann": ["test.(ping|fib)", echo], "max": [{"web*": [".*"]}, "@wheel", "@jobs", "@auth"]}.get(username)
"#;

const USERS: [&str; 5] = ["ann", "kim", "lee", "max", "dev_1"];

fn login(user: &str) -> Value {
    json!({"username": user, "password": format!("{user}-pw"), "eauth": "directory"})
}

/// Each has a letter, by which the expected rights are written.
fn calls() -> [(char, Value); 5] {
    let local = |tgt, fun| json!({"client": "local_async", "tgt": tgt, "fun": fun});
    [
        ('w', local("web1", "test.ping")),
        ('d', local("db1", "test.ping")),
        ('g', local("web1", "grains.ls")),
        ('f', local("web1", "test.fib")),
        ('k', json!({"client": "wheel", "fun": "key.list_all"})),
    ]
}

/// The letters of the calls that are let through.
async fn rights(send: impl AsyncFn(Value) -> Reply) -> String {
    let mut letters = String::new();
    for (letter, call) in calls() {
        let reply = send(call).await;
        // salt-api answers 500 where the master trips over a token without permissions.
        assert!([200, 202, 401, 403, 500].contains(&reply.status), "{reply:?}");
        letters.extend((reply.status < 300 && !reply.text.contains("exception handling")).then_some(letter));
    }
    letters
}

async fn rights_by_run(server: &Client, credentials: &Value) -> String {
    rights(async |call| server.post("/run", with(call, credentials.clone())).await).await
}

async fn rights_by_session(server: &Client, user: &str) -> String {
    let session = server.post("/login", login(user)).await.expect(200);
    let token = session["return"][0]["token"].as_str().unwrap();
    rights(async |call| Reply::to(server.request("POST", "/").header("x-auth-token", token).json(&call)).await).await
}

async fn rights_on_v1(gateway: &Gateway, user: &str) -> String {
    let session = gateway.client().post("/v1/login", login(user)).await;
    if session.status == 403 {
        return String::new();
    }
    let client = gateway.client().with_token(session.expect(200)["token"].as_str().unwrap());
    rights(async |mut call| {
        let route = call.as_object_mut().unwrap().shift_remove("client").unwrap();
        client.post(&format!("/v1/{}", route.as_str().unwrap().replace('_', "/")), call).await
    })
    .await
}

fn tokens_on(salt: &Salt) -> BTreeSet<String> {
    let files = fs::read_dir(salt.root().join("master/var/cache/salt/master/tokens")).into_iter().flatten();
    files.map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned()).collect()
}

/// `expected` has, for each of [`USERS`], the rights with a token and with the password.
async fn compare(salt: &Salt, gateway: &Gateway, expected: [(&str, &str); 5]) {
    let theirs = Client::new(&salt.api_url());
    let ours = gateway.client();
    for (user, (by_token, by_password)) in USERS.into_iter().zip(expected) {
        let before = tokens_on(salt);
        assert_eq!(rights_by_session(&theirs, user).await, by_token, "salt-api's /login for {user}");
        let salt_token = json!({"token": (&tokens_on(salt) - &before).first().unwrap()});
        assert_eq!(rights_by_session(&ours, user).await, by_token, "/login for {user}");
        assert_eq!(rights_on_v1(gateway, user).await, by_token, "/v1/login for {user}");
        for (name, server) in [("salt-api", &theirs), ("saltgate", &ours)] {
            assert_eq!(rights_by_run(server, &salt_token).await, by_token, "{name}'s /run with {user}'s token");
            assert_eq!(rights_by_run(server, &login(user)).await, by_password, "{name}'s /run with {user}'s password");
        }
        // A stack goes by the master's key, so nothing but saltgate checks its calls.
        let owner =
            ours.post("/v1/login", login(user)).await.json["token"].as_str().map(|token| ours.with_token(token));
        for (letter, mut call) in calls().into_iter().filter(|(letter, _)| *letter != 'f') {
            call["client"] = call["client"].as_str().unwrap().trim_end_matches("_async").into();
            let stack = json!({"template": {"resources": {"one": {"create": call}}}});
            let is_valid = match &owner {
                Some(owner) => owner.post("/v1/stacks/validate", stack).await.status == 200,
                None => false,
            };
            assert_eq!(is_valid, by_token.contains(letter), "a stack of {user} with {letter}");
        }
    }
}

async fn reconfigure(salt: &Salt, gateway: &mut Gateway, settings: Value) {
    salt.kill("");
    fs::write(salt.config_dir().join("master.d/test.conf"), settings.to_string()).unwrap();
    salt.start_again("master");
    salt.start_again("api");
    gateway.restart().await;
}

/// One master serves all of these, since each start of one costs seconds.
#[tokio::test]
async fn every_way_in_has_the_rights_that_salt_api_gives_it() {
    let directory = json!({
        "ann": [".*", "@runner"], "ops%": [{"db*": ["test.*"]}, "@wheel"], "dev_*": [".*"], "*": ["grains.*"],
        "lee": [{"ldap(OU=web,dc=example)": ["test.*"]}],
    });
    let config = json!({"external_auth": {"directory": directory}, "auth_dirs": ["$LAB/scripted"]});
    let files = json!({
        "ops": "kim", "plain/directory.py": DIRECTORY, "scripted/directory.py": format!("{DIRECTORY}{EXPANSION}"),
        "scripted/policy.py": POLICY, "etc/master.d/test.conf": "eauth_acl_module: policy",
        "master/etc/salt/pki/master/minions/db1": "a minion that is down",
    });
    let salt = Salt::start(json!({"minions": ["web1"], "apis": ["cherrypy"], "master_config": config, "files": files}));
    let mut gateway = Gateway::builder().salt(&salt).start().await;
    compare(&salt, &gateway, [("wdgf", "wdf"), ("dgk", "dgk"), ("", "wf"), ("g", "wgfk"), ("g", "g")]).await;
    what_the_master_would_not_check_is_not_left_to_it(&salt, &gateway).await;

    let kept = json!({"eauth_acl_module": "policy", "keep_acl_in_token": true, "permissive_acl": true});
    reconfigure(&salt, &mut gateway, kept).await;
    compare(&salt, &gateway, [("wdf", "wdf"), ("", "dk"), ("", "wf"), ("wgfk", "wgfk"), ("", "")]).await;

    let plain = json!({"auth_dirs": [salt.root().join("plain")], "publisher_acl_blacklist": {"modules": ["test.fib"]}});
    reconfigure(&salt, &mut gateway, plain).await;
    compare(&salt, &gateway, [("wdg", "wdg"), ("dgk", "dgk"), ("", ""), ("g", "g"), ("g", "g")]).await;
    a_stack_loses_a_group_with_its_owner(&salt, &gateway).await;
}

async fn what_the_master_would_not_check_is_not_left_to_it(salt: &Salt, gateway: &Gateway) {
    let theirs = Client::new(&salt.api_url());
    let ours = gateway.client();
    // The minion may still be working through the calls that came before.
    let local = |fields| with(json!({"client": "local", "tgt": "web1", "fun": "test.ping", "timeout": 100}), fields);
    let mut events = ours.login("ann", "ann-pw", "directory").await.events("/v1/events").await;
    for (user, call, status) in [
        ("ann", local(json!({"fun": "test.arg", "arg": ["a=b", "safe"]})), 200),
        ("ann", local(json!({"fun": "test.arg", "arg": ["safe=1", "other"]})), 401),
        ("ann", local(json!({"fun": ["test.ping", "grains.ls"], "arg": [[], []]})), 401),
        ("ann", local(json!({"module_executors": ["direct_call"]})), 401),
        ("ann", local(json!({"fun": "saltutil.find_job", "arg": ["1"]})), 401),
        ("ann", json!({"client": "runner", "fun": "jobs.list_jobs"}), 401),
        ("max", local(json!({"client": "local_batch", "batch": 1})), 200),
        ("max", local(json!({"client": "local_batch", "batch": 1, "tgt": "*"})), 401),
        ("max", local(json!({"client": "local_subset", "subset": 1, "tgt": "*"})), 401),
    ] {
        let reply = ours.post("/run", with(call.clone(), login(user))).await;
        assert_eq!(reply.status, status, "{user} {call}: {}", reply.text);
    }
    for (user, status) in [("ann", 401), ("max", 200)] {
        let done = ours.post("/run", with(local(json!({"full_return": true})), login(user))).await.expect(200);
        let jid = &done["return"][0]["web1"]["jid"];
        let look_up = with(json!({"client": "runner", "fun": "jobs.list_job", "jid": jid}), login(user));
        for server in [&theirs, &ours] {
            server.post("/run", look_up.clone()).await.expect(status);
            server.post("/token", login(user)).await.expect(status);
        }
    }
    // The master echoes a refused call, password and all.
    events.next_matching(|event| event.tag().ends_with("/error")).await;
    events.next_matching(|event| event.data()["fun"] == "runner.auth.mk_token").await;
    let shown = format!("{:?} {}", events.seen, gateway.logs());
    assert!(!shown.contains("ann-pw") && !shown.contains("max-pw"), "{shown}");
}

async fn a_stack_loses_a_group_with_its_owner(salt: &Salt, gateway: &Gateway) {
    let kim = gateway.client().login("kim", "kim-pw", "directory").await;
    let keys = json!({"client": "wheel", "fun": "key.list_all"});
    run_stack(&kim, "keys", json!({"one": {"create": keys, "delete": keys}})).await;
    ends_as(&kim, "keys", "CREATE_COMPLETE").await;

    fs::write(salt.root().join("ops"), "").unwrap();
    gateway.client().login("kim", "kim-pw", "directory").await;
    kim.delete("/v1/stacks/keys").await.expect(202);
    let reason = ends_as(&kim, "keys", "DELETE_FAILED").await;
    assert!(reason.contains("may not run the wheel function key.list_all"), "{reason}");
}
