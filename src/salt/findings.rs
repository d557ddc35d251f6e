//! Reads what a return tells of its minion: the states that changed or failed, and its packages.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    files, orchestration, packages, python,
    state_run::{Arguments, part_of},
    states::{self, Outcome, State},
};
use crate::model::{ChangeOutcome, ChangedState, Client, Functions, Json, Load, StateSpans, clip_texts};

/// A change keeps this much of each text, and of its changes as a whole. Its job has all of them.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_CHANGES_BYTES: usize = 64 << 10;
const MAX_FILES: usize = 1_000;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Found {
    /// Of an orchestration: the master's id as a minion, which has run its states.
    pub minion: Option<String>,
    pub states: Vec<ChangedState>,
    pub package_list: Option<Json>,
    pub package_edits: BTreeMap<String, String>,
}

/// Whether a return of that job can tell anything.
pub fn may_be_in(load: &Load) -> bool {
    orchestration::is_orchestration(load.client, &load.fun)
        || (load.client == Client::Local && load.fun.names().iter().any(|fun| module_of(fun).is_some()))
}

/// `None` for a module whose returns tell nothing.
fn module_of(fun: &str) -> Option<&str> {
    fun.split_once('.').map(|(module, _)| module).filter(|module| ["state", "pkg"].contains(module))
}

/// `None` if it tells nothing, as most returns do.
pub fn read(load: &Load, value: &Json) -> Option<Found> {
    let mut found = Found::default();
    if orchestration::is_orchestration(load.client, &load.fun) {
        found.read_orchestration(load, value);
    }
    for (at, fun) in load.fun.names().iter().enumerate().filter(|_| load.client == Client::Local) {
        let Some(module) = module_of(fun) else { continue };
        let own = match load.fun {
            Functions::One(_) => Some(value.clone()),
            Functions::Several(_) => part_of(value.text(), at, fun).and_then(|own| Json::from_text(own.into()).ok()),
        };
        let (Some(own), Some(arguments)) = (own, Arguments::of(load, at)) else { continue };
        match module {
            "state" if !arguments.is_test(fun) && !arguments.is_set("mock") => found.read_run(&own),
            "pkg" => found.read_packages(fun, &arguments, &own),
            _ => {}
        }
    }
    let is_empty = found.states.is_empty() && found.package_list.is_none() && found.package_edits.is_empty();
    (!is_empty).then_some(found)
}

impl Found {
    /// Only the states that did something are parsed.
    fn read_run(&mut self, run: &Json) {
        let text = run.text();
        let parse = |spans: &StateSpans| {
            let entry = Json::from_text(format!("{{{}}}", spans.entry.of(text))).ok()?;
            let run_num = spans.run_num.of(text).parse::<u64>().ok();
            Some((run_num, states::read(&entry.parse_exactly())?.pop()?))
        };
        let mut states = Vec::from_iter(
            run.states().unwrap_or_default().iter().filter(|spans| !spans.is_plain(text)).filter_map(parse),
        );
        states.sort_by_key(|(run_num, _)| *run_num);
        states.into_iter().for_each(|(_, state)| self.add(state));
    }

    /// The states that its steps ran on minions are those of other jobs.
    fn read_orchestration(&mut self, load: &Load, value: &Json) {
        if Arguments::of(load, 0).is_some_and(|arguments| !arguments.is_test("")) {
            let value = value.parse_exactly();
            self.minion = value["data"].as_object().and_then(|by_master| by_master.keys().next().cloned());
            states::read(&value).into_iter().flatten().for_each(|state| self.add(state));
        }
    }

    fn add(&mut self, State { id, fun, name, sls, outcome, comment, mut changes, .. }: State) {
        let outcome = match outcome {
            Outcome::Changed => ChangeOutcome::Changed,
            Outcome::Failed => ChangeOutcome::Failed,
            Outcome::WouldChange | Outcome::Unchanged => return,
        };
        if packages::is_changed_by_state(&fun) {
            self.package_edits.extend(packages::edits_in(&changes));
        }
        let mut is_cut = clip_texts(&mut changes, MAX_TEXT_BYTES);
        let mut files = Vec::from_iter(files::touched_by(&fun, &name, &changes).take(MAX_FILES + 1));
        let count = files.len();
        files.truncate(MAX_FILES);
        files.retain(|file| file.len() <= MAX_PATH_BYTES);
        is_cut |= files.len() < count;
        let mut changes = Json::from(&if changes.is_null() { json!({}) } else { changes });
        if changes.text().len() > MAX_CHANGES_BYTES {
            changes = Json::from(&json!({}));
            is_cut = true;
        }
        let [name, id, fun, sls, comment] = [name, id, fun, sls, comment].map(|mut text| {
            is_cut |= text.len() > MAX_TEXT_BYTES;
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text
        });
        self.states.push(ChangedState {
            name,
            id,
            fun,
            sls,
            outcome,
            changes,
            comment,
            is_cut,
            position: self.states.len(),
            files,
        });
    }

