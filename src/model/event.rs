use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Jid, Json, Load, MasterName, Owner, Timestamp};

/// An event as its source gives it: not yet redacted, so it goes nowhere but to an `EventSender`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RawEvent {
    pub tag: String,
    pub data: Value,
}

impl RawEvent {
    pub fn new(tag: impl Into<String>, data: Value) -> Self {
        Self { tag: tag.into(), data }
    }

    /// With a `_stamp` of `time`, as Salt gives every event whose data is a map.
    pub fn stamped(mut self, time: Timestamp) -> Self {
        if let Value::Object(data) = &mut self.data {
            data.insert("_stamp".into(), time.stamp().into());
        }
        self
    }

    pub fn stamp(&self) -> Option<Timestamp> {
        self.data.get("_stamp")?.as_str()?.parse().ok()
    }
}

impl fmt::Debug for RawEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawEvent").field("tag", &self.tag).finish_non_exhaustive()
    }
}

/// An event's time and a digest of its content, so that each replica gives the same event the same id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventId {
    pub time: Timestamp,
    pub digest: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("not an event id")]
pub struct BadEventId;

impl EventId {
    /// Sorts before every event of that moment.
    pub fn before(time: Timestamp) -> Self {
        Self { time, digest: 0 }
    }
}

/// Hexadecimal of a fixed width, so that ids sort as text in the order of their time.
impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.time.micros(), self.digest)
    }
}

impl FromStr for EventId {
    type Err = BadEventId;

    fn from_str(text: &str) -> Result<Self, BadEventId> {
        let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32).ok_or(BadEventId)?;
        Ok(Self { time: Timestamp::from_micros((number >> 64) as i64), digest: number as u64 })
    }
}

impl Serialize for EventId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for EventId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A redacted event, as subscribers and stores get it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub tag: String,
    pub data: Json,
    /// The job that it belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jid: Option<Jid>,
    /// Who may see it, beside those who see everyone's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// Where it happened: `*` if it is of a call to several masters.
    pub master: MasterName,
}

impl Event {
    /// Tells a subscriber that events may be missing here.
    pub const GAP: &str = "saltgate/stream/gap";

    pub fn new(
        time: Timestamp,
        tag: String,
        data: Json,
        jid: Option<Jid>,
        owner: Option<Owner>,
        master: MasterName,
    ) -> Self {
        use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};
        let digest = xxh3_64_with_seed(data.text().as_bytes(), xxh3_64(tag.as_bytes()));
        Self { id: EventId { time, digest }, tag, data, jid, owner, master }
    }

    /// Serialises an event that has been redacted.
    pub fn from_raw(
        raw: RawEvent,
        time: Timestamp,
        jid: Option<Jid>,
        owner: Option<Owner>,
        master: MasterName,
    ) -> Self {
        Self::new(time, raw.tag, Json::from(&raw.data), jid, owner, master)
    }

    pub fn of_job(raw: RawEvent, time: Timestamp, load: &Load) -> Self {
        Self::from_raw(raw, time, Some(load.jid.clone()), load.owner(), load.master.clone())
    }

    /// As [`Event::of_job`], for the event of a return. The return's value is not serialised again.
    pub fn of_return(raw: RawEvent, time: Timestamp, load: &Load, value: &Json) -> Self {
        let Value::Object(fields) = &raw.data else { return Self::of_job(raw, time, load) };
        let data = Json::with_written(fields, "return", value);
        Self::new(time, raw.tag, data, Some(load.jid.clone()), load.owner(), load.master.clone())
    }

    /// When its job began, or else when it was fired.
    pub fn begun_at(&self) -> Timestamp {
        self.jid.as_ref().map_or(self.id.time, Jid::time)
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.tag.len() + self.data.text().len()
    }
}
