//! The minions, and which of them a target means.

use std::{collections::BTreeMap, io, path::Path, sync::Arc};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    grains,
    keys::{KeyState, Keys},
};
use crate::{
    engine::{EngineError, MinionRecord},
    model::{Expression, Target, TargetType},
    salt::{
        listed_minions,
        matcher::{self, Facts, Matcher, TargetError},
    },
};

pub struct Fleet {
    /// Sorted. Elsewhere a minion is its index in this list.
    ids: Vec<String>,
    /// The same for every minion, but for `id`.
    grains: Value,
    /// A digest of the grains.
    stamp: u64,
    pub keys: Keys,
}

#[derive(Default)]
pub struct Selection {
    pub minions: Vec<usize>,
    /// The names in a list that no accepted minion has.
    pub missing: Vec<String>,
}

impl Fleet {
    /// Blocks.
    pub fn open(minions: Option<u32>, data_dir: &Path) -> io::Result<Self> {
        let mut ids: Vec<_> = match minions {
            Some(count) => (1..=count).map(|number| format!("minion{number}")).collect(),
            None => vec![grains::host_name()],
        };
        ids.sort_unstable();
        let grains = grains::collect();
        Ok(Self {
            ids,
            stamp: xxhash_rust::xxh3::xxh3_64(grains.to_string().as_bytes()),
            grains,
            keys: Keys::open(data_dir)?,
        })
    }

    pub fn ids(&self) -> &[String] {
        &self.ids
    }

    pub fn names(&self, minions: &[usize]) -> impl Iterator<Item = String> {
        minions.iter().map(|&minion| self.ids[minion].clone())
    }

    pub fn grains(&self, id: &str) -> Value {
        let mut grains = self.grains.clone();
        grains["id"] = id.into();
        grains
    }

    pub fn stamps(&self) -> BTreeMap<String, u64> {
        self.names(&self.look_up_all().minions).map(|id| (id, self.stamp)).collect()
    }

    pub fn record(&self, id: &str) -> Option<MinionRecord> {
        let grains = || self.grains(id).as_object().map(Into::into);
        self.look_up([id]).missing.is_empty().then(|| MinionRecord { stamp: self.stamp, key: None, grains: grains() })
    }

    /// The accepted minions of a target. A list is looked up by name, so a batch's many short lists need no scan of the fleet.
    pub async fn select(self: &Arc<Self>, target: &Target) -> Result<Selection, EngineError> {
        let bad = |error: TargetError| EngineError::BadTarget(error.to_string());
        match (&target.tgt, target.tgt_type) {
            (Expression::List(ids), TargetType::List) => Ok(self.look_up(ids.iter().map(String::as_str))),
            (Expression::Text(ids), TargetType::List) => {
                matcher::check(target).map_err(bad)?;
                Ok(self.look_up(ids.split(',').filter(|id| !id.is_empty())))
            }
            (Expression::Text(id), TargetType::Glob) if !id.contains(['*', '?', '[']) => {
                Ok(Selection { missing: Vec::new(), ..self.look_up([id.as_str()]) })
            }
            (Expression::Text(all), TargetType::Glob) if all == "*" => Ok(self.look_up_all()),
            _ => {
                let fleet = self.clone();
                let found = matcher::evaluate(target.clone(), move |matcher| fleet.scan(matcher)).await.map_err(bad)?;
                let missing = self.look_up(listed_minions(target).iter().map(String::as_str)).missing;
                Ok(Selection { missing, ..found? })
            }
        }
    }

    fn look_up<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Selection {
        let keys = self.keys.states();
        let mut selection = Selection::default();
        for id in ids.into_iter().collect::<IndexSet<_>>() {
            match self.ids.binary_search_by(|known| known.as_str().cmp(id)) {
                Ok(minion) if keys.of(id) == KeyState::Accepted => selection.minions.push(minion),
                _ => selection.missing.push(id.to_owned()),
            }
        }
        selection
    }

    fn look_up_all(&self) -> Selection {
        let keys = self.keys.states();
        let accepted = (0..self.ids.len()).filter(|&minion| keys.of(&self.ids[minion]) == KeyState::Accepted);
        Selection { minions: accepted.collect(), missing: Vec::new() }
    }

    fn scan(&self, matcher: &Matcher) -> Result<Selection, EngineError> {
        let keys = self.keys.states();
        let pillar = json!({});
        let mut selection = Selection::default();
        let mut grains = matcher.needs_data().then(|| self.grains.clone());
        for (minion, id) in self.ids.iter().enumerate().filter(|(_, id)| keys.of(id) == KeyState::Accepted) {
            if let Some(grains) = &mut grains {
                grains["id"] = id.as_str().into();
            }
            let matched = matcher.matches(&Facts { id, grains: grains.as_ref(), pillar: Some(&pillar) });
            if matched.ok_or_else(|| EngineError::BadTarget(format!("too intricate to be matched against {id}")))? {
                selection.minions.push(minion);
            }
        }
        Ok(selection)
    }
}
