//! Decides which minions a target means, as the minions themselves do. The ACL relies on it, so a target that Salt
//! could read in two ways is refused.

mod compound;
mod nodegroups;
mod py_regex;
mod subdict;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;
pub use nodegroups::expand_nodegroups;
pub use py_regex::{PyRegex, RegexError};
use serde_json::Value;
pub use subdict::traverse;
use subdict::{Comparison, PathPattern};

use super::{Expression, Glob, Map, Target, TargetType};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TargetError {
    #[error("{0}")]
    Invalid(String),
    /// Salt may take it, but only Salt can tell which minions it means.
    #[error("{0}")]
    Unsupported(String),
}

/// What is known of a minion.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub id: &'a str,
    pub grains: Option<&'a Value>,
    pub pillar: Option<&'a Value>,
}

#[derive(Debug)]
pub struct Matcher(Node);

#[derive(Debug)]
enum Node {
    Glob(Glob),
    Pcre(PyRegex),
    List(HashSet<String>),
    /// Ids with a comma between each two, and one at each end.
    Joined(HashSet<String>, String),
    Grain(PathPattern),
    Pillar(PathPattern),
    Network(IpNet),
    /// With the reason.
    Unsupported(String),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

/// Refuses a target that is wrong whatever the master's settings.
pub fn check(target: &Target) -> Result<(), TargetError> {
    Node::parse(target).map(drop)
}

impl Matcher {
    pub fn new(target: &Target, nodegroups: &Map) -> Result<Self, TargetError> {
        let root = Node::parse(&expand_nodegroups(target, nodegroups)?)?;
        match root.find(|node| matches!(node, Node::Unsupported(_))) {
            Some(Node::Unsupported(reason)) => Err(TargetError::Unsupported(reason.clone())),
            _ => Ok(Self(root)),
        }
    }

    /// Whether grains or pillar can matter.
    pub fn needs_data(&self) -> bool {
        self.0.find(|node| matches!(node, Node::Grain(_) | Node::Pillar(_) | Node::Network(_))).is_some()
    }

    /// `None` if data that would tell is missing, or a limit on the work was reached.
    pub fn matches(&self, minion: &Facts) -> Option<bool> {
        self.0.matches(minion)
    }
}

fn invalid<T>(reason: impl Into<String>) -> Result<T, TargetError> {
    Err(TargetError::Invalid(reason.into()))
}

/// A part of a target, short enough for a message.
fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// True if one is, else unknown if one is.
fn any(answers: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
    let mut otherwise = Some(false);
    for answer in answers {
        match answer {
            Some(true) => return answer,
            Some(false) => {}
            None => otherwise = None,
        }
    }
    otherwise
}

impl Node {
    fn parse(target: &Target) -> Result<Self, TargetError> {
        use TargetType::*;
        match (&target.tgt, target.tgt_type) {
            (_, Compound | CompoundPillarExact) => {
                compound::parse(&compound::words(&target.tgt), target.tgt_type == CompoundPillarExact)
            }
            (Expression::List(ids), List) if ids.is_empty() => invalid("the list of minions is empty"),
            (Expression::List(ids), List) => Ok(Self::List(ids.iter().cloned().collect())),
            (Expression::List(_), kind) => invalid(format!("a {kind} target is a string, not a list")),
            (Expression::Text(text), _) if text.is_empty() => invalid("the target is empty"),
            (Expression::Text(text), kind) => match target.delimiter.as_deref().unwrap_or(":") {
                delimiter if delimiter != ":" && matches!(kind, PillarPcre | PillarExact) => Ok(Self::Unsupported(
                    format!("the master takes the delimiter of a {kind} target, and minions do not"),
                )),
                delimiter => Self::term(kind, text, delimiter),
            },
        }
    }

