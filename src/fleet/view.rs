//! The part of the fleet that a viewer may see and a filter lets through.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Fleet,
    contact::Presence,
    index::Index,
    matching::Verdicts,
    minion::{Minion, Run},
    packages::{Holder, Matches, PackageFilter},
    texts::{Symbol, Texts},
};
use crate::{
    identity::Principal,
    jobs::JobError,
    model::{MasterChoice, MasterName, Target, Timestamp},
    salt::{
        matcher::traverse,
        packages::Order,
        state_run::{Faults, Health},
    },
};

/// A caller who may run one of these functions on a minion may see the stored data that it would return.
const GRAINS: &str = "grains.items";
const PILLAR: &str = "pillar.items";
const PACKAGES: &str = "pkg.list_pkgs";

/// Every field that is set must hold.
#[derive(Default)]
pub struct Filter {
    pub target: Option<Target>,
    pub master: Option<MasterName>,
    pub presence: Option<Presence>,
    pub health: Option<Health>,
    /// Last heard before this, or never.
    pub seen_before: Option<Timestamp>,
    /// A part of the id, in any letter case.
    pub search: Option<String>,
    /// A grain's path, and one of its [values](values_at) as [text](text_of).
    pub grain: Option<(String, String)>,
    /// The id and the SLS of a state that failed or drifted.
    pub state: Option<String>,
    pub sls: Option<String>,
    pub package: Option<PackageFilter>,
}

/// The minions that some permissions cover.
pub(super) enum Cover {
    All,
    /// Those that any of these targets means.
    Targets(Vec<Arc<Verdicts>>),
}

impl Cover {
    pub fn has(&self, minion: &Minion) -> bool {
        match self {
            Self::All => true,
            Self::Targets(targets) => targets.iter().any(|verdicts| verdicts.of(minion) == Some(true)),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Targets(targets) if targets.is_empty())
    }
}

/// What the viewer may see of one master's minions.
pub(super) struct Scope {
    pub master: MasterName,
    /// `None` for saltgate itself.
    viewer: Option<Principal>,
    reach: Cover,
    pub grains: Cover,
    pillar: Cover,
    packages: Cover,
    /// Embedded minions are up for as long as their replica is.
    embedded: Option<Presence>,
}

impl Scope {
    pub fn shows_grains_of(&self, minion: &Minion) -> bool {
        self.master == minion.master && self.grains.has(minion)
    }
}

/// The grain `os_family` and those of its values that mean rpm, as far as any minion has them.
#[derive(Clone, Copy)]
pub(super) struct Families {
    grain: Option<Symbol>,
    rpm: [Option<Symbol>; Order::RPM_FAMILIES.len()],
}

impl Families {
    fn new(texts: &Texts) -> Self {
        Self {
            grain: texts.find("os_family"),
            rpm: Order::RPM_FAMILIES.map(|family| texts.find(&format!("\"{family}\""))),
        }
    }

    pub fn holder(self, minion: &Minion) -> Holder {
        let grains = minion.grains.as_ref().filter(|_| self.rpm.iter().any(Option::is_some));
        let family = grains.zip(self.grain).and_then(|(grains, name)| grains.get(name));
        let order = if family.is_some() && self.rpm.contains(&family) { Order::Rpm } else { Order::Dpkg };
        Holder { number: minion.number, order }
    }
}

pub struct View {
    pub(super) fleet: Arc<Fleet>,
    pub(super) scopes: Vec<Scope>,
    filter: Filter,
    target: Option<Verdicts>,
    now: Timestamp,
}

/// A minion as the viewer sees it.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub minion: &'a Minion,
    pub scope: &'a Scope,
    pub presence: (Presence, Option<Timestamp>),
    /// Whether the target means it.
    verdict: Option<bool>,
}

