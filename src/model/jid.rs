use std::{fmt, str::FromStr, sync::Arc};

use jiff::civil;
use serde::{Deserialize, Serialize};

use super::Timestamp;

/// A job's id: 20 digits of UTC time, followed by `_PID` on a master with `unique_jid`. Jids sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[0-9]{20}(_[0-9]{1,10})?$", example = "20261225040856123456")]
pub struct Jid(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a jid, which is 20 digits of UTC time")]
pub struct BadJid(String);

impl Jid {
    /// How many slots the microseconds are dealt into. Each replica draws its jids from one.
    pub const SLOTS: u8 = 32;

    /// The first jid of that moment. It is for the bounds of a search: new jids come from a `JidClock`.
    pub fn at(time: Timestamp) -> Self {
        let time = time.civil();
        let date = i32::from(time.year()) * 10_000 + i32::from(time.month()) * 100 + i32::from(time.day());
        let clock = i32::from(time.hour()) * 10_000 + i32::from(time.minute()) * 100 + i32::from(time.second());
        let micros = time.subsec_nanosecond() / 1_000;
        Self(format!("{date:08}{clock:06}{micros:06}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn time(&self) -> Timestamp {
        time_of(&self.0).unwrap_or_default()
    }

    /// The replica that made this jid, if one did. A jid of the master's falls into a slot by chance.
    pub fn slot(&self) -> u8 {
        (self.time().micros() % i64::from(Self::SLOTS)) as u8
    }
}

fn time_of(text: &str) -> Option<Timestamp> {
    let two_digits = |at: usize| text.get(at..at + 2)?.parse::<i8>().ok();
    let year = text.get(..4)?.parse().ok()?;
    let micros: i32 = text.get(14..20)?.parse().ok()?;
    let date = civil::Date::new(year, two_digits(4)?, two_digits(6)?).ok()?;
    let time = civil::Time::new(two_digits(8)?, two_digits(10)?, two_digits(12)?, micros * 1_000).ok()?;
    Some(Timestamp::from_civil(date.to_datetime(time)))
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