    fn term(kind: TargetType, text: &str, delimiter: &str) -> Result<Self, TargetError> {
        let path = |comparison| PathPattern::new(text, delimiter, comparison);
        Ok(match kind {
            TargetType::Glob => Self::Glob(Glob::new(text)),
            TargetType::Pcre => match PyRegex::new(text) {
                Ok(regex) => Self::Pcre(regex),
                Err(error @ RegexError::Invalid(_)) => return invalid(format!("{}: {error}", excerpt(text))),
                Err(error) => Self::Unsupported(format!("{}: {error}", excerpt(text))),
            },
            TargetType::List => Self::Joined(text.split(',').map(str::to_owned).collect(), format!(",{text},")),
            TargetType::Grain => Self::Grain(path(Comparison::Glob)?),
            TargetType::GrainPcre => Self::Grain(path(Comparison::Regex)?),
            TargetType::Pillar => Self::Pillar(path(Comparison::Glob)?),
            TargetType::PillarPcre => Self::Pillar(path(Comparison::Regex)?),
            TargetType::PillarExact => Self::Pillar(path(Comparison::Exact)?),
            TargetType::Ipcidr if text.contains('%') => Self::Unsupported("an address with a zone is not read".into()),
            TargetType::Ipcidr => match network(text) {
                Some(network) if network == network.trunc() => Self::Network(network),
                Some(network) => return invalid(format!("{network} has host bits set: write {}", network.trunc())),
                None => return invalid(format!("{} is not an IP address or a network in CIDR form", excerpt(text))),
            },
            TargetType::Range | TargetType::Nodegroup | TargetType::Compound | TargetType::CompoundPillarExact => {
                Self::Unsupported(format!("the {kind} target {} cannot be resolved here", excerpt(text)))
            }
        })
    }

    fn find(&self, wanted: fn(&Self) -> bool) -> Option<&Self> {
        match self {
            Self::Not(inner) => inner.find(wanted),
            Self::All(parts) | Self::Any(parts) => parts.iter().find_map(|part| part.find(wanted)),
            term => wanted(term).then_some(term),
        }
    }

    fn matches(&self, minion: &Facts) -> Option<bool> {
        let negated = |node: &Self| node.matches(minion).map(|matched| !matched);
        match self {
            Self::Glob(glob) => Some(glob.matches(minion.id)),
            Self::Pcre(regex) => regex.matches_start(minion.id),
            Self::Joined(_, joined) if minion.id.contains(',') => Some(joined.contains(&format!(",{},", minion.id))),
            Self::List(ids) | Self::Joined(ids, _) => Some(ids.contains(minion.id)),
            Self::Grain(pattern) => pattern.matches(minion.grains?),
            Self::Pillar(pattern) => pattern.matches(minion.pillar?),
            Self::Network(network) => {
                let addresses = match minion.grains?.get(if network.addr().is_ipv4() { "ipv4" } else { "ipv6" }) {
                    Some(addresses) => addresses.as_array()?,
                    None => return Some(false),
                };
                any(addresses.iter().map(|address| {
                    let (address, _zone) = address.as_str().map(|text| text.split_once('%').unwrap_or((text, "")))?;
                    Some(network.contains(&address.parse::<IpAddr>().ok()?))
                }))
            }
            Self::Unsupported(_) => None,
            Self::Not(inner) => negated(inner),
            Self::All(parts) => any(parts.iter().map(negated)).map(|failed| !failed),
            Self::Any(parts) => any(parts.iter().map(|part| part.matches(minion))),
        }
    }
}

/// An address, alone or with a prefix's length, a netmask or a host mask.
fn network(text: &str) -> Option<IpNet> {
    let Some((address, size)) = text.split_once('/') else { return text.parse::<IpAddr>().ok().map(IpNet::from) };
    let address: IpAddr = address.parse().ok()?;
    match size.parse::<std::net::Ipv4Addr>() {
        Ok(mask) if address.is_ipv4() => {
            IpNet::with_netmask(address, mask.into()).or_else(|_| IpNet::with_netmask(address, (!mask).into())).ok()
        }
        _ => IpNet::new(address, size.parse().ok().filter(|_| !size.starts_with('+'))?).ok(),
    }
}
