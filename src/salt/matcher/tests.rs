use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{py_regex::RegexError, *};
use crate::salt::arguments;

/// Generated cases, with what Salt's own code makes of them.
fn cases_from_salt(kind: &str) -> Vec<Value> {
    let run = "import os, sys, lab.salt; python = lab.salt.environment('3008.4') / 'bin/python'; \
               os.execv(python, [python, 'tests/oracles/salt_reading.py', sys.argv[1]])";
    let output =
        Command::new("python3").args(["-c", run, kind]).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_none(differences: &[String]) {
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(40)].join("\n")
    );
}

fn compound(text: &str) -> Target {
    Target::new(text, TargetType::Compound)
}

#[test]
fn targets_mean_the_minions_that_salt_runs_them_on() {
    let cases = cases_from_salt("targets");
    let (fleet, cases) = cases.split_first().unwrap();
    let nodegroups = fleet["nodegroups"].as_object().unwrap();
    let mut differences = Vec::new();
    let mut matched = 0;
    for case in cases {
        let target = Target::deserialize(&case["target"]).unwrap();
        assert_eq!(case["published"], expand_nodegroups(&target, nodegroups).unwrap().to_string());
        let matcher = Matcher::new(&target, nodegroups);
        let answers = fleet["minions"].as_array().unwrap().iter().map(|minion| {
            let facts =
                Facts { id: minion["id"].as_str()?, grains: minion.get("grains"), pillar: minion.get("pillar") };
            matcher.as_ref().ok()?.matches(&facts)
        });
        let answers: Vec<_> = answers.collect();
        matched += usize::from(answers.contains(&Some(true)));
        // A bad regex is refused, where Salt takes it for one that matches nothing.
        let has_bad_regex = matcher.as_ref().is_err_and(|error| error.to_string().contains("not a regular expression"));
        let is_nonsense = matcher.is_err() && case["answers"] == json!([false, false, false]);
        if json!(answers) != case["answers"] && !has_bad_regex && !is_nonsense {
            differences.push(format!("{case}: {answers:?} {:?}", matcher.err()));
        }
    }
    assert_none(&differences);
    assert!(matched > cases.len() / 3, "only {matched} targets matched a minion");
}

#[test]
fn regexes_match_as_in_python_or_are_refused() {
    let cases = cases_from_salt("regexes");
    let mut differences = Vec::new();
    let mut unsupported = 0;
    for case in &cases {
        let pattern = case["pattern"].as_str().unwrap();
        match (PyRegex::new(pattern), case["answers"].as_object()) {
            (Ok(regex), Some(answers)) => {
                let wrong = answers.iter().filter(|(text, answer)| regex.matches_start(text) != answer.as_bool());
                differences.extend(wrong.map(|(text, answer)| format!("{pattern:?} on {text:?} is {answer}")));
            }
            (Err(RegexError::Invalid(_)), None) => {}
            (Err(RegexError::Unsupported(_)), _) => unsupported += 1,
            (ours, _) => differences.push(format!("{pattern:?}: {:?}", ours.err())),
        }
    }
    assert_none(&differences);
    assert!(unsupported < cases.len() / 5, "{unsupported} were refused");
}

#[test]
fn arguments_are_read_as_salt_reads_them() {
    let differs = |case: &Value| {
        let ours = json!(arguments::parse(&[case["text"].clone()]));
        (ours != json!([case["positional"], case["keywords"]])).then(|| format!("{case}: {ours}"))
    };
    assert_none(&cases_from_salt("arguments").iter().filter_map(differs).collect::<Vec<_>>());
}

#[test]
fn missing_data_leaves_open_only_what_it_could_change() {
    for (text, expected) in [
        ("G@os:Debian", None),
        ("not I@role:db", None),
        ("web1 and S@10.0.0.0/8", None),
        ("db1 and G@os:Debian", Some(false)),
        ("G@os:Debian or web1", Some(true)),
        ("not ( G@os:Debian or web* )", Some(false)),
    ] {
        let matcher = Matcher::new(&compound(text), &Map::new()).unwrap();
        assert!(matcher.needs_data());
        assert_eq!(matcher.matches(&Facts { id: "web1", grains: None, pillar: None }), expected, "{text}");
    }
}

