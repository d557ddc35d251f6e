//! What a search wants in a job's load, and the text of a load in which the index looks for it. Nothing here does I/O.

use serde_json::Value;

use crate::{
    model::{Jid, Load},
    returner::text::escape,
    salt::python,
};

/// These stand around a field of the metadata and before a parent's jid, so that few arguments are taken for one.
const METADATA: char = '\u{1f}';
const PARENT: char = '\u{1e}';

/// Every field that is set must hold.
#[derive(Clone, Default, PartialEq)]
pub struct Wanted {
    /// `KEY:VALUE`, exactly. A nested key is a path, with colons.
    pub metadata: Option<String>,
    /// A part of an argument, in any letter case.
    pub text: Option<String>,
    pub parent: Option<Jid>,
}

impl Wanted {
    pub fn is_in(&self, load: &Load) -> bool {
        self.metadata.as_ref().is_none_or(|wanted| metadata_of(load).contains(wanted))
            && self.text.as_ref().is_none_or(|wanted| lower(&arguments_of(load)).contains(&lower(wanted)))
            && (self.parent.is_none() || self.parent == load.cause.parent)
    }

    /// Each is in the [text](text_of) of a load that is wanted.
    pub(super) fn needles(&self) -> Vec<String> {
        let metadata = self.metadata.as_ref().map(|field| format!("{METADATA}{field}{METADATA}"));
        let parent = self.parent.as_ref().map(|jid| format!("{PARENT}{jid}"));
        [metadata, parent, self.text.clone()]
            .into_iter()
            .flatten()
            .map(|needle| escape(&lower(&needle)).into())
            .collect()
    }
}

/// Empty for a job with no arguments, no metadata and no parent.
pub(super) fn text_of(load: &Load) -> String {
    let mut text = String::from_iter(load.cause.parent.as_ref().map(|jid| format!("{PARENT}{jid}")));
    text.extend(metadata_of(load).iter().map(|field| format!("{METADATA}{field}{METADATA}")));
    escape(&lower(&(text + &arguments_of(load)))).into()
}

/// One character at a time, so that a part of a text is a part of it in lower case too.
fn lower(text: &str) -> String {
    text.chars().flat_map(char::to_lowercase).collect()
}

fn metadata_of(load: &Load) -> Vec<String> {
    fn add(path: &str, value: &Value, fields: &mut Vec<String>) {
        match value {
            Value::Object(inner) => inner.iter().for_each(|(key, value)| add(&format!("{path}:{key}"), value, fields)),
            Value::Array(items) => items.iter().for_each(|item| add(path, item, fields)),
            Value::String(text) => fields.push(format!("{path}:{text}")),
            other => fields.push(format!("{path}:{other}")),
        }
    }
    let mut fields = Vec::new();
    load.metadata.iter().for_each(|(key, value)| add(key, value, &mut fields));
    fields
}

/// A line for each value. A keyword, at any depth, is `name=value`.
fn arguments_of(load: &Load) -> String {
    fn add(value: &Value, out: &mut String) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| add_keyword(name, value, out)),
            Value::Array(items) => items.iter().for_each(|item| add(item, out)),
            other => out.extend([&*python::text(other), "\n"]),
        }
    }
    fn add_keyword(name: &str, value: &Value, out: &mut String) {
        if !name.starts_with("__") {
            out.extend([name, "="]);
            add(value, out);
        }
    }
    let mut text = String::new();
    load.arg.iter().for_each(|value| add(value, &mut text));
    load.kwarg.iter().for_each(|(name, value)| add_keyword(name, value, &mut text));
    text
}
