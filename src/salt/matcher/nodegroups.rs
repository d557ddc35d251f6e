//! Replaces nodegroups by what they stand for, which in Salt is the client's work.

use serde_json::Value;

use super::{
    compound::{self, MAX_NESTING, MAX_WORDS, OPERATORS},
    error::{TargetError, excerpt, invalid},
};
use crate::{
    model::{Map, Target, TargetType},
    salt::python,
};

/// The most text that nodegroups may add to a target.
const MAX_ADDED_BYTES: usize = 4 << 20;

/// The target to publish. A nodegroup becomes a compound, and a compound becomes one text without `N@`.
pub fn expand_nodegroups(target: &Target, nodegroups: &Map) -> Result<Target, TargetError> {
    let mut expansion = Expansion { nodegroups, path: Vec::new(), words: Vec::new(), added_bytes: 0 };
    let tgt_type = match target.tgt_type {
        TargetType::Nodegroup => {
            expansion.group(&target.to_string())?;
            TargetType::Compound
        }
        TargetType::Compound | TargetType::CompoundPillarExact => {
            compound::words(&target.tgt).into_iter().try_for_each(|word| expansion.word(word))?;
            target.tgt_type
        }
        _ => return Ok(target.clone()),
    };
    let text = expansion.words.join(" ");
    // Each minion would look this one up in its own settings.
    if let Some(name) = python::words(&text).find_map(group_name) {
        return invalid(format!("the nodegroup {} must be an item of its own in a nodegroup's list", excerpt(name)));
    }
    Ok(Target { delimiter: target.delimiter.clone(), ..Target::new(text, tgt_type) })
}

fn group_name(word: &str) -> Option<&str> {
    word.strip_prefix("N@").filter(|name| !name.is_empty())
}

struct Expansion<'a> {
    nodegroups: &'a Map,
    path: Vec<String>,
    words: Vec<String>,
    added_bytes: usize,
}

impl Expansion<'_> {
    fn word(&mut self, word: &str) -> Result<(), TargetError> {
        if let Some(name) = group_name(word) {
            return self.group(name);
        }
        if self.words.len() == MAX_WORDS {
            return invalid(format!("a compound target has at most {MAX_WORDS} words, with its nodegroups"));
        }
        self.words.push(word.to_owned());
        Ok(())
    }

    fn group(&mut self, name: &str) -> Result<(), TargetError> {
        let words: Vec<String> = match self.nodegroups.get(name) {
            Some(Value::String(text)) => python::words(text).map(str::to_owned).collect(),
            Some(Value::Array(items)) => items.iter().map(|item| python::text(item).into_owned()).collect(),
            Some(_) => return invalid(format!("the nodegroup {} is neither a string nor a list", excerpt(name))),
            None => return invalid(format!("there is no nodegroup {}", excerpt(name))),
        };
        self.added_bytes += words.iter().map(|word| word.len() + 1).sum::<usize>();
        if self.added_bytes > MAX_ADDED_BYTES {
            return invalid("nodegroups add at most 4 MiB to a target");
        }
        if self.path.iter().any(|outer| outer == name) {
            return invalid(format!("the nodegroup {} contains itself", excerpt(name)));
        }
        if self.path.len() == MAX_NESTING {
            return invalid(format!("nodegroups nest at most {MAX_NESTING} deep"));
        }
        if words.iter().all(|word| is_plain_name(word)) {
            let is_regex = words.iter().any(|word| word.contains(['(', '[', '{', '\\', '?', '}', ']', ')']));
            return self.word(&format!("{}@{}", if is_regex { 'E' } else { 'L' }, words.join(",")));
        }
        // Salt leaves the parentheses off an outermost group that names no other, so "not N@g" negates only the
        // first term of g.
        let enclosed = !self.path.is_empty() || words.iter().any(|word| group_name(word).is_some());
        self.path.push(name.to_owned());
        let (open, close) = enclosed.then_some(("(", ")")).unzip();
        open.into_iter().chain(words.iter().map(String::as_str)).chain(close).try_for_each(|word| self.word(word))?;
        self.path.pop();
        Ok(())
    }
}

fn is_plain_name(word: &str) -> bool {
    !OPERATORS.contains(&word) && !word.contains('*') && !matches!(word.as_bytes(), [b'A'..=b'Z', b'@', ..])
}
