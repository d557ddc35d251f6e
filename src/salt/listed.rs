//! The minions that a target names one by one.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use super::python;
use crate::model::{Expression, Target, TargetType};

/// The ids that Salt reports as missing if they have no accepted key: those of a list, and of a compound's `L@` terms
/// that do not follow `not`. Nodegroups must be expanded first.
pub fn listed_minions(target: &Target) -> BTreeSet<String> {
    let text = target.to_string();
    let lists = match (&target.tgt, target.tgt_type) {
        (Expression::List(ids), TargetType::List) => return ids.iter().cloned().collect(),
        (_, TargetType::List) => vec![text.as_str()],
        (_, TargetType::Compound | TargetType::CompoundPillarExact) => {
            let words = std::iter::once("").chain(python::words(&text)).zip(python::words(&text));
            words.filter(|(before, _)| *before != "not").filter_map(|(_, word)| word.strip_prefix("L@")).collect()
        }
        _ => Vec::new(),
    };
    lists.into_iter().flat_map(|list| list.split(',')).filter(|id| !id.is_empty()).map(String::from).collect()
}

/// The ids of a target that can mean no other minion: a list, or a glob without a wildcard.
pub fn exact_minions(target: &Target) -> Option<BTreeSet<String>> {
    match (&target.tgt, target.tgt_type) {
        (_, TargetType::List) => Some(listed_minions(target)),
        (Expression::Text(id), TargetType::Glob) if !id.contains(['*', '?', '[']) => Some([id.clone()].into()),
        _ => None,
    }
}

/// The ids of a `list` target, as they were written. Empty for any other target.
pub fn list_order(target: &Target) -> IndexSet<String> {
    match (&target.tgt, target.tgt_type) {
        (Expression::List(ids), TargetType::List) => ids.iter().cloned().collect(),
        (Expression::Text(ids), TargetType::List) => ids.split(',').map(String::from).collect(),
        _ => IndexSet::new(),
    }
}
