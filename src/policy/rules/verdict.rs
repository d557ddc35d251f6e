//! Which rules apply to a call, and what follows. Nothing here does I/O.
//!
//! A condition is `None` where it cannot be known. A `when` then holds, and an `unless` does not.

use std::{cell::LazyCell, fmt};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{
    limit::Limit,
    rule::{Condition, Effect, FunctionGlob, Rule},
};
use crate::{
    engine::Verdicts,
    model::{ActionLink, Batch, Call, Client, MasterName, Target, Timestamp, User, rollout::Approvals},
    salt::{
        Glob,
        runs::{self, Cause, Place, Run},
    },
};

/// A call, as the rules see it.
pub struct Subject<'a> {
    pub user: &'a User,
    pub call: &'a Call,
    pub action: Option<&'a ActionLink>,
    /// Each that it goes to. `None` for one whose name is not known.
    pub masters: Vec<Option<&'a MasterName>>,
    pub now: Timestamp,
}

/// What the rules know of a call's minions on one master.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub count: usize,
    pub verdicts: Verdicts,
    /// Means exactly these minions.
    pub target: Target,
}

impl Survey {
    pub fn of_nobody() -> Self {
        Self { count: 0, verdicts: Verdicts::default(), target: Target::list([]) }
    }
}

#[derive(Debug)]
pub struct Denied {
    pub rule: String,
    what: String,
}

impl Denied {
    /// `step` is its name, such as `before[0]`.
    pub fn of_step(rule: &str, step: &str, call: &Call) -> Self {
        let what =
            format!("{} as the step {step} on other minions, since no step waits for a batch or a place", call.fun);
        Self { rule: rule.to_owned(), what }
    }

    pub fn without_approval(approvals: &Approvals, call: &Call) -> Self {
        let what = format!("{} without approval, which can be asked for on /v1", call.fun);
        Self { rule: approvals.rule.clone(), what }
    }
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rule {} denies {}", self.rule, self.what)
    }
}

/// For a call that may run.
#[derive(Debug, PartialEq)]
pub struct Verdict<'a> {
    /// The batch to run it in, in the place of its own, with the rule that asks for it.
    pub batch: Option<(Batch, &'a str)>,
    pub approvals: Option<Approvals>,
    pub limits: Vec<Binding>,
}

/// A limit across jobs that applies to a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub rule: String,
    pub is_exclusive: bool,
    /// The call is for one minion, and the rule singles out no minions and has one pool. As a step of a rollout under
    /// the same rule, it may then share its turn's place.
    pub can_share_place: bool,
}

/// A rule whose `when` may hold for a function on one of the masters.
struct Case<'a> {
    rule: &'a Rule,
    /// The index of the function's run, and where that is.
    run: usize,
    place: Place,
    master: usize,
    /// Its `unless` holds, as far as that is not about minions.
    may_be_exempt: bool,
}