    fn read_packages(&mut self, fun: &str, arguments: &Arguments, value: &Json) {
        if fun == "pkg.list_pkgs" {
            // On Debian, these list what is no longer installed.
            let lists_others = ["removed", "purge_desired"].into_iter().any(|name| arguments.is_set(name))
                || arguments.positional.iter().skip(1).take(2).any(python::is_true);
            if let Some(list) = packages::list_in(&value.parse()).filter(|_| !lists_others) {
                self.package_list = Some(Json::from(&Value::from_iter(list)));
                self.package_edits.clear();
            }
        } else if packages::is_changed_by(fun)
            && !["test", "dryrun", "downloadonly", "download_only"].into_iter().any(|name| arguments.is_set(name))
        {
            self.package_edits.extend(packages::edits_in(&value.parse()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::MasterName, salt::JobTag};

    fn found(fun: Value, arguments: Value, value: Value) -> Found {
        let tag = JobTag::parse("salt/job/20261225040856123456/ret/web1").unwrap();
        let load = tag.load(&json!({"fun": fun, "fun_args": arguments}), &MasterName::unknown());
        read(&load, &Json::from(&value)).unwrap_or_default()
    }

    fn run() -> Value {
        json!({
            "cmd_|-b_|-false_|-run": {"result": false, "changes": {}, "comment": ["no", "way"], "__run_num__": 3},
            "file_|-a_|-/etc/a_|-managed": {"result": true, "changes": {"diff": "+x"}, "__run_num__": 0, "__sls__": "web"},
            "file_|-same_|-/etc/b_|-managed": {"result": true, "changes": {}, "__run_num__": 1},
            "file_|-tried_|-/etc/c_|-managed": {"result": null, "changes": {"diff": "+y"}, "__run_num__": 2},
            "pkg_|-p_|-p_|-latest": {"result": true, "changes": {"vim": {"old": "1", "new": "2"}}, "__run_num__": 4},
        })
    }

    #[test]
    fn a_real_run_gives_the_states_that_changed_or_failed_in_their_order() {
        let several = json!({"test.ping": true, "state.sls": run()});
        for found in [
            found(json!("state.apply"), json!(["web"]), run()),
            found(json!(["test.ping", "state.sls"]), json!([[], ["web"]]), several),
        ] {
            let states = Vec::from_iter(found.states.iter().map(|state| (&*state.name, state.outcome)));
            use ChangeOutcome::*;
            assert_eq!(states, [("/etc/a", Changed), ("false", Failed), ("p", Changed)]);
            assert_eq!(found.states[1].comment, "no\nway");
            assert_eq!(json!(found.package_edits), json!({"vim": "2"}));
        }
    }

    #[test]
    fn a_test_run_or_a_copy_of_a_run_changes_nothing() {
        for (fun, arguments) in [
            ("state.apply", json!(["test=True"])),
            ("state.sls", json!(["web", true])),
            ("state.single", json!(["cmd.run", "ls", {"__kwarg__": true, "test": true}])),
            ("state.highstate", json!(["mock=True"])),
            ("state.test", json!([])),
            ("state.request", json!([])),
            ("test.echo", json!([])),
        ] {
            let found = found(json!(fun), arguments.clone(), run());
            assert!(found.states.is_empty() && found.package_edits.is_empty(), "{fun} {arguments}");
        }
    }

    #[test]
    fn only_a_list_of_what_is_installed_counts() {
        let list = |arguments| found(json!("pkg.list_pkgs"), arguments, json!({"vim": "2"})).package_list;
        assert_eq!(list(json!(["versions_as_list=True"])).unwrap().text(), r#"{"vim":"2"}"#);
        for arguments in [json!(["removed=True"]), json!([false, true]), json!([{"purge_desired": true}])] {
            assert_eq!(list(arguments.clone()), None, "{arguments}");
        }
    }
}
