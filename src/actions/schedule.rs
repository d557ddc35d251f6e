//! When an action runs by itself. Nothing here does I/O or reads a clock.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{
    civil::DateTime,
    tz::{AmbiguousOffset, TimeZone},
};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    Timestamp,
    document::{Faults, Path},
    rollout::Period,
};

const MINUTE: Duration = Duration::from_secs(60);
const DEFAULT_CATCH_UP: Duration = MINUTE;
/// A run that is this late is still on time, whatever `catch_up` says.
const ON_TIME: Duration = Duration::from_secs(10);
const MAX_CRON_BYTES: usize = 500;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    #[default]
    Skip,
    Queue,
    Allow,
}

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
    /// It names no hour, so it goes by the time that really passes.
    is_hourly: bool,
    pub overlap: Overlap,
    /// How late a run may start.
    pub catch_up: Duration,
    pub paused: bool,
}

/// The due times from one that has no run yet, up to now.
#[derive(Debug, PartialEq)]
pub struct Overdue {
    /// The first and the last of those that do not run.
    pub missed: Option<(Timestamp, Timestamp)>,
    pub run: Option<Timestamp>,
}

impl Schedule {
    pub fn read(written: &Value, path: Path, faults: &mut Faults) -> Option<Self> {
        faults.check_fields(written, path, &["cron", "timezone", "overlap", "catch_up", "paused"]).then_some(())?;
        let line = written["cron"].as_str().filter(|line| line.len() <= MAX_CRON_BYTES);
        let line = faults.require(line, path.key("cron"), "a cron line of five fields, such as '30 2 * * *'");
        // In crontab either of the two fields of days may match, but if one begins with `*`, both must.
        let mut days = line.into_iter().flat_map(|line| line.split_whitespace().skip(2).step_by(2));
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.dom_and_dow(days.any(|field| field.starts_with('*'))).build();
        let cron = line.and_then(|line| parser.parse(line).inspect_err(|why| faults.add(path.key("cron"), why)).ok());
        let zone = faults.time_zone(written, path);
        let catch_up = faults.field::<Period>(written, path, "catch_up", "a number of seconds, and a year at most");
        let overlap = faults.field(written, path, "overlap", "skip, queue or allow").unwrap_or_default();
        let paused = faults.field(written, path, "paused", "true or false").unwrap_or_default();
        let schedule = Self {
            cron: cron?,
            zone: zone?,
            is_hourly: line.is_some_and(|line| line.split_whitespace().nth(1) == Some("*") || line.trim() == "@hourly"),
            overlap,
            catch_up: catch_up.map_or(DEFAULT_CATCH_UP, |period| period.0).max(ON_TIME),
            paused,
        };
        faults.require(schedule.next_after(Timestamp::default()), path.key("cron"), "a time that comes")?;
        Some(schedule)
    }

    /// The same for two schedules with the same times.
    pub fn timing(&self) -> String {
        format!("{} {}", self.cron.as_str(), self.zone.iana_name().unwrap_or_default())
    }

