//! A return without the states that did nothing, for a reader who only counts those.

use super::Json;

#[derive(Clone, Debug, PartialEq)]
pub struct Abridged {
    pub value: Json,
    /// How many states are left out. Each has succeeded, with no change and no warning.
    pub left_out: usize,
    /// How long those took together.
    pub microseconds: u64,
}

impl Abridged {
    pub fn whole(value: Json) -> Self {
        Self { value, left_out: 0, microseconds: 0 }
    }

    pub fn of(value: &Json) -> Self {
        let mut abridged = Self::whole(value.clone());
        let text = value.text();
        let mut kept = Vec::new();
        for state in value.states().unwrap_or_default() {
            match microseconds_in(state.duration.of(text)).filter(|_| state.is_plain(text)) {
                Some(duration) => {
                    abridged.left_out += 1;
                    abridged.microseconds += duration;
                }
                None => kept.push(state.entry.of(text)),
            }
        }
        match Json::from_text(format!("{{{}}}", kept.join(","))) {
            Ok(rest) if abridged.left_out > 0 => Self { value: rest, ..abridged },
            _ => Self::whole(value.clone()),
        }
    }
}

/// A state's duration, if it is written as Salt writes it: milliseconds, with one to three decimals and no spare zero.
pub fn microseconds_in(duration: &str) -> Option<u64> {
    let (whole, fraction) = duration.split_once('.')?;
    let is_plain = (1..=9).contains(&whole.len())
        && (1..=3).contains(&fraction.len())
        && (fraction.len() == 1 || !fraction.ends_with('0'))
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let scale = 10u64.pow(3 - is_plain.then_some(fraction.len() as u32)?);
    Some(whole.parse::<u64>().ok()? * 1000 + fraction.parse::<u64>().ok()? * scale)
}
