//! Takes known values out of events, whatever they are called there. It changes no outcome, and its time is linear in
//! the text however many values there are.

use std::{
    borrow::Cow,
    collections::HashMap,
    ops::Range,
    sync::{Arc, OnceLock},
};

use aho_corasick::{Anchored, automaton::Automaton, nfa::contiguous::NFA};
use serde_json::Value;

use super::redact::STRUCTURE;
use crate::{
    model::{MASK, Map, TRIMMED},
    salt::{WRONG_ARGUMENTS, states::SEPARATOR},
};

const MAX_VALUES: usize = 256;
const MAX_BYTES: usize = 1 << 20;
/// A shorter value could turn up by chance in an event that has nothing to do with it.
const DISTINCTIVE_BYTES: usize = 6;
/// Under these names a number or a flag tells how something went, or in which order.
const OUTCOMES: [&str; 5] = ["result", "retcode", "success", "duration", "__run_num__"];

/// Values that must not show in a job's events, wherever they turn up: hidden parameters, and the secrets in a call
/// that others review.
#[derive(Clone, Default)]
pub struct Hidden {
    /// `None` if there are no values.
    forms: Option<Arc<Forms>>,
}

struct Forms {
    /// Sorted.
    texts: Vec<String>,
    /// Built on first use, since most jobs that are read have nothing left to mask.
    finder: OnceLock<NFA>,
}

/// What may be masked in an event.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The event belongs to the job that has the values. Map keys are masked too, unless the value looks like a field
    /// name.
    Own,
    /// The event repeats a part of that job.
    Copy,
    /// The event may be unrelated to that job, so short values are left alone.
    Other,
}

impl Hidden {
    pub fn new(values: impl IntoIterator<Item = String>) -> Self {
        let mut texts = Vec::new();
        for value in values {
            // A command's output loses its last line break, and an error message quotes its arguments.
            let quoted = Value::from(value.as_str()).to_string();
            texts.extend([quoted[1..quoted.len() - 1].to_owned(), value.trim().to_owned(), value]);
        }
        texts.retain(|text| !text.is_empty());
        texts.sort_unstable();
        texts.dedup();
        Self { forms: (!texts.is_empty()).then(|| Arc::new(Forms { texts, finder: OnceLock::new() })) }
    }