    pub fn times_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next_after(time), |last| self.next_after(*last))
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = jiff::Timestamp::from_microsecond(time.micros()).ok()?;
        let next = if self.is_hourly { self.next_by_elapsed_time(time) } else { self.next_by_wall_clock(time) };
        next.map(|next| Timestamp::from_micros(next.as_microsecond()))
    }

    fn next_wall_time(&self, after: DateTime) -> Option<DateTime> {
        self.cron.find_next_occurrence(&after.with().subsec_nanosecond(0).build().ok()?, false).ok()
    }

    /// An hour that is repeated counts the first time. All times of an hour that is skipped fall on its end.
    fn next_by_wall_clock(&self, time: jiff::Timestamp) -> Option<jiff::Timestamp> {
        let mut wall = self.zone.to_datetime(time);
        loop {
            wall = self.next_wall_time(wall)?;
            let candidates = self.zone.to_ambiguous_timestamp(wall);
            let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
            let earlier = candidates.earlier().ok()?;
            let moment = if is_skipped { self.zone.following(earlier).next()?.timestamp() } else { earlier };
            if moment > time {
                return Some(moment);
            }
        }
    }

    fn next_by_elapsed_time(&self, mut time: jiff::Timestamp) -> Option<jiff::Timestamp> {
        let mut offset = self.zone.to_offset(time);
        let mut changes = self.zone.following(time);
        loop {
            let moment = offset.to_timestamp(self.next_wall_time(offset.to_datetime(time))?).ok()?;
            match changes.next().filter(|change| change.timestamp() <= moment) {
                Some(change) => (time, offset) = (change.timestamp() - Duration::from_secs(1), change.offset()),
                None => return Some(moment),
            }
        }
    }

    pub fn includes(&self, time: Timestamp) -> bool {
        self.next_after(time - Duration::from_secs(1)) == Some(time)
    }

    /// The run of that time cannot start after this: its `catch_up` is over, or the next run is due.
    pub fn deadline(&self, due_at: Timestamp) -> Timestamp {
        self.next_after(due_at).into_iter().fold(due_at + self.catch_up, Timestamp::min)
    }

    /// Only the latest is made up, and only within `catch_up`.
    pub fn overdue(&self, first: Timestamp, now: Timestamp) -> Overdue {
        // `first` was stored, and may be none of the schedule's times by now: a zone's rules can change.
        let Some(first) = self.next_after(first - Duration::from_secs(1)).filter(|first| *first <= now) else {
            return Overdue { missed: None, run: None };
        };
        // After a long time there may be too many to go through, so look back a little further each time.
        let mut span = MINUTE;
        let (before, latest) = loop {
            let from = first.max(now - span);
            let start = (None, (from == first).then_some(first));
            let last_two = self
                .times_after(from)
                .take_while(|time| *time <= now)
                .fold(start, |(_, last), time| (last, Some(time)));
            match last_two {
                (before, Some(latest)) if before.is_some() || from == first => break (before, latest),
                _ => span *= 4,
            }
        };
        match now.since(latest) <= self.catch_up {
            true => Overdue { missed: before.map(|before| (first, before)), run: Some(latest) },
            false => Overdue { missed: Some((first, latest)), run: None },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn berlin(cron: &str) -> Schedule {
        let written = json!({"cron": cron, "timezone": "Europe/Berlin", "catch_up": 3600});
        Schedule::read(&written, Path::Root, &mut Faults::default()).unwrap()
    }

    fn at(time: &str) -> Timestamp {
        format!("{time}:00Z").parse().unwrap()
    }

    #[test]
    fn an_hour_that_is_skipped_or_repeated_gives_one_run() {
        for (cron, from, times) in [
            ("30 2 * * *", "2027-03-27T12:00", ["2027-03-28T01:00", "2027-03-29T00:30", "2027-03-30T00:30"]),
            ("*/30 2 * * *", "2027-03-27T12:00", ["2027-03-28T01:00", "2027-03-29T00:00", "2027-03-29T00:30"]),
            ("0 2,3 * * *", "2027-03-27T12:00", ["2027-03-28T01:00", "2027-03-29T00:00", "2027-03-29T01:00"]),
            ("30 2 * * *", "2027-10-30T12:00", ["2027-10-31T00:30", "2027-11-01T01:30", "2027-11-02T01:30"]),
            ("30 2 * * *", "2027-10-31T01:10", ["2027-11-01T01:30", "2027-11-02T01:30", "2027-11-03T01:30"]),
            ("0 * * * *", "2027-03-27T23:30", ["2027-03-28T00:00", "2027-03-28T01:00", "2027-03-28T02:00"]),
            ("0 * * * *", "2027-10-30T23:30", ["2027-10-31T00:00", "2027-10-31T01:00", "2027-10-31T02:00"]),
        ] {
            assert_eq!(Vec::from_iter(berlin(cron).times_after(at(from)).take(3)), times.map(at), "{cron} from {from}");
        }
    }

    #[test]
    fn the_two_fields_of_days_mean_what_they_mean_to_crontab() {
        for (cron, days) in [
            ("0 3 1-7 * */7", ["01-03", "02-07", "03-07"]),
            ("0 3 */10 * 1", ["01-11", "02-01", "03-01"]),
            ("0 3 1-2 * 0", ["01-01", "01-02", "01-03"]),
            ("0 3 * * 0", ["01-03", "01-10", "01-17"]),
            ("0 3 5 * *", ["01-05", "02-05", "03-05"]),
        ] {
            let times = Vec::from_iter(berlin(cron).times_after(at("2027-01-01T00:00")).take(3));
            assert_eq!(times, days.map(|day| at(&format!("2027-{day}T02:00"))), "{cron}");
        }
        let not_a_sunday = at("2027-01-02T02:00");
        assert_eq!(berlin("0 3 1-7 * */7").overdue(not_a_sunday, not_a_sunday), Overdue { missed: None, run: None });
    }

    #[test]
    fn after_downtime_only_the_latest_time_runs_and_only_within_catch_up() {
        let first = at("2027-01-01T01:30");
        for (cron, now, last_missed, run) in [
            ("30 2 * * *", "2027-01-01T01:30", None, Some("2027-01-01T01:30")),
            ("30 2 * * *", "2027-01-01T02:31", Some("2027-01-01T01:30"), None),
            ("30 2 * * *", "2027-01-05T02:00", Some("2027-01-04T01:30"), Some("2027-01-05T01:30")),
            ("30 2 * * *", "2027-01-05T12:00", Some("2027-01-05T01:30"), None),
            ("* * * * *", "2047-01-01T00:00", Some("2046-12-31T23:59"), Some("2047-01-01T00:00")),
        ] {
            let wanted = Overdue { missed: last_missed.map(|last| (first, at(last))), run: run.map(at) };
            assert_eq!(berlin(cron).overdue(first, at(now)), wanted, "{cron} at {now}");
        }
    }
}
