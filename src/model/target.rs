use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How a target is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TargetType {
    #[default]
    Glob,
    Pcre,
    List,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Nodegroup,
    Range,
    Compound,
    CompoundPillarExact,
    Ipcidr,
}

/// Which minions a `local` call is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub tgt: Expression,
    pub tgt_type: TargetType,
    /// What separates the keys of a grain or pillar path, where it is not `:`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<String>,
}

/// A target as it was written: one text, or a list of minion ids or of a compound's words.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "a string or a list of strings")]
pub enum Expression {
    Text(String),
    List(Vec<String>),
}

impl Target {
    pub fn new(tgt: impl Into<String>, tgt_type: TargetType) -> Self {
        Self { tgt: Expression::Text(tgt.into()), tgt_type, delimiter: None }
    }

    pub fn list(minions: impl IntoIterator<Item = String>) -> Self {
        Self { tgt: Expression::List(minions.into_iter().collect()), tgt_type: TargetType::List, delimiter: None }
    }

    /// From a load of Salt's. A type that saltgate does not know (a custom matcher) reads as a glob.
    pub fn from_load(load: &Value) -> Option<Self> {
        let tgt = Expression::deserialize(load.get("tgt")?).ok()?;
        Some(Self { tgt, tgt_type: TargetType::deserialize(&load["tgt_type"]).unwrap_or_default(), delimiter: None })
    }
}

impl fmt::Display for TargetType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tgt {
            Expression::Text(text) => f.write_str(text),
            Expression::List(items) if self.tgt_type == TargetType::List => f.write_str(&items.join(",")),
            Expression::List(words) => f.write_str(&words.join(" ")),
        }
    }
}
