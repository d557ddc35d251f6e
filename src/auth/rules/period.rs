//! The times of a rule's `during`. They go by the wall clock of a time zone, whatever daylight saving time does to it.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Weekday};
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::model::{
    Timestamp,
    document::{Faults, Path},
};

const DAY: TimeDelta = TimeDelta::days(1);

#[derive(Debug)]
pub struct Period {
    zone: TimeZone,
    span: Span,
}

#[derive(Debug)]
enum Span {
    Once {
        from: NaiveDateTime,
        to: NaiveDateTime,
    },
    /// Begins on each of the days, and may end on the next.
    Weekly {
        days: Vec<Weekday>,
        from: NaiveTime,
        length: TimeDelta,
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
        let offset = self.zone.to_offset(jiff::Timestamp::from_microsecond(moment.micros()).unwrap_or_default());
        let now = moment.utc().naive_utc() + TimeDelta::seconds(offset.seconds().into());
        match &self.span {
            Span::Once { from, to } => (*from..*to).contains(&now),
            Span::Weekly { days, from, length } => [now.date(), now.date() - DAY].into_iter().any(|day| {
                let start = day.and_time(*from);
                days.contains(&day.weekday()) && (start..start + *length).contains(&now)
            }),
        }
    }
}

fn hour(text: &str) -> Option<NaiveTime> {
    NaiveTime::parse_from_str(if text == "24:00" { "00:00" } else { text }, "%H:%M").ok()
}

fn weekly(value: &Value, path: Path, faults: &mut Faults) -> Option<Span> {
    let days = match value.get("days") {
        Some(days) => faults.one_or_more(days, path.key("days"), |day, path, faults| {
            faults.require(day.as_str().and_then(|day| day.parse().ok()), path, "a day of the week, such as mon")
        }),
        None => Some(std::iter::successors(Some(Weekday::Mon), |day| Some(day.succ())).take(7).collect()),
    };
    let [from, to] = ["from", "to"].map(|field| {
        let text = value.get(field).map_or(Some("00:00"), Value::as_str);
        let time = text.filter(|text| (field, *text) != ("from", "24:00")).and_then(hour);
        faults.require(time, path.key(field), "a time of day, such as '18:30'")
    });
    let length = to? - from?;
    Some(Span::Weekly {
        days: days?,
        from: from?,
        length: if length > TimeDelta::zero() { length } else { length + DAY },
    })
}

fn once(value: &Value, path: Path, faults: &mut Faults) -> Option<Span> {
    // A last day counts whole.
    let [from, to] = [("from", TimeDelta::zero()), ("to", DAY)].map(|(field, into_day)| {
        let moment = value[field].as_str().and_then(|text| match text.parse::<NaiveDate>() {
            Ok(day) => day.and_time(NaiveTime::MIN).checked_add_signed(into_day),
            Err(_) => NaiveDateTime::parse_from_str(&text.replace('T', " "), "%Y-%m-%d %H:%M").ok(),
        });
        faults.require(moment, path.key(field), "a date, such as 2026-12-24 or '2026-12-24 18:30'")
    });
    let from = from?;
    let to = to?;
    faults.require((from < to).then_some(Span::Once { from, to }), path.key("to"), "later than `from`")
}
