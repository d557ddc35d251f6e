//! What a view of the fleet gives: pages of minions, counts, and the states that fail.

mod gauges;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use smallvec::SmallVec;
use utoipa::ToSchema;

use super::{
    contact::{Presence, ever},
    minion::Minion,
    texts::Texts,
    view::{Entry, Pass, View, faults_of, text_of, top_of, values_at},
};
use crate::{
    model::{Jid, Json, MasterName, Timestamp},
    salt::{
        matcher::traverse,
        state_run::{Health, StateFault},
    },
};

/// How many of a state's minions are named.
const NAMED_MINIONS: usize = 20;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = MinionFacts)]
pub struct MinionReport {
    pub id: String,
    /// A minion that has several masters is listed once, with one of them.
    pub master: MasterName,
    /// Whether the master has accepted its key. A masterless minion has none.
    pub accepted: bool,
    /// When its latest stored return came.
    #[schema(required)]
    pub last_seen: Option<Timestamp>,
    /// When it last gave any sign of life.
    #[schema(required)]
    pub last_heard: Option<Timestamp>,
    pub presence: Presence,
    #[schema(required)]
    pub presence_since: Option<Timestamp>,
    pub health: Health,
    /// Its last highstate. `null` also if you may not see that job.
    #[schema(required)]
    pub last_state_run: Option<RunReport>,
    /// A list has only those that it was asked for. `null` if the master has none, or you may not see them.
    #[serde(deserialize_with = "read_grains")]
    #[schema(required, value_type = Option<BTreeMap<String, Value>>)]
    pub grains: Option<BTreeMap<String, Json>>,
    /// Its grains were too large, and the largest are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub grains_cut: bool,
    /// When it last listed its packages. Changes since then are known as far as a `pkg` function or state made them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub packages_listed_at: Option<Timestamp>,
    /// In a list that is filtered by a package: the versions that pass the filter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub packages: Option<BTreeMap<String, Vec<String>>>,
    /// Whether another master has a different minion with this id.
    #[serde(skip)]
    pub has_namesake: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = StateRun)]
pub struct RunReport {
    pub jid: Jid,
    pub ended_at: Timestamp,
    pub test: bool,
    /// How many states changed something, or in a test would.
    pub changed: u32,
    pub failed: u32,
    /// Why no state ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub error: Option<String>,
    /// The first 100 that failed or drifted. A list leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub states: Vec<StateFault>,
}

/// Through a tree, since a report is flattened into a reply, where [`Json`] cannot read raw text.
fn read_grains<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<BTreeMap<String, Json>>, D::Error> {
    let grains = Option::<BTreeMap<String, Value>>::deserialize(deserializer)?;
    Ok(grains.map(|grains| grains.into_iter().map(|(name, value)| (name, Json::from(&value))).collect()))
}

/// The minions of one page, and the counts over all pages.
#[derive(Default)]
pub struct Listing {
    pub items: Vec<MinionReport>,
    pub next: Option<String>,
    pub total: usize,
    pub undecided: usize,
    pub higher_epoch: u64,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[schema(as = FleetSummary)]
pub struct Summary {
    pub total: usize,
    /// How many more the target may or may not mean: their grains are not known, or not yours to see.
    pub undecided: usize,
    pub presence: PresenceCounts,
    pub health: HealthCounts,
    /// By the grain that was asked for, the largest first.
    pub groups: Vec<Group>,
    /// How many groups there are, with those beyond the limit.
    pub total_groups: usize,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct PresenceCounts {
    pub up: usize,
    pub down: usize,
    pub unknown: usize,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct HealthCounts {
    pub in_sync: usize,
    pub drifted: usize,
    pub failed: usize,
    pub unknown: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = GrainGroup)]
pub struct Group {
    /// `null` for the minions that lack the grain. A minion counts once for each item of a list.
    pub value: Value,
    pub count: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateCount {
    #[serde(flatten)]
    pub state: StateFault,
    pub count: usize,
    /// The first 20, by id.
    pub minions: BTreeSet<String>,
}

/// With `wanted`, it has only those grains, and no states.
fn report(id: &str, entry: Entry, others: &[Minion], texts: &Texts, wanted: Option<&[String]>) -> MinionReport {
    let Entry { minion, presence: (presence, presence_since), .. } = entry;
    let known = minion.grains.as_ref().filter(|_| entry.scope.grains.has(minion));
    let grain = |path: &String| {
        let top = texts.json(entry.grain(texts.find(top_of(path)))?);
        let Some((_, rest)) = path.split_once(':') else { return Some((path.clone(), top)) };
        Some((path.clone(), traverse(&top.parse(), rest, ":")?.into()))
    };
    let last_state_run = entry.run().map(|run| {
        let about = &run.about;
        let faults = faults_of(run.faults, texts);
        RunReport {
            jid: about.jid.clone(),
            ended_at: about.ended_at,
            test: about.verdict.test,
            changed: about.verdict.changed,
            failed: about.verdict.failed,
            error: faults.error,
            states: if wanted.is_none() { faults.states } else { Vec::new() },
        }
    });
    MinionReport {
        id: id.to_owned(),
        master: minion.master.clone(),
        accepted: minion.key.is_accepted,
        last_seen: ever(minion.contact.returned),
        last_heard: ever(minion.contact.heard),
        presence,
        presence_since,
        health: minion.health(),
        last_state_run,
        grains: known.map(|all| {
            wanted.map_or_else(|| texts.grains(all).values, |paths| paths.iter().filter_map(grain).collect())
        }),
        grains_cut: known.is_some_and(|grains| grains.is_cut),
        packages_listed_at: entry.packages_listed_at(),
        packages: None,
        has_namesake: others
            .iter()
            .any(|other| other.number != minion.number && other.is_listed() && !entry.is_same(other)),
    }
}

impl View {
    /// The minions after an id, with these grains. Those that share an id stay on one page. With `counts`, it reads the
    /// whole fleet to fill in `total` and `undecided`.
    pub async fn page(
        self: &Arc<Self>,
        after: Option<String>,
        limit: usize,
        grains: Arc<[String]>,
        counts: bool,
    ) -> Listing {
        let view = self.clone();
        let page = self.fleet.read(move |index| {
            let mut page = Listing::default();
            let mut pass = Pass::new(&view, index);
            for (id, minions) in index.after(after.as_deref().filter(|_| !counts)) {
                let is_due = page.next.is_none() && Some(id) > after.as_deref();
                let before = page.items.len();
                let mut due = SmallVec::<[_; 1]>::new();
                pass.each(id, minions, |entry| {
                    page.total += 1;
                    due.extend(is_due.then_some(entry));
                });
                page.items.extend(due.into_iter().map(|entry| MinionReport {
                    packages: pass.packages_of(entry.minion),
                    ..report(id, entry, minions, &index.texts, Some(&grains))
                }));
                if is_due && before > 0 && page.items.len() > before.max(limit) {
                    page.items.truncate(before);
                    page.next = page.items.last().map(|last| last.id.clone());
                    if !counts {
                        break;
                    }
                }
            }
            Listing { undecided: pass.undecided, higher_epoch: pass.higher_epoch, ..page }
        });
        page.await
    }

