//! When a minion was last heard and last missed, and what that says of its presence.

use serde::{Deserialize, Serialize};

use crate::{jobs::Channel, model::Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Up,
    Down,
    Unknown,
}

/// Its JSON form is stored. In each time, the start of 1970 stands for never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contact {
    pub heard: Timestamp,
    /// Until when the minion counts as up without a further sign of life.
    up_until: Timestamp,
    /// When it was last asked and did not answer.
    missed: Timestamp,
    /// When it last went up or down.
    since: Timestamp,
    pub returned: Timestamp,
    /// The channel of its latest return.
    pub channel: Channel,
}

/// `None` for never.
pub fn ever(time: Timestamp) -> Option<Timestamp> {
    (time != Timestamp::default()).then_some(time)
}

impl Contact {
    /// Its presence when it was last heard or missed, however long ago that was.
    pub fn last_known(&self) -> Presence {
        match ever(self.heard) {
            _ if self.missed > self.heard => Presence::Down,
            Some(_) => Presence::Up,
            None => Presence::Unknown,
        }
    }

    /// Its presence now, and since when it has had that.
    pub fn presence(&self, now: Timestamp) -> (Presence, Option<Timestamp>) {
        match self.last_known() {
            Presence::Up if now > self.up_until => (Presence::Unknown, Some(self.up_until)),
            known => (known, ever(self.since)),
        }
    }

    pub fn as_of(&self) -> Timestamp {
        self.heard.max(self.missed).max(self.returned)
    }

    pub fn hear(&mut self, at: Timestamp, up_until: Timestamp) {
        if at > self.heard {
            if at >= self.missed && self.presence(at).0 != Presence::Up {
                self.since = at;
            }
            self.heard = at;
            self.up_until = up_until;
        }
    }

    /// It was asked at that time, and has not answered.
    pub fn miss(&mut self, at: Timestamp) {
        if at > self.heard {
            if self.last_known() != Presence::Down {
                self.since = at;
            }
            self.missed = self.missed.max(at);
        }
    }

    pub fn note_return(&mut self, at: Timestamp, channel: Channel) {
        if at > self.returned {
            self.returned = at;
            self.channel = channel;
        }
    }

    /// Takes in what another replica knows.
    pub fn merge(&mut self, other: &Self) {
        let latest = |contact: &Self| contact.heard.max(contact.missed);
        if latest(other) >= latest(self) {
            self.since = other.since;
        }
        self.note_return(other.returned, other.channel);
        self.heard = self.heard.max(other.heard);
        self.up_until = self.up_until.max(other.up_until);
        self.missed = self.missed.max(other.missed);
    }
}

#[cfg(test)]
mod tests {
    use super::{Presence::*, *};

    #[test]
    fn the_latest_sign_decides_in_any_order_and_up_does_not_last() {
        let at = Timestamp::from_micros;
        let mut contact = Contact::default();
        assert_eq!(contact.presence(at(1)), (Unknown, None));
        contact.hear(at(10), at(110));
        contact.hear(at(20), at(120));
        // It answered something else while the question was open.
        contact.miss(at(15));
        assert_eq!(contact.presence(at(120)), (Up, Some(at(10))));
        assert_eq!(contact.presence(at(121)), (Unknown, Some(at(120))));

        let earlier = contact;
        contact.miss(at(30));
        contact.miss(at(40));
        contact.hear(at(25), at(125));
        contact.merge(&earlier);
        assert_eq!(contact.presence(at(999)), (Down, Some(at(30))));
        contact.hear(at(41), at(141));
        assert_eq!(contact.presence(at(50)), (Up, Some(at(41))));
    }
}
