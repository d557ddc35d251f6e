use serde_json::{Value, json};

use super::*;
use crate::model::{Call, Client, Functions, Target, TargetType};

fn acl(perms: Value) -> Acl {
    Acl::new(perms.as_array().unwrap().clone(), Matching::Salt)
}

fn call(fun: &str, arg: Value) -> Call {
    Call::local(Target::new("web1", TargetType::Glob), fun, arg.as_array().unwrap().clone())
}

#[test]
fn only_jobs_runner_or_everything_on_every_minion_opens_everyones_jobs() {
    for entry in [json!("@jobs"), json!("@runner"), json!(".*"), json!({"*": [".*"]}), json!({"@runner": ".*"})] {
        assert!(acl(json!([entry])).sees_everyone(), "{entry}");
    }
    let limited = json!([
        "test.*", "@wheel", "@manage", "@events", "@returns", {"web*": [".*"]}, {"@runner": ["manage.*"]},
        {"@jobs": ["active"]}, {"*": [{".*": {"args": ["x"]}}]},
    ]);
    assert!(!acl(limited).sees_everyone());
}

#[test]
fn returns_and_events_are_permissions_of_their_own() {
    let may = |perms: Value| (acl(perms.clone()).may_post_returns(), acl(perms).may_fire_events());
    assert_eq!(may(json!([".*", "@runner", "@wheel", "@jobs"])), (false, false));
    assert_eq!(may(json!(["@returns"])), (true, false));
    assert_eq!(may(json!(["@events"])), (false, true));
    assert!(acl(json!(["@events"])).check(&Call::new(Client::Runner, "events.send", vec![])).is_err());
}

#[test]
fn a_user_gets_the_entries_for_their_name_and_groups_and_else_those_for_anyone() {
    let entries = json!({"^filename": "x", "*": ["any"], "ann": ["z", "a"], "dev_?*": ["dev"], "ops%": ["ops", "a"]});
    let perms = |permissive, user, groups: &[&str]| {
        let groups: Vec<_> = groups.iter().map(|group| group.to_string()).collect();
        json!(Directory::of_master(entries.as_object().unwrap().clone(), permissive).acl(user, &groups).perms())
    };
    assert_eq!(perms(false, "ann", &["ops"]), json!(["a", "ops", "z"]));
    assert_eq!(perms(true, "bob", &[]), json!([]));
    assert_eq!(perms(false, "dev_1", &[]), json!(["any"]));
    assert_eq!(Directory::new(entries.as_object().unwrap().clone()).acl("dev_1", &[]).perms(), [json!("dev")]);
    // A user's own name is never a pattern, a group or a setting.
    for name in ["a*", "a.n", "ops%", "ops", "^filename"] {
        assert_eq!(perms(false, name, &["op*"]), json!(["any"]), "{name}");
    }
}

#[test]
fn saltgates_own_users_match_whole_texts_and_the_masters_users_match_the_start() {
    let perms =
        json!(["sys.*", "pkg.version|pkg.info", {"*": [{"cmd.run": {"args": ["uptime"], "kwargs": {"cwd": null}}}]}]);
    for (fun, arg, exactly, as_salt) in [
        ("sys.doc", json!([]), true, true),
        ("system.reboot", json!([]), false, true),
        ("pkg.info", json!([]), true, true),
        ("pkg.version_cmp", json!([]), false, true),
        ("cmd.run", json!(["uptime", "cwd=/"]), true, true),
        ("cmd.run", json!(["uptime"]), false, false),
        ("cmd.run", json!(["uptime\n", "cwd=/"]), false, true),
        ("cmd.run", json!(["uptime; id", "cwd=/"]), false, true),
        ("cmd.run", json!(["uptime", "cwd=/", "shell=/tmp/mine"]), false, true),
        ("cmd.run", json!(["uptime", "cwd=/", "template=jinja"]), false, false),
    ] {
        let allows =
            |matching| Acl::new(perms.as_array().unwrap().clone(), matching).check(&call(fun, arg.clone())).is_ok();
        assert_eq!([allows(Matching::Exact), allows(Matching::Salt)], [exactly, as_salt], "{fun} {arg}");
    }
}

