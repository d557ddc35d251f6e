//! Takes known values out of events, whatever they are called there.

use serde_json::Value;

use super::redact::{MASK, STRUCTURE};
use crate::model::Map;

/// Values that must not show in a job's events, wherever they turn up: a stack's hidden parameters.
#[derive(Clone, Default)]
pub struct Hidden(Vec<String>);

impl Hidden {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut forms = Vec::new();
        for value in values {
            // A command's output loses its last line break, and an error message quotes its arguments.
            let quoted = Value::from(value.as_str()).to_string();
            forms.extend([quoted[1..quoted.len() - 1].to_owned(), value.trim().to_owned(), value]);
        }
        forms.retain(|form| !form.is_empty());
        // The longest first, so that a value within another leaves nothing of the other.
        forms.sort_unstable_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        forms.dedup();
        Self(forms)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The values that are too long to turn up by chance in an event that has nothing to do with them.
    pub fn distinctive(&self) -> Self {
        Self(self.0.iter().filter(|form| form.len() >= 6).cloned().collect())
    }

    /// Leaves alone what says which job and minion an event is of, and how that went.
    pub fn mask_event(&self, data: &mut Value) {
        match data {
            _ if self.is_empty() => {}
            Value::Object(fields) => {
                let content = fields.iter_mut().filter(|(name, _)| !STRUCTURE.contains(&name.as_str()));
                content.for_each(|(_, value)| self.mask(value));
            }
            other => self.mask(other),
        }
    }

    pub fn mask(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask_text(text),
            Value::Number(number) if self.0.contains(&number.to_string()) => *value = MASK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item)),
            Value::Object(fields) => self.mask_map(fields),
            _ => {}
        }
    }

    /// Keys too: a state's key holds its name.
    pub fn mask_map(&self, fields: &mut Map) {
        for (name, mut value) in std::mem::take(fields) {
            self.mask(&mut value);
            let mut name = self.mask_text(&name);
            while fields.contains_key(&name) {
                name.push('_');
            }
            fields.insert(name, value);
        }
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.mask_from(0, text)
    }

    /// Splits first, so that no later value is looked for inside a mask.
    fn mask_from(&self, first: usize, text: &str) -> String {
        match self.0.iter().enumerate().skip(first).find(|(_, form)| text.contains(form.as_str())) {
            Some((at, form)) => {
                text.split(form).map(|rest| self.mask_from(at + 1, rest)).collect::<Vec<_>>().join(MASK)
            }
            None => text.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hidden_values_go_from_texts_keys_and_numbers() {
        let mut data = json!({"id": "red", "return": {"cmd_|-echo red": ["a \"b\" red", 4711, "say a \\\"b\\\""]}});
        Hidden::new(["red", "4711", "a \"b\""].map(String::from)).mask_event(&mut data);
        let masked = json!({"cmd_|-echo [redacted]": ["[redacted] [redacted]", MASK, "say [redacted]"]});
        assert_eq!(data, json!({"id": "red", "return": masked}));
    }
}
