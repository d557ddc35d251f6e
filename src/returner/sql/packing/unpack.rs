//! Puts a value together.

use std::sync::Arc;

use super::{
    layout::{Digest, LayoutHasher, Ranges},
    times::{self, DURATION, HOST, RUN_NUM, START, Times, Timing},
};
use crate::{
    model::{Abridged, Json},
    returner::text::{json_from_stored, text_from_stored},
};

pub struct Piece {
    pub digest: Digest,
    pub text: String,
}

/// By their ids.
pub type Pieces = foldhash::HashMap<i64, Arc<Piece>>;

/// A row of `packed_values`, with its layout.
pub struct StoredValue {
    pub layout: Option<(Digest, Ranges)>,
    /// Of a state run.
    pub times: Option<Times>,
    pub host: Option<String>,
    pub own: Option<String>,
}

/// A state's text with its marks.
#[derive(Clone, Copy)]
struct Marked<'a> {
    text: &'a str,
    run_num: i64,
}

impl StoredValue {
    /// The pieces that [`Self::unpack`] needs.
    pub fn piece_ids(&self, is_abridged: bool) -> impl Iterator<Item = i64> {
        let slots = self.layout.iter().flat_map(|(_, ranges)| ranges.slots());
        slots.filter(move |(slot, _)| !(is_abridged && slot.is_plain)).map(|(_, id)| id)
    }

    /// `None` if a piece is missing, or if a whole value does not have its layout's digest.
    pub fn unpack(&self, pieces: &Pieces, is_abridged: bool) -> Option<Abridged> {
        let whole = |text| json_from_stored(text).ok().map(Abridged::whole);
        let Some((digest, ranges)) = &self.layout else { return whole(self.own.clone()?) };
        let timings = self.times.as_ref().map_or(Some(vec![Timing::default()]), Times::timings)?;
        let own: Vec<(usize, String)> = serde_json::from_str(self.own.as_deref().unwrap_or("[]")).ok()?;

        let mut states = vec![None; timings.len()];
        let mut hasher = LayoutHasher::default();
        let mut left_out = 0;
        let mut microseconds = 0;
        for (slot, id) in ranges.slots() {
            if is_abridged && slot.is_plain {
                left_out += 1;
                microseconds += timings.get(slot.position)?.duration as u64;
            } else {
                let piece = pieces.get(&id)?;
                hasher.add(slot, &piece.digest);
                *states.get_mut(slot.position)? = Some(Marked { text: &piece.text, run_num: slot.run_num });
            }
        }
        for (position, text) in &own {
            *states.get_mut(*position)? = Some(Marked { text, run_num: 0 });
        }
        if states.iter().flatten().count() + left_out != states.len() || (left_out == 0 && hasher.finish() != *digest) {
            return None;
        }
        if self.times.is_none() {
            return whole(states[0]?.text.to_owned());
        }
        let mut text = join(&states, &timings);
        if let Some(host) = &self.host {
            text = text.replace(HOST, host);
        }
        Some(Abridged { left_out, microseconds, ..Abridged::whole(Json::reassembled(text_from_stored(text))) })
    }
}

fn join(states: &[Option<Marked>], timings: &[Timing]) -> String {
    const ROOM_FOR_MARKS: usize = 32;
    let bytes: usize = states.iter().flatten().map(|state| state.text.len() + ROOM_FOR_MARKS).sum();
    let mut out = String::with_capacity(bytes + 2);
    out.push('{');
    for (state, timing) in states.iter().zip(timings).filter_map(|(state, timing)| Some(((*state)?, timing))) {
        out.extend((out.len() > 1).then_some(','));
        let mut done = 0;
        for at in memchr::memchr3_iter(RUN_NUM as u8, START as u8, DURATION as u8, state.text.as_bytes()) {
            out.push_str(&state.text[done..at]);
            match char::from(state.text.as_bytes()[at]) {
                RUN_NUM => times::write_number(state.run_num, &mut out),
                START => timing.write_start(&mut out),
                _ => timing.write_duration(&mut out),
            }
            done = at + 1;
        }
        out.push_str(&state.text[done..]);
    }
    out.push('}');
    out
}
