//! The times of a rule's `during`. They go by the wall clock of a time zone, whatever daylight saving time does to it.

use jiff::{
    SignedDuration,
    civil::{Date, DateTime, Time, Weekday},
    tz::TimeZone,
};
use serde_json::Value;

use crate::model::{
    Timestamp,
    document::{Faults, Path},
};

const DAY: SignedDuration = SignedDuration::from_hours(24);
const WEEKDAYS: [(&str, Weekday); 7] = [
    ("monday", Weekday::Monday),
    ("tuesday", Weekday::Tuesday),
    ("wednesday", Weekday::Wednesday),
    ("thursday", Weekday::Thursday),
    ("friday", Weekday::Friday),
    ("saturday", Weekday::Saturday),
    ("sunday", Weekday::Sunday),
];

#[derive(Debug)]
pub struct Period {
    zone: TimeZone,
    span: Span,
}

#[derive(Debug)]
enum Span {
    Once {
        from: DateTime,
        to: DateTime,
    },
    /// Begins on each of the days, and may end on the next.
    Weekly {
        days: Vec<Weekday>,
        from: Time,
        length: SignedDuration,
    },
}

impl Period {
    pub fn parse(value: &Value, path: Path, faults: &mut Faults) -> Option<Self> {
        faults.check_fields(value, path, &["days", "from", "to", "timezone"]).then_some(())?;
        let zone = faults.time_zone(value, path);
        let is_hour = |field| value[field].as_str().and_then(hour).is_some();
        let is_weekly = value.get("days").is_some() || is_hour("from") || is_hour("to");
        let span = if is_weekly { weekly(value, path, faults) } else { once(value, path, faults) };
        Some(Self { zone: zone?, span: span? })
    }

    pub fn contains(&self, moment: Timestamp) -> bool {
        let now = self.zone.to_datetime(jiff::Timestamp::from_microsecond(moment.micros()).unwrap_or_default());
        match &self.span {
            Span::Once { from, to } => (*from..*to).contains(&now),
            Span::Weekly { days, from, length } => [now, now.saturating_sub(DAY)].into_iter().any(|day| {
                let start = day.date().to_datetime(*from);
                days.contains(&day.weekday()) && (start..start.saturating_add(*length)).contains(&now)
            }),
        }
    }
}

fn hour(text: &str) -> Option<Time> {
    Time::strptime("%H:%M", if text == "24:00" { "00:00" } else { text }).ok()
}

/// Its whole name or the first three letters, in any case.
fn weekday(text: &str) -> Option<Weekday> {
    let text = text.to_ascii_lowercase();
    WEEKDAYS.into_iter().find(|(name, _)| text == *name || text == name[..3]).map(|(_, day)| day)
}

fn weekly(value: &Value, path: Path, faults: &mut Faults) -> Option<Span> {
    let days = match value.get("days") {
        Some(days) => faults.one_or_more(days, path.key("days"), |day, path, faults| {
            faults.require(day.as_str().and_then(weekday), path, "a day of the week, such as mon")
        }),
        None => Some(WEEKDAYS.map(|(_, day)| day).into()),
    };
    let [from, to] = ["from", "to"].map(|field| {
        let text = value.get(field).map_or(Some("00:00"), Value::as_str);
        let time = text.filter(|text| (field, *text) != ("from", "24:00")).and_then(hour);
        faults.require(time, path.key(field), "a time of day, such as '18:30'")
    });
    let length = to?.duration_since(from?);
    Some(Span::Weekly { days: days?, from: from?, length: if length.is_positive() { length } else { length + DAY } })
}

fn once(value: &Value, path: Path, faults: &mut Faults) -> Option<Span> {
    // A last day counts whole.
    let [from, to] = [("from", SignedDuration::ZERO), ("to", DAY)].map(|(field, into_day)| {
        let moment = value[field].as_str().and_then(|text| match Date::strptime("%Y-%m-%d", text.trim()) {
            Ok(day) => Some(day.to_datetime(Time::midnight()).saturating_add(into_day)),
            Err(_) => DateTime::strptime("%Y-%m-%d %H:%M", text.replace('T', " ")).ok(),
        });
        faults.require(moment, path.key(field), "a date, such as 2026-12-24 or '2026-12-24 18:30'")
    });
    let from = from?;
    let to = to?;
    faults.require((from < to).then_some(Span::Once { from, to }), path.key("to"), "later than `from`")
}
