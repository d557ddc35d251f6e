//! The one place that reads YAML, so that its limits hold everywhere.

use serde_json::Value;
pub use serde_saphyr::DuplicateKeyPolicy as RepeatedKeys;

use super::MAX_DEPTH;

/// The most nodes that aliases may add to a document.
const MAX_ALIAS_NODES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadYaml(String);

/// Reads one document. A repeated key is an error.
pub fn parse(text: &str) -> Result<Value, BadYaml> {
    parse_as(text, RepeatedKeys::Error)
}

pub fn parse_as<T: serde::de::DeserializeOwned>(text: &str, repeated: RepeatedKeys) -> Result<T, BadYaml> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_NODES;
    options.duplicate_keys = repeated;
    // A snippet could carry a password from the next line into an error message.
    options.with_snippet = false;
    serde_saphyr::from_str_with_options(text.trim_start_matches('\u{feff}'), options)
        .map_err(|error| BadYaml(error.to_string()))
}
