use serde_json::{Value, json};

use super::{period::Period, *};
use crate::model::{
    Call, Client, Functions, MasterName, SshOptions, Target, TargetType, Timestamp, User,
    document::{Faults, Path},
    yaml,
};

fn rules(text: &str) -> Rules {
    let document = yaml::parse(text).unwrap();
    let mut faults = Faults::default();
    Rules::check(&document, &mut faults);
    assert_eq!(faults.0, []);
    Rules::stored(1, &document.to_string())
}

fn local(fun: &str) -> Call {
    Call::local(Target::new("*", TargetType::Glob), fun, Vec::new())
}

/// Each word is a minion, with a letter for each of the rules' targets: it is meant (y), is not (n), or may be (?).
fn minions(words: &str) -> Option<Survey> {
    let verdicts = |word: &str| word.chars().map(|letter| (letter != '?').then_some(letter == 'y')).collect();
    let count = words.split(' ').count();
    let target = Target::list([]);
    Some(Survey { count, verdicts: words.split(' ').map(verdicts).collect(), target })
}

/// The denying rule's name, the batch, or `null`.
fn outcome(rules: &Rules, call: &Call, surveys: &[Option<Survey>]) -> Value {
    let user = User::new("key", "ci");
    let names = ["east", "west"].map(|name| MasterName::from(name.to_owned()));
    let masters = names.iter().map(Some).take(surveys.len()).collect();
    let subject = Subject { user: &user, call, action: None, masters, now: Timestamp::now() };
    match rules.candidates(&subject).judge(surveys, None) {
        Ok(verdict) => json!(verdict.batch.map(|(batch, _)| batch)),
        Err(denied) => denied.rule.into(),
    }
}

#[test]
fn an_exemption_covers_only_its_own_minions_and_functions_and_what_is_unknown_is_not_exempt() {
    let prod = rules("rules: [{name: prod, when: {tgt: G@env:prod}, unless: {tgt: G@canary:1}, then: deny}]");
    for (fleet, is_denied) in
        [("nn ny", false), ("yy nn", false), ("yy yn", true), ("?n", true), ("y?", true), ("?y", false)]
    {
        assert_eq!(outcome(&prod, &local("a.b"), &[minions(fleet)]) == "prod", is_denied, "{fleet}");
    }
    assert_eq!(outcome(&prod, &local("a.b"), &[None]), "prod");
    assert_eq!(outcome(&prod, &Call::new(Client::Runner, "jobs.list_jobs", Vec::new()), &[None]), Value::Null);

    let only_tests = rules("rules: [{name: tests, when: {user: 'key:*'}, unless: {fun: 'test.*'}, then: deny}]");
    let several = |names: [&str; 2]| Call {
        fun: Functions::Several(names.map(String::from).into()),
        arg: vec![json!([]), json!([])],
        ..local("")
    };
    assert_eq!(outcome(&only_tests, &several(["test.ping", "test.echo"]), &[None]), Value::Null);
    assert_eq!(outcome(&only_tests, &several(["test.ping", "cmd.run"]), &[None]), "tests");

    let mut shell = local("test.ping; reboot");
    shell.options.ssh = Some(SshOptions { raw_shell: true, ..SshOptions::default() });
    assert_eq!(outcome(&only_tests, &shell, &[None]), "tests");
    assert_eq!(outcome(&rules("rules: [{name: cmd, when: {fun: 'cmd.*'}, then: deny}]"), &shell, &[None]), "cmd");
}

#[test]
fn a_when_holds_for_all_that_a_call_does_and_an_unless_only_for_what_it_names() {
    let with = |fun: &str, arg: Value| Call { arg: serde_json::from_value(arg).unwrap(), ..local(fun) };
    let orchestrate = Call::new(Client::Runner, "state.orch", vec!["site".into()]);
    for (rule, call, is_denied) in [
        ("when: {fun: cmd.run}", local("cmd.script"), true),
        ("when: {fun: cmd.run}", local("cmd.which"), false),
        ("when: {fun: pkg.install}", with("state.single", json!(["pkg.installed", "vim"])), true),
        ("when: {fun: state.apply}", local("state.highstate"), true),
        ("when: {fun: state.apply, client: local, tgt: 'db*'}", orchestrate.clone(), true),
        ("when: {client: runner}, unless: {tgt: 'db*'}", orchestrate, true),
        ("when: {}, unless: {fun: 'test.*'}", with("test.try", json!(["cmd.run"])), true),
        ("when: {}, unless: {fun: cmd.run}", local("cmd.script"), true),
        ("when: {}, unless: {test: true}", with("state.apply", json!(["test=True"])), false),
        ("when: {test: false}", with("state.apply", json!(["test=True", "pillar={a: '$(id)'}"])), true),
        ("when: {action: '*'}", local("test.ping"), false),
    ] {
        let rules = rules(&format!("rules: [{{name: it, {rule}, then: deny}}]"));
        assert_eq!(outcome(&rules, &call, &[minions("n")]) == "it", is_denied, "{rule}: {}", call.fun);
    }
}

