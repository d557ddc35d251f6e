//! Which rules apply to a call, and what follows. Nothing here does I/O.
//!
//! A condition is `None` where it cannot be known. A `when` then holds, and an `unless` does not.

use std::fmt;

use indexmap::IndexSet;

use super::{Condition, Effect, Rule, Survey};
use crate::{
    model::{Batch, Call, Client, MasterName, Target, Timestamp, User, rollout::Approvals},
    salt::Glob,
};

/// A call, as the rules see it.
pub struct Subject<'a> {
    pub user: &'a User,
    pub call: &'a Call,
    /// Each that it goes to. `None` for one whose name is not known.
    pub masters: Vec<Option<&'a MasterName>>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub struct Denied {
    pub rule: String,
    what: String,
}

impl Denied {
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
}

/// A rule whose `when` may hold for a function on one of the masters.
struct Case<'a> {
    rule: &'a Rule,
    fun: &'a str,
    master: usize,
    /// Its `unless` holds, as far as that is not about minions.
    may_be_exempt: bool,
}

pub struct Candidates<'a> {
    call: &'a Call,
    cases: Vec<Case<'a>>,
    targets: IndexSet<&'a Target>,
}

impl<'a> Candidates<'a> {
    pub(super) fn new(rules: &'a [Rule], subject: &'a Subject<'a>) -> Self {
        let (call, user, mut cases) = (subject.call, subject.user.to_string(), Vec::new());
        for rule in
            rules.iter().filter(|rule| call.client == Client::Local || !matches!(rule.then, Effect::MaxBatch(_)))
        {
            for (master, name) in subject.masters.iter().enumerate() {
                let holds = |condition: &Condition, fun: &str| condition.holds_for(subject, &user, fun, *name);
                let functions = call.fun.names().iter().filter(|fun| holds(&rule.when, fun) != Some(false));
                let own = functions.map(|fun| {
                    let may_be_exempt = rule.unless.as_ref().is_some_and(|unless| holds(unless, fun) == Some(true));
                    Case { rule, fun, master, may_be_exempt }
                });
                // The minions are the same for each function, so one that is not exempt decides.
                let case = own.min_by_key(|case| case.may_be_exempt);
                cases.extend(case.filter(|case| case.unless().is_none_or(Condition::is_about_minions)));
            }
        }
        let is_certain_denial = |case: &Case| case.rule.then == Effect::Deny && !case.is_about_minions();
        if let Some(at) = cases.iter().position(is_certain_denial) {
            cases = vec![cases.swap_remove(at)];
        }
        let conditions = cases.iter().flat_map(|case| [Some(&case.rule.when), case.unless()]).flatten();
        Self { call, targets: conditions.filter_map(|condition| condition.tgt.as_ref()).collect(), cases }
    }

    /// The targets that each master's survey must try. `None` if the call's minions do not matter.
    pub fn targets(&self) -> Option<Vec<Target>> {
        let needs_minions = self.cases.iter().any(|case| case.is_about_minions() || case.rule.then != Effect::Deny);
        needs_minions.then(|| self.targets.iter().copied().cloned().collect())
    }

    /// `surveys` has one for each of the subject's masters: `None` where its minions are not known. A rollout's
    /// wave counts as the `total` of its minions.
    pub fn judge(&self, surveys: &[Option<Survey>], total: Option<usize>) -> Result<Verdict<'a>, Denied> {
        let (options, counts) = (&self.call.options, surveys.iter().map(|survey| Some(survey.as_ref()?.count)));
        let count = match (total.or_else(|| counts.sum()), options.subset) {
            (Some(all), Some(subset)) => Some(all.min(subset.get())),
            (all, _) => all,
        };
        let (mut batch, mut approvals) = (None::<(Batch, &str)>, None::<Approvals>);
        for case in self.cases.iter().filter(|case| self.applies(case, surveys[case.master].as_ref(), count)) {
            let deny = |how: &str| {
                let minions = match count {
                    _ if !case.is_about_minions() && how.is_empty() => String::new(),
                    Some(count) => format!(" on {count} minion{}", if count == 1 { "" } else { "s" }),
                    None => " on minions that cannot be known beforehand".into(),
                };
                let fun = if is_raw_shell(self.call) { "a shell command" } else { case.fun };
                Err(Denied { rule: case.rule.name.clone(), what: format!("{fun}{minions}{how}") })
            };
            match case.rule.then {
                Effect::Deny => return deny(""),
                Effect::Approvals(needed) if approvals.as_ref().is_some_and(|known| known.needed >= needed) => {}
                Effect::Approvals(needed) => approvals = Some(Approvals { needed, rule: case.rule.name.clone() }),
                Effect::MaxBatch(most) if count.is_some_and(|count| count <= most.size(count)) => {}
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
        Ok(Verdict { batch, approvals })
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
    fn is_about_minions(&self) -> bool {
        self.tgt.is_some() || self.more_than.is_some()
    }

    /// Going by all but the minions. `user` is `EAUTH:NAME`.
    fn holds_for(&self, subject: &Subject, user: &str, fun: &str, master: Option<&MasterName>) -> Option<bool> {
        let (call, any) = (subject.call, |globs: &[Glob], text: &str| globs.iter().any(|glob| glob.matches(text)));
        let is_client = |client: &&str| match call.client {
            Client::Local => *client == "local" || (*client == "ssh" && call.options.ssh.is_some()),
            Client::Runner => *client == "runner",
            Client::Wheel => *client == "wheel",
        };
        all([
            self.fun.as_ref().map(|globs| (!is_raw_shell(call)).then(|| any(globs, fun))),
            self.user.as_ref().map(|globs| Some(any(globs, user))),
            self.master.as_ref().map(|globs| master.map(|master| any(globs, master))),
            self.client.as_ref().map(|clients| Some(clients.iter().any(is_client))),
            self.during.as_ref().map(|periods| Some(periods.iter().any(|period| period.contains(subject.now)))),
            self.is_about_minions().then_some(Some(call.client == Client::Local)),
        ])
    }
}

/// Such a call can do what any function does.
fn is_raw_shell(call: &Call) -> bool {
    call.options.ssh.as_ref().is_some_and(|ssh| ssh.raw_shell)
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