    /// The error completes a sentence that begins with a plural, such as "a call's secrets".
    pub fn check_size(values: &[String]) -> Result<(), String> {
        if values.len() > MAX_VALUES || values.iter().map(String::len).sum::<usize>() > MAX_BYTES {
            return Err(format!("may hold {MAX_VALUES} strings and numbers at most, in {} MiB", MAX_BYTES >> 20));
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_none()
    }

    /// Leaves alone what says which job and minion an event is of, and how that went.
    pub fn mask_event(&self, data: &mut Value, reach: Reach) {
        match (&self.forms, data) {
            (None, _) => {}
            (Some(forms), Value::Object(fields)) => {
                let is_content = |name: &str| !STRUCTURE.contains(&name) && name != "out";
                let content = fields.iter_mut().filter(|(name, _)| is_content(name));
                content.for_each(|(name, value)| forms.mask_field(name, value, reach));
            }
            (Some(forms), other) => forms.mask(other, reach),
        }
    }

    pub fn mask(&self, value: &mut Value) {
        self.forms.iter().for_each(|forms| forms.mask(value, Reach::Own));
    }

    pub fn mask_map(&self, fields: &mut Map) {
        self.forms.iter().for_each(|forms| forms.mask_map(fields, Reach::Own));
    }

    pub fn mask_text(&self, text: &str) -> String {
        self.forms.as_ref().map_or(text.into(), |forms| forms.mask_text(text, |_| true)).into_owned()
    }
}

impl Reach {
    fn covers(self, form: &str) -> bool {
        self != Self::Other || form.len() >= DISTINCTIVE_BYTES
    }
}

impl Forms {
    fn mask(&self, value: &mut Value, reach: Reach) {
        match value {
            // This marker must stay: it tells saltgate to fetch the whole return.
            Value::String(text) if text == TRIMMED => {}
            Value::String(text) => {
                // This prefix must stay: it shows that a runner has failed.
                let kept = if text.starts_with(WRONG_ARGUMENTS) { WRONG_ARGUMENTS.len() } else { 0 };
                if let Cow::Owned(masked) = self.mask_text(&text[kept..], |form| reach.covers(form)) {
                    text.replace_range(kept.., &masked);
                }
            }
            Value::Number(number) => {
                let text = number.to_string();
                if reach.covers(&text) && self.texts.binary_search(&text).is_ok() {
                    *value = MASK.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask(item, reach)),
            Value::Object(fields) => self.mask_map(fields, reach),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn mask_field(&self, name: &str, value: &mut Value, reach: Reach) {
        if !(value.is_number() && OUTCOMES.contains(&name)) {
            self.mask(value, reach);
        }
    }

    fn mask_map(&self, fields: &mut Map, reach: Reach) {
        fields.iter_mut().for_each(|(name, value)| self.mask_field(name, value, reach));
        if fields.keys().all(|name| self.mask_key(name, reach, 0).is_none()) {
            return;
        }
        // Two keys may differ only in their secrets, and both must stay.
        let mut uses = HashMap::<String, usize>::new();
        let all = std::mem::take(fields);
        uses.extend(all.keys().map(|name| (name.clone(), 1)));
        for (name, value) in all {
            let masked = self.mask_key(&name, reach, 0).and_then(|masked| {
                let earlier = uses.entry(masked).or_default();
                *earlier += 1;
                self.mask_key(&name, reach, *earlier - 1)
            });
            fields.insert(masked.unwrap_or(name), value);
        }
    }

    /// `None` if the key needs no masking. A state's key is masked only in its id and its name. `earlier` counts the
    /// keys that were masked to the same text, and gives this one a suffix.
    fn mask_key(&self, key: &str, reach: Reach, earlier: usize) -> Option<String> {
        let suffix = if earlier == 0 { String::new() } else { format!(" ({})", earlier + 1) };
        let state = key.split_once(SEPARATOR).and_then(|(module, rest)| Some((module, rest.rsplit_once(SEPARATOR)?)));
        if let Some((module, (middle, fun))) = state {
            let (id, name) = middle.split_once(SEPARATOR).unwrap_or((middle, ""));
            let masked = [id, name].map(|text| self.mask_text(text, |form| reach.covers(form)));
            let [masked_id, masked_name] = &masked;
            let is_changed = masked.iter().any(|text| matches!(text, Cow::Owned(_)));
            return is_changed.then(|| [module, masked_id, &format!("{masked_name}{suffix}"), fun].join(SEPARATOR));
        }
        let could_name_field = |form: &str| form.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        match self.mask_text(key, |form| reach == Reach::Own && !could_name_field(form)) {
            Cow::Owned(masked) => Some(masked + &suffix),
            Cow::Borrowed(_) => None,
        }
    }

    /// Of the values that end at one place only the longest is looked at, and values that overlap become one mask.
    fn mask_text<'a>(&self, text: &'a str, is_wanted: impl Fn(&str) -> bool) -> Cow<'a, str> {
        let finder = self.finder.get_or_init(|| NFA::new(&self.texts).expect("the values' size is bounded"));
        let mut state = finder.start_state(Anchored::No).expect("an NFA searches unanchored");
        let mut ranges = Vec::<Range<usize>>::new();
        let mut verdicts = HashMap::new();
        for (at, byte) in text.bytes().enumerate() {
            state = finder.next_state(Anchored::No, state, byte);
            if !finder.is_match(state) {
                continue;
            }
            let index = finder.match_pattern(state, 0).as_usize();
            if *verdicts.entry(index).or_insert_with(|| is_wanted(&self.texts[index])) {
                let mut start = at + 1 - self.texts[index].len();
                while let Some(overlapped) = ranges.pop_if(|last| last.end > start) {
                    start = start.min(overlapped.start);
                }
                ranges.push(start..at + 1);
            }
        }
        if ranges.is_empty() {
            return text.into();
        }
        let mut masked = String::new();
        let mut copied = 0;
        for range in ranges {
            masked.extend([&text[copied..range.start], MASK]);
            copied = range.end;
        }
        (masked + &text[copied..]).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn masked(values: &[&str], reach: Reach, mut data: Value) -> Value {
        Hidden::new(values.iter().map(|value| value.to_string())).mask_event(&mut data, reach);
        data
    }

    #[test]
    fn hidden_values_go_from_texts_numbers_and_the_names_of_states() {
        let data =
            json!({"id": "red", "return": {"cmd_|-a_|-echo red_|-run": ["a \"b\" red", 4711, "say a \\\"b\\\""]}});
        let wanted = json!({"cmd_|-a_|-echo [redacted]_|-run": ["[redacted] [redacted]", MASK, "say [redacted]"]});
        assert_eq!(masked(&["red", "4711", "a \"b\""], Reach::Own, data), json!({"id": "red", "return": wanted}));
    }

    #[test]
    fn no_value_changes_what_an_outcome_is_read_from() {
        let state = json!({"result": true, "changes": {"retcode": 0}, "__run_num__": 0, "comment": TRIMMED});
        let data = json!({"return": {"cmd_|-a_|-b_|-run": state}, "retcode": 0, "out": "highstate"});
        let values = ["result", "changes", "retcode", "0", "cmd", "run", "_|-", "TRIMMED", "highstate"];
        for reach in [Reach::Own, Reach::Copy, Reach::Other] {
            assert_eq!(masked(&values, reach, data.clone()), data);
        }
    }

    #[test]
    fn a_key_is_masked_only_in_its_own_job_and_none_is_lost() {
        let data = json!({"return": {"S3cret-1": 1, "S3cret-2": 2, MASK: 3}});
        assert_eq!(masked(&["S3cret-1", "S3cret-2"], Reach::Other, data.clone()), data);
        let wanted = json!({"[redacted] (2)": 1, "[redacted] (3)": 2, MASK: 3});
        assert_eq!(masked(&["S3cret-1", "S3cret-2"], Reach::Own, data)["return"], wanted);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn exactly_the_characters_of_the_values_go(values in prop::collection::vec("[xyé]{1,4}", 1..5), text in "[xyéz]{0,20}") {
            let is_covered = |at: usize| {
                let starts = text.char_indices().map(|(start, _)| start).filter(|start| *start <= at);
                starts.into_iter().any(|start| values.iter().any(|own| text[start..].starts_with(own) && at < start + own.len()))
            };
            let left: String = text.char_indices().filter(|(at, _)| !is_covered(*at)).map(|(_, c)| c).collect();
            prop_assert_eq!(Hidden::new(values.clone()).mask_text(&text).replace(MASK, ""), left);
        }
    }
}
