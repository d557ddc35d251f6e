//! Shows state runs as text.

use std::collections::BTreeMap;

use console::{Style, style};
use serde_json::Value;

use super::output::{printable, some_names};
use crate::salt::{
    python,
    states::{Outcome, State},
};

/// Salt's words for how much to show of each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum StateOutput {
    /// Each state in full
    #[value(aliases = ["full_id", "filter", "filter_id"])]
    Full,
    /// Each state on one line
    #[value(alias = "terse_id")]
    Terse,
    /// In full if it failed
    #[value(alias = "mixed_id")]
    Mixed,
    /// In full if it failed or changed
    #[default]
    #[value(alias = "changes_id")]
    Changes,
}

#[derive(Clone, Copy, Default)]
pub struct Detail {
    pub output: StateOutput,
    /// Whether unchanged states are listed.
    pub is_verbose: bool,
}

/// How many states have each of [`Outcome::ALL`], and how many have warnings.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tally([usize; 5]);

impl Tally {
    pub fn add(&mut self, other: Self, times: usize) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other * times);
    }

    pub fn unchanged(count: usize) -> Self {
        Self([0, 0, 0, count, 0])
    }

    pub fn of(states: &[State]) -> Self {
        let [failed, would, changed, same] = Outcome::ALL.map(|own| states.iter().filter(|s| s.outcome == own).count());
        Self([failed, would, changed, same, states.iter().filter(|state| !state.warnings.is_empty()).count()])
    }

    /// Empty where no state ran.
    pub fn words(self) -> String {
        let labels = Outcome::ALL.map(label).into_iter().chain([("with warnings", Style::new().yellow())]);
        let each = self.0.into_iter().zip(labels).filter(|(count, _)| *count > 0);
        Vec::from_iter(each.map(|(count, (words, tone))| tone.apply_to(format!("{count} {words}")).to_string()))
            .join(", ")
    }
}

pub fn label(outcome: Outcome) -> (&'static str, Style) {
    match outcome {
        Outcome::Failed => ("failed", Style::new().red()),
        Outcome::WouldChange => ("would change", Style::new().yellow()),
        Outcome::Changed => ("changed", Style::new().cyan()),
        Outcome::Unchanged => ("unchanged", Style::new().green()),
    }
}

/// One group of a preview.
pub fn plan(minions: &str, planned: Option<&[State]>) -> String {
    let mut lines = match planned {
        None => vec!["    Its test run is no longer kept.".into()],
        Some([]) => vec!["    Nothing would change.".into()],
        Some(states) => lines(states, Detail::default(), 1),
    };
    lines.insert(0, format!("on {}:", style(minions).bold()));
    lines.join("\n")
}

pub fn lines(states: &[State], detail: Detail, depth: usize) -> Vec<String> {
    let indent = "    ".repeat(depth);
    let mut all = Vec::new();
    for state in states {
        let is_plain = state.outcome == Outcome::Unchanged && state.warnings.is_empty();
        if is_plain && !detail.is_verbose {
            continue;
        }
        let (words, tone) = label(state.outcome);
        let name = if state.name == state.id {
            String::new()
        } else {
            format!(" {}", state.name.lines().next().unwrap_or_default())
        };
        let sls = if state.sls.is_empty() { String::new() } else { format!(" in {}", state.sls) };
        let what = printable(&format!("({}{name}){sls}", state.fun));
        all.push(format!(
            "{indent}{} {} {}",
            tone.apply_to(format!("{words}:")),
            printable(&state.id),
            style(what).dim()
        ));
        let is_full = match detail.output {
            StateOutput::Full => true,
            StateOutput::Terse => false,
            StateOutput::Mixed => state.outcome == Outcome::Failed,
            StateOutput::Changes => state.outcome != Outcome::Unchanged,
        };
        if is_full {
            all.extend(state.comment.lines().map(|line| format!("{indent}    {}", printable(line))));
            write_changes(&state.changes, depth + 1, &mut all);
        }
        let warnings = state.warnings.iter().flat_map(|warning| warning.lines());
        all.extend(warnings.map(|line| format!("{indent}    {} {}", style("warning:").yellow(), printable(line))));
        write_runs(&state.runs, detail, depth + 1, &mut all);
    }
    all
}

fn write_runs(runs: &BTreeMap<String, Vec<State>>, detail: Detail, depth: usize, all: &mut Vec<String>) {
    let mut groups = indexmap::IndexMap::<_, Vec<&str>>::new();
    for (minion, states) in runs {
        groups.entry((Tally::of(states).words(), lines(states, detail, depth + 1))).or_default().push(minion);
    }
    for ((tally, lines), minions) in groups {
        all.push(format!("{}{}: {tally}", "    ".repeat(depth), style(some_names(&minions, minions.len())).bold()));
        all.extend(lines);
    }
}

/// As an outline, since YAML would quote a diff into one line.
pub fn write_changes(changes: &Value, depth: usize, all: &mut Vec<String>) {
    let indent = "    ".repeat(depth);
    let Value::Object(fields) = changes else {
        let lines = if python::is_true(changes) { python::text(changes) } else { "".into() };
        return all.extend(lines.lines().map(|line| format!("{indent}{}", printable(line))));
    };
    for (name, value) in fields.iter().filter(|(_, value)| *value != "") {
        match value {
            Value::String(text) if text.trim_end().contains('\n') => {
                all.push(format!("{indent}{}:", printable(name)));
                let tone = |line: &str| match line.chars().next().filter(|_| name == "diff") {
                    Some('+') => Style::new().green(),
                    Some('-') => Style::new().red(),
                    _ => Style::new(),
                };
                all.extend(
                    text.lines().map(|line| format!("{indent}    {}", tone(line).apply_to(printable(line.trim_end())))),
                );
            }
            Value::Object(inner) if !inner.is_empty() => {
                all.push(format!("{indent}{}:", printable(name)));
                write_changes(value, depth + 1, all);
            }
            other => all.push(format!("{indent}{}", printable(format!("{name}: {}", python::text(other)).trim_end()))),
        }
    }
}