pub struct Candidates<'a> {
    call: &'a Call,
    masters: &'a [Option<&'a MasterName>],
    runs: Vec<Run>,
    cases: Vec<Case<'a>>,
    targets: IndexSet<&'a Target>,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(rules: &'a [Rule], subject: &'a Subject<'a>) -> Self {
        let call = subject.call;
        let user = subject.user.to_string();
        let mut cases = Vec::new();
        let runs = runs::of_call(call);
        let is_test = LazyCell::new(|| runs::is_test_run(call));
        let names = Vec::from_iter(runs.iter().map(Run::names));
        for rule in rules {
            for (master, name) in subject.masters.iter().enumerate() {
                let holds = |condition: &Condition, index: usize, is_when: bool| {
                    let for_call = condition.holds_for_call(subject, &user, *name, || *is_test);
                    all([Some(for_call), Some(condition.holds_for_run(call, &runs[index], &names[index], is_when))])
                };
                let has_batches = |place: &Place| *place != Place::Master || !rule.then.needs_minions();
                for place in [Place::Master, Place::Target, Place::Unknown].into_iter().filter(has_batches) {
                    let there = (0..runs.len()).filter(|run| runs[*run].place == place);
                    let own = there.filter(|run| holds(&rule.when, *run, true) != Some(false)).map(|run| {
                        let may_be_exempt =
                            rule.unless.as_ref().is_some_and(|own| holds(own, run, false) == Some(true));
                        Case { rule, run, place, master, may_be_exempt }
                    });
                    // The minions are the same for each function there, so one that is not exempt decides.
                    let case = own.min_by_key(|case| case.may_be_exempt);
                    cases.extend(case.filter(|case| case.unless().is_none_or(Condition::is_about_minions)));
                }
            }
        }
        let is_certain_denial = |case: &Case| case.rule.then == Effect::Deny && !case.is_about_minions();
        if let Some(at) = cases.iter().position(is_certain_denial) {
            cases = vec![cases.swap_remove(at)];
        }
        let conditions = cases.iter().flat_map(|case| [Some(&case.rule.when), case.unless()]).flatten();
        let targets = conditions.filter_map(|condition| condition.tgt.as_ref()).collect();
        Self { call, masters: &subject.masters, runs, targets, cases }
    }

    /// The targets that each master's survey must try. `None` if the call's minions do not matter.
    pub fn targets(&self) -> Option<Vec<Target>> {
        let needs_minions = self.cases.iter().any(|case| case.is_about_minions() || case.rule.then != Effect::Deny);
        needs_minions.then(|| self.targets.iter().copied().cloned().collect())
    }

    /// `surveys` has one for each of the subject's masters: `None` where its minions are not known. A rollout's
    /// wave counts as the `total` of its minions.
    pub fn judge(&self, surveys: &[Option<Survey>], total: Option<usize>) -> Result<Verdict<'a>, Denied> {
        let options = &self.call.options;
        let counts = surveys.iter().map(|survey| Some(survey.as_ref()?.count));
        let count = match (total.or_else(|| counts.sum()), options.subset) {
            (Some(all), Some(subset)) => Some(all.min(subset.get())),
            (all, _) => all,
        };
        let mut batch = None::<(Batch, &str)>;
        let mut approvals = None::<Approvals>;
        let mut limits = Vec::<Binding>::new();
        for case in &self.cases {
            let (survey, count) = match case.place {
                Place::Target => (surveys[case.master].as_ref(), count),
                Place::Master | Place::Unknown => (None, None),
            };
            if !self.applies(case, survey, count) {
                continue;
            }
            let deny = |how: &str| {
                let minions = match count {
                    _ if !case.is_about_minions() && how.is_empty() => String::new(),
                    Some(count) => format!(" on {count} minion{}", if count == 1 { "" } else { "s" }),
                    None => " on minions that cannot be known beforehand".into(),
                };
                let run = &self.runs[case.run];
                let fun = match self.call.is_raw_shell() {
                    true => "a shell command".into(),
                    false => run.describe(&self.call.fun.names()[run.invocation]),
                };
                Err(Denied { rule: case.rule.name.clone(), what: format!("{fun}{minions}{how}") })
            };
            match case.rule.then {
                Effect::Deny => return deny(""),
                Effect::Approvals(needed) if approvals.as_ref().is_some_and(|known| known.needed >= needed) => {}
                Effect::Approvals(needed) => approvals = Some(Approvals { needed, rule: case.rule.name.clone() }),
                Effect::MaxUnavailable(_) | Effect::Exclusive if case.place == Place::Unknown => {
                    return deny(", since it could hold no place on them");
                }
                Effect::MaxUnavailable(_) | Effect::Exclusive if options.ssh.is_some() => {
                    return deny(" over ssh, where it could hold no place");
                }
                Effect::MaxUnavailable(_) | Effect::Exclusive => {
                    let Rule { name, when, per, then, .. } = case.rule;
                    limits.retain(|known| known.rule != *name);
                    limits.push(Binding {
                        rule: name.clone(),
                        is_exclusive: *then == Effect::Exclusive,
                        can_share_place: count == Some(1) && when.tgt.is_none() && per.is_none(),
                    });
                }
                Effect::MaxBatch(most) if count.is_some_and(|count| count <= most.size(count)) => {}
                Effect::MaxBatch(_) if case.place == Place::Unknown => return deny(", which no batch can slow"),
                Effect::MaxBatch(_) if options.ssh.is_some() => return deny(" at once, and ssh has no batches"),
                Effect::MaxBatch(most) => {
                    let present = batch.map(|(batch, _)| batch).or(options.batch);
                    let least = present.map_or(most, |present| smaller(present, most, count));
                    if Some(least) != present {
                        batch = Some((least, &case.rule.name));
                    }
                }
            }
        }
        Ok(Verdict { batch, approvals, limits })
    }

    /// The limits across jobs that bind a rollout of `total` minions, wherever their targets mean one of those.
    /// `masters` are all that there are.
    pub fn limits(&self, total: usize, masters: &[MasterName]) -> Vec<Limit> {
        let is_large_enough = |condition: &&Condition| condition.more_than.is_none_or(|most| total > most);
        let limit = |case: &Case| {
            let unless = case.unless().filter(is_large_enough);
            let binds = is_large_enough(&&case.rule.when) && unless.is_none_or(|unless| unless.tgt.is_some());
            let own = self.masters[case.master].into_iter().cloned().collect();
            binds.then(|| Limit { binds: own, ..Limit::new(case.rule, unless, masters) })
        };
        self.cases
            .iter()
            .filter(|case| case.rule.then.is_limit() && case.place == Place::Target)
            .filter_map(limit)
            .collect()
    }

    /// Whether `when` holds for any one minion that `unless` does not exempt.
    fn applies(&self, case: &Case, survey: Option<&Survey>, count: Option<usize>) -> bool {
        let applies_to = |verdicts: &[Option<bool>]| {
            let holds = |condition: &Condition| {
                let is_meant = |target| *verdicts.get(self.targets.get_index_of(&target)?)?;
                all([condition.tgt.as_ref().map(is_meant), condition.more_than.map(|most| Some(count? > most))])
            };
            holds(&case.rule.when) != Some(false) && case.unless().is_none_or(|unless| holds(unless) != Some(true))
        };
        survey.map_or_else(|| applies_to(&[]), |survey| survey.verdicts.iter().any(|own| applies_to(own)))
    }
}