#[test]
fn a_stored_target_without_its_functions_permits_nothing() {
    let stored = Acl::new(vec![json!("web*:"), json!("cmd.run")], Matching::Exact);
    assert!(matches!(stored.check(&call("cmd.run", json!(["id"]))), Err(Refusal::Denied(_))));
}

#[test]
fn a_function_that_publishes_needs_its_inner_function_on_every_minion() {
    let publish = call("publish.publish", json!(["db*", "test.ping"]));
    assert!(acl(json!([{"web*": [".*"]}])).check(&publish).is_err());
    assert!(acl(json!([{"web*": ["publish.*"]}, "test.ping"])).check(&publish).is_ok());
}

#[test]
fn a_limit_holds_whether_or_not_the_arguments_are_taken_literally() {
    let acl = acl(json!([{"*": [{"cmd.run": {"kwargs": {"runas": "www$"}}}]}]));
    let mut call = call("cmd.run", json!(["id", "runas=www"]));
    assert!(acl.check(&call).is_ok());
    call.options.literal_arguments = true;
    assert!(matches!(acl.check(&call), Err(Refusal::Denied(_))));
}

#[test]
fn options_that_run_other_code_need_every_function_on_the_same_minions() {
    let acl = acl(json!(["test.*", {"web*": [".*"]}]));
    let web = Target::new("web*", TargetType::Compound);
    let resolved = Resolved::from([(&web, ["web1".to_owned()].into())]);
    let allows =
        |call: &Call, minion: &str| acl.check(call).unwrap().check_minions(&[minion.into()].into(), &resolved).is_ok();
    let plain = call("test.ping", json!([]));
    let mut with_ret = plain.clone();
    let mut with_executor = plain.clone();
    with_ret.options.ret = "smtp".into();
    with_executor.options.extras.insert("module_executors".into(), json!(["sudo"]));
    assert!(allows(&plain, "db1"));
    for call in [with_ret, with_executor] {
        assert!(allows(&call, "web1") && !allows(&call, "db1"), "{call:?}");
    }
}

#[test]
fn a_malformed_call_is_refused_even_to_someone_who_may_do_anything() {
    let several = |arg| Call { fun: Functions::Several(vec!["a.b".into(), "c.d".into()]), ..call("", arg) };
    let mut with_kwarg = several(json!([[], []]));
    let mut with_extra = call("a.b", json!([]));
    with_kwarg.kwarg.insert("a".into(), json!(1));
    with_extra.options.extras.insert("auth_list".into(), json!([]));
    for (call, cause) in [
        (several(json!([[]])), "one list of arguments for each"),
        (several(json!(["a", "b"])), "one list of arguments for each"),
        (several(json!([[], ["__pub_jid=1"]])), "\"__pub_jid\" is reserved"),
        (Call { fun: Functions::Several(vec![]), ..call("", json!([])) }, "the list is empty"),
        (with_kwarg, "kwarg:"),
        (with_extra, "\"auth_list\" is not an option"),
        (call("a.b\nc.d", json!([])), "control character"),
        (call("a.b", json!([{"__kwarg__": "yes"}])), "can only be true"),
        (Call::new(Client::Runner, "jobs", vec![]), "module.function"),
    ] {
        let refusal = acl(json!([".*", "@runner"])).check(&call).unwrap_err();
        assert!(matches!(&refusal, Refusal::Malformed(why) if why.contains(cause)), "{refusal:?}");
    }
}

#[test]
fn a_mistake_in_a_permission_is_named_and_permits_nothing() {
    for (entry, cause) in [
        (json!("*"), "not a regular expression"),
        (json!(""), "an empty pattern"),
        (json!("@jobs.*"), "names no module"),
        (json!({"web* and": [".*"]}), "the target"),
        (json!({"*": [".*"], "web1": [".*"]}), "a map with one key"),
        (json!({"*": [{"cmd.run": {"arg": ["ls"]}}]}), "a map of `args`"),
        (json!({"*": [{"cmd.run": {"args": [1]}}]}), "must be a string"),
    ] {
        let problem = Acl::validate(std::slice::from_ref(&entry), Matching::Salt).unwrap_err();
        assert!(problem.contains(cause), "{problem}");
        assert!(acl(json!([entry])).check(&call("cmd.run", json!([1]))).is_err(), "{entry}");
    }
}
