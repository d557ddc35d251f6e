//! Decides which minions a target means, as the minions themselves do. The ACL relies on it, so a target that Salt
//! could read in two ways is refused.

mod budget;
mod compound;
mod nodegroups;
mod py_regex;
mod subdict;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    net::IpAddr,
    time::{Duration, Instant},
};

pub use budget::evaluate;
use budget::{Budget, MAX_PATTERN_BYTES, MAX_TIME, NAME_IN_LIST};
use ipnet::IpNet;
pub use nodegroups::expand_nodegroups;
use parking_lot::Mutex;
pub use py_regex::{PyRegex, RegexError};
use serde_json::Value;
pub use subdict::traverse;
use subdict::{Comparison, PathPattern};

use super::Glob;
use crate::model::{Expression, Map, Target, TargetType};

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

type GrainTest<'a> = &'a mut dyn FnMut(GrainTerm) -> Option<bool>;

#[derive(Debug)]
pub struct Matcher {
    root: Node,
    time_left: Mutex<Duration>,
}

#[derive(Debug)]
enum Node {
    Glob(Glob),
    Pcre(PyRegex),
    List(HashSet<String>),
    /// A list given as one text: its ids, and the text with a comma at each end, for an id that has a comma in it.
    Joined(HashSet<String>, String),
    Grain(PathPattern),
    Pillar(PathPattern),
    Network(IpNet),
    /// Holds the reason.
    Unsupported(String),
    Not(Box<Node>),
    All(Vec<Node>),
    Any(Vec<Node>),
}

/// Refuses a target that is too large, or wrong whatever the master's settings. It compiles nothing, so it may run on
/// the runtime.
pub fn check(target: &Target) -> Result<(), TargetError> {
    Node::parse(target).map(drop)
}

/// Whether a target with no nodegroup in it means each id. `None` where that hangs on grains or pillar.
pub async fn match_ids(target: Target, ids: BTreeSet<String>) -> Result<BTreeMap<String, Option<bool>>, TargetError> {
    evaluate(target, move |matcher| {
        let verdict = |id: &String| (id.clone(), matcher.matches(&Facts { id, grains: None, pillar: None }));
        ids.iter().map(verdict).collect()
    })
    .await
}

impl Matcher {
    /// This and matching can take long. On the runtime, use [`evaluate`].
    pub fn new(target: &Target, nodegroups: &Map) -> Result<Self, TargetError> {
        let root = Node::parse(&expand_nodegroups(target, nodegroups)?)?;
        let reason = root.find(|node| match node {
            Node::Unsupported(reason) => Some(reason.clone()),
            Node::Pcre(regex) => regex.compiled().err().map(|error| error.to_string()),
            _ => None,
        });
        reason.map_or(Ok(Self { root, time_left: MAX_TIME.into() }), |reason| Err(TargetError::Unsupported(reason)))
    }

    /// Whether grains or pillar can matter.
    pub fn needs_data(&self) -> bool {
        self.needs_grains() || self.needs_pillar()
    }

    pub fn needs_grains(&self) -> bool {
        self.root.find(|node| matches!(node, Node::Grain(_) | Node::Network(_)).then_some(())).is_some()
    }

    pub fn needs_pillar(&self) -> bool {
        self.root.find(|node| matches!(node, Node::Pillar(_)).then_some(())).is_some()
    }

    /// `None` if data that would tell is missing, or a limit on the work was reached.
    pub fn matches(&self, minion: &Facts) -> Option<bool> {
        self.matches_by(minion, &mut |term| term.matches(minion.grains?))
    }

    /// As [`Matcher::matches`], for a caller who has the grains in a form of its own.
    pub fn matches_by(&self, minion: &Facts, grains: GrainTest) -> Option<bool> {
        let mut time_left = Some(self.time_left.lock()).filter(|left| !left.is_zero())?;
        let deadline = Instant::now() + *time_left;
        let answer = self.root.matches(minion, grains, deadline);
        *time_left = deadline.saturating_duration_since(Instant::now());
        answer
    }

    /// From then on, [`Matcher::matches`] gives `None`.
    pub fn is_out_of_time(&self) -> bool {
        self.time_left.lock().is_zero()
    }
}

fn invalid<T>(reason: impl Into<String>) -> Result<T, TargetError> {
    Err(TargetError::Invalid(reason.into()))
}

/// A part of a target, short enough for a message.
fn excerpt(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// Three-valued "or": true if any answer is true, else unknown if any is unknown.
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
        let budget = &mut Budget::new();
        match (&target.tgt, target.tgt_type) {
            (_, Compound | CompoundPillarExact) => {
                compound::parse(&compound::words(&target.tgt), target.tgt_type == CompoundPillarExact, budget)
            }
            (Expression::List(ids), List) if ids.is_empty() => invalid("the list of minions is empty"),
            (Expression::List(ids), List) => {
                budget.spend(ids.len() * NAME_IN_LIST)?;
                Ok(Self::List(ids.iter().cloned().collect()))
            }
            (Expression::List(_), kind) => invalid(format!("a {kind} target is a string, not a list")),
            (Expression::Text(text), _) if text.is_empty() => invalid("the target is empty"),
            (Expression::Text(text), kind) => match target.delimiter.as_deref().unwrap_or(":") {
                delimiter if delimiter != ":" && matches!(kind, PillarPcre | PillarExact) => Ok(Self::Unsupported(
                    format!("the master takes the delimiter of a {kind} target, and minions do not"),
                )),
                delimiter => Self::term(kind, text, delimiter, budget),
            },
        }
    }

    fn term(kind: TargetType, text: &str, delimiter: &str, budget: &mut Budget) -> Result<Self, TargetError> {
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

    fn find<T>(&self, wanted: fn(&Self) -> Option<T>) -> Option<T> {
        match self {
            Self::Not(inner) => inner.find(wanted),
            Self::All(parts) | Self::Any(parts) => parts.iter().find_map(|part| part.find(wanted)),
            term => wanted(term),
        }
    }

    fn matches(&self, minion: &Facts, grains: GrainTest, deadline: Instant) -> Option<bool> {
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
            Self::Joined(_, joined) if minion.id.contains(',') => Some(joined.contains(&format!(",{},", minion.id))),
            Self::List(ids) | Self::Joined(ids, _) => Some(ids.contains(minion.id)),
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
