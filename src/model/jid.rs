use std::{fmt, str::FromStr, sync::Arc};

use chrono::{Datelike, NaiveDate, Timelike};
use serde::{Deserialize, Serialize};

use super::{JidClock, Timestamp};

/// A job's id: 20 digits of UTC time, followed by `_PID` on a master with `unique_jid`. Jids sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[0-9]{20}(_[0-9]{1,10})?$", example = "20261225040856123456")]
pub struct Jid(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a jid, which is 20 digits of UTC time")]
pub struct BadJid(String);

impl Jid {
    /// The first jid of that moment. Only [`JidClock`] gives out jids; this is for bounds.
    pub fn at(time: Timestamp) -> Self {
        let t = time.utc();
        let date = t.year() * 10_000 + (t.month() * 100 + t.day()) as i32;
        let micros = t.timestamp_subsec_micros();
        Self(format!("{date:08}{:02}{:02}{:02}{micros:06}", t.hour(), t.minute(), t.second()).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn time(&self) -> Timestamp {
        time_of(&self.0).unwrap_or_default()
    }

    /// The replica that made this jid, if one did. A jid of the master's falls into a slot by chance.
    pub fn slot(&self) -> u8 {
        (self.time().micros() % i64::from(JidClock::SLOTS)) as u8
    }
}

fn time_of(text: &str) -> Option<Timestamp> {
    let number = |from: usize, to: usize| text.get(from..to)?.parse::<u32>().ok();
    let date = NaiveDate::from_ymd_opt(number(0, 4)? as i32, number(4, 6)?, number(6, 8)?)?;
    let time = date.and_hms_micro_opt(number(8, 10)?, number(10, 12)?, number(12, 14)?, number(14, 20)?)?;
    Some(time.and_utc().into())
}

impl FromStr for Jid {
    type Err = BadJid;

    fn from_str(text: &str) -> Result<Self, BadJid> {
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        let (time, pid) = text.split_once('_').unwrap_or((text, "0"));
        if time.len() == 20 && digits(time) && (1..=10).contains(&pid.len()) && digits(pid) && time_of(time).is_some() {
            Ok(Self(text.into()))
        } else {
            Err(BadJid(text.chars().take(64).collect()))
        }
    }
}

impl TryFrom<String> for Jid {
    type Error = BadJid;

    fn try_from(text: String) -> Result<Self, BadJid> {
        text.parse()
    }
}

impl fmt::Display for Jid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_time_is_a_jid() {
        assert_eq!("20261225040856123456".parse::<Jid>().unwrap().time().to_string(), "2026-12-25T04:08:56.123456Z");
        assert!("20261225040856123456_4242".parse::<Jid>().is_ok());
        for text in
            ["req", "", "2026122504085612345", "20261325040856123456", "20261225040856123456_", "2026122504085612345é"]
        {
            assert!(text.parse::<Jid>().is_err(), "{text}");
        }
    }
}
