//! A minion's grains, cut to a size that is safe to keep. The minion writes them itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::matcher::traverse;
use crate::model::{Json, Map};

const MAX_BYTES: usize = 64 << 10;
const MAX_NAMES: usize = 1000;

/// Its JSON form is stored.
#[derive(Debug, Serialize, Deserialize)]
pub struct Grains {
    pub values: BTreeMap<String, Json>,
    /// Whether the largest grains were left out, to fit the size limit.
    pub is_cut: bool,
}

impl From<&Map> for Grains {
    fn from(grains: &Map) -> Self {
        let size = |(name, value): &(String, Json)| name.len() + value.text().len();
        let mut all: Vec<_> = grains.iter().map(|(name, value)| (name.clone(), Json::from(value))).collect();
        all.sort_by_key(size);
        let mut bytes = 0;
        let fitting = all.into_iter().take(MAX_NAMES).take_while(|grain| {
            bytes += size(grain);
            bytes <= MAX_BYTES
        });
        let values: BTreeMap<_, _> = fitting.collect();
        Self { is_cut: values.len() < grains.len(), values }
    }
}

/// A nested grain is a path, with colons.
pub fn is_grain_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(char::is_control)
}

/// The value at a grain's path as text, given the value of its top-level grain.
pub fn grain_at(path: &str, top: &Value) -> Option<String> {
    let value = path.split_once(':').map_or(Some(top), |(_, rest)| traverse(top, rest, ":"))?;
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
