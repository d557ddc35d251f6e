//! Finds the webhooks that want an event. Nothing here does I/O.

use regex::Regex;
use serde_json::{Value, json};

use super::store::{Saved, Selection};
use crate::{model::rollout::is_as_expected, salt::Glob};

pub struct Subscriber {
    pub saved: Saved,
    tags: Vec<TagPattern>,
    matching: Option<Value>,
}

/// Most tags fail on the literal start or end, which is far quicker to try than the glob.
struct TagPattern {
    start: String,
    end: String,
    glob: Glob,
}

impl TagPattern {
    fn new(pattern: &str) -> Self {
        let mut literals = pattern.split(['*', '?', '[', ']']).map(str::to_owned);
        let start = literals.next().unwrap_or_default();
        let end = literals.next_back().unwrap_or_default();
        Self { start, end, glob: Glob::new(pattern) }
    }

    fn matches(&self, tag: &str) -> bool {
        // Byte by byte, since the first one mostly differs, and a call of memcmp would cost more than that.
        self.start.bytes().zip(tag.bytes()).all(|(own, other)| own == other)
            && self.end.bytes().rev().zip(tag.bytes().rev()).all(|(own, other)| own == other)
            && self.glob.matches(tag)
    }
}

impl Subscriber {
    fn new(saved: Saved) -> Self {
        let Selection { tags, matching, .. } = &saved.selection;
        let tags = tags.iter().map(|tag| TagPattern::new(tag)).collect();
        let matching = (!matching.is_empty()).then(|| json!(matching));
        Self { saved, tags, matching }
    }

    fn takes_tag(&self, tag: &str) -> bool {
        self.saved.disabled.is_none() && self.tags.iter().any(|pattern| pattern.matches(tag))
    }

    /// The data is parsed only for a webhook with a `match`.
    pub fn takes_data<'a>(&self, data: impl FnOnce() -> &'a Value) -> bool {
        self.matching.as_ref().is_none_or(|wanted| is_as_expected(data(), wanted))
    }
}

/// Rules a tag out for all webhooks in one pass. `None` where their globs are too many for one expression.
fn prefilter<'a>(patterns: impl Iterator<Item = &'a TagPattern>) -> Option<Regex> {
    let each = patterns.map(|own| format!("{}.*{}", regex::escape(&own.start), regex::escape(&own.end)));
    Regex::new(&format!("(?s)^(?:{})$", Vec::from_iter(each).join("|"))).ok()
}

#[derive(Default)]
pub struct Subscribers {
    all: Vec<Subscriber>,
    prefilter: Option<Regex>,
}

impl Subscribers {
    pub fn new(saved: Vec<Saved>) -> Self {
        let all = Vec::from_iter(saved.into_iter().map(Subscriber::new));
        Self { prefilter: prefilter(all.iter().flat_map(|subscriber| &subscriber.tags)), all }
    }

    pub fn are(&self, saved: &[Saved]) -> bool {
        self.all.iter().map(|subscriber| &subscriber.saved).eq(saved)
    }

    pub fn of_tag(&self, tag: &str) -> impl Iterator<Item = &Subscriber> {
        let may_match = self.prefilter.as_ref().is_none_or(|any| any.is_match(tag));
        self.all.iter().take_while(move |_| may_match).filter(move |subscriber| subscriber.takes_tag(tag))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_quick_checks_rule_out_no_tag_that_the_glob_takes(glob in r"[a.*?\[\]!é]{0,5}", tag in r"[a.\[\]\né]{0,3}") {
            let pattern = TagPattern::new(&glob);
            let is_taken = pattern.glob.matches(&tag);
            prop_assert_eq!(pattern.matches(&tag), is_taken);
            prop_assert!(!is_taken || prefilter([&pattern].into_iter()).unwrap().is_match(&tag));
        }
    }
}