#[test]
fn minions_are_counted_over_all_masters_and_a_subset_counts_as_its_size() {
    let wide = rules("rules: [{name: wide, when: {more_than: 3}, then: deny}]");
    let mut call = local("a.b");
    assert_eq!(outcome(&wide, &call, &[minions("y y"), minions("y")]), Value::Null);
    assert_eq!(outcome(&wide, &call, &[minions("y y"), minions("y y")]), "wide");
    assert_eq!(outcome(&wide, &call, &[minions("y"), None]), "wide");
    call.options.subset = 3.try_into().ok();
    assert_eq!(outcome(&wide, &call, &[minions("y y y y")]), Value::Null);

    let west = rules("rules: [{name: west, when: {master: west, tgt: 'db*'}, then: deny}]");
    assert_eq!(outcome(&west, &call, &[minions("y"), minions("n")]), Value::Null);
    assert_eq!(outcome(&west, &call, &[minions("n"), minions("y")]), "west");
}

#[test]
fn the_smallest_batch_holds_and_ssh_is_refused_where_it_would_need_one() {
    let slow = rules("rules: [{name: a, when: {}, then: {max_batch: 3}}, {name: b, when: {}, then: {max_batch: 50%}}]");
    let on = |count: usize, batch: Option<&str>| {
        let mut call = local("a.b");
        call.options.batch = batch.map(|batch| batch.parse().unwrap());
        outcome(&slow, &call, &[minions(&vec!["y"; count].join(" ")).filter(|_| count > 0)])
    };
    let batches = [on(1, None), on(4, None), on(10, None), on(10, Some("2")), on(10, Some("100%")), on(0, None)];
    assert_eq!(json!(batches), json!([null, "50%", 3, null, 3, 1]));

    let mut ssh = local("a.b");
    ssh.options.ssh = Some(SshOptions::default());
    assert_eq!(
        json!([outcome(&slow, &ssh, &[minions("y")]), outcome(&slow, &ssh, &[minions("y y")])]),
        json!([null, "b"])
    );
}

#[test]
fn a_freeze_goes_by_the_wall_clock_across_daylight_saving_time() {
    let check = |period: Value, moments: &[(&str, bool)]| {
        let period = Period::parse(&period, Path::Root, &mut Faults::default()).unwrap();
        for (moment, is_within) in moments {
            assert_eq!(period.contains(format!("{moment}:00Z").parse().unwrap()), *is_within, "{moment} in {period:?}");
        }
    };
    // Berlin's clocks went forward on 29 March 2026, and back on 25 October.
    let night = json!({"days": "sat", "from": "22:00", "to": "06:00", "timezone": "Europe/Berlin"});
    check(night.clone(), &[("2026-03-28T20:59", false), ("2026-03-28T21:00", true), ("2026-03-29T03:59", true)]);
    check(night.clone(), &[("2026-03-29T04:00", false), ("2026-03-29T21:00", false), ("2026-10-24T20:00", true)]);
    check(night, &[("2026-10-25T00:30", true), ("2026-10-25T04:59", true), ("2026-10-25T05:00", false)]);
    let holidays = json!({"from": "2026-12-24 12:00", "to": "2026-12-26", "timezone": "America/New_York"});
    check(holidays.clone(), &[("2026-12-24T16:59", false), ("2026-12-24T17:00", true)]);
    check(holidays, &[("2026-12-27T04:59", true), ("2026-12-27T05:00", false)]);
    check(json!({"from": "18:00", "to": "24:00"}), &[("2026-01-07T23:59", true), ("2026-01-08T00:00", false)]);
    let mornings = json!({"days": ["Wednesday", "THU"], "from": "6:00", "to": "9:30"});
    check(mornings, &[("2026-01-07T06:00", true), ("2026-01-08T09:29", true), ("2026-01-09T07:00", false)]);
    check(
        json!({"from": "2026-1-7T6:00", "to": "9999-12-31"}),
        &[("2026-01-07T05:59", false), ("2999-01-01T00:00", true)],
    );
}

#[test]
fn each_mistake_is_named_by_its_path_and_stored_rules_that_cannot_be_read_deny_all() {
    let document = json!({"rules": [
        {"name": "a", "when": {"fun": [], "tgt": "E@(", "more_than": -1, "funs": "x"}, "then": "allow"},
        {"name": "a", "when": {"client": ["local", "all"], "fun": "a.*, b.*"}, "unless": {}, "then": {"max_batch": 0}},
        {"when": {"during": [{"days": "caturday", "timezone": "Mars"}, {"from": "2026-02-02", "to": "2026-01-01"}]}},
        {"name": "d", "then": "deny"},
    ]});
    let mut faults = Faults::default();
    Rules::check(&document, &mut faults);
    let paths = Vec::from_iter(faults.0.iter().map(|fault| fault.path.trim_start_matches("rules")));
    let expected = "[0].when.funs [0].when.fun [0].when.tgt [0].when.more_than [0].then [1].name [1].when.fun \
        [1].when.client[1] [1].unless [1].then.max_batch [2].name [2].when.during[0].timezone [2].when.during[0].days \
        [2].when.during[1].to [2].then [3].when";
    assert_eq!(paths.join(" "), expected);

    let stored = Rules::stored(2, r#"{"rules": [{"name": "a", "when": {"fun": "x.y"}, "then": {"later": 1}}]}"#);
    assert_eq!(outcome(&stored, &local("test.ping"), &[None]), "(the stored rules cannot be read)");
}

#[test]
fn the_example_is_valid() {
    assert_eq!(rules(include_str!("../../../examples/rules.yaml")).rules.len(), 3);
}