impl<'a> Entry<'a> {
    /// Only for someone who may see its job.
    pub fn run(&self) -> Option<&'a Run> {
        let sees = |run: &&Run| {
            let is_own = |viewer: &Principal| viewer.owns(run.about.owner.as_ref(), run.about.jid.time());
            self.scope.viewer.as_ref().is_none_or(|viewer| viewer.sees_everyone() || is_own(viewer))
        };
        self.minion.run.as_deref().filter(sees)
    }

    /// The value of a top-level grain, for someone who may see it.
    pub fn grain(&self, name: Option<Symbol>) -> Option<Symbol> {
        self.minion.grains.as_ref().filter(|_| self.scope.grains.has(self.minion))?.get(name?)
    }

    /// Whether any of its packages are known, and the viewer may see them. What is older than the removal of its key may
    /// be of another host.
    pub fn has_packages(&self) -> bool {
        let Minion { packages, key, .. } = self.minion;
        packages.fingerprint != 0 && packages.listed_at >= key.removed_at && self.scope.packages.has(self.minion)
    }

    pub fn packages_listed_at(&self) -> Option<Timestamp> {
        super::contact::ever(self.minion.packages.listed_at).filter(|_| self.has_packages())
    }

    /// Whether both are one minion, which has several masters.
    pub fn is_same(&self, other: &Minion) -> bool {
        self.minion.key.digest.is_some() && self.minion.key.digest == other.key.digest
    }

    /// Of one minion's masters, the one with the highest rank stands for all.
    fn rank(&self) -> impl Ord {
        let ran_at = self.minion.run.as_ref().map(|run| run.about.ended_at);
        (self.verdict == Some(true), self.presence.0 == Presence::Up, ran_at, std::cmp::Reverse(&self.minion.master))
    }
}

/// The value at the rest of a grain's path, given the top-level grain's. Each item of a list counts by itself.
pub(super) fn values_at(path: &str, top: Value) -> Vec<Value> {
    match path.split_once(':').map_or(Some(&top), |(_, rest)| traverse(&top, rest, ":")) {
        Some(Value::Array(items)) => items.clone(),
        found => Vec::from_iter(found.cloned()),
    }
}

pub(super) fn top_of(path: &str) -> &str {
    path.split_once(':').map_or(path, |(top, _)| top)
}

pub(super) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn faults_of(symbol: Symbol, texts: &Texts) -> Faults {
    serde_json::from_str(texts.text(symbol)).unwrap_or_default()
}

impl Fleet {
    /// A view for a reply that shows packages.
    pub async fn view_of_packages(self: &Arc<Self>, viewer: &Principal, filter: Filter) -> Result<Arc<View>, JobError> {
        let view = self.view(viewer, filter, false).await?;
        self.prepare_packages(viewer, &view.scopes).await.map(|()| view)
    }

    async fn prepare_packages(self: &Arc<Self>, viewer: &Principal, scopes: &[Scope]) -> Result<(), JobError> {
        if scopes.iter().all(|scope| scope.packages.is_empty()) {
            return Err(JobError::denied(
                viewer,
                "read packages, or filter by them",
                &format!("that takes {PACKAGES}"),
            ));
        }
        self.catch_up_with_packages().await
    }

