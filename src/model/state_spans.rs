//! Where each state stands in the JSON text of a state run. Health, changes and the store all read a run through this.

use std::{fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// What separates the module, the id, the name and the function in a state's key.
pub const SEPARATOR: &str = "_|-";

/// A part of a text. It is empty for a field that is absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextSpan {
    start: u32,
    end: u32,
}

impl TextSpan {
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn of(self, text: &str) -> &str {
        &text[self.range()]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StateSpans {
    /// From its key to its closing brace.
    pub entry: TextSpan,
    pub result: TextSpan,
    pub changes: TextSpan,
    pub run_num: TextSpan,
    pub start_time: TextSpan,
    pub duration: TextSpan,
    pub has_warnings: bool,
}

impl StateSpans {
    /// `None` unless the text is a map of states, with at least one.
    pub fn scan(text: &str) -> Option<Box<[Self]>> {
        u32::try_from(text.len()).ok()?;
        let states = serde_json::Deserializer::from_str(text).deserialize_map(Scanner { text }).ok()?;
        (!states.is_empty()).then(|| states.into())
    }

    /// Whether it has succeeded with no change and no warning, as most states do.
    pub fn is_plain(&self, text: &str) -> bool {
        self.result.of(text) == "true" && self.changes.of(text) == "{}" && !self.has_warnings
    }
}

#[derive(Deserialize)]
struct Fields<'a> {
    #[serde(borrow)]
    result: &'a RawValue,
    changes: Option<&'a RawValue>,
    #[serde(rename = "__run_num__")]
    run_num: Option<&'a RawValue>,
    start_time: Option<&'a RawValue>,
    duration: Option<&'a RawValue>,
    warnings: Option<&'a RawValue>,
}

struct Scanner<'a> {
    text: &'a str,
}

impl Scanner<'_> {
    fn span(&self, part: &RawValue) -> TextSpan {
        let start = part.get().as_ptr().addr() - self.text.as_ptr().addr();
        TextSpan { start: start as u32, end: (start + part.get().len()) as u32 }
    }

    /// Only a comma, a brace and spaces stand between a state and what follows it.
    fn close(&self, state: Option<&mut StateSpans>, next: usize) {
        if let Some(state) = state {
            state.entry.end = self.text[..next].rfind('}').map_or(state.entry.start, |brace| brace as u32 + 1);
        }
    }
}

impl<'a> Visitor<'a> for Scanner<'a> {
    type Value = Vec<StateSpans>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map of states")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut states = Vec::new();
        while let Some(key) = map.next_key::<&RawValue>()? {
            let entry = self.span(key);
            let is_map = self.text[entry.range().end..].trim_start_matches([':', ' ']).starts_with('{');
            if !is_map || !key.get().contains(SEPARATOR) {
                return Err(A::Error::custom("not a state"));
            }
            self.close(states.last_mut(), entry.range().start);
            let fields: Fields = map.next_value()?;
            let optional = |field: Option<&RawValue>| field.map(|field| self.span(field)).unwrap_or_default();
            states.push(StateSpans {
                entry,
                result: self.span(fields.result),
                changes: optional(fields.changes),
                run_num: optional(fields.run_num),
                start_time: optional(fields.start_time),
                duration: optional(fields.duration),
                has_warnings: fields.warnings.is_some(),
            });
        }
        self.close(states.last_mut(), self.text.rfind('}').unwrap_or_default());
        Ok(states)
    }
}