impl<'a> Case<'a> {
    fn unless(&self) -> Option<&'a Condition> {
        self.rule.unless.as_ref().filter(|_| self.may_be_exempt)
    }

    fn is_about_minions(&self) -> bool {
        self.rule.when.is_about_minions() || self.unless().is_some()
    }
}

impl Condition {
    /// Going by who calls, where and when. `user` is `EAUTH:NAME`.
    fn holds_for_call(
        &self,
        subject: &Subject,
        user: &str,
        master: Option<&MasterName>,
        is_test: impl FnOnce() -> bool,
    ) -> Option<bool> {
        let any = |globs: &[Glob], text: &str| globs.iter().any(|glob| glob.matches(text));
        all([
            self.user.as_ref().map(|globs| Some(any(globs, user))),
            self.master.as_ref().map(|globs| master.map(|master| any(globs, master))),
            self.action.as_ref().map(|globs| match subject.action {
                Some(ActionLink::Run(name)) => Some(any(globs, name)),
                Some(ActionLink::FollowUp(name)) if any(globs, name) => None,
                _ => Some(false),
            }),
            self.test.map(|wanted| Some(wanted == is_test())),
            self.during.as_ref().map(|periods| Some(periods.iter().any(|period| period.contains(subject.now)))),
        ])
    }

    /// Going by one function that the call runs, with its `names`. A `when` also holds for a function that
    /// does the same work as one that it names.
    fn holds_for_run(&self, call: &Call, run: &Run, names: &[String], is_when: bool) -> Option<bool> {
        let is_client = |client: &&str| match (*client, run.client) {
            ("ssh", Client::Local) => call.options.ssh.is_some(),
            ("local", Client::Runner) => is_when && run.place == Place::Unknown,
            (client, own) => client == own.to_string(),
        };
        let is_function = |FunctionGlob { whole, module }: &FunctionGlob| {
            let is_of_module = |name: &String| name.split('.').next().is_some_and(|own| module.matches(own));
            let does_its_work = run.does.iter().any(|name| whole.matches(name))
                || (run.cause == Cause::State && names.iter().any(is_of_module));
            names.iter().any(|name| whole.matches(name)) || (is_when && does_its_work)
        };
        all([
            self.fun.as_ref().map(|globs| run.fun.is_some().then(|| globs.iter().any(is_function))),
            self.client.as_ref().map(|clients| Some(clients.iter().any(is_client))),
            self.is_about_minions().then_some(Some(run.place != Place::Master)),
        ])
    }
}

/// Whether all hold, of the fields that are given.
fn all<const N: usize>(fields: [Option<Option<bool>>; N]) -> Option<bool> {
    if fields.contains(&Some(Some(false))) { Some(false) } else { (!fields.contains(&Some(None))).then_some(true) }
}

/// The first, if neither is smaller.
fn smaller(first: Batch, second: Batch, minions: Option<usize>) -> Batch {
    let is_first = match (first, second, minions) {
        (_, _, Some(minions)) => first.size(minions) <= second.size(minions),
        (Batch::Count(first), Batch::Count(second), _) => first <= second,
        (Batch::Percent(first), Batch::Percent(second), _) => first <= second,
        // A count and a percentage of an unknown number: only one at a time is sure to be within both.
        _ => return Batch::Count(std::num::NonZeroUsize::MIN),
    };
    if is_first { first } else { second }
}