    /// `reads_grains` says that the reply will show grains, or count minions by one.
    pub async fn view(
        self: &Arc<Self>,
        viewer: &Principal,
        mut filter: Filter,
        reads_grains: bool,
    ) -> Result<Arc<View>, JobError> {
        let choice = MasterChoice::One(filter.master.clone().unwrap_or_else(MasterName::several));
        let viewers = self.policy.reach.on_masters(viewer, Some(&choice))?;
        self.catch_up().await?;
        let masters = Vec::from_iter(viewers.iter().map(|there| there.master().clone()));
        let target = match &filter.target {
            Some(target) => Some(self.verdicts(target, &masters).await?),
            None => None,
        };
        let needs_pillar = target.as_ref().is_some_and(|target| target.needs_pillar);
        let needs_grains =
            reads_grains || filter.grain.is_some() || target.as_ref().is_some_and(|target| target.needs_grains);

        let mut known = HashMap::new();
        let mut scopes = Vec::new();
        for there in viewers {
            let reach = self.cover(there.reach(), &masters, &mut known).await;
            let grains = self.cover(there.reach_of(GRAINS), &masters, &mut known).await;
            let pillar = self.cover(there.reach_of(PILLAR).filter(|_| needs_pillar), &masters, &mut known).await;
            let packages = self.cover(there.reach_of(PACKAGES), &masters, &mut known).await;
            let master = there.master().clone();
            scopes.push(Scope {
                embedded: self.embedded(&master),
                master,
                viewer: Some(there),
                reach,
                grains,
                pillar,
                packages,
            });
        }
        let has_none = |cover: fn(&Scope) -> &Cover| scopes.iter().all(|scope| cover(scope).is_empty());
        if needs_grains && has_none(|scope| &scope.grains) {
            return Err(JobError::denied(viewer, "read grains, or filter by them", &format!("that takes {GRAINS}")));
        } else if needs_pillar && has_none(|scope| &scope.pillar) {
            return Err(JobError::denied(viewer, "filter by pillar", &format!("that takes {PILLAR}")));
        }
        if filter.package.is_some() {
            self.prepare_packages(viewer, &scopes).await?;
        }
        filter.search = filter.search.map(|text| text.to_lowercase());
        Ok(Arc::new(View { fleet: self.clone(), scopes, filter, target, now: Timestamp::now() }))
    }

    /// All of one master's minions, for saltgate's own use.
    pub(super) fn view_of(self: &Arc<Self>, master: MasterName) -> Arc<View> {
        let reach = Cover::All;
        let grains = Cover::All;
        let pillar = Cover::All;
        let scope = Scope {
            embedded: self.embedded(&master),
            master,
            viewer: None,
            reach,
            grains,
            pillar,
            packages: Cover::All,
        };
        Arc::new(View {
            fleet: self.clone(),
            scopes: vec![scope],
            filter: Filter::default(),
            target: None,
            now: Timestamp::now(),
        })
    }

    fn embedded(&self, master: &MasterName) -> Option<Presence> {
        let masters = self.jobs.masters();
        let is_running = || !masters.routes(&master.clone().into()).is_empty();
        (!masters.capabilities(master).outlives_gateway)
            .then(|| if is_running() { Presence::Up } else { Presence::Down })
    }

    /// A permission whose target cannot be resolved covers no minion.
    async fn cover(
        self: &Arc<Self>,
        targets: Option<Vec<&Target>>,
        masters: &[MasterName],
        known: &mut HashMap<Target, Arc<Verdicts>>,
    ) -> Cover {
        let Some(targets) = targets else { return Cover::All };
        let mut all = Vec::new();
        for target in targets {
            if !known.contains_key(target) {
                known.insert(target.clone(), Arc::new(self.verdicts(target, masters).await.unwrap_or_default()));
            }
            all.extend(known.get(target).cloned());
        }
        Cover::Targets(all)
    }
}

/// One pass over the index. It remembers what the filter says of each text that minions share.
pub(super) struct Pass<'a> {
    view: &'a View,
    texts: &'a Texts,
    grain: Option<Symbol>,
    pub families: Families,
    /// Of the filter's package.
    packages: Option<Matches<'a>>,
    passes_grain: HashMap<Symbol, bool>,
    passes_state: HashMap<Symbol, bool>,
    /// How many minions pass the rest of the filter, while it is unknown whether the target matches them, or
    /// whether they have the package.
    pub undecided: usize,
    /// How many fail the filter of packages only for their version's epoch.
    pub higher_epoch: u64,
}

impl<'a> Pass<'a> {
    pub fn new(view: &'a View, index: &'a Index) -> Self {
        let texts = &index.texts;
        let grain = view.filter.grain.as_ref().and_then(|(path, _)| texts.find(top_of(path)));
        Self {
            view,
            texts,
            grain,
            families: Families::new(texts),
            packages: view.filter.package.as_ref().map(|filter| Matches::new(&index.packages, filter)),
            passes_grain: HashMap::new(),
            passes_state: HashMap::new(),
            undecided: 0,
            higher_epoch: 0,
        }
    }

