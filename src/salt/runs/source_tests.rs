//! Holds the table against what `tests/oracles/salt_dispatch.py` finds in Salt's source.

use std::{collections::BTreeSet, process::Command};

use serde::Deserialize;

use super::{
    SHELL, canonical, names,
    table::{Behaviour, Kind, Parameter, behaviours},
};
use crate::salt::Glob;

const HARMLESS: &str = include_str!("../../../tests/oracles/harmless.txt");

#[derive(Deserialize)]
struct Function {
    kind: String,
    name: String,
    alias_of: Option<String>,
    signature: Vec<String>,
    /// The parameters that choose or become what runs.
    inputs: Vec<String>,
    publishes: bool,
    module_aliases: Vec<String>,
}

/// `SALT_SOURCES` names further folders of the package `salt`, with colons between them.
fn functions_of_salt() -> Vec<Function> {
    let run = "import lab.salt; [print(*lab.salt.environment(version).glob('lib/*/site-packages/salt')) \
               for version in ('3006.29', '3008.4')]";
    let python = |arguments: &[&str]| {
        let output = Command::new("python3").args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let folders = python(&["-c", run]) + &std::env::var("SALT_SOURCES").unwrap_or_default().replace(':', "\n");
    let read = |folder| {
        let found: Vec<Function> = serde_json::from_str(&python(&["tests/oracles/salt_dispatch.py", folder])).unwrap();
        assert!(found.iter().any(|own| own.name == "test.try" && own.inputs.contains(&"module".into())), "{folder}");
        found
    };
    folders.lines().flat_map(read).collect()
}

fn parameters(behaviour: &Behaviour) -> &[Parameter] {
    match behaviour {
        Behaviour::Wraps { by: all, .. } | Behaviour::RunsAnyIf(all) | Behaviour::CodeIf(all) => all,
        Behaviour::Template(one) | Behaviour::RendersFile(one) => std::slice::from_ref(one),
        _ => &[],
    }
}

impl Function {
    fn kind(&self) -> Kind {
        let kinds = [("local", Kind::Local), ("runner", Kind::Runner), ("wheel", Kind::Wheel), ("state", Kind::State)];
        kinds.into_iter().find(|(name, _)| *name == self.kind).unwrap().1
    }

    fn position(&self, parameter: &str) -> Option<usize> {
        self.signature.iter().position(|own| own == parameter)
    }

    /// What the table lacks, each as one word.
    fn gaps(&self) -> Vec<String> {
        let kind = self.kind();
        let client = self.kind().client();
        let fun = canonical(client, &self.name);
        let listed = behaviours(kind, &fun);
        let does = names::work_of(client, &fun);
        let is_judged_whole = does.contains(&SHELL)
            || listed.iter().any(|own| matches!(own, Behaviour::Code | Behaviour::RunsAny(..) | Behaviour::RunsStates));
        let is_covered = |input: &&String| {
            // A state gets keywords only.
            let is_keyword = kind == Kind::State || self.position(input).is_none();
            is_judged_whole
                || (*input == "template" && is_keyword)
                || listed.iter().flat_map(parameters).any(|own| own.name == *input)
        };
        let mut gaps = Vec::from_iter(self.inputs.iter().filter(|input| !is_covered(input)).cloned());

        let reaches_minions = |own: &Behaviour| match own {
            Behaviour::Wraps { place, .. } | Behaviour::RunsAny(_, place) => *place == super::Place::Unknown,
            other => *other == Behaviour::Publishes,
        };
        gaps.extend((self.publishes && !listed.iter().any(reaches_minions)).then(|| "+publishes".into()));

        let is_same = |other: &str| canonical(client, other) == fun || does.contains(&other);
        let renamed = |module: &String| format!("{module}.{}", self.name.split_once('.').unwrap().1);
        let mut others = self.alias_of.iter().cloned().chain(self.module_aliases.iter().map(renamed));
        gaps.extend(others.any(|other| !is_same(&other)).then(|| "+alias".into()));
        gaps
    }
}

#[test]
fn each_function_that_runs_its_callers_input_is_listed() {
    let lines = HARMLESS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let harmless = Vec::from_iter(lines.map(|line| {
        let words = Vec::from_iter(line.split(' '));
        (words[0], Glob::new(words[1]), words[2..].to_vec())
    }));
    let mut faults = BTreeSet::new();
    for function in functions_of_salt() {
        let Function { kind, name, .. } = &function;
        let own = Vec::from_iter(harmless.iter().filter(|line| line.0 == kind && line.1.matches(name)));
        let mut gaps = function.gaps();
        gaps.retain(|gap| !own.iter().any(|(_, _, gaps)| gaps.contains(&gap.as_str())));
        faults.extend((!gaps.is_empty()).then(|| format!("{kind} {name} {}", gaps.join(" "))));

        // A keyword is followed under its name, but the table must have the place of one that has a place.
        let listed = behaviours(function.kind(), &canonical(function.kind().client(), name));
        for Parameter { name: parameter, position } in listed.iter().flat_map(parameters) {
            let found = function.position(parameter).filter(|_| function.kind() != Kind::State);
            if found.is_some() && found != *position {
                faults.insert(format!("{kind} {name} has {parameter} at {found:?}, and not at {position:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "in no list:\n{}", Vec::from_iter(faults).join("\n"));
}
