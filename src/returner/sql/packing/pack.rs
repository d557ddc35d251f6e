//! Takes a value apart.

use std::{borrow::Cow, ops::Range};

use serde_json::json;

use super::{
    layout::{Layout, Slot, digest_of},
    times::{self, DURATION, RUN_NUM, START, Timing},
};
use crate::{
    model::{Json, StateSpans, microseconds_in},
    returner::text::escape_json,
};

/// A smaller value takes less room twice than a reference to it does.
pub const MIN_PACKED_BYTES: usize = 256;
/// A smaller value is not shared between jobs.
const MIN_SHARED_BYTES: usize = 2048;

/// A row of `packed_values`, with all that it refers to.
pub struct Packed {
    /// Tells it from the other values of its job.
    pub digest: i64,
    /// Of the value's text.
    pub size: usize,
    pub layout: Option<Layout>,
    /// In hexadecimal.
    pub times: Option<String>,
    pub own: Option<String>,
}

impl Packed {
    /// `None` for a value that is too small.
    pub fn of(value: &Json) -> Option<Self> {
        let text = escape_json(Some(value.text()).filter(|text| text.len() >= MIN_PACKED_BYTES)?);
        let size = text.len();
        if size < MIN_SHARED_BYTES {
            return Some(Self::new(size, None, None, Some(text.into_owned())));
        }
        let run = match &text {
            Cow::Borrowed(text) => value.states().and_then(|states| Self::of_run(text, states)),
            Cow::Owned(text) => StateSpans::scan(text).and_then(|states| Self::of_run(text, &states)),
        };
        Some(run.unwrap_or_else(|| {
            let whole = Slot { position: 0, run_num: 0, is_plain: false };
            Self::new(size, Some(Layout::new(text.into_owned(), vec![(whole, 0..size)])), None, None)
        }))
    }

    fn new(size: usize, layout: Option<Layout>, times: Option<String>, own: Option<String>) -> Self {
        let content = json!([layout.as_ref().map(|layout| hex::encode(layout.digest)), times, own]);
        let digest = u128::from_le_bytes(digest_of(content.to_string().as_bytes())) as i64;
        Self { digest, size, layout, times, own }
    }

    /// `None` if anything but a comma stands between its states.
    fn of_run(text: &str, states: &[StateSpans]) -> Option<Self> {
        if states.iter().map(|state| state.entry.range().len() + 1).sum::<usize>() + 1 != text.len() {
            return None;
        }
        let mut texts = String::with_capacity(text.len());
        let mut pieces = Vec::with_capacity(states.len());
        let mut timings = Vec::<Timing>::with_capacity(states.len());
        let mut own = Vec::new();
        for (position, state) in states.iter().enumerate() {
            // A command's pid is new each time.
            let is_own = state.changes.of(text).contains("\"pid\":");
            let run_num = state.run_num.of(text).parse::<u32>().ok().filter(|_| !is_own);
            let start = times::start_in(state.start_time.of(text));
            let duration = microseconds_in(state.duration.of(text));
            let inside_quotes = |range: Range<usize>| range.start + 1..range.end - 1;
            let holes = [
                run_num.map(|_| (state.run_num.range(), RUN_NUM)),
                start.map(|_| (inside_quotes(state.start_time.range()), START)),
                duration.map(|_| (state.duration.range(), DURATION)),
            ];
            let begin = texts.len();
            write_with_marks(text, state.entry.range(), holes, &mut texts);
            let last_end = timings.last().map_or(0, |last| last.end());
            timings.push(Timing { start: start.unwrap_or(last_end), duration: duration.unwrap_or(0) as i64 });
            if is_own {
                own.push((position, texts.split_off(begin)));
            } else {
                let run_num = run_num.map_or(position as i64, i64::from);
                let is_plain = duration.is_some() && state.is_plain(text);
                pieces.push((Slot { position, run_num, is_plain }, begin..texts.len()));
            }
        }
        let own = (!own.is_empty()).then(|| json!(own).to_string());
        Some(Self::new(text.len(), Some(Layout::new(texts, pieces)), Some(times::encode(&timings)), own))
    }
}

fn write_with_marks(text: &str, entry: Range<usize>, mut holes: [Option<(Range<usize>, char)>; 3], out: &mut String) {
    holes.sort_unstable_by_key(|hole| hole.as_ref().map(|(range, _)| range.start));
    let mut done = entry.start;
    for (range, mark) in holes.into_iter().flatten() {
        out.push_str(&text[done..range.start]);
        out.push(mark);
        done = range.end;
    }
    out.push_str(&text[done..entry.end]);
}
