//! The one place that reads YAML, so that its limits hold everywhere.

use std::{collections::HashMap, ops::AddAssign};

use serde_json::Value;
pub use serde_saphyr::DuplicateKeyPolicy as RepeatedKeys;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{
    MAX_DEPTH,
    big_integers::{self, Syntax},
    yaml_scalar,
};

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
    // A request's size is checked with `measure`. Any other document is a file of the operator's.
    let unlimited = usize::MAX / 2;
    budget.max_events = unlimited;
    budget.max_nodes = unlimited;
    budget.max_total_scalar_bytes = unlimited;
    budget.max_anchors = unlimited;
    budget.max_aliases = unlimited;
    budget.max_merge_keys = unlimited;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_NODES;
    options.duplicate_keys = repeated;
    // A snippet could carry a password from the next line into an error message.
    options.with_snippet = false;
    let text = big_integers::quote(text.trim_start_matches('\u{feff}'), Syntax::Yaml);
    serde_saphyr::from_str_with_options(&yaml_scalar::respell(&text), options)
        .map_err(|error| BadYaml(error.to_string()))
}

/// What a document comes to, with its aliases expanded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    /// Lists, maps and scalars, without the keys of maps.
    pub values: usize,
    /// Of all scalars and keys.
    pub bytes: usize,
}

impl AddAssign for Size {
    fn add_assign(&mut self, other: Self) {
        *self = Self { values: self.values + other.values, bytes: self.bytes.saturating_add(other.bytes) };
    }
}

/// Measures a text without expanding it, as far as it is valid YAML.
pub fn measure(text: &str) -> Result<Size, BadYaml> {
    struct Collection {
        anchor: usize,
        /// The document's size where it began.
        start: Size,
        /// `None` for a list.
        expects_key: Option<bool>,
    }
    let mut total = Size::default();
    let mut from_aliases = 0;
    let mut open = Vec::<Collection>::new();
    let mut anchors = HashMap::<usize, Size>::new();
    for (event, _) in Parser::new_from_str(text.trim_start_matches('\u{feff}')).map_while(Result::ok) {
        let (anchor, size) = match &event {
            Event::Scalar { value, anchor_id, .. } => (*anchor_id, Size { values: 1, bytes: value.len() }),
            Event::Alias { anchor_id, .. } => {
                let size = anchors.get(anchor_id).copied().unwrap_or(Size { values: 1, bytes: 0 });
                from_aliases += size.values;
                (0, size)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                let expects_key = matches!(event, Event::MappingStart { .. }).then_some(true);
                open.push(Collection { anchor: *anchor_id, start: total, expects_key });
                total.values += 1;
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(Collection { anchor, start, .. }) = open.pop() else { break };
                let size = Size { values: total.values - start.values, bytes: total.bytes - start.bytes };
                total = start;
                (anchor, size)
            }
            _ => continue,
        };
        if from_aliases > MAX_ALIAS_NODES || anchors.len() > MAX_ALIAS_NODES {
            return Err(BadYaml(format!("it has more than {MAX_ALIAS_NODES} anchors, or nodes from aliases")));
        }
        if anchor != 0 {
            anchors.insert(anchor, size);
        }
        total += size;
        if let Some(Collection { expects_key: Some(expects_key), .. }) = open.last_mut() {
            total.values -= usize::from(*expects_key);
            *expects_key = !*expects_key;
        }
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_measures_the_same_with_aliases_as_written_out() {
        let size = Size { values: 11, bytes: 15 };
        assert_eq!(measure("a: &x {k: [&s abc, 1]}\nb: [*x, *s]").unwrap(), size);
        assert_eq!(measure("a: {k: [abc, 1]}\nb: [{k: [abc, 1]}, abc]").unwrap(), size);
    }
}