#[test]
fn malformed_targets_are_refused_and_those_that_only_salt_can_read_pass() {
    let deep = format!("{}a{}", "( ".repeat(1000), " )".repeat(1000));
    for text in
        ["", "a b", "a and", "( a", "a )", "not ( )", "not not a", "E@(", "P@os:(", "G@os", "S@10.0.0.1/8", &deep]
    {
        assert!(matches!(check(&compound(text)), Err(TargetError::Invalid(_))), "{text}");
    }
    for text in ["R@%cluster", "T@ssh", r"E@(a)\1"] {
        assert_eq!(check(&compound(text)), Ok(()));
        assert!(matches!(Matcher::new(&compound(text), &Map::new()), Err(TargetError::Unsupported(_))), "{text}");
    }
}

#[test]
fn nodegroups_that_are_unknown_circular_or_huge_are_refused() {
    let mut groups = json!({"a": "N@b", "b": ["web*", "or", "N@a"], "hidden": ["web* or N@a"], "g40": "web*"});
    for level in 0..40 {
        groups[format!("g{level}")] = format!("N@g{0} or N@g{0}", level + 1).into();
    }
    for (name, reason) in [("c", "no nodegroup"), ("a", "contains itself"), ("hidden", "of its own"), ("g0", "at most")]
    {
        let error =
            expand_nodegroups(&Target::new(name, TargetType::Nodegroup), groups.as_object().unwrap()).unwrap_err();
        assert!(error.to_string().contains(reason), "{name}: {error}");
    }
}

#[test]
fn a_regex_that_backtracks_without_end_gives_no_answer() {
    assert_eq!(PyRegex::new(r"(a|aa|(?=a)a)+$").unwrap().matches_start(&format!("{}b", "a".repeat(200))), None);
}

#[test]
fn all_terms_of_a_target_share_one_budget() {
    let repeated = |term: &str, times| compound(&vec![term; times].join(" or "));
    let glob = "a".repeat(10_000);
    let names = format!("L@{}", "a,".repeat(10_000));
    for (term, too_many) in [(r"E@\w{60}a1", 20), (r"P@os:\w{60}a1", 20), (r"E@é\w{60}", 3), (&glob, 200), (&names, 30)]
    {
        assert!(Matcher::new(&repeated(term, 2), &Map::new()).is_ok(), "{term:.20}");
        assert!(check(&repeated(term, too_many)).unwrap_err().to_string().contains("too large"), "{term:.20}");
    }
    assert!(Matcher::new(&repeated(r"E@web\d+\.example\.com$", 200), &Map::new()).is_ok());

    let groups = json!({"all": vec!["minion"; 10_000]});
    let error = expand_nodegroups(&repeated("N@all", 100), groups.as_object().unwrap()).unwrap_err();
    assert!(error.to_string().contains("4 MiB"), "{error}");
}

#[test]
fn classes_know_all_of_unicode_also_in_long_repeats() {
    for (pattern, text, expected) in [
        (r"[\w.-]{1,253}$", "web-1.example.com", true),
        (r"[\w.-]{1,253}$", "bücher.例え.jp", true),
        (r"[\w.-]{1,253}$", "a€b", false),
        (r"\d\s\W\D", "७\u{2003}€²", true),
        (r"\d", "²", false),
        (r"(?i)ks", "\u{212a}ſ", true),
        (r"\w\xaa", "éé", false),
        (r"[а-я]\w\b", "яé ", true),
    ] {
        assert_eq!(PyRegex::new(pattern).unwrap().matches_start(text), Some(expected), "{pattern} on {text}");
    }
}

#[tokio::test]
async fn a_scan_that_runs_out_of_time_starts_again_and_is_then_refused() {
    let web1 = Facts { id: "web1", grains: None, pillar: None };
    let scan_that_takes = move |time: Duration| {
        evaluate(compound("not db*"), move |matcher| {
            let left = matcher.time_left.lock().saturating_sub(time);
            *matcher.time_left.lock() = left;
            let answer = matcher.matches(&web1);
            assert!(answer.is_none() || !left.is_zero());
            answer
        })
    };
    assert_eq!(scan_that_takes(Duration::from_secs(1)).await, Ok(Some(true)));
    assert!(scan_that_takes(MAX_TIME).await.unwrap_err().to_string().contains("seconds to match"));
}
