use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use jiff::{SignedDuration, civil};
use regex::{Captures, Regex};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Times are converted as civil ones, since `jiff::Timestamp` ends a day before the year 9999 does.
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

// jiff's own parser takes much more of ISO 8601. It would read a jid's first digits, `20261225`, as a date.
static RFC_3339: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ (?<year>[0-9]{4}) - (?<month>[0-9]{2}) - (?<day>[0-9]{2})
        [Tt\ ] (?<hour>[0-9]{2}) : (?<minute>[0-9]{2}) : (?<second>[0-9]{2}) (?: \. (?<fraction>[0-9]+) )?
        (?: [Zz] | (?<sign>[-+−]) (?<offset_hours>[01][0-9]|2[0-3]) : (?<offset_minutes>[0-5][0-9]) ) $",
    )
});
static WITHOUT_ZONE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) ^ \s* (?<year>[-+][0-9]+|[0-9]{1,4}) \s*-\s* (?<month>[0-9]{1,2}) \s*-\s* (?<day>[0-9]{1,2}) \s*
        (?: T \s* (?<hour>[0-9]{1,2}) \s*:\s* (?<minute>[0-9]{1,2}) \s*:\s* (?<second>[0-9]{1,2})
            (?: \. (?<fraction>[0-9]+) )? \s* )? $",
    )
});

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a fixed pattern")
}

/// A moment in UTC, to the microsecond: the precision of a jid, and of every store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime, example = "2026-12-25T04:08:56.123456Z")]
pub struct Timestamp(i64);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a time such as 2026-12-25T04:08:56Z")]
pub struct BadTime(String);

impl Timestamp {
    /// The end of the year 9999, past which a jid would need a 21st digit.
    const LAST: i64 = 253_402_300_799_999_999;

    pub const ZERO: Self = Self(0);

    pub fn now() -> Self {
        SystemTime::now().into()
    }

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, Self::LAST))
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    /// The date and the time of day in UTC.
    pub fn civil(self) -> civil::DateTime {
        EPOCH.saturating_add(SignedDuration::from_micros(self.0))
    }

    /// Takes the date and the time of day as UTC.
    pub fn from_civil(time: civil::DateTime) -> Self {
        Self::from_micros(micros_since_epoch(time))
    }

    /// How long after `earlier` this is; zero if it is before.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    /// As Salt writes an event's `_stamp`.
    pub fn stamp(self) -> String {
        format!("{:.6}+00:00", self.civil())
    }
}

fn micros_of(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

fn micros_since_epoch(time: civil::DateTime) -> i64 {
    let since = time.duration_since(EPOCH);
    since.as_secs() * 1_000_000 + i64::from(since.subsec_micros())
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(micros_of(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(micros_of(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.since(Timestamp::ZERO)
    }
}

impl FromStr for Timestamp {
    type Err = BadTime;

    /// Takes RFC 3339, the same without a zone (Salt 3006's `_stamp`, which is UTC), or a date alone.
    fn from_str(text: &str) -> Result<Self, BadTime> {
        let fields = RFC_3339.captures(text).or_else(|| WITHOUT_ZONE.captures(text));
        fields.as_ref().and_then(from_fields).ok_or_else(|| BadTime(text.to_owned()))
    }
}

/// `None` for a date or a time of day that does not exist.
fn from_fields(fields: &Captures) -> Option<Timestamp> {
    let text = |name| fields.name(name).map_or("0", |field| field.as_str());
    let number = |name| text(name).parse::<i8>().ok();
    let date = civil::Date::new(text("year").parse().ok()?, number("month")?, number("day")?).ok()?;
    // A leap second reads as the first second of the next minute.
    let leap_second = i8::from(number("second")? == 60);
    let time = civil::Time::new(number("hour")?, number("minute")?, number("second")? - leap_second, 0).ok()?;

    let offset = i64::from(number("offset_hours")?) * 3600 + i64::from(number("offset_minutes")?) * 60;
    let seconds = i64::from(leap_second) + if text("sign") == "+" { -offset } else { offset };
    let digits = text("fraction").bytes().chain(std::iter::repeat(b'0')).take(6);
    let micros = digits.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0'));
    Some(Timestamp::from_micros(micros_since_epoch(date.to_datetime(time)) + seconds * 1_000_000 + micros))
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}Z", self.civil())
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_with_a_zone_without_one_or_as_a_date() {
        for (text, expected) in [
            ("2026-12-25T04:08:56.1234569Z", "2026-12-25T04:08:56.123456Z"),
            ("2026-12-25 04:08:56+05:30", "2026-12-24T22:38:56.000000Z"),
            ("2026-12-25t04:08:56-01:00", "2026-12-25T05:08:56.000000Z"),
            ("2026-12-25T04:08:56.5", "2026-12-25T04:08:56.500000Z"),
            ("2026-1-5", "2026-01-05T00:00:00.000000Z"),
            ("2016-12-31T23:59:60.25Z", "2017-01-01T00:00:00.250000Z"),
            ("1969-12-31T23:30:00-01:00", "1970-01-01T00:30:00.000000Z"),
            ("1900-01-01", "1970-01-01T00:00:00.000000Z"),
            ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000000Z"),
            ("9999-12-31T23:59:59-01:00", "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn other_forms_of_iso_8601_and_times_that_do_not_exist_are_refused() {
        for text in [
            "20261225",
            "2026-12-25T04",
            "2026-12-25T04:08Z",
            "2026-12-25T04:08:56+01",
            "2026-12-25T04:08:56+24:00",
            "2026-12-25T04:08:56[Europe/Paris]",
            "2026-02-29",
            "2026-12-25T24:00:00Z",
            "2026-12-25T04:08:61Z",
        ] {
            assert!(text.parse::<Timestamp>().is_err(), "{text}");
        }
    }
}
