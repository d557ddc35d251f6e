//! The start times and durations of a run's states, in three or four bytes for each.
//!
//! The form is one that SQL can read with no extension: see `packed_values` in the migration.

use serde::{Deserialize, Serialize};

/// What stands in a piece for a state's `__run_num__`, its start time, its duration and its minion's id. JSON has no
/// raw control character.
pub const RUN_NUM: char = '\u{1}';
pub const START: char = '\u{2}';
pub const DURATION: char = '\u{3}';
pub const HOST: char = '\u{4}';

const MAX_WIDTH: usize = 6;
/// About what an outlier takes as JSON.
const OUTLIER_BYTES: usize = 16;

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
            write_digits::<2>(number, out);
            out.push(separator);
        }
        write_digits::<6>(self.start, out);
    }

    pub fn write_duration(self, out: &mut String) {
        write_number(self.duration / 1000, out);
        out.push('.');
        match self.duration % 1000 {
            fraction if fraction % 100 == 0 => write_digits::<1>(fraction / 100, out),
            fraction if fraction % 10 == 0 => write_digits::<2>(fraction / 10, out),
            fraction => write_digits::<3>(fraction, out),
        }
    }
}

/// The last digits of a number. `write!` would take most of the time that a value's unpacking takes.
fn write_digits<const COUNT: usize>(mut number: i64, out: &mut String) {
    let mut digits = ['0'; COUNT];
    for digit in digits.iter_mut().rev() {
        *digit = char::from(b'0' + number.rem_euclid(10) as u8);
        number /= 10;
    }
    out.extend(digits);
}

pub fn write_number(number: i64, out: &mut String) {
    if number >= 10 {
        write_number(number / 10, out);
    }
    write_digits::<1>(number, out);
}

/// A start time as Salt writes it, with its quotes: `"04:08:56.123456"`.
pub fn start_in(text: &str) -> Option<i64> {
    const FORM: &str = "\"00:00:00.000000\"";
    let is_as_expected =
        |(byte, expected): (u8, u8)| if expected == b'0' { byte.is_ascii_digit() } else { byte == expected };
    if text.len() != FORM.len() || !text.bytes().zip(FORM.bytes()).all(is_as_expected) {
        return None;
    }
    let number =
        |from: usize, to: usize, limit: i64| text[from..to].parse::<i64>().ok().filter(|number| *number < limit);
    let seconds = (number(1, 3, 24)? * 60 + number(4, 6, 60)?) * 60 + number(7, 9, 60)?;
    Some(seconds * 1_000_000 + number(10, 16, 1_000_000)?)
}

/// A state's duration, and the gap between the end of the state before it and its own start.
#[derive(Clone, Copy)]
struct Step {
    gap: i64,
    duration: i64,
}

/// Each state's step is one number of `width` bytes: `duration * radix + gap - least_gap`.
#[derive(Clone, Copy)]
struct Scale {
    width: usize,
    radix: i64,
    least_gap: i64,
}

impl Scale {
    /// The one with which those steps take the least room.
    fn best_for(steps: &[Step]) -> Self {
        let mut gaps = Vec::from_iter(steps.iter().map(|step| step.gap));
        gaps.sort_unstable();
        let gap_at = |permille: usize| gaps.get(gaps.len().saturating_sub(1) * permille / 1000).copied().unwrap_or(0);
        let ranges = [(0, 997), (10, 990), (10, 950), (10, 800)].map(|(low, high)| (gap_at(low), gap_at(high)));
        let scales = (1..=MAX_WIDTH)
            .flat_map(|width| ranges.map(|(low, high)| Self { width, radix: high - low + 1, least_gap: low }));
        let bytes = |scale: &Self| {
            let outliers = steps.iter().filter(|step| scale.number_of(**step).is_none());
            scale.width * steps.len() + OUTLIER_BYTES * outliers.count()
        };
        scales.min_by_key(bytes).unwrap_or(Self { width: 1, radix: 1, least_gap: 0 })
    }

    /// `None` for an outlier.
    fn number_of(self, Step { gap, duration }: Step) -> Option<i64> {
        let gap = Some(gap - self.least_gap).filter(|gap| (0..self.radix).contains(gap))?;
        duration.checked_mul(self.radix)?.checked_add(gap).filter(|number| *number < 1 << (8 * self.width))
    }
}

/// The columns `times` and `timing`.
#[derive(Clone, Serialize)]
pub struct Times {
    /// The numbers, in hexadecimal.
    pub hex: String,
    /// A [`Header`].
    pub header: String,
}

/// The scale's width, radix and least gap, and each outlier's position, gap and duration. An outlier's number is 0.
#[derive(Serialize, Deserialize)]
struct Header(usize, i64, i64, Vec<(usize, i64, i64)>);

impl Times {
    pub fn of(timings: &[Timing]) -> Self {
        let ends = std::iter::once(0).chain(timings.iter().map(|timing| timing.end()));
        let step =
            |(timing, last_end): (&Timing, i64)| Step { gap: timing.start - last_end, duration: timing.duration };
        let steps = Vec::from_iter(timings.iter().zip(ends).map(step));
        let scale = Scale::best_for(&steps);
        let mut bytes = Vec::with_capacity(scale.width * steps.len());
        let mut outliers = Vec::new();
        for (position, step) in steps.into_iter().enumerate() {
            let number = scale.number_of(step);
            bytes.extend(&number.unwrap_or(0).to_be_bytes()[size_of::<i64>() - scale.width..]);
            outliers.extend(number.is_none().then_some((position, step.gap, step.duration)));
        }
        let header = Header(scale.width, scale.radix, scale.least_gap, outliers);
        Self { hex: hex::encode(bytes), header: serde_json::json!(header).to_string() }
    }

    /// `None` if they are damaged.
    pub fn timings(&self) -> Option<Vec<Timing>> {
        let Header(width, radix, least_gap, outliers) = serde_json::from_str(&self.header).ok()?;
        let step = |bytes: &[u8]| {
            let number = bytes.iter().fold(0, |number, byte| number << 8 | i64::from(*byte));
            Some(Step { gap: number.checked_rem(radix)?.checked_add(least_gap)?, duration: number.checked_div(radix)? })
        };
        let mut steps: Vec<_> = hex::decode(&self.hex).ok()?.chunks(width.max(1)).map(step).collect::<Option<_>>()?;
        for (position, gap, duration) in outliers {
            *steps.get_mut(position)? = Step { gap, duration };
        }
        let mut end = 0i64;
        let timing = |Step { gap, duration }| {
            let start = end.checked_add(gap)?;
            end = start.checked_add(duration)?;
            Some(Timing { start, duration })
        };
        steps.into_iter().map(timing).collect()
    }
}
