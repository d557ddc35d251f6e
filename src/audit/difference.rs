//! Says what a change has changed.

use serde_json::{Value, json};

use crate::model::{Map, clip_texts};

const MAX_FIELDS: usize = 50;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 8 << 10;

/// A document before or after a change: as it is, and as people may read it.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub real: &'a Value,
    pub shown: &'a Value,
}

impl<'a> Version<'a> {
    /// Of a document that has no secret.
    pub fn plain(value: &'a Value) -> Self {
        Self { real: value, shown: value }
    }

    fn field(self, name: &str) -> Self {
        Self { real: &self.real[name], shown: &self.shown[name] }
    }
}

/// `{"call.fun": {"old": …, "new": …}}`. A secret that has changed is listed too, masked on both sides.
pub fn difference(old: Version, new: Version) -> Map {
    let mut fields = Map::new();
    add("", old, new, &mut fields);
    fields
}

fn add(path: &str, old: Version, new: Version, fields: &mut Map) {
    if old.real == new.real {
        return;
    }
    let are_maps = path.is_empty() || (old.shown.is_object() && new.shown.is_object());
    if !are_maps {
        let name = if fields.len() < MAX_FIELDS { path } else { "…" };
        fields.insert(name.to_owned(), json!({"old": clipped(old.shown), "new": clipped(new.shown)}));
        return;
    }
    let names = [old.real, new.real].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    for name in indexmap::IndexSet::<_>::from_iter(names) {
        // A hidden value may be a key too.
        let is_shown = [old.shown, new.shown].iter().any(|own| own.get(name).is_some());
        let shown_name = if is_shown { name } else { crate::model::MASK };
        let inner = if path.is_empty() { shown_name.to_owned() } else { format!("{path}.{shown_name}") };
        add(&inner, old.field(name), new.field(name), fields);
    }
}

fn clipped(value: &Value) -> Value {
    let mut value = value.clone();
    clip_texts(&mut value, MAX_TEXT_BYTES);
    let text = value.to_string();
    if text.len() > MAX_VALUE_BYTES {
        format!("{}…", &text[..text.floor_char_boundary(MAX_VALUE_BYTES)]).into()
    } else {
        value
    }
}

#[test]
fn only_what_has_changed_is_listed_and_a_secret_stays_masked() {
    let old = json!({"call": {"fun": "a", "tgt": "*", "password": "one"}});
    let new = json!({"call": {"fun": "b", "tgt": "*", "password": "two"}, "schedule": {"cron": "@daily"}});
    let [old_shown, new_shown] = [&old, &new].map(|real| {
        let mut shown = real.clone();
        shown["call"]["password"] = "masked".into();
        shown
    });
    let found = difference(Version { real: &old, shown: &old_shown }, Version { real: &new, shown: &new_shown });
    let expected = json!({
        "call.fun": {"old": "a", "new": "b"},
        "call.password": {"old": "masked", "new": "masked"},
        "schedule": {"old": null, "new": {"cron": "@daily"}},
    });
    assert_eq!(Value::Object(found), expected);
}
