//! The minions, and which of them a target means.

use std::{io, path::Path, sync::Arc};

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    grains,
    keys::{KeyState, Keys},
};
use crate::{
    engine::EngineError,
    model::{
        Expression, Map, Target, TargetType,
        matcher::{Facts, Matcher},
    },
};

pub struct Fleet {
    /// Sorted. A minion is known by its place here.
    ids: Vec<String>,
    /// The same for every minion, but for `id`.
    grains: Value,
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
        Ok(Self { ids, grains: grains::collect(), keys: Keys::open(data_dir)? })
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

    /// The accepted minions of a target. Names are looked up, so a batch's many small lists stay linear in all.
    pub async fn select(self: &Arc<Self>, target: &Target) -> Result<Selection, EngineError> {
        match (&target.tgt, target.tgt_type) {
            (Expression::List(ids), TargetType::List) => Ok(self.look_up(ids.iter().map(String::as_str))),
            (Expression::Text(ids), TargetType::List) => Ok(self.look_up(ids.split(',').filter(|id| !id.is_empty()))),
            (Expression::Text(id), TargetType::Glob) if !id.contains(['*', '?', '[']) => {
                Ok(Selection { missing: Vec::new(), ..self.look_up([id.as_str()]) })
            }
            (Expression::Text(all), TargetType::Glob) if all == "*" => self.scan(target),
            _ => {
                let (fleet, target) = (self.clone(), target.clone());
                tokio::task::spawn_blocking(move || fleet.scan(&target)).await.map_err(|_| super::stopping())?
            }
        }
    }

    fn look_up<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> Selection {
        let (keys, mut selection) = (self.keys.states(), Selection::default());
        for id in ids.into_iter().collect::<IndexSet<_>>() {
            match self.ids.binary_search_by(|known| known.as_str().cmp(id)) {
                Ok(minion) if keys.of(id) == KeyState::Accepted => selection.minions.push(minion),
                _ => selection.missing.push(id.to_owned()),
            }
        }
        selection
    }

    fn scan(&self, target: &Target) -> Result<Selection, EngineError> {
        let matcher = Matcher::new(target, &Map::new()).map_err(|error| EngineError::BadTarget(error.to_string()))?;
        let (keys, pillar, mut selection) = (self.keys.states(), json!({}), Selection::default());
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
