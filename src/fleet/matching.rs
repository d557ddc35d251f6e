//! Finds the minions that a target means, by the matcher that judges calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use serde_json::Value;

use super::{
    Fleet,
    minion::Minion,
    texts::{Symbol, Texts},
};
use crate::{
    engine::EngineError,
    jobs::Channel,
    model::{Map, MasterName, Target},
    salt::matcher::{self, Facts, GrainTerm, Matcher},
};

/// The longest that a scan holds the index, and so keeps its writers waiting.
const TURN: Duration = Duration::from_millis(20);
/// How many answers one scan remembers.
const MAX_REMEMBERED: usize = 1 << 16;

/// Whether a target means each minion, by the minion's number. `None` where that cannot be told.
#[derive(Default)]
pub struct Verdicts {
    by_number: Vec<Option<bool>>,
    pub needs_grains: bool,
    pub needs_pillar: bool,
}

impl Verdicts {
    /// A minion that was added after the scan does not match.
    pub fn of(&self, minion: &Minion) -> Option<bool> {
        self.by_number.get(minion.number).copied().unwrap_or(Some(false))
    }

    fn set(&mut self, number: usize, verdict: Option<bool>) {
        if number >= self.by_number.len() {
            self.by_number.resize(number + 1, Some(false));
        }
        self.by_number[number] = verdict;
    }

    /// Adds the verdicts on other masters' minions.
    fn add(&mut self, other: Self) {
        self.needs_grains = self.needs_grains || other.needs_grains;
        self.needs_pillar = self.needs_pillar || other.needs_pillar;
        if self.by_number.is_empty() {
            self.by_number = other.by_number;
            return;
        }
        let news = other.by_number.into_iter().enumerate().filter(|(_, verdict)| *verdict != Some(false));
        news.for_each(|(number, verdict)| self.set(number, verdict));
    }
}

/// A term depends on one grain, whose value thousands of minions share. So it is tried once on each value.
#[derive(Default)]
struct Answers {
    generation: u64,
    /// By term: the grain that it reads, if that is just one, and the symbol of that grain's name.
    grains: HashMap<usize, Option<(String, Option<Symbol>)>>,
    by_value: HashMap<(usize, Symbol), Option<bool>>,
}

impl Answers {
    fn of(&mut self, term: GrainTerm, minion: &Minion, texts: &Texts) -> Option<bool> {
        if self.generation != texts.generation || self.by_value.len() > MAX_REMEMBERED {
            *self = Self { generation: texts.generation, ..Self::default() };
        }
        let grains = minion.grains.as_ref()?;
        let read = || term.grain().map(|name| (name.to_owned(), texts.find(name)));
        let Some((name, symbol)) = self.grains.entry(term.id()).or_insert_with(read) else {
            let all = texts.grains(grains).values.into_iter().map(|(name, value)| (name, value.parse()));
            return term.matches(&all.collect()).filter(|matches| *matches || !grains.is_cut);
        };
        let Some(value) = symbol.and_then(|name| grains.get(name)) else {
            return (!grains.is_cut).then_some(false);
        };
        let answer = || term.matches(&Value::Object(Map::from_iter([(name.clone(), texts.json(value).parse())])));
        *self.by_value.entry((term.id(), value)).or_insert_with(answer)
    }
}

impl Fleet {
    /// It fails only if no master takes the target. The minions of one that cannot be asked are left undecided.
    pub(super) async fn verdicts(
        self: &Arc<Self>,
        target: &Target,
        masters: &[MasterName],
    ) -> Result<Verdicts, EngineError> {
        let mut expansions = Vec::<(Target, Vec<MasterName>)>::new();
        let mut errors = Vec::new();
        match matcher::expand_nodegroups(target, &Map::new()) {
            Ok(plain) => expansions.push((plain, masters.to_vec())),
            Err(_) => {
                for master in masters {
                    match self.jobs.expand(master, target.clone()).await {
                        Ok(expanded) => expansions.push((expanded, vec![master.clone()])),
                        Err(error) => errors.push((master.clone(), error)),
                    }
                }
            }
        }
        let mut verdicts = Verdicts::default();
        for (target, masters) in expansions {
            let fleet = self.clone();
            let scanned = masters.clone();
            let found = matcher::evaluate(target.clone(), move |matcher| fleet.scan(matcher, &scanned)).await?;
            if !found.needs_pillar {
                verdicts.add(found);
                continue;
            }
            // Pillar is not kept, so only its master can tell.
            for master in masters {
                match self.jobs.history.resolve(&master, target.clone()).await {
                    Ok(ids) => verdicts.add(self.decide(master, move |id| Some(ids.contains(id))).await),
                    Err(error) => errors.push((master, error)),
                }
            }
            verdicts.add(found);
        }
        if errors.len() == masters.len()
            && let Some((_, error)) = errors.first()
        {
            return Err(error.clone());
        }
        // A nodegroup that a master lacks means none of its minions.
        for (master, _) in errors.into_iter().filter(|(_, error)| !matches!(error, EngineError::BadTarget(_))) {
            verdicts.add(self.decide(master, |_| None).await);
        }
        Ok(verdicts)
    }

    async fn decide(
        self: &Arc<Self>,
        master: MasterName,
        verdict: impl Fn(&str) -> Option<bool> + Send + 'static,
    ) -> Verdicts {
        self.read(move |index| {
            let mut verdicts = Verdicts::default();
            for (id, minions) in index.after(None) {
                let own = minions.iter().filter(|minion| minion.master == master && minion.key.is_accepted);
                own.for_each(|minion| verdicts.set(minion.number, verdict(id)));
            }
            verdicts
        })
        .await
    }

    /// It blocks. A slow target lets go of the index now and then.
    fn scan(&self, matcher: &Matcher, masters: &[MasterName]) -> Verdicts {
        let mut verdicts = Verdicts {
            needs_grains: matcher.needs_grains(),
            needs_pillar: matcher.needs_pillar(),
            by_number: Vec::new(),
        };
        let has_syndics = |master: &&MasterName| self.jobs.masters().capabilities(master).syndic_wait.is_some();
        let above_syndics: Vec<_> = masters.iter().filter(has_syndics).collect();
        // A minion below a syndic has no key here, and gets calls all the same.
        let takes_calls = |minion: &&Minion| match minion.key.is_accepted {
            true => masters.contains(&minion.master),
            false => minion.contact.channel == Channel::Master && above_syndics.contains(&&minion.master),
        };
        let mut answers = Answers::default();
        let mut after = None::<String>;
        while !verdicts.needs_pillar && !matcher.is_out_of_time() {
            let index = self.index.read();
            let began = Instant::now();
            let paused_at = index.after(after.as_deref()).enumerate().find(|(count, (id, minions))| {
                for minion in minions.iter().filter(takes_calls) {
                    let facts = Facts { id, grains: None, pillar: None };
                    verdicts.set(
                        minion.number,
                        matcher.matches_by(&facts, &mut |term| answers.of(term, minion, &index.texts)),
                    );
                }
                count % 32 == 31 && began.elapsed() > TURN
            });
            match paused_at {
                Some((_, (id, _))) => after = Some(id.to_owned()),
                None => break,
            }
        }
        verdicts
    }
}