    /// Calls `take` for each minion of this id that is in the view.
    pub fn each(&mut self, id: &str, minions: &'a [Minion], mut take: impl FnMut(Entry<'a>)) {
        for minion in minions {
            let Some(entry) = self.entry(minion) else { continue };
            let others = minions.iter().filter(|other| other.number != minion.number && entry.is_same(other));
            if others.filter_map(|other| self.entry(other)).any(|other| other.rank() > entry.rank())
                || !self.passes(id, &entry)
            {
                continue;
            }
            match (entry.verdict, self.has_package(&entry)) {
                (_, Some(false)) => self.higher_epoch += u64::from(self.is_above_by_epoch(&entry)),
                (Some(_), Some(true)) => take(entry),
                _ => self.undecided += 1,
            }
        }
    }

    /// `None` if its list of packages is not known.
    fn has_package(&self, entry: &Entry) -> Option<bool> {
        let Some(matches) = &self.packages else { return Some(true) };
        let has_it = entry.has_packages() && matches.has(self.families.holder(entry.minion));
        (has_it || entry.packages_listed_at().is_some()).then_some(has_it)
    }

    fn is_above_by_epoch(&self, entry: &Entry) -> bool {
        let is_above = |matches: &Matches| matches.is_above_by_epoch(self.families.holder(entry.minion));
        self.packages.as_ref().is_some_and(is_above)
    }

    /// The versions of each of a minion's packages that pass the filter, if it has one.
    pub fn packages_of(&self, minion: &Minion) -> Option<BTreeMap<String, Vec<String>>> {
        let mut packages = BTreeMap::<_, Vec<_>>::new();
        for own in self.packages.as_ref()?.of(self.families.holder(minion)) {
            packages.entry(own.name.to_string()).or_default().push(own.version.to_string());
        }
        Some(packages)
    }

    /// `None` if the viewer may not know of it, or the target does not mean it.
    fn entry(&self, minion: &'a Minion) -> Option<Entry<'a>> {
        let scope = self.view.scopes.iter().find(|scope| scope.master == minion.master)?;
        let verdict = match &self.view.target {
            None => Some(true),
            // Whether the target matches would reveal data that the viewer may not see.
            Some(target) if (target.needs_grains && !scope.grains.has(minion)) || !scope.pillar.has(minion) => None,
            Some(target) => target.of(minion),
        };
        if verdict == Some(false) || !minion.is_listed() || !scope.reach.has(minion) {
            return None;
        }
        let embedded = scope.embedded.filter(|_| minion.key.is_accepted).map(|presence| (presence, None));
        Some(Entry {
            minion,
            scope,
            verdict,
            presence: embedded.unwrap_or_else(|| minion.contact.presence(self.view.now)),
        })
    }

    fn passes(&mut self, id: &str, entry: &Entry) -> bool {
        let filter = &self.view.filter;
        let texts = self.texts;
        let has_value = |(path, wanted): &(String, String)| {
            let has = |top| values_at(path, texts.json(top).parse()).iter().any(|value| text_of(value) == *wanted);
            entry.grain(self.grain).is_some_and(|top| *self.passes_grain.entry(top).or_insert_with(|| has(top)))
        };
        let has_state = |run: &Run| {
            let is_wanted =
                |wanted: &Option<String>, text: &String| wanted.as_ref().is_none_or(|wanted| wanted == text);
            *self.passes_state.entry(run.faults).or_insert_with(|| {
                let states = faults_of(run.faults, texts).states;
                states.iter().any(|state| is_wanted(&filter.state, &state.id) && is_wanted(&filter.sls, &state.sls))
            })
        };
        filter.presence.is_none_or(|presence| entry.presence.0 == presence)
            && filter.health.is_none_or(|health| entry.minion.health() == health)
            && filter
                .seen_before
                .is_none_or(|time| entry.minion.contact.heard.max(entry.minion.contact.returned) < time)
            && filter.search.as_ref().is_none_or(|part| id.to_lowercase().contains(part))
            && filter.grain.as_ref().is_none_or(has_value)
            && ((filter.state.is_none() && filter.sls.is_none()) || entry.run().is_some_and(has_state))
    }
}
