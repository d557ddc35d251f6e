//! Notifications that something in the database has changed. One may be lost, so each reader also polls, slowly.

use tokio::sync::watch;

/// The channel of Postgres's `NOTIFY` that carries a topic's name.
pub const CHANNEL: &str = "saltgate_topics";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    /// The table `work`.
    Work,
    /// Accounts, rules, signing keys, logins and logouts.
    Access,
    /// The webhooks' definitions.
    Webhooks,
    /// The table `minion_facts`.
    Fleet,
    /// The table `minion_packages`.
    Packages,
    /// The table `purged_jobs`.
    Purges,
    /// The tables `places`, `place_queue` and `drained_minions`.
    Places,
}

impl Topic {
    pub const ALL: [Self; 7] =
        [Self::Work, Self::Access, Self::Webhooks, Self::Fleet, Self::Packages, Self::Purges, Self::Places];

    pub fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Access => "access",
            Self::Webhooks => "webhooks",
            Self::Fleet => "fleet",
            Self::Packages => "packages",
            Self::Purges => "purges",
            Self::Places => "places",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|topic| topic.name() == name)
    }
}

/// This process's subscribers.
#[derive(Debug, Default)]
pub struct Topics([watch::Sender<()>; Topic::ALL.len()]);

impl Topics {
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.0[topic as usize].subscribe()
    }

    pub fn wake(&self, topic: Topic) {
        self.0[topic as usize].send_replace(());
    }
}
