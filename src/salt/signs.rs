//! What an event on the master's bus tells of minions, apart from their returns.

use crate::model::RawEvent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sign {
    /// The minion has sent something.
    Alive,
    /// The master lists it as connected. On ZeroMQ the master judges by IP address, so this does not outweigh a missed
    /// answer.
    Connected,
    /// It has not answered, or the master has lost it.
    Silent,
    /// Its key or its grains may have changed.
    Changed,
}

pub fn signs_in(RawEvent { tag, data }: &RawEvent) -> Vec<(&str, Sign)> {
    let own = |signs: &[Sign]| {
        data["id"].as_str().into_iter().flat_map(|id| signs.iter().map(move |sign| (id, *sign))).collect()
    };
    let listed = |field: &str, sign| {
        data[field].as_array().into_iter().flatten().filter_map(move |id| Some((id.as_str()?, sign)))
    };
    match tag.as_str() {
        _ if data.get("_sender").is_some() => Vec::new(),
        // The master has checked `id`, and nothing else: the tag is the minion's own choice.
        _ if data["cmd"] == "_minion_event" => own(&[Sign::Alive]),
        "salt/auth" if data["act"] == "accept" => own(&[Sign::Changed, Sign::Alive]),
        "salt/key" => own(&[Sign::Changed]),
        "salt/presence/present" => listed("present", Sign::Connected).collect(),
        "salt/presence/change" => listed("new", Sign::Alive).chain(listed("lost", Sign::Silent)).collect(),
        other => Vec::from_iter(other.strip_prefix("minion/refresh/").map(|id| (id, Sign::Changed))),
    }
}