    /// If several masters have a minion with this id, it gives that of the first master.
    pub async fn minion(self: &Arc<Self>, id: String) -> Option<MinionReport> {
        let view = self.clone();
        let found = self.fleet.read(move |index| {
            let minions = index.named(&id);
            let mut first = None;
            Pass::new(&view, index).each(&id, minions, |entry| first = first.or(Some(entry)));
            first.map(|entry| report(&id, entry, minions, &index.texts, None))
        });
        found.await
    }

    /// `by` is a grain's path.
    pub async fn summary(self: &Arc<Self>, by: Option<String>, limit: usize) -> Summary {
        let view = self.clone();
        let summary = self.fleet.read(move |index| {
            let mut summary = Summary::default();
            let mut pass = Pass::new(&view, index);
            let mut tops = foldhash::HashMap::<_, usize>::default();
            let name = by.as_deref().and_then(|path| index.texts.find(top_of(path)));
            for (id, minions) in index.after(None) {
                pass.each(id, minions, |entry| {
                    summary.count(&entry);
                    *tops.entry(entry.grain(name)).or_default() += 1;
                });
            }
            let mut groups = HashMap::<Value, usize>::new();
            for (path, (top, count)) in by.iter().flat_map(|path| tops.iter().map(move |top| (path, top))) {
                let values =
                    top.map(|top| values_at(path, index.texts.json(top).parse())).filter(|values| !values.is_empty());
                for value in indexmap::IndexSet::<_>::from_iter(values.unwrap_or_else(|| vec![Value::Null])) {
                    *groups.entry(value).or_default() += count;
                }
            }
            summary.groups = groups.into_iter().map(|(value, count)| Group { value, count }).collect();
            summary.groups.sort_by_cached_key(|group| (Reverse(group.count), text_of(&group.value)));
            summary.total_groups = summary.groups.len();
            summary.undecided = pass.undecided;
            summary.groups.truncate(limit);
            summary
        });
        summary.await
    }

    /// Failed states first, and then those with the most minions.
    pub async fn states(self: &Arc<Self>, limit: usize) -> Vec<StateCount> {
        let view = self.clone();
        let states = self.fleet.read(move |index| {
            let mut pass = Pass::new(&view, index);
            let mut by_faults = HashMap::<_, (usize, Vec<&str>)>::new();
            for (id, minions) in index.after(None) {
                pass.each(id, minions, |entry| {
                    if entry.minion.health() != Health::InSync
                        && let Some(run) = entry.run()
                    {
                        let (count, ids) = by_faults.entry(run.faults).or_default();
                        *count += 1;
                        ids.extend((ids.len() < NAMED_MINIONS).then_some(id));
                    }
                });
            }
            let mut by_state = BTreeMap::<_, (usize, BTreeSet<&str>)>::new();
            for (faults, (count, ids)) in by_faults {
                for state in faults_of(faults, &index.texts).states {
                    let (all, named) = by_state.entry(state).or_default();
                    *all += count;
                    named.extend(&ids);
                }
            }
            let mut states = Vec::from_iter(by_state);
            states.sort_by_key(|(state, (count, _))| (state.status, Reverse(*count)));
            let counted = states.into_iter().take(limit).map(|(state, (count, ids))| StateCount {
                state,
                count,
                minions: ids.into_iter().take(NAMED_MINIONS).map(str::to_owned).collect(),
            });
            counted.collect()
        });
        states.await
    }
}

impl Summary {
    fn count(&mut self, entry: &Entry) {
        self.total += 1;
        *match entry.presence.0 {
            Presence::Up => &mut self.presence.up,
            Presence::Down => &mut self.presence.down,
            Presence::Unknown => &mut self.presence.unknown,
        } += 1;
        *match entry.minion.health() {
            Health::InSync => &mut self.health.in_sync,
            Health::Drifted => &mut self.health.drifted,
            Health::Failed => &mut self.health.failed,
            Health::Unknown => &mut self.health.unknown,
        } += 1;
    }
}
