//! Takes a value apart.

use std::{borrow::Cow, ops::Range};

use memchr::memmem::Finder;
use serde_json::json;

use super::{
    layout::{Layout, Slot, digest_of},
    times::{self, DURATION, HOST, RUN_NUM, START, Times, Timing},
};
use crate::{
    model::{Json, StateSpans, microseconds_in},
    returner::text::escape_json,
};

/// A smaller value takes less room twice than a reference to it does.
pub const MIN_PACKED_BYTES: usize = 256;
/// A smaller value is not shared between jobs.
const MIN_SHARED_BYTES: usize = 2048;

const MIN_HOST_BYTES: usize = 4;

/// A row of `packed_values`, with all that it refers to.
pub struct Packed {
    /// Tells it from the other values of its job.
    pub digest: i64,
    /// Of the value's text.
    pub size: usize,
    pub layout: Option<Layout>,
    /// Of a state run.
    pub times: Option<Times>,
    /// Its minion's id, if a state names it.
    pub host: Option<String>,
    pub own: Option<String>,
}

impl Packed {
    /// `None` for a value that is too small.
    pub fn of(value: &Json, minion: &str) -> Option<Self> {
        let text = escape_json(Some(value.text()).filter(|text| text.len() >= MIN_PACKED_BYTES)?);
        let size = text.len();
        let empty = Self { digest: 0, size, layout: None, times: None, host: None, own: None };
        if size < MIN_SHARED_BYTES {
            return Some(Self { own: Some(text.into_owned()), ..empty }.with_digest());
        }
        let run = match &text {
            Cow::Borrowed(text) => value.states().and_then(|states| Self::of_run(text, states, minion)),
            Cow::Owned(text) => StateSpans::scan(text).and_then(|states| Self::of_run(text, &states, minion)),
        };
        let whole = || {
            let slot = Slot { position: 0, run_num: 0, is_plain: false };
            Self { layout: Some(Layout::new(text.into_owned(), vec![(slot, 0..size)])), ..empty }
        };
        Some(run.unwrap_or_else(whole).with_digest())
    }

    fn with_digest(self) -> Self {
        let layout = self.layout.as_ref().map(|layout| hex::encode(layout.digest));
        let content = json!([layout, self.times, self.host, self.own]).to_string();
        Self { digest: u128::from_le_bytes(digest_of(content.as_bytes())) as i64, ..self }
    }

    /// `None` if anything but a comma stands between its states.
    fn of_run(text: &str, states: &[StateSpans], minion: &str) -> Option<Self> {
        if states.iter().map(|state| state.entry.range().len() + 1).sum::<usize>() + 1 != text.len() {
            return None;
        }
        let mut texts = String::with_capacity(text.len());
        let mut pieces = Vec::with_capacity(states.len());
        let mut timings = Vec::<Timing>::with_capacity(states.len());
        let mut own = Vec::new();
        let mut marker = Marker::new(text, minion);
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
            marker.write(state.entry.range(), holes, &mut texts);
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
        Some(Self {
            digest: 0,
            size: text.len(),
            layout: Some(Layout::new(texts, pieces)),
            times: Some(Times::of(&timings)),
            host: marker.has_found_host.then(|| minion.to_owned()),
            own,
        })
    }
}

/// Copies states, with marks in the place of what differs between runs and between minions.
struct Marker<'a> {
    text: &'a str,
    /// `None` for an id that is not worth a mark.
    host: Option<Finder<'a>>,
    has_found_host: bool,
}

impl<'a> Marker<'a> {
    fn new(text: &'a str, minion: &'a str) -> Self {
        let is_worth_it = minion.len() >= MIN_HOST_BYTES && !minion.contains(char::is_control);
        Self { text, host: is_worth_it.then(|| Finder::new(minion)), has_found_host: false }
    }

    fn write(&mut self, entry: Range<usize>, mut holes: [Option<(Range<usize>, char)>; 3], out: &mut String) {
        holes.sort_unstable_by_key(|hole| hole.as_ref().map(|(range, _)| range.start));
        let mut done = entry.start;
        for (range, mark) in holes.into_iter().flatten() {
            self.write_between_holes(&self.text[done..range.start], out);
            out.push(mark);
            done = range.end;
        }
        self.write_between_holes(&self.text[done..entry.end], out);
    }

    fn write_between_holes(&mut self, mut rest: &str, out: &mut String) {
        while let Some(host) = &self.host
            && let Some(at) = host.find(rest.as_bytes())
        {
            out.push_str(&rest[..at]);
            out.push(HOST);
            rest = &rest[at + host.needle().len()..];
            self.has_found_host = true;
        }
        out.push_str(rest);
    }
}
