//! A target as a tree of terms, and how each term is matched.

use std::{collections::HashSet, net::IpAddr, time::Instant};

use ipnet::IpNet;
use serde_json::Value;

use super::{
    budget::{Budget, MAX_PATTERN_BYTES, NAME_IN_LIST},
    error::{TargetError, excerpt, invalid},
    logic::any,
    py_regex::{PyRegex, RegexError},
    subdict::{Comparison, PathPattern},
};
use crate::{model::TargetType, salt::Glob};

/// What is known of a minion.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub id: &'a str,
    pub grains: Option<&'a Value>,
    pub pillar: Option<&'a Value>,
}

/// One term of a target that tests grains.
#[derive(Clone, Copy)]
pub struct GrainTerm<'a> {
    node: &'a Node,
    deadline: Instant,
}

impl<'a> GrainTerm<'a> {
    /// Tells it from the target's other terms.
    pub fn id(self) -> usize {
        std::ptr::from_ref(self.node).addr()
    }

    /// The one grain that its answer depends on, if there is just one.
    pub fn grain(self) -> Option<&'a str> {
        match self.node {
            Node::Grain(pattern) => pattern.first_key(),
            Node::Network(network) => Some(if network.addr().is_ipv4() { "ipv4" } else { "ipv6" }),
            _ => None,
        }
    }

    pub fn matches(self, grains: &Value) -> Option<bool> {
        match self.node {
            _ if Instant::now() >= self.deadline => None,
            Node::Grain(pattern) => pattern.matches(grains, self.deadline),
            Node::Network(network) => {
                let Some(addresses) = grains.get(self.grain()?) else { return Some(false) };
                any(addresses.as_array()?.iter().map(|address| {
                    let (address, _zone) = address.as_str().map(|text| text.split_once('%').unwrap_or((text, "")))?;
                    Some(network.contains(&address.parse::<IpAddr>().ok()?))
                }))
            }
            _ => None,
        }
    }
}

pub type GrainTest<'a> = &'a mut dyn FnMut(GrainTerm) -> Option<bool>;

#[derive(Debug)]
pub enum Node {
    Glob(Glob),
    Pcre(PyRegex),
    List(HashSet<String>),
    /// A list given as one text.
    Joined {
        ids: HashSet<String>,
        /// With a comma at each end. An id that has a comma in it is searched for here.
        text: String,
    },
    Grain(PathPattern),
    Pillar(PathPattern),
    Network(IpNet),
    /// Holds the reason.
    Unsupported(String),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

impl Node {
    pub fn term(kind: TargetType, text: &str, delimiter: &str, budget: &mut Budget) -> Result<Self, TargetError> {
        match kind {
            TargetType::List => budget.spend(text.split(',').count() * NAME_IN_LIST)?,
            _ if text.len() > MAX_PATTERN_BYTES => {
                return Ok(Self::Unsupported(format!(
                    "{}: saltgate reads no pattern of more than 16 KiB",
                    excerpt(text)
                )));
            }
            _ => budget.spend(text.len())?,
        }
        let mut path = |comparison| PathPattern::new(text, delimiter, comparison, budget);
        Ok(match kind {
            TargetType::Glob => Self::Glob(Glob::new(text)),
            TargetType::Pcre => match PyRegex::read(text) {
                Ok(regex) => budget.spend(regex.size()).map(|()| Self::Pcre(regex))?,
                Err(error @ RegexError::Invalid(_)) => return invalid(format!("{}: {error}", excerpt(text))),
                Err(error) => Self::Unsupported(format!("{}: {error}", excerpt(text))),
            },
            TargetType::List => {
                Self::Joined { ids: text.split(',').map(str::to_owned).collect(), text: format!(",{text},") }
            }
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

    pub fn find<T>(&self, wanted: fn(&Self) -> Option<T>) -> Option<T> {
        match self {
            Self::Not(inner) => inner.find(wanted),
            Self::All(parts) | Self::Any(parts) => parts.iter().find_map(|part| part.find(wanted)),
            term => wanted(term),
        }
    }

    pub fn matches(&self, minion: &Facts, grains: GrainTest, deadline: Instant) -> Option<bool> {
        let mut matches = |node: &Self| node.matches(minion, grains, deadline);
        let negated = |answer: Option<bool>| answer.map(|matched| !matched);
        match self {
            Self::Not(inner) => negated(matches(inner)),
            Self::All(parts) => negated(any(parts.iter().map(|part| negated(matches(part))))),
            Self::Any(parts) => any(parts.iter().map(matches)),
            Self::Grain(_) | Self::Network(_) => grains(GrainTerm { node: self, deadline }),
            _ if Instant::now() >= deadline => None,
            Self::Glob(glob) => Some(glob.matches(minion.id)),
            Self::Pcre(regex) => regex.matches_start(minion.id),
            Self::Joined { text, .. } if minion.id.contains(',') => Some(text.contains(&format!(",{},", minion.id))),
            Self::List(ids) | Self::Joined { ids, .. } => Some(ids.contains(minion.id)),
            Self::Pillar(pattern) => pattern.matches(minion.pillar?, deadline),
            Self::Unsupported(_) => None,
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
