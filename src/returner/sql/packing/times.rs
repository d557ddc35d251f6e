//! The start times and durations of a run's states, in about four and a half bytes for each.
//!
//! The form is one that SQL can read with no extension: see `packed_values.times` in the migration.

/// What stands in a piece for a state's `__run_num__`, its start time and its duration. JSON has no raw control character.
pub const RUN_NUM: char = '\u{1}';
pub const START: char = '\u{2}';
pub const DURATION: char = '\u{3}';

/// In microseconds. The start counts from midnight.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub start: i64,
    pub duration: i64,
}

impl Timing {
    pub fn end(self) -> i64 {
        self.start + self.duration
    }

    pub fn write_start(self, out: &mut String) {
        let seconds = self.start / 1_000_000;
        for (number, separator) in [(seconds / 3600, ':'), (seconds / 60 % 60, ':'), (seconds % 60, '.')] {
            write_digits(number, 2, out);
            out.push(separator);
        }
        write_digits(self.start, 6, out);
    }

    pub fn write_duration(self, out: &mut String) {
        write_number(self.duration / 1000, out);
        out.push('.');
        match self.duration % 1000 {
            fraction if fraction % 100 == 0 => write_digits(fraction / 100, 1, out),
            fraction if fraction % 10 == 0 => write_digits(fraction / 10, 2, out),
            fraction => write_digits(fraction, 3, out),
        }
    }
}

/// The last `count` digits. `write!` would take most of the time that a value's unpacking takes.
fn write_digits(number: i64, count: u32, out: &mut String) {
    out.extend((0..count).rev().map(|place| char::from(b'0' + (number / 10i64.pow(place)).rem_euclid(10) as u8)));
}

pub fn write_number(number: i64, out: &mut String) {
    write_digits(number, number.checked_ilog10().unwrap_or(0) + 1, out);
}

/// A start time as Salt writes it, with its quotes: `"04:08:56.123456"`.
pub fn start_in(text: &str) -> Option<i64> {
    let is_as_expected =
        |(byte, expected): (u8, u8)| if expected == b'0' { byte.is_ascii_digit() } else { byte == expected };
    const FORM: &str = "\"00:00:00.000000\"";
    if text.len() != FORM.len() || !text.bytes().zip(FORM.bytes()).all(is_as_expected) {
        return None;
    }
    let number =
        |from: usize, to: usize, limit: i64| text[from..to].parse::<i64>().ok().filter(|number| *number < limit);
    let seconds = (number(1, 3, 24)? * 60 + number(4, 6, 60)?) * 60 + number(7, 9, 60)?;
    Some(seconds * 1_000_000 + number(10, 16, 1_000_000)?)
}

/// In hexadecimal.
pub fn encode(timings: &[Timing]) -> String {
    let mut hex = String::with_capacity(12 * timings.len());
    let mut end = 0;
    for timing in timings {
        let gap = timing.start - end;
        hex.extend((!hex.is_empty()).then_some('c'));
        hex.extend((gap < 0).then_some('b'));
        write_number(gap.abs(), &mut hex);
        hex.push('a');
        write_number(timing.duration, &mut hex);
        end = timing.end();
    }
    hex.extend((hex.len() % 2 == 1).then_some('f'));
    hex
}

pub fn decode(hex: &str) -> Option<Vec<Timing>> {
    let mut end = 0i64;
    let read = |pair: &str| {
        let (gap, duration) = pair.split_once('a')?;
        let gap =
            gap.strip_prefix('b').map_or_else(|| gap.parse().ok(), |size| size.parse().ok().map(i64::wrapping_neg))?;
        let timing = Timing { start: end.checked_add(gap)?, duration: duration.parse().ok()? };
        end = timing.start.checked_add(timing.duration)?;
        Some(timing)
    };
    hex.trim_end_matches('f').split('c').map(read).collect()
}
